"""Changes the entries so that the run that has just ended would be green. What did not run is left alone."""

import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opvet.core.result import UNCHECKED_STATUSES, Result
from opvet.runner.known.entries import NO_REASON, Entry, Known, Patterns, error_of
from opvet.runner.known.text import rewritten
from opvet.suite.files import replacing

_HEADROOM = 2  # a wrong result's error differs a little from one machine to the next


def update(
    known: Known, results: list[Result], facts: Mapping[str, Mapping[str, str]], *, is_partial: bool
) -> list[str]:
    """`results` are those that are bad or that an entry matches. Returns what was done."""
    results = sorted(results, key=lambda result: (result.backend, result.id))
    matches = [(result, known.matching(result, facts[result.backend])) for result in results]
    seen: defaultdict[Entry, list[Result]] = defaultdict(list)
    for result, entries in matches:
        for entry in entries:
            seen[entry].append(result)

    edited: dict[Entry, dict[str, Any] | None] = {}
    dropped: dict[Entry, set[str]] = {}
    for entry, own in seen.items():
        dropped[entry] = _no_longer_true(entry, own)
        edited[entry] = _without(entry, dropped[entry], own, is_partial)

    new: defaultdict[tuple[Any, ...], list[Result]] = defaultdict(list)
    for result, entries in ((result, entries) for result, entries in matches if result.is_bad):
        left = [e for e in entries if result.status in e.statuses and result.id not in dropped[e] and edited[e]]
        if any(entry.covers(result) for entry in left):
            continue
        if left:
            _raise_ceiling(edited[left[0]] or {}, result)
            continue
        reason = entries[0].spec.reason if entries else NO_REASON
        kind = result.backend, result.suite, result.test, result.status, math.isinf(error_of(result)), reason
        new[kind].append(result)

    added = [_entry_for(group, key[-1], list(facts)) for key, group in new.items()]
    kept = [edited.get(entry, entry.written) for entry in known.entries]
    changed = [entry for entry, written in edited.items() if written is not None and written != entry.written]
    removed = [entry for entry, written in edited.items() if written is None]
    name = known.document.name
    if not (added or changed or removed) and Path(name).exists():
        return [f"{name} is up to date"]
    text = rewritten(known.document, kept, added)
    with replacing(Path(name)) as file:
        file.write(text)
    unexplained = sum(written["reason"] == NO_REASON for written in (*kept, *added) if written)
    return [
        *(f"{name}: removed the entry for: {entry.reason}" for entry in removed),
        f"{name} is updated; entries added: {len(added)}, changed: {len(changed)}, removed: {len(removed)}"
        + (f"; {unexplained} still need a reason" if unexplained else ""),
    ]


def _no_longer_true(entry: Entry, results: list[Result]) -> set[str]:
    """The ids that now pass, and those named one by one that now go wrong in another way."""
    return {
        result.id
        for result in results
        if entry.must_fail
        and (
            result.status == "pass"
            or (result.is_bad and result.status not in entry.statuses and result.id in entry.ids.exact)
        )
    }


def _without(entry: Entry, ids: set[str], results: list[Result], is_partial: bool) -> dict[str, Any] | None:
    """The entry without those cases, or None if nothing is left of it."""
    written = dict(entry.written)
    is_broad = bool(entry.ids.wild or not entry.ids)
    statuses = {result.status for result in results} - UNCHECKED_STATUSES
    if is_broad and statuses == {"pass"} and not is_partial and not entry.spec.intermittent:
        # A pattern or an id that matched nothing is about cases that did not run.
        seen = [result.id for result in results]
        unseen = [text for text in entry.spec.id if not any(map(Patterns([text]).__contains__, seen))]
        if not unseen:
            return None
        return {**written, "id": unseen}
    if ids & entry.ids.exact:
        written["id"] = [text for text in entry.spec.id if text.strip() not in ids]
        if not written["id"]:
            return None
    wild = Patterns(entry.ids.wild)
    if excepted := sorted(each for each in ids if not entry.ids or each in wild):
        written["except"] = [*entry.spec.except_, *excepted]
    return written


def _ceiling(result: Result) -> float:
    return float(f"{_HEADROOM * max(error_of(result), 1):.2g}")


def _raise_ceiling(written: dict[str, Any], result: Result) -> None:
    if math.isinf(_ceiling(result)):
        written.pop("max_used", None)
    elif "max_used" in written:
        written["max_used"] = max(written["max_used"], _ceiling(result))


def _entry_for(results: list[Result], reason: str, labels: list[str]) -> dict[str, Any]:
    label, status = results[0].backend, results[0].status
    has_variants = any(other.startswith(f"{label}:") for other in labels)
    ceiling = max(map(_ceiling, results))
    return {
        "reason": reason,
        "backend": f"{label}:" if has_variants else label,
        "status": status,
        **({"max_used": ceiling} if status == "fail" and math.isfinite(ceiling) else {}),
        "id": [result.id for result in results],
    }
