"""`opvet ops`."""

import json
from typing import Annotated

import typer

from opvet.cli import options as shared


def ops(
    backends: Annotated[
        list[str] | None, typer.Option("--backend", "-b", metavar="NAME", help="Show what this backend supports.")
    ] = None,
    names: shared.Ops = None,
    plugins: shared.Plugins = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the operators and their types, or what backends support."""
    from rich.text import Text

    from opvet.core.errors import InvalidCase, UsageError
    from opvet.operators.lookup import find_operator
    from opvet.report.terminal import new_console, plain_table
    from opvet.runner.engine import Engine, Request
    from opvet.tools.support import dtypes_of, probes, supported

    with Engine(Request.of(backends=backends, plugins=plugins)) as engine:
        operators = engine.registry.operators
        asked = [name.strip() for each in names or () for name in each.split(",")]
        try:
            chosen = [find_operator(name, operators) for name in asked or sorted(operators)]
        except InvalidCase as error:
            raise UsageError(f"--op: {error}") from None
        columns = {"types": {operator.name: dtypes_of(operator) for operator in chosen}}
        if backends:
            jobs = list(probes(chosen, operators))
            columns = {label: supported(engine.results(label, jobs)) for label in engine.backends()}

    if as_json:
        rows = [{"op": each.name, **{key: cells.get(each.name) for key, cells in columns.items()}} for each in chosen]
        print(json.dumps(rows, indent=1))
        return
    table = plain_table("operator", *columns)
    for operator in chosen:
        table.add_row(Text(operator.name), *(_cell(cells.get(operator.name)) for cells in columns.values()))
    console = new_console()
    console.print(table)
    if backends:
        console.print("\nThese are the types that gave an output. `opvet run conformance` tells whether it is right.")


def _cell(dtypes: list[str] | None) -> str:
    """Runs of one family are folded, as in int8/16/32."""
    if dtypes is None:
        return "not tried: it describes no cases"
    families: dict[str, list[str]] = {}
    for name in dtypes:
        family = name if "_" in name else name.rstrip("0123456789")
        families.setdefault(family, []).append(name.removeprefix(family))
    return " ".join(family + "/".join(widths) for family, widths in families.items()) or "-"


COMMANDS = {"ops": ops}
