"""Tries mistakes on the reference, to find one that reproduces the kernel's output."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from opvet.core.case import Case
from opvet.core.operator import Inputs
from opvet.judge.diagnosis import facts
from opvet.judge.diagnosis.attention import attention_mistakes
from opvet.judge.diagnosis.curves import other_functions
from opvet.judge.diagnosis.finding import Finding, Trial, as_if
from opvet.judge.diagnosis.fit import Errors, Fit
from opvet.judge.diagnosis.operands import windows_at
from opvet.judge.diagnosis.sample import WORTH_WHOLE, Node, Sample, replaced, with_inputs
from opvet.judge.diagnosis.steps import miswired_steps
from opvet.judge.diagnosis.windows import other_paddings
from opvet.numerics.formats import Array, is_float
from opvet.numerics.precision import widen
from opvet.operators.softmax import row_axes

_MOST_NUDGED = 1 << 20
# An explanation that leaves less than this share of the squared error ends the search.
_DECISIVE = 1e-3
# Another value would give another shape, and perhaps a vast one.
_OF_THE_SHAPE = ("keepdims", "keep_aspect_ratio_policy")
_USUAL_VALUES: dict[str, Any] = {"epsilon": (0.0, 1e-12, 1e-6, 1e-5, 1e-3), "beta": (0.0,), "ignore_index": (np.nan,)}

Mistake = tuple[Case, Inputs, Finding]


def best_of(errors: Errors, trials: Iterable[Trial], choices: float = 1) -> Finding | None:
    """The trial that reproduces the errors best. Of two that are as good, the earlier."""
    best, found = Fit(), None
    for values, finding in trials:
        fit = errors.fit(values)
        if errors.is_reproduced_by(fit, choices) and best.is_plainly_worse_than(fit):
            best, found = fit, finding
            if fit.left <= _DECISIVE * (errors.error @ errors.error):
                break
    return found


def find_mistake(sample: Sample) -> Finding | None:
    return best_of(sample.errors, _trials(sample)) if sample.errors.is_telling() else None


def _trials(sample: Sample) -> Iterator[Trial]:
    for mistakes in (
        _omitted_inputs,
        _ignored_attributes,
        attention_mistakes,
        other_paddings,
        _short_softmax,
        _misread_inputs,
    ):
        for node in sample.nodes:
            for case, inputs, finding in mistakes(node):
                yield sample.with_step(node, case, inputs), node.blamed(finding)
    for node in sample.nodes:
        yield from other_functions(sample, node)
    yield from miswired_steps(sample)
    yield from _skipped_taps(sample)
    yield from _lost_carries(sample)
    yield from _wrapped_differences(sample)


def find_tie_rule(sample: Sample) -> Finding | None:
    """A tie is an element whose result changes with the least nudge of its input."""
    node, got, is_wrong = sample.last, sample.errors.got, sample.errors.is_wrong
    x = node.inputs[0] if node.inputs else None
    if node.case.op not in ("QuantizeLinear", "Round") or x is None or not is_wrong.any():
        return None
    if x.size > _MOST_NUDGED or x.dtype.itemsize == 8:
        return None
    nudge = np.abs(x.astype(np.float64)) * 2.0**-40
    up, down = (sample.with_step(node, node.case, replaced(node.inputs, 0, x + sign * nudge)) for sign in (1, -1))
    if up is None or down is None or not ((up != down) & ((got == up) | (got == down)))[is_wrong].all():
        return None
    ties, is_positive = up != down, sample.part_of(x) > 0
    rules = {
        "away from zero": np.where(is_positive, up, down),
        "towards zero": np.where(is_positive, down, up),
        "up": up,
        "down": down,
    }
    fitting = [name for name, values in rules.items() if (got == values)[ties].all()]
    how = f"go {fitting[0]}, not" if len(fitting) == 1 and is_wrong.sum() >= 4 else "do not go"
    return Finding("rounding", f"Only exact ties are wrong: they {how} to even.")


def _omitted_inputs(node: Node) -> Iterator[Mistake]:
    case, inputs = node.case, node.inputs
    formal = node.operator.signature_at(case.opset).inputs
    for position, (parameter, tensor, x) in enumerate(zip(formal, case.inputs, inputs, strict=False)):
        if tensor is None or x is None:
            continue
        finding = as_if("ignored-input", f"the input {tensor.name} were ignored")
        if facts.BIAS.get(case.op) == position:
            yield case, replaced(inputs, position, np.zeros_like(x)), finding
        elif parameter.optional or parameter.name == "bias":
            yield case, replaced(inputs, position, None), finding
        elif position == 1 and case.op in (*facts.NORMALISATIONS, "BatchNormalization"):
            yield case, replaced(inputs, position, np.ones_like(x)), finding


def _ignored_attributes(node: Node) -> Iterator[Mistake]:
    case = node.case
    for name, formal in (node.operator.signature_at(case.opset).attrs or {}).items():
        value = case.attrs.get(name)
        if value is None or isinstance(value, np.ndarray) or name in _OF_THE_SHAPE:
            continue
        others = [formal.default, *node.operator.choices.get(name, ()), *_USUAL_VALUES.get(name, ())]
        if name == "axis" and case.op in (*facts.SOFTMAXES, *facts.NORMALISATIONS):
            others += range(case.input(0).ndim) if case.input(0).size <= WORTH_WHOLE else []
        if name in ("transA", "transB"):
            others.append(1)
        if name == "num_groups":
            others += [1, case.input(0).shape[1]]
        for other in dict.fromkeys(other for other in others if other != value and not isinstance(other, list | None)):
            shown = "not set" if other != other else f"{other:g}" if isinstance(other, float) else other
            finding = as_if("ignored-attribute", f"{name} were {shown}")
            if name == "largest" and value and is_float(case.input(0).dtype) and np.all(widen(node.inputs[0]) < 0):  # type: ignore[arg-type]
                # Nobody takes the wrong default, and the bits of negative floats are in the reverse order.
                finding = as_if("signedness", "the values were ordered by their bits, which reverses negative ones")
            yield *with_inputs(case, node.inputs, **{name: other}), finding


def _misread_inputs(node: Node) -> Iterator[Mistake]:
    case, inputs = node.case, node.inputs
    data = {
        position: x
        for position, (tensor, x) in enumerate(zip(case.inputs, inputs, strict=True))
        if tensor and x is not None and x.size > 1 and tensor.name not in node.operator.static
    }
    for position, x in data.items():
        for other, tag, how in _misreadings(case, position, x):
            yield case, replaced(inputs, position, other), as_if(tag, how)
    for first, second in itertools.combinations(list(data)[:5], 2):
        a, b = case.input(first), case.input(second)
        if a.dtype == b.dtype and (a.shape == b.shape or len(inputs) == 2):
            swapped = replaced(replaced(inputs, first, data[second]), second, data[first])
            yield *with_inputs(case, swapped), as_if("swapped", f"{a.name} and {b.name} were swapped")


def _misreadings(case: Case, position: int, x: Array) -> Iterator[tuple[Array, str, str]]:
    name = case.input(position).name
    if position == 1 and case.op in (*facts.CONVOLUTIONS, "ConvTranspose"):
        yield np.flip(x, tuple(range(2, x.ndim))), "transposed", "the kernel were flipped"
    if x.ndim > 1 and x.shape[-1] == x.shape[-2] > 1:
        yield x.swapaxes(-1, -2), "transposed", f"{name} were transposed"
    elif x.ndim > 1 and min(x.shape[-2:]) > 1 and case.op in facts.MATRIX_PRODUCTS:
        yield x.reshape(x.swapaxes(-1, -2).shape).swapaxes(-1, -2), "transposed", f"{name} were read column by column"
    if x.ndim > 2 and x.shape[1] > 1 and facts.has_channels(case):
        last = x.reshape(np.moveaxis(x, 1, -1).shape)
        yield np.moveaxis(last, -1, 1), "transposed", f"{name} were read as channels last"
    if x.dtype.kind in "iu" and x.dtype.itemsize == 1:
        other = x.view(np.uint8 if x.dtype.kind == "i" else np.int8)
        yield other, "signedness", f"{name} were read as {other.dtype}"
    if len(x) > 1:
        yield np.broadcast_to(x[:1], x.shape), "stuck-index", f"{name}[0] were read for every {name}[i]"
    if not position:
        return  # a first input that is moved or negated shows in the output itself
    if position == 1 and case.op in facts.NORMALISATIONS:
        yield widen(x) + 1, "extra-terms", f"{name} were 1 + {name}"
    if facts.BIAS.get(case.op) == position:
        yield x + x, "extra-terms", f"{name} were added twice"
    for step, side in ((1, "+"), (-1, "−")):
        if x.dtype.kind == "i" and x.dtype.itemsize >= 4:
            yield x + step, "shifted", f"{name} were {name} {side} 1"
        elif x.ndim == 1 or case.op == "RotaryEmbedding":
            yield np.roll(x, -step, 0), "shifted", f"{name}[i {side} 1] were read for {name}[i]"
    if case.op == "RotaryEmbedding" and is_float(x.dtype):
        yield -x, "signedness", f"{name} had the other sign"


def _skipped_taps(sample: Sample) -> Iterator[Trial]:
    node, count = sample.last, len(sample.errors.got)
    if node.case.op != "MaxPool" or sample.position or (x := node.inputs[0]) is None:
        return
    if (taps := math.prod(node.case.attrs["kernel_shape"])) > 1 and count * taps <= _MOST_NUDGED:
        index = sample.places(np.arange(count))
        cells, is_inside = (each[:, 0] for each in windows_at(node.case, x, index, index[1][:, None]))
        cells, row = np.where(is_inside, cells, -np.inf), node.case.attrs["kernel_shape"][-1]
        tap = np.arange(taps)
        parts = {"first tap": tap == 0, "last tap": tap == taps - 1, "last row": tap >= taps - row}
        for name, is_lost in {**parts, "last column": tap % row == row - 1}.items():
            values = cells.max(1, where=~is_lost, initial=-np.inf)
            yield values, node.blamed(as_if("missing-terms", f"each window lacked its {name}"))


def _short_softmax(node: Node) -> Iterator[Mistake]:
    """In a graph, keys that are left out. Alone, a softmax shows that in its zeros."""
    if node.case.op == "Softmax" and not node.is_alone and (x := node.inputs[0]) is not None:
        axis = row_axes(node.case)[0]
        length = x.shape[axis]
        for count in sorted({1, *(length % width for width in (8, 16, 32, 64, 128))} - {0, length}):
            masked = widen(x).copy()
            np.moveaxis(masked, axis, 0)[-count:] = -np.inf
            yield node.case, [masked], as_if("missing-terms", f"the last {count} of {length} scores were left out")


def _wrapped_differences(sample: Sample) -> Iterator[Trial]:
    node = sample.last
    x, scale, zero = (*node.inputs, None, None, None)[:3]
    if node.case.op != "DequantizeLinear" or x is None or scale is None or zero is None or x.dtype.itemsize > 1:
        return
    if (steps := sample.with_step(node, node.case, (x, np.ones_like(scale), zero))) is not None:
        for dtype in (np.int8, np.uint8):
            values = sample.errors.expected * steps.astype(np.int64).astype(dtype) / np.where(steps, steps, 1)
            yield values, as_if("wrap", f"x − x_zero_point wrapped in {np.dtype(dtype)}")


def _lost_carries(sample: Sample) -> Iterator[Trial]:
    case, (x, axis) = sample.last.case, (*sample.last.inputs, None, None)[:2]
    if case.op != "CumSum" or x is None or axis is None or x.size > _MOST_NUDGED or case.attrs["reverse"]:
        return
    axis = axis.item() % x.ndim
    before = x.astype(sample.errors.expected.dtype).cumsum(axis) - x
    for width in (2**power for power in range(2, 13) if 2**power < x.shape[axis]):
        lost = sample.part_of(before.take(np.arange(x.shape[axis]) // width * width, axis))
        yield sample.errors.expected - lost, as_if("missing-terms", f"each block of {width} began its sum anew")
