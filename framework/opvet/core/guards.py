"""Tensors between bands of poison, which show what a kernel wrote where it should not, and what it left out."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from opvet.core.case import Tensor
from opvet.core.errors import Fault
from opvet.core.layouts import allocate, row_major
from opvet.numerics.formats import DTYPES, NAMES, Array, DType, is_float, value_range

# In memory each of these takes a whole byte, as an ordinary integer.
WIDENED = {
    DTYPES[name]: DTYPES["int8" if name.startswith("int") else "uint8"]
    for name in ("int2", "uint2", "int4", "uint4", "bool")
}


class Guarded:
    """An input if it has `values`, whose layout it keeps. `image` is its memory before a run; `check` takes it after.

    An output is row-major, unless `keeps_layout` says that the kernel can write in the one that the case asks for.
    `strides` count elements. The tensor covers `span` bytes, of which the first `origin` lie before element 0.
    """

    def __init__(self, tensor: Tensor, values: Array | None = None, *, keeps_layout: bool = False) -> None:
        self.name, self.dtype, self.shape = tensor.name, tensor.dtype, tensor.shape
        self.size, self.is_input = math.prod(tensor.shape), values is not None
        self.strides, self.is_row_major = row_major(tensor.shape), True
        self.span, self.origin, self.misalignment = self.size * self.dtype.itemsize, 0, 0
        if values is not None and tensor.layout and self.size:
            self._follow(values)
        self._laid_out = allocate(tensor) if values is None and keeps_layout and tensor.layout and self.size else None
        if self._laid_out is not None:
            self._follow(self._laid_out)
        self._stored = WIDENED.get(self.dtype, self.dtype)
        self._given = values if values is None or self._stored is self.dtype else values.astype(self._stored)
        self._unwritten: Array | None = None

    def _follow(self, values: Array) -> None:
        self.is_row_major = values.flags.c_contiguous
        if not self.is_row_major:
            self.strides = tuple(stride // values.itemsize for stride in values.strides)
            reaches = [(size - 1) * stride for size, stride in zip(self.shape, values.strides, strict=True)]
            self.origin = -sum(min(reach, 0) for reach in reaches)
            self.span = sum(map(abs, reaches)) + values.itemsize
        # numpy aligns its own memory to 16 bytes, so this much is the layout's doing and the same in every run.
        self.misalignment = (values.ctypes.data - self.origin) % 16

    def image(self, before: int, after: int, number: int, turn: int = 0) -> bytes:
        """With bands of those many bytes. Tensors differ in `number`, so that a copy from band to band shows."""
        self.poison = poison = _poison(self.dtype, number % 64, turn)
        self._before, self._turn, width = before, turn, len(poison)
        if self._given is not None and self.is_row_major:
            self._sent = b"".join((poison * (before // width), self._given.tobytes(), poison * (after // width)))
        else:
            self._sent = poison * ((before + self.span + after) // width)
            if self._given is not None:
                image = bytearray(self._sent)
                self.elements(image)[...] = self._given
                self._sent = bytes(image)
        return self._sent

    def elements(self, image: Any) -> Array:
        """A view of the tensor in memory that is laid out as the last image was."""
        strides = None if self.is_row_major else [stride * self.dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, self._stored, image, self._before + self.origin, strides)

    def check(self, now: Any, beyond: Array | None = None) -> None:
        """Raises Fault if a band or an input has changed. An output keeps what it holds after the first turn.

        `beyond` are places outside the image that were written, in bytes from the start of the span.
        """
        sent, start, stop = self._sent, self._before, self._before + self.span
        # `startswith` compares any buffer, and copies nothing.
        has_strayed = beyond is not None and beyond.size
        if self.is_input and not has_strayed and sent.startswith(now):
            return
        if has_strayed or not (sent.startswith(now[:start]) and sent.endswith(now[stop:])):
            changed = np.flatnonzero(_bits(now, self.dtype) != _bits(sent, self.dtype)) * self.dtype.itemsize - start
            raise self._wrote_outside(changed if beyond is None else np.sort(np.concatenate([changed, beyond])))
        if self.is_input:
            bits = f"u{self.dtype.itemsize}"
            changed = self.elements(now).view(bits) != self.elements(sent).view(bits)
            where = _located(changed) if changed.any() else "the gaps between its elements"
            raise Fault(f"the kernel changed its input {self}: {where}", "input-changed")
        if not self.is_row_major:
            self._check_gaps(now)
        if self._turn == 0 or self._unwritten is not None:
            self._keep(bytes(now[start:stop]) if self.is_row_major else self.elements(now).tobytes())

    def _check_gaps(self, now: Any) -> None:
        gaps = bytearray(now)
        self.elements(gaps)[...] = self.elements(self._sent)
        if count := np.count_nonzero(_bits(gaps, self.dtype) != _bits(self._sent, self.dtype)):
            raise Fault(f"the kernel wrote into the gaps of {self}: {_count(int(count))}", "strides")

    def _keep(self, content: bytes) -> None:
        poisoned = None
        if self.poison in content:
            poisoned = (_bits(content, self.dtype) == _bits(self.poison, self.dtype)).reshape(self.shape)
            poisoned = poisoned & self._unwritten if self._turn else poisoned
        self._unwritten = poisoned if poisoned is not None and poisoned.any() else None
        if self._turn == 0:
            self._result = np.ndarray(self.shape, self._stored, content)

    def _wrote_outside(self, places: Array) -> Fault:
        offsets = (places - self.origin) // self.dtype.itemsize
        before, after = offsets[places < 0], offsets[places >= self.span]
        parts = [f"{_count(before.size)} before its start, back to offset {before[0]}"] if before.size else []
        parts += [f"{_count(after.size)} past its end, up to offset {after[-1]}"] if after.size else []
        return Fault(f"the kernel wrote outside {self}: {', and '.join(parts)}", "out-of-bounds")

    def name_place(self, byte: int) -> str:
        """For a byte outside the span, counted from its start."""
        offset = (byte - self.origin) // self.dtype.itemsize
        return f"{'before its start' if byte < 0 else 'past its end'}, at offset {offset}"

    @property
    def may_be_unwritten(self) -> bool:
        return self._unwritten is not None

    def result(self, *, is_sure: bool = True) -> Array:
        """What an output held. `is_sure` says that an element that is still poison cannot be a result."""
        if is_sure and self._unwritten is not None:
            raise Fault(f"the kernel left {self} unwritten: {_located(self._unwritten)}", "unwritten")
        if self._laid_out is None:
            return self._in_own_type()
        self._laid_out[...] = self._in_own_type()
        return self._laid_out

    def _in_own_type(self) -> Array:
        if self._stored is self.dtype:
            return self._result
        low, high = value_range(self.dtype)
        if (unfit := np.asarray((self._result < low) | (self._result > high))).any():
            raise Fault(f"{self} must hold {low} to {high}, and holds {self._result[unfit][0]}: {_located(unfit)}")
        return self._result.astype(self.dtype)

    def __str__(self) -> str:
        return f"{self.name} {NAMES[self.dtype]}{list(self.shape)}"


def run_poisoned(run: Callable[[int], None], outputs: Sequence[Guarded], *, twice: bool = False) -> list[Array]:
    """`run(turn)` lays out the images, calls the kernel and checks them. The outputs of turn 0 are returned."""
    run(0)
    # A right answer can look like one poison, but not like two.
    if twice or any(y.may_be_unwritten for y in outputs):
        run(1)
    return [y.result() for y in outputs]


@cache
def _poison(dtype: DType, number: int, turn: int) -> bytes:
    """First NaN for floats and large for integers, so that using it spoils the result; then its complement."""
    first = [0xA1 + number] + [0xFF if is_float(dtype) else 0x7E] * (dtype.itemsize - 1)
    return bytes(byte ^ 0xFF * turn for byte in first)


def _bits(memory: Any, dtype: DType) -> Array:
    return np.frombuffer(memory, f"u{dtype.itemsize}")


def _located(marked: Array) -> str:
    first, last = (list(map(int, np.unravel_index(i, marked.shape))) for i in np.flatnonzero(marked)[[0, -1]])
    return f"{_count(int(np.count_nonzero(marked)))}, " + (
        f"at {first}" if first == last else f"from {first} to {last}"
    )


def _count(elements: int) -> str:
    return f"{elements:,} element{'s' * (elements != 1)}"
