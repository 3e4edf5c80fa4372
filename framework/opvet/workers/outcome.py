"""What a worker sends back."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from opvet.core.job import Job
from opvet.core.result import Mismatch, Status
from opvet.core.timing import Timing
from opvet.numerics.formats import Array

if TYPE_CHECKING:
    from opvet.judge.verdict import Verdict


class Outcome(NamedTuple):
    """The part of a Result that only running the job can tell."""

    status: Status
    message: str = ""
    used: float | None = None
    seconds: float = 0
    backend_seconds: float = 0
    notes: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    mismatch: Mismatch | None = None
    detail: str = ""
    timing: Timing | None = None
    small_inputs: Mapping[str, Array] = {}  # by name, if something is wrong
    extra: Any = None  # for the runner itself: a Computed
    located: dict[str, Any] | None = None  # the wrong part of a model, as a test

    @classmethod
    def of(cls, verdict: "Verdict", notes: Iterable[str]) -> "Outcome":
        status: Status = "fail" if not verdict.passed else "inconclusive" if verdict.inconclusive else "pass"
        return cls(status, verdict.message, verdict.used, notes=(*notes,), tags=verdict.tags, mismatch=verdict.mismatch)


OUT_OF_MEMORY = "out-of-memory"  # a tag
Finished = tuple[Job, Outcome]


class Computed(NamedTuple):
    """What a reference backend gives in place of an Outcome."""

    outputs: list[Array]
    precision: str | None


class BackendInfo(NamedTuple):
    max_workers: int | None
    facts: dict[str, str]
