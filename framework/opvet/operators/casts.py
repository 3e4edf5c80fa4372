"""Conversions between element types."""

from functools import partial
from typing import Any

import numpy as np

from opvet.core.data import integers, log_uniform, uniform
from opvet.core.signature import onnx_signature
from opvet.numerics.allowance import exact
from opvet.numerics.expected import either, or_where, unspecified
from opvet.numerics.formats import BOOL, FLOAT32, FLOAT64, NAMES, convert, float_format, is_float, value_range
from opvet.numerics.precision import widen
from opvet.numerics.tiles import tiled
from opvet.operators.base import Array, Case, Data, Draw, DType, Expected, Operator, Tensor, Test
from opvet.operators.common import named_type, same_shape

_ROUND_MODES = ("up", "down", "nearest")


@tiled(lambda case: case.outputs[0].ndim, split=[0])
def cast(case: Case, x: Array, like: Array | None = None) -> Array | Expected:
    """Gives values that are already rounded, so that a tie must go to the even neighbour."""
    target = case.outputs[0].dtype
    if target == BOOL:
        return x != 0
    if is_float(target):
        return _to_float(case, x, target)
    return _to_integer(x, target) if x.dtype.kind == "f" else widen(convert(x, target))


def _to_float(case: Case, x: Array, target: DType) -> Array | Expected:
    if target.itemsize >= 4:
        return widen(convert(x, target))
    x, form = x.astype(FLOAT64, copy=False), float_format(target)
    saturates = target.itemsize == 1 and case.attrs.get("saturate", 1)
    if form.is_power_of_two:
        return _to_power_of_two(x, target, case.attrs.get("round_mode", "up"), saturates=saturates)
    held = np.clip(x, *value_range(target)) if saturates else x
    # Hardware reaches the narrow types from float32, so a wider value may be rounded twice.
    result = either(widen(convert(held, target)), widen(convert(convert(held, FLOAT32), target)))
    if case.opset < 24 and NAMES[target].endswith("fnuz"):
        result = or_where(result, np.isinf(x), np.nan)  # as ONNX's table had it then
    return result if form.has_nan else unspecified(result, np.isnan(x))


def _to_power_of_two(x: Array, target: DType, mode: str, *, saturates: bool) -> Expected:
    low, high = value_range(target)

    def rounded(values: Array) -> Array:
        fraction, exponent = np.frexp(values.clip(low, high))
        goes_up = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}[mode]
        is_nan = np.isnan(values) if saturates else ~((values >= low) & (values <= high))
        return widen(np.where(is_nan, np.nan, np.ldexp(0.5, exponent + goes_up)))

    result = either(rounded(x), rounded(convert(x, FLOAT32).astype(FLOAT64)))
    if not saturates:
        # ONNX does not say whether a value is out of range before it is rounded or after.
        result = or_where(or_where(result, (x > high) & (x < 2 * high), high), (x < low) & (x > low / 2), low)
    return unspecified(result, np.signbit(x) & ~np.isnan(x))


def _to_integer(x: Array, target: DType) -> Expected:
    low, high = value_range(target)

    readings = [np.trunc(x)]
    if high < 16:
        # C has no 4-bit cast to follow, and runtimes round to nearest there, with ties either way.
        readings += [np.rint(x), np.trunc(x + np.copysign(0.5, x))]
    fits = [(whole >= float(low)) & (whole < float(high + 1)) for whole in readings]
    held = (widen(convert(np.where(fit, whole, 0), target)) for fit, whole in zip(fits, readings, strict=True))
    return unspecified(either(*held), ~np.all(fits, axis=0)).but(is_rounded=True)


def _convertible(case: Case, x: Tensor) -> Data:
    """Values that the target has a defined result for, over much of its range."""
    target = case.outputs[0].dtype
    (low, high), (target_low, target_high) = value_range(x.dtype), value_range(target)
    if not is_float(x.dtype):
        if is_float(target):
            low, high = max(low, int(target_low)), min(high, int(target_high))
        return integers(low, high)._replace(sparse=0.3 * (target == BOOL))
    if target == BOOL:
        return uniform(max(low, -2), 2)._replace(sparse=0.3 * (low < 0))
    # A margin, since the values are rounded to their own type first.
    largest = 0.85 * min(high, target_high, 2.0**64)
    least = max(2.0**-12, float_format(target).smallest_subnormal / 4) if is_float(target) else 0.25
    return log_uniform(max(least, low), largest, signed=max(low, target_low) < 0)


def _sample(op: str, draw: Draw) -> Test:
    signature = onnx_signature(op, draw.opset)
    target = NAMES[draw.pick(signature.outputs[0].dtypes)]
    attrs: dict[str, Any] = {"saturate": draw.integer(0, 1)} if target.startswith("float8") else {}
    if "e8m0" in target:
        attrs["round_mode"] = draw.pick(_ROUND_MODES)
    if op == "Cast":
        return {"inputs": [draw.shape()], "attrs": {"to": target, **attrs}}
    return {"inputs": [draw.shape(), {"shape": draw.shape(most=16), "dtype": target}], "attrs": attrs}


_DATA, _CHOICES = {"input": _convertible}, {"round_mode": _ROUND_MODES}
_conversion = partial(Operator, allowance=exact, jumps=True, shapes=same_shape, since=6, data=_DATA, choices=_CHOICES)

OPERATORS = [
    _conversion("Cast", cast, types=partial(named_type, name="to"), sample=partial(_sample, "Cast")),
    _conversion("CastLike", cast, sample=partial(_sample, "CastLike")),
]
