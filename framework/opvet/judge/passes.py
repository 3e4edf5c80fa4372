"""Passes over a case's tiles. Quick ones can only clear a tile, and leave the rest to the thorough one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from opvet.core.operator import Piece, check_shape
from opvet.core.tolerance import AUTO, Tolerance
from opvet.judge.estimate import Estimator
from opvet.judge.evidence import Collector
from opvet.judge.expectation import Expectation
from opvet.judge.quick import QUICK_LIMIT, QuickTally
from opvet.judge.tally import Tally
from opvet.numerics.allowance import one_step, rounded
from opvet.numerics.expected import Expected
from opvet.numerics.formats import FLOAT32, FLOAT64, Array, is_float
from opvet.numerics.precision import Arithmetic, arithmetic, computing_with
from opvet.numerics.threads import in_threads, keep_freed_tiles
from opvet.numerics.tiles import TILE_ELEMENTS, Box, within

# From this many elements or multiplications on, a case is first skimmed against a reference in the kernel's own
# precision. That reference errs too, but by less than the share of the allowance that a quick pass leaves.
_MANY_ELEMENTS, _MANY_PRODUCTS = 1 << 16, 1 << 22
# From this multiple of those on, a few tiles in doubt are judged alone. A smaller case is judged whole.
_LARGE = 16
_FEW_TILES, _FEW_SHARE = 2, 0.25
# Tiles that were judged alone settle a pass only if their errors together take less than this share of a limit.
_ALONE_LIMIT = 0.7
# No other quick pass would clear a single step that takes this multiple of its allowance.
_HOPELESS = 100
# From this size on, the count of wrong elements may be an estimate.
_WORTH_ESTIMATING = 8

_Masks = list[Array] | None  # for each output, the elements in doubt


class Outcome(NamedTuple):
    used: float
    rules_out_zeros: bool  # whether some element of the first output plainly could not be zero
    tallies: Sequence[Tally] = ()
    collectors: Sequence[Collector] = ()


class Passes:
    def __init__(self, expectation: Expectation, outputs: Sequence[Array], tolerances: Sequence[Tolerance]) -> None:
        self._expectation, self._outputs, self._tolerances = expectation, outputs, tolerances
        self._has_auto = any(tolerance.kind == "auto" for tolerance in tolerances)
        self._rules_out_zeros = False
        case, products = expectation.case, expectation.operator.products
        self._is_product = products is not None and expectation.operator.allowance == one_step
        self._is_formula = (expectation.operator.allowance or rounded).is_formula
        elements = max(tensor.size for tensor in (*case.inputs, *case.outputs) if tensor)
        self._size = max(elements / _MANY_ELEMENTS, products(case) / _MANY_PRODUCTS if products else 0)

    def outcome(self, thorough: Arithmetic, *, explains: bool) -> Outcome:
        """With `explains`, that of a failure has all that a message needs."""
        if self._size >= 1:
            keep_freed_tiles()
        cleared, pending = 0.0, None
        for settings, limit in self._quick_settings(thorough):
            with computing_with(settings):
                used, doubtful, worst = self._quick(pending, limit)
            if used <= limit:
                cleared, pending = max(cleared, used), doubtful
                if pending is None:
                    if settings.skims and self._is_formula and not self._rules_out_zeros:
                        self._rules_out_zeros = self._reruns_rule_out_zeros(thorough)
                    return Outcome(cleared, self._rules_out_zeros)
                has_smaller_tiles = settings.skims and self._outputs[0].size > TILE_ELEMENTS
                if worst > _HOPELESS and not self._is_formula and not has_smaller_tiles:
                    break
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
        if self._size < 1 or given or case.outputs[0].dtype.kind in "iub":
            return [(quick, QUICK_LIMIT)]
        if not (operator.sound_in_float32 or self._is_product):
            return [(quick._replace(skims=self._size >= _LARGE), QUICK_LIMIT)]
        narrow = quick._replace(work=FLOAT32 if thorough.work == FLOAT64 else FLOAT64)
        # A skimmed product has less noise, which a kernel that adds its terms in turn may need.
        ways = [narrow._replace(skims=True), *[narrow] * (self._is_product and narrow.work == FLOAT32), quick]
        return [(settings, QUICK_LIMIT) for settings in ways]

    def _quick(self, pending: _Masks, limit: float) -> tuple[float, _Masks, float]:
        """How much of the allowance the cleared tiles took, what is left in doubt, and how much that took."""
        totals: dict[int, QuickTally] = {}
        doubtful, left, worst = None, 0, 0.0
        is_large = self._size >= _LARGE and self._has_auto
        # Small tiles gain nothing from threads, which take turns at running Python.
        is_threaded = arithmetic().work == FLOAT32 or (
            arithmetic().skims and hasattr(self._expectation.operator.reference, "rows")
        )
        each = in_threads if is_large and is_threaded else map
        pieces = (piece for _, piece in self._pieces(pending))
        for seen, found in enumerate(each(partial(self._quick_piece, limit), pieces)):
            for position, box, tally in found:
                if tally.peak <= limit:
                    if totals.setdefault(position, tally) is not tally:
                        totals[position].absorb(tally)
                    continue
                left, worst = left + 1, max(worst, tally.peak)
                if not is_large or (pending is None and left > _FEW_TILES + _FEW_SHARE * seen):
                    return math.inf, None, worst
                doubtful = doubtful or [np.zeros(output.shape, bool) for output in self._outputs]
                within(doubtful[position], box)[...] = True
        return max((tally.used for tally in totals.values()), default=0.0), doubtful, worst

    def _quick_piece(self, limit: float, piece: Piece) -> list[tuple[int, Box, QuickTally]]:
        found = []
        for position, box, got, want in self._sides(piece):
            tally = self._tally(position)
            if not (self._has_auto and tally.clears(got, want)):
                tally.add(got, want)
            is_asked = not self._rules_out_zeros and position == 0 and tally.peak <= limit
            if is_asked and tally.rules_out_zeros(want, may_rerun=not arithmetic().skims):
                self._rules_out_zeros = True
            found.append((position, box, tally))
        return found

    def _reruns_rule_out_zeros(self, thorough: Arithmetic) -> bool:
        """Small tiles are asked, since a skim's are too large to rerun."""
        with computing_with(thorough._replace(thorough=False)):
            tiles = self._expectation.tiles(needs_allowance=self._has_auto)
            return any(position == 0 and self._tally(0).rules_out_zeros(want) for position, _, want in tiles)

    def _thorough(self, pending: _Masks, explains: bool) -> Outcome:
        """The full allowance is costly, so one pass both decides and gathers the evidence."""
        tallies = [self._tally(position) for position in range(len(self._outputs))]
        collectors = [Collector(output, sees_all=pending is None) for output in self._outputs] if explains else []
        estimators = {
            position: Estimator(output)
            for position, output in enumerate(self._outputs)
            if explains and self._size >= _WORTH_ESTIMATING and self._tolerances[position] == AUTO
        }
        for number, piece in self._pieces(pending):
            if self._estimates(piece, estimators, collectors):
                continue
            for position, box, got, want in self._sides(piece):
                comparison = tallies[position].add(got, want)
                if explains:
                    collectors[position].add(number, box, comparison)
                    if position in estimators and is_float(got.dtype):
                        estimators[position].learn(box, got, comparison)
                elif tallies[position].peak > 1:
                    return Outcome(tallies[position].peak, True, tallies)
                self._rules_out_zeros = self._rules_out_zeros or (position == 0 and tallies[0].rules_out_zeros(want))
        return Outcome(max(tally.used for tally in tallies), self._rules_out_zeros, tallies, collectors)

    def _estimates(self, piece: Piece, estimators: Mapping[int, Estimator], collectors: Sequence[Collector]) -> bool:
        """Once the verdict is settled, further tiles only add to the count and the map."""
        if not all(position in estimators and estimators[position].is_ready for position in piece.places):
            return False
        with computing_with(arithmetic().untracked):
            found = [
                (collectors[position], box, estimators[position].estimated(box, got, want))
                for position, box, got, want in self._sides(piece)
            ]
        if any(comparison is None for *_, comparison in found):
            return False
        for collector, box, comparison in found:
            collector.mark(box, comparison)  # type: ignore[arg-type]
            collector.is_estimated = True
        return True

    def _tally(self, position: int) -> QuickTally:
        return QuickTally(self._tolerances[position], self._outputs[position].dtype)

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
