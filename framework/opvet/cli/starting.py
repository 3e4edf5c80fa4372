"""The commands that set a project up: `init` and `schema`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import oslex
import typer

from opvet.cli import options as shared
from opvet.core.errors import UsageError


class Language(StrEnum):
    python = "python"
    torch = "torch"
    c = "c"


def init(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Where to write.")] = Path(),
    language: Annotated[Language, typer.Option(case_sensitive=False, help="That of the kernels.")] = Language.python,
) -> None:
    """Write a starter suite and backend. Nothing is ever written over."""
    from opvet.report.escaping import printable
    from opvet.runner.plugins import Registry
    from opvet.tools.json_schema import schema_text
    from opvet.tools.starter import BACKEND, KERNELS, SUITE, write_starter

    written = write_starter(folder, schema_text(Registry()), language)
    plugin, backend = (KERNELS, "kernels") if language == Language.torch else (BACKEND, "mine")
    command = oslex.join(["opvet", "run", str(folder / SUITE), "--plugin", str(folder / plugin), "-b", backend])
    if language == Language.c:
        command = "make check" if folder == Path() else oslex.join(["make", "-C", str(folder), "check"])
    print(printable(f"wrote {', '.join(map(str, written))}\nnext: {command}"))


def schema(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    plugins: shared.Plugins = None,
) -> None:
    """Print the JSON Schema of suites, which gives editors completion."""
    from opvet.runner.overwriting import check_output
    from opvet.runner.plugins import Registry
    from opvet.runner.request import Request
    from opvet.suite.files import replacing
    from opvet.tools.json_schema import schema_text

    registry = Registry(plugins or ())
    for plugin in (plugin for plugin in registry.broken if plugin.name in (plugins or ())):
        raise UsageError(str(plugin))
    if output is None:
        sys.stdout.write(schema_text(registry))
        return
    check_output(output, "schema", Request.of(plugins=plugins))
    with replacing(output) as file:
        file.write(schema_text(registry))


COMMANDS = {"init": init, "schema": schema}
