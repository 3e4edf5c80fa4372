"""TOSA's conformance tests, of versions 0.30 to 1.0: one folder each."""

from collections.abc import Iterator
from pathlib import Path

from opvet.core.importer import Entry, Importer, Reading
from opvet.suite.decoding import first_text

_MARKS = {"desc.json": '"tosa_file"', "test.json": '"blocks"'}
_TENSORS = ("input-0.json", "input-0.npy", "Conformance-result-0.json")


def _read(reading: Reading) -> Iterator[Entry]:
    from opvet.importers.tosa.reader import read

    return read(reading)


def _recognises(path: Path) -> bool:
    """A test's folder, or one of its JSON files, which stands for the folder."""
    folder = path.parent if path.suffix == ".json" else path
    marked = any(mark in first_text(folder / name, 1 << 12) for name, mark in _MARKS.items())
    return marked or any((folder / name).is_file() for name in _TENSORS)


IMPORTERS = [Importer("tosa", _read, _recognises)]
