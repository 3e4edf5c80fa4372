"""Reductions, softmax and normalisation: operators that work on one row at a time."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.core.case import Case
from opvet.numerics.formats import FLOAT32, Array
from opvet.operators.reduction import reduced_axes
from opvet.operators.softmax import row_axes
from opvet.tools.catalogue.kernel import (
    FLOATS,
    HALVES,
    LONG_ROWS,
    ODD_ROWS,
    OF_A_ROW,
    SUMS_IN_16_BITS,
    Kernel,
    along,
    as_rows,
    in_blocks,
    lane_sum,
    narrow_sum,
    running_sum,
    stored,
    tree_sum,
    without_tail,
)

RowFunction = Callable[[Case, Array], Any]


def _reduction(add_up: RowFunction, count: Callable[[int], int] = int) -> Callable[..., Array]:
    def compute(case: Case, x: Array, given: Array | None = None) -> Array:
        rows = as_rows(x, tuple(sorted(reduced_axes(case, x.ndim, given))))
        return add_up(case, rows) / count(rows.shape[-1]) if case.op == "ReduceMean" else add_up(case, rows)

    return compute


def _reduction_without_tail(case: Case, x: Array, given: Array | None = None) -> Array:
    x = x.copy()
    for axis in sorted(reduced_axes(case, x.ndim, given))[-1:]:
        np.moveaxis(x, axis, 0)[x.shape[axis] // 4 * 4 if x.shape[axis] > 4 else 4 :] = 0
    return _reduction(lambda case, rows: tree_sum(rows))(case, x, given)


def _softmax(normalise: RowFunction) -> Callable[..., Array]:
    return lambda case, x: along(row_axes(case), x, lambda rows: normalise(case, rows))


def _weights(rows: Array) -> Array:
    return np.exp(rows - rows.max(-1, keepdims=True))


def _normalised(weights: Array, add_up: Callable[[Array], Array] = tree_sum) -> Array:
    return weights / add_up(weights)[:, None]


def _online(case: Case, rows: Array) -> Array:
    """One pass over blocks, rescaling the sum whenever the largest value grows."""
    largest, total = np.full(len(rows), np.finfo(rows.dtype).min), np.zeros(len(rows), rows.dtype)
    for block in in_blocks(rows, max(4, rows.shape[-1] // 64), -np.inf).swapaxes(0, 1):
        grown = np.maximum(largest, block.max(-1))
        total = total * np.exp(largest - grown) + np.exp(block - grown[:, None]).sum(-1)
        largest = grown
    return np.exp(rows - largest[:, None]) * (1 / total)[:, None]


def _base_two(case: Case, rows: Array) -> Array:
    return _normalised(stored(case, np.exp2((rows - rows.max(-1, keepdims=True)) * math.log2(math.e))), running_sum)


def _stored_between_steps(case: Case, rows: Array) -> Array:
    weights = stored(case, np.exp(stored(case, rows - rows.max(-1, keepdims=True))))
    sums = tree_sum(weights)
    # A sum too large for the type would give a row of zeros, so that one stays in its register.
    return weights / np.where(np.isinf(stored(case, sums)), sums, stored(case, sums))[:, None]


def _stored_reciprocal(case: Case, rows: Array) -> Array:
    weights = _weights(rows)
    return stored(case, weights) * stored(case, 1 / tree_sum(weights))[:, None]


def _as_onnx_defines(case: Case, x: Array, scale: Array, bias: Array | None = None) -> Array:
    """The statistics in float32, and the scale and the bias in the tensors' own type."""
    scaled = stored(case, stored(case, _layer_norm(_two_pass)(case, x, np.ones((), x.dtype))) * scale)
    return scaled if bias is None else scaled + bias


def _layer_norm(
    statistics: Callable[[Case, Array, float], tuple[Array, Array]], *, adds_bias: bool = True
) -> Callable[..., Array]:
    """`statistics` gives each row's mean and standard deviation."""

    def compute(case: Case, x: Array, scale: Array, bias: Array | None = None) -> Array:
        rows = as_rows(x, tuple(range(case.attrs["axis"] % x.ndim, x.ndim)))
        mean, deviation = statistics(case, rows, case.attrs["epsilon"])
        y = ((rows - mean[:, None]) / deviation[:, None]).reshape(x.shape) * scale
        return y + bias if bias is not None and adds_bias else y

    return compute


def _moments(rows: Array, add_up: Callable[[Array], Array] = running_sum) -> tuple[Array, Array]:
    mean = add_up(rows) / rows.shape[-1]
    return mean, add_up(np.square(rows - mean[:, None])) / rows.shape[-1]


def _rooted(moments: tuple[Array, Array], epsilon: float, correction: float = 1) -> tuple[Array, Array]:
    return moments[0], np.sqrt(moments[1] * correction + epsilon)


def _two_pass(case: Case, rows: Array, epsilon: float) -> tuple[Array, Array]:
    return _rooted(_moments(rows), epsilon)


def _welford(case: Case, rows: Array, epsilon: float) -> tuple[Array, Array]:
    """One value at a time, or a long row in 256 blocks that are merged the same way."""
    mean, squares, count = np.zeros(len(rows), rows.dtype), np.zeros(len(rows), rows.dtype), 0
    for block in np.array_split(rows, min(rows.shape[-1], 256), -1):
        size, (own_mean, own_variance) = block.shape[-1], _moments(block)
        step, count = own_mean - mean, count + size
        mean = mean + step * size / count
        squares = squares + (own_variance + step * (own_mean - mean)) * size
    return _rooted((mean, squares / count), epsilon)


