"""`opvet check`."""

from typing import Annotated

import typer

from opvet.cli import options as shared
from opvet.cli.run import run_to_the_end
from opvet.tools.kernelbench.files import SEEDS, Pair
from opvet.workers.process import DEFAULT_TIMEOUT


def check(
    context: typer.Context,
    reference_file: Annotated[
        str, typer.Argument(metavar="REFERENCE.py", help="Defines Model, get_inputs and get_init_inputs.")
    ],
    kernel_file: Annotated[str, typer.Argument(metavar="KERNEL.py", help="Defines ModelNew.")],
    dtypes: Annotated[
        list[str] | None, typer.Option("--dtype", metavar="T", help="Convert the weights and float inputs to this.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Replace a constant, such as batch_size.")
    ] = None,
    grad: Annotated[bool, typer.Option("--grad", help="Judge the gradients too.")] = False,
    precision: Annotated[str | None, typer.Option(metavar="NAME", help="Declare one such as tf32.")] = None,
    device: Annotated[str | None, typer.Option(metavar="NAME", help="Default: cuda if there is one, or cpu.")] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="How often to draw the reference's own data.")] = SEEDS,
    seed: shared.Seed = 0,
    cases: shared.Cases = None,
    tolerance: shared.ToleranceSpec = None,
    timeout: shared.Timeout = DEFAULT_TIMEOUT,
    in_process: Annotated[bool, typer.Option("--in-process", help="No worker, for a debugger.")] = False,
    maxfail: Annotated[int, typer.Option(metavar="N", help="Stop after N bad results.")] = 0,
    known: shared.Known = None,
    update_known: shared.UpdateKnown = False,
    min_checked: shared.MinChecked = None,
    json: shared.JsonFile = None,
    junit: shared.JunitFile = None,
    html: shared.HtmlFile = None,
) -> None:
    """Check a kernel against its PyTorch reference, both in KernelBench's form."""
    from opvet.tools.kernelbench.engine import CheckEngine

    pair = Pair(reference_file, kernel_file, {}, grad, precision, device)
    run_to_the_end(
        context,
        [reference_file, kernel_file],
        (json, junit, html),
        lambda request: CheckEngine(request, pair, settings or (), seeds),
    )


COMMANDS = {"check": check}
