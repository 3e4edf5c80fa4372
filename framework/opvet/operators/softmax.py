"""Softmax and its relatives."""

import math
from typing import Any

import numpy as np

from opvet.core.allowance import exact, rounded
from opvet.core.approx import Approx, Operand, approx, either, function, unspecified
from opvet.core.case import Case, Tensor
from opvet.core.data import normal
from opvet.core.draw import Draw
from opvet.core.dtypes import Array, Shape
from opvet.core.operator import Operator
from opvet.core.precision import arithmetic
from opvet.core.sums import total
from opvet.core.tiles import tiled
from opvet.operators.common import checked_axis


def row_axes(case: Case) -> tuple[int, ...]:
    """Before opset 13, the input is flattened from `axis` on."""
    rank = case.input(0).ndim
    axis = checked_axis(case.attrs["axis"], rank)
    return (axis,) if case.opset >= 13 else tuple(range(axis, rank))


def shifted(logits: Operand, axes: tuple[int, ...]) -> Approx:
    """The logits less their largest. Some kernels subtract the log-sum-exp instead, which is rounded."""
    largest = approx(logits).value.max(axes, keepdims=True, initial=-np.inf)
    return (logits - Approx(largest, np.abs(largest) * arithmetic().unit)).stored()


def probabilities(logits: Operand, axes: tuple[int, ...]) -> Approx:
    weights = function(np.exp, shifted(logits, axes)).stored()
    sums = total(weights, axes, keepdims=True)
    # Positive terms never cancel, so their error has no heavy tail: three of its noise are nine deviations.
    return weights / Approx(sums.value, sums.bound + 3 * sums.noise).stored()


@tiled(lambda case: row_axes(case)[0])
def softmax(case: Case, x: Array) -> Approx:
    axes = row_axes(case)
    return _with_infinite_rows(probabilities(x, axes), x, axes, masked=0)


@tiled(lambda case: row_axes(case)[0])
def log_softmax(case: Case, x: Array) -> Approx:
    axes = row_axes(case)
    gaps = shifted(x, axes)
    weights = function(np.exp, gaps).stored()
    normaliser = function(np.log, total(weights, axes, keepdims=True).stored()).stored()
    return _with_infinite_rows(gaps - normaliser, x, axes, masked=-np.inf)


@tiled(lambda case: row_axes(case)[0])
def hardmax(case: Case, x: Array) -> Approx:
    axes = row_axes(case)
    rows = x.reshape(*x.shape[: axes[0]], math.prod(x.shape[axis] for axis in axes), *x.shape[axes[-1] + 1 :])
    result = np.zeros_like(rows)
    if x.size:
        np.put_along_axis(result, rows.argmax(axes[0], keepdims=True), 1, axes[0])
    return unspecified(result.reshape(x.shape), np.isnan(x).any(axes, keepdims=True))


def _with_infinite_rows(result: Approx, x: Array, axes: tuple[int, ...], *, masked: float) -> Approx:
    largest = x.max(axes, keepdims=True, initial=-np.inf)
    if np.isinf(largest).any():
        # A fully masked row is NaN by the formula and has probability zero in kernels that guard it.
        result = either(result, np.where(largest == -np.inf, masked, result.value))
        # Beside +inf, the formula gives zeros and the usual shift by the largest gives NaN.
        result = unspecified(result, largest == np.inf)
    return result


def row_shape(case: Case, x: Tensor) -> Shape:
    row_axes(case)
    return x.shape


def sample_rows(draw: Draw) -> dict[str, Any]:
    shape = draw.shape(1)
    return {"inputs": [shape], "attrs": {"axis": draw.axis(len(shape))}}


OPERATORS = [
    Operator("Softmax", softmax, rounded, shapes=row_shape, data={"*": normal(0, 3)}, sample=sample_rows),
    Operator("LogSoftmax", log_softmax, rounded, shapes=row_shape, data={"*": normal(0, 3)}, sample=sample_rows),
    Operator("Hardmax", hardmax, exact, shapes=row_shape, sample=sample_rows),
]
