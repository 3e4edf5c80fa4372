"""The closing summary. Text from suites and backends is never taken for markup."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from opvet.core.result import BAD_STATUSES, STATUSES, Result, Status
from opvet.report.escaping import printable
from opvet.report.failure_text import evidence_lines
from opvet.report.summary import Row, Summary

_STYLES: dict[Status, str] = {"pass": "green", "unsupported": "yellow", "inconclusive": "yellow", "xfail": "yellow"}
_RARE_COLUMNS: dict[str, Status] = {"inconc": "inconclusive", "xfail": "xfail"}
_ROWS = 40
_REMARKS = 6


def new_console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def plain_table(*columns: str, right: Sequence[str] = ()) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for name in columns:
        table.add_column(Text(name), justify="right" if name in right else "left", overflow="fold")
    return table


def print_summary(console: Console, summary: Summary, notices: Sequence[str], seconds: float, ending: str = "") -> None:
    if summary.rows:
        console.print(_table(summary.rows))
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

    failures = summary.first_failures()
    for result in failures:
        print_failure(console, result)
    if (more := sum(summary.counts[status] for status in BAD_STATUSES) - len(failures)) > 0:
        console.print(f"\n{more:,} more bad result(s); --json FILE keeps them all")
    counts = [Text(f"{summary.counts[s]:,} {s}", _STYLES.get(s, "bold red")) for s in STATUSES if summary.counts[s]]
    console.print()
    parts = [Text.assemble(Text(", ").join(counts) or "no cases", duration)]
    parts += [Text(share, "yellow")] if (share := summary.coverage.share()) else []
    parts += [Text(printable(text), "bold red") for text in ([ending] if ending else summary.coverage.complaints())]
    console.print(Text("; ").join(parts), soft_wrap=True)


def print_failure(console: Console, result: Result) -> None:
    # Locations and commands are left for the terminal to wrap, so that they can be clicked and pasted.
    console.print()
    head = Text.assemble((result.status.upper(), "bold red"), printable(f" {result.id} on {result.backend}"))
    console.print(head, soft_wrap=True)
    console.print(printable(f"  {result.location}"), style="cyan", soft_wrap=True)
    for paragraph in (result.message[:1500], *(f"note: {note}" for note in result.notes)):
        for wrapped in Text(printable(paragraph)).wrap(console, max(console.width - 2, 20)):
            console.print(f"  {wrapped.plain}".rstrip(), soft_wrap=True)
    for line in evidence_lines(result):
        console.print(f"  {line}", style="dim", soft_wrap=True)
    console.print(printable(f"  {result.rerun}"), style="bold", soft_wrap=True)


def _table(rows: Mapping[tuple[str, str, str], Row]) -> Table:
    rare = {name: status for name, status in _RARE_COLUMNS.items() if any(row.counts[status] for row in rows.values())}
    numbers = ("pass", "bad", "unsup", *rare, "used", "time")
    table = plain_table("suite", "operator", "backend", *numbers, right=numbers)
    for (backend, suite, op), row in sorted(_folded(rows).items(), key=lambda item: (*item[0][1:], item[0][0])):
        bad = sum(row.counts[status] for status in BAD_STATUSES)
        counts = [(row.counts["pass"], "green"), (bad, "bold red"), (row.counts["unsupported"], "yellow")]
        counts += [(row.counts[status], "yellow") for status in rare.values()]
        table.add_row(
            *(Text(printable(text)) for text in (suite, op, backend)),
            *(Text(f"{count:,}" if count else "-", style if count else "dim") for count, style in counts),
            "-" if row.used is None else f"{row.used:.0%}",
            f"{row.seconds:.1f}s",
        )
    return table


def _folded(rows: Mapping[tuple[str, str, str], Row]) -> Mapping[tuple[str, str, str], Row]:
    """In a long table, a suite's operators with no bad result share one row."""
    if len(rows) <= _ROWS:
        return rows
    folded: dict[tuple[str, str, str], Row] = {}
    quiet: defaultdict[tuple[str, str], dict[str, Row]] = defaultdict(dict)
    for (backend, suite, op), row in rows.items():
        if any(row.counts[status] for status in BAD_STATUSES):
            folded[backend, suite, op] = row
        else:
            quiet[backend, suite][op] = row
    for (backend, suite), by_op in quiet.items():
        together = folded[backend, suite, f"{len(by_op)} operators" if len(by_op) > 1 else next(iter(by_op))] = Row()
        for row in by_op.values():
            together.add(row)
    return folded
