"""What many errors show together that none shows alone: lost precision in their rms, and a gain in their bias."""

import math
from typing import Any, Self

import numpy as np

from opvet.numerics.expected import PEAK_NOISE, Expected
from opvet.numerics.formats import FLOAT32, Array, DType, coarsest, round_to, ulp
from opvet.numerics.precision import arithmetic

# For one primitive, in units of its noise: the limits on the rms and on the signed mean, and how each scatters.
RMS_NOISE, RMS_SCATTER = 0.75, 1.5
MEAN_NOISE, MEAN_SCATTER = 0.2, 2.5

# For a formula: the rms may be this multiple of any rerun's, and scatter by this over the root of the count.
RERUN_RMS, RERUN_SCATTER = 1.3, 3.0
# The bias may be that of any real rerun, plus this many deviations of the noisy reruns'.
BIAS_DEVIATIONS = 5.0
# A kernel that folds its constants in the registers has a gain of this many roundings.
FOLDING_GAIN = 4
# In squared units of error: the most that one step of the output's type is, and the least that its rounding scatters.
ONE_STEP, FINAL_ROUNDING = 12, 0.25


def _sum_of_all(values: Array) -> float:
    """On many values `einsum` is twice as fast as `sum`, which adds in pairs."""
    return float(np.einsum("i->", values.ravel(order="K")) if values.size > 10_000 else values.sum())


def as_rows(values: Array) -> Array:
    """Rows lie along the last axis that is longer than 1."""
    return values.reshape(-1, next((size for size in values.shape[::-1] if size > 1), 1))


class PrimitiveErrors:
    """The errors of one sum or function, beyond its final rounding and in units of its noise."""

    def __init__(self) -> None:
        self.count = self._independent = 0
        self._squares = self._signed = 0.0

    @property
    def limits(self) -> tuple[float, float]:
        """For one element each is the peak. A statistic of many scatters by the root of their number."""
        count = max(self._independent or self.count, 1)
        rms, mean = (
            limit + scatter / math.sqrt(count) + (PEAK_NOISE - limit - scatter) / count
            for limit, scatter in ((RMS_NOISE, RMS_SCATTER), (MEAN_NOISE, MEAN_SCATTER))
        )
        return rms, mean

    @property
    def shares(self) -> dict[str, float]:
        rms_limit, mean_limit = self.limits
        rms, mean = math.sqrt(self._squares / self.count), abs(self._signed) / self.count
        return {"rms error": rms / rms_limit, "bias": mean / mean_limit}

    def absorb(self, other: Self) -> None:
        """Adds up what quick passes over other tiles found."""
        for name, amount in vars(other).items():
            vars(self)[name] += amount

    def add(self, errors: Array, value: Array, count: int) -> bool:
        """`errors` may be overwritten. False if they are too large to add up."""
        flat = errors.ravel(order="K")
        if not math.isfinite(squares := float(np.dot(flat, flat))):
            return False
        self.count += count
        self._squares += squares
        if type(errors) is np.ndarray and value.itemsize <= 8 and errors.dtype == value.dtype and errors.ndim:
            # Flipping sign bits is several times quicker than multiplying by signs.
            bits = errors.view(f"u{value.itemsize}")
            bits ^= value.view(bits.dtype) & bits.dtype.type(1 << (8 * value.itemsize - 1))
        else:
            errors = np.where(value < 0, -errors, errors)
        self._signed += _sum_of_all(errors)
        if arithmetic().thorough:
            # Equal sums, as of constant data, err alike and so count as one.
            fractions = np.frexp(value.ravel()[:: max(value.size >> 14, 1)])[0].astype(FLOAT32)
            self._independent = max(self._independent, len(np.unique(np.abs(fractions))))
        return True


class QuickNoiseErrors(PrimitiveErrors):
    """A formula's, in units of its quick noise. With no reruns to say how they are correlated, any bias is suspect."""

    def __init__(self) -> None:
        super().__init__()
        self._sizes = self._offset = 0.0

    def add_with_sizes(self, errors: Array, value: Array, sizes: Array, count: int) -> bool:
        """`sizes` are those of the values, in roundings of the registers over the noise."""
        self._sizes += _sum_of_all(sizes) * count / errors.size
        self._offset += _sum_of_all(errors)
        return self.add(errors, value, count)

    @property
    def shares(self) -> dict[str, float]:
        return super().shares | {"offset": abs(self._offset) / self.count / self.limits[1]}

    @property
    def limits(self) -> tuple[float, float]:
        by_chance = 2 * (BIAS_DEVIATIONS - 1) * math.sqrt(self._squares)
        return super().limits[0], (by_chance + 2 * FOLDING_GAIN * self._sizes + 1e-300) / self.count


