"""Quantisation."""

from functools import partial
from typing import Any

import numpy as np

from opvet.core.data import integers, log_uniform, uniform
from opvet.core.signature import DTYPE_OF_ONNX_TYPE, onnx_signature
from opvet.numerics.allowance import one_step
from opvet.numerics.expected import either, unspecified
from opvet.numerics.formats import DTYPES, FLOAT32, NAMES, finite_sizes, float_format, is_float, round_to, value_range
from opvet.numerics.functions import quotient
from opvet.numerics.precision import arithmetic, computing_with, widen
from opvet.numerics.tiles import TILE_ELEMENTS, Box, boxes, within
from opvet.operators.base import Array, Case, Data, Draw, DType, Expected, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import checked_axis, optional_input, require_shape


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


def quantised(real: Expected, zero_point: Any, dtype: DType, *, saturates: bool = True) -> Expected:
    """Rounds to nearest, ties to even. Within its allowance of a tie, either side will do."""
    is_nan, to_float = np.isnan(real.value), is_float(dtype)
    low, high = (-np.inf, np.inf) if to_float and not saturates else value_range(dtype)

    def held(values: Array) -> Array:
        if to_float:  # rounded here, because a verdict lets an unrounded tie fall either way
            return round_to(np.clip(values + zero_point, low, high), dtype)
        return np.where(is_nan, 0, (np.rint(values) + zero_point).clip(low, high)).astype(np.int64)

    result, doubt = Expected(held(real.value)), np.where(np.isfinite(real.value), real.worst, 0)
    if to_float or (np.abs(real.value - np.rint(real.value)) + doubt >= 0.5).any():
        doubt = finite_sizes(doubt) if to_float else np.fmax(doubt, 0)
        below, above = held(real.value - doubt), held(real.value + doubt)
        room = finite_sizes(np.minimum(result.value - below, above - result.value))
        result = either(result.loosened(room), below, above)
    return result if to_float and float_format(dtype).has_nan else unspecified(result, is_nan)


def is_power_of_two(values: Array) -> Array:
    return np.abs(np.frexp(values)[0]) == 0.5


def _quotient(x: Array, scale: Array, scale_error: Any = 0.0) -> Expected:
    """`scale_error` is relative."""
    result = quotient(x, scale)
    # Dividing by a power of two is exact however it is done, so those ties must go to even.
    result.bound = np.where(is_power_of_two(scale), 0, result.bound + np.abs(result.value) * scale_error)
    return result.stored()


def conversion_error(values: Array, dtype: DType) -> Array:
    """The relative error of converting them to `dtype`. Overflowing it earns no room."""
    return finite_sizes(round_to(values, dtype) / values - 1)


def quantize_linear(case: Case, x: Array, scale: Array, zero_point: Array | None = None) -> Tiles:
    dtype = case.outputs[0].dtype
    division = DTYPE_OF_ONNX_TYPE.get(case.attrs.get("precision", 0), case.input(1).dtype)
    if is_float(division) and division.itemsize == 1:
        division = FLOAT32  # nothing divides in the 8 bits of a block's scale
    settings = arithmetic()
    if is_float(division) and settings.passed_through is None:
        settings = settings._replace(storage=division)
    for box in boxes(x.shape, TILE_ELEMENTS):
        with computing_with(settings):
            values = widen(within(x, box)).astype(settings.work, copy=False)
            steps = spread_over(case, scale, box).astype(settings.work, copy=False)
            real = _quotient(values, steps)
        for position, operand in enumerate((values, steps)):
            if case.input(position).dtype != division and is_float(division):
                real = real.loosened(finite_sizes(real.value * conversion_error(operand, division)))
        offset = 0 if zero_point is None else spread_over(case, zero_point, box)
        yield box, quantised(real, offset, dtype, saturates=case.attrs.get("saturate", 1))


def dequantize_linear(case: Case, x: Array, scale: Array, zero_point: Array | None = None) -> Tiles:
    """The product is taken in the output's type."""
    for box in boxes(x.shape, TILE_ELEMENTS):
        levels = within(x, box).astype(arithmetic().work)
        if zero_point is not None:
            levels = levels - spread_over(case, zero_point, box)
        steps = spread_over(case, scale, box)
        result = Expected(levels * steps)
        if arithmetic().thorough:
            first, second = (conversion_error(each, arithmetic().storage) for each in (levels, steps))
            result.bound = finite_sizes(result.value) * (first + second + first * second + arithmetic().unit)
        yield box, result


