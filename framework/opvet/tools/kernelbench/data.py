"""Data on which a kernel that passes by luck does not. Zeros stay zeros, so a triangular matrix stays one."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

# exp(100) overflows float32. The smaller factor serves where the reference cannot take that one.
_LARGE = (100, 10)


def floats(values: Any) -> list[torch.Tensor]:
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor) and x.is_floating_point()]


def is_finite(values: Any) -> bool:
    return all(bool(x.float().isfinite().all() if x.itemsize < 4 else x.isfinite().all()) for x in floats(values))


def copied(values: Any) -> Any:
    return tree_map(lambda x: x.detach().clone() if isinstance(x, torch.Tensor) else x, values)


def variants(kind: str, inputs: list[Any]) -> Iterator[list[Any]]:
    """Inputs of that kind, the most telling first. None if the given ones are of that kind already."""
    changes: dict[str, list[Callable[[torch.Tensor], torch.Tensor]]] = {
        "zero-mean": [_centred],
        "negative": [lambda x: -x.abs()],
        "large": [lambda x, factor=factor: x * factor for factor in _LARGE],  # type: ignore[misc]
    }
    for change in changes[kind]:
        changed = tree_map(lambda x, change=change: change(x) if _is_data(x) else x, inputs)
        pairs = zip(floats(inputs), floats(changed), strict=True)
        if any(x is not y and not torch.equal(x, y) for x, y in pairs):
            yield changed


def _is_data(x: Any) -> bool:
    """Labels, signs and masks that are held in floats keep their meaning."""
    if not (isinstance(x, torch.Tensor) and x.is_floating_point() and x.itemsize > 1):
        return False
    return bool(x.isfinite().all() and (x != x.round()).any())


def _centred(x: torch.Tensor) -> torch.Tensor:
    if (x > 0).any() and (x < 0).any() and x.mean().abs() < x.std() / 2:
        return x
    return torch.where(x == 0, x, x - x[x != 0].mean()) if x.numel() > 1 else x


def differ_plainly(outputs: Any, others: Any) -> bool:
    """Whether two answers are so far apart that no allowance could hold both."""
    pairs = [(x.double(), y.double()) for x, y in zip(floats(outputs), floats(others), strict=False)]
    return any(x.shape != y.shape or bool((x - y).norm() > x.norm() / 4 > 1e-3 * x.numel() ** 0.5) for x, y in pairs)
