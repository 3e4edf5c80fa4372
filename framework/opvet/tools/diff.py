"""What changed between two reports."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from opvet.core.result import Result
from opvet.core.timing import Timing
from opvet.report.stored import Stored
from opvet.tools.bench import duration

REGRESSIONS = ("New failures", "Lost support", "Errors that grew", "Slower", "No longer run")
OTHERS = ("Fixed", "Newly supported", "Faster", "Other changes", "Only in the old report")
_PASSING = ("pass", "xpass")
_LEAST_GROWTH = 0.05  # as a share of the allowance; below it, a change in the order of a sum can double an error
_LEAST_SLOWDOWN = 2e-6  # seconds


class Change(NamedTuple):
    id: str
    backend: str
    what: str  # opvet's own words
    message: str = ""  # the user's


@dataclass
class Diff:
    changes: defaultdict[str, list[Change]] = field(default_factory=lambda: defaultdict(list))
    notices: list[str] = field(default_factory=list)
    compared: int = 0
    added: int = 0

    @property
    def regressions(self) -> int:
        return sum(len(self.changes.get(kind, ())) for kind in REGRESSIONS)

    def sections(self) -> Iterator[tuple[str, list[Change]]]:
        return ((kind, sorted(self.changes[kind])) for kind in (*REGRESSIONS, *OTHERS) if kind in self.changes)

    def verdict(self) -> str:
        found = f"{self.regressions:,} regression(s)" if self.regressions else "No regressions"
        counted = f"{self.compared:,} result(s) compared" + (f", {self.added:,} new" if self.added else "")
        return f"{found}; {counted}" if self.compared or self.regressions else "The reports have no case in common"


def compare(old: Stored, new: Stored, growth: float, slowdown: float) -> Diff:
    """`growth` and `slowdown` are the factors from which a larger error and a longer time count."""
    diff = Diff()
    before, after = ({(each.backend, each.id): each for each in report.results} for report in (old, new))
    old_labels, new_labels = ({label for label, _ in results} for results in (before, after))
    if len(old_labels) == len(new_labels) == 1 and old_labels != new_labels:
        (label,) = new_labels
        diff.notices.append(f"{label} is compared with {old_labels.pop()}")
        before = {(label, case_id): result for (_, case_id), result in before.items()}
    has_same_data = old.environment.get("seed") == new.environment.get("seed")
    if not has_same_data:
        diff.notices.append("the seeds differ, so the sizes of errors are not compared")
    if old.environment.get("cpu") != new.environment.get("cpu") and any(each.timing for each in after.values()):
        diff.notices.append("the reports are from different CPUs")
    if not new.is_complete:
        diff.notices.append(f"{new.name} is from a run that did not finish")

    for key, result in after.items():
        earlier = before.pop(key, None)
        diff.compared += earlier is not None
        diff.added += earlier is None
        found = list(_status_changes(earlier, result))
        if earlier is not None and earlier.status in _PASSING and result.status in _PASSING:
            found += _grown(earlier, result, growth) if has_same_data else ()
            found += _time_changes(earlier.timing, result.timing, slowdown)
        for kind, what in found:
            message = "" if result.status in _PASSING else result.message
            diff.changes[kind].append(Change(result.id, result.backend, what, message))
    for (label, case_id), result in before.items():
        # A case may leave a suite on purpose, but a backend that drops out or a run that dies hides failures.
        is_lost = result.status in _PASSING and (label not in new_labels or not new.is_complete)
        kind = "No longer run" if is_lost else "Only in the old report"
        diff.changes[kind].append(Change(case_id, label, f"was {result.status}"))
    return diff


def _status_changes(old: Result | None, new: Result) -> Iterator[tuple[str, str]]:
    was, is_wrong = "new" if old is None else old.status, new.is_bad and new.status != "xpass"
    if was == new.status or (old is None and not is_wrong):
        return
    if is_wrong and was in ("new", *_PASSING, "unsupported", "xfail"):
        kind = "New failures"
    elif new.status == "unsupported" and was in _PASSING:
        kind = "Lost support"
    elif new.status in _PASSING and was not in _PASSING:
        kind = "Newly supported" if was == "unsupported" else "Fixed"
    else:
        kind = "Other changes"
    yield kind, f"{was} -> {new.status}"


def _grown(old: Result, new: Result, factor: float) -> Iterator[tuple[str, str]]:
    if old.used is None or new.used is None or old.tolerance != new.tolerance:
        return
    if new.used >= factor * old.used and new.used - old.used >= _LEAST_GROWTH:
        yield "Errors that grew", f"{old.used:.1%} -> {new.used:.1%} of the allowance"


def _time_changes(old: Timing | None, new: Timing | None, factor: float) -> Iterator[tuple[str, str]]:
    if old is None or new is None:
        return
    for kind, quick, slow in (("Slower", old, new), ("Faster", new, old)):
        # Other work on the machine only ever adds time, so the slower run's best call must be slow as well.
        is_apart = slow.low > quick.high and slow.least > quick.median and slow.least >= factor * quick.least
        if is_apart and slow.median >= max(factor * quick.median, quick.median + _LEAST_SLOWDOWN):
            yield kind, f"{duration(old.median)} -> {duration(new.median)}, {slow.median / quick.median:.2f}×"
