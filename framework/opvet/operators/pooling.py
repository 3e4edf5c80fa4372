"""Pools, and the inverse of one."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from opvet.numerics.allowance import Allowance, exact, one_step
from opvet.numerics.expected import either, or_where, unspecified
from opvet.numerics.formats import is_float, value_range
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.rows import row_sum
from opvet.numerics.sums import Epilogue, Terms, accumulated
from opvet.numerics.tiles import TILE_ELEMENTS, Rows, boxes, by_rows, tiled
from opvet.numerics.traced import primitive
from opvet.operators.base import Array, Case, Draw, Expected, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import NUMBERS, generator_for, require_shape, with_headroom, within_limits
from opvet.operators.reduction import Reduce, extreme, mean, reduced_tiles
from opvet.operators.windows import Axis, reduce_windows, sample_window, stated_axes, window_axes, windows


def pool_axes(case: Case) -> list[Axis]:
    return window_axes(case, case.input(0).shape[2:], case.attrs["kernel_shape"])


def _check_power(case: Case) -> None:
    require(case.attrs.get("p", 1) > 0, "p must be 1 or more", "attrs", "p")


def pool_shape(case: Case, x: Tensor) -> Shape:
    _check_power(case)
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
        result = or_where(unspecified(largest, largest != largest), only_padding, lowest)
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


def _global(name: str, reduce: Callable[[Case], Reduce], *allowance: Allowance, **details: Any) -> Operator:
    @by_rows(lambda case: Rows(2))
    def reference(case: Case, x: Array) -> Tiles:
        yield from reduced_tiles(case, x, tuple(range(2, x.ndim)), reduce(case))

    return Operator(name, reference, *allowance, shapes=_global_shape, **{"sample": _sample_global, **details})


def _global_norm(case: Case) -> Reduce:
    return lambda x, axes, dtype: Expected(lp_norm(x, case.attrs["p"], partial(row_sum, axes=axes)))


def _global_shape(case: Case, x: Tensor) -> Shape:
    _check_power(case)
    require(x.ndim > 2, "X needs a batch axis, a channel axis and at least one more", "inputs", "X")
    require(all(x.shape[2:]), f"X {list(x.shape)} has no pixels to pool", "inputs", "X")
    return (*x.shape[:2], *[1] * (x.ndim - 2))


def max_unpool(case: Case, x: Array, indices: Array, output_shape: Array | None = None) -> Expected:
    """The indices count through the whole output, as MaxPool's count through its input."""
    output, places = case.outputs[0], indices.ravel()
    result, disputed = np.zeros(output.size, x.dtype), np.zeros(output.size, bool)
    result[places] = x.ravel()
    # Where different values share an index, ONNX does not say which is kept.
    disputed[places[(result[places] != x.ravel()) & (np.bincount(places)[places] > 1)]] = True
    return unspecified(result.reshape(output.shape), disputed.reshape(output.shape))


def _unpool_axes(case: Case) -> list[Axis]:
    return stated_axes(case, case.input(0).shape[2:], case.attrs["kernel_shape"])


def _unpooled_shape(case: Case, x: Tensor, indices: Tensor, output_shape: Array | None = None) -> Shape:
    require_shape(indices, x.shape)
    sizes = [(a.size - 1) * a.stride + a.kernel - a.before - a.after for a in _unpool_axes(case)]
    if output_shape is not None:
        fits = output_shape.shape == (x.ndim,) and tuple(output_shape[:2]) == x.shape[:2]
        message = f"output_shape needs {x.ndim} sizes, and starts with {x.shape[0]}, {x.shape[1]} as X does"
        require(fits, message, "inputs", "output_shape")
        sizes = output_shape[2:].tolist()
    require(min(sizes) > 0, f"the output would have the spatial sizes {sizes}", "inputs")
    return (*x.shape[:2], *sizes)


def _indices_data(case: Case, indices: Tensor) -> Array:
    """A cell of each window, from the part that the next window does not share."""
    generator = generator_for(case)
    sizes = case.outputs[0].shape[2:]
    batch, channel, *places = np.indices(indices.shape, sparse=True)
    cells = [
        window * axis.stride - axis.before + generator.integers(0, min(axis.kernel, axis.stride), indices.shape)
        for window, axis in zip(places, _unpool_axes(case), strict=True)
    ]
    return (batch * indices.shape[1] + channel) * math.prod(sizes) + np.ravel_multi_index(cells, sizes, "clip")


def _sample_unpool(draw: Draw) -> Test:
    rank = draw.integer(1, 3)
    shape = [draw.size(1, 3), draw.size(1, 9), *(draw.size(2, (33, 9, 4)[rank - 1]) for _ in range(rank))]
    kernel, strides = ([draw.integer(low, 3) for _ in range(rank)] for low in (2, 1))
    attrs = {"kernel_shape": kernel, "strides": strides}
    if draw.chance(0.3):
        sizes = [(n - 1) * s + k + draw.integer(0, s - 1) for n, s, k in zip(shape[2:], strides, kernel, strict=True)]
        return {"inputs": [shape, shape, {"values": shape[:2] + sizes}], "attrs": attrs}
    attrs["pads"] = [draw.integer(0, min(k, s) - 1) for k, s in zip(kernel, strides, strict=True)] * 2
    return {"inputs": [shape, shape], "attrs": attrs}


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


_TERMS = {"*": with_headroom(lambda case: math.prod(case.attrs["kernel_shape"]) * (case.input(0).dtype.itemsize > 2))}
_pool = partial(Operator, allowance=one_step, kinds=NUMBERS)

OPERATORS = [
    _pool("MaxPool", max_pool, shapes=lambda case, x: [pool_shape(case, x)] * 2, sample=_sample_max_pool),
    _pool("AveragePool", average_pool, shapes=pool_shape, data=_TERMS, sample=_sample_average_pool),
    Operator(
        "LpPool", lp_pool, shapes=pool_shape, since=2, sample=lambda draw: sample_pool(draw, p=draw.integer(1, 3))
    ),
    _global("GlobalAveragePool", lambda case: mean, one_step, sound_in_float32=True),
    _global("GlobalMaxPool", lambda case: extreme(np.maximum), one_step, kinds=NUMBERS),
    _global("GlobalLpPool", _global_norm, since=2, sample=lambda draw: _sample_global(draw, p=draw.integer(1, 3))),
    Operator(
        "MaxUnpool",
        max_unpool,
        exact,
        shapes=_unpooled_shape,
        check=within_limits(I=lambda case: case.outputs[0].size - 1),
        static=("output_shape",),
        data={"I": _indices_data},
        sample=_sample_unpool,
    ),
]
