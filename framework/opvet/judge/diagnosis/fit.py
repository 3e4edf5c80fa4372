"""How well an explanation accounts for an error."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from opvet.numerics.formats import FLOAT64, Array, DType, convert, is_float, round_to, ulp

# The log of the odds that an explanation must have over chance: the first, plus one for each value up to the second.
_LEAST_ODDS, _ENOUGH_ODDS = 5, 12
# What it leaves may be this many allowances in nearly every element, and this many in their rms.
_PEAK_LEFT, _RMS_LEFT, _NEARLY_ALL = 2.0, 0.7, 0.995
# The mistaken kernel rounds too, which adds this share of its error to the allowance.
_SLACK = 0.01
# One explanation is plainly worse than another if it leaves this many more squared deviations.
_PLAINLY = 9
# The best of more explanations than this must be plainly better than a gain.
_FEW_CHOICES = 100
# A pattern is in an error beyond doubt from this many deviations on.
_BEYOND_DOUBT = 6
_STRETCHES = 16
# And it must be at least this share of the squared error.
_LEAST_PART = 0.04


_ARRAYS = ("got", "expected", "allowed", "is_wrong", "reference")


class Fit(NamedTuple):
    amount: float = 0  # how many times the error holds the change that the explanation makes
    doubt: float = math.inf  # the deviation of that
    left: float = math.inf  # the sum of the squared errors that remain
    size: int = 1  # how many elements the error or the change touches
    odds: float = 0  # the log of how much likelier it makes the output
    is_complete: bool = False  # whether it leaves no more than a sound kernel's error

    def is_plainly_worse_than(self, other: "Fit") -> bool:
        return self.left > other.left * (1 + _PLAINLY / self.size)

    def reproduces(self, choices: float = 1) -> bool:
        """The best of many `choices` needs better odds."""
        is_likely = self.odds >= min(_LEAST_ODDS + self.size, _ENOUGH_ODDS) + math.log(choices)
        return self.is_complete and is_likely and abs(self.amount - 1) <= 0.05 + 3 * self.doubt


@dataclass(frozen=True)
class Errors:
    """Some elements of an output, in one row."""

    dtype: DType
    got: Array
    expected: Array
    allowed: Array
    is_wrong: Array
    reference: Array | None = None  # where the expected values were given instead

    def only(self, where: Any) -> "Errors":
        arrays = {name: x[where] for name, x in vars(self).items() if name in _ARRAYS and x is not None}
        return Errors(self.dtype, **arrays)

    @cached_property
    def is_finite(self) -> Array:
        return np.isfinite(self.got.astype(FLOAT64) - self.expected)

    @cached_property
    def step(self) -> Array:
        return (
            ulp(np.where(self.is_finite, self.got, 0), self.dtype) if is_float(self.dtype) else np.ones(self.got.shape)
        )

    @cached_property
    def scale(self) -> Array:
        """The allowance, made to suit the values that the kernel gave too."""
        allowed = np.where(np.isfinite(self.allowed), self.allowed, 0)
        if (counts := self.is_finite & (self.expected != 0)).any():
            relative = np.median(allowed[counts] / np.abs(self.expected[counts].astype(FLOAT64)))
            allowed = np.where(self.expected == 0, np.fmax(allowed, np.median(allowed[counts])), allowed)
            allowed = np.fmax(allowed, min(relative, 0.1) * np.abs(np.where(self.is_finite, self.got, 0)))
        return np.fmax(allowed, self.step / 2 + np.finfo(FLOAT64).tiny)

    def scaled(self, differences: Array) -> Array:
        sizes = (differences / self.scale).astype(FLOAT64).clip(-1e60, 1e60)
        return np.where(self.is_finite & (sizes == sizes), sizes, 0)

    def change_to(self, values: Array) -> Array:
        return self.scaled(values - self.expected if is_float(self.dtype) else values.astype(FLOAT64) - self.expected)

    @cached_property
    def error(self) -> Array:
        return self.change_to(self.got)

    @cached_property
    def rounding(self) -> Array:
        """The variance that storing the output adds to each error."""
        return self.scaled(self.step) ** 2 / 12

    @cached_property
    def may_be_noise(self) -> bool:
        """Lost digits are lost all over, and are no plain gain."""
        squares = np.sort(self.error**2)
        is_local = len(squares) >= 64 and squares[: -len(squares) // 8].sum() < 1e-5 * squares.sum()
        is_local |= len(squares) >= 4096 and squares[-4:].sum() > 0.99 * squares.sum()
        is_local |= len(squares) >= 256 and np.mean(self.got == round_to(self.expected, self.dtype)) > 0.97
        is_gain = len(squares) >= 256 and self.as_gain.left < 1e-4 * squares.sum()
        return bool(squares.any() and not is_local and not is_gain)

    def is_telling(self) -> bool:
        """A few small integers, zeros or infinities are too easily matched by chance."""
        wrong = (self.got[self.is_wrong] if self.is_wrong.any() else self.got).astype(FLOAT64)
        is_rare = np.isfinite(wrong) & ((wrong % 1 != 0) | (np.abs(wrong) > 100))
        return bool(is_rare.any()) or len(np.unique(wrong)) >= 4

    def fit(self, values: Array | None) -> Fit:
        if values is None or not self.got.size:
            return Fit()
        if self.reference is not None and np.allclose(values, self.reference, 1e-12, 0, equal_nan=True):
            return Fit()  # it changes nothing
        if is_float(self.dtype):
            is_same = (self.got == round_to(values, self.dtype)) | (np.isnan(self.got) & np.isnan(values))
        elif (is_same := convert(values, self.dtype) == self.got).all():
            return Fit(1, 0, 0, self.got.size, math.inf if self.is_wrong.any() else 0, True)
        error, change = self.error, self.change_to(values)
        counts = (error != 0) | (change != 0)
        left, count = error - change, max(int(np.count_nonzero(counts)), 1)
        mended = int(np.count_nonzero(is_same & self.is_wrong & ~self.is_finite))
        remains, strength = float(left @ left), float(change @ change)
        if not strength:
            return Fit(1, 0, remains, count, mended, bool(mended and is_same[self.is_wrong].all()))
        least = max(remains, float(self.rounding[counts].sum()) / 2, 1e-300)
        odds = count / 2 * (math.log(max(float(error @ error), 1e-300)) - math.log(least)) + mended
        shares = np.where(is_same, 0, np.abs(left) / (1 + _SLACK * np.abs(error)))
        fits = is_same | (self.is_finite & np.isfinite(values) & (shares <= _PEAK_LEFT))
        is_complete = fits.mean() >= _NEARLY_ALL and fits[self.is_wrong].sum() >= _NEARLY_ALL * self.is_wrong.sum()
        is_complete &= np.square(shares.clip(0, _PEAK_LEFT)).sum() <= _RMS_LEFT**2 * (count + 4)
        if not is_float(self.dtype):
            # Quantised values may round either way, but that must be little of the error.
            is_complete &= remains < 0.02 * strength and not is_same.all() and is_same.mean() > 0.8
        amount = float(error @ change) / strength
        return Fit(amount, math.sqrt(least / count / strength), remains, count, odds, bool(is_complete))

    def fitted(self, pattern: Array) -> tuple[float, Fit]:
        """The multiple of `pattern` that accounts for most of the error."""
        along = self.scaled(pattern)
        amount = float(self.error @ along) / max(float(along @ along), 1e-300)
        fit = self.fit(self.expected + amount * pattern)
        # One value is spent on the amount.
        return amount, fit._replace(odds=fit.odds * (fit.size - 1) / fit.size)

    @cached_property
    def as_gain(self) -> Fit:
        return self.fitted(self.expected)[1] if is_float(self.dtype) and self.got.size > 1 else Fit()

    def is_reproduced_by(self, fit: Fit, choices: float = 1) -> bool:
        """Many mistakes are much like a gain, and are not to be blamed for one."""
        gain = self.as_gain
        if choices > _FEW_CHOICES:
            return fit.reproduces(choices) and gain.left > fit.left * (4 * choices) ** (2 / fit.size)
        # A fitted gain does a little better than the very mistake that makes a gain.
        is_beaten = fit.is_plainly_worse_than(gain) and fit.left - gain.left > 1e-4 * (self.error @ self.error)

        return fit.reproduces(choices) and not (gain.is_complete and is_beaten)

    def holds(self, values: Array | None, least: float = 0.6) -> bool:
        """Whether the change to these values is a part of the error, beyond doubt and beside any gain or offset."""
        if values is None:
            return False
        change, others = self.change_to(values), [*map(self.scaled, (self.expected, np.ones(self.got.shape)))]
        strength = change @ change
        if not (strength > _LEAST_PART * (self.error @ self.error) and self.error @ change > least / 2 * strength):
            return False
        # Every kernel makes the final rounding.
        amount, doubt = amount_in(self.error, change, [*others, self.change_to(round_to(self.expected, self.dtype))])
        return max(least, _BEYOND_DOUBT * doubt) <= amount <= 1 / least


def amount_in(error: Array, change: Array, others: list[Array]) -> tuple[float, float]:
    """How many times the error holds the change beside any amounts of `others`, and the deviation of that."""
    basis = np.stack([other / max(float(np.abs(other).max(initial=0)), 1e-300) for other in others], -1)
    both = np.stack([error, change], -1)
    error, change = (both - basis @ np.linalg.lstsq(basis, both)[0]).T
    if (freedom := len(error) - len(others) - 1) < 12 or not (strength := float(change @ change)):
        return 0, math.inf
    amount = float(error @ change) / strength
    left = error - amount * change
    # A few large errors prove little, and so do neighbours that err alike.
    stretches = np.add.reduceat(left * change, np.arange(0, len(left), -(-len(left) // _STRETCHES)))
    scatters = (
        np.linalg.norm(left) * math.sqrt(strength / freedom),
        *map(np.linalg.norm, (error * change / 2, stretches)),
    )
    return amount, float(max(*scatters, 1e-300) / strength)
