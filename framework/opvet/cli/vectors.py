"""The commands for a machine that opvet cannot reach: `export` and `judge`."""

from pathlib import Path
from typing import Annotated

import typer

from opvet.cli import options as shared


def export(
    context: typer.Context,
    targets: shared.Targets,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="A new or empty folder.")],
    keyword: shared.Keyword = None,
    cases: shared.Cases = None,
    dtypes: shared.Dtypes = None,
    ops: shared.Ops = None,
    dims: shared.Dims = None,
    seed: shared.Seed = 0,
    plugins: shared.Plugins = None,
) -> None:
    """Write cases as plain files, for a program to answer elsewhere."""
    import oslex

    from opvet.report.escaping import printable
    from opvet.runner.engine import Engine
    from opvet.tools import exporting

    exporting.require_empty(output)
    with Engine(shared.request_of(context)) as engine:
        count, others = exporting.export(engine.plan(targets), output, engine.registry.operators, seed)
    folder = oslex.quote(str(output))
    unasked = f"; {others:,} more are unsupported whatever the program" * bool(others)
    lines = [f"wrote {count:,} case(s) to {output}{unasked}", f"next: ./kernels {folder} && opvet judge {folder}"]
    print(printable("\n".join([*engine.notices, *lines])))


def judge(
    context: typer.Context,
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="From `opvet export`, with a program's answers.")],
    keyword: shared.Keyword = None,
    cases: shared.Cases = None,
    tolerance: shared.ToleranceSpec = None,
    plugins: shared.Plugins = None,
    jobs: shared.Jobs = None,
    known: shared.Known = None,
    update_known: shared.UpdateKnown = False,
    min_checked: shared.MinChecked = None,
    json: shared.JsonFile = None,
    junit: shared.JunitFile = None,
    html: shared.HtmlFile = None,
) -> None:
    """Judge a program's answers to exported cases."""
    from opvet.cli.run import run
    from opvet.native.vectors import Vectors

    context.params |= {"backends": [_backend_for(folder)], "seed": Vectors(folder).seed}
    run(context, [folder], json=json, junit=junit, html=html)


def _backend_for(folder: str) -> str:
    """Quoted unless it could only be read as text."""
    is_plain = folder.replace("/", "_").replace("-", "_").isidentifier() and folder.lower() not in (
        "true",
        "false",
        "null",
    )
    return "vectors:folder=" + (folder if is_plain else "'{}'".format(folder.replace("'", "''")))


COMMANDS = {"export": export, "judge": judge}
