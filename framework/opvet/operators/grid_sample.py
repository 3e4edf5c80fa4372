"""GridSample: interpolation at given points."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opvet.core.data import uniform
from opvet.numerics.allowance import one_step
from opvet.numerics.expected import either, unspecified
from opvet.numerics.formats import float_format
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.tiles import TILE_ELEMENTS, boxes
from opvet.operators.base import Array, Case, Draw, Expected, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import require_shape
from opvet.operators.moves import require_rank
from opvet.operators.resampling import UNIT, filter_weights, weight_error

_CUBIC_COEFFICIENT = -0.75
_GRID_ROUNDINGS = 3  # of finding a coordinate and reflecting it
Taps = list[tuple[Array, Any]]  # along one axis: each tap's places, and its weights


def _modes(opset: int) -> tuple[str, ...]:
    return ("nearest", "linear", "cubic") if opset >= 20 else ("nearest", "bilinear", "bicubic")


def _shape(case: Case, x: Tensor, grid: Tensor) -> Shape:
    modes = _modes(case.opset)
    require(case.attrs["mode"] in modes, f"at opset {case.opset}, mode is one of {', '.join(modes)}", "attrs", "mode")
    require_rank(x, *((3,) if case.opset >= 20 else (4, 4)))
    require_rank(grid, x.ndim, x.ndim)
    require_shape(grid, (x.shape[0], *grid.shape[1:-1], x.ndim - 2))
    require(all(x.shape[2:]), "an empty image cannot be sampled", "inputs", "X")
    return (*x.shape[:2], *grid.shape[1:-1])


def _folded(case: Case, places: Array, size: int) -> Array:
    """Coordinates brought into the image, as padding_mode says."""
    if case.attrs["padding_mode"] == "reflection":
        low, span = (0, size - 1) if case.attrs["align_corners"] else (-0.5, size)
        places = low + span - np.abs((places - low) % (2 * span or 1) - span)
    return places if case.attrs["padding_mode"] == "zeros" else np.clip(places, 0, size - 1)


def _taps(case: Case, centres: Array, size: int) -> Taps:
    mode = case.attrs["mode"].removeprefix("bi")
    if mode == "cubic":
        places = [np.floor(centres) + offset for offset in (-1, 0, 1, 2)]
        weights = [filter_weights(each - centres, _CUBIC_COEFFICIENT) for each in places]
        places = [_folded(case, each, size) for each in places]
    else:
        centres = _folded(case, centres, size)
        places = [np.rint(centres)] if mode == "nearest" else [np.floor(centres), np.floor(centres) + 1]
        weights = [np.ones(1) if mode == "nearest" else filter_weights(each - centres, None) for each in places]
    # The image has been given a border of zeros.
    return [(np.clip(each, -1, size).astype(np.intp) + 1, w) for each, w in zip(places, weights, strict=True)]


def _sampled(bordered: Array, axes: Sequence[Taps]) -> Any:
    corners = (zip(*taps, strict=True) for taps in itertools.product(*axes))
    return sum(bordered[(..., *places)] * math.prod(weights) for places, weights in corners)


def _at_points(case: Case, bordered: Array, points: Array) -> Expected:
    sizes, is_aligned = case.input(0).shape[2:], case.attrs["align_corners"]
    is_open: Any = ~np.isfinite(points).all(-1)
    exact, lower, higher = [], [], []
    for size, normalised in zip(sizes, np.moveaxis(np.where(is_open[..., None], 0, points), -1, 0)[::-1], strict=True):
        centres = ((normalised + 1) * (size - is_aligned) - (not is_aligned)) / 2
        rounds = (normalised * 256 % 1 != 0) | (np.abs(centres) > 2**13)  # with fewer digits, every step is exact
        errors = _GRID_ROUNDINGS * UNIT * (np.abs(normalised) + 1) * size * rounds
        exact.append(_taps(case, centres, size))
        lower.append(_taps(case, centres - errors, size))
        higher.append(_taps(case, centres + errors, size))
    value = _sampled(bordered, exact)
    if case.attrs["mode"] == "nearest":
        others = (_sampled(bordered, axes) for axes in itertools.product(*zip(lower, higher, strict=True)))
        return unspecified(either(value, *others), is_open)
    error = weight_error(_CUBIC_COEFFICIENT if case.attrs["mode"].endswith("cubic") else None)
    magnitudes = np.abs(bordered)
    weight = _sampled(magnitudes, [[(places, np.abs(weights)) for places, weights in taps] for taps in exact])
    most = _sampled(magnitudes, [[(places, np.abs(weights) + error) for places, weights in taps] for taps in exact])
    bound = most - weight + weight * UNIT * math.prod(len(taps) + 1 for taps in exact)
    for axis in range(len(sizes)):
        moved = (_sampled(bordered, [*exact[:axis], side[axis], *exact[axis + 1 :]]) for side in (lower, higher))
        bound += np.maximum(*(np.abs(each - value) for each in moved))
    # Any product may be flushed. ONNX does not say whether a NaN or an infinity spreads through a weight of 0.
    result = Expected(value, bound + math.prod(map(len, exact)) * float_format(arithmetic().registers).smallest_normal)
    return unspecified(result, is_open | ~np.isfinite(bound))


def grid_sample(case: Case, x: Array, grid: Array) -> Tiles:
    channels = x.shape[1]
    for n in range(len(x)):
        bordered = np.pad(widen(x[n : n + 1]), [(0, 0), (0, 0), *[(1, 1)] * (x.ndim - 2)])
        for box in boxes(grid.shape[1:-1], TILE_ELEMENTS // max(channels, 1)):
            yield (slice(n, n + 1), slice(0, channels), *box), _at_points(case, bordered, widen(grid[n][box]))


def _sample(draw: Draw) -> Test:
    mode = draw.pick(_modes(draw.opset))
    rank = 3 if draw.opset >= 20 and mode != "cubic" and draw.chance(0.2) else 2
    image, points = ([draw.size(1, 33 if rank == 2 else 7) for _ in range(rank)] for _ in range(2))
    batch = draw.size(1, 2)
    padding = draw.pick(_CHOICES["padding_mode"])
    attrs = {"mode": mode, "padding_mode": padding, "align_corners": draw.integer(0, 1)}
    return {"inputs": [[batch, draw.size(1, 5), *image], [batch, *points, rank]], "attrs": attrs}


_DATA, _CHOICES = {"grid": uniform(-1.25, 1.25)}, {"padding_mode": ("zeros", "border", "reflection")}

OPERATORS = [
    Operator(
        "GridSample",
        grid_sample,
        one_step,
        shapes=_shape,
        kinds=("float",),
        data=_DATA,
        choices=_CHOICES,
        sample=_sample,
    )
]
