"""Writing reports so that no earlier one is damaged, whatever happens to the run."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from opvet.core.errors import UsageError


def check_writable(path: Path) -> None:
    """Fails before the run rather than after it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"cannot write {path}: permission denied")


def is_special(path: Path) -> bool:
    """A pipe or a device, such as /dev/stdout, which can only be written to directly."""
    return path.exists() and (
        not path.is_file() or (path.parts[:2] in (("/", "dev"), ("/", "proc")) and "shm" not in path.parts)
    )


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[str]]:
    """A file that takes the place of `path` only once it is whole."""
    target = path if is_special(path) else path.resolve()
    draft = target if is_special(path) else target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            yield file
        if draft != target:
            draft.replace(target)
    finally:
        if draft != target:
            draft.unlink(missing_ok=True)
