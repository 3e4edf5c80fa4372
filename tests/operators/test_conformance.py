"""The built-in `conformance` suite."""

import pytest

from opvet.tools.audit import audit
from opvet.tools.catalogue import FAULTS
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
    central = {(kernel.name, op) for kernel in FAULTS for op in kernel.ops}
    assert found.tried > 5000
    assert (found.unaudited, found.false_alarms) == (set(), [])
    assert [gap for gap in found.gaps if (gap.fault, gap.op) in central] == []
