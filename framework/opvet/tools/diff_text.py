"""A diff for the terminal, and as Markdown for a pull request."""

import re
from collections.abc import Iterator

from rich.text import Text

from opvet.report.escaping import printable
from opvet.runner.causes.symptom import clipped, essence
from opvet.tools.diff import REGRESSIONS, Diff


def terminal_lines(diff: Diff) -> Iterator[Text]:
    for kind, count, parts in diff.sections():
        yield Text(f"{kind}: {count:,}", "bold red" if kind in REGRESSIONS else "bold")
        for cause, size, changes in parts:
            indent = "  " if cause is None else "    "
            if cause is not None:
                yield Text(f"  {size:,} × {_one_line(str(cause))}", "bold")
            for change in changes:
                yield Text(f"{indent}{_one_line(change.id)} on {_one_line(change.backend)}: {change.what}")
                if change.message:
                    yield Text(f"{indent}  {_one_line(_brief(change.message))}", "dim")
            if size > len(changes):
                yield Text(f"{indent}and {size - len(changes):,} more; --all lists them", "dim")
        yield Text()
    yield from (Text(_one_line(notice), "dim") for notice in diff.notices)
    yield Text(diff.verdict(), "bold red" if diff.regressions or not diff.compared else "green")


def markdown_lines(diff: Diff) -> Iterator[str]:
    yield f"### opvet: {diff.verdict()}"
    for notice in diff.notices:
        yield from ("", _code(notice))
    for kind, count, parts in diff.sections():
        yield from ("", f"**{kind}: {count:,}**", "")
        for cause, size, changes in parts:
            bullet = "-" if cause is None else "  -"
            if cause is not None:
                yield f"- {size:,} × {_code(str(cause))}"
            for change in changes:
                message = f": {_code(_brief(change.message))}" if change.message.strip() else ""
                yield f"{bullet} {_code(change.id)} on {_code(change.backend)}, {change.what}{message}"
            if size > len(changes):
                yield f"{bullet} and {size - len(changes):,} more"


def _brief(message: str) -> str:
    return clipped(essence(message), 100, 100)


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def _code(text: str) -> str:
    """Only a code span also stops links, mentions and emoji."""
    text = _one_line(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"
