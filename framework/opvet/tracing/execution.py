"""Runs one operation of a reference in its own types, as a sound kernel might."""

import random
from typing import Any, NamedTuple

import torch

from opvet.numerics.formats import FLOAT32
from opvet.numerics.rerun import NOISE_DEVIATION
from opvet.tracing.device_array import numpy_type, on_device, tensor_of
from opvet.tracing.factors import Shortening
from opvet.tracing.operations import ACCUMULATING, FUSED, KINDS, ROUTERS, SOFTMAX_BACKWARD
from opvet.tracing.rules import flash_noise
from opvet.tracing.tape import replaced

# How far a ranked value is moved to find the other side of a near tie, in roundings of its type and of float32.
_TIE_ROUNDINGS, _TIE_FLOAT32_ROUNDINGS = 3, 64


class Variant(NamedTuple):
    """How to run the reference."""

    is_decomposed: bool = True  # into primitives, which reruns need
    # A type to round the operands of products to, as tensor cores do, and attention's output before its backward.
    operands: Any = None
    tie_seed: int | None = None  # for breaking near ties at random
    shortening: Shortening | None = None  # for a declared precision

    def leaves_whole(self, name: str) -> bool:
        return name in FUSED and not self.is_decomposed and (self.operands is None or name != SOFTMAX_BACKWARD)


class Executor:
    def __init__(self, variant: Variant) -> None:
        self._variant, self._random = variant, random.Random(variant.tie_seed or 0)

    def __call__(self, op: Any, name: str, arguments: Any, options: Any) -> Any:
        if KINDS.get(name) == "product" and self._variant.operands not in (None, torch.float32):
            arguments = _floats_changed(arguments, lambda x: x.to(self._variant.operands).to(x.dtype))
        if self._variant.shortening:
            arguments = self._variant.shortening.applied(name, arguments)
        if self._variant.tie_seed is not None and name in ROUTERS:
            arguments = (_floats_changed(arguments[0], self._nudged), *arguments[1:])
        first = next((x for x in arguments if _is_float(x)), None)
        if first is None or first.itemsize >= 4:
            return op(*arguments, **options)
        is_mixed = options.get("dtype") or any(_is_float(x) and x.dtype != first.dtype for x in arguments)
        if name not in ACCUMULATING or is_mixed:
            try:
                return op(*arguments, **options)
            except RuntimeError as error:
                if "not implemented for" not in str(error) or op._schema.is_mutable:
                    raise
        return _floats_changed(op(*_floats_changed(arguments, torch.Tensor.float), **options), lambda y: y.to(first))

    def marked(self, name: str, x: Any, *others: Any) -> Any:
        if name != "from-output" or self._variant.operands is None or x.dtype != torch.float32:
            return x.clone()
        noise = flash_noise(on_device(x), on_device(others[0]), numpy_type(self._variant.operands), FLOAT32)
        return x + self._uniform(x).sign() * NOISE_DEVIATION * tensor_of(noise)

    def _nudged(self, x: Any) -> Any:
        steps = _TIE_ROUNDINGS * torch.finfo(x.dtype).eps, _TIE_FLOAT32_ROUNDINGS * torch.finfo(torch.float32).eps
        return (x * (1 + max(steps) * self._uniform(x))).to(x.dtype)

    def _uniform(self, like: Any) -> Any:
        """From -0.5 to 0.5, leaving PyTorch's own generator to the reference."""
        generator = torch.Generator(like.device).manual_seed(self._random.getrandbits(63))
        return torch.rand(like.shape, generator=generator, device=like.device) - 0.5


def _is_float(x: Any) -> bool:
    return bool(torch.is_tensor(x) and x.is_floating_point())


def _floats_changed(value: Any, change: Any) -> Any:
    return replaced(value, torch.Tensor, lambda x: change(x) if x.is_floating_point() else x)
