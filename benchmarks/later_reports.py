"""Imitations of forty reports that were chosen with no sight of the suites, which have since been tuned to them too.

Where a report gives the mechanism, or numbers that show it, that is imitated. Otherwise the result is spoilt when the
report says. Where it gives no threshold, the fault starts at the smallest size that it names.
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
    FLASH,
    INFER,
    LLAMA,
    ORT,
    PYTORCH,
    SIGNED_REACH,
    Report,
    changed,
    dense,
    laid,
    of,
    shape,
    spoilt,
    spoilt_where,
    wide,
    with_attribute,
)

import opvet
from opvet.numerics.formats import DTYPES, convert

I8, I16, I32, I64, I4, U4, F4 = (
    DTYPES[name] for name in ("int8", "int16", "int32", "int64", "int4", "uint4", "float4_e2m1fn")
)
BY_WIDTH = {1: I8, 2: F16, 4: F32, 8: F64}
MLX, VLLM, TVM, IREE = "ml-explore/mlx#", "vllm-project/vllm#", "apache/tvm#", "iree-org/iree#"
TENSORRT, OPENVINO = "NVIDIA/TensorRT#", "openvinotoolkit/openvino#"
is_half = of(F16, BF16)


def given(items, position):
    return items[position] if position < len(items) else None


def step(case, number):
    return case.steps[number].case


def by_heads(x, count):
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], count, x.shape[2] // count).swapaxes(1, 2)


def masked_scores(case, inputs):
    """Yields the place of each tile of 128 queries, its scores after every mask, and its values."""
    attrs = case.attrs
    mask, past_keys, past_values, lengths = (given(inputs, position) for position in range(3, 7))
    q = by_heads(inputs[0], attrs.get("q_num_heads"))
    k, v = (by_heads(x, attrs.get("kv_num_heads")) for x in inputs[1:3])
    if past_keys is not None:
        k, v = np.concatenate([past_keys, k], 2), np.concatenate([past_values, v], 2)
    left, right = attrs.get("left_window_size", -1), 0 if attrs["is_causal"] else attrs.get("right_window_size", -1)
    keys, past = np.arange(k.shape[2]), 0 if past_keys is None else past_keys.shape[2]
    if mask is not None:
        mask = np.where(mask, 0.0, -np.inf) if mask.dtype == bool else wide(mask)
        mask = np.pad(mask, [(0, 0)] * (mask.ndim - 1) + [(0, len(keys) - mask.shape[-1])], constant_values=-np.inf)
        mask = np.broadcast_to(mask, (*q.shape[:3], len(keys)))
    for sample, head in np.ndindex(*q.shape[:2]) if len(keys) else ():
        length, offset = (len(keys), past) if lengths is None else (lengths[sample], lengths[sample] - q.shape[2])
        own_keys, values = (wide(x[sample, head * k.shape[1] // q.shape[1]]) for x in (k, v))
        values[length:] = 0
        for start in range(0, q.shape[2], 128):
            place = np.s_[sample, head, start : start + 128]
            scores = wide(q[place]) @ own_keys.T * attrs.get("scale", max(q.shape[3], 1) ** -0.5)
            scores = attrs["softcap"] * np.tanh(scores / attrs["softcap"]) if attrs["softcap"] else scores
            ahead = keys - (np.arange(len(scores))[:, None] + start + offset)
            seen = (keys < length) & ((ahead >= -left) | (left < 0)) & ((ahead <= right) | (right < 0))
            yield place, np.where(seen, scores + (0 if mask is None else mask[place]), -np.inf), values


def by_tiles(fault):
    def kernel(case, inputs, right):
        y = wide(right[0])
        heads = by_heads(y, case.attrs.get("q_num_heads"))
        for place, scores, values in masked_scores(case, inputs):
            fault(heads[place], scores, values, right[0].dtype)
        return y

    return kernel


def maximum_stays_zero(y, scores, values, dtype):
    """Blocks of 128 keys go from the right. A row that sees none of the first keeps 0 as its least maximum."""
    seen = scores > -np.inf
    first = np.flatnonzero(seen.any(0)).max(initial=0) // 128 * 128
    rows = seen.any(1) & ~seen[:, first:].any(1) & (scores.max(1) < 0)
    weights = np.exp(scores[rows].astype(F32))
    total = weights.sum(1, keepdims=True)
    y[rows] = wide(convert(weights, dtype)) @ values / np.where(total == 0, 1, total)


def infinity_less_infinity(y, scores, values, dtype):
    """The running maximum starts at -inf, and is still that after a masked first block, taken here as 64 keys."""
    seen = scores > -np.inf
    y[seen.any(1) & ~seen[:, :64].any(1)] = np.nan


def hides_early_keys(case):
    return given(case.inputs, 3) is not None or case.attrs.get("left_window_size", -1) >= 0


def head_sizes(case):
    counts = (case.attrs.get("q_num_heads", 1), case.attrs.get("kv_num_heads", 1)) if len(shape(case)) == 3 else (1, 1)
    return shape(case)[-1] // counts[0], shape(case, 2)[-1] // counts[1]


def head_size(case):
    return shape(case)[-1] // (case.attrs["num_heads"] if len(shape(case)) == 3 else 1)


def is_partial(case):
    return is_half(case) and 0 < case.attrs["rotary_embedding_dim"] < head_size(case)


def rest_rotates_too(case, inputs, right):
    """Its angles lie past the table's rows, and are taken here as right angles."""
    y = right[0].copy()
    rest = y.reshape(-1, head_size(case))[:, case.attrs["rotary_embedding_dim"] :]
    rest[...] = -rest[:, ::-1]
    return y


