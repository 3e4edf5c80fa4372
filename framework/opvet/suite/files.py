"""Writing files so that no earlier one is damaged, whatever happens to the run."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TextIO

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
def replacing(path: Path) -> Iterator[TextIO]:
    """A file that takes the place of `path` only once it is whole. An OSError names `path`."""
    target = path if is_special(path) else path.resolve()
    draft = target if is_special(path) else target.with_name(f".{target.name[:100]}.{os.getpid()}.tmp")
    # Appending, because /dev/stdout may lead to a log that already holds something.
    mode: Literal["a", "w"] = "a" if draft == target else "w"
    try:
        with draft.open(mode, encoding="utf-8", errors="backslashreplace", newline="") as file:
            yield file
            if draft != target:
                file.flush()
                os.fsync(file.fileno())
        if draft != target:
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if draft != target:
            with contextlib.suppress(OSError):
                draft.unlink()


def write_whole(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.buffer.write(content)


def write_keeping(path: Path, content: bytes) -> Path | None:
    """As `write_whole`, but a different file of that name is first moved aside. Returns where to."""
    if path.is_file() and path.read_bytes() == content:
        return None
    if not os.path.lexists(path):
        write_whole(path, content)
        return None
    spares = (path.with_name(f"{path.name}.old{count or ''}") for count in itertools.count())
    spare = path.rename(next(each for each in spares if not os.path.lexists(each)))
    try:
        write_whole(path, content)
    except OSError:
        spare.rename(path)
        raise
    return spare
