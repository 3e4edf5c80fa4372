"""Reductions, running sums, rankings and losses."""

from math import inf, log, nan

import numpy as np
import pytest

from judging import accepts, accepts_values, computed, in_torch
from opvet.cases.mistakes import Invalid
from opvet.core.errors import InvalidCase
from support import job_of, sampled_jobs

torch = pytest.importorskip("torch")
F = torch.nn.functional

FLOATS = ("float64", "float32", "float16", "bfloat16")
NUMBERS = (*FLOATS, "int32", "int64")


def in_registers(x):
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def over_axes(reduce_rows):
    """An ONNX reduction from one that works along the last axis."""

    def kernel(x, axes=None, *, keepdims, noop_with_empty_axes):
        axes = [axis % x.ndim for axis in ([] if axes is None else axes.tolist())]
        axes = axes or ([] if noop_with_empty_axes else list(range(x.ndim)))
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        rows = x.permute(kept + axes).reshape(*(x.shape[i] for i in kept), int(np.prod([x.shape[i] for i in axes])))
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis in kept]
        return reduce_rows(rows).reshape(shape)

    return kernel


def with_identity(x, sign):
    end = sign * inf if x.is_floating_point() else getattr(torch.iinfo(x.dtype), "max" if sign > 0 else "min")
    return torch.cat([x, torch.full((*x.shape[:-1], 1), end, dtype=x.dtype)], -1)


def mean(x):
    return x.mean(-1) if x.is_floating_point() else torch.div(x.sum(-1), max(x.shape[-1], 1), rounding_mode="trunc")


def arg(find):
    def kernel(x, axis, keepdims, select_last_index):
        if select_last_index:
            return x.shape[axis] - 1 - find(x.flip(axis), axis, bool(keepdims))
        return find(x, axis, bool(keepdims))

    return kernel


def top_k(x, k, axis, largest, sorted):
    return tuple(part.narrow(axis, 0, int(k)) for part in x.sort(dim=axis, descending=bool(largest), stable=True))


def cumulative_sum(x, axis, exclusive, reverse):
    x = x.movedim(int(axis), -1)
    x = x.flip(-1) if reverse else x
    sums = (F.pad(x, (1, 0))[..., :-1] if exclusive else x).cumsum(-1)
    return (sums.flip(-1) if reverse else sums).movedim(-1, int(axis))


def loss(function):
    def kernel(x, labels, weights=None, *, reduction, ignore_index=-100):
        weights = None if weights is None else in_registers(weights)
        return function(in_registers(x), labels.long(), weights, ignore_index=ignore_index, reduction=reduction)

    return kernel


PYTORCH = {
    "ReduceSum": (over_axes(lambda x: x.sum(-1)), NUMBERS),
    "ReduceMean": (over_axes(mean), NUMBERS),
    "ReduceL1": (over_axes(lambda x: x.abs().sum(-1)), NUMBERS),
    "ReduceSumSquare": (over_axes(lambda x: (x * x).sum(-1)), NUMBERS),
    "ReduceL2": (over_axes(lambda x: (x * x).sum(-1).sqrt()), NUMBERS),
    "ReduceLogSum": (over_axes(lambda x: x.sum(-1).log()), NUMBERS),
    "ReduceLogSumExp": (over_axes(lambda x: x.logsumexp(-1)), NUMBERS),
    "ReduceProd": (over_axes(lambda x: in_registers(x).prod(-1)), NUMBERS),
    "ReduceMax": (over_axes(lambda x: with_identity(x, -1).amax(-1)), NUMBERS),
    "ReduceMin": (over_axes(lambda x: with_identity(x, 1).amin(-1)), NUMBERS),
    "ArgMax": (arg(torch.argmax), NUMBERS),
    "ArgMin": (arg(torch.argmin), NUMBERS),
    "TopK": (top_k, NUMBERS),
    "CumSum": (cumulative_sum, NUMBERS),
    "NegativeLogLikelihoodLoss": (loss(F.nll_loss), FLOATS),
    "SoftmaxCrossEntropyLoss": (loss(F.cross_entropy), FLOATS),
}


