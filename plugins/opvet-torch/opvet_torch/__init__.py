"""PyTorch as an opvet backend. Every opvet command imports this module, so PyTorch loads only in `__init__`."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy.typing as npt

import opvet

Array = npt.NDArray[Any]


class Torch(opvet.Backend):
    """`compile` is true or a `torch.compile` backend's name. `tf32` and `partial_sums` allow and declare those."""

    name = "torch"
    has_gradients = True

    def __init__(
        self, device: str = "cpu", compile: bool | str = False, tf32: bool = False, partial_sums: bool = False
    ) -> None:
        from opvet_torch.session import Session

        self._session = Session(str(device), compile, bool(tf32), bool(partial_sums))
        if self._session.device.type != "cpu":
            self.max_workers, self.reference_device = 4, str(self._session.device)

    @classmethod
    def unusable(cls) -> str | None:
        return None if importlib.util.find_spec("torch") else "PyTorch is not installed; `pip install torch`"

    def describe(self) -> Mapping[str, str]:
        return self._session.facts()

    def precision(self, case: opvet.Case) -> str | None:
        return self._session.precision(case)

    def survives(self, error: BaseException) -> bool:
        # cuDNN and cuBLAS report a dead context in words of their own.
        return self._session.device.type == "cpu"

    def prepare(self, case: opvet.Case, inputs: list[Array | None]) -> Callable[[], Sequence[Array]]:
        return self._session.prepare(case, inputs, self.threads, self.note)

    def standalone(self, case: opvet.Case, inputs: list[Array | None]) -> str:
        return self._session.standalone(case, inputs, self.threads)


@opvet.hookimpl
def opvet_backends() -> list[type[opvet.Backend]]:
    return [Torch]
