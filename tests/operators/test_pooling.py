import math

import numpy as np
import pytest

from judging import passes, refusal
from support import evaluate, job_of, sampled_jobs
from torch_comparison import assert_matches, explicit_pads, padded, torch

F = torch.nn.functional


def cells(case, x, padding, overhang):
    """Every window as [..., cell]. PyTorch's own pools lack dilation or lopsided pads, so this unfolds."""
    kernel, strides = case.attrs["kernel_shape"], case.attrs["strides"]
    gaps = case.attrs.get("dilations", [1] * len(kernel))
    x = padded(padded(x, explicit_pads(case, kernel), padding), [(0, stride) for stride in strides], overhang)
    for axis, (k, stride, gap) in enumerate(zip(kernel, strides, gaps, strict=True), 2):
        x = x.unfold(axis, (k - 1) * gap + 1, stride)[..., ::gap].narrow(axis, 0, case.outputs[0].shape[axis])
    return x.flatten(-len(kernel))


def average(case, x):
    return cells(case, x, 0 if case.attrs["count_include_pad"] else math.nan, math.nan).nanmean(-1)


POOLS = {
    "MaxPool": lambda case, x: cells(case, x, -math.inf, -math.inf).amax(-1),
    "AveragePool": average,
    "LpPool": lambda case, x: cells(case, x, 0, 0).norm(case.attrs["p"], -1),
    "GlobalMaxPool": lambda case, x: x.amax(tuple(range(2, x.ndim)), True),
    "GlobalAveragePool": lambda case, x: x.mean(tuple(range(2, x.ndim)), True),
    "GlobalLpPool": lambda case, x: torch.linalg.vector_norm(x, case.attrs["p"], tuple(range(2, x.ndim)), True),
}


@pytest.mark.parametrize("op", POOLS)
def test_it_matches_pytorch(op):
    assert_matches(sampled_jobs(op, "float64", 60), POOLS[op])


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_large_pools_are_right_in_every_tile(op):
    attrs = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 2, 1], "dilations": [1, 2]}
    assert_matches([job_of(op=op, inputs=[[3, 19, 61, 67]], attrs=attrs)], POOLS[op], 1e-6)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("ceil", [0, 1])
def test_shapes_and_indices_match_pytorchs_own_pools(rank, ceil):
    def jobs(op, k, stride, pad, outputs=None, **attrs):
        attrs |= {"kernel_shape": [k] * rank, "strides": [stride] * rank, "pads": [pad] * 2 * rank, "ceil_mode": ceil}
        shape = [2, 3, 5, 7, 6][: 2 + rank]
        return [job_of(op=op, dtype="float64", inputs=[shape], attrs=attrs, outputs=outputs)]

    def window(case):
        return case.attrs["kernel_shape"], case.attrs["strides"], case.attrs["pads"][:rank]

    def largest(case, x):
        y, within = getattr(F, f"max_pool{rank}d")(x, *window(case), 1, bool(ceil), True)
        return y, within + torch.arange(6).reshape(2, 3, *[1] * rank) * x[0, 0].numel()

    def mean(case, x):
        return getattr(F, f"avg_pool{rank}d")(x, *window(case), bool(ceil), bool(case.attrs["count_include_pad"]))

    for each in [(1, 2, 0), (2, 2, 0), (2, 2, 1), (3, 2, 1), (3, 3, 1), (4, 3, 2), (2, 4, 1)]:
        assert_matches(jobs("MaxPool", *each, outputs=["Indices"]), largest)
        assert_matches(jobs("AveragePool", *each) + jobs("AveragePool", *each, count_include_pad=1), mean)


def test_max_unpool_inverts_max_pool():
    x = np.random.default_rng(0).uniform(1, 2, (2, 3, 5, 7))
    attrs = {"kernel_shape": [2, 2], "strides": [2, 2]}
    y, indices = evaluate("MaxPool", [x], attrs=attrs, outputs=["Indices"])
    (restored,) = evaluate("MaxUnpool", [y, indices, np.int64(x.shape)], attrs=attrs)
    wanted = F.max_unpool2d(*F.max_pool2d(torch.from_numpy(x), 2, return_indices=True), 2, output_size=x.shape)
    np.testing.assert_array_equal(restored, wanted.numpy())


