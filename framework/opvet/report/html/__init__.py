"""Results as one web page that needs nothing else. They are data in it, which a script shows as text."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jinja2

from opvet.core.result import BAD_STATUSES, STATUSES, Result, Status
from opvet.numerics.formats import DTYPES
from opvet.report.environment import flattened
from opvet.report.escaping import printable
from opvet.report.json_report import plain
from opvet.suite.files import replacing

# Beyond these a browser crawls, so further results are counted but not listed.
LISTED = {"bad": 25_000, "xfail": 10_000, "other": 100_000}
_TEXT_LENGTH = 4_000
_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


def write(path: Path, environment: Mapping[str, Any], counts: Mapping[Status, int], results: Iterable[Result]) -> None:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = templates.get_template("page.html").generate(
        facts=[(printable(name), printable(value)) for name, value in flattened(environment)],
        is_complete=environment.get("complete", True),
        total=sum(counts.values()),
        bad=sum(counts.get(status, 0) for status in BAD_STATUSES),
        is_checked=counts.get("pass") or counts.get("xfail"),
        data=(piece.replace("<", "\\u003c") for piece in _data(results)),
    )
    with replacing(path) as file:
        file.writelines(page)


def _data(results: Iterable[Result]) -> Iterator[str]:
    """JSON, piece by piece. A cell is a backend, an operator and a dtype, and has the counts of all its results."""
    cells: dict[tuple[str, str, str], tuple[int, list[int]]] = {}
    listed: Counter[str] = Counter()
    texts: defaultdict[str, int] = defaultdict(lambda: len(texts))  # each is sent once
    yield '{"rows":['
    for result in results:
        status = STATUSES.index(result.status)
        cell, counts = cells.setdefault((result.backend, result.op, result.dtype), (len(cells), [0] * len(STATUSES)))
        counts[status] += 1
        kind = "bad" if result.is_bad else "xfail" if result.status == "xfail" else "other"
        if listed[kind] < LISTED[kind]:
            yield f"{',' if listed else ''}{_encode([printable(result.id), cell, status, *_rest(result, texts)])}\n"
            listed[kind] += 1
    tables = {
        "texts": [printable(text) for text in texts],
        "cells": [[*map(printable, key), counts] for key, (_, counts) in cells.items()],
        "statuses": STATUSES,
        "bad": sorted(BAD_STATUSES),
        "dtypes": list(DTYPES),
    }
    yield f"],{_encode(tables)[1:]}"


def _rest(result: Result, texts: Mapping[str, int]) -> list[Any]:
    """In the order in which page.js reads them."""
    attrs = ", ".join(f"{name}: {value}" for name, value in plain(result.attrs).items())
    words = (result.message, result.location, attrs, result.tolerance, "\n".join(result.notes), " ".join(result.tags))
    row = [
        None if result.used is None else plain(float(f"{result.used:.4g}")),
        plain(float(f"{result.seconds:.3g}")),
        *(texts[text[:_TEXT_LENGTH]] for text in words),
    ]
    if result.status in ("pass", "unsupported"):
        return row
    picture = None
    if mismatch := result.mismatch:
        # One character a cell, from a for none wrong to k for all.
        lines = ["".join([chr(97 + _level(share)) for share in line]) for line in mismatch.error_map]
        picture = [printable(mismatch.output), mismatch.shape, texts["\n".join(lines)]]
    return [*row, texts[result.detail[-_TEXT_LENGTH:]], printable(result.rerun), picture]


def _level(share: float) -> int:
    return max(1, round(10 * min(share, 1))) if share > 0 else 0
