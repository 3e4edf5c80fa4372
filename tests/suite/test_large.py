"""The suite `large`. Its cases run here at a 128th of their size."""

import re
import tracemalloc

import numpy as np
import pytest

from opvet.core.tolerance import AUTO
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import judge
from support import OPERATORS, ROOT, inputs_of, jobs_of, write

NAMES = re.findall(r"- name: (\S+)", (ROOT / "suites" / "large.yaml").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def smaller(tmp_path_factory):
    text = (ROOT / "suites" / "large.yaml").read_text(encoding="utf-8").replace("rows: 524416", "rows: 4096")
    jobs = jobs_of(write(tmp_path_factory.mktemp("large"), "smaller.yaml", text), keyword="past_elements")
    return {job.origin.test: job for job in jobs}


def test_every_case_is_past_its_limit():
    for job in jobs_of("large"):
        largest = max((x for x in (*job.case.inputs, *job.case.outputs) if x), key=lambda x: x.size)
        assert (largest.nbytes if "past_bytes" in job.case.id else largest.size) > 2 ** (
            31 + ("unsigned" in job.case.id)
        )


@pytest.mark.parametrize("name", NAMES)
def test_judging_takes_little_memory_and_the_far_end_counts(smaller, name):
    job = smaller[name]
    operator, inputs = OPERATORS[job.case.op], inputs_of(job)
    outputs, expectation = operator.evaluate(job.case, inputs), Expectation(operator, job.case, inputs)
    tracemalloc.start()
    verdict = judge(expectation, outputs, [AUTO])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (verdict.passed, verdict.inconclusive) == (True, False)
    assert peak < 96 << 20  # the large tensor takes 128 MiB in float64

    right = outputs[0].reshape(-1)[-8192:].copy()
    # What an offset that wraps to the start would read, or else leave unwritten.
    huge = max(inputs, key=np.size)
    if huge.size < outputs[0].size:
        outputs[0].reshape(-1)[-4096:] = 0
    else:
        wrapped = huge.copy()
        wrapped.reshape(-1)[-(1 << 18) :] = wrapped.reshape(-1)[: 1 << 18]
        outputs = operator.evaluate(job.case, [wrapped if x is huge else x for x in inputs])
    assert not np.allclose(outputs[0].reshape(-1)[-8192:], right, rtol=0.02)
