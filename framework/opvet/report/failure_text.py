"""A bad result in plain text, the same in the terminal, in pytest and in JUnit."""

from opvet.core.last_words import condensed
from opvet.core.result import Result
from opvet.report.error_map import error_map_lines
from opvet.report.escaping import printable

_DETAIL_LINES = 14
_STACK_LINES = 4


def evidence_lines(result: Result) -> list[str]:
    """What must not be rewrapped: the error map, or the end of a traceback or of a dead worker's output."""
    error_map = error_map_lines(result.mismatch) if result.mismatch else []
    lines = [line[:300] for line in condensed(result.detail).splitlines() if line.strip()]
    # What a process said last is worth more than where its other threads stood.
    dump = next((index for index, line in enumerate(lines) if line.startswith("Fatal Python error")), len(lines))
    current = next((index for index, line in enumerate(lines) if line.startswith("Current thread")), dump)
    stack = lines[current : current + _STACK_LINES]
    return [printable(line) for line in (*error_map, *lines[:dump][len(stack) - _DETAIL_LINES :], *stack)]


def failure_text(result: Result) -> str:
    notes = [f"note: {note}" for note in result.notes]
    rerun = [f"rerun: {result.rerun}"] if result.rerun else []
    head = f"{result.location}: {result.status} on {result.backend}: {result.id}"
    return printable("\n".join([head, result.message, *notes, *evidence_lines(result), *rerun]))
