"""How far the terms of a sum round alike, so that their errors add up instead of cancelling. Rows are the last axis."""

from typing import Any

import numpy as np

from opvet.numerics.formats import FLOAT64, Array

# Below this length, errors that grow with the length are smaller than those that grow with its root.
_LONG_SUM = 128
_INFINITY_BITS = 0x7FF << 52


def unevenness(rows: Array, unit: float) -> Any:
    """From 0 to 1: how unevenly the terms fall between the numbers that a partial sum can hold."""
    if rows.shape[-1] < _LONG_SUM:
        return np.ones(rows.shape[:-1])
    gap = np.ldexp(rows.dtype.type(unit), np.frexp(np.abs(rows).sum(-1, keepdims=True))[1])
    steps = (rows / gap).astype(FLOAT64)
    # The bias of rounding to the last few grids that the sum passes through.
    bias = np.max([np.abs((np.rint(steps * finer) / finer - steps).mean(-1)) for finer in (1, 2, 4, 8)], 0)
    # Nearly equal values round alike however a kernel scales them first.
    return np.fmin(6 * bias + 1.5 * repetition(np.rint(steps)) + 1 / 32, 1)


def repetition(rows: Array) -> Any:
    """1 for a constant row, 1/√m for m values in turn, and near 0 where all differ or opposites cancel."""
    length = rows.shape[-1]
    if length < _LONG_SUM:
        return np.zeros(rows.shape[:-1])
    # With the sign as the lowest bit, a sort brings values of one size together.
    bits = np.ascontiguousarray(rows, FLOAT64).view(np.uint64).reshape(-1, length)
    keys = (bits << 1) | (bits >> 63)
    keys.sort()
    sizes = keys >> 1
    is_again = np.zeros(keys.shape, bool)
    np.equal(sizes[:, 1:], sizes[:, :-1], out=is_again[:, 1:])
    is_again &= (sizes > 0) & (sizes < _INFINITY_BITS)
    places = np.flatnonzero(is_again | np.roll(is_again, -1))
    starts = np.flatnonzero(~is_again.ravel()[places])
    counts = np.diff(starts, append=len(places))
    net = counts - 2 * np.add.reduceat((keys.ravel()[places] & 1).view(np.int64), starts)
    # Of the ordered pairs among values of one size, those of the same sign less those of opposite signs.
    pairs = np.bincount(places[starts] // length, net * net - counts, len(keys))
    return np.sqrt(np.maximum(pairs, 0)).reshape(rows.shape[:-1]) / length
