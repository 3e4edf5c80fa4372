"""Gathers opvet's results from pytest's reports, which under xdist come from other processes."""

import json
from collections import Counter
from typing import TYPE_CHECKING

import pytest

from opvet.core.errors import UsageError

if TYPE_CHECKING:
    from opvet.report.outputs import ReportFiles
    from opvet.runner.records import Records

# pytest's options and opvet's that may leave some of a suite's cases out.
_SELECTING = (
    *("keyword", "markexpr", "deselect", "lf", "stepwise"),
    *(f"opvet_{name}" for name in ("case", "dtype", "op", "last_failed", "shard")),
)
_RAN_TO_THE_END = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


def wants_results(config: pytest.Config) -> bool:
    """Whether a status is not enough."""
    return any(getattr(config.option, f"opvet_{name}") for name in ("json", "junit", "html", "known", "update_known"))


class Reports:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._counts: Counter[str] = Counter()
        self._has_other_tests = False
        self._files: ReportFiles | None = None
        self._records: Records | None = None
        self._facts: dict[str, dict[str, str]] = {}
        self._notices: list[str] = []

    def pytest_sessionstart(self) -> None:
        if wants_results(self._config) and not self._config.option.collectonly:
            from opvet.report.environment import environment
            from opvet.report.escaping import printable
            from opvet.report.outputs import ReportFiles
            from opvet.runner.records import Records
            from opvet.runner.shards import parse_shard

            option = self._config.option
            try:
                self._records = Records(option.opvet_known, option.opvet_update_known)
                self._files = ReportFiles(option.opvet_json, option.opvet_junit, option.opvet_html)
                targets = [*self._config.args, *option.opvet_suite]
                facts = environment(option.opvet_seed or 0, {}, targets, parse_shard(option.opvet_shard))
                self._notices += self._files.start({**facts, "backends": self._facts})
            except UsageError as error:
                raise pytest.UsageError(printable(str(error))) from None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        status = getattr(report, "opvet_status", None)
        if status is None:
            self._has_other_tests |= report.when == "call"
            return
        self._counts[status] += 1
        if self._records is None:
            from opvet.runner.records import Records

            self._records = Records()
        if self._files is None:
            backend, case_id = report.opvet_case
            self._records.last_failed.add(backend, case_id, status)
            return
        from opvet.report.json_report import from_record

        result = from_record(json.loads(report.opvet_result))
        self._facts[result.backend] = report.opvet_facts
        self._records.add(result, report.opvet_facts)
        try:
            self._files.add(result)
        except UsageError as error:
            pytest.exit(f"opvet: {error}", pytest.ExitCode.USAGE_ERROR)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        is_complete = session.exitstatus in _RAN_TO_THE_END and not (session.shouldfail or session.shouldstop)
        is_partial = any(getattr(self._config.option, name, None) for name in _SELECTING)
        is_partial |= any("::" in argument for argument in self._config.args)
        try:
            if self._files is not None:
                self._files.finish(is_complete=is_complete)
            if self._counts and self._records is not None:
                self._notices += self._records.finish(is_complete=is_complete, is_partial=is_partial)
        except (UsageError, OSError) as error:
            pytest.exit(f"opvet: {error}", pytest.ExitCode.USAGE_ERROR)
        if self._checked_nothing and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        for notice in self._notices:
            from opvet.report.escaping import printable

            terminalreporter.line(printable(f"opvet: {notice}"))
        if self._checked_nothing:
            terminalreporter.line("opvet: every case is unsupported or inconclusive, so nothing was checked", red=True)

    @property
    def _checked_nothing(self) -> bool:
        return (
            bool(self._counts) and self._counts.keys() <= {"unsupported", "inconclusive"} and not self._has_other_tests
        )
