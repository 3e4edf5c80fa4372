"""Room for a convolution that works through an FFT, whose errors leak into quiet outputs."""

import numpy as np

from opvet.numerics.expected import PEAK_NOISE, Expected
from opvet.numerics.formats import Array, DType, float_format

# A kernel gets room for a leak up to this multiple of what the quietest tenth of its errors show of one.
_LEAK_SHOWN = 60


def with_leak(got: Array, want: Expected, dtype: DType) -> Expected:
    """An FFT leaves no output untouched. So a kernel gets room for one only as far as all of its errors show it."""
    if want.leak is None or not (is_quiet := want.leak > want.noise).any():
        return want
    # An FFT's zero frequency moves a whole image. So does a wrong bias, which must earn no room.
    errors, values = (_centred(x, is_quiet) for x in (got - want.value, want.value))
    shown = (np.abs(errors) / want.leak)[want.leak > 0]
    # The rest is noise. Errors that follow the values are faults.
    if abs(np.nansum(np.sign(errors) * np.sign(values) * is_quiet)) > PEAK_NOISE * np.sqrt(is_quiet.sum()):
        return want
    share = _LEAK_SHOWN * np.sort(shown)[shown.size // 10]
    # A leak below the type's least number shows only here and there.
    noise = np.fmin(want.leak, np.fmax(want.leak * share, float_format(dtype).smallest_subnormal / 2))
    return want.but(noise=np.fmax(want.noise, noise))


def _centred(x: Array, is_quiet: Array) -> Array:
    quiet = np.ma.masked_array(x, np.broadcast_to(~is_quiet, x.shape))
    return x - np.ma.median(quiet, tuple(range(2, x.ndim)), keepdims=True).filled(0)  # type: ignore[no-untyped-call]
