"""A result belongs to one job and one process, and what goes wrong between jobs is a result too."""

import ctypes
import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import oslex
import proclimits
import pytest

import opvet
import unruly
from opvet.core.last_words import fatal_line
from opvet.report.failure_text import failure_text
from opvet.workers import launcher, memory
from opvet.workers.process import cores
from processes import UNRULY, survivors
from support import cli_json, cli_process, command, executor, job_of, write

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, and a parent that adopts orphans")
OPTIONS = ("--opvet-backend=unruly:end=abort", f"--opvet-plugin={UNRULY}")


@pytest.fixture(autouse=True)
def _log_here(pytester, monkeypatch):
    monkeypatch.setenv("UNRULY_LOG", str(pytester.path))


def suite(acts):
    Path("s.opvet.yaml").write_text(unruly.suite(acts))
    return "s.opvet.yaml"


def run(acts, backend="unruly", **options):
    return opvet.run(suite(acts), backend, plugins=UNRULY, jobs=1, **options)


@linux
@pytest.mark.parametrize("where", ["-j1", "--in-process"])
def test_a_child_that_the_backend_forks_gives_no_results(where):
    acts = ["fork", "right", "helper", "right", "wrong"]
    done, report = cli_json(
        Path(), suite(acts), "--plugin", UNRULY, "-b", "unruly:start=fork", where, through=cli_process
    )
    assert [result["status"] for result in report["results"]] == ["pass"] * 4 + ["fail"]
    assert done.stdout.count("4 pass, 1 fail") == 1


@linux
def test_children_that_leave_the_session_do_not_outlive_a_crash_or_a_hang():
    assert [result.status for result in run(["stray", "daemon"], timeout=1)] == ["crash", "timeout"]
    assert survivors(Path(), 1) == []


@pytest.mark.parametrize(
    ("end", "where", "status", "words"),
    [
        ("abort", "-j1", "crash", "SIGABRT"),
        ("fault", "-j1", "fail", "guard"),
        ("fault", "--in-process", "fail", "guard"),
    ],
)
def test_what_goes_wrong_as_a_backend_closes_is_a_bad_result(end, where, status, words):
    code, _ = command(f"run {suite(['right'])} --plugin {UNRULY} -b unruly:end={end} {where} --json r.json")
    passed, closing = json.loads(Path("r.json").read_text())["results"]
    assert (code, passed["status"], closing["status"], words in closing["message"]) == (1, "pass", status, True)


@pytest.mark.parametrize("processes", ["-n0", "-n2"])
def test_and_a_failure_in_pytest(pytester, processes):
    done = pytester.runpytest(suite(["right"] * 2), *OPTIONS, processes, "--opvet-json=r.json")
    done.assert_outcomes(passed=2, failed=1)
    assert (done.ret, json.loads(Path("r.json").read_text())["summary"]["crash"]) == (1, 1)


def test_a_worker_that_is_replaced_for_its_size_closes_its_backend_first(monkeypatch):
    monkeypatch.setattr(memory, "limit", memory.limit)  # the plugin is loaded here too
    Path("small.py").write_text(
        "import opvet.workers.memory as m\nfrom unruly import opvet_backends\nm.limit = lambda: 1 << 28"
    )
    results = opvet.run(suite(["hoard"] * 2 + ["right"] * 3), "unruly:end=leaked", plugins="small.py", jobs=1)
    assert [result.status for result in results] == ["pass"] * 5 + ["fail"]
    assert len(Path("closed").read_text().split()) == 2


def test_a_crash_report_keeps_the_line_that_gives_the_cause():
    (result,) = run(["panic"])
    assert result.message.endswith("panicked at src/conv.rs:7:9: attempt to divide by zero")
    assert "attempt to divide by zero" in result.detail
    assert "unruly.py" in failure_text(result)


@pytest.mark.parametrize(
    "line",
    [
        "terminate called after throwing an instance of 'std::out_of_range'\n  what():  vector::at",
        "k: gemm.c:12: gemm: Assertion `k > 0' failed.",
        "==1==ERROR: AddressSanitizer: heap-buffer-overflow on address 0x1",
        "free(): invalid next size (fast)",
    ],
)
def test_other_runtimes_last_words(line):
    assert fatal_line(f"loading\n{line}\n    #0 0x1 in gemm\nFatal Python error: Aborted") == " ".join(line.split())


