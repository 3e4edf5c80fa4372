"""Reductions over axes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.core.allowance import Allowance, rounded
from opvet.core.approx import Approx, unspecified
from opvet.core.case import Case, Tensor
from opvet.core.draw import Draw
from opvet.core.dtypes import Array, Shape
from opvet.core.errors import require
from opvet.core.operator import Operator
from opvet.core.precision import widen
from opvet.core.signature import onnx_signature
from opvet.core.sums import mean, total
from opvet.core.tiles import TILE_ELEMENTS, Tiles, boxes, within
from opvet.operators.common import checked_axes, with_headroom

# Takes the values and the axes, and keeps the reduced axes at length 1.
Reduce = Callable[[Array, tuple[int, ...]], Approx]


def reduced_axes(case: Case, rank: int, given: Array | None) -> tuple[int, ...]:
    require(given is None or given.ndim == 1, "axes must be a list", "inputs", "axes")
    axes = case.attrs.get("axes", ()) if given is None else given.tolist()
    if axes:
        return checked_axes(axes, rank, "attrs" if given is None else "inputs", "axes")
    return () if case.attrs.get("noop_with_empty_axes") else tuple(range(rank))


def _shape(case: Case, x: Tensor, given: Array | None = None) -> Shape:
    axes = reduced_axes(case, x.ndim, given)
    keep = case.attrs["keepdims"]
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes)


def reduced_length(case: Case) -> int:
    return case.input(0).size // max(case.outputs[0].size, 1)


def reduction(name: str, reduce: Reduce, allowance: Allowance = rounded, **details: Any) -> Operator:
    def reference(case: Case, x: Array, given: Array | None = None) -> Tiles:
        axes = reduced_axes(case, x.ndim, given)
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        length = math.prod(x.shape[axis] for axis in axes)
        # Reducing a leading axis streams whole rows, which wants wider tiles.
        least = 1 if x.ndim - 1 in axes else 64
        for box in boxes(kept, max(TILE_ELEMENTS // max(length, 1), least)):
            source = tuple(slice(None) if axis in axes else cut for axis, cut in enumerate(box))
            result = reduce(widen(within(x, source)), axes)
            if not case.attrs["keepdims"]:
                result = result.moved(lambda array: array.squeeze(axes))
                box = tuple(cut for axis, cut in enumerate(box) if axis not in axes)
            yield box, result

    def sample(draw: Draw) -> dict[str, Any]:
        shape = draw.shape()
        axes = [axis - len(shape) * draw.integer(0, 1) for axis in draw.subset(range(len(shape)))]
        attrs: dict[str, Any] = {"keepdims": draw.integer(0, 1)}
        if len(onnx_signature(name, draw.opset).inputs) == 1:
            return {"inputs": [shape], "attrs": {**attrs, "axes": axes} if axes else attrs}
        attrs["noop_with_empty_axes"] = int(draw.chance(0.2))
        return {"inputs": [shape, {"values": axes}] if axes or draw.chance() else [shape], "attrs": attrs}

    choices = {"keepdims": (0, 1), "noop_with_empty_axes": (0, 1)}
    return Operator(
        name, reference, allowance, shapes=_shape, static=("axes",), choices=choices, sample=sample, **details
    )


def _mean(x: Array, axes: tuple[int, ...]) -> Approx:
    length = math.prod(x.shape[axis] for axis in axes)
    if x.dtype.kind == "f":
        result = mean(x, axes, keepdims=True)
    else:
        result = total(x, axes, keepdims=True)
        result.value = result.value.astype(np.longdouble) / length
    return unspecified(result, length == 0)


OPERATORS = [
    reduction("ReduceSum", lambda x, axes: total(x, axes, keepdims=True), data={"*": with_headroom(reduced_length)}),
    reduction("ReduceMean", _mean, data={"*": with_headroom(reduced_length)}),
]
