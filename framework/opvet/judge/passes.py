"""Passes over a case's tiles. Quick ones can only clear a tile, and leave the rest to the thorough one."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from opvet.core.operator import Piece, check_shape
from opvet.core.tolerance import Tolerance
from opvet.judge.evidence import Witness
from opvet.judge.expectation import Expectation
from opvet.judge.tally import QUICK_LIMIT, Tally
from opvet.judge.threads import in_threads
from opvet.numerics.allowance import one_step
from opvet.numerics.expected import Expected
from opvet.numerics.formats import FLOAT32, FLOAT64, Array
from opvet.numerics.precision import Arithmetic, arithmetic, computing_with
from opvet.numerics.tiles import Box, within

# From this many elements or multiplications on, a case is first screened against a reference in the kernel's own
# precision. That reference errs too, but by less than the share of the allowance that a quick pass leaves.
_MANY_ELEMENTS, _MANY_PRODUCTS = 1 << 16, 1 << 22
# From this multiple of those on, a few tiles in doubt are judged alone. A smaller case is judged whole.
_LARGE = 16
_FEW_TILES, _FEW_SHARE = 2, 0.25
# Tiles that were judged alone settle a pass only if their errors together take less than this share of a limit.
_ALONE_LIMIT = 0.7

_Masks = list[Array] | None  # for each output, the elements in doubt


class Outcome(NamedTuple):
    used: float
    shows_zeros: bool  # whether some element of the first output plainly could not be zero
    tallies: Sequence[Tally] = ()
    witnesses: Sequence[Witness] = ()


class Passes:
    def __init__(self, expectation: Expectation, outputs: Sequence[Array], tolerances: Sequence[Tolerance]) -> None:
        self._expectation, self._outputs, self._tolerances = expectation, outputs, tolerances
        self._has_auto = any(tolerance.kind == "auto" for tolerance in tolerances)
        self._shows_zeros = False
        case, products = expectation.case, expectation.operator.products
        elements = max(tensor.size for tensor in (*case.inputs, *case.outputs) if tensor)
        self._size = max(elements / _MANY_ELEMENTS, products(case) / _MANY_PRODUCTS if products else 0)

    def outcome(self, thorough: Arithmetic, *, explains: bool) -> Outcome:
        """With `explains`, that of a failure has all that a message needs."""
        cleared, pending = 0.0, None
        for settings, limit in self._quick_settings(thorough):
            with computing_with(settings):
                used, doubtful = self._quick(pending, limit)
            if used <= limit:
                cleared, pending = max(cleared, used), doubtful
                if pending is None:
                    return Outcome(cleared, self._shows_zeros)
        with computing_with(thorough):
            if pending is not None:
                alone = self._thorough(pending, explains)
                together = (share for tally in alone.tallies for share in (tally.norm_share, *tally.shares.values()))
                if any(tally.peak > 1 for tally in alone.tallies) or max(together) < _ALONE_LIMIT:
                    return alone._replace(used=max(cleared, alone.used))
            return self._thorough(None, explains)

    def _quick_settings(self, thorough: Arithmetic) -> list[tuple[Arithmetic, float]]:
        """Ever costlier ways to clear the outputs, each with the share of the allowance up to which it may."""
        quick, (operator, case, _, given, _) = thorough._replace(thorough=False), self._expectation
        if any(tolerance.kind != "auto" for tolerance in self._tolerances):
            return [] if self._has_auto else [(quick, 1)]
        is_product = operator.products is not None and operator.allowance == one_step
        if self._size < 1 or given or not (operator.narrows or is_product) or case.outputs[0].dtype.kind in "iub":
            return [(quick, QUICK_LIMIT)]
        narrow = quick._replace(work=FLOAT32 if thorough.work == FLOAT64 else FLOAT64)
        return [(narrow, QUICK_LIMIT), (quick, QUICK_LIMIT)]

    def _quick(self, pending: _Masks, limit: float) -> tuple[float, _Masks]:
        """How much of the allowance the cleared tiles took, and what is left in doubt."""
        totals: dict[int, Tally] = {}
        doubtful, left = None, 0
        is_large = self._size >= _LARGE and self._has_auto
        # Only in float32 are the tiles large enough for threads, which take turns at running Python.
        each = in_threads if is_large and arithmetic().work == FLOAT32 else map
        for seen, found in enumerate(each(partial(self._screened, limit), self._pieces(pending))):
            for position, box, tally in found:
                if tally.peak <= limit:
                    if totals.setdefault(position, tally) is not tally:
                        totals[position].absorb(tally)
                    continue
                left += 1
                if not is_large or (pending is None and left > _FEW_TILES + _FEW_SHARE * seen):
                    return math.inf, None
                doubtful = doubtful or [np.zeros(output.shape, bool) for output in self._outputs]
                within(doubtful[position], box)[...] = True
        return max((tally.used for tally in totals.values()), default=0.0), doubtful

    def _screened(self, limit: float, numbered: tuple[int, Piece]) -> list[tuple[int, Box, Tally]]:
        found = []
        for position, box, got, want in self._sides(numbered[1]):
            tally = self._tally(position)
            if not (self._has_auto and tally.clears(got, want)):
                tally.add(got, want)
            if not self._shows_zeros and position == 0 and tally.peak <= limit and tally.rules_out_zeros(want):
                self._shows_zeros = True
            found.append((position, box, tally))
        return found

    def _thorough(self, pending: _Masks, explains: bool) -> Outcome:
        """The full allowance is costly, so one pass both decides and gathers the evidence."""
        tallies = [self._tally(position) for position in range(len(self._outputs))]
        witnesses = [Witness(output, sees_all=pending is None) for output in self._outputs] if explains else []
        for number, piece in self._pieces(pending):
            for position, box, got, want in self._sides(piece):
                comparison = tallies[position].add(got, want)
                if explains:
                    witnesses[position].add(number, box, comparison)
                elif tallies[position].peak > 1:
                    return Outcome(tallies[position].peak, True, tallies)
                self._shows_zeros = self._shows_zeros or (position == 0 and tallies[0].rules_out_zeros(want))
        return Outcome(max(tally.used for tally in tallies), self._shows_zeros, tallies, witnesses)

    def _tally(self, position: int) -> Tally:
        return Tally(self._tolerances[position], self._outputs[position].dtype)

    def _pieces(self, pending: _Masks) -> Iterator[tuple[int, Piece]]:
        unchecked = sum(output.size for output in self._outputs)
        for number, piece in enumerate(self._expectation.pieces(needs_allowance=self._has_auto)):
            unchecked -= sum(within(self._outputs[position], box).size for position, box in piece.places.items())
            if pending is None or any(within(pending[position], box).any() for position, box in piece.places.items()):
                yield number, piece
        if unchecked:
            raise ValueError(f"the tiles of {self._expectation.operator.name}'s reference do not cover its outputs")

    def _sides(self, piece: Piece) -> Iterator[tuple[int, Box, Array, Expected]]:
        for position, box, want in piece.tiles():
            got = within(self._outputs[position], box)
            check_shape(self._expectation.operator, got, want)
            yield position, box, got, want
