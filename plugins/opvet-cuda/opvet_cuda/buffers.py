"""Tensors in device memory, each between two guard bands."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

import opvet
from opvet_cuda.device import Array, Device

GUARD_BYTES = 1 << 16

_C_TYPES = {
    "bool": "bool",
    "float64": "double",
    "float32": "float",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float8_e4m3fn": "__nv_fp8_e4m3",
    "float8_e5m2": "__nv_fp8_e5m2",
    **{
        f"{prefix}int{bits}": f"{sign} {name}"
        for prefix, sign in (("", "signed"), ("u", "unsigned"))
        for bits, name in ((8, "char"), (16, "short"), (32, "int"), (64, "long long"))
    },
}


class Buffer:
    """Pass it to a kernel as a pointer. `strides` count elements, and `ctype` is the C++ type of one."""

    def __init__(self, tensor: opvet.Tensor, values: Array | None = None) -> None:
        if tensor.dtype.name not in _C_TYPES:
            raise opvet.Unsupported(f"opvet-cuda does not pack {tensor.dtype}")
        self.name, self.dtype, self.shape, self.size = tensor.name, tensor.dtype, tensor.shape, tensor.size
        self.ctype = _C_TYPES[tensor.dtype.name]
        self._values = values
        self._bits = np.dtype(f"u{self.dtype.itemsize}")
        self.strides = tuple(int(np.prod(self.shape[axis + 1 :])) for axis in range(tensor.ndim))
        self._start = GUARD_BYTES // self.dtype.itemsize
        self.is_row_major = values is None or not tensor.layout or values.flags.c_contiguous
        if values is not None and tensor.layout and self.size:
            self.strides = tuple(stride // self.dtype.itemsize for stride in values.strides)
            self._start += values.ctypes.data % 256 // self.dtype.itemsize
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)] * bool(self.size)
        self._origin = self._start - sum(min(reach, 0) for reach in reaches)
        self._stop = self._start + sum(map(abs, reaches)) + bool(self.size)

    @property
    def address(self) -> int:
        return self._memory.ptr + self._origin * self.dtype.itemsize

    def place(self, device: Device, number: int) -> None:
        """Each buffer of a case has its own `number`, so that a copy from one guard band to another shows."""
        # NaN for floats and large for integers, so that reading out of bounds spoils the result.
        top = b"\xff" if "float" in self.dtype.name else b"\x7e"
        self._poison = np.frombuffer(bytes([0xA1 + number % 64]) + top * (self.dtype.itemsize - 1), self._bits)[0]
        self._device = device
        self._memory = device.allocate(self._stop * self.dtype.itemsize + GUARD_BYTES)
        self.reset()

    def reset(self, *, other_poison: bool = False) -> None:
        self._poison = ~self._poison if other_poison else self._poison
        self._sent = np.full(self._stop + GUARD_BYTES // self.dtype.itemsize, self._poison, self._bits)
        if self._values is not None:
            self._elements(self._sent)[...] = self._values.view(self._bits)
        self._device.write(self._memory, self._sent)

    def fetch(self) -> Array:
        """The elements as they are now. Raises Fault if a guard band or an input has changed."""
        now = np.empty_like(self._sent)
        self._device.read(self._memory, now)
        before = np.flatnonzero(now[: self._start] != self._poison)
        after = np.flatnonzero(now[self._stop :] != self._poison)
        if before.size or after.size:
            places = (
                [f"{_count(before.size)} before its start, back to offset {before[0] - self._origin}"]
                if before.size
                else []
            )
            if after.size:
                places.append(
                    f"{_count(after.size)} past its end, up to offset {self._stop + after[-1] - self._origin}"
                )
            raise opvet.Fault(f"the kernel wrote outside {self}: {', and '.join(places)}", "out-of-bounds")
        if self._values is not None and not np.array_equal(now, self._sent):
            changed = self._elements(now) != self._elements(self._sent)
            where = located(changed) if changed.any() else "the gaps between its elements"
            raise opvet.Fault(f"the kernel changed its input {self}: {where}", "input-changed")
        return self._elements(now).view(self.dtype)

    def poisoned(self, elements: Array) -> Array:
        return elements.view(self._bits) == self._poison

    def _elements(self, image: Array) -> Array:
        strides = [stride * image.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(image[self._origin :], self.shape, strides)

    def __str__(self) -> str:
        return f"{self.name} {self.dtype}{list(self.shape)}"


def scratch(name: str, dtype: npt.DTypeLike, shape: Sequence[int]) -> Buffer:
    """A workspace for a case's launches. It is guarded, and starts out poisoned."""
    return Buffer(opvet.Tensor(name, np.dtype(dtype), tuple(shape)))


def located(marked: Array) -> str:
    first, last = (np.unravel_index(i, marked.shape) for i in np.flatnonzero(marked)[[0, -1]])
    span = f"at {_index(first)}" if first == last else f"from {_index(first)} to {_index(last)}"
    return f"{_count(np.count_nonzero(marked))}, {span}"


def _index(index: Sequence[Any]) -> str:
    return str([int(i) for i in index])


def _count(elements: Any) -> str:
    return f"{elements:,} element{'s' * (int(elements) != 1)}"
