"""A worker process, seen from its parent. It imports nothing heavy, so that workers can start at once."""

import contextlib
import math
import os
import pickle
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from typing import Any

from opvet.core.last_words import condensed, how_it_ended
from opvet.workers.launcher import Launcher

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

    def __init__(self, launcher: Launcher) -> None:
        self.launcher = launcher
        self.last_heard = time.monotonic()
        self._process = launcher.start()
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._output = bytearray()
        self._is_killed = False
        self._events: Events | None = None
        self._output_reader = _background(self._read_output)
        _background(self._write)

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


def start_ahead(threads: int) -> None:
    """Has a worker import its libraries while the parent imports its own and reads the suites."""
    if not _spares:
        _spares.append(WorkerProcess(Launcher(threads)))


def first_worker(threads: int, *, is_timed: bool = False) -> WorkerProcess:
    """Its launcher, which starts the others, is the caller's to close."""
    return _spares.pop() if _spares and not is_timed else WorkerProcess(Launcher(threads, is_timed=is_timed))


@contextlib.contextmanager
def borrowed_worker() -> Iterator[WorkerProcess]:
    """It goes back to be some pool's first, if it is still alive."""
    was_spare, process = bool(_spares), first_worker(1)
    try:
        yield process
    finally:
        if was_spare and not process.has_exited:
            _spares.append(process)
        else:
            _discard(process)


def discard_spares() -> None:
    while _spares:
        _discard(_spares.pop())


def _discard(process: WorkerProcess) -> None:
    process.launcher.close()  # first, or a worker that is yet to be forked would be waited for
    process.kill()
