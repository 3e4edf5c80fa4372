"""Quantised products that requantise their sums."""

import math
from functools import partial
from typing import Any

import numpy as np

from opvet.core.data import integers, uniform
from opvet.core.operator import DefaultData
from opvet.numerics.allowance import one_step
from opvet.numerics.expected import either, unspecified
from opvet.numerics.formats import is_float, value_range
from opvet.numerics.functions import quotient
from opvet.numerics.integer_kernels import fixed_point_range
from opvet.numerics.precision import arithmetic, computing_with, widen
from opvet.numerics.tiles import part_of
from opvet.operators.base import Array, Case, Data, Draw, DType, Expected, Operator, Shape, Tensor, Test, Tiles
from opvet.operators.common import products_of, require_shape
from opvet.operators.convolution import conv_integer_bias, conv_integer_shape, sample_conv_integer
from opvet.operators.matrix import matmul_integer, matmul_integer_shape, sample_matmul_integer
from opvet.operators.quantization import is_power_of_two, quantised, zero_point_data

# By default the operands stand for real numbers up to about this size.
_REAL_REACH = 8


def requantised(
    case: Case, tiles: Tiles, scales: tuple[Array, Array, Array], zero_point: Array, *, has_even_ties: bool = True
) -> Tiles:
    """`scales` are those of the two operands and of the output, and broadcast against the output."""
    output, offset = case.outputs[0], widen(zero_point).reshape(())
    has_32_bit_sums = case.input(0).dtype.itemsize == case.input(3).dtype.itemsize == 1
    settings = arithmetic()._replace(storage=case.input(1).dtype)
    for box, sums in tiles:
        first, second, last = (widen(part_of(scale, box, output.ndim)) for scale in scales)
        with computing_with(settings):
            product = Expected(first * second, np.abs(first * second) * settings.unit).stored()
            multiplier = quotient(product.value, last).loosened(product.bound / np.abs(last)).stored()
        exact = sums.value.astype(settings.work)
        room = sums.worst * np.abs(multiplier.value) + np.abs(exact) * multiplier.bound
        real = Expected(exact * multiplier.value, room)
        # Scales that are powers of two lose nothing, so those ties must go to even.
        is_exact = has_even_ties & is_power_of_two(first) & is_power_of_two(second) & is_power_of_two(last)
        if sums.noise is None and is_exact.any():
            is_tie = is_exact & (np.abs(exact) <= 2**24) & (real.value % 1 == 0.5)
            real.bound = np.where(is_tie, 0, real.bound + np.abs(offset) * settings.unit)
        else:
            real = real.loosened(np.abs(offset) * settings.unit)
        overflows = has_32_bit_sums and sums.noise is None and (exact >= 2**31) | (exact < -(2**31))
        result = quantised(real, offset, output.dtype)
        if (roundings := settings.declared.fixed_point_roundings) and not is_float(output.dtype):
            ends = fixed_point_range(real, multiplier.value, roundings)
            result = either(result, *(quantised(Expected(end), offset, output.dtype).value for end in ends))
        yield box, unspecified(result, overflows)


def qlinear_conv(case: Case, x: Array, x_scale: Array, x_zero: Array, w: Array, *rest: Array) -> Tiles:
    w_scale, w_zero, y_scale, y_zero, *bias = rest
    sums = conv_integer_bias(case, x, w, bias[0] if bias else None, x_zero, w_zero)
    yield from requantised(case, sums, (x_scale, w_scale.reshape(-1, *[1] * (x.ndim - 2)), y_scale), y_zero)


def qlinear_matmul(case: Case, a: Array, a_scale: Array, a_zero: Array, b: Array, *rest: Array) -> Tiles:
    b_scale, b_zero, y_scale, y_zero = rest

    def against_output(scale: Array) -> Array:
        """A vector operand has no axis in the output."""
        return np.atleast_2d(scale).squeeze((*[-2] * (a.ndim == 1), *[-1] * (b.ndim == 1)))

    per_row = a_scale[:, None] if a_scale.ndim == 1 else a_scale
    scales = against_output(per_row), against_output(b_scale), y_scale.reshape(())
    yield from requantised(case, matmul_integer(case, a, b, a_zero, b_zero), scales, y_zero)


