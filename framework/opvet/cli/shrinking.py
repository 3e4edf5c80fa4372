"""`opvet shrink`."""

import dataclasses
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opvet.cli import options as shared
from opvet.cli.searching import HANG_SECONDS, OneBackend, OutputFolder, check_folder, checked_seconds, progress, say

if TYPE_CHECKING:
    from opvet.core.job import Job
    from opvet.tools.shrink.search import Shrinker
    from opvet.tools.shrink.trials import Trials

Patience = Annotated[
    float | None,
    typer.Option("--timeout", metavar="SECONDS", help="When a case counts as hung. Default: 10, more if it is large."),
]
_COST_PER_SECOND = 1e7


def shrink(
    context: typer.Context,
    targets: shared.Targets,
    backend: OneBackend = None,
    output: OutputFolder = Path("results/shrunk"),
    cases: shared.Cases = None,
    keyword: shared.Keyword = None,
    seconds: Annotated[float, typer.Option(metavar="N", help="Stop then, and keep the smallest so far.")] = 120,
    dtypes: shared.Dtypes = None,
    ops: shared.Ops = None,
    dims: shared.Dims = None,
    seed: shared.Seed = 0,
    tolerance: shared.ToleranceSpec = None,
    reference: shared.Reference = None,
    plugins: shared.Plugins = None,
    jobs: shared.Jobs = None,
    timeout: Patience = None,
    repeat: Annotated[int, typer.Option(metavar="N", help="Run each case N times, for a rare failure.")] = 1,
) -> None:
    """Cut a failing case down, and write it as DIR/case.yaml and DIR/repro.py."""
    deadline = time.monotonic() + checked_seconds(seconds)
    from opvet.runner.engine import Engine
    from opvet.tools.shrink.trials import Trials

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    request = shared.request_of(context, backends=[backend] if backend else (), timeout=None)
    selected = list(Engine(request).plan(targets))
    if not selected:
        typer.echo("No case is selected, so there is nothing to shrink.")
        raise typer.Exit(5)
    check_folder(output)
    if timeout is None:
        timeout = HANG_SECONDS + max(job.cost for job in selected) // _COST_PER_SECOND
    with Trials(dataclasses.replace(request, timeout=timeout)) as trials:
        trials.start()
        code = _shrink(trials, selected, output, deadline)
    raise typer.Exit(code)


def _shrink(trials: "Trials", selected: list["Job"], output: Path, deadline: float) -> int:
    from opvet.tools.shrink.search import Failure, Shrinker
    from opvet.tools.shrink.start import as_failure, cheapest_failure
    from opvet.tools.shrink.symptom import symptom_of
    from opvet.tools.shrink.trials import OutOfTime
    from opvet.tools.shrink.validity import Validator

    try:
        with progress() as show:
            show(f"running {selected[0].case.id if len(selected) == 1 else f'{len(selected):,} cases'}")
            job, result = cheapest_failure(trials, selected, deadline)
    except OutOfTime:
        say(f"Nothing failed on {trials.label} in {trials.count:,} run(s) before the time ran out.")
        return 5
    if (symptom := symptom_of(result)) is None:
        reason = f" ({result.status}: {result.message})" if len(selected) == 1 and result.message else ""
        say(f"Nothing failed on {trials.label} in {trials.count:,} run(s){reason}, so there is nothing to shrink.")
        return 5
    first, obstacle = as_failure(trials, job, result)
    ending, is_interrupted = f"It is written as it is: {obstacle}." if obstacle else "", False
    with progress() as show:

        def on_progress(best: Failure) -> None:
            show(f"{trials.count:,} runs, {best.case.specimen.elements:,} elements: {best.case.specimen}")

        shrinker = Shrinker(trials, Validator(trials.settings, job.case.id), first, on_progress)
        try:
            say(f"Shrinking {job.case.id} on {trials.label}: {symptom}")
            if symptom.status == "timeout":
                say(f"It gave no answer in {trials.request.timeout:g} s. If it is only slow, raise --timeout.")
            if not obstacle and not shrinker.shrink(deadline):
                ending = "The time ran out, so it may shrink further: run shrink on case.yaml, or raise --seconds."
            if not shrinker.confirm():
                ending = "The failure did not come back, so the case is written as it was. Try --repeat."
        except KeyboardInterrupt:
            ending, is_interrupted = "Interrupted, so this is the smallest so far.", True
    say(f"  from {first.case.specimen}, {first.case.specimen.elements:,} elements")
    _write(trials, shrinker, job, output, checks=not is_interrupted)
    if ending:
        say(ending)
    return 130 if is_interrupted else 0


def _write(trials: "Trials", shrinker: "Shrinker", job: "Job", output: Path, *, checks: bool) -> None:
    from opvet.tools.repro import write_repro
    from opvet.tools.repro.script import Reproduction
    from opvet.tools.shrink.saving import Folder
    from opvet.tools.shrink.wording import remarks, repeats_for, rerun_command

    best, folder = shrinker.best, Folder(output)
    tries = shrinker.tries * trials.request.repeat
    notes = [*remarks(trials, best, tries), f"Shrunk from {job.case.id}."]
    file = folder.write_suite("case", job.origin.test, best.case.specimen, notes)
    say(f"  to   {best.case.specimen}, {best.case.specimen.elements:,} elements, in {trials.count:,} runs")
    say(f"\n{best.result.message[:1500]}\n" + "It does not fail every time.\n" * (tries > 1))
    say(f"{file}: {rerun_command(trials, file, best, tries)}")
    trials.engine.kill()
    timeout = trials.patience(best.case.job) if best.result.status == "timeout" else trials.request.timeout
    repro = Reproduction(best.case, best.result, trials.request, notes, repeats_for(tries), timeout)
    script, is_standalone = write_repro(folder, repro, checks=checks)
    say(f"{script}: {'runs without opvet' if is_standalone else 'runs that case through opvet'}")
    for notice in folder.notices:
        say(notice)


COMMANDS = {"shrink": shrink}
