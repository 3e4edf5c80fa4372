"""Results as JSON. They go to a journal as they come, so that memory stays flat and a killed run loses none."""

import json
import math
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from opvet.core.dtypes import NAMES, is_float
from opvet.core.result import STATUSES, Mismatch, Result, Status
from opvet.runner.files import is_special, replacing

FORMAT = 1


def plain(value: Any) -> Any:
    """Strict JSON has no NaN or infinity, so those become the strings "nan", "inf" and "-inf"."""
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, np.ndarray):
        values = (value.astype(np.float64) if is_float(value.dtype) else value).ravel().tolist()
        return {"dtype": NAMES[value.dtype], "shape": list(value.shape), "values": plain(values)}
    if isinstance(value, Mismatch):
        return plain(value._asdict())
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


_encode = json.JSONEncoder(allow_nan=False, check_circular=False).encode


def to_json(result: Result) -> str:
    record = result._asdict()
    record["seconds"], record["backend_seconds"] = round(result.seconds, 6), round(result.backend_seconds, 6)
    for key in ("attrs", "used", "mismatch"):
        if record[key]:
            record[key] = plain(record[key])
    return _encode(record)


def from_record(record: Mapping[str, Any]) -> Result:
    fields = {key: value for key, value in record.items() if key in Result._fields}
    fields |= {key: tuple(fields[key]) for key in ("notes", "tags") if key in fields}
    if fields.get("used") is not None:
        fields["used"] = float(fields["used"])
    if (found := fields.get("mismatch")) is not None:
        numbers = {key: float(found[key]) for key in ("got", "expected", "allowed") if isinstance(found[key], str)}
        tuples = {"shape": tuple(found["shape"]), "worst": tuple(found["worst"])}
        fields["mismatch"] = Mismatch(
            **{**found, **numbers, **tuples, "error_map": tuple(map(tuple, found["error_map"]))}
        )
    return Result(**{"suite": fields["id"].partition("/")[0], "dtype": "", **fields})


class Journal:
    """One result a line, after a line for the environment. `beside` names the report that it will become."""

    def __init__(self, beside: Path | None, environment: Mapping[str, Any]) -> None:
        self.environment = environment
        self.counts: Counter[Status] = Counter()
        self.path = None if beside is None or is_special(beside) else beside.with_name(f"{beside.name}.partial.jsonl")
        self._file: IO[bytes] = tempfile.TemporaryFile() if self.path is None else self.path.open("w+b")  # noqa: SIM115
        self._write(json.dumps({"format": FORMAT, "environment": environment}))

    def add(self, result: Result) -> None:
        self._write(to_json(result))
        self.counts[result.status] += 1

    def _write(self, line: str) -> None:
        self._file.write(f"{line}\n".encode())
        self._file.flush()

    def lines(self) -> Iterator[str]:
        self._file.seek(0)
        self._file.readline()
        return (line.decode().rstrip() for line in self._file)

    def results(self) -> Iterator[Result]:
        return (from_record(json.loads(line)) for line in self.lines())

    def discard(self) -> None:
        self._file.close()
        if self.path is not None:
            self.path.unlink(missing_ok=True)


def write_json(path: Path, environment: Mapping[str, Any], counts: Mapping[Status, int], lines: Iterable[str]) -> None:
    head = {
        "format": FORMAT,
        "environment": environment,
        "summary": {status: counts.get(status, 0) for status in STATUSES},
    }
    with replacing(path) as file:
        file.write(json.dumps(head, indent=1).removesuffix("\n}") + ',\n "results": [')
        for index, line in enumerate(lines):
            file.write(f"{',' if index else ''}\n  {line}")
        file.write("\n ]\n}\n")
