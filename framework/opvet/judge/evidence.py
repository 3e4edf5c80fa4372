"""What is gathered about a wrong output, for the message and the diagnosis."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from opvet.core.result import Mismatch
from opvet.judge.tally import Comparison, Tally, distance
from opvet.judge.wording import MAP_COLUMNS, MAP_ROWS
from opvet.numerics.formats import Array, is_float, round_to
from opvet.numerics.precision import widen
from opvet.numerics.tiles import Box, within

# Up to this size an output's expected values are kept whole; of a larger one, the tile with most wrong.
_WHOLE = 1 << 22
_SAMPLE = 1 << 13


class Evidence(NamedTuple):
    position: int
    tally: Tally
    wrong: Array  # over the whole output
    box: Box  # the part that the arrays below cover
    got: Array  # widened, as `expected` is
    expected: Array
    allowed: Array
    mismatch: Mismatch
    output: Array
    leading: list[tuple[int, Box, Comparison]]  # the first tiles seen, up to one with errors, by their pieces' numbers

    @property
    def wrong_in_box(self) -> Array:
        return within(self.wrong, self.box)


class Collector:
    """Gathers the evidence on one output, tile by tile."""

    def __init__(self, got: Array, *, sees_all: bool) -> None:
        self.got, self._keeps_all = got, sees_all and got.size <= _WHOLE
        self.wrong = np.zeros(got.shape, bool)
        self.count, self.is_estimated = 0, False
        self.box: Box = ()
        kept = got.shape if self._keeps_all else ()
        self.expected, self.allowed = widen(np.zeros(kept, got.dtype)), np.zeros(kept)
        self.leading: list[tuple[int, Box, Comparison]] = []
        self._leading_size = 0
        self._has_error_in_leading = False
        self._most_wrong = -1
        self._worst_rank = (-1.0, -1.0)
        self.worst: tuple[tuple[int, ...], Any, float] = ((), 0, 0.0)

    def mark(self, box: Box, comparison: Comparison) -> int:
        """Notes which elements are wrong, and no more. Returns how many."""
        place: Any = (*box, ...)
        if count := int(np.count_nonzero(is_wrong := comparison.share > 1)):  # untouched zeros take no memory
            self.wrong[place] = is_wrong
        if self._keeps_all:
            self.expected[place], self.allowed[place] = comparison.expected, comparison.allowed
        self.count += count
        return count

    def add(self, number: int, box: Box, comparison: Comparison) -> None:
        share, expected, allowed = comparison
        if self._leading_size < (_SAMPLE if self._has_error_in_leading else 16 * _SAMPLE):
            self.leading.append((number, box, comparison))
            self._leading_size += share.size
            self._has_error_in_leading |= bool((share > 1).any())
        if not share.size:
            return
        allowed = np.broadcast_to(allowed, share.shape)
        if (count := self.mark(box, comparison)) > self._most_wrong and not self._keeps_all:
            self._most_wrong, self.box, self.expected, self.allowed = count, box, widen(expected), allowed
        if (peak := share.max()) < self._worst_rank[0]:
            return
        # Of elements that are equally far out, as all are under an exact tolerance, the worst errs most.
        got = within(self.got, box)
        error = np.abs(widen(got) - expected) if is_float(got.dtype) else distance(got, expected)
        error = np.where(share == peak, np.nan_to_num(error, nan=np.inf, posinf=np.inf), -1)
        local = np.unravel_index(error.argmax(), share.shape)
        if (rank := (float(share[local]), float(error[local]))) > self._worst_rank:
            cuts = [*box, *[slice(0, None)] * (share.ndim - len(box))]
            index = tuple(int(cut.start + i * (cut.step or 1)) for cut, i in zip(cuts, local, strict=True))
            self._worst_rank, self.worst = rank, (index, expected[local], float(allowed[local]))


def evidence_of(position: int, name: str, collector: Collector, tally: Tally) -> Evidence:
    got, (index, expected, allowed) = collector.got, collector.worst
    number: Any = float if is_float(got.dtype) else int
    if is_float(got.dtype) and not np.isfinite(stored := round_to(np.asarray(expected), got.dtype)):
        expected = stored
    mismatch = Mismatch(
        output=name,
        shape=got.shape,
        wrong=collector.count,
        worst=index,
        got=number(got[index]),
        expected=number(expected),
        allowed=allowed,
        error_map=_error_map(collector.wrong),
    )
    in_box = collector.box, widen(within(got, collector.box)), collector.expected, collector.allowed
    return Evidence(position, tally, collector.wrong, *in_box, mismatch, got, collector.leading)


def _error_map(wrong: Array) -> tuple[tuple[float, ...], ...]:
    shape = [size for size in wrong.shape if size > 1] or [1]
    grid = wrong.reshape(math.prod(shape[:-1]), shape[-1])
    rows = np.linspace(0, len(grid), min(len(grid), MAP_ROWS) + 1).astype(int)
    columns = np.linspace(0, shape[-1], min(shape[-1], MAP_COLUMNS) + 1).astype(int)
    parts = (grid[a:b] for a, b in itertools.pairwise(rows))
    bands = np.array([np.count_nonzero(part, axis=0) if part.any() else np.zeros(shape[-1], int) for part in parts])
    shares = np.add.reduceat(bands, columns[:-1], axis=1) / np.outer(np.diff(rows), np.diff(columns))
    # Rounded up, so that a lone wrong element still shows.
    return tuple(map(tuple, (np.ceil(shares * 100) / 100).tolist()))
