"""What `shrink` and `explore` share: both search for a time on one backend, and write to a folder."""

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from opvet.core.errors import UsageError

OneBackend = Annotated[str | None, typer.Option("--backend", "-b", metavar="NAME[:key=value,...]", help="The backend.")]
OutputFolder = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")]
HANG_SECONDS = 10
_LOG_SECONDS = 5


def checked_seconds(seconds: float) -> float:
    if not seconds > 0:
        raise UsageError("--seconds must be above 0")
    return seconds


def check_folder(folder: Path) -> None:
    """Fails before the search rather than after it."""
    import tempfile

    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}") from None


def say(text: str) -> None:
    from opvet.report.escaping import printable

    print(printable(text), flush=True)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yields the function that shows a line of progress: in place on a terminal, and now and then in a log."""
    from rich.text import Text

    from opvet.report.escaping import printable
    from opvet.report.terminal import new_console

    console, last = new_console(stderr=True), time.monotonic()

    def log(text: str) -> None:
        nonlocal last
        if time.monotonic() - last > _LOG_SECONDS:
            last = time.monotonic()
            console.print(printable(text), soft_wrap=True)

    if not console.is_terminal:
        yield log
        return
    with console.status("") as status:
        yield lambda text: status.update(Text(printable(text), no_wrap=True, overflow="ellipsis"))
