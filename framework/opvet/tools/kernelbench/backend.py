"""The kernel's file as a backend. Only a worker loads the files, and PyTorch."""

import importlib.util
import os
from collections.abc import Mapping
from typing import ClassVar

from opvet.core.job import Job
from opvet.tools.kernelbench.files import Pair
from opvet.workers.examiner import Examiner, Run
from opvet.workers.outcome import Outcome

AS_WRITTEN = ""  # the dtype of a job that keeps the files' own types
# Tags of outcomes that are no results.
LEFT_OUT, BAD_REFERENCE = "left-out", "bad-reference"


class KernelFile(Examiner):
    pair: ClassVar[Pair]

    @classmethod
    def unusable(cls) -> str | None:
        return None if importlib.util.find_spec("torch") else "`opvet check` needs PyTorch: pip install torch"

    def __init__(self) -> None:
        from opvet.kernels.device import opened_device

        device, self._facts = opened_device(self.pair.device)
        if device.type == "cpu":
            os.environ.setdefault("TRITON_INTERPRET", "1")
        # Only now, as Triton reads its variable when it is first imported.
        from opvet.tools.kernelbench.trial import Trials

        self._trials = Trials(self.pair, device)

    def describe(self) -> Mapping[str, str]:
        return self._facts

    def examine(self, job: Job, run: Run) -> Outcome:
        return self._trials.run(job, run.options.seed, run.stopwatch)
