"""Long-lived isolated workers for one backend. A crash or a hang costs one result and a new worker."""

import contextlib
import itertools
import queue
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from opvet.core.errors import BrokenStart, Unusable
from opvet.core.job import Job
from opvet.runner.plugins import Plugins
from opvet.workers import launcher, memory
from opvet.workers.options import BackendSpec, RunOptions
from opvet.workers.outcome import OUT_OF_MEMORY, BackendInfo, Finished, Outcome
from opvet.workers.process import DEFAULT_TIMEOUT, STARTING_SECONDS, TICK, Events, WorkerProcess, cores, next_worker

# Small jobs travel in batches. Results still come back one by one, so a crash is charged to the right job.
_BATCH_JOBS = 64
_BATCH_COST = 1 << 21
_FAILED_STARTS = 3
_CLOSING_SECONDS = 10
_JUDGING_FACTOR = 10  # how much longer than a backend the reference may take


@dataclass(eq=False)
class _Worker:
    process: WorkerProcess
    jobs: deque[Job] = field(default_factory=deque)  # sent and not yet finished; the first is running
    is_ready: bool = False
    is_closing: bool = False
    is_in_backend: bool = True
    busy_since: float = 0


class Pool:
    """Starts one worker at once, which shows whether the backend is usable, and more when there is work."""

    def __init__(self, spec: BackendSpec, plugins: Plugins, options: RunOptions) -> None:
        self.spec, self._plugins, self._options = spec, plugins, options
        self.cores = options.cores or cores()
        self._size = options.jobs or self.cores
        self._events: Events = queue.SimpleQueue()
        self._workers: dict[WorkerProcess, _Worker] = {}
        self._waiting: deque[Job] = deque()
        self._info: BackendInfo | None = None
        self._start_failures: list[Unusable] = []
        self._threads = max(1, self.cores // self._size)
        self._is_aborted = False
        self._mishap: Outcome | None = None  # the first that belongs to no case
        self._add_worker()

    def info(self) -> BackendInfo:
        """Waits for the first worker. Raises Unusable, with the reason, if it does not start."""
        while self._info is None:
            if self._start_failures:
                raise self._start_failures[-1]
            list(self._attend())
        return self._info

    def run(self, jobs: Iterable[Job]) -> Iterator[Finished]:
        """Yields every job once, as it finishes."""
        most = self._options.jobs or self.cores
        most = min(most, self.info().max_workers or most)
        crowded_out = []
        for job, outcome in self._run(iter(jobs), most):
            if OUT_OF_MEMORY in outcome.tags and self._size > 1:
                crowded_out.append(job)
            else:
                yield job, outcome
        if crowded_out:
            # Other workers may have taken the memory, and idle ones may still hold it.
            self.close()
            yield from self._run(iter(crowded_out), 1)

    def _run(self, source: Iterator[Job], most: int) -> Iterator[Finished]:
        self._waiting.extend(itertools.islice(source, 2 * most * _BATCH_JOBS))
        self._size = max(1, min(most, max(len(self._waiting), len(self._workers))))
        self._share_cores()
        while self._waiting or any(worker.jobs for worker in self._workers.values()):
            if self._is_aborted:
                self.kill()
                raise InterruptedError("the run was stopped")
            if len(self._start_failures) >= _FAILED_STARTS and not self._workers:
                outcome = Outcome("error", "the backend no longer starts", detail=str(self._start_failures[-1]))
                yield from ((job, outcome) for job in itertools.chain(_drained(self._waiting), source))
                return
            while self._waiting and len(self._workers) < self._size and len(self._start_failures) < _FAILED_STARTS:
                self._add_worker()
            for worker in self._workers.values():
                self._feed(worker)
            self._waiting.extend(itertools.islice(source, max(2 * self._size * _BATCH_JOBS - len(self._waiting), 0)))
            yield from self._attend()

    def abort(self) -> None:
        """As `kill`, but from another thread than that of `run`."""
        self._is_aborted = True
        for process in list(self._workers):
            process.kill()
        launcher.release(self)

    def close(self) -> Outcome | None:
        """Lets idle workers close their backends, and ends the rest. Returns what has gone wrong outside any case."""
        try:
            for worker in list(self._workers.values()):
                if worker.jobs or not worker.is_ready:
                    self._workers.pop(worker.process).process.kill()
                elif not worker.is_closing:
                    worker.is_closing, worker.busy_since = True, time.monotonic()
                    worker.process.send("close")
            while self._workers and not self._is_aborted:
                list(self._attend())
        finally:
            self.kill()
        return self._mishap

    def kill(self) -> None:
        while self._workers:
            self._workers.popitem()[0].kill()
        launcher.release(self)

    def _share_cores(self) -> None:
        """Where the backend or the work allows few workers, each gets more threads."""
        threads = max(1, self.cores // self._size)
        if threads != self._threads:
            self._threads = threads
            for process in self._workers:
                process.send("threads", threads)

    def _add_worker(self) -> None:
        launcher.hold(self)
        process = next_worker(self._threads if self._options.timing else None)
        self._workers[process] = _Worker(process)
        process.listen(self._events)
        variables = launcher.thread_variables(self._threads)
        process.send("start", self.spec, self._plugins, self._options, self._threads, variables)
        if self._threads > 1 and not self._options.timing:
            process.send("threads", self._threads)

    def _feed(self, worker: _Worker) -> None:
        """Keeps small jobs queued at the worker. A large one waits for whichever worker is free first."""
        if not worker.is_ready or worker.is_closing or not self._waiting or len(worker.jobs) > _BATCH_JOBS // 2:
            return
        if self._waiting[0].cost >= memory.LARGE and not self._has_memory_for(self._waiting[0]):
            return
        room = _BATCH_COST - sum(job.cost for job in worker.jobs)
        batch: list[Job] = []
        # A fair share, so that a few slow or hanging cases are spread over the workers.
        share = min(_BATCH_JOBS, -(-len(self._waiting) // (2 * self._size)))
        if len(worker.jobs) >= share:
            return
        while self._waiting and len(batch) < share and (self._waiting[0].cost <= room or not (batch or worker.jobs)):
            batch.append(self._waiting.popleft())
            room -= batch[-1].cost
        if batch:
            if not worker.jobs:
                worker.busy_since = time.monotonic()
            worker.jobs.extend(batch)
            worker.process.send("jobs", batch)

    def _has_memory_for(self, job: Job) -> bool:
        """Alone, a job always goes ahead: its worker refuses it if it cannot fit."""
        in_use = sum(memory.planned(worker.jobs[0]) for worker in self._workers.values() if worker.jobs)
        return not in_use or in_use + memory.planned(job) <= 0.8 * memory.limit()

    def _attend(self) -> Iterator[Finished]:
        """Handles what the workers have said, waiting briefly for the first word, and then looks at the clock."""
        with contextlib.suppress(queue.Empty):
            process, message = self._events.get(timeout=TICK)
            while True:
                if process in self._workers:
                    yield from self._handle(self._workers[process], message)
                process, message = self._events.get_nowait()
        for worker in list(self._workers.values()):
            yield from self._check_clock(worker)

    def _handle(self, worker: _Worker, message: Any) -> Iterator[Finished]:
        match message:
            case ("done", outcome, is_spoilt):
                job, worker.is_in_backend = worker.jobs.popleft(), True
                if is_spoilt:
                    self._remove(worker)
                yield job, Outcome(*outcome)
            case ("backend", is_running):
                worker.is_in_backend = is_running
            case ("closing",):
                # One that has grown too large closes by itself, and leaves its jobs to the next.
                worker.is_closing = True
                self._waiting.extendleft(reversed(worker.jobs))
                worker.jobs.clear()
            case ("closed", mishap):
                self._mishap = self._mishap or mishap
                self._remove(worker)
            case ("ready", info):
                self._info, worker.is_ready = info, True
                self._start_failures.clear()
            case ("unusable", reason):
                self._start_failures.append(reason)
                self._remove(worker)
            case ("ended",):
                worker.process.wait(1)
                running = self._remove_running(worker)
                ending, output = worker.process.how_it_ended(), worker.process.last_output()
                if running is not None:
                    when = "" if worker.is_in_backend else " outside the backend's call, perhaps for lack of memory"
                    yield running, Outcome("crash", f"the worker {ending}{when}", detail=output)
                elif worker.is_ready:
                    when = "while the backend closed" if worker.is_closing else "between two cases"
                    self._mishap = self._mishap or Outcome("crash", f"{when}, the worker {ending}", detail=output)
                else:
                    self._start_failures.append(BrokenStart(f"while starting, its process {ending}\n{output}".strip()))

    def _check_clock(self, worker: _Worker) -> Iterator[Finished]:
        process, limit = worker.process, self._options.timeout
        waited = time.monotonic() - max(process.last_heard, worker.busy_since)
        if waited < TICK or not self._events.empty():
            return
        judging_limit = _JUDGING_FACTOR * max(limit, DEFAULT_TIMEOUT)
        if process.has_exited:
            process.kill()  # a child of it may be holding the pipe open
        elif not worker.is_ready and limit and waited > max(limit, STARTING_SECONDS):
            self._remove(worker)
            message = f"it did not start within {waited:.0f} s\n{process.last_output()}"
            self._start_failures.append(BrokenStart(message.strip()))
        elif worker.is_closing and limit and waited > max(limit, _CLOSING_SECONDS):
            self._remove(worker)
            message = f"the backend did not close within {max(limit, _CLOSING_SECONDS):g} s"
            self._mishap = self._mishap or Outcome("timeout", message, seconds=waited, detail=process.last_output())
        elif worker.jobs and limit and waited > (limit if worker.is_in_backend else judging_limit):
            job = self._remove_running(worker)
            assert job is not None
            who = "the backend" if worker.is_in_backend else "the reference"
            message = f"{who} did not finish within {limit if worker.is_in_backend else waited:g} s"
            yield job, Outcome("timeout", message, seconds=waited, detail=process.last_output())

    def _remove_running(self, worker: _Worker) -> Job | None:
        running = worker.jobs.popleft() if worker.jobs else None
        self._remove(worker)
        return running

    def _remove(self, worker: _Worker) -> None:
        worker.process.kill()
        del self._workers[worker.process]
        self._waiting.extendleft(reversed(worker.jobs))


def _drained(jobs: deque[Job]) -> Iterator[Job]:
    while jobs:
        yield jobs.popleft()
