"""The float32 factors of a product, with fewer bits, as tensor cores take them."""

from typing import Any, NamedTuple

import torch

from opvet.tracing.operations import KINDS

# The other arguments are added, at full precision.
_POSITIONS = {"addmm": (1, 2), "baddbmm": (1, 2), "convolution_backward": (0, 1, 2)}


class Shortening(NamedTuple):
    bits: int
    truncates: bool  # as Triton's `dot` does; cuBLAS rounds

    def applied(self, name: str, arguments: Any) -> Any:
        positions = _POSITIONS.get(name, (0, 1)) if KINDS.get(name) == "product" else ()
        return tuple(self._short(x) if i in positions and x.is_floating_point() else x for i, x in enumerate(arguments))

    def _short(self, x: Any) -> Any:
        step = 1 << (24 - self.bits)
        raw = x.float().view(torch.int32) + (0 if self.truncates else step // 2)
        return (raw & -step).view(torch.float32).to(x.dtype)
