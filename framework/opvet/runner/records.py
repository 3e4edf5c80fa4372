"""What outlives a run, reports aside: the known failures and the cases that failed last."""

import os
from collections.abc import Mapping

from opvet.core.errors import UsageError
from opvet.core.result import Result
from opvet.runner.known.entries import Known, read_known
from opvet.runner.known.review import Review
from opvet.runner.last_failed import LastFailed
from opvet.runner.request import Replay


class Records:
    """One process sees all of a run's results, and keeps these."""

    def __init__(self, known: str | os.PathLike[str] | None = None, update_known: bool = False) -> None:
        if update_known and known is None:
            raise UsageError("--update-known needs --known FILE, the file to write")
        self.last_failed = LastFailed()
        self.keeps_last_failed = True  # False for a command that cannot rerun them
        self.known: Known | None = None if known is None else read_known(os.fspath(known), to_update=update_known)
        self._review = None if self.known is None else Review(self.known, to_update=update_known)

    def add(self, result: Result, facts: Mapping[str, str], replay: Replay) -> None:
        if self.keeps_last_failed:
            self.last_failed.add(result, replay)
        if self._review is not None:
            self._review.add(result, facts)

    def finish(self, *, is_complete: bool, is_partial: bool) -> list[str]:
        """Writes them, and returns notices."""
        notices = self.last_failed.save()
        return notices + (self._review.finish(is_complete=is_complete, is_partial=is_partial) if self._review else [])
