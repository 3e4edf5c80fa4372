"""Runs candidate cases on one backend, isolated as in any run, and keeps hangs cheap."""

import dataclasses
import statistics
import time
from collections import deque
from collections.abc import Generator, Sequence
from types import TracebackType
from typing import Self

from opvet.core.errors import UsageError
from opvet.core.job import Job
from opvet.core.result import Result
from opvet.runner.engine import Engine, Request
from opvet.suite.jobs import Settings
from opvet.workers.process import cores
from opvet.workers.worker import TIMED_APART

_SHORTEST_TIMEOUT = 1.0
_REMEMBERED = 256
# A case hangs when it takes this many times as long as is usual, and as the slowest that finished, which had
# to warm its worker up.
_TIMES_USUAL, _TIMES_SLOWEST = 20, 3


class OutOfTime(Exception):
    pass


def check_clock(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise OutOfTime


class Trials:
    """Owns the workers; use it in a `with` statement. `request.timeout` is the longest that any case may take."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.engine = Engine(request)
        self.settings = Settings(
            self.engine.registry.operators, request.seed, has_reference_backend=request.reference is not None
        )
        self.workers = request.jobs or cores()
        self.count = 0
        self.label = ""
        self.facts: dict[str, str] = {}
        self._seconds: deque[float] = deque(maxlen=_REMEMBERED)
        self._has_hung = False

    def __enter__(self) -> Self:
        try:
            self.engine.start_backends()
        except BaseException:
            self.engine.kill()
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.engine.__exit__(kind, error, None)

    def start(self) -> None:
        labels = self.engine.backends()
        if len(labels) > 1:
            raise UsageError(f"choose one backend with -b: {', '.join(labels)}")
        (self.label,) = labels
        self.facts = self.engine.facts[self.label]

    def run(self, jobs: Sequence[Job], deadline: float = float("inf"), *, is_patient: bool = False) -> list[Result]:
        """The results in the jobs' order. Once a case has hung, only a patient run waits long."""
        results = dict(self.each(jobs, deadline, is_patient=is_patient))
        return [results[index] for index in range(len(jobs))]

    def each(
        self, jobs: Sequence[Job], deadline: float, *, is_patient: bool = False
    ) -> Generator[tuple[int, Result], None, None]:
        check_clock(deadline)
        self._use_timeout(max(map(self.patience, jobs)) if is_patient else self._short_timeout())
        # Results are matched to jobs by their test's name, which unlike a case's id does not decide any data.
        named = [job._replace(origin=job.origin._replace(test=str(index))) for index, job in enumerate(jobs)]
        waiting = len(jobs)
        try:
            for result in self.engine.results(self.label, named):
                self.count += 1
                waiting -= 1
                self._has_hung |= result.status == "timeout"
                if result.status in ("pass", "fail", "inconclusive"):
                    self._seconds.append(result.seconds)
                yield int(result.test), result
                if waiting:
                    check_clock(deadline + _SHORTEST_TIMEOUT)
        finally:
            if waiting:
                self.engine.kill()

    def patience(self, job: Job) -> float:
        """A timeout that leaves no doubt of a hang."""
        is_small = job.cost < TIMED_APART
        return min(4 * self._short_timeout(), self.request.timeout) if is_small else self.request.timeout

    def _short_timeout(self) -> float:
        """It moves in steps, since a change costs new workers."""
        if not self._has_hung:
            return self.request.timeout
        wanted = self.request.timeout / 4
        if self._seconds:
            wanted = max(_TIMES_USUAL * statistics.median(self._seconds), _TIMES_SLOWEST * max(self._seconds))
        timeout = _SHORTEST_TIMEOUT
        while timeout < wanted:
            timeout *= 2
        return min(timeout, self.request.timeout)

    def _use_timeout(self, timeout: float) -> None:
        if timeout != self.engine.request.timeout:
            self.engine.close()
            self.engine = Engine(dataclasses.replace(self.request, timeout=timeout))
        self.engine.backends()
