"""Room for a convolution that works through an FFT, whose errors leak into quiet outputs."""

import numpy as np

from opvet.numerics.expected import PEAK_NOISE, Expected
from opvet.numerics.formats import Array, DType, float_format

# A kernel gets room for a leak up to this multiple of what the quietest tenth of its errors show of one.
_LEAK_SHOWN = 30
# The errors of an FFT agree in sign by no more than this share.
_LEAK_LEAN = 0.25


def with_leak(got: Array, want: Expected, dtype: DType) -> Expected:
    """An FFT leaves no output untouched. So a kernel gets room for one only as far as all of its errors show it."""
    if want.leak is None or not (is_quiet := want.leak > want.noise).any():
        return want
    errors = got - want.value
    shown = (np.abs(errors) / want.leak)[want.leak > 0]
    # Those are noise. Errors that follow the values, or lean one way in a channel, are faults.
    signs, others = np.sign(errors) * is_quiet, (0, *range(2, got.ndim))
    for leaning, axes in ((signs * np.sign(want.value), None), (signs, others)):
        count = is_quiet.sum(axes)
        if (np.abs(np.nansum(leaning, axes)) > np.maximum(PEAK_NOISE * np.sqrt(count), _LEAK_LEAN * count)).any():
            return want
    share = _LEAK_SHOWN * np.sort(shown)[shown.size // 10]
    # A leak below the type's least number shows only here and there.
    noise = np.fmin(want.leak, np.fmax(want.leak * share, float_format(dtype).smallest_subnormal / 2))
    return want.but(noise=np.fmax(want.noise, noise))
