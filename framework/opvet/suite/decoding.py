"""Reads the text of files in outside formats."""

from pathlib import Path

from opvet.cases import limits
from opvet.core.errors import Mistake, SuiteError


def read_text(path: Path) -> str:
    """With every line ending as a newline. Bytes that are not UTF-8 do no harm in comments and names."""
    if path.stat().st_size > limits.FILE_BYTES:
        raise SuiteError([Mistake(str(path), f"is over the limit of {limits.FILE_BYTES >> 20} MiB")])
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(limits.FILE_BYTES)


def first_text(path: Path, characters: int = 1 << 16) -> str:
    """Enough to tell a file's format by; nothing if it is not a readable file."""
    if not path.is_file():
        return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(characters)
