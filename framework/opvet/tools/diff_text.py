"""A diff for the terminal, and as Markdown for a pull request."""

import re
from collections.abc import Iterator

from rich.text import Text

from opvet.report.escaping import printable
from opvet.tools.diff import REGRESSIONS, Diff

_MESSAGE_LENGTH = 200


def terminal_lines(diff: Diff) -> Iterator[Text]:
    for kind, count, changes in diff.sections():
        yield Text(f"{kind}: {count:,}", "bold red" if kind in REGRESSIONS else "bold")
        for change in changes:
            yield Text(f"  {_one_line(change.id)} on {_one_line(change.backend)}: {change.what}")
            if change.message:
                yield Text(f"    {_one_line(change.message)[:_MESSAGE_LENGTH]}", "dim")
        if count > len(changes):
            yield Text(f"  and {count - len(changes):,} more; --all lists them", "dim")
        yield Text()
    yield from (Text(_one_line(notice), "dim") for notice in diff.notices)
    yield Text(diff.verdict(), "bold red" if diff.regressions or not diff.compared else "green")


def markdown_lines(diff: Diff) -> Iterator[str]:
    yield f"### opvet: {diff.verdict()}"
    for notice in diff.notices:
        yield from ("", _code(notice))
    for kind, count, changes in diff.sections():
        yield from ("", f"**{kind}: {count:,}**", "")
        for change in changes:
            message = f": {_code(change.message[:_MESSAGE_LENGTH])}" if change.message.strip() else ""
            yield f"- {_code(change.id)} on {_code(change.backend)}, {change.what}{message}"
        if count > len(changes):
            yield f"- and {count - len(changes):,} more"


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def _code(text: str) -> str:
    """Only a code span also stops links, mentions and emoji."""
    text = _one_line(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"
