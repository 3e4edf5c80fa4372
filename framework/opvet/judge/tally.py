"""Compares one output with its expected values, tile by tile, under one tolerance."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from opvet.core.tolerance import Tolerance
from opvet.judge.leaks import with_leak
from opvet.numerics.expected import PEAK_NOISE, Expected
from opvet.numerics.formats import (
    FLOAT32,
    FLOAT64,
    Array,
    DType,
    as_array,
    as_type,
    convert,
    float_format,
    is_float,
    round_to,
    ulp,
)
from opvet.numerics.precision import arithmetic
from opvet.numerics.sampling import NOISE_RERUNS, peak_deviations, settled
from opvet.numerics.statistics import RMS_NOISE, FormulaErrors, PrimitiveErrors, ScreenedErrors, sum_of_all

# A quick pass clears only what takes under this share of its smaller allowance.
QUICK_LIMIT = 0.5
# It makes at most this many reruns, and takes this multiple of an element's largest error in them as its allowance.
_QUICK_RERUNS, _QUICK_REACH = 8, 4
# A few elements beyond their limit get this many times the reruns, since a small sample can be small by chance.
_MORE_EFFORT, _FEW = 4, 0.01
# Not if one errs by this multiple of the largest allowance among them all.
_FAR = 4
# A quick pass gives up on an error that is this multiple of the largest in its first reruns.
_FAR_BEYOND = 30
_WORTH_PICKING, _MOST_AVERAGED = 4096, 1 << 17  # elements


class Comparison(NamedTuple):
    """One tile. `share` is how much of its allowance each element used, and above 1 where it is wrong."""

    share: Array
    expected: Array
    allowed: Any


class Tally:
    def __init__(self, tolerance: Tolerance, dtype: DType) -> None:
        self.tolerance, self.dtype = tolerance, dtype
        self.peak = 0.0
        self.primitive, self.formula, self._screened = PrimitiveErrors(), FormulaErrors(dtype), ScreenedErrors()
        self._error_squares: Any = 0.0
        self._expected_squares: Any = 0.0

    @property
    def used(self) -> float:
        """The share of the allowance that the output took, by the strictest measure."""
        return max(self.peak, self.norm_share, *self.shares.values())

    @property
    def shares(self) -> dict[str, float]:
        """Of the limits on all errors together, by the statistic's name."""
        every = [*self.primitive.shares.items(), *self.formula.shares.items(), *self._screened.shares.items()]
        return dict(sorted(every, key=lambda pair: pair[1]))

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

    def absorb(self, other: "Tally") -> None:
        """Takes in a quick pass over another tile."""
        self.peak = max(self.peak, other.peak)
        self.primitive.absorb(other.primitive)
        self.formula.absorb(other.formula)
        self._screened.absorb(other._screened)
        self._error_squares += other._error_squares
        self._expected_squares += other._expected_squares

    def _add_reruns(self, got: Array, want: Expected, deviation: Array, counted: Any, runs: int = NOISE_RERUNS) -> None:
        assert want.samples is not None
        real = want.samples.as_types_round() if arithmetic().thorough else []
        weights = self.formula.weights(want, deviation, counted)
        # The last step's hard bound is no part of the reruns.
        got = (
            got - (got - round_to(want.value, self.dtype)).clip(-want.bound, want.bound) if np.any(want.bound) else got
        )
        self.formula.add(got, want.value, weights, list(want.samples.of("noise", runs)), real)

    def clears(self, got: Array, want: Expected) -> bool:
        """A leaner, stricter `add` for a quick pass under `auto`. False means that the tile needs `add` after all."""
        value = want.value
        if want.signed:
            return bool((got.view(f"u{got.itemsize}") == convert(value, self.dtype).view(f"u{got.itemsize}")).all())
        if value.dtype.kind != "f" or not is_float(self.dtype):
            return value.dtype.kind != "f" and bool((got == convert(value, self.dtype)).all())
        if not value.size:
            return True
        if got.itemsize < 4:
            got = as_type(got, value.dtype)  # slow from 16 bits, so it is done once
        elif want.is_exact and want.screen is None and (got == value.astype(got.dtype, copy=False)).all():
            return True
        is_sparse = self.dtype.itemsize < 4 and type(value) is np.ndarray and value.size > _WORTH_PICKING
        if self._clears_alone(*(_misrounded(got, want, self.dtype) if is_sparse else (got, want)), value.size):
            return True
        return want.samples is not None and value.dtype != FLOAT32 and self._clears_by_reruns(got, want)

    def _clears_alone(self, got: Array, want: Expected, count: int) -> bool:
        """With no reruns. Of `count` elements, those that are not given are correctly rounded."""
        value, noise = want.value, want.noise
        errors = np.subtract(got, value, out=np.empty_like(value), dtype=value.dtype)
        if noise is not None and isinstance(want.bound, float) and self.dtype == arithmetic().registers:
            # The noise of a sum covers its final rounding, so the error is simply measured against it.
            errors /= noise
            peak = _largest_size(errors) / PEAK_NOISE
            return peak < QUICK_LIMIT and float(noise.max()) < math.inf and self._take(peak, errors, value, count)
        if want.screen is not None and want.samples is not None:
            # So does a screen.
            is_covered = self.dtype == arithmetic().registers or not value.size
            excess = errors if is_covered else np.copysign(self._beyond_rounding(got, value), errors)
            return self._clears_screen(want, excess, count)
        if noise is None and value.dtype == self.dtype and not want.is_exact:
            # A reference in the kernel's own type errs by more than the final rounding.
            errors /= (room := as_array(want.room))
            if (peak := _largest_size(errors)) < QUICK_LIMIT and room.max() < math.inf:
                return self._take(peak)
            return False
        excess = self._beyond_rounding(got, value)
        if not excess.any():
            return noise is None or self._take(0, excess, value, count)
        room = _quick_room(want, excess.dtype)
        if not ((peak := float((excess / room).max())) < QUICK_LIMIT and room.max() < math.inf):
            return False
        if noise is None:
            return self._take(peak)
        if not isinstance(want.bound, float):
            excess = (excess - want.bound.astype(excess.dtype, copy=False) / 2).clip(0, np.inf)
        return self._take(peak, np.copysign(excess / noise, errors), value, count)

    def _beyond_rounding(self, got: Array, value: Array) -> Array:
        narrow = value.dtype if value.itemsize <= 8 else FLOAT64
        excess = np.abs(got - value).astype(narrow, copy=False)
        excess -= ulp(np.minimum(np.abs(value.astype(narrow, copy=False)), np.abs(got, dtype=narrow)), self.dtype) / 2
        return as_array(excess).clip(0, np.inf)

    def _clears_screen(self, want: Expected, excess: Array, count: int) -> bool:
        assert want.screen is not None
        if not excess.any():
            return self._screened.add(excess, want.value, count)
        noise = as_array(want.screen() + np.finfo(excess.dtype).smallest_normal)
        # The roundings' unit comes last, since so small a noise would be subnormal.
        shares = as_array(excess)
        shares /= noise
        shares *= 1 / arithmetic().unit
        if not ((peak := _largest_size(shares) / PEAK_NOISE) < QUICK_LIMIT and noise.max() < math.inf):
            return False
        errors = ScreenedErrors()
        errors.sizes, errors.offset = sum_of_all(np.abs(want.value) / noise) * count / shares.size, sum_of_all(shares)
        if not (errors.add(shares, want.value, count) and _is_quiet(shares, errors.rms, count)):
            return False
        self._screened.absorb(errors)
        return self._take(peak)

    def _clears_by_reruns(self, got: Array, want: Expected) -> bool:
        """Reruns until each element has erred about as much in one of them as it does in the kernel."""
        assert want.samples is not None
        excess = self._beyond_rounding(got, want.value)
        room = _quick_room(want, excess.dtype)
        if not (excess.max() < math.inf and room.max() < math.inf):
            return False
        if (peak := float((excess / room).max())) < QUICK_LIMIT and want.noise is None:
            return self._take(peak)
        furthest: Any = 0.0
        for count, values in enumerate(want.samples.of("noise", _QUICK_RERUNS), 1):
            furthest = np.maximum(furthest, np.abs(values - want.value))
            if count > 1 and (peak := float((excess / (room + _QUICK_REACH * furthest)).max())) < QUICK_LIMIT:
                self._add_reruns(got, want, furthest, True, runs=2)
                return float(furthest.max()) < math.inf and self._take(peak)
            if count > 1 and float(excess.max()) > _FAR_BEYOND * float((room + furthest).max()):
                break
        return False

    def _take(self, peak: float, errors: Array | None = None, value: Any = None, count: int = 0) -> bool:
        if errors is not None and not self.primitive.add(errors, value, count):
            return False
        self.peak = max(self.peak, peak)
        return True

    def rules_out_zeros(self, want: Expected) -> bool:
        """Whether zeros would plainly fail here, with room for what a quick pass omits. False settles nothing."""
        kind, limit, atol = self.tolerance
        if kind != "auto" and limit >= 0.5:
            return False
        if not is_float(self.dtype):
            zero, least = np.zeros((), self.dtype), 2 * atol + want.worst
            if want.samples is not None:
                if self.dtype.itemsize > 2:
                    return False  # an index may jump anywhere, where a quantised value moves by steps
                error = np.abs(next(want.samples.of("noise", 1)).astype(FLOAT64) - want.value)
                least = least + 16 * (1 + error.max(initial=0))
            far = [distance(convert(reading, self.dtype), zero) > least for reading in (want.value, *want.others)]
        else:
            least = 2 * atol + float_format(self.dtype).smallest_normal + (16 * want.worst if kind == "auto" else 0)
            if kind == "auto" and want.samples is not None and not arithmetic().thorough:
                # Some errors of one rerun are tiny by chance, so it takes the largest.
                error = np.abs(next(want.samples.of("noise", 1)) - want.value)
                least = least + (16 + 1000 / max(error.size, 1)) * error.max(initial=0)
            far = [np.abs(reading) > least for reading in (want.value, *want.others)]
        return bool(functools.reduce(np.logical_and, far if want.free is None else [*far, ~want.free]).any())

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


