"""Judges the values of a kernel's tensors against a recorded reference, on their own device."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from opvet.core.result import Mismatch
from opvet.core.tolerance import Tolerance
from opvet.judge.tally import QUICK_LIMIT, Comparison, Tally
from opvet.judge.verdict import Verdict
from opvet.judge.wording import MAP_COLUMNS, MAP_ROWS, what_is_wrong
from opvet.numerics.expected import Expected, either
from opvet.numerics.formats import FLOAT32, FLOAT64, round_to
from opvet.numerics.precision import Precision, arithmetic, arithmetic_of, computing_with
from opvet.numerics.sampling import sampled
from opvet.numerics.tiles import Box
from opvet.tracing import screen
from opvet.tracing.blame import blamed
from opvet.tracing.device_array import DeviceArray, numpy_type
from opvet.tracing.recording import Variant
from opvet.tracing.reference import Parts, Recorded, Reference
from opvet.tracing.replay import Replay
from opvet.tracing.tape import Tape

# How often a reference that routes by its data is run again, with near ties broken at random.
_REROUTINGS = 16
_EXACT = Tolerance("exact")


class _Inseparable(Exception):
    """A part turned out to depend on the others."""


class Judge:
    def __init__(self, reference: Reference, recorded: Recorded, tolerance: Tolerance, declared: Precision) -> None:
        self._reference, self._recorded, self._tolerance = reference, recorded, tolerance
        tensors = (*recorded.tensors.values(), *reference.arguments.tensors.values())
        dtypes = [numpy_type(x.dtype) for x in tensors if x.is_floating_point()]
        first = next((dtype for dtype in dtypes if dtype.itemsize > 1), FLOAT32)
        self._settings = arithmetic_of((first, *dtypes), declared, True, True)._replace(work=FLOAT64)
        self._others: list[dict[str, Any]] = []  # the outputs under other routings
        self._parts: Parts | None = None
        self._exact: dict[str, Any] = {}

    def verdict(self, got: Mapping[str, Any], *, is_decomposed: bool) -> Verdict:
        used, names = 0.0, [name for name, y in got.items() if y.numel()]
        self._tape = self._recorded.tape if is_decomposed else None
        if not is_decomposed:
            with computing_with(self._settings.untracked):
                self._exact = self._values(self._recorded.tape, names)
            used, names = self._screened(got, names)
        if not names:
            return Verdict(True, used)
        if self._exact:
            with computing_with(self._settings.untracked):
                self._parts = Parts(self._reference, self._recorded.tape, self._exact)
        try:
            verdict = self._by_reruns(got, names)
        except _Inseparable:
            self._parts = None
            verdict = self._by_reruns(got, names)
        return verdict._replace(used=max(used, verdict.used or 0))

    def _values(self, tape: Tape, names: list[str]) -> dict[str, Any]:
        return {name: y.value.tensor for name, y in zip(names, Replay(tape, names=names)(), strict=True)}

    def _screened(self, got: Mapping[str, Any], names: list[str]) -> tuple[float, list[str]]:
        """The share used by the outputs that are as accurate as a sound run's, and the names of the others."""
        used, narrow = 0.0, Replay(self._recorded.tape).operands
        if self._tolerance.kind != "auto" or self._settings.declared.wide_intermediates:
            return used, names
        for operands in (None, *([] if narrow is None else [getattr(torch, narrow.name)])):
            sound = self._reference.recorded(Variant(False, operands)) if operands else self._recorded
            shares = {name: screen.cleared(got[name], self._exact[name], sound.tensors[name]) for name in names}
            used = max([used, *(share * QUICK_LIMIT for share in shares.values() if share is not None)])
            names = [name for name in names if shares[name] is None]
            if not any(got[name].numel() >= screen.FEWEST for name in names):
                break
        return used, names

    def _tiles(self, got: Mapping[str, Any], names: list[str]) -> Iterator[tuple[str, Box, Tape, Expected]]:
        """The parts that look worst come first, so that a failure is soon found."""
        parts = self._parts
        cut = [name for name in names if parts is not None and name in parts.names]
        if parts is not None and cut:
            errors = (got[cut[0]].double() - self._exact[cut[0]].double()).abs_().nan_to_num_(float("inf"))
            for box, tape in parts.tapes(sorted(parts.boxes, key=lambda box: -float(errors[box].max()))):
                for name, want in zip(cut, sampled(Replay(tape, names=cut)), strict=True):
                    if not parts.agrees(name, box, want.value.tensor):
                        raise _Inseparable
                    yield name, box, tape, want
        if whole := [name for name in names if name not in cut]:
            self._tape = tape = self._tape or self._reference.recorded(Variant()).tape
            for name, want in zip(whole, sampled(Replay(tape, names=whole)), strict=True):
                yield name, (), tape, either(want, *(DeviceArray(other[name]) for other in self._others))

    def _by_reruns(self, got: Mapping[str, Any], names: list[str]) -> Verdict:
        is_auto = self._tolerance.kind == "auto"
        with computing_with(self._settings._replace(thorough=False)):
            verdict = self._measured(got, names, QUICK_LIMIT if is_auto else 1)
        if verdict.passed and not verdict.inconclusive:
            return verdict
        with computing_with(self._settings):
            verdict = self._measured(got, names, 1)
            if verdict.passed or not self._recorded.tape.is_routed or self._others:
                return verdict
            if not any(
                node.name in ("topk", "sort", "argmax", "argmin", "max", "min") for node in self._recorded.tape.nodes
            ):
                return verdict
            # Shapes and loops follow the routing that was recorded, so each other routing needs a tape of its own.
            tapes = (self._reference.recorded(Variant(tie_seed=seed)).tape for seed in range(_REROUTINGS))
            with computing_with(self._settings.untracked):
                others = [self._values(tape, names) for tape in tapes]
            self._others = [each for each in others if all(each[name].shape == got[name].shape for name in names)]
            self._parts = None
            return self._measured(got, names, 1)

    def _measured(self, got: Mapping[str, Any], names: list[str], limit: float) -> Verdict:
        def tally_of(name: str) -> Tally:
            tolerance = self._tolerance if got[name].is_floating_point() or self._tolerance.kind == "auto" else _EXACT
            return Tally(tolerance, numpy_type(got[name].dtype))

        is_thorough, tallies = arithmetic().thorough, {name: tally_of(name) for name in names}
        main = next(iter(got))
        zeros, is_zero, shows_zeros = tally_of(main), True, main not in names
        last: dict[str, tuple[Box, Tape, Comparison]] = {}
        for name, box, tape, want in self._tiles(got, names):
            tally, values = tallies[name], DeviceArray(got[name][box])
            if is_thorough or tally.tolerance.kind != "auto" or not tally.clears(values, want):
                last[name] = box, tape, tally.add(values, want)
            if name == main and not shows_zeros:
                is_zero &= not bool((want.value.astype(tally.dtype).astype(FLOAT64) != 0).any())
                shows_zeros = tally.rules_out_zeros(want)
                if is_thorough and not shows_zeros:
                    zeros.add(np.zeros_like(values), want)
            # Statistics are looked at after each part, so before the last they must be well past their limit.
            if tally.peak > limit or tally.used > 2 * limit:
                break
        used = max(tally.used for tally in tallies.values())
        if used <= limit:
            is_open = not (shows_zeros or is_zero or zeros.used > 1)
            return Verdict(
                True, used, f"zeros would pass too, though {main} is not zero" * is_open, inconclusive=is_open
            )
        if not is_thorough:
            return Verdict(False, used)
        name = next(name for name, tally in tallies.items() if tally.used > 1)
        return _explained(name, got[name], tallies[name], *last[name])


