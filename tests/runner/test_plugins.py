import os
import shlex

import numpy as np
import pytest

import opvet
import unruly
from processes import UNRULY
from support import ROOT, cli, cli_json, cli_process, write

EXAMPLE = ROOT / "plugins" / "opvet-example" / "opvet_example.py"


@pytest.fixture(autouse=True)
def _work_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import no_such_driver", "No module named 'no_such_driver'"),
        ("import sys\nsys.exit(3)", "SystemExit"),
        ("def broken(:", "SyntaxError"),
        ("import opvet\n@opvet.hookimpl\ndef opvet_backend(): return []", "opvet_backend"),
        ("def opvet_backends(): return []", "hookimpl"),
        ("import opvet\n@opvet.hookimpl\ndef opvet_backends(): return [int]", "subclasses of opvet.Backend"),
    ],
)
def test_a_broken_plugin_is_explained_and_stops_nothing_else(tmp_path, source, reason):
    plugin = write(tmp_path, "broken.py", source)
    with pytest.raises(opvet.UsageError, match=reason):
        opvet.run("weblas-sscal", "mine", plugins=plugin)
    assert {result.status for result in opvet.run("weblas-sscal", "numpy", plugins=plugin, keyword="m64")} == {"pass"}


def test_backends_says_why_each_is_unusable(tmp_path):
    source = """
        import opvet
        class Board(opvet.Backend):
            name = "board"
            @classmethod
            def unusable(cls): return "[unplugged]"
        @opvet.hookimpl
        def opvet_backends(): return [Board]
    """
    plugin = write(tmp_path, "board.py", source)
    assert "[unplugged]" in cli("backends", "--plugin", plugin).stdout
    refused = cli("run", "weblas-sscal", "-b", "board", "--plugin", plugin)
    assert (refused.returncode, refused.stderr.strip()) == (2, "opvet: the backend board is not usable: [unplugged]")


def test_options_arrive_as_scalars_and_one_backend_can_run_twice(tmp_path):
    suite = write(tmp_path, "s.yaml", unruly.suite(["right"]))
    results = opvet.run(suite, ["unruly:gain=1e0", "unruly:gain=1.5"], plugins=UNRULY)
    assert [(result.backend, result.status) for result in results] == [
        ("unruly:gain=1e0", "pass"),
        ("unruly:gain=1.5", "fail"),
    ]
    with pytest.raises(opvet.UsageError, match="no option 'gian'; did you mean 'gain'"):
        opvet.run(suite, "unruly:gian=1", plugins=UNRULY)


def test_the_rerun_command_runs_just_that_case_with_the_same_data(tmp_path):
    suite = write(tmp_path, "my suite.yaml", unruly.suite(["right", "wrong", "wrong"]))
    done, report = cli_json(tmp_path, suite.name, "-b", "unruly:gain=1.0", "--plugin", UNRULY, "--seed", 7)
    # Results are stored as they arrive. Of two equally small examples, the terminal shows the first by id.
    failure = min((result for result in report["results"] if result["status"] == "fail"), key=lambda each: each["id"])
    assert all(
        text in done.stdout for text in ("my suite.yaml:2", "1 of 12 elements is wrong", "[2, 3]", failure["rerun"])
    )
    _, again = cli_json(tmp_path, *shlex.split(failure["rerun"])[2:])
    assert [(result["id"], result["message"]) for result in again["results"]] == [(failure["id"], failure["message"])]


@pytest.mark.parametrize(("acts", "code"), [(["right", "refuse"], 0), (["right", "raise"], 1), (["refuse"], 5)])
def test_exit_codes(tmp_path, acts, code):
    suite = write(tmp_path, "s.yaml", unruly.suite(acts))
    assert cli("run", suite, "-b", "unruly", "--plugin", UNRULY).returncode == code


def test_a_class_is_a_backend_for_the_python_api():
    class Doubling(opvet.Backend):
        name = "doubling"

        def run(self, case, inputs):
            return [inputs[0] * np.float32(2)]

    results = opvet.run("weblas-sscal", [Doubling], keyword="m64")
    assert [result.status for result in results] == ["fail", "fail"]


def test_the_example_plugin_is_short_and_right():
    assert len(EXAMPLE.read_text().splitlines()) < 60
    results = opvet.run(["googlenet-gemm", "weblas-sscal"], "example:tile=48", plugins=EXAMPLE)
    assert [result.status for result in results] == ["pass"] * (64 + 48)


BOARD = """
    import os
    import opvet

    class Board(opvet.Backend):
        name, max_workers = "board", 1
        def __init__(self, tile=1):
            import kern
            self.product, self.lock = kern.product, os.open("board.lock", os.O_CREAT | os.O_EXCL)
        def close(self): os.remove("board.lock")
        def run(self, case, inputs): return [self.product(*inputs)]

    @opvet.hookimpl
    def opvet_backends(): return [Board]
"""


def test_a_loose_backend_that_breaks_while_starting_is_not_just_left_out(tmp_path):
    with pytest.raises(opvet.UsageError, match="No module named 'kern'"):
        opvet.run("weblas-sscal", plugins=write(tmp_path, "board.py", BOARD))


def test_one_board_serves_two_sets_of_options_with_the_kernel_beside_the_plugin(tmp_path):
    write(tmp_path, "checkout/kern.py", "def product(a, b): return a @ b")
    write(tmp_path, "installed/kern.py", "def product(a, b): return -a @ b")
    arguments = write(tmp_path, "s.yaml", unruly.suite(["right"])), "--plugin", write(tmp_path, "checkout/b.py", BOARD)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "installed")}
    done = cli_process("run", *arguments, "-b", "board:tile=1", "-b", "board:tile=2", env=environment)
    assert (done.returncode, "2 pass" in done.stdout) == (0, True), done.stderr


def test_two_classes_may_not_share_a_name():
    class Other(unruly.Unruly):
        pass

    with pytest.raises(opvet.UsageError, match="two different backends"):
        opvet.run("weblas-sscal", [unruly.Unruly, Other])
