"""oneDNN's benchdnn: shape lists, batch files, bare descriptors, commands and logs."""

import re
from collections.abc import Iterator
from pathlib import Path

from opvet.core.importer import Entry, Importer, Reading
from opvet.importers.benchdnn.descriptors import DRIVER_NAMES, LOOKS_LIKE_DESCRIPTOR
from opvet.importers.benchdnn.pasted import is_pasted
from opvet.importers.benchdnn.script import begins_entry, words_of
from opvet.suite.decoding import first_text

_LOG_SUFFIXES = ("", ".txt", ".log", ".out", ".err", ".csv", ".sh", ".bat", ".cmd")


def _read(reading: Reading) -> Iterator[Entry]:
    from opvet.importers.benchdnn.reader import read

    return read(reading)


def _recognises(path: Path) -> bool:
    """Its files have no suffix of their own, so they are known by benchdnn's names or by most of their lines."""
    is_so_named = re.match(r"(shapes|set|option_set|harness|test)_", path.name) or (
        path.absolute().parent.name in DRIVER_NAMES and path.name.islower()
    )
    if is_so_named and not path.suffix and path.is_file():
        return True
    if path.suffix.lower() in _LOG_SUFFIXES and any(map(is_pasted, first_text(path, 1 << 20).split("\n"))):
        return True
    lines = [words for line in first_text(path, 1 << 14).split("\n") if (words := words_of(line))]
    entries = sum(begins_entry(words) and not words[0].isdecimal() for words in lines)
    return 0 < len(lines) <= 2 * entries + 2 and entries > 0


def _is_problem(target: str) -> bool:
    """A command or a descriptor. The latter's name may hold anything, but what precedes it is no path."""
    if is_pasted(target) or re.match(r"--[a-z]\S*\s", target):
        return True
    return bool(LOOKS_LIKE_DESCRIPTOR.match(target)) and not re.search(r"[/\\]|\.[a-z]", target.partition("n")[0])


IMPORTERS = [
    Importer("benchdnn", _read, _recognises, knows_name=_is_problem, operations=DRIVER_NAMES, options=("driver",))
]
