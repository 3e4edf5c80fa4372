"""Judges a kernel's outputs: their types, then their shapes, then their values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opvet.core.case import Case
from opvet.core.operator import check_shape
from opvet.core.result import Mismatch
from opvet.core.signature import is_onnx_operator, onnx_signature
from opvet.core.tolerance import Tolerance
from opvet.judge.diagnosis.facts import may_hide_a_mistake
from opvet.judge.evidence import Witness
from opvet.judge.expectation import Expectation
from opvet.judge.tally import QUICK_LIMIT, Tally
from opvet.numerics.allowance import one_step
from opvet.numerics.formats import BOOL, FLOAT32, FLOAT64, INT64, NAMES, Array, convert, is_float
from opvet.numerics.precision import FULL_PRECISION, Arithmetic, Precision, arithmetic, computing_with
from opvet.numerics.tiles import within

# From this many multiplications on, a sum is first screened against a reference in the kernel's own precision.
# That reference errs too, but by less than the share of the allowance that a quick pass leaves.
_WORTH_SCREENING = 1 << 22


class Verdict(NamedTuple):
    passed: bool
    used: float | None = None
    message: str = ""
    tags: tuple[str, ...] = ()
    mismatch: Mismatch | None = None
    inconclusive: bool = False  # nothing is wrong, but a plainly wrong answer would pass too; `message` says which


def judge(
    expectation: Expectation,
    outputs: Any,
    tolerances: Sequence[Tolerance],
    declared: Precision = FULL_PRECISION,
    *,
    explains: bool = True,
) -> Verdict:
    if problem := check_form(expectation.case, outputs):
        return Verdict(False, message=problem)
    outputs = [np.asarray(output) for output in outputs]
    if (reorder := expectation.operator.reorder) is not None:
        outputs = reorder(expectation.case, outputs)
        if len(given := [values for values in expectation.given if values is not None]) == len(outputs):
            expectation = expectation._replace(given=reorder(expectation.case, given))
    tolerances = [_fitting(tolerance, expectation, position) for position, tolerance in enumerate(tolerances)]
    thorough = expectation.arithmetic(declared)

    def passed(tallies: Sequence[Tally], shows_zeros: bool) -> Verdict:
        if may_hide_a_mistake(expectation.case, declared) and tolerances[0].kind == "auto" and not expectation.given:
            from opvet.judge.diagnosis.lookalikes import find_lookalike

            with computing_with(thorough):
                if finding := find_lookalike(expectation, outputs[0]):
                    return Verdict(False, _used(tallies), finding.sentence, (finding.tag,))
        doubt = "" if shows_zeros else _why_inconclusive(expectation, tolerances, thorough)
        return Verdict(True, _used(tallies), doubt, inconclusive=bool(doubt))

    for settings, limit in _quick_passes(expectation, thorough, tolerances):
        with computing_with(settings):
            tallies, shows_zeros = measure(expectation, outputs, tolerances, stop_above=limit)
        if _used(tallies) <= limit:
            return passed(tallies, shows_zeros)
    # The full allowance is costly, so one pass both decides and gathers what a message would need.
    with computing_with(thorough):
        witnesses = [Witness(output) for output in outputs] if explains else []
        tallies, shows_zeros = measure(
            expectation, outputs, tolerances, witnesses, stop_above=np.inf if explains else 1
        )
    if _used(tallies) <= 1:
        return passed(tallies, shows_zeros)
    if not explains:
        return Verdict(False, _used(tallies))
    # Only a failure pays for importing the diagnosis.
    from opvet.judge.failure import explain

    with computing_with(thorough):
        return Verdict(False, _used(tallies), *explain(expectation, witnesses, tallies))


def _used(tallies: Sequence[Tally]) -> float:
    return max(tally.used for tally in tallies)


def _fitting(tolerance: Tolerance, expectation: Expectation, position: int) -> Tolerance:
    """A truth value or an index that is nearly right is wrong, so no stated tolerance loosens those."""
    case, output = expectation.case, expectation.case.outputs[position]
    if tolerance.kind in ("auto", "exact") or is_float(output.dtype):
        return tolerance
    step = next(step for step in case.graph if output.name in step.outputs)
    name = step.case.outputs[step.outputs.index(output.name)].name
    is_onnx = is_onnx_operator(step.case.op)
    formal = (
        onnx_signature(step.case.op, case.opset) if is_onnx else expectation.operator.signature_at(case.opset)
    ).outputs
    is_index = any(each.name == name and each.dtypes == (INT64,) for each in formal)
    return Tolerance("exact") if is_index or output.dtype == BOOL else tolerance


def _quick_passes(
    expectation: Expectation, thorough: Arithmetic, tolerances: Sequence[Tolerance]
) -> list[tuple[Arithmetic, float]]:
    """Ever costlier ways to clear the outputs, each with the share of the allowance up to which it may."""
    quick = thorough._replace(thorough=False)
    if any(tolerance.kind != "auto" for tolerance in tolerances):
        has_auto = any(tolerance.kind == "auto" for tolerance in tolerances)
        return [] if has_auto else [(quick, 1)]
    products = expectation.operator.products
    is_one_step = expectation.operator.allowance == one_step
    if (
        products is not None
        and is_one_step
        and not expectation.given
        and products(expectation.case) >= _WORTH_SCREENING
    ):
        narrow = FLOAT32 if thorough.work == FLOAT64 else FLOAT64
        if expectation.case.outputs[0].dtype.kind not in "iub":
            return [(quick._replace(work=narrow), QUICK_LIMIT), (quick, QUICK_LIMIT)]
    return [(quick, QUICK_LIMIT)]


def measure(
    expectation: Expectation,
    outputs: Sequence[Array],
    tolerances: Sequence[Tolerance],
    witnesses: Sequence[Witness] = (),
    *,
    stop_above: float,
) -> tuple[list[Tally], bool]:
    """Tallies every output, and tells whether some element of the first plainly could not be zero."""
    tallies = [Tally(t, y.dtype) for t, y in zip(tolerances, expectation.case.outputs, strict=True)]
    needs_allowance = any(tolerance.kind == "auto" for tolerance in tolerances)
    unchecked = sum(output.size for output in outputs)
    shows_zeros = False
    for position, box, want in expectation.tiles(needs_allowance=needs_allowance):
        tally, got = tallies[position], within(outputs[position], box)
        check_shape(expectation.operator, got, want)
        unchecked -= got.size
        if arithmetic().thorough or tally.tolerance.kind != "auto" or not tally.clears(got, want):
            comparison = tally.add(got, want)
            if witnesses:
                witnesses[position].add(box, comparison)
            if tally.peak > stop_above:
                return tallies, True
        shows_zeros = shows_zeros or (position == 0 and tally.rules_out_zeros(want))
    if unchecked:
        raise ValueError(f"the tiles of {expectation.operator.name}'s reference do not cover its outputs")
    return tallies, shows_zeros


def _why_inconclusive(expectation: Expectation, tolerances: Sequence[Tolerance], settings: Arithmetic) -> str:
    """What is plainly wrong and would pass as the first output. Where its negation would, zeros do too."""
    output, tally = expectation.case.outputs[0], Tally(tolerances[0], expectation.case.outputs[0].dtype)
    is_open, is_zero = bool(output.size), True
    with computing_with(settings):
        for position, _, want in expectation.tiles(needs_allowance=tolerances[0].kind == "auto"):
            if position == 0:
                counts = np.broadcast_to(want.free is None or ~want.free, want.value.shape)
                is_open &= not counts.any()
                is_zero &= not (convert(want.value, output.dtype) != 0)[counts].any()
                tally.add(np.zeros(want.value.shape, output.dtype), want)
                if tally.peak > 1:
                    return ""
    if is_open:
        return f"the specification leaves all of {output.name} open for these inputs"
    return "" if is_zero or tally.used > 1 else f"zeros would pass too, though the right {output.name} is not zero"


def check_form(case: Case, outputs: Any) -> str | None:
    if not isinstance(outputs, list | tuple):
        return f"the backend returned {_described(outputs)}, not a list of arrays"
    if len(outputs) != len(case.outputs):
        names = ", ".join(tensor.name for tensor in case.outputs)
        return f"the backend returned {len(outputs)} output(s), but the case has {len(case.outputs)}: {names}"
    for tensor, output in zip(case.outputs, outputs, strict=True):
        if not isinstance(output, np.ndarray | np.generic):
            return f"{tensor.name} is {_described(output)}, not a numpy array"
        if output.dtype != tensor.dtype:
            return f"{tensor.name} has dtype {output.dtype}, expected {NAMES[tensor.dtype]}"
        if output.shape != tensor.shape:
            return f"{tensor.name} has shape {list(output.shape)}, expected {list(tensor.shape)}"
    return None


def _described(value: Any) -> str:
    return "None" if value is None else f"a {type(value).__module__}.{type(value).__name__}".replace("builtins.", "")
