"""A folder of exported cases: an index, a request `N.in` for each case, and in time a program's `N.out`."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from opvet.core.case import DEFAULT_OPSET, Case, Tensor
from opvet.core.errors import Mistake, SuiteError
from opvet.core.guards import WIDENED
from opvet.core.job import Job, Origin
from opvet.core.tolerance import Rule, Tolerance
from opvet.native.description import Json, case_of
from opvet.numerics.formats import Array

FORMAT = 1
INDEX = "opvet-vectors.json"
_READ_AT_ONCE = 1 << 12  # bytes; a larger input is read by the worker that needs it
_DAMAGE = (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError, RecursionError, MemoryError)


def is_exported(target: str) -> bool:
    return os.path.isfile(os.path.join(target, INDEX))


def is_part_of_export(file: Path) -> bool:
    return file.name == INDEX or (file.stem.isdecimal() and is_exported(str(file.parent)))


def entry_of(job: Job) -> Json:
    """What the index keeps of a job. The rest is in its request."""
    _, suite, test, file, line, _ = job.origin
    keys = {"id": job.case.id, "op": job.case.op, "dtype": job.dtype, "cost": job.cost}
    rules = [{**rule._asdict(), "tolerance": rule.tolerance._asdict()} for rule in job.rules]
    return keys | {"suite": suite, "test": test, "file": file, "line": line} | ({"rules": rules} if rules else {})


class Vectors:
    """Raises SuiteError for a folder that is not whole."""

    def __init__(self, folder: str) -> None:
        from opvet.native.vector_index import validated  # most runs have no such folder, and pydantic is slow to load

        self.target, self.path = folder, Path(folder)
        index = self.path / INDEX
        try:
            keys = json.loads(index.read_bytes())
            if keys["format"] != FORMAT:
                raise _refused(index, f"it has format {keys['format']}, and this opvet reads {FORMAT}; upgrade opvet")
            keys = validated(keys)
            self.seed: int = keys["seed"]
            self.entries: dict[str, Json] = {entry["id"]: dict(entry) for entry in keys["cases"]}
            self.suites: set[str] = {entry["suite"] for entry in keys["cases"]}
        except OSError as error:
            raise _refused(index, f"{error.strerror}; `opvet export` writes this file last") from None
        except _DAMAGE as error:
            raise _refused(f"{index}:{getattr(error, 'lineno', 1)}", f"it is damaged: {error!r}") from None

    def file(self, entry: Json, suffix: str) -> Path:
        return self.path / f"{entry['number']}.{suffix}"

    def jobs(self, wants: Callable[[Json], bool]) -> Iterator[Job]:
        for entry in self.entries.values():
            try:
                if wants(entry):
                    yield self._job(entry)
            except OSError as error:
                raise _refused(error.filename, f"{error.strerror}, and {entry['id']} needs it") from None
            except _DAMAGE as error:
                raise _refused(self.path, f"the files of {entry['id']} are damaged: {error!r}") from None

    def _job(self, entry: Json) -> Job:
        origin = Origin(self.target, entry["suite"], entry["test"], entry["file"], entry["line"])
        if "unsupported" in entry:
            case = Case(entry["id"], entry["op"], DEFAULT_OPSET, {}, (), ())
            return Job(case, origin, entry["dtype"], (), unsupported=entry["unsupported"])
        path = self.file(entry, "in").absolute()
        with path.open("rb") as file:
            size, keys, start = int(file.readline(100).split()[2]), json.loads(file.readline()), file.tell()
        if path.stat().st_size != start + size:
            raise _refused(path, f"it has {path.stat().st_size:,} bytes, and was exported with {start + size:,}")
        case = case_of(keys, entry["id"])
        sources = tuple(
            x and _source(path, start, x, each) for x, each in zip(case.inputs, keys["inputs"], strict=True)
        )
        rules = tuple(
            Rule(Tolerance(**rule["tolerance"]), tuple(rule["backends"]), rule["output"], rule["reason"])
            for rule in entry.get("rules", ())
        )
        return Job(case, origin, entry["dtype"], sources, rules, self._expected(entry, case), cost=entry["cost"])

    def _expected(self, entry: Json, case: Case) -> tuple[Array | None, ...]:
        if not (stated := entry.get("expected")):
            return ()
        return tuple(
            np.frombuffer(self.file(entry, f"expected{i}").read_bytes(), y.dtype).reshape(y.shape)
            if i in stated
            else None
            for i, y in enumerate(case.outputs)
        )


@dataclass(frozen=True)
class _Stored:
    """Stands for an array until numpy asks for it."""

    path: Path
    position: int  # of element 0 in the file
    tensor: Tensor
    strides: list[int]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        shape, stored = self.tensor.shape, WIDENED.get(self.tensor.dtype, self.tensor.dtype)
        if not math.prod(shape):
            return np.empty(shape, self.tensor.dtype)
        strides = [stride * stored.itemsize for stride in self.strides]
        reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        behind = -sum(min(reach, 0) for reach in reaches)
        with self.path.open("rb") as file:
            file.seek(self.position - behind)
            content = file.read(sum(map(abs, reaches)) + stored.itemsize)
        return np.ndarray(shape, stored, content, behind, strides).astype(self.tensor.dtype)


def _source(path: Path, start: int, tensor: Tensor, keys: Mapping[str, Any]) -> Array:
    reach = sum(abs((size - 1) * stride) for size, stride in zip(tensor.shape, keys["strides"], strict=True))
    if reach > path.stat().st_size and tensor.nbytes:
        raise ValueError(f"{tensor.name} reaches past the end of {path.name}")
    stored = _Stored(path, start + keys["offset"], tensor, keys["strides"])
    return stored.__array__() if tensor.nbytes <= _READ_AT_ONCE else cast(Array, stored)


def _refused(place: object, message: str) -> SuiteError:
    return SuiteError([Mistake(str(place), message)])