def many_partial_heads(case):
    rope = step(case, -1)
    return is_partial(rope) and not rope.attrs["interleaved"] and rope.input(0).size >= 10240 * head_size(rope)


def product(case):
    """M, K and N of a product of matrices, or else zeros."""
    if len(shape(case)) < 2 or len(shape(case, 1)) != 2:
        return 0, 0, 0
    inner, columns = shape(case, 1)[:: -1 if case.attrs.get("transB") else 1]
    return case.outputs[0].size // max(columns, 1), inner, columns


def is_long_skinny(case):
    rows, inner, columns = product(case)
    return is_half(case) and rows == 1 and 4096 < inner <= 8192 and inner % 8 == 0 == columns % 4


def is_ragged_split(case):
    rows, inner, columns = product(step(case, 1))
    return rows == 1 and inner >= 1024 and columns % 64


def is_ragged_fp4(case):
    rows, inner, _ = product(step(case, 1))
    return step(case, 0).input(0).dtype == F4 and rows >= 50 and inner % 32 == 16


def shares_zero_points(case):
    weights, a = step(case, 0), shape(step(case, 1))
    is_shared = len(shape(weights)) == 3 == len(a) and shape(weights)[0] == 1 < a[0]
    return of(F16)(case) and is_shared and weights.input(0).dtype == U4 and given(weights.inputs, 2) is not None


def squares_for_centred(case, inputs, right):
    x = wide(inputs[0])
    axes = tuple(range(case.attrs["axis"] % x.ndim, x.ndim))
    squares = (x - x.mean(axes, keepdims=True)) ** 2
    y = squares / np.sqrt(squares.mean(axes, keepdims=True) + case.attrs["epsilon"]) * wide(inputs[1])
    return y if given(inputs, 2) is None else y + wide(inputs[2])


def batch_statistics(case, inputs, right):
    x = wide(inputs[0])
    axes = (0, *range(2, x.ndim))
    moments = (convert(each, old.dtype) for each, old in zip((x.mean(axes), x.var(axes)), inputs[3:], strict=True))
    return opvet.reference(case, [*inputs[:3], *moments])[0]


def rows_for_columns(case, inputs, right):
    """Both strides of a single column are 1, and the kernel tells rows from columns by their strides."""
    rows, k = np.arange(len(inputs[0]))[:, None], 0 if given(inputs, 1) is None else inputs[1].item()
    return np.where(rows >= k if case.attrs["upper"] else rows <= k, inputs[0], np.zeros_like(inputs[0]))


def one_batch_axis(case, inputs, right):
    y = right[0].copy()
    y.reshape(-1, *y.shape[-2:])[y.shape[-3] :] = 0
    return y


def has_other_twin(case):
    dtype = case.outputs[0].dtype
    return case.attrs.get("reduction", "none") != "none" and (dtype.kind in "iu" or dtype == BF16) and dtype != I8


def typed_by_width(case, inputs, right):
    twin = BY_WIDTH[right[0].itemsize]
    data, updates, output = (x._replace(dtype=twin) for x in (case.input(0), case.input(2), case.outputs[0]))
    retyped = case._replace(inputs=(data, case.input(1), updates), outputs=(output,))
    return [opvet.reference(retyped, [inputs[0].view(twin), inputs[1], inputs[2].view(twin)])[0].view(right[0].dtype)]


def scaled_elu(case, inputs, right):
    z = wide(inputs[0]) / case.attrs["alpha"]
    return case.attrs["alpha"] * np.where(z > 0, z, np.expm1(z))


