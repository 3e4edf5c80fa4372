"""Scores the judge on kernels that were written without sight of it.

python benchmarks/held_out.py [PATTERN] [--seed N] [--verbose]

A model wrote the kernels in unseen/ and labelled their faults. Once the judge is changed to suit any of them, their
figures no longer count, and a new set is needed.
"""

import argparse
import re
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits
from unseen import KERNELS

from opvet.cases.inputs import make_inputs
from opvet.core.tolerance import AUTO
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import judge
from opvet.operators.lookup import operator_of
from opvet.runner.plugins import Registry
from opvet.suite.jobs import Settings, build_job

OPERATORS = Registry().operators
LIMITS = {("sound", "failed"): 0.0025, ("faulty", "passed"): 0.04, ("diagnoses", "wrong"): 0.02}


def outcomes(kernel, verdict):
    kind = "sound" if kernel.sound else "faulty"
    yield kind, "inconclusive" if verdict.inconclusive else "passed" if verdict.passed else "failed"
    if not (kernel.sound or verdict.passed):
        yield "diagnoses", "none" if not verdict.tags else "right" if kernel.true_tags >= {*verdict.tags} else "wrong"


def score(options, index):
    kernel, counts = KERNELS[index], Counter()
    for number, test in enumerate(kernel.tests):
        job = build_job(test, Settings(OPERATORS), f"{kernel.name}-{number}")
        case, operator = job.case, operator_of(job.case, OPERATORS)
        inputs = make_inputs(operator, case, job.sources, options.seed)
        with np.errstate(all="ignore"):
            got, without_fault = (run and run(case, inputs) for run in (kernel.run, kernel.twin))
        if not kernel.sound and all(a.tobytes() == b.tobytes() for a, b in zip(got, without_fault, strict=True)):
            continue
        verdict = judge(Expectation(operator, case, inputs), got, [AUTO] * len(got))
        for outcome in outcomes(kernel, verdict):
            counts[outcome] += 1
            if options.verbose and (outcome in LIMITS or verdict.inconclusive):
                tensors = " ".join(map(str, filter(None, case.inputs[:3])))
                print(*outcome, case.id, tensors, verdict.used, verdict.tags, verdict.message, sep=" | ", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help='is looked for in "sound NAME" or "faulty NAME"')
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    names = [f"{'sound' if kernel.sound else 'faulty'} {kernel.name}" for kernel in KERNELS]
    chosen = [index for index, name in enumerate(names) if re.search(options.pattern, name)]
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        counts = sum(pool.map(partial(score, options), chosen), Counter())
    shares = {}
    for (kind, outcome), count in sorted(counts.items()):
        total = sum(each for key, each in counts.items() if key[0] == kind)
        shares[kind, outcome] = count / total
        print(f"{kind:10} {outcome:13} {count:5,} of {total:,} ({count / total:.2%})")
    sys.exit(any(shares.get(key, 0) > limit for key, limit in LIMITS.items()))


if __name__ == "__main__":
    main()
