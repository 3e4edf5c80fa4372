"""Runs jobs on a Dask cluster. Each task hands a batch to an ordinary isolated worker, so a crash stays there."""

import asyncio
import contextlib
import itertools
import os
import tempfile
import time
import uuid
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import opvet
from opvet.core.errors import Unusable, UsageError
from opvet.core.job import Job
from opvet.runner.plugins import Plugins
from opvet.workers.options import BackendSpec, RunOptions
from opvet.workers.outcome import OUT_OF_MEMORY, BackendInfo, Finished, Outcome
from opvet.workers.pool import Pool

_BATCH_JOBS = 256
_BATCH_COST = 1 << 24
_ROLL_CALL_SECONDS = 1
_WAIT_FOR_WORKERS_SECONDS = 60


class _Order(NamedTuple):
    """All that a machine needs, so that it shares no disk with this one."""

    token: str
    spec: BackendSpec
    plugins: dict[str, bytes]  # by file name
    deadly: dict[str, str]
    options: RunOptions
    version: str


class _Slot(NamedTuple):
    address: str
    number: int
    threads: int


class Cluster:
    """Jobs go only to those of the cluster's workers on which the backend starts, such as those with a GPU."""

    def __init__(self, spec: BackendSpec, loose: Plugins, options: RunOptions) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise UsageError("--scheduler needs Dask; install opvet's `dask` extra") from None
        try:
            self._client: Any = Client(options.scheduler, timeout=15, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            raise UsageError(f"--scheduler {options.scheduler}: {error}") from None
        plugins = {
            f"{index}/{Path(file).name}": Path(file).read_bytes()
            for index, file in enumerate(loose.files)
            if file not in loose.deadly
        }
        local = options._replace(scheduler=None, jobs=1)
        self._order = _Order(uuid.uuid4().hex, spec, plugins, dict(loose.deadly), local, opvet.__version__)
        self._most = options.jobs
        self._slots: dict[str, list[_Slot]] = {}  # none on a worker where the backend is not usable
        self._info: BackendInfo | None = None
        self._reasons: list[str] = []
        self._leases: dict[str, Any] = {}  # by worker, a value that Dask keeps there for as long as this client lives

    def info(self) -> BackendInfo:
        deadline = time.monotonic() + _WAIT_FOR_WORKERS_SECONDS
        while not self._slots and time.monotonic() < deadline:
            self._roll_call()
            time.sleep(0 if self._slots else _ROLL_CALL_SECONDS)
        if self._info is None:
            raise Unusable(f"on the cluster: {self._reasons[-1] if self._reasons else 'it has no workers'}")
        return self._info

    def run(self, jobs: Iterable[Job]) -> Iterator[Finished]:
        self.info()
        crowded_out = []
        for job, outcome in self._run(jobs, is_alone=False):
            if OUT_OF_MEMORY in outcome.tags and sum(map(len, self._slots.values())) > 1:
                crowded_out.append(job)
            else:
                yield job, outcome
        if crowded_out:
            # Other workers on the machine may have taken the memory, and idle ones may still hold it.
            self._client.run(_rest, self._order.token, on_error="ignore")
            yield from self._run(crowded_out, is_alone=True)

    def _run(self, jobs: Iterable[Job], *, is_alone: bool) -> Iterator[Finished]:
        source, waiting = iter(jobs), deque[Job]()
        running: dict[_Slot, tuple[Any, list[Job]]] = {}
        finished: SimpleQueue[Any] = SimpleQueue()
        last_roll_call = last_staffed = time.monotonic()
        while True:
            slots = [slot for own in self._slots.values() for slot in own][: 1 if is_alone else None]
            waiting.extend(itertools.islice(source, max(2 * (len(slots) or 1) * _BATCH_JOBS - len(waiting), 0)))
            if not waiting and not running:
                return
            for slot in slots:
                if waiting and slot not in running:
                    batch = _take(waiting, -(-len(waiting) // (2 * len(slots))))
                    running[slot] = self._submit(_run_batch, slot, _Parcel(batch)), batch
                    running[slot][0].add_done_callback(finished.put)
            with contextlib.suppress(Empty):
                finished.get(timeout=_ROLL_CALL_SECONDS)
            if time.monotonic() - last_roll_call >= _ROLL_CALL_SECONDS:
                self._roll_call()
                last_roll_call = time.monotonic()
            for slot in list(running):
                yield from self._collect(slot, running, waiting)
            last_staffed = time.monotonic() if slots else last_staffed
            if time.monotonic() - last_staffed > _WAIT_FOR_WORKERS_SECONDS:
                outcome = Outcome("error", "the cluster has no worker left on which the backend starts")
                yield from ((job, outcome) for job in itertools.chain(waiting, source))
                return

    def _collect(
        self, slot: _Slot, running: dict[_Slot, tuple[Any, list[Job]]], waiting: deque[Job]
    ) -> Iterator[Finished]:
        """A batch is either yielded whole or put back whole, so no result is lost or repeated."""
        future, batch = running[slot]
        if slot.address in self._slots and not future.done():
            return
        del running[slot]
        try:
            outcomes = future.result(timeout=10) if future.done() else None
        except Exception as error:
            # Whatever became of that worker, it gets no more work.
            self._slots[slot.address], outcomes = [], None
            self._reasons.append(f"{type(error).__name__}: {error}")
        if outcomes is None:
            future.cancel()
            waiting.extendleft(reversed(batch))
        else:
            yield from zip(batch, outcomes.content, strict=True)

    def _roll_call(self) -> None:
        """Forgets the workers that have gone, and tries the backend on those that are new."""
        try:
            present = self._client.nthreads()
        except Exception as error:
            raise UsageError(f"the Dask scheduler no longer answers: {error}") from None
        self._slots = {address: slots for address, slots in self._slots.items() if address in present}
        if not (new := [address for address in present if address not in self._slots]):
            return
        for address in new:
            with contextlib.suppress(Exception):  # it has just gone, so it will not answer either
                self._leases[address] = self._client.scatter(address, workers=[address], hash=False, timeout=5)
        keys = {address: lease.key for address, lease in self._leases.items()}
        for address, answer in self._client.run(_probe, self._order, keys, workers=new, on_error="return").items():
            if not isinstance(answer, BackendInfo):
                self._slots[address] = []
                self._reasons.append(str(answer))
                continue
            self._info = answer
            count = min(limit for limit in (present[address], answer.max_workers, self._most) if limit)
            self._slots[address] = [_Slot(address, number, present[address] // count) for number in range(count)]

    def _submit(self, function: Any, slot: _Slot, *arguments: Any) -> Any:
        parcel = _Parcel((self._order, slot))
        return self._client.submit(function, parcel, *arguments, workers=[slot.address], pure=False)

    def close(self) -> Outcome | None:
        return self._end(is_gentle=True)

    def kill(self) -> None:
        self._end(is_gentle=False)

    def _end(self, *, is_gentle: bool) -> Outcome | None:
        answers = {}
        with contextlib.suppress(Exception):
            if self._client.status == "running":
                answers = self._client.run(_release, self._order.token, is_gentle, on_error="ignore")
        self._client.close()
        return next(filter(None, answers.values()), None)


class _Parcel:
    """Keeps Dask from taking lists and tuples apart to look for tasks in them."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _take(waiting: deque[Job], fair_share: int) -> list[Job]:
    batch = [waiting.popleft()]
    room = _BATCH_COST - batch[0].cost
    while waiting and len(batch) < min(fair_share, _BATCH_JOBS) and (room := room - waiting[0].cost) >= 0:
        batch.append(waiting.popleft())
    return batch


# What follows runs on the cluster's workers.


class _Local:
    def __init__(self, order: _Order, threads: int) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="opvet-")
        files = [os.path.join(self.folder.name, name) for name in order.plugins]
        for file, source in zip(files, order.plugins.values(), strict=True):
            Path(file).parent.mkdir()
            Path(file).write_bytes(source)
        self.pool = Pool(order.spec, Plugins(files, order.deadly), order.options._replace(cores=threads))


_locals: dict[tuple[str, int], _Local] = {}
_watches: dict[str, asyncio.Task[None]] = {}  # by token


async def _probe(order: _Order, leases: dict[str, str], dask_worker: Any) -> BackendInfo | str:
    if order.version != opvet.__version__:
        return f"a worker has opvet {opvet.__version__}, not {order.version}"

    async def release_when_the_client_has_gone() -> None:
        while leases.get(dask_worker.address) in dask_worker.data:
            await asyncio.sleep(_ROLL_CALL_SECONDS)
        await _release(order.token, False)
        del _watches[order.token]

    local = _locals[order.token, 0] = _Local(order, 1)
    _watches[order.token] = asyncio.create_task(release_when_the_client_has_gone())
    try:
        return await asyncio.to_thread(local.pool.info)
    except Unusable as error:
        await _release(order.token, False)
        return str(error)


def _run_batch(place: _Parcel, batch: _Parcel) -> _Parcel:
    order, slot = place.content
    if (order.token, 0) not in _locals:
        raise InterruptedError("the run was stopped")
    if (order.token, slot.number) not in _locals:
        _locals[order.token, slot.number] = _Local(order, slot.threads)
    local = _locals[order.token, slot.number]
    local.pool.cores = slot.threads
    outcomes = {id(job): outcome for job, outcome in local.pool.run(batch.content)}
    return _Parcel([outcomes[id(job)] for job in batch.content])


async def _rest(token: str) -> None:
    """Closes the run's backends. A pool starts another when it next has work."""
    for local in [local for key, local in _locals.items() if key[0] == token]:
        await asyncio.to_thread(local.pool.close)


async def _release(token: str, is_gentle: bool) -> Outcome | None:
    mishap = None
    for local in [_locals.pop(key) for key in list(_locals) if key[0] == token]:
        mishap = await asyncio.to_thread(local.pool.close if is_gentle else local.pool.abort) or mishap
        local.folder.cleanup()
    return mishap
