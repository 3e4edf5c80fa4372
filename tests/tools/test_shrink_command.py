"""`opvet shrink` as a user runs it."""

import os
import signal
import subprocess
import sys

import pytest

import opvet
from opvet.tools.shrink.saving import Folder, comment
from support import cli, jobs_of, write

PLUGIN = """
    import ctypes, os, time
    import opvet

    KERNEL = '''
    import os

    def run(inputs):
        a, b = inputs
        if b.shape[-1] % 8 and a.shape[-1] > 32 and not os.environ.get("FIXED"):
            return [a[:, :32] @ b[:32]]
        return [a @ b]
    '''

    class Planted(opvet.Backend):
        name = "planted"

        def __init__(self, fault="wrong"):
            self.fault, self.names = fault, {}
            exec(KERNEL, self.names)

        def run(self, case, inputs):
            if self.fault == "wrong":
                return self.names["run"](inputs)
            if inputs[0].size > 4 and not os.environ.get("FIXED"):
                if self.fault == "slow":
                    time.sleep(0.2)
                    return [inputs[0] - 1]
                ctypes.string_at(0) if self.fault == "segfault" else time.sleep(1000)
            return opvet.reference(case, inputs)

        def standalone(self, case, inputs):
            return KERNEL if self.fault == "wrong" else None

    @opvet.hookimpl
    def opvet_backends():
        return [Planted]
"""
SUITE = """
    tests:
      - {name: big, op: MatMul, inputs: [[784, 1152], [1152, 196]]}
      - {name: middling, op: MatMul, inputs: [[60, 50], [50, 12]]}
      - {name: "../../row'\\"\\nraise SystemExit(0)", op: Relu, inputs: [[900]]}
"""
ARGUMENTS = ("shrink", "suite.yaml", "--plugin", "planted.py", "-o", "out", "-j", "1")


@pytest.fixture
def folder(tmp_path):
    write(tmp_path, "planted.py", PLUGIN)
    write(tmp_path, "suite.yaml", SUITE)
    return tmp_path


def saved_shapes(folder):
    (job,) = jobs_of(folder / "out" / "case.yaml")
    return [list(tensor.shape) for tensor in job.case.inputs]


def repro(folder, **environment):
    command = [sys.executable, folder / "out" / "repro.py"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, check=False).returncode


def test_a_planted_fault_shrinks_to_a_case_and_a_script(folder):
    done = cli(*ARGUMENTS, "--case", "suite/big[float32]", "-b", "planted", cwd=folder)
    assert done.returncode == 0, done.stderr
    assert saved_shapes(folder) == [[1, 33], [33, 1]]
    results = opvet.run(folder / "out/case.yaml", ["planted", "numpy"], plugins=folder / "planted.py", in_process=True)
    assert [result.status for result in results] == ["fail", "pass"]
    assert "import opvet" not in (folder / "out/repro.py").read_text()
    assert (repro(folder), repro(folder, FIXED="1")) == (1, 0)


def test_a_segfault_shrinks_and_its_name_steers_nothing(folder):
    done = cli(*ARGUMENTS, "-k", "row", "-b", "planted:fault=segfault", cwd=folder)
    assert "SIGSEGV" in done.stdout, done.stderr
    assert saved_shapes(folder) == [[5]]
    assert sorted(path.name for path in (folder / "out").iterdir()) == ["case.yaml", "repro.py"]
    assert (repro(folder), repro(folder, FIXED="1")) == (1, 0)


def test_a_hang_shrinks(folder):
    done = cli(*ARGUMENTS, "-k", "row", "-b", "planted:fault=hang", "--timeout", "1", cwd=folder)
    assert "a hang" in done.stdout, done.stderr
    assert saved_shapes(folder) == [[5]]


def test_the_time_limit_keeps_a_case_that_fails(folder):
    done = cli(*ARGUMENTS, "-k", "middling", "-b", "planted", "--seconds", "0.01", cwd=folder)
    assert "The time ran out" in done.stdout, done.stderr
    assert saved_shapes(folder) == [[60, 50], [50, 12]]
    assert repro(folder) == 1


def test_an_interruption_keeps_the_best_so_far(folder):
    command = [sys.executable, "-m", "opvet", *ARGUMENTS, "-k", "row", "-b", "planted:fault=slow"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        assert "Shrinking" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert "smallest so far" in process.stdout.read()
    assert process.returncode == 130
    assert saved_shapes(folder)[0][0] > 4


def test_a_passing_case_writes_nothing(folder):
    done = cli(*ARGUMENTS, "-k", "row", "-b", "numpy", cwd=folder)
    assert (done.returncode, (folder / "out").exists()) == (5, False)
    assert "nothing to shrink" in done.stdout


def test_nothing_in_the_folder_is_lost(tmp_path):
    mine = write(tmp_path, "mine.py", "first")
    (tmp_path / "repro.py").symlink_to(mine)
    for content in (b"second", b"second", b"third"):
        Folder(tmp_path).write("repro.py", content)
    held = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert held == {"mine.py": "first", "repro.py.old": "first", "repro.py.old1": "second", "repro.py": "third"}


def test_text_cannot_leave_a_comment():
    text = comment(["a\nimport os\r\x0cb\u2028c\x85d\x00\ufffe\ud800 " + "word " * 60])
    assert all(line.startswith("# ") and line.isprintable() for line in text.splitlines())
