"""Which imitations of public bug reports do the built-in suites find?

python benchmarks/reports.py [SUITE...]
"""

import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from tuned_reports import REPORTS

from opvet.cases.inputs import make_inputs
from opvet.core.tolerance import AUTO
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import judge
from opvet.numerics.formats import convert
from opvet.operators.lookup import operator_of
from opvet.runner.engine import Engine, Request

ENGINE = Engine(Request())


def jobs_by_operator(targets):
    """Two tables: all the cases, and only those past a 32-bit offset. Those are at a 128th of their size in both."""
    large = Path(__file__).parents[1] / "suites" / "large"
    every, offsets = defaultdict(list), defaultdict(list)
    for job in ENGINE.plan([str(large / "models.yaml") if target == "large" else target for target in targets]):
        every[job.case.op].append(job)
    with tempfile.TemporaryDirectory() as folder:
        smaller, text = Path(folder, "offsets.yaml"), (large / "offsets.yaml").read_text(encoding="utf-8")
        # Each size is a power of two and 128 rows more.
        text = re.sub(r"rows: (\d+)", lambda rows: f"rows: {int(rows[1]) // 128 + 127}", text)
        smaller.write_text(text, encoding="utf-8")
        for job in ENGINE.plan([str(smaller)]) if "large" in targets else ():
            every[job.case.op].append(job)
            offsets[job.case.op].append(job)
    return every, offsets


def finder(report, jobs):
    """The id of the cheapest case that fails the imitation, if any does."""
    for job in sorted((job.forward for job in jobs[report.op]), key=lambda job: job.cost):
        case = job.case
        if not (report.strikes(case) and case.outputs[0].size):
            continue
        operator = operator_of(case, ENGINE.registry.operators)
        inputs = make_inputs(operator, case, job.sources, 0)
        right = operator.evaluate(case, inputs)
        with np.errstate(all="ignore"):
            result = report.kernel(case, inputs, right)
            outputs = result if isinstance(result, list) else [convert(result, right[0].dtype), *right[1:]]
            assert isinstance(result, list) or outputs[0].shape == right[0].shape, (report.source, case.id)
            verdict = judge(Expectation(operator, case, inputs), outputs, [AUTO] * len(outputs), explains=False)
        if not verdict.passed:
            return case.id
    return None


if __name__ == "__main__":
    (every, offsets), counts = jobs_by_operator(sys.argv[1:] or ["conformance", "llm-kernels", "large"]), {}
    for kind, reports in REPORTS.items():
        # A case of full size must not find an offset that wraps 128 times too soon.
        found = [finder(report, offsets if "offsets" in kind else every) for report in reports]
        for report, case_id in zip(reports, found, strict=True):
            print(f"{report.source:40} {report.fault:60} {case_id or 'MISSED'}", flush=True)
        counts[kind] = f"{sum(map(bool, found))} of {len(found)}"
    print(*(f"{kind}: {count}" for kind, count in counts.items()), sep="\n")
