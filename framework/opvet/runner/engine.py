"""The one way from targets to results, which the CLI, the pytest plugin and the Python API all take."""

import itertools
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from types import TracebackType
from typing import Any, NamedTuple, Self

import oslex

from opvet.core.backend import Backend
from opvet.core.errors import BrokenStart, Unusable, UsageError
from opvet.core.job import Job
from opvet.core.result import Result
from opvet.runner.coverage import Ask, Coverage, is_narrowing, parse_percent
from opvet.runner.last_failed import NONE_FAILED
from opvet.runner.models import NodeCounts, with_located_case
from opvet.runner.placement import Workers, start_workers
from opvet.runner.planning import Planner
from opvet.runner.plugin_trial import safe_registry
from opvet.runner.plugins import Registry
from opvet.runner.records import Records
from opvet.runner.request import Replay, Request
from opvet.runner.results import result_of, result_outside_cases
from opvet.runner.shards import parse_shard, weight
from opvet.suite.expansion import Plan
from opvet.workers import launcher
from opvet.workers.options import BackendSpec, RunOptions, parse_backend
from opvet.workers.outcome import Outcome
from opvet.workers.process import discard_spares

__all__ = ["Engine", "Request"]

_WEIGHED = 2_500  # jobs, from which the progress bar estimates the whole run


class Round(NamedTuple):
    """The cases that run with one set of options. Only `last_failed` gives a run more than one."""

    request: Request
    plan: Plan
    only: set[tuple[str, str]] | None = None  # backends and ids


