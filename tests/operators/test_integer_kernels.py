"""Integer arithmetic as it ships: declared, it passes; undeclared, it is named; and its faults still fail."""

import math

import numpy as np
import pytest

import opvet
from models import quantised_network, run
from support import write

RANDOM = np.random.default_rng(0)
A, B = RANDOM.integers(-127, 128, (256, 64), np.int8), RANDOM.integers(-127, 128, (64, 64), np.int8)
ONE, TWO = "fixed-point-one-rounding", "fixed-point-two-roundings"


def fixed_point(sums, multiplier, how):
    fraction, exponent = math.frexp(multiplier)
    bits = 15 if how == "cut multiplier" else 31
    product, shift = sums.astype(np.int64) * (int(fraction * 2**bits + 0.5 * (bits == 31)) << 31 - bits), -exponent
    high = (product + 2**30) >> 31
    if how in ("one", "truncating"):
        return (product + 2 ** (30 + shift) * (how == "one")) >> (31 + shift)
    half = 2 ** (shift - 1)
    return (high + half) >> shift if how == "ties up" else np.sign(high) * ((abs(high) + half) >> shift)


def check_product(how, precision, scales=(0.053, 0.0031, 0.115)):
    (first, second, last), zero = np.float32(scales), np.int8(0)
    y = fixed_point(A.astype(np.int64) @ B, float(first) * float(second) / float(last), how).clip(-128, 127)
    inputs = [np.asarray(x) for x in (A, first, zero, B, second, zero, last, zero)]
    opvet.assert_correct("QLinearMatMul", inputs, y.astype(np.int8), precision=precision)


@pytest.mark.parametrize(
    ("how", "declaration", "scales"),
    [("two", TWO, (0.053, 0.0031, 0.115)), ("ties up", TWO, (0.05, 0.003, 0.1)), ("one", ONE, (0.5, 0.25, 64))],
)
def test_a_fixed_point_kernel_is_named_and_passes_once_declared(how, declaration, scales):
    with pytest.raises(AssertionError, match=f'fixed-point multiplier .* return "{declaration}"'):
        check_product(how, None, scales)
    check_product(how, declaration, scales)


@pytest.mark.parametrize(
    ("how", "declaration"),
    [("truncating", ONE), ("truncating", TWO), ("cut multiplier", ONE), ("cut multiplier", TWO), ("two", ONE)],
)
def test_a_declaration_admits_nothing_worse(how, declaration):
    with pytest.raises(AssertionError, match="wrong"):
        check_product(how, declaration)


@pytest.mark.parametrize(
    ("how", "declaration", "status"), [("two", None, "fail"), ("two", TWO, "pass"), ("truncating", TWO, "fail")]
)
def test_a_models_quantised_group_is_judged_as_the_integer_kernel(tmp_path, how, declaration, status):
    class Fixed(opvet.Backend):
        name = "fixed"

        def precision(self, case):
            return declaration

        def run(self, case, inputs):
            x, x_scale, _, w, w_scale, _, bias, _, _, y_scale = inputs
            windows = np.lib.stride_tricks.sliding_window_view(np.pad(x[0], [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
            sums = np.einsum("chwij,mcij->mhw", windows.astype(np.int64), w) + bias[:, None, None]
            y = [
                fixed_point(s, float(x_scale) * float(m) / float(y_scale), how)
                for s, m in zip(sums, w_scale, strict=True)
            ]
            return [np.clip([y], 0, 255).astype(np.uint8)]

    path = quantised_network(tmp_path / "m.onnx")
    results = [run(path, Fixed, keyword="fused", seed=seed)[0][0] for seed in range(6)]
    assert max((result.status for result in results), key="fail".__eq__) == status
    assert any("fixed-point" in result.tags for result in results) == (declaration is None)


def in_int8(x, axes, rounding=np.rint, levels=127):
    step = np.abs(x).max(axes, keepdims=True) / levels
    return (rounding(x / step) * step).astype(np.float32)


def check_activations(op, precision, **how):
    rng = np.random.default_rng(1)
    shapes = ((2, 8, 9, 9), (8, 8, 3, 3)) if op == "Conv" else ((16, 256), (256, 32))
    x, w = (rng.uniform(-1, 1, shape).astype(np.float32) for shape in shapes)
    if op == "Conv":
        windows = np.lib.stride_tricks.sliding_window_view(in_int8(x, (1, 2, 3), **how), (3, 3), (2, 3))
        y = np.einsum("nchwij,mcij->nmhw", windows, w)
    else:
        y = in_int8(x, -1, **how) @ w
    opvet.assert_correct(op, [x, w], y, precision=precision)


@pytest.mark.parametrize("op", ["MatMul", "Gemm", "Conv"])
def test_activations_quantised_on_the_fly(op):
    with pytest.raises(AssertionError, match=r'quantised to int8, with a scale for each .* return "int8-activations"'):
        check_activations(op, None)
    check_activations(op, "int8-activations")
    for fault in ({"rounding": np.trunc}, {"levels": 63}):
        with pytest.raises(AssertionError, match="wrong"):
            check_activations(op, "int8-activations", **fault)


def test_onnx_runtime_takes_session_entries_and_a_declaration(tmp_path):
    suite = """
        tests:
          - inputs:
              A: [8, 256]
              W: {shape: [256, 8], dtype: int4, constant: true}
              S: {shape: [8, 8], data: {uniform: [0.01, 0.1]}, constant: true}
            steps:
              - {op: DequantizeLinear, inputs: [W, S], attrs: {axis: 0, block_size: 32}, output: D}
              - {op: MatMul, inputs: [A, D]}
    """
    path, level = write(tmp_path, "s.yaml", suite), "onnxruntime:session.qdq_matmulnbits_accuracy_level"
    (rounded,), _ = run(path, f"{level}=4")
    if rounded.status == "pass":
        pytest.skip("ONNX Runtime has no int8 kernel for this processor")
    assert rounded.tags == ("int8-activations",)
    assert run(path, f"{level}=1")[0][0].status == "pass"
    assert run(path, f"{level}=4,precision=int8-activations")[0][0].status == "pass"
