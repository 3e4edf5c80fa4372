"""What the operators that only move values have in common."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opvet.core.signature import onnx_signature
from opvet.numerics.allowance import exact
from opvet.numerics.expected import Operand, expected
from opvet.numerics.tiles import TILE_ELEMENTS, Box, boxes, within
from opvet.operators.base import Array, Case, Draw, Operator, Tensor, Test, Tiles, require
from opvet.operators.common import NUMBERS

Margins = list[tuple[int, int]]  # what each axis gains at its start and its end; less than 0 crops


def movement(name: str, move: Callable[..., Operand], shapes: Any, sample: Any, **details: Any) -> Operator:
    """An exact operator whose `move` works on the inputs in their own types, since nothing needs widening."""

    def reference(case: Case, *inputs: Array | None) -> Tiles:
        result = expected(move(case, *inputs))
        for box in boxes(result.value.shape, 4 * TILE_ELEMENTS):
            yield box, partial(result.moved, partial(_gathered, box))

    details = {"kinds": (*NUMBERS, "bool"), "sound_in_float32": True, **details}
    return Operator(name, reference, exact, shapes=shapes, sample=sample, **details)


def _gathered(box: Box, values: Array) -> Array:
    """Read in their own order, since stepping across the rows of a large tensor misses every cache."""
    part = within(values, box)
    return part if part.flags.c_contiguous else part.copy("K")


def listed(case: Case, name: str, given: Array | None) -> list[Any] | None:
    """A list that is an input at newer opsets and an attribute at older ones."""
    if given is None:
        return case.attrs.get(name)
    require(given.ndim == 1, f"{name} must be a list, not of shape {list(given.shape)}", "inputs", name)
    return given.tolist()


def place_of(case: Case, name: str) -> tuple[str, str]:
    """Where a test writes such a list."""
    return "attrs" if name in case.attrs else "inputs", name


def sizes_in(case: Case, name: str, given: Array, least: int = 0) -> list[int]:
    sizes = listed(case, name, given) or []
    require(min(sizes, default=least) >= least, f"{name} must be at least {least}, not {sizes}", "inputs", name)
    return sizes


def require_rank(tensor: Tensor, least: int, most: int = 64) -> None:
    wanted = f"{least}" if least == most else f"at least {least}"
    message = f"{tensor.name} needs {wanted} axes, not shape {list(tensor.shape)}"
    require(least <= tensor.ndim <= most, message, "inputs", tensor.name)


def require_one_value(tensor: Tensor | Array | None, name: str) -> None:
    require(tensor is None or (tensor.size == 1 and tensor.ndim < 2), f"{name} must be one value", "inputs", name)


def require_one_type(*tensors: Tensor | None) -> None:
    given = [tensor for tensor in tensors if tensor is not None]
    names = " and ".join(tensor.name for tensor in given)
    require(len({tensor.dtype for tensor in given}) == 1, f"{names} must have the same dtype", "inputs")


def replaced(shape: Sequence[int], axis: int, *sizes: int) -> tuple[int, ...]:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def along(values: Array, axis: int, rank: int) -> Array:
    """A vector, shaped to broadcast along one axis."""
    return np.reshape(values, replaced([1] * rank, axis, len(values)))


def filled(x: Array, margins: Margins, value: Any) -> Array:
    result = np.full([size + sum(margin) for size, margin in zip(x.shape, margins, strict=True)], value, x.dtype)
    inside = cropped(x, margins)
    box = tuple(slice(max(b, 0), max(b, 0) + size) for size, (b, _) in zip(inside.shape, margins, strict=True))
    within(result, box)[...] = inside
    return result


def cropped(x: Array, margins: Margins) -> Array:
    cuts = (slice(max(-b, 0), max(size + min(a, 0), 0)) for size, (b, a) in zip(x.shape, margins, strict=True))
    return within(x, tuple(cuts))


def has_attribute(draw: Draw, op: str, name: str) -> bool:
    return name in (onnx_signature(op, draw.opset).attrs or ())


def signed(draw: Draw, axis: int, rank: int) -> int:
    """The axis, counted from the back half of the time where the opset allows it."""
    return axis - rank if draw.opset >= 11 and draw.chance() else axis


def sampled(draw: Draw, op: str, tensors: list[Any], attrs: Test | None = None, **lists: Any) -> Test:
    """A test with each of `lists` as the attribute or the input, fed or constant, that it is at the opset."""
    names = [parameter.name for parameter in onnx_signature(op, draw.opset).inputs]
    inputs, attrs, is_constant = dict(zip(names, tensors, strict=False)), dict(attrs or {}), draw.chance()
    for name, values in lists.items():
        if values is not None and name in names:
            inputs[name] = {"values": values, "constant": is_constant}
        elif values is not None:
            attrs[name] = values
    return {"inputs": inputs, "attrs": attrs}
