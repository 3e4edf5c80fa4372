"""Starts worker processes. Importing numpy and onnx takes half a second, so on Linux one process does it for all.

That process forks each worker. It never loads a plugin or a backend, so no device or thread of theirs is shared.
"""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Collection
from typing import IO, Any, Protocol

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# Faulting in fresh pages for every tensor costs a fifth of a run, so glibc keeps some and asks for huge ones.
_MALLOC = ("hugetlb=1", "mmap_threshold=0x2000000", "trim_threshold=0x6000000")
# Its caches of small blocks would break up what it keeps. Timed kernels have them, as they would in use.
_NO_SMALL_CACHES = ("tcache_count=0", "mxfast=0")
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; from opvet.workers import worker; worker.{}()"
_FORKING_SECONDS = 2
_NEW_GROUP = 0x200  # Windows' CREATE_NEW_PROCESS_GROUP, which Ctrl-C does not reach
_SET_CHILD_SUBREAPER = 36  # from linux/prctl.h


def thread_variables(threads: int) -> dict[str, str]:
    """What a worker's libraries read as they load, unless the user has chosen."""
    return {name: str(threads) for name in _THREAD_VARIABLES if name not in os.environ}


def allocator_variables(*, is_timed: bool) -> dict[str, str]:
    settings = _MALLOC if is_timed else _MALLOC + _NO_SMALL_CACHES
    return {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{setting}" for setting in settings)}


class Process(Protocol):
    """What is used of `subprocess.Popen`."""

    pid: int
    returncode: Any
    stdin: IO[bytes] | None
    stdout: IO[bytes] | None
    stderr: IO[bytes] | None

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...

    def kill(self) -> None: ...


class Launcher:
    """Each worker leads a session of its own, so that Ctrl-C misses it and one signal ends all that it started."""

    def __init__(self, threads: int, *, is_timed: bool = False) -> None:
        self.threads, self._allocator = threads, allocator_variables(is_timed=is_timed)
        self._servers: list[tuple[subprocess.Popen[bytes], socket.socket]] = []  # one at most

    def start(self) -> Process:
        """Returns at once, while the imports may still be under way."""
        if sys.platform != "linux":
            return self._python("main", subprocess.PIPE, subprocess.PIPE)
        (their_input, to_input), *outputs = (os.pipe() for _ in range(4))
        theirs = [their_input, *(writing for _, writing in outputs)]
        try:
            server, control = self._running_server(errors=theirs[2])
            with contextlib.suppress(OSError):  # if the server has died, the pipes close and so tell of it
                socket.send_fds(control, [b"fork"], theirs)
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        return _Forked(server, to_input, *(reading for reading, _ in outputs))

    def close(self) -> None:
        """Any workers that are left end too. It can start others afterwards, and any thread may call it."""
        with contextlib.suppress(IndexError):
            server, control = self._servers.pop()
            control.close()
            server.kill()
            server.wait()

    def _running_server(self, errors: int) -> tuple[subprocess.Popen[bytes], socket.socket]:
        """A new one writes to its first worker's `errors` until it is ready, in case an import crashes."""
        for server, control in self._servers:
            if server.poll() is None:
                return server, control
        self.close()
        control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            started = self._python("main_forking", theirs.fileno(), errors), control
        self._servers.append(started)
        return started

    def _python(self, entry: str, source: int, sink: int) -> subprocess.Popen[bytes]:
        environment = {**thread_variables(self.threads), **self._allocator, **os.environ}
        command = [sys.executable, "-P", "-u", "-c", _BOOTSTRAP.format(entry), *sys.path]
        apart: dict[str, Any] = (
            {"creationflags": _NEW_GROUP} if sys.platform == "win32" else {"start_new_session": True}
        )
        return subprocess.Popen(command, stdin=source, stdout=sink, stderr=sink, env=environment, **apart)


class _Forked:
    """A child of the server. Its id, and later its exit code, come as lines on a fourth pipe."""

    def __init__(self, server: subprocess.Popen[bytes], *pipes: int) -> None:
        to_input, output, errors, reports = pipes
        self.stdin: IO[bytes] | None = os.fdopen(to_input, "wb")
        self.stdout: IO[bytes] | None = os.fdopen(output, "rb")
        self.stderr: IO[bytes] | None = os.fdopen(errors, "rb")
        self.pid, self._server = 0, server
        self.returncode: int | None = None
        self._has_started, self._has_ended = threading.Event(), threading.Event()
        threading.Thread(target=self._follow, args=(reports,), daemon=True).start()

    def _follow(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb") as lines:
            self.pid = int(lines.readline() or 0)
            self._has_started.set()
            self.returncode = int(lines.readline() or self._server.wait())
        self._has_ended.set()

    def poll(self) -> int | None:
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        if not self._has_ended.wait(timeout) or self.returncode is None:
            raise subprocess.TimeoutExpired("the worker", timeout or 0)
        return self.returncode

    def kill(self) -> None:
        if not self._has_started.wait(_FORKING_SECONDS):
            self._server.kill()  # it is still importing, so it has no other workers
            self._has_started.wait()
        if self.pid and self.returncode is None:
            os.kill(self.pid, signal.SIGKILL)


def adopt_orphans() -> None:
    """A descendant whose parent ends becomes a child of this process, so that even a daemon can be found and ended."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1)


def _end_children(spared: Collection[int] = ()) -> None:
    """Their own children are then adopted, and end in turn."""
    import psutil

    while children := [child for child in psutil.Process().children() if child.pid not in spared]:
        for child in children:
            try:
                child.kill()
                os.waitpid(child.pid, 0)
            except (psutil.Error, OSError):  # such as one that runs as root
                spared = {*spared, child.pid}


def serve(run_worker: Callable[[], None], parent: int) -> None:
    """The server's loop. It forks for each request on its standard input, until the parent has gone."""
    control = socket.socket(fileno=os.dup(0))
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    signal.set_wakeup_fd(wake)
    adopt_orphans()
    reports: dict[int, int] = {}  # by worker, the pipe for its exit code

    # A process that the parent has forked may hold the socket open, so the parent is watched too.
    while os.getppid() == parent:
        ready = select.select([control.fileno(), woken], [], [], 1)[0]
        if woken in ready:
            os.read(woken, 1024)
            while reports and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if (report := reports.pop(ended[0], None)) is not None:
                    # A living worker adopts its own orphans, so any other child is what a dead one left.
                    _end_children(spared=reports)
                    _report(report, os.waitstatus_to_exitcode(ended[1]))
                    os.close(report)
        elif ready:
            if not (descriptors := socket.recv_fds(control, 16, 4)[1]):
                break
            if not _fork(descriptors, reports):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for descriptor in (control.detach(), woken, wake, *reports.values()):
                    os.close(descriptor)
                return run_worker()
    _end_children()


def _fork(descriptors: list[int], reports: dict[int, int]) -> bool:
    """False in the child, whose standard streams are then the first three descriptors."""
    *streams, report = descriptors
    try:
        pid = os.fork()
    except OSError as error:
        os.write(streams[2], f"cannot start a worker: {error.strerror}".encode())
        _report(report, 0, 1)
        pid = -1
    if pid == 0:
        os.setsid()
        for standard, descriptor in enumerate(streams):
            os.dup2(descriptor, standard)
    elif pid > 0:
        _report(report, pid)
        reports[pid] = report
    for descriptor in streams if pid > 0 else descriptors:
        os.close(descriptor)
    return pid != 0


def _report(pipe: int, *numbers: int) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(pipe, b"".join(b"%d\n" % number for number in numbers))
