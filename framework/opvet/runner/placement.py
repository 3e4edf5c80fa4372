"""The three places where a backend can run: worker processes, a cluster, or this process."""

import os
from collections.abc import Iterable, Iterator
from typing import Protocol

from opvet.core.job import Job
from opvet.runner.plugins import Registry
from opvet.workers.execution import Executor
from opvet.workers.options import BackendSpec, RunOptions
from opvet.workers.outcome import BackendInfo, Finished, Outcome
from opvet.workers.pool import Pool
from opvet.workers.process import cores
from opvet.workers.reference import ReferenceBackend, reference_for


class Workers(Protocol):
    def info(self) -> BackendInfo:
        """Waits for the backend to start. Raises Unusable, with the reason, if it does not."""

    def run(self, jobs: Iterable[Job]) -> Iterator[Finished]:
        """Yields every job once, as it finishes."""

    def close(self) -> Outcome | None:
        """Lets the backend close. Returns what has gone wrong outside any case, if anything."""

    def kill(self) -> None: ...


def start_workers(spec: BackendSpec, registry: Registry, options: RunOptions) -> Workers:
    if options.in_process:
        return InProcess(spec, registry, options)
    if options.scheduler is not None:
        from opvet.workers.cluster import Cluster

        return Cluster(spec, registry.plugins, options)
    return Pool(spec, registry.plugins, options)


class InProcess:
    """Here a debugger can reach the backend, and a crash ends the run."""

    def __init__(self, spec: BackendSpec, registry: Registry, options: RunOptions) -> None:
        self._spec, self._registry, self._options = spec, registry, options
        self._folder = os.getcwd()
        self._executor: Executor | None = None
        self._reference: ReferenceBackend | None = None

    def _started(self) -> Executor:
        if self._executor is None:
            self._reference = reference_for(self._options, self._registry.plugins, cores())
            self._executor = Executor(self._spec, self._registry, self._options, cores(), reference=self._reference)
        return self._executor

    def info(self) -> BackendInfo:
        return self._started().info

    def run(self, jobs: Iterable[Job]) -> Iterator[Finished]:
        return ((job, self._started().run(job)) for job in jobs)

    def close(self) -> Outcome | None:
        executor, self._executor = self._executor, None
        try:
            if self._reference is not None:
                self._reference.close()
            return None if executor is None else executor.close()
        finally:
            if executor is not None:
                os.chdir(self._folder)  # or a backend that has moved would misplace the reports

    def kill(self) -> None:
        self.close()
