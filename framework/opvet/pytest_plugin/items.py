"""One pytest item for each case and backend."""

import dataclasses
import os
import tempfile
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from opvet.core.errors import SuiteError, UsageError
from opvet.core.job import Job
from opvet.core.result import UNCHECKED_STATUSES, Result
from opvet.pytest_plugin.options import is_named, request_of
from opvet.pytest_plugin.reports import ENDING
from opvet.report.escaping import printable
from opvet.report.failure_text import failure_text
from opvet.report.json_report import to_json
from opvet.runner.coverage import Ask
from opvet.runner.engine import Engine, Request
from opvet.runner.last_failed import NONE_FAILED
from opvet.runner.planning import Planner
from opvet.runner.shards import Shard
from opvet.workers import launcher
from opvet.workers.outcome import OUT_OF_MEMORY
from opvet.workers.process import cores

if TYPE_CHECKING:
    from opvet.pytest_plugin.sharing import SharingEngine


class Items:
    """Owns the engine. The workers run ahead of pytest, in its order, so that every core is busy."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._xdist: dict[str, Any] | None = getattr(config, "workerinput", None)  # in one of its workers
        self._sharing: SharingEngine | None = None  # the engine, there
        self._streams: dict[str, Iterator[Result]] = {}
        self._finished: dict[tuple[str, str], Result] = {}
        self._queued: set[tuple[str, str]] = set()
        self.origins: dict[str, Suite] = {}  # by case id
        self.asks: list[Ask] = []  # what was named, backends aside

    @cached_property
    def engine(self) -> Engine:
        option = self._config.option
        if self._xdist is None:
            return Engine(request_of(self._config))
        from opvet.pytest_plugin.sharing import SharingEngine

        launcher.hold(self)  # the engine closes whenever another process needs the device
        # xdist has shared the cores out already, and has given its local workers folders side by side.
        request = request_of(self._config, jobs=1, cores=max(1, cores() // self._xdist["workercount"]))
        shared = Path(option.basetemp).parent if option.basetemp else Path(tempfile.gettempdir())
        self._sharing = SharingEngine(request, shared / f"opvet-{self._xdist['testrunuid']}")
        return self._sharing

    @cached_property
    def backends(self) -> list[str]:
        return self.engine.backends()

    def collector(self, path: Path, parent: pytest.Collector) -> "SuiteFile":
        return SuiteFile.from_parent(parent, path=path, items=self, target=_relative(path))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session) and report.passed:
            report.result += [
                Suite.from_parent(
                    collector, name=target, path=Path(target).absolute(), nodeid=target, items=self, target=target
                )
                for target in dict.fromkeys(self._config.option.opvet_suite)
            ]
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        ours = wanted = [item for item in items if isinstance(item, CaseItem)]
        if unknown := [case_id for case_id in self._config.option.opvet_case if case_id not in self.origins]:
            raise pytest.UsageError(f"--opvet-case: no case has the id '{unknown[0]}'")
        if replayed := [item for item in ours if item.replayed is not None]:
            wanted = replayed
        elif ours and self.engine.request.last_failed:
            self.engine.notices.append(NONE_FAILED)
        if ours and self.engine.shard is not None:
            wanted = self._share(self.engine.shard, wanted)
        if len(wanted) < len(ours):
            dropped = set(ours) - set(wanted)
            self._config.hook.pytest_deselected(items=[item for item in ours if item in dropped])
            items[:] = [item for item in items if item not in dropped]

    def _share(self, shard: Shard, items: list["CaseItem"]) -> list["CaseItem"]:
        """Plans the selected cases as one run, as the command line does, whatever order the items are in by now."""
        jobs = {item.job.case.id: item.job for item in items}
        request = self.engine.request
        if len(jobs) < len(self.origins):
            request = dataclasses.replace(request, cases=list(jobs))
        targets = list(dict.fromkeys(suite.target for suite in self.origins.values()))
        try:
            order = list(Planner(request, self.engine.registry, []).plan(targets, is_whole_run=False).longest_first())
        except SuiteError:  # pytest takes two files with the same suite and test name, and the command line does not
            order = []
        planned = {job.case.id for job in order}
        order += [jobs[case_id] for case_id in self.origins if case_id in jobs and case_id not in planned]
        selected = {(item.backend, item.job.case.id) for item in items}
        kept = {
            (backend, job.case.id)
            for backend in self.backends
            for job in shard.of((job for job in order if (backend, job.case.id) in selected), backend)
        }
        return [item for item in items if (item.backend, item.job.case.id) in kept]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> Generator[None, Any, Any]:
        """Waits outside other plugins' wrappers, so that none takes the wait for the test's own time."""
        if self._sharing is None or not isinstance(item, CaseItem):
            return (yield)
        self._sharing.await_turn(item.backend)
        outcome = yield
        if nextitem is None:
            self._sharing.close()
        self._sharing.end_turn(unless=nextitem.backend if isinstance(nextitem, CaseItem) else None)
        return outcome

    def result(self, item: "CaseItem") -> Result:
        key = (item.backend, item.job.case.id)
        if not self._streams and self._xdist is None and not self.engine.request.in_process:
            self._run_ahead(each for each in item.session.items if isinstance(each, CaseItem))
        for rival in self.engine.rivals(item.backend):
            self._drain(rival)
        if key not in self._queued:
            self._drain(item.backend)
            run = partial(self.engine.results, item.backend, [item.job], item.replayed)
            result = next(run())
            return self._sharing.alone(item.backend, run) if self._sharing and OUT_OF_MEMORY in result.tags else result
        while key not in self._finished:
            self._take(next(self._streams[item.backend]))
        self._queued.remove(key)
        return self._finished.pop(key)

    def _run_ahead(self, items: Iterable["CaseItem"]) -> None:
        jobs = defaultdict(list)
        for item in items:
            # An item that is run twice waits for its turn the second time, as does one with other options.
            if (
                key := (item.backend, item.job.case.id)
            ) not in self._queued and item.replay == self.engine.request.replay:
                self._queued.add(key)
                jobs[item.backend].append(item.job)
        self._streams = {backend: self.engine.results(backend, queue) for backend, queue in jobs.items()}

    def _drain(self, backend: str) -> None:
        for result in self._streams.get(backend, ()):
            self._take(result)

    def _take(self, result: Result) -> None:
        self._finished[result.backend, result.id] = result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if isinstance(item, CaseItem) and call.when == "call" and (result := item.result) is not None:
            report.duration = result.seconds
            if result.status in UNCHECKED_STATUSES:
                origin, reason = item.job.origin, printable(f"Skipped: {result.status}: {result.message}")
                report.longrepr = origin.file, origin.line, reason
            report.opvet_result, report.opvet_facts = to_json(result), self.engine.facts[result.backend]
            report.opvet_replay = item.replay._asdict()
            item.result = None
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self) -> Generator[None, Any, Any]:
        """Hands what only the engine knows to the process that reports, which under xdist is another."""
        if "engine" in vars(self):
            engine, backends = self.engine, vars(self).get("backends", ())
            engine.close()
            launcher.release(self)
            own_reference = ["without `expect`, a pass on numpy only exercises the reference"] * ("numpy" in backends)
            ending = {
                "notices": [*engine.notices, *own_reference],
                "asks": [list(ask) for ask in (*self.asks, *(engine.asked_backends() if backends else ()))],
                "deals": engine.shard.deals if engine.shard else {},
                "mishaps": [[to_json(each), engine.facts.get(label, {})] for label, each in engine.mishaps.items()],
            }
            getattr(self._config, "workeroutput", vars(self._config))[ENDING] = ending
        return (yield)


class Suite(pytest.Collector):
    """Not a File, because `--lf` passes over a File that is not on disk, as a built-in suite's name is not."""

    def __init__(self, *, items: Items, target: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._items, self.target = items, target

    def collect(self) -> Iterator["CaseItem"]:
        try:
            engine = self._items.engine
            jobs = list(engine.plan([self.target], is_whole_run=False))
            backends = self._items.backends
            rounds = engine.replays([self.target]) if engine.request.last_failed else []
        except UsageError as error:
            raise self.CollectError(printable(str(error))) from None
        is_asked = not isinstance(self, SuiteFile) or is_named(self.path, self.session)
        self._items.asks += [ask for ask in engine.asks if is_asked or ask.field != "suite"]
        cases: dict[tuple[str, str], tuple[Job, Request | None]]
        cases = {(backend, job.case.id): (job, None) for backend in backends for job in jobs}
        for request, plan, only in rounds:
            cases |= {
                (b, job.case.id): (job, request) for job in plan for b in backends if (b, job.case.id) in (only or ())
            }
        for _, case_id in cases:
            first = self._items.origins.setdefault(case_id, self)
            if first.path != self.path:
                raise self.CollectError(f"{first.nodeid} has {case_id} too; give this file its own `suite:`")
            if first.nodeid != self.nodeid:
                return  # the same file, named in two ways
        for (backend, case_id), (job, replayed) in cases.items():
            name = f"{case_id}[{backend}]"
            # pytest 9 matches --lf by the parsed node id, so it is given as text.
            nodeid = f"{self.nodeid}::{name}"
            yield CaseItem.from_parent(
                self, name=name, nodeid=nodeid, items=self._items, job=job, backend=backend, replayed=replayed
            )


class SuiteFile(Suite, pytest.File):
    pass


class BadResult(Exception):
    pass


class CaseItem(pytest.Item):
    def __init__(self, *, items: Items, job: Job, backend: str, replayed: Request | None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._items, self.job, self.backend = items, job, backend
        self.replayed = replayed  # with --opvet-last-failed, the request with which it was bad
        self.replay = (replayed or items.engine.request).replay
        self.result: Result | None = None

    def runtest(self) -> None:
        result = self.result = self._items.result(self)
        if result.status in UNCHECKED_STATUSES:
            pytest.skip(result.message)
        # The first line is what pytest's short summary shows.
        first_line = printable(result.message).partition("\n")[0]
        if result.status == "xfail":
            pytest.xfail(first_line)
        if result.is_bad:
            raise BadResult(f"{first_line[:120]}\n\n{failure_text(result)}")

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return str(excinfo.value) if isinstance(excinfo.value, BadResult) else super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return Path(self.job.origin.file).absolute(), self.job.origin.line - 1, self.name


def _relative(path: Path) -> str:
    return str(path.relative_to(os.getcwd()) if path.is_relative_to(os.getcwd()) else path)
