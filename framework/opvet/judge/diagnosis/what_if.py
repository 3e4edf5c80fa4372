"""Tries mistakes on the reference, to find one that reproduces the kernel's output."""

from collections.abc import Iterator

import numpy as np

from opvet.core.case import Case
from opvet.judge.diagnosis.attention import attention_mistakes
from opvet.judge.diagnosis.finding import Finding
from opvet.judge.diagnosis.sample import WORTH_WHOLE, Inputs, Sample, Trial, replaced
from opvet.judge.diagnosis.windows import find_misplaced_windows
from opvet.judge.expectation import Expectation

_MOST_NUDGED = 1 << 20


def find_misreading(sample: Sample) -> Finding | None:
    if not sample.is_telling():
        return None
    for trials in (_omitted_inputs, _ignored_attributes, attention_mistakes, _missing_terms, _misread_inputs):
        for altered, altered_inputs, finding in trials(sample.expectation):
            if sample.is_reproduced_by(sample.reference_for(altered, altered_inputs)):
                return finding
    return find_misplaced_windows(sample)


def find_tie_rule(sample: Sample) -> Finding | None:
    """A tie is an element whose result changes with the least nudge of its input."""
    case, inputs = sample.expectation.case, sample.expectation.inputs
    x = inputs[0] if inputs else None
    if case.op not in ("QuantizeLinear", "Round") or x is None or not sample.is_wrong.any():
        return None
    if x.size > _MOST_NUDGED or x.dtype.itemsize == 8:
        return None
    nudge = np.abs(x.astype(np.float64)) * 2.0**-40
    up, down = (sample.reference_for(case, replaced(inputs, 0, x + sign * nudge)) for sign in (1, -1))
    if (
        up is None
        or down is None
        or not ((up != down) & ((sample.got == up) | (sample.got == down)))[sample.is_wrong].all()
    ):
        return None
    ties, is_positive = up != down, sample.part_of(x) > 0
    rules = {
        "away from zero": np.where(is_positive, up, down),
        "towards zero": np.where(is_positive, down, up),
        "up": up,
        "down": down,
    }
    fitting = [name for name, values in rules.items() if (sample.got == values)[ties].all()]
    how = f"go {fitting[0]}, not" if len(fitting) == 1 and sample.is_wrong.sum() >= 4 else "do not go"
    return Finding("rounding", f"Only exact ties are wrong: they {how} to even.")


def _omitted_inputs(expectation: Expectation) -> Iterator[Trial]:
    case, inputs = expectation.case, expectation.inputs
    formal = expectation.operator.signature_at(case.opset).inputs
    for position, (parameter, tensor) in enumerate(zip(formal, case.inputs, strict=False)):
        if tensor is not None and (parameter.optional or parameter.name == "bias"):
            finding = Finding("ignored-input", f"The output is as if the input {tensor.name} were ignored.")
            yield case, replaced(inputs, position, None), finding


def _ignored_attributes(expectation: Expectation) -> Iterator[Trial]:
    case, inputs = expectation.case, expectation.inputs
    operator = expectation.operator
    for name, formal in (operator.signature_at(case.opset).attrs or {}).items():
        value = case.attrs.get(name)
        if value is None or isinstance(value, np.ndarray):
            continue
        others = [formal.default] if formal.default is not None else []
        others += [*operator.choices.get(name, ()), *([0.0] if name == "epsilon" else [])]
        if name == "axis" and ("Softmax" in case.op or "Normalization" in case.op):
            others += [0, 1] if case.input(0).size <= WORTH_WHOLE else []
        for other in dict.fromkeys(other for other in others if other != value and not isinstance(other, list)):
            shown = f"{other:g}" if isinstance(other, float) else other
            finding = Finding("ignored-attribute", f"The output is as if {name} were {shown}.")
            yield case._replace(attrs={**case.attrs, name: other}), inputs, finding


