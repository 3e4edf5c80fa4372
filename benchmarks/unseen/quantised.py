"""Quantised operators."""

import numpy as np

from .base import family, spec
from .products import conv


def requantise(k, x, zero):
    x = np.trunc(x) if k.has("truncates") else np.rint(x)
    x, limits = x.astype(np.int64) + (0 if k.has("no-zero") else zero), np.iinfo(k.type)
    return x if k.has("wraps") else x.clip(limits.min + k.has("narrow-range"), limits.max)


def quantise(k, x, scale, zero):
    return requantise(k, k.div(x, scale), zero)


def dequantise(k, x, scale, zero):
    x = x.view(np.uint8 if x.dtype == np.int8 else np.int8) if k.has("other-sign") else x
    scale = scale[:1] if k.has("first-scale") else scale
    return (x.astype(k.work) - (0 if k.has("no-zero") else zero[:, None])) * scale[:, None]


def matmul(k, a, b, a_zero, b_zero):
    a, b, a_zero, b_zero = (np.asarray(v, np.int64) for v in (a, b, a_zero, b_zero))
    if k.has("expanded") or k.has("no-cross-term") or k.has("pair-saturation"):
        raw = a @ b
        if k.has("pair-saturation"):
            raw = sum((a[:, i : i + 2] @ b[i : i + 2]).clip(-32768, 32767) for i in range(0, len(b), 2))
        cross = 0 if k.has("no-cross-term") else len(b) * a_zero * b_zero
        return raw - a_zero * b.sum(0) - b_zero * a.sum(1, keepdims=True) + cross
    return k.dot(a - a_zero, b - b_zero)


def linear(k, a, a_scale, a_zero, b, b_scale, b_zero, scale, zero):
    return requantise(k, matmul(k, a, b, a_zero, b_zero).astype(k.work) * k.div(a_scale * b_scale, scale), zero)


def conv_integer(k, x, w, zero):
    x, w = x.astype(np.int64), w.astype(np.int64)
    if k.has("pads-with-zero"):
        return conv(k, x, w) - int(zero) * w.sum((1, 2, 3))[:, None, None]
    return conv(k, x - int(zero), w)


def one(value, dtype):
    return {"shape": [], "values": [value], "dtype": dtype}


def full(shape, dtype):
    return {"shape": shape, "dtype": dtype, "data": {"integers": [0, 255] if dtype == "uint8" else [-127, 127]}}


SIZES = [(16, 64, 32), (7, 131, 19), (1, 512, 100), (33, 40, 65), (20, 256, 24), (5, 300, 47)]
ROUNDS = "truncates: truncation rounding; wraps: wrap overflow saturation; no-zero: ignored-input offset skipped-step"
INTEGER = "centred: gemmlowp; expanded: MLAS; split: CUTLASS"
KERNELS = [
    *family(
        "QuantizeLinear",
        quantise,
        [
            spec({"shape": [17, n], "data": {"normal": [0, 2]}}, one(s, "float32"), one(z, t))
            for n, s in [(256, 0.03125), (333, 0.021), (100, 0.04)]
            for z, t in [(3, "int8"), (120, "uint8")]
        ],
        "divides: MLAS; recip: XNNPACK",
        ROUNDS + "; narrow-range: saturation; bf16-in",
        ("float32",),
    ),
    *family(
        "DequantizeLinear",
        dequantise,
        [
            spec(full([m, n], t), {"shape": [m], "dtype": f, "data": {"uniform": [0.01, 0.1]}}, full([m], t), axis=0)
            for m, n, f in [(16, 256, "float32"), (9, 77, "float16"), (32, 100, "bfloat16")]
            for t in ("int8", "uint8")
        ],
        "direct: MLAS",
        "other-sign: signedness wrap offset; first-scale: stuck-index wrong-group gain later-batches; "
        "no-zero: ignored-input offset skipped-step",
        ("int8",),
    ),
    *family(
        "MatMulInteger",
        matmul,
        [spec(full([m, n], "uint8"), full([n, p], "int8"), one(121, "uint8"), one(2, "int8")) for m, n, p in SIZES],
        INTEGER,
        "sum-tail; no-cross-term: offset missing-terms skipped-step; pair-saturation: saturation overflow",
        ("uint8",),
    ),
    *family(
        "QLinearMatMul",
        linear,
        [
            spec(
                full([m, n], "uint8"),
                one(0.02, "float32"),
                one(125, "uint8"),
                full([n, p], "int8"),
                one(0.011, "float32"),
                one(0, "int8"),
                one(0.021 * n**0.5, "float32"),
                one(110, "uint8"),
            )
            for m, n, p in SIZES
        ],
        INTEGER + "; expanded recip: FBGEMM",
        ROUNDS + "; pair-saturation: saturation overflow",
        ("uint8",),
    ),
    *family(
        "ConvInteger",
        conv_integer,
        [
            spec(full([2, c, n, n], "uint8"), full([8, c, 3, 3], "int8"), one(117, "uint8"), pads=[1] * 4)
            for c in (3, 16, 21)
            for n in (8, 13)
        ],
        "tiled: oneDNN; serial: XNNPACK",
        "pads-with-zero: border extra-terms offset; off-by-one: shifted border",
        ("uint8",),
    ),
]
