"""The order in which explanations are tried."""

from collections.abc import Iterator

from opvet.judge.diagnosis.accumulators import find_accumulator, find_noisy_sums
from opvet.judge.diagnosis.addressing import find_ignored_strides, find_narrow_index
from opvet.judge.diagnosis.advice import Adviser
from opvet.judge.diagnosis.curves import find_approximation, find_coarse_exponential
from opvet.judge.diagnosis.facts import gives_indices
from opvet.judge.diagnosis.finding import Finding
from opvet.judge.diagnosis.gain import find_constant
from opvet.judge.diagnosis.heads import Heads
from opvet.judge.diagnosis.integers import find_integer_arithmetic
from opvet.judge.diagnosis.kind import find_exact_truncation, find_kind, find_zero_sign
from opvet.judge.diagnosis.pairs import find_saturating_pairs
from opvet.judge.diagnosis.parameters import find_parameter
from opvet.judge.diagnosis.place import find_place
from opvet.judge.diagnosis.precision import find_flush, find_lost_precision, find_stored_steps
from opvet.judge.diagnosis.rows import (
    Rows,
    find_row_statistic,
    find_unshifted_exponentials,
    find_wrong_formula,
    wrong_rows,
)
from opvet.judge.diagnosis.runs import find_run
from opvet.judge.diagnosis.sample import Sample
from opvet.judge.diagnosis.terms import Probe, probes_of
from opvet.judge.diagnosis.what_if import best_of, find_mistake, find_tie_rule
from opvet.judge.diagnosis.windows import find_misplaced_windows
from opvet.judge.evidence import Evidence
from opvet.judge.expectation import Expectation

# Such errors strike wherever the values are extreme, so a row or a column of them is no clue.
_FOLLOW_THE_DATA = ("saturation", "wrap", "rounding", "truncation", "shifted", "transposed", "overflow", "signedness")


def diagnose(expectation: Expectation, evidence: Evidence, adviser: Adviser) -> list[Finding]:
    """A cause that reproduces the output comes first, then a description, and last what only leaves a trace."""
    if (
        cause := find_narrow_index(expectation.case, evidence)
        or find_zero_sign(evidence)
        or find_exact_truncation(evidence)
        or find_saturating_pairs(expectation, evidence)
    ):
        return [cause]
    sample = Sample.of(expectation, evidence)
    rows, heads = wrong_rows(expectation, evidence, sample), Heads.of(sample) if sample else None
    probes = [heads.probe()] if heads else list(probes_of(sample)) if sample else []
    if sample and (cause := _first(_causes(sample, adviser, rows, heads, probes))):
        return [cause]
    is_quantity = not gives_indices(expectation.case, evidence.position)
    kind = find_kind(expectation.case, evidence) or (find_constant(evidence) if is_quantity else None)
    if sample and (cause := _first(_fitted_causes(sample, kind.tag if kind else None, rows, heads))):
        return [cause]
    kind = kind or (find_constant(evidence, of_wrong_part=True) if is_quantity else None)
    if kind and kind.tag == "stuck-index":
        return [kind]
    place = find_place(expectation.case, evidence, follows_data=kind is not None and kind.tag in _FOLLOW_THE_DATA)
    if sample and kind is None and place is None:
        kind = _first(find_noisy_sums(probe, adviser) for probe in probes) or find_stored_steps(sample, adviser)
    return [finding for finding in (kind, place) if finding is not None]


def _first(findings: Iterator[Finding | None]) -> Finding | None:
    return next(filter(None, findings), None)


def _causes(
    sample: Sample, adviser: Adviser, rows: Rows | None, heads: Heads | None, probes: list[Probe]
) -> Iterator[Finding | None]:
    yield find_ignored_strides(sample)
    yield find_flush(sample, adviser)
    yield find_tie_rule(sample)
    if rows and (finding := find_unshifted_exponentials(rows) or find_wrong_formula(rows)):
        yield sample.last.blamed(finding)
    yield find_integer_arithmetic(sample, adviser)
    yield find_mistake(sample)
    yield heads and best_of(heads.errors, heads.mistakes())
    yield find_misplaced_windows(sample)
    yield find_lost_precision(sample, adviser, heads)
    run = _first(map(find_run, probes))
    # A narrow accumulator that stalls loses its last terms too.
    yield from (find_accumulator(probe, adviser, must_be_exact=run is not None) for probe in probes)
    yield run


def _fitted_causes(sample: Sample, tag: str | None, rows: Rows | None, heads: Heads | None) -> Iterator[Finding | None]:
    """Each may lie behind some descriptions of the values, and is then the better answer."""
    if tag in (None, "offset") or (tag == "gain" and rows):
        yield find_parameter(sample)
    if tag in (None, "zero"):
        yield find_approximation(sample)
    if tag is None and heads:
        yield find_coarse_exponential(heads.errors, heads.gaps, heads.effect)
    if tag in (None, "nan") and rows and (finding := find_row_statistic(rows)):
        yield sample.last.blamed(finding)
