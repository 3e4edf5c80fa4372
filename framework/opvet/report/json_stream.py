"""Takes a JSON file's values one at a time. The standard decoder reads each, so they are what `json.load` gives.

ijson would name no lines, and loses what reports hold: integers from 2**63, and file names that are not UTF-8.
"""

import codecs
import itertools
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from opvet.core.errors import UsageError

_PIECE = 1 << 20
_LONGEST_WORD = 16  # such as -Infinity; this near the end of a piece, a word or a number may be cut in two
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_decode = json.JSONDecoder().raw_decode


class JsonStream:
    """Raises UsageError, with the line, where the text is not JSON."""

    def __init__(self, file: IO[bytes], name: str, first_line: int = 1) -> None:
        self._name = name
        start = file.read(4)
        pieces = itertools.chain([start], iter(lambda: file.read(_PIECE), b""))
        self._pieces = codecs.iterdecode(pieces, json.detect_encoding(start), "surrogatepass")
        self._text, self._at = "", 0
        self._line, self._counted = first_line, 0  # the number of the line that this position in the text is on

    def place(self) -> str:
        """The file and the line of what comes next."""
        self.peek()
        return f"{self._name}:{self._line_at(self._at)}"

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_on():
                return ""
        self._at = found.start()
        return found.group()

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not self._has_more_after(len(self._text) if error.msg.startswith("Unterminated") else error.pos):
                    raise self._malformed(error.msg.removesuffix(" at").removesuffix(" starting"), error.pos) from None
            except (ValueError, RecursionError):
                raise self._malformed("a number is too long, or the nesting too deep", self._at) from None
            else:
                if not self._has_more_after(end):
                    self._at = end
                    return value

    def items(self, brackets: str) -> Iterator[None]:
        """Stops before each item between these brackets, for the caller to take."""
        self._take(brackets[0])
        if self.peek() != brackets[1]:
            yield
            while self.peek() != brackets[1]:
                self._take(",")
                yield
        self._take(brackets[1])

    def keys(self) -> Iterator[str]:
        """Those of an object. The caller takes each one's value."""
        for _ in self.items("{}"):
            if self.peek() != '"':
                raise self._malformed("Expecting a key in double quotes", self._at)
            key = self.value()
            self._take(":")
            yield key

    def end(self) -> None:
        if self.peek():
            raise self._malformed("Extra data", self._at)

    def _take(self, mark: str) -> None:
        if self.peek() != mark:
            raise self._malformed(f"Expecting '{mark}'", self._at)
        self._at += 1

    def _has_more_after(self, position: int) -> bool:
        return position + _LONGEST_WORD > len(self._text) and self._read_on()

    def _read_on(self) -> bool:
        """Drops the text that has been taken, unless the file is at its end."""
        try:
            piece = next(self._pieces, "")
        except UnicodeDecodeError as error:
            line = self._line_at(len(self._text)) + error.object.count(b"\n", 0, error.start)
            raise UsageError(
                f"{self._name}:{line}: not valid {error.encoding.upper()} text; save it as UTF-8"
            ) from None
        if piece:
            self._line_at(self._at)
            self._text, self._at, self._counted = self._text[self._at :] + piece, 0, 0
        return bool(piece)

    def _line_at(self, position: int) -> int:
        self._line += self._text.count("\n", self._counted, position)
        self._counted = max(self._counted, position)
        return self._line

    def _malformed(self, cause: str, position: int) -> UsageError:
        cause = cause if position < len(self._text) else "the file ends too soon"
        return UsageError(f"{self._name}:{self._line_at(position)}: not valid JSON: {cause}")
