"""Joins the reports of shards, or of any runs, into one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from opvet.core.errors import UsageError
from opvet.core.result import Result
from opvet.report.stored import read_report
from opvet.runner.coverage import Ask, Coverage, is_narrowing
from opvet.runner.results import OUTSIDE_CASES
from opvet.runner.shards import parse_shard
from opvet.suite.files import is_special
from opvet.tools.scratch import as_key, scratch_database

_NAMED = 5
_ADD = "INSERT OR IGNORE INTO seen VALUES (?, ?, ?, ?)"
_FIND = "SELECT status, report FROM seen WHERE id = ? AND backend = ?"


class Merge:
    """Reads one result at a time. `environment` is filled in, and the rest is known, once all results are taken."""

    def __init__(self, paths: Sequence[Path], least_checked: float = 0) -> None:
        self.coverage = Coverage(least=least_checked)  # it learns what was asked for; the caller adds the results
        self._paths = paths
        self.environment: dict[str, Any] = {}
        self.gaps: list[str] = []  # why the whole is not complete
        self.repeats = 0

    def results(self) -> Iterator[Result]:
        """Each once. Raises UsageError at the end if two reports disagree about one."""
        parts: list[dict[str, Any]] = []
        conflicts, named = 0, []
        overlap = ""  # a case that two shards both hold
        heads: list[dict[str, Any]] = []
        with scratch_database("seen (id, backend, status, report, PRIMARY KEY (id, backend)) WITHOUT ROWID") as seen:
            for index, path in enumerate(self._paths):
                report = read_report(path)
                heads.append(report.environment)
                for part in report.environment.get("parts") or [{**report.environment, "file": path.name}]:
                    parts.append(part)
                    self.coverage.expect(Ask(*ask) for ask in part.get("asked", ()))
                    self.coverage.is_narrowed |= is_narrowing(part.get("filters", {}))
                for result in report.results:
                    key = as_key(result.id), as_key(result.backend)
                    if seen.execute(_ADD, (*key, result.status, index)).rowcount:
                        yield result
                        continue
                    self.repeats += 1
                    status, other = seen.execute(_FIND, key).fetchone()
                    if result.id == OUTSIDE_CASES:
                        continue
                    seeds = heads[other].get("seed"), heads[index].get("seed")
                    if _are_siblings(heads[other], heads[index]):
                        overlap = f"{self._paths[other]} and {path} both hold {result.id}"
                    if status != result.status:
                        conflict = f"is {status} in {self._paths[other]} and {result.status} in {path}"
                    elif seeds[0] != seeds[1]:
                        conflict = f"has seed {seeds[0]} in {self._paths[other]} and {seeds[1]} in {path}"
                    else:
                        continue
                    conflicts += 1
                    named += [f"{result.id} on {result.backend} {conflict}"] * (conflicts <= _NAMED)
        if conflicts:
            head = f"the reports disagree about {conflicts:,} result(s), so nothing is merged"
            raise UsageError("\n  ".join([f"{head}; `opvet diff` compares runs", *named]))
        self.gaps = [*_unfinished(parts), *_missing_shards(parts, overlap)]
        self.environment |= _joined(parts)


def check_replaceable(output: Path, reports: Sequence[Path]) -> None:
    """In `merge --json shard-*.json`, the first shard would be taken for the output and lost."""
    if not output.is_file() or is_special(output) or output.resolve() in map(Path.resolve, reports):
        return
    try:
        shard = read_report(output).environment.get("shard")
    except UsageError:
        return
    if shard is not None:
        raise UsageError(f"the output would replace {output}, which holds shard {shard}; give it a name of its own")


def _joined(parts: list[dict[str, Any]]) -> dict[str, Any]:
    """What holds for all parts, and then each of them whole."""
    shared = {key: value for key, value in parts[0].items() if all(part.get(key) == value for part in parts)}
    backends = {label: facts for part in parts for label, facts in part.get("backends", {}).items()}
    own = {key: value for key, value in shared.items() if key not in ("file", "shard", "complete", "deals")}
    return {**own, "backends": backends, "parts": parts}


def _unfinished(parts: list[dict[str, Any]]) -> Iterator[str]:
    def request(part: dict[str, Any]) -> Any:
        return part.get("targets"), part.get("shard"), sorted(part.get("backends", ()))

    # Only a shard is known to hold the same cases when it is run again.
    finished = [request(part) for part in parts if part.get("complete", True) and "shard" in part]
    for part in parts:
        if not part.get("complete", True) and request(part) not in finished:
            yield f"{part.get('file')} is from a run that stopped early"


def _are_siblings(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """Different parts of one split, from a release that recorded no deals."""
    first, second = (parse_shard(str(head.get("shard", "1/1"))) for head in (one, other))
    assert first is not None
    assert second is not None
    return first.total == second.total and first.number != second.number and "deals" not in one | other


def _missing_shards(parts: list[dict[str, Any]], overlap: str) -> Iterator[str]:
    """Raises UsageError where every number is there, but the shards were not cut from the same cases."""
    found: defaultdict[tuple[str, int], defaultdict[str, dict[int, str]]] = defaultdict(lambda: defaultdict(dict))
    labels = {label for part in parts if "shard" in part for label in part.get("backends", ())}
    for part in parts:
        if "shard" in part and (shard := parse_shard(str(part["shard"]))):
            for label in part.get("backends") or sorted(labels):  # pytest names none for a shard with no cases
                found[label, shard.total][part.get("deals", {}).get(label, "")][shard.number] = str(part.get("file"))
    for (label, total), deals in found.items():
        numbers, unproven = set(range(1, total + 1)), deals.pop("", {})
        gaps = [numbers - files.keys() - unproven.keys() for files in deals.values() or [{}]]
        if all(gaps) and not set.intersection(*gaps):
            overlap = " and ".join(next(iter(files.values())) for files in deals.values()) + " split different cases"
        if overlap:
            remedy = "give every shard the same targets, in the same order, and the same filters"
            raise UsageError(f"the shards are not parts of one run, so nothing is merged: {overlap}; {remedy}")
        yield from (f"{label} lacks shard {', '.join(f'{n}/{total}' for n in sorted(gap))}" for gap in gaps if gap)