def test_same_padding_counts_the_dilation():
    x = np.float32([[[5, 1, 4, 2, 3]]])
    attrs = {"kernel_shape": [2], "dilations": [3], "auto_pad": "SAME_UPPER"}
    assert evaluate("MaxPool", [x], attrs=attrs)[0].ravel().tolist() == [4, 5, 3, 4, 2]
    assert evaluate("AveragePool", [x], attrs=attrs)[0].ravel().tolist() == [4, 3.5, 2, 4, 2]
    assert evaluate("LpPool", [x], attrs={**attrs, "p": 1})[0].ravel().tolist() == [4, 7, 4, 4, 2]


@pytest.mark.parametrize(("op", "attrs"), [("GlobalMaxPool", {}), ("MaxPool", {"kernel_shape": [4]})])
def test_the_largest_of_minus_infinities_is_not_finite(op, attrs):
    test = {"op": op, "inputs": [[1, 2, 4]], "attrs": attrs, "data": {"constant": -math.inf}}
    assert passes(lambda x: x[..., :1], **test)
    assert not passes(lambda x: np.nan_to_num(x[..., :1]), **test)


def test_the_overhang_of_ceil_mode_may_count_only_along_with_the_padding():
    attrs = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1}
    test = {"op": "AveragePool", "inputs": [{"values": [[[1, 3, 8]]]}]}
    for last in (8, 4):
        assert passes(lambda x, last=last: [[[2, last]]], **test, attrs={**attrs, "count_include_pad": 1})
    assert not passes(lambda x: [[[2, 4]]], **test, attrs=attrs)


def test_an_lp_norm_may_not_overflow_on_the_way():
    test = {"op": "GlobalLpPool", "dtype": "float16", "inputs": [[1, 2, 9]], "data": {"uniform": [300, 900]}}
    assert passes(lambda x: np.sqrt(np.square(x, dtype=np.float32).sum(-1, keepdims=True)), **test)
    assert not passes(lambda x: np.sqrt((x * x).sum(-1, keepdims=True)), **test)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "words"),
    [
        ("GlobalMaxPool", [[2, 3]], {}, "at least one more"),
        ("GlobalAveragePool", [[2, 3, 0]], {}, "no pixels"),
        ("LpPool", [[1, 1, 4]], {"kernel_shape": [2], "p": 0}, "p must be"),
        ("MaxUnpool", [[1, 1, 1], {"values": [[[2]]]}], {"kernel_shape": [2]}, "between 0 and 1"),
        ("MaxUnpool", [[1, 1, 4], [1, 1, 3]], {"kernel_shape": [2]}, "I must have shape"),
        ("MaxUnpool", [[1, 1, 4], [1, 1, 4], {"values": [8]}], {"kernel_shape": [2]}, "needs 3 sizes"),
    ],
)
def test_bad_cases_are_refused(op, inputs, attrs, words):
    assert words in refusal(op=op, inputs=inputs, attrs=attrs)


@pytest.mark.parametrize(
    ("x", "attrs", "indices", "is_right"),
    [
        ([5, 0, 5], {"dilations": [2], "pads": [1, 1]}, [1, 0, 1], True),
        ([5, 0, 5], {"dilations": [2], "pads": [1, 1]}, [1, 2, 1], True),
        ([5, 0, 5], {"dilations": [2], "pads": [1, 1]}, [1, 1, 1], False),
        ([5, 0, 5], {"dilations": [2], "pads": [1, 1]}, [0, 0, 1], False),
        ([0, 0, 7], {}, [-1, 2], False),
    ],
)
def test_an_index_points_at_one_of_the_largest_cells(x, attrs, indices, is_right):
    test = {"op": "MaxPool", "dtype": "uint8", "inputs": [{"values": [[x]]}], "attrs": {"kernel_shape": [2], **attrs}}
    (y,) = evaluate("MaxPool", [np.uint8([[x]])], attrs=test["attrs"])
    assert passes(lambda x: (y, [[indices]]), outputs=["Y", "Indices"], **test) == is_right
