"""Reads a test's `steps`, and builds their graph."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from opvet.cases.attributes import checked_attributes
from opvet.cases.binding import by_position, check_opset, input_types
from opvet.cases.graphs import GraphBuilder, Wanted, check_names
from opvet.cases.inputs import shared_data_for
from opvet.cases.mistakes import at, brief
from opvet.cases.versions import needed_opset
from opvet.core.case import DEFAULT_OPSET
from opvet.core.data import Data
from opvet.core.dtypes import parse_dtype
from opvet.core.errors import InvalidCase, require
from opvet.core.operator import Operator
from opvet.core.signature import Parameter, Signature, is_onnx_operator, parameter_at
from opvet.numerics.allowance import rounded
from opvet.numerics.formats import DType
from opvet.operators.lookup import find_operator
from opvet.suite.expressions import Variables
from opvet.suite.keys import StepSpec
from opvet.suite.schema import validated
from opvet.suite.tensors import WrittenTensor, tensor_attribute

PREVIOUS = "_"

T = TypeVar("T")


class _WrittenStep(NamedTuple):
    operator: Operator
    inputs: list[str | None]
    attrs: Mapping[str, Any]
    outputs: dict[int, Wanted]

    @property
    def results(self) -> list[str]:
        return [each.name for _, each in sorted(self.outputs.items()) if each.name is not None]


class Outline(NamedTuple):
    """A graph before its shapes are known. `operator` has only its name and the names of its tensors."""

    operator: Operator
    steps: list[_WrittenStep]
    is_named: bool  # a kernel that is asked for by name may have attributes of its own
    opset: int | None  # the one that the test pins, or that a step needs in place of the default


def outline(
    written: Any,
    name: str | None,
    inputs: Sequence[str],
    operators: Mapping[str, Operator],
    opset: int | None,
    attrs: Sequence[str] = (),
) -> Outline:
    """`attrs` names those that the test gives to all of its steps."""
    require(isinstance(written, list) and written, "steps is a list of one operator after another")
    require(inputs, "a test with steps gives its inputs by name")
    steps: list[_WrittenStep] = []
    known = list(inputs)
    specs = [validated(StepSpec, {"op": each} if isinstance(each, str) else each, i) for i, each in enumerate(written)]
    needs = [at(_needed_opset, (index, "op"), spec, operators, attrs) for index, spec in enumerate(specs)]
    opset = opset or max(filter(None, needs), default=None)
    for index, spec in enumerate(specs):
        operator = at(_operator, (index, "op"), spec.op, operators, opset)
        signature = operator.signature_at(opset or DEFAULT_OPSET)
        previous = steps[-1].results[0] if steps else None
        operands = at(_operands, (index, "inputs"), spec.inputs, signature, known, previous)
        first = "Y" if index == len(written) - 1 else f"step{index + 1}"
        outputs = at(_outputs, (index,), spec, signature.outputs, first)
        message = f"attrs is a mapping of names to values, not {brief(spec.attrs)}"
        require(isinstance(spec.attrs, dict | None), message, index, "attrs")
        steps.append(_WrittenStep(operator, operands, spec.attrs or {}, outputs))
        for result in steps[-1].results:
            is_free = result.lower() not in map(str.lower, (*known, PREVIOUS))
            require(is_free, f"the name '{result}' is taken; set `output`", index)
            known.append(result)

    is_named, name = name is not None, name or "+".join(step.operator.name for step in steps)
    # A name that ONNX takes only in a later opset stays free for a fused kernel.
    is_usual = name in operators and operators[name].usual_opset <= DEFAULT_OPSET
    is_taken = len(steps) > 1 and "." not in name and (is_usual or is_onnx_operator(name))
    require(not is_taken, f"{name} is an operator already; leave `op` out, or name the fused kernel")
    earlier = [Parameter(result, optional=True) for step in steps[:-1] for result in step.results]
    signature = Signature(tuple(map(Parameter, inputs)), (*map(Parameter, steps[-1].results), *earlier), None)
    allowance = rounded if all(step.operator.allowance is not None for step in steps) else None
    return Outline(Operator(name, None, allowance, signature=signature), steps, is_named, opset)


def _needed_opset(spec: StepSpec, operators: Mapping[str, Operator], shared: Sequence[str]) -> int | None:
    attrs = {**dict.fromkeys(shared), **(spec.attrs if isinstance(spec.attrs, dict) else {})}
    results = [None] * len(spec.output) if isinstance(spec.output, list) else spec.output
    return needed_opset(find_operator(spec.op, operators), attrs, results)


def _operator(name: str, operators: Mapping[str, Operator], opset: int | None) -> Operator:
    operator = find_operator(name, operators)
    require(operator.reference is not None, f"opvet has no reference for {operator.name}")
    check_opset(operator, opset)
    return operator


def _operands(written: Any, signature: Signature, known: list[str], previous: str | None) -> list[str | None]:
    """By default the first step reads the test's inputs in order, and any other the result before it."""
    written = written if written is not None else [previous] if previous else known
    given = {
        position: name for position, _, name in by_position(written, signature.inputs, "input") if name is not None
    }
    listed = map(given.get, range(max(given, default=0) + 1))
    names = [previous if name == PREVIOUS and previous else name for name in listed]
    check_names(names, known)
    return names


