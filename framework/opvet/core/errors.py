"""The exceptions that cross layers."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

KeyPath = tuple[str | int, ...]


class Unsupported(Exception):
    """Raised by a backend that has no kernel for a case."""


class Fault(Exception):
    """Raised by a backend that has itself caught its kernel doing wrong, such as writing out of bounds."""

    def __init__(self, message: str, tag: str = "fault") -> None:
        super().__init__(message)
        self.tag = tag


class Crash(Exception):
    """Raised by a backend whose own program has died. `output` is the last that it printed."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class OutOfMemory(MemoryError):
    """Raised by a backend whose device is out of memory. The case is then tried again with no other running."""


class Inconclusive(AssertionError):
    """The check cannot tell: a plainly wrong answer would pass too."""


class Unusable(Exception):
    """Raised by a backend's `__init__` when it cannot work on this machine or with these options."""


class BrokenStart(Unusable):
    """The backend raised or died while starting, as opposed to saying that it is not usable."""


class UsageError(Exception):
    """The request itself is wrong, so nothing can run."""


class InvalidCase(ValueError):
    """A case breaks its operator's rules. `path` leads from the test to the key at fault."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path: KeyPath = path


class Mistake(NamedTuple):
    location: str
    message: str
    text: str = ""

    def __str__(self) -> str:
        return f"{self.location}: {self.message}" + (f"\n    {self.text}" if self.text else "")


class SuiteError(UsageError):
    """Everything that is wrong with the files of a run."""

    def __init__(self, mistakes: Iterable[Mistake]) -> None:
        self.mistakes = list(dict.fromkeys(mistakes))
        super().__init__(self.mistakes)

    def __str__(self) -> str:
        return "\n".join(map(str, self.mistakes))


def require(condition: object, message: str, *path: str | int) -> None:
    if not condition:
        raise InvalidCase(message, *path)


def suggest(word: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or else a short list."""
    by_lower_case = {name.lower(): name for name in known}
    if close := get_close_matches(str(word).lower(), by_lower_case, n=1):
        return f"; did you mean '{by_lower_case[close[0]]}'?"
    if 0 < len(by_lower_case) <= 20:
        return f"; choose from {', '.join(by_lower_case.values())}"
    return ""
