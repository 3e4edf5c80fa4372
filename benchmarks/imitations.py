"""Imitations of public reports of wrong results. Each is the reference, but for the fault that the report describes.

Where a report gives the mechanism, that is imitated. Where it gives only when the fault strikes, the result is spoilt then.
"""

# ruff: noqa: E501 (the tables have a report on each line)

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

import opvet
from opvet.core.layouts import as_row_major
from opvet.numerics.formats import DTYPES, convert

F16, BF16, F32, F64 = (DTYPES[name] for name in ("float16", "bfloat16", "float32", "float64"))
# `large` is run at a 128th of its size, and so is the reach of a 32-bit offset.
SIGNED_REACH = 2**31 // 128


class Report(NamedTuple):
    source: str  # on GitHub
    fault: str
    op: str
    strikes: Callable  # (case) -> whether the fault can show
    kernel: Callable  # (case, inputs, the right outputs) -> the first output, or a list of all


def shape(case, position=0):
    return case.input(position).shape


def of(*dtypes):
    return lambda case: case.outputs[0].dtype in dtypes


def laid(position, *layouts):
    return lambda case: bool(x := (*case.inputs, None, None, None)[position]) and x.layout in layouts


def has(case, name):
    return any(x and x.name == name for x in case.inputs)


def wide(x):
    return x.astype(F64)


def changed(position, change):
    def kernel(case, inputs, right):
        return opvet.reference(case, [change(x) if i == position else x for i, x in enumerate(inputs)])[0]

    return kernel


def spoilt(place=..., value=0):
    def kernel(case, inputs, right):
        y = right[0].copy()
        y[place] = value
        return y

    return kernel


def spoilt_where(condition, value=np.nan):
    return lambda case, inputs, right: np.where(condition(case, inputs, right[0]), value, wide(right[0]))


def rows_lost_from(row):
    def kernel(case, inputs, right):
        y = right[0].copy()
        y.reshape(-1, y.shape[-1])[row:] = 0
        return y

    return kernel


