"""A small suite, and a plugin whose backend goes wrong on request. The tests of reports share them."""

import os
import signal
import time

import numpy as np

import opvet

PLUGIN = __file__
SUITE = "suite: s\ntests:\n  - {name: t, op: Neg, matrix: {n: [1, 2, 3, 4, 5, 6]}, inputs: [[3, n]]}\n"
HOSTILE = '[bold]</script><img src=x onerror="document.title=1"> \x1b[2J\x00 & `x` | @you é'


def case_id(n):
    return f"s/t[n{n}-float32]"


def result(name="a", status="fail", **fields):
    """A made-up one."""
    keys = {"suite": "s", "test": "t", "op": "Gemm", "dtype": "float32", "backend": "mine", "used": 5.0}
    return opvet.Result(**{"id": f"s/t[{name}]", "status": status, **keys, **fields})


def write_reports(results, environment=None, *, is_complete=True, **paths):
    from opvet.report.outputs import ReportFiles

    files = ReportFiles(**paths)
    files.start({"seed": 0, "backends": {"mine": {}}, **(environment or {})})
    for each in results:
        files.add(each)
    files.finish(is_complete=is_complete)
    return next(iter(paths.values()))


class Rig(opvet.Backend):
    """Each option lists the sizes at which it applies, as in rig:wrong=25. RIG_WRONG does so without a new label."""

    name = "rig"

    def __init__(self, wrong="", raises="", lacks="", dies="", delay=0):
        self.wrong = str(wrong) + os.environ.get("RIG_WRONG", "")
        self.raises, self.lacks, self.dies, self.delay = str(raises), str(lacks), str(dies), delay

    def run(self, case, inputs):
        size = str(inputs[0].shape[-1])
        if size in self.dies:
            os.kill(os.getpid(), signal.SIGKILL)
        if size in self.raises:
            raise RuntimeError(HOSTILE)
        if size in self.lacks:
            raise opvet.Unsupported(HOSTILE)
        if self.delay:
            time.sleep(self.delay)
        output = np.negative(inputs[0])
        if size in self.wrong:
            output[0, -1] += 1
        return [output]

    def describe(self):
        return {"version": "2.1"}


@opvet.hookimpl
def opvet_backends():
    return [Rig]
