"""What became of one case on one backend."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args

from opvet.core.timing import Timing

Status = Literal["pass", "fail", "error", "crash", "timeout", "unsupported", "xfail", "xpass", "inconclusive"]
STATUSES: tuple[Status, ...] = get_args(Status)
BAD_STATUSES: frozenset[Status] = frozenset({"fail", "error", "crash", "timeout", "xpass"})
UNCHECKED_STATUSES: frozenset[Status] = frozenset({"unsupported", "inconclusive"})
BEYOND_OPVET = "beyond-opvet"  # the tag of a case that is left unchecked through no lack of the backend's


class Mismatch(NamedTuple):
    """Where an output's values are wrong."""

    output: str
    shape: tuple[int, ...]
    wrong: int  # how many elements; an estimate for a large output whose tiles all fail alike
    worst: tuple[int, ...]  # the index of the worst one
    got: float
    expected: float
    allowed: float
    # The last axis runs across and the others down. Each cell is the share of its elements that are wrong.
    error_map: tuple[tuple[float, ...], ...]


class Input(NamedTuple):
    """What a report shows of one input."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    data: str = ""  # "given", or how it is drawn if not as its operator would
    values: tuple[int | float, ...] | None = None  # of a small one that is given, or that a bad result drew
    constant: bool = False
    layout: str | None = None


SHOWN_VALUES = 16


class Result(NamedTuple):
    id: str
    suite: str
    test: str
    op: str
    dtype: str
    backend: str  # with its options
    status: Status
    message: str = ""
    location: str = ""  # file:line of the test
    attrs: Mapping[str, Any] = {}
    tolerance: str = ""
    used: float | None = None  # the share of the allowance that the error took; above 1 fails
    seconds: float = 0  # the whole case, reference included
    backend_seconds: float = 0
    notes: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()  # the diagnosis, and `nondeterministic`
    mismatch: Mismatch | None = None
    detail: str = ""  # a traceback, or a dead worker's last output
    timing: Timing | None = None  # from `opvet bench`
    rerun: str = ""  # the command that runs just this case
    opset: int | None = None
    inputs: tuple[Input, ...] = ()
    cause: str = ""  # of a bad result; equal among the results of a run that share one

    @property
    def is_bad(self) -> bool:
        return self.status in BAD_STATUSES


def exit_code(counts: Mapping[Status, int]) -> int:
    """pytest's convention: 1 for a bad result, 5 when nothing was checked."""
    if any(counts.get(status) for status in BAD_STATUSES):
        return 1
    return 0 if counts.get("pass") or counts.get("xfail") else 5
