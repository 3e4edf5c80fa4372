"""Imitations of forty more reports, chosen with no sight of the suites, which have since been tuned to them too.

The rules are those of imitations.py. Where a report covers several operators, one of them stands for the rest.
"""

# ruff: noqa: E501 (the table has a report on each line)

import math

import numpy as np
from imitations import (
    ATTENTION,
    BF16,
    F16,
    F32,
    F64,
    INFER,
    LLAMA,
    ORT,
    PYTORCH,
    Report,
    changed,
    dense,
    groups,
    is_image,
    laid,
    of,
    shape,
    spoilt,
    spoilt_where,
    wide,
)
from later_reports import I4, I8, I16, I32, I64, MLX, OPENVINO, TVM, U4, given, is_half

import opvet
from opvet.numerics.formats import DTYPES, convert

U8 = DTYPES["uint8"]
NCNN, TFJS, ONEDNN = "Tencent/ncnn#", "tensorflow/tfjs#", "uxlfoundation/oneDNN#"
GAPS = ("pitched", "sliced", "strided")
is_single = of(F32)


def is_scattered(tensor):
    return tensor.size > 0 and tensor.layout not in (None, "misaligned")


def overwritten(condition, value):
    """Keeps the output's type, and so every bit of an integer."""

    def kernel(case, inputs, right):
        y = np.array(right[0])
        y[np.broadcast_to(condition(inputs[0], y), y.shape)] = value(y) if callable(value) else value
        return [y, *right[1:]]

    return kernel


def windows(case):
    return opvet.window_axes(case, shape(case)[2:], case.attrs.get("kernel_shape") or shape(case, 1)[2:])


def is_dilated(case):
    return max(case.attrs.get("dilations") or [1]) > 1


def undilated(case):
    return case._replace(attrs={name: value for name, value in case.attrs.items() if name != "dilations"})


def is_square_window(case, kernel, stride, dilation):
    wanted = (kernel, stride, dilation)
    return is_image(case) and all((axis.kernel, axis.stride, axis.dilation) == wanted for axis in windows(case))


def is_small_packed_pointwise(case):
    if not (is_single(case) and is_square_window(case, 1, 1, 1) and groups(case) == 1):
        return False
    made, read = shape(case, 1)[:2]
    return read >= 64 and read % 4 == 0 == made % 4 and max(shape(case)[2:]) < 16


def is_wide_atrous(case):
    if not (is_single(case) and is_square_window(case, 3, 1, 4)):
        return False
    is_depthwise = groups(case) == shape(case)[1] >= 960
    return is_depthwise and min(shape(case)[2:]) >= 65 and case.outputs[0].shape == shape(case)


