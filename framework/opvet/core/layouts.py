"""How a tensor may lie in memory, other than row by row."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from opvet.core.case import Tensor
from opvet.core.errors import Fault
from opvet.numerics.formats import Array, DType, Shape, convert, float_format, is_float, value_range

Layout = Literal["channels_last", "transposed", "permuted", "strided", "pitched", "sliced", "misaligned", "broadcast"]

_ALIGNMENT = 64
_VECTOR_BYTES = 16


class Placement(NamedTuple):
    """In elements, from a 64-byte boundary."""

    strides: tuple[int, ...]
    start: int
    room: int


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def repeated_axis(shape: Shape) -> int | None:
    """The axis along which a broadcast tensor repeats."""
    return next((axis for axis, size in enumerate(shape) if size > 1), None)


def axis_order(layout: str | None, rank: int) -> list[int]:
    """From the slowest axis to the fastest."""
    order = list(range(rank))
    if layout == "channels_last" and rank > 2:
        order.append(order.pop(1))
    elif layout == "transposed" and rank > 1:
        order[-2], order[-1] = order[-1], order[-2]
    elif layout == "permuted" and rank > 2:
        order[-3], order[-2] = order[-2], order[-3]
    return order


def placement(tensor: Tensor) -> Placement:
    """A tensor with too few axes for its layout is row-major."""
    shape, layout, rank = tensor.shape, tensor.layout, tensor.ndim
    order = axis_order(layout, rank)
    outer = list(shape)  # the shape of what it is cut from
    if layout == "strided" and rank:
        outer[-1] *= 2
    elif layout == "pitched" and rank > 1:
        # Whole vectors, so that a kernel keeps to its fast path.
        vector = _VECTOR_BYTES // tensor.dtype.itemsize
        outer[-1] += vector - outer[-1] % vector
    elif layout == "sliced":
        for axis in range(1, rank - 1) if rank > 2 else range(rank)[-1:]:
            outer[axis] += 2
    in_order = dict(zip(order, row_major([outer[axis] for axis in order]), strict=True))
    strides = [in_order[axis] for axis in range(rank)]
    start = int(layout == "misaligned")
    if layout == "sliced":
        start = sum(stride for stride, size, whole in zip(strides, shape, outer, strict=True) if whole > size)
    elif layout == "strided" and rank:
        strides[-1] = 2
    elif layout == "broadcast" and (repeated := repeated_axis(shape)) is not None:
        strides[repeated] = 0
    return Placement(tuple(strides), start, math.prod(outer) + start)


class _Room(np.ndarray):
    """The memory around an array from `allocate`, by which that array is known again."""


def poison(dtype: DType) -> Array:
    """NaN spoils a sum even under a zero weight. A maximum or a minimum may skip it, but not the extremes."""
    low, high = value_range(dtype)
    if not is_float(dtype):
        return convert(np.array([high, low or high], np.uint64 if low == 0 else np.int64), dtype)
    return convert(np.array([np.nan if float_format(dtype).has_nan else high, high, low]), dtype)


def allocate(tensor: Tensor) -> Array:
    """An array in the tensor's layout. It and its gaps hold poison."""
    strides, start, size = placement(tensor)
    width = tensor.dtype.itemsize
    room = _Room(size + _ALIGNMENT, tensor.dtype)
    values = poison(tensor.dtype)
    for turn, value in enumerate(values):
        room[turn :: len(values)] = value
    offset = -room.ctypes.data % _ALIGNMENT + start * width
    return np.ndarray(tensor.shape, tensor.dtype, room, offset, [stride * width for stride in strides])


def laid_out(values: Array, tensor: Tensor) -> Array:
    """The same values and shape, in other memory."""
    if tensor.layout is None or not values.size:
        return values
    view = allocate(tensor)
    view[...] = values
    return view


def as_row_major(x: Array) -> Array:
    """What a kernel that ignores the strides reads. Where the memory ends too soon, it reads the start again."""
    room = x
    while isinstance(room.base, np.ndarray):
        room = room.base
    memory = np.asarray(room).ravel("K").view(np.uint8)[max(x.ctypes.data - room.ctypes.data, 0) :]
    return np.resize(memory[: x.nbytes], x.nbytes).view(x.dtype).reshape(x.shape)


def check_gaps(tensor: Tensor, output: object) -> bool:
    """Whether an output came from `allocate`. If so, raises Fault where its gaps were written to."""
    room = output
    while isinstance(room, np.ndarray) and not isinstance(room, _Room):
        room = room.base
    if not (isinstance(room, _Room) and isinstance(output, np.ndarray) and output.shape == tensor.shape):
        return False
    bits = np.dtype(f"u{room.itemsize}")
    changed = np.asarray(room).view(bits) != np.resize(poison(room.dtype).view(bits), room.size)
    start = (output.ctypes.data - room.ctypes.data) // room.itemsize
    np.ndarray(output.shape, bool, changed, start, [stride // room.itemsize for stride in output.strides])[...] = False
    if count := int(np.count_nonzero(changed)):
        place = f"{count:,} element{'s' * (count != 1)}, from offset {int(changed.argmax()) - start} on"
        raise Fault(f"the kernel wrote into the gaps of {tensor.name}, which is {tensor.layout}: {place}", "strides")
    return True
