"""Runs jobs on one backend in this process: makes the inputs, calls the backend and judges what comes back."""

import inspect
import os
import pickle
import time
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import xxhash

from opvet.cases.inputs import make_inputs
from opvet.core.backend import Backend, take_notes
from opvet.core.case import MODEL, Case
from opvet.core.declarations import parse_precision, with_permitted
from opvet.core.errors import BrokenStart, Crash, Fault, Unsupported, Unusable, suggest
from opvet.core.job import Job
from opvet.core.last_words import condensed
from opvet.core.layouts import check_gaps
from opvet.core.result import BAD_STATUSES, BEYOND_OPVET, SHOWN_VALUES, Status
from opvet.core.tolerance import AUTO, Tolerance
from opvet.gradients.lowering import lowered
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import Verdict, check_form, judge_either_way
from opvet.numerics import products
from opvet.numerics.formats import Array
from opvet.numerics.precision import Precision
from opvet.operators.lookup import operator_of
from opvet.runner.plugins import Registry
from opvet.workers import memory
from opvet.workers.device_products import product_on
from opvet.workers.examiner import Examiner, Run, Stopwatch
from opvet.workers.options import BackendSpec, RunOptions
from opvet.workers.outcome import OUT_OF_MEMORY, BackendInfo, Computed, Outcome
from opvet.workers.timing import measure
from opvet.workers.whole_model import ModelCheck


