"""Pow, whose base and exponent may be of different kinds."""

import numpy as np

from opvet.core.data import integers, log_uniform, uniform
from opvet.numerics.expected import either, unless_overflowed, unspecified
from opvet.numerics.formats import FLOAT64, float_format, is_float, value_range
from opvet.numerics.functions import natively
from opvet.numerics.precision import arithmetic
from opvet.operators.arithmetic import broadcasting, sample_broadcast
from opvet.operators.base import Array, Case, Data, Draw, Expected, Tensor, Test
from opvet.operators.common import broadcast_shape

_LARGEST_EXPONENT = 5


def power(case: Case, x: Array, y: Array) -> Expected:
    return (
        natively(_real_power(x, y))
        if x.dtype.kind == "f"
        else _integer_power(x, y, *value_range(case.outputs[0].dtype))
    )


def _real_power(x: Array, y: Array) -> Expected:
    exponent = y.astype(x.dtype, copy=False)
    value = np.power(x, exponent)
    if y.dtype.kind != "f":
        # As a float, a large exponent would lose its parity.
        value = np.where(y & 1, np.copysign(value, x), value)
    size, registers = np.abs(value), float_format(arithmetic().registers)
    # exp(y·log x) magnifies the error of its argument, and repeated products round once a factor.
    roundings = 16 + 4 * np.abs(np.log(size)) + 2 * np.minimum(np.abs(exponent), 1024)
    return Expected(
        value, np.where(size > 0, np.maximum(size, registers.smallest_normal) * roundings * registers.unit, 0)
    )


def _integer_power(x: Array, y: Array, low: int, high: int) -> Expected:
    """Exact for a whole exponent from 0 up. Any other may leave a fraction, which may be rounded either way."""
    real = _real_power(x.astype(FLOAT64), y)
    is_whole = (y >= 0) & (y % 1 == 0) & (y < 2**64)
    exact = np.power(x.astype(np.uint64), np.where(is_whole, y, 0).astype(np.uint64)).astype(x.dtype)

    def reading(fraction: Array) -> Array:
        return np.where(is_whole, exact, fraction.astype(x.dtype))

    # A float exponent invites a float power, whose error shows once the result outgrows its digits.
    slack = np.where((np.abs(x) > 1) & (y > 0), real.bound, 0) if y.dtype.kind == "f" else 0.0
    result = unless_overflowed(reading(real.value), real.value).loosened(np.floor(slack))
    result = either(result, reading(np.floor(real.value - slack)), reading(np.ceil(real.value)))
    return unspecified(result, ~((real.value >= float(low)) & (real.value <= float(high))))


def _base(case: Case, x: Tensor) -> Data:
    if is_float(x.dtype):
        return log_uniform(0.25, 4, signed=not is_float(case.input(1).dtype))
    low, high = value_range(x.dtype)
    limit = int(high ** (1 / _LARGEST_EXPONENT))
    return integers(max(low, -limit), limit)


def _exponent(case: Case, y: Tensor) -> Data:
    if not is_float(case.input(0).dtype):
        return integers(0, _LARGEST_EXPONENT)
    return uniform(-4, 4) if is_float(y.dtype) else integers(max(value_range(y.dtype)[0], -4), 4)


def _sample(draw: Draw) -> Test:
    x, y = sample_broadcast(draw)["inputs"]
    is_mixed = draw.opset >= 12 and draw.chance(0.4)
    return {"inputs": [x, {"shape": y, "dtype": draw.pick(("float32", "int32", "int64")) if is_mixed else draw.dtype}]}


OPERATORS = [
    broadcasting(
        "Pow",
        power,
        shapes=broadcast_shape,
        natural={"Y": "X"},
        data={"X": _base, "Y": _exponent},
        sample=_sample,
    ),
]
