"""Sampling an image between its pixels: DeformConv, and the grid that AffineGrid makes for it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial, reduce
from operator import add, mul
from typing import Any

import numpy as np

from opvet.core.data import normal, uniform
from opvet.numerics.expected import Expected, unspecified
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.tiles import TILE_ELEMENTS, boxes, within
from opvet.numerics.traced import any_form, in_own_type, plain, traced
from opvet.operators.base import Array, Case, Draw, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import optional_input, require_shape, stored_in
from opvet.operators.moves import require_rank
from opvet.operators.windows import Axis, sample_window, window_axes


def for_coordinates() -> AbstractContextManager[None]:
    """They are worked out in the registers, since 16 bits cannot tell the pixels of a large image apart."""
    return stored_in(arithmetic().registers)


def corners(planes: Array, points: Sequence[Array]) -> Iterator[Array]:
    """The terms of a linear interpolation of [group, channel, *image] at [group, point], with zeros all around."""
    sizes, axes = planes.shape[2:], []
    for size, coordinates in zip(sizes, points, strict=True):
        below = np.floor(np.nan_to_num(plain(coordinates)).clip(-2, size)).astype(np.intp)
        with for_coordinates():
            beyond = traced(plain(coordinates - below).clip(0, 1), None)
            axes.append([(below, in_own_type(1 - beyond)), (below + 1, in_own_type(beyond))])
    flat = planes.reshape(*planes.shape[:2], math.prod(sizes))
    for taps in itertools.product(*axes):
        places, weights = zip(*taps, strict=True)
        is_inside = np.all([(each >= 0) & (each < size) for each, size in zip(places, sizes, strict=True)], 0)
        values = np.take_along_axis(flat, np.ravel_multi_index(places, sizes, "clip")[:, None], 2)
        yield np.where(is_inside[:, None], values, 0) * reduce(mul, weights)[:, None]


def _axes(case: Case) -> list[Axis]:
    return window_axes(case, case.input(0).shape[2:], case.input(1).shape[2:])


def deform_conv(case: Case, x: Array, w: Array, offset: Array, bias: Any = None, mask: Any = None) -> Tiles:
    axes, shape, taps = _axes(case), case.outputs[0].shape, math.prod(w.shape[2:])
    groups, filters = case.attrs["offset_group"], widen(w).reshape(case.attrs["group"], -1, w.shape[1] * taps)
    for n in range(len(x)):
        planes = widen(x[n]).reshape(groups, -1, *x.shape[2:])
        for box in boxes(shape[2:], max(4 * TILE_ELEMENTS // (x.shape[1] * taps), 64)):
            # Each axis's place for every tap of every window, as [*kernel, *outputs].
            extent = (*w.shape[2:], *(cut.stop - cut.start for cut in box))
            places = [
                np.expand_dims(axis.positions()[cut].T, [j for j in range(len(extent)) if j % len(axes) != i])
                for i, (axis, cut) in enumerate(zip(axes, box, strict=True))
            ]
            starts = np.array([np.broadcast_to(each, extent).ravel() for each in places])[:, None]
            shifts = (
                widen(within(offset[n], (slice(None), *box))).reshape(groups, taps, len(axes), -1).transpose(2, 0, 1, 3)
            )
            shares = mask if mask is None else widen(within(mask[n], (slice(None), *box))).reshape(groups, 1, -1)
            arrays = planes, starts, shifts.reshape(len(axes), groups, -1), shares, filters
            tile = partial(_deformed, extent[len(axes) :], *arrays, bias if bias is None else widen(bias))
            yield (slice(n, n + 1), slice(0, shape[1]), *box), tile


def _deformed(
    extent: Shape, planes: Array, starts: Array, shifts: Array, mask: Any, filters: Array, bias: Array | None
) -> Expected:
    with for_coordinates():
        points = shifts + starts
    columns = reduce(add, corners(planes, list(points)))
    columns = columns if mask is None else columns * mask
    y = (filters @ columns.reshape(len(filters), filters.shape[2], -1)).reshape(-1, math.prod(extent))
    y = (y if bias is None else y + bias[:, None]).reshape(1, -1, *extent)
    # ONNX does not say where a NaN points, nor whether one spreads through a weight of 0.
    is_lost = ~np.isfinite(plain(shifts)).reshape(-1, *extent).all(0)
    return unspecified(y, is_lost | np.isnan(plain(y)))


def _deform_shape(case: Case, x: Tensor, w: Tensor, offset: Tensor, *optional: Tensor | None) -> Shape:
    require_rank(x, 3)
    require_rank(w, x.ndim, x.ndim)
    require(w.size and all(x.shape[1:]), "the image and the filters cannot be empty", "inputs")
    channels, kernel = x.shape[1], w.shape[2:]
    for name, counts in (("group", (channels, w.shape[0])), ("offset_group", (channels,))):
        count = case.attrs[name]
        message = f"{name}, {count}, must divide {' and '.join(map(str, counts))} channels"
        require(count > 0 and not any(each % count for each in counts), message, "attrs", name)
    require_shape(w, (w.shape[0], channels // case.attrs["group"], *case.attrs.get("kernel_shape", kernel)))
    outputs, taps = [axis.output for axis in _axes(case)], case.attrs["offset_group"] * math.prod(kernel)
    require_shape(offset, (x.shape[0], taps * len(kernel), *outputs))
    require_shape(optional_input(case, 3), w.shape[:1])
    require_shape(optional_input(case, 4), (x.shape[0], taps, *outputs))
    return (x.shape[0], w.shape[0], *outputs)


def _sample_deform(draw: Draw) -> Test:
    sizes, kernel, attrs = sample_window(draw)
    while len(sizes) != 2 and draw.chance(0.8):
        sizes, kernel, attrs = sample_window(draw)
    attrs.pop("auto_pad", None)
    groups, offset_groups, batch = draw.integer(1, 2), draw.integer(1, 2), draw.size(1, 2)
    channels, filters = max(groups, offset_groups) * draw.size(1, 3), groups * draw.size(1, 5)
    case = Case("", "DeformConv", draw.opset, attrs, (), ())
    outputs, taps = [axis.output for axis in window_axes(case, tuple(sizes), kernel)], offset_groups * math.prod(kernel)
    inputs = [[batch, channels, *sizes], [filters, channels // groups, *kernel], [batch, taps * len(sizes), *outputs]]
    optional = [shape if draw.chance() else None for shape in ([filters], [batch, taps, *outputs])]
    return {"inputs": inputs + optional, "attrs": {**attrs, "group": groups, "offset_group": offset_groups}}


def affine_grid(case: Case, theta: Array, size: Array) -> Tiles:
    shape = case.outputs[0].shape
    for box in boxes(shape[:-1], TILE_ELEMENTS // shape[-1]):
        places = (np.arange(cut.start, cut.stop, dtype=arithmetic().work) for cut in box[1:])
        yield box, partial(_grid, case, widen(theta[box[0]]), *places)


def _grid(case: Case, theta: Array, *places: Array) -> Expected:
    sizes, is_aligned = case.outputs[0].shape[1:-1], case.attrs["align_corners"]

    def centres(index: Array, size: int) -> Array:
        step = 2 / max(size - is_aligned, 1)
        start = -1 if is_aligned else step / 2 - 1
        # Some libraries scale the aligned grid, and so round each point twice.
        aligned = (2 / max(size - 1, 1), 1 if is_aligned else (size - 1) / size)
        return any_form(lambda: index * step + start, lambda: (index * aligned[0] - 1) * aligned[1])

    axes = np.meshgrid(*(plain(centres(*pair)) for pair in zip(places, sizes, strict=True)), indexing="ij")
    points = in_own_type(np.stack([*axes[::-1], np.ones_like(axes[0])], -1))
    y = (points.reshape(-1, len(sizes) + 1) @ theta.swapaxes(1, 2)).reshape(len(theta), *axes[0].shape, len(sizes))
    # One pixel cannot lie on both corners.
    return unspecified(y, is_aligned and 1 in sizes)


def _grid_shape(case: Case, theta: Tensor, size: Array) -> Shape:
    require_shape(case.input(1), (4,), (5,))
    batch, _, *image = size.tolist()
    require(batch >= 0 and min(image) > 0, f"{size.tolist()} is not the shape of an image", "inputs", "size")
    require_shape(theta, (batch, len(image), len(image) + 1))
    return (batch, *image, len(image))


def _sample_grid(draw: Draw) -> Test:
    rank, batch, is_aligned = draw.pick((2, 2, 3)), draw.size(1, 3), draw.integer(0, 1)
    size = [batch, draw.size(1, 3), *(draw.size(1 + is_aligned, 33 if rank == 2 else 9) for _ in range(rank))]
    return {"inputs": [[batch, rank, rank + 1], {"values": size}], "attrs": {"align_corners": is_aligned}}


OPERATORS = [
    Operator(
        "DeformConv",
        deform_conv,
        shapes=_deform_shape,
        data={"offset": normal(0, 1), "mask": uniform(0, 1)},
        since=19,
        products=lambda case: case.outputs[0].size * math.prod(case.input(1).shape[1:]),
        sample=_sample_deform,
    ),
    Operator(
        "AffineGrid",
        affine_grid,
        shapes=_grid_shape,
        static=("size",),
        choices={"align_corners": (0, 1)},
        since=20,
        sample=_sample_grid,
    ),
]