def selu_by_extremes(case, inputs, right):
    x = wide(inputs[0])
    return case.attrs["gamma"] * (np.maximum(x, 0) + np.minimum(case.attrs["alpha"] * np.expm1(x), 0))


def plain_logarithm(case, inputs, right):
    return np.maximum(inputs[0], 0) + np.log(1 + np.exp(-abs(inputs[0])))


def flattened_reflection(case, inputs, right):
    """Unpadded last axes are merged into the one before them, and then reflected with it."""
    x, pads = inputs[0], np.zeros((2, inputs[0].ndim), int)
    axes = slice(None) if given(inputs, 3) is None else inputs[3]
    pads[:, axes] = np.reshape(case.attrs["pads"] if given(inputs, 1) is None else inputs[1], (2, -1))
    if not pads.any() or pads.min() < 0 or not x.size:
        return right[0]
    last = np.flatnonzero(pads.any(0))[-1]
    pads[:, last] *= math.prod(x.shape[last + 1 :])
    return np.pad(x.reshape(*x.shape[:last], -1), pads.T[: last + 1], "reflect").reshape(right[0].shape)


def grows_channels_last(case):
    before, after = shape(case), case.outputs[0].shape
    return case.attrs["mode"] == "linear" and len(before) == 4 and after[1] > before[1] and after[::3] == before[::3]


def sizes_through_scales(case, inputs, right):
    before, after = np.array(shape(case), F32), np.array(right[0].shape, F32)
    return [right[0][tuple(slice(int(size)) for size in after / before * before)]]


def narrow_quotient(case, inputs, right):
    a, b = (x.astype(I32).astype(F32) for x in inputs)
    return np.asarray(a / b).astype(I32)


def summed_axes(case, inputs):
    axes = case.attrs.get("axes", ()) if given(inputs, 1) is None else inputs[1]
    return {int(axis) % inputs[0].ndim for axis in axes}


def keeps_a_middle_axis(case, inputs, y):
    kept = set(range(inputs[0].ndim)) - summed_axes(case, inputs)
    return len(kept) == 1 and 0 < min(kept) < inputs[0].ndim - 1


def is_huge_sum_of_32(case):
    return case.input(0).size >= 8 * SIGNED_REACH and case.input(0).size == 32 * case.outputs[0].size


def lopsided(case):
    axes = opvet.window_axes(case, shape(case)[2:], shape(case, 1)[2:])
    return [(number, axis) for number, axis in enumerate(axes, 2) if axis.after > axis.before]


def one_pad_for_both_ends(case, inputs, right):
    y = right[0].copy()
    for number, axis in lopsided(case):
        np.moveaxis(y, number, 0)[axis.positions()[:, -1] >= axis.size + axis.before] = 0
    return y


def has_output_padding(case):
    is_explicit = case.attrs["auto_pad"] == "NOTSET" and not case.attrs.get("output_shape")
    return is_explicit and any(case.attrs.get("output_padding", ()))


def without_output_padding(case, inputs, right):
    return [right[0][(..., *(slice(-extra or None) for extra in case.attrs["output_padding"]))]]


def is_odd_nibble_swap(case):
    return of(I4, U4)(case) and len(shape(case)) == 2 and shape(case)[1] % 2 and case.attrs.get("perm", [1])[0] == 1


def rows_start_on_bytes(x):
    places = np.arange(x.size).reshape(x.shape)
    return x.ravel()[places - places[:, :1] % 2]


def subtracts_own_sum(case):
    total, difference = case.steps
    return difference.inputs[0] in total.inputs and difference.inputs[1] == total.output


def are_opposite_scans(case):
    first, second = case.steps
    is_opposite = first.case.attrs["reverse"] != second.case.attrs["reverse"]
    return is_opposite and first.inputs[0] == second.inputs[0] and len(case.outputs) == 2


def joined_backwards(case, inputs, right):
    split, join = case.steps
    join = join._replace(case=join.case._replace(inputs=join.case.inputs[::-1]), inputs=join.inputs[::-1])
    return opvet.reference(case._replace(steps=(split, join)), inputs)[0]


def has_inner_diagonal(case):
    letters = case.attrs["equation"].replace(" ", "").partition("->")[0]
    return letters.isalpha() and len(set(letters)) < len(letters) and letters.count(letters[-1]) == 1


def diagonal_goes_last(case, inputs, right):
    """The axes move, and their letters stay."""
    letters, arrow, wanted = case.attrs["equation"].replace(" ", "").partition("->")
    wanted = wanted if arrow else "".join(sorted(each for each in letters if letters.count(each) == 1))
    names = "".join(dict.fromkeys(letters))
    x = inputs[0] if inputs[0].dtype.kind in "iu" else wide(inputs[0])
    moved = np.einsum(f"{letters}->{''.join(sorted(names, key=lambda each: letters.count(each) > 1))}", x)
    return [convert(np.einsum(f"{names}->{wanted}", moved), right[0].dtype)]


