"""Softmax and its relatives."""

import math

import numpy as np

from opvet.core.data import normal
from opvet.numerics.allowance import exact
from opvet.numerics.expected import or_where, screened, unspecified
from opvet.numerics.precision import arithmetic
from opvet.numerics.tiles import tiled
from opvet.numerics.traced import any_form, jittered, plain, traced
from opvet.operators.base import Array, Case, Draw, Expected, Operator, Test
from opvet.operators.common import checked_axis, same_shape_after, sum_roundings


def row_axes(case: Case) -> tuple[int, ...]:
    """Before opset 13, the input is flattened from `axis` on."""
    rank = case.input(0).ndim
    axis = checked_axis(case.attrs["axis"], rank)
    return (axis,) if case.opset >= 13 else tuple(range(axis, rank))


def gaps_below_largest(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """`x` less its largest value where that is finite, and that value."""
    settings = arithmetic()
    # Kernels fold log2 e into x first, and may take a running or a block's maximum for the row's.
    x = jittered(x, settings.registers)
    largest = x.max(axes, keepdims=True, initial=-np.inf)
    largest = np.where(np.isfinite(largest), largest, 0)
    return jittered(x - largest, settings.storage), largest


def probabilities(x: Array, axes: tuple[int, ...]) -> Array:
    gaps, largest = gaps_below_largest(x, axes)
    # Against a maximum that is stale or fixed, the largest weight is not 1, and so it rounds too.
    weights = np.exp(any_form(lambda: gaps, lambda: traced(plain(gaps) + np.sin(plain(largest)), None)))
    return weights * (1 / weights.sum(axes, keepdims=True))


def log_of_sum(gaps: Array, axes: tuple[int, ...]) -> Array:
    weights = np.exp(gaps)

    def beyond_one() -> Array:
        """Leaving the largest term's 1 out of the sum keeps the digits of a result near zero."""
        is_one = plain(gaps) == 0
        ones = np.count_nonzero(is_one, axes, keepdims=True)
        return np.log1p(np.where(is_one, 0, weights).sum(axes, keepdims=True) + (ones - 1))

    # A kernel may shift by another amount, or by none, and so round another sum.
    return any_form(beyond_one, lambda: np.log(jittered(weights.sum(axes, keepdims=True), arithmetic().storage)))


@tiled(lambda case: row_axes(case)[0])
def softmax(case: Case, x: Array) -> Expected:
    axes = row_axes(case)
    y = plain(probabilities(x, axes))
    return _with_infinite_rows(screened(y, lambda: y * (sum_roundings(x, axes) + 8)), plain(x), axes, masked=0)


@tiled(lambda case: row_axes(case)[0])
def log_softmax(case: Case, x: Array) -> Expected:
    axes = row_axes(case)
    gaps, _ = gaps_below_largest(x, axes)
    y = plain(gaps - log_of_sum(gaps, axes))
    return _with_infinite_rows(screened(y, lambda: sum_roundings(x, axes) - y), plain(x), axes, masked=-np.inf)


@tiled(lambda case: row_axes(case)[0])
def hardmax(case: Case, x: Array) -> Expected:
    axes = row_axes(case)
    rows = x.reshape(*x.shape[: axes[0]], math.prod(x.shape[axis] for axis in axes), *x.shape[axes[-1] + 1 :])
    result = np.zeros_like(rows)
    if x.size:
        np.put_along_axis(result, rows.argmax(axes[0], keepdims=True), 1, axes[0])
    return unspecified(result.reshape(x.shape), np.isnan(x).any(axes, keepdims=True))


def _with_infinite_rows(result: Expected, x: Array, axes: tuple[int, ...], *, masked: float) -> Expected:
    largest = x.max(axes, keepdims=True, initial=-np.inf)
    # A fully masked row is NaN by the formula and has probability zero in kernels that guard it.
    # Beside +inf, the formula gives zeros and the usual shift by the largest gives NaN.
    return unspecified(or_where(result, largest == -np.inf, masked), largest == np.inf)


def sample_rows(draw: Draw) -> Test:
    shape = draw.shape(1)
    return {"inputs": [shape], "attrs": {"axis": draw.axis(len(shape))}}


row_shape = same_shape_after(row_axes)

OPERATORS = [
    Operator("Softmax", softmax, shapes=row_shape, data={"*": normal(0, 3)}, sample=sample_rows),
    Operator("LogSoftmax", log_softmax, shapes=row_shape, data={"*": normal(0, 3)}, sample=sample_rows),
    Operator("Hardmax", hardmax, exact, jumps=True, shapes=row_shape, sample=sample_rows),
]
