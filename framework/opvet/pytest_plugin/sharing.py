"""Shares a device among xdist's processes, each of which has an engine."""

import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from opvet.core.result import Result
from opvet.runner.engine import Engine, Request

_POLL_SECONDS = 0.05


class SharingEngine(Engine):
    """A capped backend has that many lock files in `folder`, and is open only in a process that holds one.

    A process holds one at most, so none waits for another that waits. The system frees that of a process that dies.
    """

    def __init__(self, request: Request, folder: Path) -> None:
        super().__init__(request)
        self._folder = folder
        self._turn: tuple[str, FileLock] | None = None
        # A process holds its own lock while it has a backend open. One that needs the machine alone holds the gate.
        self._presence, self._gate = FileLock(folder / f"{os.getpid()}.present"), FileLock(folder / "gate.lock")
        self._wanted_alone = folder / "alone"

    def backends(self) -> list[str]:
        """A backend tells its cap only once it is open, so the first process to come opens each and tells the rest."""
        self._folder.mkdir(parents=True, exist_ok=True)
        record = self._folder / "backends.json"
        with FileLock(self._folder / "backends.lock"):
            if not record.exists():
                try:
                    labels = super().backends()
                finally:
                    self.close()
                record.write_text(json.dumps([[label, self._caps[label], self.facts[label]] for label in labels]))
            for label, cap, facts in json.loads(record.read_text()):
                self._specs[label], self._caps[label], self.facts[label] = self._spec(label), cap, facts
        return list(self._specs)

    def kill(self) -> None:
        """After -x, a process outlives its session until those that wait have finished theirs."""
        super().kill()
        self.end_turn(unless=None)

    def alone(self, label: str, run: Callable[[], Iterator[Result]]) -> Result:
        """Runs a case once every other process has closed its backends, and keeps them waiting until it is done."""
        self.close()
        with self._gate:
            self._wanted_alone.touch()
            for path in self._folder.glob("*.present"):
                with FileLock(path):
                    pass
            try:
                return next(run())
            finally:
                self.release(label)
                self._wanted_alone.unlink()

    def await_turn(self, label: str) -> None:
        if self._wanted_alone.exists():
            self.close()
        self.end_turn(unless=label)
        if not self._presence.is_locked:
            with self._gate:
                self._wanted_alone.unlink(missing_ok=True)  # its process has died
                self._presence.acquire()
        if self._turn is not None or not self._caps[label]:
            return
        # The same backend with other options may need the same device.
        group = sorted([label, *self._namesakes(label)])
        cap = min(filter(None, map(self._caps.get, group)))
        locks = [FileLock(self._folder / f"{sorted(self._specs).index(group[0])}-{slot}.lock") for slot in range(cap)]
        while True:
            for lock in locks:
                try:
                    lock.acquire(blocking=False)
                except Timeout:
                    continue
                self._turn = label, lock
                return
            time.sleep(_POLL_SECONDS)

    def end_turn(self, *, unless: str | None) -> None:
        """Closes the capped backend that is open here, unless it has this label."""
        if self._turn is not None and self._turn[0] != unless:
            (label, lock), self._turn = self._turn, None
            self.release(label)
            lock.release()
        if unless is None:  # other tests may take long, or never come
            self._presence.release()
