"""What is known of an ONNX graph's tensors without running it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from opvet.core.errors import InvalidCase, require
from opvet.core.signature import DTYPE_OF_ONNX_TYPE
from opvet.numerics.formats import Array, DType, Shape, kind_of
from opvet.suite.expressions import expression

# The length of an axis that only a run can tell.
OPEN_LENGTH = 8


class Trial:
    """A tensor's values in one run of the model, computed when first asked for."""

    def __init__(self, compute: Callable[[], Array], after: Iterable["Trial | None"] = ()) -> None:
        self._compute, self._after = compute, [each for each in after if each]
        self._values: Array | None = None

    def __call__(self) -> Array:
        pending = [self]  # models are deeper than Python's stack
        while self._values is None:
            if waiting := [each for each in pending[-1]._after if each._values is None]:
                pending += waiting
            elif (ready := pending.pop())._values is None:
                ready._values = ready._compute()
        return self._values


class Value(NamedTuple):
    dtype: DType
    shape: Shape
    load: Callable[[], Array] | None = None  # lazy, as few weights are ever needed; None if only a run can tell
    constant: bool = False  # a weight, or computed from weights alone
    is_computed: bool = False  # by the reference, from other values
    trial: Trial | None = None  # for one without `load`
    is_guess: bool = False  # whether its shape is, or follows from one that is

    def in_trial(self) -> Array:
        return self.load() if self.load else self.trial() if self.trial else self.made_up()

    def made_up(self) -> Array:
        """Ones are valid as indices, lengths and masks. A third of other values are zero."""
        if kind_of(self.dtype) == "int":
            return np.ones(self.shape, self.dtype)
        values = np.random.default_rng(0).uniform(-1, 1, self.shape)
        values.reshape(-1)[1::3] = 0
        return values.astype(self.dtype)


class Unknown(NamedTuple):
    """A tensor that no case can describe."""

    reason: str  # follows "its input NAME"


class UnreadableData(Exception):
    """The file is at fault, not the node that needed the data."""


def of_tensor(proto: onnx.TensorProto, folder: Path, *, constant: bool) -> Value | Unknown:
    if proto.data_type not in DTYPE_OF_ONNX_TYPE:
        return foreign_type(proto.data_type)

    @cache
    def load() -> Array:
        try:
            return numpy_helper.to_array(proto, str(folder))
        except (OSError, ValueError, TypeError, onnx.checker.ValidationError) as error:
            raise UnreadableData(f"cannot read the tensor '{proto.name}': {error}") from None

    return Value(DTYPE_OF_ONNX_TYPE[proto.data_type], tuple(proto.dims), load, constant)


def of_array(array: Any, *, constant: bool = False) -> Value | Unknown:
    if isinstance(array, onnx.TensorProto):
        return of_tensor(array, Path(), constant=constant)
    if not isinstance(array, np.ndarray | np.generic):
        return Unknown("is not a tensor")
    if array.dtype not in DTYPE_OF_ONNX_TYPE.values():
        return Unknown(f"is {'string' if array.dtype == object else array.dtype}, a type that opvet lacks")
    return Value(array.dtype, array.shape, lambda: np.asarray(array), constant)


def foreign_type(code: int) -> Unknown:
    names = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}
    return Unknown(f"is {names.get(code, f'of type {code}')}, a type that opvet lacks")


def of_constant(node: onnx.NodeProto, folder: Path) -> Value | Unknown:
    require(len(node.attribute) == 1, f"the Constant '{node.name}' needs exactly one attribute")
    (attribute,) = node.attribute
    if attribute.name == "value":
        return of_tensor(attribute.t, folder, constant=True)
    dtype = {"value_int": np.int64, "value_float": np.float32}.get(attribute.name.removesuffix("s"))
    if dtype is None:
        return Unknown(f"is a {attribute.name}, which opvet cannot hold")
    return of_array(np.array(onnx.helper.get_attribute_value(attribute), dtype), constant=True)


def of_declaration(
    name: str, declared: onnx.TypeProto, dims: Mapping[str, int], like: Value | None = None
) -> Value | Unknown | None:
    """None if the declaration leaves something open, unless that may be guessed from a tensor `like` it."""
    if declared.WhichOneof("value") not in (None, "tensor_type"):
        return Unknown("is not a tensor")
    tensor = declared.tensor_type
    if tensor.elem_type and tensor.elem_type not in DTYPE_OF_ONNX_TYPE:
        return foreign_type(tensor.elem_type)
    sizes = _sizes(name, declared, dims)
    if tensor.elem_type and tensor.HasField("shape") and not any(isinstance(size, str) for size in sizes):
        return Value(DTYPE_OF_ONNX_TYPE[tensor.elem_type], tuple(map(int, sizes)))
    if like is None:
        return None
    shape = tuple(OPEN_LENGTH if isinstance(size, str) else size for size in sizes)
    dtype = DTYPE_OF_ONNX_TYPE.get(tensor.elem_type, like.dtype)
    return Value(dtype, shape if tensor.HasField("shape") else like.shape, is_guess=True)


def other_guesses(guess: Value, others: Sequence[Value], groups: int) -> Iterator[Value]:
    """Shapes that may suit a node's other operands: with one of their sizes, as their own, or an image for them."""
    shapes: list[Shape] = []
    for other in others:
        sizes = [size * groups for size in other.shape[:2]] + list(other.shape[-2:])
        for axis in reversed(range(len(guess.shape))):
            shapes += [(*guess.shape[:axis], size, *guess.shape[axis + 1 :]) for size in sizes]
        shapes += [other.shape, *((1, size, *[2 * OPEN_LENGTH] * (len(other.shape) - 2)) for size in sizes)]
    return (guess._replace(shape=shape, trial=None) for shape in dict.fromkeys(shapes))


def open_sizes(inputs: Iterable[onnx.ValueInfoProto], dims: Mapping[str, int]) -> list[str]:
    """The names of the sizes that `dims` must still give."""
    sizes = (size for info in inputs for size in _sizes(info.name, info.type, dims))
    return list(dict.fromkeys(size for size in sizes if isinstance(size, str)))


def _sizes(name: str, declared: onnx.TypeProto, dims: Mapping[str, int]) -> list[int | str]:
    """A size with neither a number nor a name is called after its tensor and its axis."""
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else _size(dim.dim_param or f"{name}.{axis}", dims)
        for axis, dim in enumerate(declared.tensor_type.shape.dim)
    ]


def _size(text: str, dims: Mapping[str, int]) -> int | str:
    """Exporters also write sizes such as `past + 1`."""
    try:
        size = dims[text] if text in dims else expression(text)(dims)
    except InvalidCase:
        return text
    return size if type(size) is int and size >= 0 else text
