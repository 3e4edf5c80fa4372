"""The normalisations other than LayerNormalization."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.core.case import Case
from opvet.numerics.formats import Array
from opvet.tools.catalogue.kernel import (
    FLOATS,
    HALVES,
    LONG_ROWS,
    ODD_ROWS,
    OF_A_ROW,
    Keep,
    Kernel,
    along,
    both_ways,
    in_registers_only,
    lane_sum,
    narrow_sum,
    running_sum,
    stored,
    unrounded,
    without_tail,
)

_CENTRED = ("InstanceNormalization", "GroupNormalization", "BatchNormalization")
_RMS = ("RMSNormalization",)
_SCALED = (*_RMS, *_CENTRED)


def _by_rows(case: Case, x: Array, of_rows: Callable[[Array], Array]) -> Array:
    """Each row holds the values that share their statistics."""
    if case.op == "RMSNormalization":
        return along(tuple(range(case.attrs["axis"] % x.ndim, x.ndim)), x, of_rows)
    if case.op == "BatchNormalization":
        return along(tuple(axis for axis in range(x.ndim) if axis != 1), x, of_rows)
    if case.op == "MeanVarianceNormalization":
        return along(tuple(sorted(axis % x.ndim for axis in case.attrs["axes"] or range(x.ndim))), x, of_rows)
    return of_rows(x.reshape(len(x) * case.attrs.get("num_groups", x.shape[1]), -1)).reshape(x.shape)


def _per_channel(x: Array, parameter: Array) -> Array:
    """Before opset 21, a group has one scale."""
    channels = x.shape[1] if x.ndim > 1 else 1
    return np.repeat(parameter, channels // len(parameter)).reshape(-1, *[1] * (x.ndim - 2))


def _normalised(
    case: Case,
    keep: Keep,
    x: Array,
    *parameters: Array,
    add_up: Callable[[Array], Array] = lane_sum,
    count: Callable[[int], int] = int,
    root: Callable[[Array, float], Array] | None = None,
    is_one_pass: bool = False,
    is_folded: bool = False,
) -> Array | None:
    # A stash type keeps the statistics out of 16 bits, and may ask for more than the registers hold.
    if case.attrs.get("stash_type", 1) != 1:
        return None
    held = unrounded if "stash_type" in case.attrs else keep
    epsilon, is_centred = case.attrs["epsilon"], case.op in _CENTRED

    def centre(rows: Array) -> Array:
        return held(add_up(rows) / rows.shape[-1])[:, None] * is_centred

    def variance(rows: Array) -> Array:
        squares = np.square(rows if is_one_pass else held(rows - centre(rows)))
        mean_square = held(add_up(squares) / count(rows.shape[-1]))[:, None]
        return np.maximum(mean_square - centre(rows) ** 2, 0) if is_one_pass else mean_square

    def spread(statistic: Callable[[Array], Array]) -> Array:
        return _by_rows(case, x, lambda rows: np.broadcast_to(statistic(rows), rows.shape))

    scale, bias, *given = (
        [_per_channel(x, each) for each in parameters] if is_centred else [*parameters, x.dtype.type(0)]
    )
    mean, square = given if given and not case.attrs.get("training_mode") else (spread(centre), spread(variance))
    deviation = held(np.sqrt(held(square + epsilon))) if root is None else root(square, epsilon)
    if is_folded:
        gain = scale / deviation
        return x * gain + (bias - mean * gain)
    return keep(keep(held(x - mean) / deviation) * scale) + bias


def _summed_in_16_bits(case: Case, *inputs: Array) -> Array | None:
    return _normalised(case, unrounded, *inputs, add_up=narrow_sum(case))


def _squared_in_float16(case: Case, x: Array, scale: Array) -> Array | None:
    return _normalised(case, unrounded, x, scale, add_up=lambda squares: lane_sum(stored(case, squares)))


def _mean_and_variance(case: Case, keep: Keep, x: Array, lost: int = 0) -> Array:
    def of_rows(rows: Array) -> Array:
        centred = keep(rows - keep(rows.mean(-1, keepdims=True)))
        variance = keep(np.square(centred).sum(-1, keepdims=True) / (rows.shape[-1] - lost))
        return centred / (keep(np.sqrt(variance)) + 1e-9)

    return _by_rows(case, x, of_rows)


def _unit_length(case: Case, keep: Keep, x: Array, add_up: Callable[[Array], Array] = running_sum) -> Array:
    def of_rows(rows: Array) -> Array:
        norm = keep(add_up(np.abs(rows)) if case.attrs["p"] == 1 else np.sqrt(add_up(rows * rows)))[:, None]
        return np.where(norm == 0, 0, rows / norm)

    return along((case.attrs["axis"] % x.ndim,), x, of_rows)


def _local_response(case: Case, keep: Keep, x: Array, shift: int = 0, is_averaged: bool = True) -> Array:
    size, attrs = case.attrs["size"], case.attrs
    padded = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2 + shift), *[(0, 0)] * (x.ndim - 2)])
    sums = sum(padded[:, shift + tap : shift + tap + x.shape[1]] for tap in range(size))
    base = keep(attrs["bias"] + keep(sums * (attrs["alpha"] / (size if is_averaged else 1))))
    return x / keep(base ** attrs["beta"])


def _flawed(**flaws: Any) -> Callable[..., Any]:
    return in_registers_only(_normalised, **flaws)


_OWN_STATISTICS = (*_RMS, *_CENTRED[:2])

KERNELS = [
    *both_ways("normalisation", _SCALED, _normalised),
    Kernel("statistics summed in sequence", _SCALED, FLOATS, _flawed(add_up=running_sum)),
    Kernel("folded into a gain and an offset", _SCALED, FLOATS, _flawed(is_folded=True)),
    *both_ways("normalisation", ("MeanVarianceNormalization",), _mean_and_variance),
    *both_ways("normalisation", ("LpNormalization",), _unit_length),
    *both_ways("normalisation", ("LRN",), _local_response),
    Kernel(
        "variance divided by n − 1", _OWN_STATISTICS, FLOATS, _flawed(count=lambda n: n - 1), "short rows", OF_A_ROW
    ),
    Kernel(
        "variance divided by n − 1",
        ("MeanVarianceNormalization",),
        FLOATS,
        in_registers_only(_mean_and_variance, lost=1),
        "short rows",
        OF_A_ROW,
    ),
    Kernel(
        "mean divides by the padded length",
        _RMS,
        FLOATS,
        _flawed(count=lambda n: -(-n // 8) * 8),
        "a short row whose length is not a multiple of 8",
        OF_A_ROW,
    ),
    Kernel(
        "statistics leave out the last values",
        _OWN_STATISTICS,
        FLOATS,
        _flawed(add_up=lambda rows: lane_sum(without_tail(rows))),
        ODD_ROWS,
        (*OF_A_ROW, "missing-terms"),
    ),
    Kernel(
        "norm leaves out the last values",
        ("LpNormalization",),
        FLOATS,
        in_registers_only(_unit_length, add_up=lambda rows: lane_sum(without_tail(rows))),
        ODD_ROWS,
        (*OF_A_ROW, "missing-terms"),
    ),
    Kernel(
        "epsilon outside the root",
        _SCALED,
        FLOATS,
        _flawed(root=lambda variance, epsilon: np.sqrt(variance) + epsilon),
        "a variance near epsilon, such as {normal: [0, 0.003]}",
        (*OF_A_ROW, "ignored-attribute"),
        {"normal": [0, 0.003]},
    ),
    Kernel(
        "variance as E[x²] − E[x]²",
        _CENTRED[:2],
        ("float32",),
        _flawed(is_one_pass=True),
        "short rows with a large mean, such as {normal: [3000, 1]}",
        OF_A_ROW,
        {"normal": [3000, 1]},
    ),
    Kernel("statistics in 16 bits", _OWN_STATISTICS, HALVES, _summed_in_16_bits, LONG_ROWS, OF_A_ROW),
    Kernel(
        "squares overflow float16",
        _RMS,
        ("float16",),
        _squared_in_float16,
        "values above 256, such as {normal: [0, 300]}",
        ("overflow", "zero", *OF_A_ROW),
        {"normal": [0, 300]},
    ),
    Kernel("window starts one late", ("LRN",), FLOATS, in_registers_only(_local_response, shift=1), "several channels"),
    Kernel(
        "alpha not divided by size", ("LRN",), FLOATS, in_registers_only(_local_response, is_averaged=False), "size > 1"
    ),
]
