"""How well causes match those traced in ONNX Runtime, and what grouping costs. It takes a few minutes.

python benchmarks/causes.py [purity] [errors] [wrong]
"""

import resource
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import opvet
from opvet.runner.causes import Causes
from opvet.runner.engine import Engine, Request
from opvet.runner.known.entries import read_known

SUITE = """
tests:
  - op: MatMul
    matrix: {m: {range: [1, 50]}, k: {range: [1, 64]}, n: {range: [1, 36]}}
    inputs: [[m, k], [k, n]]
"""


class Faulty(opvet.Backend):
    name = "faulty"
    raises = False

    def run(self, case, inputs):
        a, b = inputs
        if len(b) % 8 and self.raises:
            raise ValueError(f"{len(b)} rows are not a whole number of tiles")
        return [a @ b + a.dtype.type(len(b) % 8)]


class Raising(Faulty):
    raises = True


def purity() -> None:
    """A result's true cause is its entry's reason. Entries that differ only after ", wh..." are one cause."""
    known, groups = read_known("opvet:onnxruntime"), defaultdict(Counter)
    for result in opvet.run("conformance", "onnxruntime"):
        for entry in known.matching(result, {"version": "1.32"}):
            if result.is_bad and entry.covers(result):
                groups[result.cause][entry.reason.partition(", wh")[0]] += 1
                break
    pure, total = (sum(own.total() for own in groups.values() if len(own) <= most) for most in (1, 99))
    traced = {reason for own in groups.values() for reason in own}
    print(f"{total} bad results of {len(traced)} causes are in {len(groups)} groups; {pure / total:.1%} in a pure one")


def cost(backend: type[opvet.Backend]) -> None:
    causes, spent, started = Causes(), 0.0, time.monotonic()
    with tempfile.TemporaryDirectory() as folder, Engine(Request(backends=[backend])) as engine:
        (suite := Path(folder, "s.yaml")).write_text(SUITE)
        for result in engine.results(engine.backends()[0], engine.plan([str(suite)])):
            spent -= time.thread_time()
            causes.add(result)
            spent += time.thread_time()
    before, peak = time.thread_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    found = list(map(str, causes.found))
    last, grown = time.thread_time() - before, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak
    share = (spent + last) / (time.monotonic() - started - spent - last)
    print(f"{len(causes):,} bad results: {spent:.1f} s during the run and {last:.1f} s after, which adds {share:.1%}")
    print(f"  peak {peak >> 10} MB, and {grown >> 10} MB more at the end; {found}")


if __name__ == "__main__":
    parts = {"purity": purity, "errors": lambda: cost(Raising), "wrong": lambda: cost(Faulty)}
    for name in sys.argv[1:] or parts:
        parts[name]()
