"""Quantisation, and products and convolutions of integers."""

import numpy as np

from .arithmetic import BF16, F16, F32, F64, through
from .convolutions import patches
from .family import FINE, SINGLE, Family, drawn, row


def half_away(x):
    return np.trunc(x + np.copysign(0.5, x))


def magic(x):
    """Rounds by adding and removing 1.5 times 2**23."""
    return (x.astype(F32) + F32(12582912)) - F32(12582912)


def saturate(y, dtype, bug):
    limits = np.iinfo(dtype)
    return y.astype(np.int64) if bug == "wraps" else np.clip(y, limits.min + (bug == "narrow-range"), limits.max)


def expand(case, parameter, x, bug):
    """Gives each element its scale or zero point."""
    if parameter.ndim == 0:
        return parameter
    axis, block = case.attrs["axis"], case.attrs["block_size"]
    index = np.arange(x.shape[axis])
    if block:
        index = np.minimum(index + (bug == "block-edge"), index[-1]) // block
        return np.take(parameter, index, axis)
    return parameter[index * (bug != "first-scale")].reshape(-1, *[1] * (x.ndim - 1 - axis))


def quantise(case, x, scale, zero, reciprocal=False, rounding=np.rint, bug=""):
    scale, zero = expand(case, scale, x, bug), expand(case, zero, x, bug).astype(F32)
    steps = x * (1 / scale) if reciprocal else x / scale
    if bug == "bf16-inverse":
        steps = x * through(1 / scale, BF16)
    y = rounding(steps + zero) if bug == "zero-point-first" else rounding(steps) + zero
    return saturate(y, case.outputs[0].dtype, bug)


def dequantise(case, x, scale, zero=None, wide=F32, bug=""):
    if bug == "read-signed":
        x = x.view(np.int8)
    if bug == "nibble-order":
        x = x[..., np.arange(x.shape[-1]) ^ 1]
    zero = 0 if zero is None or bug == "no-zero-point" else expand(case, zero, x, bug).astype(wide)
    steps = x.astype(wide) - zero
    if bug == "byte-difference":
        steps = steps.astype(np.int64).astype(x.dtype).astype(wide)
    return steps * expand(case, through(scale, F16) if bug == "half-scales" else scale, x, bug)


def dynamic(case, x, rounding=np.rint, bug=""):
    low, high = (x.min(), x.max()) if bug == "range-lacks-zero" else (min(x.min(), F32(0)), max(x.max(), F32(0)))
    scale = (high - low) / F32(256 if bug == "256-steps" else 255)
    zero = np.rint(np.clip(-low / scale, 0, 255))
    return [np.clip(rounding(x / scale) + zero, 0, 255), scale, zero]


def accumulate(a, b, a_zero, b_zero, expanded, bug):
    """Float64 holds these integers exactly."""
    a, b, a_zero, b_zero = (np.asarray(v, F64) for v in (a, b, a_zero, b_zero))
    if not expanded:
        return (a - a_zero) @ (b - b_zero)
    raw = a @ b
    if bug == "pairs-saturate":
        pairs = (a[:, :, None] * b).reshape(len(a), -1, 2, b.shape[-1]).sum(2)
        raw = np.clip(pairs, -32768, 32767).sum(1)
    cross = 0 if bug == "no-cross-term" else a.shape[-1] * a_zero * b_zero
    return raw - b_zero * a.sum(-1, keepdims=True) - a_zero * b.sum(-2, keepdims=True) + cross


def requantise(case, sums, scales, zero, method, rounding, bug):
    left, right, out = (np.asarray(scale, F32 if method == "float32" else F64) for scale in scales)
    factor = left * right / out
    if method == "fixed" or bug == "short-multiplier":
        mantissa, exponent = np.frexp(factor)
        bits = 7 if bug == "short-multiplier" else 31
        factor = np.ldexp(np.floor(mantissa * 2.0**bits), exponent - bits)
    return saturate(rounding(sums.astype(factor.dtype) * factor) + F32(zero), case.outputs[0].dtype, bug)