@pytest.mark.parametrize("op", PYTORCH)
def test_pytorch_passes_in_every_type(op):
    function, dtypes = PYTORCH[op]
    for dtype in dtypes:
        for job in sampled_jobs(op, dtype, 15):
            assert accepts(job, in_torch(function)), job.case


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMax", "ReduceLogSumExp"])
@pytest.mark.parametrize("axes", [[0], [1], [0, 2]])
@pytest.mark.parametrize("keepdims", [0, 1])
def test_a_tensor_of_many_tiles_is_reduced_whole(op, axes, keepdims):
    job = job_of(op=op, inputs=[[40, 50, 70], {"values": axes}], attrs={"keepdims": keepdims})
    assert accepts(job, in_torch(PYTORCH[op][0]))


@pytest.mark.parametrize("op", [op for op in PYTORCH if op.startswith("Reduce")])
def test_a_small_gain_error_fails(op):
    exact = in_torch(PYTORCH[op][0])
    job = job_of(op=op, inputs=[[50, 64], {"values": [1]}])
    assert not accepts(job, lambda *inputs, **attrs: exact(*inputs, **attrs) * (1 + 2e-5))


def running_sum(x, dtype):
    return np.cumsum(x, dtype=dtype)[-1:]


@pytest.mark.parametrize(
    ("op", "dtype", "data", "sound", "faulty"),
    [
        ("ReduceSum", "float16", {"uniform": [0, 1]}, lambda x: running_sum(x, "f4"), lambda x: running_sum(x, "f2")),
        ("ReduceSum", "int32", None, lambda x: running_sum(x, "i4"), lambda x: running_sum(x, "f4")),
        ("ReduceSum", "int64", None, lambda x: running_sum(x, "i8"), lambda x: running_sum(x, "f8")),
        (
            "ReduceMean",
            "float16",
            {"uniform": [0, 100]},
            lambda x: running_sum(x, "f4") / x.size,
            lambda x: running_sum(x, "f4").astype("f2") / x.size,
        ),
        (
            "ReduceL2",
            "float16",
            {"uniform": [0, 100]},
            lambda x: np.sqrt(running_sum(x * x, "f4")),
            lambda x: np.sqrt(running_sum(x * x, "f4").astype("f2")),
        ),
        (
            "ReduceLogSumExp",
            "float32",
            {"normal": [100, 3]},
            lambda x: np.log(running_sum(np.exp(x - x.max()), "f4")) + x.max(),
            lambda x: np.log(running_sum(np.exp(x), "f4")),
        ),
        (
            "ReduceMax",
            "float32",
            {"uniform": [-2, -1]},
            lambda x: x.max(keepdims=True),
            lambda x: x.max(keepdims=True, initial=0),
        ),
    ],
)
def test_usual_faults_fail_where_a_sound_kernel_passes(op, dtype, data, sound, faulty):
    job = job_of(op=op, dtype=dtype, inputs=[[8209]], data=data)
    assert accepts(job, lambda x, **attrs: sound(x))
    assert not accepts(job, lambda x, **attrs: faulty(x))


@pytest.mark.parametrize("data", [{"uniform": [0, 1]}, {"uniform": [-1, 1]}, {"constant": 0.1}])
@pytest.mark.parametrize(
    ("dtype", "accumulator", "passes"), [("f32", "f4", True), ("f16", "f4", True), ("f16", "f2", False)]
)
def test_a_running_sum_needs_float32_registers(data, dtype, accumulator, passes):
    job = job_of(op="CumSum", dtype=dtype, inputs=[[20000], {"values": 0}], data=data)
    assert accepts(job, lambda x, axis, **attrs: np.cumsum(x, dtype=accumulator)) == passes


NO_OP = {"noop_with_empty_axes": 1}
EMPTY_ROWS = [{"shape": [2, 0]}, [1]]


