"""The allowances that an operator can state beside its reference."""

from collections.abc import Callable

import numpy as np

from opvet.numerics.approx import Approx, either
from opvet.numerics.formats import DType, float_format, kind_of, value_range
from opvet.numerics.precision import arithmetic

# Takes one output's reference, with what its building blocks have carried, and the output's type.
Allowance = Callable[[Approx, DType], Approx]


def exact(result: Approx, dtype: DType) -> Approx:
    """For operators that only move or convert values. Even subnormal numbers must come through."""
    return result


def rounded(result: Approx, dtype: DType) -> Approx:
    """The reference rounded to the output type, give or take what its building blocks have carried.

    ONNX defines neither integer overflow nor the rounding of a fractional result to an integer type. The
    first may wrap or saturate, and the second may go either way.
    """
    if kind_of(dtype) != "int":
        return result
    value = result.value
    if value.dtype.kind == "f":
        return either(result, np.floor(value), np.ceil(value))
    low, high = value_range(dtype)
    if dtype.itemsize < 8 and value.size and (value.min() < low or value.max() > high):
        return either(result, np.clip(value, low, high))
    return result


def ulps(count: float, *, floor: float = 0) -> Allowance:
    """As `rounded`, plus `count` ulps of the tensors' type and `floor` roundings of max(1, |result|)."""

    def allow(result: Approx, dtype: DType) -> Approx:
        if kind_of(dtype) != "float":
            return rounded(result, dtype)
        size, form = np.abs(result.value), float_format(arithmetic().storage)
        room = np.maximum(size, form.smallest_normal) * (2 * count * form.unit)
        return result.loosened(room + np.maximum(size, 1) * (floor * form.unit) if floor else room)

    return allow
