"""What many errors show together that none shows alone: lost precision in their rms, and a gain in their bias."""

import math
from typing import Any

import numpy as np

from opvet.numerics.expected import PEAK_NOISE, Expected
from opvet.numerics.formats import FLOAT32, Array, DType, coarsest, round_to, ulp
from opvet.numerics.precision import arithmetic

# For one primitive, in units of its noise: the limits on the rms and on the signed mean, and how each scatters.
RMS_NOISE, RMS_SCATTER = 0.75, 1.5
MEAN_NOISE, MEAN_SCATTER = 0.2, 2.5

# For a formula: the rms may be this multiple of any rerun's, and scatter by this over the root of the count.
RERUN_RMS, RERUN_SCATTER = 1.5, 4.0
# The bias may be this multiple of any real rerun's, plus this many deviations of the noisy reruns'.
RERUN_LEAN, BIAS_DEVIATIONS = 1.25, 6.0
# A kernel that folds its constants in the registers has a gain of this many roundings.
FOLDING_GAIN = 4
# In squared units of error: the most that one step of the output's type is, and the least that its rounding scatters.
ONE_STEP, FINAL_ROUNDING = 12, 0.25


class PrimitiveErrors:
    """The errors of one sum or function, beyond its final rounding and in units of its noise."""

    def __init__(self) -> None:
        self._count = self._independent = 0
        self._squares = self._signed = 0.0

    @property
    def rms(self) -> float:
        return math.sqrt(self._squares / self._count) if self._count else 0.0

    @property
    def limits(self) -> tuple[float, float]:
        """For one element each is the peak. A statistic of many scatters by the root of their number."""
        count = max(self._independent, 1)
        rms, mean = (
            limit + scatter / math.sqrt(count) + (PEAK_NOISE - limit - scatter) / count
            for limit, scatter in ((RMS_NOISE, RMS_SCATTER), (MEAN_NOISE, MEAN_SCATTER))
        )
        return rms, mean

    @property
    def shares(self) -> tuple[float, float]:
        if not self._count:
            return 0.0, 0.0
        rms_limit, mean_limit = self.limits
        return self.rms / rms_limit, abs(self._signed) / self._count / mean_limit

    def add(self, errors: Array, value: Array, count: int) -> bool:
        """`errors` may be overwritten. False if they are too large to add up."""
        flat = errors.ravel(order="K")
        if not math.isfinite(squares := float(np.dot(flat, flat))):
            return False
        self._count += count
        self._squares += squares
        if type(errors) is np.ndarray and value.itemsize <= 8 and errors.dtype == value.dtype and errors.ndim:
            # Flipping sign bits is several times quicker than multiplying by signs.
            bits = errors.view(f"u{value.itemsize}")
            bits ^= value.view(bits.dtype) & bits.dtype.type(1 << (8 * value.itemsize - 1))
        else:
            errors = np.where(value < 0, -errors, errors)
        self._signed += float(np.einsum("i->", errors.ravel(order="K")))
        if arithmetic().thorough:
            # Equal sums, as of constant data, err alike and so count as one.
            fractions = np.frexp(value.ravel()[:: max(value.size >> 14, 1)])[0].astype(FLOAT32)
            self._independent = max(self._independent, len(np.unique(np.abs(fractions))))
        else:
            self._independent = self._count
        return True


class FormulaErrors:
    """A kernel's errors beside those of a formula's reruns, each rounded as the kernel's output is.

    The reruns' own statistics give the limits, so correlated errors need no theory. The bias is measured from
    that of the correctly rounded result, both along the values (a gain) and regardless of them (an offset).
    """

    def __init__(self, dtype: DType) -> None:
        self._dtype = dtype
        self._count = self._noisy = 0
        # For the correctly rounded result, the kernel and each rerun: the sum of its squared errors; and of its
        # differences from the first, the squares, the gain and the offset.
        self._sums: Any = 0.0
        self._gain_squares = 0.0

    def weights(self, want: Expected, deviation: Any, counted: Any) -> Array:
        """One over each element's scale of error."""
        steady = (want.bound + (0 if want.span is None else want.span[1])) / 3
        weights = 1 / np.sqrt(deviation * deviation + steady * steady + ulp(want.value, self._stored_in) ** 2 / 12)
        return np.where(counted & np.isfinite(weights), weights, 0)

    @property
    def _stored_in(self) -> DType:
        through = arithmetic().passed_through
        return self._dtype if through is None else coarsest(self._dtype, through)

    def add(self, got: Array, value: Array, weights: Array, noisy: list[Array], real: list[Array]) -> None:
        along = np.where(weights > 0, value * weights, 0).ravel()

        def errors_of(output: Array) -> Array:
            errors = ((output - value) * weights).ravel()
            return errors if np.isfinite(errors.sum()) else np.where(np.isfinite(errors), errors, 0)

        least = errors_of(round_to(value, self._stored_in))

        def sums(errors: Array) -> Array:
            apart = errors - least
            return np.stack([np.dot(errors, errors), np.dot(apart, apart), np.dot(apart, along), apart.sum()])

        reruns = (sums(errors_of(round_to(values, self._stored_in))) for values in (*noisy, *real))
        self._sums = self._sums + np.array(np.stack([sums(least), sums(errors_of(got)), *reruns]).tolist(), float)
        self._count += int(np.count_nonzero(weights))
        self._gain_squares += float(np.dot(along, along))
        self._noisy, self._unit = len(noisy), arithmetic().unit

    @property
    def limits(self) -> Array:
        """On the rms, and on how far the sums for the gain and the offset lie from the correctly rounded result's."""
        noisy, real = self._sums[2 : 2 + self._noisy], self._sums[2 + self._noisy :]
        lean = np.abs([noisy.mean(0), *real]).max(0)[2:]
        # A kernel that rounds less than the reruns has less chance of a bias.
        own, theirs = self._sums[1, 1], noisy[:, 1].mean()
        deviation = noisy.std(0, ddof=1)[2:] * (math.sqrt(own / theirs) if own < theirs else 1)
        # However alike the reruns came out, independent differences scatter this much.
        each = min((own + ONE_STEP) / self._count, FINAL_ROUNDING)
        deviation = np.maximum(deviation, np.sqrt(np.array([self._gain_squares, self._count]) * each))
        bias = RERUN_LEAN * lean + BIAS_DEVIATIONS * deviation + (FOLDING_GAIN * self._unit * self._gain_squares, 0)
        rms = RERUN_RMS * math.sqrt(np.delete(self._sums[:, 0], 1).max()) + RERUN_SCATTER
        return np.array([rms / math.sqrt(self._count), *bias])

    @property
    def shares(self) -> tuple[float, float]:
        if not self._count:
            return 0.0, 0.0
        limits, (least, rms) = self.limits, np.sqrt(self._sums[:2, 0] / self._count)
        bias = np.abs(self._sums[1, 2:]) / np.maximum(limits[1:], 1e-300)
        return max(float((rms - least) / (limits[0] - least)), 0.0), float(bias.max())
