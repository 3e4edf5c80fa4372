"""Says what an error looks like when the evidence is clear, and otherwise says nothing."""

from opvet.judge.diagnosis.finding import Finding
from opvet.judge.diagnosis.kind import find_kind
from opvet.judge.diagnosis.pairs import find_saturating_pairs
from opvet.judge.diagnosis.place import find_place
from opvet.judge.diagnosis.precision import find_accumulation, find_lost_precision
from opvet.judge.diagnosis.rows import find_row_statistic, find_wrong_formula, wrong_rows
from opvet.judge.diagnosis.sample import Sample
from opvet.judge.diagnosis.what_if import find_misreading, find_tie_rule
from opvet.judge.evidence import Evidence
from opvet.judge.expectation import Expectation

# Such errors strike wherever the values are extreme, so a row or a column of them is no clue.
_FOLLOW_THE_DATA = ("saturation", "wrap", "rounding", "truncation", "row-statistic", "shifted", "transposed")


def diagnose(expectation: Expectation, evidence: Evidence) -> list[Finding]:
    """A cause that reproduces the output comes first, and then makes a description needless."""
    case = expectation.case
    sample, rows = Sample.of(expectation, evidence), wrong_rows(expectation, evidence)
    cause = find_saturating_pairs(expectation, evidence) or (rows and find_wrong_formula(rows))
    if not cause and sample is not None:
        cause = find_lost_precision(sample) or find_tie_rule(sample) or find_misreading(sample)
    if cause:
        return [cause]
    kind = find_kind(case, evidence)
    if rows is not None and (kind is None or kind.tag == "nan"):
        kind = find_row_statistic(rows) or kind
    place = find_place(case, evidence, follows_data=kind is not None and kind.tag in _FOLLOW_THE_DATA)
    if kind is None and place is None and sample is not None:
        kind = find_accumulation(sample)
    return [finding for finding in (kind, place) if finding is not None]
