"""The closing summary. Text from suites and backends is never taken for markup."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from opvet.core.result import STATUSES, Status
from opvet.report.escaping import printable
from opvet.report.failure_text import evidence_lines
from opvet.report.summary import Row, Summary
from opvet.runner.causes import Cause
from opvet.runner.causes.symptom import clipped

_STYLES: dict[Status, str] = {"pass": "green", "unsupported": "yellow", "inconclusive": "yellow", "xfail": "yellow"}
_RARE_COLUMNS: dict[str, Status] = {"inconc": "inconclusive", "xfail": "xfail"}
_ROWS = 16
_NAME_LENGTH = 28
_CAUSES_IN_FULL = 5
_CAUSES = 150
_REMARKS = 6

Key = tuple[str, str, str]  # a backend, a suite and an operator


def new_console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def plain_table(*columns: str, right: Sequence[str] = ()) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for name in columns:
        table.add_column(Text(name), justify="right" if name in right else "left", overflow="fold")
    return table


def print_summary(console: Console, summary: Summary, notices: Sequence[str], seconds: float, ending: str = "") -> None:
    if summary.rows:
        table = _table(summary.rows)
        if console.measure(table).maximum >= console.width:
            table.padding = 0  # closer columns read better than broken names
        console.print(table)
    print_outcome(console, summary, notices, f" in {seconds:.1f} s" if seconds else "", ending)


def print_outcome(console: Console, summary: Summary, notices: Sequence[str], duration: str, ending: str) -> None:
    """All that follows the table."""
    remarks = [f"{backend}: {count:,} × {text}" for (backend, text), count in summary.remarks.most_common(_REMARKS)]
    if len(summary.remarks) > _REMARKS:
        remarks.append(f"and {len(summary.remarks) - _REMARKS} other notes; --json keeps them all")
    if any(backend.partition(":")[0] == "numpy" for backend, _, _ in summary.rows):
        remarks.append("numpy is the reference itself: without `expect`, a pass there only exercises the reference")
    if remarks or notices:
        console.print()
    for line in (*remarks, *notices):
        console.print(Text(printable(line)[:400], "dim"), soft_wrap=True)

    print_causes(console, summary.causes.found)
    counts = [Text(f"{summary.counts[s]:,} {s}", _STYLES.get(s, "bold red")) for s in STATUSES if summary.counts[s]]
    console.print()
    parts = [Text.assemble(Text(", ").join(counts) or "no cases", duration)]
    parts += [Text(share, "yellow")] if (share := summary.coverage.share()) else []
    parts += [Text(printable(text), "bold red") for text in ([ending] if ending else summary.coverage.complaints())]
    console.print(Text("; ").join(parts), soft_wrap=True)


def print_causes(console: Console, causes: Sequence[Cause]) -> None:
    """Locations and commands are left for the terminal to wrap, so that they can be clicked and pasted."""
    if len(causes) > 1:
        console.print(f"\n{sum(cause.count for cause in causes):,} bad results have {len(causes):,} causes:")
    for cause in causes[:_CAUSES]:
        result, is_full = cause.smallest, len(causes) <= _CAUSES_IN_FULL
        console.print()
        _print_wrapped(console, f"{cause.count:,} × {cause}", indent="", style="bold red")
        if is_full:
            console.print(printable(f"  {result.status.upper()} {result.id} on {result.backend}"), soft_wrap=True)
            if result.location:
                console.print(printable(f"  {result.location}"), style="cyan", soft_wrap=True)
            for paragraph in (clipped(result.message, 750, 750), *(f"note: {note}" for note in result.notes)):
                _print_wrapped(console, paragraph)
            for line in evidence_lines(result):
                console.print(f"  {line}", style="dim", soft_wrap=True)
        elif cause.message:
            _print_wrapped(console, cause.message)
        console.print(printable(f"  {result.rerun or f'on {result.backend}'}"), style="bold", soft_wrap=True)
    if rest := causes[_CAUSES:]:
        count = sum(cause.count for cause in rest)
        console.print(f"\nand {count:,} result(s) of {len(rest):,} more cause(s); --html FILE shows them all")


def _print_wrapped(console: Console, text: str, indent: str = "  ", style: str | None = None) -> None:
    for line in Text(printable(text)).wrap(console, max(console.width - 2, 20)):
        console.print(f"{indent}{line.plain}".rstrip(), style=style, soft_wrap=True)
        indent = "  "


def _table(rows: Mapping[Key, Row]) -> Table:
    rare = {name: status for name, status in _RARE_COLUMNS.items() if any(row.counts[status] for row in rows.values())}
    numbers = ("pass", "bad", "unsup", *rare, "used", "time")
    table = plain_table("suite", "operator", "backend", *numbers, right=numbers)
    for (backend, suite, op), row in sorted(
        _folded(rows).items(), key=lambda item: (item[0] not in rows, *item[0][1:], item[0][0])
    ):
        counts = [(row.counts["pass"], "green"), (row.bad, "bold red"), (row.counts["unsupported"], "yellow")]
        counts += [(row.counts[status], "yellow") for status in rare.values()]
        table.add_row(
            *(Text(_shortened(printable(text))) for text in (suite, op)),
            Text(printable(backend)),
            *(Text(f"{count:,}" if count else "-", style if count else "dim") for count, style in counts),
            "-" if row.used is None else f"{math.modf(100 * row.used + 1e-9)[1]:g}%",
            f"{row.seconds:.1f}s",
        )
    return table


def _shortened(name: str) -> str:
    """A fused chain is named after all its steps."""
    return name if len(name) <= _NAME_LENGTH else f"{name[: _NAME_LENGTH - 13]}...{name[-10:]}"


def _folded(rows: Mapping[Key, Row]) -> Mapping[Key, Row]:
    """In a long table the worst rows stay. The others share one for each suite, or else one for each backend."""
    if len(rows) <= _ROWS:
        return rows
    worst = sorted((key for key in rows if rows[key].bad), key=lambda key: (-rows[key].bad, key))[: _ROWS // 2]
    rest = rows.keys() - set(worst)
    by_suite = len({key[:2] for key in rest}) <= _ROWS // 2
    shared: defaultdict[tuple[str, str], list[Key]] = defaultdict(list)
    for key in rest:
        shared[key[0], key[1] * by_suite].append(key)
    folded = {key: rows[key] for key in worst}
    for (backend, _), keys in shared.items():
        suites, ops = ({key[place] for key in keys} for place in (1, 2))
        names = (
            min(own) if len(own) == 1 else f"{len(own)} {kind}"
            for own, kind in ((suites, "suites"), (ops, "operators"))
        )
        together = folded.setdefault((backend, next(names), next(names)), Row())
        for key in keys:
            together.add(rows[key])
    return folded
