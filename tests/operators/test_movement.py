"""Data movement, against ONNX's own evaluator, PyTorch and values worked out by hand."""

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator

import opvet
from judging import accepts, accepts_arrays, in_torch, refusal
from opvet.core.errors import InvalidCase
from opvet.numerics.formats import DTYPES
from opvet.numerics.precision import arithmetic_for, computing_with
from opvet.operators import creation, gathering, reshaping, scattering, slicing
from support import OPERATORS, evaluate, executor, inputs_of, job_of, sampled_jobs

MOVES = [op.name for family in (creation, gathering, reshaping, scattering, slicing) for op in family.OPERATORS]
INT64_MAX = 2**63 - 1
# ONNX's evaluator fails on valid cases of these, so they have tests of their own below.
BEYOND_THE_EVALUATOR = {"GatherElements", "GatherND", "Pad", "ScatterElements", "Unique", "Unsqueeze"}


def sampled(op, dtype="float64", count=25):
    for job in sampled_jobs(op, dtype, count):
        inputs = inputs_of(job)
        if all(tensor.size for tensor in (job.case.input(0), *job.case.outputs)):
            yield job.case, inputs, OPERATORS[op].evaluate(job.case, inputs)


@pytest.mark.parametrize("op", sorted(set(MOVES) - BEYOND_THE_EVALUATOR))
def test_it_agrees_with_onnx(op):
    for case, inputs, outputs in sampled(op, "int64", 3 if op == "Col2Im" else 15):
        built = opvet.to_onnx(case, inputs)
        for ours, theirs in zip(outputs, ReferenceEvaluator(built.model).run(None, built.feeds), strict=True):
            np.testing.assert_array_equal(ours, theirs, str(case))


@pytest.mark.parametrize("op", MOVES)
def test_narrow_types_and_old_opsets_give_valid_cases(op):
    dtypes = {"ConstantOfShape": ["int64"], "Range": ["int16"]}.get(op, ["int4", "float8_e4m3fn"])
    jobs = [job for dtype in dtypes for job in sampled_jobs(op, dtype, 4)]
    for opset in (9, 11, 13):
        jobs += sampled_jobs(op, "int32", 3, opset) if onnx.defs.has(op, opset) else ()
    for job in jobs:
        outcome = executor("numpy").run(job)
        assert outcome.status == "pass", (job.case, outcome.message)


def test_gather_elements_agrees_with_torch():
    for case, (x, indices), (y,) in sampled("GatherElements"):
        axis = case.attrs["axis"]
        assert np.array_equal(y, torch.gather(torch.tensor(x), axis, torch.tensor(indices).long() % x.shape[axis]))


def test_gather_nd_reads_each_tuple_from_its_own_batch():
    for case, (x, indices), (y,) in sampled("GatherND"):
        for place in list(np.ndindex(indices.shape[:-1]))[-20:]:
            assert np.array_equal(y[place], x[(*place[: case.attrs["batch_dims"]], *indices[place])])


