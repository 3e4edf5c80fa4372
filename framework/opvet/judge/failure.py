"""Puts a failure into words."""

from collections.abc import Sequence

import numpy as np

from opvet.core.dtypes import Array, DType, is_float
from opvet.core.precision import Arithmetic, computing_with
from opvet.core.result import Mismatch
from opvet.core.tolerance import Tolerance
from opvet.judge.diagnosis import diagnose
from opvet.judge.evidence import Evidence, gather
from opvet.judge.expectation import Expectation


def explain(
    expectation: Expectation, outputs: Sequence[Array], tolerances: Sequence[Tolerance], settings: Arithmetic
) -> tuple[float, str, tuple[str, ...], Mismatch]:
    """The share of the allowance used, the message, the diagnosis's tags, and where the output is wrong."""
    with computing_with(settings):
        first, *others = gather(expectation, outputs, tolerances)
        try:
            findings = diagnose(expectation, first)
        except Exception:  # the verdict stands, whatever becomes of its explanation
            findings = []
        sentences = [_what_is_wrong(first, outputs[first.position].dtype)]
        used = max(evidence.tally.used for evidence in (first, *others))
    sentences += [finding.sentence for finding in findings]
    if others:
        sentences.append(f"Also wrong: {', '.join(evidence.mismatch.output for evidence in others)}.")
    return used, " ".join(sentences), tuple(finding.tag for finding in findings), first.mismatch


def _what_is_wrong(evidence: Evidence, dtype: DType) -> str:
    mismatch, tally, size = evidence.mismatch, evidence.tally, evidence.wrong.size
    if mismatch.wrong:
        summary = f"{mismatch.wrong:,} of {size:,} elements {'is' if mismatch.wrong == 1 else 'are'} wrong"
    elif tally.norm_share > 1:
        limit = tally.tolerance.limit
        summary = f"the error's norm is {tally.relative_norm:.3g} of the expected one, allowed {limit:g}"
    elif tally.rms_share > 1:
        summary = f"none of {size:,} elements is wrong alone, but their rms error is {tally.rms_share:.3g}× the limit"
    else:
        summary = f"none of {size:,} elements is wrong alone, but their bias is {tally.mean_share:.3g}× the limit"
    got, expected = (_number(value, dtype) for value in (mismatch.got, mismatch.expected))
    has_room = np.isfinite(mismatch.allowed) and np.isfinite(mismatch.expected)
    allowed = f", allowed ±{mismatch.allowed:.3g}" if has_room else ""
    return f"{mismatch.output}: {summary}. Worst at {list(mismatch.worst)}: got {got}, expected {expected}{allowed}."


def _number(value: float, dtype: DType) -> str:
    """With enough digits to tell neighbours in `dtype` apart."""
    return f"{value:.{min(2 * dtype.itemsize + 1, 17)}g}" if is_float(dtype) else str(value)