class _Stop(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def start_backend(spec: BackendSpec, registry: Registry, threads: int) -> tuple[Backend, BackendInfo]:
    """Raises Unusable, with the reason, if it does not start."""
    try:
        cls = pickle.loads(spec.given) if isinstance(spec.given, bytes) else spec.given or registry.backend(spec.name)
        if reason := cls.unusable():
            raise Unusable(reason)
        parameters = inspect.signature(cls).parameters
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
            for key in spec.options.keys() - parameters.keys():
                raise Unusable(f"it has no option '{key}'{suggest(key, parameters)}")
        cls.threads = threads
        backend = cls(**spec.options)
        return backend, BackendInfo(backend.max_workers, {key: str(fact) for key, fact in backend.describe().items()})
    except Unusable:
        raise
    except (Exception, SystemExit) as error:
        raise BrokenStart(f"{type(error).__name__}: {error}\n{_trace(error)}") from error


class Executor:
    """`on_backend(is_running)` is told when the backend's part of a job starts and ends.

    `reference(job)` asks the backend of --reference, whose outputs come back in a Computed.
    """

    def __init__(
        self,
        spec: BackendSpec,
        registry: Registry,
        options: RunOptions,
        threads: int,
        on_backend: Callable[[bool], None] = lambda is_running: None,
        reference: Callable[[Job], Outcome] | None = None,
    ) -> None:
        self._label, self._operators, self._options = spec.label, registry.operators, options
        self._on_backend, self._reference = on_backend, reference
        self._pid = os.getpid()
        try:
            self.backend, self.info = start_backend(spec, registry, threads)
        finally:
            self._leave_if_forked()
        self.is_spoilt = False  # whether an error has left this process unfit for more jobs
        self._backend_seconds = 0.0
        self._small_inputs: dict[str, Array] = {}

    def run(self, job: Job) -> Outcome:
        started = time.perf_counter()
        self._backend_seconds, self._small_inputs = 0.0, {}
        device = self.backend.reference_device
        token = products.elsewhere.set(partial(product_on, device) if device else None)
        try:
            outcome = self._check(job)
        except _Stop as stop:
            outcome = stop.outcome
        except MemoryError:
            outcome = Outcome(
                "error", "opvet ran out of memory while making or judging this case", tags=(OUT_OF_MEMORY,)
            )
        except Exception as error:
            message = f"the reference, not the backend, raised {type(error).__name__}: {error}"
            outcome = Outcome("error", message, detail=_trace(error))
        finally:
            products.elsewhere.reset(token)
        seconds, notes = time.perf_counter() - started, take_notes() + outcome.notes
        small = self._small_inputs if outcome.status in BAD_STATUSES else {}
        return outcome._replace(seconds=seconds, backend_seconds=self._backend_seconds, notes=notes, small_inputs=small)

    def _check(self, job: Job) -> Outcome:
        if job.unsupported:
            return Outcome("unsupported", job.unsupported, tags=(BEYOND_OPVET,))
        if job.may_lower and not self.backend.has_gradients:
            job = self._lowered(job)
        case, repeat = job.case, self._options.repeat
        if not isinstance(self.backend, Examiner):
            self._require_support(case)
        if reason := memory.refusal(job):
            return Outcome("error", reason)
        if isinstance(self.backend, Examiner):
            return self._examined(self.backend, job)
        operator = operator_of(case.forward, self._operators)
        inputs = make_inputs(operator, case, job.sources, self._options.seed)
        given = zip(case.inputs, inputs, strict=True)
        self._small_inputs = {t.name: x.copy() for t, x in given if t and x is not None and x.size <= SHOWN_VALUES}
        expectation = Expectation(operator, case, inputs, job.expect)
        if self._options.is_reference:
            return self._as_reference(job, inputs)
        theirs = None
        if self._reference is not None and not (job.expect and all(values is not None for values in job.expect)):
            expectation, theirs = self._compared_with(self._reference(job), expectation, job)
            case = expectation.case
        rules = [job.rule_for(self._label, tensor.name) for tensor in case.outputs]
        tolerances = [rule.tolerance for rule in rules]
        notes = tuple(f"tolerance {rule.tolerance}: {rule.reason}" for rule in rules if rule.reason)

        first: list[Array] = []
        differing: list[str] = []
        worst, located = Verdict(True, 0.0), None
        for turn in range(repeat):
            outputs, declared = self._compute(case, inputs)
            if turn and check_form(case, outputs) is None:
                if not (difference := _difference(case, first, outputs)):
                    continue
                differing.append(difference)
            precision = parse_precision("+".join(filter(None, (declared, theirs))))
            as_a_whole = partial(self._verdict, expectation, tolerances=tolerances, declared=precision)
            if case.op == MODEL and case.steps:
                is_plain = not expectation.given and all(each == AUTO for each in tolerances)
                model = ModelCheck(expectation, self._operators, self._attempt)
                verdict, located = model.judged(outputs, as_a_whole, is_by_reference=is_plain)
            else:
                verdict = as_a_whole(outputs)
            if not verdict.passed:
                worst = verdict._replace(message=f"Run {turn + 1} of {repeat}: {verdict.message}") if turn else verdict
                break
            worst = max(verdict, worst, key=lambda each: (each.inconclusive, each.used or 0))
            if turn == 0 and repeat > 1:
                first = [np.array(output) for output in outputs]

        tags = worst.tags
        if declared:
            notes += (f"judged at the declared precision {declared}",)
        if differing:
            tags += ("nondeterministic",)
            notes += (f"{len(differing)} of {turn} repeats differ from the first run; {differing[0]}",)
        timing = self._compute(case, inputs, timed=True)[0] if worst.passed and self._options.timing else None
        return Outcome.of(worst, notes)._replace(tags=tags, timing=timing, located=located)

    def _attempt(self, case: Case, inputs: Sequence[Array | None]) -> tuple[Any, str | None] | None:
        """For a part of a model. Its notes and its time are not the case's."""
        notes, seconds = take_notes(), self._backend_seconds
        try:
            return self._compute(case._replace(id=f"{case.id} (part)"), inputs)
        except _Stop:
            return None
        finally:
            take_notes()
            self._backend_seconds = seconds
            for note in notes:
                self.backend.note(note)

    def _lowered(self, job: Job) -> Job:
        try:
            job, note = lowered(job)
        except Unsupported as error:
            raise _Stop(Outcome("unsupported", str(error))) from None
        self.backend.note(note)
        return job

    def _require_support(self, case: Case) -> None:
        if not case.steps and case.op in self._operators and self._operators[case.op].is_function:
            raise _Stop(Outcome("unsupported", f"{case.op} is a function that only the backend `kernels` runs"))
        if not case.gradients:
            return
        if not self.backend.has_gradients:
            raise _Stop(Outcome("unsupported", "the backend computes no gradients"))
        from opvet.gradients.judging import gradient_operator

        try:
            gradient_operator(case, self._operators)
        except Unsupported as error:
            raise _Stop(Outcome("unsupported", str(error), tags=(BEYOND_OPVET,))) from None

    def _verdict(
        self, expected: Expectation, outputs: Any, tolerances: list[Tolerance], declared: Precision, **how: bool
    ) -> Verdict:
        if not expected.case.gradients:
            return judge_either_way(expected, {}, outputs, tolerances, declared, **how)
        from opvet.gradients.judging import judge_with_gradients

        return judge_with_gradients(expected, outputs, tolerances, declared, self._operators)

    def _examined(self, examiner: Examiner, job: Job) -> Outcome:
        stopwatch = Stopwatch(self._on_backend)
        try:
            return examiner.examine(job, Run(self._label, self._options, stopwatch))
        except BaseException as error:
            if stopwatch.is_running:
                return self._outcome_of(error)
            self.is_spoilt = not examiner.survives(error)
            raise
        finally:
            self._leave_if_forked()
            stopwatch.stop()
            self._backend_seconds = stopwatch.seconds

    def _as_reference(self, job: Job, inputs: Sequence[Array | None]) -> Outcome:
        outputs, declared = self._compute(job.case, inputs)
        case = _with_shapes_of(outputs, job.case) if job.has_open_shapes else job.case
        if problem := check_form(case, outputs):
            return Outcome("fail", problem)
        return Outcome("pass", extra=Computed([np.asarray(output) for output in outputs], declared))

    def _compared_with(self, theirs: Outcome, expectation: Expectation, job: Job) -> tuple[Expectation, str | None]:
        assert self._options.reference is not None
        who = f"the reference backend {self._options.reference.label}"
        if theirs.status != "pass":
            status: Status = "unsupported" if theirs.status == "unsupported" else "error"
            message = f"{who} gave no output: {theirs.message}"
            raise _Stop(Outcome(status, message, tags=(BEYOND_OPVET,), detail=theirs.detail))
        outputs, declared = theirs.extra
        self.backend.note(f"compared with {who}" + (f", which declares {declared}" if declared else ""))
        stated = job.expect or [None] * len(outputs)
        given = [output if values is None else values for output, values in zip(outputs, stated, strict=True)]
        case = _with_shapes_of(outputs, job.case) if job.has_open_shapes else job.case
        return expectation._replace(case=case, given=given, given_by_kernel=True), declared

    def _compute(self, case: Case, inputs: Sequence[Array | None], *, timed: bool = False) -> tuple[Any, str | None]:
        """The backend's outputs and declared precision. It gets its own views of everything it could change."""
        before = [_fingerprint(x) for x in inputs]
        own_case = case._replace(attrs=pickle.loads(pickle.dumps(case.attrs)) if case.attrs else {})
        self._on_backend(True)
        try:
            call = self.backend.prepare(own_case, [x if x is None else x.view() for x in inputs])
            if timed:
                operator, beat = operator_of(case.forward, self._operators), lambda: self._on_backend(True)
                return measure(call, self.backend.synchronize, self._options.timing, beat, operator, case), None
            started = time.perf_counter()
            outputs = call()
            self.backend.synchronize()
            self._backend_seconds += time.perf_counter() - started
            self._check_layouts(case, outputs)
            declared = with_permitted(case, self.backend.precision(own_case))
            parse_precision(declared)
        except Unsupported as error:
            raise _Stop(Outcome("unsupported", str(error) or "the backend has no kernel for this case")) from None
        except BaseException as error:
            raise _Stop(self._outcome_of(error)) from None
        finally:
            self._leave_if_forked()
            self._on_backend(False)
        for tensor, x, fingerprint in zip(case.inputs, inputs, before, strict=True):
            if tensor is not None and _fingerprint(x) != fingerprint:
                raise _Stop(Outcome("fail", f"the backend wrote to its input {tensor.name}", tags=("input-changed",)))
        return outputs, declared

    def _check_layouts(self, case: Case, outputs: Any) -> None:
        for tensor, y in zip(case.outputs, outputs if isinstance(outputs, list | tuple) else (), strict=False):
            if tensor.layout and not check_gaps(tensor, y):
                self.backend.note(f"the backend chose the layout of {tensor.name} itself")

    def close(self) -> Outcome | None:
        """What went wrong, if anything. A backend may check its guards only now."""
        try:
            self.backend.close()
        except BaseException as error:
            outcome = self._outcome_of(error)
            return outcome._replace(message=f"while the backend closed: {outcome.message}")
        finally:
            self._leave_if_forked()
        return None

    def _outcome_of(self, error: BaseException) -> Outcome:
        self._leave_if_forked(error)
        if isinstance(error, KeyboardInterrupt) and self._options.in_process:
            raise error
        if isinstance(error, Fault):
            return Outcome("fail", str(error), tags=(error.tag,))
        if isinstance(error, Crash):
            return Outcome("crash", str(error), detail=condensed(error.output)[-8000:])
        if isinstance(error, SystemExit):
            self.is_spoilt = True
            return Outcome("crash", f"the backend called sys.exit({error.code!r})", detail=_trace(error))
        self.is_spoilt = not self.backend.survives(error)
        tags = (OUT_OF_MEMORY,) * isinstance(error, MemoryError)
        return Outcome("error", condensed(f"{type(error).__name__}: {error}"), tags=tags, detail=_trace(error))

    def _leave_if_forked(self, error: BaseException | None = None) -> None:
        """A child that the backend has forked ends as it comes back, or it would give results of its own."""
        if os.getpid() != self._pid:
            code = error.code if isinstance(error, SystemExit) else int(error is not None)
            os._exit(code if isinstance(code, int) else int(code is not None))


def _with_shapes_of(outputs: Any, case: Case) -> Case:
    if not isinstance(outputs, list | tuple) or len(outputs) != len(case.outputs):
        return case
    shaped = (tensor._replace(shape=np.shape(y)) for tensor, y in zip(case.outputs, outputs, strict=True))
    return case._replace(outputs=tuple(shaped))


def _fingerprint(array: Array | None) -> int:
    # Hashing is several times cheaper than keeping a copy to compare with.
    return 0 if array is None else xxhash.xxh3_64_intdigest(array.ravel(order="K").view(np.uint8).data)


def _difference(case: Case, first: Sequence[Array], again: Sequence[Array]) -> str | None:
    for tensor, a, b in zip(case.outputs, first, again, strict=True):
        bits = np.dtype(f"u{a.itemsize}")
        if count := np.count_nonzero((a.view(bits) != np.asarray(b).view(bits)) & ((a == a) | (b == b))):
            return f"{count:,} of {a.size:,} elements of {tensor.name}"
    return None


def _trace(error: BaseException) -> str:
    frames = error.__traceback__
    lines = traceback.format_exception(type(error), error, frames and frames.tb_next, limit=-12)
    return condensed("".join(lines))[-8000:]
