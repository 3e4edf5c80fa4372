"""What a run adds for models: how many of their nodes it checked, and the case that it writes for a wrong part."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import oslex

from opvet.core.job import Job
from opvet.core.result import UNCHECKED_STATUSES, Result
from opvet.suite.export import write_suite
from opvet.suite.sweeps import id_text

LOCATED_FOLDER = Path("results", "located")
_MOST_REASONS = 5


class NodeCounts:
    """A node is checked if its own case is, or that of a group that holds it."""

    def __init__(self) -> None:
        # By model and backend, why each node is not checked, or nothing if it is.
        self._reasons: defaultdict[tuple[str, str], dict[int, str]] = defaultdict(dict)
        self._sizes: dict[str, int] = {}

    def add(self, job: Job, result: Result) -> None:
        if not job.origin.nodes:
            return
        reasons = self._reasons[job.origin.file, result.backend]
        self._sizes[job.origin.file] = job.origin.nodes.out_of
        for node in job.origin.nodes.numbers:
            if result.status not in UNCHECKED_STATUSES:
                reasons[node] = ""
            elif node not in reasons or (reasons[node] and not job.case.steps):
                reasons[node] = result.message.partition("\n")[0]

    def sentences(self) -> Iterator[str]:
        for (file, backend), reasons in self._reasons.items():
            size, counts = self._sizes[file], Counter(reasons.values())
            checked = counts.pop("", 0)
            counts += Counter({"not selected": size - len(reasons)})
            rest = [f"{count:,}: {reason}" for reason, count in counts.most_common(_MOST_REASONS)]
            if others := counts.total() - sum(count for _, count in counts.most_common(_MOST_REASONS)):
                rest.append(f"{others:,}: other reasons")
            share = f"{checked:,} of {size:,} nodes checked ({100 * checked // size}%)"
            yield f"{file} on {backend}: {share}" + (f". The rest are {'; '.join(rest)}" if rest else "")


def with_located_case(result: Result, test: dict[str, Any], options: str) -> Result:
    """Writes the test as a suite, and says so in the message. `options` are those that rerun the result."""
    name = id_text(f"{result.suite}-{result.test}-{result.backend}")[:150]
    path = LOCATED_FOLDER / f"{name}.yaml"
    try:
        write_suite([{**test, "suite": "located", "name": name, "description": result.message}], path)
    except OSError as error:
        return result._replace(message=f"{result.message} That part cannot be written to {path}: {error.strerror}.")
    command = f"opvet shrink {oslex.quote(str(path))} {options}"
    return result._replace(message=f"{result.message} That part is written as a case; cut it down with: {command}")
