"""Reductions along rows, which may be too long to hold in float64.

A formula reduces with the `row_` functions, always in the same order. It can then be run on one stretch of a long row,
where each of them answers for the whole row. That answer is found once, by running the formula on every stretch.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import cache, partial, reduce, wraps
from typing import TYPE_CHECKING, Any

import numpy as np

from opvet.numerics.drift import repetition, unevenness
from opvet.numerics.expected import Expected
from opvet.numerics.formats import FLOAT64, Array, Shape, finite_sizes, float_format
from opvet.numerics.precision import arithmetic, computing_with, widen
from opvet.numerics.rerun import PLAIN, evaluating
from opvet.numerics.sums import Epilogue, Terms, accumulated, integer_sum, total
from opvet.numerics.tiles import TILE_ELEMENTS, Box, Rows, Tiles, Widening, boxes, by_rows, part_of, tile_elements
from opvet.numerics.traced import Traced, plain, primitive, traced

if TYPE_CHECKING:
    from opvet.core.case import Case

Axes = tuple[int, ...]

LONGEST_WHOLE = 1 << 18
# Reruns do not reach the terms of a long row's sum, so each that is computed may be off by so many roundings.
_TERM_ROUNDINGS = 3
_SAMPLED_STRETCHES = 16  # tell how alike the terms of a very long row are


def lane_boxes(shape: Shape, axes: Axes) -> Iterator[Box]:
    """Boxes that are whole along `axes`."""
    length = max(math.prod(shape[axis] for axis in axes), 1)
    # Reducing a leading axis streams whole rows, which wants wider tiles.
    least = 1 if len(shape) - 1 in axes else 64 if length > LONGEST_WHOLE else min(64, LONGEST_WHOLE // length)
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    for box in boxes(kept, max(tile_elements() // length, least)):
        yield tuple(slice(0, shape[axis]) if axis in axes else cut for axis, cut in enumerate(box))


def stretches(lane: Box, axes: Axes) -> list[Box]:
    """Parts of a box from `lane_boxes`, cut along `axes` in memory order."""
    sizes = [cut.stop - cut.start for cut in lane]
    rows = math.prod(size for axis, size in enumerate(sizes) if axis not in axes)
    along = tuple(size if axis in axes else 1 for axis, size in enumerate(sizes))
    parts = boxes(along, TILE_ELEMENTS // max(rows, 1))
    return [tuple(box[axis] if axis in axes else cut for axis, cut in enumerate(lane)) for box in parts]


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
        return [None if each is None else part_of(each, box, x.ndim) for each in arrays]

    for lane in lane_boxes(x.shape, axes):
        if whole or not is_long(x, axes):
            yield lane, Widening(formula, *parts(lane))
            continue
        rows = _LongRows(formula, parts, stretches(lane, axes), axes, math.prod(x.shape[axis] for axis in axes))
        for box in rows.boxes[:1] if reduces else rows.boxes:
            yield box, Widening(rows.run, *parts(box))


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
    def __init__(
        self, formula: Callable[..., Any], parts: Callable[[Box], list[Any]], cuts: list[Box], axes: Axes, length: int
    ) -> None:
        self._formula, self._parts, self.boxes, self.axes, self.length = formula, parts, cuts, axes, length
        self._answers: dict[int, Any] = {}
        self._number, self._stop, self._lock = 0, -1, threading.RLock()

    def run(self, *arrays: Array | None, stop: int = -1) -> Any:
        with self._lock:
            token, outer = _running.set(self), (self._number, self._stop)
            self._number, self._stop = 0, stop
            try:
                return self._formula(*arrays)
            finally:
                self._number, self._stop = outer
                _running.reset(token)

    def answer(self, operand: Array, find: Callable[[Callable[[], Iterator[Array]]], Any]) -> Any:
        """That of the formula's next reduction. `find` is given a way to go through its operand, stretch by stretch."""
        number, self._number = self._number, self._number + 1
        if number == self._stop:
            raise _Reached(operand)
        if number not in self._answers:
            self._answers[number] = find(partial(self._operands, number))
        return self._answers[number]

    def _operands(self, number: int, every: int = 1) -> Iterator[Array]:
        for box in self.boxes[::every]:
            try:
                with evaluating(PLAIN), computing_with(arithmetic().untracked):
                    self.run(*(x if x is None else widen(plain(x)) for x in self._parts(box)), stop=number)
            except _Reached as reached:
                operand = plain(reached.args[0])
            else:
                raise ValueError("a formula must make the same reductions on every stretch of a row")
            yield operand

    def terms(self, operands: Callable[..., Iterator[Array]]) -> Terms:
        def sums(term: Callable[[Array], Array]) -> Any:
            return sum(term(x).sum(self.axes, keepdims=True) for x in operands())

        def on_average(measure: Callable[[Array, Array], Any]) -> Any:
            """`measure` takes a stretch's rows, and how many times their sizes go into those of the whole rows."""

            def weighted(x: Array) -> tuple[Array, int]:
                rows = np.moveaxis(x, self.axes, range(-len(self.axes), 0)).reshape(squares.size, -1)
                own = finite_sizes(rows).sum(-1, keepdims=True)
                times = np.where(own > 0, magnitudes().reshape(own.shape) / own, 1)
                return measure(rows, times).reshape(squares.shape), rows.shape[1]

            measures, lengths = zip(*map(weighted, operands(len(self.boxes) // _SAMPLED_STRETCHES | 1)), strict=True)
            return np.average(measures, 0, lengths)

        pairs = np.array([[each.sum(self.axes, keepdims=True) for each in (x, x * x)] for x in operands()])
        running, squares, magnitudes = pairs[:, 0].cumsum(0), pairs[:, 1].sum(0), cache(partial(sums, finite_sizes))
        return Terms(
            running[-1],
            self.length,
            squares,
            magnitudes,
            lambda: running,
            cache(lambda: on_average(lambda rows, _: repetition(rows))),
            cache(lambda unit: on_average(lambda rows, times: unevenness(rows, unit * times))),
        )


_running: ContextVar[_LongRows | None] = ContextVar("rows", default=None)


def is_stretch() -> bool:
    return _running.get() is not None


def row_length(x: Array, axes: Axes) -> int:
    return rows.length if (rows := _running.get()) else math.prod(x.shape[axis] for axis in axes)


def row_reduced(combine: np.ufunc, x: Array, axes: Axes, **options: Any) -> Any:
    """For a reduction whose error is not tracked, such as a maximum."""
    along = partial(combine.reduce, axis=axes, keepdims=True, **options)
    if (rows := _running.get()) is None:
        return along(x)
    result = rows.answer(x, lambda operands: reduce(combine, map(along, operands())))
    return traced(result, x.held) if isinstance(x, Traced) else result


def row_total(x: Array, axes: Axes, scale: float = 1) -> Expected:
    """`scale` times the sum, as one step."""
    if (rows := _running.get()) is None:
        return total(x, axes, keepdims=True, scale=scale)
    if x.dtype.kind != "f":
        terms = rows.answer(x.astype(FLOAT64), rows.terms)
        return integer_sum(row_reduced(np.add, x, axes), terms.magnitudes().max(), lambda: _summed(terms, 1))
    return _summed(rows.answer(x, rows.terms), scale)


def row_sum(x: Array, axes: Axes) -> Array:
    """The sum, as a step of a formula."""
    if (rows := _running.get()) is None:
        return x.sum(axes, keepdims=True)
    terms = rows.answer(x, rows.terms)
    if not isinstance(x, Traced):
        return terms.total
    roundings = 0 if x.held is None else _TERM_ROUNDINGS * float_format(x.held).unit
    return primitive(lambda: _summed(terms, 1, roundings))


def _summed(terms: Terms, scale: float, term_error: float = 0) -> Expected:
    if not arithmetic().tracks:
        return Expected(terms.total * scale)
    result = accumulated(terms, Epilogue(scale))
    return result.loosened(term_error * terms.magnitudes()) if term_error else result
