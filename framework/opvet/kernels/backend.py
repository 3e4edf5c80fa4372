"""The backend `kernels`. PyTorch is imported only once it starts."""

import importlib.util
from collections.abc import Mapping
from typing import ClassVar

from opvet.core.errors import Unusable, suggest
from opvet.core.job import Job
from opvet.kernels.declaration import Kernel
from opvet.workers.examiner import Examiner, Run
from opvet.workers.outcome import Outcome

_USES = ("kernel", "eager", "compiled")


class Kernels(Examiner):
    """The functions marked @opvet.kernel. `use` runs their references instead, eager or compiled, to compare speeds."""

    name = "kernels"
    declared: ClassVar[Mapping[str, Kernel]] = {}

    @classmethod
    def unusable(cls) -> str | None:
        return None if importlib.util.find_spec("torch") else "@opvet.kernel needs PyTorch: pip install torch"

    def __init__(self, device: str | None = None, use: str = "kernel") -> None:
        from opvet.kernels.device import opened_device
        from opvet.kernels.trial import Trial

        if use not in _USES:
            raise Unusable(f"use cannot be '{use}'{suggest(str(use), _USES)}")
        self._use, self._trial = use, Trial
        self._device, self._facts = opened_device(device)
        if self._device.type != "cpu":
            self.max_workers = 1

    def describe(self) -> Mapping[str, str]:
        return self._facts

    def examine(self, job: Job, run: Run) -> Outcome:
        if job.case.steps or job.case.op not in self.declared:
            return Outcome("unsupported", "it runs only the functions marked @opvet.kernel, and no `steps`")
        trial = self._trial(self.declared[job.case.op], job, run, self._device)
        return trial.outcome(self._use, self.threads)
