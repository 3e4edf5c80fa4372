"""Conversions between element types."""

from typing import Any

import numpy as np

from opvet.core.data import integers, log_uniform, uniform
from opvet.core.signature import DTYPE_OF_ONNX_TYPE, onnx_signature
from opvet.numerics.allowance import exact
from opvet.numerics.expected import either, unspecified
from opvet.numerics.formats import BOOL, FLOAT32, FLOAT64, NAMES, convert, is_float, value_range
from opvet.numerics.precision import widen
from opvet.numerics.tiles import tiled
from opvet.operators.base import Array, Case, Data, Draw, DType, Expected, Operator, Tensor, Test, require
from opvet.operators.common import same_shape


@tiled(lambda case: case.outputs[0].ndim, split=[0])
def cast(case: Case, x: Array, like: Array | None = None) -> Array | Expected:
    """Gives values that are already rounded, so that a tie must go to the even neighbour."""
    target = case.outputs[0].dtype
    if target == BOOL:
        return x != 0
    if is_float(target):
        return _to_float(x, target, saturates=target.itemsize == 1 and case.attrs.get("saturate", 1))
    return _to_integer(x, target) if x.dtype.kind == "f" else widen(convert(x, target))


def _to_float(x: Array, target: DType, *, saturates: bool) -> Array | Expected:
    if target.itemsize >= 4:
        return widen(convert(x, target))
    x = x.astype(FLOAT64, copy=False)
    if saturates:
        x = np.clip(x, *value_range(target))
    # Hardware reaches the narrow types from float32, so a wider value may be rounded twice.
    return either(widen(convert(x, target)), widen(convert(convert(x, FLOAT32), target)))


def _to_integer(x: Array, target: DType) -> Expected:
    low, high = value_range(target)

    readings = [np.trunc(x)]
    if high < 16:
        # C has no 4-bit cast to follow, and runtimes round to nearest there, with ties either way.
        readings += [np.rint(x), np.trunc(x + np.copysign(0.5, x))]
    fits = [(whole >= float(low)) & (whole < float(high + 1)) for whole in readings]
    held = (widen(convert(np.where(fit, whole, 0), target)) for fit, whole in zip(fits, readings, strict=True))
    return unspecified(either(*held), ~np.all(fits, axis=0))


def _target(case: Case) -> DType:
    code = case.attrs["to"]
    require(code in DTYPE_OF_ONNX_TYPE, f"opvet has no type with the ONNX code {code}", "attrs", "to")
    return DTYPE_OF_ONNX_TYPE[code]


def _convertible(case: Case, x: Tensor) -> Data:
    """Values that the target has a defined result for, over much of its range."""
    target = case.outputs[0].dtype
    (low, high), (target_low, target_high) = value_range(x.dtype), value_range(target)
    if not is_float(x.dtype):
        if is_float(target):
            low, high = max(low, int(target_low)), min(high, int(target_high))
        return integers(low, high)._replace(sparse=0.3 * (target == BOOL))
    if target == BOOL:
        return uniform(-2, 2)._replace(sparse=0.3)
    # A margin, since the values are rounded to their own type first.
    largest = 0.85 * min(high, target_high, 2.0**64)
    return log_uniform(2.0**-12 if is_float(target) else 0.25, largest, signed=target_low < 0)


def _sample(op: str, draw: Draw) -> Test:
    signature = onnx_signature(op, draw.opset)
    target = NAMES[draw.pick(signature.outputs[0].dtypes)]
    attrs = {"saturate": draw.integer(0, 1)} if target.startswith("float8") else {}
    if op == "Cast":
        return {"inputs": [draw.shape()], "attrs": {"to": target, **attrs}}
    return {"inputs": [draw.shape(), {"shape": draw.shape(most=16), "dtype": target}], "attrs": attrs}


def _conversion(name: str, **details: Any) -> Operator:
    return Operator(
        name,
        cast,
        exact,
        jumps=True,
        shapes=same_shape,
        data={"input": _convertible},
        choices={"saturate": (0, 1), "round_mode": ("up", "down", "nearest")},
        since=6,
        sample=lambda draw: _sample(name, draw),
        **details,
    )


OPERATORS = [_conversion("Cast", types=_target), _conversion("CastLike")]
