"""Matrix products through BLAS for the types that numpy would multiply in a plain loop."""

from collections.abc import Callable
from contextvars import ContextVar

import numpy as np

from opvet.numerics.formats import FLOAT32, FLOAT64, Array

# Below this many multiplications numpy's own loop is the quicker.
_WORTH_BLAS = 1 << 14
# From this many on, the copies to a GPU and back are the smaller part.
_WORTH_A_DEVICE = 1 << 28

# What multiplies large floats elsewhere, in float64. It gives None if it cannot.
elsewhere: ContextVar[Callable[[Array, Array], Array | None] | None] = ContextVar("elsewhere", default=None)


def matmul(a: Array, b: Array, *, rough: bool = False) -> Array:
    """`a @ b`. Integers are exact modulo 2⁶⁴. With `rough`, long doubles get float64 accuracy only."""
    is_large = a.dtype.char in "fd" and a.size * b.shape[-1] >= _WORTH_A_DEVICE and type(a) is np.ndarray
    if is_large and (multiply := elsewhere.get()) and (result := multiply(a, b)) is not None:
        return result
    if a.dtype.char in "fd" or a.size * b.shape[-1] < _WORTH_BLAS or b.size == 0:
        return a @ b
    if a.dtype.kind != "f":
        return _integer_product(a, b)
    return _long_double_product(a, b, rough)


def largest_magnitude(integers: Array) -> int:
    return max(-int(integers.min(initial=0)), int(integers.max(initial=0)))


def _integer_product(a: Array, b: Array) -> Array:
    length = a.shape[-1]
    largest_a, largest_b = largest_magnitude(a), largest_magnitude(b)
    reach = length * largest_a * largest_b
    if reach < 2**53:
        exact_type = FLOAT32 if reach < 2**24 else FLOAT64
        return (a.astype(exact_type) @ b.astype(exact_type)).astype(np.int64).astype(a.dtype, copy=False)
    if largest_a < largest_b:
        return _integer_product(b.swapaxes(-1, -2), a.swapaxes(-1, -2)).swapaxes(-1, -2)
    half = largest_a.bit_length() // 2
    return (_integer_product(a >> half, b) << half) + _integer_product(a & ((1 << half) - 1), b)


def _long_double_product(a: Array, b: Array, rough: bool) -> Array:
    """Scales rows and columns into float64's range, and splits off leading bits whose product is exact."""
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        return a @ b
    row_scale = np.ldexp(a.dtype.type(1), np.frexp(np.abs(a).max(-1, keepdims=True))[1])
    column_scale = np.ldexp(a.dtype.type(1), np.frexp(np.abs(b).max(-2, keepdims=True))[1])
    left, right = a / row_scale, b / column_scale
    if min(np.abs(side).min(initial=1, where=side != 0) for side in (left, right)) < 1e-150:
        return a @ b  # products would vanish in float64
    if rough:
        return (left.astype(FLOAT64) @ right.astype(FLOAT64)) * row_scale * column_scale
    grid = 2.0 ** ((53 - a.shape[-1].bit_length()) // 2)
    left_high, right_high = (np.trunc(side.astype(FLOAT64) * grid) / grid for side in (left, right))
    left_low, right_low = (left - left_high).astype(FLOAT64), (right - right_high).astype(FLOAT64)
    rest = left_high @ right_low + left_low @ right.astype(FLOAT64)
    return ((left_high @ right_high).astype(a.dtype) + rest) * row_scale * column_scale
