"""Says how an output is wrong, without saying why."""

import numpy as np

from opvet.core.result import Mismatch
from opvet.judge.tally import Tally
from opvet.numerics.formats import DType, is_float

# The cells of an error map.
MAP_ROWS, MAP_COLUMNS = 8, 32


def what_is_wrong(mismatch: Mismatch, tally: Tally, size: int, *, is_estimated: bool = False) -> str:
    if is_estimated:
        summary = f"about {min(float(f'{mismatch.wrong:.3g}'), size):,.0f} of {size:,} elements are wrong"
    elif mismatch.wrong:
        summary = f"{mismatch.wrong:,} of {size:,} elements {'is' if mismatch.wrong == 1 else 'are'} wrong"
    elif tally.norm_share > 1:
        limit = tally.tolerance.limit
        summary = f"the error's norm is {tally.relative_norm:.3g} of the expected one, allowed {limit:g}"
    else:
        name, share = max(tally.shares.items(), key=lambda pair: pair[1])
        summary = f"none of {size:,} elements is wrong alone, but their {name} is {share:.3g}× the limit"
    got, expected = (_number(value, tally.dtype) for value in (mismatch.got, mismatch.expected))
    has_room = np.isfinite(mismatch.allowed) and np.isfinite(mismatch.expected)
    allowed = f", allowed ±{mismatch.allowed:.3g}" if has_room else ""
    return f"{mismatch.output}: {summary}. Worst at {list(mismatch.worst)}: got {got}, expected {expected}{allowed}."


def _number(value: float, dtype: DType) -> str:
    """With enough digits to tell neighbours in `dtype` apart."""
    return f"{value:.{min(max(2 * dtype.itemsize + 1, 7), 17)}g}" if is_float(dtype) else str(value)
