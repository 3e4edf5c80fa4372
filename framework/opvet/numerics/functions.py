"""The error of one elementwise function, as a sound kernel computes it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.numerics.expected import Expected
from opvet.numerics.formats import Array, finite_sizes, float_format, ulp
from opvet.numerics.precision import arithmetic

# In ulps of the registers. GPUs divide and take roots through approximations, and ship a tanh that errs by 6.
LIBRARY_ULPS = 8
DIVISION_ULPS = 2
# Shipped activations, and Erf, are accurate near zero only to 18 roundings of 1.
ABSOLUTE_FLOOR = 32
# Argument reduction, such as exp2(x·log2 e), costs as much as this many roundings of the argument.
REDUCTION_ROUNDINGS = 2
# A polynomial's terms may be this much smaller than its result, and so turn subnormal first.
UNDERFLOW_MARGIN = 256
# The noise of a function that is native to a 16-bit type, in its ulps. Such a one errs by up to an ulp.
NATIVE_NOISE = 0.25

_LIKE_DIVISION = ("sqrt", "rsqrt", "reciprocal")
_HAS_FLOOR = ("erf", "ndtr", "expit", "sigmoid")


def library(name: str, evaluate: Callable[..., Array], *operands: Any, ulps: float | None = None) -> Expected:
    """A function of the maths library, such as "exp". It also magnifies an error in its first operand."""
    result, settings = Expected(evaluate(*operands)), arithmetic()
    if not settings.tracks:
        return result
    usual = DIVISION_ULPS if name in _LIKE_DIVISION else LIBRARY_ULPS
    result.bound = _in_ulps(result.value, usual if ulps is None else ulps)
    if settings.thorough and name not in _LIKE_DIVISION:
        nudges = (1 + way * REDUCTION_ROUNDINGS * settings.unit for way in (1, -1))
        up, down = (finite_sizes(evaluate(operands[0] * nudge, *operands[1:]) - result.value) for nudge in nudges)
        result.bound += np.maximum(up, down)
    return with_floor(result) if name in _HAS_FLOOR else result


def natively(result: Expected) -> Expected:
    """With room for an operator whose one function works in the tensors' own 16 bits."""
    settings = arithmetic()
    if settings.storage == settings.registers or not settings.tracks:
        return result
    return result.but(noise=NATIVE_NOISE * finite_sizes(ulp(result.value, settings.storage)))


def quotient(a: Any, b: Any) -> Expected:
    value = np.divide(a, b)
    return Expected(value, _in_ulps(value, DIVISION_ULPS) if arithmetic().tracks else 0.0)


def with_floor(result: Expected) -> Expected:
    """For what kernels compute to an absolute accuracy only."""
    if not arithmetic().tracks:
        return result
    return result.loosened(np.abs(result.value).clip(1, np.inf) * (ABSOLUTE_FLOOR * arithmetic().unit))


def _in_ulps(value: Array, count: float) -> Array:
    form = float_format(arithmetic().registers)
    return np.maximum(np.abs(value), form.smallest_normal * UNDERFLOW_MARGIN) * (2 * count * form.unit)
