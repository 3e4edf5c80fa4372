"""Tensors in device memory, each between two guard bands."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

import opvet
from opvet_cuda.protocols import Array, Device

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


class Buffer(opvet.Guarded):
    """Pass it to a kernel as a pointer. `strides` count elements, and `ctype` is the C++ type of one."""

    def __init__(self, tensor: opvet.Tensor, values: Array | None = None, *, keeps_layout: bool = False) -> None:
        if tensor.dtype.name not in _C_TYPES:
            raise opvet.Unsupported(f"opvet-cuda does not pack {tensor.dtype}")
        super().__init__(tensor, values, keeps_layout=keeps_layout)
        self.ctype = _C_TYPES[tensor.dtype.name]
        self._start = GUARD_BYTES + self.misalignment
        self._bytes = self._start + self.span + GUARD_BYTES

    @property
    def address(self) -> int:
        return self._memory.ptr + self._start + self.origin

    def place(self, device: Device) -> None:
        self._device, self._memory = device, device.allocate(self._bytes)

    def send(self, number: int, turn: int) -> None:
        self._device.write(self._memory, np.frombuffer(self.image(self._start, GUARD_BYTES, number, turn), np.uint8))

    def fetch(self) -> None:
        now = np.empty(self._bytes, np.uint8)
        self._device.read(self._memory, now)
        self.check(now.data)


def scratch(name: str, dtype: npt.DTypeLike, shape: Sequence[int]) -> Buffer:
    """A workspace for a case's launches. It is guarded, and starts out poisoned."""
    return Buffer(opvet.Tensor(name, np.dtype(dtype), tuple(shape)))
