"""Writes cases as a folder of plain files, for a machine that opvet cannot reach."""

import contextlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import opvet
from opvet.cases.inputs import make_inputs
from opvet.core.errors import Unsupported, UsageError
from opvet.core.job import Job
from opvet.core.operator import Operator
from opvet.gradients.lowering import lowered
from opvet.native.protocol import Memory
from opvet.native.vectors import FORMAT, INDEX, entry_of
from opvet.operators.lookup import operator_of
from opvet.workers.memory import refusal


def require_empty(folder: Path) -> None:
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"nothing is written, so as to keep what is in {folder}; remove it, or name a new folder")


def export(jobs: Iterable[Job], folder: Path, operators: Mapping[str, Operator], seed: int) -> tuple[int, int]:
    """How many cases got a request, and how many no program can be asked. It writes all of the folder or nothing."""
    require_empty(folder)
    entries, count = [], 0
    with contextlib.ExitStack() as undo:

        def write(name: str, content: bytes) -> None:
            with (folder / name).open("xb") as file:
                undo.callback((folder / name).unlink)
                file.write(content)

        if not folder.exists():
            folder.mkdir(parents=True)
            undo.callback(folder.rmdir)
        for job in jobs:
            entries.append(entry := entry_of(job))
            try:
                if job.may_lower:
                    entry |= entry_of(job := lowered(job)[0])
                request = _request(job, operators, seed)
            except Unsupported as reason:
                entry["unsupported"] = str(reason)
                continue
            count = entry["number"] = count + 1
            write(f"{count}.in", request)
            for position, values in enumerate(job.expect):
                if values is not None:
                    entry.setdefault("expected", []).append(position)
                    write(f"{count}.expected{position}", values.tobytes())
        if not count:
            raise UsageError("there is no case that a program could be asked, so nothing is written")
        head = json.dumps({"format": FORMAT, "opvet": opvet.__version__, "seed": seed})[:-1]
        lines = ",\n".join(map(json.dumps, entries))
        write(INDEX, f'{head}, "cases": [\n{lines}\n]}}\n'.encode())
        undo.pop_all()
    return count, len(entries) - count


def _request(job: Job, operators: Mapping[str, Operator], seed: int) -> bytes:
    if job.unsupported:
        raise Unsupported(job.unsupported)
    operator = operator_of(job.case.forward, operators)
    if operator.is_function:
        raise Unsupported(f"{operator.name} is a function that only the backend `kernels` runs")
    if reason := refusal(job):
        raise UsageError(f"{job.case.id}: {reason}")
    inputs = make_inputs(operator, job.case, job.sources, seed)
    return Memory(job.case, inputs).request()[1]
