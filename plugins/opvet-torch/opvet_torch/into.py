"""Writing an output into given memory, through the `out=` of the function that makes it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

import opvet
from opvet_torch.tensors import Array, to_tensor


class Calls(TorchFunctionMode):  # type: ignore[misc]
    """Records which call gave each tensor."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[tuple[Any, str, Sequence[Any], dict[str, Any]]] = []

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._calls.append((result, getattr(func, "__name__", ""), args, kwargs or {}))
        return result

    def again_into(self, result: torch.Tensor, output: opvet.Tensor) -> Array | None:
        """None where PyTorch cannot be told where to write."""
        name, args, kwargs = next((call[1:] for call in self._calls if call[0] is result), ("", (), {}))
        room = opvet.allocate(output)
        try:
            getattr(torch, name)(*args, **kwargs, out=to_tensor(room))
        except (AttributeError, TypeError):
            return None
        return room
