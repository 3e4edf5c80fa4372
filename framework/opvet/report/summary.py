"""Running totals of a run, in memory that does not grow with its size."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from opvet.core.result import BAD_STATUSES, UNCHECKED_STATUSES, Result, Status
from opvet.runner.causes import Causes
from opvet.runner.coverage import Coverage

_DISTINCT_TEXTS = 200


@dataclass
class Row:
    counts: Counter[Status] = field(default_factory=Counter)
    used: float | None = None  # the largest share of the allowance among the cases that passed
    seconds: float = 0

    @property
    def bad(self) -> int:
        return sum(self.counts[status] for status in BAD_STATUSES)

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
        self.causes = Causes()
        self.remarks: Counter[tuple[str, str]] = Counter()  # notes, and reasons for `unsupported`, by backend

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
        self.causes.add(result)


def _remarks(result: Result) -> tuple[str, ...]:
    if result.status in UNCHECKED_STATUSES:
        return (f"{result.status}: {result.message}",)
    return (result.message.partition("\n")[0],) if result.status == "xfail" else result.notes
