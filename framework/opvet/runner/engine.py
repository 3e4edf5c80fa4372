"""The one way from targets to results, which the CLI, the pytest plugin and the Python API all take."""

import itertools
import shlex
from collections.abc import Generator, Iterable, Iterator, Sequence
from types import TracebackType
from typing import Any, Self

from opvet.core.backend import Backend
from opvet.core.errors import BrokenStart, Unusable, UsageError
from opvet.core.job import Job
from opvet.core.result import Result
from opvet.runner.last_failed import NONE_FAILED
from opvet.runner.placement import Workers, start_workers
from opvet.runner.planning import Planner
from opvet.runner.plugin_trial import safe_registry
from opvet.runner.plugins import Registry
from opvet.runner.records import Records
from opvet.runner.request import Request
from opvet.runner.shards import parse_shard, weight
from opvet.suite.expansion import Plan
from opvet.workers.options import BackendSpec, RunOptions, parse_backend
from opvet.workers.outcome import Outcome
from opvet.workers.process import discard_spares

__all__ = ["Engine", "Request"]

_WEIGHED = 2_500  # jobs, from which the progress bar estimates the whole run


class Engine:
    """Owns the workers; use it in a `with` statement."""

    def __init__(self, request: Request) -> None:
        request.check()
        self.request = request
        self.shard = parse_shard(request.shard)
        self.records = Records(request.known, request.update_known)
        self.is_cut_short = False  # by `maxfail`
        self.weight_done = 0
        self._only: dict[str, set[str]] | None = None  # by backend, the ids that `last_failed` leaves
        self.registry = Registry(request.plugins) if request.in_process else safe_registry(request.plugins)
        self.notices = [str(plugin) for plugin in self.registry.broken]
        self.facts: dict[str, dict[str, str]] = {}  # what each backend that was started says of itself
        reference = None if request.reference is None else self._spec(request.reference)
        self._options = RunOptions(
            seed=request.seed,
            jobs=request.jobs,
            timeout=request.timeout,
            repeat=request.repeat,
            in_process=request.in_process,
            reference=reference,
            cores=request.cores,
            scheduler=request.scheduler,
            timing=request.timing,
        )
        self._specs: dict[str, BackendSpec] = {}  # by label, those that are to run
        self._caps: dict[str, int | None] = {}  # by label, the `max_workers` of those that were started
        self._pools: dict[str, Workers] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if kind is None:
            self.close()
        self.kill()

    def close(self) -> None:
        try:
            for label in list(self._pools):
                self.release(label)
        finally:
            self.kill()

    def kill(self) -> None:
        while self._pools:
            self._pools.popitem()[1].kill()
        discard_spares()

    def plan(self, targets: Sequence[str], *, to_run: bool = True, is_whole_run: bool = True) -> Plan:
        """Raises SuiteError with every mistake in the targets."""
        planner = Planner(self.request, self.registry, self.notices)
        if not (self.request.last_failed and is_whole_run):
            return planner.plan(targets, to_run=to_run, is_whole_run=is_whole_run)
        failed = self.records.last_failed.of([self._spec(backend).label for backend in self.request.backends])
        plan = planner.plan(targets, to_run=to_run, preferred=itertools.chain(*failed.values()))
        if planner.is_narrowed:
            self._only = failed
        else:
            self.notices.append(NONE_FAILED)
        return plan

    def imported(self, targets: Sequence[str]) -> tuple[list[dict[str, Any]], int]:
        return Planner(self.request, self.registry, self.notices).imported(targets)

    def start_backends(self) -> None:
        """Starts a first worker for each backend, without waiting for it."""
        asked = self.request.backends
        # A loose plugin is named in order to be tested, so its failure must not turn into a green run of the rest.
        for plugin in self.registry.broken if not asked else ():
            if plugin.name in self.request.plugins:
                raise UsageError(str(plugin))
        for backend in asked or [name for name in self.registry.backends if name != "numpy"]:
            spec = self._spec(backend)
            if spec == self._options.reference:
                raise UsageError(f"{spec.label} cannot be its own reference, as it would always agree")
            if self._specs.setdefault(spec.label, spec) != spec:
                raise UsageError(f"two different backends are named {spec.label}")
            if not self._namesakes(spec.label):
                self._pool(spec.label)

    def backends(self) -> list[str]:
        """The labels of the backends to run: those asked for, which must be usable, or else all that are."""
        if not self._specs:
            self.start_backends()
        for label in [label for label in self._specs if label not in self.facts]:
            if (error := self._try(label)) is None:
                continue
            is_slip = isinstance(error, BrokenStart) and self.registry.is_loose(label)
            if self.request.backends or is_slip:
                raise UsageError(f"the backend {label} is not usable: {error}")
            first_line = str(error).partition("\n")[0]
            self.notices.append(f"{label} is left out: {first_line}")
            del self._specs[label]
        if not self._specs:
            self._specs["numpy"] = self._spec("numpy")
            self._try("numpy")
        return list(self._specs)

    def survey(self) -> dict[str, str | None]:
        """Why each registered backend is not usable, or None."""
        self._specs = {name: self._spec(name) for name in self.registry.backends}
        for name in self._specs:
            self._pool(name)
        errors = {name: self._try(name) for name in self._specs}
        return {name: None if error is None else str(error) or "it gives no reason" for name, error in errors.items()}

    def rivals(self, label: str) -> list[str]:
        """The same backend with other options, if it caps its workers: they may need the one device."""
        return [other for other in self._namesakes(label) if self._caps.get(other)]

    def _namesakes(self, label: str) -> list[str]:
        return [other for other, spec in self._specs.items() if other != label and spec.name == self._specs[label].name]

    def _try(self, label: str) -> Unusable | None:
        try:
            info = self._pool(label).info()
        except Unusable as error:
            self._pools.pop(label).kill()
            return error
        self.facts[label], self._caps[label] = info.facts, info.max_workers
        return None

    def results(self, label: str, jobs: Iterable[Job]) -> Iterator[Result]:
        """Runs the jobs on one of `backends()`, and yields their results as they finish."""
        try:
            for job, outcome in self._pool(label).run(jobs):
                yield self._result(label, job, outcome)
        except Unusable as error:
            raise UsageError(f"the backend {label} is no longer usable: {error}") from None

    def run(self, plan: Plan) -> Generator[Result, None, None]:
        """The run's results. When it ends or is closed, the records are brought up to date."""
        bad, is_complete = 0, False
        try:
            for label in self.backends():
                for result in self.results(label, self._share(label, plan.longest_first())):
                    self.records.add(result, self.facts[label])
                    yield result
                    bad += result.is_bad
                    if bad == self.request.maxfail > 0:
                        self.is_cut_short = True
                        self.kill()
                        return
                self.release(label)
            is_complete = True
        finally:
            self.notices += self.records.finish(is_complete=is_complete, is_partial=self.request.is_partial)

    def extent(self, plan: Plan) -> tuple[int, int]:
        """How many results `run` will give, and their weight. Beyond the plan's early jobs, both are estimates."""
        early = list(itertools.islice(plan.longest_first(), _WEIGHED))
        weights = [weight(job) for label in self.backends() for job in self._share(label, early)]
        if len(early) < _WEIGHED:
            return len(weights), sum(weights)
        more = max(plan.size - len(early), 0) * len(weights) // len(early)
        return len(weights) + more, sum(weights) + more * weight(early[-1])

    def _share(self, label: str, jobs: Iterable[Job]) -> Iterable[Job]:
        if self._only is not None:
            ids = self._only.get(label, set())
            jobs = (job for job in jobs if job.case.id in ids)
        return jobs if self.shard is None else self.shard.of(jobs)

    def release(self, label: str) -> None:
        if problem := self._pools[label].close():
            self.notices.append(f"{label} did not close cleanly: {problem.splitlines()[-1]}")
        del self._pools[label]

    def _spec(self, backend: str | type[Backend]) -> BackendSpec:
        if isinstance(backend, str):
            spec = parse_backend(backend)
            self.registry.backend(spec.name)
            return spec
        if not (isinstance(backend, type) and issubclass(backend, Backend)):
            raise UsageError(f"a backend is a name or a subclass of opvet.Backend, not {backend!r}")
        import cloudpickle

        return BackendSpec(backend.name, backend.name, {}, cloudpickle.dumps(backend))

    def _pool(self, label: str) -> Workers:
        if label not in self._pools:
            for rival in self._pools.keys() & self.rivals(label):
                self.release(rival)
            self._pools[label] = start_workers(self._specs[label], self.registry, self._options)
        return self._pools[label]

    def _result(self, label: str, job: Job, outcome: Outcome) -> Result:
        case, origin = job.case, job.origin
        self.weight_done += weight(job)
        tolerance = str(job.rule_for(label, case.outputs[0].name).tolerance) if case.outputs else ""
        result = Result(
            id=case.id,
            suite=origin.suite,
            test=origin.test,
            location=origin.location,
            op=case.op,
            attrs=case.attrs,
            dtype=job.dtype,
            backend=label,
            tolerance=tolerance,
            status=outcome.status,
            message=outcome.message,
            used=outcome.used,
            seconds=outcome.seconds,
            backend_seconds=outcome.backend_seconds,
            notes=outcome.notes,
            tags=outcome.tags,
            mismatch=outcome.mismatch,
            detail=outcome.detail,
            timing=outcome.timing,
        )
        if self.records.known is not None:
            result = self.records.known.judged(result, self.facts[label], accepts_all=self.request.update_known)
        if result.status in ("pass", "unsupported"):
            return result
        words = ["opvet", "run", origin.target, "--case", case.id, "-b", label, *self.request.rerun_options()]
        if result.status == "xpass":
            words += ["--known", str(self.request.known)]
        return result._replace(rerun=shlex.join(words))
