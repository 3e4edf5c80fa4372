"""Clears a tile that lies well within the cheap terms of its allowance. It never fails one."""

import math
from typing import Any, Self

import numpy as np

from opvet.core.tolerance import Tolerance
from opvet.judge.tally import Tally
from opvet.numerics.expected import PEAK_NOISE, Expected
from opvet.numerics.formats import FLOAT32, FLOAT64, Array, DType, as_array, as_type, convert, is_float, ulp
from opvet.numerics.precision import arithmetic
from opvet.numerics.statistics import RMS_NOISE, QuickNoiseErrors, as_rows

# A quick pass clears only what takes under this share of its smaller allowance.
QUICK_LIMIT = 0.5
# No statistic limits a formula's errors within its own bound, so it may take this multiple of that share there.
_FORMULA_ROOM = 1.5
# In units of a formula's quick noise: the limits on the rms error, and on the gain of any one row.
_QUIET, _ROW_GAIN = QUICK_LIMIT * RMS_NOISE, 1.5
# It makes at most this many reruns, and takes this multiple of an element's largest error in them as its allowance.
_QUICK_RERUNS, _QUICK_REACH = 8, 4
# It gives up on an error that is this multiple of the largest in its first reruns.
_FAR_BEYOND = 30
_WORTH_PICKING, _MOST_AVERAGED = 4096, 1 << 17  # elements


class QuickTally(Tally):
    def __init__(self, tolerance: Tolerance, dtype: DType) -> None:
        super().__init__(tolerance, dtype)
        self._by_quick_noise = QuickNoiseErrors()
        self.statistics.append(self._by_quick_noise)

    def absorb(self, other: Self) -> None:
        """Takes in the tally of another tile."""
        self.peak = max(self.peak, other.peak)
        for own, theirs in zip(self.statistics, other.statistics, strict=True):
            own.absorb(theirs)
        self._error_squares += other._error_squares
        self._expected_squares += other._expected_squares

    def clears(self, got: Array, want: Expected) -> bool:
        """A leaner, stricter `add` under `auto`. False means that the tile needs `add` after all."""
        value = want.value
        if want.signed:
            return bool((got.view(f"u{got.itemsize}") == convert(value, self.dtype).view(f"u{got.itemsize}")).all())
        if value.dtype.kind != "f" or not is_float(self.dtype):
            return value.dtype.kind != "f" and bool((got == convert(value, self.dtype)).all())
        if not value.size:
            return True
        if got.itemsize < 4:
            got = as_type(got, value.dtype)  # slow from 16 bits, so it is done once
        elif want.is_exact and want.quick_noise is None and (got == value.astype(got.dtype, copy=False)).all():
            return True
        is_sparse = self.dtype.itemsize < 4 and type(value) is np.ndarray and value.size > _WORTH_PICKING
        if self._clears_alone(*(_misrounded(got, want, self.dtype) if is_sparse else (got, want)), value.size):
            return True
        return want.samples is not None and value.dtype != FLOAT32 and self._clears_by_reruns(got, want)

    def _clears_alone(self, got: Array, want: Expected, count: int) -> bool:
        """With no reruns. Of `count` elements, those that are not given are correctly rounded."""
        value, noise, settings = want.value, want.noise, arithmetic()
        quick_noise = want.quick_noise if want.samples else None
        errors = np.subtract(got, value, out=np.empty_like(value), dtype=value.dtype)
        # Noise covers a final rounding in the registers, and a reference in the kernel's own type has had one too.
        if self.dtype != (value.dtype if noise is None and quick_noise is None else settings.registers):
            errors = self._beyond_rounding(errors, got, value)
            if not errors.any():
                statistics = self._by_quick_noise if quick_noise else self.primitive
                statistics.count += count if quick_noise or noise is not None else 0
                return True
        if quick_noise:
            noise, row_gain = quick_noise()
            noise = as_array(noise + np.finfo(errors.dtype).smallest_normal)
            errors /= noise
            # The unit comes last, since so small a noise would be subnormal.
            errors *= 1 / settings.unit
            if not self._takes(errors, noise, PEAK_NOISE):
                return False
            along = np.divide(value, noise, out=noise if noise.shape == value.shape else None)
            sizes = np.abs(along)
            # In a narrower type, the final rounding hides whatever the registers scatter.
            if self.dtype == settings.registers and not _rows_are_quiet(errors, along, sizes * row_gain):
                return False
            return _is_quiet(errors, count) and self._by_quick_noise.add_with_sizes(errors, value, sizes, count)
        if noise is None:
            errors /= (bound := _above_zero(want.bound, errors.dtype))
            return self._takes(errors, bound, _FORMULA_ROOM if want.samples else 1)
        if has_bound := not isinstance(want.bound, float) or want.bound:
            errors = _beyond(errors, _above_zero(want.bound, errors.dtype) * QUICK_LIMIT)
        errors /= noise
        room = want.room if has_bound else noise
        return self._takes(errors, room, PEAK_NOISE) and self.primitive.add(errors, value, count)

    def _takes(self, errors: Array, room: Array, limit: float = 1) -> bool:
        """Whether the errors, already scaled, are all well within the limit. Infinite room comes of an overflow."""
        peak = max(float(errors.max()), -float(errors.min())) / limit
        if is_within := peak < QUICK_LIMIT and float(room.max()) < math.inf:
            self.peak = max(self.peak, peak)
        return is_within

    def _beyond_rounding(self, errors: Array, got: Array, value: Array) -> Array:
        narrow = value.dtype if value.itemsize <= 8 else FLOAT64  # long doubles are slow
        sizes = np.minimum(np.abs(value.astype(narrow, copy=False)), np.abs(got, dtype=narrow))
        return _beyond(errors.astype(narrow, copy=False), ulp(sizes, self.dtype) / 2)

    def _clears_by_reruns(self, got: Array, want: Expected) -> bool:
        """Reruns until each element has erred about as much in one of them as it does in the kernel."""
        assert want.samples is not None
        excess = np.abs(self._beyond_rounding(got - want.value, got, want.value))
        room = _above_zero(want.room, excess.dtype)
        if not excess.max() < math.inf:
            return False
        if want.noise is None and self._takes(excess / room, room):
            return True
        furthest: Any = 0.0
        for count, values in enumerate(want.samples.of("noise", _QUICK_RERUNS), 1):
            furthest = np.maximum(furthest, np.abs(values - want.value))
            if count > 1 and self._takes(excess / (allowed := room + _QUICK_REACH * furthest), allowed):
                self._add_reruns(got, want, furthest, True, runs=2)
                return True
            if count > 1 and float(excess.max()) > _FAR_BEYOND * float((room + furthest).max()):
                break
        return False


