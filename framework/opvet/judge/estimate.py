"""Counts the wrong elements of a large output whose tiles all fail alike, without their full allowance."""

from typing import Any

import numpy as np

from opvet.judge.tally import Comparison
from opvet.numerics.expected import Expected
from opvet.numerics.formats import Array, ulp
from opvet.numerics.tiles import Box

# So many tiles must first have failed in full, most of their wrong elements by this multiple of the allowance.
_FAILED_TILES, _PLAINLY = 2, 3
_MOST = 0.9
# In place of the allowance stands this multiple of a quick pass's room and of the errors in two reruns.
_REACH = 12


class Estimator:
    def __init__(self, output: Array) -> None:
        self._columns = np.zeros(output.shape[-1:], bool)  # that are known to have wrong elements
        self._failed, self._wrong_share = 0, 0.0

    @property
    def is_ready(self) -> bool:
        return self._failed >= _FAILED_TILES

    def learn(self, box: Box, comparison: Comparison) -> None:
        """From a tile that was judged in full."""
        is_wrong = comparison.share > 1
        count = np.count_nonzero(is_wrong)
        is_plain = is_wrong.ndim and np.count_nonzero(comparison.share > _PLAINLY) > _MOST * count
        self._failed = self._failed + 1 if is_plain else 0
        if is_plain:
            self._wrong_share = count / is_wrong.size
            self._known(box, is_wrong)[...] |= _by_column(is_wrong)

    def estimated(self, box: Box, got: Array, want: Expected) -> Comparison | None:
        """From a quick pass's tile. None unless it is as wrong as the last, and in no new column."""
        value = want.value
        if value.dtype.kind != "f" or want.others or want.free is not None:
            return None
        strayed: Any = 0.0
        for values in want.samples.of("noise", 2) if want.samples else ():
            strayed = np.maximum(strayed, np.abs(values - value))
        allowed = _REACH * (want.worst + strayed) + ulp(value, got.dtype)
        share = np.abs(got.astype(value.dtype) - value) / allowed
        is_wrong = (share := np.where(np.isnan(share) & np.isfinite(value), np.inf, share)) > 1
        is_alike = _MOST < np.count_nonzero(is_wrong) / is_wrong.size / self._wrong_share < 1 / _MOST
        is_known = self._wrong_share > _MOST or not (_by_column(is_wrong) & ~self._known(box, is_wrong)).any()
        return Comparison(share, value, allowed) if is_alike and is_known else None

    def _known(self, box: Box, tile: Array) -> Array:
        return self._columns[box[-1] if len(box) == tile.ndim else slice(None)]


def _by_column(is_wrong: Array) -> Array:
    return np.asarray(is_wrong.any(tuple(range(is_wrong.ndim - 1))))
