"""The `c` backend: a shared library that was built with opvet.h."""

import ctypes
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from opvet.core.backend import Backend
from opvet.core.case import Case
from opvet.core.errors import Unsupported, Unusable
from opvet.core.guard_pages import GuardedPages
from opvet.native.description import INTERFACE, described
from opvet.native.protocol import KernelError
from opvet.numerics.formats import Array

_DONE, _DECLINED = 1, 2  # opvet_status
_PARSED_PER_BYTE = 32  # more than opvet.h needs for any description


class Library(Backend):
    """`align` is what the kernels may assume of a tensor's address, in bytes."""

    name = "c"
    needs_options = True

    def __init__(
        self, library: str | None = None, align: int = 1, workers: int | None = None, strided_outputs: bool = False
    ) -> None:
        self._strided_outputs = bool(strided_outputs)
        if library is None:
            raise Unusable("it needs a library, as in `-b c:library=./kernels.so`; see `opvet init --language c`")
        if type(align) is not int or align not in (1 << power for power in range(13)):
            raise Unusable(f"align is a power of two up to 4096, not {align}")
        self._path, self._align, self.max_workers = os.path.abspath(str(library)), align, worker_cap(workers)
        try:
            loaded = ctypes.CDLL(self._path)
            interface, self._call = loaded.opvet_interface(), loaded.opvet_call
        except OSError as error:
            raise Unusable(f"the library does not load: {error}") from None
        except AttributeError:
            raise Unusable(f"{library} has no `OPVET_BACKEND(function)`, which opvet.h defines") from None
        if interface != INTERFACE:
            raise Unusable(f"{library} has interface {interface}, and this opvet knows only {INTERFACE}")
        self._call.argtypes = (ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)
        self._scratch, self._said = ctypes.create_string_buffer(0), (ctypes.c_char_p * 1)()
        self._precision: str | None = None

    def describe(self) -> Mapping[str, str]:
        return {"library": self._path}

    def precision(self, case: Case) -> str | None:
        return self._precision

    def prepare(self, case: Case, inputs: list[Array | None]) -> Callable[[], Sequence[Array]]:
        """The first call is the one that is checked. Later ones are for timing, and only run the kernel."""
        pages = GuardedPages(case, inputs, self._align, strided_outputs=self._strided_outputs)
        text = described(case, pages.tensors, range(len(pages.tensors)))
        if len(self._scratch) < _PARSED_PER_BYTE * len(text):
            self._scratch = ctypes.create_string_buffer(2 * _PARSED_PER_BYTE * len(text))
        table: Any = (ctypes.c_void_p * len(pages.tensors))()
        self._precision = None

        def kernel() -> None:
            table[:] = pages.addresses
            status = self._call(text, table, self._scratch, len(self._scratch), self._said)
            said = (self._said[0] or b"").decode(errors="replace")
            if status != _DONE:
                raise Unsupported(said) if status == _DECLINED else KernelError(said or "it gives no reason")
            if pages.turn == 0:
                self._precision = said or None

        def calls() -> Iterator[list[Array]]:
            yield (outputs := pages.run(kernel))
            pages.lay_out(0)
            while True:
                kernel()
                yield outputs

        return calls().__next__


def worker_cap(workers: object) -> int | None:
    if workers is not None and (type(workers) is not int or workers < 1):
        raise Unusable(f"workers is a number from 1 up, not {workers}")
    return workers