def dynamic_quantize_linear(case: Case, x: Array) -> Tiles:
    dtype, names = case.outputs[0].dtype, [y.name for y in case.outputs]
    low, high = widen(np.array([x.min(initial=0), x.max(initial=0)]))
    scale = quotient(high - low, 255) if high != low else Expected(np.ones((), low.dtype))
    scale = scale.loosened(scale.value * arithmetic().unit * (high != low))
    scale_error = scale.bound / scale.value
    zero_point = quantised(_quotient(np.asarray(-low), scale.value, scale_error), 0, dtype)
    is_open = not high - low <= float_format(FLOAT32).largest
    for box in boxes(x.shape, TILE_ELEMENTS):
        real = _quotient(widen(within(x, box)), scale.value, scale_error)
        y = quantised(real, zero_point.value, dtype)
        # A zero point within its allowance of a tie may fall either way, and every value moves with it.
        for other in zero_point.others:
            if other != zero_point.value:
                y = either(y, *quantised(real, other, dtype).others)
        yield {names[0]: box}, [unspecified(y, is_open)]
    yield dict.fromkeys(names[1:], ()), [unspecified(each, is_open) for each in (scale, zero_point)]


def _quantised_type(case: Case) -> DType:
    stated = DTYPE_OF_ONNX_TYPE.get(case.attrs.get("output_dtype", 0))
    zero_point = optional_input(case, 2)
    if zero_point is None:
        return DTYPES["uint8"] if stated is None else stated
    agree = stated is None or stated == zero_point.dtype
    require(agree, "output_dtype differs from the zero point's type", "attrs", "output_dtype")
    return zero_point.dtype


def _real_type(case: Case) -> DType:
    dtype = DTYPE_OF_ONNX_TYPE.get(case.attrs.get("output_dtype", 0), case.input(1).dtype)
    require(is_float(dtype), "output_dtype must be a float type", "attrs", "output_dtype")
    require(not float_format(dtype).is_power_of_two, "with such a scale, state output_dtype", "attrs")
    return dtype


def _levels_data(case: Case, x: Tensor) -> Data:
    if is_float(x.dtype):
        form = float_format(x.dtype)
        return log_uniform(max(2**-10, form.smallest_subnormal / 2), min(448, form.largest), signed=True)
    return integers(*value_range(x.dtype))


def zero_point_data(case: Case, zero_point: Tensor, *, share: int = 8) -> Data:
    """Near the middle of the range, so that values fall on both sides. Floats and wide integers have none."""
    if is_float(zero_point.dtype) or zero_point.dtype.itemsize > 2:
        return integers(0, 0)
    low, high = value_range(zero_point.dtype)
    middle, reach = (low + high + 1) // 2, (high - low) // share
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


def _level_types(op: str, opset: int) -> list[str]:
    return [NAMES[dtype] for dtype in onnx_signature(op, opset).inputs[2].dtypes]


def _sample_quantize(draw: Draw) -> Test:
    shape, scale, attrs = sample_scales(draw)
    types = _level_types("QuantizeLinear", draw.opset)
    zero_point = {"shape": scale, "dtype": draw.pick(types)} if draw.chance(0.8) else None
    return {"inputs": [shape, scale, zero_point], "attrs": attrs}


def _sample_dequantize(draw: Draw) -> Test:
    shape, scale, attrs = sample_scales(draw)
    types = _level_types("DequantizeLinear", draw.opset)
    x = {"shape": shape, "dtype": draw.dtype if draw.dtype in types else draw.pick(types)}
    scale_type = "float16" if draw.opset >= 19 and x["dtype"] != "int32" and draw.chance(0.3) else "float32"
    if draw.opset >= 24 and x["dtype"] != "int32" and draw.chance(0.2):
        scale_type, attrs["output_dtype"] = "float8_e8m0fnu", "float32"
    return {"inputs": [x, {"shape": scale, "dtype": scale_type}, scale if draw.chance(0.7) else None], "attrs": attrs}


_TO_LEVELS: dict[str, Any] = {"y_scale": _scale_data, "y_zero_point": zero_point_data}
_FROM_LEVELS: dict[str, Any] = {"x": _levels_data, "x_scale": log_uniform(0.002, 0.5), "x_zero_point": zero_point_data}
_NATURAL = {"y_zero_point": "uint8", "x_scale": "float32"}
_linear = partial(Operator, allowance=one_step, shapes=quantised_shape, natural=_NATURAL)

OPERATORS = [
    _linear("QuantizeLinear", quantize_linear, types=_quantised_type, data=_TO_LEVELS, sample=_sample_quantize),
    _linear(
        "DequantizeLinear",
        dequantize_linear,
        types=_real_type,
        dtype="uint8",
        data=_FROM_LEVELS,
        sample=_sample_dequantize,
    ),
    Operator(
        "DynamicQuantizeLinear",
        dynamic_quantize_linear,
        one_step,
        shapes=lambda case, x: [x.shape, (), ()],
        types=lambda case: (DTYPES["uint8"], FLOAT32, DTYPES["uint8"]),
        # Lopsided, so that the zero point is not at the tie of 127.5.
        data={"x": uniform(-1, 2)},
        sample=lambda draw: {"inputs": [{"shape": draw.shape(empty=False), "dtype": "float32"}]},
    ),
]
