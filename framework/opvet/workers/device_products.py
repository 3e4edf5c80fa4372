"""Runs the reference's large products on a backend's GPU, if PyTorch can reach it."""

import importlib.util
from functools import cache

import numpy as np

from opvet.numerics.formats import Array


@cache
def _is_reachable(device: str) -> bool:
    if importlib.util.find_spec("torch") is None:
        return False
    import torch

    return device == "cpu" or (device.startswith("cuda") and bool(torch.cuda.is_available()))


def product_on(device: str, a: Array, b: Array) -> Array | None:
    """In float64, which no setting of PyTorch's shortens as TF32 does float32."""
    if not _is_reachable(device):
        return None
    import torch

    try:
        left, right = (torch.from_numpy(np.array(x)).to(device).double() for x in (a, b))
        return np.asarray((left @ right).cpu().numpy(), a.dtype)
    except torch.OutOfMemoryError:
        return None  # the kernel under test comes first