def _outputs(spec: StepSpec, formal: tuple[Parameter, ...], first: str) -> dict[int, Wanted]:
    names = at(_per_result, ("output",), spec.output, formal, _name)
    dtypes = at(_per_result, ("dtype",), spec.dtype, formal, parse_dtype)
    names[0] = names.get(0) or first
    kept = [i for i, name in names.items() if name is not None or not parameter_at(formal, i).optional]
    for position, dtype in dtypes.items():
        parameter = parameter_at(formal, position)
        is_given = dtype is None or position in kept or not parameter.optional
        require(is_given, f"{parameter.name} has a dtype but is not a result; name it in `output`", "dtype")
    kept += [position for position, dtype in dtypes.items() if dtype is not None]
    return {position: Wanted(names.get(position), dtypes.get(position)) for position in kept}


def _per_result(written: Any, formal: tuple[Parameter, ...], parse: Callable[[Any], T]) -> dict[int, T | None]:
    """One value is the first result's."""
    given = by_position(written if isinstance(written, list | dict) else [written], formal, "output")
    return {position: None if value is None else at(parse, (key,), value) for position, key, value in given}


def _name(written: Any) -> str | None:
    require(isinstance(written, str), f"a result's name is text, not {brief(written)}")
    return written or None


class Given(NamedTuple):
    """What a test gives to all of its steps."""

    inputs: Mapping[str, WrittenTensor]
    dtype: DType | None
    data: Data
    attrs: Mapping[str, Any]
    variables: Variables
    folder: Path


def add_steps(graph: GraphBuilder, plan: Outline, given: Given) -> None:
    unread = set(given.attrs)
    for index, step in enumerate(plan.steps):
        known = step.operator.signature_at(graph.opset).attrs
        inherited = {name: value for name, value in given.attrs.items() if known is None or name in known}
        unread -= inherited.keys()
        arguments = step.operator, graph.opset, {**inherited, **step.attrs}, partial(tensor_attribute, given.folder)
        attrs = at(checked_attributes, ("steps", index, "attrs"), *arguments)
        _add_inputs(graph, step, index, given)
        at(graph.add, ("steps", index), step.operator, step.inputs, attrs, step.outputs)
    if unused := [name for name in given.inputs if name not in graph.tensors]:
        raise InvalidCase(f"no step reads {unused[0]}; list it in a step's `inputs`", "inputs", unused[0])
    if unread and not plan.is_named:
        raise InvalidCase(f"no step has the attribute '{min(unread)}'", "attrs", min(unread))


def _add_inputs(graph: GraphBuilder, step: _WrittenStep, index: int, given: Given) -> None:
    """An input gets its type and its data from the first step that reads it."""
    stated = tuple(name is not None and (graph.tensors.get(name) or given.inputs[name]).dtype for name in step.inputs)
    dtype = None if step.inputs[0] in graph.tensors else given.dtype
    types, _, _ = at(input_types, ("steps", index), step.operator, graph.opset, dtype, stated)
    for position, (name, typed) in enumerate(zip(step.inputs, types, strict=True)):
        if name is not None and typed is not None and name not in graph.tensors:
            shared = shared_data_for(step.operator, graph.opset, position, typed[0], given.data)
            graph.input(*at(given.inputs[name].as_input, ("inputs", name), name, typed[1], shared, given.variables))
