"""How far the terms of a sum round alike, so that their errors add up instead of cancelling. Rows are the last axis."""

from typing import Any

import numpy as np

from opvet.core.dtypes import FLOAT64, Array

# Below this length, errors that grow with the length are smaller than those that grow with its root.
_LONG_SUM = 128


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
    ordered = np.take_along_axis(rows, np.argsort(np.abs(rows).astype(FLOAT64)), -1)
    signs = np.nan_to_num(np.sign(ordered)).astype(np.int64)
    is_new = np.diff(np.abs(ordered), prepend=np.nan) != 0
    before = np.cumsum(signs, -1) - signs
    run_start = np.maximum.accumulate(np.where(is_new, np.arange(length), 0), -1)
    # Each value paired with the earlier ones of its size: +1 for the same sign and −1 for the opposite.
    pairs = (signs * (before - np.take_along_axis(before, run_start, -1))).sum(-1)
    return np.sqrt(2 * np.maximum(pairs, 0)) / length