def one_row_stride(x):
    """Takes the stride of the axis before the last for that of every row."""
    reach = sum((size - 1) * stride for size, stride in zip(x.shape[:-1], x.strides, strict=False))
    rows = [min(row * x.strides[-2], reach) for row in range(x.size // x.shape[-1])]
    flat = as_strided(x, (reach // x.itemsize + x.shape[-1],), (x.itemsize,))
    return np.stack([flat[row // x.itemsize :][: x.shape[-1]] for row in rows]).reshape(x.shape)


def written_densely(case, inputs, right):
    y = opvet.allocate(case.outputs[0])
    as_strided(y, strides=right[0].strides)[...] = right[0]
    return y


def wrapped(reach):
    def change(x):
        x = x.copy()
        x.reshape(-1)[reach:] = 0
        return x

    return change


def past(reach, position=0):
    return lambda case: case.inputs[position:] and case.inputs[position] and case.input(position).size > reach


def is_plain_attention(case):
    is_plain = len(case.inputs) == 3 and case.input(0).ndim == 4 and len(case.outputs) == 1
    return is_plain and not case.attrs["softcap"] and not case.attrs["is_causal"] and case.opset < 25


def attention(*, products=F64, least=-np.inf, padding=1, sums=F64, outputs=F64):
    def kernel(case, inputs, right):
        q, k, v = map(wide, inputs)
        k, v = (x.repeat(q.shape[1] // k.shape[1], 1) for x in (k, v))
        scores = wide(convert(q @ k.swapaxes(2, 3), products)) * case.attrs.get("scale", q.shape[3] ** -0.5)
        extra = -k.shape[2] % padding
        largest = np.maximum(scores.max(-1, keepdims=True), 0 if extra else least)
        weights = np.exp(scores - largest)
        total = np.zeros_like(largest) + (extra * np.exp(-largest) if extra else 0)
        for start in range(0, k.shape[2], 64):
            total = wide(convert(total + weights[..., start : start + 64].sum(-1, keepdims=True), sums))
        return wide(convert(weights @ v, outputs)) / np.where(total == 0, 1, total)

    return kernel


def overflowing(kernel):
    """Only that kernel's overflows, without its roundings."""
    return lambda case, inputs, right: np.where(np.isfinite(kernel(case, inputs, right)), wide(right[0]), np.nan)


def reads_padding(page):
    def condition(case, inputs, y):
        lengths = -(-inputs[6] // page) * page
        seen = [np.isnan(wide(v[..., :length, :])).any() for v, length in zip(inputs[2], lengths, strict=True)]
        return np.reshape(seen, (-1, *[1] * (y.ndim - 1)))

    return spoilt_where(condition)


def gelu(tanh):
    def kernel(case, inputs, right):
        x = inputs[0].astype(F64 if inputs[0].dtype == F64 else F32)
        return x / 2 * (1 + tanh(x.dtype.type(math.sqrt(2 / math.pi)) * (x + x.dtype.type(0.044715) * x**3)))

    return kernel


def by_exponential(z):
    return (np.exp(2 * z) - 1) / (np.exp(2 * z) + 1)


def tanh_gelu(*dtypes):
    return lambda case: case.attrs["approximate"] == "tanh" and of(*dtypes)(case)


def normalised(x, variance, case, scale, bias=0):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(variance + case.attrs["epsilon"]) * wide(scale) + bias


def padded_variance(case, inputs, right):
    x, n = wide(inputs[0]), shape(case)[-1]
    variance = x.var(-1, keepdims=True) + ((1 << (n - 1).bit_length()) - n) / n * x.mean(-1, keepdims=True) ** 2
    return normalised(x, variance, case, inputs[1])


def group_norm(moments):
    def kernel(case, inputs, right):
        x = inputs[0].reshape(len(inputs[0]), case.attrs["num_groups"], -1)
        mean, variance = (wide(each)[..., None] for each in moments(x))
        y = ((wide(x) - mean) / np.sqrt(variance + case.attrs["epsilon"])).reshape(shape(case))
        scale, bias = (wide(each).reshape(-1, *[1] * (y.ndim - 2)) for each in inputs[1:])
        return y * scale + bias

    return kernel


def welford(x):
    mean, squares = np.zeros(x.shape[:2], x.dtype), np.zeros(x.shape[:2], x.dtype)
    for count, value in enumerate(np.moveaxis(x, 2, 0), 1):
        step = value - mean
        mean = mean + step / x.dtype.type(count)
        squares = squares + step * (value - mean)
    return mean, wide(squares) / x.shape[2]


def summed_in_turn(case, inputs, right):
    a, b = inputs
    total = np.zeros(right[0].shape, a.dtype)
    for index in range(len(b)):
        total += a[:, index, None] * b[index]
    return total


def altered_step(number, **attrs):
    def kernel(case, inputs, right):
        step = case.steps[number]
        step = step._replace(case=step.case._replace(attrs={**step.case.attrs, **attrs}))
        return opvet.reference(case._replace(steps=(*case.steps[:number], step, *case.steps[number + 1 :])), inputs)[0]

    return kernel


def pad_joins_the_pool(case, inputs, right):
    """The pool counts its padding, and so its own too."""
    return altered_step(1, count_include_pad=1)(case, inputs, right)


def crowded_bucket(case, inputs, right):
    """A radix select keeps 4,096 of the values that share the k-th one's leading 8 bits."""
    x, kept = inputs[0], right[0].copy()
    for row, best in zip(x, kept, strict=True):
        buckets = row.astype(F16).view(np.uint16) >> 8
        lost = np.flatnonzero(buckets == best[-1:].astype(F16).view(np.uint16) >> 8)[4096:]
        best[:] = np.sort(wide(np.delete(row, lost)))[::-1][: len(best)]
    return kept


def pairs_saturate(case, inputs, right):
    a, b = (x.astype(np.int64) for x in inputs)
    pairs = (a[:, :, None] * b).reshape(len(a), -1, 2, b.shape[1]).sum(2)
    return pairs.clip(-(2**15), 2**15 - 1).sum(1)


def blocks_of_a(case, inputs):
    return wide(inputs[0]).reshape(len(inputs[0]), -1, 32)


def heads(case):
    """Of an attention with four axes in 16 bits: the batch, query heads for each key head, queries and head size."""
    if len(shape(case)) != 4 or not of(F16, BF16)(case):
        return 0, 0, 0, 0
    return shape(case)[0], shape(case)[1] // shape(case, 1)[1], *shape(case)[2:]


def packed_rows_mask(case, inputs, right):
    """The causal limit is taken as if each key head's query heads were folded into the rows."""
    _, ratio, queries, _ = heads(case)
    mask = np.arange(shape(case, 1)[2]) <= np.arange(queries)[:, None] // ratio
    masked = case._replace(inputs=(*case.inputs, opvet.Tensor("attn_mask", mask.dtype, mask.shape)))
    return opvet.reference(masked._replace(attrs={**case.attrs, "is_causal": 0}), [*inputs, mask])[0]


def end_pad_uncounted(case, inputs, right):
    """The divisor of the last row takes the left padding for the bottom's."""
    y, (top, left, bottom, _), height = wide(right[0]), case.attrs["pads"], case.attrs["kernel_shape"][0]
    start = (y.shape[2] - 1) * case.attrs.get("strides", [1])[0] - top
    counted, due = (min(start + height, shape(case)[2] + pad) - start for pad in (left, bottom))
    y[:, :, -1] *= due / max(counted, 1)
    return y


def with_attribute(name, change):
    def kernel(case, inputs, right):
        return opvet.reference(case._replace(attrs={**case.attrs, name: change(case.attrs[name])}), inputs)[0]

    return kernel


def whole_windows(case, inputs, right):
    """Of a sequence. The last window is divided by the kernel's size, however far it overhangs."""
    y, (size,), (before, after) = wide(right[0]), case.attrs["kernel_shape"], case.attrs.get("pads", (0, 0))
    start = (y.shape[2] - 1) * case.attrs.get("strides", [1])[0]
    y[..., -1] *= min(size, before + shape(case)[2] + after - start) / size
    return y


def first_for_nan(case, inputs, right):
    has_nan = np.isnan(wide(inputs[0])).any(case.attrs["axis"], keepdims=True)
    return [right[0], np.where(has_nan, 0, right[1])]


def bias_taken_back(case, inputs, right):
    """The weight is found by subtracting the bias from the biased score, in float32."""
    bias = np.abs(inputs[1].astype(F32)).max()
    return (right[0].astype(F32) + bias) - bias


ATTENTION, PYTORCH, LLAMA = "Attention", "pytorch/pytorch#", "ggml-org/llama.cpp#"
FLASH, INFER, ORT = "Dao-AILab/flash-attention#", "flashinfer-ai/flashinfer#", "microsoft/onnxruntime#"
dense = as_row_major

# fmt: off
MEMORY = [
    Report("ModelTC/LightLLM#1467", "the last axis's stride is dropped", "RMSNormalization", laid(0, "strided", "transposed"), changed(0, dense)),
    Report("vllm-project/vllm#28103", "heads of a QKV slice are taken as packed rows", "RMSNormalization", laid(0, "sliced"), changed(0, one_row_stride)),
    Report("vllm-project/vllm#26192", "the stride of an axis of length 1 is used", "RMSNormalization", lambda c: laid(0, "permuted")(c) and shape(c)[-2] == 1, changed(0, one_row_stride)),
    Report("vllm-project/vllm-xpu-kernels#397", "rows with a pitch are taken as packed", "RMSNormalization", laid(0, "pitched"), changed(0, dense)),
    Report("vllm-project/vllm#17091", "a slice of the keys is taken as packed", "RotaryEmbedding", laid(0, "pitched", "sliced"), changed(0, dense)),
    Report(PYTORCH + "110120", "an output's strides are ignored", "Clip", lambda c: c.outputs[0].layout, written_densely),
    Report(PYTORCH + "178498", "a vector output's stride is lost", "MatMul", lambda c: c.outputs[0].ndim == 1 and c.outputs[0].layout == "strided", written_densely),
    Report(FLASH + "1745", "NaN in a cache's padding spreads", ATTENTION, lambda c: has(c, "nonpad_kv_seqlen"), reads_padding(128)),
    Report(INFER + "941", "NaN in the last page's unused slots spreads", ATTENTION, lambda c: has(c, "nonpad_kv_seqlen"), reads_padding(4)),
    Report(INFER + "3716", "without a causal mask, a tile's padding counts", ATTENTION, is_plain_attention, attention(padding=256)),
    Report(INFER + "363", "an empty cache gives no zeros", ATTENTION, lambda c: has(c, "nonpad_kv_seqlen") and shape(c)[2] == 1, spoilt_where(lambda c, x, y: (x[6] == 0).reshape(-1, 1, 1, 1))),
]
SIZES = [
    Report(PYTORCH + "142836", "output channels past 2¹⁶", "Conv", lambda c: len(shape(c)) == 4 and shape(c, 1)[0] > 2**16, spoilt(np.s_[:, 2**16 :])),
    Report("tensorflow/tensorflow#9870", "a batch past 65,535", "Conv", lambda c: shape(c)[0] > 65535, spoilt(np.s_[65535:])),
    Report("PaddlePaddle/Paddle#21480", "more than 1,000 classes", "SoftmaxCrossEntropyLoss", lambda c: shape(c)[1] > 1000, spoilt()),
    Report("sgl-project/sglang#36807", "a radix bucket overflows in a long row", "TopK", lambda c: len(shape(c)) == 2 and shape(c)[1] > 4096 and c.attrs["largest"] and c.attrs["sorted"] and c.attrs["axis"] == -1, crowded_bucket),
    Report("lucienhuangfu/eLLM#53", "a softmax over more than 32 of the best", "TopK+Softmax", lambda c: c.outputs[0].shape[-1] > 32, spoilt(np.s_[..., 32:], 1)),
    Report(LLAMA + "13975", "the undivided output overflows float16 in a long context", ATTENTION, lambda c: is_plain_attention(c) and shape(c, 1)[2] > 32768, overflowing(attention(outputs=F16))),
    Report(LLAMA + "24389", "the softmax's running sum is float16", ATTENTION, lambda c: is_plain_attention(c) and of(F16)(c), attention(sums=F16)),
    Report("MinghuasLab/flash-attention-npu#168", "NaN with a window, float16 and 20,000 keys", ATTENTION, lambda c: of(F16)(c) and c.attrs.get("left_window_size", -1) >= 0 and shape(c, 1)[-2] > 16384, spoilt(value=np.nan)),
    Report("NVIDIA/TransformerEngine#3528", "a window of (-1, 0) gives zeros", ATTENTION, lambda c: of(BF16)(c) and (c.attrs.get("left_window_size"), c.attrs.get("right_window_size")) == (-1, 0), spoilt()),
    Report("fujitsu/oneDNN#43", "stride above 1, over 16 channels and a narrow image", "ConvTranspose", lambda c: c.attrs.get("strides", [1])[-1] > 1 and c.outputs[0].shape[1] > 16 and c.outputs[0].shape[-1] < 17, spoilt(np.s_[:, 16:])),
    Report("uxlfoundation/oneDNN#5080", "int8 columns that reach the padding", "ConvInteger", lambda c: c.input(0).dtype == np.int8 and c.attrs.get("pads", [0])[-1], spoilt(np.s_[..., -1])),
    Report(PYTORCH + "1310", "indices of a maximum over axis 2 of 4", "ArgMax", lambda c: len(shape(c)) == 4 and c.attrs["axis"] == 2, spoilt(value=99)),
]
LARGE = [
    Report("triton-lang/triton#832", "an elementwise index wraps at 2³¹", "Add", past(SIGNED_REACH), changed(0, wrapped(SIGNED_REACH))),
    Report("flagos-ai/FlagGems#4156", "a gather's offset wraps at 2³¹", "Gather", past(SIGNED_REACH), changed(0, wrapped(SIGNED_REACH))),
    Report("flagos-ai/FlagGems#6411", "a scatter's offset wraps at 2³¹", "ScatterND", past(SIGNED_REACH), changed(1, lambda rows: np.where(rows * 4096 >= SIGNED_REACH, 1, rows))),
    Report("PaddlePaddle/Paddle#71935", "a row's offset wraps at 2³¹", "LogSoftmax", past(SIGNED_REACH), changed(0, wrapped(SIGNED_REACH))),
    Report(PYTORCH + "84144", "rows past 2³² elements", "Softmax", past(2 * SIGNED_REACH), changed(0, wrapped(2 * SIGNED_REACH))),
    Report(PYTORCH + "197636", "an output past 2³² from a transposed input", "MatMul", lambda c: c.outputs[0].size > 2 * SIGNED_REACH and c.input(0).layout, spoilt(np.s_[-1])),
    Report(LLAMA + "24912", "a mask's stride wraps at 2³¹", ATTENTION, past(SIGNED_REACH, 3), changed(3, wrapped(SIGNED_REACH))),
]
DATA = [
    Report(INFER + "4450", "-5e4 stands for -inf", ATTENTION, is_plain_attention, attention(least=-5e4)),
    Report(LLAMA + "7805", "Q·K overflows float16 before it is scaled", ATTENTION, lambda c: is_plain_attention(c) and of(F16)(c), overflowing(attention(products=F16))),
    Report(LLAMA + "17558", "one product of Q and K overflows float16", ATTENTION, lambda c: is_plain_attention(c) and of(F16)(c), spoilt_where(lambda c, x, y: (abs(wide(x[0])).max((0, 1, 2)) * abs(wide(x[1])).max((0, 1, 2))).max() > 65504)),
    Report("Tencent/ncnn#6979", "tanh saturates at 1.044", "Gelu", tanh_gelu(F16), gelu(lambda z: np.where(abs(z) >= 9, 1.044 * np.sign(z), np.tanh(z)))),
    Report("ooples/AiDotNet.Tensors#594", "tanh through exp overflows float64", "Gelu", tanh_gelu(F64), gelu(by_exponential)),
    Report("intel/llm-scaler#484", "tanh through exp overflows, for float16", "Gelu", tanh_gelu(F16), gelu(by_exponential)),
    Report(PYTORCH + "186286", "tanh through exp overflows float32", "Gelu", tanh_gelu(F32), gelu(by_exponential)),
    Report("tenstorrent/tt-metal#56517", "1 + tanh cancels in the negative tail", "Gelu", tanh_gelu(F32, BF16), lambda c, x, y: np.where(abs(wide(x[0])) < 99, gelu(np.tanh)(c, x, y), wide(y[0]))),
    Report("huggingface/kernels-community#681", "a block of zeros gives 0 / 0", "Cast+Abs+ReduceMax+Max+Div+QuantizeLinear", of(DTYPES["float8_e4m3fn"]), spoilt_where(lambda c, x, y: ~wide(x[0]).any(-1, keepdims=True))),
    Report(INFER + "2440", "a tiny block's scale underflows", "Cast+Abs+ReduceMax+Div+Cast+QuantizeLinear", of(DTYPES["float8_e4m3fn"]), spoilt_where(lambda c, x, y: abs(wide(x[0])).max(-1, keepdims=True) / 448 < 2.0**-126)),
    Report(INFER + "2595", "block scales near 1e-23 give NaN", "DequantizeLinear+Expand+Reshape+Slice+DequantizeLinear+Gemm", of(BF16), spoilt_where(lambda c, x, y: x[3].min() < 1e-20)),
    Report("NVIDIA/Model-Optimizer#1633", "a cast to float8 does not saturate", "Cast", lambda c: of(DTYPES["float8_e4m3fn"])(c) and c.attrs.get("saturate"), lambda c, x, y: wide(x[0])),
    Report("ikawrakow/ik_llama.cpp#1659", "a block's sum of activations overflows float16", "DequantizeLinear+Gemm", lambda c: has(c, "W_zero"), spoilt_where(lambda c, x, y: (abs(blocks_of_a(c, x).sum(-1)) > 65504).any(-1, keepdims=True))),
    Report("uxlfoundation/oneDNN#1354", "pairs of uint8 × int8 saturate", "MatMulInteger", lambda c: [x.dtype for x in c.inputs if x] == [np.uint8, np.int8] and shape(c)[1] % 2 == 0, pairs_saturate),
]
CHAINS = [
    Report(ORT + "22177", "Pad is merged into an average pool's own padding", "Pad+AveragePool", lambda c: True, pad_joins_the_pool),
    Report(ORT + "25855", "a scale that only broadcasts is fused as a row's", "ReduceMean+Sub+Pow+ReduceMean+Add+Sqrt+Div+Mul+Add", lambda c: shape(c, 4) == (6, 1), lambda c, x, y: opvet.reference(c, [*x[:4], *(each.T for each in x[4:])])[0]),
    Report(ORT + "17689", "the fused norm's squares overflow float16", "Add+LayerNormalization", of(F16), spoilt_where(lambda c, x, y: (abs(wide(x[0])) > 256).any(-1, keepdims=True), 0)),
    Report(ORT + "18212", "a cast through integers is dropped", "Cast+Cast+Neg", lambda c: True, lambda c, x, y: -x[0]),
    Report(ORT + "4728", "a fused transpose loses the product's factor", "Transpose+MatMul+Mul", lambda c: True, changed(2, np.ones_like)),
]
# These were read only after the suites' cases had been written. Only the last was given a case afterwards.
UNSEEN = [
    Report("triton-lang/triton#630", "a float16 K that is no multiple of 32", "MatMul", lambda c: of(F16)(c) and len(shape(c)) == 2 and shape(c)[1] % 32 and shape(c)[1] > 32, changed(0, lambda a: a * (np.arange(a.shape[1]) < a.shape[1] // 32 * 32))),
    Report("triton-lang/triton#934", "float16 with M and K of 1", "MatMul", lambda c: of(F16)(c) and shape(c) == (1, 1), spoilt()),
    Report("triton-lang/triton#9838", "padding counts in the variance", "LayerNormalization", lambda c: len(c.inputs) == 2 == len(shape(c)), padded_variance),
    Report(PYTORCH + "83863", "a product is summed in bfloat16", "MatMul", lambda c: of(BF16)(c) and len(shape(c)) == 2 == len(shape(c, 1)), summed_in_turn),
    Report(PYTORCH + "77507", "moments are taken in bfloat16", "GroupNormalization", lambda c: of(BF16)(c) and c.opset > 20, group_norm(welford)),
    Report(PYTORCH + "163347", "a bfloat16 kernel as large as its image", "Conv", lambda c: of(BF16)(c) and shape(c)[2:] == shape(c, 1)[2:] and math.prod(shape(c)[2:]) > 1, spoilt()),
    Report(LLAMA + "16851", "sorting more than 65,535 rows", "TopK", lambda c: math.prod(shape(c)[:-1]) > 65535, rows_lost_from(65535)),
    Report(LLAMA + "18306", "RoPE of more than 65,535 rows", "RotaryEmbedding", lambda c: math.prod(shape(c)[:-1]) > 65535, rows_lost_from(65535)),
    Report(PYTORCH + "20551", "a float32 norm of 2²⁸ values stalls", "ReduceL2", lambda c: c.input(0).size > 2**24 * c.outputs[0].size, spoilt()),
    Report(PYTORCH + "54293", "float32 moments of 2²⁵ values drift", "GroupNormalization", lambda c: c.input(0).size > 2**24, spoilt()),
    Report(PYTORCH + "143486", "a scan past 2³² elements", "CumSum", past(2 * SIGNED_REACH), changed(0, wrapped(2 * SIGNED_REACH))),
]
# These were found later still, and each was imitated and scored once before any case was added for it.
FRESH = [
    Report(PYTORCH + "131736", "Softplus of a transposed input gives zeros", "Softplus", laid(0, "transposed"), spoilt()),
    Report(PYTORCH + "150967", "a transposed condition is read densely", "Where", laid(0, "transposed"), changed(0, dense)),
    Report(PYTORCH + "146085", "a bitwise operator ignores its output's strides", "BitwiseAnd", lambda c: c.outputs[0].layout, written_densely),
    Report(PYTORCH + "139006", "SiLU ignores its input's strides", "Swish", lambda c: c.input(0).layout, changed(0, dense)),
    Report(PYTORCH + "162779", "a linear layer ignores its weights' strides", "Gemm", lambda c: c.attrs["transB"] and c.input(1).layout, changed(1, dense)),
    Report(FLASH + "2528", "with grouped heads, the causal limit is divided", ATTENTION, lambda c: len(c.inputs) == 3 and c.attrs["is_causal"] and heads(c)[1] > 1, packed_rows_mask),
    Report(PYTORCH + "186434", "one query with grouped heads strays across the batch", ATTENTION, lambda c: min(heads(c)[:2]) > 1 and heads(c)[2] == 1, spoilt(np.s_[1:])),
    Report(FLASH + "1214", "a causal head size of 192 is partly unwritten", ATTENTION, lambda c: c.attrs["is_causal"] and heads(c)[3] == 192 == shape(c, 2)[3], spoilt(np.s_[..., :16])),
    Report(INFER + "1993", "decoding with a head size of 256", ATTENTION, lambda c: heads(c)[2:] == (1, 256), spoilt()),
    Report(ORT + "23850", "prompts of 17 to 31 tokens", "com.microsoft.GroupQueryAttention", lambda c: 16 < shape(c)[1] < 32, spoilt(np.s_[:, 16:])),
    Report(ORT + "26215", "a 2×2 kernel padded only at the ends", "Conv", lambda c: shape(c, 1)[2:] == (2, 2) and list(c.attrs.get("pads", ())) == [0, 0, 1, 1], spoilt()),
    Report(ORT + "27375", "the divisor takes the wrong pad", "AveragePool", lambda c: c.attrs.get("count_include_pad") and len(c.attrs.get("pads", ())) == 4 and max(c.attrs.get("dilations", [1])) == 1, end_pad_uncounted),
    Report("uxlfoundation/oneDNN#2180", "permuted weights against a broadcast batch", "MatMul", lambda c: laid(1, "permuted")(c) and len(shape(c)) == 4 and shape(c)[0] < shape(c, 1)[0], spoilt(np.s_[1:], np.nan)),
    Report("vllm-project/vllm-xpu-kernels#464", "a gate whose width is no power of two", "Split+Swish+Mul", lambda c: (width := c.outputs[0].shape[-1]) in range(257, 8192) and width & (width - 1), spoilt(np.s_[..., 257:])),
    Report("vllm-project/vllm#49087", "scaling rows drops what is past a multiple of 256", "Mul", lambda c: len(shape(c)) == 2 and shape(c, 1) == (shape(c)[0], 1), lambda c, x, y: y[0] * (np.arange(shape(c)[1]) < shape(c)[1] // 256 * 256)),
    Report("ROCm/vllm#28", "one float16 row, with a K that fills no whole warps", "MatMul", lambda c: of(F16)(c) and len(shape(c)) == 2 and shape(c)[0] == 1 and shape(c)[1] >= 200 and shape(c)[1] % 512, spoilt()),
    Report("vllm-project/vllm#39391", "NaN scores pick one expert every time", "TopK", lambda c: c.outputs[0].shape[c.attrs["axis"]] > 1, first_for_nan),
    Report("vllm-project/vllm#47367", "a large routing bias is subtracted back", "Cast+Sigmoid+Add+TopK+GatherElements", lambda c: True, bias_taken_back),
    Report("triton-lang/triton#3013", "the maximum of a single column", "ReduceMax", lambda c: shape(c)[1:] == (1,) and shape(c)[0] > 1 and c.outputs[0].size == 1, lambda c, x, y: x[0][:1].reshape(y[0].shape)),
    Report("triton-lang/triton-ascend#2291", "a sum over the first of three axes takes another", "ReduceSum", lambda c: len(shape(c)) == 3 and min(shape(c)) > 1 and c.outputs[0].shape[-2:] == shape(c)[1:] and c.outputs[0].size < c.input(0).size, changed(0, lambda x: x.reshape(x.shape[1], len(x), -1).swapaxes(0, 1))),
]
# Likewise, from other searches, once the misses of FRESH had their cases.
LAST = [
    Report(PYTORCH + "184826", "2²³ rows or more, of a length that 4 does not divide", "LayerNormalization", lambda c: math.prod(shape(c)[:-1]) >= SIGNED_REACH >> 8 and shape(c)[-1] % 4 and c.id.startswith("large"), spoilt(np.s_[-1])),
    Report(PYTORCH + "62594", "float16 and channels last", "BatchNormalization", lambda c: of(F16)(c) and laid(0, "channels_last")(c), changed(0, dense)),
    Report(LLAMA + "8311", "a quantised K that 64 divides and 128 does not", "DequantizeLinear+Gemm", lambda c: shape(c)[1] % 128 == 64, changed(0, lambda a: a * (np.arange(a.shape[1]) < a.shape[1] - 64))),
    Report("apache/tvm#20217", "negative indices are not wrapped", "GatherND", lambda c: True, changed(1, lambda at: at.clip(0))),
    Report(ORT + "24603", "a scalar index keeps its axis", "Gather", lambda c: shape(c, 1) == (), lambda c, x, y: [y[0][None]]),
    Report(ORT + "9411", "one index into a vector", "ScatterND", lambda c: len(shape(c)) == 1 == len(shape(c, 1)), lambda c, x, y: x[0]),
    Report("zml/zml#763", "the window is one key too wide", ATTENTION, lambda c: of(F16, BF16)(c) and c.attrs.get("left_window_size", -1) > 0, with_attribute("left_window_size", lambda size: size + 1)),
    Report("sgl-project/sglang#33915", "a prefill drops the soft cap", ATTENTION, lambda c: of(F16, BF16)(c) and c.attrs["softcap"] and c.attrs["is_causal"], with_attribute("softcap", lambda cap: 0.0)),
    Report(ORT + "16203", "what ceil_mode adds is counted as padding", "AveragePool", lambda c: c.attrs.get("ceil_mode") and c.attrs.get("count_include_pad") and len(shape(c)) == 3 and c.attrs.get("dilations", [1])[0] == 1, whole_windows),
    Report("apache/tvm#18641", "ceil_mode keeps a window that starts in the padding", "AveragePool", lambda c: c.attrs.get("ceil_mode") and [list(c.attrs.get(key, ())) for key in ("kernel_shape", "strides", "pads")] == [[2, 2], [2, 2], [1] * 4] and shape(c)[3] % 2, lambda c, x, y: [np.pad(y[0], [(0, 0)] * 3 + [(0, 1)])]),
    Report(PYTORCH + "13386", "the output's length is worked out in float32", "MaxPool", lambda c: max(shape(c)[2:]) > 2**24, lambda c, x, y: [y[0][..., 1:]]),
    Report(PYTORCH + "76432", "a dilated pool of channels last", "MaxPool", lambda c: laid(0, "channels_last")(c) and max(c.attrs.get("dilations", [1])) > 1, spoilt()),
    Report("tenstorrent/tt-metal#14260", "the last row of a 3×3 bfloat16 pool with stride 1", "MaxPool", lambda c: of(BF16)(c) and list(c.attrs["kernel_shape"]) == [3, 3] and max(c.attrs.get("strides", [1])) == 1 and min(c.attrs.get("pads", [0])) == 1, spoilt(np.s_[..., -1, -1], np.inf)),
]
# fmt: on
REPORTS = {"memory": MEMORY, "sizes": SIZES, "past 2³¹": LARGE, "data": DATA, "chains": CHAINS, "unseen": UNSEEN}
REPORTS |= {"fresh": FRESH, "last": LAST}
