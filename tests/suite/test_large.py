"""The suite `large`. Its cases of offsets run here at a 128th of their size."""

import re
import tracemalloc

import numpy as np
import pytest

from opvet.core.tolerance import AUTO
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import judge
from support import OPERATORS, ROOT, executor, inputs_of, jobs_of, write

OFFSETS = ROOT / "suites" / "large" / "offsets.yaml"
TEXT = OFFSETS.read_text(encoding="utf-8")
NAMES = re.findall(r"- name: (\S+)", TEXT)


@pytest.fixture(scope="module")
def smaller(tmp_path_factory):
    text = TEXT.replace("rows: 524416", "rows: 4096")
    jobs = jobs_of(write(tmp_path_factory.mktemp("large"), "smaller.yaml", text), keyword="past_elements")
    return {job.origin.test: job for job in reversed(jobs)}


def test_every_case_is_past_its_limit():
    for job in jobs_of(OFFSETS):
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
        wrapped.reshape(-1)[-(1 << 18) :] = wrapped.reshape(-1)[: 1 << 18] * (name != "last-position")
        outputs = operator.evaluate(job.case, [wrapped if x is huge else x for x in inputs])
    assert not np.allclose(outputs[0].reshape(-1)[-8192:], right, rtol=0.01)


def test_the_reference_passes_the_cheapest_case_of_each_test_of_models():
    jobs = sorted(jobs_of(OFFSETS.with_name("models.yaml")), key=lambda job: -job.cost)
    cheapest = {job.origin.test: job for job in jobs if job.cost < 1 << 22}
    assert len(cheapest) > 3
    assert {executor("numpy").run(job).status for job in cheapest.values()} == {"pass"}
