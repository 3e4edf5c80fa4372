"""A cheap pass for large outputs, which can only clear: is the kernel as accurate as a sound run of the reference?"""

import math
from typing import Any

import torch

from opvet.numerics.formats import FLOAT32, float_format, ulp
from opvet.numerics.statistics import BIAS_DEVIATIONS, FOLDING_GAIN
from opvet.tracing.device_array import numpy_type, on_device, tensor_of

# Enough elements for the sound run to give a steady scale. Chunks of about the second size stay in cache.
FEWEST, _CHUNK, _GPU_CHUNK = 1 << 14, 1 << 17, 1 << 24
_SHORTEST_ROW = 64
# How many times the sound run's errors the kernel's may be. Reruns allow the registers' type more freedom.
_NARROW_MULTIPLE, _WIDE_MULTIPLE = 1.25, 2.5
# What a kernel's registers may add, in their roundings: of each value, and for a 16-bit output of its row's size too.
_OWN_ROUNDINGS, _ROW_ROUNDINGS = 2, 32
# The screen holds only while it allows no more than this many roundings of a value plus its row's size.
_NARROW_MOST, _WIDE_MOST = 16, 512
_UNIT = float_format(FLOAT32).unit


def cleared(got: Any, exact: Any, sound: Any) -> float | None:
    """The share of the screen's limits that `got` takes, or None if it needs the full allowance."""
    if not got.is_floating_point() or got.itemsize == 1:
        return 0.0 if torch.equal(got.to(exact.dtype), exact) else None
    if got.itemsize == 8 or got.numel() < FEWEST:
        return None
    length = next(n for axis in range(got.ndim) if (n := math.prod(got.shape[-axis - 1 :])) >= _SHORTEST_ROW)
    step = max((_CHUNK if got.is_cpu else _GPU_CHUNK) // length, 1)
    parts = [x.reshape(-1, length).tensor_split(max(x.numel() // length // step, 1)) for x in (got, exact, sound)]
    table = torch.stack([_measured(*chunk) for chunk in zip(*parts, strict=True)]).double()
    worst = float(table[:, 0].max())
    gain, squares, own_gain, own_row_squares, size, lost, own_lost = table[:, 1:].sum(0).tolist()
    by_chance = (BIAS_DEVIATIONS - 1) * math.sqrt(max(squares, own_row_squares))
    bias = abs(gain) / (by_chance + abs(own_gain) + FOLDING_GAIN * _UNIT * size + 1e-300)
    # Small values must keep their digits as often as they do in the sound run.
    is_cleared = worst <= 1 and bias <= 1 and lost <= 2 * own_lost + 4 + 1e-5 * got.numel()
    return max(worst, bias) if is_cleared else None


def _measured(got: Any, exact: Any, sound: Any) -> Any:
    dtype, is_narrow = numpy_type(got.dtype), got.itemsize < 4
    errors = [(y - exact).float() for y in (got, sound)]
    value = exact.float()
    if not math.isfinite(errors[0].sum() + errors[1].sum()):
        rounded = exact.to(got.dtype)
        is_settled = ~rounded.isfinite() & ((got == rounded) | (got.isnan() & rounded.isnan()))
        value, *errors = (x.masked_fill(is_settled, 0) for x in (value, *errors))
    size = value.abs()
    half_step = tensor_of(ulp(on_device(size), dtype)).mul_(0.5)
    theirs, ours = (error.abs().sub_(half_step).clamp_min_(0) for error in errors)
    if not theirs.any():
        return theirs.new_zeros(8)

    # The sound run's errors, as a part that follows the row's size and a part that follows the value's.
    row = size.mean(-1, keepdim=True).clamp_min_(1e-30)
    near_row = size + row / 4
    is_small = size < row / 4
    of_row = ((ours / row).square_().mul_(is_small).sum() / is_small.sum().clamp_min(1)).sqrt()
    of_value = (ours / near_row).square_().mean().sqrt()
    scale = size * (of_value + _OWN_ROUNDINGS * _UNIT)
    scale += (row * (of_row + _ROW_ROUNDINGS * _UNIT * is_narrow)).clamp_min_(1e-37)
    lost = [(excess * 4 > size).sum() for excess in (theirs, ours)]
    theirs, ours = theirs.div_(scale), ours.div_(scale)

    multiple, most = (_NARROW_MULTIPLE, _NARROW_MOST) if is_narrow else (_WIDE_MULTIPLE, _WIDE_MOST)
    peak_limit = multiple * ours.max() + 2
    squares, own_squares = (x.square().sum() for x in (theirs, ours))
    shares = (
        theirs.max() / peak_limit,
        (squares / (multiple**2 * own_squares + theirs.numel() / 4)).sqrt(),
        theirs.max() * (of_row + of_value) / (most * float_format(dtype).unit),
    )
    sign = value.sign()
    gain, own_rows = theirs.copysign_(errors[0]).mul_(sign).sum(), ours.copysign_(errors[1]).mul_(sign).sum(-1)
    sums = gain, squares, own_rows.sum(), own_rows.square().sum(), (size / scale).sum(), *lost
    return torch.stack([torch.stack(shares).max(), *(each.float() for each in sums)])
