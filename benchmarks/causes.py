"""How well causes match the true ones in reports of `conformance`. With no report, what grouping costs.

python benchmarks/causes.py [REPORT.json...]
"""

import resource
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import opvet
from opvet.report.stored import read_report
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


def purity(path: Path) -> None:
    """A result's true cause is its entry's reason. Entries that differ only after ", wh..." are one cause."""
    causes, reasons, report = Causes(), [], read_report(path)
    ((backend, facts),) = report.environment["backends"].items()
    labels = Path(__file__).parent / "true_causes" / f"{backend}.yaml"
    known = read_known(str(labels) if labels.exists() else f"opvet:{backend}")
    for result in report.results:
        causes.add(result)
        if result.is_bad:
            entries = (entry for entry in known.matching(result, facts) if entry.covers(result))
            reasons.append(next((entry.reason.partition(", wh")[0] for entry in entries), None))
    groups = defaultdict(Counter)
    for name, reason in zip(causes.names(), reasons, strict=True):
        groups[name][reason] += 1
    pure = sum(own.total() for own in groups.values() if len(own) == 1 and None not in own) / len(reasons)
    usual = sum(own.most_common(1)[0][1] for own in groups.values()) / len(reasons)
    print(f"{backend}: {len(reasons):,} bad results, {reasons.count(None)} without a label")
    print(f"  {len(set(reasons) - {None})} causes are in {len(groups)} groups")
    print(f"  {pure:.1%} are in a group of one cause, and {usual:.1%} have their group's commonest")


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
    for path in sys.argv[1:]:
        purity(Path(path))
    for backend in () if sys.argv[1:] else (Raising, Faulty):
        cost(backend)
