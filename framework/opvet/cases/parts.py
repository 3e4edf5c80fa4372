"""Some steps of a graph, as a case of their own."""

from collections.abc import Collection, Mapping, Sequence

from opvet.core.case import Case, Step, Tensor
from opvet.core.operator import Operator


def known_beforehand(case: Case) -> set[str]:
    """The tensors that follow from constants and shapes alone."""
    known = {tensor.name for tensor in case.inputs if tensor and tensor.constant}
    for step in case.steps:
        if step.case.op in ("Shape", "Size") or known.issuperset(filter(None, step.inputs)):
            known.update(step.outputs)
    return known


def part(case: Case, steps: Sequence[Step], known: Collection[str], outputs: Collection[str] | None = None) -> Case:
    """Its inputs are what the steps read from outside. By default it gives the results that only other steps,
    or the graph's caller, read: one more output could undo a fusion.
    """
    results = {name: y._replace(name=name) for s in steps for name, y in zip(s.outputs, s.case.outputs, strict=True)}
    read = {name: x for step in steps for name, x in zip(step.inputs, step.case.inputs, strict=True) if name and x}
    inputs = (Tensor(name, x.dtype, x.shape, name in known) for name, x in read.items() if name not in results)
    if outputs is None:
        needed = {*(name for step in case.steps for name in step.inputs if name), *(y.name for y in case.outputs)}
        outputs = (needed & results.keys()) - read.keys() or steps[-1].outputs
    given = (y for name, y in results.items() if name in outputs)
    op = "+".join(step.case.op for step in steps)
    return case._replace(op=op, attrs={}, inputs=tuple(inputs), outputs=tuple(given), steps=tuple(steps), open_axes={})


def with_fixed_shapes(steps: Sequence[Step], operators: Mapping[str, Operator]) -> tuple[list[Step], dict[str, str]]:
    """A suite must state the values that decide a shape. Steps that compute them get a new input in their place.

    Also returns, for each new input, the tensor whose values it has.
    """
    results, copies = {name for step in steps for name in step.outputs}, dict[str, str]()

    def read(step: Step, name: str | None, tensor: Tensor | None) -> str | None:
        if not (name and tensor and name in results and tensor.name in operators[step.case.op].static):
            return name
        copies[f"{name}.values"] = name
        return f"{name}.values"

    fixed = [
        s._replace(inputs=tuple(read(s, *each) for each in zip(s.inputs, s.case.inputs, strict=True))) for s in steps
    ]
    return fixed, copies
