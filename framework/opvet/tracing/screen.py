"""A cheap pass that can only clear: is the kernel as accurate as a sound run of the reference?"""

import math
from typing import Any, NamedTuple

import torch

from opvet.numerics.formats import FLOAT32, float_format, ulp
from opvet.numerics.statistics import BIAS_DEVIATIONS, FOLDING_GAIN
from opvet.tracing.device_array import numpy_type, on_device, scaled_for, tensor_of

# On a CPU, chunks of this many elements stay in cache.
_CHUNK = 1 << 17
_SHORTEST_ROW = 64
# How many times the sound run's errors the kernel's may be. Reruns allow the registers' type more freedom.
_NARROW_MULTIPLE, _WIDE_MULTIPLE = 1.25, 2.5
# What a kernel's registers may add, in their roundings: of each value, and for a 16-bit output of its row's size too.
_OWN_ROUNDINGS, _ROW_ROUNDINGS = 2, 32
# The screen holds only while it allows no more than this many roundings of a value plus its row's size.
_NARROW_MOST, _WIDE_MOST = 16, 512
_UNIT = float_format(FLOAT32).unit


class _Measures(NamedTuple):
    """Of the errors in one chunk, beyond the final rounding and in units of their scale. `own` is the sound run's."""

    peak: Any
    own_peak: Any
    rms_share: Any
    roundings: Any  # the peak, in roundings of the output's type
    gain: Any
    own_gain: Any
    squares: Any
    own_row_squares: Any
    size: Any
    lost: Any  # how many values have no right digit
    own_lost: Any


def cleared(got: Any, exact: Any, sound: Any, operand_bits: int | None = None) -> float | None:
    """The share of the screen's limits that `got` takes, or None if it needs the full allowance.

    `operand_bits` is what the sound run's products kept of their operands, if they were cut short.
    """
    if not got.is_floating_point() or got.itemsize == 1:
        return 0.0 if torch.equal(got.to(exact.dtype), exact) else None
    if got.itemsize == 8:
        return None
    tails = (math.prod(got.shape[-axis - 1 :]) for axis in range(got.ndim))
    length = next((n for n in tails if n >= _SHORTEST_ROW), got.numel())
    count = max(got.numel() // max(scaled_for(got, _CHUNK), length), 1)
    chunks = zip(*(x.reshape(-1, length).tensor_split(count) for x in (got, exact, sound)), strict=True)
    unit = max(float_format(numpy_type(got.dtype)).unit, 2.0 ** -(operand_bits or math.inf))
    multiple, cap = (_NARROW_MULTIPLE, _NARROW_MOST) if unit > _UNIT else (_WIDE_MULTIPLE, _WIDE_MOST)
    table = torch.stack([_measured(a, b, c, unit, multiple) for a, b, c in chunks]).double()
    most, total = _Measures(*table.amax(0).tolist()), _Measures(*table.sum(0).tolist())
    if not most.own_peak:
        # The reference may be a copy or a single addition, which leave a kernel no freedom.
        return None if most.peak else 0.0

    if operand_bits:
        # Truncation shrinks the values by a known amount, which is no room to err the other way.
        bias = abs(total.gain - total.own_gain) / ((BIAS_DEVIATIONS - 1) * math.sqrt(total.squares) + _UNIT)
    else:
        by_chance = (BIAS_DEVIATIONS - 1) * math.sqrt(max(total.squares, total.own_row_squares))
        bias = abs(total.gain) / (by_chance + abs(total.own_gain) + FOLDING_GAIN * _UNIT * total.size)
    shares = most.peak / (multiple * most.own_peak + 2), most.rms_share, most.roundings / cap, bias
    # Small values must keep their digits as often as they do in the sound run.
    keeps_digits = total.lost <= 2 * total.own_lost + 1e-5 * got.numel()
    return max(shares) if keeps_digits and all(share <= 1 for share in shares) else None


def _measured(got: Any, exact: Any, sound: Any, unit: float, multiple: float) -> Any:
    dtype, is_narrow = numpy_type(got.dtype), unit > _UNIT
    errors = [(y - exact).float() for y in (got, sound)]
    value = exact.float()
    if not math.isfinite(errors[0].sum() + errors[1].sum()):
        rounded = exact.to(got.dtype)
        is_settled = ~rounded.isfinite() & ((got == rounded) | (got.isnan() & rounded.isnan()))
        value, *errors = (x.masked_fill(is_settled, 0) for x in (value, *errors))
    size = value.abs()
    half_step = tensor_of(ulp(on_device(size), dtype)).mul_(0.5)
    theirs, ours = (error.abs().sub_(half_step).clamp_min_(0) for error in errors)

    # A row whose terms cancel errs as a larger one does, and counts as that, up to the size of the largest.
    row, row_error = size.mean(-1, keepdim=True).clamp_min_(1e-30), ours.mean(-1, keepdim=True)
    usual = (row_error / row).median().clamp_min(unit / 4)
    row = row.maximum((row_error / usual).minimum(row.max()))
    # The sound run's errors, as a part that follows the row's size and a part that follows the value's.
    is_small = size < row / 4
    of_row = ((ours / row).square_().mul_(is_small).sum() / is_small.sum().clamp_min(1)).sqrt()
    of_value = (ours / (size + row / 4)).square_().mean().sqrt()
    scale = size * (of_value + _OWN_ROUNDINGS * _UNIT)
    scale += (row * (of_row + _ROW_ROUNDINGS * _UNIT * is_narrow)).clamp_min_(1e-37)
    lost, own_lost = ((excess * 4 > size).sum() for excess in (theirs, ours))
    theirs, ours = theirs.div_(scale), ours.div_(scale)

    peak, own_peak, squares = theirs.max(), ours.max(), theirs.square().sum()
    allowed = multiple**2 * ours.square().sum() + theirs.numel() / 4
    sign = value.sign()
    own_rows = ours.copysign_(errors[1]).mul_(sign).sum(-1)
    measures = _Measures(
        peak,
        own_peak,
        (squares / allowed).sqrt(),
        peak * (of_row + of_value) / unit,
        theirs.copysign_(errors[0]).mul_(sign).sum(),
        own_rows.sum(),
        squares,
        own_rows.square().sum(),
        (size / scale).sum(),
        lost,
        own_lost,
    )
    return torch.stack([each.float() for each in measures])
