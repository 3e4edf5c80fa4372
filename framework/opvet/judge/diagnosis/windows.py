"""Convolutions and pools whose windows lie in the wrong place."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from opvet.core.case import Case
from opvet.core.operator import Inputs
from opvet.judge.diagnosis import facts
from opvet.judge.diagnosis.finding import Finding, as_if
from opvet.judge.diagnosis.sample import WORTH_WHOLE, Node, Sample, replaced, with_inputs
from opvet.numerics.formats import Array
from opvet.operators.windows import Axis, window_axes


def axes_of(case: Case) -> list[Axis] | None:
    """None unless the operator slides a window over its first input."""
    rank = case.outputs[0].ndim
    if case.op not in facts.WINDOWED or "auto_pad" not in case.attrs or rank < 3 or case.input(0).ndim != rank:
        return None
    weights = next((tensor for tensor in case.inputs[1:] if tensor and tensor.ndim == rank), None)
    kernel = case.attrs.get("kernel_shape") or (weights.shape[2:] if weights else None)
    return None if kernel is None else window_axes(case, case.input(0).shape[2:], kernel)


def is_inside(axis: Axis) -> Array:
    """The outputs whose window does not reach the padding."""
    return np.asarray(((axis.positions() >= 0) & (axis.positions() < axis.size)).all(-1))


def other_paddings(node: Node) -> Iterator[tuple[Case, Inputs, Finding]]:
    axes, x = axes_of(node.case), (*node.inputs, None)[0]
    if axes is None or x is None or x.size > WORTH_WHOLE or not any(axis.before or axis.after for axis in axes):
        return
    widths = [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)]
    modes: dict[Any, str] = {"edge": "repeated the edge", "reflect": "mirrored the input", "wrap": "wrapped around"}
    for mode, how in modes.items():
        inputs = replaced(node.inputs, 0, np.pad(x, widths, mode))
        yield *with_inputs(node.case, inputs, auto_pad="NOTSET", pads=None), as_if("border", f"the padding {how}")


def find_misplaced_windows(sample: Sample) -> Finding | None:
    for node in sample.nodes:
        is_local = sample.replay is None or sample.replay.is_followed_elementwise(node.number)
        if not is_local or (axes := axes_of(node.case)) is None:
            continue
        for mistaken, finding in _mistakes(axes):
            values = None if mistaken == axes else sample.with_step(node, *_with_axes(node.case, node.inputs, mistaken))
            if values is None:
                continue
            # What a misplaced window finds beyond the edge is anyone's guess, so those outputs do not count.
            known = [is_inside(new) & is_inside(old) | (new == old) for new, old in zip(mistaken, axes, strict=True)]
            where = sample.part_of(reduce(np.logical_and.outer, known))
            inner = sample.errors.only(where)
            if inner.is_wrong.any() and inner.is_telling() and inner.is_reproduced_by(inner.fit(values[where])):
                return node.blamed(finding)
    return None


def _mistakes(axes: list[Axis]) -> Iterator[tuple[list[Axis], Finding]]:
    for name in ("dilation", "stride"):
        finding = Finding("ignored-attribute", f"The output is as if {name}s were ignored.")
        yield [axis._replace(**{name: 1}) for axis in axes], finding
    if all(axis.before for axis in axes):
        finding = Finding("shifted", "The output is as if the windows started at the input, not in the leading pads.")
        yield [axis._replace(before=0) for axis in axes], finding
    places = {f"axis {i + 2}": [i] for i in range(len(axes))}
    if len(axes) > 1:
        places["every spatial axis"] = list(range(len(axes)))
    for place, moved in places.items():
        for step, when in ((1, "late"), (-1, "early")):
            finding = Finding("shifted", f"The output is as if each window started one element {when} along {place}.")
            yield [axis._replace(before=axis.before - step * (i in moved)) for i, axis in enumerate(axes)], finding


def _with_axes(case: Case, inputs: Inputs, axes: list[Axis]) -> tuple[Case, Inputs]:
    """Pads cannot be negative, so the input is cropped instead."""
    x = inputs[0]
    assert x is not None
    covered: Any = (..., *(slice(max(-axis.before, 0), max(axis.span - axis.before, 0)) for axis in axes))
    pads = [max(axis.before, 0) for axis in axes] + [max(axis.span - axis.before - axis.size, 0) for axis in axes]
    strides, dilations = [axis.stride for axis in axes], [axis.dilation for axis in axes]
    return with_inputs(
        case,
        replaced(inputs, 0, x[covered]),
        auto_pad="NOTSET",
        ceil_mode=0,
        pads=pads,
        strides=strides,
        dilations=dilations,
    )
