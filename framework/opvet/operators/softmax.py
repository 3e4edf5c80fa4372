"""Softmax and its relatives."""

import math
from typing import Any

import numpy as np

from opvet.core.case import Case, Tensor
from opvet.core.data import normal
from opvet.core.draw import Draw
from opvet.core.operator import Operator
from opvet.numerics.allowance import exact, rounded
from opvet.numerics.approx import Approx, Operand, any_of, approx, between, either, function, unspecified
from opvet.numerics.formats import Array, Shape, float_format, round_to
from opvet.numerics.precision import arithmetic
from opvet.numerics.sums import total
from opvet.numerics.tiles import tiled
from opvet.operators.common import checked_axis

# Roundings within limits eᵢ scatter by under half of √Σeᵢ², so this multiple of it is four deviations.
_SCATTER = 2


def row_axes(case: Case) -> tuple[int, ...]:
    """Before opset 13, the input is flattened from `axis` on."""
    rank = case.input(0).ndim
    axis = checked_axis(case.attrs["axis"], rank)
    return (axis,) if case.opset >= 13 else tuple(range(axis, rank))


def _as_one_axis(x: Array, axes: tuple[int, ...]) -> Array:
    return x.reshape(*x.shape[: axes[0]], math.prod(x.shape[axis] for axis in axes), *x.shape[axes[-1] + 1 :])


def shifted(logits: Operand, axes: tuple[int, ...]) -> Approx:
    """The logits less their largest. Some kernels subtract the log-sum-exp instead, which is rounded."""
    largest = approx(logits).value.max(axes, keepdims=True, initial=-np.inf)
    return logits - Approx(largest, np.abs(largest) * arithmetic().unit)


def _weights_and_sum(gaps: Approx, in_registers: Approx, axes: tuple[int, ...]) -> tuple[Approx, Approx]:
    """`in_registers` is the exponential of the gaps, with nothing stored."""
    sums = total(in_registers, axes, keepdims=True)
    # Positive terms never cancel, so their error has no heavy tail: three of its noise are nine deviations.
    sums = Approx(sums.value, sums.bound + 3 * sums.noise)
    if not arithmetic().stores:
        return in_registers, sums

    def add_up(terms: Array) -> Array:
        return np.asarray(terms.sum(axes, keepdims=True))

    # A kernel stores a whole row's gaps, or its weights, or both, and so their roundings mostly cancel in the
    # sum. The scatter is for the few that go otherwise, as in a loop's tail.
    weights, storage = function(np.exp, gaps.stored()).stored(), arithmetic().storage
    of_stored_gaps = np.exp(round_to(gaps.value, storage))
    ways = (weights.value, of_stored_gaps, round_to(weights.value, storage), round_to(of_stored_gaps, storage))
    drifts = np.array([add_up(way) for way in ways]) - sums.value
    scatter = _SCATTER * np.sqrt(add_up(np.nan_to_num(weights.bound) ** 2))
    below, above = (add_up(np.nan_to_num(side)) for side in weights.sides(weights.bound))
    below, above = np.fmin(below, scatter - drifts.min(0)), np.fmin(above, scatter + drifts.max(0))
    return weights, between(sums.value, sums.bound + below, sums.bound + above).stored()


def _stored_online(in_registers: Approx, x: Array, axes: tuple[int, ...]) -> Approx:
    """An online kernel stores weights against the largest logit so far, so before the row's they may round any way."""
    so_far = np.maximum.accumulate(_as_one_axis(x, axes), axes[0]).reshape(x.shape)
    is_early = so_far < x.max(axes, keepdims=True, initial=-np.inf)
    form = float_format(arithmetic().storage)
    rounding = np.where(is_early, np.fmax(in_registers.value, form.smallest_normal) * form.unit, 0)
    return in_registers.loosened(rounding)


@tiled(lambda case: row_axes(case)[0])
def softmax(case: Case, x: Array) -> Approx:
    axes = row_axes(case)
    gaps = shifted(x, axes)
    in_registers = function(np.exp, gaps)
    weights, sums = _weights_and_sum(gaps, in_registers, axes)
    if arithmetic().stores:
        weights = any_of(weights, _stored_online(in_registers, x, axes))
    return _with_infinite_rows(weights * (1 / sums).stored(), x, axes, masked=0)


@tiled(lambda case: row_axes(case)[0])
def log_softmax(case: Case, x: Array) -> Approx:
    axes = row_axes(case)
    gaps = shifted(x, axes)
    normaliser = function(np.log, _weights_and_sum(gaps, function(np.exp, gaps), axes)[1]).stored()
    return _with_infinite_rows(gaps.stored() - normaliser, x, axes, masked=-np.inf)


@tiled(lambda case: row_axes(case)[0])
def hardmax(case: Case, x: Array) -> Approx:
    axes = row_axes(case)
    rows = _as_one_axis(x, axes)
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
