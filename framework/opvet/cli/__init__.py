"""The command line. Commands import the engine only when they run, which keeps `--help` quick."""

import importlib
import io
import os
import pkgutil
import sys
from typing import Annotated

import typer

import opvet
from opvet.core.errors import SuiteError, UsageError

app = typer.Typer(
    help="Tells kernel and runtime authors whether their ML operators are right.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
# Each module here lists its commands in COMMANDS.
_modules = [importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]
_commands = {name: command for module in _modules for name, command in getattr(module, "COMMANDS", {}).items()}
for _name in sorted(_commands, key=lambda name: (name not in ("run", "list"), name != "run", name)):
    app.command(_name)(_commands[_name])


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
    # Building every command's parser would take as long as a small run.
    if asked := [command for command in app.registered_commands if command.name in sys.argv[1:2]]:
        app.registered_commands = asked
    try:
        app(prog_name="opvet")
    except UsageError as error:
        from opvet.report.escaping import printable

        count = len(error.mistakes) if isinstance(error, SuiteError) else 0
        text = f"{error}\n{count} mistake{'s' * (count > 1)} found" if count else f"opvet: {error}"
        print(printable(text), file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"opvet: {os.fspath(error.filename or 'cannot go on')}: {error.strerror}", file=sys.stderr)
        sys.exit(2)
