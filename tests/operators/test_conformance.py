"""The built-in `conformance` suite."""

import pytest

from opvet.tools.audit import audit
from support import OPERATORS, jobs_of


@pytest.fixture(scope="module")
def jobs():
    return jobs_of("conformance")


def test_it_names_every_operator_and_states_no_answer(jobs):
    assert len(jobs) >= 10_000
    assert sorted(OPERATORS.keys() - {job.case.op for job in jobs}) == []
    assert [job.case.id for job in jobs if job.expect] == []


def test_no_fault_of_the_catalogue_slips_through(jobs):
    found = audit(jobs, OPERATORS)
    assert found.tried > 200
    assert (found.gaps, found.false_alarms) == ([], [])
