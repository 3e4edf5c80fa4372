"""Timings as CSV: one row for each case and backend."""

import csv
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from opvet.core.result import Result
from opvet.report.escaping import printable
from opvet.report.summary import Summary
from opvet.suite.files import replacing

_TEXTS = ("id", "op", "dtype", "backend", "status")
_NUMBERS = ("median_s", "q1_s", "q3_s", "min_s", "samples", "gflop_per_s", "gb_per_s")
_FORMULA_START = re.compile(r"""(^|[;\t\n])(?=[\s"]*[-=+@])""")


def write(path: Path, environment: Mapping[str, Any], summary: Summary, results: Iterable[Result]) -> None:
    with replacing(path) as file:
        rows = csv.writer(file)
        rows.writerow([*_TEXTS, *_NUMBERS])
        rows.writerows([*(_text(getattr(result, key)) for key in _TEXTS), *_numbers(result)] for result in results)


def _text(text: str) -> str:
    """A spreadsheet would run what starts like a formula, and some start a new cell at a semicolon or a tab."""
    return _FORMULA_START.sub(r"\1'", printable(text))


def _numbers(result: Result) -> list[str]:
    if (timing := result.timing) is None:
        return [""] * len(_NUMBERS)
    rates = (None if amount is None else amount / timing.median / 1e9 for amount in (timing.flops, timing.bytes))
    numbers = (timing.median, timing.low, timing.high, timing.least, timing.samples, *rates)
    return ["" if number is None else f"{number:.6g}" for number in numbers]
