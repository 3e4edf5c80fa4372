"""The value that a oneDNN primitive carries from its operation, through its post-ops, into its output."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opvet.cases.graphs import GraphBuilder, Wanted
from opvet.core.case import Tensor
from opvet.core.errors import require
from opvet.core.job import Source
from opvet.core.operator import Operator
from opvet.core.signature import ONNX_TYPES
from opvet.importers.benchdnn.attributes import FUNCTIONS, MASKS, Spread
from opvet.numerics.formats import FLOAT32, INT64, DType, Shape, convert, is_float

RESULT = "Y"


class Chain:
    """A graph under construction. `wide` is the type in which oneDNN computes."""

    def __init__(self, graph: GraphBuilder, operators: Mapping[str, Operator], wide: DType = FLOAT32) -> None:
        self.graph, self.operators, self.wide = graph, operators, wide

    def __getitem__(self, name: str) -> Tensor:
        return self.graph.tensors[name]

    def input(self, tensor: Tensor, source: Source) -> str:
        """A name that is taken gets a number."""
        taken = {name.lower() for name in (*self.graph.tensors, RESULT)}
        names = (tensor.name + (str(count) if count > 1 else "") for count in range(1, len(taken) + 2))
        return self.graph.input(tensor._replace(name=next(name for name in names if name.lower() not in taken)), source)

    def literal(self, name: str, values: Any, dtype: DType | None = None) -> str:
        array = convert(np.array(values), dtype or self.wide)
        return self.input(Tensor(name, array.dtype, array.shape, constant=True), array)

    def step(self, op: str, *inputs: str | None, into: DType | None = None, **attrs: Any) -> str:
        return self.graph.add(self.operators[op], inputs, attrs, {0: Wanted(dtype=into)})[0]

    def cast(self, x: str, dtype: DType | None = None) -> str:
        dtype = dtype or self.wide
        return x if self[x].dtype == dtype else self.step("Cast", x, to=ONNX_TYPES[dtype])

    def reshaped(self, x: str, shape: Sequence[int]) -> str:
        return self.step("Reshape", x, self.literal("shape", shape, INT64), allowzero=int(0 in shape))

    def alike(self, x: str, y: str) -> tuple[str, str]:
        """Two 16-bit floats of one type stay in it, as a framework would have them."""
        dtype = self[x].dtype
        is_kept = dtype == self[y].dtype and is_float(dtype) and dtype.itemsize == 2
        return (x, y) if is_kept else (self.cast(x), self.cast(y))

    def combined(self, op: str, x: str, parameter: str) -> str:
        """Along an axis where `parameter` is shorter than `x`, each of its values serves a block."""
        x, parameter = self.alike(x, parameter)
        shape, counts = self[x].shape, self[parameter].shape
        if all(count in (1, size) for count, size in zip(counts[::-1], shape[::-1], strict=False)):
            return self.step(op, x, parameter)
        axes = [(c, s // c) if c not in (1, s) else (s,) for c, s in zip(counts, shape, strict=True)]
        by_block = [n for count, sizes in zip(counts, axes, strict=True) for n in (count, 1)[: len(sizes)]]
        blocks = self.reshaped(x, [size for sizes in axes for size in sizes])
        return self.reshaped(self.step(op, blocks, self.reshaped(parameter, by_block)), shape)

    def linear(self, x: str, alpha: float, beta: float = 0) -> str:
        if alpha != 1:
            x = self.step("Mul", self.cast(x), self.literal("alpha", alpha))
        return self.step("Add", self.cast(x), self.literal("beta", beta)) if beta else x

    def function(self, x: str, name: str, alpha: float, beta: float) -> str:
        if name == "linear":
            return self.linear(x, alpha, beta)
        if form := single_operator(name, alpha, beta):
            op, attrs, constants = form
            x = self.cast(x) if constants else x
            return self.step(op, x, *(self.literal(*pair) for pair in constants.items()), **attrs)
        x = self.cast(x)
        if name == "hardswish":
            return self.step("Mul", x, self.step("HardSigmoid", x, alpha=alpha, beta=beta))
        if name == "pow":
            return self.linear(self.function(x, name, 1, beta), alpha)
        return self.step("Div", self.step("Softplus", self.linear(x, alpha)), self.literal("alpha", alpha))


def single_operator(name: str, alpha: float, beta: float) -> tuple[str, dict[str, Any], dict[str, float]] | None:
    """The operator that an eltwise function is, its attributes, and its further inputs."""
    op = FUNCTIONS[name]
    if name == "relu" and alpha:
        return "LeakyRelu", {"alpha": alpha}, {}
    if op in ("Elu", "Swish"):
        return op, {"alpha": alpha}, {}
    if op in ("Affine", "HardSigmoid"):
        return op, {"alpha": alpha, "beta": beta}, {}
    if op == "Gelu":
        return op, {"approximate": "tanh" if name == "gelu_tanh" else "none"}, {}
    if name in ("soft_relu", "pow") and alpha != 1:
        return None
    if op == "HardSwish" and (abs(alpha - 1 / 6) > 1e-7 or beta != 0.5):
        return None
    constants = {"Clip": {"min": alpha, "max": beta}, "Pow": {"exponent": 2 if name == "square" else beta}}
    return op, {}, constants.get(op, {})


def spread_shape(spread: Spread, shape: Shape, *, is_matrix: bool = False) -> Shape:
    """A scalar, or of the same rank as `shape`. In a matrix, the names of policies count from the last axis."""
    rank = len(shape)
    mask = MASKS[spread.mask] if spread.mask in MASKS else int(spread.mask)
    if is_matrix and spread.mask in ("per_oc", "per_dim_1", "per_ocic"):
        mask <<= rank - 2
    groups = ((1,) * rank + spread.groups)[-rank:]
    pairs = enumerate(zip(shape, groups, strict=True))
    sizes = [(size, group) if mask >> axis & 1 else (1, 1) for axis, (size, group) in pairs]
    require(not any(size % group for size, group in sizes), f"the groups do not divide {'x'.join(map(str, shape))}")
    counts = tuple(size // group for size, group in sizes)
    return () if math.prod(counts) == 1 else counts