def is_plain_rnn(case):
    is_tanh = set(case.attrs.get("activations", ["Tanh"])) == {"Tanh"} and "clip" not in case.attrs
    return is_tanh and not case.attrs.get("layout") and given(case.inputs, 4) is None and shape(case, 2)[1] > 1


def state_updated_in_place(case, inputs, right):
    x, w, r = map(wide, inputs[:3])
    ways, units = r.shape[:2]
    bias = np.zeros((ways, units)) if given(inputs, 3) is None else wide(inputs[3]).reshape(ways, 2, units).sum(1)
    state = np.zeros((ways, x.shape[1], units)) if given(inputs, 5) is None else wide(inputs[5])
    y = np.empty((len(x), *state.shape))
    for way in range(ways):
        for time in range(len(x))[:: -1 if way or case.attrs["direction"] == "reverse" else 1]:
            for unit in range(units):
                state[way, :, unit] = np.tanh(x[time] @ w[way, unit] + state[way] @ r[way, unit] + bias[way, unit])
            y[time, way] = state[way]
    return [convert(y if each.ndim == 4 else state, each.dtype) for each in right]


# fmt: off
LATER = [
    Report(VLLM + "40827", "one row of 16 bits loses its terms past 4,096", "MatMul", is_long_skinny, changed(0, lambda a: a * (np.arange(a.shape[-1]) < 4096))),
    Report(VLLM + "43676", "a partial rotation turns the whole head", "RotaryEmbedding", is_partial, rest_rotates_too),
    Report(VLLM + "57681", "a partial rotation by halves, of 10,240 normed heads", "RMSNormalization+RotaryEmbedding", many_partial_heads, spoilt(value=np.nan)),
    Report(FLASH + "2082", "after a masked block, the maximum is at least 0", ATTENTION, lambda c: is_half(c) and (c.attrs["is_causal"] or hides_early_keys(c)), by_tiles(maximum_stays_zero)),
    Report(INFER + "1663", "heads of 192 and values of 128, with no causal mask", ATTENTION, lambda c: is_half(c) and head_sizes(c) == (192, 128) and not c.attrs["is_causal"], spoilt()),
    Report(INFER + "4976", "a float8 cache with keys of 192 and values of 128", "DequantizeLinear+DequantizeLinear+Attention", lambda c: is_half(c) and step(c, 0).input(0).dtype.name.startswith("float8") and head_sizes(step(c, 2)) == (192, 128), spoilt()),
    Report(LLAMA + "12776", "a masked first block gives NaN", ATTENTION, lambda c: of(F16)(c) and hides_early_keys(c), by_tiles(infinity_less_infinity)),
    Report(LLAMA + "26132", "only the first image of a batch is computed", "ConvTranspose", lambda c: of(F32, F16)(c) and len(shape(c)) == 4 and shape(c)[0] > 1, spoilt(np.s_[1:])),
    Report("ggml-org/whisper.cpp#3477", "the squares are stored for the centred values", "LayerNormalization", of(F32), squares_for_centred),
    Report(PYTORCH + "15226", "a single column is taken for a row", "Trilu", lambda c: shape(c)[1:] == (1,), rows_for_columns),
    Report(PYTORCH + "144545", "only one batch axis is walked", "Trilu", lambda c: math.prod(shape(c)[:-3]) > 1, one_batch_axis),
    Report(PYTORCH + "57919", "a linear layer of one weight returns its input", "Gemm", lambda c: of(F32)(c) and shape(c) == (1, 1) == shape(c, 1) and len(c.inputs) == 2, lambda c, x, y: x[0]),
    Report("triton-lang/triton#3017", "a sum over the scan of an outer product", "Mul+CumSum+ReduceSum", lambda c: of(F32)(c) and len(shape(step(c, 1))) == 3, spoilt()),
    Report("ROCm/triton#505", "ties down 1,028 rows give another index", "ArgMax", lambda c: len(shape(c)) == 2 and c.attrs["axis"] in (0, -2) and shape(c)[0] >= 1028 and c.attrs.get("select_last_index") == 0, with_attribute("select_last_index", lambda _: 1)),
    Report("uxlfoundation/oneDNN#3775", "shared uint4 weights lose their zero points across a batch", "DequantizeLinear+MatMul", shares_zero_points, spoilt(np.s_[1:])),
    Report(ORT + "29879", "a reduction takes its type from the element's width", "ScatterElements", has_other_twin, typed_by_width),
    Report(ORT + "6906", "a negative alpha swaps the branches", "Celu", lambda c: c.attrs["alpha"] < 0, scaled_elu),
    Report(ORT + "10726", "the branches are a maximum and a minimum", "Selu", lambda c: c.attrs["alpha"] < 0, selu_by_extremes),
    Report(ORT + "10491", "1 + exp(x) is rounded in the negative tail", "Softplus", of(F32), plain_logarithm),
    Report(ORT + "6442", "unpadded last axes are reflected too", "Pad", lambda c: c.attrs["mode"] == "reflect" and len(shape(c)) > 1, flattened_reflection),
    Report(ORT + "12019", "a linear resize of axis 1 leaves the end unwritten", "Resize", grows_channels_last, lambda c, x, y: spoilt(np.s_[:, shape(c)[1] :])(c, x, y)),
    Report(ORT + "2366", "sizes pass through float32 scales, and come out one short", "Resize", lambda c: given(c.inputs, 3) is not None and c.input(3).size and c.input(0).size, sizes_through_scales),
    Report(ORT + "19298", "3 to the power of 1 is 2", "Pow", lambda c: c.input(0).dtype == I32 == c.input(1).dtype, lambda c, x, y: np.where((x[0] == 3) & (x[1] == 1), 2, y[0])),
    Report(TENSORRT + "4513", "scans that differ in direction are merged", "CumSum+CumSum", are_opposite_scans, lambda c, x, y: [y[0], y[0]]),
    Report(TENSORRT + "3424", "float16 parts are joined in reverse", "Split+Concat", of(F16), joined_backwards),
    Report(OPENVINO + "33462", "two int16 constants", "Max", lambda c: of(I16)(c) and len(c.inputs) == 2 and all(x.constant for x in c.inputs), spoilt()),
    Report(OPENVINO + "37766", "int64 is cut to int32 and divided in float32", "Div", of(I64), narrow_quotient),
    Report(MLX + "855", "of six axes, all are summed but one in the middle", "ReduceSum", lambda c: of(F32)(c) and len(shape(c)) >= 6, spoilt_where(keeps_a_middle_axis, 0)),
    Report(MLX + "1163", "a column cut from a matrix is taken as packed", "MatMul", lambda c: product(c)[2] == 1 and laid(1, "pitched", "sliced", "strided")(c), changed(1, dense)),
    Report(MLX + "2038", "the start's padding serves for the end's", "Conv", lopsided, one_pad_for_both_ends),
    Report(MLX + "4250", "a split K drops the columns past a multiple of 64", "DequantizeLinear+MatMul", is_ragged_split, lambda c, x, y: spoilt(np.s_[..., y[0].shape[-1] // 64 * 64 :])(c, x, y)),
    Report(MLX + "3912", "float4 weights with a K that is 16 past a multiple of 32", "DequantizeLinear+Gemm", is_ragged_fp4, spoilt()),
    Report(TVM + "18601", "output_padding is dropped", "ConvTranspose", has_output_padding, without_output_padding),
    Report(TVM + "18704", "inference uses the batch's own statistics", "BatchNormalization", lambda c: len(c.outputs) == 1 < len(shape(c)) and not c.attrs.get("training_mode"), batch_statistics),
    Report(IREE + "16219", "odd rows of 4 bits are read one element early", "Transpose", is_odd_nibble_swap, changed(0, rows_start_on_bytes)),
    Report(IREE + "20803", "x - (x + c) gives c", "Add+Sub", subtracts_own_sum, lambda c, x, y: -wide(y[0])),
    Report("tenstorrent/tt-metal#44901", "a bilinear sample ignores align_corners", "GridSample", lambda c: len(shape(c)) == 4 and c.attrs["mode"] in ("linear", "bilinear") and c.attrs["align_corners"], with_attribute("align_corners", lambda _: 0)),
    Report("tinygrad/tinygrad#18207", "a diagonal before other axes is moved to the end", "Einsum", has_inner_diagonal, diagonal_goes_last),
    Report("onnx/onnx-mlir#367", "the state is overwritten while it is still read", "RNN", is_plain_rnn, state_updated_in_place),
]
LATER_OFFSETS = [
    Report(MLX + "3784", "sums of 32 down 2³⁴ elements give zeros", "ReduceSum", is_huge_sum_of_32, lambda c, x, y: y[0] if x[0].ndim - 1 in summed_axes(c, x) else np.zeros_like(y[0])),
]
# fmt: on
