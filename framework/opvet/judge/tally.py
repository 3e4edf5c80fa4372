"""Compares one output with its expected values, tile by tile, under one tolerance."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opvet.core.tolerance import Tolerance
from opvet.judge.leaks import with_leak
from opvet.numerics.expected import PEAK_NOISE, Expected
from opvet.numerics.formats import FLOAT64, Array, DType, as_array, convert, float_format, is_float, round_to, ulp
from opvet.numerics.precision import FULL_PRECISION, arithmetic
from opvet.numerics.sampling import NOISE_RERUNS, peak_deviations, settled
from opvet.numerics.statistics import FormulaErrors, PrimitiveErrors

# A few elements beyond their limit get this many times the reruns, since a small sample can be small by chance.
_MORE_EFFORT, _FEW = 4, 0.01
# Not if one errs by this multiple of the largest allowance among them all.
_FAR = 4


class Comparison(NamedTuple):
    """One tile. `share` is how much of its allowance each element used, and above 1 where it is wrong."""

    share: Array
    expected: Array
    allowed: Any


class Tally:
    def __init__(self, tolerance: Tolerance, dtype: DType) -> None:
        self.tolerance, self.dtype = tolerance, dtype
        self.peak = 0.0
        self.primitive, self.formula = PrimitiveErrors(), FormulaErrors(dtype)
        self.statistics: list[Any] = [self.primitive, self.formula]
        self._error_squares: Any = 0.0
        self._expected_squares: Any = 0.0

    @property
    def used(self) -> float:
        """The share of the allowance that the output took, by the strictest measure."""
        return max(self.peak, self.norm_share, *self.shares.values())

    @property
    def shares(self) -> dict[str, float]:
        """Of the limits on all errors together, by the statistic's name."""
        shares: dict[str, float] = {}
        for name, share in (pair for each in self.statistics if each.count for pair in each.shares.items()):
            shares[name] = max(share, shares.get(name, 0))
        return shares

    @property
    def relative_norm(self) -> float:
        return float(np.sqrt(np.divide(self._error_squares, self._expected_squares))) if self._error_squares else 0.0

    @property
    def norm_share(self) -> float:
        if not self._error_squares:
            return 0.0
        with np.errstate(all="ignore"):
            return float(np.divide(self.relative_norm, self.tolerance.limit))

    def add(self, got: Array, want: Expected) -> Comparison:
        is_sampled = want.samples is not None and arithmetic().thorough and self.tolerance.kind == "auto"
        if is_float(self.dtype):
            got = got.astype(arithmetic().work)
            want = with_leak(got, want.but(value=want.value.astype(got.dtype, copy=False)), self.dtype)
        comparison, is_first_reading = self._compared(got, want)
        few = max(_FEW * got.size, 4) if is_float(self.dtype) else got.size
        is_near = is_sampled and self.peak <= 1 < comparison.share.max(initial=0) and not _is_far(got, comparison, want)
        if is_near and np.count_nonzero(comparison.share > 1) <= few:
            want = settled(want, _MORE_EFFORT)
            comparison, is_first_reading = self._compared(got, want)
        self.peak = max(self.peak, float(comparison.share.max(initial=0)))
        if self.tolerance.kind == "norm":
            self._add_norms(got, want, comparison)
        elif self.tolerance.kind == "auto" and is_float(self.dtype) and want.noise is not None:
            counted = is_first_reading & np.isfinite(got)
            if is_sampled:
                self._add_reruns(got, want, want.noise * (PEAK_NOISE / peak_deviations(got.size)), counted)
            elif want.samples is None:
                excess = self._excess(got, want.value, want)[0]
                errors = np.copysign(np.fmax(excess - np.fmax(want.bound, 0), 0) / want.noise, got - want.value)
                counted &= np.isfinite(errors)
                self.primitive.add(np.where(counted, errors, 0), want.value, int(np.count_nonzero(counted)))
        return comparison

    def _add_reruns(self, got: Array, want: Expected, deviation: Array, counted: Any, runs: int = NOISE_RERUNS) -> None:
        assert want.samples is not None
        real = want.samples.as_types_round() if arithmetic().thorough else []
        if real and want.span is not None and "push" in want.samples.reruns.findings.kinds:
            # An element on the other side of a tie tells nothing of the kernel's rounding.
            rounding = functools.reduce(np.fmax, (np.abs(y - want.value) for y in real)) + want.room
            reach = np.fmax(rounding + ulp(want.value, self.dtype), want.span[1] / 2)
            counted = counted & ~((reach < np.abs(got - want.value)) & (reach < want.span[1]))
        weights = self.formula.weights(want, deviation, counted)
        # The last step's hard bound is no part of the reruns.
        got = (
            got - (got - round_to(want.value, self.dtype)).clip(-want.bound, want.bound) if np.any(want.bound) else got
        )
        self.formula.add(got, want.value, weights, list(want.samples.of("noise", runs)), real)

    def rules_out_zeros(self, want: Expected, *, may_rerun: bool = True) -> bool:
        """Whether zeros would plainly fail here, with room for what a quick pass omits. False settles nothing."""
        (kind, limit, atol), settings = self.tolerance, arithmetic()
        if kind != "auto" and limit >= 0.5:
            return False
        if not is_float(self.dtype):
            zero, least = np.zeros((), self.dtype), 2 * atol + want.worst
            if want.samples is not None:
                if self.dtype.itemsize > 2 or not may_rerun:
                    return False  # an index may jump anywhere, where a quantised value moves by steps
                error = np.abs(next(want.samples.of("noise", 1)).astype(FLOAT64) - want.value)
                least = least + 16 * (1 + error.max(initial=0))
            return _anywhere(want, lambda reading: distance(convert(reading, self.dtype), zero) > least)
        least = 2 * atol + float_format(self.dtype).smallest_normal + (16 * want.worst if kind == "auto" else 0)
        if kind == "auto" and want.samples is not None and not settings.thorough:
            is_steady = settings.declared == FULL_PRECISION and settings.operands.itemsize > 1 and want.is_steady
            if is_steady and _anywhere(want, lambda y: (np.abs(y) > least) & is_steady()):
                return True
            if not may_rerun:
                return False
            # Some errors of one rerun are tiny by chance, so it takes the largest.
            error = np.abs(next(want.samples.of("noise", 1)) - want.value)
            least = least + (16 + 1000 / max(error.size, 1)) * error.max(initial=0)
        return _anywhere(want, lambda reading: np.abs(reading) > least)

    def _compared(self, got: Array, want: Expected) -> tuple[Comparison, Any]:
        """Also where the reference's own reading is the one that the kernel took."""
        if not is_float(self.dtype):
            return self._integers(got, want), True
        share, allowed = self._float_share(got, want.value, want)
        is_first = np.isfinite(want.value) if want.free is None else np.isfinite(want.value) & ~want.free
        if not (share <= 1).all():
            settled_share = self._special_share(got, want.value, allowed, share)
            share, is_first = settled_share, is_first & (settled_share >= share)
        for other in want.others:
            other = other.astype(got.dtype, copy=False)
            is_first &= ~(np.abs(got - other) < np.abs(got - want.value))
            other_share, other_allowed = self._float_share(got, other, want)
            share = np.fmin(share, self._special_share(got, other, other_allowed, other_share))
        if want.signed and self.tolerance.kind in ("auto", "exact"):
            share = np.where(
                (got == 0) & (want.value == 0) & (np.signbit(got) != np.signbit(want.value)), np.inf, share
            )
        return Comparison(share if want.free is None else np.where(want.free, 0, share), want.value, allowed), is_first

    def _excess(self, got: Array, value: Array, want: Expected) -> tuple[Array, Any, Any]:
        """The error beyond the stored steps and the final rounding, the room for it, and what those two took."""
        room = np.fmax(want.room, 0) + 0.0  # a room of −0 would give every error a share of −∞
        if not arithmetic().thorough:
            # Here an infinite allowance comes of an overflow in working it out.
            room = np.where(room == np.inf, 0, room)
        moved = 0.0 if want.span is None else np.where(got > value, want.span[1], -want.span[0])
        # What was rounded may lie in the next binade.
        largest = np.fmin(np.abs(value) + room + moved, np.abs(got))
        rounding = ulp(largest, self.dtype) / 2
        return np.maximum(np.abs(got - value) - moved - rounding, 0), room, moved + ulp(value, self.dtype) / 2

    def _float_share(self, got: Array, value: Array, want: Expected) -> tuple[Array, Any]:
        """The share of its room that each error takes, and all that is allowed. Not to be trusted beside NaN or inf."""
        kind, limit, atol = self.tolerance
        if kind == "auto":
            excess, room, spent = self._excess(got, value, want)
            return np.where(excess == 0, 0, excess / room), room + spent
        if kind in ("close", "norm"):
            room = atol + limit * np.abs(value) if kind == "close" else np.inf
        else:
            value = round_to(value, self.dtype)
            room = limit * ulp(value, self.dtype) if limit else 0.0
        return np.where(got == value, 0, np.abs(got - value) / room), room

    def _special_share(self, got: Array, value: Array, allowed: Any, share: Array) -> Array:
        """Settles NaN, infinities, overflow and flushed subnormals."""
        stored = round_to(value, self.dtype)
        is_right = (got == stored) | (np.isnan(got) & np.isnan(stored))
        is_finite = np.isfinite(value)
        if self.tolerance.kind == "auto":
            # At the edge of overflow, anything within the allowance may have been what was rounded.
            further = round_to(value + np.copysign(allowed - ulp(value, self.dtype) / 2, value), self.dtype)
            is_right |= is_finite & ~np.isfinite(further) & ((got == further) | (np.isnan(got) & np.isnan(further)))
            for dtype in filter(arithmetic().flushes, {self.dtype, arithmetic().operands}):
                is_right |= (got == 0) & is_finite & (np.abs(value) - allowed < float_format(dtype).smallest_normal)
        share = np.where(is_finite & np.isfinite(got) & (share == share), share, np.inf)
        return np.where(is_right & (share > 1), 0, share)

    def _add_norms(self, got: Array, want: Expected, comparison: Comparison) -> None:
        if not is_float(self.dtype):
            self._error_squares += np.square(_integer_errors(got, want, comparison.expected)).sum()
            self._expected_squares += np.square(comparison.expected.astype(FLOAT64)).sum()
            return
        counts = np.isfinite(got) & np.isfinite(want.value)
        counts = counts if want.free is None else counts & ~want.free
        errors = np.abs(got - want.value)
        for reading in (want.value, *want.others):
            errors = np.where(got == round_to(reading.astype(got.dtype), self.dtype), 0, errors)
        self._error_squares += np.where(counts, np.square(errors), 0).sum()
        self._expected_squares += np.where(counts, np.square(want.value), 0).sum()

    def _integers(self, got: Array, want: Expected) -> Comparison:
        kind, limit, atol = self.tolerance
        expected = convert(want.value, self.dtype)
        error = _integer_errors(got, want, expected)
        allowed: Any = limit
        if kind == "auto":
            allowed = np.fmax(want.worst, 0) + 0.0
            if want.value.dtype.kind == "f":
                # A fractional result is measured from where it lies, and may be rounded either way.
                error = np.where(error == 0, 0, np.abs(got.astype(want.value.dtype) - want.value))
                allowed = allowed + (allowed > 0) * (1 - 2.0**-30)
        elif kind == "close":
            allowed = atol + limit * np.abs(expected.astype(FLOAT64))
        elif kind == "norm":
            allowed = np.inf
        share = np.where(error == 0, 0, error / allowed)
        return Comparison(np.where(np.isnan(share), np.inf, share), expected, allowed)


