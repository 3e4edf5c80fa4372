"""Operators that cut, join, repeat and pad."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opvet.core.data import integers
from opvet.numerics.allowance import exact
from opvet.numerics.expected import Operand, either
from opvet.numerics.formats import convert
from opvet.numerics.tiles import TILE_ELEMENTS, boxes, within
from opvet.operators import moves
from opvet.operators.base import Array, Case, Data, Draw, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import broadcast, checked_axes, checked_axis, require_shape, stated_axis
from opvet.operators.moves import Margins, listed, movement, place_of, replaced, require_rank, sizes_in


def _concat_shape(case: Case, *inputs: Tensor) -> Shape:
    require(None not in inputs, "Concat cannot omit an input", "inputs")
    moves.require_one_type(*inputs)
    first, axis = inputs[0], checked_axis(case.attrs["axis"], inputs[0].ndim)
    for tensor in inputs:
        require_rank(tensor, first.ndim, first.ndim)
        require_shape(tensor, replaced(first.shape, axis, tensor.shape[axis]))
    return replaced(first.shape, axis, sum(tensor.shape[axis] for tensor in inputs))


def _sample_concat(draw: Draw) -> Test:
    shape = draw.shape(1, most=256)
    axis = draw.integer(0, len(shape) - 1)
    inputs = [list(replaced(shape, axis, draw.size(0, 33))) for _ in range(draw.pick((1, 2, 2, 3, 5, 9)))]
    return {"inputs": inputs, "attrs": {"axis": moves.signed(draw, axis, len(shape))}}


def _split_shapes(case: Case, x: Tensor, given: Array | None = None) -> list[Shape]:
    axis = checked_axis(case.attrs["axis"], x.ndim)
    length, parts = x.shape[axis], listed(case, "split", given)
    require(not parts or "num_outputs" not in case.attrs, "split cannot go with num_outputs", "attrs", "num_outputs")
    if not parts:
        count = case.attrs.get("num_outputs", 0) if case.opset >= 18 else len(case.outputs)
        wanted = "num_outputs" if case.opset >= 18 else "a list of `outputs`"
        require(0 < count <= 1 << 16, f"Split needs split or {wanted}, for 1 to 65,536 parts", "attrs")
        most = -(-length // count)
        parts = [most] * (count - 1) + [length - most * (count - 1)]
        is_valid = parts[-1] == most or (case.opset >= 18 and parts[-1] >= 0)
        require(is_valid, f"an axis of {length} does not split into {count} parts", "inputs")
    message = f"split {parts} does not add up to an axis of {length}"
    require(sum(parts) == length and min(parts) >= 0, message, *place_of(case, "split"))
    return [replaced(x.shape, axis, part) for part in parts]


def split(case: Case, x: Array, given: Array | None = None) -> Tiles:
    axis = case.attrs["axis"] % x.ndim
    cuts = np.cumsum([tensor.shape[axis] for tensor in case.outputs])[:-1]
    for box in boxes(x.shape[:axis], 4 * TILE_ELEMENTS * int(np.prod(x.shape[:axis])) // max(x.size, 1)):
        yield box, np.split(within(x, box), cuts, axis)


def _sample_split(draw: Draw) -> Test:
    shape, count = draw.shape(1, most=256), draw.integer(1, 5)
    axis = draw.integer(0, len(shape) - 1)
    attrs = {"axis": moves.signed(draw, axis, len(shape))}
    if moves.has_attribute(draw, "Split", "num_outputs") and draw.chance():
        most = draw.size(1, 33)
        shape[axis] = most * count - draw.integer(0, min(count, most) - 1)
        return {"inputs": [shape], "attrs": {**attrs, "num_outputs": count}}
    parts = [draw.size(0, 33) for _ in range(count)]
    return moves.sampled(draw, "Split", [list(replaced(shape, axis, sum(parts)))], attrs, split=parts)


_SLICE_LISTS = ("starts", "ends", "axes", "steps")


def _kept_ranges(case: Case, shape: Shape, *given: Array | None) -> list[range]:
    lists = [listed(case, name, values) for name, values in zip(_SLICE_LISTS, (*given, *[None] * 4), strict=False)]
    starts, ends = lists[0] or [], lists[1] or []
    axes = range(len(starts)) if lists[2] is None else lists[2]
    steps = [1] * len(starts) if lists[3] is None else lists[3]
    is_even = len(starts) == len(ends) == len(axes) == len(steps)
    require(is_even, "starts, ends, axes and steps must be equally long", *place_of(case, "starts"))
    require(all(steps), "a step cannot be 0", "inputs", "steps")
    kept = [range(size) for size in shape]
    counted = checked_axes(axes, len(shape), *place_of(case, "axes"))
    for axis, start, end, step in zip(counted, starts, ends, steps, strict=True):
        size, is_backward = shape[axis], step < 0
        # Unlike numpy, ONNX moves a start that lies before the axis onto its first element, even going backward.
        start = min(max(start + size * (start < 0), 0), size - is_backward)
        end = min(max(end + size * (end < 0), -is_backward), size - is_backward)
        kept[axis] = range(start, end, step)
    return kept


def slice_(case: Case, x: Array, *given: Array | None) -> Array:
    kept = _kept_ranges(case, x.shape, *given)
    return within(x, tuple(slice(each.start, each.stop if each.stop >= 0 else None, each.step) for each in kept))


def _sliced_shape(case: Case, x: Tensor, *given: Array | None) -> Shape:
    return tuple(map(len, _kept_ranges(case, x.shape, *given)))


def _sample_slice(draw: Draw) -> Test:
    shape = draw.shape(1)
    axes = draw.subset(range(len(shape)), 1)
    steps = [draw.pick((1, 1, 2, 3, -1, -2, 7)) if draw.opset >= 10 else 1 for _ in axes]
    starts, ends = [], []
    for axis, step in zip(axes, steps, strict=True):
        size = shape[axis]
        start, end = sorted((draw.integer(0, size), draw.integer(0, size + 1)), reverse=step < 0)
        starts.append(start - size * draw.integer(0, 1))
        ends.append(draw.pick((end, end - size, 2**63 - 1 if step > 0 else -(2**63))))
    axes = [moves.signed(draw, axis, len(shape)) for axis in axes]
    return moves.sampled(
        draw, "Slice", [shape], starts=starts, ends=ends, axes=axes, steps=steps if steps != [1] * len(axes) else None
    )


def _expanded_shape(case: Case, x: Tensor, given: Array) -> Shape:
    return broadcast(x.shape, tuple(sizes_in(case, "shape", given)))


def expand(case: Case, x: Array, given: Array) -> Array:
    return np.broadcast_to(x, case.outputs[0].shape)


def _sample_expand(draw: Draw) -> Test:
    shape = draw.shape()
    return moves.sampled(draw, "Expand", [draw.broadcastable(shape)], shape=draw.broadcastable(shape))


def _tiled_shape(case: Case, x: Tensor, given: Array) -> Shape:
    repeats = sizes_in(case, "repeats", given)
    require(len(repeats) == x.ndim, f"repeats needs {x.ndim} values, not {len(repeats)}", "inputs", "repeats")
    return tuple(size * count for size, count in zip(x.shape, repeats, strict=True))


def _sample_tile(draw: Draw) -> Test:
    shape = draw.shape(1, most=256)
    return moves.sampled(draw, "Tile", [shape], repeats=[draw.size(0, 3) for _ in shape])


def _pad_margins(case: Case, rank: int, given: Array | None, given_axes: Array | None) -> Margins:
    pads, axes = listed(case, "pads", given) or [], listed(case, "axes", given_axes)
    counted = range(rank) if axes is None else checked_axes(axes, rank, "inputs", "axes")
    message = f"pads needs {2 * len(counted)} values, not {len(pads)}"
    require(len(pads) == 2 * len(counted), message, *place_of(case, "pads"))
    by_axis = {axis: (pads[i], pads[i + len(counted)]) for i, axis in enumerate(counted)}
    return [by_axis.get(axis, (0, 0)) for axis in range(rank)]


def _padded_shape(
    case: Case, x: Tensor, pads: Array | None = None, value: Tensor | None = None, axes: Array | None = None
) -> Shape:
    mode, place = case.attrs["mode"], place_of(case, "pads")
    require(mode != "wrap" or case.opset >= 19, "mode wrap needs opset 19", "attrs", "mode")
    moves.require_one_value(value, "constant_value")
    moves.require_one_type(x, value)
    shape = []
    for size, (before, after) in zip(x.shape, _pad_margins(case, x.ndim, pads, axes), strict=True):
        shape.append(size + before + after)
        require(shape[-1] >= 0, f"pads of {before} and {after} take more than an axis of {size} has", *place)
        has_source = mode == "constant" or not shape[-1] or size + min(before, 0) + min(after, 0) > 0
        require(has_source, f"mode {mode} has nothing to repeat in an empty axis", *place)
    return tuple(shape)


def _continued(x: Array, margins: Margins, mode: str) -> Array:
    for axis, (before, after) in enumerate(margins):
        if before or after:
            size = x.shape[axis]
            places = np.arange(-before, size + after)
            if mode == "reflect":
                places = size - 1 - np.abs(places % max(2 * size - 2, 1) - (size - 1))
            x = np.take(x, places, axis, mode="wrap" if mode == "wrap" else "clip")
    return x


def pad(
    case: Case, x: Array, pads: Array | None = None, value: Array | None = None, axes: Array | None = None
) -> Operand:
    mode, margins = case.attrs["mode"], _pad_margins(case, x.ndim, pads, axes)
    if mode == "constant" or not case.outputs[0].size:
        fill = convert(np.array(case.attrs.get("value", 0)), x.dtype) if value is None else value.reshape(())
        return moves.filled(x, margins, fill)
    result = _continued(moves.cropped(x, margins), [(max(b, 0), max(a, 0)) for b, a in margins], mode)
    # ONNX does not say whether an axis that is cropped at one end is cropped before the other end is padded.
    return either(result, _continued(x, margins, mode)) if any(b * a < 0 for b, a in margins) else result


def _sample_pad(draw: Draw) -> Test:
    mode = draw.pick(("constant", "constant", "edge", "reflect", "wrap")[: 4 + (draw.opset >= 19)])
    shape = draw.shape(1, empty=mode == "constant", most=512)
    axes = draw.subset(range(len(shape)), 1) if draw.opset >= 18 and draw.chance(0.3) else None
    sizes = [shape[axis] for axis in axes or range(len(shape))]
    # Most kernels reflect only once, and so not beyond what a crop at the other end leaves.
    crops = [size // 3 if draw.chance(0.2) else 0 for size in sizes]
    reach = [min(size - crop - 1, 3) if mode == "reflect" else 3 for size, crop in zip(sizes, crops, strict=True)]
    pads = [draw.integer(-crop, most) for crop, most in zip(crops * 2, reach * 2, strict=True)]
    axes = axes and [moves.signed(draw, axis, len(shape)) for axis in axes]
    test = moves.sampled(draw, "Pad", [shape], {"mode": mode}, pads=pads, axes=axes)
    if mode == "constant" and draw.opset >= 11 and draw.chance():
        test["inputs"]["constant_value"] = []
    return test


def _centered_shape(case: Case, x: Tensor, given: Array) -> Shape:
    sizes = sizes_in(case, "shape", given)
    axes = checked_axes(case.attrs.get("axes", range(x.ndim)), x.ndim, "attrs", "axes")
    require(len(sizes) == len(axes), f"shape needs {len(axes)} values, not {len(sizes)}", "inputs", "shape")
    by_axis = dict(zip(axes, sizes, strict=True))
    return tuple(by_axis.get(axis, size) for axis, size in enumerate(x.shape))


def center_crop_pad(case: Case, x: Array, given: Array) -> Array:
    gains = [new - old for new, old in zip(case.outputs[0].shape, x.shape, strict=True)]
    return moves.filled(x, [(int(gain / 2), gain - int(gain / 2)) for gain in gains], np.zeros((), x.dtype))


def _sample_center_crop_pad(draw: Draw) -> Test:
    shape = draw.shape(1, empty=False, most=512)
    axes = draw.subset(range(len(shape)), 1) if draw.chance() else None
    sizes = [max(shape[axis] + draw.integer(-4, 4), 1) for axis in axes or range(len(shape))]
    attrs = {"axes": [moves.signed(draw, axis, len(shape)) for axis in axes]} if axes else {}
    return moves.sampled(draw, "CenterCropPad", [shape], attrs, shape=sizes)


def _triangle_shape(case: Case, x: Tensor, k: Tensor | None = None) -> Shape:
    require_rank(x, 2)
    moves.require_one_value(k, "k")
    return x.shape


def trilu(case: Case, x: Array, k: Array | None = None) -> Array:
    rows, columns = x.shape[-2:]
    diagonal = 0 if k is None else min(max(int(k.item()), -rows), columns)
    kept = ~np.tri(rows, columns, diagonal - 1, bool) if case.attrs["upper"] else np.tri(rows, columns, diagonal, bool)
    return np.where(kept, x, np.zeros((), x.dtype))


def _diagonals(case: Case, tensor: Tensor) -> Data:
    rows, columns = case.input(0).shape[-2:]
    return integers(-(rows // 2), columns // 2)


def _sample_trilu(draw: Draw) -> Test:
    return {"inputs": [draw.shape(2), []][: draw.integer(1, 2)], "attrs": {"upper": draw.integer(0, 1)}}


def _compressed_shape(case: Case, x: Tensor, given: Array) -> Shape:
    require_rank(x, 1)
    condition: Sequence[Any] = listed(case, "condition", given) or []
    shape = x.shape if "axis" in case.attrs else (x.size,)
    axis = checked_axis(case.attrs.get("axis", 0), len(shape))
    require(len(condition) <= shape[axis], f"condition is longer than the axis of {shape[axis]}", "inputs", "condition")
    return replaced(shape, axis, sum(condition))


def compress(case: Case, x: Array, condition: Array) -> Array:
    return np.compress(condition, x, case.attrs.get("axis"))


def _sample_compress(draw: Draw) -> Test:
    shape = draw.shape(1, empty=False, most=512)
    axis = draw.integer(0, len(shape) - 1)
    attrs = {"axis": moves.signed(draw, axis, len(shape))} if draw.chance(0.7) else {}
    length = shape[axis] if draw.chance(0.7) else draw.integer(1, shape[axis])
    return moves.sampled(draw, "Compress", [shape], attrs, condition=[draw.chance(0.6) for _ in range(length)])


_PAD_MODES = {"mode": ("constant", "reflect", "edge", "wrap")}

OPERATORS = [
    movement("Concat", lambda case, *xs: np.concat(xs, axis=stated_axis(case)), _concat_shape, _sample_concat, since=4),
    Operator("Split", split, exact, shapes=_split_shapes, static=("split",), since=2, sample=_sample_split),
    movement("Slice", slice_, _sliced_shape, _sample_slice, static=_SLICE_LISTS),
    movement("Expand", expand, _expanded_shape, _sample_expand, static=("shape",)),
    movement(
        "Tile", lambda case, x, n: np.tile(x, n.tolist()), _tiled_shape, _sample_tile, static=("repeats",), since=6
    ),
    movement("Pad", pad, _padded_shape, _sample_pad, static=("pads", "axes"), choices=_PAD_MODES, since=2),
    movement("CenterCropPad", center_crop_pad, _centered_shape, _sample_center_crop_pad, static=("shape",)),
    movement("Trilu", trilu, _triangle_shape, _sample_trilu, data={"k": _diagonals}),
    movement("Compress", compress, _compressed_shape, _sample_compress, static=("condition",)),
]
