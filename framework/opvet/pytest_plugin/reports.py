"""Gathers opvet's results from pytest's reports, which under xdist come from other processes."""

import json
from collections import Counter
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from opvet.report.outputs import ReportFiles


def wants_files(config: pytest.Config) -> bool:
    return bool(config.option.opvet_json or config.option.opvet_junit)


class Reports:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._counts: Counter[str] = Counter()
        self._has_other_tests = False
        self._files: ReportFiles | None = None
        self._facts: dict[str, dict[str, str]] = {}

    def pytest_sessionstart(self) -> None:
        if wants_files(self._config) and not self._config.option.collectonly:
            from opvet.core.errors import UsageError
            from opvet.report.environment import environment
            from opvet.report.outputs import ReportFiles

            option = self._config.option
            try:
                self._files = ReportFiles(option.opvet_json, option.opvet_junit)
            except UsageError as error:
                raise pytest.UsageError(str(error)) from None
            self._files.start({**environment(option.opvet_seed or 0, {}), "backends": self._facts})

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        status = getattr(report, "opvet_status", None)
        if status is None:
            self._has_other_tests |= report.when == "call"
            return
        self._counts[status] += 1
        if self._files is not None:
            from opvet.report.json_report import from_record

            result = from_record(json.loads(report.opvet_result))
            self._facts[result.backend] = report.opvet_facts
            self._files.add(result)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._files is not None:
            is_stopped = session.exitstatus == pytest.ExitCode.INTERRUPTED or session.shouldfail or session.shouldstop
            self._files.finish(is_complete=not is_stopped)
        if self._checked_nothing and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._checked_nothing:
            terminalreporter.line("opvet: every case is unsupported, so nothing was checked", red=True)

    @property
    def _checked_nothing(self) -> bool:
        return set(self._counts) == {"unsupported"} and not self._has_other_tests
