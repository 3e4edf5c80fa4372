"""Finds the tests that a command line's targets name."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from opvet.core.errors import Mistake, SuiteError, suggest
from opvet.suite.document import Document, read_document
from opvet.suite.files import BUILTIN_FOLDER, SuiteReader, Test, suite_name

SUFFIXES = (".yaml", ".yml")


def builtin_suites() -> dict[str, Path]:
    """Each is a file, or a folder of files, among which `shapes` holds only shape sets."""
    return {path.stem: path for path in sorted(BUILTIN_FOLDER.iterdir()) if path.name != "shapes"}


def read_targets(targets: Sequence[str]) -> tuple[list[Test], list[Mistake]]:
    reader, tests = SuiteReader(), []
    seen: set[Path] = set()
    for target in targets:
        try:
            for path, typed, is_named in _files(target):
                if path.resolve() not in seen:
                    seen.add(path.resolve())
                    tests += _read(reader, path, typed, is_named)
        except SuiteError as error:
            reader.mistakes += error.mistakes
    return tests, reader.mistakes + list(_clashes(tests))


def _read(reader: SuiteReader, path: Path, typed: str, is_named: bool) -> list[Test]:
    try:
        document = read_document(path)
        if not is_named and _is_something_else(path, document):
            return []
        known = len(reader.mistakes)
        tests = reader.tests(document, typed, suite_name(path))
        if is_named and not tests and len(reader.mistakes) == known:
            reader.mistakes.append(document.mistake((), "the file has no `tests`"))
        return tests
    except SuiteError as error:
        reader.mistakes += error.mistakes
        return []


def _is_something_else(path: Path, document: Document) -> bool:
    """A folder may hold other YAML files. One with any key of a suite is taken for a suite."""
    keys = document.data if isinstance(document.data, dict) else {}
    looks_like_suite = {"suite", "tests", "test", "shape_sets"} & {key.lower() for key in keys}
    return not looks_like_suite and not path.stem.endswith(".opvet")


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
        if not files:
            raise SuiteError([Mistake(target, "the folder holds no suites")])
        return [(file, target if path == builtin else str(file), False) for file in files]
    if not os.path.exists(path):
        nearby = [str(file) for file in path.parent.glob("*.y*ml")] if os.path.isdir(path.parent) else []
        raise SuiteError(
            [
                Mistake(
                    target,
                    f"no such file, folder or built-in suite{suggest(target, [*builtin_suites(), *nearby])}",
                )
            ]
        )
    return [(path, target, True)]


def _clashes(tests: list[Test]) -> Iterator[Mistake]:
    """Results and known failures are kept by id, so two files may not yield the same ones."""
    first: dict[tuple[str, str], Test] = {}
    for test in tests:
        other = first.setdefault((test.origin.suite, test.origin.test), test)
        if other.document is not test.document:
            message = f"{other.origin.location} has the same suite and test name; give this file its own `suite:`"
            yield test.document.mistake(test.path, message)
