"""The command line. Commands import the engine only when they run, which keeps `--help` quick."""

import io
import os
import sys
from typing import Annotated

import typer

import opvet
from opvet.cli import catalogue, importing, run
from opvet.core.errors import SuiteError, UsageError

app = typer.Typer(
    help="Tells kernel and runtime authors whether their ML operators are right.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run")(run.run)
app.command("list")(catalogue.list_cases)
app.command("import")(importing.import_files)
app.command("backends")(catalogue.backends)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"opvet {opvet.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    pass


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="opvet")
    except UsageError as error:
        from opvet.report.failure_text import printable

        count = len(error.mistakes) if isinstance(error, SuiteError) else 0
        text = f"{error}\n{count} mistake{'s' * (count > 1)} found" if count else f"opvet: {error}"
        print(printable(text), file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"opvet: {os.fspath(error.filename or 'cannot go on')}: {error.strerror}", file=sys.stderr)
        sys.exit(2)
