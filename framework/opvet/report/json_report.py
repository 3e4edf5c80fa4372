"""Results as JSON. Users store these files, so a key of format 1 never changes its meaning."""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from opvet.core.result import STATUSES, Input, Mismatch, Result
from opvet.core.timing import Timing
from opvet.numerics.formats import NAMES, is_float
from opvet.report.summary import Summary
from opvet.suite.files import replacing

FORMAT = 1
_PLAIN_INPUT = tuple(Input._field_defaults.values())


def plain(value: Any) -> Any:
    """Strict JSON has no NaN or infinity, so those become the strings "nan", "inf" and "-inf"."""
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, np.ndarray):
        values = (value.astype(np.float64) if is_float(value.dtype) else value).ravel().tolist()
        return {"dtype": NAMES[value.dtype], "shape": list(value.shape), "values": plain(values)}
    if isinstance(value, np.generic):
        return plain(value.item())
    if isinstance(value, Mismatch | Timing):
        return plain(value._asdict())
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


_encode = json.JSONEncoder(allow_nan=False, check_circular=False).encode


def to_json(result: Result) -> str:
    record = result._asdict()
    record["seconds"], record["backend_seconds"] = round(result.seconds, 6), round(result.backend_seconds, 6)
    if result.timing is None:
        del record["timing"]
    record["inputs"] = [_input_record(each) for each in result.inputs]
    if not result.cause:
        del record["cause"]
    for key in ("attrs", "used", "mismatch", "timing"):
        if record.get(key):
            record[key] = plain(record[key])
    return _encode(record)


def _input_record(tensor: Input) -> dict[str, Any]:
    record = {"name": tensor.name, "dtype": tensor.dtype, "shape": tensor.shape}
    if tensor[3:] == _PLAIN_INPUT:
        return record
    return record | {key: plain(value) for key, value in tensor._asdict().items() if value or value == ()}


def _input(record: Mapping[str, Any]) -> Input:
    tensor = Input(**_fields_of(Input, record))
    values = tensor.values and [float(each) if isinstance(each, str) else each for each in tensor.values]
    return tensor._replace(shape=tuple(tensor.shape), values=None if values is None else tuple(values))


def from_record(record: Mapping[str, Any]) -> Result:
    """Keys that a later release has added are passed over."""
    fields = _fields_of(Result, record)
    fields |= {key: tuple(fields[key]) for key in ("notes", "tags") if isinstance(fields.get(key), list)}
    if fields.get("used") is not None:
        fields["used"] = float(fields["used"])
    if (found := fields.get("mismatch")) is not None:
        numbers = {key: float(found[key]) for key in ("got", "expected", "allowed") if isinstance(found[key], str)}
        tuples = {"shape": tuple(found["shape"]), "worst": tuple(found["worst"])}
        error_map = tuple(map(tuple, found["error_map"]))
        fields["mismatch"] = Mismatch(**{**_fields_of(Mismatch, found), **numbers, **tuples, "error_map": error_map})
    fields["inputs"] = tuple(map(_input, fields.get("inputs", ())))
    if fields.get("timing") is not None:
        fields["timing"] = Timing(**_fields_of(Timing, fields["timing"]))
    return Result(**{"suite": fields["id"].partition("/")[0], "dtype": "", **fields})


def _fields_of(kind: Any, record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: record[key] for key in kind._fields if key in record}


def write_json(path: Path, environment: Mapping[str, Any], summary: Summary, lines: Iterable[str]) -> None:
    head = {
        "format": FORMAT,
        "environment": environment,
        "summary": {status: summary.counts[status] for status in STATUSES},
        "causes": {
            cause.name: {"count": cause.count, "description": str(cause), "smallest": cause.smallest.id}
            for cause in summary.causes.found
        },
    }
    with replacing(path) as file:
        file.write(json.dumps(head, indent=1).removesuffix("\n}") + ',\n "results": [')
        for index, line in enumerate(lines):
            file.write(f"{',' if index else ''}\n  {line}")
        file.write("\n ]\n}\n")
