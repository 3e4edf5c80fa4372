"""Roundings, orders of summation and elementary functions, as hardware and libraries do them."""

import math

import ml_dtypes
import numpy as np

F16, BF16, F32, F64 = np.float16, ml_dtypes.bfloat16, np.float32, np.float64
LOG2E, LN2 = math.log2(math.e), math.log(2)
NARROW = {"float16": F16, "bfloat16": BF16}


def through(x, dtype):
    return np.asarray(x).astype(dtype).astype(F32)


def rounder(case, stored=True):
    """Rounds a step to the case's type, or leaves it in float32."""
    return lambda x: through(x, case.outputs[0].dtype if stored else F32)


def tf32(x):
    bits = np.ascontiguousarray(x, F32).view(np.uint32)
    return ((bits + 0x1000) & 0xFFFFE000).view(F32)


def loads(dtype, count=2):
    """Passes the first operands through a narrower type."""
    narrow = tf32 if dtype == "tf32" else lambda x: through(x, dtype)
    return lambda operands: [narrow(x) for x in operands[:count]] + operands[count:]


def edits(index, change):
    return lambda operands: [change(x) if i == index else x for i, x in enumerate(operands)]


def chop(value, dtype):
    """Stores in 16 bits by rounding towards zero."""
    near = value.astype(dtype)
    return (near.view(np.uint16) - (np.abs(near.astype(F32)) > np.abs(value)).astype(np.uint16)).view(dtype)


def flush(value, dtype):
    return np.where(np.abs(value) < 2.0**-14, 0, value).astype(dtype)


def skips_tail(width, fill=0.0):
    """Never writes the last partial tile of a row, which keeps what the buffer held."""

    def finish(y):
        y[..., y.shape[-1] // width * width :] = fill
        return y

    return finish


def fma(a, b, c):
    return (np.asarray(a, F64) * b + c).astype(F32)


def tiles(x, width, fill=0):
    """Splits the last axis into tiles, the last of them padded."""
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % width)], constant_values=fill)
    return padded.reshape(*x.shape[:-1], -1, width)


def tree(x):
    while x.shape[-1] > 1:
        halves = tiles(x, (x.shape[-1] + 1) // 2)
        x = halves[..., 0, :] + halves[..., 1, :]
    return x


def total(x, order="pairwise"):
    """Sums the last axis and keeps it."""
    if order == "pairwise":
        return np.ascontiguousarray(x).sum(-1, keepdims=True)
    if order == "double":
        return x.sum(-1, keepdims=True, dtype=F64).astype(F32)
    if order == "serial":
        return np.cumsum(x, -1)[..., -1:]
    if order == "atomic":
        parts = tree(tiles(x, 64))[..., 0]
        return total(np.random.default_rng(1).permutation(parts, axis=-1), "serial")
    if order in NARROW:
        return np.add.accumulate(x.astype(NARROW[order]), -1)[..., -1:].astype(F32)
    lanes = {"simd": 8, "warp": 32, "block": 256}[order]
    return tree(np.cumsum(tiles(x, lanes), -2)[..., -1, :])


def dot(a, b, order="blas", start=0.0):
    """A matrix product, added to `start`."""
    depth = a.shape[-1]
    if order == "blas":
        return a @ b + start
    if order == "simd":
        return tree(np.stack([a[..., i::8] @ b[..., i::8, :] for i in range(8)], -1))[..., 0] + start
    step = {"serial": 1, "fma": 1, "mma": 16, "tiled": 64, "split": -(-depth // 4)}.get(order, 8)
    if order in ("fma", "mma"):
        a, b = a.astype(F64), b.astype(F64)
    product = np.multiply if step == 1 else np.matmul
    for k in range(0, depth, step):
        start = through(start + product(a[..., k : k + step], b[..., k : k + step, :]), NARROW.get(order, F32))
    return start


def horner(x, coefficients):
    y = np.zeros_like(x)
    for coefficient in reversed(coefficients):
        y = fma(y, x, F32(coefficient))
    return y


def exp_polynomial(x, degree=7):
    """Cody and Waite's reduction, then a polynomial."""
    x = np.clip(x, -110, 89)
    n = np.rint(x * LOG2E)
    rest = fma(n, F32(float(F32(LN2)) - LN2), fma(n, -F32(LN2), x))
    return np.ldexp(horner(rest, [1 / math.factorial(i) for i in range(degree + 1)]), n.astype(np.int32))


def exp_base2(x):
    return np.exp2(x * LOG2E)


def exp_bits(x):
    """Schraudolph's trick: a straight line written into the exponent's field."""
    return ((np.clip(x, -87, 88) * LOG2E + 126.957) * 2**23).astype(np.int32).view(F32)


def rsqrt(x, newton=None):
    """Rounded once, or an estimate from the bits and some steps of Newton's method."""
    if newton is None:
        return (1 / np.sqrt(x.astype(F64))).astype(F32)
    y = (0x5F3759DF - (np.ascontiguousarray(x).view(np.int32) >> 1)).view(F32)
    for _ in range(newton):
        y = fma(0.5 * y, fma(-x * y, y, 1), y)
    return y
