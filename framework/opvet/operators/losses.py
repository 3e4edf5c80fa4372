"""Classification losses. The classes lie along axis 1."""

from functools import partial
from typing import Any

import numpy as np

from opvet.core.data import integers, normal, uniform
from opvet.numerics.expected import unspecified
from opvet.numerics.formats import value_range
from opvet.numerics.traced import any_form
from opvet.operators.base import Array, Case, Data, Draw, Expected, Operator, Shape, Tensor, Test, require
from opvet.operators.common import require_shape
from opvet.operators.softmax import gaps_below_largest, log_of_sum

_REDUCTIONS = ("none", "sum", "mean")


def negative_log_likelihood(case: Case, x: Array, labels: Array, weights: Array | None = None) -> Expected:
    counts = labels != case.attrs.get("ignore_index", np.nan)
    classes = np.clip(labels, 0, x.shape[1] - 1).astype(np.intp)
    losses = -np.take_along_axis(x, classes[:, None], 1)[:, 0]
    losses = np.where(counts, losses if weights is None else losses * weights[classes], 0)
    is_invalid = counts & (classes != labels)
    if case.attrs["reduction"] == "none":
        return unspecified(losses, is_invalid)
    if case.attrs["reduction"] == "sum":
        return unspecified(losses.sum(), is_invalid.any())
    weight = np.asarray(counts.sum(), x.dtype) if weights is None else np.where(counts, weights[classes], 0).sum()
    return unspecified(losses.sum() / weight, is_invalid.any() or weight == 0)


def softmax_cross_entropy(case: Case, x: Array, labels: Array, weights: Array | None = None) -> tuple[Expected, ...]:
    gaps, largest = gaps_below_largest(x, (1,))
    rest = log_of_sum(gaps, (1,))
    log_probabilities = any_form(lambda: gaps - rest, lambda: x - (largest + rest))
    loss = negative_log_likelihood(case, log_probabilities, labels, weights)
    # A row with no finite largest score has no probabilities.
    is_open = ~np.isfinite(x.max(1, keepdims=True))
    is_loss_open = is_open[:, 0] & (labels != case.attrs.get("ignore_index", np.nan))
    loss = unspecified(loss, is_loss_open if case.attrs["reduction"] == "none" else is_loss_open.any())
    return loss, unspecified(log_probabilities, is_open)


def _shapes(case: Case, x: Tensor, labels: Tensor, weights: Tensor | None = None) -> list[Shape]:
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


def _sample(draw: Draw) -> Test:
    batch, classes, rest = draw.size(1, 17), draw.size(2, 65), draw.shape(0, 2, empty=False, most=16)
    inputs = [[batch, classes, *rest], {"shape": [batch, *rest], "dtype": draw.pick(("int32", "int64"))}, [classes]]
    attrs = {"reduction": draw.pick(_REDUCTIONS), "ignore_index": draw.pick((None, -100, classes))}
    return {"inputs": inputs[: draw.integer(2, 3)], "attrs": attrs}


_DATA: dict[str, Any] = {"input": uniform(-8, 0), "scores": normal(0, 3), "target": _labels, "labels": _labels}
_DATA |= dict.fromkeys(("weight", "weights"), uniform(0.1, 2))
_loss = partial(Operator, shapes=_shapes, check=_check_labels, data=_DATA, choices={"reduction": _REDUCTIONS})

OPERATORS = [
    _loss("NegativeLogLikelihoodLoss", negative_log_likelihood, sample=_sample),
    _loss("SoftmaxCrossEntropyLoss", softmax_cross_entropy, sample=_sample),
]
