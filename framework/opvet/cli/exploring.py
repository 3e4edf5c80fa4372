"""`opvet explore`."""

import itertools
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opvet.cli import options as shared
from opvet.cli.searching import HANG_SECONDS, OneBackend, OutputFolder, check_folder, checked_seconds, progress, say

if TYPE_CHECKING:
    from opvet.tools.explore import Explorer
    from opvet.tools.shrink.trials import Trials


def explore(
    backend: OneBackend = None,
    output: OutputFolder = Path("results/explored"),
    ops: Annotated[list[str] | None, typer.Option("--op", metavar="NAME", help="An operator. Default: all.")] = None,
    dtypes: Annotated[
        list[str] | None, typer.Option("--dtype", metavar="T", help="A dtype. Default: all that ONNX allows.")
    ] = None,
    seconds: Annotated[float, typer.Option(metavar="N", help="How long to search and shrink.")] = 60,
    cases: Annotated[int | None, typer.Option(metavar="N", min=1, help="Stop sooner, after this many cases.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Decides the cases and their order.")] = 0,
    plugins: shared.Plugins = None,
    jobs: shared.Jobs = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="When a case counts as hung.")] = HANG_SECONDS,
) -> None:
    """Run random valid cases, and write the smallest failure of each cause as a suite in DIR."""
    from opvet.runner.engine import Request
    from opvet.tools.explore import Explorer
    from opvet.tools.explore.cases import drawn_jobs, selection
    from opvet.tools.shrink.trials import Trials

    checked_seconds(seconds)
    check_folder(output)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    request = Request.of(backends=[backend] if backend else (), plugins=plugins, seed=seed, jobs=jobs, timeout=timeout)
    with Trials(request) as trials:
        operators, types = selection(trials.settings.operators, ops or (), dtypes or ())
        trials.start()
        started, is_interrupted = time.monotonic(), False
        with progress() as show:

            def on_progress() -> None:
                left = max(seconds - (time.monotonic() - started), 0)
                show(f"{explorer.counts.total():,} cases, {len(explorer.findings)} found, {left:.0f} s left")

            drawn = itertools.islice(drawn_jobs(operators, trials.settings, types), cases)
            explorer = Explorer(trials, drawn, on_progress)
            try:
                explorer.explore(seconds)
            except KeyboardInterrupt:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                is_interrupted = True
                trials.engine.kill()
        _report(trials, explorer, output, time.monotonic() - started)
    raise typer.Exit(130 if is_interrupted else 1 if explorer.findings else 0 if explorer.counts["pass"] else 5)


def _report(trials: "Trials", explorer: "Explorer", output: Path, seconds: float) -> None:
    from opvet.core.result import STATUSES
    from opvet.runner.causes.symptom import clipped, essence
    from opvet.tools.shrink.saving import Folder
    from opvet.tools.shrink.wording import remarks, rerun_command

    folder, lines = Folder(output), []
    for cause, leads in explorer.by_cause():
        lines.append(f"{cause.count:,} × {cause}")
        for lead in leads:
            finding = explorer.findings[lead]
            failure = finding.smallest
            notes = remarks(trials, failure, finding.tries)
            notes += [] if finding.is_minimal else ["The time ran out, so `opvet shrink` may cut it down further."]
            file = folder.write_suite(lead.name, "smallest", failure.case.specimen, notes)
            lines += [
                f"  {lead.symptom.status.upper()} {failure.case.specimen}",
                *(
                    f"  {clipped(essence(note.removeprefix(f'{lead.symptom.status}: ')), 150, 240)}"
                    for note in notes[1:]
                ),
                f"  {rerun_command(trials, file, failure, finding.tries)}\n",
            ]
    lines += [f"{count:,} × not counted: {reason}" for reason, count in explorer.set_aside.most_common(10)]
    counts = ", ".join(f"{explorer.counts[status]:,} {status}" for status in STATUSES if explorer.counts[status])
    lines += [*folder.notices, f"{counts or 'no cases'} on {trials.label} in {seconds:.0f} s"]
    if explorer.findings:
        lines.append(f"{len(explorer.findings)} finding(s) are in {output}; `opvet shrink FILE` gives one a repro.py.")
    else:
        lines.append("Nothing was found." if explorer.counts["pass"] else "Nothing was checked.")
    say("\n".join(lines))


COMMANDS = {"explore": explore}
