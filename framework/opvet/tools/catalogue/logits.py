"""Softmax by blocks, LogSoftmax, log-sum-exp and the losses."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.core.case import Case
from opvet.numerics.formats import Array
from opvet.operators.reduction import reduced_axes
from opvet.operators.softmax import row_axes
from opvet.tools.catalogue.kernel import (
    FLOATS,
    HALVES,
    ODD_ROWS,
    OF_A_ROW,
    Keep,
    Kernel,
    along,
    as_rows,
    both_ways,
    in_blocks,
    in_registers_only,
    running_sum,
    stored,
    tree_sum,
    without_tail,
)

_BLOCK = 16
# From rows, to what was subtracted from each and the sum of exp of the rest.
Totals = Callable[[Keep, Array], tuple[Array, Array]]


def _two_passes(keep: Keep, rows: Array, add_up: Callable[[Array], Array] = tree_sum) -> tuple[Array, Array]:
    largest = rows.max(-1, keepdims=True)
    return largest, keep(add_up(keep(np.exp(keep(rows - largest))))[:, None])


def _by_block(rows: Array) -> tuple[Array, Array]:
    """Each block's largest value, and its weights against that."""
    blocks = in_blocks(rows, _BLOCK, -np.inf)
    peaks = np.maximum(blocks.max(-1, keepdims=True), np.finfo(rows.dtype).min)
    return peaks, np.exp(blocks - peaks)


def _merged_blocks(keep: Keep, rows: Array, *, rescales: bool = True) -> tuple[Array, Array]:
    peaks, weights = _by_block(rows)
    largest = peaks.max(1)
    # Without its rescaling, a running sum keeps each block against the largest value up to there.
    against = largest if rescales else np.maximum.accumulate(peaks[..., 0], 1)
    return largest, running_sum(weights.sum(-1) * np.exp(peaks[..., 0] - against))[:, None]


def _unshifted(keep: Keep, rows: Array) -> tuple[Array, Array]:
    return np.zeros_like(rows[:, :1]), tree_sum(np.exp(rows))[:, None]


def _stored_by_block(case: Case, x: Array) -> Array:
    """The output first holds the weights against each block's largest value, and is then corrected."""

    def of_rows(rows: Array) -> Array:
        (peaks, weights), (largest, total) = _by_block(rows), _merged_blocks(np.asarray, rows)
        shares = stored(case, weights) * (np.exp(peaks - largest[..., None]) / total[..., None])
        return shares.reshape(len(rows), -1)[:, : rows.shape[-1]]

    return along(row_axes(case), x, of_rows)


def _loss(case: Case, keep: Keep, logs: Array, labels: Array, weights: Array | None, *, counts_all: bool) -> Array:
    is_counted = labels != case.attrs.get("ignore_index", np.nan)
    classes = np.where(is_counted, labels, 0)
    shares = (is_counted if weights is None else is_counted * weights[classes]).astype(logs.dtype)
    losses = np.where(is_counted, -keep(np.take_along_axis(logs, classes[:, None], 1)[:, 0]) * shares, 0)
    if case.attrs["reduction"] == "none":
        return losses
    total = running_sum(keep(losses).ravel())
    if case.attrs["reduction"] == "sum":
        return total
    return keep(total) / (labels.size if counts_all else keep(running_sum(shares.ravel())))


def _of_logits(
    case: Case, keep: Keep, x: Array, *others: Any, totals: Totals = _two_passes, counts_all: bool = False
) -> Array:
    def logs(rows: Array) -> Array:
        shift, total = totals(keep, rows)
        return np.exp(rows - shift) / total if case.op == "Softmax" else keep(rows - shift) - keep(np.log(total))

    given: list[Any] = [*others, None, None]
    first, second = given[:2]
    if case.op == "ReduceLogSumExp":
        shift, total = totals(keep, as_rows(x, tuple(sorted(reduced_axes(case, x.ndim, first)))))
        return shift + keep(np.log(total))
    if case.op.endswith("Softmax"):
        return along(row_axes(case), x, logs)
    x = along((1,), x, logs) if case.op == "SoftmaxCrossEntropyLoss" else x
    return _loss(case, keep, x, first, second, counts_all=counts_all)


def _log_of_softmax(case: Case, x: Array) -> Array:
    return np.log(_of_logits(case._replace(op="Softmax"), np.asarray, x))


def _with(totals: Totals) -> Callable[..., Array]:
    return in_registers_only(_of_logits, totals=totals)


_LOGS = ("LogSoftmax", "ReduceLogSumExp", "SoftmaxCrossEntropyLoss")
_LOSSES = ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
_LARGE = {"normal": [0, 100]}
_ROW = (*OF_A_ROW, "offset")

KERNELS = [
    *both_ways("formula", (*_LOGS, _LOSSES[0]), _of_logits),
    Kernel("blocks merged", ("Softmax", *_LOGS), FLOATS, _with(_merged_blocks)),
    Kernel("softmax stored against a block's maximum", ("Softmax",), FLOATS, _stored_by_block),
    Kernel(
        "online sum never rescaled",
        ("Softmax", *_LOGS),
        FLOATS,
        _with(lambda keep, rows: _merged_blocks(keep, rows, rescales=False)),
        f"rows of more than {_BLOCK} values",
        _ROW,
    ),
    Kernel(
        "no max subtraction",
        _LOGS,
        ("float32", *HALVES),
        _with(_unshifted),
        "large logits, such as {normal: [0, 100]}",
        ("nan", "overflow", *_ROW),
        _LARGE,
    ),
    Kernel(
        "sum leaves out the last values",
        _LOGS,
        FLOATS,
        _with(lambda keep, rows: _two_passes(keep, rows, lambda weights: tree_sum(without_tail(weights)))),
        ODD_ROWS,
        (*_ROW, "missing-terms"),
    ),
    Kernel(
        "logarithm of a softmax that underflows",
        _LOGS[:1],
        ("float32", *HALVES),
        _log_of_softmax,
        "logits far apart, such as {normal: [0, 100]}",
        ("overflow",),
        _LARGE,
    ),
    Kernel(
        "mean over all labels",
        _LOSSES,
        FLOATS,
        in_registers_only(_of_logits, counts_all=True),
        "reduction: mean, with weights or ignored labels",
        ("gain", "single-element", "ignored-attribute"),
    ),
]
