"""Runs native code on tensors that border on unmapped pages, so that even a stray read is caught.

A handler notes the address of a fault in such a page and opens the page, so the kernel goes on and the process lives.
"""

import ctypes
import mmap
import os
import signal
import sys
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from opvet.core.case import Case
from opvet.core.errors import Fault
from opvet.core.guards import Guarded, run_poisoned
from opvet.numerics.formats import BOOL, Array

# The handler knows Linux's structures. Elsewhere, bands of poison take the pages' place.
HAS_GUARD_PAGES = sys.platform == "linux" and sys.maxsize > 2**32
_PAGE = mmap.PAGESIZE
_GUARD, _BAND = 1 << 24, 1 << 16  # bytes on each side
_MOST_OPENED = 1024
_LARGEST_KEPT = 1 << 16


def call_guarded(
    case: Case, inputs: Sequence[Array | None], kernel: Callable[..., object], *, align: int = 1
) -> list[Array]:
    """Calls `kernel(*inputs, *outputs)` on guarded arrays, and returns the outputs that it filled.

    Raises Fault for a stray read or write, an unwritten element or a changed input. The kernel is called twice.
    Arrays keep their strides, and start at a multiple of `align` bytes unless their layout is misaligned.
    """
    pages = GuardedPages(case, inputs, align)

    def call() -> None:
        arrays = iter(pages.arrays())
        kernel(*(tensor and next(arrays) for tensor in (*case.inputs, *case.outputs)))

    return pages.run(call)


