"""Softmax, its relatives, and the classification losses, whose classes lie along axis 1."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opvet.core.data import integers, normal, uniform
from opvet.numerics.allowance import exact
from opvet.numerics.expected import STEADY_SIZE, or_where, unspecified
from opvet.numerics.formats import value_range
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.rows import along_rows, is_stretch, lane_boxes, row_length, row_reduced, row_sum
from opvet.numerics.tiles import Box, Deferred, Rows, by_rows, elementwise, part_of, widened
from opvet.numerics.traced import any_form, jittered, plain, traced
from opvet.operators.base import Array, Case, Data, Draw, Expected, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import checked_axis, require_shape, same_shape_after

_REDUCTIONS = ("none", "sum", "mean")
# Of a probability's quick noise, up to so many roundings beyond 8 are its own. The rest are its row's.
_OWN_ROUNDINGS = 24


def row_axes(case: Case) -> tuple[int, ...]:
    """Before opset 13, the input is flattened from `axis` on."""
    rank = case.input(0).ndim
    axis = checked_axis(case.attrs["axis"], rank)
    return (axis,) if case.opset >= 13 else tuple(range(axis, rank))


def gaps_below_largest(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """`x` less its largest value where that is finite, and the largest value."""
    settings = arithmetic()
    # Kernels fold log2 e into x first, and may take a running or a block's maximum for the row's.
    x = jittered(x, settings.registers)
    largest = row_reduced(np.maximum, x, axes, initial=-np.inf)
    return jittered(x - finite_or_zero(largest), settings.storage), largest


def finite_or_zero(x: Array) -> Array:
    return np.where(np.isfinite(x), x, 0)


def probabilities(gaps: Array, largest: Array, axes: tuple[int, ...]) -> Array:
    # Against a maximum that is stale or fixed, the largest weight is not 1, and so it rounds too.
    shifted = [] if is_stretch() else [lambda: traced(plain(gaps) + np.sin(finite_or_zero(plain(largest))), None)]
    weights = np.exp(any_form(lambda: gaps, *shifted))
    return weights * (1 / row_sum(weights, axes))


def log_of_sum(gaps: Array, axes: tuple[int, ...]) -> Array:
    weights = np.exp(gaps)

    def beyond_one() -> Array:
        """Leaving the largest term's 1 out of the sum keeps the digits of a result near zero."""
        is_one = plain(gaps) == 0
        ones = np.count_nonzero(is_one, axes, keepdims=True)
        return np.log1p(np.where(is_one, 0, weights).sum(axes, keepdims=True) + (ones - 1))

    def of_any_sum() -> Array:
        """A kernel may shift by another amount, or by none, and so round another sum."""
        return np.log(jittered(row_sum(weights, axes), arithmetic().storage))

    return of_any_sum() if is_stretch() else any_form(beyond_one, of_any_sum)


@along_rows(row_axes)
def softmax(case: Case, x: Array) -> Expected:
    axes = row_axes(case)
    gaps, largest = gaps_below_largest(x, axes)
    y, length = plain(probabilities(gaps, largest, axes)), row_length(x, axes)
    roundings = math.sqrt(length)
    result = Expected(y).but(
        quick_noise=lambda: (y * (roundings + 8), max(roundings - _OWN_ROUNDINGS, 0) * _is_last(x, axes)),
        is_steady=lambda: (plain(gaps) == 0) & (np.abs(plain(largest)) < STEADY_SIZE - length),
    )
    return _with_infinite_rows(result, largest, masked=0)


@along_rows(row_axes)
def log_softmax(case: Case, x: Array) -> Expected:
    axes = row_axes(case)
    gaps, largest = gaps_below_largest(x, axes)
    y, roundings = plain(gaps - log_of_sum(gaps, axes)), math.sqrt(row_length(x, axes))

    def quick_noise() -> tuple[Array, Any]:
        """The sum's error is an offset, which is nearly a gain where a row's values are alike."""
        return roundings - 2 * y, roundings / (1 - y.mean(axes, keepdims=True)) if _is_last(x, axes) else 0

    return _with_infinite_rows(Expected(y).but(quick_noise=quick_noise), largest, masked=-np.inf)


def _is_last(x: Array, axes: tuple[int, ...]) -> bool:
    return math.prod(x.shape[axes[-1] + 1 :]) == 1


@by_rows(lambda case: Rows(row_axes(case)[0]))
def hardmax(case: Case, x: Array) -> Tiles:
    axes = row_axes(case)
    rows = x.reshape(*x.shape[: axes[0]], row_length(x, axes), *x.shape[axes[-1] + 1 :])
    is_first = np.zeros(rows.shape, bool)
    if x.size:
        np.put_along_axis(is_first, rows.argmax(axes[0], keepdims=True), True, axes[0])
    spelt = elementwise(lambda _, is_one, is_open: unspecified(is_one.astype(arithmetic().work), is_open))
    yield from spelt(case, is_first.reshape(x.shape), (x != x).any(axes, keepdims=True))


def _with_infinite_rows(result: Expected, largest: Array, *, masked: float) -> Expected:
    # A fully masked row is NaN by the formula and has probability zero in kernels that guard it.
    # Beside +inf, the formula gives zeros and the usual shift by the largest gives NaN.
    return unspecified(or_where(result, largest == -np.inf, masked), largest == np.inf)


def sample_rows(draw: Draw) -> Test:
    shape = draw.shape(1)
    return {"inputs": [shape], "attrs": {"axis": draw.axis(len(shape))}}


