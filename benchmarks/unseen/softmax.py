"""Softmax, LogSoftmax and the losses."""

from functools import partial

import numpy as np

from .arithmetic import BF16, F16, chop, exp_base2, exp_bits, exp_polynomial, flush, loads, rounder, tiles, total
from .family import BRAIN, HALF, SHORT, SINGLE, Family, drawn, row, setting


def statistics(x, exp, order, online, r, bug):
    """Each row's maximum, and its sum of exponentials."""
    if bug == "zero-padding":
        x = tiles(x, 128).reshape(*x.shape[:-1], -1)
    if bug == "sum-tail":
        return x.max(-1, keepdims=True), total(exp(x - x.max(-1, keepdims=True))[..., : x.shape[-1] // 32 * 32])
    if not online:
        peak = 0 if bug == "no-shift" else x.max(-1, keepdims=True)
        return peak, r(total(r(exp(r(x - peak))), order))
    peak, mass = np.full_like(x[..., :1], -np.inf if bug == "masked-start" else -3e38), 0
    for start in range(0, x.shape[-1], online):
        block = x[..., start : start + online]
        higher = np.maximum(peak, block.max(-1, keepdims=True))
        mass = mass * (1 if bug == "no-rescale" else exp(peak - higher)) + total(exp(block - higher), order)
        peak = higher
    return peak, mass


def softmax(case, x, exp=np.exp, order="pairwise", online=0, stored=False, reciprocal=False, log=False, bug=""):
    r, axis = rounder(case, stored), -1 if bug == "last-axis" else case.attrs.get("axis", 1)
    x = np.moveaxis(x, axis, -1)
    peak, mass = statistics(x, exp, order, online, r, bug)
    if bug == "guarded-sum":
        mass = mass + 1e-4
    shifted = r(x - peak)
    if bug == "log-of-softmax":
        y = np.log(rounder(case)(exp(shifted) / mass))
    elif log or case.op == "LogSoftmax":
        y = shifted - r(np.log(mass))
    else:
        y = r(exp(shifted)) * (1 / mass) if reciprocal else r(exp(shifted)) / mass
    return np.moveaxis(y, -1, axis)


def loss(case, x, labels, weights=None, order="pairwise", stored=False, bug="", **method):
    r, reduction = rounder(case, stored), case.attrs["reduction"]
    if case.op == "SoftmaxCrossEntropyLoss":
        x = r(softmax(case, x, order=order, stored=stored, log=True, bug=bug, **method))
    kept = labels != case.attrs.get("ignore_index", -100)
    labels = np.where(kept, labels, 0)
    if bug == "byte-labels":
        labels = labels % 256
    weight = (np.float32(1) if weights is None or bug == "weights-ignored" else weights[labels]) * kept
    terms = r(-np.take_along_axis(x, labels[:, None], 1)[:, 0] * weight).ravel()
    if reduction == "none":
        return terms
    count = len(terms) if bug == "mean-over-all" else r(total(weight.ravel(), order))
    return r(total(terms, order)) / (count if reduction == "mean" else 1)


SHAPES = [[8, 1000], [33, 197], [2, 4, 20, 77], [4, 4096], [64, 256], [2, 12001]]
ROWS = [row("Softmax", shape) for shape in SHAPES]
INNER = [row("Softmax", shape, axis=1) for shape in ([2, 21, 16, 16], [3, 150, 37], [1, 64, 64])]
LOGS = [row("LogSoftmax", shape) for shape in SHAPES]
LOUD, FLAT = drawn(ROWS, {"normal": [0, 40]}), drawn(ROWS, {"normal": [0, 1]})
PREFIX = {"normal": [0, 3], "special": [float("-inf")], "special_at": "start", "special_share": 0.6}
MASKED = drawn(ROWS, PREFIX)
LONG = drawn([row("Softmax", [2, n]) for n in (8192, 12001, 16384, 20000, 32000, 50257)], {"normal": [0, 1]})

sm = Family("softmax", softmax, ROWS + INNER)
sm.sound("three-pass", "PyTorch's CPU softmax", order="simd", reciprocal=True)
sm.sound("warp", "PyTorch's persistent warp softmax", ROWS + LOUD[:2] + MASKED[:2], order="warp")
sm.sound("exp2", "Triton's tutorial, where exp is ex2", exp=exp_base2, order="block")
sm.sound("online", "Milakov and Gimelshein's online softmax", ROWS + MASKED[:3], online=64)
sm.sound("online-exp2", "Liger's multi-block softmax", online=512, exp=exp_base2, reciprocal=True)
sm.sound("polynomial", "XNNPACK's raddstoreexpminusmax", exp=exp_polynomial, order="simd", reciprocal=True)
sm.sound("steps", "ONNX's function body, step by step", stored=True)
sm.sound("double-sum", "ggml's soft_max", FLAT + LONG[:2], exp=exp_polynomial, order="double", reciprocal=True)
sm.sound("scalar", "TFLite's reference loop", order="serial")
sm.sound("log", "PyTorch's log_softmax", LOGS + drawn(LOGS[:2], {"normal": [0, 40]}), order="warp")
sm.sound("log-online", "vLLM's log-probabilities", LOGS, online=256, exp=exp_base2)
sm.sound("log-steps", "ONNX's function body for LogSoftmax", LOGS, stored=True)
sm.sound("log-polynomial", "MLAS's log softmax", LOGS, exp=exp_polynomial, order="simd")
sm.fault("no-rescale", "row-statistic skipped-step gain", "The running sum is not rescaled", ROWS, like="online")
sm.fault("masked-start", "nan row-statistic", "-inf minus -inf in a masked block", MASKED[:2], like="online")
sm.fault("zero-padding", "row-statistic extra-terms border gain tail", "Loads with other=0", FLAT[:3])
sm.fault("sum-tail", "row-statistic missing-terms tail gain", "The sum lacks its remainder", FLAT[1:3])
sm.fault("no-shift", "overflow nan zero skipped-step row-statistic", "The maximum is not subtracted", LOUD)
sm.fault("last-axis", "ignored-attribute transposed row-statistic strides", "Always the last axis", INNER)
sm.fault("guarded-sum", "row-statistic gain extra-terms", "An epsilon in the denominator", ROWS, SINGLE)
sm.fault("fast-exp", "approximation", "Schraudolph's exponential", exp=exp_bits)
sm.fault("cubic-exp", "approximation", "A short polynomial", types=SINGLE, exp=partial(exp_polynomial, degree=3))
sm.fault("half-input", "float16 tf32", "Logits cached in half", types=SINGLE, load=loads(F16, 1))
SUMS = "bfloat16-accumulation bfloat16 row-statistic gain missing-terms"
sm.fault("bf16-sums", SUMS, "The sum is kept in bfloat16", FLAT, BRAIN, order="bfloat16")
sm.fault("flushed", "flushed zero", "Subnormal probabilities are flushed", LONG, HALF, store=flush)
sm.fault("log-of-softmax", "float16 overflow flushed", "The log of a stored softmax", LOGS, HALF)
sm.fault("log-chopped", "truncation rounding", "The store drops the low bits", LOGS, SHORT, store=chop)


def losses(op):
    labels = {"shape": [96], "data": {"integers": [0, 4]}}
    return [
        row(op, [32, 1000], [32], reduction="none"),
        row(op, [17, 3001], [17], [3001], reduction="none"),
        row(op, [64, 517], [64], [517], reduction="sum"),
        row(op, [2, 21, 12, 12], [2, 12, 12], [21], reduction="none"),
        row(op, [96, 10], labels, ignore_index=2),
        row(op, [96, 130], labels, [130], ignore_index=0),
        row(op, [48, 800], [48]),
    ]


ENTROPY, LIKELIHOOD = losses("SoftmaxCrossEntropyLoss"), losses("NegativeLogLikelihoodLoss")
EACH = setting(ENTROPY, reduction="none")
lo = Family("loss", loss, ENTROPY)
lo.sound("entropy", "Apex's fused cross entropy", order="block")
lo.sound("entropy-online", "Liger's cross entropy", online=256, exp=exp_base2)
lo.sound("entropy-steps", "PyTorch's log_softmax, then nll_loss", stored=True, order="warp")
lo.sound("entropy-scalar", "ONNX Runtime's CPU loss", order="serial", exp=exp_polynomial)
lo.sound("nll", "PyTorch's CUDA nll_loss", LIKELIHOOD, order="warp")
lo.sound("nll-steps", "ONNX's function body", LIKELIHOOD, stored=True)
lo.fault("mean-over-all", "gain row-statistic extra-terms ignored-attribute", "Ignored labels count", ENTROPY[4:6])
lo.fault("weights-ignored", "ignored-input skipped-step", "No class weights", LIKELIHOOD[1:4:2])
lo.fault("byte-labels", "narrow-index wrap shifted", "Labels in bytes", LIKELIHOOD[:2])
lo.fault("no-rescale", "row-statistic skipped-step offset", "No rescale", EACH[:3], like="entropy-online")
lo.fault("bf16-logits", "bfloat16", "Logits cast down", EACH, SINGLE, load=loads(BF16, 1))
lo.fault(
    "sum-tail", "row-statistic missing-terms tail offset", "The last classes are not summed", EACH[1:3] * 3, SINGLE
)

FAMILIES = [sm, lo]
