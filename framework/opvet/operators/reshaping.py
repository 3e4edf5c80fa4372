"""Operators that keep every value and change only the shape or the order."""

import math
from functools import partial
from typing import Any

import numpy as np

from opvet.operators import moves
from opvet.operators.base import Array, Case, Draw, Operator, Shape, Tensor, Test, require
from opvet.operators.common import checked_axes, require_shape, same_shape, sample_unary, up_to, within_limits
from opvet.operators.moves import along, listed, movement, place_of, require_rank, sizes_in


def reshape(case: Case, x: Array, *others: Any) -> Array:
    return x.reshape(case.outputs[0].shape)


def _reshaped(case: Case, x: Tensor, given: Array) -> Shape:
    asked = sizes = sizes_in(case, "shape", given, -1)
    require(sizes.count(-1) < 2, f"shape {asked} has more than one -1", "inputs", "shape")
    if not case.attrs.get("allowzero"):
        require(0 not in sizes[x.ndim :], f"a 0 in shape {asked} copies an axis that the data lacks", "inputs", "shape")
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    if -1 in sizes:
        require(0 not in sizes, f"the -1 in shape {asked} could be any size beside an empty axis", "inputs", "shape")
        sizes = [x.size // -math.prod(sizes) if size == -1 else size for size in sizes]
    require(math.prod(sizes) == x.size, f"{list(x.shape)} cannot be reshaped to {asked}", "inputs", "shape")
    return tuple(sizes)


def _sample_reshape(draw: Draw) -> Test:
    shape = draw.shape()
    sizes = [1] * draw.integer(1, 4)
    for size in shape:
        sizes[draw.integer(0, len(sizes) - 1)] *= size
    if 0 in shape:
        if moves.has_attribute(draw, "Reshape", "allowzero"):
            return moves.sampled(draw, "Reshape", [shape], {"allowzero": 1}, shape=sizes)
        return moves.sampled(draw, "Reshape", [shape], shape=[-1])
    sizes = [0 if [size] == shape[axis : axis + 1] and draw.chance() else size for axis, size in enumerate(sizes)]
    if draw.chance():
        sizes[draw.axis(len(sizes))] = -1
    return moves.sampled(draw, "Reshape", [shape], shape=sizes)


def _flattened(case: Case, x: Tensor) -> Shape:
    axis = case.attrs["axis"]
    require(abs(axis) <= x.ndim, f"axis {axis} is out of range for rank {x.ndim}", "attrs", "axis")
    return math.prod(x.shape[:axis]), math.prod(x.shape[axis:])


def _sample_flatten(draw: Draw) -> Test:
    shape = draw.shape()
    return {"inputs": [shape], "attrs": {"axis": draw.integer(-len(shape) * (draw.opset >= 11), len(shape))}}


def _squeezed(case: Case, x: Tensor, given: Array | None = None) -> Shape:
    axes, place = listed(case, "axes", given), place_of(case, "axes")
    if axes is None:
        return tuple(size for size in x.shape if size != 1)
    dropped = checked_axes(axes, x.ndim, *place)
    require(all(x.shape[axis] == 1 for axis in dropped), f"axes {axes} of {list(x.shape)} are not all 1 long", *place)
    return tuple(size for axis, size in enumerate(x.shape) if axis not in dropped)


def _unsqueezed(case: Case, x: Tensor, given: Array | None = None) -> Shape:
    axes = listed(case, "axes", given if given is None or given.ndim else given.reshape(1)) or []
    shape = list(x.shape)
    for axis in sorted(checked_axes(axes, x.ndim + len(axes), *place_of(case, "axes"))):
        shape.insert(axis, 1)
    return tuple(shape)


def _sample_unit_axes(op: str, draw: Draw) -> Test:
    whole = draw.shape(1, 5, most=16384)
    units = draw.subset(range(len(whole)), 1)
    axes = [moves.signed(draw, axis, len(whole)) for axis in units]
    if op == "Unsqueeze":
        return moves.sampled(draw, op, [[size for axis, size in enumerate(whole) if axis not in units]], axes=axes)
    shape = [1 if axis in units else size for axis, size in enumerate(whole)]
    return moves.sampled(draw, op, [shape], axes=axes if draw.chance(0.8) else None)


def _transposed(case: Case, x: Tensor) -> Shape:
    order = case.attrs.get("perm", range(x.ndim)[::-1])
    require(sorted(order) == list(range(x.ndim)), f"perm {order} is not an order of {x.ndim} axes", "attrs", "perm")
    return tuple(x.shape[axis] for axis in order)


def _sample_transpose(draw: Draw) -> Test:
    shape = draw.shape(0, 5, most=16384)
    order = draw.subset(range(len(shape)), len(shape))
    return {"inputs": [shape], "attrs": {"perm": order} if order and draw.chance(0.8) else {}}


def _block_size(case: Case, x: Tensor) -> int:
    require_rank(x, 4, 4)
    require(case.attrs["blocksize"] > 0, "blocksize must be at least 1", "attrs", "blocksize")
    return case.attrs["blocksize"]


def _depth_to_space_shape(case: Case, x: Tensor) -> Shape:
    block, (n, c, h, w) = _block_size(case, x), x.shape
    require(c % block**2 == 0, f"{c} channels are not a multiple of blocksize² = {block**2}", "inputs")
    return n, c // block**2, h * block, w * block


def _space_to_depth_shape(case: Case, x: Tensor) -> Shape:
    block, (n, c, h, w) = _block_size(case, x), x.shape
    require(h % block == 0 == w % block, f"an image of {h}×{w} does not divide into blocks of {block}", "inputs")
    return n, c * block**2, h // block, w // block


def depth_to_space(case: Case, x: Array) -> Array:
    block, (n, _, h, w), channels = case.attrs["blocksize"], x.shape, case.outputs[0].shape[1]
    if case.attrs.get("mode") == "CRD":
        return reshape(case, x.reshape(n, channels, block, block, h, w).transpose(0, 1, 4, 2, 5, 3))
    return reshape(case, x.reshape(n, block, block, channels, h, w).transpose(0, 3, 4, 1, 5, 2))


def space_to_depth(case: Case, x: Array) -> Array:
    block, (h, w) = case.attrs["blocksize"], case.outputs[0].shape[2:]
    order = (0, 1, 3, 5, 2, 4) if case.attrs.get("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    return reshape(case, x.reshape(*x.shape[:2], h, block, w, block).transpose(order))


def _of_blocks(op: str, move: Any, shapes: Any) -> Operator:
    def sample(draw: Draw) -> Test:
        block, n, c, h, w = draw.integer(1, 4), draw.size(0, 2), draw.size(1, 5), draw.size(1, 9), draw.size(1, 17)
        shape = [n, c * block**2, h, w] if op == "DepthToSpace" else [n, c, h * block, w * block]
        mode = {"mode": draw.pick(("DCR", "CRD"))} if moves.has_attribute(draw, op, "mode") else {}
        return {"inputs": [shape], "attrs": {"blocksize": block, **mode}}

    return movement(op, move, shapes, sample, choices={"mode": ("DCR", "CRD")})


def _reversed_shape(case: Case, x: Tensor, lengths: Tensor) -> Shape:
    require_rank(x, 2)
    require(case.attrs["batch_axis"] != case.attrs["time_axis"], "batch_axis and time_axis must differ", "attrs")
    require_shape(lengths, (x.shape[case.attrs["batch_axis"]],))
    return x.shape


def _steps(case: Case) -> int:
    return case.input(0).shape[case.attrs["time_axis"]]


_check_lengths = within_limits(sequence_lens=_steps)


def reverse_sequence(case: Case, x: Array, lengths: Array) -> Array:
    _check_lengths(case, x, lengths)
    time_axis = case.attrs["time_axis"]
    times = along(np.arange(x.shape[time_axis]), time_axis, x.ndim)
    ends = along(lengths.astype(np.int64), 1 - time_axis, x.ndim)
    return np.take_along_axis(x, np.where(times < ends, ends - 1 - times, times), time_axis)


def _sample_reverse_sequence(draw: Draw) -> Test:
    shape, batch_axis = draw.shape(2), draw.integer(0, 1)
    return {"inputs": [shape, [shape[batch_axis]]], "attrs": {"batch_axis": batch_axis, "time_axis": 1 - batch_axis}}


OPERATORS = [
    movement("Identity", reshape, same_shape, sample_unary),
    movement("Reshape", reshape, _reshaped, _sample_reshape, static=("shape",), since=5),
    movement("Flatten", reshape, _flattened, _sample_flatten),
    movement("Squeeze", reshape, _squeezed, partial(_sample_unit_axes, "Squeeze"), static=("axes",)),
    movement("Unsqueeze", reshape, _unsqueezed, partial(_sample_unit_axes, "Unsqueeze"), static=("axes",)),
    movement("Transpose", lambda case, x: x.transpose(case.attrs.get("perm")), _transposed, _sample_transpose),
    _of_blocks("DepthToSpace", depth_to_space, _depth_to_space_shape),
    _of_blocks("SpaceToDepth", space_to_depth, _space_to_depth_shape),
    movement(
        "ReverseSequence",
        reverse_sequence,
        _reversed_shape,
        _sample_reverse_sequence,
        check=_check_lengths,
        data={"sequence_lens": up_to(_steps)},
    ),
]