@pytest.mark.parametrize(
    ("op", "dtype", "inputs", "attrs", "expected"),
    [
        ("ReduceSum", "int64", [[2**60, 5, -(2**60)]], {}, [5]),
        ("ReduceMean", "int64", [[2**60 + 1, 2**60 + 5]], {}, [2**60 + 3]),
        ("ReduceMean", "int32", [[-1, -2]], {}, [-1]),
        ("ReduceProd", "int64", [[3**19, 3**20]], {}, [3**39]),
        ("ReduceSumSquare", "int64", [[10**9 + 1, 0]], {}, [(10**9 + 1) ** 2]),
        ("ReduceL1", "int64", [[-(2**60), 1]], {}, [2**60 + 1]),
        ("ReduceMax", "int64", [[1, 2**31 + 5, 7]], {}, [2**31 + 5]),
        ("ReduceMin", "uint64", [[2**64 - 1, 2**64 - 2]], {}, [2**64 - 2]),
        ("ReduceSum", "float32", [[1, 2]], NO_OP, [1, 2]),
        ("ReduceSumSquare", "float32", [[-2, 3], []], NO_OP, [4, 9]),
        ("ReduceL2", "float32", [[-2, 3]], NO_OP, [2, 3]),
        ("ReduceLogSum", "float64", [[1, 2]], NO_OP, [0, log(2)]),
        ("ReduceSum", "float32", EMPTY_ROWS, {}, [[0], [0]]),
        ("ReduceProd", "float32", EMPTY_ROWS, {}, [[1], [1]]),
        ("ReduceMax", "float32", EMPTY_ROWS, {}, [[-inf], [-inf]]),
        ("ReduceMax", "int8", EMPTY_ROWS, {}, [[-128], [-128]]),
        ("ReduceMax", "bool", EMPTY_ROWS, {}, [[False], [False]]),
        ("ReduceMin", "bool", EMPTY_ROWS, {}, [[True], [True]]),
        ("ReduceLogSum", "float32", EMPTY_ROWS, {}, [[-inf], [-inf]]),
        ("ReduceLogSumExp", "float32", EMPTY_ROWS, {}, [[-inf], [-inf]]),
        ("ReduceLogSumExp", "float32", [[[-inf, -200], [-inf, -inf], [inf, 1]], [1]], {}, [[-200], [-inf], [inf]]),
        ("ReduceLogSumExp", "float64", [[1000, 1000]], {}, [1000 + log(2)]),
        ("ArgMax", "int64", [[2**60, 2**60 + 1, 2**60 + 1]], {}, [1]),
        ("ArgMin", "float32", [[0.0, 1, -0.0]], {"select_last_index": 1}, [2]),
        ("TopK", "int64", [[-(2**63), 5, 2**63 - 1], [2]], {}, [2**63 - 1, 5]),
        ("CumSum", "float32", [[1, 2, inf], 0], {"exclusive": 1}, [0, 1, 3]),
        ("CumSum", "int64", [[2**60, 1, 2], 0], {"reverse": 1}, [2**60 + 3, 3, 2]),
        ("NegativeLogLikelihoodLoss", "float32", [[[-inf, -1], [-2, -3]], [0, 1]], {"ignore_index": 0}, 3),
    ],
)
def test_right_values(op, dtype, inputs, attrs, expected):
    np.testing.assert_equal(computed(op, inputs, dtype=dtype, attrs=attrs), expected)


@pytest.mark.parametrize(
    ("op", "dtype", "inputs", "right", "wrong"),
    [
        ("ReduceMax", "float32", [[[nan, 1], [2, 3]], [1]], [[[nan], [3]], [[1], [3]]], [[[nan], [2]]]),
        ("ArgMax", "float32", [[[nan, 1], [2, 3]]], [[[0, 1]], [[1, 1]]], [[[0, 0]]]),
        ("ReduceMean", "int32", [[-1, -2]], [[-1], [-2]], [[0]]),
        ("ReduceMean", "int32", [[4, 2]], [[3]], [[2], [4]]),
        ("ReduceProd", "float32", [[1e30, 1e30, 1e-30]], [[1e30], [inf]], [[0], [-inf]]),
        ("ReduceProd", "float32", [[1e30, 1e30, 0]], [[0], [nan]], [[1]]),
        ("ReduceSum", "float32", [[inf, -inf]], [[nan]], [[0], [inf]]),
        ("ReduceSum", "float32", [[3e38, 3e38, -inf]], [[-inf], [nan]], [[inf]]),
        ("ReduceSum", "float32", [[3, 3, -inf]], [[-inf]], [[nan]]),
        ("ReduceLogSumExp", "float32", [[nan, inf]], [[nan], [inf]], [[0]]),
        ("ReduceLogSumExp", "float32", [[nan, 1]], [[nan]], [[1]]),
        ("ReduceLogSum", "float32", [[0, 0]], [[-inf]], [[0], [nan]]),
        ("ReduceLogSumExp", "float32", [[-inf, -inf]], [[-inf]], [[nan], [-3e38]]),
        ("ReduceLogSumExp", "float32", [[-inf, -200]], [[-200]], [[-inf], [-200.01]]),
    ],
)
def test_what_onnx_leaves_open_and_what_it_does_not(op, dtype, inputs, right, wrong):
    verdicts = [accepts_values(op, inputs, y, dtype=dtype) for y in right + wrong]
    assert verdicts == [True] * len(right) + [False] * len(wrong)


