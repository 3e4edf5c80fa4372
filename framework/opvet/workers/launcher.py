"""Starts worker processes. Importing numpy and onnx takes half a second, so on Linux one process does it for all.

That process forks each worker. It never loads a plugin or a backend, so no device or thread of theirs is shared.
"""

import contextlib
import os
import re
import select
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Collection
from typing import IO, Any, Protocol

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# Faulting in fresh pages for every tensor costs a fifth of a run, so glibc keeps some and asks for huge ones.
_MALLOC = ("hugetlb=1", "mmap_threshold=0x2000000", "trim_threshold=0x6000000")
# Its caches of small blocks would break up what it keeps. Timed kernels have them, as they would in use.
_NO_SMALL_CACHES = ("tcache_count=0", "mxfast=0")
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; from opvet.workers import worker; worker.{}()"
# A server's workers may differ in other variables, but these are read as Python and numpy load.
_READ_AT_START = re.compile("LD_|GLIBC_|MALLOC_|[A-Z]+SAN_OPTIONS|LANG|LC_|PYTHON|NPY_|NUMPY_|OPENBLAS_|OMP_|MKL_")
_NEW_GROUP = 0x200  # Windows' CREATE_NEW_PROCESS_GROUP, which Ctrl-C does not reach
_SET_CHILD_SUBREAPER = 36  # from linux/prctl.h

Environment = dict[str, str]
_Server = tuple[subprocess.Popen[bytes], socket.socket]
_servers: dict[frozenset[tuple[str, str]], _Server] = {}
_users: weakref.WeakSet[object] = weakref.WeakSet()
_lock = threading.Lock()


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


def hold(user: object) -> None:
    """The servers last while anything holds them, so the backends of a run and the steps of a search share one."""
    with _lock:
        _users.add(user)


def release(user: object) -> None:
    """After the last, any workers that are left end too."""
    with _lock:
        _users.discard(user)
        while _servers and not _users:
            _stop(*_servers.popitem()[1])


def launch(environment: Environment) -> Process:
    """Returns at once, while the imports may still be under way.

    Each worker leads a session of its own, so that Ctrl-C misses it and one signal ends all that it started.
    """
    if sys.platform != "linux":
        return _python("main", subprocess.PIPE, subprocess.PIPE, environment)
    (their_input, to_input), *outputs = (os.pipe() for _ in range(4))
    theirs = [their_input, *(writing for _, writing in outputs)]
    try:
        with _lock:
            server, control = _running_server(environment, errors=theirs[2])
            with contextlib.suppress(OSError):  # if the server has died, the pipes close and so tell of it
                socket.send_fds(control, [b"fork"], theirs)
    finally:
        for descriptor in theirs:
            os.close(descriptor)
    return _Forked(server, to_input, *(reading for reading, _ in outputs))


def _running_server(environment: Environment, errors: int) -> _Server:
    """A new one writes to its first worker's `errors` until it is ready, in case an import crashes."""
    key = frozenset(item for item in environment.items() if _READ_AT_START.match(item[0]))
    if key in _servers and _servers[key][0].poll() is not None:
        _stop(*_servers.pop(key))
    if key not in _servers:
        control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            _servers[key] = _python("main_forking", theirs.fileno(), errors, environment), control
    return _servers[key]


def _stop(server: subprocess.Popen[bytes], control: socket.socket) -> None:
    control.close()
    server.kill()
    server.wait()


def _python(entry: str, source: int, sink: int, environment: Environment) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", "-u", "-c", _BOOTSTRAP.format(entry), *sys.path]
    apart: dict[str, Any] = {"creationflags": _NEW_GROUP} if sys.platform == "win32" else {"start_new_session": True}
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
        self._has_ended, self._starting = threading.Event(), threading.Lock()
        threading.Thread(target=self._follow, args=(reports,), daemon=True).start()

    def _follow(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb") as lines:
            pid = int(lines.readline() or 0)
            with self._starting:
                self.pid = pid
            if pid and self._has_ended.is_set():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self.returncode = int(lines.readline() or self._server.wait())
        self._has_ended.set()

    def poll(self) -> int | None:
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        if not self._has_ended.wait(timeout) or self.returncode is None:
            raise subprocess.TimeoutExpired("the worker", timeout or 0)
        return self.returncode

    def kill(self) -> None:
        """One that is yet to be forked counts as dead at once, and is killed as it starts."""
        with self._starting:
            if not self.pid:
                self.returncode = self.returncode or -signal.SIGKILL
                self._has_ended.set()
            elif self.returncode is None:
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
