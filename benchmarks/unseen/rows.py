"""Reductions, scans, the softmax family, losses and normalisations."""

import numpy as np

from .base import family, ints, spec


def parts(k, x):
    """A row's maximum, and its sum of exponentials."""
    if not k.has("online") and not k.has("no-rescale"):
        top = x[..., :1] * 0 if k.has("no-max") else x.max(-1, keepdims=True)
        total = k.sum(k.exp(x - top))
        return top, total + (-x.shape[-1] % 32) * k.exp(-top) if k.has("zero-fill") else total
    top, total = x[..., :1], 0
    for i in range(0, x.shape[-1], 64):
        block = x[..., i : i + 64]
        new = np.maximum(top, block.max(-1, keepdims=True))
        total = total * (1 if k.has("no-rescale") else k.exp(top - new)) + k.sum(k.exp(block - new))
        top = new
    return top, total


def softmax(k, x):
    top, total = parts(k, x)
    return k.div(k.step(k.exp(x - top)), total + 1e-2 if k.has("guarded") else total)


def log_softmax(k, x):
    top, total = parts(k, x)
    return x - top - np.log(total)


def log_sum_exp(k, x, axes):
    top, total = parts(k, x)
    return top + np.log(total)


def likelihood(k, x, labels):
    kept = labels != k.attr("ignore_index")
    picked = -x[np.arange(len(x)), labels - k.has("label-shift")] * kept
    if k.attr("reduction") == "none":
        return picked
    return k.div(k.sum(picked), len(x) if k.has("counts-ignored") else int(kept.sum()))


def scan(k, x, axis):
    out, carry, size = [], 0, x.shape[-1] if k.has("serial") else 32
    for i in range(0, x.shape[-1], size):
        out.append(k.carry(np.cumsum(x[..., i : i + size], -1) + carry))
        carry = 0 if k.has("no-carry") else out[-1][..., -1:]
    return np.concatenate(out, -1) - (x if k.has("exclusive") else 0)


