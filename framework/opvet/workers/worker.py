"""The main loop of a worker process."""

import contextlib
import faulthandler
import gc
import importlib
import os
import pickle
import signal
import sys
import threading
import time
from queue import SimpleQueue
from typing import IO, Any, NoReturn

from opvet.workers.launcher import adopt_orphans, serve
from opvet.workers.process import TICK, descendants_of

# Below this cost, a job is seldom long enough to be worth a message each time that the backend starts and ends.
TIMED_APART = 1 << 20


class _Channel:
    """Takes over the standard streams, so that nothing a backend prints or reads can disturb the messages."""

    def __init__(self) -> None:
        incoming, self._outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._pid = os.getpid()
        self._inbox: SimpleQueue[bytes] = SimpleQueue()
        threading.Thread(target=self._read, args=(incoming,), daemon=True).start()

    def _read(self, incoming: IO[bytes]) -> None:
        with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                self._inbox.put(pickle.load(incoming))
        _vanish()

    def receive(self) -> Any:
        return pickle.loads(self._inbox.get())

    def send(self, *message: Any) -> None:
        if os.getpid() != self._pid:  # a plugin has forked, and its child must not answer for the worker
            os._exit(0)
        try:
            self._outgoing.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
            self._outgoing.flush()
        except OSError:
            _vanish()


class _Progress:
    """Keeps opvet's own part of a job off the backend's clock: at once if `is_prompt`, and otherwise within a tick."""

    def __init__(self, channel: _Channel) -> None:
        self._channel, self._lock, self.is_prompt = channel, threading.Lock(), False
        self._is_in_backend = self._parent_believes = True
        threading.Thread(target=self._watch, daemon=True).start()

    def on_backend(self, is_running: bool) -> None:
        with self._lock:
            self._is_in_backend = is_running
            if self.is_prompt or (is_running and not self._parent_believes):
                self._tell()

    def done(self, *result: Any) -> None:
        with self._lock:
            self._is_in_backend = self._parent_believes = True
            self._channel.send("done", *result)

    def _tell(self) -> None:
        self._parent_believes = self._is_in_backend
        self._channel.send("backend", self._is_in_backend)

    def _watch(self) -> None:
        while True:
            time.sleep(TICK)
            with self._lock:
                if self._parent_believes and not self._is_in_backend:
                    self._tell()


def _vanish() -> NoReturn:
    """The parent has gone, so end this process and all that it started."""
    for process in descendants_of(os.getpid()):
        with contextlib.suppress(Exception):
            process.kill()
    if hasattr(os, "killpg"):
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def _die_with_parent() -> None:
    """A kernel that hangs while holding the interpreter's lock would keep `_vanish` from ever running."""
    if sys.platform == "linux":
        import ctypes

        libc, set_parent_death_signal = ctypes.CDLL(None), 1
        # The handler is C's own alarm(), and SIGINT is 2: `_vanish` has two seconds before SIGALRM ends us.
        libc.signal(signal.SIGINT, libc.alarm)
        libc.prctl(set_parent_death_signal, signal.SIGINT)


def _move_to(folder: str, path: list[str], environment: dict[str, str]) -> None:
    """The parent's surroundings may have changed since it started the process that forked this one."""
    os.chdir(folder)
    sys.path[:] = path
    importlib.invalidate_caches()
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment.items() - os.environ.items())


def main_forking() -> None:
    """Imports what every worker needs, and then forks them."""
    parent = os.getppid()
    faulthandler.enable()
    gc.disable()
    # If that fails, each worker fails likewise and can say why.
    with contextlib.suppress(Exception):
        for module in (
            "threadpoolctl",
            "psutil",
            "proclimits",
            "opvet.workers.execution",
            "opvet.workers.reference",
            "opvet.core.onnx_backend",
        ):
            importlib.import_module(module)
        importlib.import_module("opvet.operators").opvet_operators()
        importlib.import_module("onnx.defs").has("Add")  # its schemas load on first use

    def run_worker() -> None:
        if (random := sys.modules.get("numpy.random")) is not None:
            random.seed()  # or every worker's backend would draw the same numbers
        main()

    gc.freeze()
    serve(run_worker, parent)


def main() -> None:
    channel = _Channel()
    faulthandler.enable()
    gc.disable()  # importing makes many objects and no garbage
    _die_with_parent()
    adopt_orphans()
    _move_to(*channel.receive())
    # Imported here, after the streams are safe and while the parent is still busy with its own imports.
    from threadpoolctl import threadpool_limits

    from opvet.core.errors import BrokenStart, Unusable
    from opvet.runner.plugins import Registry
    from opvet.workers import memory
    from opvet.workers.examiner import Examiner
    from opvet.workers.execution import Executor
    from opvet.workers.reference import reference_for

    progress = _Progress(channel)
    kind, *content = channel.receive()
    registry = None
    if kind == "load plugins":
        (plugins,) = content
        registry = Registry(plugins.files, plugins.deadly, lambda key: channel.send("loading", key), is_worker=True)
        channel.send("plugins loaded")
        kind, *content = channel.receive()
    spec, plugins, options, threads, variables = content
    os.environ.update(variables)
    try:
        reference = reference_for(options, plugins, threads)
        registry = registry or Registry(plugins.files, plugins.deadly, is_worker=True)
        executor = Executor(spec, registry, options, threads, progress.on_backend, reference)
    except Unusable as error:
        channel.send("unusable", (BrokenStart if isinstance(error, BrokenStart) else Unusable)(str(error)))
        return
    # Each worker opens a reference backend of its own, so that one's cap holds too.
    caps = [cap for cap in (executor.info.max_workers, reference and reference.max_workers) if cap]
    channel.send("ready", executor.info._replace(max_workers=min(caps, default=None)))
    gc.freeze()
    gc.enable()

    leaks, is_too_large = memory.LeakWatch(), False
    is_always_apart = options.repeat > 1 or options.timing > 0 or reference is not None
    is_always_apart |= isinstance(executor.backend, Examiner)
    while not is_too_large:
        kind, *content = channel.receive()
        if kind == "close":
            break
        if kind == "threads":
            type(executor.backend).threads = content[0]
            threadpool_limits(content[0])
            continue
        for job in content[0]:
            progress.is_prompt = is_always_apart or job.cost >= TIMED_APART
            progress.on_backend(False)
            memory.prepare_allocator(job)
            progress.done(tuple(executor.run(job)), executor.is_spoilt)
            if executor.is_spoilt:
                sys.exit()
            if is_too_large := leaks.is_too_large():
                break
    channel.send("closing")
    mishap = executor.close()
    if reference is not None:
        reference.close()
    channel.send("closed", mishap)
    sys.exit()
