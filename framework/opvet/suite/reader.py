"""Reads a suite file and the files that it includes into tests that are ready to expand."""

import contextlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from opvet.cases import limits
from opvet.cases.mistakes import Invalid, brief
from opvet.core.errors import InvalidCase, KeyPath, Mistake, SuiteError, require, suggest
from opvet.core.job import Job, Origin
from opvet.suite.document import Document, read_document
from opvet.suite.importing import Gathered, Importing, Outside, Place
from opvet.suite.keys import FORMAT, Strict, SuiteSpec, TestSpec
from opvet.suite.schema import validated
from opvet.suite.sweeps import (
    Choice,
    PairwiseSweep,
    Sweep,
    axis,
    check_distinct,
    dtype_axis,
    id_text,
    names_in,
    row_axes,
)

Spec = TypeVar("Spec", bound=Strict)
Rows = list[list[Sequence[Choice]]]

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the suites inside the package; an editable install leaves them in the repository.
BUILTIN_FOLDER = (
    _PACKAGE / "builtin_suites" if (_PACKAGE / "builtin_suites").is_dir() else _PACKAGE.parents[1] / "suites"
)


class Test(NamedTuple):
    keys: dict[str, Any]  # with the suite's defaults merged in
    sweep: Sweep
    origin: Origin
    document: Document
    path: KeyPath  # to the test within its document
    is_optional: bool = False  # as its suite says
    # Only for a test from an outside file:
    places: Sequence[Place] = ()  # where each row was written there
    own_keys: Collection[str] = ()  # those that a suite adds to it
    label: str = ""  # tells it from the others that one `from:` gives
    ops: Collection[str] | None = None  # the operators to keep, in place of the run's; empty keeps all
    job: Job | None = None  # its one case, if the importer has built that

    def origin_of(self, row: int) -> Origin:
        return Origin(*self.origin[:3], *self.places[min(row, len(self.places) - 1)], self.origin.nodes)

    @property
    def written_keys(self) -> Collection[str]:
        """Those that the test itself has, rather than the defaults."""
        return self.document.data["tests"][self.path[1]] if self.path else ()

    def mistakes(self, error: InvalidCase | Invalid, label: str = "", row: int = 0) -> list[Mistake]:
        suffix = f" (in {self.origin.test}[{label}])" if label else ""
        return [
            Mistake(self.origin_of(row).location, f"{each}{suffix}")
            if self.places and not (each.path and each.path[0] in self.own_keys)
            else self.document.mistake(self._place(each.path), f"{each}{suffix}")
            for each in Invalid.of(error).errors
        ]

    def _place(self, path: KeyPath) -> KeyPath:
        """Where a key was written: in the test, or else in the defaults."""
        if path[:1] == ("defaults",):
            return path
        if self.path and path:
            own = self.document.data["tests"][self.path[1]]
            defaults = self.document.data.get("defaults")
            depth = 2 if path[0] in _MERGED_BY_KEY and len(path) > 1 else 1
            if not _has(own, path[:depth]) and _has(defaults, path[:depth]):
                return ("defaults", *path)
        return (*self.path, *path)


_MERGED_BY_KEY = ("attrs", "matrix", "inputs", "outputs")
_KEYS_FROM_OUTSIDE = ("inputs", "attrs", "outputs", "expect", "shapes", "steps")


def _has(value: Any, path: KeyPath) -> bool:
    return not path or (isinstance(value, dict) and path[0] in value and _has(value[path[0]], path[1:]))


def suite_name(path: Path) -> str:
    return path.stem.removesuffix(".opvet")


