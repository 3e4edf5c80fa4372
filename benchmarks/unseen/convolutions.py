"""Convolutions and pools."""

import itertools

import numpy as np

from .arithmetic import dot, edits, loads, rounder, skips_tail, total
from .family import BRAIN, HALF, SINGLE, Family, drawn, row, setting


def geometry(case, rank):
    attrs = case.attrs
    return attrs.get("strides", [1] * rank), attrs.get("dilations", [1] * rank), attrs.get("pads", [0] * 2 * rank)


def window(tap, strides, dilations, sizes):
    axes = zip(tap, strides, dilations, sizes, strict=True)
    return (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, s, d, n in axes))


def patches(case, x, kernel, fill=0.0, bug=""):
    """Every window, as [batch, channel, *place, tap]."""
    rank, sizes = len(kernel), case.outputs[0].shape[2:]
    strides, dilations, pads = geometry(case, rank)
    if bug == "dilation-ignored":
        dilations = [1] * rank
    if bug == "pads-swapped":
        pads = pads[rank:]
    widths = [(0, 0), (0, 0)] + [(pads[i], kernel[i] * dilations[i] + strides[i]) for i in range(rank)]
    if bug in ("clamped-edge", "wrapped-edge"):
        x = np.pad(x, widths, "edge" if bug == "clamped-edge" else "wrap")
    else:
        x = np.pad(x, widths, constant_values=fill)
    if bug == "window-late":
        x = x[..., 1:]
    return np.stack([x[window(tap, strides, dilations, sizes)] for tap in np.ndindex(*kernel)], -1)


