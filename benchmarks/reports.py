"""Which imitations of public bug reports do the built-in suites find?

python benchmarks/reports.py [SUITE...] [--kinds KIND...]
"""

import argparse
import itertools
import re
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
from opvet.suite.jobs import Settings
from opvet.tools.explore.cases import drawn_jobs

ENGINE = Engine(Request())
DRAWS = 1000  # some seconds of `opvet explore --op`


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


def explored(op):
    """What `explore` draws for an operator, or for each step of a chain."""
    known, jobs = ENGINE.registry.operators, defaultdict(list)
    for name in dict.fromkeys(op.split("+")):
        for job in itertools.islice(drawn_jobs([known[name]], Settings(known)), DRAWS):
            if not isinstance(job, str):
                jobs[job.case.op].append(job)
    return jobs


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["conformance", "llm-kernels", "large"])
    parser.add_argument("--kinds", nargs="+", choices=REPORTS, default=list(REPORTS))
    arguments = parser.parse_args()
    (every, offsets), counts = jobs_by_operator(arguments.suites), {}
    for kind in arguments.kinds:
        reports = REPORTS[kind]
        # A case of full size must not find an offset that wraps 128 times too soon.
        found = [finder(report, offsets if kind == "offsets" else every) for report in reports]
        drawn = [
            None if case_id else finder(each, explored(each.op)) for each, case_id in zip(reports, found, strict=True)
        ]
        for report, case_id, draw in zip(reports, found, drawn, strict=True):
            print(f"{report.source:40} {report.fault:60} {case_id or draw or 'MISSED'}", flush=True)
        counts[kind] = f"{sum(map(bool, found))} of {len(found)}, and {sum(map(bool, drawn))} more by explore"
    print(*(f"{kind}: {count}" for kind, count in counts.items()), sep="\n")
