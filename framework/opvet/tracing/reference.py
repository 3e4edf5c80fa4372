"""A reference on its arguments, and what it gives when it is recorded."""

from collections.abc import Collection
from typing import Any, NamedTuple

import torch

from opvet.tracing.execution import Variant
from opvet.tracing.invocation import Arguments, Function, invoked
from opvet.tracing.recording import record
from opvet.tracing.tape import Tape, as_real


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
            everything = results.outputs | {name: as_real(x) for name, x in own.tensors.items()} | results.gradients
            return {name: y for name, y in everything.items() if torch.is_tensor(y)}

        tape, tensors = record(run, variant)
        given = {tape.outputs[name].storage for name in own.tensors}
        aliases = {name for name in outputs if name in tensors and tape.outputs[name].storage in given}
        for name in own.tensors:
            if tape.outputs[name].storage not in tape.written:
                del tape.outputs[name], tensors[name]
        return Recorded(tape, tensors, outputs, aliases)