def _one_pass(case: Case, rows: Array, epsilon: float) -> tuple[Array, Array]:
    mean = rows.mean(-1)
    return _rooted((mean, np.maximum(np.square(rows).mean(-1) - mean * mean, 0)), epsilon)


_SUMS, _SOFTMAX, _NORM = ("ReduceSum", "ReduceMean"), ("Softmax",), ("LayerNormalization",)

KERNELS = [
    Kernel("sequential sum", _SUMS, FLOATS, _reduction(lambda case, rows: running_sum(rows))),
    Kernel("pairwise sum", _SUMS, FLOATS, _reduction(lambda case, rows: tree_sum(rows))),
    Kernel("sum in vector lanes", _SUMS, FLOATS, _reduction(lambda case, rows: lane_sum(rows))),
    Kernel("integer sum", _SUMS[:1], ("int32", "int64"), _reduction(lambda case, rows: rows.sum(-1))),
    Kernel("three-pass softmax", _SOFTMAX, FLOATS, _softmax(lambda case, rows: _normalised(_weights(rows)))),
    Kernel("online softmax", _SOFTMAX, FLOATS, _softmax(_online)),
    Kernel("softmax through exp2", _SOFTMAX, FLOATS, _softmax(_base_two)),
    Kernel("two-pass variance", _NORM, FLOATS, _layer_norm(_two_pass)),
    Kernel("softmax stored between steps", _SOFTMAX, FLOATS, _softmax(_stored_between_steps)),
    Kernel("softmax with a stored reciprocal", _SOFTMAX, FLOATS, _softmax(_stored_reciprocal)),
    Kernel("normalisation stored between steps", _NORM, FLOATS, _as_onnx_defines),
    Kernel("Welford", _NORM, FLOATS, _layer_norm(_welford)),
    Kernel(
        "16-bit running sum",
        _SUMS,
        HALVES,
        _reduction(lambda case, rows: narrow_sum(case)(rows)),
        LONG_ROWS,
        SUMS_IN_16_BITS,
    ),
    Kernel(
        "integers summed in float32",
        _SUMS[:1],
        ("int32", "int64"),
        _reduction(lambda case, rows: rows.astype(FLOAT32).sum(-1)),
        "integers whose sums pass 2^24",
        ("integers-through-float32",),
    ),
    Kernel(
        "int64 summed in 32 bits",
        _SUMS[:1],
        ("int64",),
        _reduction(lambda case, rows: rows.sum(-1).astype(np.int32)),
        "integers whose sums pass 2^31",
        ("wrap",),
    ),
    Kernel("last values left out", _SUMS, FLOATS, _reduction_without_tail, ODD_ROWS, ("missing-terms",)),
    Kernel(
        "mean divides by the padded length",
        _SUMS[1:],
        FLOATS,
        _reduction(lambda case, rows: tree_sum(rows), lambda n: -(-n // 8) * 8),
        "a short row whose length is not a multiple of 8",
        ("gain",),
    ),
    Kernel(
        "softmax without max subtraction",
        _SOFTMAX,
        FLOATS,
        _softmax(lambda case, rows: _normalised(np.exp(rows))),
        "large logits, such as {normal: [1000, 3]}",
        ("nan", "overflow", "zero", *OF_A_ROW),
        {"normal": [0, 100]},
    ),
    Kernel(
        "softmax sum in 16 bits",
        _SOFTMAX,
        HALVES,
        _softmax(lambda case, rows: _normalised(_weights(rows), narrow_sum(case))),
        LONG_ROWS,
        OF_A_ROW,
    ),
    Kernel(
        "softmax sum leaves out the last values",
        _SOFTMAX,
        FLOATS,
        _softmax(lambda case, rows: _normalised(_weights(rows), lambda w: tree_sum(without_tail(w)))),
        ODD_ROWS,
        OF_A_ROW,
    ),
    Kernel(
        "variance as E[x²] − E[x]²",
        _NORM,
        ("float32",),
        _layer_norm(_one_pass),
        "short rows with a large mean, such as {normal: [3000, 1]}",
        OF_A_ROW,
        {"normal": [3000, 1]},
    ),
    Kernel(
        "variance divided by n − 1",
        _NORM,
        FLOATS,
        _layer_norm(lambda case, rows, eps: _rooted(_moments(rows), eps, 1 + 1 / max(rows.shape[-1] - 1, 1))),
        "short rows",
        OF_A_ROW,
    ),
    Kernel(
        "epsilon outside the root",
        _NORM,
        FLOATS,
        _layer_norm(lambda case, rows, eps: (rows.mean(-1), rows.std(-1) + eps)),
        "a variance near epsilon, such as {normal: [0, 0.003]}",
        (*OF_A_ROW, "ignored-attribute"),
        {"normal": [0, 0.003]},
    ),
    Kernel(
        "statistics in 16 bits",
        _NORM,
        HALVES,
        _layer_norm(lambda case, rows, eps: _rooted(_moments(rows, narrow_sum(case)), eps)),
        LONG_ROWS,
        OF_A_ROW,
    ),
    Kernel(
        "normalisation ignores its bias",
        _NORM,
        FLOATS,
        _layer_norm(_two_pass, adds_bias=False),
        "the input B",
        ("ignored-input",),
    ),
]
