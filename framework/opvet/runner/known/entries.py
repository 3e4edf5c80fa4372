"""Reads a known-failures file, and turns the results that it expects into `xfail` and `xpass`.

A result's status depends only on that result and the file, so that shards, xdist and -k all agree with a whole run.
"""

import fnmatch
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, cast

import numpy as np
from pydantic import Field

from opvet.cases.mistakes import Invalid
from opvet.core.dtypes import parse_dtype
from opvet.core.errors import InvalidCase, Mistake, SuiteError, UsageError, require, suggest
from opvet.core.result import Result, Status
from opvet.numerics.formats import NAMES
from opvet.runner.causes.symptom import symptom_of
from opvet.suite.document import Document, parse_document, read_document
from opvet.suite.files import check_writable
from opvet.suite.keys import OneOrMore, Strict
from opvet.suite.reader import BUILTIN_FOLDER
from opvet.suite.schema import validated

FORMAT = 1
NO_REASON = "not explained yet"
_STATUSES = ("fail", "error", "crash", "timeout")
_TAG = "known-"
CEILINGS = ("max_used", "max_error", "max_wrong")


class FileSpec(Strict):
    format: int = FORMAT
    known: list[Any] | None = None


class EntrySpec(Strict):
    id: OneOrMore[str] = Field(default=[])
    except_: OneOrMore[str] = Field(default=[], alias="except")
    op: OneOrMore[str] = Field(default=[])
    dtype: OneOrMore[str] = Field(default=[])
    attrs: dict[str, Any] = Field(default={})
    backend: OneOrMore[str] = Field(default=[])
    version: str | None = None
    status: OneOrMore[str] = Field(default=["fail"])
    symptom: OneOrMore[str] = Field(default=[])
    max_used: Annotated[float, Field(gt=0)] | None = None
    max_error: Annotated[float, Field(gt=0)] | None = None
    max_wrong: Annotated[float, Field(gt=0, le=1)] | None = None
    some: bool = False
    intermittent: bool = False
    reason: str


class Patterns:
    """Only * and ? are special, since ids hold brackets."""

    def __init__(self, texts: Iterable[str]) -> None:
        texts = [text.strip() for text in texts]
        self.exact = {text for text in texts if "*" not in text and "?" not in text}
        self.wild = [text for text in texts if text not in self.exact]
        self._regex = re.compile("|".join(fnmatch.translate(text.replace("[", "[[]")) for text in self.wild))

    def __bool__(self) -> bool:
        return bool(self.exact or self.wild)

    def __contains__(self, text: str) -> bool:
        return text in self.exact or bool(self.wild and self._regex.match(text))


class Entry:
    def __init__(self, written: Any, location: str) -> None:
        self.spec = spec = validated(EntrySpec, written)
        self.written, self.location = written, location
        for key in ("id", "op", "dtype", "backend", "status", "symptom"):
            require(key not in written or getattr(spec, key), f"`{key}` lists nothing", key)
        require(spec.id or spec.op or spec.dtype or spec.attrs, "say which cases: give id, op, dtype or attrs")
        require(spec.reason.strip(), "the reason is empty", "reason")
        self.reason = " ".join(spec.reason.split())
        self.statuses = {status.lower() for status in spec.status}
        for status in self.statuses - set(_STATUSES):
            raise InvalidCase(f"a known failure's status is fail, error, crash or timeout, not '{status}'", "status")
        self.ceilings: dict[str, float] = {key: written[key] for key in CEILINGS if written.get(key) is not None}
        for key in self.ceilings:
            require("fail" in self.statuses, "only the status fail has an error", key)
        self._symptoms = Patterns(spec.symptom)
        try:
            self._dtypes = {NAMES[parse_dtype(name)] for name in spec.dtype}
        except InvalidCase as error:
            raise Invalid.of(error, "dtype") from None
        self.ids, self._except, self._backends = Patterns(spec.id), Patterns(spec.except_), Patterns(spec.backend)
        self._ops = Patterns(name.lower() for name in spec.op)
        self._has_version = _version_test(spec.version)
        self.must_fail = not (spec.some or spec.intermittent)

    def is_for(self, label: str, version: str) -> bool:
        return (not self._backends or _names(self._backends, label)) and self._has_version(version)

    def other_backends(self, labels: Iterable[str]) -> list[str]:
        """Those that it lists and that are none of these."""
        return [text for text in self.spec.backend if not any(_names(Patterns([text]), label) for label in labels)]

    def has_kind(self, op: str, dtype: str) -> bool:
        return (not self._ops or op.lower() in self._ops) and (not self._dtypes or dtype in self._dtypes)

    def has_case(self, result: Result) -> bool:
        return (
            (not self.ids or result.id in self.ids)
            and result.id not in self._except
            and all(_is_same(value, result.attrs.get(name)) for name, value in self.spec.attrs.items())
        )

    def is_like(self, result: Result) -> bool:
        """Whether it is this kind of failure, of whatever size."""
        return result.status in self.statuses and (not self._symptoms or str(symptom_of(result)) in self._symptoms)

    def exceeded(self, result: Result) -> list[str]:
        """The ceilings that a failure is above."""
        return [key for key, most in self.ceilings.items() if result.status == "fail" and sizes_of(result)[key] > most]

    def covers(self, result: Result) -> bool:
        return self.is_like(result) and not self.exceeded(result)


