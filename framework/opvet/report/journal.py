"""Results go to a journal as they come, so that memory stays flat and a killed run loses none."""

import contextlib
import itertools
import json
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from opvet.core.result import BAD_STATUSES, Result, Status
from opvet.report.json_report import FORMAT, from_record, to_json


class Journal:
    """One result a line, after a line for the environment. Without a report to lie `beside`, it has no name."""

    def __init__(self, beside: Path | None, environment: Mapping[str, Any]) -> None:
        self.environment = environment
        self.counts: Counter[Status] = Counter()
        self.earlier: list[Path] = []  # those of other runs, which are never written over
        self.path: Path | None = None
        self._file = tempfile.TemporaryFile() if beside is None else self._new_file(beside)  # noqa: SIM115
        try:
            self._write(json.dumps({"format": FORMAT, "environment": environment}))
        except OSError:
            self.discard()
            raise

    def _new_file(self, beside: Path) -> IO[bytes]:
        numbers = itertools.chain([""], (f".{number}" for number in itertools.count(2)))
        while True:
            self.path = beside.with_name(f"{beside.name}{next(numbers)}.partial.jsonl")
            with contextlib.suppress(FileExistsError):
                return self.path.open("x+b")
            self.earlier.append(self.path)

    def add(self, result: Result) -> None:
        self._write(to_json(result._replace(cause="") if result.cause else result))
        self.counts[result.status] += 1

    def _write(self, line: str) -> None:
        self._file.write(f"{line}\n".encode())
        self._file.flush()

    def lines(self, causes: Iterable[str] = ()) -> Iterator[str]:
        """`causes` has one for each bad result. They are known only once the run has ended."""
        self._file.seek(0)
        self._file.readline()
        names = iter(causes)
        for line in (line.decode().rstrip() for line in self._file):
            # The status comes before any text or mapping that could hold this key.
            is_bad = line.partition('"status": "')[2][:16].partition('"')[0] in BAD_STATUSES
            yield f'{line[:-1]}, "cause": {json.dumps(name)}}}' if is_bad and (name := next(names, "")) else line

    def results(self, causes: Iterable[str] = ()) -> Iterator[Result]:
        return (from_record(json.loads(line)) for line in self.lines(causes))

    def close(self) -> None:
        with contextlib.suppress(OSError):  # it tries a write that failed once more
            self._file.close()

    def discard(self) -> None:
        self.close()
        if self.path is not None:
            self.path.unlink(missing_ok=True)