class Engine:
    """Owns the workers; use it in a `with` statement."""

    def __init__(self, request: Request) -> None:
        request.check()
        self.request = request
        self.shard = parse_shard(request.shard)
        self.records = Records(request.known, request.update_known)
        self.is_cut_short = False  # by `maxfail`
        self.weight_done = 0
        self.asks: list[Ask] = []  # of the last plan
        self.mishaps: dict[str, Result] = {}  # by label, the first thing that went wrong outside any case
        self._least_checked = parse_percent(request.min_checked)
        self._nodes = NodeCounts()
        self._replays: list[Round] = []
        launcher.hold(self)
        try:
            self.registry = Registry(request.plugins) if request.in_process else safe_registry(request.plugins)
            self._options = self._run_options(request)
        except BaseException:
            launcher.release(self)
            raise
        self.notices = [str(plugin) for plugin in self.registry.broken]
        self.facts: dict[str, dict[str, str]] = {}  # what each backend that was started says of itself
        self._specs: dict[str, BackendSpec] = {}  # by label, those that are to run
        self._caps: dict[str, int | None] = {}  # by label, the `max_workers` of those that were started
        self._pools: dict[str, Workers] = {}
        self._requests: dict[str, Request] = {}  # by label, that of a replay whose options its workers have

    def _run_options(self, request: Request) -> RunOptions:
        return RunOptions(
            seed=request.seed,
            jobs=request.jobs,
            timeout=request.timeout,
            repeat=request.repeat,
            in_process=request.in_process,
            reference=None if request.reference is None else self._spec(request.reference),
            cores=request.cores,
            scheduler=request.scheduler,
            timing=request.timing,
        )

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
        launcher.release(self)

    def plan(self, targets: Sequence[str], *, to_run: bool = True, is_whole_run: bool = True) -> Plan:
        """Raises SuiteError with every mistake in the targets."""
        if self.request.last_failed and is_whole_run:
            self._replays = self.replays(targets)
            if self._replays:
                return self._replays[0].plan
            self.notices.append(NONE_FAILED)
        planner = Planner(self.request, self.registry, self.notices)
        plan = planner.plan(targets, to_run=to_run, is_whole_run=is_whole_run)
        self.asks = planner.asks
        return plan

    def replays(self, targets: Sequence[str]) -> list[Round]:
        """The targets' cases that were bad last time, with the options that they then had."""
        labels, groups = self.backends(), defaultdict[Replay, set[tuple[str, str]]](set)
        for key, replay in self.records.last_failed.before.items():
            groups[replay].update([key] * (key[0] in labels))
        rounds = []
        for replay, keys in sorted(groups.items(), key=lambda item: repr(item[0])):
            request, notices = self.request.replaying(replay), list[str]()
            ids = (case_id for _, case_id in keys)
            if (
                keys
                and (plan := Planner(request, self.registry, notices).plan(targets, is_whole_run=False, only=ids)).size
            ):
                rounds.append(Round(request, plan, keys))
                if request.replay != self.request.replay:
                    notices.append(f"cases run again as they failed, with {oslex.join(request.rerun_options())}")
                self.notices += [notice for notice in notices if notice not in self.notices]
        return rounds

    def rounds(self, plan: Plan) -> list[Round]:
        return self._replays or [Round(self.request, plan)]

    def coverage(self) -> Coverage:
        """An empty one, for the results of the last plan."""
        is_narrowed = is_narrowing(self.request.filters)
        asks = [*self.asked_backends(), *self.asks]
        return Coverage(asks, self._least_checked, is_narrowed=is_narrowed, is_shard=self.shard is not None)

    def asked_backends(self) -> list[Ask]:
        """Without -b, a plugin file is named in order to test its backends."""
        if self.request.backends:
            return [Ask(label, "backend", [label]) for label in self.backends()]
        offered = {file: self.registry.backends_of(file) for file in self.request.plugins}
        return [Ask(file, "backend", names) for file, names in offered.items() if names]

    def imported(self, targets: Sequence[str]) -> tuple[list[dict[str, Any]], int]:
        return Planner(self.request, self.registry, self.notices).imported(targets)

    def start_backends(self) -> None:
        """Starts a first worker for each backend, without waiting for it."""
        asked = self.request.backends
        # A loose plugin is named in order to be tested, so its failure must not turn into a green run of the rest.
        for plugin in self.registry.broken if not asked else ():
            if plugin.name in self.request.plugins:
                raise UsageError(str(plugin))
        usual = [
            name for name, backend in self.registry.backends.items() if name != "numpy" and not backend.needs_options
        ]
        for backend in asked or usual:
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
            if self.request.backends or any(self._spoils(ask, label, error) for ask in self.asked_backends()):
                raise UsageError(f"the backend {label} is not usable: {error}")
            first_line = str(error).partition("\n")[0]
            self.notices.append(f"{label} is left out: {first_line}")
            del self._specs[label]
        if not self._specs:
            self._specs["numpy"] = self._spec("numpy")
            self._try("numpy")
        return list(self._specs)

    def _spoils(self, plugin: Ask, label: str, error: Unusable) -> bool:
        """A plugin file that has another backend may do without one that says it is unusable, as for lack of a GPU."""
        has_other = any(other != label and other in self._specs for other in plugin.values)
        return label in plugin.values and (isinstance(error, BrokenStart) or not has_other)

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

    def results(self, label: str, jobs: Iterable[Job], request: Request | None = None) -> Iterator[Result]:
        """Runs the jobs on one of `backends()`, and yields their results as they finish. `request` is a replay's."""
        request = request or self.request
        if request.replay != self._requests.get(label, self.request).replay:
            self.release(label)
            self._requests[label] = request
        options = oslex.join(["-b", label, *request.rerun_options()])
        try:
            for job, outcome in self._pool(label).run(jobs):
                self.weight_done += weight(job)
                if (result := self._result(job, outcome, label, options)) is not None:
                    yield self._judged(result)
        except Unusable as error:
            raise UsageError(f"the backend {label} is no longer usable: {error}") from None

    def _result(self, job: Job, outcome: Outcome, label: str, options: str) -> Result | None:
        rerun = f"opvet run {oslex.quote(job.origin.target)} --case {oslex.quote(job.case.id)} {options}"
        result = result_of(job, outcome, label, rerun)
        self._nodes.add(job, result)
        if outcome.located is None:
            return result
        own = replace(self._requests.get(label, self.request), inputs=None, tolerance=None, reference=None, dims=())
        return with_located_case(result, outcome.located, oslex.join(["-b", label, *own.rerun_options()]))

    def run(self, plan: Plan) -> Generator[Result, None, None]:
        """The run's results. When it ends or is closed, the records are brought up to date."""
        bad, is_complete = 0, False
        try:
            for result, request in self._all_results(plan):
                self.records.add(result, self.facts[result.backend], request.replay)
                yield result
                bad += result.is_bad
                if bad == self.request.maxfail > 0:
                    self.is_cut_short = True
                    self.kill()
                    return
            is_complete = True
        finally:
            self.notices += self._nodes.sentences()
            self.notices += self.records.finish(is_complete=is_complete, is_partial=self.request.is_partial)

    def _all_results(self, plan: Plan) -> Iterator[tuple[Result, Request]]:
        for label in self.backends():
            for request, own_plan, only in self.rounds(plan):
                jobs = _among(only, label, own_plan.longest_first())
                for result in self.results(label, self.shard.of(jobs, label) if self.shard else jobs, request):
                    yield result, request
            self.release(label)
            if label in self.mishaps:
                yield self.mishaps[label], self.request

    def extent(self, plan: Plan) -> tuple[int, int]:
        """How many results `run` will give, and their weight. Beyond a plan's early jobs, both are estimates."""
        count = total = 0
        for _, own_plan, only in self.rounds(plan):
            early = list(itertools.islice(own_plan.longest_first(), _WEIGHED))
            chosen = (_among(only, label, early) for label in self.backends())
            weights = [weight(job) for jobs in chosen for job in (self.shard.of(jobs) if self.shard else jobs)]
            count, total = count + len(weights), total + sum(weights)
            if len(early) == _WEIGHED:
                more = max(own_plan.size - len(early), 0) * len(weights) // len(early)
                count, total = count + more, total + more * weight(early[-1])
        return count, total

    def release(self, label: str) -> None:
        if label in self._pools:
            if (mishap := self._pools[label].close()) is not None:
                self.mishaps.setdefault(label, self._judged(result_outside_cases(mishap, label)))
            del self._pools[label]

    def _spec(self, backend: str | type[Backend]) -> BackendSpec:
        if isinstance(backend, str):
            spec = parse_backend(backend)
            self.registry.backend(spec.name)
            return spec
        if not (isinstance(backend, type) and issubclass(backend, Backend)):
            raise UsageError(f"a backend is a name or a subclass of opvet.Backend, not {backend!r}")
        if self.request.in_process:
            return BackendSpec(backend.name, backend.name, {}, backend)
        import cloudpickle

        try:
            return BackendSpec(backend.name, backend.name, {}, cloudpickle.dumps(backend))
        except Exception as error:
            remedy = "load libraries in its __init__, put it in a module, or pass in_process=True"
            raise UsageError(f"the backend {backend.name} cannot be sent to a worker ({error}); {remedy}") from None

    def _pool(self, label: str) -> Workers:
        if label not in self._pools:
            for rival in self._pools.keys() & self.rivals(label):
                self.release(rival)
            options = self._run_options(self._requests[label]) if label in self._requests else self._options
            self._pools[label] = start_workers(self._specs[label], self.registry, options)
        return self._pools[label]

    def _judged(self, result: Result) -> Result:
        if (known := self.records.known) is None:
            return result
        result = known.judged(result, self.facts.get(result.backend, {}), accepts_all=self.request.update_known)
        if result.status != "xpass":
            return result
        return result._replace(rerun=f"{result.rerun} --known {oslex.quote(str(self.request.known))}")


def _among(only: set[tuple[str, str]] | None, label: str, jobs: Iterable[Job]) -> Iterable[Job]:
    return jobs if only is None else (job for job in jobs if (label, job.case.id) in only)
