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
        # For the correctly rounded result, the kernel and each rerun: the sum of squares, the gain and the offset.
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

        def sums(output: Array) -> Array:
            errors = ((output - value) * weights).ravel()
            if not np.isfinite(squares := np.dot(errors, errors)):
                errors = np.where(np.isfinite(errors), errors, 0)
                squares = np.dot(errors, errors)
            return np.stack([squares, np.dot(errors, along), errors.sum()])

        rounded = [sums(round_to(values, self._stored_in)) for values in (value, *noisy, *real)]
        self._sums = self._sums + np.array(np.stack([rounded[0], sums(got), *rounded[1:]]).tolist(), float)
        self._count += int(np.count_nonzero(weights))
        self._gain_squares += float(np.dot(along, along))
        self._noisy, self._unit = len(noisy), arithmetic().unit

    @property
    def limits(self) -> Array:
        """On the rms, and on how far the sums for the gain and the offset lie from the correctly rounded result's."""
        biases = self._sums[2:, 1:] - self._sums[0, 1:]
        noisy = biases[: self._noisy]
        lean = np.abs([noisy.mean(0), *biases[self._noisy :]]).max(0)
        # No less than independent final roundings would scatter, however alike the reruns came out.
        deviation = np.maximum(noisy.std(0, ddof=1), np.sqrt([self._gain_squares, self._count]) / 2)
        bias = RERUN_LEAN * lean + BIAS_DEVIATIONS * deviation + (FOLDING_GAIN * self._unit * self._gain_squares, 0)
        rms = RERUN_RMS * math.sqrt(np.delete(self._sums[:, 0], 1).max()) + RERUN_SCATTER
        return np.array([rms / math.sqrt(self._count), *bias])

    @property
    def shares(self) -> tuple[float, float]:
        if not self._count:
            return 0.0, 0.0
        limits, (least, rms) = self.limits, np.sqrt(self._sums[:2, 0] / self._count)
        bias = np.abs(self._sums[1, 1:] - self._sums[0, 1:]) / np.maximum(limits[1:], 1e-300)
        return max(float((rms - least) / (limits[0] - least)), 0.0), float(bias.max())
