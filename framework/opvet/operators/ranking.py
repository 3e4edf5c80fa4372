"""The positions of the largest or smallest values along an axis."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opvet.numerics.allowance import one_step
from opvet.numerics.expected import unspecified
from opvet.numerics.precision import widen
from opvet.numerics.rows import is_long, lane_boxes, stretches
from opvet.numerics.traced import decided
from opvet.operators.base import Array, Case, Draw, Expected, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import require_shape, stated_axis

_FLAG = (0, 1)


def _unless_nan(result: Array, x: Array, axis: int) -> Expected:
    """ONNX gives NaN no rank, and one is enough to upset a search or a sort by comparisons."""
    return unspecified(result, (x != x).any(axis, keepdims=True))


def _lanes(x: Array, axis: int) -> Tiles:
    """Values compare alike in any type, so long rows stay in their own."""
    for box in lane_boxes(x.shape, (axis,)):
        yield box, x[box] if is_long(x, (axis,)) else widen(x[box])


def _arg_extreme(name: str, find: Callable[..., Any]) -> Operator:
    def reference(case: Case, x: Array) -> Tiles:
        axis, keeps = stated_axis(case), case.attrs["keepdims"]

        def place(part: Array) -> Expected:
            is_last = case.attrs.get("select_last_index")
            found = find(np.flip(part, axis) if is_last else part, axis, keepdims=True)
            result = _unless_nan(x.shape[axis] - 1 - found if is_last else found, part, axis)
            result = result.but(possible=lambda got: (got >= 0) & (got < x.shape[axis]))
            return result if keeps else result.moved(lambda y: y.squeeze(axis))

        for box, part in _lanes(x, axis):
            yield (*box[:axis], *[slice(0, 1)] * keeps, *box[axis + 1 :]), partial(place, part)

    return Operator(name, reference, one_step, shapes=_arg_shape, sample=_sample_arg)


def _arg_shape(case: Case, x: Tensor) -> Shape:
    axis = stated_axis(case)
    require(x.shape[axis], f"{case.op} has no result along axis {axis}, which is empty", "inputs")
    return (*x.shape[:axis], *(1,) * case.attrs["keepdims"], *x.shape[axis + 1 :])


def _sample_lanes(draw: Draw) -> tuple[dict[str, Any], int]:
    """An input, often with ties, and an axis of it that is not empty."""
    shape = draw.shape(1)
    axis = draw.axis(len(shape)) if draw.opset >= 11 else draw.integer(0, len(shape) - 1)
    shape[axis] = shape[axis] or 1
    return {"shape": shape, **({"data": {"integers": [0, 5]}} if draw.chance(0.4) else {})}, axis


def _sample_arg(draw: Draw) -> Test:
    x, axis = _sample_lanes(draw)
    ties = {"select_last_index": draw.pick(_FLAG)} if draw.opset >= 12 else {}
    return {"inputs": [x], "attrs": {"axis": axis, "keepdims": draw.pick(_FLAG), **ties}}


def _ranks(case: Case, x: Array) -> Array:
    """Positions from the best value to the worst. Of equal values, the first comes first."""
    axis = stated_axis(case)
    if not case.attrs.get("largest", 1):
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)


def _shortlist(case: Case, x: Array, count: int) -> Array:
    """Positions, in order, that hold the best `count` values and all that tie with them. It spares a full sort."""
    axis = stated_axis(case)
    length, wants_largest = x.shape[axis], case.attrs.get("largest", 1)
    if not 0 < count < length // 4 or not x.size or (x != x).any():
        return np.broadcast_to(np.arange(length).reshape(-1, *[1] * (x.ndim - axis - 1)), x.shape)
    place = length - count if wants_largest else count - 1
    edge = np.partition(x, place, axis).take([place], axis)
    most = int(np.count_nonzero(x >= edge if wants_largest else x <= edge, axis).max())
    kept = np.arange(length - most, length) if wants_largest else np.arange(most)
    return np.sort(np.argpartition(x, kept[0 if wants_largest else -1], axis).take(kept, axis), axis)


def top_k(case: Case, x: Array, k: Array | None = None) -> Tiles:
    for box, part in _lanes(x, stated_axis(case)):
        yield box, partial(_top_k, case, part)


def _top_k(case: Case, x: Array) -> list[Expected]:
    axis, (keys, doubt) = stated_axis(case), decided(x, has_ties=True)
    count = case.outputs[0].shape[axis]
    if is_long(x, (axis,)):
        cuts = stretches(tuple(slice(0, size) for size in x.shape), (axis,))
        shortlist = np.concatenate([cut[axis].start + _shortlist(case, widen(keys[cut]), count) for cut in cuts], axis)
    else:
        shortlist = _shortlist(case, keys, count)
    ranks = _ranks(case, widen(np.take_along_axis(keys, shortlist, axis))).take(np.arange(count), axis)
    indices = np.take_along_axis(shortlist, ranks, axis)
    values, places = (_unless_nan(y, keys, axis) for y in (widen(np.take_along_axis(x, indices, axis)), indices))
    accepts = partial(holds_tied_value, keys, doubt, indices, axis)
    return [values, places.but(accepts=accepts, possible=partial(_is_unique_position, x.shape[axis], axis))]


def holds_tied_value(keys: Array, doubt: Any, indices: Array, axis: int, got: Array) -> Array:
    """Whether each of a kernel's indices, taken once only, is that of a value that ties with the right one."""
    places = np.clip(got, 0, keys.shape[axis] - 1)
    theirs, ours = (np.take_along_axis(keys, each, axis) for each in (places, indices))
    is_tied = theirs == ours
    if np.any(doubt):
        is_tied |= np.abs(theirs - ours) <= sum(np.take_along_axis(doubt, each, axis) for each in (places, indices))
    return is_tied & _is_unique_position(keys.shape[axis], axis, got)


