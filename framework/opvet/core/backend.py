"""The class that a backend extends."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

from opvet.core.case import Case
from opvet.numerics.formats import Array

_notes: list[str] = []


class Backend:
    """Set `name` and write `run`; the rest is optional. An instance lives in one worker process."""

    name: ClassVar[str]
    max_workers: int | None = None  # caps the pool, for one board or one GPU
    reference_device: str | None = None  # a PyTorch device, such as "cuda:0", for the reference's large products
    needs_options: ClassVar[bool] = False  # whether to leave it out of a run that names no backend
    has_gradients: ClassVar[bool] = False  # whether it is given the cases that have `gradients`
    threads: int = 1  # this worker's share of the cores, set before `__init__` runs

    def run(self, case: Case, inputs: list[Array | None]) -> Sequence[Array]:
        """One array for each of `case.outputs`. Raise `Unsupported` where there is no kernel."""
        raise NotImplementedError(f"{type(self).__name__} defines neither run() nor prepare()")

    def prepare(self, case: Case, inputs: list[Array | None]) -> Callable[[], Sequence[Array]]:
        """Do what should not be timed, such as compiling, and return the call that should."""
        return lambda: self.run(case, inputs)

    def synchronize(self) -> None:
        """Wait until the device has finished the call that `prepare` returned."""

    def precision(self, case: Case) -> str | None:
        """A reduced precision at which to judge this case, such as "tf32" or "float16-accumulate"."""
        return None

    @classmethod
    def unusable(cls) -> str | None:
        """Why the backend cannot work on this machine, or None if it can."""
        return None

    def describe(self) -> Mapping[str, str]:
        """Facts for the reports, such as `version` and `device`."""
        return {}

    def standalone(self, case: Case, inputs: list[Array | None]) -> str | None:
        """Python source that computes this case without opvet, for the repro.py of `opvet shrink`.

        It defines `run(inputs)`, which takes and returns what `run` does here. numpy is already imported as `np`.
        """
        return None

    def survives(self, error: BaseException) -> bool:
        """Whether the process can go on after this error. A CUDA fault leaves its context dead."""
        return "cuda" not in f"{type(error).__name__} {error}".lower()

    def note(self, text: str) -> None:
        """Say something about the current case in its result, such as a cast or a lowering."""
        _notes.append(text)

    def close(self) -> None:
        """Called once, when the worker ends."""


def take_notes() -> tuple[str, ...]:
    notes = tuple(dict.fromkeys(_notes))
    _notes.clear()
    return notes
