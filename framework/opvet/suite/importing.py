"""Finds the importer for a file of another format, and gathers its entries into tests."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from opvet.cases import limits
from opvet.cases.mistakes import brief, unknown_key
from opvet.core.errors import InvalidCase, Mistake, SuiteError, require, suggest
from opvet.core.importer import Importer, Reading
from opvet.core.job import Job, Nodes
from opvet.core.operator import Operator
from opvet.suite.recognition import SUFFIXES
from opvet.suite.sweeps import id_text

Place = tuple[str, int]  # a file and a line


class Outside(NamedTuple):
    """One thing for one importer to read."""

    importer: Importer
    reading: Reading


class Gathered(NamedTuple):
    keys: dict[str, Any]  # as YAML would hold them, with a `suite` and a `name` that no other has
    places: list[Place]  # one for each row, or one in all
    nodes: Nodes | None = None
    job: Job | None = None


@dataclass
class Importing:
    """A run's importers and what its command line tells them. It collects what they have to say."""

    importers: Mapping[str, Importer]
    ops: tuple[str, ...]
    dims: Mapping[str, int]
    operators: Mapping[str, Operator]
    inputs: Path | None = None
    notices: list[str] = field(default_factory=list)
    operations: set[str] = field(default_factory=set)  # the words for `--op` of the importers that were used
    files_read: set[str | Path] = field(default_factory=set)

    def find(self, target: str) -> list[Outside]:
        """What a target on the command line holds. Later importers come first, so a plugin's beat the built-in."""
        importers = list(self.importers.values())[::-1]
        reading = Reading(target, self.ops, self.dims, operators=self.operators, inputs=self.inputs)
        found = list(self._within(reading, importers))
        if not found and os.path.isfile(target):
            return [Outside(each, reading) for each in importers if set(self.ops) & set(each.operations)][:1]
        return found

    def find_from(self, written: Any, op: str | None, folder: Path) -> list[Outside]:
        """What a test's `from:` holds."""
        require(isinstance(written, dict), f"from is a mapping such as {{benchdnn: FILE}}, not {brief(written)}")
        names = [key for key in written if key in self.importers]
        require(names, f"from needs a format{suggest(next(iter(written), ''), self.importers)}")
        importer, options = self.importers[names[0]], dict(written)
        given, op, dims = options.pop(importer.name), options.pop("op", op), options.pop("dims", {})
        for key in options.keys() - set(importer.options):
            raise InvalidCase(unknown_key(key, ["op", "dims", *importer.options]), key)
        require(isinstance(given, str), f"{importer.name} takes a path, not {brief(given)}", importer.name)
        require(op is None or isinstance(op, str), f"op is a name, not {brief(op)}", "op")
        are_sizes = isinstance(dims, dict) and all(type(size) is int and size >= 0 for size in dims.values())
        require(are_sizes, f"dims is a mapping such as {{batch: 8}}, not {brief(dims)}", "dims")

        path = folder / given
        reading = Reading(str(path), (op.lower(),) if op else (), {**dims, **self.dims}, options, self.operators)
        if os.path.isfile(path):
            return [Outside(importer, reading)]
        if os.path.isdir(path):
            found = list(self._within(reading, [importer]))
            require(found, f"{path} holds no {importer.name} files", importer.name)
            return found
        require(importer.knows_name(given), f"there is no file or folder {path}", importer.name)
        return [Outside(importer, replace(reading, target=given))]

    def notice_unread(self, folder: str) -> None:
        """Of the outside files in a folder of suites that no suite has named."""
        found = (each.reading.path for each in replace(self, notices=[]).find(folder))
        read = {Path(path).resolve() for path in self.files_read}
        if unread := [str(path) for path in found if path.suffix not in SUFFIXES and path.resolve() not in read]:
            self.notices.append(f"{folder}: passed over, as its suites do not name them in `from:`: {_some(unread)}")

    def _within(self, reading: Reading, importers: list[Importer]) -> Iterator[Outside]:
        if not os.path.exists(reading.target):
            yield from [Outside(each, reading) for each in importers if each.knows_name(reading.target)][:1]
            return
        pending, seen, others = [(reading.path, 0)], set(), []
        while pending:
            path, depth = pending.pop()
            if importer := next((each for each in importers if each.recognises(path)), None):
                yield Outside(importer, replace(reading, target=str(path), in_tree=depth > 1))
            elif path.is_dir() and path.resolve() not in seen:
                seen.add(path.resolve())
                pending += [(each, depth + 1) for each in sorted(path.iterdir(), reverse=True) if each.name[0] != "."]
            elif depth and path.is_file():
                others.append(str(path.relative_to(reading.path)))
        if others:
            self.notices.append(f"{reading.target}: passed over, as in no known format: {_some(others)}")

    def gather(self, outside: Outside) -> list[Gathered]:
        """Raises SuiteError with every mistake in what is read."""
        importer, reading = outside.importer, replace(outside.reading, notices=self.notices, mistakes=[])
        path = Path(os.path.abspath(reading.target))
        suite = path.name if os.path.isdir(path) else path.stem if os.path.exists(path) else importer.name
        self.files_read.add(path)
        self.operations.update(importer.operations)
        tests: dict[tuple[str, str], Gathered] = {}
        repeats: dict[tuple[str, str], int] = {}
        try:
            for count, entry in enumerate(importer.read(reading)):
                require(count < limits.IMPORTED_ENTRIES, f"it gives over {limits.IMPORTED_ENTRIES:,} entries")
                test = _test_for({"suite": suite, **entry.test}, entry.row is not None, tests, repeats)
                if entry.nodes or entry.job:
                    test = tests[test.keys["suite"], test.keys["name"]] = test._replace(
                        nodes=entry.nodes, job=entry.job
                    )
                self.files_read.add(entry.file)
                test.places.append((str(entry.file), entry.line))
                if entry.row is not None:
                    test.keys["shapes"].append(dict(entry.row))
        except InvalidCase as error:
            reading.mistakes.append(Mistake(reading.target, str(error)))
        except OSError as error:
            reading.mistakes.append(Mistake(str(error.filename or reading.target), f"cannot be read: {error.strerror}"))
        except SuiteError as error:
            reading.mistakes += error.mistakes
        if reading.mistakes:
            raise SuiteError(reading.mistakes)
        return list(tests.values())


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if names[5:] else "")


def _test_for(
    keys: dict[str, Any], has_row: bool, tests: dict[tuple[str, str], Gathered], repeats: dict[tuple[str, str], int]
) -> Gathered:
    """The test that an entry joins, or else a new one, with a suffix if its name is taken."""
    suite, name = id_text(keys.pop("suite")), id_text(keys.pop("name", None) or keys.get("op", "test"))
    count = 1 if has_row else repeats.get((suite, name), 1)
    while test := tests.get((suite, unique := name if count == 1 else f"{name}-{count}")):
        as_joined = {**keys, "suite": suite, "name": unique, "shapes": test.keys.get("shapes")}
        if has_row and _is_equal(as_joined, test.keys):
            return test
        count += 1
    repeats[suite, name] = count
    tests[suite, unique] = Gathered({"suite": suite, "name": unique, **keys, **({"shapes": []} if has_row else {})}, [])
    return tests[suite, unique]


def _is_equal(keys: dict[str, Any], others: dict[str, Any]) -> bool:
    try:
        return keys == others
    except ValueError:  # they hold different arrays
        return False
