"""Quantisation and integer products."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.core.case import Case
from opvet.numerics.formats import FLOAT32, FLOAT64, Array, is_float, value_range
from opvet.operators.quantization import spread_over
from opvet.tools.catalogue.kernel import BYTES, Kernel, in_blocks
from opvet.tools.catalogue.products import Multiply, sums


def _quantize(
    to_integer: Callable[[Array, Any], Array],
    divide: Callable[[Array, Array], Array] = np.divide,
    *,
    saturates: bool = True,
    first_scale_only: bool = False,
) -> Callable[..., Array | None]:
    def compute(case: Case, x: Array, scale: Array, zero_point: Array | None = None) -> Array | None:
        if is_float(case.outputs[0].dtype) or case.attrs.get("precision") or case.input(1).dtype != case.input(0).dtype:
            return None
        box = tuple(slice(0, size) for size in x.shape)
        scale = np.broadcast_to(scale[:1], scale.shape) if first_scale_only and scale.ndim else scale
        offset = 0 if zero_point is None else spread_over(case, zero_point, box)
        y = np.nan_to_num(to_integer(divide(x, spread_over(case, scale, box).astype(x.dtype)), offset))
        return np.clip(y, *(value_range(case.outputs[0].dtype) if saturates else (-(2**31), 2**31))).astype(np.int64)

    return compute


def _nearest(quotient: Array, zero_point: Any) -> Array:
    return np.rint(quotient) + zero_point


def _integer_product(multiply: Multiply, *, uses_zero_point: bool = True) -> Callable[..., Array]:
    def compute(case: Case, a: Array, b: Array, a_zero: Any = None, b_zero: Any = None) -> Array:
        if a_zero is not None and uses_zero_point:
            a = a - (a_zero[:, None] if a_zero.ndim == 1 and a.ndim > 1 else a_zero)
        return sums(case, a, b if b_zero is None else b - b_zero, multiply)

    return compute


def _exact(case: Case, a: Array, b: Array) -> Array:
    """float64 holds any sum of products of bytes, and has BLAS."""
    return (a.astype(FLOAT64) @ b.astype(FLOAT64)).astype(np.int64)


def _saturating_pairs(case: Case, a: Array, b: Array) -> Array:
    """As x86's pmaddubsw: neighbouring products are added in 16 bits."""
    pairs = in_blocks(a[..., None, :] * b.swapaxes(-1, -2)[..., None, :, :], 2).sum(-1)
    return np.clip(pairs, -(2**15), 2**15 - 1).sum(-1)


_QUANTIZE, _PRODUCT = ("QuantizeLinear",), ("MatMulInteger",)
_REALS = ("float32", "float16", "bfloat16")
_TIES = "exact ties: a scale of 0.5 or 1 and data such as {integers: [-40, 40], scale: 0.25}"
_ONE_OFF = ("rounding", "single-element")
_EXTREMES = "full-range integers in sums of 8 terms or more"

KERNELS = [
    Kernel("divide by the scale", _QUANTIZE, _REALS, _quantize(_nearest)),
    Kernel(
        "multiply by the scale's reciprocal", _QUANTIZE, _REALS, _quantize(_nearest, lambda x, scale: x * (1 / scale))
    ),
    Kernel("integer product", _PRODUCT, BYTES, _integer_product(_exact)),
    Kernel(
        "ties away from zero",
        _QUANTIZE,
        _REALS,
        _quantize(lambda q, zero: np.trunc(q + np.copysign(0.5, q)) + zero),
        _TIES,
        _ONE_OFF,
    ),
    Kernel(
        "zero point added before rounding",
        _QUANTIZE,
        _REALS,
        _quantize(lambda q, zero: np.rint(q + zero)),
        f"an odd zero point, with {_TIES}",
        _ONE_OFF,
    ),
    Kernel(
        "quotient truncated",
        _QUANTIZE,
        _REALS,
        _quantize(lambda q, zero: np.trunc(q) + zero),
        "an exact comparison (`auto`)",
        _ONE_OFF,
    ),
    Kernel(
        "no saturation",
        _QUANTIZE,
        _REALS,
        _quantize(_nearest, saturates=False),
        "data beyond the quantised range",
        ("wrap", "single-element"),
    ),
    Kernel(
        "first scale used for all",
        _QUANTIZE,
        _REALS,
        _quantize(_nearest, first_scale_only=True),
        "a scale per axis",
        ("stuck-index", "rounding"),
    ),
    Kernel(
        "pairs saturate in 16 bits",
        _PRODUCT,
        ("uint8",),
        _integer_product(_saturating_pairs),
        _EXTREMES,
        ("saturation", "single-element"),
    ),
    Kernel(
        "sums wrap in 16 bits",
        _PRODUCT,
        BYTES,
        _integer_product(lambda case, a, b: _exact(case, a, b).astype(np.int16)),
        _EXTREMES,
        ("wrap", "single-element"),
    ),
    Kernel(
        "sums saturate in 16 bits",
        _PRODUCT,
        BYTES,
        _integer_product(lambda case, a, b: np.clip(_exact(case, a, b), -(2**15), 2**15 - 1)),
        _EXTREMES,
        ("saturation", "single-element"),
    ),
    Kernel(
        "integer product in float32",
        _PRODUCT,
        BYTES,
        _integer_product(lambda case, a, b: a.astype(FLOAT32) @ b.astype(FLOAT32)),
        "sums above 2^24: large values of one sign, and K of 2,000 or more",
        ("integers-through-float32",),
    ),
    Kernel(
        "zero point ignored",
        _PRODUCT,
        BYTES,
        _integer_product(_exact, uses_zero_point=False),
        "the input a_zero_point",
        ("ignored-input",),
    ),
]