def _anywhere(want: Expected, holds: Callable[[Array], Any]) -> bool:
    """Whether there is an element for all of whose right answers this holds."""
    found = functools.reduce(np.logical_and, map(holds, (want.value, *want.others)))
    return bool(np.count_nonzero(found if want.free is None else found & ~want.free))


def _is_far(got: Array, comparison: Comparison, want: Expected) -> bool:
    """Whether some error dwarfs every allowance of a tile that has no decision in doubt."""
    assert want.samples is not None
    if got.dtype.kind != "f" or want.samples.reruns.findings.doubts or want.others:
        return False
    return bool(((np.abs(got - want.value) > _FAR * comparison.allowed.max()) & (comparison.share > 1)).any())


def _integer_errors(got: Array, want: Expected, expected: Array) -> Array:
    excused = itertools.chain(
        (got == convert(other, got.dtype) for other in want.others),
        () if want.free is None else [want.free & want.possible(got) if want.possible else want.free],
        () if want.accepts is None else [want.accepts(got)],
    )
    return functools.reduce(lambda errors, is_right: np.where(is_right, 0, errors), excused, distance(got, expected))


def distance(a: Array, b: Array) -> Array:
    """|a − b| of integers, which is never zero unless they are equal, however large."""
    if a.dtype.itemsize < 8:
        return as_array(np.abs(a.astype(FLOAT64) - b.astype(FLOAT64)))
    return np.abs(as_array(np.maximum(a, b) - np.minimum(a, b)).view(np.uint64).astype(FLOAT64))