def _is_quiet(errors: Array, count: int) -> bool:
    """A noisy row must not vanish in a large tile, so each part of it must have a small rms."""
    flat, parts = errors.ravel(), -(-count // _MOST_AVERAGED)
    each = (flat[i * len(flat) // parts : (i + 1) * len(flat) // parts] for i in range(parts))
    return all(float(np.dot(x, x)) * parts / count < _QUIET**2 for x in each)


def _rows_are_quiet(errors: Array, along: Array, shared: Array) -> bool:
    """The noise of a row's gain is no room for scatter within the row, so each is held to its own part.

    All three are in units of the noise. `along` is the value, and `shared` the gain's part, which is overwritten.
    """
    shared -= 1
    errors, along, own = map(as_rows, (errors, along, shared))
    gain_squares = np.vecdot(errors, along) ** 2 / _above_zero(np.vecdot(along, along), along.dtype)
    scatter, length = np.vecdot(errors, errors) - gain_squares, errors.shape[1]
    is_even = scatter.sum() <= _QUIET**2 * np.vecdot(own, own).sum() * (1 - 1 / length)
    return bool(is_even and gain_squares.max() < _ROW_GAIN**2 * length)


def _misrounded(got: Array, want: Expected, dtype: DType) -> tuple[Array, Expected]:
    """The elements that are not the correctly rounded ones. Of a narrow type there are few."""
    step = ulp(want.value, dtype)
    rounded = want.value / step
    np.rint(rounded, out=rounded)
    rounded *= step
    places = np.unravel_index(np.flatnonzero(rounded != got), got.shape)
    return got[places], want.moved(lambda array: array[places])


def _beyond(errors: Array, slack: Array) -> Array:
    """What is left of each error, with its sign, once the slack is spent."""
    return as_array(errors - np.minimum(np.maximum(errors, -slack), slack))


def _above_zero(room: Any, dtype: DType) -> Array:
    """The least number there is keeps 0/0 away, and is never enough to matter."""
    return as_array(as_array(room).astype(dtype, copy=False) + np.finfo(dtype).smallest_subnormal)
