"""Finds the failure to shrink, and puts it into the form that shrinking works on."""

import itertools
from collections.abc import Sequence

from opvet.cases.mistakes import Invalid
from opvet.core.errors import InvalidCase, UsageError
from opvet.core.job import Job
from opvet.core.result import Result
from opvet.tools.shrink.search import Failure
from opvet.tools.shrink.specimen import specimen_of
from opvet.tools.shrink.symptom import symptom_of
from opvet.tools.shrink.trials import Trials, check_clock
from opvet.tools.shrink.validity import Validator

ATTEMPTS = 32  # for a failure that comes and goes


def cheapest_failure(trials: Trials, jobs: Sequence[Job], deadline: float) -> tuple[Job, Result]:
    """The smallest of the jobs that fails, or else the last one to be run."""
    ordered = sorted(jobs, key=lambda job: job.cost)
    turns, size = itertools.chain.from_iterable([ordered] * max(ATTEMPTS // len(ordered), 1)), 1
    while batch := list(itertools.islice(turns, size)):
        for job, result in zip(batch, trials.run(batch), strict=True):
            if symptom_of(result) is not None:
                return job, result
        if len(ordered) == 1 and result.status not in ("pass", "inconclusive"):
            break
        check_clock(deadline)
        size = min(2 * size, 4 * trials.workers)
    return job, result


def as_failure(trials: Trials, job: Job, result: Result) -> tuple[Failure, str]:
    """Also why the case cannot change, if it cannot."""
    validator = Validator(trials.settings, job.case.id)
    try:
        specimen = specimen_of(job, trials.settings, trials.label)
        failure = Failure(validator.first(specimen), result)
    except (InvalidCase, Invalid) as error:
        raise UsageError(f"{job.origin.location}: {job.case.id} is not a valid case: {error}") from None
    if specimen.operator.reference is None and not job.has_open_shapes:
        return failure, f"opvet has no reference for {job.case.op}; leave its outputs unstated and use --reference"
    if all(output.expected is None for output in specimen.outputs):
        return failure, ""
    # Given outputs hold for the given inputs only, so the reference must take over.
    judged = validator.first(specimen._replace(outputs=tuple(y._replace(expected=None) for y in specimen.outputs)))
    if result.mismatch is None:
        return Failure(judged, result), ""
    for again in trials.run([judged.job] * 3):
        if again.mismatch is not None:
            return Failure(judged, again), ""
    return failure, "it fails only against its `expect` values: opvet's reference agrees with the backend"
