"""Splits a run into parts of like cost, for machines that do not talk to each other."""

import heapq
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import xxhash

from opvet.core.errors import UsageError
from opvet.core.job import Job

_OVERHEAD = 1 << 20  # what even the smallest case takes, in the units of a job's cost


def weight(job: Job) -> int:
    """Proportional to the time that a job is expected to take."""
    return job.cost + _OVERHEAD


@dataclass
class Shard:
    number: int  # from 1
    total: int
    # By backend, a digest of which part each case went to. Parts whose digests agree hold every case once.
    deals: dict[str, str] = field(default_factory=dict)

    def of(self, jobs: Iterable[Job], label: str = "") -> Iterator[Job]:
        """Deals each job to the part that has least so far. Every machine deals alike, and keeps its own."""
        loads, digest = [(0, number) for number in range(1, self.total + 1)], 0
        for job in jobs:
            load, number = loads[0]
            heapq.heapreplace(loads, (load + weight(job), number))
            digest ^= xxhash.xxh3_64_intdigest(job.case.id.encode(errors="surrogatepass"), number)
            if number == self.number:
                yield job
        if label:
            self.deals[label] = f"{int(self.deals.get(label, '0'), 16) ^ digest:016x}"

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


def parse_shard(text: str | None) -> Shard | None:
    if text is None:
        return None
    match = re.fullmatch(r"\s*([0-9]{1,5})\s*/\s*([0-9]{1,5})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard {text}: write I/N with I from 1 to N, such as 1/4")
    return Shard(int(match[1]), int(match[2]))
