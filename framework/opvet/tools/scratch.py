"""A table on disk, for the tools that must remember something of each of millions of results."""

import contextlib
import sqlite3
from collections.abc import Iterator

from opvet.core.errors import UsageError

_CACHE_KB = 64_000


@contextlib.contextmanager
def scratch_database(table: str) -> Iterator[sqlite3.Connection]:
    """SQLite keeps one that has no name in memory while it is small, and deletes it however the process ends."""
    try:
        with contextlib.closing(sqlite3.connect("")) as database:
            database.executescript(f"PRAGMA cache_size = -{_CACHE_KB}; CREATE TABLE {table}")
            yield database
    except sqlite3.OperationalError as error:
        raise UsageError(f"cannot write a temporary file: {error}; TMPDIR chooses the folder") from None


def as_key(text: str) -> bytes:
    """SQLite's own text cannot hold a file name that is not UTF-8."""
    return text.encode(errors="surrogatepass")