def product(case, *operands, expanded=False, method="float32", rounding=np.rint, bug=""):
    if case.op == "MatMulInteger":
        sums = accumulate(*operands, expanded, bug)
        return sums.astype(F32) if bug == "float-result" else sums
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = operands
    sums = accumulate(a, b, a_zero, b_zero, expanded, bug)
    return requantise(case, sums, (a_scale, b_scale, scale), zero, method, rounding, bug)


def convolve(case, *operands, expanded=False, method="float32", rounding=np.rint, bug=""):
    if case.op == "ConvInteger":
        x, w, x_zero, w_zero = operands
    else:
        x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias = operands
    columns = patches(case, x, w.shape[2:], 0 if bug == "pads-with-zero" else x_zero)
    columns = np.moveaxis(columns, -1, 2).reshape(len(x), w[0].size, -1)
    sums = accumulate(w.reshape(len(w), -1), columns, w_zero.reshape(-1, 1), x_zero, expanded, bug)
    if case.op == "ConvInteger":
        return sums
    w_scale = w_scale[:1] if bug == "first-scale" else w_scale
    sums = sums + (0 if bug == "no-bias" else bias[:, None])
    return requantise(case, sums, (x_scale, w_scale[:, None], scale), zero, method, rounding, bug)


def typed(dtype, *shape, **more):
    return {"shape": list(shape), "dtype": dtype, **more}


BYTES = ("uint8", "int8")
SHAPES = [[32, 256], [17, 333], [2, 12, 9, 9]]
TENSOR = [row("QuantizeLinear", x, [], typed(dtype)) for x in SHAPES for dtype in BYTES]
CHANNEL = [row("QuantizeLinear", x, x[1:2], typed(dtype, x[1])) for x in SHAPES for dtype in BYTES]
QUARTER = {"shape": [], "values": [0.25]}
GRID = [
    row("QuantizeLinear", x, QUARTER, typed(dtype, values=[z]))
    for x in SHAPES
    for dtype, z in [("uint8", 127), ("int8", 3)]
]
TIES, BEYOND = drawn(GRID, {"integers": [-200, 200], "scale": 0.125}), drawn(GRID, {"normal": [0, 25]})

qu = Family("quantize", quantise, TENSOR + CHANNEL, SINGLE)
qu.sound("divide", "MLAS's QuantizeLinear", TENSOR + CHANNEL + TIES[:2])
qu.sound("reciprocal", "FBGEMM and PyTorch", reciprocal=True)
qu.sound("magic", "XNNPACK's magic bias", TIES + BEYOND, FINE, reciprocal=True, rounding=magic)
qu.fault("ties-away", "rounding", "roundf in place of rintf", TIES, rounding=half_away)
qu.fault("truncates", "truncation rounding", "A cast to int", rounding=np.trunc)
qu.fault("zero-point-first", "rounding swapped", "Rounds after adding the zero point", TIES)
qu.fault("wraps", "wrap saturation overflow skipped-step", "No clamp", BEYOND)
qu.fault("narrow-range", "saturation", "Clamps at -127", BEYOND)
qu.fault("first-scale", "stuck-index wrong-group ignored-attribute", "Per-tensor only", CHANNEL)
qu.fault("bf16-inverse", "bfloat16 ignored-attribute gain", "The inverse scale in bfloat16", CHANNEL)