def is_halving_by_columns(case):
    if not (is_single(case) and is_square_window(case, 3, 2, 1) and groups(case) == 1):
        return False
    is_same = all(axis.size >= 14 and axis.output == -(-axis.size // 2) for axis in windows(case))
    return is_same and shape(case, 1)[0] >= 42 and shape(case, 1)[1] >= 20


def pixel_40_lost(case, inputs, right):
    return spoilt((..., *divmod(40, right[0].shape[3])))(case, inputs, right)


def is_thin_and_dilated(case):
    is_thin = is_image(case) and groups(case) == 1 and shape(case)[1] <= 4
    return of(F32, F16)(case) and is_thin and windows(case)[0].dilation > 1


def has_short_sums(case):
    is_short = is_image(case) and math.prod(shape(case, 1)[1:]) <= 3
    return of(F32, F16)(case) and is_short and laid(0, "channels_last")(case)


def has_one_channel_last(case):
    is_mixed = laid(1, "channels_last")(case) and not case.input(0).layout
    return is_single(case) and is_image(case) and is_mixed and shape(case)[1] == 1


def padded_as_if_undilated(case, inputs, right):
    before = [axis.before for axis in windows(undilated(case))]
    after = [max(axis.span - axis.size - start, 0) for axis, start in zip(windows(case), before, strict=True)]
    return opvet.reference(case._replace(attrs={**case.attrs, "auto_pad": "NOTSET", "pads": before + after}), inputs)[0]


def sized_as_if_undilated(case, inputs, right):
    sizes = (*shape(case)[:2], *(axis.output for axis in windows(undilated(case))))
    return [right[0] if sizes == right[0].shape else np.zeros(sizes, right[0].dtype)]


def starts_off_the_taps(case):
    return case.input(0).size > 0 and any(axis.before and axis.dilation > 1 for axis in windows(case))


def start_clamped(case, inputs, right):
    """A window that starts in the padding steps from 0 instead, as far as its old end."""
    x, moved = wide(inputs[0]), np.zeros(right[0].shape, bool)
    for number, axis in enumerate(windows(case), 2):
        taps, column = axis.positions(), (-1, *[1] * (x.ndim - number - 1))
        early = np.minimum(taps[:, 0], 0)
        moved |= (early % axis.dilation > 0).reshape(column)
        best = -np.inf
        for tap in taps.T - early:
            is_read = (tap <= taps[:, -1]) & (tap < axis.size)
            best = np.maximum(best, np.where(is_read.reshape(column), x.take(tap, number, mode="clip"), -np.inf))
        x = best
    return np.where(moved, x, wide(right[0]))


def is_adaptive_pool(case):
    """Whole windows lie side by side, as an adaptive pool's do where its size divides the input's."""
    return is_image(case) and all(
        axis.extent == axis.kernel == axis.stride and axis.span == axis.size and not axis.before
        for axis in windows(case)
    )


def is_nearest_upsample(case):
    is_spatial = len(shape(case)) in (4, 5) and case.outputs[0].shape[:2] == shape(case)[:2]
    return is_spatial and case.attrs["mode"] == "nearest" and of(F32, F16)(case)


def planes_into_channels_last(case, inputs, right):
    """The output inherits the input's layout, and is filled in row-major order."""
    y = right[0]
    return [np.moveaxis(y.reshape(len(y), *y.shape[2:], y.shape[1]), -1, 1).copy(), *right[1:]]


def is_long_batched(case):
    a, b = shape(case), shape(case, 1)
    is_batched = min(len(a), len(b)) >= 2 and max(len(a), len(b)) >= 3
    return of(F32, F16, BF16)(case) and is_batched and a[-1] >= 32767 and min(a[-2], b[-1]) >= 16


def last_tile_unclipped(case, inputs, right):
    """K is rounded up to a tile of 16. Other rows stand for the memory that follows."""
    a, b = inputs
    extra = -a.shape[-1] % 16
    if not extra:
        return right[0]
    return wide(right[0]) + np.roll(wide(a[..., :extra]), -1, -2) @ wide(b[..., :extra, :])


def is_batched_with_gaps(case):
    is_batched = min(len(shape(case)), len(shape(case, 1))) >= 3
    return of(F32, F16)(case) and is_batched and case.input(0).size > 0 and laid(0, *GAPS)(case)


def is_half_tile_awq(case):
    weights, product = (step.case for step in case.steps)
    is_awq = weights.input(0).dtype == U4 and given(weights.inputs, 2) is not None and of(F16)(case)
    return is_awq and len(shape(product, 1)) == 2 and shape(product, 1)[1] % 128 == 64


def normalised_length(case):
    return math.prod(shape(case)[case.attrs["axis"] :])


def queries(case):
    return shape(case)[-2]


def key_counts(case, inputs):
    """For each sample."""
    if given(inputs, 6) is not None:
        return inputs[6].astype(I64)
    past = given(case.inputs, 4)
    return np.full(shape(case)[0], shape(case, 1)[-2] + (past.shape[2] if past else 0))


def by_sample(flags, y):
    return np.reshape(flags, (-1, *[1] * (y.ndim - 1)))


def may_have_a_cache(case):
    return any(given(case.inputs, position) is not None for position in (4, 6))


def has_cached_keys(case, inputs, y):
    past = given(case.inputs, 4)
    return past.shape[2] > 0 if past else by_sample(key_counts(case, inputs) > queries(case), y)


def has_no_keys(case, inputs, y):
    return by_sample(key_counts(case, inputs) == 0, y)


def may_lack_keys(case):
    return is_half(case) and (given(case.inputs, 6) is not None or shape(case, 1)[-2] == 0)


def in_a_skipped_tile(case, inputs, y):
    """A tile has 128 rows, each a query in one of a key head's query heads. Its causal end lies before key 0."""
    if is_image(case):
        ratio = shape(case)[1] // shape(case, 1)[1]
    else:
        ratio = case.attrs["q_num_heads"] // case.attrs["kv_num_heads"]
    tile_ends = (np.arange(queries(case)) * ratio // 128 + 1) * 128
    return by_sample(key_counts(case, inputs), y) - queries(case) - (-tile_ends[:, None] // ratio) < 0


def operands_taken_as_packed(case, inputs, right):
    return opvet.reference(case, [*(dense(x) if x.size else x for x in inputs[:3]), *inputs[3:]])[0]


def adds_a_residual(case):
    add = case.steps[1].case
    return shape(add) == shape(add, 1)


def saturated_before_the_sum(case, inputs, right):
    values = {tensor.name: x for tensor, x in zip(case.inputs, inputs, strict=True) if tensor}
    for step in case.steps:
        y = opvet.reference(step.case, [values.get(name) for name in step.inputs])[0]
        values[step.output] = y.clip(-128, 127) if step is case.steps[0] else y
    return y


def is_slope_ambiguous(case):
    x, slope = shape(case), shape(case, 1)
    return is_single(case) and len(x) >= 3 and slope == (x[1],) and x[1] > 1


def mean_of_all(case, inputs, right):
    if right[0].size == 1 and (case.attrs["keepdims"] or not right[0].ndim):
        return right[0]
    mean = wide(inputs[0]).sum(keepdims=bool(case.attrs["keepdims"])) / np.float64(inputs[0].size)
    return [convert(np.asarray(mean), right[0].dtype)]


def has_axes_input(case):
    axes = given(case.inputs, 1)
    return axes is not None and axes.size > 0


def is_total(case):
    return case.input(0).size > 1 == case.outputs[0].size


def only_negative_zeros(case, inputs, y):
    others = ~((inputs[0] == 0) & np.signbit(inputs[0]))
    return opvet.reference(case, [others.astype(F32), *inputs[1:]])[0] == 0


def without_subnormals(x):
    return np.where(abs(x) < np.finfo(F32).tiny, F32.type(0), x)


def exponent_moves_out(case, inputs, right):
    """log(a ** b) becomes b * log(|a|), which has a value where the power has none."""
    values = {tensor.name: x for tensor, x in zip(case.inputs, inputs, strict=True)}
    a, b = (wide(values[name]) for name in case.steps[0].inputs)
    return np.where(np.isnan(right[0]) & (a < 0), b * np.log(abs(a)), wide(right[0]))


def through_float32(case, inputs, right):
    return np.where(abs(wide(right[0])) < 2**62, right[0].astype(F32).astype(I64), right[0])


# fmt: off
LATEST = [
    Report(NCNN + "1384", "a packed 1×1 kernel on a map under 16×16", "Conv", is_small_packed_pointwise, spoilt()),
    Report(TFJS + "8389", "arguments of tens of millions", "Cos", is_single, overwritten(lambda x, y: np.isfinite(x) & (abs(x) >= 62586396), 0)),
    Report(TFJS + "5378", "depthwise with a dilation of 4, from 960×65×65", "Conv", is_wide_atrous, spoilt()),
    Report(PYTORCH + "195163", "from a K of 32,767, a batch's last tile overruns", "MatMul", is_long_batched, last_tile_unclipped),
    Report(PYTORCH + "90273", "the maximum of int64 is its first value", "ReduceMax", lambda c: of(I64)(c) and is_total(c), lambda c, x, y: np.full_like(y[0], x[0].flat[0])),
    Report("vllm-project/vllm#13227", "4-bit weights whose N is 64 past a multiple of 128", "DequantizeLinear+MatMul", is_half_tile_awq, spoilt()),
    Report(LLAMA + "17250", "the sum over a row of 768", "RMSNormalization", lambda c: is_single(c) and normalised_length(c) == 768, spoilt()),
    Report("sgl-project/sgl-kernel-xpu#196", "several queries after cached keys", ATTENTION, lambda c: is_half(c) and queries(c) > 1 and may_have_a_cache(c), spoilt_where(has_cached_keys, 0)),
    Report(ONEDNN + "971", "a sum and then a ReLU, fused in float32", "Conv+Add+Relu", lambda c: is_single(c) and adds_a_residual(c), spoilt()),
    Report(ONEDNN + "1870", "int8 saturates before the fused sum", "ConvInteger+Add+Clip", adds_a_residual, saturated_before_the_sum),
    Report(TVM + "18598", "a vector of slopes runs along axis 1", "PRelu", is_slope_ambiguous, lambda c, x, y: np.where(x[0] < 0, x[0] * x[1].reshape(-1, *[1] * (x[0].ndim - 2)), x[0])),
    Report(TVM + "7270", "at axis 0 the result has one axis", "Flatten", lambda c: c.attrs["axis"] == 0, lambda c, x, y: [y[0].ravel()]),
    Report(TVM + "18698", "before opset 13 the axes are lost", "ReduceMean", lambda c: c.opset < 13 and c.attrs.get("axes"), mean_of_all),
    Report(MLX + "577", "NaN is passed over", "ReduceMax", is_single, changed(0, lambda x: np.where(np.isnan(x), F32.type(-np.inf), x))),
    Report(MLX + "574", "infinity", "Log1p", is_single, overwritten(lambda x, y: x == np.inf, np.nan)),
    Report(MLX + "2504", "a kernel of 182×182", "Conv", lambda c: is_single(c) and is_image(c) and min(shape(c, 1)[2:]) >= 182, spoilt()),
    Report(MLX + "1895", "subnormals compare as zero", "ArgMin", lambda c: c.input(0).dtype == F32, changed(0, without_subnormals)),
    Report("tensorflow/tensorflow#57744", "the logarithm of a power hides its NaN", "Pow+Log", is_single, exponent_moves_out),
    Report("openxla/xla#5544", "more than 8,192 negative zeros give -inf", "ReduceMax", lambda c: is_single(c) and c.input(0).size > 8192 * c.outputs[0].size, spoilt_where(only_negative_zeros, -np.inf)),
    Report(NCNN + "1283", "3×3 with a stride of 2 gets one pixel wrong", "Conv", is_halving_by_columns, pixel_40_lost),
    Report("onnx/onnx#4849", "the output's size ignores the dilations", "LpPool", is_dilated, sized_as_if_undilated),
    Report("ROCm/MIOpen#2624", "4 channels or fewer, dilated down the height", "Conv", is_thin_and_dilated, spoilt()),
    Report("Samsung/ONE#4873", "SAME padding ignores the dilations", "Conv", lambda c: is_image(c) and is_dilated(c) and c.attrs["auto_pad"] == "SAME_UPPER", padded_as_if_undilated),
    Report(ORT + "29637", "a dilated window in the padding restarts at 0", "MaxPool", lambda c: of(F64, F32, F16, I8, U8)(c) and starts_off_the_taps(c), start_clamped),
    Report(OPENVINO + "35890", "int64 past 32 bits gives 0", "Abs", of(I64), overwritten(lambda x, y: x != x.astype(I32), 0)),
    Report(OPENVINO + "37967", "the least integer saturates and does not wrap", "Neg", of(I8, I16, I32, I64), overwritten(lambda x, y: x == np.iinfo(x.dtype).min, lambda y: np.iinfo(y.dtype).max)),
    Report(OPENVINO + "4983", "negative int4", "Cast", lambda c: c.input(0).dtype == I4, overwritten(lambda x, y: x.astype(I8) < 0, 0)),
    Report(OPENVINO + "35838", "int64 powers are only near", "Pow", lambda c: of(I64)(c) and c.input(1).dtype == I64, through_float32),
    Report(OPENVINO + "31636", "negative results are lost", "MatMul", is_single, spoilt_where(lambda c, x, y: y < 0, 0)),
    Report(INFER + "1533", "a tile of queries before every key is not written", ATTENTION, lambda c: is_half(c) and c.attrs["is_causal"] and given(c.inputs, 6) is not None, spoilt_where(in_a_skipped_tile)),
    Report(INFER + "353", "several queries and an empty cache", ATTENTION, lambda c: may_lack_keys(c) and queries(c) > 1, spoilt_where(has_no_keys)),
    Report(LLAMA + "13155", "batched activations with gaps are taken as packed", "MatMul", is_batched_with_gaps, changed(0, dense)),
    Report(LLAMA + "11281", "Q, K and V are taken as packed", ATTENTION, lambda c: of(F16)(c) and any(map(is_scattered, c.inputs[:3])), operands_taken_as_packed),
    Report(LLAMA + "2830", "the input is taken as packed", "RotaryEmbedding", lambda c: is_single(c) and is_scattered(c.input(0)), changed(0, dense)),
    Report(PYTORCH + "82060", "one input channel, and only the weights channels-last", "Conv", has_one_channel_last, spoilt()),
    Report(PYTORCH + "33197", "a NaN in a channels-last tensor gives a number", "ReduceMax", lambda c: is_single(c) and is_image(c) and is_total(c) and laid(0, "channels_last")(c), spoilt_where(lambda c, x, y: np.isnan(y), 0)),
    Report(PYTORCH + "67239", "a channels-last output is written by planes", "MaxPool", lambda c: of(F32, F16)(c) and laid(0, "channels_last")(c) and is_adaptive_pool(c), planes_into_channels_last),
    Report(PYTORCH + "54744", "a channels-last output is written by planes", "Resize", lambda c: laid(0, "channels_last")(c) and is_nearest_upsample(c), planes_into_channels_last),
    Report(OPENVINO + "25169", "axes that come as an input are lost", "ReduceMean", has_axes_input, mean_of_all),
    Report("ROCm/MIOpen#1137", "channels-last, with 3 terms or fewer in each sum", "Conv", has_short_sums, spoilt()),
]
# fmt: on
