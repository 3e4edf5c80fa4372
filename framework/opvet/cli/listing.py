"""The commands that say what there is: `list` and `backends`."""

import json
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from opvet.cli import options as shared

if TYPE_CHECKING:
    from opvet.core.case import Tensor
    from opvet.core.job import Job


def list_cases(
    targets: shared.Targets,
    keyword: shared.Keyword = None,
    cases: shared.Cases = None,
    dtypes: shared.Dtypes = None,
    ops: shared.Ops = None,
    dims: shared.Dims = None,
    plugins: shared.Plugins = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each case's attributes and tensors.")] = False,
) -> None:
    """List the cases of suites, without running them."""
    from opvet.report.escaping import printable
    from opvet.runner.engine import Engine, Request

    engine = Engine(Request.of(plugins=plugins, keyword=keyword, cases=cases, dtypes=dtypes, ops=ops, dims=dims))
    count = 0
    for count, job in enumerate(engine.plan(targets, to_run=False), 1):
        print(f"{'[' if count == 1 else ','}{json.dumps(_described(job))}" if as_json else job.case.id)
    if as_json:
        print("]" if count else "[]")
    sys.stdout.flush()
    for notice in engine.notices:
        print(printable(notice), file=sys.stderr)


def _described(job: "Job") -> dict[str, Any]:
    from opvet.numerics.formats import NAMES
    from opvet.report.json_report import plain

    case = job.case

    def described(tensor: "Tensor", *, has_shape: bool = True) -> dict[str, Any]:
        return {"name": tensor.name, "dtype": NAMES[tensor.dtype], "shape": tensor.shape if has_shape else None}

    inputs = [tensor and described(tensor) for tensor in case.inputs]
    outputs = [described(tensor, has_shape=not job.has_open_shapes) for tensor in case.outputs]
    head = {"id": case.id, "test": job.origin.test, "op": case.op, "opset": case.opset}
    head |= {"unsupported": job.unsupported} if job.unsupported else {}
    return {**head, "attrs": plain(case.attrs), "inputs": inputs, "outputs": outputs}


def backends(plugins: shared.Plugins = None) -> None:
    """List the backends, and say why any is not usable."""
    from rich.text import Text

    from opvet.report.escaping import printable
    from opvet.report.terminal import new_console, plain_table
    from opvet.runner.engine import Engine, Request

    table = plain_table("backend", "usable", "details")
    with Engine(Request.of(plugins=plugins)) as engine:
        for name, reason in engine.survey().items():
            details = reason or ", ".join(f"{key} {value}" for key, value in engine.facts[name].items())
            table.add_row(
                Text(printable(name)), Text("no", "red") if reason else Text("yes", "green"), Text(printable(details))
            )
        for plugin in engine.registry.broken:
            table.add_row(
                Text(plugin.name), Text("no", "red"), Text(printable(f"the plugin did not load: {plugin.reason}"))
            )
    new_console().print(table)


COMMANDS = {"list": list_cases, "backends": backends}