class SuiteReader:
    """Collects every mistake in `mistakes`, and goes on with whatever is still sound."""

    def __init__(self, importing: Importing) -> None:
        self.importing = importing
        self.mistakes: list[Mistake] = []
        self._included: dict[Path, dict[str, Rows]] = {}

    def tests(self, document: Document, target: str, name: str) -> list[Test]:
        spec = self._suite(document)
        shape_sets = self._shape_sets(document, spec, (Path(document.name).resolve(),))
        defaults, _ = self._lenient(TestSpec, document, spec.defaults or {}, "defaults")
        tests: list[Test] = []
        index_by_name: dict[tuple[str, str], int] = {}
        for index, written in enumerate(spec.tests or ()):
            path = ("tests", index)
            own, is_sound = self._lenient(TestSpec, document, written, *path)
            keys = _merged(defaults, own)
            line = document.line_of(path)
            test_name = keys.pop("name", None) or str(keys.get("op", "test")).lstrip("$")
            suite = id_text(keys.pop("suite", None) or spec.suite or name)
            origin = Origin(target, suite, test_name, document.name, line)
            test = Test(keys, Sweep([], []), origin, document, path, spec.optional)
            try:
                first = index_by_name.setdefault((suite, id_text(test_name)), index)
                if first != index:
                    earlier = document.line_of(("tests", first))
                    message = f"the test on line {earlier} is named '{test_name}' too; give each its own name"
                    raise InvalidCase(message, "name")
                if "from_" in keys:
                    tests += self._tests_from(test, own)
                    continue
                test = test._replace(sweep=_sweep(keys, shape_sets))
            except (InvalidCase, Invalid) as error:
                self.mistakes += test.mistakes(error)
                continue
            # After a misspelt key, what it should have held would be reported as missing.
            if is_sound or ({"op", "inputs"} <= keys.keys() and not _misspelt(written, ("shapes", "matrix", "attrs"))):
                tests.append(test)
        return tests

    def outside_tests(self, outside: Outside, gathered: list[Gathered]) -> list[Test]:
        """Those of a target in an outside format."""
        importer, reading = outside
        document, tests = Document(reading.target, None), []
        for each in gathered:
            origin = Origin(reading.target, each.keys["suite"], each.keys["name"], *each.places[0], each.nodes)
            ops = set(reading.ops) - set(importer.operations)
            test = Test({}, Sweep([], []), origin, document, (), places=each.places, ops=ops, job=each.job)
            tests += self._imported(test, each.keys)
        return tests

    def _tests_from(self, test: Test, own: TestSpec) -> list[Test]:
        """Those of a `from:`, which all take this test's name and its other keys."""
        for key in own.model_fields_set & set(_KEYS_FROM_OUTSIDE):
            raise InvalidCase(f"`{key}` comes from the file that `from` names; remove one of them", key)
        added = {key: value for key, value in test.keys.items() if key not in ("from_", "op", *_KEYS_FROM_OUTSIDE)}
        try:
            found = self.importing.find_from(test.keys["from_"], own.op, test.document.folder)
        except InvalidCase as error:
            raise Invalid.of(error, "from") from None
        tests = []
        for outside in found:
            try:
                gathered = self.importing.gather(outside)
            except SuiteError as error:
                self.mistakes += error.mistakes
                continue
            wanted = set(outside.reading.ops) - set(outside.importer.operations)
            for keys, places, *_ in gathered:
                if not wanted or str(keys.get("op")).lower() in wanted:
                    label = f"{keys['suite']}-{keys['name']}" if len(found) > 1 else keys["name"]
                    tests += self._imported(test._replace(keys=added, places=places, own_keys=added, label=label), keys)
        if not tests:
            self.importing.notices.append(f"{test.origin.location}: `from` gives {test.origin.test} no cases")
        return tests

    def _imported(self, test: Test, written: dict[str, Any]) -> list[Test]:
        """`test.keys` beat those that the importer has `written`."""
        try:
            keys = _merged(TestSpec(), validated(TestSpec, written))
            del keys["suite"], keys["name"]
            if "dtype" in test.keys and isinstance(keys.get("shapes"), list):
                keys["shapes"] = [_without("dtype", row) for row in keys["shapes"]]
            if "data" in test.keys and isinstance(inputs := keys.get("inputs"), dict):
                keys["inputs"] = {name: _without("data", tensor) for name, tensor in inputs.items()}
            elif "data" in test.keys and isinstance(inputs, list):
                keys["inputs"] = [_without("data", tensor) for tensor in inputs]
            matrix = (keys.get("matrix") or {}) | (test.keys.get("matrix") or {})
            keys |= test.keys | {"matrix": matrix}
            return [test._replace(sweep=_sweep(keys, {}), keys=keys)]
        except (InvalidCase, Invalid) as error:
            self.mistakes += test.mistakes(error)
            return []

    def _suite(self, document: Document) -> SuiteSpec:
        self.mistakes += document.mistakes
        if document.data is None:
            self.mistakes.append(document.mistake((), "the file is empty; a suite needs `tests`"))
            return SuiteSpec()
        spec, _ = self._lenient(SuiteSpec, document, document.data)
        if spec.format != FORMAT:
            message = f"this is suite format {spec.format}, and this opvet reads format {FORMAT}; upgrade opvet"
            raise SuiteError([document.mistake(("format",), message)])
        return spec

    def _lenient(self, model: type[Spec], document: Document, written: Any, *path: str | int) -> tuple[Spec, bool]:
        """The keys that are sound, and whether all were."""
        try:
            return validated(model, written), True
        except Invalid as invalid:
            self.mistakes += [document.mistake((*path, *error.path), str(error)) for error in invalid.errors]
            wrong = {error.path[0] for error in invalid.errors if error.path}
        sound = {key: value for key, value in written.items() if key not in wrong} if isinstance(written, dict) else {}
        return validated(model, sound), False

    def _shape_sets(self, document: Document, spec: SuiteSpec, chain: tuple[Path, ...]) -> dict[str, Rows]:
        sets: dict[str, Rows] = {}
        sources: dict[str, str] = {}
        for index, name in enumerate(spec.include):
            try:
                path = _included(document, name, chain)
                if path.resolve() not in self._included:
                    included = read_document(path)
                    own = self._shape_sets(included, self._suite(included), (*chain, path.resolve()))
                    self._included[path.resolve()] = own
                for set_name, rows in self._included[path.resolve()].items():
                    message = f"'{name}' and '{sources.get(set_name)}' define the shape set '{set_name}' differently"
                    require(sets.setdefault(set_name, rows) == rows, message)
                    sources[set_name] = name
            except InvalidCase as error:
                self.mistakes.append(document.mistake(("include", index), str(error)))
            except SuiteError as error:
                self.mistakes += error.mistakes
        for name, written in (spec.shape_sets or {}).items():
            sets[name] = []
            try:
                sets[name] = _rows(written, sets, "shape_sets", name)
            except (InvalidCase, Invalid) as error:
                self.mistakes += [document.mistake(each.path, str(each)) for each in Invalid.of(error).errors]
        return sets


