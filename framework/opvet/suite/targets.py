"""Finds the tests that a command line's targets name."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from opvet.core.errors import Mistake, SuiteError, UsageError, suggest
from opvet.suite.document import read_document
from opvet.suite.outside import Importing
from opvet.suite.reader import BUILTIN_FOLDER, SuiteReader, Test, suite_name
from opvet.suite.recognition import SUFFIXES, looks_like_suite
from opvet.suite.sweeps import id_text


def builtin_suites() -> dict[str, Path]:
    """Each is a file, or a folder of files, but `shapes` holds shape sets and `known` known failures."""
    return {path.stem: path for path in sorted(BUILTIN_FOLDER.iterdir()) if path.name not in ("shapes", "known")}


def read_targets(targets: Sequence[str], importing: Importing) -> tuple[list[Test], list[Mistake]]:
    reader = SuiteReader(importing)
    tests: list[Test] = []
    seen: set[Path] = set()

    def is_new(path: str | Path) -> bool:
        known = len(seen)
        seen.add(Path(os.path.realpath(path)))
        return len(seen) > known

    for target in targets:
        if not target:
            raise UsageError("a target is empty")
        files = _files(target)
        # A folder of suites may also hold the files that they name in `from:`, which are not run twice.
        found = [] if _has_suite(files) else reader.importing.find(target)
        if not found and not files:
            reader.mistakes.append(_nothing_at(target))
        for path, typed, is_named in () if found else files:
            tests += _read(reader, path, typed, is_named) if is_new(path) else ()
        if files and not found and os.path.isdir(target) and target not in builtin_suites():
            reader.importing.notice_unread(target)
        for outside in found:
            try:
                if is_new(outside.reading.target):
                    tests += reader.outside_tests(outside, reader.importing.gather(outside))
            except SuiteError as error:
                reader.mistakes += error.mistakes
    return tests, reader.mistakes + list(_clashes(tests))


def _has_suite(files: list[tuple[Path, str, bool]]) -> bool:
    return any(path.suffix.lower() in SUFFIXES and (is_named or looks_like_suite(path)) for path, _, is_named in files)


def _read(reader: SuiteReader, path: Path, typed: str, is_named: bool) -> list[Test]:
    if not is_named and not looks_like_suite(path):
        reader.importing.notices.append(f"{path} is not a suite, and is passed over")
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


def _files(target: str) -> list[tuple[Path, str, bool]]:
    """Each file, the target that reruns it, and whether it was asked for by name."""
    builtin = builtin_suites().get(target)
    # A folder that happens to share a built-in suite's name is reached as ./name.
    path = builtin if builtin is not None and not os.path.isfile(target) else Path(target)
    if os.path.isdir(path):
        files = sorted(
            file
            for file in path.rglob("*")
            if file.suffix.lower() in SUFFIXES
            and not any(part.startswith(".") for part in file.relative_to(path).parts)
        )
        return [(file, target if path == builtin else str(file), False) for file in files]
    return [(path, target, True)] if os.path.exists(path) else []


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
