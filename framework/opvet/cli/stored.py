"""The commands that read stored reports: `merge` and `diff`."""

from pathlib import Path
from typing import Annotated

import typer

from opvet.cli import options as shared
from opvet.core.errors import UsageError

_LISTED = 20


def merge(
    reports: Annotated[
        list[Path], typer.Argument(metavar="REPORT...", help="JSON reports, or a killed run's .partial.jsonl.")
    ],
    json: Annotated[
        Path | None, typer.Option("--json", "--output", "-o", metavar="FILE", help="Write the results as JSON.")
    ] = None,
    junit: shared.JunitFile = None,
    html: shared.HtmlFile = None,
    min_checked: shared.MinChecked = None,
) -> None:
    """Join reports, such as those of shards. Exits as one run would, and with 1 if a part is missing."""
    from opvet.report.outputs import ReportFiles
    from opvet.report.summary import Summary
    from opvet.report.terminal import new_console, print_summary
    from opvet.runner.coverage import parse_percent
    from opvet.tools.merge import Merge, check_replaceable

    files = ReportFiles(json, junit, html)
    if json is not None:
        check_replaceable(json, reports)
    merged = Merge(reports, parse_percent(min_checked or 0))
    summary = Summary(merged.coverage)
    files.start(merged.environment, keeps_journal=False)
    for result in merged.results():
        files.add(result)
        summary.add(result)
    files.finish(is_complete=not merged.gaps, summary=summary)
    notices = [f"{merged.repeats:,} repeated result(s) are counted once"] * (merged.repeats > 0) + merged.gaps
    print_summary(new_console(stderr=files.takes_stdout), summary, notices, 0, "incomplete" * bool(merged.gaps))
    raise typer.Exit(1 if merged.gaps else summary.coverage.exit_code())


def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD.json", help="From `run --json` or `bench --json`.")],
    new: Annotated[Path, typer.Argument(metavar="NEW.json")],
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    lists_all: Annotated[bool, typer.Option("--all", help=f"List more than {_LISTED} cases of a kind.")] = False,
    growth: Annotated[float, typer.Option(metavar="FACTOR", help="From which a larger error counts.")] = 2,
    slowdown: Annotated[float, typer.Option(metavar="FACTOR", help="From which a longer time counts.")] = 1.2,
) -> None:
    """Say what changed between two reports. Exits with 1 on a regression."""
    from opvet.report.stored import read_report
    from opvet.report.terminal import new_console
    from opvet.tools.diff import compare
    from opvet.tools.diff_text import markdown_lines, terminal_lines

    if not (growth > 1 and slowdown > 1):
        raise UsageError("--growth and --slowdown are factors above 1, such as 1.2 for 20% more")
    found = compare(read_report(old), read_report(new), growth, slowdown, None if lists_all else _LISTED)
    if markdown:
        for text in markdown_lines(found):
            print(text)
    else:
        console = new_console()
        for line in terminal_lines(found):
            console.print(line, soft_wrap=True)
    raise typer.Exit(1 if found.regressions else 0 if found.compared else 5)


COMMANDS = {"merge": merge, "diff": diff}
