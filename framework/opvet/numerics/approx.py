"""Reference values that carry their allowance, and arithmetic that carries it forward."""

from collections.abc import Callable
from copy import copy
from functools import reduce
from typing import Any

import numpy as np

from opvet.numerics.formats import Array, float_format, round_to, ulp
from opvet.numerics.precision import arithmetic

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

    A known value rounds in a known direction, so `bound` may hold on one side only. `lean` is then the room
    above less the room below. To drop it is always safe.
    """

    __slots__ = ("bound", "free", "lean", "noise", "others", "value")
    __array_ufunc__ = None  # so that `array * approx` comes here

    def __init__(self, value: Any, bound: Any = 0.0, noise: Any = None) -> None:
        self.value: Array = np.asarray(value)
        self.bound = bound
        self.noise = noise
        self.lean: Array | None = None
        self.others: tuple[Array, ...] = ()
        self.free: Array | None = None

    @property
    def worst(self) -> Any:
        return self.bound if self.noise is None else self.bound + PEAK_NOISE * self.noise

    def sides(self, limit: Any) -> tuple[Any, Any]:
        """How much of `limit`, which is `bound` or `worst`, holds below the value and how much above."""
        if self.lean is None:
            return limit, limit
        return limit - np.maximum(self.lean, 0), limit + np.minimum(self.lean, 0)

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
        result.others, result.free, result.lean = tuple(map(follow, self.others)), follow(self.free), follow(self.lean)
        return result

    def loosened(self, room: Any) -> "Approx":
        result = copy(self)
        # What was stored on the way may now have rounded in the other direction.
        result.bound, result.lean = self.bound + room, None
        return result

    def stored(self) -> "Approx":
        """Marks an intermediate that a kernel may write in the tensors' own type, if that is narrow.

        It is charged the rounding that these very values would suffer, in that direction only, so a small
        gain or a truncating store cannot hide behind it.
        """
        settings = arithmetic()
        if not settings.stores:
            return self
        worst = self.worst
        (down, up), (hard_down, hard_up) = self.sides(worst), self.sides(self.bound)
        below = self.value - round_to(self.value - down, settings.storage)
        above = round_to(self.value + up, settings.storage) - self.value
        # Never more than one rounding, even where it overflows: that is a fault if the result itself fits.
        one_rounding = ulp(np.abs(self.value) + worst, settings.storage) / 2
        below = np.fmax(np.fmin(below, hard_down + one_rounding), hard_down)
        above = np.fmax(np.fmin(above, hard_up + one_rounding), hard_up)
        return between(self.value, below, above, self.noise)

    def __neg__(self) -> "Approx":
        return leaning(Approx(-self.value, self.bound, self.noise), (self, -1))

    def __add__(self, other: Operand) -> "Approx":
        other = approx(other)
        return leaning(_rounded(self.value + other.value, self.worst + other.worst), (self, 1), (other, 1))

    def __sub__(self, other: Operand) -> "Approx":
        other = approx(other)
        return leaning(_rounded(self.value - other.value, self.worst + other.worst), (self, 1), (other, -1))

    def __rsub__(self, other: Operand) -> "Approx":
        return approx(other) - self

    def __mul__(self, other: Operand) -> "Approx":
        other = approx(other)
        if not arithmetic().tracks:
            return untracked(self.value * other.value)
        mine, theirs = self.worst, other.worst
        carried = _scaled(mine, other.value) + _scaled(theirs, self.value) + mine * theirs
        return leaning(_rounded(self.value * other.value, carried), (self, other.value), (other, self.value))

    def __truediv__(self, other: Operand) -> "Approx":
        other = approx(other)
        quotient = self.value / other.value
        if not arithmetic().tracks:
            return untracked(quotient)
        down, up = other.sides(other.worst)
        towards_zero = down if other.lean is None else np.where(other.value > 0, down, up)
        least_divisor = np.maximum(np.abs(other.value) - towards_zero, 0)
        # GPUs divide through an approximate reciprocal, to 2 ulps.
        result = _rounded(quotient, (self.worst + _scaled(other.worst, quotient)) / least_divisor, roundings=4)
        if self.lean is None and other.lean is None:
            return result
        return leaning(result, (self, 1 / other.value), (other, -quotient / other.value))

    def __rtruediv__(self, other: Operand) -> "Approx":
        return approx(other) / self

    __radd__ = __add__
    __rmul__ = __mul__


def approx(operand: Operand) -> Approx:
    """Starts a tracked computation from exact values."""
    return operand if isinstance(operand, Approx) else Approx(operand)


def untracked(value: Array) -> Approx:
    """For when only values are wanted. Its bound still has their shape, which references may rely on."""
    return Approx(value, np.zeros(np.shape(value)))


def between(value: Array, below: Any, above: Any, noise: Any = None) -> Approx:
    """A value with a different bound on each side."""
    result = Approx(value, np.fmax(below, above), noise)
    result.lean = _finite(above - below)
    return result


def leaning(result: Approx, *causes: tuple[Approx, Any]) -> Approx:
    """Takes back from a new `result` the room that its operands lack on one side. Each comes with its slope."""
    leans = [_finite(cause.lean * slope) for cause, slope in causes if cause.lean is not None]
    if leans:
        result.lean = lean = reduce(np.add, leans)
        if len(leans) > 1:
            result.bound = result.bound - (reduce(np.add, map(np.abs, leans)) - np.abs(lean)) / 2
    return result


def any_of(first: Approx, *others: Approx) -> Approx:
    """One value that kernels reach by different steps, with room for each way."""
    ways = [way.sides(way.worst) for way in (first, *others)]
    return between(first.value, *(reduce(np.fmax, side) for side in zip(*ways, strict=True)))


def product_of(first: Operand, second: Operand, third: Operand) -> Approx:
    """Three factors, of which a kernel may multiply any two first and store that."""
    result = (approx(first) * second).stored() * third
    if not arithmetic().stores:
        return result
    return any_of(result, (approx(first) * third).stored() * second, (approx(second) * third).stored() * first)


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)


def _scaled(error: Any, factor: Array) -> Any:
    return 0.0 if isinstance(error, float) and error == 0 else error * np.abs(factor)


def _rounded(value: Array, carried: Any, roundings: float = 1) -> Approx:
    if not (settings := arithmetic()).tracks:
        return untracked(value)
    form = float_format(settings.registers)
    return Approx(value, np.abs(value) * (roundings * form.unit) + (carried + form.smallest_normal))


def function(evaluate: Callable[[Array], Array], x: Operand, *, ulps: float = 8, floor: float = 0) -> Approx:
    """A library function of `x`: off by `ulps`, and by as much as it magnifies an error in its argument.

    `floor` is for functions that shipped kernels compute to an absolute accuracy only. It is in roundings
    of max(1, |result|).
    """
    x, settings = approx(x), arithmetic()
    value = np.asarray(evaluate(x.value))
    if not settings.tracks:
        return untracked(value)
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
    down, up = x.sides(shift)
    first = evaluate(x.value + up) - value
    last = evaluate(x.value - down) - value if settings.thorough else first
    if settings.thorough and (crosses := np.isnan(last) & (x.value > 0) & (x.value < down)).any():
        # A root's argument falls no further than zero.
        at_zero = evaluate(np.zeros_like(x.value)) - value
        last = np.where(crosses & np.isfinite(at_zero), at_zero, last)
    # NaN comes of an infinite argument or of a step outside the domain. Neither earns any room.
    largest = np.fmax(np.abs(first), np.abs(last))
    largest = np.where(np.isfinite(x.value) & ~np.isnan(largest), largest, 0)
    if x.lean is None:
        return Approx(value, bound + largest)
    below, above = (np.fmin(np.maximum(np.maximum(way * first, way * last), 0), largest) for way in (-1, 1))
    return between(value, bound + below, bound + above)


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
