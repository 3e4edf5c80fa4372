"""All the results of a pytest session: their reports, records and summary."""

import json
from collections.abc import Iterator
from typing import Any

import pytest

from opvet.core.result import BAD_STATUSES
from opvet.pytest_plugin.options import filters_of, request_of
from opvet.report.environment import environment, proof
from opvet.report.escaping import printable
from opvet.report.failure_text import failure_text
from opvet.report.json_report import from_record
from opvet.report.outputs import ReportFiles
from opvet.report.summary import Summary
from opvet.runner.coverage import Ask, Coverage, is_narrowing, parse_percent
from opvet.runner.records import Records
from opvet.runner.request import Replay


class Ledger:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._request, self._filters = config, request_of(config), filters_of(config)
        self._coverage = Coverage(
            (Ask(case_id, "id", [case_id]) for case_id in self._request.cases),
            is_narrowed=is_narrowing(self._filters),
            is_shard=self._request.shard is not None,
        )
        self._summary = Summary(self._coverage)
        self._records, self._files = Records(), ReportFiles()
        self._facts: dict[str, dict[str, str]] = {}
        self._deals: dict[str, str] = {}
        self._notices: list[str] = []
        self._complaints: list[str] = []

    def start(self) -> None:
        """Acts on the options that can be wrong or that name files."""
        request, option = self._request, self._config.option
        targets = [*self._config.args, *option.opvet_suite]
        self._coverage.least = parse_percent(request.min_checked)
        self._records = Records(request.known, request.update_known)
        self._files = ReportFiles(
            option.opvet_json, option.opvet_junit, option.opvet_html, request=request, targets=targets
        )
        filters = {"filters": self._filters} if self._filters else {}
        self._notices += self._files.start({**environment(request, {}, targets), **filters, "backends": self._facts})

    def add(self, record: dict[str, Any], facts: dict[str, str], replay: dict[str, Any]) -> None:
        result = from_record(record)
        self._facts[result.backend] = facts
        self._summary.add(result)
        self._records.add(result, facts, Replay.of(**replay))
        self._files.add(result)

    def take_endings(self, endings: list[dict[str, Any]]) -> Iterator[pytest.TestReport]:
        """Yields a report for each backend that went wrong outside any case, as no item has one."""
        mishaps: dict[str, tuple[str, dict[str, str]]] = {}
        for ending in endings:
            self._notices += ending["notices"]
            self._deals |= ending["deals"]
            self._coverage.expect(Ask(*ask) for ask in ending["asks"])
            mishaps |= {json.loads(text)["backend"]: (text, facts) for text, facts in ending["mishaps"]}
        for text, facts in mishaps.values():
            result = from_record(json.loads(text))
            name, shown = f"{result.id}[{result.backend}]", failure_text(result)
            extra: dict[str, Any] = {"opvet_result": text, "opvet_facts": facts, "opvet_replay": {}}
            if result.is_bad:
                yield pytest.TestReport(f"opvet::{name}", ("opvet", None, name), {}, "failed", shown, "call", **extra)
            else:
                self.add(json.loads(text), facts, {})

    def finish(self, *, is_complete: bool, has_other_tests: bool) -> int:
        """Returns the exit code that opvet's part of the session calls for."""
        coverage = self._coverage
        self._files.finish(is_complete=is_complete, facts=proof(coverage, self._deals), summary=self._summary)
        if coverage.counts:
            is_partial = bool(self._filters or self._request.shard)
            self._notices += self._records.finish(is_complete=is_complete, is_partial=is_partial)
        # Beside other tests, suites that pytest only came across may all be skipped, and a filter may leave none.
        is_asked = any(ask.field != "backend" for ask in coverage.asks) and not (
            coverage.is_narrowed or coverage.is_shard
        )
        is_asked |= bool(coverage.counts) and bool(coverage.asks or coverage.least or not has_other_tests)
        if not is_asked:
            return int(any(status in BAD_STATUSES for status in coverage.counts))
        self._complaints = coverage.complaints() if is_complete else []
        return coverage.exit_code()

    def print_summary(self, terminal: "pytest.TerminalReporter") -> None:
        if causes := self._summary.causes.found:
            terminal.section("opvet: causes")
        for cause in causes:
            terminal.line(printable(f"{cause.count:,} × {cause}"), red=True, bold=True)
            terminal.line(printable(f"  {cause.message}\n  {cause.smallest.rerun}".rstrip()))
        for notice in dict.fromkeys(filter(None, (*self._notices, self._coverage.share()))):
            terminal.line(printable(f"opvet: {notice}"))
        for complaint in self._complaints:
            terminal.line(printable(f"opvet: {complaint}"), red=True)
