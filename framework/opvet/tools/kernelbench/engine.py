"""The engine's part: a job for each type, kind of data and seed, and the kernel's file as their backend."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import oslex

from opvet.cases.mistakes import Invalid
from opvet.core.case import DEFAULT_OPSET, Case
from opvet.core.declarations import parse_precision
from opvet.core.dtypes import parse_dtype
from opvet.core.errors import InvalidCase, UsageError, suggest
from opvet.core.job import Job, Origin
from opvet.core.result import Result
from opvet.core.tolerance import Rule
from opvet.numerics.formats import NAMES, is_float
from opvet.runner.coverage import Ask
from opvet.runner.engine import Engine, Request
from opvet.runner.results import result_of
from opvet.suite.expansion import Plan
from opvet.suite.jobs import Settings
from opvet.suite.schema import parse_tolerance
from opvet.suite.selection import Selection
from opvet.tools.kernelbench.backend import AS_WRITTEN, BAD_REFERENCE, LEFT_OUT, KernelFile
from opvet.tools.kernelbench.files import SEEDS, Pair, checked_reference, model_line, parse_constants
from opvet.workers.outcome import Outcome
from opvet.workers.worker import TIMED_APART

_DATA = ("given", "zero-mean", "negative", "large", "weights")


class CheckEngine(Engine):
    """`pair` has no constants yet: `settings` are those of `--set`, as typed."""

    def __init__(self, request: Request, pair: Pair, settings: Sequence[str], seeds: int) -> None:
        for file in (pair.reference, pair.kernel):
            if not Path(file).is_file():
                raise UsageError(f"{file}: no such file")
        if seeds < 1:
            raise UsageError("--seeds must be at least 1")
        tree = checked_reference(pair.reference)
        self._pair = pair._replace(constants=parse_constants(settings, pair.reference, tree))
        self._settings, self._seeds, self._line = settings, seeds, model_line(tree)
        self._jobs = self._selected(request)
        backend = type("KernelFile", (KernelFile,), {"name": pair.kernel, "pair": self._pair})
        super().__init__(replace(request, backends=[backend], jobs=1))
        self.records.keeps_last_failed = False

    def plan(self, targets: Sequence[str], *, to_run: bool = True, is_whole_run: bool = True) -> Plan:
        plan = Plan([], Settings({}), Selection(), [])
        plan.include(self._jobs)
        dtypes = dict.fromkeys(job.dtype for job in self._jobs if job.dtype != AS_WRITTEN)
        self.asks = [Ask(f"--dtype {dtype}", "dtype", [dtype]) for dtype in dtypes]
        return plan

    def _selected(self, request: Request) -> list[Job]:
        try:
            parse_precision(self._pair.precision)
            rules = () if request.tolerance is None else (Rule(parse_tolerance(request.tolerance)),)
            dtypes = dict.fromkeys(parse_dtype(name) for names in request.dtypes for name in names.split(","))
        except (InvalidCase, Invalid, ValueError) as error:
            raise UsageError(str(error)) from None
        for dtype in dtypes:
            if not is_float(dtype) or dtype.itemsize < 2:
                raise UsageError(f"--dtype {NAMES[dtype]}: choose from float32, float16, bfloat16, float64")
        jobs = {
            job.case.id: job._replace(rules=rules)
            for dtype in [NAMES[dtype] for dtype in dtypes] or [AS_WRITTEN]
            for data in _DATA
            for draw in range(self._seeds if data == "given" else 1)
            for job in [self._job(dtype, data, draw)]
        }
        for case_id in set(request.cases) - jobs.keys():
            raise UsageError(f"no case has the id '{case_id}'{suggest(case_id, jobs)}")
        return [job for case_id, job in jobs.items() if case_id in request.cases or not request.cases]

    def _job(self, dtype: str, data: str, draw: int) -> Job:
        file = self._pair.reference
        origin = Origin(file, Path(file).stem, data, file, self._line)
        label = "-".join([f"draw{draw + 1}"] + [dtype] * (dtype != AS_WRITTEN))
        case = Case(f"{origin.suite}/{data}[{label}]", "Model", DEFAULT_OPSET, {}, (), ())
        return Job(case, origin, dtype, (), cost=TIMED_APART)

    def _result(self, job: Job, outcome: Outcome, label: str, options: str) -> Result | None:
        if BAD_REFERENCE in outcome.tags:
            raise UsageError(outcome.message)
        if LEFT_OUT in outcome.tags:
            if outcome.message or self.request.cases:
                self.notices.append(f"{job.case.id} is left out: {outcome.message or 'it would add nothing'}")
            return None
        result = result_of(job, outcome, label, self._rerun(job))
        return result._replace(opset=None, **outcome.extra or {})

    def _rerun(self, job: Job) -> str:
        pair = self._pair
        words = [pair.reference, pair.kernel, "--case", job.case.id, *self.request.rerun_options()]
        words += [word for text in self._settings for word in ("--set", text)] + ["--grad"] * pair.grad
        for name, value in (("--precision", pair.precision), ("--device", pair.device)):
            words += [name, value] if value else []
        words += ["--seeds", str(self._seeds)] * (self._seeds > SEEDS)
        return f"opvet check {oslex.join(words)}"
