import math
from fractions import Fraction

import numpy as np
import pytest

from judging import passes, refusal
from opvet.numerics.formats import DTYPES, is_float, value_range
from support import OPERATORS, evaluate, inputs_of, job_of, sampled_jobs
from torch_comparison import assert_matches, torch_conv


def spread(case, parameter):
    """A scale or zero point in float64, with a value for each element of the first input."""
    shape, block = case.input(0).shape, case.attrs["block_size"]
    parameter, axis = np.asarray(0 if parameter is None else parameter).astype(np.float64), case.attrs["axis"]
    if parameter.ndim == 0:
        return parameter
    if block:
        return parameter.repeat(block, axis).take(range(shape[axis]), axis)
    return parameter.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))


def large(op):
    attrs = {"axis": 1, "block_size": 32}
    return job_of(op=op, inputs=[[2, 301, 129], [2, 10, 129], [2, 10, 129]], attrs=attrs)


def test_quantize_follows_the_formula():
    for job in [*sampled_jobs("QuantizeLinear", "float32", 80), large("QuantizeLinear")]:
        inputs, dtype = inputs_of(job), job.case.outputs[0].dtype
        x, scale, zero = [*inputs, None][:3]
        real = x / spread(job.case, scale)
        wanted = np.clip((real if is_float(dtype) else np.rint(real)) + spread(job.case, zero), *value_range(dtype))
        (y,) = OPERATORS["QuantizeLinear"].evaluate(job.case, inputs)
        assert y.tolist() == wanted.astype(dtype).tolist(), job.case


def test_dequantize_follows_the_formula():
    for job in [*sampled_jobs("DequantizeLinear", "float32", 80), large("DequantizeLinear")]:
        inputs = inputs_of(job)
        x, scale, zero = [*inputs, None][:3]
        wanted = (x.astype(np.float64) - spread(job.case, zero)) * spread(job.case, scale)
        (y,) = OPERATORS["DequantizeLinear"].evaluate(job.case, inputs)
        np.testing.assert_array_equal(y, wanted.astype(job.case.outputs[0].dtype))


def test_ties_go_to_even_before_an_odd_zero_point_is_added():
    test = {"op": "QuantizeLinear", "inputs": [{"values": [0.25, 0.75, -0.25, -0.75]}, {"values": 0.5}, {"values": 3}]}
    assert passes(lambda *arrays: [3, 5, 3, 1], **test)
    assert not passes(lambda x, scale, zero: np.rint(x / scale + zero), **test)
    assert not passes(lambda x, scale, zero: np.floor(x / scale + 0.5) + zero, **test)


@pytest.mark.parametrize(("dtype", "huge"), [("float16", 60000), ("float32", 1e30), ("float32", math.inf)])
def test_huge_quotients_saturate_on_their_own_side(dtype, huge):
    inputs = [{"values": [huge, -huge]}, {"values": 0.01}, {"values": 1, "dtype": "int8"}]
    test = {"op": "QuantizeLinear", "dtype": dtype, "inputs": inputs}
    assert passes(lambda *arrays: [127, -128], **test)
    assert not passes(lambda *arrays: [-128, -128], **test)
    assert not passes(lambda *arrays: [127, 127], **test)


def test_float8_saturates_unless_told_not_to():
    inputs = [np.float32([1e6, -62000]), np.float32(1), np.zeros((), DTYPES["float8_e5m2"])]
    assert evaluate("QuantizeLinear", inputs)[0].tolist() == [57344, -57344]
    assert evaluate("QuantizeLinear", inputs, attrs={"saturate": 0})[0].tolist() == [math.inf, -math.inf]


def test_the_difference_from_the_zero_point_does_not_wrap():
    assert evaluate("DequantizeLinear", [np.int8([-128]), np.float32(2), np.int8(127)])[0].tolist() == [-510]


@pytest.mark.parametrize(
    ("x", "wanted"),
    [
        ([-3, 0.5, 1.5, 252], ([0, 3, 5, 255], 1, 3)),
        ([102, 510], ([51, 255], 2, 0)),
        ([-510, -102], ([0, 204], 2, 255)),
        ([0, 0], ([0, 0], 1, 0)),
    ],
)
def test_dynamic_quantisation_includes_zero(x, wanted):
    assert tuple(y.tolist() for y in evaluate("DynamicQuantizeLinear", [np.float32(x)])) == wanted


def test_a_dynamic_zero_point_at_a_tie_may_fall_either_way():
    test = {"op": "DynamicQuantizeLinear", "inputs": [{"values": [-1, 0.3, 1]}]}
    assert passes(lambda x: ([0, 166, 255], 2 / 255, 128), **test)
    assert passes(lambda x: ([0, 165, 254], 2 / 255, 127), **test)
    assert not passes(lambda x: ([0, 167, 255], 2 / 255, 129), **test)


