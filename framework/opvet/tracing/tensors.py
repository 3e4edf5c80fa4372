"""Arrays as tensors. numpy lacks bfloat16 and float8, so data crosses as integers of the same width."""

from typing import Any

import torch

from opvet.numerics.formats import Array
from opvet.tracing.device_array import TORCH_TYPES


def to_tensor(array: Array) -> Any:
    """Shares the array's memory and strides."""
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(TORCH_TYPES[array.dtype])
