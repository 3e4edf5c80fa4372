"""The report files that a run was asked for."""

import importlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import oslex

from opvet.core.errors import UsageError
from opvet.core.result import Result
from opvet.report.journal import Journal
from opvet.report.json_report import write_json
from opvet.report.summary import Summary
from opvet.runner.overwriting import check_output
from opvet.runner.request import Request
from opvet.suite.files import is_special

_STDOUT = Path("/dev/stdout")


class ReportFiles:
    """Raises UsageError when it cannot write. Earlier reports are then as they were, and the journal stays."""

    def __init__(
        self,
        json: Path | None = None,
        junit: Path | None = None,
        html: Path | None = None,
        csv: Path | None = None,
        *,
        request: Request | None = None,
        targets: Sequence[str] = (),
    ) -> None:
        by_module = {"json_report": json, "junit": junit, "html": html, "csv_report": csv}
        self._paths = {module: _STDOUT if str(path) == "-" else path for module, path in by_module.items() if path}
        if len({path.resolve() for path in self._paths.values()}) < len(self._paths):
            raise UsageError("each report needs a file of its own")
        for module, path in self._paths.items():
            check_output(
                path, "JSON report" if module == "json_report" else "other report", request or Request(), targets
            )
        self.takes_stdout = _STDOUT in self._paths.values()
        self._journal: Journal | None = None

    def start(self, environment: Mapping[str, Any], *, keeps_journal: bool = True) -> list[str]:
        """Returns notices."""
        if not self._paths:
            return []
        beside = next((path for path in self._paths.values() if keeps_journal and not is_special(path)), None)
        try:
            self._journal = Journal(beside, environment)
        except OSError as error:
            raise UsageError(f"cannot write {beside or 'a temporary file'}: {error.strerror}") from None
        return [f"{path} is from a run that has not finished; `opvet merge` reads it" for path in self._journal.earlier]

    def add(self, result: Result) -> None:
        if self._journal is not None:
            try:
                self._journal.add(result)
            except OSError as error:
                raise self._given_up(self._journal, error) from None

    def finish(
        self, *, is_complete: bool, facts: Mapping[str, Any] | None = None, summary: Summary | None = None
    ) -> None:
        """`facts` are those of the environment that are known only at the end. `summary` has had the same results."""
        journal = self._journal
        if journal is None:
            return
        environment = {**journal.environment, **(facts or {}), "complete": is_complete}
        try:
            if summary is None:
                summary = Summary()
                for result in journal.results():
                    summary.add(result)
            for module, path in self._paths.items():
                if module == "json_report":
                    write_json(path, environment, summary, journal.lines(summary.causes.names()))
                else:
                    writer = importlib.import_module(f"opvet.report.{module}")
                    writer.write(path, environment, summary, journal.results(summary.causes.names()))
        except OSError as error:
            raise self._given_up(journal, error) from None
        journal.discard()
        self._journal = None

    def _given_up(self, journal: Journal, error: OSError) -> UsageError:
        journal.close()
        self._journal = None
        message = f"cannot write {error.filename or journal.path or 'a temporary file'}: {error.strerror}"
        if journal.path is not None:
            command = oslex.join(["opvet", "merge", str(journal.path)])
            message += f"\nthe {journal.counts.total():,} result(s) so far are kept; `{command}` reads them"
        return UsageError(message)
