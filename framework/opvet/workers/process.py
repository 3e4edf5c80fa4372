"""A worker process, seen from its parent. It imports nothing heavy, so that workers can start at once."""

import contextlib
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from typing import Any

from opvet.core.last_words import condensed, how_it_ended
from opvet.workers import launcher

_KEPT_BYTES = 1 << 20  # of what a worker prints, stack traces included
_SHOWN_CHARACTERS = 8000
DEFAULT_TIMEOUT = 300.0
STARTING_SECONDS = 120
TICK = 0.1

Events = SimpleQueue[tuple["WorkerProcess", Any]]
ENDED = ("ended",)


def cores() -> int:
    """Those that this process may run on, within the CPU quota of its container."""
    import proclimits

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, math.ceil(proclimits.get_cpu_limit() or allowed))


def next_event(events: Events, seconds: float) -> tuple["WorkerProcess", Any]:
    """Raises Empty after that long. It waits in short spells, since on Windows Ctrl-C does not end a wait."""
    deadline = time.monotonic() + seconds
    while time.monotonic() + TICK < deadline:
        with contextlib.suppress(Empty):
            return events.get(timeout=TICK)
    return events.get(timeout=TICK)


class WorkerProcess:
    """Exchanges pickles over the worker's standard input and output, and keeps the end of what it prints."""

    def __init__(self, timed_threads: int | None = None) -> None:
        """One whose kernels are timed loads its libraries with their threads. Any other is told of them later."""
        self.last_heard = time.monotonic()
        allocator = launcher.allocator_variables(is_timed=timed_threads is not None)
        environment = {**launcher.thread_variables(timed_threads or 1), **allocator, **os.environ}
        launcher.hold(self)
        self._process = launcher.launch(environment)
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._output = bytearray()
        self._is_killed = False
        self._events: Events | None = None
        self._output_reader = _background(self._read_output)
        _background(self._write)
        self.send(os.getcwd(), sys.path, environment)

    def listen(self, events: Events) -> None:
        """Puts each message into `events`, and ENDED last."""
        self.last_heard, is_first = time.monotonic(), self._events is None
        self._events = events
        if is_first:
            _background(self._read)

    def send(self, *message: Any) -> None:
        # Wrapped twice, so that the worker's reading thread imports nothing.
        self._outbox.put(pickle.dumps(pickle.dumps(message, pickle.HIGHEST_PROTOCOL)))

    @property
    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def wait(self, seconds: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)

    def kill(self) -> None:
        """Ends the worker and every process that it started."""
        if self._is_killed:
            return
        self._is_killed = True
        # One that has not been forked yet has no id, and no children.
        is_running = self._process.pid and not self.has_exited
        for process in (self._process, *(descendants_of(self._process.pid) if is_running else ())):
            with contextlib.suppress(Exception):
                process.kill()
        if self._process.pid:
            with contextlib.suppress(OSError, AttributeError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._outbox.put(None)
        launcher.release(self)

    def how_it_ended(self) -> str:
        return how_it_ended(self._process.returncode, self._condensed_output())

    def last_output(self) -> str:
        return self._condensed_output()[-_SHOWN_CHARACTERS:]

    def _condensed_output(self) -> str:
        self._output_reader.join(1)
        return condensed(bytes(self._output).decode(errors="replace"))

    def _read(self) -> None:
        assert self._process.stdout is not None
        assert self._events is not None
        with self._process.stdout as stream, contextlib.suppress(Exception):
            while True:
                message = pickle.load(stream)
                self.last_heard = time.monotonic()
                self._events.put((self, message))
        self._events.put((self, ENDED))

    def _read_output(self) -> None:
        assert self._process.stderr is not None
        with self._process.stderr as stream:
            while chunk := os.read(stream.fileno(), 1 << 16):
                self._output += chunk
                del self._output[:-_KEPT_BYTES]

    def _write(self) -> None:
        # On a thread, because a hung worker stops reading.
        assert self._process.stdin is not None
        with contextlib.suppress(OSError), self._process.stdin as stream:
            while (data := self._outbox.get()) is not None:
                stream.write(data)
                stream.flush()


def _background(function: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    return thread


def descendants_of(pid: int) -> list[Any]:
    """Including those that have left the worker's process group."""
    import psutil

    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


_spares: list[WorkerProcess] = []


def start_ahead() -> None:
    """Has a worker import its libraries while the parent imports its own and reads the suites."""
    if not _spares:
        _spares.append(WorkerProcess())


def next_worker(timed_threads: int | None = None) -> WorkerProcess:
    return _spares.pop() if _spares and timed_threads is None else WorkerProcess(timed_threads)


@contextlib.contextmanager
def borrowed_worker() -> Iterator[WorkerProcess]:
    """It goes back to be some pool's first, if it is still alive."""
    was_spare, process = bool(_spares), next_worker()
    try:
        yield process
    finally:
        if was_spare and not process.has_exited:
            _spares.append(process)
        else:
            process.kill()


def discard_spares() -> None:
    while _spares:
        _spares.pop().kill()
