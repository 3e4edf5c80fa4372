"""Reads back a JSON report, or the journal that a killed run leaves."""

import io
import math
import pickle
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from opvet.cases.limits import NESTING, is_shallow
from opvet.core.errors import UsageError
from opvet.core.result import Result
from opvet.report.json_report import FORMAT, from_record
from opvet.report.json_stream import JsonStream
from opvet.runner.coverage import Ask
from opvet.runner.shards import parse_shard
from opvet.suite.recognition import is_binary

_NEEDED = ("id", "test", "op", "backend", "status")
_NO_REPORT = "not a report that `opvet run --json` wrote"


class Stored(NamedTuple):
    name: str
    environment: dict[str, Any]
    results: Iterator[Result]  # checked as they are taken

    @property
    def is_complete(self) -> bool:
        return bool(self.environment.get("complete", True))


def read_report(path: Path) -> Stored:
    """Raises UsageError, now or while the results are taken, if the file is not a report. It may be a pipe."""
    parts = _parts(path)
    environment = next(parts)
    return Stored(str(path), environment, (_result(record, place) for record, place in parts))


def _parts(path: Path) -> Iterator[Any]:
    """The environment, and then each result's record and place."""
    with path.open("rb") as file:
        if is_binary(file.peek(64)[:64]):
            raise UsageError(f"{path}: {_NO_REPORT}: it is a binary file")
        if path.suffix.lower() == ".jsonl":
            yield from _journal_parts(file, str(path))
        else:
            yield from _report_parts(JsonStream(file, str(path)))


def _report_parts(stream: JsonStream) -> Iterator[Any]:
    start = stream.place()
    if not stream.peek():
        raise UsageError(f"{start}: the file is empty")
    if stream.peek() != "{":
        raise UsageError(f"{start}: {_NO_REPORT}: it does not start with {{")
    head: dict[str, Any] = {}
    places: dict[str, str] = {}
    waiting, is_begun = 0, False
    with tempfile.SpooledTemporaryFile(1 << 20) as spool:
        for key in stream.keys():  # noqa: SIM118
            if key in places and key in ("format", "environment", "results"):
                raise UsageError(f'{stream.place()}: "{key}" is given twice, first at {places[key]}')
            places[key] = stream.place()
            if key != "results" or stream.peek() != "[":
                head[key] = stream.value()
                continue
            records = (_record(stream) for _ in stream.items("[]"))
            if is_begun := {"format", "environment"} <= head.keys():
                yield _environment(head, places, start)
                yield from records
            else:  # the keys have been put in another order
                for record in records:
                    pickle.dump(record, spool)
                    waiting += 1
        stream.end()
        if not is_begun:
            environment = _environment(head, places, start)
            if "results" in head or "results" not in places:
                raise UsageError(f'{places.get("results", start)}: it has no list of "results"')
            yield environment
            spool.seek(0)
            yield from (pickle.load(spool) for _ in range(waiting))


def _journal_parts(file: IO[bytes], name: str) -> Iterator[Any]:
    def record(number: int, line: bytes) -> tuple[Any, str]:
        stream = JsonStream(io.BytesIO(line.rstrip()), name, number)
        found = _record(stream)
        stream.end()
        return found

    lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
    if (first := next(lines, None)) is None:
        raise UsageError(f"{name}:1: the file is empty")
    head, start = record(*first)
    yield {**_environment(head, {}, start), "complete": False}
    for line in lines:
        try:
            found = record(*line)
        except UsageError:
            if next(lines, None):
                raise
            return  # the run died while it wrote its last line
        yield found


def _record(stream: JsonStream) -> tuple[Any, str]:
    place = stream.place()
    return stream.value(), place


def _environment(head: Any, places: dict[str, str], start: str) -> dict[str, Any]:
    place = places.get("format", start)
    if not isinstance(head, dict) or type(head.get("format")) is not int:
        raise UsageError(f'{place}: {_NO_REPORT}: it has no "format" number')
    if head["format"] != FORMAT:
        raise UsageError(f"{place}: this is format {head['format']}, and this opvet reads {FORMAT}; upgrade opvet")
    environment = head.get("environment") or {}
    parts = environment.get("parts", []) if isinstance(environment, dict) else None
    if not isinstance(parts, list) or not all(map(_is_environment, [environment, *parts])):
        raise UsageError(f'{places.get("environment", start)}: its "environment" is not as opvet writes it')
    return environment


def _is_environment(value: Any) -> bool:
    if not isinstance(value, dict) or not is_shallow(value):
        return False
    try:
        parse_shard(str(value.get("shard", "1/1")))
        _proof_checker().validate_python((value.get("asked", []), value.get("deals", {})))
    except (UsageError, ValidationError):
        return False
    are_mappings = all(isinstance(value.get(key, {}), dict) for key in ("backends", "filters"))
    return are_mappings and isinstance(value.get("complete", True), bool)


@cache
def _proof_checker() -> TypeAdapter[Any]:
    return TypeAdapter(tuple[list[Ask], dict[str, str]])


@cache
def _checker() -> TypeAdapter[Result]:
    return TypeAdapter(Result)


def _result(record: Any, place: str) -> Result:
    if not isinstance(record, dict):
        raise UsageError(f"{place}: a result is a JSON object")
    for key in _NEEDED:
        if not isinstance(record.get(key), str):
            raise UsageError(f'{place}: a result needs "{key}", as text')
    try:
        result = from_record(record)
        checked = _checker().validate_python(result)
    except ValidationError as error:
        first = error.errors()[0]
        field = Result._fields[at] if isinstance(at := first["loc"][0], int) else at
        raise UsageError(f'{place}: {record["id"]}: "{field}": {first["msg"]}') from None
    except (TypeError, ValueError, KeyError, OverflowError, AttributeError) as error:
        raise UsageError(f"{place}: {record['id']}: not as opvet writes it: {error}") from None
    if problem := _out_of_range(checked):
        raise UsageError(f"{place}: {result.id}: {problem}")
    if result.mismatch is None or checked.mismatch is None:
        return checked
    # Checking has turned integers into floats, which cannot hold them all.
    mismatch = checked.mismatch._replace(got=result.mismatch.got, expected=result.mismatch.expected)
    return checked._replace(mismatch=mismatch)


def _out_of_range(result: Result) -> str | None:
    timing, mismatch = result.timing, result.mismatch
    if not all(map(math.isfinite, (result.seconds, result.backend_seconds, *(timing[:4] if timing else ())))):
        return "one of its times is not a finite number"
    if timing and not timing.median > 0:
        return "its median time is not above 0"
    if mismatch and not all(0 <= share <= 1 for row in mismatch.error_map for share in row):
        return 'its "error_map" has a share that is not from 0 to 1'
    return None if not result.attrs or is_shallow(result.attrs) else f'its "attrs" are over {NESTING} levels deep'
