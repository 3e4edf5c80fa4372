"""Says what an error looks like when the evidence is clear, and otherwise says nothing."""

from opvet.judge.diagnosis.finding import Finding
from opvet.judge.diagnosis.kind import find_kind, find_row_statistic
from opvet.judge.diagnosis.place import find_place
from opvet.judge.diagnosis.precision import find_accumulation, find_lost_precision
from opvet.judge.diagnosis.what_if import Sample, find_misreading
from opvet.judge.evidence import Evidence
from opvet.judge.expectation import Expectation


def diagnose(expectation: Expectation, evidence: Evidence) -> list[Finding]:
    """A cause that reproduces the output comes first, and then makes a description needless."""
    case = expectation.case
    sample = Sample.of(expectation, evidence)
    kind, place = find_kind(case, evidence), find_place(case, evidence)
    if sample is not None and (cause := find_lost_precision(sample) or find_misreading(sample)):
        return [cause]
    if kind is None:
        kind = find_row_statistic(expectation, evidence)
    if kind is None and place is None and sample is not None:
        kind = find_accumulation(sample)
    return [finding for finding in (kind, place) if finding is not None]
