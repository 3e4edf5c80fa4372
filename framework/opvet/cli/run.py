"""`opvet run`."""

import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opvet.cli import options as shared
from opvet.workers.process import DEFAULT_TIMEOUT, discard_spares

if TYPE_CHECKING:
    from opvet.runner.engine import Engine, Request


def run(
    context: typer.Context,
    targets: shared.Targets,
    backends: shared.Backends = None,
    keyword: shared.Keyword = None,
    cases: shared.Cases = None,
    dtypes: shared.Dtypes = None,
    ops: shared.Ops = None,
    dims: shared.Dims = None,
    inputs: Annotated[
        str | None, typer.Option(metavar="FILE.npz", help="Run a whole model on these inputs, and locate a fault.")
    ] = None,
    seed: shared.Seed = 0,
    tolerance: shared.ToleranceSpec = None,
    reference: shared.Reference = None,
    plugins: shared.Plugins = None,
    jobs: shared.Jobs = None,
    timeout: shared.Timeout = DEFAULT_TIMEOUT,
    repeat: Annotated[int, typer.Option(metavar="N", help="Run and judge each case N times.")] = 1,
    in_process: Annotated[bool, typer.Option("--in-process", help="No workers, for a debugger.")] = False,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    known: shared.Known = None,
    update_known: shared.UpdateKnown = False,
    last_failed: Annotated[
        bool, typer.Option("--last-failed", "--lf", help="Only the cases that were bad when last run here.")
    ] = False,
    maxfail: Annotated[int, typer.Option(metavar="N", help="Stop after N bad results.")] = 0,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Only the I-th of N parts of like cost.")] = None,
    min_checked: shared.MinChecked = None,
    json: shared.JsonFile = None,
    junit: shared.JunitFile = None,
    html: shared.HtmlFile = None,
) -> None:
    """Run suites on backends and judge the outputs."""
    run_to_the_end(context, targets, (json, junit, html))


def run_to_the_end(
    context: typer.Context,
    targets: Sequence[str],
    reports: tuple[Path | None, Path | None, Path | None],
    engine_for: "Callable[[Request], Engine] | None" = None,
) -> None:
    """Writes the JSON, JUnit and HTML `reports`, prints the summary, and exits with the run's code."""
    started = time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from opvet.report.outputs import ReportFiles
        from opvet.runner.engine import Engine

        request = shared.request_of(context)
        files = ReportFiles(*reports, request=request, targets=targets)
        with (engine_for or Engine)(request) as engine:
            engine.start_backends()
            from opvet.report.live import follow
            from opvet.report.terminal import new_console, print_summary

            followed = follow(engine, targets, files)
    finally:
        discard_spares()
    console = new_console(stderr=files.takes_stdout)
    print_summary(console, followed.summary, engine.notices, time.monotonic() - started, followed.ending)
    raise typer.Exit(followed.exit_code())


COMMANDS = {"run": run}