def _misrounded(got: Array, want: Expected, dtype: DType) -> tuple[Array, Expected]:
    """The elements that are not the correctly rounded ones. Of a narrow type there are few."""
    step = ulp(want.value, dtype)
    rounded = want.value / step
    np.rint(rounded, out=rounded)
    rounded *= step
    places = np.unravel_index(np.flatnonzero(rounded != got), got.shape)
    return got[places], want.moved(lambda array: array[places])


def _is_quiet(shares: Array, rms: float, count: int) -> bool:
    """A noisy row must not vanish in a large tile, so each part of it must have a small rms."""
    limit, parts, flat = QUICK_LIMIT * RMS_NOISE, -(-count // _MOST_AVERAGED), shares.ravel()
    each = (flat[i * len(flat) // parts : (i + 1) * len(flat) // parts] for i in range(parts))
    return rms * math.sqrt(parts) < limit or all(float(np.dot(x, x)) * parts / count < limit**2 for x in each)


def _largest_size(values: Array) -> float:
    """NaN if any is."""
    return max(float(values.max()), -float(values.min()))


def _quick_room(want: Expected, dtype: DType) -> Array:
    """The least number there is keeps 0/0 away, and is never enough to matter."""
    return as_array(want.room).astype(dtype, copy=False) + np.finfo(dtype).smallest_subnormal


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