def conv(case, x, w, b=None, order="blas", taps_first=False, preload=False, stored=False, bug=""):
    groups, batch = case.attrs["group"], len(x)
    columns = patches(case, x, w.shape[2:], bug=bug)
    columns = columns.reshape(batch, groups, w.shape[1], -1, columns.shape[-1]).swapaxes(3, 4)
    w = w.reshape(groups, len(w) // groups, w.shape[1], -1)
    if bug == "flipped":
        w = w[..., ::-1]
    if bug == "first-group":
        columns = np.repeat(columns[:, :1], groups, 1)
    if bug == "channel-tail":
        w = w * (np.arange(w.shape[2]) < w.shape[2] // 4 * 4)[:, None]
    if taps_first:
        w, columns = w.swapaxes(2, 3), columns.swapaxes(2, 3)
    w, columns = w.reshape(*w.shape[:2], -1), columns.reshape(batch, groups, -1, columns.shape[-1])
    bias = 0.0 if b is None else b.reshape(groups, -1, 1)
    return dot(w, columns, order, bias) if preload else rounder(case, stored)(dot(w, columns, order)) + bias


def deconv(case, x, w, b, order="blas", backwards=False, bug=""):
    strides, dilations, pads = geometry(case, 2)
    height, width = case.outputs[0].shape[2:]
    canvas = np.zeros((len(x), w.shape[1], height + 8, width + 8), np.float32)
    taps = list(itertools.product(*map(range, w.shape[2:])))
    for tap in reversed(taps) if backwards else taps:
        part = dot(w[..., *tap].T, x.reshape(*x.shape[:2], -1), order).reshape(len(x), -1, *x.shape[2:])
        place = window(tap, strides, dilations, x.shape[2:])
        canvas[place] = part if bug == "overwrites" else canvas[place] + part
    top, left = (0, 0) if bug == "crop-at-end" else pads[:2]
    return canvas[..., top : top + height, left : left + width] + b[:, None, None]


def pool(case, x, order="serial", scaling="divide", stored=False, bug=""):
    kernel = case.attrs.get("kernel_shape", x.shape[2:])
    if case.op == "MaxPool":
        best = patches(case, x, kernel, 0.0 if bug == "zero-padding" else -np.inf, bug)
        return (np.fmax if bug == "drops-nan" else np.maximum).reduce(best, -1)
    if case.op == "GlobalAveragePool":
        taps = x.reshape(*x.shape[:2], -1)
        count = np.float32(taps.shape[-1] + (-taps.shape[-1] % 8 if bug == "padded-count" else 0))
    else:
        taps = patches(case, x, kernel, bug=bug)
        if case.op == "LpPool":
            return np.sqrt(total(taps * taps, order))
        padding = case.attrs["count_include_pad"] or bug == "counts-padding"
        count = total(patches(case, np.ones_like(x[:1, :1]), kernel, float(padding)))
    if scaling == "weights":
        return total(taps * (1 / count), order)
    summed = rounder(case, stored)(total(taps, order))
    return summed / count if scaling == "divide" else summed * (1 / count)


def layer(x, filters, kernel, group=1, **attrs):
    return row("Conv", x, [filters, x[1] // group, *kernel], [filters], group=group, **attrs)


def as_channels_last(x):
    return np.moveaxis(x, 1, -1).reshape(x.shape)


ONE = [1, 1, 1, 1]
PADDED = [
    layer([2, 16, 14, 14], 16, [3, 3], pads=ONE),
    layer([1, 3, 33, 31], 12, [7, 7], pads=[3, 3, 3, 3], strides=[2, 2]),
    layer([1, 64, 7, 7], 24, [3, 3], pads=ONE),
    layer([2, 22, 101], 10, [5], pads=[2, 2]),
    layer([1, 6, 5, 9, 9], 8, [3, 3, 3], pads=[1] * 6),
]
POINTWISE = [layer([2, 96, 9, 9], 32, [1, 1]), layer([1, 130, 12, 13], 17, [1, 1], strides=[2, 2])]
GROUPED = [
    layer([2, 32, 14, 14], 32, [3, 3], 32, pads=ONE),
    layer([1, 24, 17, 15], 12, [3, 3], 4),
    layer([2, 40, 67], 40, [4], 40, pads=[3, 0]),
]
DILATED = [layer([1, 8, 19, 19], 8, [3, 3], dilations=[2, 2]), layer([2, 16, 90], 8, [3], dilations=[4], pads=[4, 4])]
UNEVEN = [layer([1, 8, 16, 16], 8, [3, 3], pads=[0, 0, 1, 1], strides=[2, 2]), GROUPED[2]]
WIDE = [layer([1, c, 7, 7], 16, [3, 3], pads=ONE) for c in (48, 64, 100, 128, 192, 256)]
ODD = [PADDED[3], PADDED[4], POINTWISE[1]]

cv = Family("conv", conv, PADDED + POINTWISE + GROUPED + DILATED)
cv.sound("im2col", "Caffe and MLAS: im2col, then sgemm")
cv.sound("implicit-gemm", "cuDNN's implicit GEMM in NHWC", order="mma", taps_first=True)
cv.sound("indirect", "XNNPACK's indirect convolution", order="fma", taps_first=True, preload=True)
cv.sound("separate-bias", "PyTorch adds the bias after cuDNN", order="tiled", stored=True)
cv.sound("direct", "oneDNN's direct convolution", PADDED + UNEVEN, order="fma", preload=True)
cv.sound("depthwise", "PyTorch's depthwise CUDA kernel", GROUPED, order="serial", preload=True)
cv.sound("split-k", "CUTLASS split-K on inputs after a Relu", drawn(WIDE, {"uniform": [0, 3]}), order="split")
cv.sound("dot-rows", "ggml's im2col and vec_dot", order="simd")
cv.sound("pointwise", "A 1×1 convolution as one GEMM, as in ncnn", POINTWISE, order="tiled", preload=True)
cv.sound("dilated", "TFLite's reference loops", DILATED + UNEVEN, order="serial", taps_first=True)
cv.fault("tf32", "tf32 float16", "cuDNN's default TF32", types=SINGLE, load=loads("tf32"))
cv.fault("half-sums", "float16-accumulation float16", "TRUE_HALF_CONFIG", WIDE, HALF, order="float16")
cv.fault("flipped", "transposed swapped shifted", "Convolves in place of correlating", PADDED)
cv.fault("clamped-edge", "border extra-terms", "A sampler clamps in place of zero padding", PADDED)
cv.fault("wrapped-edge", "border extra-terms wrap", "Indices wrap round the image", PADDED)
cv.fault("dilation-ignored", "ignored-attribute shifted strides", "No dilation", DILATED)
cv.fault("pads-swapped", "shifted border swapped ignored-attribute", "The end's pad comes first", UNEVEN)
cv.fault("first-group", "wrong-group stuck-index", "No group offset on the input", GROUPED)
cv.fault("channel-tail", "missing-terms tail", "Channels are read in fours", ODD)
cv.fault("layout", "strides transposed", "NHWC is read as NCHW", load=edits(0, as_channels_last))
cv.fault(
    "width-tail", "tail unwritten nan border one-slice", "No last tile", PADDED[:4:3], finish=skips_tail(4, np.nan)
)

UPSAMPLING = [
    row("ConvTranspose", [2, 16, 8, 8], [16, 8, 4, 4], [8], strides=[2, 2], pads=ONE),
    row("ConvTranspose", [1, 37, 7, 9], [37, 5, 3, 3], [5], strides=[2, 2], pads=ONE, output_padding=[1, 1]),
    row("ConvTranspose", [1, 64, 10, 10], [64, 12, 3, 3], [12], pads=ONE),
]
ct = Family("conv-transpose", deconv, UPSAMPLING)
ct.sound("col2im", "MLAS: sgemm, then col2im")
ct.sound("dgrad", "cuDNN's data gradient", order="mma", backwards=True)
ct.sound("subpixel", "XNNPACK's subconvolutions", order="fma")
ct.fault("overwrites", "missing-terms", "col2im assigns in place of adding")
ct.fault("crop-at-end", "shifted border ignored-attribute", "The leading pad is not cropped")


def pools(op):
    return [
        row(op, [2, 8, 28, 28], kernel_shape=[3, 3], strides=[2, 2], pads=ONE),
        row(op, [1, 5, 17, 19], kernel_shape=[5, 5], pads=[2, 2, 2, 2]),
        row(op, [3, 7, 99], kernel_shape=[4], strides=[3], pads=[2, 1]),
        row(op, [2, 16, 16, 16], kernel_shape=[2, 2], strides=[2, 2]),
    ]


MEANS, MAXIMA = pools("AveragePool"), pools("MaxPool")
PLANES = [[2, 64, 7, 7], [1, 24, 35, 35], [3, 10, 14, 14], [2, 8, 56, 56], [2, 16, 1500], [1, 32, 28, 28]]
GLOBAL = [row("GlobalAveragePool", shape) for shape in PLANES]
ACTIVE = drawn(GLOBAL, {"uniform": [0, 6]})
HOLES = drawn(MAXIMA, {"special": [float("nan")], "special_share": 0.05})
po = Family("pool", pool, MEANS + setting(MEANS[:2], count_include_pad=1))
po.sound("average", "PyTorch's avg_pool")
po.sound("average-reciprocal", "XNNPACK's avgpool", scaling="reciprocal", order="simd")
po.sound("average-as-conv", "A depthwise convolution, as NPU compilers lower it", scaling="weights")
po.sound("average-stored-sum", "XLA's reduce_window, then a division", stored=True)
po.sound("max", "oneDNN's max pooling", MAXIMA + setting(MAXIMA[:1], ceil_mode=1))
po.sound("l2", "ONNX Runtime's LpPool", pools("LpPool"))
po.sound("global-simd", "MLAS's global pool", GLOBAL + ACTIVE, order="simd")
po.sound("global-serial", "XNNPACK's NHWC global pool", ACTIVE, scaling="reciprocal")
po.fault("counts-padding", "border ignored-attribute extra-terms one-slice", "Divides by the whole window", MEANS[:3])
po.fault("zero-padding", "border zero extra-terms one-slice", "Pads a maximum with 0", MAXIMA[:3:2], like="max")
po.fault("window-late", "shifted", "Windows start one column late", MAXIMA, like="max")
po.fault("drops-nan", "special-lost", "fmaxf loses NaN", HOLES, like="max")
po.fault("padded-count", "gain row-statistic extra-terms offset", "Divides by the padded size", ACTIVE[:3])
po.fault(
    "bf16-sums",
    "bfloat16-accumulation bfloat16 missing-terms gain offset",
    "Sums in the input type",
    ACTIVE,
    BRAIN,
    order="bfloat16",
)

FAMILIES = [cv, ct, po]
