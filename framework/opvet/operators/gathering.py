"""Operators that read at given indices."""

from functools import partial
from typing import Any

import numpy as np

from opvet.core.data import integers
from opvet.core.errors import InvalidCase
from opvet.numerics.formats import value_range
from opvet.operators.base import Array, Case, Data, Draw, Shape, Tensor, Test, require
from opvet.operators.common import checked_axis, generator_for
from opvet.operators.moves import has_attribute, movement, replaced, require_rank, signed


def indexed_sizes(case: Case) -> Shape:
    """The lengths of the axes that the indices point into: one, or one for each number of an index tuple."""
    shape = case.input(0).shape
    if "axis" in case.attrs:
        return (shape[case.attrs["axis"]],)
    return shape[case.attrs.get("batch_dims", 0) :][: case.input(1).shape[-1]]


def require_something_to_index(case: Case) -> None:
    require(not case.input(1).size or all(indexed_sizes(case)), "no index fits an empty axis", "inputs", "indices")


def check_indices(case: Case, x: Array | None, indices: Array | None, *others: Any) -> None:
    sizes = np.array(indexed_sizes(case), np.int64)
    if indices is not None and (outside := (indices < -sizes) | (indices >= sizes)).any():
        lengths = " and ".join(map(str, sizes))
        message = f"index {indices[outside.reshape(indices.shape)][0]} is outside a length of {lengths}"
        raise InvalidCase(message, "inputs", "indices")


def from_the_front(case: Case, indices: Array) -> Array:
    check_indices(case, None, indices)
    sizes = indexed_sizes(case)
    return indices.astype(np.int64) + (indices < 0) * np.array(sizes[0] if len(sizes) == 1 else sizes, np.int64)


def valid_indices(case: Case, tensor: Tensor) -> Data | Array:
    low, high = value_range(tensor.dtype)
    sizes = np.maximum(np.array(indexed_sizes(case), np.int64), 1)
    # Negative indices came with opset 11.
    least, most = np.maximum(-sizes, low if case.opset >= 11 else 0), np.minimum(sizes - 1, min(high, 2**62))
    if len(sizes) == 1:
        return integers(int(least[0]), int(most[0]))
    return generator_for(case).integers(least, most, tensor.shape, endpoint=True)


def _gathered_shape(case: Case, x: Tensor, indices: Tensor) -> Shape:
    axis = checked_axis(case.attrs["axis"], x.ndim)
    require_something_to_index(case)
    return replaced(x.shape, axis, *indices.shape)


def gather(case: Case, x: Array, indices: Array) -> Array:
    return np.take(x, from_the_front(case, indices), case.attrs["axis"])


def _sample_gather(draw: Draw) -> Test:
    shape = draw.shape(1, most=1024)
    axis = draw.integer(0, len(shape) - 1)
    shape[axis] = shape[axis] or 1
    indices = sample_indices(draw, draw.shape(0, 2, most=33))
    return {"inputs": [shape, indices], "attrs": {"axis": signed(draw, axis, len(shape))}}


def sample_indices(draw: Draw, shape: list[int]) -> Test:
    return {"shape": shape, "dtype": draw.pick(("int32", "int64")), "constant": draw.chance(0.3)}


def elements_shape(case: Case, x: Tensor, indices: Tensor) -> Shape:
    axis = checked_axis(case.attrs["axis"], x.ndim)
    require_rank(indices, x.ndim, x.ndim)
    fits = all(own <= size for own, size in zip(replaced(indices.shape, axis, 0), x.shape, strict=True))
    require(fits, f"indices {list(indices.shape)} reach beyond the data {list(x.shape)}", "inputs", "indices")
    require_something_to_index(case)
    return indices.shape


def element_places(case: Case, indices: Array) -> tuple[Array, ...]:
    """An index into the data for each of `indices`, which replaces its own position along the axis."""
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[case.attrs["axis"]] = from_the_front(case, indices)
    return tuple(places)


def sample_elements(draw: Draw, *, may_repeat: bool = True) -> Test:
    shape = draw.shape(1, empty=False, most=1024)
    axis = draw.integer(0, len(shape) - 1)
    own = [size if draw.chance(0.7) else draw.size(1, size) for size in shape]
    own[axis] = draw.size(0, 17 if may_repeat else shape[axis])
    return {"inputs": [shape, sample_indices(draw, own)], "attrs": {"axis": signed(draw, axis, len(shape))}}


def slices_shape(case: Case, x: Tensor, indices: Tensor) -> Shape:
    require_rank(x, 1)
    require_rank(indices, 1)
    batch, depth = case.attrs.get("batch_dims", 0), indices.shape[-1]
    require(0 <= batch < min(x.ndim, indices.ndim), f"batch_dims {batch} is out of range", "attrs", "batch_dims")
    require(x.shape[:batch] == indices.shape[:batch], "data and indices differ in their batch axes", "inputs")
    message = f"an index takes 1 to {x.ndim - batch} numbers here, not {depth}"
    require(1 <= depth <= x.ndim - batch, message, "inputs", "indices")
    require_something_to_index(case)
    return (*indices.shape[:-1], *x.shape[batch + depth :])


def gather_nd(case: Case, x: Array, indices: Array) -> Array:
    batches = np.indices(indices.shape[:-1], sparse=True)[: case.attrs.get("batch_dims", 0)]
    return x[(*batches, *np.moveaxis(from_the_front(case, indices), -1, 0))]


def _sample_gather_nd(draw: Draw) -> Test:
    shape = draw.shape(1, empty=False, most=1024)
    batch = draw.integer(0, len(shape) - 1) if has_attribute(draw, "GatherND", "batch_dims") else 0
    indices = [*shape[:batch], *draw.shape(0, 2, most=17), draw.integer(1, len(shape) - batch)]
    return {"inputs": [shape, indices], "attrs": {"batch_dims": batch} if batch else {}}


_indexed = partial(movement, data={"indices": valid_indices}, check=check_indices)

OPERATORS = [
    _indexed("Gather", gather, _gathered_shape, _sample_gather),
    _indexed("GatherElements", lambda case, x, at: x[element_places(case, at)], elements_shape, sample_elements),
    _indexed("GatherND", gather_nd, slices_shape, _sample_gather_nd),
]