def test_scatter_elements_agrees_with_torch():
    names = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}
    for case, (x, indices, updates), (y,) in sampled("ScatterElements", count=40):
        axis, name = case.attrs["axis"], names.get(case.attrs["reduction"])
        given = torch.tensor(x), axis, torch.tensor(indices).long() % x.shape[axis], torch.tensor(updates)
        np.testing.assert_allclose(y, torch.scatter_reduce(*given, name) if name else torch.scatter(*given), atol=1e-14)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad_agrees_with_numpy_even_beyond_the_axis(mode):
    x = np.arange(1.0, 7).reshape(1, 2, 3)
    (y,) = evaluate("Pad", [x, [2, 5, 0, 1, 1, 8]], attrs={"mode": mode})
    assert np.array_equal(y, np.pad(x, [(2, 1), (5, 1), (0, 8)], mode))


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "expected"),
    [
        ("Pad", [[1, 2, 3, 4], [-1, 2], 9], {}, [2, 3, 4, 9, 9]),
        ("Pad", [[1, 2, 3], [-5, 4], 9], {}, [9, 9]),
        ("Pad", [[[1, 2]], [1, 0], None, [-1]], {"mode": "edge"}, [[1, 1, 2]]),
        ("Slice", [[1, 2, 3], [-9], [-9], [0], [-1]], {}, [1]),
        ("Slice", [[1, 2, 3], [2], [INT64_MAX], [0], [-1]], {}, []),
        ("Slice", [[1, 2, 3], [INT64_MAX], [-INT64_MAX - 1], [0], [-INT64_MAX]], {}, [3]),
        ("Unsqueeze", [[1, 2], [-1, 0]], {}, [[[1], [2]]]),
        ("CenterCropPad", [[[1, 2, 3, 4, 5]], [2, 2]], {}, [[2, 3], [0, 0]]),
        ("Trilu", [[[1, 2], [3, 4]], INT64_MAX], {"upper": 0}, [[1, 2], [3, 4]]),
        ("Range", [2**60, 2**60 + 3, 1], {}, [2**60, 2**60 + 1, 2**60 + 2]),
        ("Range", [-9 * 10**18, 9 * 10**18, 7 * 10**18], {}, [-9 * 10**18, -2 * 10**18, 5 * 10**18]),
        ("Range", [0, 2**62 + 1, 2**62], {}, [0, 2**62]),
        ("OneHot", [[-1, 2, -3, 0], 2, [5, 7]], {}, [[5, 7], [5, 5], [5, 5], [7, 5]]),
        ("ScatterND", [[2**60, 0], [[0], [-2]], [1, 2]], {"reduction": "add"}, [2**60 + 3, 0]),
    ],
)
def test_edge_values(op, inputs, attrs, expected):
    assert evaluate(op, inputs, attrs=attrs)[0].tolist() == expected


def test_unique_in_order_of_appearance():
    outputs = evaluate("Unique", [[[3, 1, 3], [4, 2, 4]]], attrs={"sorted": 0, "axis": 1}, outputs=[{}] * 4)
    assert [y.tolist() for y in outputs] == [[[3, 1], [4, 2]], [0, 1], [0, 1, 0], [2, 1]]


def test_a_flushed_subnormal_number_fails():
    x = np.array([1e-42, 1], np.float32)
    assert accepts_arrays("Identity", [x], x.copy())
    assert not accepts_arrays("Identity", [x], np.array([0, 1], np.float32))


def test_a_move_is_not_widened():
    job = job_of(op="Transpose", dtype="bfloat16", inputs=[[600, 500]])
    with computing_with(arithmetic_for(job.case)):
        tiles = list(OPERATORS["Transpose"].tiles(job.case, inputs_of(job)))
    assert len(tiles) > 1
    assert {result.value.dtype for _, _, result in tiles} == {DTYPES["bfloat16"]}


def test_pad_may_crop_before_or_after_it_wraps():
    inputs = [np.array([1, 2, 3]), np.array([-1, 1])]
    verdicts = [accepts_arrays("Pad", inputs, np.array([2, 3, last]), mode="wrap") for last in (1, 2, 3)]
    assert verdicts == [True, True, False]


def test_a_repeated_index_leaves_only_its_own_place_open():
    inputs = [np.array([1, 2]), np.array([0, 0]), np.array([5, 6])]
    verdicts = [accepts_arrays("ScatterElements", inputs, np.array(y)) for y in ([5, 2], [6, 2], [6, 6])]
    assert verdicts == [True, True, False]


@pytest.mark.parametrize("op", ["ScatterElements", "ScatterND"])
def test_default_indices_leave_nothing_open(op):
    for job in sampled_jobs(op, "float32", 30):
        with computing_with(arithmetic_for(job.case)):
            assert all(y.free is None for _, _, y in OPERATORS[op].tiles(job.case, inputs_of(job)))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_scattered_sums_may_round_at_each_step_but_not_lose_an_update(dtype):
    job = job_of(op="ScatterElements", dtype=dtype, inputs=[[50], [200], [200]], attrs={"reduction": "add"})
    x, indices, updates = inputs = inputs_of(job)
    stepwise, racing = x.copy(), x.copy()
    np.add.at(stepwise, indices[::-1], updates[::-1])
    racing[indices] += updates
    assert accepts_arrays("ScatterElements", inputs, stepwise, reduction="add")
    assert not accepts_arrays("ScatterElements", inputs, racing, reduction="add")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int8"])
