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
from collections.abc import Callable
from typing import IO, Any, Protocol

# Set for the worker before it loads any of these libraries, unless the user has chosen.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# Faulting in fresh pages for every tensor costs a fifth of a run, so glibc keeps some and asks for huge ones.
# Its caches of small blocks would split what it keeps.
_MALLOC = ("hugetlb=1", "mmap_threshold=0x2000000", "trim_threshold=0x6000000", "tcache_count=0", "mxfast=0")
_ALLOCATOR = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{setting}" for setting in _MALLOC)}
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; from opvet.runner import worker; worker.{}()"
_FORKING_SECONDS = 2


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

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._server: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def start(self) -> Process:
        """Returns at once, while the imports may still be under way."""
        if sys.platform != "linux":
            return self._python("main", subprocess.PIPE, subprocess.PIPE)
        if self._server is None or self._server[0].poll() is not None:
            self.close()
            control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                self._server = self._python("main_forking", theirs.fileno(), subprocess.DEVNULL), control
        return _Forked(*self._server)

    def close(self) -> None:
        """Any workers that are left end too. It can start others afterwards."""
        if self._server is not None:
            (server, control), self._server = self._server, None
            control.close()
            server.kill()
            server.wait()

    def _python(self, entry: str, source: int, sink: int) -> subprocess.Popen[bytes]:
        environment = {**dict.fromkeys(_THREAD_VARIABLES, str(self.threads)), **_ALLOCATOR, **os.environ}
        command = [sys.executable, "-P", "-u", "-c", _BOOTSTRAP.format(entry), *sys.path]
        return subprocess.Popen(
            command, stdin=source, stdout=sink, stderr=sink, env=environment, start_new_session=True
        )


class _Forked:
    """A child of the server. Its id, and later its exit code, come as lines on a fourth pipe."""

    def __init__(self, server: subprocess.Popen[bytes], control: socket.socket) -> None:
        (their_input, to_input), *outputs = (os.pipe() for _ in range(4))
        theirs = [their_input, *(writing for _, writing in outputs)]
        with contextlib.suppress(OSError):  # if the server has died, the pipes close and so tell of it
            socket.send_fds(control, [b"fork"], theirs)
        for descriptor in theirs:
            os.close(descriptor)
        self.stdin: IO[bytes] | None = os.fdopen(to_input, "wb")
        self.stdout: IO[bytes] | None = os.fdopen(outputs[0][0], "rb")
        self.stderr: IO[bytes] | None = os.fdopen(outputs[1][0], "rb")
        self.pid, self._server = 0, server
        self.returncode: int | None = None
        self._has_started, self._has_ended = threading.Event(), threading.Event()
        threading.Thread(target=self._follow, args=(outputs[2][0],), daemon=True).start()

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


def serve(run_worker: Callable[[], None]) -> None:
    """The server's loop. It forks for each request on its standard input, until the parent has gone."""
    control = socket.socket(fileno=os.dup(0))
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake)
    reports: dict[int, int] = {}  # by worker, the pipe for its exit code

    while True:
        if woken in select.select([control.fileno(), woken], [], [])[0]:
            os.read(woken, 1024)
            while reports and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                _report(reports[ended[0]], os.waitstatus_to_exitcode(ended[1]))
                os.close(reports.pop(ended[0]))
            continue
        if not (descriptors := socket.recv_fds(control, 16, 4)[1]):
            return
        *streams, report = descriptors
        if (pid := os.fork()) == 0:
            break
        _report(report, pid)
        reports[pid] = report
        for descriptor in streams:
            os.close(descriptor)

    os.setsid()
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for standard, descriptor in enumerate(streams):
        os.dup2(descriptor, standard)
    for descriptor in (control.detach(), woken, wake, *descriptors, *reports.values()):
        os.close(descriptor)
    run_worker()


def _report(pipe: int, number: int) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(pipe, b"%d\n" % number)