def _names(backends: Patterns, label: str) -> bool:
    """`mine` is that backend with any options, and `mine:` with none."""
    name, _, options = label.partition(":")
    return name in backends or f"{name}:{options}" in backends


def sizes_of(result: Result) -> dict[str, float]:
    """By ceiling. A failure with no measure, such as a wrong shape or a write out of bounds, is above any."""
    sizes = dict.fromkeys(CEILINGS, math.inf)
    if result.used is not None:
        sizes["max_used"] = result.used
    if (found := result.mismatch) is not None:
        sizes |= {
            "max_error": abs(found.got - found.expected),
            "max_wrong": found.wrong / (math.prod(found.shape) or 1),
        }
    return {key: math.inf if math.isnan(size) else size for key, size in sizes.items()}


def _version_test(text: str | None) -> Callable[[str], bool]:
    if text is None:
        return lambda version: True
    if not text.startswith(tuple("<>=!~")):
        return Patterns([text, f"{text}.*", f"{text}+*"]).__contains__
    from packaging.specifiers import SpecifierSet

    try:
        wanted = SpecifierSet(text)
        for part in wanted:
            part.contains("1")  # only now are its numbers read
    except ValueError:
        raise InvalidCase(f"a version is such as 1.30 or '>=1.28, <1.31', not '{text[:80]}'", "version") from None
    return lambda version: any(map(wanted.contains, re.findall(r"[0-9]+(?:\.[0-9]+)*", version)[:1]))


def _is_same(written: Any, value: Any) -> bool:
    if isinstance(value, list | tuple):
        return isinstance(written, list) and len(written) == len(value) and all(map(_is_same, written, value))
    if isinstance(written, float) and isinstance(value, int | float):
        with np.errstate(over="ignore"):
            return bool(np.array_equal(np.float32(written), np.float32(value), equal_nan=True))
    return not isinstance(value, np.ndarray) and written == value


