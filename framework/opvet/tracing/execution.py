"""Runs one operation of a reference in its own types, as a sound kernel might."""

from typing import Any, NamedTuple

import torch

from opvet.tracing.operations import KINDS, ROUTERS
from opvet.tracing.tape import replaced

# How far a ranked value is moved to find the other side of a near tie, in roundings of its type and of float32.
_TIE_ROUNDINGS, _TIE_FLOAT32_ROUNDINGS = 3, 64


class Variant(NamedTuple):
    """How to run the reference."""

    is_decomposed: bool = True  # into primitives, which reruns need
    operands: Any = None  # a type to round the operands of products to, as tensor cores do
    tie_seed: int | None = None  # for breaking near ties at random


class Executor:
    def __init__(self, variant: Variant) -> None:
        self._variant, self._ties = variant, torch.Generator().manual_seed(variant.tie_seed or 0)

    def __call__(self, op: Any, name: str, arguments: Any, options: Any) -> Any:
        is_product = KINDS.get(name) == "product"
        if is_product and self._variant.operands is not None:
            arguments = _floats_changed(arguments, lambda x: x.to(self._variant.operands).to(x.dtype))
        if self._variant.tie_seed is not None and name in ROUTERS:
            arguments = (_floats_changed(arguments[0], self._nudged), *arguments[1:])
        first = next((x for x in arguments if torch.is_tensor(x) and x.is_floating_point()), None)
        if first is None or first.itemsize >= 4:
            return op(*arguments, **options)
        # A CPU has few 16-bit kernels, and its products in them can be very slow.
        if not (is_product and first.is_cpu):
            try:
                return op(*arguments, **options)
            except RuntimeError as error:
                if "not implemented for" not in str(error) or op._schema.is_mutable:
                    raise
        return _floats_changed(op(*_floats_changed(arguments, torch.Tensor.float), **options), lambda y: y.to(first))

    def _nudged(self, x: Any) -> Any:
        steps = _TIE_ROUNDINGS * torch.finfo(x.dtype).eps, _TIE_FLOAT32_ROUNDINGS * torch.finfo(torch.float32).eps
        shares = (torch.rand(x.shape, generator=self._ties) - 0.5).to(x.device)
        return (x * (1 + max(steps) * shares)).to(x.dtype)


def _floats_changed(value: Any, change: Any) -> Any:
    return replaced(value, torch.Tensor, lambda x: change(x) if x.is_floating_point() else x)