def _without(key: str, value: Any) -> Any:
    return {name: item for name, item in value.items() if name != key} if isinstance(value, dict) else value


def _misspelt(written: Any, keys: tuple[str, ...]) -> bool:
    extra = set(written) - set(TestSpec.model_fields) if isinstance(written, dict) else ()
    return any(suggest(key, TestSpec.model_fields).endswith(f"'{meant}'?") for key in extra for meant in keys)


def _included(document: Document, name: str, chain: tuple[Path, ...]) -> Path:
    path = BUILTIN_FOLDER / name.removeprefix("opvet:") if name.startswith("opvet:") else document.folder / name
    is_file = False
    with contextlib.suppress(OSError):
        is_file = path.is_file()
    require(is_file, f"cannot include '{name}': there is no file {path}")
    require(path.resolve() not in chain, f"'{name}' includes this file in turn, which makes a cycle")
    require(len(chain) < limits.NESTING, f"includes are nested more than {limits.NESTING} deep")
    return path


def _merged(defaults: TestSpec, own: TestSpec) -> dict[str, Any]:
    inherited = {key: getattr(defaults, key) for key in defaults.model_fields_set}
    keys: dict[str, Any] = {
        "defaults": {key: inherited.pop(key) for key in ("tolerance", "overrides") if key in inherited}
    }
    keys |= inherited
    for key in own.model_fields_set:
        value = getattr(own, key)
        if value is None:
            continue
        is_merged = key in _MERGED_BY_KEY and isinstance(value, dict) and isinstance(keys.get(key), dict)
        keys[key] = keys[key] | value if is_merged else value
    keys.pop("description", None)
    return keys


def _rows(written: Any, sets: dict[str, Rows], *path: str | int) -> Rows:
    """A set's name, a row, or a list of those."""
    entries = written if isinstance(written, list) else [written]
    require(entries, "there are no rows here", *path)
    rows: Rows = []
    errors = []
    for index, entry in enumerate(entries):
        place = (*path, index) if isinstance(written, list) else path
        try:
            if isinstance(entry, str):
                require(entry in sets, f"unknown shape set {brief(entry)}{suggest(entry, sets)}", *place)
                rows += sets[entry]
                require(len(rows) <= limits.ALIAS_EXPANSION, f"over {limits.ALIAS_EXPANSION:,} rows", *place)
            else:
                rows.append(row_axes(entry, *place))
                check_distinct(rows[-1], place)
        except InvalidCase as error:
            errors.append(error)
    if errors:
        raise Invalid(errors)
    return rows


def _sweep(keys: dict[str, Any], sets: dict[str, Rows]) -> Sweep:
    shapes = keys.pop("shapes", None)
    rows = [[]] if shapes is None else _rows(shapes, sets, "shapes")
    matrix = [axis(name, written, "matrix") for name, written in (keys.pop("matrix", None) or {}).items()]
    for row in rows if matrix else ():
        check_distinct([*row, *matrix], ("matrix",))
    has_own_rows = isinstance(shapes, list) and not any(isinstance(row, str) for row in shapes)
    if not keys.pop("pairwise", False):
        return Sweep(rows, matrix, has_own_rows)
    if "dtype" in keys and not any("dtype" in names_in(each) for each in (*matrix, *rows[0])):
        matrix.append(dtype_axis(keys.pop("dtype")))
    return PairwiseSweep(Sweep(rows, matrix, has_own_rows), keys.get("where", ()))
