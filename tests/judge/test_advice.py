"""A declaration is advised where its pattern shows, and only if the kernel passes with it."""

import re

import ml_dtypes
import numpy as np
import pytest

import opvet
from opvet.judge.diagnosis.precision import with_bits
from opvet.judge.diagnosis.winograd import convolved
from opvet.operators.windows import Axis

RANDOM = np.random.default_rng(0)
F16, F32, BF16 = np.float16, np.float32, ml_dtypes.bfloat16


def normal(*shape, dtype=F32):
    return RANDOM.normal(size=shape).astype(dtype)


def message(op, inputs, y, attrs=None, **options):
    with pytest.raises(AssertionError) as raised:
        opvet.assert_correct(op, inputs, y, attrs, **options)
    return str(raised.value).splitlines()[0]


def advice(op, inputs, y, attrs=None):
    """Which, if there is any, is followed."""
    if found := re.search(r'return "(.+)" from', message(op, inputs, y, attrs)):
        opvet.assert_correct(op, inputs, y, attrs, precision=found[1])
    return found and found[1]


def in_blocks(a, b, width, order=slice(None)):
    y = np.zeros((len(a), b.shape[1]), a.dtype)
    for start in range(0, len(b), width)[order]:
        y = (y + a[:, start : start + width].astype(F32) @ b[start : start + width].astype(F32)).astype(a.dtype)
    return y


def in_three_products(a, b, bits, rounding):
    highs = [with_bits(x, bits, rounding) for x in (a, b)]
    lows = [with_bits(x - high, bits, rounding) for x, high in zip((a, b), highs, strict=True)]
    return lows[0] @ highs[1] + highs[0] @ lows[1] + highs[0] @ highs[1]


@pytest.mark.parametrize(("name", "bits", "rounding"), [("bf16x3", 8, "even"), ("3xtf32", 11, "down")])
def test_operands_in_two_pieces(name, bits, rounding):
    a, b = normal(40, 4), normal(4, 48)
    assert advice("MatMul", [a, b], in_three_products(a, b, bits, rounding)) == name


@pytest.mark.parametrize("width", [1, 16, 24])
def test_a_narrow_accumulator_whatever_its_blocks(width):
    a, b = normal(24, 1200, dtype=F16), normal(1200, 24, dtype=F16)
    assert advice("MatMul", [a, b], in_blocks(a, b, width)) == "float16-accumulate"


def test_noise_of_an_accumulators_size_is_not_enough():
    a, b = normal(24, 1200, dtype=F16), normal(1200, 24, dtype=F16)
    right = a.astype(F32) @ b.astype(F32)
    size = (in_blocks(a, b, 4) - right).std()
    y = (right + size * normal(24, 24)).astype(F16)
    opvet.assert_correct("MatMul", [a, b], y, precision="float16-accumulate")
    assert advice("MatMul", [a, b], y) is None


@pytest.mark.parametrize("points", [(0, 1, -1), (0, 1, -1, 2, -2)])
def test_winograd_tiles_in_16_bits(points):
    x, w = normal(1, 8, 14, 14, dtype=F16), normal(6, 8, 3, 3, dtype=F16)
    y = convolved(x.astype(F32), w.astype(F32), [Axis(14, 3, 1, 1, 0, 0, 12)] * 2, points, np.dtype(F16))
    assert advice("Conv", [x, w], y.astype(F16)) == "float16-winograd"


def test_flushed_float16():
    x = (3 * normal(4, 500)).astype(F16)
    y = np.exp(x.astype(F32)) / np.exp(x.astype(F32)).sum(-1, keepdims=True)
    assert advice("Softmax", [x], np.where(y < 2.0**-14, 0, y).astype(F16)) == "float16-flush"
    a, b = (normal(16, 32) / 2000).astype(F16), (100 * normal(32, 16)).astype(F16)
    y = np.where(np.abs(a) < 2.0**-14, 0, a).astype(F32) @ b.astype(F32)
    assert advice("MatMul", [a, b], y.astype(F16)) == "float16-flush"


def test_the_short_sums_of_float8_tensor_cores():
    a, b = (normal(*shape, dtype=ml_dtypes.float8_e4m3fn) for shape in ((24, 2048), (2048, 24)))
    y = np.zeros((24, 24), F32)
    for start in range(0, 2048, 16):
        y = with_bits(y + a[:, start : start + 16].astype(F32) @ b[start : start + 16].astype(F32), 14, "down")
    assert advice("MatMul", [a, b], y) == "fp8-fast-accumulate"


def test_tf32_in_attention():
    q, k, v = normal(3, 1, 2, 40, 16)
    weights = np.exp(with_bits(q, 11) @ with_bits(k, 11).swapaxes(-1, -2) / 4)
    y = with_bits(weights, 11) @ with_bits(v, 11) / weights.sum(-1, keepdims=True)
    assert advice("Attention", [q, k, v], y) == "tf32"


def test_tf32_beside_a_fault_gets_no_advice():
    a, b = normal(40, 64), normal(64, 48)
    y = with_bits(a, 11) @ with_bits(b, 11)
    y[3, 4] += 0.1
    assert advice("MatMul", [a, b], y) is None


def test_stored_steps_break_a_promise_of_float32_intermediates():
    x = (2 * normal(2000)).astype(BF16)
    y = x * (BF16(1) / (BF16(1) + np.exp(-x)))
    opvet.assert_correct("Swish", [x], y)
    assert "steps stored in bfloat16" in message("Swish", [x], y, precision="float32-intermediates")
