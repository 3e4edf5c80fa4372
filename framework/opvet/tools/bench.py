"""Timings in the terminal: a row for each case and a column for each backend."""

import statistics
from collections import defaultdict
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from opvet.core.result import Result, Status
from opvet.core.timing import Timing
from opvet.report.escaping import printable
from opvet.report.terminal import plain_table

_ROWS = 500


def duration(seconds: float) -> str:
    unit, size = next((pair for pair in (("s", 1), ("ms", 1e-3)) if seconds >= 0.9995 * pair[1]), ("µs", 1e-6))
    return f"{_figure(seconds / size)} {unit}"


def _figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.1f}" if number >= 10 else f"{number:.2f}"


class Timings:
    def __init__(self) -> None:
        self._cases: defaultdict[str, dict[str, Timing | Status]] = defaultdict(dict)
        self._labels: dict[str, None] = {}

    def add(self, result: Result) -> None:
        self._labels[result.backend] = None
        self._cases[result.id][result.backend] = result.timing or result.status

    def renderables(self) -> Iterator[RenderableType]:
        if not self._cases:
            return
        labels = [printable(label) for label in self._labels]
        table = plain_table("case", *labels, right=labels)
        for case_id, by_label in list(self._cases.items())[:_ROWS]:
            times = [each.median for each in by_label.values() if isinstance(each, Timing)]
            best = min(times) if len(times) > 1 else None
            name = Text(printable(case_id).replace("[", "\n  [", 1))
            table.add_row(name, *(_cell(by_label.get(label), best) for label in self._labels))
        yield table
        if len(self._cases) > _ROWS:
            yield f"and {len(self._cases) - _ROWS:,} more; --csv and --json keep them all"
        yield from map(printable, self._comparisons())

    def _comparisons(self) -> Iterator[str]:
        first, *others = self._labels
        for label in others:
            pairs = ((by_label.get(label), by_label.get(first)) for by_label in self._cases.values())
            if ratios := [a.median / b.median for a, b in pairs if isinstance(a, Timing) and isinstance(b, Timing)]:
                mean = statistics.geometric_mean(ratios)
                yield f"{label} takes {mean:.2f}× the time of {first} (geometric mean of {len(ratios):,})"


def _cell(timing: Timing | Status | None, best: float | None) -> Text:
    if not isinstance(timing, Timing):
        return Text(timing or "-", "yellow" if timing in ("unsupported", "inconclusive", "xfail", None) else "bold red")
    amounts = ((timing.flops, "GFLOP/s"), (timing.bytes, "GB/s"))
    rates = ", ".join(f"{_figure(amount / timing.median / 1e9)} {unit}" for amount, unit in amounts if amount)
    time = (duration(timing.median), "bold green" if timing.median == best else "bold")
    return Text.assemble(time, f" ±{timing.spread:.0%}\n", (rates, "dim"))
