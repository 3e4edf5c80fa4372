"""`opvet audit`."""

from collections import defaultdict
from typing import TYPE_CHECKING, Annotated

import typer

from opvet.cli import options as shared

if TYPE_CHECKING:
    from rich.console import Console

    from opvet.tools.audit import Audit


def audit(
    targets: shared.Targets,
    backend: Annotated[str, typer.Option("--backend", "-b", metavar="NAME", help="Whose overrides apply.")] = "",
    keyword: shared.Keyword = None,
    dtypes: shared.Dtypes = None,
    ops: shared.Ops = None,
    dims: shared.Dims = None,
    seed: shared.Seed = 0,
    tolerance: shared.ToleranceSpec = None,
    plugins: shared.Plugins = None,
    mutants: Annotated[bool, typer.Option(help="Also try kernels that ignore an attribute, input or strides.")] = True,
) -> None:
    """Run faulty kernels against a suite, and list those that would slip through."""
    from opvet.report.terminal import new_console
    from opvet.runner.engine import Engine, Request
    from opvet.tools import audit as tool

    request = Request.of(
        plugins=plugins, keyword=keyword, dtypes=dtypes, ops=ops, dims=dims, seed=seed, tolerance=tolerance
    )
    engine = Engine(request)
    plan = engine.plan(targets, to_run=False)
    with new_console(stderr=True).status("auditing") as status:
        found = tool.audit(plan, engine.registry.operators, seed, backend, status.update, with_mutants=mutants)
    _print(new_console(), found)
    raise typer.Exit(1 if found.gaps or found.false_alarms else 0 if found.tried else 5)


def _print(console: "Console", found: "Audit") -> None:
    from rich.text import Text

    from opvet.report.escaping import printable
    from opvet.report.terminal import plain_table

    dtypes: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for gap in found.gaps:
        dtypes[gap.op, gap.fault, gap.advice].append(gap.dtype)
    table = plain_table("operator", "fault that would slip through", "what to add")
    for (op, fault, advice), names in dtypes.items():
        table.add_row(op, f"{fault} ({', '.join(names)})", Text(printable(advice)))
    if found.gaps:
        console.print(table)
        console.print()
    for kernel, job, tolerance in found.false_alarms:
        alarm = f"{job.origin.location}: {tolerance} would fail a sound kernel ({kernel}) on {job.case.id}"
        console.print(printable(alarm))
    if names := sorted(found.unaudited):
        listed = ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
        console.print(printable(f"Not audited, since they have no reference or cannot run: {listed}."), style="dim")
    if not found.tried:
        console.print("Nothing was audited.", style="bold red")
    elif found.gaps:
        console.print(f"{len(found.gaps)} of {found.tried} faults would slip through.", style="bold red")
    else:
        console.print(f"No fault slips through: all {found.tried} are caught.", style="green")


COMMANDS = {"audit": audit}
