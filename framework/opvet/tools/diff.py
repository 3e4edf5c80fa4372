"""What changed between two reports."""

import itertools
import marshal
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opvet.core.errors import UsageError
from opvet.core.result import BAD_STATUSES, UNCHECKED_STATUSES, Status
from opvet.core.timing import Timing
from opvet.report.stored import Stored
from opvet.runner.causes import Cause, Causes
from opvet.tools.bench import duration
from opvet.tools.scratch import as_key, scratch_database

REGRESSIONS = ("New failures", "Lost support", "No longer conclusive", "Errors that grew", "Slower", "No longer run")
OTHERS = ("Fixed", "Newly supported", "Faster", "Other changes", "Only in the old report")
_PASSING = ("pass", "xpass")
_LEAST_GROWTH = 0.05  # as a share of the allowance; below it, a change in the order of a sum can double an error
_LEAST_SLOWDOWN = 2e-6  # seconds


class Change(NamedTuple):
    id: str
    backend: str
    what: str  # opvet's own words
    message: str = ""  # the user's
    cause: Cause | None = None  # of a new failure, or of one that is fixed


class Part(NamedTuple):
    """The changes of one kind that have one cause."""

    cause: Cause | None
    size: int
    listed: list[Change]


class _Brief(NamedTuple):
    """What is compared of a result."""

    id: str
    backend: str
    status: Status
    message: str
    tolerance: str
    used: float | None
    times: tuple[Any, ...] | None  # a Timing's fields
    number: int  # among the report's bad results


