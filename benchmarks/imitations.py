"""The parts that imitate public reports of wrong results. An imitation is the reference, but for one fault.

Where a report gives the mechanism, that is imitated. Where it gives only the trigger, the result is spoilt then.
Where it gives no threshold, the fault starts at the smallest size that it names.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

import opvet
from opvet.core.layouts import as_row_major
from opvet.numerics.formats import DTYPES, convert

F16, BF16, F32, F64 = (DTYPES[name] for name in ("float16", "bfloat16", "float32", "float64"))
# The offsets of `large` are run at a 128th of their size, and so is the reach of a 32-bit offset.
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


def groups(case):
    return case.attrs.get("group", 1)


def strides(case):
    return tuple(case.attrs.get("strides", [1]))


def is_image(case):
    return len(shape(case)) == 4


def are_matrices(case):
    return len(shape(case)) == 2 == len(shape(case, 1))


def first_head(x):
    return np.broadcast_to(x[:, :1], x.shape)


def is_short_decode(case):
    if not is_image(case) or case.attrs["is_causal"]:
        return False
    (_, _, queries, depth), keys = shape(case), shape(case, 1)[2]
    return queries <= min(8, keys) and depth in (64, 96, 128) and keys % 32


def ties_fill_all(case, inputs, right):
    """Where the k-th value recurs past the k best, it takes every place."""
    axis = case.attrs["axis"]
    last = right[0].take([-1], axis)
    has_tie = (inputs[0] == last).sum(axis, keepdims=True) > (right[0] == last).sum(axis, keepdims=True)
    return [np.where(has_tie, last, right[0]), right[1]]


def moments_in_turn(x):
    mean = np.cumsum(x, -1)[..., -1] / x.dtype.type(x.shape[2])
    return mean, np.cumsum(np.square(x), -1)[..., -1] / x.dtype.type(x.shape[2]) - mean * mean


ATTENTION, PYTORCH, LLAMA = "Attention", "pytorch/pytorch#", "ggml-org/llama.cpp#"
FLASH, INFER, ORT = "Dao-AILab/flash-attention#", "flashinfer-ai/flashinfer#", "microsoft/onnxruntime#"
dense = as_row_major
