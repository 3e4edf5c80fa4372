"""A reference on its arguments: its tape, and the independent parts into which a large one falls."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from opvet.numerics.tiles import Box, boxes
from opvet.tracing.invocation import Arguments, Function, invoked
from opvet.tracing.recording import Variant, record
from opvet.tracing.replay import Replay
from opvet.tracing.tape import Tape

# A part has about this many elements in its largest result, unless that would make too many parts.
_PART_ELEMENTS, _MOST_PARTS = 1 << 17, 256
# Two float64 runs that differ only in the order of their sums agree to this share of a tensor's size.
_AGREEMENT = 1e-9


class Recorded(NamedTuple):
    tape: Tape
    tensors: dict[str, Any]  # as PyTorch computed them: outputs, then arguments written in place, then gradients
    outputs: dict[str, Any]  # with those that are no tensors
    aliases: set[str]  # the outputs that share memory with an argument


class Reference(NamedTuple):
    function: Function
    arguments: Arguments
    differentiable: Collection[int] | None = None

    def recorded(self, variant: Variant) -> Recorded:
        own, outputs = self.arguments.copied(), {}

        def run() -> dict[str, Any]:
            results = invoked(self.function, own, self.differentiable)
            outputs.update(results.outputs)
            everything = results.outputs | own.tensors | results.gradients
            return {name: y for name, y in everything.items() if torch.is_tensor(y)}

        tape, tensors = record(run, variant)
        given = {tape.outputs[name].storage for name in own.tensors}
        aliases = {name for name in outputs if name in tensors and tape.outputs[name].storage in given}
        for name in own.tensors:
            if tape.outputs[name].storage not in tape.written:
                del tape.outputs[name], tensors[name]
        return Recorded(tape, tensors, outputs, aliases)


class Parts:
    """Blocks of the leading axes. They count as independent only if the reference gives the same values on them."""

    def __init__(self, reference: Reference, tape: Tape, exact: Mapping[str, Any]) -> None:
        self._reference, self._exact = reference, exact
        self.boxes: list[Box] = []
        self.names: list[str] = []  # the outputs that can be had in parts
        first = next(iter(exact.values()))
        largest = max((math.prod(y.shape) for node in tape.nodes for y in node.results if y), default=0)
        count = min(max(largest, first.numel()) // _PART_ELEMENTS, _MOST_PARTS)
        for depth in range(first.ndim - 1, 0, -1) if count > 1 else ():
            self._lead = first.shape[:depth]
            found = list(boxes(self._lead, math.prod(self._lead) // count))
            fitting = [name for name, x in reference.arguments.tensors.items() if self._fits(x)]
            # A square weight fits too, so the second try cuts the first argument alone.
            for self._cut in (fitting, fitting[:1])[: min(len(fitting), 2) if len(found) > 1 else 0]:
                if names := self._agreeing(found[-1]):
                    self.boxes, self.names = found, names
                    return

    def _fits(self, x: Any) -> bool:
        return bool(x.shape[: len(self._lead)] == self._lead)

    def _tape(self, box: Box) -> Tape:
        whole = self._reference.arguments
        leaves = whole.leaves | {name: whole.leaves[name].detach()[box].clone() for name in self._cut}
        cotangents = {
            f"{key.split()[0]} {tuple(x[box].shape)}": x[box] for key, x in whole.cotangents.items() if self._fits(x)
        }
        arguments = whole._replace(leaves=leaves, cotangents=cotangents)
        return self._reference._replace(arguments=arguments).recorded(Variant()).tape

    def _agreeing(self, box: Box) -> list[str]:
        try:
            tape = self._tape(box)
            values = dict(zip(tape.outputs, Replay(tape)(), strict=True))
        except Exception:  # the reference may refuse a part in any way
            return []
        return [name for name in self._exact if name in values and self.agrees(name, box, values[name].value.tensor)]

    def agrees(self, name: str, box: Box, values: Any) -> bool:
        whole = self._exact[name]
        if not self._fits(whole) or (part := whole[box]).shape != values.shape:
            return False
        size = float(part.double().nan_to_num(0, 0, 0).abs().max()) * part.is_floating_point()
        return bool(torch.isclose(part.double(), values.double(), 0, _AGREEMENT * size, equal_nan=True).all())

    def tapes(self, order: Collection[Box]) -> Iterator[tuple[Box, Tape]]:
        return ((box, self._tape(box)) for box in order)
