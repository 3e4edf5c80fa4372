"""One call of a kernel, and how its arguments reach the device."""

import numbers
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opvet_cuda.buffers import Buffer

KERNELS = Path(__file__).with_name("kernels")


class Launch(NamedTuple):
    kernel: str  # its C++ name, with template arguments if it has any
    grid: int | Sequence[int]
    block: int | Sequence[int]
    args: Sequence[Any]  # buffers, None for a null pointer, numbers, and one-element arrays for structs
    shared: int = 0  # bytes of dynamic shared memory


def blocks(count: int, per_block: int) -> int:
    """How many blocks cover `count` items."""
    return -(-count // per_block)


def dimensions(extent: int | Sequence[int]) -> tuple[int, ...]:
    sizes = [int(size) for size in np.atleast_1d(extent)]
    if not 1 <= len(sizes) <= 3 or min(sizes) < 0:
        raise ValueError(f"a grid or a block has one to three sizes, none negative, not {extent}")
    return (*sizes, 1, 1)[:3]


class Argument(NamedTuple):
    """What the kernel's parameter must be. The compiler checks it, since the driver copies bytes unseen."""

    kind: str  # p for a pointer, i for an integer, f for float or double, and s for a struct
    least: int  # the parameter's size in bytes
    most: int
    description: str


def described(value: Any) -> Argument:
    if value is None or isinstance(value, Buffer):
        return Argument("p", 8, 8, "a pointer")
    if isinstance(value, numbers.Integral | np.bool_):
        least = min(np.asarray(value).itemsize, 4 if -(2**31) <= int(value) < 2**31 else 8)
        return Argument("i", least, 8, f"an integer of {least} bytes")
    if isinstance(value, np.generic | np.ndarray) and value.size == 1:
        kind = "f" if value.dtype in (np.float32, np.float64) else "s"
        name = "struct" if value.dtype.fields else value.dtype.name
        return Argument(kind, value.itemsize, value.itemsize, f"a {name} of {value.itemsize} bytes")
    if isinstance(value, float):
        return Argument("f", 4, 4, "a float (write np.float64(x) for a double)")
    raise TypeError(f"a kernel takes buffers, None, numbers and structs, not {type(value).__name__}")


def checked_source(path: Path, name: str, arguments: Sequence[Argument]) -> str:
    """The file, followed by assertions that the kernel's parameters match the arguments."""
    signature = f"opvet_signature<decltype({name})>"
    claims = {f"{signature}::count == {len(arguments)}": f"{name} does not take {len(arguments)} arguments"}
    for i, given in enumerate(arguments):
        claim = f"{signature}::takes({i}, '{given.kind}', {given.least}, {given.most})"
        claims[claim] = f"argument {i + 1} of {name} is {given.description}, which its parameter is not"
    return "\n".join(
        [
            path.read_text(encoding="utf-8-sig", errors="replace"),
            "",
            '#line 1 "the launch"',
            (KERNELS / "signature.cuh").read_text(encoding="utf-8"),
            *(f'static_assert({claim}, "{message}");' for claim, message in claims.items()),
        ]
    )


def packed(value: Any) -> np.ndarray[Any, Any]:
    """The bytes that the driver copies. Integers are little-endian, so a narrower parameter takes their start."""
    if value is None or isinstance(value, Buffer):
        return np.array([0 if value is None else value.address], np.uint64)
    if isinstance(value, numbers.Integral | np.bool_):
        return np.array([int(value) % 2**64], np.uint64)
    return np.array(value, None if isinstance(value, np.generic | np.ndarray) else np.float32).reshape(1)
