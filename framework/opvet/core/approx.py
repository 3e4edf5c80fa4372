"""Reference values that carry their allowance, and arithmetic that carries it forward."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

from opvet.core.dtypes import Array, float_format, round_to, ulp
from opvet.core.precision import arithmetic

# Limits on a sum's error in units of its `noise`: for one element, and for the rms and the signed mean of
# many. docs/verdicts.md derives them.
PEAK_NOISE = 6.0
RMS_NOISE = 0.75
MEAN_NOISE = 0.2

Operand = Any  # an Approx, an array or a number


class Approx:
    """What a sound kernel may give: `value`, off by `bound + PEAK_NOISE * noise`, then rounded to its type.

    `bound` is a hard limit. `noise` is the scale of errors that are independent between elements, so that
    their rms and mean are limited too. Each of `others` is an equally defensible reading of the specification,
    and where `free` is set it leaves the result open. Arithmetic drops those two, so add them last.
    """

    __slots__ = ("bound", "free", "noise", "others", "value")
    __array_ufunc__ = None  # so that `array * approx` comes here

    def __init__(self, value: Any, bound: Any = 0.0, noise: Any = None) -> None:
        self.value: Array = np.asarray(value)
        self.bound = bound
        self.noise = noise
        self.others: tuple[Array, ...] = ()
        self.free: Array | None = None

    @property
    def worst(self) -> Any:
        return self.bound if self.noise is None else self.bound + PEAK_NOISE * self.noise

    @property
    def is_exact(self) -> bool:
        return self.noise is None and not (self.bound.any() if isinstance(self.bound, np.ndarray) else self.bound)

    def moved(self, move: Callable[[Array], Array]) -> "Approx":
        """The same numbers after a reshape, a transpose, a slice or a gather."""

        def follow(part: Any) -> Any:
            if not isinstance(part, np.ndarray):
                return part
            return move(part if part.shape == self.value.shape else np.broadcast_to(part, self.value.shape))

        result = Approx(move(self.value), follow(self.bound), follow(self.noise))
        result.others, result.free = tuple(map(follow, self.others)), follow(self.free)
        return result

    def loosened(self, room: Any) -> "Approx":
        result = copy(self)
        result.bound = self.bound + room
        return result

    def stored(self) -> "Approx":
        """Marks an intermediate that a kernel may write in the tensors' own type, if that is narrow.

        It is charged the rounding that these very values would suffer, not the worst for their size, so a
        truncating store cannot hide behind it.
        """
        settings = arithmetic()
        if settings.storage == settings.registers or not settings.thorough:
            return self
        worst = self.worst
        below = self.value - round_to(self.value - worst, settings.storage)
        above = round_to(self.value + worst, settings.storage) - self.value
        # Never more than one rounding, even where it overflows: that is a fault if the result itself fits.
        one_rounding = ulp(np.abs(self.value) + worst, settings.storage) / 2
        room = np.fmin(np.fmax(below, above), self.bound + one_rounding)
        return Approx(self.value, np.fmax(room, self.bound), self.noise)

    def __neg__(self) -> "Approx":
        return Approx(-self.value, self.bound, self.noise)

    def __add__(self, other: Operand) -> "Approx":
        other = approx(other)
        return _rounded(self.value + other.value, self.worst + other.worst)

    def __sub__(self, other: Operand) -> "Approx":
        other = approx(other)
        return _rounded(self.value - other.value, self.worst + other.worst)

    def __rsub__(self, other: Operand) -> "Approx":
        return approx(other) - self

    def __mul__(self, other: Operand) -> "Approx":
        other = approx(other)
        mine, theirs = self.worst, other.worst
        carried = _scaled(mine, other.value) + _scaled(theirs, self.value) + mine * theirs
        return _rounded(self.value * other.value, carried)

    def __truediv__(self, other: Operand) -> "Approx":
        other = approx(other)
        quotient = self.value / other.value
        least_divisor = np.maximum(np.abs(other.value) - other.worst, 0)
        # GPUs divide through an approximate reciprocal, to 2 ulps.
        return _rounded(quotient, (self.worst + _scaled(other.worst, quotient)) / least_divisor, roundings=4)

    def __rtruediv__(self, other: Operand) -> "Approx":
        return approx(other) / self

    __radd__ = __add__
    __rmul__ = __mul__


def approx(operand: Operand) -> Approx:
    """Starts a tracked computation from exact values."""
    return operand if isinstance(operand, Approx) else Approx(operand)


def _scaled(error: Any, factor: Array) -> Any:
    return 0.0 if isinstance(error, float) and error == 0 else error * np.abs(factor)


def _rounded(value: Array, carried: Any, roundings: float = 1) -> Approx:
    form = float_format(arithmetic().registers)
    return Approx(value, np.abs(value) * (roundings * form.unit) + (carried + form.smallest_normal))


def function(evaluate: Callable[[Array], Array], x: Operand, *, ulps: float = 8, floor: float = 0) -> Approx:
    """A library function of `x`: off by `ulps`, and by as much as it magnifies an error in its argument.

    `floor` is for functions that shipped kernels compute to an absolute accuracy only. It is in roundings
    of max(1, |result|).
    """
    x, settings = approx(x), arithmetic()
    value = np.asarray(evaluate(x.value))
    size = np.abs(value)
    bound = size * (2 * ulps * settings.unit) + float_format(settings.registers).smallest_normal
    if floor:
        bound = bound + np.maximum(size, 1) * (floor * settings.unit)
    shift = x.worst
    if settings.thorough:
        # Argument reduction, such as exp2(x·log2 e), costs as much as two roundings of the argument.
        shift = shift + np.abs(x.value) * (2 * settings.unit)
    if isinstance(shift, float) and shift == 0:
        return Approx(value, bound)
    magnified = np.abs(evaluate(x.value + shift) - value)
    if settings.thorough:
        magnified = np.fmax(magnified, np.abs(evaluate(x.value - shift) - value))
    # NaN comes of an infinite argument or of a step outside the domain. Neither earns any room.
    return Approx(value, bound + np.where(np.isfinite(x.value) & ~np.isnan(magnified), magnified, 0))


def factor(value: float) -> Approx:
    """A float attribute, which a kernel may first round to the tensors' type."""
    exact = np.asarray(value, arithmetic().work)
    return Approx(exact, float(np.fmin(np.abs(round_to(exact, arithmetic().storage) - exact), abs(value))))


def either(value: Operand, *others: Array) -> Approx:
    """A result that the specification leaves to one of several readings. The first is the reference's."""
    result = copy(approx(value))
    result.others += tuple(map(np.asarray, others))
    return result


def unspecified(value: Operand, where: Any) -> Approx:
    """A result that may be anything where the mask is set."""
    result = copy(approx(value))
    if np.any(where):
        result.free = np.asarray(where if result.free is None else result.free | where)
    return result


def integer_result(compute: Callable[..., Array], *operands: Array) -> Approx:
    """`compute` on 64-bit integers, left open where it overflows even those."""
    wrapped = np.asarray(compute(*operands))
    return unless_overflowed(wrapped, compute(*(operand.astype(np.float64) for operand in operands)))


def unless_overflowed(wrapped: Array, estimate: Array) -> Approx:
    """An integer result from its value modulo 2⁶⁴ and a float estimate of its true value."""
    return unspecified(wrapped, np.abs(wrapped - estimate) > 2.0**63)
