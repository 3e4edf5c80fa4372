"""Products, convolutions, pools and resizing."""

import numpy as np

from .base import family, ints, spec


def gemm(k, a, b, c):
    b = b.T if k.attr("transB") else b
    alpha, beta = k.attr("alpha", 1.0), 1 if k.has("no-beta") else k.attr("beta", 1.0)
    if k.has("alpha-on-bias"):
        beta *= alpha
    return k.step(alpha * k.dot(a, b)) + k.step(beta * c) * (3 if k.has("bias-per-split") else 1)


def windows(k, x, size, fill=0.0):
    """Gather [batch, channel, row, column, tap]."""
    s, d, p = k.attr("strides") or (1, 1), k.attr("dilations") or (1, 1), k.attr("pads") or (0,) * 4
    d = (1, 1) if k.has("no-dilation") else d
    pads = [(0, 0), (0, 0), (p[0], p[2] + 1), (p[1], p[3] + 1)]
    x = np.pad(x, pads, "edge") if k.has("clamped") else np.pad(x, pads, constant_values=fill)
    r, c = np.arange(k.shape[2])[:, None] * s[0], np.arange(k.shape[3]) * s[1] + k.has("off-by-one")
    return np.stack([x[:, :, r + i * d[0], c + j * d[1]] for i in range(size[0]) for j in range(size[1])], -1)


def conv(k, x, w, b=None):
    w = w[..., ::-1, ::-1] if k.has("flipped") else w.swapaxes(2, 3) if k.has("filter-order") else w
    g, v = k.attr("group") or 1, windows(k, x, w.shape[2:])
    v = v.reshape(len(x), g, w.shape[1], -1, v.shape[-1]).swapaxes(2, 3).reshape(len(x), g, -1, w[0].size)
    v = v[:, [0] * g] if k.has("first-group") else v
    y = k.dot(v, w.reshape(g, -1, w[0].size).swapaxes(1, 2)).swapaxes(2, 3).reshape(k.shape)
    return y if b is None or k.has("no-bias") else k.step(y) + b[:, None, None]


def deconv(k, x, w):
    s, (h, n) = k.attr("strides")[0], x.shape[2:]
    y = np.zeros(k.shape, x.dtype)
    for i, j in np.ndindex(w.shape[2:]):
        part = k.dot(x.transpose(0, 2, 3, 1), w[:, :, i, j]).transpose(0, 3, 1, 2)
        view = y[:, :, i : i + h * s - s + 1 : s, j : j + n * s - s + 1 : s]
        view[...] = part if k.has("overwrites") else view + part
    return y


def max_pool(k, x):
    return windows(k, x, k.attr("kernel_shape"), 0 if k.has("zero-pad") else -np.inf).max(-1)


def average_pool(k, x):
    size = k.attr("kernel_shape")
    count = windows(k, np.ones_like(x), size, k.has("counts-pad")).sum(-1)
    return k.div(k.sum(windows(k, x, size))[..., 0], count)


def global_pool(k, x):
    n = x[0, 0].size
    return k.div(k.sum(x.reshape(*x.shape[:2], n)), n + (-n % 8 if k.has("padded-count") else 0))


def resize(k, x, sizes):
    for axis in (2, 3) if k.has("lerp") else (3, 2):
        n, m = x.shape[axis], int(sizes[axis])
        i = np.arange(m, dtype=k.work)
        at = i * (n - 1) / (m - 1) if k.has("corners") else i * n / m if k.has("no-half") else (i + 0.5) * n / m - 0.5
        at = at.clip(0, n - 1)
        low = at.astype(int)
        t = (at - np.floor(at)).reshape((m, 1) if axis == 2 else m)
        t = np.round(t * 16) / 16 if k.has("coarse-weights") else t
        a, b = x.take(low, axis), x.take(np.minimum(low + 1, n - 1), axis)
        x = a + (b - a) * t if k.has("lerp") else a * (1 - t) + b * t
    return x


