"""Running totals of a run, in memory that does not grow with its size."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from opvet.core.result import UNCHECKED_STATUSES, Result, Status
from opvet.runner.coverage import Coverage

_DISTINCT_TEXTS = 200
_KEPT_FAILURES = 10


@dataclass
class Row:
    counts: Counter[Status] = field(default_factory=Counter)
    used: float | None = None  # the largest share of the allowance among the cases that passed
    seconds: float = 0

    def add(self, other: "Row") -> None:
        self.counts += other.counts
        self.seconds += other.seconds
        if other.used is not None:
            self.used = max(self.used or 0, other.used)


class Summary:
    def __init__(self, coverage: Coverage | None = None) -> None:
        self.coverage = coverage or Coverage()
        self.counts = self.coverage.counts
        self.rows: defaultdict[tuple[str, str, str], Row] = defaultdict(Row)  # by backend, suite and operator
        self.failures: list[Result] = []
        self.remarks: Counter[tuple[str, str]] = Counter()  # notes, and reasons for `unsupported`, by backend
        self._spare_failures: list[Result] = []

    def add(self, result: Result) -> None:
        row = self.rows[result.backend, result.suite, result.op]
        self.coverage.add(result)
        row.counts[result.status] += 1
        row.seconds += result.seconds
        if result.status == "pass" and result.used is not None:
            row.used = max(row.used or 0, result.used)
        for remark in _remarks(result):
            if len(self.remarks) < _DISTINCT_TEXTS or (result.backend, remark) in self.remarks:
                self.remarks[result.backend, remark] += 1
        if result.is_bad:
            self._keep(result)

    def _keep(self, result: Result) -> None:
        """One failure of each kind comes before a second of any."""
        is_new = all(_kind(result) != _kind(other) for other in self.failures)
        kept = self.failures if is_new else self._spare_failures
        if len(kept) < _KEPT_FAILURES:
            kept.append(result)

    def first_failures(self) -> list[Result]:
        return (self.failures + self._spare_failures)[:_KEPT_FAILURES]


def _remarks(result: Result) -> tuple[str, ...]:
    if result.status in UNCHECKED_STATUSES:
        return (f"{result.status}: {result.message}",)
    return (result.message.partition("\n")[0],) if result.status == "xfail" else result.notes


def _kind(result: Result) -> tuple[object, ...]:
    return result.backend, result.suite, result.test, result.status
