"""Runs random valid cases for a time, and shrinks and groups those that fail."""

import contextlib
import itertools
import statistics
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator

from opvet.cases.inputs import NOTHING_ASKED
from opvet.cases.mistakes import Invalid
from opvet.core.errors import InvalidCase
from opvet.core.job import Job
from opvet.core.result import Result, Status
from opvet.runner.causes import Cause, Causes
from opvet.runner.causes.symptom import Symptom, is_ours
from opvet.tools.explore.leads import Finding, Lead, lead_of
from opvet.tools.shrink.search import Failure, Shrinker
from opvet.tools.shrink.specimen import specimen_of
from opvet.tools.shrink.symptom import symptom_of
from opvet.tools.shrink.trials import OutOfTime, Trials
from opvet.tools.shrink.validity import Validator

_MOST_PER_WORKER = 64
_BATCH_SECONDS = 1  # so that slow cases and crashes leave time to shrink what they show
_LEAST_SHRINKING_SECONDS = 10
_GRACE_SECONDS = 5  # past the time budget, to shrink what has already been found


class Explorer:
    """`findings` and `counts` are whole whenever the search is stopped."""

    def __init__(self, trials: Trials, jobs: Iterator[Job | str], on_progress: Callable[[], None]) -> None:
        self._trials, self._jobs, self._on_progress = trials, jobs, on_progress
        self.findings: dict[Lead, Finding] = {}
        self._causes = Causes()
        self.counts: Counter[Status] = Counter()
        self.set_aside: Counter[str] = Counter()  # what is not held against the backend, and why
        self._waiting: deque[Job] = deque()
        self._per_worker = 1

    def explore(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and self._draw():
            for job, result, symptom in self._batch(deadline):
                limit = time.monotonic() + max(seconds / 20, _LEAST_SHRINKING_SECONDS)
                self._look_into(job, result, symptom, min(limit, deadline + _GRACE_SECONDS))
            self._on_progress()

    def _draw(self) -> bool:
        """Fills the next batch. False once the cases have run out."""
        drawn = list(itertools.islice(self._jobs, max(self._per_worker * self._trials.workers - len(self._waiting), 0)))
        self.set_aside.update(each for each in drawn if isinstance(each, str))
        self._waiting.extend(each for each in drawn if not isinstance(each, str))
        return bool(drawn or self._waiting)

    def _batch(self, deadline: float) -> list[tuple[Job, Result, Symptom]]:
        jobs, failures, started = dict(enumerate(self._waiting)), [], time.monotonic()
        with contextlib.suppress(OutOfTime), contextlib.closing(self._trials.each(self._waiting, deadline)) as results:
            for index, result in results:
                job = jobs.pop(index)
                self.counts[result.status] += 1
                if not result.is_bad:
                    self._note(result)
                if is_ours(result):
                    self.set_aside[f"opvet could not judge {job.case.op}: {result.message[:200]}"] += 1
                elif (symptom := symptom_of(result)) is not None:
                    failures.append((index, job, result, symptom))
                if result.status == "timeout":
                    break  # the rest then run with a short timeout
        self._waiting = deque(jobs.values())
        is_quick = time.monotonic() - started < _BATCH_SECONDS
        self._per_worker = min(2 * self._per_worker, _MOST_PER_WORKER) if is_quick else max(self._per_worker // 2, 1)
        return [failure[1:] for failure in sorted(failures, key=lambda failure: failure[0])]

    def _failing_step(self, job: Job, deadline: float) -> tuple[Job, Result, Symptom] | None:
        """A step that fails by itself would otherwise be found again in every chain that has it."""
        sources = {x.name: source for x, source in zip(job.case.inputs, job.sources, strict=True) if x}
        alone = [
            Job(case, job.origin, job.dtype, tuple(sources.get(x, NOTHING_ASKED) if x else None for x in inputs))
            for case, inputs, _ in job.case.steps
        ]
        with contextlib.suppress(OutOfTime), contextlib.closing(self._trials.each(alone, deadline)) as results:
            for index, result in results:
                if not is_ours(result) and (symptom := symptom_of(result)) is not None:
                    return alone[index], result, symptom
        return None

    def _look_into(self, job: Job, result: Result, symptom: Symptom, deadline: float) -> None:
        trials = self._trials
        if job.case.steps:
            job, result, symptom = self._failing_step(job, deadline) or (job, result, symptom)
        specimen = specimen_of(job, trials.settings, trials.label)
        suspected = lead_of(specimen, symptom)
        known = [lead for lead in self.findings if lead.may_explain(suspected)]
        if known:
            likeliest = self.findings[max(known, key=lambda lead: len(lead.needs))]
            # A second cause may hide behind a known one, so such cases are still shrunk, ever more rarely.
            is_due = (len(likeliest.hits) + 1).bit_count() == 1 or job.dtype not in likeliest.dtypes
            if not is_due or time.monotonic() > deadline:
                likeliest.hits.append(self._note(result))
                return

        validator = Validator(trials.settings, job.case.id)
        try:
            first = Failure(validator.first(specimen), result)
        except (InvalidCase, Invalid) as error:
            self.set_aside[f"{job.case.op} was given invalid values: {Invalid.of(error).errors[0]}"] += 1
            return
        shrinker = Shrinker(trials, validator, first, lambda _: self._on_progress())
        try:
            is_minimal = shrinker.shrink(deadline)
            is_confirmed = (shrinker.best is first and symptom.status != "timeout") or shrinker.confirm()
        except KeyboardInterrupt:
            self._record(shrinker, symptom, result, is_minimal=False)
            raise
        if not is_confirmed and symptom.status == "timeout":
            self.set_aside[f"{job.case.op} was slow, but finished when given longer"] += 1
        else:
            self._record(shrinker, symptom, result, is_minimal=is_minimal)

    def _record(self, shrinker: Shrinker, symptom: Symptom, result: Result, *, is_minimal: bool) -> None:
        best = shrinker.best
        if best.case.oddities.is_open and symptom.status != "fail":
            self.set_aside[f"{best.result.op} gave {symptom} on values for which ONNX defines no result"] += 1
            return
        lead = lead_of(best.case.specimen, symptom)
        found = Finding(best, shrinker.tries, is_minimal, [self._note(result)], {result.dtype})
        if (known := self.findings.get(lead)) is not None:
            hits, dtypes = known.hits + found.hits, known.dtypes | found.dtypes
            found = min(known, found, key=lambda each: each.smallest.case.specimen.complexity())
            found.hits, found.dtypes = hits, dtypes
        self.findings[lead] = found

    def _note(self, result: Result) -> int:
        """Returns its number, if it is bad."""
        self._causes.add(result._replace(test=""))  # every case is a test of its own here
        return len(self._causes) - 1

    def by_cause(self) -> Iterator[tuple[Cause, list[Lead]]]:
        """Once the search has ended. A finding goes under the cause that most of its cases have."""
        leads = defaultdict(list)
        for lead in sorted(self.findings, key=lambda each: each.name):
            leads[statistics.mode(map(self._causes.of, self.findings[lead].hits))].append(lead)
        return ((cause, leads[cause]) for cause in self._causes.found if cause in leads)
