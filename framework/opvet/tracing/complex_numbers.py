"""The complex arithmetic of a rotary embedding, on real and imaginary parts."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

_MOVES = ("clone", "index", "index_select", "repeat", "neg")


def complex_formula(op: Any, name: str, arguments: Any) -> Callable[..., Any] | None:
    if name == "complex":
        return _joined
    if name == "polar":
        return lambda size, angle: _joined(size * angle.cos(), size * angle.sin())
    if name not in ("mul", *_MOVES) or not any(torch.is_tensor(x) and x.is_complex() for x in arguments):
        return None
    if name == "mul":
        return _product
    return lambda x, *rest, **options: _joined(*(op(part, *rest, **options) for part in _parts(x)))


def _product(x: Any, y: Any) -> Any:
    (a, b), (c, d) = _parts(x), _parts(y)
    return _joined(a * c - b * d, a * d + b * c)


def _parts(x: Any) -> tuple[Any, Any]:
    if not torch.is_tensor(x):
        return x.real, x.imag
    if not x.is_complex():
        return x, 0
    with _disable_current_modes():
        real, imaginary = torch.view_as_real(x.conj() if x.is_conj() else x).unbind(-1)
    return real, -imaginary if x.is_conj() else imaginary


def _joined(real: Any, imaginary: Any) -> Any:
    return torch.view_as_complex(torch.stack(torch.broadcast_tensors(real, imaginary), -1))