class FormulaErrors:
    """A kernel's errors beside those of a formula's reruns, each rounded as the kernel's output is.

    The reruns' own statistics give the limits, so correlated errors need no theory. Biases are measured from the
    correctly rounded result: along the values (a gain), regardless of them (an offset), and along each row.
    """

    def __init__(self, dtype: DType) -> None:
        self._dtype = dtype
        self.count = self._rows = self._noisy = 0
        self._gain_squares = self._largest_row = self._unit = 0.0
        # Each has a column for the correctly rounded result, one for the kernel, and one for each rerun.
        self._sums: Any = 0.0
        self._worst_row: Any = 0.0

    @property
    def _stored_in(self) -> DType:
        through = arithmetic().passed_through
        return self._dtype if through is None else coarsest(self._dtype, through)

    def weights(self, want: Expected, deviation: Any, counted: Any) -> Array:
        """One over each element's scale of error."""
        steady = (want.bound + (0 if want.span is None else want.span[1])) / 3
        weights = 1 / np.sqrt(deviation * deviation + steady * steady + ulp(want.value, self._stored_in) ** 2 / 12)
        return np.where(counted & np.isfinite(weights), weights, 0)

    def add(self, got: Array, value: Array, weights: Array, noisy: list[Array], real: list[Array]) -> None:
        if not got.size:
            return
        along = as_rows(np.where(weights > 0, value * weights, 0))
        row_squares = np.vecdot(along, along)
        per_row = np.where(row_squares > 0, 1 / row_squares, 0)

        def errors_of(output: Array) -> Array:
            errors = as_rows((output - value) * weights)
            return errors if np.isfinite(errors.sum()) else np.where(np.isfinite(errors), errors, 0)

        def measures(errors: Array) -> Array:
            apart = errors - least
            gains = np.vecdot(apart, along)
            rows = gains * gains * per_row
            squares, distance = (np.vecdot(each, each).sum() for each in (errors, apart))
            return np.stack([squares, rows.sum(), distance, gains.sum(), apart.sum(), rows.max()])

        least = errors_of(round_to(value, self._stored_in))
        reruns = (measures(errors_of(round_to(values, self._stored_in))) for values in (*noisy, *real))
        table = np.array(np.stack([measures(least), measures(errors_of(got)), *reruns], 1).tolist(), float)
        self._sums, self._worst_row = self._sums + table[:-1], np.maximum(self._worst_row, table[-1])
        self.count += int(np.count_nonzero(weights))
        self._rows += int(np.count_nonzero(row_squares))
        self._gain_squares += float(row_squares.sum())
        self._largest_row = max(self._largest_row, float(row_squares.max()))
        self._noisy, self._unit = len(noisy), arithmetic().unit

    def absorb(self, other: Self) -> None:
        self._sums, self._worst_row = self._sums + other._sums, np.maximum(self._worst_row, other._worst_row)
        self.count, self._rows = self.count + other.count, self._rows + other._rows
        self._gain_squares += other._gain_squares
        self._largest_row = max(self._largest_row, other._largest_row)
        self._noisy, self._unit = max(self._noisy, other._noisy), max(self._unit, other._unit)

    @property
    def _rms(self) -> Array:
        """Apart from each row's gain, which has its own limit and would otherwise make room for noise."""
        return np.sqrt(np.maximum(self._sums[0] - self._sums[1], 0) / self.count)

    @property
    def rms_limit(self) -> float:
        return RERUN_RMS * float(np.delete(self._rms, 1).max()) + RERUN_SCATTER / math.sqrt(self.count)

    @property
    def bias_limits(self) -> Array:
        """On the sums that measure the gain and the offset."""
        noisy, real = np.split(self._sums[3:, 2:], [self._noisy], 1)
        lean = np.abs([noisy.mean(1), *real.T]).max(0)
        # Beside the reruns' own lean, constants may be folded, and any one element may be a step off.
        norms = np.sqrt([self._gain_squares, self.count])
        lean += norms * (FOLDING_GAIN * self._unit * norms[0] + math.sqrt(ONE_STEP / self.count))
        # A kernel that rounds less than the reruns has less chance of a bias.
        own, theirs = self._sums[2, 1], self._sums[2, 2 : 2 + self._noisy].mean()
        deviation = noisy.std(1, ddof=1) * (math.sqrt(own / theirs) if own < theirs else 1)
        # However alike the reruns came out, independent differences scatter this much.
        least = norms * math.sqrt(min(own / self.count, FINAL_ROUNDING))
        return lean + BIAS_DEVIATIONS * np.maximum(deviation, least)

    @property
    @np.errstate(all="ignore")
    def shares(self) -> dict[str, float]:
        least, rms = self._rms[:2]
        gain, offset = np.abs(self._sums[3:, 1]) / np.maximum(self.bias_limits, 1e-300)
        rows, folded = max(self._rows, 1), FOLDING_GAIN * self._unit
        together, alone = np.sqrt(self._sums[1] / rows), np.sqrt(self._worst_row)
        # The largest of the reruns has the scatter of many rows in it already. One step off in one row is independent.
        usual = (RERUN_RMS + RERUN_SCATTER / (2 * rows)) * together[2:].max()
        usual = math.hypot(usual, math.sqrt(ONE_STEP / rows)) + folded * math.sqrt(self._gain_squares / rows)
        worst = (RERUN_RMS + RERUN_SCATTER / math.sqrt(4 * rows)) * alone[2:].max() + math.sqrt(ONE_STEP)
        worst += folded * math.sqrt(self._largest_row)
        return {
            "rms error": max(float((rms - least) / (self.rms_limit - least)), 0.0),
            "bias": float(max(gain, offset)),
            "rows' gain": float(max(together[1] / usual, alone[1] / worst)),
        }