DOTS = "tiled: CUTLASS; split: cuBLAS split-K; serial: XNNPACK"
SIZES = [(64, 256, 64), (33, 515, 47), (1, 2048, 40), (17, 100, 129), (8, 1031, 21), (48, 72, 30)]
CONVS = [
    spec([2, 16, 14, 14], [16, 16, 3, 3], [16], pads=[1] * 4),
    spec([1, 3, 33, 31], [8, 3, 7, 7], [8], pads=[3] * 4, strides=[2, 2]),
    spec([2, 24, 13, 11], [12, 6, 3, 3], [12], pads=[2] * 4, group=4, dilations=[2, 2]),
    spec([2, 16, 15, 17], [16, 1, 3, 3], [16], pads=[1] * 4, group=16),
    spec([3, 100, 7, 7], [20, 100, 1, 1], [20]),
    spec([1, 20, 16, 16], [8, 20, 3, 3], [8], dilations=[2, 2]),
]
POOLS = [
    spec(shape, kernel_shape=[r, r], strides=[s, s], pads=[p] * 4)
    for shape, r, s, p in [([2, 8, 28, 28], 3, 2, 1), ([1, 5, 17, 19], 3, 1, 1), ([3, 4, 15, 14], 5, 2, 2)]
]
KERNELS = [
    *family(
        "MatMul",
        lambda k, a, b: k.dot(a, b),
        [spec([2, m, n], [n, p]) for m, n, p in SIZES],
        DOTS,
        "tf32; bf16-in; f8-in; f16-acc; bf16-acc; sum-tail; chopped; last-tile; batch-stride: one-slice; overlap",
    ),
    *family(
        "Gemm",
        gemm,
        [spec([m, n], [p, n], [p], transB=1, alpha=0.75, beta=0.5) for m, n, p in SIZES],
        DOTS + "; stored: PyTorch addmm in steps",
        "no-beta: ignored-attribute offset; alpha-on-bias: ignored-attribute offset swapped; "
        "bias-per-split: extra-terms offset ignored-attribute; f16-in; f16-acc",
    ),
    *family(
        "Einsum",
        lambda k, a, b: k.dot(a, b.swapaxes(1, 2)),
        [spec([2, m, n], [2, p, n], equation="bik,bjk->bij") for m, n, p in SIZES[:4]],
        DOTS,
        "tf32; sum-tail",
    ),
    *family(
        "Conv",
        conv,
        CONVS,
        "tiled: cuDNN implicit GEMM; split: oneDNN; serial: MLAS; stored: PyTorch with cuDNN",
        "clamped: border extra-terms; off-by-one: shifted border; flipped: transposed swapped shifted; "
        "filter-order: transposed swapped strides; first-group: wrong-group stuck-index; tf32; f16-acc; sum-tail; "
        "no-dilation: ignored-attribute shifted strides; no-bias: ignored-input offset skipped-step missing-terms",
    ),
    *family(
        "ConvTranspose",
        deconv,
        [spec([2, c, 9, 8], [c, 6, r, r], strides=[2, 2]) for c, r in [(32, 4), (21, 3), (64, 3)]],
        DOTS,
        "overwrites: missing-terms lane; bf16-in; sum-tail",
    ),
    *family(
        "MaxPool",
        max_pool,
        POOLS,
        "direct: cuDNN",
        "zero-pad: border zero extra-terms; off-by-one: shifted border; f16-in",
    ),
    *family(
        "AveragePool",
        average_pool,
        POOLS,
        "serial: PyTorch; recip: XNNPACK; recip serial: oneDNN",
        "counts-pad: border ignored-attribute gain; clamped: border extra-terms; chopped",
    ),
    *family(
        "GlobalAveragePool",
        global_pool,
        [spec([2, 24, n, n]) for n in (7, 14, 33)],
        "warp: PyTorch CUDA; serial recip: XNNPACK; pairwise: MLAS",
        "padded-count: gain row-statistic ignored-attribute; f16-acc; sum-tail",
    ),
    *family(
        "Resize",
        resize,
        [
            spec([1, 3, h, w], None, None, ints(1, 3, m, n), mode="linear")
            for h, w, m, n in [(16, 16, 32, 32), (13, 17, 30, 23), (31, 28, 14, 19)]
        ],
        "lerp: XNNPACK; weights: PyTorch",
        "corners: shifted ignored-attribute; no-half: shifted ignored-attribute; "
        "coarse-weights: approximation shifted rounding",
    ),
]
