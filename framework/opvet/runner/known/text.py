"""Writes changed entries back into a file's text, keeping its comments and the lines of all other entries."""

import bisect
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from opvet.core.errors import SuiteError, UsageError
from opvet.runner.known.entries import FORMAT
from opvet.suite.document import LOADER, Document, parse_document, scalar

_PLAIN = re.compile(r"[A-Za-z0-9]([-\w ./\[\]+=,()*]*[\w.\])*])?")
_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")  # YAML's own
_HEAD = "# Failures that `opvet run --known` expects. --update-known keeps reasons and comments."

Line = tuple[int, str]  # the number of the line that it stands for, or 0 if it is new


def rewritten(document: Document, kept: list[dict[str, Any] | None], added: list[dict[str, Any]]) -> str:
    """`kept` has what is to become of each entry in the document; None removes it."""
    text = document.text.decode(yaml.reader.Reader(document.text).encoding).removeprefix("\ufeff")
    source = _Source(document, "\n".join(_LINE_BREAK.split(text)))
    wanted = [entry for entry in (*kept, *added) if entry]
    # Entries that share lines or anchors cannot be edited one by one.
    for lines in (source.edited(kept, added), source.written_afresh(kept, added)):
        new = "".join(line + ("\r\n" if "\r\n" in text else "\n") for line in lines)
        if _holds(new, wanted):
            return new
    raise UsageError(f"{document.name} is left as it was: it could not be updated without changing its meaning")


def _holds(text: str, entries: list[dict[str, Any]]) -> bool:
    try:
        document = parse_document(text.encode(), "", Path())
    except SuiteError:
        return False
    data = document.data
    is_sound = isinstance(data, dict) and not document.mistakes and data.keys() <= {"format", "known"}
    return is_sound and json.dumps(data.get("known") or [], sort_keys=True) == json.dumps(entries, sort_keys=True)


class _Source:
    def __init__(self, document: Document, text: str) -> None:
        self._document = document
        self._lines = text.removesuffix("\n").split("\n") if text else []
        self._entries: list[Any] = (document.data or {}).get("known") or []
        self._starts = [document.line_of(("known", index)) for index in range(len(self._entries))]
        self._comments = dict(_comments(text))

    def edited(self, kept: list[dict[str, Any] | None], added: list[dict[str, Any]]) -> Iterator[str]:
        if not self._entries:
            return
        stated = self._document.line_of(("format",)) if "format" in self._document.data else 0
        stop = stated if stated > self._starts[-1] else len(self._lines) + 1
        indent = re.split("[^ ]", self._lines[self._starts[0] - 1])[0]
        yield from self._lines[: self._starts[0] - 1]
        next_starts = [*self._starts[1:], stop]
        for old, new, start, following in zip(self._entries, kept, self._starts, next_starts, strict=True):
            end = following
            while end > start and self._lines[end - 2].strip() in ("", self._comments.get(end - 1)):
                end -= 1
            if new == old:
                yield from self._lines[start - 1 : end - 1]
            else:
                yield from self._commented(self._entry(new, old, indent), start, end, indent)
            yield from self._lines[end - 1 : following - 1]
        yield from (line for entry in added for _, line in self._entry(entry, {}, indent))
        yield from self._lines[stop - 1 :]

    def written_afresh(self, kept: list[dict[str, Any] | None], added: list[dict[str, Any]]) -> Iterator[str]:
        top = self._document.first_line if self._document.data else len(self._lines) + 1
        lines = [(top, f"format: {FORMAT}"), (0, "known:")]
        for new, old in itertools.zip_longest([*kept, *added], self._entries):
            lines += self._entry(new, old or {}, "  ")
        yield from [] if self._lines else [_HEAD]
        yield from self._commented(lines, 1, len(self._lines) + 1, "")

    def _entry(self, new: dict[str, Any] | None, old: dict[str, Any], indent: str) -> list[Line]:
        lines: list[Line] = []
        numbers = self._document.lines
        for key, value in (new or {}).items():
            head, number = f"{indent}{'  ' if lines else '- '}{key}:", numbers.get(id(old), {}).get(key, 0)
            if key in ("id", "except", "symptom") and isinstance(value, list) and value:
                before = old.get(key)
                listed = before if isinstance(before, list) else []
                places = {each: numbers[id(before)][i] for i, each in enumerate(listed)}
                lines += [(number, head), *((places.get(each, 0), f"{indent}    - {_yaml(each)}") for each in value)]
            else:
                lines.append((number, f"{head} {_yaml(value)}"))
        return lines

    def _commented(self, lines: list[Line], start: int, end: int, indent: str) -> Iterator[str]:
        """Puts back the comments of the lines from `start` to before `end`, each beside or above what it stood by."""
        waiting = [number for number in reversed(range(start, end)) if number in self._comments]
        for number, line in lines:
            while waiting and waiting[-1] < number:
                yield line[: len(line) - len(line.lstrip())] + self._comments[waiting.pop()]
            yield f"{line}  {self._comments[waiting.pop()]}" if waiting and waiting[-1] == number else line
        yield from (indent + self._comments[number] for number in reversed(waiting))


def _comments(text: str) -> Iterator[tuple[int, str]]:
    """By line. A # within a scalar starts none."""
    scalars = (token for token in yaml.scan(text, LOADER) if isinstance(token, yaml.ScalarToken))
    edges = [(mark.line, mark.column) for token in scalars for mark in (token.start_mark, token.end_mark) if mark]
    for index, line in enumerate(text.split("\n")):
        for match in re.finditer("#", line):
            if bisect.bisect_right(edges, (index, match.start())) % 2 == 0:
                yield index + 1, line[match.start() :].rstrip()
                break


def _yaml(value: Any, *, is_nested: bool = False) -> str:
    if isinstance(value, dict):
        pairs = (f"{_yaml(key, is_nested=True)}: {_yaml(item, is_nested=True)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_yaml(each, is_nested=True) for each in value) + "]"
    if not isinstance(value, str):
        return repr(value) if isinstance(value, float) else json.dumps(value)
    if _PLAIN.fullmatch(value) and scalar(value) == value and (value.isidentifier() or not is_nested):
        return value
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=1 << 30).strip()
