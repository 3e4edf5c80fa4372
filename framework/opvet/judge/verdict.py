"""Judges a kernel's outputs: their types, then their shapes, then their values."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opvet.core.case import Case
from opvet.core.result import Mismatch
from opvet.core.signature import is_onnx_operator, onnx_signature
from opvet.core.tolerance import Tolerance
from opvet.judge.diagnosis.facts import may_hide_a_mistake
from opvet.judge.expectation import Expectation
from opvet.judge.passes import Passes
from opvet.judge.tally import Tally
from opvet.numerics.formats import BOOL, FLOAT64, INT64, NAMES, convert, is_float
from opvet.numerics.precision import FULL_PRECISION, Arithmetic, Precision, computing_with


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
    passes = Passes(expectation, outputs, tolerances)
    used, rules_out_zeros, tallies, collectors = passes.outcome(thorough, explains=explains)
    if not used <= 1:
        if not explains:
            return Verdict(False, used)
        # Only a failure pays for importing the diagnosis.
        from opvet.judge.failure import explain

        with computing_with(thorough):
            return Verdict(False, used, *explain(expectation, collectors, tallies))
    if may_hide_a_mistake(expectation.case, declared) and tolerances[0].kind == "auto" and not expectation.given:
        from opvet.judge.diagnosis.lookalikes import find_lookalike

        with computing_with(thorough):
            if finding := find_lookalike(expectation, outputs[0]):
                return Verdict(False, used, finding.sentence, (finding.tag,))
    doubt = "" if rules_out_zeros else _why_inconclusive(expectation, tolerances, thorough)
    return Verdict(True, used, doubt, inconclusive=bool(doubt))


def judge_either_way(expectation: Expectation, typed: Mapping[str, Any], *arguments: Any, **how: Any) -> Verdict:
    """ONNX holds a float attribute in float32. A float64 kernel may take it as `typed`, and a default as printed."""
    case, verdict = expectation.case, judge(expectation, *arguments, **how)
    if verdict.passed or case.outputs[0].dtype != FLOAT64 or case.steps:
        return verdict
    formal = expectation.operator.signature_at(case.opset).attrs or {}
    defaults = {name: each.default for name, each in formal.items() if isinstance(each.default, float)}
    written = {name: float(str(np.float32(x))) for name, x in defaults.items() if case.attrs.get(name) == x} | {**typed}
    longer = {name: value for name, value in written.items() if isinstance(value, float) and value != case.attrs[name]}
    if not longer:
        return verdict
    as_typed = expectation._replace(case=case._replace(attrs={**case.attrs, **longer}))
    return min(verdict, judge(as_typed, *arguments, **how), key=lambda each: each.used or 0)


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


def _why_inconclusive(expectation: Expectation, tolerances: Sequence[Tolerance], settings: Arithmetic) -> str:
    """What is plainly wrong and would pass as the first output. Where its negation would, zeros do too."""
    output, tally = expectation.case.outputs[0], Tally(tolerances[0], expectation.case.outputs[0].dtype)
    if not output.size:
        return ""
    is_open = is_zero = True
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
