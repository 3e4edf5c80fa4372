"""`opvet run`."""

import contextlib
import signal
import time
from typing import TYPE_CHECKING, Annotated

import typer

from opvet.cli import options as shared
from opvet.runner.process import DEFAULT_TIMEOUT, cores, discard_spares, start_ahead

if TYPE_CHECKING:
    from opvet.report.outputs import ReportFiles
    from opvet.runner.engine import Engine


def run(
    targets: shared.Targets,
    backends: shared.Backends = None,
    keyword: shared.Keyword = None,
    cases: shared.Cases = None,
    dtypes: shared.Dtypes = None,
    ops: shared.Ops = None,
    dims: shared.Dims = None,
    seed: shared.Seed = 0,
    tolerance: shared.ToleranceSpec = None,
    reference: shared.Reference = None,
    plugins: shared.Plugins = None,
    jobs: shared.Jobs = None,
    timeout: shared.Timeout = DEFAULT_TIMEOUT,
    repeat: Annotated[int, typer.Option(metavar="N", help="Run and judge each case N times.")] = 1,
    in_process: Annotated[bool, typer.Option("--in-process", help="No workers, for a debugger.")] = False,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    known: Annotated[
        str | None, typer.Option(metavar="FILE", help="Expected failures: a file, or opvet:onnxruntime.")
    ] = None,
    update_known: Annotated[
        bool, typer.Option("--update-known", help="Make the --known file agree with this run.")
    ] = False,
    last_failed: Annotated[
        bool, typer.Option("--last-failed", "--lf", help="Only the cases that were bad when last run here.")
    ] = False,
    maxfail: Annotated[int, typer.Option(metavar="N", help="Stop after N bad results.")] = 0,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Only the I-th of N parts of like cost.")] = None,
    json: shared.JsonFile = None,
    junit: shared.JunitFile = None,
) -> None:
    """Run suites on backends and judge the outputs."""
    started = time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if not in_process and not scheduler:
            start_ahead(1, max(1, cores() // max(jobs or cores(), 1)))
        from opvet.report.outputs import ReportFiles
        from opvet.runner.engine import Engine, Request

        request = Request(
            backends or (), plugins or (), keyword, cases or (), dtypes or (), ops or (), seed, tolerance, reference,
            jobs, timeout, repeat, in_process, dims=dims or (), scheduler=scheduler, known=known,
            update_known=update_known, last_failed=last_failed, maxfail=maxfail, shard=shard,
        )  # fmt: skip
        files = ReportFiles(json, junit)
        with Engine(request) as engine:
            code = _run(engine, targets, files, started)
    finally:
        discard_spares()
    raise typer.Exit(code)


def _run(engine: "Engine", targets: list[str], files: "ReportFiles", started: float) -> int:
    engine.start_backends()
    from opvet.core.errors import SuiteError
    from opvet.core.result import exit_code
    from opvet.report.environment import environment
    from opvet.report.summary import Summary
    from opvet.report.terminal import new_console, print_summary, progress

    plan = engine.plan(targets)
    labels = engine.backends()
    files.start(environment(engine.request.seed, engine.facts))
    summary = Summary()
    stop: BaseException | None = None
    try:
        with (
            progress(plan.size * len(labels), summary, is_wanted=not engine.request.in_process) as advance,
            contextlib.closing(engine.run(plan)) as results,
        ):
            for result in results:
                files.add(result)
                summary.add(result)
                advance()
    except (KeyboardInterrupt, SuiteError) as error:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        stop = error
        engine.kill()
    files.finish(is_complete=stop is None and not engine.is_cut_short)

    code = exit_code(summary.counts)
    ending = "; stopped early" if stop or engine.is_cut_short else "; nothing was checked" if code == 5 else ""
    print_summary(new_console(), summary, engine.notices, time.monotonic() - started, ending)
    if isinstance(stop, SuiteError):
        raise stop
    return 130 if stop else code


COMMANDS = {"run": run}
