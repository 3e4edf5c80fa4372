"""Reductions, scans and selections."""

import numpy as np

from .arithmetic import BF16, F16, F32, rounder, through, tiles, total
from .family import BRAIN, FINE, HALF, SINGLE, Family, drawn, row, setting


def reduce(case, x, axes, order="pairwise", stored=False, reciprocal=False, bug=""):
    r, count = rounder(case, stored), int(np.prod([x.shape[axis] for axis in axes]))
    x = np.moveaxis(x, list(axes), range(-len(axes), 0)).reshape(-1, count)
    if bug == "vector-tail":
        x = x[:, : count // 8 * 8]
    if bug == "reads-next-row":
        x = np.concatenate([x, np.roll(x, -1, 0)[:, : -count % 8]], 1)
    if bug == "lost-lane":
        x = x * (np.arange(count) % 32 != 31)
    if bug == "first-twice":
        x = np.concatenate([x[:, :1], x], 1)
    if case.op == "ReduceMax":
        return np.maximum(x.max(-1), 0 if bug == "starts-at-zero" else -np.inf)
    if case.op == "ReduceProd":
        return np.prod(np.prod(tiles(x, 8, 1), -2), -1)
    if case.op == "ReduceLogSumExp":
        peak = 0 if bug == "no-shift" else x.max(-1, keepdims=True)
        return r(np.log(r(total(r(np.exp(r(x - peak))), order)))) + peak
    if case.op in ("ReduceL2", "ReduceSumSquare"):
        x = through(x * x, F16) if bug == "half-squares" else r(x * x)
    if bug == "mean-of-means":
        return np.mean([x[:, i : i + 256].mean(-1) for i in range(0, count, 256)], 0)
    y = r(total(np.abs(x) if case.op == "ReduceL1" else x, order))
    if case.op == "ReduceMean":
        count -= bug == "n-minus-1"
        return y * F32(1 / count) if reciprocal else y / count
    return np.sqrt(y) if case.op == "ReduceL2" else y


def integer_sum(case, x, axes, dtype=np.int64):
    return x.astype(dtype).sum(tuple(axes)).astype(np.int64)


def doubling(x):
    x, step = x.copy(), 1
    while step < x.shape[-1]:
        x[..., step:] = x[..., step:] + x[..., :-step]
        step *= 2
    return x


def scan(case, x, axis, method="serial", dtype=F32, bug=""):
    direction = -1 if case.attrs["reverse"] and bug != "reverse-ignored" else 1
    x = np.moveaxis(x, int(axis), -1)[..., ::direction]
    if method == "serial":
        y = np.add.accumulate(x.astype(dtype), -1).astype(F32)
    elif method == "doubling":
        y = doubling(x)
    else:
        y = doubling(tiles(x, 64))
        carry = y[..., :-1, -1:].copy()
        y[..., 1:, :] += carry if bug == "short-carry" else np.cumsum(carry, -2)
        y = y.reshape(*x.shape[:-1], -1)[..., : x.shape[-1]]
    if case.attrs["exclusive"] and bug != "exclusive-ignored":
        y = np.concatenate([np.zeros_like(y[..., :1]), y[..., :-1]], -1)
    return np.moveaxis(y[..., ::direction], -1, int(axis))


def select(case, x, k=None, method="sort", bug=""):
    keys = through(x, BF16) if bug == "coarse-keys" else x
    if bug == "integer-keys":
        keys = x.view(np.int32).astype(np.int64)
    if bug == "vector-tail":
        keys = keys[..., : x.shape[-1] // 64 * 64]
    if case.op == "ArgMax":
        if case.attrs["select_last_index"] or bug == "last-tie":
            return keys.shape[-1] - 1 - keys[..., ::-1].argmax(-1)
        return keys.argmax(-1) % (256 if bug == "byte-index" else x.shape[-1])
    keys, k = (-keys if case.attrs["largest"] else keys), int(k[0])
    if method == "sort":
        index = np.argsort(keys, -1, kind="stable")[..., :k]
    else:
        blocks = tiles(keys, 64, np.inf)
        best = np.argsort(blocks, -1, kind="stable")[..., : 1 if bug == "one-per-block" else k]
        best = (best + 64 * np.arange(blocks.shape[-2])[:, None]).reshape(len(x), -1)
        merged = np.take_along_axis(blocks.reshape(len(x), -1), best, -1)
        index = np.take_along_axis(best, np.argsort(merged, -1, kind="stable")[..., :k], -1)
    return [np.take_along_axis(x, index, -1), index]


def over(op):
    """The first three are ragged."""
    shapes = [([33, 1001], [1]), ([515, 24], [0]), ([4, 6, 19, 23], [2, 3])]
    shapes += [([16, 4096], [-1]), ([64, 256], [1]), ([8, 12, 16, 16], [0, 2, 3])]
    return [row(op, shape, {"values": axes}, keepdims=i % 2) for i, (shape, axes) in enumerate(shapes)]


SUM, MEAN, NORM, PEAK = over("ReduceSum"), over("ReduceMean"), over("ReduceL2"), over("ReduceMax")
LOGSUM, UNIT = over("ReduceLogSumExp"), {"uniform": [0, 1]}
LARGE = drawn(LOGSUM, {"normal": [0, 40]})
re = Family("reduce", reduce, SUM + drawn(SUM[:4], UNIT))
re.sound("sum-pairwise", "NumPy's pairwise sum")
re.sound("sum-serial", "A scalar loop, as in TFLite's reference", order="serial")
re.sound("sum-block", "CUB's BlockReduce", order="block")
re.sound("sum-atomic", "Block sums joined by atomicAdd", order="atomic")
re.sound("mean-reciprocal", "PyTorch's CUDA mean", MEAN + drawn(MEAN, UNIT), order="warp", reciprocal=True)
re.sound("mean-stored", "PyTorch's CPU sum, then div", MEAN, order="simd", stored=True)
re.sound("l1", "cuDNN's NORM1", over("ReduceL1"), order="warp")
re.sound("l2", "BLAS nrm2 without scaling", NORM, order="simd")
re.sound("l2-steps", "ONNX's function body", NORM, stored=True)
re.sound("sum-square", "Eigen's squaredNorm", over("ReduceSumSquare"), order="serial")
re.sound("max", "XNNPACK's rmax", PEAK)
re.sound("product", "Eigen's packet product", drawn(over("ReduceProd")[:3], {"uniform": [0.95, 1.05]}), order="simd")
re.sound("logsumexp", "A fused Triton logsumexp", LOGSUM + LARGE, order="block")
re.sound("logsumexp-steps", "PyTorch's composite logsumexp", LOGSUM, stored=True)
re.sound("sum-double", "ggml's sum in double", order="double")
re.sound("mean-atomic", "TensorFlow's GPU column reduction", MEAN, order="atomic")
re.fault("vector-tail", "missing-terms tail row-statistic", "No remainder loop", SUM[:3])
re.fault("reads-next-row", "extra-terms tail row-statistic border", "An unmasked last load", SUM[:3])
re.fault("lost-lane", "missing-terms lane row-statistic gain offset", "A shuffle mask lacks a lane", NORM, FINE)
re.fault("first-twice", "extra-terms row-statistic", "Starts from x[0], and adds it again", SUM)
re.fault("half-sums", "float16-accumulation float16", "Sums in half", SUM, HALF, order="float16")
re.fault("n-minus-1", "gain row-statistic offset", "Divides by n - 1", drawn(MEAN, UNIT), SINGLE)
re.fault("mean-of-means", "row-statistic tail", "A partial block has a whole weight", MEAN[:3])
NEGATIVE, LOUD = drawn(PEAK, {"uniform": [-9, -1]}), drawn(NORM, {"normal": [0, 120]})
re.fault("starts-at-zero", "zero extra-terms row-statistic saturation", "The maximum starts at 0", NEGATIVE)
re.fault("half-squares", "overflow float16", "Squares in half", LOUD, HALF)
re.fault("no-shift", "overflow skipped-step", "The maximum is not subtracted", LARGE)

COUNTS = [row("ReduceSum", [9, n], {"values": [1]}) for n in (64, 100, 257, 500, 768, 1000)]
COUNTS = drawn(COUNTS, {"integers": [0, 2000000]})
it = Family("integer-sum", integer_sum, COUNTS, ("int32", "int64"))
it.sound("exact", "PyTorch sums integers in int64")
it.fault("as-floats", "integers-through-float32 float32 float32-accumulation", "A float-only library", dtype=F32)

AXES = [([8, 1000], 1), ([300, 17], 0), ([2, 4096], 1), ([3, 257, 5], 1), ([32, 512], 1), ([5, 777], -1)]
SCANS = [row("CumSum", shape, {"shape": [], "values": [axis]}) for shape, axis in AXES]
EXCLUSIVE, REVERSE = setting(SCANS, exclusive=1), setting(SCANS, reverse=1)
sc = Family("cumsum", scan, SCANS + EXCLUSIVE[:2] + REVERSE[:2] + drawn(SCANS[:2], UNIT))
sc.sound("serial", "ONNX Runtime's loop")
sc.sound("double", "PyTorch's CPU accumulator", dtype=np.float64)
sc.sound("doubling", "Hillis and Steele's scan, as tl.cumsum", method="doubling")
sc.sound("look-back", "CUB's DeviceScan", method="blocks")
sc.fault("short-carry", "missing-terms", "Only the previous block is carried", like="look-back")
sc.fault("exclusive-ignored", "ignored-attribute shifted extra-terms", "Always inclusive", EXCLUSIVE)
sc.fault("reverse-ignored", "ignored-attribute swapped", "Always forwards", REVERSE)
sc.fault("bf16-carry", "bfloat16-accumulation bfloat16", "A running sum in bfloat16", SCANS, BRAIN, dtype=BF16)

LISTS = [(16, 1000, 10), (64, 600, 8), (8, 5050, 50), (32, 1530, 5), (40, 700, 4), (12, 2040, 20)]
TOP = [row("TopK", [m, n], {"values": [k]}) for m, n, k in LISTS]
ARG = [row("ArgMax", [4 * m, n // 2], axis=-1) for m, n, _ in LISTS]
TIED, BELOW = drawn(ARG, {"integers": [0, 9]}), drawn(TOP, {"uniform": [-8, -1]})
se = Family("select", select, TOP + setting(TOP[:2], largest=0))
se.sound("topk-sort", "CUB's segmented radix sort")
se.sound("topk-two-stage", "FasterTransformer's two stages", method="blocks")
se.sound("argmax", "ONNX Runtime's ArgMax", ARG + TIED[:2] + setting(TIED[:2], select_last_index=1))
se.fault("one-per-block", "missing-terms", "Each block offers only its best", TOP, like="topk-two-stage")
se.fault("coarse-keys", "bfloat16", "Sorts on bfloat16 keys", TOP, SINGLE)
se.fault("integer-keys", "signedness swapped", "Compares floats' bits as integers", BELOW)
se.fault("vector-tail", "missing-terms tail", "The last partial tile is not searched", TOP)
se.fault("last-tie", "ignored-attribute rounding", "Compares with >=", TIED)
se.fault("byte-index", "narrow-index wrap overflow", "Keeps indices in bytes", ARG)

FAMILIES = [re, it, sc, se]
