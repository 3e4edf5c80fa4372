"""Einsum, linear resizing and dequantisation."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.core.case import Case
from opvet.numerics.formats import FLOAT32, Array, round_to
from opvet.operators.quantization import spread_over
from opvet.tools.catalogue.kernel import (
    BYTES,
    FLOATS,
    HALVES,
    TIGHTER,
    Keep,
    Kernel,
    both_ways,
    in_registers_only,
    unrounded,
)


def _einsum(*, in_pairs: bool) -> Callable[..., Array | None]:
    def compute(case: Case, *operands: Array) -> Array | None:
        try:
            return np.einsum(case.attrs["equation"], *operands, optimize=in_pairs)
        except ValueError:
            # ONNX sums over an ellipsis that the output leaves out, and numpy refuses to.
            return None

    return compute


def _linear(case: Case, keep: Keep, x: Array, *given: Array | None, snap: Keep = unrounded) -> Array | None:
    """One axis after another, with coordinates in float32."""
    attrs, scales = case.attrs, (*given, None, None)[1]
    transform = attrs.get("coordinate_transformation_mode")
    is_plain = not (attrs.get("antialias") or attrs.get("axes") or attrs.get("exclude_outside"))
    is_plain &= attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    if attrs["mode"] != "linear" or transform not in ("half_pixel", "asymmetric") or not is_plain:
        return None
    for axis, (size, count) in enumerate(zip(x.shape, case.outputs[0].shape, strict=True)):
        scale = FLOAT32.type(scales[axis] if scales is not None and scales.size else count / size)
        half = 0.5 if transform == "half_pixel" else 0
        places = np.clip((np.arange(count, dtype=FLOAT32) + half) / scale - half, 0, size - 1)
        below = places.astype(int)
        share = snap(places % 1).reshape(-1, *[1] * (x.ndim - axis - 1))
        x = keep(x.take(below, axis) * (1 - share) + x.take(np.minimum(below + 1, size - 1), axis) * share)
    return x


def _dequantised(*, stores: bool) -> Callable[..., Array]:
    def compute(case: Case, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        box = tuple(slice(0, size) for size in x.shape)
        levels: Any = x if zero_point is None else x - spread_over(case, zero_point, box)
        factors = (np.asarray(each, FLOAT32) for each in (levels, spread_over(case, scale, box)))
        return np.multiply(*(round_to(each, case.outputs[0].dtype) if stores else each for each in factors))

    return compute


_LEVELS = ("int4", "uint4", "int16", "uint16", *BYTES)

KERNELS = [
    Kernel("products of pairs", ("Einsum",), FLOATS, _einsum(in_pairs=True)),
    Kernel("nested loops", ("Einsum",), FLOATS, _einsum(in_pairs=False)),
    *(each._replace(dtypes=("float32", *HALVES)) for each in both_ways("interpolation", ("Resize",), _linear)),
    Kernel("level times scale", ("DequantizeLinear",), _LEVELS, _dequantised(stores=False)),
    Kernel("level converted first", ("DequantizeLinear",), _LEVELS, _dequantised(stores=True)),
    Kernel(
        "weights of 4 bits",
        ("Resize",),
        FLOATS,
        in_registers_only(_linear, snap=lambda shares: np.floor(shares * 16) / 16),
        f"mode: linear, a scale that is no power of two, and {TIGHTER}",
    ),
]
