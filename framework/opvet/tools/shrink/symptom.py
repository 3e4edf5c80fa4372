"""What must stay the same while a case shrinks, so that it ends as the failure that it began as."""

import math
import re
from typing import NamedTuple

from opvet.core.result import Result, Status

_WORD = re.compile(r"\b[^\W\d_]{2,}\b")
# A gross error may not shrink to a marginal one, which would have another cause.
_CLEAR_MARGIN = 16


class Symptom(NamedTuple):
    status: Status
    what: str  # a signal, an error's type, "values", "shape" and so on
    detail: str = ""

    def __str__(self) -> str:
        return {"fail": f"wrong {self.what}", "timeout": "a hang"}.get(self.status, self.what)


def symptom_of(result: Result) -> Symptom | None:
    """None unless the backend did wrong."""
    message = result.message
    if not result.is_bad or is_ours(result):
        return None
    if result.status == "timeout":
        return Symptom("timeout", "hang")
    if result.status == "crash":
        ending = re.search(r"SIG\w+|code -?\d+|sys\.exit", message)
        return Symptom("crash", ending.group().replace("code", "exit code") if ending else "crash")
    if result.status == "error":
        # One type may stand for all of a runtime's errors, so the words count too, though not the numbers.
        kind, _, text = message.partition(": ")
        return Symptom("error", kind, " ".join(_WORD.findall(text.partition("\n")[0])[:60]))
    if (mismatch := result.mismatch) is not None:
        return Symptom("fail", "values", f"{mismatch.output}: {_sort(mismatch.got)} for {_sort(mismatch.expected)}")
    if result.tags:
        return Symptom("fail", f"behaviour ({result.tags[0]})")
    form = re.search(r" has (dtype|shape) ", message)
    return Symptom("fail", form[1] if form else "outputs")


def is_ours(result: Result) -> bool:
    """Whether opvet itself gave up on the case."""
    starts = ("the reference", "opvet ran out", "not run:", "the backend no longer starts")
    return result.is_bad and (result.message.startswith(starts) or "outside the backend's call" in result.message)


def least_error(result: Result) -> float:
    """The share of the allowance that a smaller case must still use."""
    return min(math.sqrt(result.used or 0), _CLEAR_MARGIN)


def _sort(value: float) -> str:
    return "a number" if math.isfinite(value) else "NaN" if math.isnan(value) else "infinity"
