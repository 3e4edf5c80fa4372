"""A YAML file as plain values, with the line of each and without YAML 1.1's surprises."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from opvet.cases import limits
from opvet.core.errors import KeyPath, Mistake, SuiteError
from opvet.suite.recognition import is_binary

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # only its parser is used
_INTEGER = re.compile(r"[-+]?[0-9]{1,200}")
_FLOAT = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_WORDS: dict[str, Any] = {
    **dict.fromkeys(("", "~", "null")),
    "true": True,
    "false": False,
    **{
        f"{sign}{dot}{word}": float(sign + word)
        for sign in ("", "+", "-")
        for dot in ("", ".")
        for word in ("inf", "nan")
    },
}
# Under these keys `1.10` or `null` is just text.
_TEXT_KEYS = frozenset({"suite", "name", "description", "reason", "label", "file", "version"})


def scalar(text: str) -> Any:
    """An unquoted scalar: integers are decimal, `1e-5` is a number, and `no` and `1:30` are text."""
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return _WORDS.get(text.lower(), text)


@dataclass
class Document:
    """`data` is what the file holds. Documents made in memory have no text, and one line for everything."""

    name: str
    data: Any
    folder: Path = field(default_factory=Path)
    first_line: int = 1
    text: bytes = b""
    lines: dict[int, dict[Any, int]] = field(default_factory=dict)  # by a container's id, then by key
    mistakes: list[Mistake] = field(default_factory=list)  # those that did not stop the reading

    def line_of(self, path: KeyPath) -> int:
        """The line of the deepest part of `path` that exists."""
        value, line = self.data, self.first_line
        for key in path:
            known = self.lines.get(id(value), {})
            if key not in known:
                break
            value, line = value[key], known[key]
        return line

    def mistake(self, path: KeyPath, message: str) -> Mistake:
        return self.mistake_on(self.line_of(path), message)

    def mistake_on(self, line: int, message: str) -> Mistake:
        quoted = b"".join(self.text.splitlines()[line - 1 : line]).decode("utf-8-sig", "replace").strip()
        return Mistake(f"{self.name}:{line}", message, quoted[:200] if quoted.isprintable() else "")


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            text = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise SuiteError([Mistake(str(path), f"cannot be read: {error.strerror}")]) from None
    if len(text) > limits.FILE_BYTES:
        message = f"is over the limit of {limits.FILE_BYTES >> 20} MiB; keep large tensors in .npy files"
        raise SuiteError([Mistake(str(path), message)])
    return parse_document(text, str(path), path.parent)


def parse_document(text: bytes, name: str, folder: Path) -> Document:
    document = Document(name, None, folder, text=text)
    builder = _Builder(document)
    try:
        for event in yaml.parse(text, LOADER):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        raise SuiteError([_syntax_mistake(document, error)]) from None
    except yaml.reader.ReaderError as error:
        if is_binary(text):
            raise SuiteError([Mistake(name, "is a binary file, not YAML")]) from None
        line = text.count(b"\n", 0, error.position) + 1
        message = f"not valid UTF-8 text ({error.reason}); save it as UTF-8"
        raise SuiteError([document.mistake_on(line, message)]) from None
    return document


def _syntax_mistake(document: Document, error: yaml.MarkedYAMLError) -> Mistake:
    line = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(document.text.splitlines()))
    message = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line + 1 != line:
        message += f" {error.context} that starts on line {error.context_mark.line + 1}"
    if b"\t" in b"".join(document.text.splitlines()[line - 1 : line]):
        message += "; indent with spaces, not tabs"
    # Such a space makes text of a key, which shows only on the next line.
    for number, text in list(enumerate(document.text.splitlines()[:line], 1))[-2:]:
        if "\N{NO-BREAK SPACE}".encode() in text:
            message += f"; line {number} has a no-break space, where YAML needs a plain one"
    return document.mistake_on(line, message)


@dataclass
class _Open:
    """A list or mapping that is still being read."""

    container: Any
    anchor: str | None
    line: int
    size: int = 1
    depth: int = 1
    key: str | None = None
    key_line: int = 0
    merged: list[Any] = field(default_factory=list)


class _Builder:
    """Builds values from parser events. With no recursion and no constructors, a file can only be data."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.stack: list[_Open] = []
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.replaced: list[Any] = []  # kept alive, since lines are looked up by id
        self.gained = 0

    def take(self, event: Any) -> None:
        line = event.start_mark.line + 1
        if getattr(event, "tag", None) not in (None, "!"):
            raise self.refusal(line, f"YAML tags such as {event.tag} are not allowed")
        if isinstance(event, yaml.ScalarEvent):
            top = self.stack[-1] if self.stack else None
            is_key = top is not None and top.key is None and isinstance(top.container, dict)
            is_text = event.style or is_key or (top is not None and top.key in _TEXT_KEYS and event.value)
            self.add(event.value if is_text else scalar(event.value), event.anchor, line, 1, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            self.check_depth(1, line)
            container: Any = {} if isinstance(event, yaml.MappingStartEvent) else []
            self.document.lines[id(container)] = {}
            self.stack.append(_Open(container, event.anchor, line))
        elif isinstance(event, yaml.CollectionEndEvent):
            done = self.stack.pop()
            self.merge(done)
            self.add(done.container, done.anchor, done.line, done.size, done.depth)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.refusal(line, f"the alias *{event.anchor} has no finished anchor before it")
            value, size, depth = self.anchors[event.anchor]
            self.gained += size
            if self.gained > limits.ALIAS_EXPANSION:
                raise self.refusal(line, f"aliases expand to over {limits.ALIAS_EXPANSION:,} values")
            self.check_depth(depth, line)
            self.add(value, None, line, size, depth)

    def add(self, value: Any, anchor: str | None, line: int, size: int, depth: int) -> None:
        if anchor:
            self.anchors[anchor] = value, size, depth
        if not self.stack:
            if value is not None and self.document.data is not None:
                raise self.refusal(line, "a second YAML document starts here; a file holds one")
            if value is not None:
                self.document.data, self.document.first_line = value, line
            return
        top = self.stack[-1]
        top.size += size
        top.depth = max(top.depth, depth + 1)
        lines = self.document.lines[id(top.container)]
        if isinstance(top.container, list):
            lines[len(top.container)] = line
            top.container.append(value)
        elif top.key is None:
            if not isinstance(value, str):
                raise self.refusal(line, "a key must be a name, not a list or a mapping")
            top.key, top.key_line = value, line
        else:
            if top.key == "<<":
                top.merged += value if isinstance(value, list) else [value]
            elif top.key in top.container:
                message = f"duplicate key '{top.key}', first given on line {lines[top.key]}; keep one"
                self.document.mistakes.append(self.document.mistake_on(top.key_line, message))
                self.replaced.append(value)
            else:
                top.container[top.key], lines[top.key] = value, top.key_line
            top.key = None

    def merge(self, done: _Open) -> None:
        self.replaced.append(done.merged)
        for source in done.merged:
            if not isinstance(source, dict):
                raise self.refusal(done.line, "<< takes a mapping or a list of mappings")
            for key in [key for key in source if key not in done.container]:
                done.container[key] = source[key]
                self.document.lines[id(done.container)][key] = self.document.lines[id(source)][key]

    def check_depth(self, more: int, line: int) -> None:
        if len(self.stack) + more > limits.NESTING:
            raise self.refusal(line, f"nested more than {limits.NESTING} levels deep")

    def refusal(self, line: int, message: str) -> SuiteError:
        return SuiteError([self.document.mistake_on(line, message)])