@dataclass
class Diff:
    most: int | None  # how many changes of a kind and a cause are kept
    changes: defaultdict[str, list[Change]] = field(default_factory=lambda: defaultdict(list))
    counts: Counter[str] = field(default_factory=Counter)
    by_cause: defaultdict[str, Counter[Cause | None]] = field(default_factory=lambda: defaultdict(Counter))
    notices: list[str] = field(default_factory=list)
    compared: int = 0
    added: int = 0

    def add(self, kind: str, change: Change) -> None:
        self.counts[kind] += 1
        self.by_cause[kind][change.cause] += 1
        if self.most is None or self.by_cause[kind][change.cause] <= self.most:
            self.changes[kind].append(change)

    @property
    def regressions(self) -> int:
        return sum(self.counts[kind] for kind in REGRESSIONS)

    def sections(self) -> Iterator[tuple[str, int, list[Part]]]:
        """Each kind, how many changes it has, and their causes, which share the room to list them."""
        for kind in (kind for kind in (*REGRESSIONS, *OTHERS) if self.counts[kind]):
            kept, causes = defaultdict(list), self.by_cause[kind].most_common()
            for change in self.changes[kind]:
                kept[change.cause].append(change)
            room = self.most and max(self.most // len(causes), 1)
            yield kind, self.counts[kind], [Part(cause, count, kept[cause][:room]) for cause, count in causes]

    def verdict(self) -> str:
        found = f"{self.regressions:,} regression(s)" if self.regressions else "No regressions"
        counted = f"{self.compared:,} result(s) compared" + (f", {self.added:,} new" if self.added else "")
        return f"{found}; {counted}" if self.compared or self.regressions else "The reports have no case in common"


def compare(old: Stored, new: Stored, growth: float, slowdown: float, most: int | None = None) -> Diff:
    """`growth` and `slowdown` are the factors from which a larger error and a longer time count."""
    _check_shards(old, new)
    diff = Diff(most)
    is_narrower = new.environment.get("filters") not in (None, old.environment.get("filters"))
    has_other_targets = old.environment.get("targets") != new.environment.get("targets")
    has_same_data, is_timed = old.environment.get("seed") == new.environment.get("seed"), False
    with scratch_database("results (id, is_new, brief)") as database:
        old_causes, new_causes = Causes(), Causes()
        old_labels, _ = _store(database, old, old_causes, is_new=False)
        new_labels, new_suites = _store(database, new, new_causes, is_new=True)
        renamed = {}
        if len(old_labels) == len(new_labels) == 1 and old_labels != new_labels:
            renamed = {min(old_labels): min(new_labels)}
            diff.notices.append(f"{min(new_labels)} is compared with {min(old_labels)}")
        for label, earlier, result in _pairs(database, renamed):
            if result is not None:
                diff.compared += earlier is not None
                diff.added += earlier is None
                is_timed |= result.times is not None
                found = list(_status_changes(earlier, result))
                if earlier is not None and earlier.status in _PASSING and result.status in _PASSING:
                    found += _grown(earlier, result, growth) if has_same_data else ()
                    if earlier.times and result.times:
                        found += _time_changes(Timing(*earlier.times), Timing(*result.times), slowdown)
                for kind, what in found:
                    cause = new_causes.of(result.number) if kind == "New failures" else None
                    if kind == "Fixed" and earlier is not None and earlier.status in BAD_STATUSES:
                        cause = old_causes.of(earlier.number)
                    diff.add(kind, Change(result.id, label, what, result.message, cause))
            elif earlier is not None:
                # A case may leave a suite on purpose. Whatever else leaves it out would hide its failure.
                is_left_out = has_other_targets and earlier.id.partition("/")[0] not in new_suites
                is_left_out |= is_narrower or label not in new_labels or not new.is_complete
                is_lost = earlier.status in _PASSING and is_left_out
                kind = "No longer run" if is_lost else "Only in the old report"
                diff.add(kind, Change(earlier.id, label, f"was {earlier.status}"))
    if not has_same_data:
        diff.notices.append("the seeds differ, so the sizes of errors are not compared")
    if is_timed and old.environment.get("cpu") != new.environment.get("cpu"):
        diff.notices.append("the reports are from different CPUs")
    if is_narrower:
        diff.notices.append(f"{new.name} is from a run with other filters")
    if not new.is_complete:
        diff.notices.append(f"{new.name} is from a run that did not finish")
    return diff


def _check_shards(old: Stored, new: Stored) -> None:
    shards = [report.environment.get("shard", "1/1") for report in (old, new)]
    deals = [set(report.environment.get("deals", {}).values()) for report in (old, new)]
    if shards[0] != shards[1]:
        held = [f"shard {shard}" if shard != "1/1" else "a whole run" for shard in shards]
        problem = f"{old.name} is {held[0]} and {new.name} is {held[1]}"
    elif shards[0] != "1/1" and all(deals) and deals[0] != deals[1]:
        problem = f"{old.name} and {new.name} are shards of different cases"
    else:
        return
    raise UsageError(f"{problem}; `opvet merge` each run's shards, and compare the results")


def _store(database: sqlite3.Connection, report: Stored, causes: Causes, *, is_new: bool) -> tuple[set[str], set[str]]:
    """Returns the report's backends and suites."""
    labels, suites = set(), set()
    for each in report.results:
        labels.add(each.backend)
        suites.add(each.suite)
        number = len(causes)
        causes.add(each)
        message = each.message if is_new and each.status not in _PASSING else ""
        times = each.timing and tuple(each.timing)
        brief = marshal.dumps((each.id, each.backend, each.status, message, each.tolerance, each.used, times, number))
        database.execute("INSERT INTO results VALUES (?, ?, ?)", (as_key(each.id), is_new, brief))
    return labels, suites


def _pairs(database: sqlite3.Connection, renamed: dict[str, str]) -> Iterator[tuple[str, _Brief | None, _Brief | None]]:
    """Each case's backends, with the old result and the new, in the order of ids and then of backends."""
    for _, rows in itertools.groupby(database.execute("SELECT * FROM results ORDER BY id, rowid"), lambda row: row[0]):
        sides: tuple[dict[str, _Brief], dict[str, _Brief]] = {}, {}
        for _, is_new, packed in rows:
            brief = _Brief(*marshal.loads(packed))
            sides[is_new][renamed.get(brief.backend, brief.backend)] = brief
        for label in sorted(sides[0] | sides[1]):
            yield label, sides[0].get(label), sides[1].get(label)


def _status_changes(old: _Brief | None, new: _Brief) -> Iterator[tuple[str, str]]:
    was, is_wrong = "new" if old is None else old.status, new.status in BAD_STATUSES and new.status != "xpass"
    if was == new.status or (old is None and not is_wrong):
        return
    if is_wrong and was in ("new", *_PASSING, *UNCHECKED_STATUSES, "xfail"):
        kind = "New failures"
    elif new.status in UNCHECKED_STATUSES and was in _PASSING:
        kind = "Lost support" if new.status == "unsupported" else "No longer conclusive"
    elif new.status in _PASSING and was not in (*_PASSING, "inconclusive"):
        kind = "Newly supported" if was == "unsupported" else "Fixed"
    else:
        kind = "Other changes"
    yield kind, f"{was} -> {new.status}"


def _grown(old: _Brief, new: _Brief, factor: float) -> Iterator[tuple[str, str]]:
    if old.used is None or new.used is None or old.tolerance != new.tolerance:
        return
    if new.used >= factor * old.used and new.used - old.used >= _LEAST_GROWTH:
        yield "Errors that grew", f"{old.used:.1%} -> {new.used:.1%} of the allowance"


def _time_changes(old: Timing, new: Timing, factor: float) -> Iterator[tuple[str, str]]:
    for kind, quick, slow in (("Slower", old, new), ("Faster", new, old)):
        # Other work on the machine only ever adds time, so the slower run's best call must be slow as well.
        is_apart = slow.low > quick.high and slow.least > quick.median and slow.least >= factor * quick.least
        if is_apart and slow.median >= max(factor * quick.median, quick.median + _LEAST_SLOWDOWN):
            yield kind, f"{duration(old.median)} -> {duration(new.median)}, {slow.median / quick.median:.2f}×"
