"""How far the terms of a sum round alike, so that their errors add up instead of cancelling. Rows are the last axis."""

from functools import reduce
from typing import Any

import numpy as np

from opvet.numerics.formats import FLOAT32, FLOAT64, INT64, Array

# A row's unevenness: so much for its roundings' bias, and so much for its repeated values.
_BIAS_DRIFT, _REPETITION_DRIFT = 6, 1.5
# Below this length, errors that grow with the length are smaller than those that grow with its root.
_LONG_SUM = 128


def unevenness(rows: Array, unit: float) -> Any:
    """From 0 to 1: how unevenly the terms fall between the numbers that a partial sum can hold."""
    if rows.shape[-1] < _LONG_SUM:
        return 1.0 + repetition(rows)
    gap = np.ldexp(rows.dtype.type(unit), np.frexp(np.abs(rows).sum(-1, keepdims=True))[1])
    steps = (rows / gap).astype(FLOAT64)
    # The bias of rounding to the last few grids that the sum passes through.
    bias = reduce(np.maximum, (np.abs((np.rint(steps * finer) / finer - steps).mean(-1)) for finer in (1, 2, 4, 8)))
    # Nearly equal values round alike however a kernel scales them first.
    return np.fmin(_BIAS_DRIFT * bias + _REPETITION_DRIFT * repetition(np.rint(steps)), 1)


def repetition(rows: Array) -> Any:
    """1 for a constant row, 1/√m for m values in turn, and near 0 where all differ or opposites cancel."""
    length = rows.shape[-1]
    if length < _LONG_SUM or not rows.size:
        return np.zeros_like(rows[..., :0].sum(-1))
    values = np.where(np.isfinite(rows), rows, 0).astype(FLOAT64, copy=False).reshape(-1, length)
    short = values.astype(FLOAT32)  # sorts twice as fast
    bits = short.view(np.int32) if (short == values).all() else values.view(INT64)
    # With the sign as the lowest bit, a sort brings values of one size together.
    keys = np.sort((bits << 1) | (bits < 0)).ravel()
    sizes, negatives = keys >> 1, (keys & 1).cumsum(0)
    is_again = (sizes == np.roll(sizes, 1)) & (sizes != 0)
    is_again[::length] = False
    edges = np.flatnonzero(is_again != np.roll(is_again, -1))
    first, last = edges[::2], edges[1::2]
    counts = last - first + 1
    net = counts - 2 * (negatives[last] - negatives[first] + (keys[first] & 1))
    # Of the ordered pairs among values of one size, those of the same sign less those of opposite signs.
    pairs = np.bincount(first // length, (net * net - counts).astype(FLOAT64), len(bits))
    return np.sqrt(np.maximum(pairs, 0)).reshape(rows.shape[:-1]) / length
