"""Cuts a large output into pieces, so that the reruns of only one are in memory at a time."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from opvet.numerics.expected import Expected
from opvet.numerics.sampling import sampled
from opvet.numerics.tiles import Box, boxes
from opvet.tracing.device_array import scaled_for
from opvet.tracing.execution import Variant
from opvet.tracing.reference import Reference
from opvet.tracing.replay import Replay
from opvet.tracing.tape import Tape

# A part has about this many elements in its largest result, unless that would make too many parts.
_PART_ELEMENTS, _MOST_PARTS = 1 << 17, 256
# Two float64 runs that differ only in the order of their sums agree to this share of a tensor's size.
_AGREEMENT = 1e-9
# A slab has this many elements, unless that would make too many slabs. Each costs all of the reruns again.
_SLAB_ELEMENTS, _MOST_SLABS = 1 << 19, 16


class Piece(NamedTuple):
    name: str
    box: Box  # in the whole output
    tape: Tape
    within: Box  # in the tape's output
    want: Expected


class Inseparable(Exception):
    """A part turned out to depend on the others."""


def _worst_first(found: Collection[Box], got: Any, exact: Any) -> list[Box]:
    """So that a failure is soon found."""
    return sorted(found, key=lambda box: -float((got[box].double() - exact[box]).abs().nan_to_num(math.inf).max()))


def slabs(tape: Tape, got: Mapping[str, Any], exact: Mapping[str, Any]) -> Iterator[Piece]:
    """For outputs that need the whole reference, such as a weight's gradient. A rerun keeps only the slab."""
    is_cut = {name: y.is_floating_point() and y.numel() > scaled_for(y, _SLAB_ELEMENTS) for name, y in got.items()}
    if small := [name for name in got if not is_cut[name]]:
        for name, want in zip(small, sampled(Replay(tape, names=small)), strict=True):
            yield Piece(name, (), tape, (), want)
    for name in filter(is_cut.get, got):
        found = list(
            boxes(got[name].shape, max(scaled_for(got[name], _SLAB_ELEMENTS), -(-got[name].numel() // _MOST_SLABS)))
        )
        for box in _worst_first(found, got[name], exact[name]):
            yield Piece(name, box, tape, box, sampled(partial(_slab, Replay(tape, names=[name]), box))[0])


def _slab(replay: Replay, box: Box) -> Sequence[Expected]:
    return [Expected(replay()[0].value[box].copy())]


class Parts:
    """Blocks of the leading axes. They count as independent only if the reference gives the same values on them."""

    def __init__(self, reference: Reference, tape: Tape, exact: Mapping[str, Any]) -> None:
        self._reference, self._exact = reference, exact
        self._boxes: list[Box] = []
        self.names: list[str] = []  # the outputs that can be had in parts
        first = next((y for y in exact.values() if y.ndim > 1), next(iter(exact.values())))
        largest = max((math.prod(y.shape) for node in tape.nodes for y in node.results if y), default=0)
        count = min(max(largest, first.numel()) // scaled_for(first, _PART_ELEMENTS), _MOST_PARTS)
        for depth in range(first.ndim - 1, 0, -1) if count > 1 else ():
            self._lead = first.shape[:depth]
            found = list(boxes(self._lead, math.prod(self._lead) // count))
            fitting = [name for name, x in reference.arguments.tensors.items() if self._fits(x)]
            # A square weight fits too, so the second try cuts the first argument alone.
            for self._cut in (fitting, fitting[:1])[: min(len(fitting), 2) if len(found) > 1 else 0]:
                if names := self._agreeing(found[-1]):
                    self._boxes, self.names = found, names
                    return

    def _fits(self, x: Any) -> bool:
        return bool(x.shape[: len(self._lead)] == self._lead)

    def _tape(self, box: Box) -> Tape:
        whole = self._reference.arguments
        leaves = whole.leaves | {name: whole.leaves[name].detach()[box].clone() for name in self._cut}
        cotangents = {(i, x[box].shape): x[box] for (i, _), x in whole.cotangents.items() if self._fits(x)}
        arguments = whole._replace(leaves=leaves, cotangents=cotangents)
        return self._reference._replace(arguments=arguments).recorded(Variant()).tape

    def _agreeing(self, box: Box) -> list[str]:
        try:
            tape = self._tape(box)
            values = dict(zip(tape.outputs, Replay(tape)(), strict=True))
        except Exception:  # the reference may refuse a part in any way
            return []
        return [name for name in self._exact if name in values and self._agrees(name, box, values[name].value.tensor)]

    def _agrees(self, name: str, box: Box, values: Any) -> bool:
        whole = self._exact[name]
        if not self._fits(whole) or (part := whole[box]).shape != values.shape:
            return False
        size = float(part.double().nan_to_num(0, 0, 0).abs().max()) * part.is_floating_point()
        return bool(torch.isclose(part.double(), values.double(), 0, _AGREEMENT * size, equal_nan=True).all())

    def pieces(self, got: Mapping[str, Any]) -> Iterator[Piece]:
        first = next(iter(got))
        for box in _worst_first(self._boxes, got[first], self._exact[first]):
            tape = self._tape(box)
            for name, want in zip(got, sampled(Replay(tape, names=list(got))), strict=True):
                if not self._agrees(name, box, want.value.tensor):
                    raise Inseparable
                yield Piece(name, box, tape, (), want)
