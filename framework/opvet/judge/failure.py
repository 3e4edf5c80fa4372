"""Puts a failure into words."""

from collections.abc import Sequence

import numpy as np

from opvet.core.result import Mismatch
from opvet.core.tolerance import AUTO
from opvet.judge.diagnosis.advice import Adviser
from opvet.judge.diagnosis.search import diagnose
from opvet.judge.evidence import Evidence, Witness, evidence_of
from opvet.judge.expectation import Expectation
from opvet.judge.tally import Tally
from opvet.judge.verdict import judge
from opvet.numerics.formats import DType, is_float
from opvet.numerics.precision import Precision


def explain(
    expectation: Expectation, witnesses: Sequence[Witness], tallies: Sequence[Tally]
) -> tuple[str, tuple[str, ...], Mismatch]:
    """The message, the diagnosis's tags, and where the output is wrong. Call it under `computing_with`."""
    first, *others = (
        evidence_of(position, tensor.name, witness, tally)
        for position, (tensor, witness, tally) in enumerate(
            zip(expectation.case.outputs, witnesses, tallies, strict=True)
        )
        if not tally.used <= 1
    )

    def passes_under(declared: Precision) -> bool:
        outputs = [witness.got for witness in witnesses]
        return judge(expectation, outputs, [AUTO] * len(outputs), declared, explains=False).passed

    try:
        findings = diagnose(expectation, first, Adviser(passes_under, first.tally.tolerance.kind == "auto"))
    except Exception:  # the verdict stands, whatever becomes of its explanation
        findings = []
    sentences = [_what_is_wrong(first, first.output.dtype)]
    sentences += [finding.sentence for finding in findings]
    if others:
        sentences.append(f"Also wrong: {', '.join(evidence.mismatch.output for evidence in others)}.")
    return " ".join(sentences), tuple(finding.tag for finding in findings), first.mismatch


def _what_is_wrong(evidence: Evidence, dtype: DType) -> str:
    mismatch, tally, size = evidence.mismatch, evidence.tally, evidence.wrong.size
    if mismatch.wrong:
        summary = f"{mismatch.wrong:,} of {size:,} elements {'is' if mismatch.wrong == 1 else 'are'} wrong"
    elif tally.norm_share > 1:
        limit = tally.tolerance.limit
        summary = f"the error's norm is {tally.relative_norm:.3g} of the expected one, allowed {limit:g}"
    else:
        name, share = max(tally.shares.items(), key=lambda pair: pair[1])
        summary = f"none of {size:,} elements is wrong alone, but their {name} is {share:.3g}× the limit"
    got, expected = (_number(value, dtype) for value in (mismatch.got, mismatch.expected))
    has_room = np.isfinite(mismatch.allowed) and np.isfinite(mismatch.expected)
    allowed = f", allowed ±{mismatch.allowed:.3g}" if has_room else ""
    return f"{mismatch.output}: {summary}. Worst at {list(mismatch.worst)}: got {got}, expected {expected}{allowed}."


def _number(value: float, dtype: DType) -> str:
    """With enough digits to tell neighbours in `dtype` apart."""
    return f"{value:.{min(max(2 * dtype.itemsize + 1, 7), 17)}g}" if is_float(dtype) else str(value)
