"""Counts the wrong elements of a large output that has failed all over, without its full allowance."""

from typing import Any

import numpy as np

from opvet.judge.tally import Comparison
from opvet.numerics.expected import Expected
from opvet.numerics.formats import Array, ulp

# A tile is wrong all over from this share of its elements on.
_ALL_OVER = 0.9
# In place of the allowance stands this multiple of a quick pass's room and of the errors in two reruns.
_REACH = 12


def is_wrong_all_over(comparison: Comparison) -> bool:
    return bool(np.count_nonzero(comparison.share > 1) > _ALL_OVER * comparison.share.size)


def estimated(got: Array, want: Expected) -> Comparison | None:
    """From a quick pass's tile. None unless that too is plainly wrong all over."""
    value = want.value
    if value.dtype.kind != "f" or want.others or want.free is not None:
        return None
    strayed: Any = 0.0
    for values in want.samples.of("noise", 2) if want.samples else ():
        strayed = np.maximum(strayed, np.abs(values - value))
    allowed = _REACH * (want.worst + strayed) + ulp(value, got.dtype)
    share = np.abs(got.astype(value.dtype) - value) / allowed
    comparison = Comparison(np.where(np.isnan(share) & np.isfinite(value), np.inf, share), value, allowed)
    return comparison if is_wrong_all_over(comparison) else None
