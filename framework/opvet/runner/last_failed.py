"""Which cases were bad when they last ran from this folder."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from opvet.core.result import BAD_STATUSES, Status
from opvet.suite.files import replacing

NONE_FAILED = "none of these cases was bad when last run from this folder, so all of them run"


class LastFailed:
    """The record exists only while something is bad, and git ignores it."""

    def __init__(self) -> None:
        self._path = Path("results", ".opvet", "last-failed.json").absolute()
        self._bad: defaultdict[str, set[str]] = defaultdict(set)
        self._mended: defaultdict[str, set[str]] = defaultdict(set)

    @cached_property
    def _before(self) -> dict[str, set[str]]:
        return self._read()

    def _read(self) -> dict[str, set[str]]:
        try:
            return {backend: set(map(str, ids)) for backend, ids in json.loads(self._path.read_bytes()).items()}
        except (OSError, ValueError, TypeError, AttributeError):
            return {}  # without a record everything runs

    def of(self, backends: Collection[str]) -> dict[str, set[str]]:
        """The ids by backend; for all backends if none is named."""
        return {backend: ids for backend, ids in self._before.items() if backend in backends or not backends}

    def add(self, backend: str, case_id: str, status: Status) -> None:
        if status in BAD_STATUSES:
            self._bad[backend].add(case_id)
        elif case_id in self._before.get(backend, ()):
            self._mended[backend].add(case_id)

    def save(self) -> list[str]:
        """Returns a notice if it cannot."""
        if not self._bad and not self._mended:
            return []
        recorded = self._read()  # again, as another run may have ended meanwhile
        ids = {b: (recorded.get(b, set()) - self._mended[b]) | self._bad[b] for b in {*recorded, *self._bad}}
        folder = self._path.parent
        try:
            if any(ids.values()):
                folder.mkdir(parents=True, exist_ok=True)
                (folder / ".gitignore").write_text("*\n")
                with replacing(self._path) as file:
                    json.dump({backend: sorted(ids[backend]) for backend in sorted(ids) if ids[backend]}, file)
            else:
                self._path.unlink(missing_ok=True)
                with contextlib.suppress(OSError):
                    (folder / ".gitignore").unlink()
                    folder.rmdir()
                    folder.parent.rmdir()
        except OSError as error:
            return [f"--last-failed will not know of this run: cannot write {folder}: {error.strerror}"]
        return []
