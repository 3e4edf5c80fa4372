"""Imitations of reports that were read after the suites' cases were written. Add no case for these: they measure the suites.

They are all the wrong forward results with a legible trigger that six searches gave. Where a report gives no threshold,
the fault starts at the smallest size that it names.
"""

# ruff: noqa: E501 (the table has a report on each line)

import numpy as np
from imitations import (
    BF16,
    F16,
    F32,
    ORT,
    PYTORCH,
    SIGNED_REACH,
    Report,
    changed,
    dense,
    laid,
    of,
    past,
    shape,
    spoilt,
    wide,
    wrapped,
)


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


# fmt: off
HELD_OUT = [
    Report("modular/modular#6129", "groups, and a kernel of 128", "Conv", lambda c: groups(c) > 1 and max(shape(c, 1)[2:]) >= 128, spoilt()),
    Report(PYTORCH + "19912", "groups of 2 channels and 8 filters", "Conv", lambda c: of(F32)(c) and groups(c) > 1 and shape(c, 1)[:2] == (8 * groups(c), 2), spoilt()),
    Report("NVIDIA/TensorRT#4678", "a kernel and a stride of 14", "Conv", lambda c: is_image(c) and shape(c, 1)[2:] == strides(c) and min(strides(c)) >= 14, spoilt()),
    Report(PYTORCH + "55381", "a 1×1 kernel with a stride", "Conv", lambda c: of(F32)(c) and shape(c, 1)[2:] == (1, 1) and min(strides(c)) > 1, spoilt()),
    Report("modular/modular#6248", "8 channels or more in one group", "Conv", lambda c: of(F32)(c) and is_image(c) and groups(c) == 1 and shape(c)[1] >= 8, spoilt()),
    Report(PYTORCH + "18948", "a column cut from an image is taken as packed", "Conv", lambda c: is_image(c) and shape(c)[3] == 1 < shape(c)[2] and laid(0, "sliced", "pitched", "strided")(c), changed(0, dense)),
    Report("ROCm/composable_kernel#512", "float16, transposed weights and an odd K", "Gemm", lambda c: of(F16)(c) and c.attrs["transB"] and shape(c, 1)[1] % 2, spoilt()),
    Report("NVIDIA/cutlass#1412", "float16 with N of 12,288 and K of 8,192", "MatMul", lambda c: of(F16)(c) and are_matrices(c) and shape(c, 1)[0] >= 8192 and shape(c, 1)[1] >= 12288, spoilt()),
    Report("modular/modular#6883", "bfloat16 with more than 8 rows", "MatMul", lambda c: of(BF16)(c) and are_matrices(c) and shape(c)[0] > 8 and c.input(1).constant, spoilt()),
    Report("tile-ai/tilelang#2593", "16 bits, and an N that is 8 past a multiple of 16", "MatMul", lambda c: of(F16, BF16)(c) and are_matrices(c) and shape(c, 1)[1] % 16 == 8 < shape(c, 1)[1], spoilt(np.s_[:, 8:])),
    Report("ROCm/composable_kernel#225", "column-major weights lose the last term of an odd K", "MatMul", lambda c: are_matrices(c) and laid(1, "transposed")(c) and shape(c)[1] % 2 and shape(c)[1] > 1, changed(0, lambda a: a * (np.arange(a.shape[1]) < a.shape[1] - 1))),
    Report("ROCm/rocBLAS#340", "float16, one column and an odd M", "MatMul", lambda c: of(F16)(c) and are_matrices(c) and shape(c, 1)[1] == 1 < shape(c)[0] and shape(c)[0] % 2, spoilt(np.s_[-1])),
    Report("BobMcDear/attorch#14", "with heads inside tokens, every head reads the first", "Attention", lambda c: is_image(c) and laid(0, "permuted")(c) and shape(c)[1] > 1, changed(0, first_head)),
    Report(PYTORCH + "169222", "a few queries read past keys that fill no block of 32", "Attention", is_short_decode, spoilt()),
    Report("ROCm/rocm-libraries#5240", "a softmax over channels takes its input as packed", "Softmax", lambda c: is_image(c) and c.attrs["axis"] in (1, -3) and laid(0, "sliced", "pitched")(c), changed(0, dense)),
    Report("tenstorrent/tt-metal#28365", "bfloat16 rows that fill no tile of 32", "LayerNormalization", lambda c: of(BF16)(c) and shape(c)[-1] % 32, spoilt()),
    Report("ROCm/aiter#5290", "an odd row of 16 bits overwrites the next one's start", "RMSNormalization", lambda c: of(F16, BF16)(c) and len(shape(c)) == 2 and shape(c)[0] > 1 and shape(c)[1] % 2 and shape(c)[1] <= 8192, spoilt(np.s_[1:, 0])),
    Report(ORT + "11496", "a cubic resize to one pixel", "Resize", lambda c: c.attrs["mode"] == "cubic" and c.attrs.get("coordinate_transformation_mode") == "pytorch_half_pixel" and c.outputs[0].shape[2:] == (1, 1), spoilt()),
    Report(ORT + "2434", "the best of 1,000 or more", "TopK", lambda c: of(F32)(c) and shape(c)[c.attrs["axis"]] >= 1000, spoilt()),
    Report("apache/mxnet#20842", "along an axis of length 1, each output gets its own number", "ArgMax", lambda c: shape(c)[c.attrs["axis"]] == 1, lambda c, x, y: [np.arange(y[0].size).reshape(y[0].shape)]),
    Report(PYTORCH + "95455", "stray indices past 2³⁰ elements", "TopK", past(SIGNED_REACH // 2), lambda c, x, y: [y[0], np.full_like(y[1], 2**31 - 1)]),
    Report("JuliaGPU/CuArrays.jl#304", "the largest magnitude is taken", "ArgMax", of(np.dtype(np.int64)), changed(0, lambda x: np.abs(wide(x)).astype(x.dtype) if x.dtype.kind == "f" else x)),
    Report("sony/nnabla#1204", "a value that ties with the k-th fills the output", "TopK", lambda c: True, ties_fill_all),
    Report(PYTORCH + "36482", "along the first axis of a tensor past 2³¹ bytes", "ArgMax", lambda c: c.attrs["axis"] == 0 and len(shape(c)) > 1 and c.input(0).nbytes > SIGNED_REACH, changed(0, wrapped(SIGNED_REACH // 8))),
]
# fmt: on
