import json
import random
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

import opvet
import unruly
from opvet.workers import launcher
from opvet.workers.process import cores
from processes import UNRULY, survivors, wait_until
from support import cli, cli_json, cli_process, write


@pytest.fixture(autouse=True)
def _log_here(tmp_path, monkeypatch):
    monkeypatch.setenv("UNRULY_LOG", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def _own_server(monkeypatch):
    """As in a user's script, where nothing else keeps the process that forks workers."""
    monkeypatch.setattr(launcher, "_servers", {})
    monkeypatch.setattr(launcher, "_users", set())


def run(tmp_path, acts, backend="unruly", **options):
    return opvet.run(write(tmp_path, "s.yaml", unruly.suite(acts)), backend, plugins=UNRULY, **options)


def test_every_case_among_misbehaving_ones_gets_its_own_result_and_no_process_is_left(tmp_path):
    deadly = [act for act, status in unruly.STATUS_OF.items() if status in ("crash", "timeout")]
    harmless = [act for act in unruly.STATUS_OF if act not in deadly]
    acts = [*deadly, *deadly[:3], *harmless * 20]
    acts += ["right"] * (5000 - len(acts))
    random.Random(0).shuffle(acts)
    suite = write(tmp_path, "s.yaml", unruly.suite(acts))
    done, report = cli_json(
        tmp_path, suite, "-b", "unruly", "--plugin", UNRULY, "--timeout", 3, "-j", 2, through=cli_process
    )

    assert done.returncode == 1
    assert len({result["id"] for result in report["results"]}) == len(report["results"]) == 5000
    assert [r for r in report["results"] if r["status"] != unruly.STATUS_OF[unruly.act_of(r["id"])]] == []
    assert survivors(tmp_path) == []
    assert "noise" not in done.stdout + done.stderr or "crash" in done.stdout
    messages = {unruly.act_of(result["id"]): result["message"] for result in report["results"]}
    assert "SIGSEGV" in messages["segfault"]
    assert "within 3 s" in messages["hang"]
    assert messages["scribble"] == messages["swap"] == "the backend wrote to its input A"
    assert messages["dtype"] == "Y has dtype float64, expected float32"
    assert messages["shape"] == "Y has shape [1, 3, 4], expected [3, 4]"
    assert messages["raise"] == "ValueError: no such luck"


def test_init_runs_once_for_each_worker_and_close_at_its_end(tmp_path):
    run(tmp_path, ["slow"] * 8, "single", jobs=4)
    assert len((tmp_path / "started").read_text().split()) == 1
    assert (tmp_path / "closed").read_text() == (tmp_path / "started").read_text()


@pytest.mark.parametrize(("start", "shown"), [("raise", "no board is plugged in"), ("segfault", "last words")])
def test_a_backend_that_cannot_start_is_refused_with_its_output(tmp_path, start, shown):
    with pytest.raises(opvet.UsageError, match=shown):
        run(tmp_path, ["right"] * 100, f"unruly:start={start}")


def test_a_backend_that_stops_starting_is_given_up_on(tmp_path):
    results = run(tmp_path, ["right", "segfault", *["right"] * 50], "unruly:start=once", jobs=1)
    assert [result.status for result in results] == ["pass", "crash", *["error"] * 50]
    assert "last words" in results[-1].detail
    assert len((tmp_path / "started").read_text().split()) == 4


def test_a_cuda_fault_does_not_spoil_later_cases(tmp_path):
    results = run(tmp_path, ["right", "poison", "right", "right"], jobs=1)
    assert [result.status for result in results] == ["pass", "error", "pass", "pass"]


def test_running_out_of_memory_beside_other_workers_is_retried_alone(tmp_path):
    assert {result.status for result in run(tmp_path, ["right", "crowded", "right", "crowded"], jobs=2)} == {"pass"}


def test_a_case_that_cannot_fit_is_refused_with_its_size(tmp_path):
    suite = write(tmp_path, "s.yaml", "tests: [{op: Relu, inputs: [[1024, 1024, 1024, 1024]]}]")
    (result,) = opvet.run(suite, "numpy")
    assert result.status == "error"
    assert "8,192.0 GiB" in result.message


def test_repeats_are_each_judged_and_compared(tmp_path):
    steady, jitter, flaky = run(tmp_path, ["right", "jitter", "flaky"], jobs=1, repeat=4)
    assert (steady.status, steady.tags) == ("pass", ())
    assert (jitter.status, jitter.tags) == ("pass", ("nondeterministic",))
    assert "2 of 3 repeats differ" in jitter.notes[0]
    assert flaky.status == "fail"


def test_in_process_mode_runs_the_backend_here(tmp_path):
    results = run(tmp_path, ["right", "wrong", "exit", "right"], in_process=True)
    assert [result.status for result in results] == ["pass", "fail", "crash", "pass"]
    assert set((tmp_path / "started").read_text().split()) == {str(__import__("os").getpid())}


@pytest.mark.parametrize("stuck", ["hang", "spin"])
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_keeps_its_results_and_leaves_no_process(tmp_path, how, stuck):
    suite = write(tmp_path, "s.yaml", unruly.suite(["right"] * 5 + [stuck] + ["right"] * 5))
    report, journal = write(tmp_path, "r.json", "an earlier report"), tmp_path / "r.json.partial.jsonl"
    command = [sys.executable, "-m", "opvet", "run", suite, "-b", "unruly", "--plugin", UNRULY, "-j", "1"]
    with subprocess.Popen([*command, "--json", report], stdout=subprocess.PIPE, text=True) as process:
        assert wait_until(lambda: (tmp_path / "hanging").exists() and journal.read_text().count("\n") == 6)
        process.send_signal(how)
        output, _ = process.communicate(timeout=20)
    assert survivors(tmp_path) == []
    if how == signal.SIGKILL:
        assert report.read_text() == "an earlier report"
        assert [json.loads(line)["status"] for line in journal.read_text().splitlines()[1:]] == ["pass"] * 5
    else:
        assert process.returncode == 130
        assert "5 pass" in output
        assert json.loads(report.read_text())["summary"]["pass"] == 5


def test_data_depends_on_the_seed_and_the_id_alone(tmp_path):
    def values(acts, **options):
        return {r.id: r.mismatch.expected for r in run(tmp_path, acts, **options) if r.mismatch}

    first = values(["wrong"] * 4, jobs=2)
    assert len(set(first.values())) == 4
    assert values(["right", "right", "wrong"], jobs=1).items() <= first.items()
    assert not set(values(["wrong"] * 4, seed=1).values()) & set(first.values())


def test_a_plugin_that_crashes_on_import_stops_nothing_else(tmp_path):
    plugin = write(tmp_path, "bad.py", "import ctypes\nprint('loading the driver')\nctypes.string_at(0)\n")
    listing = cli_process("backends", "--plugin", plugin)
    assert listing.returncode == 0
    assert "SIGSEGV" in listing.stdout
    assert cli("run", "weblas-sscal", "-k", "m64", "-b", "numpy", "--plugin", plugin).returncode == 0
    refused = cli("run", "weblas-sscal", "--plugin", plugin)
    assert refused.returncode == 2
    assert "loading the driver" in refused.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux only")
def test_losing_the_process_that_forks_workers_costs_one_result(tmp_path):
    results = run(tmp_path, ["right", "orphan", "right", "segfault", "right"], jobs=1)
    assert [result.status for result in results] == ["pass", "crash", "pass", "crash", "pass"]
    assert survivors(tmp_path) == []


@pytest.mark.parametrize("platform", ["linux", "darwin"] if sys.platform == "linux" else [sys.platform])
@pytest.mark.usefixtures("_own_server")
def test_workers_draw_their_own_numbers_and_leave_nothing_open(tmp_path, monkeypatch, platform):
    monkeypatch.setattr(launcher, "sys", SimpleNamespace(platform=platform, path=sys.path, executable=sys.executable))
    here = psutil.Process()
    children, files = set(here.children(recursive=True)), here.num_fds()
    results = run(tmp_path, ["draw", "abort", "draw", "abort", "draw"], jobs=1)
    assert [result.status for result in results] == ["pass", "crash", "pass", "crash", "pass"]
    assert len(set((tmp_path / "drawn").read_text().split())) == 3
    assert set(here.children(recursive=True)) <= children
    assert wait_until(lambda: here.num_fds() <= files, 10)


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux only")
@pytest.mark.usefixtures("_own_server")
def test_a_run_s_backends_share_one_import_of_numpy(tmp_path, monkeypatch):
    started, start = [], launcher._python
    monkeypatch.setattr(launcher, "_python", lambda *arguments: started.append(start(*arguments)) or started[-1])
    results = run(tmp_path, ["right", "abort", "right"], ["unruly", "single", "numpy"], jobs=1)
    assert (len(results), len(started), started[0].poll()) == (9, 1, -signal.SIGKILL)


def test_a_lone_worker_gets_every_core(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    suite = write(tmp_path, "s.yaml", unruly.suite(["threads", "abort", "threads"]))
    cli("run", suite, "-b", "unruly", "--plugin", UNRULY, "-j", 1)
    assert (tmp_path / "threads").read_text().split() == [str(cores())] * 2


def test_a_run_ends_where_the_caller_blocks_signals_of_children(tmp_path):
    write(tmp_path, "s.yaml", unruly.suite(["right"]))
    script = (
        "import signal, opvet; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD]); opvet.run('s.yaml', 'numpy')"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False, timeout=60).returncode == 0


@pytest.mark.usefixtures("_own_server")
def test_a_library_that_crashes_on_import_is_shown(tmp_path, monkeypatch):
    write(tmp_path, "broken/threadpoolctl.py", "import os; print('no such instruction'); os.abort()")
    monkeypatch.syspath_prepend(tmp_path / "broken")
    with pytest.raises(opvet.UsageError, match=r"SIGABRT(?s:.*)no such instruction"):
        opvet.run(write(tmp_path, "s.yaml", unruly.suite(["right"])), "numpy")


def test_the_reference_backend_caps_the_workers_too(tmp_path):
    assert {result.status for result in run(tmp_path, ["slow"] * 8, reference="single", jobs=4)} == {"pass"}
    assert len((tmp_path / "started").read_text().split()) == 2