class GuardedPages:
    """The tensors start at a guard in the first turn, whose outputs count, and end at one in the second."""

    def __init__(
        self, case: Case, inputs: Sequence[Array | None], align: int = 1, *, strided_outputs: bool = False
    ) -> None:
        self._outputs = [Guarded(tensor, keeps_layout=strided_outputs) for tensor in case.outputs]
        self.tensors = [Guarded(tensor, x) for tensor, x in zip(case.inputs, inputs, strict=True) if tensor]
        self.tensors += self._outputs
        self._align, self._band = align, 0 if HAS_GUARD_PAGES else _BAND
        sizes = (-(-(x.span + align + 32 + 2 * self._band) // _PAGE) * _PAGE for x in self.tensors)
        self._slots = [_kept_slot(size, i) if size <= _LARGEST_KEPT else _Slot(size) for i, size in enumerate(sizes)]
        self.addresses: list[int] = []  # of each tensor's element 0, in this turn

    def lay_out(self, turn: int) -> None:
        self.addresses, self.turn = [], turn
        for number, (tensor, slot) in enumerate(zip(self.tensors, self._slots, strict=True)):
            before, spare = self._band + tensor.misalignment, slot.size - tensor.span
            if turn:
                step = max(self._align, 16) if tensor.misalignment else self._align
                before += (spare - self._band - before) // step * step
            slot.memory[:] = tensor.image(before, spare - before, number, turn)
            slot.tensor, slot.start = tensor, slot.address + before
            self.addresses.append(slot.start + tensor.origin)

    def arrays(self) -> list[Array]:
        views = ((x, x.elements(slot.memory)) for x, slot in zip(self.tensors, self._slots, strict=True))
        return [view.view(BOOL) if x.dtype == BOOL else view for x, view in views]

    def run(self, kernel: Callable[[], object]) -> list[Array]:
        def one_turn(turn: int) -> None:
            self.lay_out(turn)
            try:
                kernel()
            finally:
                strays = [slot.close() if slot.opened else None for slot in self._slots]
            for tensor, slot, stray in zip(self.tensors, self._slots, strays, strict=True):
                tensor.check(slot.memory, stray and stray[1])
            for tensor, stray in zip(self.tensors, strays, strict=True):
                if stray:
                    raise Fault(f"the kernel read outside {tensor}: {tensor.name_place(stray[0])}", "out-of-bounds")

        if not HAS_GUARD_PAGES:
            return run_poisoned(one_turn, self._outputs)
        handler = _handler()
        handler.watch(self._slots)
        try:
            return run_poisoned(one_turn, self._outputs, twice=True)
        finally:
            handler.stop()


class _Slot:
    """Whole pages for one tensor, between two guards."""

    tensor: Guarded
    start: int  # the address of its span

    def __init__(self, size: int) -> None:
        guard = _GUARD if HAS_GUARD_PAGES else 0
        try:
            mapping = mmap.mmap(-1, size + 2 * guard, access=mmap.ACCESS_COPY)
        except OSError as error:
            raise MemoryError(f"no room for a guarded buffer of {size:,} bytes") from error
        self.size, self.memory = size, memoryview(mapping)[guard : guard + size]
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        self.opened: dict[int, int] = {}  # by page, the address that was touched first
        if guard:
            _protect(self.address - guard, guard, 0)
            _protect(self.address + size, guard, 0)

    def open(self, address: int) -> bool:
        """Whether the kernel may go on. It may not run through the whole guard and into other memory."""
        page = address - address % _PAGE
        if page not in self.opened:
            if len(self.opened) == _MOST_OPENED or not self.guards(address, margin=_BAND):
                first = self.tensor.name_place(next(iter(self.opened.values()), address) - self.start)
                os.write(2, f"the kernel ran far outside {self.tensor}, starting {first}\n".encode())
                return False
            self.opened[page] = address
            _protect(page, _PAGE, mmap.PROT_READ | mmap.PROT_WRITE)
            ctypes.memmove(page, self._poisoned_page(), _PAGE)
        return True

    def guards(self, address: int, margin: int = 0) -> bool:
        return -_GUARD + margin <= address - self.address < self.size + _GUARD - margin

    def close(self) -> tuple[int, Array]:
        """Where the kernel first strayed, and the elements that it wrote, in bytes from the tensor's start."""
        width, first = self.tensor.dtype.itemsize, next(iter(self.opened.values()))
        poison, written = np.frombuffer(self._poisoned_page(), f"u{width}"), []
        for page in self.opened:
            now = np.frombuffer(ctypes.string_at(page, _PAGE), poison.dtype)
            written.append(np.flatnonzero(now != poison) * width + (page - self.start))
            _protect(page, _PAGE, 0)
        self.opened = {}
        return first - self.start, np.concatenate(written)

    def _poisoned_page(self) -> bytes:
        return self.tensor.poison * (_PAGE // self.tensor.dtype.itemsize)


@lru_cache(64)
def _kept_slot(size: int, number: int) -> _Slot:
    """Mapping and protecting pages takes longer than a small case."""
    return _Slot(size)


@cache
def _libc() -> Any:
    return ctypes.CDLL(None, use_errno=True)


def _protect(address: int, size: int, access: int) -> None:
    if _libc().mprotect(ctypes.c_void_p(address), ctypes.c_size_t(size), access):
        raise OSError(ctypes.get_errno(), "cannot protect a guard page")


class _SignalAction(ctypes.Structure):
    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


class _Handler:
    """Python's own signal handlers run only once native code has returned, and are not told the address."""

    _WITH_INFO = 4  # SA_SIGINFO
    _CODE_IN_INFO, _ADDRESS_IN_INFO = 2, 2  # where siginfo_t has si_code, in ints, and si_addr, in pointers

    def __init__(self) -> None:
        kind = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(ctypes.c_size_t), ctypes.c_void_p)
        self._callback, self._slots = kind(self._on_fault), list[_Slot]()
        self._own = ctypes.byref(_SignalAction(ctypes.cast(self._callback, ctypes.c_void_p), flags=self._WITH_INFO))
        self._earlier = ctypes.byref(_SignalAction())
        self._sigaction, self._signal = _libc().sigaction, int(signal.SIGSEGV)

    def watch(self, slots: list[_Slot]) -> None:
        self._slots = slots
        self._sigaction(self._signal, self._own, self._earlier)

    def stop(self) -> None:
        self._sigaction(self._signal, self._earlier, None)
        self._slots = []

    def _on_fault(self, number: int, info: Any, context: Any) -> None:
        goes_on = False
        try:
            address = info[self._ADDRESS_IN_INFO]
            goes_on = any(slot.open(address) for slot in self._slots if slot.guards(address))
        finally:
            if not goes_on:
                # On return a fault happens again, under the earlier handler. A signal that was sent must be sent again.
                self.stop()
                if ctypes.cast(info, ctypes.POINTER(ctypes.c_int))[self._CODE_IN_INFO] <= 0:
                    getattr(_libc(), "raise")(number)


_handler = cache(_Handler)
