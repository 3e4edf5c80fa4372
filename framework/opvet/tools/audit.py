"""Mutation testing for suites: which of the catalogue's faults would a suite let through?"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opvet.cases.inputs import make_inputs
from opvet.core.job import Job
from opvet.core.operator import Operator
from opvet.core.tolerance import AUTO, Tolerance
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import judge
from opvet.numerics.formats import Array
from opvet.tools.catalogue import FAULTS, SOUND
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
    unaudited: set[str] = field(default_factory=set)  # operators and types that the catalogue has no faults for


def audit(
    jobs: Iterable[Job],
    operators: Mapping[str, Operator],
    seed: int = 0,
    backend: str = "",
    on_progress: Callable[[str], None] = lambda text: None,
) -> Audit:
    """`backend` picks which of the suite's overrides apply."""
    groups: defaultdict[tuple[str, str], list[Job]] = defaultdict(list)
    found = Audit()
    for job in jobs:
        if not job.unsupported and not job.case.steps and _kernels(FAULTS, job):
            groups[job.case.op, job.dtype].append(job)
        else:
            found.unaudited.add(job.case.op)
    found.unaudited -= {op for op, _ in groups}
    for (op, dtype), group in groups.items():
        on_progress(f"{op} {dtype}")
        _audit_group(sorted(group, key=lambda job: job.cost), operators[op], seed, backend, found)
    return found


def _kernels(kernels: list[Kernel], job: Job) -> list[Kernel]:
    return [kernel for kernel in kernels if job.case.op in kernel.ops and job.dtype in kernel.dtypes]


def _audit_group(jobs: list[Job], operator: Operator, seed: int, backend: str, found: Audit) -> None:
    """Cheapest cases first, and each fault only until one catches it."""
    uncaught, sound = _kernels(FAULTS, jobs[0]), _kernels(SOUND, jobs[0])
    found.tried += len(uncaught)
    too_loose: dict[str, str] = {}
    for job in jobs:
        tolerance = job.rule_for(backend, job.case.outputs[0].name).tolerance
        is_suspect = tolerance != AUTO and all(alarm.job.origin != job.origin for alarm in found.false_alarms)
        if not uncaught and not is_suspect:
            continue
        trial = _Trial(job, operator, make_inputs(operator, job.case, job.sources, seed))
        for kernel in sound if is_suspect else ():
            if trial.fails(kernel, tolerance) and not trial.fails(kernel, AUTO):
                found.false_alarms.append(FalseAlarm(kernel.name, job, tolerance))
                break
        # A case that fails a sound kernel too says nothing about the fault.
        if not uncaught or trial.fails(sound[0], tolerance) is not False:
            continue
        uncaught = [fault for fault in uncaught if not trial.fails(fault, tolerance)]
        for fault in uncaught if tolerance != AUTO else ():
            if fault.name not in too_loose and trial.fails(fault, AUTO):
                place = job.origin.location
                too_loose[fault.name] = f"a tighter tolerance than {tolerance} at {place}; `auto` catches it"
    found.gaps += [
        Gap(fault.name, operator.name, jobs[0].dtype, too_loose.get(fault.name, fault.advice)) for fault in uncaught
    ]


class _Trial:
    """One case's first output, which is what the catalogue's kernels compute."""

    def __init__(self, job: Job, operator: Operator, inputs: Sequence[Array | None]) -> None:
        case = job.case._replace(outputs=job.case.outputs[:1])
        self._expectation = Expectation(operator, case, inputs, job.expect[:1])

    def fails(self, kernel: Kernel, tolerance: Tolerance) -> bool | None:
        """None where the kernel does not apply."""
        output = kernel.output(self._expectation.case, self._expectation.inputs)
        return None if output is None else not judge(self._expectation, [output], [tolerance], explains=False).passed
