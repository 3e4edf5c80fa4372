"""The kernel's file as a backend. Only a worker loads the files, and PyTorch."""

import importlib.util
import os
from collections.abc import Mapping
from typing import ClassVar

from opvet.core.errors import Unusable
from opvet.core.job import Job
from opvet.tools.kernelbench.files import Pair
from opvet.workers.examiner import Examiner, Stopwatch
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
        import torch

        try:
            device = torch.device(self.pair.device or ("cuda" if torch.cuda.is_available() else "cpu"))
            torch.zeros(1, device=device).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            raise Unusable(f"--device {self.pair.device}: {str(error).splitlines()[0]}") from None
        if device.type == "cpu":
            os.environ.setdefault("TRITON_INTERPRET", "1")
        # PyTorch's own convolutions use TF32 by default, which would be blamed on the kernel's file.
        torch.backends.cudnn.allow_tf32 = False
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
        self._facts = {"torch": torch.__version__, "device": name}
        # Only now, as Triton reads its variable when it is first imported.
        from opvet.tools.kernelbench.trial import Trials

        self._trials = Trials(self.pair, device)

    def describe(self) -> Mapping[str, str]:
        return self._facts

    def examine(self, job: Job, seed: int, stopwatch: Stopwatch) -> Outcome:
        return self._trials.run(job, seed, stopwatch)
