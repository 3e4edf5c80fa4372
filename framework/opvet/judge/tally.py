"""Compares one output with its expected values, tile by tile, under one tolerance."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from opvet.core.tolerance import Tolerance
from opvet.numerics.approx import MEAN_NOISE, PEAK_NOISE, RMS_NOISE, Approx
from opvet.numerics.formats import FLOAT64, Array, DType, convert, float_format, is_float, round_to, ulp
from opvet.numerics.precision import arithmetic


class Comparison(NamedTuple):
    """One tile. `share` is how much of its allowance each element used, and above 1 where it is wrong."""

    share: Array
    expected: Array
    allowed: Any
    spare: Any = 0.0  # how much of `allowed` does not hold on the side where the element lies


class Tally:
    def __init__(self, tolerance: Tolerance, dtype: DType) -> None:
        self.tolerance, self.dtype = tolerance, dtype
        self.peak = 0.0
        # Errors in units of their noise: how many, how many of those are independent, and their moments.
        self._count = self._independent = 0
        self._squares = self._signed = 0.0
        self._error_squares: Any = 0.0
        self._expected_squares: Any = 0.0

    @property
    def used(self) -> float:
        """The share of the allowance that the output took, by the strictest measure."""
        return max(self.peak, self.rms_share, self.mean_share, self.norm_share)

    @property
    def rms(self) -> float:
        return math.sqrt(self._squares / self._count) if self._count else 0.0

    @property
    def rms_share(self) -> float:
        return self.rms / self.rms_limit

    @property
    def rms_limit(self) -> float:
        return self._settled(RMS_NOISE, 1.5)

    @property
    def mean_limit(self) -> float:
        return self._settled(MEAN_NOISE, 2.5)

    def _settled(self, limit: float, scatter: float) -> float:
        """For one element it is the peak. A statistic of many scatters by the root of their number."""
        count = max(self._independent, 1)
        return limit + scatter / math.sqrt(count) + (PEAK_NOISE - limit - scatter) / count

    @property
    def mean_share(self) -> float:
        """Errors that lean away from zero, or towards it, show a gain or a truncation."""
        return abs(self._signed) / max(self._count, 1) / self.mean_limit

    @property
    def relative_norm(self) -> float:
        return float(np.sqrt(np.divide(self._error_squares, self._expected_squares))) if self._error_squares else 0.0

    @property
    def norm_share(self) -> float:
        if not self._error_squares:
            return 0.0
        with np.errstate(all="ignore"):
            return float(np.divide(self.relative_norm, self.tolerance.limit))

    def add(self, got: Array, want: Approx) -> Comparison:
        comparison = self._floats(got, want) if is_float(self.dtype) else self._integers(got, want)
        self.peak = max(self.peak, float(comparison.share.max(initial=0)))
        return comparison

    def clears(self, got: Array, want: Approx) -> bool:
        """A leaner, stricter `add` for a quick pass under `auto`. False means that the tile needs `add` after all."""
        value, noise = want.value, want.noise
        if value.dtype.kind != "f" or not is_float(self.dtype):
            return value.dtype.kind != "f" and _same_integers(got, value, self.dtype)
        if not value.size:
            return True
        if got.itemsize < 4:
            got = got.astype(value.dtype)  # slow from 16 bits, so it is done once
        elif noise is None and isinstance(want.bound, float) and (got == value.astype(got.dtype)).all():
            return True
        errors = np.subtract(got, value, out=np.empty_like(value), dtype=value.dtype)
        if noise is not None and isinstance(want.bound, float) and self.dtype == arithmetic().registers:
            # The noise of a sum covers its final rounding, so the error is simply measured against it.
            errors /= noise
            peak = max(float(errors.max()), -float(errors.min())) / PEAK_NOISE
            return peak < 0.5 and float(noise.max()) < math.inf and self._take(peak, errors, value)
        if not errors.any():
            return noise is None or self._take(0, errors, value)
        narrow = errors.dtype if errors.itemsize <= 8 else FLOAT64
        excess = np.abs(errors).astype(narrow, copy=False)
        excess -= ulp(np.minimum(np.abs(value.astype(narrow, copy=False)), np.abs(got, dtype=narrow)), self.dtype) / 2
        if excess.max() <= 0 and noise is None:
            return True
        excess = np.asarray(excess).clip(0, np.inf)
        # The least number there is keeps 0/0 away, and is never enough to matter.
        room = np.asarray(want.worst, narrow) + np.finfo(narrow).smallest_subnormal
        peak = float((excess / room).max())
        if not peak < 0.5 or not float(room.max()) < math.inf:
            return False
        if noise is None:
            self.peak = max(self.peak, peak)
            return True
        if isinstance(want.bound, np.ndarray):
            excess = (excess - want.bound.astype(narrow, copy=False) / 2).clip(0, np.inf)
        return self._take(peak, np.copysign(excess / noise, errors), value)

    def _take(self, peak: float, errors: Array, value: Array) -> bool:
        flat = errors.ravel(order="K")
        if not math.isfinite(squares := float(np.dot(flat, flat))):
            return False
        self.peak = max(self.peak, peak)
        self._independent = self._count = self._count + flat.size
        self._squares += squares
        # Flipping sign bits is several times quicker than multiplying by signs.
        if value.itemsize <= 8 and errors.dtype == value.dtype and errors.ndim:
            bits = errors.view(f"u{value.itemsize}")
            bits ^= value.view(bits.dtype) & bits.dtype.type(1 << (8 * value.itemsize - 1))
        else:
            errors = errors * np.sign(value)
        self._signed += float(np.einsum("i->", errors.ravel(order="K")))
        return True

    def rules_out_zeros(self, want: Approx) -> bool:
        """Whether zeros would plainly fail here, with room for what a quick pass omits. False settles nothing."""
        kind, limit, atol = self.tolerance
        if kind != "auto" and limit >= 0.5:
            return False
        if is_float(self.dtype):
            least = 2 * atol + float_format(self.dtype).smallest_normal + (16 * want.worst if kind == "auto" else 0)
            far = [np.abs(reading) > least for reading in (want.value, *want.others)]
        else:
            zero, least = np.zeros((), self.dtype), 2 * atol + want.worst
            far = [distance(convert(reading, self.dtype), zero) > least for reading in (want.value, *want.others)]
        return bool(functools.reduce(np.logical_and, far if want.free is None else [*far, ~want.free]).any())

    def _floats(self, got: Array, want: Approx) -> Comparison:
        work = arithmetic().work
        got, value = np.asarray(got, work), np.asarray(want.value, work)
        spare: Any = 0.0
        if want.lean is not None and self.tolerance.kind == "auto":
            spare = np.maximum(np.where(got > value, -want.lean, want.lean), 0)
        share, allowed, excess = self._float_share(got, value, want, spare)
        is_close = share <= 1
        if not is_close.all():
            share = np.where(is_close, share, self._special_share(got, value, allowed, share))
            for other in want.others:
                other = np.asarray(other, work)
                other_share, other_allowed, _ = self._float_share(got, other, want)
                other_share = self._special_share(got, other, other_allowed, other_share)
                excess = np.where(other_share < share, 0, excess)
                share = np.fmin(share, other_share)
        if want.free is not None:
            share = np.where(want.free, 0, share)
        if self.tolerance.kind == "norm":
            self._add_norms(got, value, want)
        elif want.noise is not None and self.tolerance.kind == "auto":
            self._add_moments(np.where(share > 0, excess, 0), got, value, want)
        return Comparison(share, value, allowed, spare)

    def _float_share(self, got: Array, value: Array, want: Approx, spare: Any = 0.0) -> tuple[Array, Any, Array]:
        """The error beyond the final rounding, as a share of the room for it. Not to be trusted beside NaN or inf."""
        kind, limit, atol = self.tolerance
        rounding: Any = 0.0
        if kind == "auto":
            room = np.fmax(want.worst, 0)
            if not arithmetic().thorough:
                # Here an infinite allowance comes of an overflow in working it out.
                room = np.where(room == np.inf, 0, room)
            # What was rounded may lie in the next binade. The reference is rounded too, which could tip a tie.
            largest = np.fmin(np.abs(value) + room, np.abs(got))
            rounding = ulp(largest, self.dtype) * (0.5 + 2.0**-9 * (self.dtype.itemsize == 8) + 2.0**-26)
        elif kind == "close":
            room = atol + limit * np.abs(value)
        elif kind == "norm":
            room = np.inf
        else:
            value = round_to(value, self.dtype)
            room = limit * ulp(value, self.dtype) if limit else 0.0
        excess = np.maximum(np.abs(got - value) - rounding, 0)
        # Within its side's room, an error counts against the larger side, which varies less between runs.
        own_room = room if isinstance(spare, float) else np.where(excess > room - spare, np.fmax(room - spare, 0), room)
        return (
            np.where(excess == 0, 0, excess / own_room),
            (ulp(value, self.dtype) / 2 if kind == "auto" else 0) + room,
            excess,
        )

    def _special_share(self, got: Array, value: Array, allowed: Any, share: Array) -> Array:
        """Settles NaN, infinities, overflow and flushed subnormals."""
        stored = round_to(value, self.dtype)
        is_right = (got == stored) | (np.isnan(got) & np.isnan(stored))
        is_finite = np.isfinite(value)
        if self.tolerance.kind == "auto":
            form = float_format(self.dtype)
            # At the edge of overflow, anything within the allowance may have been what was rounded.
            further = round_to(value + np.copysign(allowed - ulp(value, self.dtype) / 2, value), self.dtype)
            is_right |= is_finite & ~np.isfinite(further) & ((got == further) | (np.isnan(got) & np.isnan(further)))
            # float16 holds ordinary values as subnormals, so a kernel that keeps some must keep them all.
            is_coarse = form.smallest_normal > 1e-9
            if arithmetic().may_flush and not (is_coarse and ((got != 0) & (np.abs(got) < form.smallest_normal)).any()):
                is_right |= (got == 0) & is_finite & (np.abs(value) - allowed < form.smallest_normal)
        return np.where(is_right, 0, np.where(is_finite & np.isfinite(got), share, np.inf))

    def _add_moments(self, excess: Array, got: Array, value: Array, want: Approx) -> None:
        errors = np.fmax(excess - np.fmax(want.bound, 0), 0) / want.noise
        self._count += int(np.count_nonzero(np.isfinite(errors)))
        errors = np.where(np.isfinite(errors), errors, 0)
        self._squares += float((errors * errors).sum())
        self._signed += float(np.where((got > value) == (value > 0), errors, -errors).sum())
        if arithmetic().thorough:
            # Equal sums, as of constant data, err alike and so count as one.
            fractions = np.frexp(value.ravel()[:: max(value.size >> 14, 1)])[0].astype(np.float32)
            self._independent = max(self._independent, len(np.unique(np.abs(fractions))))
        else:
            self._independent = self._count

    def _add_norms(self, got: Array, value: Array, want: Approx) -> None:
        counts = np.isfinite(got) & np.isfinite(value)
        counts = counts if want.free is None else counts & ~want.free
        errors = np.abs(got - value)
        for reading in (value, *want.others):
            errors = np.where(got == round_to(np.asarray(reading, got.dtype), self.dtype), 0, errors)
        self._error_squares += np.square(errors).sum(where=counts)
        self._expected_squares += np.square(value).sum(where=counts)

    def _integers(self, got: Array, want: Approx) -> Comparison:
        kind, limit, atol = self.tolerance
        expected = convert(want.value, self.dtype)
        error = distance(got, expected)
        for other in want.others:
            error = np.where(got == convert(other, self.dtype), 0, error)
        if want.free is not None:
            error = np.where(want.free, 0, error)
        allowed: Any = limit
        if kind == "auto":
            allowed = np.fmax(want.worst, 0)
            if want.value.dtype.kind == "f":
                # A fractional result is measured from where it lies, and may be rounded either way.
                error = np.where(error == 0, 0, np.abs(got.astype(want.value.dtype) - want.value))
                allowed = allowed + (allowed > 0) * (1 - 2.0**-30)
        elif kind == "close":
            allowed = atol + limit * np.abs(expected.astype(np.float64))
        elif kind == "norm":
            allowed = np.inf
            self._error_squares += np.square(error).sum()
            self._expected_squares += np.square(expected.astype(np.float64)).sum()
        share = np.where(error == 0, 0, error / allowed)
        return Comparison(np.where(np.isnan(share), np.inf, share), expected, allowed)


def _same_integers(got: Array, value: Array, dtype: DType) -> bool:
    return bool((got == convert(value, dtype)).all())


def distance(a: Array, b: Array) -> Array:
    """|a − b| of integers, which is never zero unless they are equal, however large."""
    if a.dtype.itemsize < 8:
        return np.asarray(np.abs(a.astype(np.float64) - b.astype(np.float64)))
    return np.asarray(np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64), np.float64)
