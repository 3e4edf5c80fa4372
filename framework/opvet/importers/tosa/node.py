"""A TOSA test's one operator, in the same form whichever version or file it was read from."""

from typing import Any, NamedTuple

import numpy as np

from opvet.core.errors import Unsupported, require
from opvet.numerics.formats import DTYPES, NAMES, Array, DType, Shape, is_float

_TYPES = {
    **{f"{sign}INT{bits}": f"{sign.lower()}int{bits}" for sign in ("", "U") for bits in (4, 8, 16, 32, 64)},
    **{"INT48": "int64", "BOOL": "bool", "FLOAT": "float32", "FP32": "float32", "FP16": "float16"},
    **{"BF16": "bfloat16", "FP8E4M3": "float8_e4m3fn", "FP8E5M2": "float8_e5m2"},
}


class Operand(NamedTuple):
    shape: Shape
    dtype: DType
    values: Array | None = None  # None is random data, or a result that is not stored
    constant: bool = False

    def moved(self, *axes: int) -> "Operand":
        values = None if self.values is None else np.ascontiguousarray(self.values.transpose(axes))
        return self._replace(shape=tuple(self.shape[axis] for axis in axes), values=values)

    def channels_first(self) -> "Operand":
        rank = len(self.shape)
        return self.moved(0, rank - 1, *range(1, rank - 1))

    def reshaped(self, *shape: int) -> "Operand":
        return self._replace(shape=shape, values=None if self.values is None else self.values.reshape(shape))

    def viewed(self, dtype: DType) -> "Operand":
        return self._replace(dtype=dtype, values=None if self.values is None else self.values.view(dtype))

    def keys(self) -> dict[str, Any]:
        """As a suite writes it."""
        held = {"shape": list(self.shape)} if self.values is None else {"values": self.values}
        return {"dtype": NAMES[self.dtype], **held, **({"constant": True} if self.constant else {})}


class Node(NamedTuple):
    """`inputs` and `attrs` are as in version 1.0, where zero points and the like are trailing inputs."""

    op: str  # in lower case
    attrs: dict[str, Any]
    inputs: list[Operand]
    output: Operand


def dtype_of(name: str) -> DType:
    if name not in _TYPES:
        raise Unsupported(f"opvet has no type for TOSA's {name}")
    return DTYPES[_TYPES[name]]


def constant(values: Any, dtype: DType) -> Operand:
    """An unsigned value may be given for a signed tensor, and the other way round."""
    written, span = np.array(values), 256**dtype.itemsize
    for value in () if is_float(dtype) else written.ravel().tolist():
        require(-span // 2 <= value < span and value % 1 == 0, f"{value} does not fit {dtype}")
    array = written.astype(dtype)
    return Operand(array.shape, dtype, array, True)


def unpacked(data: list[int], name: str, count: int) -> Array:
    """The first `count` values of little-endian bytes, in which int48 takes six and int4 half of one."""
    raw, dtype = np.frombuffer(bytes(list(data)), np.uint8), dtype_of(name)
    if name == "INT4":
        nibbles = np.stack([raw << 4, raw], -1).reshape(-1).view(np.int8) >> 4
        return nibbles[:count].astype(dtype)
    width = 6 if name == "INT48" else dtype.itemsize
    rows = raw[: count * width].reshape(-1, width)
    if name == "INT48":
        return np.pad(rows, ((0, 0), (2, 0))).view("<i8").reshape(-1) >> 16
    return rows.copy().view(dtype).reshape(-1)
