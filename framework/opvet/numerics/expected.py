"""A reference value together with everything else that a sound kernel may give."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from opvet.numerics.formats import Array, as_array, round_to, ulp
from opvet.numerics.precision import arithmetic

if TYPE_CHECKING:
    from opvet.numerics.sampling import Samples

# The limit on one element's error, in units of its `noise`.
PEAK_NOISE = 6.0
# So many roundings of the registers still leave a value steady.
STEADY_SIZE = 1 << 16

Operand = Any  # an Expected, an array or a number
Span = tuple[Any, Any]  # the lowest and the highest


class Expected:
    """A sound kernel gives `value`, off by at most `bound + PEAK_NOISE * noise`, then rounded to its type."""

    span: Span | None = None  # offsets between which stored steps may move the value itself
    leak: Any = None  # the noise of a kernel that spreads its errors over everything, as an FFT does
    others: tuple[Array, ...] = ()  # equally right answers
    free: Array | None = None  # where the specification leaves the result open
    possible: Callable[[Array], Array] | None = None  # which of a kernel's integers could be right even there
    accepts: Callable[[Array], Array] | None = None  # which of a kernel's integers are right though they differ
    signed: bool | None = None  # whether the sign of a zero counts, if not as the operator's allowance says
    is_rounded: bool = False  # whether its integers are rounded numbers, as opposed to indices
    samples: "Samples | None" = None  # the reruns that `noise` and `span` come from
    # For a hot formula, these spare a quick pass its reruns. Tests hold both to the full allowance.
    # The noise is in roundings of the registers, and under twice the reruns' deviation. With it comes the part of it
    # that is a gain on a whole row of the last axis, relative to the value.
    quick_noise: Callable[[], tuple[Array, Any]] | None = None
    is_steady: Callable[[], Any] | None = None  # where no sound kernel's steps can lose half of the value
    width: Any = None  # of the random error that reruns give it, once one has needed that

    def __init__(self, value: Any, bound: Any = 0.0, noise: Any = None) -> None:
        self.value = as_array(value)
        self.bound = bound  # a hard limit
        self.noise = noise  # the scale of errors that are independent between elements

    @property
    def room(self) -> Any:
        return self.bound if self.noise is None else self.bound + PEAK_NOISE * self.noise

    @property
    def worst(self) -> Any:
        return self.room if self.span is None else self.room + np.fmax(-self.span[0], self.span[1])

    @property
    def is_exact(self) -> bool:
        return self.noise is None and self.span is None and isinstance(self.bound, float) and not self.bound

    def but(self, **changes: Any) -> "Expected":
        result = object.__new__(Expected)
        vars(result).update(vars(self), **changes)
        return result

    def moved(self, move: Callable[[Array], Array]) -> "Expected":
        """The same numbers after a reshape, a transpose, a slice or a gather."""
        follow = partial(_moved, move, self.value.shape)
        result = self.but(**{name: follow(part) for name, part in vars(self).items()})
        for name in vars(self).keys() & ("quick_noise", "is_steady"):
            setattr(result, name, (lazy := getattr(self, name)) and (lambda lazy=lazy: follow(lazy())))
        return result

    def loosened(self, room: Any) -> "Expected":
        return self.but(bound=self.bound + room)

    def stored(self) -> "Expected":
        """With room for a kernel that writes this value in the tensors' type, if that is narrow."""
        if not arithmetic().stores:
            return self
        low, high = stored_span((self.value, self.value), self.room)
        return self.loosened(np.fmax(np.fmax(self.value - low, high - self.value), 0))


def _moved(move: Callable[[Array], Array], shape: tuple[int, ...], part: Any) -> Any:
    """Not a closure: one that calls itself would keep every tile alive until a garbage collection."""
    if isinstance(part, tuple):
        return tuple(_moved(move, shape, each) for each in part)
    if not isinstance(part, np.ndarray):
        return part
    return move(part if part.shape == shape else np.broadcast_to(part, shape))


def stored_span(span: Span, room: Any) -> Span:
    """Where values may lie once stored. A known value rounds in a known direction, so only that side grows."""
    (low, high), storage = span, arithmetic().storage
    # Never more than one rounding, even where it overflows: that is a fault if the result itself fits.
    most = ulp(np.fmax(np.abs(low), np.abs(high)) + room, storage) / 2
    down, up = low - round_to(low - room, storage), round_to(high + room, storage) - high
    return low - np.fmin(np.fmax(down, 0), most), high + np.fmin(np.fmax(up, 0), most)


def expected(operand: Operand) -> Expected:
    return operand if isinstance(operand, Expected) else Expected(operand)


def either(value: Operand, *others: Array) -> Expected:
    """A result that the specification leaves to one of several readings. The first is the reference's."""
    result = expected(value)
    return result.but(others=result.others + tuple(map(as_array, others)))


def or_where(value: Operand, where: Any, *others: Any) -> Expected:
    """A result that has further readings where the mask is set."""
    result = expected(value)
    return either(result, *(np.where(where, other, result.value) for other in others)) if _any(where) else result


def unspecified(value: Operand, where: Any) -> Expected:
    """A result that may be anything where the mask is set."""
    result = expected(value)
    return result.but(free=as_array(where if result.free is None else result.free | where)) if _any(where) else result


def _any(mask: Any) -> bool:
    """`np.any`, in a fifth of its time on a small mask."""
    return mask if isinstance(mask, bool) else bool(np.count_nonzero(mask))


def integer_result(compute: Callable[..., Array], *operands: Array) -> Expected:
    """`compute` on 64-bit integers, left open where it overflows even those."""
    wrapped = np.asarray(compute(*operands))
    return unless_overflowed(wrapped, compute(*(operand.astype(np.float64) for operand in operands)))


def unless_overflowed(wrapped: Array, estimate: Array) -> Expected:
    """An integer result from its value modulo 2⁶⁴ and a float estimate of its true value."""
    return unspecified(wrapped, np.abs(wrapped - estimate) > 2.0**63)
