"""Which cases were bad when they last ran from this folder, and with which options."""

import contextlib
import json
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from pydantic import TypeAdapter

from opvet.core.result import Result
from opvet.runner.request import Replay
from opvet.runner.results import OUTSIDE_CASES
from opvet.suite.files import replacing

NONE_FAILED = "none of these cases was bad when last run from this folder, so all of them run"

Failures = dict[tuple[str, str], Replay]  # by backend and id


class LastFailed:
    """The record exists only while something is bad, and git ignores it."""

    def __init__(self) -> None:
        self._path = Path("results", ".opvet", "last-failed.json").absolute()
        self._bad: Failures = {}
        self._mended: set[tuple[str, str]] = set()

    @cached_property
    def before(self) -> Failures:
        return self._read()

    def _read(self) -> Failures:
        try:
            stored = json.loads(self._path.read_bytes())
            if isinstance(stored, dict):  # from a release that kept no options
                stored = [(backend, {}, ids) for backend, ids in stored.items()]
            groups = TypeAdapter(list[tuple[str, Replay, list[str]]]).validate_python(stored)
        except (OSError, ValueError):
            return {}  # without a record everything runs
        return {(backend, case_id): replay for backend, replay, ids in groups for case_id in ids}

    def add(self, result: Result, replay: Replay) -> None:
        key = result.backend, result.id
        if result.is_bad and result.id != OUTSIDE_CASES:
            self._bad[key] = replay
        # A pass on other data, or on fewer repeats, says nothing of the failure.
        elif (then := self.before.get(key)) and (then.seed, then.dims) == (replay.seed, replay.dims):
            self._mended.update([key] * (replay.repeat >= then.repeat))

    def save(self) -> list[str]:
        """Returns a notice if it cannot."""
        if not self._bad and not self._mended:
            return []
        # Read again, as another run may have ended meanwhile.
        kept = {key: replay for key, replay in self._read().items() if key not in self._mended}
        groups = defaultdict(list)
        for (backend, case_id), replay in (kept | self._bad).items():
            groups[backend, replay].append(case_id)
        folder = self._path.parent
        try:
            if groups:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / ".gitignore").write_text("*\n")
                with replacing(self._path) as file:
                    json.dump([(backend, replay._asdict(), ids) for (backend, replay), ids in groups.items()], file)
            else:
                self._path.unlink(missing_ok=True)
                with contextlib.suppress(OSError):
                    (folder / ".gitignore").unlink()
                    folder.rmdir()
                    folder.parent.rmdir()
        except OSError as error:
            return [f"--last-failed will not know of this run: cannot write {folder}: {error.strerror}"]
        return []