def test_a_backend_in_this_process_may_hold_what_cannot_be_pickled():
    pointer = ctypes.pointer(ctypes.c_int(1))

    class Mine(opvet.Backend):
        name = "mine"

        def run(self, case, inputs):
            return [inputs[0] @ inputs[1] * pointer[0]]

    assert [result.status for result in opvet.run(suite(["right"]), [Mine], in_process=True)] == ["pass"]
    with pytest.raises(opvet.UsageError, match="cannot be sent to a worker"):
        opvet.run("s.opvet.yaml", [Mine])


def test_a_backend_in_this_process_that_moves_misplaces_no_report():
    Path("elsewhere").mkdir()
    here = Path.cwd()
    command(f"run {suite(['chdir'])} --plugin {UNRULY} -b unruly --in-process --json r.json")
    assert ((here / "r.json").exists(), list((here / "elsewhere").iterdir())) == (True, [])


def test_under_xdist_a_case_that_lacks_memory_runs_again_alone(pytester):
    acts = ["slow", "slow", "alone", "alone"] * 3
    done = pytester.runpytest(suite(acts), "--opvet-backend=unruly", OPTIONS[1], "-n2")
    done.assert_outcomes(passed=12)
    assert Path("crowded").exists()


@linux
def test_the_plan_covers_the_float32_copy_that_onnx_runtime_makes():
    def resident(kind):
        return int(re.search(rf"{kind}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) << 10

    job, backend = job_of(op="ReduceSum", dtype="float16", inputs=[[8192, 8192]]), executor("onnxruntime")
    Path("/proc/self/clear_refs").write_text("5")  # forgets the earlier peak
    before = resident("VmRSS")
    assert backend.run(job).status == "pass"
    assert resident("VmHWM") - before < memory.planned(job)


def test_a_container_s_limits_are_honoured(monkeypatch):
    monkeypatch.setattr(proclimits, "get_cpu_limit", lambda: 0.5)
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: SimpleNamespace(available=1 << 20))
    assert (cores(), memory.limit.__wrapped__()) == (1, 1 << 20)


def test_on_windows_ctrl_c_misses_the_workers(monkeypatch):
    monkeypatch.setattr(launcher, "sys", SimpleNamespace(platform="win32", path=[], executable="python"))
    monkeypatch.setattr(subprocess, "Popen", lambda command, **options: options)
    assert launcher.launch({})["creationflags"] == 0x200


def test_on_windows_a_rerun_command_is_quoted_for_its_shell(monkeypatch):
    monkeypatch.setattr(oslex, "join", oslex.join_ms)
    monkeypatch.setattr(oslex, "quote", oslex.quote_ms)
    Path("my suite.yaml").write_text(unruly.suite(["wrong"]))
    (result,) = opvet.run("my suite.yaml", "unruly", plugins=UNRULY, in_process=True)
    assert result.rerun.startswith('opvet run "my suite.yaml" --case my_suite/t[i0-act_wrong-float32] -b unruly')


def test_a_small_case_that_is_slow_to_judge_is_no_timeout_of_the_backend(tmp_path):
    plugin = """
        import time
        import opvet

        class Copying(opvet.Backend):
            name = "copying"

            def run(self, case, inputs):
                return [inputs[0].copy()]

        def slowly(case, x):
            time.sleep(1.5)
            return x

        @opvet.hookimpl
        def opvet_backends():
            return [Copying]

        @opvet.hookimpl
        def opvet_operators():
            return [opvet.Operator("Slow", slowly, shapes=lambda case, x: x.shape)]
    """
    suite = write(tmp_path, "s.yaml", "tests: [{op: Slow, dtype: float32, inputs: [[3]]}]")
    results = opvet.run(suite, "copying", plugins=write(tmp_path, "slow.py", plugin), timeout=1)
    assert [result.status for result in results] == ["pass"]
