"""Gathering a suite's mistakes, each with the path to its key, and wording them."""

import reprlib
from collections.abc import Callable
from typing import Any, TypeVar

from opvet.core.errors import InvalidCase, KeyPath, suggest

T = TypeVar("T")

# Variables defined through each other can hold a value far too large to print.
_SHORT = reprlib.Repr()
_SHORT.maxlevel, _SHORT.maxstring, _SHORT.maxlist = 3, 60, 12


class Invalid(Exception):
    """Several mistakes at once. `sound_part` is what could be read in spite of them."""

    def __init__(self, errors: list[InvalidCase], sound_part: Any = None) -> None:
        self.errors = errors
        self.sound_part = sound_part

    def __str__(self) -> str:
        return "; ".join(map(str, self.errors))

    @classmethod
    def of(cls, error: "InvalidCase | Invalid", *prefix: str | int) -> "Invalid":
        errors = error.errors if isinstance(error, Invalid) else [error]
        return cls([InvalidCase(str(each), *prefix, *each.path) for each in errors])


def at(parse: Callable[..., T], path: KeyPath, *arguments: Any) -> T:
    """Calls `parse`, and places its mistakes under `path`."""
    try:
        return parse(*arguments)
    except (InvalidCase, Invalid) as error:
        raise Invalid.of(error, *path) from None


def unknown_key(key: str, known: list[str], what: str = "key") -> str:
    if ":" in key:
        return f"unknown {what} '{key}'; put a space after the colon"
    if key.endswith(")"):
        return f"unknown {what} '{key}'; inside {{...}} write a shape as [2, 3], not (2, 3)"
    return f"unknown {what} '{key}'{suggest(key, known)}"


def brief(value: Any) -> str:
    text = "nothing" if value is None else str(value).lower() if isinstance(value, bool) else _SHORT.repr(value)
    return text if len(text) < 60 else f"{text[:57]}..."
