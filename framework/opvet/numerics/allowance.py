"""How an operator's reference is to be read: as a formula, or as a result that states its own allowance."""

from typing import NamedTuple

import numpy as np

from opvet.numerics.expected import Expected, either
from opvet.numerics.formats import DType, float_format, kind_of, value_range
from opvet.numerics.precision import arithmetic


class Allowance(NamedTuple):
    is_formula: bool = False  # whether its error is sampled
    rounds: bool = True  # False if it only picks among its inputs' values
    flushes: bool = True  # whether subnormal numbers may be taken for zero
    signed: bool = False  # whether the sign of a zero counts
    ulps: float = 0
    floor: float = 0

    def widened(self, result: Expected) -> Expected:
        if not (self.ulps or self.floor) or result.value.dtype.kind != "f":
            return result
        size, form = np.abs(result.value), float_format(arithmetic().storage)
        steps = 2 * self.ulps * np.maximum(size, form.smallest_normal) + self.floor * np.maximum(size, 1)
        return result.loosened(steps * form.unit)

    def in_type(self, result: Expected, dtype: DType) -> Expected:
        """ONNX leaves integer overflow to wrap or saturate, and a fraction to be rounded either way."""
        value = result.value
        if kind_of(dtype) != "int" or not self.flushes:
            return result.but(signed=True) if self.signed and result.is_exact and result.signed is None else result
        if value.dtype.kind == "f":
            return either(result, np.floor(value), np.ceil(value))
        low, high = value_range(dtype)
        if dtype.itemsize < 8 and value.size and (value.min() < low or value.max() > high):
            return either(result, np.clip(value, low, high))
        return result


# Values are only moved or converted. Even subnormal numbers and the sign of zero must come through.
exact = Allowance(rounds=False, flushes=False, signed=True)
# Values are compared and picked, as by a maximum.
picked = Allowance(is_formula=True, rounds=False)
# The reference returns its allowance in an `Expected`, or else is correctly rounded.
one_step = Allowance()
# A formula in plain numpy, each step of which a kernel may round.
rounded = Allowance(is_formula=True)


def ulps(count: float, *, floor: float = 0) -> Allowance:
    """As `rounded`, plus `count` ulps of the tensors' type and `floor` roundings of max(1, |result|)."""
    return rounded._replace(ulps=count, floor=floor)
