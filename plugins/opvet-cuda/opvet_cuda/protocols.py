"""What buffers and launches need of a device."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy.typing as npt

Array = npt.NDArray[Any]
Kernel = Callable[[tuple[int, ...], tuple[int, ...], tuple[Array, ...], int], None]  # grid, block, arguments, shared


class DeviceError(RuntimeError):
    """CUDA reported an error, after which its context cannot be trusted."""


class Memory(Protocol):
    ptr: int


class Device(Protocol):
    def facts(self) -> dict[str, str]: ...
    def allocate(self, size: int) -> Memory: ...
    def write(self, memory: Memory, source: Array) -> None: ...
    def read(self, memory: Memory, target: Array) -> None: ...
    def load(self, source: str, path: Path, name: str, options: Sequence[str]) -> Kernel: ...
    def synchronize(self) -> None: ...