def top_k(k, x, count):
    keys = abs(x) if k.has("magnitude") else x[..., : x.shape[-1] // 64 * 64] if k.has("short-scan") else x
    where = np.argsort(-keys, -1, kind="stable")[..., : int(count[0])]
    return np.take_along_axis(x, where, -1), where


def scaled(k, x, variance):
    eps = {"no-eps": 0, "other-eps": 1e-3}.get(k.bug, k.attr("epsilon", 1e-5))
    return k.step(k.div(x, np.sqrt(variance) + eps if k.has("eps-outside") else np.sqrt(variance + eps)))


def standardise(k, x):
    n = x.shape[-1]
    mean = k.sum(x) / n
    if k.has("welford"):
        mean = squares = 0
        for i in range(0, n, 64):
            block = x[..., i : i + 64]
            m, centre = block.shape[-1], block.mean(-1, keepdims=True)
            delta = centre - mean
            squares = squares + k.sum((block - centre) ** 2) + delta * delta * (i * m / (i + m))
            mean = mean + delta * (m / (i + m))
    else:
        squares = k.sum((x - mean) ** 2)
    if k.has("padded-variance"):
        squares = squares + (-n % 128) * mean * mean
    return scaled(k, x - mean, squares / (n - k.has("n-1")))


def layer_norm(k, x, w, b):
    return k.step(standardise(k, x) * w) + (0 if k.has("no-bias") else b)


def rms_norm(k, x, w):
    squares = (x * x).astype(np.float16).astype(x.dtype) if k.has("half-squares") else x * x
    x = x - x.mean(-1, keepdims=True) if k.has("centred") else x
    return scaled(k, x, k.sum(squares) / (x.shape[-1] - k.has("n-1"))) * (w + k.has("one-plus"))


def group_norm(k, x, w, b):
    groups = k.attr("num_groups") or x.shape[1]
    y = standardise(k, x.reshape(len(x), 1 if k.has("one-group") else groups, -1)).reshape(x.shape)
    return k.step(y * w[:, None, None]) + b[:, None, None]


def batch_norm(k, x, *channels):
    w, b, mean, variance = (c[:, None, None] for c in channels)
    if k.has("folded"):
        w = scaled(k, w, variance)
        return x * w + (b - mean * w)
    return scaled(k, x if k.has("no-mean") else x - mean, variance) * w + b


def lrn(k, x):
    n = k.attr("size")
    before = n // 2 - k.has("off-centre")
    padded = np.pad(x * x, [(0, 0), (before, n), (0, 0), (0, 0)])
    total = sum(padded[:, i : i + x.shape[1]] for i in range(n))
    return k.div(x, (1 + k.attr("alpha") / (1 if k.has("undivided") else n) * total) ** 0.75)


SHAPES = [[16, 256], [7, 1000], [3, 4099], [33, 77], [4, 2048], [9, 333]]
LOGITS = [None, None, None, {"normal": [0, 4]}, {"normal": [0, 30]}, {"normal": [-3, 2]}]
ACTS = [None, None, None, {"normal": [0, 0.01]}, {"normal": [0, 1], "outliers": 200}, {"normal": [2, 1]}]
SOFT = [spec(s, data=d, axis=-1) for s, d in zip(SHAPES, LOGITS, strict=True)]
REDUCE = [spec(s, ints(-1)) for s in SHAPES]
SUMS = "warp: PyTorch CUDA; serial: a plain C loop; pairwise: oneDNN"
EXPS = "warp: PyTorch CUDA; online exp2 recip: Triton; serial recip: XNNPACK; online: oneDNN; exp2 warp recip: vLLM"
NORMS = "warp recip: Triton; welford recip: PyTorch CUDA; serial: MLAS; stored: PyTorch in steps; pairwise: oneDNN"
STAT = "row-statistic gain"
EPS = f"eps-outside: ignored-attribute {STAT}; other-eps: ignored-attribute {STAT}"
IMAGES = [([2, 8, 7, 7], None), ([1, 16, 16, 16], None), ([2, 12, 9, 13], {"normal": [0.01, 0.01]})]
LOSSES = [
    spec([n, c], {"shape": [n], "data": {"integers": [0, min(c - 1, 7)]}}, reduction=r, ignore_index=1)
    for n, c, r in [(64, 100, "mean"), (33, 1001, "none"), (200, 10, "mean"), (48, 515, "none")]
]


def norm_specs(count):
    return [
        spec({"shape": s, "data": d} if d else s, *[s[1:]] * count, axis=-1, epsilon=1e-5)
        for s, d in zip(SHAPES, ACTS, strict=True)
    ]


def image_specs(**attrs):
    return [spec({"shape": s, "data": d} if d else s, s[1:2], s[1:2], **attrs) for s, d in IMAGES]


KERNELS = [
    *family("ReduceSum", lambda k, x, _: k.sum(x), REDUCE, SUMS, "sum-tail; f16-acc; bf16-acc"),
    *family(
        "ReduceMean",
        lambda k, x, _: k.div(k.sum(x), x.shape[-1] - k.has("n-1")),
        REDUCE,
        SUMS + "; warp recip: CUB",
        f"n-1: {STAT} ignored-attribute; bf16-in; f16-acc",
    ),
    *family("ReduceL1", lambda k, x, _: k.sum(abs(x)), REDUCE, SUMS, "bf16-acc: gain missing-terms; sum-tail: gain"),
    *family(
        "ReduceL2", lambda k, x, _: np.sqrt(k.sum(x * x)), REDUCE, SUMS, "f16-acc: gain missing-terms; sum-tail: gain"
    ),
    *family("ReduceSumSquare", lambda k, x, _: k.sum(x * x), REDUCE, SUMS, "bf16-in; bf16-acc: gain missing-terms"),
    *family(
        "ReduceMax",
        lambda k, x, _: x.max(-1, initial=0 if k.has("zero-start") else -np.inf),
        [spec(s, ints(-1), data={"normal": [-3, 1]}) for s in SHAPES[:4]],
        "tree: CUB",
        "zero-start: zero extra-terms saturation row-statistic; f16-in",
    ),
    *family(
        "ReduceLogSumExp",
        log_sum_exp,
        REDUCE,
        EXPS,
        "no-rescale: row-statistic skipped-step offset; bit-exp: offset gain",
    ),
    *family(
        "CumSum",
        scan,
        [spec(s, {"values": [1], "shape": []}) for s in SHAPES],
        "serial: PyTorch CPU; blocked: CUB",
        "exclusive: shifted missing-terms ignored-attribute; no-carry: missing-terms skipped-step offset; f16-in; "
        "bf16-acc",
    ),
    *family(
        "TopK",
        top_k,
        [spec(s, ints(8)) for s in SHAPES[1:4]],
        "sorted: PyTorch",
        "magnitude: signedness; short-scan: missing-terms tail shifted",
    ),
    *family(
        "Softmax",
        softmax,
        SOFT,
        EXPS + "; stored: llama.cpp with float16 exponentials",
        f"zero-fill: extra-terms border tail {STAT}; no-rescale: skipped-step {STAT}; "
        "no-max: overflow nan zero skipped-step row-statistic; bit-exp; "
        f"guarded: extra-terms {STAT}; sum-tail: {STAT}; f16-acc: {STAT}; chopped; last-tile",
    ),
    *family(
        "LogSoftmax",
        log_softmax,
        SOFT,
        EXPS,
        "zero-fill: extra-terms border tail row-statistic offset; "
        "no-rescale: skipped-step row-statistic offset; bf16-acc: row-statistic offset missing-terms; bf16-in",
    ),
    *family(
        "SoftmaxCrossEntropyLoss",
        lambda k, x, t: likelihood(k, log_softmax(k, x), t),
        LOSSES,
        EXPS,
        f"counts-ignored: ignored-attribute extra-terms {STAT}; label-shift: shifted; "
        "no-rescale: skipped-step row-statistic offset gain",
    ),
    *family(
        "NegativeLogLikelihoodLoss",
        likelihood,
        LOSSES,
        SUMS,
        f"counts-ignored: ignored-attribute extra-terms {STAT}; label-shift: shifted",
    ),
    *family(
        "LayerNormalization",
        layer_norm,
        norm_specs(2),
        NORMS,
        f"n-1: {STAT}; {EPS}; no-bias: ignored-input offset skipped-step missing-terms; sum-tail: {STAT} offset; "
        f"padded-variance: extra-terms tail border {STAT}; bf16-in; bf16-acc: {STAT} offset missing-terms; f16-in; "
        "chopped",
    ),
    *family(
        "RMSNormalization",
        rms_norm,
        norm_specs(1),
        "warp recip stored: vLLM; serial recip: llama.cpp; pairwise: PyTorch; warp recip: Triton",
        f"{EPS}; no-eps: ignored-attribute skipped-step {STAT}; n-1: {STAT}; one-plus: offset extra-terms gain; "
        f"half-squares: float16 overflow zero {STAT}; centred: row-statistic offset extra-terms; sum-tail: {STAT}",
    ),
    *family(
        "GroupNormalization",
        group_norm,
        image_specs(num_groups=4),
        NORMS,
        f"n-1: {STAT}; one-group: wrong-group ignored-attribute offset {STAT}; {EPS}",
    ),
    *family(
        "InstanceNormalization",
        group_norm,
        image_specs(),
        NORMS,
        f"n-1: {STAT}; no-eps: ignored-attribute skipped-step {STAT}; sum-tail: offset {STAT}",
    ),
    *family(
        "BatchNormalization",
        batch_norm,
        [spec(s, *[s[1:2]] * 4, epsilon=0.01) for s, _ in IMAGES],
        "direct: cuDNN; recip: PyTorch CUDA; folded recip: oneDNN; stored: PyTorch in steps",
        f"{EPS}; bf16-in; no-mean: ignored-input skipped-step offset row-statistic missing-terms",
    ),
    *family(
        "LpNormalization",
        lambda k, x: k.div(x, np.sqrt(k.sum(x * x))),
        [spec(s, axis=-1, p=2) for s in SHAPES],
        SUMS + "; warp recip: llama.cpp",
        f"sum-tail: {STAT}; f16-acc: {STAT}",
    ),
    *family(
        "LRN",
        lrn,
        [spec(s, size=5, alpha=0.1) for s, _ in IMAGES[:2]],
        "direct: MLAS; recip: cuDNN",
        f"off-centre: shifted row-statistic; undivided: ignored-attribute skipped-step {STAT}",
    ),
]
