"""The report files that a run was asked for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opvet.core.errors import UsageError
from opvet.core.result import Result
from opvet.report.json_report import Journal, write_json
from opvet.runner.files import check_writable


class ReportFiles:
    def __init__(self, json: Path | None = None, junit: Path | None = None) -> None:
        self._json, self._junit = json, junit
        self.paths = [path for path in (json, junit) if path is not None]
        if len({path.resolve() for path in self.paths}) < len(self.paths):
            raise UsageError("each report needs a file of its own")
        for path in self.paths:
            check_writable(path)
        self._journal: Journal | None = None

    def start(self, environment: Mapping[str, Any]) -> None:
        if self.paths:
            self._journal = Journal(self.paths[0], environment)

    def add(self, result: Result) -> None:
        if self._journal is not None:
            self._journal.add(result)

    def finish(self, *, is_complete: bool) -> None:
        journal = self._journal
        if journal is None:
            return
        environment = {**journal.environment, "complete": is_complete}
        if self._json is not None:
            write_json(self._json, environment, journal.counts, journal.lines())
        if self._junit is not None:
            from opvet.report.junit import write_junit

            write_junit(self._junit, environment, journal.counts, journal.results())
        journal.discard()
        self._journal = None