def _explained(name: str, whole: Any, tally: Tally, box: Box, tape: Tape, comparison: Comparison) -> Verdict:
    got, share, expected = whole[box], comparison.share.tensor, comparison.expected.tensor
    allowed = torch.as_tensor(getattr(comparison.allowed, "tensor", comparison.allowed), device=got.device).expand(
        got.shape
    )
    errors = (got.double() - expected.double()).abs().nan_to_num(float("inf"))
    index = tuple(int(i) for i in torch.unravel_index(errors.masked_fill(share < share.max(), -1).argmax(), got.shape))
    starts = (*(cut.start for cut in box), *[0] * (got.ndim - len(box)))
    number: Any = float if got.is_floating_point() else int
    right = number(expected[index])
    if got.is_floating_point() and not np.isfinite(stored := float(round_to(np.asarray(right), tally.dtype))):
        right = stored
    worst = tuple(start + i for start, i in zip(starts, index, strict=True))
    wrong = share > 1
    error_map = () if box else _error_map(wrong)
    mismatch = Mismatch(
        name, tuple(whole.shape), int(wrong.sum()), worst, number(got[index]), right, float(allowed[index]), error_map
    )
    place = f"[{', '.join(f'{cut.start}:{cut.stop}' for cut in box)}]" * bool(box)
    sentences, tags = [what_is_wrong(mismatch._replace(output=name + place), tally, got.numel())], ()
    if got.is_floating_point() and (found := blamed(tape, name, got.double(), allowed.double())):
        sentences, tags = [*sentences, found[1]], found[:1]  # type: ignore[assignment]
    return Verdict(False, tally.used, " ".join(sentences), tags, mismatch)


def _error_map(wrong: Any) -> tuple[tuple[float, ...], ...]:
    grid = wrong.reshape(1, -1, next((size for size in wrong.shape[::-1] if size > 1), 1)).float()
    cells = min(grid.shape[1], MAP_ROWS), min(grid.shape[2], MAP_COLUMNS)
    shares = torch.nn.functional.adaptive_avg_pool2d(grid, cells)[0]
    # Rounded up, so that a lone wrong element still shows.
    return tuple(map(tuple, ((shares.double() * 100).ceil() / 100).tolist()))
