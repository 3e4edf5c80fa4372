"""`opvet bench`."""

import signal
import time
from pathlib import Path
from typing import Annotated

import typer

from opvet.cli import options as shared
from opvet.core.errors import UsageError
from opvet.workers.process import DEFAULT_TIMEOUT


def bench(
    context: typer.Context,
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
    timeout: shared.Timeout = DEFAULT_TIMEOUT,
    known: shared.Known = None,
    seconds: Annotated[float, typer.Option(metavar="S", help="How long to time each case for.")] = 0.2,
    json: shared.JsonFile = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the timings as CSV.")] = None,
) -> None:
    """Time the cases that pass, one at a time."""
    from opvet.report.live import follow
    from opvet.report.outputs import ReportFiles
    from opvet.report.terminal import new_console, print_outcome
    from opvet.runner.engine import Engine
    from opvet.tools.bench import Timings

    if not 0 < seconds < float("inf"):
        raise UsageError("--seconds is a number above 0")
    started = time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    request = shared.request_of(context, jobs=1, timing=seconds)
    files, timings = ReportFiles(json, csv=csv, request=request, targets=targets), Timings()
    with Engine(request) as engine:
        engine.start_backends()
        followed = follow(engine, targets, files, timings.add)
    console = new_console(stderr=files.takes_stdout)
    for each in timings.renderables():
        console.print(each)
    print_outcome(console, followed.summary, engine.notices, f" in {time.monotonic() - started:.1f} s", followed.ending)
    raise typer.Exit(followed.exit_code())


COMMANDS = {"bench": bench}
