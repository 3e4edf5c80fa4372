"""A fused kernel, which a test defines as a chain of operators."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opvet.cases.binding import by_position
from opvet.cases.inputs import resolved_source
from opvet.cases.mistakes import at
from opvet.core.case import Step, Tensor
from opvet.core.errors import InvalidCase, require, suggest
from opvet.core.job import Job, Source
from opvet.core.operator import Operator
from opvet.core.signature import Parameter, Signature, is_onnx_operator
from opvet.numerics.allowance import rounded
from opvet.numerics.formats import NAMES
from opvet.operators.lookup import find_operator
from opvet.suite.schema import StepSpec, validated

PREVIOUS = "_"


class Outline(NamedTuple):
    """A chain before its shapes are known. `operator` has only its name and the names of its tensors."""

    operator: Operator
    steps: list[StepSpec]
    results: list[str]
    is_named: bool  # a kernel that is asked for by name may have attributes of its own


def outline(steps: Any, name: str | None, inputs: Sequence[str], operators: Mapping[str, Operator]) -> Outline:
    require(isinstance(steps, list) and steps, "steps is a list of one operator after another")
    require(inputs, "a test with steps gives its inputs by name")
    specs = [validated(StepSpec, {"op": step} if isinstance(step, str) else step, i) for i, step in enumerate(steps)]
    links = [at(find_operator, (index, "op"), spec.op, operators) for index, spec in enumerate(specs)]
    results = [spec.output or ("Y" if spec is specs[-1] else f"step{i + 1}") for i, spec in enumerate(specs)]
    for index, link in enumerate(links):
        require(link.reference is not None, f"opvet has no reference for {link.name}", index, "op")
        taken = {text.lower() for text in (*inputs, *results[:index], PREVIOUS)}
        require(results[index].lower() not in taken, f"the name '{results[index]}' is taken; set `output`", index)
    is_named, name = name is not None, name or "+".join(link.name for link in links)
    is_taken = len(links) > 1 and (name in operators or is_onnx_operator(name))
    require(not is_taken, f"{name} is an operator already; leave `op` out, or name the fused kernel")
    outputs = [Parameter(result, optional=result != results[-1]) for result in results]
    signature = Signature(tuple(map(Parameter, inputs)), (outputs[-1], *outputs[:-1]), None)
    allowance = rounded if all(link.allowance is not None for link in links) else None
    return Outline(Operator(name, None, allowance, signature=signature), specs, results, is_named)


class Chain(NamedTuple):
    steps: tuple[Step, ...]
    tensors: dict[str, Tensor]  # the inputs and every step's result
    sources: dict[str, Source]  # the inputs'
    cost: int


def link_steps(
    plan: Outline,
    inputs: Mapping[str, Any],
    attrs: Mapping[str, Any],
    operators: Mapping[str, Operator],
    opset: int,
    build_step: Callable[[dict[str, Any], bool], Job],
) -> Chain:
    """An input gets its type and its data from the first step that reads it. `attrs` are the whole test's.

    `build_step(test, follows_dtype)` builds a step as a test of its own.
    """
    steps: list[Step] = []
    tensors: dict[str, Tensor] = {}
    sources: dict[str, Source] = {}
    cost, unread = 0, set(attrs)
    for index, (spec, result) in enumerate(zip(plan.steps, plan.results, strict=True)):
        operator = find_operator(spec.op, operators)
        previous = plan.results[index - 1] if index else None
        names = at(_operand_names, ("steps", index, "inputs"), spec, operator, opset, list(inputs), previous, tensors)
        known = operator.signature_at(opset).attrs
        inherited = {name: value for name, value in attrs.items() if known is None or name in known}
        unread -= inherited.keys()
        test = {
            "op": operator.name,
            "attrs": {**inherited, **(spec.attrs or {})} if isinstance(spec.attrs, dict | None) else spec.attrs,
            "inputs": [name and _as_input(name, inputs, tensors, sources) for name in names],
            "outputs": [{"dtype": spec.dtype}],
        }
        job = at(build_step, ("steps", index), test, names[0] not in tensors)
        for position, name in enumerate(names):
            if name is not None and name not in tensors:
                tensors[name] = job.case.input(position)._replace(name=name)
                sources[name] = resolved_source(operator, job.case, position, job.sources[position])
        case = job.case._replace(outputs=job.case.outputs[:1])
        tensors[result] = case.outputs[0]._replace(name=result)
        steps.append(Step(case, tuple(names), (result,)))
        cost += job.cost
    if unused := [name for name in inputs if name not in tensors]:
        raise InvalidCase(f"no step reads {unused[0]}; list it in a step's `inputs`", "inputs", unused[0])
    if unread and not plan.is_named:
        raise InvalidCase(f"no step has the attribute '{min(unread)}'", "attrs", min(unread))
    return Chain(tuple(steps), tensors, sources, cost)


def _operand_names(
    spec: StepSpec, operator: Operator, opset: int, inputs: list[str], previous: str | None, known: Mapping[str, Any]
) -> Sequence[str | None]:
    """By default the first step reads the test's inputs in order, and any other the result before it."""
    written = spec.inputs if spec.inputs is not None else [previous] if previous else inputs
    given = {position: name for position, _, name in by_position(written, operator.signature_at(opset).inputs, "input")}
    listed = map(given.get, range(max(given, default=0) + 1))
    names = [previous if name == PREVIOUS and previous else name for name in listed]
    for name in names:
        is_known = name is None or (isinstance(name, str) and (name in inputs or name in known))
        require(is_known, f"no input or earlier result is named '{name}'{suggest(name, [*inputs, *known])}")
    return names


def _as_input(
    name: str, inputs: Mapping[str, Any], tensors: Mapping[str, Tensor], sources: Mapping[str, Source]
) -> Any:
    if name not in tensors:
        return inputs[name]
    if isinstance(sources.get(name), np.ndarray):
        return {"values": sources[name]}
    return {"dtype": NAMES[tensors[name].dtype], "shape": list(tensors[name].shape)}
