"""Quantisation."""

from typing import Any

import numpy as np

from opvet.core.allowance import rounded
from opvet.core.approx import Approx, approx, either, unspecified
from opvet.core.case import Case, Tensor
from opvet.core.data import Data, integers, uniform
from opvet.core.draw import Draw
from opvet.core.dtypes import DTYPES, Array, DType, Shape, float_format, is_float, round_to, value_range
from opvet.core.errors import require
from opvet.core.operator import Operator
from opvet.core.precision import arithmetic, computing_with, widen
from opvet.core.signature import DTYPE_OF_ONNX_TYPE
from opvet.core.tiles import TILE_ELEMENTS, Box, Tiles, boxes, within
from opvet.operators.common import checked_axis, require_shape


def is_per_tensor(case: Case, scale: Tensor | Array) -> bool:
    return scale.ndim <= 1 and scale.size == 1 and not case.attrs.get("block_size")


def spread_over(case: Case, parameter: Array, box: Box) -> Array:
    """A scale or zero point, per tensor, per axis or blocked, for one box of the first input."""
    if is_per_tensor(case, parameter):
        return widen(parameter.reshape(()))
    axis, block = case.attrs["axis"] % len(box), case.attrs.get("block_size")
    if not block:
        return widen(parameter[box[axis]]).reshape(-1, *[1] * (len(box) - axis - 1))
    blocks = np.arange(box[axis].start, box[axis].stop) // block
    return widen(parameter[(*box[:axis], slice(None), *box[axis + 1 :])].take(blocks, axis))


def quantised_shape(case: Case, x: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> Shape:
    if is_per_tensor(case, scale):
        require_shape(zero_point, (), (1,))
        return x.shape
    require("axis" in case.attrs, "before opset 13 the scale is a scalar", "inputs", scale.name)
    axis, block = checked_axis(case.attrs["axis"], x.ndim), case.attrs.get("block_size", 0)
    require(block >= 0, "block_size cannot be negative", "attrs", "block_size")
    blocked = (*x.shape[:axis], -(-x.shape[axis] // max(block, 1)), *x.shape[axis + 1 :])
    require_shape(scale, blocked if block else (x.shape[axis],))
    require_shape(zero_point, scale.shape)
    return x.shape


def quantised(real: Approx, zero_point: Any, dtype: DType) -> Approx:
    """Rounds to nearest, ties to even, and saturates. Within its allowance of a tie, either side will do."""
    low, high = value_range(dtype)

    def to_integers(values: Array) -> Array:
        return np.clip(np.nan_to_num(np.rint(values) + zero_point), low, high).astype(np.int64)

    result = Approx(to_integers(real.value))
    if arithmetic().thorough:
        doubt = np.where(np.isfinite(real.value), np.fmax(real.worst, 0), 0)
        below, above = to_integers(real.value - doubt), to_integers(real.value + doubt)
        result = either(result.loosened(np.minimum(result.value - below, above - result.value)), below, above)
    return unspecified(result, np.isnan(real.value))


def _quotient(x: Array, scale: Array) -> Approx:
    quotient = approx(x) / scale
    # Dividing by a power of two is exact however it is done, so those ties must go to even.
    quotient.bound = np.where(np.abs(np.frexp(scale)[0]) == 0.5, 0, quotient.bound)
    return quotient.stored()


def quantize_linear(case: Case, x: Array, scale: Array, zero_point: Array | None = None) -> Tiles:
    dtype = case.outputs[0].dtype
    division = DTYPE_OF_ONNX_TYPE.get(case.attrs.get("precision", 0), scale.dtype)
    settings = arithmetic()
    if is_float(division) and settings.declared.tensors is None:
        settings = settings._replace(storage=division)
    for box in boxes(x.shape, TILE_ELEMENTS):
        with computing_with(settings):
            values = widen(within(x, box)).astype(settings.work, copy=False)
            real = _quotient(values, spread_over(case, scale, box).astype(settings.work, copy=False))
        if x.dtype != division and is_float(division):
            # The input is converted to the type of the division first.
            real = real.loosened(np.abs(real.value * np.nan_to_num(round_to(values, division) / values - 1)))
        offset = 0 if zero_point is None else spread_over(case, zero_point, box)
        if not is_float(dtype):
            yield box, quantised(real, offset, dtype)
            continue
        real.value = real.value + offset
        if case.attrs.get("saturate", 1):
            real.value = np.clip(real.value, -float_format(dtype).largest, float_format(dtype).largest)
        yield box, real


def _quantised_type(case: Case) -> DType:
    stated = DTYPE_OF_ONNX_TYPE.get(case.attrs.get("output_dtype", 0))
    zero_point = case.inputs[2] if len(case.inputs) > 2 else None
    if zero_point is None:
        return DTYPES["uint8"] if stated is None else stated
    agree = stated is None or stated == zero_point.dtype
    require(agree, "output_dtype differs from the zero point's type", "attrs", "output_dtype")
    return zero_point.dtype


def zero_point_data(case: Case, zero_point: Tensor) -> Data:
    """Near the middle of the range, so that values fall on both sides. Float types have none."""
    if is_float(zero_point.dtype):
        return integers(0, 0)
    low, high = value_range(zero_point.dtype)
    middle, reach = (low + high + 1) // 2, (high - low) // 8
    return integers(middle - reach, middle + reach)


def _scale_data(case: Case, scale: Tensor) -> Data:
    """Spreads data in (−1, 1) a little beyond the output's range, so that some of it saturates."""
    low, high = value_range(case.outputs[0].dtype)
    step = max(2 / (high - low), 2.0**-13)
    return uniform(0.6 * step, step) if is_float(scale.dtype) else integers(1, 9)


def sample_scales(draw: Draw) -> tuple[list[int], list[int], dict[str, Any]]:
    """An input's shape, its scale's shape, and attributes."""
    shape = draw.shape(1, empty=False)
    axis = draw.axis(len(shape))
    if draw.opset < 13 or draw.chance(0.4):
        return shape, [], {}
    if draw.opset < 21 or draw.chance():
        return shape, [shape[axis]], {"axis": axis}
    block, blocked = draw.pick((2, 4, 16, 32)), list(shape)
    blocked[axis] = -(-shape[axis] // block)
    return shape, blocked, {"axis": axis, "block_size": block}


def _sample_quantize(draw: Draw) -> dict[str, Any]:
    shape, scale, attrs = sample_scales(draw)
    types = [
        "uint8",
        "int8",
        *(["int16", "uint16", "int4", "uint4", "float8_e4m3fn"] if draw.opset >= 21 else []),
    ]
    zero_point = {"shape": scale, "dtype": draw.pick(types)} if draw.chance(0.8) else None
    return {"inputs": [shape, scale, zero_point], "attrs": attrs}


OPERATORS = [
    Operator(
        "QuantizeLinear",
        quantize_linear,
        rounded,
        shapes=quantised_shape,
        types=_quantised_type,
        natural={"y_zero_point": "uint8"},
        data={"y_scale": _scale_data, "y_zero_point": zero_point_data},
        sample=_sample_quantize,
    ),
]
