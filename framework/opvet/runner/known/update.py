"""Changes the entries so that the run that has just ended would be green. What it cannot disprove is left alone."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opvet.core.result import Result
from opvet.runner.causes import Cause
from opvet.runner.causes.symptom import symptom_of
from opvet.runner.known.entries import NO_REASON, Entry, Known, Patterns, sizes_of
from opvet.runner.known.text import rewritten
from opvet.suite.files import replacing

_HEADROOM = 2  # a wrong result's error differs a little from one machine to the next
_OF_ONE_TEST = re.compile(r"[^*?\[]+/[^*?\[]+\[")

Written = dict[str, Any]


def update(
    known: Known,
    results: list[Result],
    causes: list[Cause],
    facts: Mapping[str, Mapping[str, str]],
    *,
    is_partial: bool,
) -> list[str]:
    """`results` are those that are bad or that an entry matches. Returns what was done."""
    results = sorted(results, key=lambda result: (result.backend, result.id))
    matches = [(result, known.matching(result, facts[result.backend])) for result in results]
    seen: defaultdict[Entry, list[Result]] = defaultdict(list)
    for result, entries in matches:
        for entry in entries:
            seen[entry].append(result)
    dropped = {entry: _no_longer_true(entry, own) for entry, own in seen.items()}
    edited = {entry: _without(entry, dropped[entry], own, is_partial) for entry, own in seen.items()}

    new: defaultdict[tuple[str, str], list[Result]] = defaultdict(list)  # by cause and reason
    descriptions = {cause.name: str(cause) for cause in causes}
    for result, entries in ((result, entries) for result, entries in matches if result.is_bad):
        left = [e for e in entries if e.is_like(result) and result.id not in dropped[e] and edited[e]]
        if any(entry.covers(result) for entry in left):
            continue
        # A ceiling is raised but never lifted, which would excuse any failure of the entry's other cases.
        if raisable := [e for e in left if all(math.isfinite(sizes_of(result)[key]) for key in e.ceilings)]:
            _raise_ceilings(edited[raisable[0]] or {}, raisable[0].exceeded(result), result)
            continue
        explained = [e.spec.reason for e in entries if not e.reason.startswith(NO_REASON)]
        reason = explained[0] if explained else f"{NO_REASON} ({descriptions[result.cause]})"
        new[result.cause, reason].append(result)

    added = [_entry_for(group, key[-1], list(facts)) for key, group in new.items()]
    for entry, written in list(edited.items()):
        # What this run has found is not true of the entry's other backends.
        if written != entry.written and (others := entry.other_backends(facts)):
            edited[entry] = {**entry.written, "backend": others}
            if written is not None:
                added.append({**written, "backend": [name for name in entry.spec.backend if name not in others]})
    name = known.document.name
    notices = [
        f"{entry.location}: every case of this run passes; remove the entry if no other suite needs it"
        for entry, own in seen.items()
        if edited[entry] and _is_broad(entry) and not is_partial and all(each.status == "pass" for each in own)
    ]
    changed = [entry for entry, written in edited.items() if written is not None and written != entry.written]
    removed = [entry for entry, written in edited.items() if written is None]
    if not (added or changed or removed) and Path(name).exists():
        return [*notices, f"{name} is up to date"]
    kept = [edited.get(entry, entry.written) for entry in known.entries]
    text = rewritten(known.document, kept, added)
    with replacing(Path(name)) as file:
        file.write(text)
    unexplained = sum(written["reason"].startswith(NO_REASON) for written in (*kept, *added) if written)
    return [
        *notices,
        *(f"{name}: removed the entry for: {entry.reason}" for entry in removed),
        f"{name} is updated; entries added: {len(added)}, changed: {len(changed)}, removed: {len(removed)}"
        + (f"; {unexplained} still need a reason" if unexplained else ""),
    ]


def _is_broad(entry: Entry) -> bool:
    """Whether it may speak of tests that are not in the run."""
    return not entry.spec.intermittent and (not entry.ids or not all(map(_OF_ONE_TEST.match, entry.ids.wild)))


def _no_longer_true(entry: Entry, results: list[Result]) -> set[str]:
    """The ids that now pass, and those named one by one that now go wrong in another way."""
    return {
        result.id
        for result in results
        if entry.must_fail
        and (result.status == "pass" or (result.is_bad and not entry.is_like(result) and result.id in entry.ids.exact))
    }


def _without(entry: Entry, ids: set[str], results: list[Result], is_partial: bool) -> Written | None:
    """The entry without those cases, or None if nothing is left of it."""
    written, gone = dict(entry.written), ids & entry.ids.exact
    # A run sees all of a pattern's cases only if the pattern is about one test, and the run has no filter.
    for text in () if is_partial or entry.spec.intermittent else filter(_OF_ONE_TEST.match, entry.ids.wild):
        pattern = Patterns([text])
        if {result.status for result in results if result.id in pattern} == {"pass"}:
            gone.add(text)
    if gone:
        written["id"] = [text for text in entry.spec.id if text.strip() not in gone]
        if not written["id"]:
            return None
    wild = Patterns(text for text in entry.ids.wild if text not in gone)
    if excepted := sorted(each for each in ids if not entry.ids or each in wild):
        written["except"] = [*entry.spec.except_, *excepted]
    return written


def _ceiling(key: str, size: float) -> float:
    ceiling = float(f"{_HEADROOM * (max(size, 1) if key == 'max_used' else size):.2g}")
    return min(ceiling, 1) if key == "max_wrong" else ceiling if math.isfinite(ceiling) else size


def _raise_ceilings(written: Written, keys: list[str], result: Result) -> None:
    written |= {key: max(written[key], _ceiling(key, sizes_of(result)[key])) for key in keys}


def _entry_for(results: list[Result], reason: str, labels: list[str]) -> Written:
    label, status = results[0].backend, results[0].status
    has_variants = any(other.startswith(f"{label}:") for other in labels)
    symptoms = sorted({str(symptom_of(result)).replace("*", "?") for result in results})
    sizes = list(map(sizes_of, results))
    ceilings = {key: _ceiling(key, max(each[key] for each in sizes)) for key in sizes[0]}
    # Where nothing is allowed, as for integers, an error has no size in allowances.
    if math.isfinite(ceilings["max_used"]):
        del ceilings["max_error"]
    useful = {key: most for key, most in ceilings.items() if 0 < most < (1 if key == "max_wrong" else math.inf)}
    return {
        "reason": reason,
        "backend": f"{label}:" if has_variants else label,
        "status": status,
        "symptom": symptoms if len(symptoms) > 1 else symptoms[0],
        **(useful if status == "fail" else {}),
        "id": [result.id for result in results],
    }
