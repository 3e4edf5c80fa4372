"""Between numpy and PyTorch. numpy lacks bfloat16 and float8, so data crosses as integers of the same width."""

from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
import torch

import opvet

Array = npt.NDArray[Any]


def torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    if dtype.name.endswith(("int2", "int4")) or not hasattr(torch, dtype.name):
        raise opvet.Unsupported(f"PyTorch has no {dtype} kernels")
    return getattr(torch, dtype.name)


def to_tensor(array: Array) -> torch.Tensor:
    """Shares the array's memory and strides, so that a layout reaches the kernel and a changed input is seen."""
    dtype = torch_dtype(array.dtype)
    if not array.flags.writeable or min(array.strides, default=0) < 0:
        array = array.copy(order="K")
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)


def moved(x: torch.Tensor, device: str) -> torch.Tensor:
    """A copy with the same strides and misalignment. `x.to(device)` would make it dense and aligned."""
    offset = x.data_ptr() % 16 // x.element_size()
    span = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True)) if x.numel() else 0
    storage = torch.empty(offset + span, dtype=x.dtype, device=device)
    storage[offset:] = x.as_strided([span], [1])
    return storage.as_strided(x.shape, x.stride(), offset)


def require_unchanged(name: str, original: torch.Tensor, copy: torch.Tensor) -> None:
    before, after = (to_array(x).view(f"i{x.element_size()}") for x in (original, copy))
    if changed := np.count_nonzero(before != after):
        raise opvet.Fault(f"the backend wrote to {changed:,} element(s) of its input {name}", "input-changed")


def to_array(tensor: torch.Tensor) -> Array:
    name = str(tensor.dtype).removeprefix("torch.")
    bits = tensor.cpu().view(getattr(torch, f"int{8 * tensor.element_size()}"))
    return bits.numpy().view(getattr(ml_dtypes, name, name))