def test_a_confident_loss_keeps_its_digits():
    assert computed("SoftmaxCrossEntropyLoss", [[[60, 10]], [0]], dtype="float64") == pytest.approx(np.exp(-50), abs=0)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_may_return_any_of_tied_values_but_none_twice(largest):
    test = {"attrs": {"largest": largest}}
    assert accepts_values("TopK", [[5, 5, 5], [2]], [5, 5], [0, 1], **test)
    assert accepts_values("TopK", [[5, 5, 5], [2]], [5, 5], [2, 0], **test)
    for wrong in ([1, 1], [0, 3], [0, -1]):
        assert not accepts_values("TopK", [[5, 5, 5], [2]], [5, 5], wrong, **test)
    assert not accepts_values("TopK", [[5, 5, 9 - 8 * largest], [2]], [5, 5], [0, 2], **test)


def test_a_row_with_nan_may_be_ranked_anyhow_but_only_by_its_own_positions():
    x = [[nan, 1, 2], [3, 1, 2]]
    tried = [[0, 2], [1, 0], [0, 0], [2, 2], [0, 3], [-1, 0]]
    verdicts = [accepts_values("TopK", [x, [2]], [[nan, 2], [3, 2]], [first, [0, 2]]) for first in tried]
    assert verdicts == [True, True, False, False, False, False]
    verdicts = [accepts_values("ArgMax", [x], [[first], [0]], attrs={"axis": 1}) for first in (0, 2, 3, -1)]
    assert verdicts == [True, True, False, False]


@pytest.mark.parametrize(
    ("values", "indices", "passes"),
    [
        ([9, 7, 7], [1, 0, 3], True),
        ([7, 7, 9], [3, 0, 1], True),
        ([7, 9, 7], [1, 0, 3], False),
        ([9, 7, 7], [1, 0, 0], False),
        ([9, 7, 2], [1, 0, 2], False),
    ],
)
def test_an_unsorted_top_k_may_give_its_pairs_in_any_order(values, indices, passes):
    assert accepts_values("TopK", [[7, 9, 2, 7], [3]], values, indices, attrs={"sorted": 0}) == passes


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ({"op": "ReduceSum", "inputs": [[2, 3], {"values": [1, -1]}]}, "repeat an axis"),
        ({"op": "ReduceMax", "inputs": [[2, 3], {"values": [2]}]}, "out of range"),
        ({"op": "ArgMax", "inputs": [[0, 3]]}, "which is empty"),
        ({"op": "TopK", "inputs": [[3], {"values": [4]}]}, "k must be from 0"),
        ({"op": "CumSum", "inputs": [[3], {"values": [0, 0]}]}, "must have shape"),
        ({"op": "SoftmaxCrossEntropyLoss", "inputs": [[3, 4], [4]]}, "labels must have shape"),
        ({"op": "SoftmaxCrossEntropyLoss", "inputs": [[2, 4], {"values": [0, 4]}]}, "must be from 0 to 3"),
    ],
)
def test_invalid_cases_say_why(test, message):
    with pytest.raises((InvalidCase, Invalid), match=message):
        job_of(**test)
