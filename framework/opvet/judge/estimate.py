"""Counts the wrong elements of a large output whose tiles all fail alike, without their full allowance."""

import numpy as np

from opvet.judge.tally import Comparison
from opvet.numerics.expected import Expected
from opvet.numerics.formats import FLOAT64, Array, as_type
from opvet.numerics.tiles import Box

# Two counts are alike if the smaller is this share of the larger.
_MOST = 0.9
# Elements near their limit are misjudged both ways. There may be so many for each that is wrong.
_MOST_MISSED = 0.3
_LEADING_BITS = 13  # of a float64: its sign, its exponent and one more


class Estimator:
    """Gives each element the allowance that a value of its size had in the tiles that were judged in full."""

    def __init__(self, output: Array) -> None:
        self._columns = np.zeros(output.shape[-1:], bool)  # that are known to have wrong elements
        self._allowed = np.full(1 << _LEADING_BITS, np.inf)
        self._wrong_share = 0.0
        self.is_ready = False  # whether the last two such tiles failed, and it would have been right about the second

    def learn(self, box: Box, got: Array, comparison: Comparison) -> None:
        is_wrong = comparison.share > 1
        count = int(np.count_nonzero(is_wrong)) if is_wrong.ndim else 0
        missed = np.count_nonzero(is_wrong != (self._compared(got, comparison.expected).share > 1)) if count else 0
        self.is_ready = self._wrong_share > 0 and int(missed) < _MOST_MISSED * count
        self._wrong_share = count and count / is_wrong.size
        if count:
            self._allowed[_leading_bits(comparison.expected)] = comparison.allowed
            self._known(box, is_wrong)[...] |= _by_column(is_wrong)

    def estimated(self, box: Box, got: Array, want: Expected) -> Comparison | None:
        """From a tile with no allowance. None unless it is as wrong as the last, and in no new column."""
        if want.others or want.free is not None or not got.size:
            return None
        is_wrong = (comparison := self._compared(got, want.value)).share > 1
        is_alike = _MOST < np.count_nonzero(is_wrong) / is_wrong.size / self._wrong_share < 1 / _MOST
        is_known = self._wrong_share > _MOST or not (_by_column(is_wrong) & ~self._known(box, is_wrong)).any()
        return comparison if is_alike and is_known else None

    def _compared(self, got: Array, value: Array) -> Comparison:
        value = value if value.itemsize >= 8 else as_type(value, FLOAT64)
        allowed = self._allowed[_leading_bits(value)]
        share = np.abs(as_type(got, value.dtype) - value) / allowed
        return Comparison(np.where(np.isfinite(value) & ~np.isfinite(got), np.inf, share), value, allowed)

    def _known(self, box: Box, tile: Array) -> Array:
        return self._columns[box[-1] if len(box) == tile.ndim else slice(None)]


def _leading_bits(values: Array) -> Array:
    return values.astype(FLOAT64, copy=False).view(np.int64) >> (64 - _LEADING_BITS)


def _by_column(is_wrong: Array) -> Array:
    return np.asarray(is_wrong.any(tuple(range(is_wrong.ndim - 1))))
