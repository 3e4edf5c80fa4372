"""ONNX's operators in terms of PyTorch's. Importing a family's module fills the table."""

from opvet_torch.operators import elementwise, layers, movement, reductions, windows
from opvet_torch.operators.table import KERNELS

__all__ = ["KERNELS", "elementwise", "layers", "movement", "reductions", "windows"]
