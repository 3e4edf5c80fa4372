"""`opvet import`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from opvet.cli import options as shared
from opvet.core.errors import UsageError


def import_files(
    targets: Annotated[list[str], typer.Argument(metavar="FILE...", help="Files or folders in outside formats.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="SUITE.yaml", help="Default: standard output.")
    ] = None,
    ops: shared.Ops = None,
    dims: shared.Dims = None,
    plugins: shared.Plugins = None,
) -> None:
    """Write the cases of outside files as a suite."""
    from opvet.report.escaping import printable
    from opvet.runner.engine import Engine, Request
    from opvet.suite.export import Export, write_suite
    from opvet.suite.recognition import SUFFIXES

    if output is not None and output.suffix.lower() not in SUFFIXES:
        raise UsageError(f"-o {output}: a suite's name ends in .yaml")
    if output is not None and output.is_dir():
        raise UsageError(f"cannot write {output}: it is a folder")
    engine = Engine(Request.of(plugins=plugins, ops=ops, dims=dims))
    tests, count = engine.imported(targets)
    for notice in engine.notices:
        print(printable(notice), file=sys.stderr)
    if not tests:
        print("opvet: there are no cases, so nothing was written", file=sys.stderr)
        raise typer.Exit(5)
    if output is None:
        sys.stdout.buffer.write(Export(tests, None).text.encode())
        return
    tensors, spare = write_suite(tests, output)
    if spare is not None:
        print(printable(f"the earlier {output} is kept as {spare}"))
    print(printable(f"wrote {count:,} case(s) to {output}" + (f", with {tensors:,} tensor file(s)" if tensors else "")))


COMMANDS = {"import": import_files}
