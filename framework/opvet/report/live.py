"""Follows a run from the terminal: shows its progress, fills the reports, and keeps what there is if it stops."""

import contextlib
import signal
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from opvet.core.errors import UsageError
from opvet.core.result import Result
from opvet.report.environment import environment, proof
from opvet.report.outputs import ReportFiles
from opvet.report.progress import progress
from opvet.report.summary import Summary
from opvet.runner.engine import Engine


class Followed(NamedTuple):
    summary: Summary
    ending: str  # why the run is not whole, for the summary's last line
    stop: BaseException | None

    def exit_code(self) -> int:
        """Raises what stopped the run, unless the user did."""
        if isinstance(self.stop, Exception):
            raise self.stop
        return 130 if self.stop else self.summary.coverage.exit_code()


class _Patience:
    """Puts Ctrl-C off while a result is being recorded, so that the reports and their totals agree."""

    def __enter__(self) -> Self:
        self.is_needed = self._is_interrupted = False
        numbers = (signal.SIGINT, signal.SIGTERM)
        self._signals = [number for number in numbers if signal.getsignal(number) is signal.default_int_handler]
        for number in self._signals:
            signal.signal(number, self._interrupt)
        return self

    def __exit__(self, *_: object) -> None:
        for number in self._signals:
            signal.signal(number, signal.default_int_handler)

    def _interrupt(self, *_: object) -> None:
        if not self.is_needed or self._is_interrupted:  # a second one does not wait
            raise KeyboardInterrupt
        self._is_interrupted = True

    def end(self) -> None:
        self.is_needed = False
        if self._is_interrupted:
            raise KeyboardInterrupt


def follow(
    engine: Engine, targets: Sequence[str], files: ReportFiles, also: Callable[[Result], None] | None = None
) -> Followed:
    plan = engine.plan(targets)
    engine.backends()
    engine.notices += files.start(environment(engine.rounds(plan)[0].request, engine.facts, targets))
    summary = Summary(engine.coverage())
    stop: BaseException | None = None
    try:
        with progress(engine, plan, summary), contextlib.closing(engine.run(plan)) as results, _Patience() as patience:
            for result in results:
                patience.is_needed = True
                files.add(result)
                summary.add(result)
                patience.end()
                if also is not None:
                    also(result)
    except (KeyboardInterrupt, UsageError, OSError) as error:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        stop = error
        engine.kill()
    is_complete = stop is None and not engine.is_cut_short
    try:
        files.finish(
            is_complete=is_complete,
            facts=proof(summary.coverage, engine.shard.deals if engine.shard else {}),
            summary=summary,
        )
    except UsageError as error:
        stop = error
    return Followed(summary, "" if is_complete else "stopped early", stop)
