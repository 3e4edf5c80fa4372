"""Joins the reports of shards, or of any runs, into one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from opvet.core.errors import UsageError
from opvet.core.result import Result
from opvet.report.stored import read_report
from opvet.runner.shards import parse_shard
from opvet.tools.scratch import as_key, scratch_database

_NAMED = 5
_ADD = "INSERT OR IGNORE INTO seen VALUES (?, ?, ?, ?)"
_FIND = "SELECT status, report FROM seen WHERE id = ? AND backend = ?"


class Merge:
    """Reads one result at a time. `environment` is filled in, and the rest is known, once all results are taken."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self.environment: dict[str, Any] = {}
        self.gaps: list[str] = []  # why the whole is not complete
        self.repeats = 0

    def results(self) -> Iterator[Result]:
        """Each once. Raises UsageError at the end if two reports disagree about one."""
        seeds: list[Any] = []
        parts: list[dict[str, Any]] = []
        conflicts, named = 0, []
        with scratch_database("seen (id, backend, status, report, PRIMARY KEY (id, backend)) WITHOUT ROWID") as seen:
            for index, path in enumerate(self._paths):
                report = read_report(path)
                seeds.append(report.environment.get("seed"))
                parts += report.environment.get("parts") or [{**report.environment, "file": path.name}]
                for result in report.results:
                    key = as_key(result.id), as_key(result.backend)
                    if seen.execute(_ADD, (*key, result.status, index)).rowcount:
                        yield result
                        continue
                    self.repeats += 1
                    status, other = seen.execute(_FIND, key).fetchone()
                    if status != result.status:
                        conflict = f"is {status} in {self._paths[other]} and {result.status} in {path}"
                    elif seeds[other] != seeds[index]:
                        conflict = f"has seed {seeds[other]} in {self._paths[other]} and {seeds[index]} in {path}"
                    else:
                        continue
                    conflicts += 1
                    named += [f"{result.id} on {result.backend} {conflict}"] * (conflicts <= _NAMED)
        if conflicts:
            head = f"the reports disagree about {conflicts:,} result(s), so nothing is merged"
            raise UsageError("\n  ".join([f"{head}; `opvet diff` compares runs", *named]))
        self.gaps = [*_unfinished(parts), *_missing_shards(parts)]
        self.environment |= _joined(parts)


def _joined(parts: list[dict[str, Any]]) -> dict[str, Any]:
    """What holds for all parts, and then each of them whole."""
    shared = {key: value for key, value in parts[0].items() if all(part.get(key) == value for part in parts)}
    backends = {label: facts for part in parts for label, facts in part.get("backends", {}).items()}
    own = {key: value for key, value in shared.items() if key not in ("file", "shard", "complete")}
    return {**own, "backends": backends, "parts": parts}


def _unfinished(parts: list[dict[str, Any]]) -> Iterator[str]:
    def request(part: dict[str, Any]) -> Any:
        return part.get("targets"), part.get("shard"), sorted(part.get("backends", ()))

    # Only a shard is known to hold the same cases when it is run again.
    finished = [request(part) for part in parts if part.get("complete", True) and "shard" in part]
    for part in parts:
        if not part.get("complete", True) and request(part) not in finished:
            yield f"{part.get('file')} is from a run that stopped early"


def _missing_shards(parts: list[dict[str, Any]]) -> Iterator[str]:
    found: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
    labels = {label for part in parts if "shard" in part for label in part.get("backends", ())}
    for part in parts:
        if "shard" in part and (shard := parse_shard(str(part["shard"]))):
            for label in part.get("backends") or sorted(labels):  # pytest names none for a shard with no cases
                found[label, shard.total].add(shard.number)
    for (label, total), numbers in found.items():
        if missing := [f"{number}/{total}" for number in range(1, total + 1) if number not in numbers]:
            yield f"{label} lacks shard {', '.join(missing)}"
