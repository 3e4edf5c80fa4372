"""Follows a run from the terminal: shows its progress, fills the reports, and keeps what there is if it stops."""

import contextlib
import signal
from collections.abc import Callable, Sequence
from typing import NamedTuple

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


def follow(
    engine: Engine, targets: Sequence[str], files: ReportFiles, also: Callable[[Result], None] | None = None
) -> Followed:
    plan = engine.plan(targets)
    engine.backends()
    engine.notices += files.start(environment(engine.rounds(plan)[0].request, engine.facts, targets))
    summary = Summary(engine.coverage())
    stop: BaseException | None = None
    try:
        with progress(engine, plan, summary), contextlib.closing(engine.run(plan)) as results:
            for result in results:
                summary.add(result)
                files.add(result)
                if also is not None:
                    also(result)
    except (KeyboardInterrupt, UsageError, OSError) as error:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        stop = error
        engine.kill()
    is_complete = stop is None and not engine.is_cut_short
    try:
        files.finish(is_complete=is_complete, facts=proof(summary.coverage, engine.shard.deals if engine.shard else {}))
    except UsageError as error:
        stop = error
    return Followed(summary, "" if is_complete else "stopped early", stop)
