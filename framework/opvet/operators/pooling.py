"""Pools."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from opvet.numerics.allowance import one_step
from opvet.numerics.expected import either, unspecified
from opvet.numerics.formats import is_float, value_range
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.sums import Epilogue, Terms, accumulated, mean
from opvet.numerics.tiles import TILE_ELEMENTS, boxes, tiled
from opvet.numerics.traced import primitive
from opvet.operators.base import Array, Case, Draw, Expected, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import with_headroom
from opvet.operators.windows import AUTO_PAD, Axis, reduce_windows, sample_window, window_axes, windows


def pool_axes(case: Case) -> list[Axis]:
    return window_axes(case, case.input(0).shape[2:], case.attrs["kernel_shape"])


def pool_shape(case: Case, x: Tensor) -> Shape:
    return (*x.shape[:2], *(axis.output for axis in pool_axes(case)))


def cell_counts(axes: Sequence[Axis], *, with_padding: bool = False) -> Array:
    """How many cells each window holds. What `ceil_mode` adds beyond the padding does not count."""

    def along(axis: Axis) -> Array:
        low, high = (-axis.before, axis.size + axis.after) if with_padding else (0, axis.size)
        positions = axis.positions()
        return ((positions >= low) & (positions < high)).sum(-1)

    return reduce(np.multiply.outer, map(along, axes))


def max_pool(case: Case, x: Array) -> Tiles:
    axes, lowest = pool_axes(case), value_range(x.dtype)[0]
    only_padding = cell_counts(axes) == 0
    fill = -np.inf if is_float(x.dtype) else lowest
    for box in boxes(x.shape[:2], TILE_ELEMENTS // max(math.prod(x.shape[2:]), 1)):
        planes = widen(x[box])
        largest = reduce_windows(planes, axes, np.maximum, fill)
        # ONNX says nothing of NaN, and a kernel's answer depends on the order of its comparisons.
        result = unspecified(largest, largest != largest)
        if only_padding.any():
            result = either(result, np.where(only_padding, lowest, largest))
        if len(case.outputs) == 1:
            yield box, result
        else:
            plane_numbers = np.arange(x.shape[0] * x.shape[1]).reshape(x.shape[:2])[box]
            indices = _indices(case, windows(planes, axes, fill), largest, axes, plane_numbers)
            yield box, (result, unspecified(indices, only_padding | (largest != largest)))


def _indices(case: Case, cells: Array, largest: Array, axes: Sequence[Axis], plane_numbers: Array) -> Expected:
    """Of any cell that holds the largest value."""
    kernel, sizes = [axis.kernel for axis in axes], [axis.size for axis in axes]
    is_inside = windows(np.ones((1, 1, *sizes), bool), axes, False)
    is_largest = (is_inside & (cells == largest[(..., *[None] * len(axes))])).reshape(*largest.shape, math.prod(kernel))
    outputs: Any = np.indices(largest.shape[2:], sparse=True)
    first = plane_numbers.reshape(*plane_numbers.shape, *[1] * len(axes)) * math.prod(sizes)

    def index_of(chosen: Array) -> Array:
        taps = np.unravel_index(chosen, kernel)
        places = [o * a.stride + tap * a.dilation - a.before for o, tap, a in zip(outputs, taps, axes, strict=True)]
        return first + np.ravel_multi_index(places, sizes, "clip", "F" if case.attrs["storage_order"] else "C")

    ranks, ties = is_largest.cumsum(-1, dtype=np.int32), is_largest.sum(-1, keepdims=True)
    tied = ((ranks >= np.minimum(rank + 1, ties)).argmax(-1) for rank in range(ties.max(initial=1)))
    return either(*map(index_of, tied))


def window_sums(x: Array, axes: Sequence[Axis], scale: Any = 1) -> Expected:
    """`scale` times the sum of each window of floats."""

    def add_up(values: Array) -> Array:
        return reduce_windows(values, axes, np.add, 0)

    if not arithmetic().tracks:
        return Expected(add_up(x) * scale)
    length = math.prod(axis.kernel for axis in axes)
    return accumulated(Terms(add_up(x), length, add_up(x * x), lambda: add_up(np.abs(x)), tuple), Epilogue(scale))


@tiled(lambda case: 2)
def average_pool(case: Case, x: Array) -> Expected:
    axes = pool_axes(case)
    counts = cell_counts(axes, with_padding=bool(case.attrs.get("count_include_pad")))
    if x.dtype.kind == "f":
        result = window_sums(x, axes, x.dtype.type(1) / counts)
        if case.attrs.get("count_include_pad") and case.attrs.get("ceil_mode"):
            # PyTorch does not count the overhang of the last window, and one of ONNX's own tests does.
            result = either(result, result.value * counts / math.prod(axis.kernel for axis in axes))
        return unspecified(result, counts == 0)
    return unspecified(reduce_windows(x, axes, np.add, 0).astype(np.longdouble) / counts, counts == 0)


def lp_norm(x: Array, p: int, add_up: Callable[[Array], Array]) -> Array:
    """The p-th root of the sums that `add_up` makes of |x|ᵖ."""
    if p <= 2:
        return add_up(np.abs(x)) if p == 1 else np.sqrt(add_up(np.square(x)))
    return add_up(np.abs(x) ** p) ** (x.dtype.type(1) / p)


@tiled(lambda case: 2)
def lp_pool(case: Case, x: Array) -> Array:
    return lp_norm(x, case.attrs["p"], partial(primitive, partial(window_sums, axes=pool_axes(case))))


def _spatial(x: Array) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


@tiled(lambda case: 2)
def global_average_pool(case: Case, x: Array) -> Expected:
    return mean(x, _spatial(x), keepdims=True)


@tiled(lambda case: 2)
def global_max_pool(case: Case, x: Array) -> Expected:
    largest = x.max(_spatial(x), keepdims=True)
    return unspecified(largest, largest != largest)


@tiled(lambda case: 2)
def global_lp_pool(case: Case, x: Array) -> Array:
    return lp_norm(x, case.attrs["p"], lambda powers: powers.sum(_spatial(x), keepdims=True))


def _check_power(case: Case) -> None:
    require(case.attrs.get("p", 1) > 0, "p must be 1 or more", "attrs", "p")


def _lp_pool_shape(case: Case, x: Tensor) -> Shape:
    _check_power(case)
    return pool_shape(case, x)


def _global_shape(case: Case, x: Tensor) -> Shape:
    _check_power(case)
    require(x.ndim > 2, "X needs a batch axis, a channel axis and at least one more", "inputs", "X")
    require(all(x.shape[2:]), f"X {list(x.shape)} has no pixels to pool", "inputs", "X")
    return (*x.shape[:2], *[1] * (x.ndim - 2))


def _sample_global(draw: Draw, **attrs: Any) -> Test:
    return {"inputs": [[draw.size(0, 3), draw.size(1, 33), *draw.shape(1, 3, empty=False, most=300)]], "attrs": attrs}


def sample_pool(draw: Draw, **attrs: Any) -> Test:
    sizes, kernel, window = sample_window(draw, dilations=draw.opset >= 19)
    if "pads" in window and draw.opset >= 19:
        window["ceil_mode"] = draw.integer(0, 1)
    inputs = [[draw.size(0, 3), draw.size(1, 33), *sizes]]
    return {"inputs": inputs, "attrs": {"kernel_shape": kernel, **window, **attrs}}


def _sample_max_pool(draw: Draw) -> Test:
    if draw.chance(0.8) or draw.opset < 8:
        return sample_pool(draw)
    return {**sample_pool(draw, storage_order=draw.integer(0, 1)), "outputs": {"Indices": {}}}


def _sample_average_pool(draw: Draw) -> Test:
    return sample_pool(draw) if draw.opset < 7 else sample_pool(draw, count_include_pad=draw.integer(0, 1))


def _max_pool_shapes(case: Case, x: Tensor) -> list[Shape]:
    return [pool_shape(case, x)] * 2


OPERATORS = [
    Operator(
        "MaxPool",
        max_pool,
        one_step,
        shapes=_max_pool_shapes,
        kinds=("float", "int"),
        choices={"auto_pad": AUTO_PAD, "ceil_mode": (0, 1), "storage_order": (0, 1)},
        sample=_sample_max_pool,
    ),
    Operator(
        "AveragePool",
        average_pool,
        one_step,
        shapes=pool_shape,
        kinds=("float", "int"),
        data={
            "*": with_headroom(lambda case: math.prod(case.attrs["kernel_shape"]) * (case.input(0).dtype.itemsize > 2))
        },
        choices={"auto_pad": AUTO_PAD, "ceil_mode": (0, 1), "count_include_pad": (0, 1)},
        sample=_sample_average_pool,
    ),
    Operator(
        "LpPool",
        lp_pool,
        shapes=_lp_pool_shape,
        choices={"auto_pad": AUTO_PAD, "ceil_mode": (0, 1)},
        since=2,
        sample=lambda draw: sample_pool(draw, p=draw.integer(1, 3)),
    ),
    Operator("GlobalAveragePool", global_average_pool, one_step, shapes=_global_shape, sample=_sample_global),
    Operator(
        "GlobalMaxPool", global_max_pool, one_step, shapes=_global_shape, kinds=("float", "int"), sample=_sample_global
    ),
    Operator(
        "GlobalLpPool",
        global_lp_pool,
        shapes=_global_shape,
        since=2,
        sample=lambda draw: _sample_global(draw, p=draw.integer(1, 3)),
    ),
]
