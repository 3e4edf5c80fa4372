"""Reductions along rows, which may be too long to hold in float64.

A formula reduces with the `row_` functions, always in the same order. It can then be run on one stretch of a long row,
where each of them answers for the whole row. That answer is found once, by running the formula on every stretch.
"""

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import cache, partial, reduce, wraps
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opvet.numerics.drift import repetition, unevenness
from opvet.numerics.expected import Expected
from opvet.numerics.formats import FLOAT64, Array, Shape, finite_sizes, float_format
from opvet.numerics.precision import arithmetic, computing_with, widen
from opvet.numerics.rerun import PLAIN, evaluating
from opvet.numerics.sums import Epilogue, Terms, accumulated, integer_sum, total
from opvet.numerics.threads import in_threads
from opvet.numerics.tiles import TILE_ELEMENTS, Box, Deferred, Rows, Tiles, boxes, by_rows, part_of, tile_elements
from opvet.numerics.traced import Traced, plain, primitive, traced

if TYPE_CHECKING:
    from opvet.core.case import Case

Axes = tuple[int, ...]
_Over = Callable[..., list[Any]]  # applies a function to a reduction's operand on every stretch, or on given ones

LONGEST_WHOLE = 1 << 18
# Reruns do not reach the terms of a long row's sum, so each that is computed may be off by so many roundings.
_TERM_ROUNDINGS = 3
# Stretches that are only reduced are up to so many times the usual, if that leaves so many partial sums to look at.
_LONGER, _PARTIAL_SUMS = 8, 16
_SAMPLED_STRETCHES = 16  # tell how alike the terms of a very long row are


