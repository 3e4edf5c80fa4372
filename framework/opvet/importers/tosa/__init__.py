"""TOSA's conformance tests, of versions 0.30 to 1.0: one folder each."""

from collections.abc import Iterator
from pathlib import Path

from opvet.core.importer import Entry, Importer, Reading

_SIGNS = ("input-0.json", "Conformance-result-0.json")


def _read(reading: Reading) -> Iterator[Entry]:
    from opvet.importers.tosa.reader import read

    return read(reading)


def _recognises(path: Path) -> bool:
    """A test's folder, or one of its JSON files, which stands for the folder."""
    folder = path.parent if path.suffix == ".json" else path
    has_graph = (folder / "desc.json").is_file() and (folder / "test.json").is_file()
    return has_graph or any((folder / name).is_file() for name in _SIGNS)


IMPORTERS = [Importer("tosa", _read, _recognises)]
