"""Arrays as tensors. numpy lacks bfloat16 and float8, so data crosses as integers of the same width."""

from typing import Any

import torch

from opvet.numerics.formats import Array, DType
from opvet.tracing.device_array import TORCH_TYPES


def has_tensors(dtype: DType) -> bool:
    """PyTorch names the integers narrower than a byte, but has no operations on them."""
    return dtype in TORCH_TYPES and not dtype.name.endswith(("int2", "int4"))


def to_tensor(array: Array) -> Any:
    """Shares the array's memory and strides."""
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(TORCH_TYPES[array.dtype])
