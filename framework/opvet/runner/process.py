"""A worker process, seen from its parent. It imports nothing heavy, so that workers can start at once."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any

# Set for the worker before it loads any of these libraries, unless the user has chosen.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# Faulting in fresh pages for every tensor costs a fifth of a run, so glibc keeps some and asks for huge ones.
_MALLOC = ("hugetlb=1", "mmap_threshold=0x2000000", "trim_threshold=0x6000000")
_ALLOCATOR = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{setting}" for setting in _MALLOC)}
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; from opvet.runner.worker import main; main()"
_KEPT_OUTPUT = 6000
DEFAULT_TIMEOUT = 300.0
STARTING_SECONDS = 120

Events = SimpleQueue[tuple["WorkerProcess", Any]]
ENDED = ("ended",)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class WorkerProcess:
    """Exchanges pickles over the worker's standard input and output, and keeps the end of what it prints.

    It is a plain subprocess, so a user's script needs no `__main__` guard and nothing is ever forked.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.last_heard = time.monotonic()
        environment = {**dict.fromkeys(_THREAD_VARIABLES, str(threads)), **_ALLOCATOR, **os.environ}
        # In a session of its own, so that Ctrl-C reaches only the parent and one signal ends all it started.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", _BOOTSTRAP, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        )
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._output: deque[bytes] = deque(maxlen=200)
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
        descendants = [] if self.has_exited else descendants_of(self._process.pid)
        with contextlib.suppress(OSError, AttributeError):
            os.killpg(self._process.pid, signal.SIGKILL)
        for process in (self._process, *descendants):
            with contextlib.suppress(Exception):
                process.kill()
        self._process.wait()
        self._outbox.put(None)

    def how_it_ended(self) -> str:
        code = self._process.returncode
        if code is not None and code < 0:
            name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
            return f"was killed by {name} ({signal.strsignal(-code)})"
        return f"exited with code {code}"

    def last_output(self) -> str:
        self._output_reader.join(1)
        return b"".join(list(self._output))[-_KEPT_OUTPUT:].decode(errors="replace").strip()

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
                self._output.append(chunk[-_KEPT_OUTPUT:])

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


def start_ahead(count: int, threads: int) -> None:
    """Has `count` workers import their libraries while the parent imports its own and reads the suites."""
    _spares.extend(WorkerProcess(threads) for _ in range(count - len(_spares)))


def new_worker(threads: int) -> WorkerProcess:
    return _spares.pop(0) if _spares else WorkerProcess(threads)


@contextlib.contextmanager
def borrowed_worker() -> Iterator[WorkerProcess]:
    """One that was started ahead goes back afterwards, if it is still alive."""
    was_spare, process = bool(_spares), new_worker(1)
    try:
        yield process
    finally:
        if was_spare and not process.has_exited:
            _spares.insert(0, process)
        else:
            process.kill()


def discard_spares() -> None:
    while _spares:
        _spares.pop().kill()
