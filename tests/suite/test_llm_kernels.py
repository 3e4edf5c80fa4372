"""The suite `llm-kernels`."""

import pytest

from support import executor, jobs_of


@pytest.fixture(scope="module")
def jobs():
    return jobs_of("llm-kernels")


def test_it_is_in_16_bits_unless_asked(jobs):
    assert {job.dtype for job in jobs} == {"bfloat16", "float16"}
    assert {job.dtype for job in jobs_of("llm-kernels", dtypes=["float32"], keyword="mxfp4 or rope")} == {"float32"}


def test_the_reference_passes_the_cheapest_case_of_each_test(jobs):
    """A pass also says that zeros would have failed."""
    cheapest = {job.origin.test: job for job in sorted(jobs, key=lambda job: -job.cost)}
    outcomes = {name: executor("numpy").run(job) for name, job in cheapest.items()}
    assert len(outcomes) > 25
    assert {name: outcome.message for name, outcome in outcomes.items() if outcome.status != "pass"} == {}