def lane_boxes(shape: Shape, axes: Axes) -> Iterator[Box]:
    """Boxes that are whole along `axes`."""
    length = max(math.prod(shape[axis] for axis in axes), 1)
    # Reducing a leading axis streams whole rows, which wants wider tiles.
    least = 1 if len(shape) - 1 in axes else 64 if length > LONGEST_WHOLE else min(64, LONGEST_WHOLE // length)
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    for box in boxes(kept, max(tile_elements() // length, least)):
        yield tuple(slice(0, shape[axis]) if axis in axes else cut for axis, cut in enumerate(box))


def stretches(lane: Box, axes: Axes, longer: int = 1) -> Iterator[Box]:
    """Parts of a box from `lane_boxes`, cut along `axes` in memory order."""
    sizes = [cut.stop - cut.start for cut in lane]
    rows = math.prod(size for axis, size in enumerate(sizes) if axis not in axes)
    along = tuple(size if axis in axes else 1 for axis, size in enumerate(sizes))
    parts = boxes(along, longer * TILE_ELEMENTS // max(rows, 1))
    return (tuple(box[axis] if axis in axes else cut for axis, cut in enumerate(lane)) for box in parts)


def is_long(x: Array, axes: Axes) -> bool:
    return math.prod(x.shape[axis] for axis in axes) > LONGEST_WHOLE and x.size > 0


def row_tiles(
    formula: Callable[..., Any], axes: Axes, *arrays: Any, reduces: bool = False, whole: bool = False
) -> Tiles:
    """Calls of `formula` on parts of the arrays, which broadcast to the first, each with its box of the first.

    One that `reduces` gives the same on every stretch of a row, so it is called on one. `whole` keeps rows whole.
    """
    x = arrays[0]

    def parts(box: Box) -> list[Array | None]:
        return [None if each is None else widen(plain(part_of(each, box, x.ndim))) for each in arrays]

    def call_on(function: Callable[..., Any], box: Box) -> partial[Any]:
        return partial(function, *parts(box))

    is_whole = whole or not is_long(x, axes)
    for lane in lane_boxes(x.shape, axes):
        if is_whole:
            yield lane, Deferred(call_on, formula, lane)
            continue
        rows = _LongRows(formula, parts, lane, axes)
        for box in itertools.islice(stretches(lane, axes), 1 if reduces else None):
            yield box, Deferred(call_on, rows.run, box)


def along_rows(axes_of: Callable[["Case"], Sequence[int]]) -> Callable[[Callable[..., Any]], Callable[..., Tiles]]:
    """Tiles a reference whose output has its first input's shape. Further outputs have one value for each row."""

    def decorate(reference: Callable[..., Any]) -> Callable[..., Tiles]:
        @by_rows(lambda case: Rows(min(axes_of(case), default=0)))
        @wraps(reference)
        def by_tiles(case: "Case", *inputs: Array | None) -> Tiles:
            axes, has_more = tuple(axes_of(case)), len(case.outputs) > 1
            for box, call in row_tiles(partial(reference, case), axes, *inputs, whole=has_more):
                yield box[: min(axes)] if has_more else box, call

        return by_tiles

    return decorate


class _Reached(Exception):
    """Stops a formula at a reduction, and carries its operand."""


class _LongRows:
    def __init__(self, formula: Callable[..., Any], parts: Callable[[Box], list[Any]], lane: Box, axes: Axes) -> None:
        self._formula, self._parts, self._lane, self.axes = formula, parts, lane, axes
        self.length = math.prod(lane[axis].stop for axis in axes)
        self._answers: dict[int, Any] = {}
        self._lock = threading.RLock()

    def run(self, *arrays: Array | None, stop: int = -1) -> Any:
        token = _running.set(_Run(self, stop, itertools.count()))
        try:
            return self._formula(*arrays)
        finally:
            _running.reset(token)

    def answer(self, number: int, find: Callable[[_Over], Any]) -> Any:
        if number not in self._answers:
            with self._lock:
                if number not in self._answers:
                    self._answers[number] = find(partial(self._over, number))
        return self._answers[number]

    def _over(self, number: int, function: Callable[[Array], Any], cuts: list[Box] | None = None) -> list[Any]:
        def on_stretch(box: Box) -> Any:
            try:
                self.run(*self._parts(box), stop=number)
            except _Reached as reached:
                return function(plain(reached.args[0]))
            raise ValueError("a formula must make the same reductions on every stretch of a row")

        with evaluating(PLAIN), computing_with(arithmetic().untracked):
            longer = min(max(self.length // (_PARTIAL_SUMS * TILE_ELEMENTS), 1), _LONGER)
            return list(in_threads(on_stretch, cuts or stretches(self._lane, self.axes, longer)))

    def terms(self, over: _Over) -> Terms:
        def as_rows(x: Array) -> Array:
            return np.moveaxis(x, self.axes, range(-len(self.axes), 0)).reshape(math.prod(shape), -1)

        def sums(x: Array) -> list[Array]:
            """Of the terms and of their squares, each in the way that numpy is quickest at."""
            rows = as_rows(x)
            squares = np.vecdot(rows, rows) if rows.flags.c_contiguous else np.einsum("ij,ij->i", rows, rows)
            return [np.einsum("ij->i", rows), squares]

        def on_average(measure: Callable[[Array, Array], Any]) -> Any:
            """`measure` takes a stretch's rows, and how many times their sizes go into those of the whole rows."""
            whole = magnitudes().reshape(-1, 1)

            def weighted(x: Array) -> tuple[Array, int]:
                own = finite_sizes(rows := as_rows(x)).sum(-1, keepdims=True)
                return measure(rows, np.where(own > 0, whole / own, 1)).reshape(shape), rows.shape[1]

            every = list(stretches(self._lane, self.axes))
            measures, lengths = zip(*over(weighted, every[:: len(every) // _SAMPLED_STRETCHES | 1]), strict=True)
            return np.average(measures, 0, lengths)

        shape = [1 if axis in self.axes else cut.stop - cut.start for axis, cut in enumerate(self._lane)]
        pairs = np.array(over(sums)).reshape(-1, 2, *shape)
        magnitudes: Any = cache(lambda: sum(over(lambda x: finite_sizes(x).sum(self.axes, keepdims=True))))
        running = pairs[:, 0].cumsum(0)
        return Terms(
            running[-1],
            self.length,
            pairs[:, 1].sum(0),
            magnitudes,
            lambda: running,
            cache(lambda: on_average(lambda rows, _: repetition(rows))),
            cache(lambda unit: on_average(lambda rows, times: unevenness(rows, unit * times))),
        )


class _Run(NamedTuple):
    """One run of a formula on a stretch, up to the reduction of number `stop`."""

    rows: _LongRows
    stop: int
    numbers: Iterator[int]

    def answer(self, operand: Array, find: Callable[[_Over], Any]) -> Any:
        """That of the formula's next reduction."""
        if (number := next(self.numbers)) == self.stop:
            raise _Reached(operand)
        return self.rows.answer(number, find)


_running: ContextVar[_Run | None] = ContextVar("rows", default=None)


def is_stretch() -> bool:
    return _running.get() is not None


def row_length(x: Array, axes: Axes) -> int:
    return run.rows.length if (run := _running.get()) else math.prod(x.shape[axis] for axis in axes)


def row_reduced(combine: np.ufunc, x: Array, axes: Axes, **options: Any) -> Any:
    """For a reduction whose error is not tracked, such as a maximum."""
    along = partial(combine.reduce, axis=axes, keepdims=True, **options)
    if (run := _running.get()) is None:
        return along(x)
    result = run.answer(x, lambda over: reduce(combine, over(along)))
    return traced(result, x.held) if isinstance(x, Traced) else result


def row_total(x: Array, axes: Axes, scale: float = 1) -> Expected:
    """`scale` times the sum, as one step."""
    if (run := _running.get()) is None:
        return total(x, axes, keepdims=True, scale=scale)
    if x.dtype.kind != "f":
        terms = run.answer(x.astype(FLOAT64), run.rows.terms)
        return integer_sum(row_reduced(np.add, x, axes), terms.magnitudes().max(), lambda: _summed(terms, 1))
    return _summed(run.answer(x, run.rows.terms), scale)


def row_sum(x: Array, axes: Axes) -> Array:
    """The sum, as a step of a formula."""
    if (run := _running.get()) is None:
        return x.sum(axes, keepdims=True)
    terms = run.answer(x, run.rows.terms)
    if not isinstance(x, Traced):
        return terms.total
    roundings = 0 if x.held is None else _TERM_ROUNDINGS * float_format(x.held).unit
    return primitive(lambda: _summed(terms, 1, roundings))


def _summed(terms: Terms, scale: float, term_error: float = 0) -> Expected:
    if not arithmetic().tracks:
        return Expected(terms.total * scale)
    result = accumulated(terms, Epilogue(scale))
    return result.loosened(term_error * terms.magnitudes()) if term_error else result