def conv_shape(case: Case, x: Tensor, x_scale: Tensor, x_zero: Tensor, w: Tensor, *rest: Tensor) -> Shape:
    w_scale, w_zero, y_scale, y_zero, *bias = rest
    shape = conv_integer_shape(case, x, w, x_zero, w_zero)
    # Exporters often pair a scale for each channel with a single zero point.
    require_shape(w_scale, (), (1,), w.shape[:1])
    for scalar in (x_scale, y_scale, y_zero):
        require_shape(scalar, (), (1,))
    require_shape(bias[0] if bias else None, w.shape[:1])
    return shape


def _matmul_shape(case: Case, a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, *rest: Tensor) -> Shape:
    b_scale, b_zero, y_scale, y_zero = rest
    matmul_integer_shape(case, a, b, a_scale, b_scale)
    require_shape(y_scale, (), (1,))
    require_shape(y_zero, (), (1,))
    return matmul_integer_shape(case, a, b, a_zero, b_zero)


def _length(case: Case) -> int:
    if case.op.endswith("Conv"):
        return math.prod(case.input(3).shape[1:])
    return case.input(0).shape[0 if case.attrs.get("transA") else -1]


def _reach(dtype: DType) -> float:
    """How far default data lies from its zero point."""
    low, high = value_range(dtype)
    return 1 if is_float(dtype) else (high - low) / 2


def operand_scale_data(case: Case, scale: Tensor) -> Data:
    step = _REAL_REACH / _reach(case.input(case.inputs.index(scale) - 1).dtype)
    return uniform(step / 2, step)


def output_scale_data(case: Case, scale: Tensor) -> Data:
    """The output's range spans about two standard deviations of the sums each way, so that a few saturate."""
    deviation = (0.75 * _REAL_REACH) ** 2 / 3 * math.sqrt(max(_length(case), 1))
    dtype = case.outputs[0].dtype
    step = deviation / (256 if is_float(dtype) else _reach(dtype))
    return uniform(2 * step, 3 * step)


def sum_data(case: Case, bias: Tensor) -> Data:
    limit = _reach(case.input(0).dtype) * _reach(case.input(3).dtype) / 3 * math.sqrt(max(_length(case), 1))
    return integers(-int(min(limit, 2**30)), int(min(limit, 2**30)))


def _data(first: str, second: str) -> dict[str, DefaultData]:
    return {
        f"{first}_scale": operand_scale_data,
        f"{second}_scale": operand_scale_data,
        "y_scale": output_scale_data,
        f"{first}_zero_point": zero_point_data,
        # Were both far from the middle, long sums would all saturate on one side.
        f"{second}_zero_point": partial(zero_point_data, share=64),
        "y_zero_point": zero_point_data,
    }


def _with_scales(test: dict[str, Any]) -> list[Any]:
    first, second, *zero_points = test["inputs"]
    weights_scale = {"shape": zero_points[1] if zero_points else [], "constant": second["constant"]}
    scalar = {"shape": [], "constant": second["constant"]}
    return [first, scalar, scalar, second, weights_scale, weights_scale, scalar, scalar]


def _sample_matmul(draw: Draw) -> Test:
    return {"inputs": _with_scales(sample_matmul_integer(draw))}


def _sample_conv(draw: Draw) -> Test:
    test = sample_conv_integer(draw)
    weights = test["inputs"][1]
    bias = [{"shape": weights["shape"][:1], "constant": weights["constant"]}] if draw.chance() else []
    return {**test, "inputs": _with_scales(test) + bias}


_CONV_DATA = {**_data("x", "w"), "B": sum_data}
_qlinear = partial(Operator, allowance=one_step, dtype="uint8", products=products_of(_length))

OPERATORS = [
    _qlinear("QLinearConv", qlinear_conv, shapes=conv_shape, data=_CONV_DATA, sample=_sample_conv),
    _qlinear("QLinearMatMul", qlinear_matmul, shapes=_matmul_shape, data=_data("a", "b"), sample=_sample_matmul),
]