def summed_axis(case: Case, inputs: Inputs) -> tuple[int, int] | None:
    """An input and its axis along which each output's terms lie."""
    if "MatMul" in case.op or case.op == "Gemm":
        return 0, 0 if case.attrs.get("transA") else -1
    if case.op in ("Conv", "ConvInteger", "ConvIntegerBias"):
        return 1, 1
    if case.op.startswith("Reduce") and case.input(0).ndim:
        given = inputs[1] if len(inputs) > 1 else None
        axes = case.attrs.get("axes", []) if given is None else given.tolist()
        return 0, max((axis % case.input(0).ndim for axis in axes), default=-1)
    return None


def _missing_terms(expectation: Expectation) -> Iterator[Trial]:
    case, inputs = expectation.case, expectation.inputs
    if (found := summed_axis(case, inputs)) is None:
        return
    position, axis = found
    whole = inputs[position]
    assert whole is not None
    length, what = whole.shape[axis], "input channels" if "Conv" in case.op else "terms"
    widths = {1: 0} | {length % width: width for width in (256, 128, 64, 32, 16, 8, 4, 2) if width < length}
    blocks = [width for width in (8, 16, 32, 64, 128) if width < length and length % width == 0]
    trials = [("last", n) for n in sorted({*widths, *blocks} - {0, length})] + [("first", n) for n in (1, *blocks)]
    for end, missing in trials if length > 1 else ():
        shortened = whole.copy()
        np.moveaxis(shortened, axis, 0)[slice(missing) if end == "first" else slice(length - missing, None)] = 0
        tiles = f": the remainder after tiles of {widths[missing]}" if end == "last" and widths.get(missing) else ""
        finding = Finding("missing-terms", f"Each sum lacks the {end} {missing} of its {length} {what}{tiles}.")
        yield case, replaced(inputs, position, shortened), finding


def _misread_inputs(expectation: Expectation) -> Iterator[Trial]:
    case, inputs = expectation.case, expectation.inputs
    for position, (tensor, x) in enumerate(zip(case.inputs, inputs, strict=True)):
        if tensor is None or x is None or x.size < 2:
            continue
        if position == 1 and "Conv" in case.op:
            flipped = np.flip(x, tuple(range(2, x.ndim)))
            finding = Finding("transposed", "The output is as if the kernel were flipped.")
            yield case, replaced(inputs, 1, flipped), finding
        if x.ndim > 1 and x.shape[-1] == x.shape[-2] > 1:
            finding = Finding("transposed", f"The output is as if {tensor.name} were transposed.")
            yield case, replaced(inputs, position, x.swapaxes(-1, -2)), finding
        elif x.ndim > 1 and min(x.shape[-2:]) > 1 and ("MatMul" in case.op or case.op == "Gemm"):
            finding = Finding("transposed", f"The output is as if {tensor.name} were read column by column.")
            yield case, replaced(inputs, position, x.reshape(x.swapaxes(-1, -2).shape).swapaxes(-1, -2)), finding
        if x.ndim > 2 and x.shape[1] > 1 and "auto_pad" in case.attrs:
            finding = Finding("transposed", f"The output is as if {tensor.name} were read as channels last.")
            yield case, replaced(inputs, position, np.moveaxis(x.reshape(np.moveaxis(x, 1, -1).shape), -1, 1)), finding
        if x.dtype.kind in "iu" and x.dtype.itemsize == 1:
            other = x.view(np.uint8 if x.dtype.kind == "i" else np.int8)
            finding = Finding("signedness", f"The output is as if {tensor.name} were read as {other.dtype}.")
            yield case, replaced(inputs, position, other), finding
        if x.ndim and len(x) > 1 and tensor.name not in expectation.operator.static:
            sentence = f"The output is as if {tensor.name}[0] were read for every {tensor.name}[i]."
            finding = Finding("stuck-index", sentence)
            yield case, replaced(inputs, position, np.broadcast_to(x[:1], x.shape)), finding
    first, second = (*case.inputs, None, None)[:2]
    if len(inputs) == 2 and first and second and (first.shape, first.dtype) == (second.shape, second.dtype):
        yield (
            case,
            inputs[::-1],
            Finding("swapped", f"The output is as if {first.name} and {second.name} were swapped."),
        )