WHOLE = [row("DequantizeLinear", x, [], []) for x in [*SHAPES, [4099], [8, 1000], [3, 5, 77]]]
AXIS = [row("DequantizeLinear", x, x[:1], x[:1], axis=0) for x in SHAPES]
BLOCKS = [
    row("DequantizeLinear", [m, n], typed(dtype, m, n // block), block_size=block)
    for m, n, block in [(32, 256, 32), (9, 384, 128), (20, 96, 16)]
    for dtype in ("float16", "float32")
]
de = Family("dequantize", dequantise, WHOLE + AXIS, BYTES)
de.sound("float32", "ONNX Runtime's DequantizeLinear")
de.sound("double", "TFLite's reference", wide=F64)
de.sound("blocks", "llama.cpp's block formats", BLOCKS, ("int4", "int8", "float8_e4m3fn", "float4_e2m1fn"))
de.fault("no-zero-point", "ignored-input offset skipped-step", "Symmetric only")
de.fault("read-signed", "signedness wrap", "uint8 is read as int8", types=("uint8",))
de.fault("byte-difference", "wrap overflow signedness", "Subtracts in 8 bits", AXIS)
de.fault("nibble-order", "swapped shifted", "High nibble first", BLOCKS, ("int4",))
de.fault("block-edge", "shifted wrong-group lane", "The scale changes one element early", BLOCKS, ("int4", "int8"))
de.fault("half-scales", "float16 tf32 gain ignored-attribute", "Scales kept in half", AXIS)

RANGES = [row("DynamicQuantizeLinear", each["inputs"][0]) for each in WHOLE]
ABOVE = drawn(RANGES, {"uniform": [1, 5]})
dy = Family("dynamic-quantize", dynamic, RANGES + ABOVE[:2], SINGLE)
dy.sound("min-max", "ONNX Runtime's DynamicQuantizeLinear")
dy.fault("range-lacks-zero", "row-statistic saturation gain ignored-attribute skipped-step", "0 is left out", ABOVE)
dy.fault("256-steps", "gain ignored-attribute", "Divides the range by 256")

SIZES = [(16, 256, 32), (7, 130, 45), (1, 512, 64), (33, 64, 17)]
INTEGER = [row("MatMulInteger", [m, k], [k, n], [], []) for m, k, n in SIZES]
MIXED = [row("MatMulInteger", [m, k], typed("int8", k, n), [], typed("int8")) for m, k, n in SIZES + SIZES[:2]]
ZERO, BRIGHT = {"shape": [], "values": [0]}, {"integers": [100, 127]}
DEEP = [row("MatMulInteger", [4, k], [k, 9], ZERO, ZERO) for k in (2048, 3001, 4096)]
DEEP = drawn(drawn(DEEP, BRIGHT), BRIGHT, 1)
LINEAR = [row("QLinearMatMul", [m, k], [], [], [k, n], [], [], [], []) for m, k, n in SIZES]
qm = Family("quantized-matmul", product, LINEAR, BYTES)
qm.sound("float32", "MLAS's requantisation", expanded=True)
qm.sound("magic", "XNNPACK's fp32 requantisation", rounding=magic)
qm.sound("fixed-point", "ruy's multiplier with one rounding", method="fixed")
qm.sound("integer", "gemmlowp's row and column sums", INTEGER + DEEP, expanded=True)
qm.sound("vnni", "oneDNN's u8s8 with VNNI", MIXED, ("uint8",), expanded=True)
qm.fault("pairs-saturate", "saturation overflow", "vpmaddubsw", MIXED, ("uint8",))
qm.fault("no-cross-term", "offset missing-terms skipped-step", "K·za·zb is missing", INTEGER)
qm.fault("float-result", "integers-through-float32 float32", "Passes through float32", DEEP)
qm.fault("floors", "truncation rounding offset", "A plain right shift", rounding=np.floor)
qm.fault("short-multiplier", "gain approximation ignored-attribute truncation single-element", "A 7-bit multiplier")

LAYERS = [([1, 16, 14, 14], 16, 3), ([2, 3, 17, 19], 10, 5), ([1, 37, 7, 7], 12, 3)]
CONVS = [row("ConvInteger", x, [m, x[1], k, k], [], [], pads=[k // 2] * 4) for x, m, k in LAYERS]
SCALED = [
    row("QLinearConv", x, [], [], [m, x[1], k, k], [m], [m], [], [], [m], pads=[k // 2] * 4) for x, m, k in LAYERS
]
qc = Family("quantized-conv", convolve, SCALED, BYTES)
qc.sound("float32", "QNNPACK's per-channel convolution", rounding=magic)
qc.sound("fixed-point", "CMSIS-NN with one rounding", method="fixed", expanded=True)
qc.sound("integer", "ONNX Runtime's ConvInteger", CONVS, expanded=True)
qc.fault("pads-with-zero", "border extra-terms", "Pads with 0, not the zero point", SCALED + CONVS)
qc.fault("first-scale", "stuck-index wrong-group gain ignored-attribute", "One weight scale")
qc.fault("no-bias", "ignored-input skipped-step offset missing-terms", "No bias")

FAMILIES = [qu, de, dy, qm, qc]
