"""Finds the tests that a command line's targets name."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from opvet.core.errors import Mistake, SuiteError, UsageError, suggest
from opvet.suite.document import read_document
from opvet.suite.importing import Importing, Outside
from opvet.suite.reader import BUILTIN_FOLDER, SuiteReader, Test, suite_name
from opvet.suite.recognition import SUFFIXES, is_binary, looks_like_suite
from opvet.suite.sweeps import id_text


def builtin_suites() -> dict[str, Path]:
    """Each is a file, or a folder of files, but `shapes` holds shape sets and `known` known failures."""
    return {path.stem: path for path in sorted(BUILTIN_FOLDER.iterdir()) if path.name not in ("shapes", "known")}


def read_targets(
    targets: Sequence[str], importing: Importing
) -> tuple[list[Test], list[Mistake], dict[str, list[Test]]]:
    """The tests, what is wrong with them, and those of each target."""
    reader = SuiteReader(importing)
    by_path: dict[str, list[Test]] = {}  # a file that is named twice is read once
    by_target: dict[str, list[Test]] = {}
    for target in targets:
        if not target:
            raise UsageError("a target is empty")
        builtin = _builtin(target, importing)
        files = _files(builtin or Path(target), target if builtin else None, reader.mistakes)
        # A folder of suites may also hold the files that they name in `from:`, which are not run twice.
        found = [] if _has_suite(files) else importing.find(target)
        if not found and not files:
            reader.mistakes.append(_nothing_at(target))
        readings = [(each.reading.target, partial(_read_outside, reader, each)) for each in found]
        for path, read in readings or [(str(file[0]), partial(_read, reader, *file)) for file in files]:
            if (real := os.path.realpath(path)) not in by_path:
                by_path[real] = read()
            by_target.setdefault(target, []).extend(by_path[real])
        if files and not found and not builtin and os.path.isdir(target):
            importing.notice_unread(target)
    tests = [test for own in by_path.values() for test in own]
    return tests, reader.mistakes + list(_clashes(tests)), by_target


def _builtin(target: str, importing: Importing) -> Path | None:
    """The built-in suite that a target names. Raises UsageError if a name also has something to run at its path."""
    builtin = builtin_suites().get(target.removeprefix("opvet:"))
    if not os.path.exists(target) or (builtin is not None and builtin.samefile(target)):
        return builtin
    if builtin is None:
        for name in (each.name for each in importing.importers.values() if each.knows_name(target)):
            importing.notices.append(f"{target} is taken as a path, though it could be a name that {name} reads")
        return None
    is_runnable = any(looks_like_suite(file) for file, _, _ in _files(Path(target), None, []))
    if is_runnable or replace(importing, notices=[]).find(target):
        kind = "folder" if os.path.isdir(target) else "file"
        choices = f"write .{os.sep}{target} for the {kind}, or opvet:{target} for the suite"
        raise UsageError(f"{target} is both a {kind} here and a built-in suite; {choices}")
    return builtin


def _read_outside(reader: SuiteReader, outside: Outside) -> list[Test]:
    try:
        return reader.outside_tests(outside, reader.importing.gather(outside))
    except SuiteError as error:
        reader.mistakes += error.mistakes
        return []


def _has_suite(files: list[tuple[Path, str, bool]]) -> bool:
    return any(path.suffix.lower() in SUFFIXES and (is_named or looks_like_suite(path)) for path, _, is_named in files)


def _read(reader: SuiteReader, path: Path, typed: str, is_named: bool) -> list[Test]:
    if not is_named and not looks_like_suite(path):
        reader.importing.notices.append(f"{path} is not a suite, and is passed over")
        return []
    if path.suffix.lower() not in SUFFIXES and path.is_file() and (is_binary(path) or not looks_like_suite(path)):
        kind, formats = (
            "a binary file" if is_binary(path) else "not a suite, and is",
            ", ".join(reader.importing.importers),
        )
        reader.mistakes.append(Mistake(str(path), f"is {kind} in no format that opvet reads ({formats})"))
        return []
    try:
        document, known = read_document(path), len(reader.mistakes)
        tests = reader.tests(document, typed, suite_name(path))
        if (is_named or path.stem.endswith(".opvet")) and not tests and len(reader.mistakes) == known:
            reader.mistakes.append(document.mistake((), "the file has no `tests`"))
        return tests
    except SuiteError as error:
        reader.mistakes += error.mistakes
        return []


def _files(path: Path, name: str | None, mistakes: list[Mistake]) -> list[tuple[Path, str, bool]]:
    """Each file, the target that reruns it, and whether it was asked for by name. A built-in suite has a `name`."""
    if not os.path.isdir(path):
        return [(path, name or _as_target(path), True)] if os.path.exists(path) else []

    def unreadable(error: OSError) -> None:
        mistakes.append(Mistake(error.filename, f"cannot be read: {error.strerror}"))

    files, seen = [], set()
    for folder, subfolders, names in os.walk(path, onerror=unreadable, followlinks=True):
        is_new = (real := os.path.realpath(folder)) not in seen  # links may lead in a circle
        seen.add(real)
        subfolders[:] = sorted(each for each in subfolders if is_new and each[0] != ".")
        files += [Path(folder, each) for each in names if is_new and each[0] != "." and each.lower().endswith(SUFFIXES)]
    return [(file, name or _as_target(file), False) for file in sorted(files)]


def _as_target(path: Path) -> str:
    """So that a rerun command takes it for no built-in suite and no option."""
    return os.path.join(".", path) if str(path) in builtin_suites() or str(path).startswith("-") else str(path)


def _nothing_at(target: str) -> Mistake:
    if os.path.isdir(target):
        return Mistake(target, "the folder holds no suites, and no files in a format that opvet imports")
    parent = Path(target).parent
    nearby = [str(file) for file in parent.glob("*.y*ml")] if os.path.isdir(parent) else []
    return Mistake(target, f"no such file, folder or built-in suite{suggest(target, [*builtin_suites(), *nearby])}")


def _clashes(tests: list[Test]) -> Iterator[Mistake]:
    """Results and known failures are kept by id, so two files may not yield the same ones."""
    first: dict[tuple[str, str], Test] = {}
    for test in tests:
        other = first.setdefault((test.origin.suite, id_text(test.origin.test)), test)
        if other.document is not test.document:
            remedy = "give this file its own `suite:`" if test.path else "name each in a suite with `from:`"
            message = f"{other.origin.location} has the same suite and test name; {remedy}"
            yield test.document.mistake(test.path, message)
