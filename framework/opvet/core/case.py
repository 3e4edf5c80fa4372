"""What a backend is asked to compute."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from opvet.core.dtypes import NAMES, DType, Shape

DEFAULT_OPSET = 24


class Tensor(NamedTuple):
    name: str
    dtype: DType
    shape: Shape
    constant: bool = False  # a weight known beforehand
    layout: str | None = None  # how it lies in memory; None is row-major

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{NAMES[self.dtype]}{list(self.shape)}"


class Case(NamedTuple):
    """One operator with its attributes and tensor types. It never holds the expected values."""

    id: str
    op: str
    opset: int
    attrs: Mapping[str, Any]
    inputs: tuple[Tensor | None, ...]  # in ONNX order; None is an omitted optional input
    outputs: tuple[Tensor, ...]  # those asked for, in ONNX order
    opset_pinned: bool = False  # False lets a backend use any opset with the same meaning
    steps: tuple["Step", ...] = ()  # for a fused kernel, the chain that defines it

    def input(self, position: int) -> Tensor:
        """An input that the operator cannot do without."""
        tensor = self.inputs[position]
        if tensor is None:
            raise IndexError(f"{self.op} has no input {position} in {self.id}")
        return tensor

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in (*self.inputs, *self.outputs) if tensor is not None)


class Step(NamedTuple):
    """One link of a fused kernel. Names are those of the fused case's tensors, or of earlier steps' results."""

    case: Case
    inputs: tuple[str | None, ...]
    output: str