def test_qlinear_conv_matches_pytorch():
    def compute(case, x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias=None):
        weights = w.double() - w_zero.reshape(-1, *[1] * (w.ndim - 1))
        sums = torch_conv(case, x.double() - x_zero, weights, None if bias is None else bias.double())
        real = sums * (x_scale * w_scale / y_scale).reshape(-1, *[1] * (x.ndim - 2))
        return (real.round() + y_zero).clamp(*value_range(case.outputs[0].dtype))

    inputs = [[2, 16, 47, 53], [], [], [24, 16, 3, 3], [24], [24], [], [], [24]]
    assert_matches([*sampled_jobs("QLinearConv", "int8", 40), job_of(op="QLinearConv", inputs=inputs)], compute, 0)


@pytest.mark.parametrize(
    ("a", "per_row", "b", "per_column"),
    [
        ([4, 9], [], [9, 5], []),
        ([5, 9], [5], [9, 5], [5]),
        ([2, 4, 9], [2, 4, 1], [2, 9, 5], [2, 1, 5]),
        ([9], [], [2, 9, 5], [2, 1, 5]),
        ([2, 4, 9], [2, 4, 1], [9], []),
        ([9], [1], [9], [1]),
    ],
)
def test_qlinear_matmul_matches_exact_fractions(a, per_row, b, per_column):
    job = job_of(op="QLinearMatMul", inputs=[a, per_row, per_row, b, per_column, per_column, [], []])
    inputs = inputs_of(job)
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = (
        np.frompyfunc(Fraction, 1, 1)(x.tolist()) for x in inputs
    )
    if a.ndim == 2 and per_row:
        a_scale, a_zero = a_scale[:, None], a_zero[:, None]
    real = ((a - a_zero) * a_scale) @ ((b - b_zero) * b_scale) / y_scale
    wanted = np.clip(np.vectorize(round)(real) + int(y_zero), 0, 255)
    assert OPERATORS["QLinearMatMul"].evaluate(job.case, inputs)[0].tolist() == wanted.tolist()


@pytest.mark.parametrize("length", [1, 64, 4096])
def test_default_scales_use_the_outputs_range(length):
    job = job_of(op="QLinearMatMul", inputs=[[16, length], [], [], [length, 16], [], [], [], []])
    (y,) = OPERATORS["QLinearMatMul"].evaluate(job.case, inputs_of(job))
    assert y.std() > 15
    assert np.isin(y, (0, 255)).mean() < 0.3


def test_an_empty_product_gives_the_zero_point():
    one, zero = np.float32(1), np.uint8(3)
    inputs = [np.zeros((2, 0), np.uint8), one, zero, np.zeros((0, 2), np.uint8), one, zero, one, np.uint8(77)]
    assert evaluate("QLinearMatMul", inputs)[0].tolist() == [[77, 77], [77, 77]]


def test_requantisation_rounds_ties_to_even():
    a, b, one, zero = {"values": [[1], [3], [5]]}, {"values": [[1]]}, {"values": 1}, {"values": 0}
    test = {"op": "QLinearMatMul", "inputs": [a, one, zero, b, one, zero, {"values": 2}, one]}
    assert passes(lambda *arrays: [[1], [3], [3]], **test)
    assert not passes(lambda *arrays: [[2], [3], [4]], **test)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "words"),
    [
        ("QuantizeLinear", [[2, 9], [2, 2]], {"block_size": 4}, "y_scale must have shape [2, 3]"),
        ("DequantizeLinear", [[2, 9], [2]], {}, "x_scale must have shape [9]"),
        ("DequantizeLinear", [[2, 9], []], {"output_dtype": "int8"}, "must be a float type"),
        ("QLinearMatMul", [[2, 3], [3], [], [3, 4], [], [], [], []], {}, "a_scale must have shape"),
        ("QLinearConv", [[1, 2, 5], [], [], [4, 2, 3], [2], [], [], []], {}, "w_scale must have shape"),
    ],
)
def test_bad_cases_are_refused(op, inputs, attrs, words):
    assert words in refusal(op=op, inputs=inputs, attrs=attrs)


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize(("got", "is_right"), [([16, 20], True), ([18, 20], False), ([16, 18], False)])
def test_exact_ties_in_float8_go_to_even(saturate, got, is_right):
    inputs = [{"values": [8.5, 9.5]}, {"values": 0.5}, {"values": 0, "dtype": "float8_e4m3fn"}]
    test = {"op": "QuantizeLinear", "inputs": inputs, "attrs": {"saturate": saturate}}
    assert passes(lambda *_: np.float32(got), **test) == is_right
