"""Passes over a case's tiles. Quick ones can only clear a tile, and leave the rest to the thorough one."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from opvet.core.operator import check_shape
from opvet.core.tolerance import Tolerance
from opvet.judge.evidence import Witness
from opvet.judge.expectation import Expectation
from opvet.judge.tally import QUICK_LIMIT, Tally
from opvet.numerics.allowance import one_step
from opvet.numerics.expected import Expected
from opvet.numerics.formats import FLOAT32, FLOAT64, Array
from opvet.numerics.precision import Arithmetic, computing_with
from opvet.numerics.tiles import Box, within

# From this many elements or multiplications on, a case is first screened against a reference in the kernel's own
# precision. That reference errs too, but by less than the share of the allowance that a quick pass leaves.
_MANY_ELEMENTS, _MANY_PRODUCTS = 1 << 16, 1 << 22
# From this multiple of those on, a few tiles in doubt are judged alone. A smaller case is judged whole.
_LARGE = 16
_FEW_TILES, _FEW_SHARE = 2, 0.25
# Tiles that were judged alone settle a pass only if their errors together take less than this share of a limit.
_ALONE_LIMIT = 0.7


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
                if not pending:
                    return Outcome(cleared, self._shows_zeros)
        with computing_with(thorough):
            if pending:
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

    def _quick(self, chosen: Collection[int] | None, limit: float) -> tuple[float, set[int]]:
        """How much of the allowance the cleared tiles took, and the pieces that are left in doubt."""
        tallies, doubtful = self._tallies(), set()
        may_leave = self._size >= _LARGE and self._has_auto
        for number, position, _, got, want in self._tiles(chosen):
            tally = tallies[position]
            if not (self._has_auto and tally.clears(got, want)):
                if may_leave and not Tally(tally.tolerance, tally.dtype).add(got, want).share.max(initial=0) <= limit:
                    doubtful.add(number)
                    if chosen is None and len(doubtful) > _FEW_TILES + _FEW_SHARE * number:
                        return math.inf, doubtful
                    continue
                tally.add(got, want)
                if tally.peak > limit:
                    return math.inf, doubtful
            self._shows_zeros = self._shows_zeros or (position == 0 and tally.rules_out_zeros(want))
        return max(tally.used for tally in tallies), doubtful

    def _thorough(self, chosen: Collection[int] | None, explains: bool) -> Outcome:
        """The full allowance is costly, so one pass both decides and gathers the evidence."""
        tallies = self._tallies()
        witnesses = [Witness(output, sees_all=chosen is None) for output in self._outputs] if explains else []
        for number, position, box, got, want in self._tiles(chosen):
            comparison = tallies[position].add(got, want)
            if explains:
                witnesses[position].add(number, box, comparison)
            elif tallies[position].peak > 1:
                break
            self._shows_zeros = self._shows_zeros or (position == 0 and tallies[0].rules_out_zeros(want))
        return Outcome(max(tally.used for tally in tallies), self._shows_zeros, tallies, witnesses)

    def _tallies(self) -> list[Tally]:
        return [Tally(tolerance, y.dtype) for tolerance, y in zip(self._tolerances, self._outputs, strict=True)]

    def _tiles(self, chosen: Collection[int] | None) -> Iterator[tuple[int, int, Box, Array, Expected]]:
        """Of the `chosen` pieces or all: the piece's number, the output's position, the box, and both sides there."""
        operator, unchecked = self._expectation.operator, sum(output.size for output in self._outputs)
        pieces = self._expectation.pieces(needs_allowance=self._has_auto)
        for number, piece in enumerate(itertools.islice(pieces, None if chosen is None else max(chosen) + 1)):
            for position, box, want in piece() if chosen is None or number in chosen else ():
                got = within(self._outputs[position], box)
                check_shape(operator, got, want)
                unchecked -= got.size
                yield number, position, box, got, want
        if unchecked and chosen is None:
            raise ValueError(f"the tiles of {operator.name}'s reference do not cover its outputs")