class Known:
    def __init__(self, document: Document, *, is_builtin: bool = False) -> None:
        self.document, self.is_builtin = document, is_builtin
        self.entries = _entries(document)
        self._by_id: defaultdict[str, list[Entry]] = defaultdict(list)
        self._broad = [entry for entry in self.entries if entry.ids.wild or not entry.ids]
        for entry in self.entries:
            for case_id in () if entry.ids.wild else entry.ids.exact:
                self._by_id[case_id].append(entry)
        self._by_kind: dict[tuple[str, str, str, str], list[Entry]] = {}

    def matching(self, result: Result, facts: Mapping[str, str]) -> list[Entry]:
        """The entries that speak of this case on this backend, whatever its status."""
        kind = result.backend, facts.get("version", ""), result.op, result.dtype
        if (entries := self._by_kind.get(kind)) is None:
            entries = self._by_kind[kind] = _of_kind(self._broad, *kind)
        if result.id in self._by_id:
            entries = _of_kind(self._by_id[result.id], *kind) + entries
        return [entry for entry in entries if entry.has_case(result)]

    def judged(self, result: Result, facts: Mapping[str, str], *, accepts_all: bool = False) -> Result:
        """With `accepts_all`, as it will be once the file is updated."""
        entries = self.matching(result, facts)
        if result.status == "pass" and not accepts_all:
            for entry in (entry for entry in entries if entry.must_fail):
                remedy = "take it out" if result.id in entry.ids.exact else "narrow the entry or give it `some: true`"
                message = f"passes, but {entry.location} expects it not to ({entry.reason}); {remedy}"
                return result._replace(status="xpass", message=f"{message}, or use --update-known")
        if not result.is_bad:
            return result
        covering = [entry for entry in entries if entry.covers(result)]
        if covering or accepts_all:
            reason = next((entry.reason for entry in (*covering, *entries)), NO_REASON)
            message = f"known {result.status}: {reason}\n{result.message}"
            return result._replace(status="xfail", message=message, tags=(*result.tags, _TAG + result.status))
        return result._replace(notes=(*result.notes, *(_why_not(entry, result) for entry in entries)))


def unjudged(result: Result) -> Result:
    """What `Known.judged` was given."""
    if result.status == "xfail":
        status = cast(Status, result.tags[-1].removeprefix(_TAG))
        return result._replace(status=status, message=result.message.partition("\n")[2], tags=result.tags[:-1])
    return result._replace(status="pass", message="") if result.status == "xpass" else result


def _of_kind(entries: list[Entry], backend: str, version: str, op: str, dtype: str) -> list[Entry]:
    return [entry for entry in entries if entry.is_for(backend, version) and entry.has_kind(op, dtype)]


def _why_not(entry: Entry, result: Result) -> str:
    if entry.is_like(result):
        key = entry.exceeded(result)[0]
        ceiling = f"{entry.location} has {key} {entry.ceilings[key]:g}"
        return f"worse than known: {ceiling}, and this is {sizes_of(result)[key]:.4g}"
    if result.status in entry.statuses:
        return f"{entry.location} expects '{entry.spec.symptom[0]}' here, not '{symptom_of(result)}'"
    return f"{entry.location} expects {' or '.join(entry.spec.status)} here, not {result.status}"


def _entries(document: Document) -> list[Entry]:
    mistakes: list[Mistake] = list(document.mistakes)
    data = {} if document.data is None else document.data
    if isinstance(data, dict) and type(stated := data.get("format")) is int and stated != FORMAT:
        message = f"this is known-failures format {stated}, and this opvet reads format {FORMAT}; upgrade opvet"
        raise SuiteError([document.mistake(("format",), message)])
    try:
        listed = validated(FileSpec, data).known or []
    except Invalid as invalid:
        raise SuiteError([*mistakes, *(document.mistake(each.path, str(each)) for each in invalid.errors)]) from None
    entries = []
    for index, written in enumerate(listed):
        try:
            entries.append(Entry(written, f"{document.name}:{document.line_of(('known', index))}"))
        except (InvalidCase, Invalid) as error:
            mistakes += [document.mistake(each.path, str(each)) for each in Invalid.of(error, "known", index).errors]
    if mistakes:
        raise SuiteError(mistakes)
    return entries


def read_known(name: str, *, to_update: bool = False) -> Known:
    """`name` is a path, or opvet:NAME for a built-in file. One that is to be updated need not exist."""
    path = Path(name)
    if name.startswith("opvet:"):
        builtin = {f"opvet:{file.stem}": file for file in (BUILTIN_FOLDER / "known").glob("*.yaml")}
        if name not in builtin:
            raise UsageError(f"--known {name}: opvet has no such file{suggest(name, builtin)}")
        if to_update:
            raise UsageError(f"{name} is built in; copy {builtin[name]} and update the copy")
        return Known(parse_document(builtin[name].read_bytes(), name, path.parent), is_builtin=True)
    if to_update:
        check_writable(path)
    if path.exists():
        return Known(read_document(path))
    if not to_update:
        raise UsageError(f"--known {name}: no such file; --update-known writes one")
    return Known(Document(name, None))
