"""Shape rules, default data and precisions that several families share."""

import math
import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from opvet.core.data import integers, uniform
from opvet.core.errors import InvalidCase
from opvet.core.signature import DTYPE_OF_ONNX_TYPE
from opvet.numerics.formats import DTYPES, Kind, coarsest, float_format, kind_of, value_range
from opvet.numerics.precision import arithmetic, computing_with
from opvet.operators.base import Array, Case, Data, Draw, DType, Shape, Tensor, Test, require

NUMBERS: tuple[Kind, ...] = ("float", "int")


def storage_unit() -> float:
    """The relative error of writing an intermediate in the tensors' own type."""
    return float_format(arithmetic().storage).unit


def stored_in(dtype: DType) -> AbstractContextManager[None]:
    """For a stage whose steps ONNX holds in a type of their own. A declared precision may still be lower."""
    settings = arithmetic()
    declared = settings.declared
    lowest = coarsest(dtype, settings.registers, *([] if declared.tensors is None else [declared.tensors]))
    return computing_with(settings.storing(settings.registers if declared.wide_intermediates else lowest))


def optional_input(case: Case, position: int) -> Tensor | None:
    return case.inputs[position] if position < len(case.inputs) else None


def filled_to(count: int, inputs: Sequence[Any]) -> tuple[Any, ...]:
    """The first `count` inputs, with None for those that are omitted at the end."""
    return (*inputs, *[None] * count)[:count]


def generator_for(case: Case) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(case.id.encode()))


def sample_unary(draw: Draw) -> Test:
    return {"inputs": [draw.shape()]}


def sample_with_vector(draw: Draw) -> Test:
    shape = draw.shape(1, empty=False)
    return {"inputs": [shape, shape[-1:]]}


def same_shape(case: Case, x: Tensor, *others: Any) -> Shape:
    return x.shape


def same_shape_after(check: Callable[[Case], Any]) -> Callable[..., Shape]:
    def shape(case: Case, x: Tensor, *others: Any) -> Shape:
        check(case)
        return x.shape

    return shape


def within_limits(**most: Callable[[Case], int]) -> Callable[..., None]:
    """A `check` that each input of these names holds positions or lengths from 0 to its `most(case)`."""

    def check(case: Case, *literals: Array | None) -> None:
        for tensor, x in zip(case.inputs, literals, strict=False):
            if tensor is not None and tensor.name in most and x is not None:
                message = f"{tensor.name} must lie between 0 and {(limit := most[tensor.name](case))}"
                require(((x >= 0) & (x <= limit)).all(), message, "inputs", tensor.name)

    return check


def up_to(most: Callable[[Case], int]) -> Callable[[Case, Tensor], Data]:
    """Data for such an input."""
    return lambda case, _: integers(0, max(most(case), 0))


def named_type(case: Case, name: str) -> DType:
    """The type whose ONNX code an attribute holds."""
    code = case.attrs[name]
    require(code in DTYPE_OF_ONNX_TYPE, f"opvet has no type with the ONNX code {code}", "attrs", name)
    return DTYPE_OF_ONNX_TYPE[code]


def broadcast(*shapes: Shape) -> Shape:
    # numpy's own refuses shapes too big to allocate, and those must still be listed.
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                listed = " and ".join(str(list(each)) for each in shapes)
                raise InvalidCase(f"shapes {listed} do not broadcast", "inputs")
    return tuple(result)


def broadcast_shape(case: Case, *inputs: Tensor | None) -> Shape:
    return broadcast(*(tensor.shape for tensor in inputs if tensor is not None))


def require_broadcasts_to(tensor: Tensor | None, shape: Shape) -> None:
    if tensor is not None:
        fits = tensor.ndim <= len(shape) and all(
            own in (1, size) for own, size in zip(tensor.shape[::-1], shape[::-1], strict=False)
        )
        require(fits, f"{tensor.name} {list(tensor.shape)} does not broadcast to {list(shape)}", "inputs", tensor.name)


def require_shape(tensor: Tensor | None, *shapes: Shape) -> None:
    if tensor is not None and tensor.shape not in shapes:
        wanted = " or ".join(dict.fromkeys(str(list(shape)) for shape in shapes))
        raise InvalidCase(f"{tensor.name} must have shape {wanted}, not {list(tensor.shape)}", "inputs", tensor.name)


def require_one_kind(*tensors: Tensor | None) -> None:
    dtypes = {tensor.dtype for tensor in tensors if tensor is not None}
    require(len(set(map(kind_of, dtypes))) == 1, "the operands must be all floats or all integers", "inputs")
    # numpy would combine them as floats.
    require(DTYPES["uint64"] not in dtypes or len(dtypes) == 1, "uint64 does not mix with other types", "inputs")


def checked_axis(axis: int, rank: int, *path: str) -> int:
    """The axis counted from the front."""
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}", *(path or ("attrs", "axis")))
    return axis % rank


def stated_axis(case: Case) -> int:
    """The attribute `axis`, counted from the front of the first input."""
    return checked_axis(case.attrs["axis"], case.input(0).ndim)


def checked_axes(axes: Sequence[int], rank: int, *path: str) -> tuple[int, ...]:
    counted = tuple(checked_axis(int(axis), rank, *path) for axis in axes)
    require(len(set(counted)) == len(counted), f"axes {[int(axis) for axis in axes]} repeat an axis", *path)
    return counted


def products_of(length: Callable[[Case], int]) -> Callable[[Case], int]:
    """How many multiply-adds a case takes, if each output is a sum of that length."""
    return lambda case: case.outputs[0].size * length(case)


def or_any_integer(floats: Data) -> Callable[[Case, Tensor], Data]:
    """This data for floats, and the type's whole range for integers."""
    return lambda case, x: floats if kind_of(x.dtype) == "float" else integers(*value_range(x.dtype))


def with_headroom(terms: int | Callable[[Case], int], factors: int = 1) -> Callable[[Case, Tensor], Data]:
    """Data for a sum of `terms` products of `factors` values: integers as large as cannot overflow the output."""

    def data(case: Case, tensor: Tensor) -> Data:
        if kind_of(tensor.dtype) == "float":
            return uniform(-1, 1)
        low, high = value_range(tensor.dtype)
        count = max(terms(case) if callable(terms) else terms, 1)
        room = value_range(case.outputs[0].dtype)[1] // count
        if max(-low, high) ** factors <= room:
            return integers(low, high)
        limit = room if factors == 1 else math.isqrt(room) if factors == 2 else int(room ** (1 / factors) * 0.999)
        if limit < 1:
            # Even ones would overflow, so most values are zero.
            share = (value_range(case.outputs[0].dtype)[1] / (2 * count)) ** (1 / factors)
            return integers(max(low, -1), 1)._replace(sparse=1 - share)
        return integers(max(low, -limit), min(high, limit))

    return data
