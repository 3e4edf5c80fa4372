"""What a backend is asked to compute."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from opvet.numerics.formats import NAMES, DType, Shape

DEFAULT_OPSET = 24
MODEL = "Model"  # the `op` of a graph that is a whole model, in which a failure is traced to a node
GRAD = ".grad"  # ends the name of a gradient or a cotangent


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
    """A typed graph with its attributes; a single operator is a graph of one step. It holds no expected values."""

    id: str
    op: str
    opset: int
    attrs: Mapping[str, Any]
    inputs: tuple[Tensor | None, ...]  # in ONNX order; None is an omitted optional input
    outputs: tuple[Tensor, ...]  # those asked for, in ONNX order
    opset_pinned: bool = False  # False lets a backend use any opset with the same meaning
    steps: tuple["Step", ...] = ()  # for a fused kernel, the graph that defines it, in the order of execution
    output_places: tuple[int, ...] = ()  # the outputs' positions in ONNX order, if one before the last is left out
    open_axes: Mapping[str, Mapping[int, str]] = {}  # by input, the names of the sizes that a whole model leaves open
    gradients: tuple[str, ...] = ()  # the inputs whose gradients are the last of `outputs`
    cotangents: tuple[str, ...] = ()  # the outputs whose cotangents are the last of `inputs`
    precision: str = ""  # a reduced one that the case permits any backend, as a backend would declare it

    @property
    def forward(self) -> "Case":
        """The case without its gradients and cotangents."""
        if not self.gradients:
            return self
        inputs, outputs = self.inputs[: len(self.inputs) - len(self.cotangents)], self.outputs[: -len(self.gradients)]
        return self._replace(inputs=inputs, outputs=outputs, gradients=(), cotangents=())

    def input(self, position: int) -> Tensor:
        """An input that the operator cannot do without."""
        tensor = self.inputs[position]
        if tensor is None:
            raise IndexError(f"{self.op} has no input {position} in {self.id}")
        return tensor

    @property
    def graph(self) -> tuple["Step", ...]:
        """The steps, or else the forward case itself as its only step."""
        if self.steps:
            return self.steps
        if self.gradients:
            return self.forward.graph
        inputs = tuple(tensor and tensor.name for tensor in self.inputs)
        return (Step(self, inputs, tuple(tensor.name for tensor in self.outputs)),)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in (*self.inputs, *self.outputs) if tensor is not None)


class Step(NamedTuple):
    """One node of a graph. Names are those of the graph's inputs, or of earlier steps' results."""

    case: Case
    inputs: tuple[str | None, ...]  # one for each of `case.inputs`
    outputs: tuple[str, ...]  # one for each of `case.outputs`

    @property
    def output(self) -> str:
        return self.outputs[0]
