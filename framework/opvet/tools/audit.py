"""Mutation testing for suites: which of the catalogue's faults would a suite let through?"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

from opvet.cases.inputs import make_inputs
from opvet.core.job import Job
from opvet.core.operator import Operator
from opvet.core.tolerance import AUTO, Tolerance
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import judge
from opvet.numerics.formats import Array
from opvet.operators.lookup import operator_of
from opvet.tools import mutation
from opvet.tools.catalogue import kernels_for
from opvet.tools.catalogue.kernel import Kernel


class Gap(NamedTuple):
    """A fault that no case of an operator and dtype would catch."""

    fault: str
    op: str
    dtype: str
    advice: str


class FalseAlarm(NamedTuple):
    kernel: str
    job: Job
    tolerance: Tolerance


@dataclass
class Audit:
    tried: int = 0  # faults, counted once for each operator and dtype
    gaps: list[Gap] = field(default_factory=list)
    false_alarms: list[FalseAlarm] = field(default_factory=list)
    unaudited: set[str] = field(default_factory=set)  # operators without a reference


def audit(
    jobs: Iterable[Job],
    operators: Mapping[str, Operator],
    seed: int = 0,
    backend: str = "",
    on_progress: Callable[[str], None] = lambda text: None,
    *,
    with_mutants: bool = False,
) -> Audit:
    """`backend` picks which of the suite's overrides apply."""
    groups: defaultdict[tuple[str, str], list[Job]] = defaultdict(list)
    found = Audit()
    for job in (job.forward for job in jobs):
        if not job.unsupported and operator_of(job.case, operators).reference is not None:
            groups[job.case.op, job.dtype].append(job)
        else:
            found.unaudited.add(job.case.op)
    found.unaudited -= {op for op, _ in groups}
    if with_mutants:
        audited = (job for group in groups.values() for job in group)
        for op, dtype, caught, survivors in mutation.scores(audited, operators, seed, backend, on_progress):
            found.tried += len(caught) + len(survivors)
            found.gaps += [Gap(str(mutant), op, dtype, mutant.advice) for mutant in survivors]
    for (op, dtype), group in groups.items():
        on_progress(f"{op} {dtype}")
        progress = _Progress(found)
        for job, kernels in _with_kernels(sorted(group, key=lambda job: job.cost), operators):
            tolerances = [job.rule_for(backend, y.name).tolerance for y in job.case.outputs]
            progress.add(_Trial(job, operator_of(job.case, operators), seed, tolerances), kernels)
        found.tried += len(progress.caught) + len(progress.advice)
        found.gaps += [Gap(fault, op, dtype, advice) for fault, advice in progress.advice.items()]
    return found


def _with_kernels(jobs: list[Job], operators: Mapping[str, Operator]) -> Iterator[tuple[Job, list[Kernel]]]:
    by_form: dict[Any, list[Kernel]] = {}
    for job in jobs:
        cases = job.case, *(step.case for step in job.case.steps)
        form = tuple((case.op, *(x and x.dtype for x in (*case.inputs, None, *case.outputs))) for case in cases)
        if form not in by_form:
            by_form[form] = kernels_for(job.case, operators)
        yield job, by_form[form]


class _Trial:
    """One case. Its inputs are drawn only if a kernel is tried."""

    def __init__(self, job: Job, operator: Operator, seed: int, tolerances: list[Tolerance]) -> None:
        self.job, self.tolerances, self._operator, self._seed = job, tolerances, operator, seed
        self.stated = next((each for each in tolerances if each != AUTO), None)
        self.has_auto = all(operator.can_judge(y.dtype) for y in job.case.outputs)

    @cached_property
    def _expectation(self) -> Expectation:
        inputs = make_inputs(self._operator, self.job.case, self.job.sources, self._seed)
        return Expectation(self._operator, self.job.case, inputs, self.job.expect)

    def run(self, kernel: Kernel) -> list[Array] | None:
        return kernel.outputs(self.job.case, self._expectation.inputs)

    def fails(self, outputs: list[Array], *, by_auto: bool = False) -> bool:
        tolerances = [AUTO] * len(outputs) if by_auto else self.tolerances
        return not judge(self._expectation, outputs, tolerances, explains=False).passed


class _Progress:
    """Through the cases of one operator and dtype: cheapest first, and each fault only until one catches it."""

    def __init__(self, found: Audit) -> None:
        self._found = found
        self.caught: set[str] = set()
        self.advice: dict[str, str] = {}  # for each fault that is not
        self._too_loose: set[str] = set()

    def add(self, trial: _Trial, kernels: list[Kernel]) -> None:
        sound = [kernel for kernel in kernels if kernel.is_sound]
        self._try_sound(trial, sound)
        faults = [kernel for kernel in kernels if not kernel.is_sound and kernel.name not in self.caught]
        for fault in faults:
            if not fault.may_be_harmless:
                self.advice.setdefault(fault.name, fault.advice)
        right = next(filter(None, map(trial.run, sound)), None) if faults else None
        if right is None:
            return
        is_telling = cache(lambda: not trial.fails(right))
        for fault in faults:
            # A case that fails a sound kernel too says nothing about the fault.
            if not ((got := trial.run(fault)) and _differ(got, right) and is_telling()):
                continue
            if trial.fails(got):
                self.caught.add(fault.name)
                self.advice.pop(fault.name, None)
            elif (
                trial.stated and trial.has_auto and fault.name not in self._too_loose and trial.fails(got, by_auto=True)
            ):
                self._too_loose.add(fault.name)
                place = trial.job.origin.location
                self.advice[fault.name] = f"a tighter tolerance than {trial.stated} at {place}; `auto` catches it"
            else:
                self.advice.setdefault(fault.name, fault.advice)

    def _try_sound(self, trial: _Trial, sound: list[Kernel]) -> None:
        if trial.stated is None or any(alarm.job.origin == trial.job.origin for alarm in self._found.false_alarms):
            return
        for kernel in sound:
            if (got := trial.run(kernel)) and trial.fails(got) and not trial.fails(got, by_auto=True):
                self._found.false_alarms.append(FalseAlarm(kernel.name, trial.job, trial.stated))
                return


def _differ(outputs: Sequence[Array], others: Sequence[Array]) -> bool:
    return any(y.tobytes() != other.tobytes() for y, other in zip(outputs, others, strict=True))
