"""Between numpy and PyTorch. numpy lacks bfloat16 and float8, so data crosses as integers of the same width."""

from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
import torch

import opvet

Array = npt.NDArray[Any]


def torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    if dtype.name.endswith("int4"):
        raise opvet.Unsupported(f"PyTorch has no {dtype} kernels")
    return getattr(torch, dtype.name)


def to_tensor(array: Array) -> torch.Tensor:
    """Shares the array's memory and strides, so that a layout reaches the kernel and a changed input is seen."""
    dtype = torch_dtype(array.dtype)
    if not array.flags.writeable or min(array.strides, default=0) < 0:
        array = array.copy(order="K")
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)


def to_array(tensor: torch.Tensor) -> Array:
    name = str(tensor.dtype).removeprefix("torch.")
    bits = tensor.cpu().view(getattr(torch, f"int{8 * tensor.element_size()}"))
    return bits.numpy().view(getattr(ml_dtypes, name, name))