def _log_probabilities(x: Array) -> tuple[Array, Array]:
    """And the rows that have none, for lack of a finite largest score."""
    gaps, largest = gaps_below_largest(x, (1,))
    rest = log_of_sum(gaps, (1,))
    return any_form(lambda: gaps - rest, lambda: x - (finite_or_zero(largest) + rest)), ~np.isfinite(largest)


def _loss_of(logarithms: Callable[[Array], tuple[Array, Any]]) -> Callable[..., Tiles]:
    """The scores are widened a few samples at a time, also where one loss sums them all."""

    def tiles(case: Case, x: Array, labels: Array, weights: Array | None = None) -> Tiles:
        lanes, reduction = list(lane_boxes(x.shape, (1,))), case.attrs["reduction"]
        counts = labels[:, None] != case.attrs.get("ignore_index", np.nan)

        def samples(lane: Box, weights: Array | None) -> tuple[Array, Array, Array]:
            """Their losses, their weights, and which are open."""
            scores, is_open = logarithms(traced(widen(x[lane]), arithmetic().passed_through))
            given, is_counted = (part_of(each, lane, x.ndim) for each in (labels[:, None], counts))
            classes = np.clip(widen(given), 0, x.shape[1] - 1).astype(np.intp)
            losses = -np.take_along_axis(scores, classes, 1)
            losses, shares = (losses, 1) if weights is None else (losses * weights[classes], weights[classes])
            is_open = is_counted & (is_open | (classes != given))
            return np.where(is_counted, losses, 0), np.where(is_counted, shares, 0), is_open

        def each_loss(lane: Box, weights: Array | None) -> Expected:
            losses, _, is_open = samples(lane, weights)
            return unspecified(losses[:, 0], is_open[:, 0])

        def one_loss(weights: Array | None) -> Expected:
            parts = zip(*(samples(lane, weights) for lane in lanes), strict=True)
            losses, shares, is_open = (np.concatenate([each.ravel() for each in part]) for part in parts)
            if reduction == "sum":
                return unspecified(losses.sum(), is_open.any())
            weight = np.asarray(shares.sum(), losses.dtype) if weights is None else shares.sum()
            return unspecified(losses.sum() / weight, is_open.any() or weight == 0)

        loss, *others = (y.name for y in case.outputs)
        for lane in lanes if reduction == "none" else ():
            yield {loss: (lane[0], *lane[2:])}, Deferred(widened, lambda *given: [each_loss(*given)], lane, weights)
        if reduction != "none":
            yield {loss: ()}, Deferred(widened, lambda given: [one_loss(given)], weights)
        for name, lane in itertools.product(others, lanes):
            yield {name: lane}, Deferred(widened, lambda part: [unspecified(*logarithms(part))], x[lane])

    return tiles


def _loss_shapes(case: Case, x: Tensor, labels: Tensor, weights: Tensor | None = None) -> list[Shape]:
    require(x.ndim >= 2 and x.shape[1], f"{x.name} must have shape [N, C, ...], with a class or more", "inputs", x.name)
    require_shape(labels, x.shape[:1] + x.shape[2:])
    require_shape(weights, x.shape[1:2])
    return [labels.shape if case.attrs["reduction"] == "none" else (), x.shape]


def _check_labels(case: Case, x: Array | None, labels: Array | None, weights: Array | None = None) -> None:
    if labels is not None:
        classes, name = case.input(0).shape[1], case.input(1).name
        used = labels[labels != case.attrs.get("ignore_index", np.nan)]
        message = f"{name} must be from 0 to {classes - 1}, or ignore_index"
        require(((used >= 0) & (used < classes)).all(), message, "inputs", name)


def _labels(case: Case, labels: Tensor) -> Data:
    low, high = value_range(labels.dtype)
    valid, ignored = integers(0, min(case.input(0).shape[1] - 1, high)), case.attrs.get("ignore_index")
    if ignored is None or not low <= ignored <= high or labels.size == 1:
        return valid
    return valid._replace(special=(ignored,))


def _sample_loss(draw: Draw) -> Test:
    batch, classes, rest = draw.size(1, 17), draw.size(2, 65), draw.shape(0, 2, empty=False, most=16)
    inputs = [[batch, classes, *rest], {"shape": [batch, *rest], "dtype": draw.pick(("int32", "int64"))}, [classes]]
    attrs = {"reduction": draw.pick(_REDUCTIONS), "ignore_index": draw.pick((None, -100, classes))}
    return {"inputs": inputs[: draw.integer(2, 3)], "attrs": attrs}


_DATA: dict[str, Any] = {"input": uniform(-8, 0), "scores": normal(0, 3), "target": _labels, "labels": _labels}
_DATA |= dict.fromkeys(("weight", "weights"), uniform(0.1, 2))
_loss = partial(Operator, shapes=_loss_shapes, check=_check_labels, data=_DATA, choices={"reduction": _REDUCTIONS})
row_shape = same_shape_after(row_axes)
_of_logits = partial(Operator, shapes=row_shape, sound_in_float32=True, data={"*": normal(0, 3)}, sample=sample_rows)

OPERATORS = [
    _of_logits("Softmax", softmax),
    _of_logits("LogSoftmax", log_softmax),
    Operator("Hardmax", hardmax, exact, jumps=True, shapes=row_shape, sample=sample_rows),
    _loss("NegativeLogLikelihoodLoss", _loss_of(lambda x: (x, False)), sample=_sample_loss),
    _loss("SoftmaxCrossEntropyLoss", _loss_of(_log_probabilities), sample=_sample_loss),
]
