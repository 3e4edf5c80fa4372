"""Reads back a JSON report, or the journal that a killed run leaves."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from opvet.core.errors import UsageError
from opvet.core.result import Result
from opvet.report.json_report import FORMAT, from_record

_NEEDED = ("id", "test", "op", "backend", "status")


class Stored(NamedTuple):
    name: str
    environment: dict[str, Any]
    results: Iterator[Result]  # checked as they are taken

    @property
    def is_complete(self) -> bool:
        return bool(self.environment.get("complete", True))


def read_report(path: Path) -> Stored:
    """Raises UsageError, now or while the results are taken, if the file is not a report."""
    if path.suffix.lower() == ".jsonl":
        with path.open("rb") as file:
            environment = _environment(_parsed(file.readline(), path), path)
        return Stored(str(path), {**environment, "complete": False}, _journal_results(path))
    report = _parsed(path.read_bytes(), path)
    environment = _environment(report, path)
    if not isinstance(records := report.get("results"), list):
        raise UsageError(f'{path}: it has no list of "results"')
    results = (_result(record, f"{path}: result {number}") for number, record in enumerate(records, 1))
    return Stored(str(path), environment, results)


def _journal_results(path: Path) -> Iterator[Result]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                record = _parsed(line, path, number) if number > 1 and line.strip() else None
            except UsageError:
                if file.read().strip():
                    raise
                return  # the run died while it wrote its last line
            if record is not None:
                yield _result(record, f"{path}:{number}")


def _parsed(text: bytes, path: Path, line: int | None = None) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cause = f"not valid JSON: {error.msg}" if text.strip() else "the file is empty"
        raise UsageError(f"{path}:{line or error.lineno}: {cause}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid JSON: {error}") from None


def _environment(report: Any, path: Path) -> dict[str, Any]:
    if not isinstance(report, dict) or type(report.get("format")) is not int:
        raise UsageError(f'{path}: not a report that `opvet run --json` wrote: it has no "format" number')
    if report["format"] != FORMAT:
        raise UsageError(f"{path}: this is format {report['format']}, and this opvet reads {FORMAT}; upgrade opvet")
    environment = report.get("environment") or {}
    parts = environment.get("parts", []) if isinstance(environment, dict) else None
    if not isinstance(parts, list) or not all(map(_is_environment, [environment, *parts])):
        raise UsageError(f'{path}: its "environment" is not as opvet writes it')
    return environment


def _is_environment(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("backends", {}), dict)


@cache
def _checker() -> TypeAdapter[Result]:
    return TypeAdapter(Result)


def _result(record: Any, place: str) -> Result:
    if not isinstance(record, dict):
        raise UsageError(f"{place}: a result is a JSON object")
    for key in _NEEDED:
        if not isinstance(record.get(key), str):
            raise UsageError(f'{place}: it needs "{key}", as text')
    try:
        result = from_record(record)
        checked = _checker().validate_python(result)
    except ValidationError as error:
        first = error.errors()[0]
        field = Result._fields[at] if isinstance(at := first["loc"][0], int) else at
        raise UsageError(f'{place} ({record["id"]}): "{field}": {first["msg"]}') from None
    except (TypeError, ValueError, KeyError, OverflowError) as error:
        raise UsageError(f"{place} ({record['id']}): not as opvet writes it: {error}") from None
    if checked.timing is not None and not checked.timing.median > 0:
        raise UsageError(f"{place} ({result.id}): its median time is not above 0")
    if result.mismatch is None or checked.mismatch is None:
        return checked
    # Checking has turned integers into floats, which cannot hold them all.
    mismatch = checked.mismatch._replace(got=result.mismatch.got, expected=result.mismatch.expected)
    return checked._replace(mismatch=mismatch)
