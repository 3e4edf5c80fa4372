"""TOSA's integer operators that ONNX lacks, with the arithmetic of its specification 1.0."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opvet.core.data import integers
from opvet.core.operator import own_signature
from opvet.core.signature import Attribute
from opvet.numerics.allowance import one_step
from opvet.numerics.expected import unspecified
from opvet.numerics.formats import DTYPES, NAMES, value_range
from opvet.numerics.precision import widen
from opvet.numerics.tiles import elementwise, tiled
from opvet.operators import convolution
from opvet.operators.base import Array, Case, Data, Draw, DType, Expected, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import broadcast, require_shape
from opvet.operators.contrib import POOL
from opvet.operators.pooling import cell_counts, pool_axes, pool_shape
from opvet.operators.windows import reduce_windows, sample_window

_CONVOLUTIONS = {operator.name: operator for operator in convolution.OPERATORS}
_INT32_LOW, _INT32_HIGH = value_range(DTYPES["int32"])


def _require_type(tensor: Tensor, *names: str) -> None:
    message = f"{tensor.name} must be {' or '.join(names)}, not {NAMES[tensor.dtype]}"
    require(NAMES[tensor.dtype] in names, message, "inputs", tensor.name)


def _stated(shape: list[int], dtype: str, allowed: tuple[str, ...]) -> dict[str, Any]:
    """An input of the drawn type, or else of the first that TOSA allows."""
    return {"shape": shape, "dtype": dtype if dtype in allowed else allowed[0]}


def _bits(dtype: DType) -> int:
    """An int64 tensor holds TOSA's 48 bits."""
    return min(8 * dtype.itemsize, 48)


def _shifted(product: Array, shift: Array) -> Array:
    """Divides by 2**shift, with ties going up."""
    return ((product >> (shift - 1)) + 1) >> 1


@elementwise
def rescale(case: Case, x: Array, multiplier: Array, shift: Array, x_zero: Array, y_zero: Array) -> Expected:
    value, steps, is_scale32 = x - x_zero, shift.clip(2, 62), case.input(1).dtype == np.int32
    nudge: Any = 0
    if case.attrs["rounding_mode"] == "DOUBLE_ROUND":
        nudge = np.where(steps > 31, np.where(value >= 0, 1 << 30, -(1 << 30)), 0)
    scaled = _shifted(value * multiplier + nudge, steps) + y_zero
    limit = np.left_shift(1, steps - 1) if is_scale32 else 1 << 47
    # TOSA calls the result unpredictable where one of its requirements is broken.
    is_broken = (shift != steps) | (multiplier < 0) | (value < -limit) | (value >= limit)
    is_broken = is_broken | (scaled < _INT32_LOW) | (scaled > _INT32_HIGH)
    return unspecified(scaled.clip(*value_range(case.outputs[0].dtype)), is_broken)


_RESCALED = ("int8", "uint8", "int16", "uint16", "int32")


def _rescale_shape(case: Case, x: Tensor, multiplier: Tensor, shift: Tensor, x_zero: Tensor, y_zero: Tensor) -> Shape:
    _require_type(x, *_RESCALED, "int64")
    _require_type(y_zero, *_RESCALED)
    _require_type(multiplier, "int16", *([] if x.dtype == np.int64 else ["int32"]))
    is_single = case.attrs["rounding_mode"] == "SINGLE_ROUND"
    require(is_single or multiplier.dtype == np.int32, "DOUBLE_ROUND needs an int32 multiplier", "attrs")
    require_shape(multiplier, (), x.shape[-1:])
    require_shape(shift, multiplier.shape)
    require_shape(x_zero, ())
    require_shape(y_zero, ())
    return x.shape


def _shift_data(case: Case, shift: Tensor) -> Data:
    """Brings the input's range to about the output's, so that some of it saturates."""
    x, multiplier, y = (_bits(case.input(position).dtype) for position in (0, 1, 4))
    usual = max(x + multiplier - 1 - min(y, 30), x + 2 if multiplier == 32 else 3)
    return integers(min(usual - 1, 62), min(usual + 1, 62))


def _full_range(case: Case, tensor: Tensor) -> Data:
    low, high = value_range(tensor.dtype)
    return integers(max(low, -(1 << 47)), min(high, (1 << 47) - 1))


