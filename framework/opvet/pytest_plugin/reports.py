"""Gathers opvet's results from pytest's reports, which under xdist come from other processes."""

import json
from collections.abc import Generator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pytest

from opvet.core.errors import UsageError

if TYPE_CHECKING:
    from opvet.pytest_plugin.ledger import Ledger

ENDING = "opvet_ending"  # where a process leaves what its engine knows at the end
_RAN_TO_THE_END = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)
_ASKING = ("json", "junit", "html", "known", "update_known", "min_checked", "case")


class Reports:
    """It imports the engine only once an option or a result calls for it."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._has_other_tests = False
        self._endings: list[dict[str, Any]] = []

    @cached_property
    def _ledger(self) -> "Ledger":
        from opvet.pytest_plugin.ledger import Ledger

        return Ledger(self._config)

    def pytest_sessionstart(self) -> None:
        option = self._config.option
        if any(getattr(option, f"opvet_{name}") for name in _ASKING) and not option.collectonly:
            try:
                self._ledger.start()
            except UsageError as error:
                from opvet.report.escaping import printable

                raise pytest.UsageError(printable(str(error))) from None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not hasattr(report, "opvet_result"):
            self._has_other_tests |= report.when == "call"
            return
        try:
            self._ledger.add(json.loads(report.opvet_result), report.opvet_facts, report.opvet_replay)
        except UsageError as error:
            pytest.exit(f"opvet: {error}", pytest.ExitCode.USAGE_ERROR)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._endings.append(getattr(node, "workeroutput", {}).get(ENDING, {}))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        endings = [ending for ending in (*self._endings, vars(self._config).get(ENDING)) if ending]
        if not endings and "_ledger" not in vars(self):
            return
        is_complete = session.exitstatus in _RAN_TO_THE_END and not (session.shouldfail or session.shouldstop)
        try:
            for report in self._ledger.take_endings(endings):
                self._config.hook.pytest_runtest_logreport(report=report)
            if self._config.option.collectonly or self._config.option.setuponly:
                return
            code = self._ledger.finish(is_complete=is_complete, has_other_tests=self._has_other_tests)
        except (UsageError, OSError) as error:
            pytest.exit(f"opvet: {error}", pytest.ExitCode.USAGE_ERROR)
        if session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode(code)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> Generator[None, Any, Any]:
        """After pytest's own list of failures."""
        outcome = yield
        if "_ledger" in vars(self):
            self._ledger.print_summary(terminalreporter)
        return outcome