def _is_unique_position(length: int, axis: int, got: Array) -> Array:
    order = np.argsort(got, axis)
    in_order = np.take_along_axis(got, order, axis)
    is_again = (in_order == np.roll(in_order, 1, axis)) | (in_order == np.roll(in_order, -1, axis))
    is_again &= got.shape[axis] > 1
    return (got >= 0) & (got < length) & ~np.take_along_axis(is_again, np.argsort(order, axis), axis)


def _in_sorted_order(case: Case, outputs: list[Array]) -> list[Array]:
    """With `sorted: 0`, the pairs of a value and its index may come in any order."""
    if case.attrs.get("sorted", 1):
        return outputs
    axis, (values, indices) = stated_axis(case), outputs
    by_index = np.argsort(indices, axis)
    order = np.take_along_axis(by_index, _ranks(case, widen(np.take_along_axis(values, by_index, axis))), axis)
    return [np.take_along_axis(output, order, axis) for output in outputs]


def _top_k_shapes(case: Case, x: Tensor, given: Array | None = None) -> list[Shape]:
    axis, path = stated_axis(case), ("attrs", "k") if given is None else ("inputs", "K")
    if given is not None:
        require_shape(case.input(1), (1,))
    k = case.attrs["k"] if given is None else given.item()
    require(0 <= k <= x.shape[axis], f"k must be from 0 to the axis's length, {x.shape[axis]}, not {k}", *path)
    return [(*x.shape[:axis], k, *x.shape[axis + 1 :])] * 2


def _sample_top_k(draw: Draw) -> Test:
    x, axis = _sample_lanes(draw)
    k = draw.size(1, x["shape"][axis])
    if draw.opset < 10:
        return {"inputs": [x], "attrs": {"axis": axis, "k": k}}
    order = {"largest": draw.pick(_FLAG), "sorted": draw.pick(_FLAG)} if draw.opset >= 11 else {}
    return {"inputs": [x, {"values": [k]}], "attrs": {"axis": axis, **order}}


OPERATORS = [
    _arg_extreme("ArgMax", np.argmax),
    _arg_extreme("ArgMin", np.argmin),
    Operator("TopK", top_k, shapes=_top_k_shapes, static=("K",), reorder=_in_sorted_order, sample=_sample_top_k),
]