def test_a_scattered_mean_counts_the_data_once(dtype):
    test = {"op": "ScatterElements", "dtype": dtype, "inputs": [[50], [200], [200]], "attrs": {"reduction": "mean"}}
    job = job_of(**test, opset=29)

    def mean(include_self):
        return in_torch(
            lambda x, at, new, **_: x.scatter_reduce(0, at.long() % 50, new, "mean", include_self=include_self)
        )

    assert accepts(job, mean(include_self=True))
    assert not accepts(job, mean(include_self=False))
    assert job_of(**test).case.opset == 29
    assert "needs opset 29" in refusal(**test, opset=24)


def test_a_scattered_mean_of_integers_rounds_down_and_cannot_overflow():
    inputs = [[INT64_MAX, -4, 7], [[0], [1]], [INT64_MAX - 3, 1]]
    (y,) = evaluate("ScatterND", inputs, attrs={"reduction": "mean"}, opset=29)
    assert y.tolist() == [INT64_MAX - 2, -2, 7]


def test_range_may_multiply_or_keep_adding():
    start, delta = np.float32(3), np.float32(0.1)
    inputs = [np.array(each, np.float32) for each in (start, 102.95, delta)]
    multiplied = start + np.arange(1000, dtype=np.float32) * delta
    assert accepts_arrays("Range", inputs, multiplied)
    assert accepts_arrays("Range", inputs, np.cumsum([start, *[delta] * 999], dtype=np.float32))
    halves = [np.cumsum([multiplied[at], *[delta] * 499], dtype=np.float32) for at in (0, 500)]
    assert accepts_arrays("Range", inputs, np.concatenate(halves))
    assert not accepts_arrays("Range", inputs, multiplied * np.float32(1.00003))


def test_a_range_of_exact_steps_may_not_drift():
    y = np.arange(100_000, dtype=np.float32)
    y[-1] += 0.125
    assert not accepts_arrays("Range", [np.array(each, np.float32) for each in (0, 100_000, 1)], y)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("Reshape", [[2, 3], {"values": [4, -1]}], {}, "cannot be reshaped"),
        ("Reshape", [[0, 3], {"values": [0, -1]}], {}, "could be any size"),
        ("Squeeze", [[2, 3], {"values": [0]}], {}, "not all 1 long"),
        ("Transpose", [[2, 3]], {"perm": [0, 0]}, "not an order"),
        ("Concat", [[2, 3], [3, 3]], {"axis": 1}, "must have shape"),
        ("Split", [[5]], {"num_outputs": 4}, "does not split"),
        ("Slice", [[5], *[{"values": [0]}] * 4], {}, "step cannot be 0"),
        ("Pad", [[0], {"values": [1, 1]}], {"mode": "edge"}, "nothing to repeat"),
        ("Gather", [[0, 3], [2]], {}, "empty axis"),
        ("Gather", [[2, 3], {"values": [1, -3]}], {}, "index -3 is outside a length of 2"),
        ("ScatterND", [[2, 3], {"values": [[1, 3]]}, [1]], {}, "index 3 is outside a length of 2 and 3"),
        ("ReverseSequence", [[2, 1], {"values": [3]}], {}, "between 0 and 2"),
        ("TensorScatter", [[1, 4, 1], [1, 2, 1], {"values": [3]}], {}, "from 0 to 2"),
        ("GatherND", [[2, 3], [4, 3]], {}, "1 to 2 numbers"),
        ("ScatterND", [[2, 3], [4, 1], [4, 2]], {}, "must have shape"),
        ("Range", [{"values": 0}, {"values": 0.3}, {"values": 0.1}], {}, "the length is 4 or 3"),
    ],
)
def test_invalid_cases_say_why(op, inputs, attrs, message):
    with pytest.raises(InvalidCase, match=message):
        job_of(op=op, inputs=inputs, attrs=attrs)
