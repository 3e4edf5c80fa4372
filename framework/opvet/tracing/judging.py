"""Judges the values of a kernel's tensors against a recorded reference, on their own device."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from opvet.core.declarations import parse_precision
from opvet.core.tolerance import Tolerance
from opvet.judge.quick import QUICK_LIMIT, QuickTally
from opvet.judge.tally import Comparison, Tally
from opvet.judge.verdict import Verdict
from opvet.numerics.expected import either
from opvet.numerics.formats import FLOAT32, FLOAT64
from opvet.numerics.precision import FULL_PRECISION, Precision, arithmetic, arithmetic_of, computing_with
from opvet.tracing import screen
from opvet.tracing.device_array import TORCH_TYPES, numpy_type, on_device
from opvet.tracing.execution import Variant
from opvet.tracing.explaining import explained
from opvet.tracing.factors import Shortening
from opvet.tracing.operations import KINDS, ROUTERS, SOFTMAX_BACKWARD
from opvet.tracing.pieces import Inseparable, Parts, Piece, slabs
from opvet.tracing.reference import Recorded, Reference
from opvet.tracing.replay import Replay
from opvet.tracing.tape import Tape

# How often a reference that routes by its data is run again, with near ties broken at random.
_REROUTINGS = 16
_FAR_OFF = 30  # times the error of the reference in its own types
_EXACT = Tolerance("exact")


class Judge:
    """Goes from cheap to costly: the screen, a few reruns, all of them, and then other routings."""

    def __init__(
        self,
        reference: Reference,
        recorded: Recorded,
        got: Mapping[str, Any],
        tolerance: Tolerance,
        declared: Precision,
    ) -> None:
        self._reference, self._recorded, self._tolerance = reference, recorded, tolerance
        self._got = {name: y for name, y in got.items() if y.numel()}  # what has yet to be cleared
        self._main = next(iter(self._got), None)  # the output that must be told from zeros
        tensors = (*recorded.tensors.values(), *reference.arguments.tensors.values())
        dtypes = [numpy_type(x.dtype) for x in tensors if x.is_floating_point()]
        first = next((dtype for dtype in dtypes if dtype.itemsize > 1), FLOAT32)
        self._settings = arithmetic_of((first, *dtypes), declared, True, True)._replace(work=FLOAT64)
        self._exact = self._values(recorded.tape)
        self._parts: Parts | None = None
        self._others: list[dict[str, Any]] = []  # the outputs under other routings

    def verdict(self) -> Verdict:
        used = self._screen()
        if not self._got:
            return Verdict(True, used)
        with computing_with(self._settings.untracked):
            self._parts = Parts(self._reference, self._recorded.tape, self._exact)
        try:
            verdict = self._by_reruns()
        except Inseparable:
            self._parts = None
            verdict = self._by_reruns()
        return verdict._replace(used=max(used, verdict.used or 0))

    @cached_property
    def _primitives(self) -> Tape:
        return self._reference.recorded(Variant()).tape

    def _values(self, tape: Tape) -> dict[str, Any]:
        with computing_with(self._settings.untracked):
            values = Replay(tape, names=list(self._got))()
        return {name: y.value.tensor for name, y in zip(self._got, values, strict=True)}

    def _screen(self) -> float:
        """Drops the outputs that are as accurate as a sound run's, and gives the share that they used."""
        used = 0.0
        if self._tolerance.kind != "auto" or self._settings.declared.wide_intermediates:
            return used
        for sound, bits in self._sound_runs():
            for name, y in list(self._got.items()):
                if sound.tensors[name].shape != y.shape:  # rounded operands may change what a mask picks
                    continue
                if (share := screen.cleared(y, self._exact[name], sound.tensors[name], bits)) is not None:
                    used = max(used, share * QUICK_LIMIT)
                    del self._got[name], self._exact[name]
            if not self._got:
                break
        return used

    def _sound_runs(self) -> Iterator[tuple[Recorded, int | None]]:
        """The reference as it is written, and then with the liberties that kernels take, if it leaves any."""
        yield self._recorded, None
        nodes, narrow = self._recorded.tape.nodes, Replay(self._recorded.tape).operands
        has_products = any(KINDS.get(node.name) == "product" for node in nodes)
        if (has_products and narrow is not None) or any(node.name == SOFTMAX_BACKWARD for node in nodes):
            yield self._reference.recorded(Variant(False, TORCH_TYPES[FLOAT32 if narrow is None else narrow])), None
        if has_products and (bits := self._settings.declared.operand_bits):
            for truncates in (True, False):
                yield self._reference.recorded(Variant(False, shortening=Shortening(bits, truncates))), bits

    def _pieces(self) -> Iterator[Piece]:
        cut = {name: y for name, y in self._got.items() if self._parts and name in self._parts.names}
        if self._parts and cut:
            yield from self._parts.pieces(cut)
        if whole := {name: y for name, y in self._got.items() if name not in cut}:
            for piece in slabs(self._primitives, whole, self._exact):
                others = (on_device(other[piece.name][piece.box]) for other in self._others)
                yield piece._replace(want=either(piece.want, *others))

    def _is_far_off(self, name: str) -> bool:
        """Whether a few reruns would most likely be made in vain."""
        if self._tolerance.kind != "auto" or self._settings.declared != FULL_PRECISION:
            return False
        got, sound = (
            (y[name].double() - self._exact[name].double()).norm() for y in (self._got, self._recorded.tensors)
        )
        return bool(got > _FAR_OFF * sound)

    def _by_reruns(self) -> Verdict:
        if not any(map(self._is_far_off, self._got)):
            with computing_with(self._settings._replace(thorough=False)):
                verdict = self._measured(QUICK_LIMIT if self._tolerance.kind == "auto" else 1)
            if verdict.passed and not verdict.inconclusive:
                return verdict
        with computing_with(self._settings):
            verdict, tape = self._measured(1), self._recorded.tape
            if verdict.passed or not (tape.is_routed and any(node.name in ROUTERS for node in tape.nodes)):
                return verdict
            # Shapes and loops follow the routing that was recorded, so each other routing needs a tape of its own.
            others = (self._values(self._reference.recorded(Variant(tie_seed=i)).tape) for i in range(_REROUTINGS))
            self._others = [
                each for each in others if all(each[name].shape == y.shape for name, y in self._got.items())
            ]
            self._parts = None
            return self._measured(1)

    def _tally(self, name: str) -> QuickTally:
        is_exact = self._tolerance.kind != "auto" and not self._got[name].is_floating_point()
        return QuickTally(_EXACT if is_exact else self._tolerance, numpy_type(self._got[name].dtype))

    def _measured(self, limit: float) -> Verdict:
        is_thorough, tallies = arithmetic().thorough, {name: self._tally(name) for name in self._got}
        zeros = _Zeros(self._tally(self._main)) if self._main in tallies else None
        # Each output's most wrong piece, without its reruns.
        worst: dict[str, tuple[float, Piece, Comparison]] = {}
        for piece in self._pieces():
            tally, values = tallies[piece.name], on_device(self._got[piece.name][piece.box])
            if is_thorough or tally.tolerance.kind != "auto" or not tally.clears(values, piece.want):
                comparison = tally.add(values, piece.want)
                if piece.name not in worst or tally.peak > worst[piece.name][0]:
                    worst[piece.name] = tally.peak, piece._replace(want=piece.want.but(samples=None)), comparison
            # Statistics are looked at after each piece, so before the last they must be well past their limit.
            if tally.peak > limit or tally.used > 2 * limit:
                break
            if zeros and piece.name == self._main:
                zeros.add(values, piece)
            del piece  # or its reruns would live beside the next one's
        used = max(tally.used for tally in tallies.values())
        if used <= limit:
            if zeros and zeros.would_pass:
                return Verdict(True, used, f"zeros would pass too, though {self._main} is not zero", inconclusive=True)
            return Verdict(True, used)
        if not is_thorough:
            return Verdict(False, used)
        name = next(name for name, tally in tallies.items() if not tally.used <= 1)
        return explained(worst[name][1], self._got[name], tallies[name], worst[name][2], self._passes_under)

    def _passes_under(self, declaration: str) -> bool:
        declared = self._settings.declared._replace(operand_bits=parse_precision(declaration).operand_bits)
        return Judge(self._reference, self._recorded, self._got, self._tolerance, declared).verdict().passed


class _Zeros:
    """Whether a kernel that wrote only zeros would pass too, in which case a pass says nothing."""

    def __init__(self, tally: Tally) -> None:
        self._tally, self._are_right, self._are_wrong = tally, True, False

    def add(self, values: Any, piece: Piece) -> None:
        if self._are_wrong:
            return
        self._are_right &= not (piece.want.value.astype(self._tally.dtype).astype(FLOAT64) != 0).any()
        self._are_wrong = self._tally.rules_out_zeros(piece.want)
        if arithmetic().thorough and not self._are_wrong:
            self._tally.add(np.zeros_like(values), piece.want)

    @property
    def would_pass(self) -> bool:
        return not (self._are_wrong or self._are_right or self._tally.used > 1)
