"""What must stay the same while a case shrinks, so that it ends as the failure that it began as."""

import math

from opvet.core.result import Result
from opvet.runner.causes import symptom
from opvet.runner.causes.symptom import Symptom

# A gross error may not shrink to a marginal one, which would have another cause.
_CLEAR_MARGIN = 16


def symptom_of(result: Result) -> Symptom | None:
    """None unless the backend did wrong."""
    if not result.is_bad or symptom.is_ours(result):
        return None
    found = symptom.symptom_of(result)
    return found._replace(output=result.mismatch.output) if result.mismatch else found


def least_error(result: Result) -> float:
    """The share of the allowance that a smaller case must still use."""
    return min(math.sqrt(result.used or 0), _CLEAR_MARGIN)
