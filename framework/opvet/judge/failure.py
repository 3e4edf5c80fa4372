"""Puts a failure into words."""

from collections.abc import Sequence

from opvet.core.result import Mismatch
from opvet.core.tolerance import AUTO
from opvet.judge.diagnosis.advice import Adviser
from opvet.judge.diagnosis.search import diagnose
from opvet.judge.evidence import Collector, evidence_of
from opvet.judge.expectation import Expectation
from opvet.judge.tally import Tally
from opvet.judge.verdict import judge
from opvet.judge.wording import what_is_wrong
from opvet.numerics.precision import Precision


def explain(
    expectation: Expectation, collectors: Sequence[Collector], tallies: Sequence[Tally]
) -> tuple[str, tuple[str, ...], Mismatch]:
    """The message, the diagnosis's tags, and where the output is wrong. Call it under `computing_with`."""
    first, *others = (
        evidence_of(position, tensor.name, collector, tally)
        for position, (tensor, collector, tally) in enumerate(
            zip(expectation.case.outputs, collectors, tallies, strict=True)
        )
        if not tally.used <= 1
    )

    def passes_under(declared: Precision) -> bool:
        outputs = [collector.got for collector in collectors]
        return judge(expectation, outputs, [AUTO] * len(outputs), declared, explains=False).passed

    try:
        findings = diagnose(expectation, first, Adviser(passes_under, first.tally.tolerance.kind == "auto"))
    except Exception:  # the verdict stands, whatever becomes of its explanation
        findings = []
    sentences = [
        what_is_wrong(
            first.mismatch, first.tally, first.wrong.size, is_estimated=collectors[first.position].is_estimated
        )
    ]
    sentences += [finding.sentence for finding in findings]
    if others:
        sentences.append(f"Also wrong: {', '.join(evidence.mismatch.output for evidence in others)}.")
    return " ".join(sentences), tuple(finding.tag for finding in findings), first.mismatch
