"""A backend that makes its own inputs and reaches its own verdict, and so needs only isolation from the worker."""

import time
from collections.abc import Callable
from typing import NamedTuple

from opvet.core.backend import Backend
from opvet.core.job import Job
from opvet.workers.options import RunOptions
from opvet.workers.outcome import Outcome


class Stopwatch:
    """Runs while the kernel does. The timeout applies then, and a crash or an error is the kernel's."""

    def __init__(self, on_backend: Callable[[bool], None]) -> None:
        self._on_backend = on_backend
        self._started = 0.0
        self.is_running = False
        self.seconds = 0.0

    def start(self) -> None:
        if not self.is_running:
            self._on_backend(True)
            self.is_running, self._started = True, time.perf_counter()

    def stop(self) -> None:
        if self.is_running:
            self.is_running, self.seconds = False, self.seconds + time.perf_counter() - self._started
            self._on_backend(False)


class Run(NamedTuple):
    label: str  # the backend's, as typed
    options: RunOptions
    stopwatch: Stopwatch


class Examiner(Backend):
    def examine(self, job: Job, run: Run) -> Outcome:
        """Lets the kernel's errors through, with the stopwatch still running."""
        raise NotImplementedError
