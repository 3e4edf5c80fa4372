"""Data that depends on an element's place, as masks, outlier channels and sorted rows do."""

import math
from collections.abc import Iterator

import numpy as np

from opvet.core.data import Data
from opvet.numerics.formats import FLOAT64, Array, Shape, convert, value_range
from opvet.numerics.tiles import TILE_ELEMENTS, boxes, within

_CHANNELS_PER_OUTLIER = 64
_PATCH = 1 << 18
_FIRST_PATCHED_POWER = 24  # float32 counts no further


def patches(size: int) -> Iterator[slice]:
    """The ends of a huge tensor, and the places where a narrow count of its elements or bytes would wrap."""
    marks = (0, *(1 << power for power in range(_FIRST_PATCHED_POWER, size.bit_length())), size)
    return (slice(max(mark - _PATCH, 0), min(mark + _PATCH, size)) for mark in marks)


def give_structure(array: Array, data: Data, special: Array, generator: np.random.Generator) -> None:
    """Changes a row-major array in place."""
    if not array.size:
        return
    rows = array.reshape(-1, array.shape[-1] if array.ndim else 1)
    if data.outliers != 1:
        _enlarge_channels(rows, data.outliers, generator)
    if data.order is not None:
        for box in boxes(rows.shape[:1], TILE_ELEMENTS // rows.shape[1]):
            part = within(rows, box)
            # numpy does not order NaN in the types of ml_dtypes.
            ranks = np.argsort(part if part.itemsize > 2 else part.astype(FLOAT64))
            part[...] = np.take_along_axis(part, ranks if data.order == "ascending" else ranks[:, ::-1], 1)
    if data.special and data.special_at != "random":
        places = _special_places(array.shape, data, generator)
        values = convert(np.resize(generator.permutation(special), len(rows)), array.dtype)
        np.copyto(rows, values[:, None], where=places)


def _enlarge_channels(rows: Array, factor: float, generator: np.random.Generator) -> None:
    width = rows.shape[1]
    channels = generator.permutation(width)[: math.ceil(width / _CHANNELS_PER_OUTLIER)]
    values = rows[:, channels].astype(FLOAT64)
    enlarged = np.clip(values * factor, *(np.nextafter(end, 0) for end in map(float, value_range(rows.dtype))))
    rows[:, channels] = convert(np.where(np.isfinite(values), enlarged, values), rows.dtype)


def _special_places(shape: Shape, data: Data, generator: np.random.Generator) -> Array:
    """A mask over the rows."""
    width, count = shape[-1] if shape else 1, math.prod(shape[:-1])
    columns = np.arange(width)
    if data.special_at == "rows":
        return generator.permutation(count)[:, None] < math.ceil(count * data.special_share)
    if data.special_at == "future":
        queries = shape[-2] if len(shape) > 1 else 1
        return columns > np.arange(count)[:, None] % queries + width - queries
    # Runs of every length up to the share, of which one has the full length.
    lengths = -(-(generator.permutation(count)[:, None] + 1) * math.ceil(data.special_share * width) // count)
    return columns < lengths if data.special_at == "start" else columns >= width - lengths
