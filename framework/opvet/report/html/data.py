"""The results as the page's script reads them. A text that many results share is sent once."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from opvet.core.dtypes import SPELLINGS
from opvet.core.result import BAD_STATUSES, STATUSES, UNCHECKED_STATUSES, Input, Mismatch, Result
from opvet.numerics.formats import DTYPES
from opvet.report.escaping import printable
from opvet.report.json_report import plain
from opvet.runner.causes import Cause

# Beyond these a browser crawls, so further results are counted but not listed.
LISTED = {"bad": 25_000, "xfail": 10_000, "other": 100_000}
_TEXT_LENGTH = 4_000
_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


def page_data(results: Iterable[Result], causes: Sequence[Cause]) -> Iterator[str]:
    """JSON, piece by piece. A cell is a backend, an operator and a dtype."""
    cells: defaultdict[tuple[str, str, str], int] = defaultdict(lambda: len(cells))
    texts: defaultdict[str, int] = defaultdict(lambda: len(texts))
    numbers = {cause.name: number for number, cause in enumerate(causes)}
    examples = {(cause.smallest.backend, cause.smallest.id) for cause in causes}
    listed, unlisted = Counter[str](), Counter[tuple[int, int, int]]()
    yield '{"rows":['
    for result in results:
        key = (
            cells[result.backend, result.op, result.dtype],
            STATUSES.index(result.status),
            numbers.get(result.cause, -1),
        )
        kind = "bad" if result.is_bad else "xfail" if result.status == "xfail" else "other"
        if listed[kind] < LISTED[kind] or (result.backend, result.id) in examples:
            yield f"{',' if listed else ''}{_encode([*key, *_row(result, texts)])}\n"
            listed[kind] += 1
        else:
            unlisted[key] += 1
    tables = {
        "unlisted": [[*key, count] for key, count in unlisted.items()],
        "texts": list(texts),
        "cells": [list(map(printable, key)) for key in cells],
        "causes": [
            list(map(printable, (cause.name, str(cause), cause.message, cause.smallest.backend, cause.smallest.id)))
            for cause in causes
        ],
        "statuses": STATUSES,
        "bad": sorted(BAD_STATUSES),
        "unchecked": sorted(UNCHECKED_STATUSES),
        "dtypes": list(DTYPES),
        "aliases": list(SPELLINGS.items()),
    }
    yield f"],{_encode(tables)[1:]}"


def _row(result: Result, texts: defaultdict[str, int]) -> list[Any]:
    """In the order in which results.js reads them."""
    case_id = printable(result.id)
    attrs = ", ".join(f"{name}: {value}" for name, value in plain(result.attrs).items())
    inputs = "\n".join(map(_described, result.inputs))
    words = (
        result.message,
        result.location,
        attrs,
        inputs,
        result.tolerance,
        "\n".join(result.notes),
        " ".join(result.tags),
    )
    seconds = result.seconds if result.status == "timeout" else result.backend_seconds
    row = [
        case_id,
        _short_share(result.used),
        float(f"{result.timing.median if result.timing else seconds:.3g}"),
        *(texts[printable(text[:_TEXT_LENGTH])] for text in words),
        texts[printable(result.rerun).replace(case_id, "\0", 1)],  # without the id, most are the same
    ]
    if not (result.detail or result.mismatch):
        return row
    picture = result.mismatch and [
        printable(result.mismatch.output),
        result.mismatch.shape,
        texts[_map(result.mismatch)],
    ]
    return [*row, texts[printable(result.detail[-_TEXT_LENGTH:])], picture]


def _short_share(used: float | None) -> float | str | None:
    """Rounded, but never onto or across 1."""
    if used is None or not math.isfinite(used):
        return plain(used)
    short = float(f"{used:.4g}")
    return short if short != 1 and math.isfinite(short) else used


def _described(tensor: Input) -> str:
    facts = [f"{tensor.name}: {tensor.dtype}{list(tensor.shape)}", "constant" * tensor.constant, tensor.layout]
    text = ", ".join(filter(None, [*facts, tensor.data * (tensor.data != "given")]))
    if not tensor.values:
        return text
    digits = 17 if tensor.dtype == "float64" else 9
    return f"{text} = {', '.join(f'{x:.{digits}g}' if isinstance(x, float) else str(x) for x in tensor.values)}"


def _map(mismatch: Mismatch) -> str:
    """One character a cell, from a for none wrong to k for all."""
    levels = ([max(1, round(10 * min(share, 1))) if share > 0 else 0 for share in row] for row in mismatch.error_map)
    return "\n".join("".join(chr(97 + level) for level in row) for row in levels)
