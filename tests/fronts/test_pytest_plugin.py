import itertools
import json

import pytest

import unruly
from processes import UNRULY

OPTIONS = ("--opvet-backend=unruly", f"--opvet-plugin={UNRULY}", "--opvet-timeout=5")
MIXED = ["right", "wrong", "segfault", "refuse", "right"]


@pytest.fixture
def project(pytester):
    def make(acts, name="k.opvet.yaml"):
        (pytester.path / name).write_text(unruly.suite(acts))
        return pytester

    return make


def test_a_wrong_backend_fails_and_a_crashing_one_is_survived(project):
    done = project(MIXED).runpytest_subprocess(*OPTIONS, "-rs")
    done.assert_outcomes(passed=2, failed=2, skipped=1)
    done.stdout.fnmatch_lines(
        ["k.opvet.yaml:2: fail on unruly*", "*1 of 12 elements is wrong*", "rerun: opvet run k.opvet.yaml --case*"]
    )
    done.stdout.fnmatch_lines(["*SIGSEGV*", "SKIPPED*k.opvet.yaml:2: unsupported: not today"])
    assert "items.py" not in done.stdout.str()


def test_selection_last_failed_and_stopping_early(project):
    pytester = project(MIXED)
    listed = pytester.runpytest(*OPTIONS, "--collect-only", "-q")
    assert listed.outlines[0] == "k.opvet.yaml::k/t[i0-act_right-float32][unruly]"
    pytester.runpytest(*OPTIONS, listed.outlines[0]).assert_outcomes(passed=1)
    pytester.runpytest(*OPTIONS, "-k", "act_right and not i0").assert_outcomes(passed=1, deselected=4)
    pytester.runpytest(*OPTIONS, "-x").assert_outcomes(passed=1, failed=1)
    pytester.runpytest(*OPTIONS, "--lf").assert_outcomes(failed=1)


def test_xdist_gives_the_same_results_in_one_report(project):
    pytester = project(MIXED * 2)
    pytester.runpytest(*OPTIONS, "-n2", "--opvet-json=r.json").assert_outcomes(passed=4, failed=4, skipped=2)
    results = json.loads((pytester.path / "r.json").read_text())["results"]
    assert sorted(result["status"] for result in results) == sorted(unruly.STATUS_OF[act] for act in MIXED * 2)


BOARD = """
    import time
    import opvet

    def log(change):
        with open("opened.log", "a") as file:
            file.write(f"{change}\\n")

    class Board(opvet.Backend):
        name = "board"
        def __init__(self, cap, tile=1):
            self.max_workers = cap
            log(1)
        def close(self): log(-1)
        def run(self, case, inputs):
            time.sleep(0.1)
            return [inputs[0] @ inputs[1]]

    @opvet.hookimpl
    def opvet_backends(): return [Board]
"""


@pytest.mark.parametrize(
    ("cap", "options"),
    [(1, ("--opvet-backend=board:cap=1,tile=2",)), (2, ("--opvet-in-process", "--dist=worksteal"))],
)
def test_xdist_s_processes_keep_within_max_workers(project, cap, options):
    pytester = project(["right"] * 6)
    pytester.makepyfile(board=BOARD)
    done = pytester.runpytest_subprocess(
        "--opvet-plugin=board.py", f"--opvet-backend=board:cap={cap}", *options, "-n3", timeout=120
    )
    done.assert_outcomes(passed=12 // cap)
    opened = list(itertools.accumulate(map(int, (pytester.path / "opened.log").read_text().split())))
    assert (max(opened) <= cap, opened[-1]) == (True, 0)


def test_a_process_that_stops_early_gives_up_its_turn(project):
    options = "--opvet-backend=single", f"--opvet-plugin={UNRULY}", "--opvet-in-process"
    assert project(["wrong"] * 8).runpytest_subprocess(*options, "-n2", "-x", timeout=60).parseoutcomes()["failed"] > 0


def test_other_yaml_is_collected_only_when_named(project):
    pytester = project(["right"], "other.yaml")
    assert pytester.runpytest(*OPTIONS).ret == 5
    pytester.runpytest(*OPTIONS, "other.yaml").assert_outcomes(passed=1)


def test_built_in_suites_can_be_added(pytester):
    done = pytester.runpytest("--opvet-suite=weblas-sscal", "--opvet-backend=onnxruntime")
    done.assert_outcomes(passed=48)


def test_last_failed_keeps_the_failures_of_a_built_in_suite(pytester):
    pytester.makepyfile(test_other="def test_other(): assert False")
    options = ("--opvet-suite=googlenet-gemm", "--opvet-backend=onnxruntime", "--opvet-tolerance=exact")
    chosen = ("-k", "m784-k192-n16 or test_other")
    failed = pytester.runpytest(*options, *chosen).parseoutcomes()["failed"]
    assert failed > 1
    pytester.runpytest(*options, "--lf").assert_outcomes(failed=failed)


def test_a_run_that_checked_nothing_fails(project):
    assert project(["refuse"]).runpytest(*OPTIONS).ret == 5


def test_a_mistake_is_a_collection_error_without_a_traceback(pytester):
    (pytester.path / "k.opvet.yaml").write_text("tests:\n  - {op: Matmull, inputs: []}\n")
    done = pytester.runpytest("--opvet-backend=numpy")
    assert done.ret == 2
    done.stdout.fnmatch_lines(["k.opvet.yaml:2: unknown operator 'Matmull'; did you mean 'MatMul'?"])
    assert "Traceback" not in done.stdout.str()


def test_a_project_without_suites_imports_nothing_heavy(pytester):
    pytester.makepyfile("import sys\ndef test(): assert not {'numpy', 'onnx', 'pydantic', 'rich'} & set(sys.modules)")
    pytester.runpytest_subprocess("-p", "no:hypothesispytest").assert_outcomes(passed=1)


def test_another_tool_s_yaml_on_the_command_line_is_not_a_suite(pytester):
    (pytester.path / "compose.yml").write_text("services: {db: {image: postgres}}")
    assert "unknown key" not in pytester.runpytest("compose.yml").stdout.str()


def test_a_mistyped_case_and_two_files_with_one_id_are_refused(project):
    pytester = project(["right"])
    pytester.makepyfile("def test(): assert 1")
    pytester.runpytest(*OPTIONS, "--opvet-case=k/typo[float32]").stderr.fnmatch_lines(["*no case has the id*"])
    pytester.mkdir("other")
    project(["right"], "other/k.opvet.yaml").runpytest(*OPTIONS).stdout.fnmatch_lines(["*its own `suite:`"])