def _multiplier_data(case: Case, multiplier: Tensor) -> Data:
    high = value_range(multiplier.dtype)[1]
    return integers(high // 2, high)


def _zero_point_data(case: Case, zero_point: Tensor) -> Data:
    """Only 8-bit tensors have one."""
    low, high = value_range(zero_point.dtype)
    middle = (low + high + 1) // 2
    return integers(middle - 32, middle + 32) if zero_point.dtype.itemsize == 1 else integers(0, 0)


def _sample_rescale(draw: Draw) -> Test:
    x = _stated(draw.shape(), draw.dtype, (*_RESCALED, "int64"))
    channels = x["shape"][-1:] if draw.chance() else []
    scale = "int16" if x["dtype"] == "int64" or draw.chance(0.3) else "int32"
    zeros = [{"shape": [], "dtype": x["dtype"]}, {"shape": [], "dtype": draw.pick(_RESCALED)}]
    return {
        "inputs": [x, {"shape": channels, "dtype": scale, "constant": True}, channels, *zeros],
        "attrs": {"rounding_mode": "DOUBLE_ROUND" if scale == "int32" and draw.chance() else "SINGLE_ROUND"},
    }


@tiled(lambda case: case.outputs[0].ndim, split=[0])
def table(case: Case, x: Array, entries: Array) -> Expected | Array:
    """An int16's upper 9 bits pick an entry, and its lower 7 go that far towards the next."""
    if case.input(0).dtype == np.int8:
        return entries[x + 128]
    base = entries[(x >> 7) + 256]
    slope = entries[(x >> 7) + 257] - base
    return unspecified((base << 7) + slope * (x & 127), (slope < -(1 << 15)) | (slope >= 1 << 15))


def _table_shape(case: Case, x: Tensor, entries: Tensor) -> Shape:
    _require_type(x, "int8", "int16")
    _require_type(entries, NAMES[x.dtype])
    require_shape(entries, (256 if x.dtype == np.int8 else 513,))
    return x.shape


def _sample_table(draw: Draw) -> Test:
    x = _stated(draw.shape(), draw.dtype, ("int16", "int8"))
    return {"inputs": [x, {"shape": [256 if x["dtype"] == "int8" else 513], "dtype": x["dtype"], "constant": True}]}


@elementwise
def mul_shift(case: Case, a: Array, b: Array) -> Expected:
    result = _shifted(np.asarray(a * b), np.array(case.attrs["shift"]))
    return unspecified(result, (result < _INT32_LOW) | (result > _INT32_HIGH))


def _mul_shift_shape(case: Case, a: Tensor, b: Tensor) -> Shape:
    _require_type(a, "int32")
    _require_type(b, "int32")
    require(0 < case.attrs["shift"] < 64, "shift is from 1 to 63; without one, use Mul", "attrs", "shift")
    return broadcast(a.shape, b.shape)


def _factor_data(case: Case, factor: Tensor) -> Data:
    limit = 2 ** min((30 + case.attrs["shift"]) // 2, 31)
    return integers(-limit, limit - 1)


def _sample_mul_shift(draw: Draw) -> Test:
    shape = draw.shape()
    inputs = [{"shape": each, "dtype": "int32"} for each in (shape, draw.broadcastable(shape))]
    return {"inputs": inputs, "attrs": {"shift": draw.pick((1, 10, 31, 32, draw.integer(1, 63)))}}


@tiled(lambda case: 2, split=[0])
def average_pool_integer(case: Case, x: Array, x_zero: Array | None = None, y_zero: Array | None = None) -> Expected:
    """TOSA divides by multiplying with a reciprocal of 31 bits. Padding does not count."""
    axes = pool_axes(case)
    sums, counts = reduce_windows(x if x_zero is None else x - x_zero, axes, np.add, 0), cell_counts(axes)
    steps = np.frexp(np.maximum(counts, 1) - 1)[1].astype(np.int64)
    means = _shifted(sums * ((((1 << 30) + 1) << steps) // np.maximum(counts, 1)), 30 + steps)
    result = (means if y_zero is None else means + y_zero).clip(*value_range(case.outputs[0].dtype))
    return unspecified(result, (counts == 0) | (sums < _INT32_LOW) | (sums > _INT32_HIGH))


def _average_pool_shape(case: Case, x: Tensor, *zero_points: Tensor | None) -> Shape:
    _require_type(x, "int8", "int16")
    for zero_point in zero_points:
        require_shape(zero_point, ())
    return pool_shape(case, x)


def _sample_average_pool(draw: Draw) -> Test:
    sizes, kernel, attrs = sample_window(draw, dilations=False)
    x = _stated([draw.size(0, 3), draw.size(1, 33), *sizes], draw.dtype, ("int16", "int8"))
    zeros = [{"shape": [], "dtype": x["dtype"]}] * 2 if draw.chance() else []
    return {"inputs": [x, *zeros], "attrs": {"kernel_shape": kernel, **attrs}}


def conv_transpose_integer_bias(
    case: Case, x: Array, w: Array, bias: Array, x_zero: Array | None = None, w_zero: Array | None = None
) -> Tiles:
    x, w = (values if zero is None else widen(values) - widen(zero) for values, zero in ((x, x_zero), (w, w_zero)))
    yield from convolution.conv_transpose(case, x, w, np.broadcast_to(bias, case.outputs[0].shape[1:2]))


def _conv_transpose_shape(case: Case, x: Tensor, w: Tensor, bias: Tensor, *zero_points: Tensor | None) -> Shape:
    shape = convolution.conv_transpose_shape(case, x, w)
    _require_type(bias, "int32", "int64")
    require_shape(bias, shape[1:2], (1,))
    for zero_point in zero_points:
        require_shape(zero_point, (), (1,))
    return shape


def _sample_conv_transpose(draw: Draw) -> Test:
    test = convolution.sample_conv(draw, transposed=True)
    x, w = _stated(test["inputs"][0], draw.dtype, ("int16", "int8", "uint8")), test["inputs"][1]
    is_narrow = x["dtype"] != "int16"
    bias = {"shape": [w["shape"][1] * test["attrs"]["group"]], "dtype": "int32" if is_narrow else "int64"}
    zeros = [{"shape": [], "dtype": x["dtype"]}, []] if is_narrow and draw.chance() else []
    return {**test, "inputs": [x, w, bias, *zeros]}


_ZERO_POINTS = dict.fromkeys(("x_zero_point", "y_zero_point"), _zero_point_data)
_tosa = partial(Operator, allowance=one_step, kinds=("int",))

OPERATORS = [
    _tosa(
        "Rescale",
        rescale,
        shapes=_rescale_shape,
        signature=own_signature(
            "x multiplier:M shift:S x_zero_point y_zero_point:Y",
            "y:Y",
            rounding_mode=Attribute("string", "SINGLE_ROUND"),
        ),
        dtype="int32",
        natural={"multiplier": "int32", "shift": "int8", "y_zero_point": "int8"},
        data={"x": _full_range, "multiplier": _multiplier_data, "shift": _shift_data, **_ZERO_POINTS},
        choices={"rounding_mode": ("SINGLE_ROUND", "DOUBLE_ROUND")},
        sample=_sample_rescale,
    ),
    _tosa(
        "Table",
        table,
        shapes=_table_shape,
        signature=own_signature("x table", "y:Y"),
        types=lambda case: DTYPES["int8" if case.input(0).dtype == np.int8 else "int32"],
        dtype="int8",
        data={"table": lambda case, t: integers(-128, 127) if t.dtype == np.int8 else integers(-16384, 16383)},
        sample=_sample_table,
    ),
    _tosa(
        "MulShift",
        mul_shift,
        shapes=_mul_shift_shape,
        signature=own_signature("a b", "y", shift=Attribute("int", required=True)),
        dtype="int32",
        data={"*": _factor_data},
        sample=_sample_mul_shift,
    ),
    _tosa(
        "AveragePoolInteger",
        average_pool_integer,
        shapes=_average_pool_shape,
        signature=own_signature("x x_zero_point? y_zero_point?", "y", **POOL),
        dtype="int8",
        data=_ZERO_POINTS,
        sample=_sample_average_pool,
    ),
    replace(
        _CONVOLUTIONS["ConvIntegerBias"],
        name="ConvTransposeIntegerBias",
        reference=conv_transpose_integer_bias,
        shapes=_conv_transpose_shape,
        signature=convolution.biased_signature("output_padding", "output_shape"),
        products=_CONVOLUTIONS["ConvTranspose"].products,
        sample=_sample_conv_transpose,
    ),
]
