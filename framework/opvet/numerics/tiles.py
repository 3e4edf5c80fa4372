"""Splitting a reference into tiles, so that each is judged while it is in cache and memory stays small."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opvet.numerics.expected import Expected
from opvet.numerics.formats import Array, Shape
from opvet.numerics.precision import arithmetic, widen

if TYPE_CHECKING:
    from opvet.core.case import Case

Box = tuple[slice, ...]  # along an output's leading axes; () is the whole output
# Each tile is a box, or boxes by output name, and the results there, or a `partial` call that gives them.
Tiles = Iterator[tuple[Any, Any]]

TILE_ELEMENTS = 1 << 15
_SKIMMED_BYTES = 1 << 20


def tile_elements() -> int:
    """A skim does so little that Python's own time, which threads cannot share, would be most of a small tile's."""
    return _SKIMMED_BYTES // arithmetic().work.itemsize if arithmetic().skims else TILE_ELEMENTS


class Deferred(partial[Any]):
    """Prepares a tile's call only if that is made, since a pass may need few of the tiles."""

    _call: partial[Any] | None = None

    def prepared(self) -> partial[Any]:
        # Not a `cached_property`, whose lock before Python 3.12 would let only one thread widen at a time.
        if self._call is None:
            self._call = self()
        return self._call


def widened(function: Callable[..., Any], *arguments: Any) -> partial[Any]:
    return partial(function, *(widen(x) if isinstance(x, np.ndarray) else x for x in arguments))


def computed(tiles: Tiles) -> Tiles:
    """With results in place of calls, for a reference that goes on to work with them."""
    calls = ((box, tile.prepared() if isinstance(tile, Deferred) else tile) for box, tile in tiles)
    return ((box, call() if isinstance(call, partial) else call) for box, call in calls)


def boxes(shape: Shape, most: int) -> Iterator[Box]:
    """Covers `shape`, in memory order, with boxes of at most `most` elements and at least one."""
    if math.prod(shape) <= max(most, 1):
        yield tuple(slice(0, size) for size in shape)
        return
    cut = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= max(most, 1))
    pieces = -(-shape[cut] // max(1, most // math.prod(shape[cut + 1 :])))
    step = -(-shape[cut] // pieces)
    whole = tuple(slice(0, size) for size in shape[cut + 1 :])
    for outer in itertools.product(*map(range, shape[:cut])):
        single = tuple(slice(i, i + 1) for i in outer)
        for start in range(0, shape[cut], step):
            yield (*single, slice(start, min(start + step, shape[cut])), *whole)


def within(array: Array, box: Box) -> Array:
    """A view of the box, which is an array even when it has no axes."""
    index: Any = (*box, ...)
    return array[index]


def part_of(array: Array, box: Box, rank: int) -> Array:
    """The part that meets `box` of an array that broadcasts to `rank` dimensions."""
    own = box[rank - array.ndim :]
    if 1 not in array.shape:
        return within(array, own)
    return within(array, tuple(slice(None) if size == 1 else cut for size, cut in zip(array.shape, own, strict=False)))


def joined(tiles: Sequence[tuple[Box, Expected]], shape: Shape) -> Expected:
    """The tiles of one output, as a whole."""
    parts = [part for _, part in tiles]
    if len(parts) == 1:
        return parts[0]

    def join(pieces: Sequence[Any], missing: Any = 0.0) -> Any:
        if parts and all(piece is None for piece in pieces):
            return None
        pieces = [np.asarray(missing if piece is None else piece) for piece in pieces]
        whole = np.empty(shape, np.result_type(*({piece.dtype for piece in pieces} or [type(missing)])))
        for (box, _), piece in zip(tiles, pieces, strict=True):
            within(whole, box)[...] = piece
        return whole

    result = Expected(join([part.value for part in parts]))
    if not all(part.is_exact for part in parts):
        result.bound, result.noise = join([part.bound for part in parts]), join([part.noise for part in parts])
    result.leak, result.free = join([part.leak for part in parts]), join([part.free for part in parts], False)
    if any(part.span for part in parts):
        result.span = tuple(join([part.span and part.span[end] for part in parts]) for end in (0, 1))
    for index in range(max((len(part.others) for part in parts), default=0)):
        result.others += (join([(*part.others, part.value)[min(index, len(part.others))] for part in parts]),)
    if any(part.accepts for part in parts):
        result.accepts = lambda got: join([y.accepts and y.accepts(within(got, box)) for box, y in tiles], False)
    return result


class Rows(NamedTuple):
    """How a case falls into independent parts: along `axes` leading axes of its output, and of the inputs in `cut`."""

    axes: int
    cut: Sequence[int] | None = None  # their positions; None is all. They align as in broadcasting


def by_rows(rows: Callable[["Case"], Rows]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Marks a reference that takes its sizes from its arrays, so that a chain of steps may give it parts."""

    def mark(reference: Any) -> Any:
        reference.rows = rows
        return reference

    return mark


def rows_of(reference: Any, case: "Case") -> Rows:
    return reference.rows(case) if hasattr(reference, "rows") else Rows(0)


def tiled(
    free_axes: Callable[["Case"], int], split: Sequence[int] | None = None
) -> Callable[[Callable[..., Any]], Callable[..., Tiles]]:
    """Runs a reference piecewise along its outputs' first `free_axes(case)` axes, which must not interact.

    The inputs at the positions in `split`, or all, are cut with them, aligned as in broadcasting. The
    reference must take sizes from its arrays, not from the case.
    """

    def decorate(reference: Callable[..., Any]) -> Callable[..., Tiles]:
        @by_rows(lambda case: Rows(free_axes(case), split))
        @wraps(reference)
        def by_tiles(case: "Case", *inputs: Array | None) -> Tiles:
            cut = {i: x for i, x in enumerate(inputs) if x is not None and (split is None or i in split)}
            whole = [x if x is None or i in cut else widen(x) for i, x in enumerate(inputs)]
            rank = max(x.ndim for x in cut.values())

            def call_on(box: Box) -> partial[Any]:
                parts = (widen(part_of(cut[i], box, rank)) if i in cut else x for i, x in enumerate(whole))
                return partial(reference, case, *parts)

            leading = case.outputs[0].shape[: free_axes(case)]
            elements = max(case.outputs[0].size, *(x.size for x in cut.values()), 1)
            for box in boxes(leading, tile_elements() * math.prod(leading) // elements):
                yield box, Deferred(call_on, box)

        return by_tiles

    return decorate


elementwise = tiled(lambda case: case.outputs[0].ndim)
