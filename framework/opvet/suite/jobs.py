"""Turns a draft into a job: binds its tensors, and attaches its expected values and tolerances."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from opvet.cases.binding import bind_outputs, check_sizes, cost_of
from opvet.cases.gradients import chosen, differentiable, with_gradients
from opvet.cases.graphs import Blueprint, GraphBuilder
from opvet.cases.inputs import NOTHING_ASKED, checked_source, shared_data_for
from opvet.cases.mistakes import Invalid, at
from opvet.cases.related import check_relations
from opvet.core.case import Case, Tensor
from opvet.core.data import Data
from opvet.core.errors import InvalidCase, require
from opvet.core.job import Job, Origin, Source
from opvet.core.operator import Operator
from opvet.core.tolerance import Rule, Tolerance
from opvet.numerics.formats import DTYPES, FLOAT64, NAMES, Array, DType, Shape
from opvet.operators.torch_names import torch_suggestion
from opvet.suite.drafts import Draft, Drafter
from opvet.suite.expressions import Variables
from opvet.suite.gradients import add_gradients
from opvet.suite.rules import Override, rules_for
from opvet.suite.steps import Given, add_steps
from opvet.suite.tensors import WrittenTensor, parse_shape
from opvet.suite.unsupported import UnsupportedDraft

_Built = tuple[Case, tuple[Source | None, ...], list[int], int]  # with the outputs' positions, and the cost
_GRADIENT = -1  # in place of the position of an output that ONNX lacks


class Settings(NamedTuple):
    """What a run adds to its suites."""

    operators: Mapping[str, Operator]
    seed: int = 0
    tolerance: Tolerance | None = None
    has_reference_backend: bool = False


class JobBuilder:
    def __init__(self, origin: Origin, folder: Path, settings: Settings) -> None:
        self._origin, self._folder, self._settings = origin, folder, settings

    def build(self, draft: Draft | UnsupportedDraft, case_id: str) -> Job:
        if isinstance(draft, UnsupportedDraft):
            return draft.job(case_id, self._origin)
        variables, expected = draft.variables, draft.expected
        is_pinned = draft.pinned_opset is not None
        case = Case(case_id, draft.operator.name, draft.opset, draft.attrs, (), (), opset_pinned=is_pinned)
        if draft.operator.is_function:
            return self._of_function(draft, case)
        case, sources, positions, cost = self._plain(draft, case) if draft.outline is None else self._fused(draft, case)
        if draft.grad is not None:
            case, cotangents = add_gradients(case, draft.grad, self._folder, variables)
            sources, positions, cost = (*sources, *cotangents), positions + [_GRADIENT] * len(case.gradients), 3 * cost
        case = _in_layouts(case, sources, positions, draft)
        check_relations(case, sources)
        outputs = list(zip(positions, case.outputs, strict=True))
        expect = tuple(_expected(expected.get(i), tensor, variables) for i, tensor in outputs) if expected else ()
        per_output = [
            Override(Rule(tolerance, output=tensor.name))
            for position, tensor in outputs
            if position in draft.outputs and (tolerance := draft.outputs[position].tolerance) is not None
        ]
        job = self._job(draft, case, sources, per_output)._replace(expect=expect, cost=cost)
        return job if job.unsupported or draft.operator.allowance is not None else self._judgeable(draft, job)

    def _job(self, draft: Draft, case: Case, sources: tuple[Source | None, ...], per_output: list[Override]) -> Job:
        rules = rules_for([*draft.inherited, *per_output, *draft.overrides], case, draft.dtype, draft.variables)
        if self._settings.tolerance is not None:
            rules = (Rule(self._settings.tolerance),)
        case = case._replace(precision=draft.precision)
        job = Job(case, self._origin, draft.dtype, sources, rules, may_lower=bool(draft.grad and draft.grad.may_lower))
        if draft.grad is not None and not case.gradients:
            return job._replace(unsupported=f"{case.op} has no gradients here: they need floats of 16 bits or more")
        return job

    def _of_function(self, draft: Draft, case: Case) -> Job:
        """Its only outputs so far are its gradients."""
        refused = {
            "outputs": draft.outputs,
            "expect": draft.expected,
            "grad": draft.grad and (draft.grad.cotangents or draft.grad.may_lower),
            "overrides": any(each.rule.output for each in (*draft.inherited, *draft.overrides)),
        }
        for key, is_given in refused.items():
            require(not is_given, f"the reference of {case.op} decides its outputs, so `{key}` cannot name one", key)
        inputs, sources = _inputs(draft)
        case = _in_layouts(case._replace(inputs=inputs), sources, [], draft)
        assert draft.operator.check is not None
        draft.operator.check(case)
        _check_sources(draft, case, sources)
        check_relations(case, sources)
        if draft.grad is not None:
            case = with_gradients(case, chosen(differentiable(case)[0], draft.grad.inputs, "input"), ())
        return self._job(draft, case, sources, [])._replace(has_open_shapes=True, cost=case.nbytes)

    def _plain(self, draft: Draft, case: Case) -> _Built:
        operator, (inputs, sources) = draft.operator, _inputs(draft)
        case = case._replace(inputs=inputs)
        case, positions = bind_outputs(operator, case, sources, _wanted_outputs(draft), self._settings.seed)
        _check_sources(draft, case, sources)
        return case, sources, positions, cost_of(operator, case)

    def _fused(self, draft: Draft, case: Case) -> _Built:
        assert draft.outline is not None
        inputs = dict(draft.inputs.values())
        graph = GraphBuilder(case.id, draft.pinned_opset, self._settings.seed)
        if isinstance(draft.outline, Blueprint):
            case = draft.outline.build(graph, self._settings.operators, DTYPES[draft.dtype], draft.data)
            return case, tuple(graph.sources.values()), list(range(len(case.outputs))), graph.cost
        given = Given(inputs, draft.asked_dtype, draft.data, draft.attrs, draft.variables, self._folder)
        add_steps(graph, draft.outline, given)
        formal = draft.operator.signature_at(draft.opset).outputs
        required = {position: (None, None) for position, each in enumerate(formal) if not each.optional}
        wanted = dict(sorted({**required, **_wanted_outputs(draft)}.items()))
        built = graph.case([formal[position].name for position in wanted], list(inputs))
        for tensor, (dtype, _) in zip(built.outputs, wanted.values(), strict=True):
            message = f"{tensor.name} is {NAMES[tensor.dtype]}; set `dtype` on its step to change that"
            require(dtype is None or dtype == tensor.dtype, message, "outputs")
        case = built._replace(op=case.op, attrs=case.attrs)
        return case, tuple(graph.sources[name] for name in inputs), list(wanted), graph.cost

    def _judgeable(self, draft: Draft, job: Job) -> Job:
        operator = draft.operator
        if operator.reference is None and draft.outline is None and len(draft.expected) < len(job.case.outputs):
            remedy = "give `expect` or `steps`, or use --reference BACKEND"
            message = f"opvet has no reference for {operator.name}: {remedy}{torch_suggestion(operator.name)}"
            require(self._settings.has_reference_backend, message, "op")
            stated = [shape for _, shape in _wanted_outputs(draft).values() if shape is not None]
            job = job._replace(has_open_shapes=len(stated) < len(job.case.outputs))
        for tensor in job.case.outputs:
            if job.rule_for("", tensor.name).tolerance.kind == "auto" and not operator.can_judge(tensor.dtype):
                message = f"{operator.name} states no allowance, so the test needs a tolerance, such as {{ulp: 4}}"
                raise InvalidCase(message, "op")
        return job


def build_job(test: Mapping[str, Any], settings: Settings, case_id: str, origin: Origin | None = None) -> Job:
    """The one case of a test made in memory, with no variables. Raises InvalidCase or Invalid."""
    drafter = Drafter(test, Path(), settings.operators)
    (dtype,) = drafter.dtypes({})
    draft = drafter.draft({}, dtype)
    assert draft is not None
    return JobBuilder(origin or Origin("", "", "", "", 0), Path(), settings).build(draft, case_id)


def _inputs(draft: Draft) -> tuple[tuple[Tensor | None, ...], tuple[Source | None, ...]]:
    tensors: list[Tensor | None] = [None] * len(draft.types)
    sources: list[Source | None] = [None] * len(draft.types)
    errors: list[InvalidCase] = []
    for position, (key, given) in draft.inputs.items():
        named = draft.types[position]
        assert named is not None
        name, dtype = named
        shared = shared_data_for(draft.operator, draft.opset, position, name, draft.data)
        try:
            tensors[position], sources[position] = given.as_input(name, dtype, shared, draft.variables)
        except InvalidCase as error:
            errors += Invalid.of(error, "inputs", key).errors
    if errors:
        raise Invalid(errors)
    check_sizes(tensors)
    return tuple(tensors), tuple(sources)


def _check_sources(draft: Draft, case: Case, sources: tuple[Source | None, ...]) -> None:
    for position, source in enumerate(sources):
        if isinstance(source, Data) and source is not NOTHING_ASKED:
            at(checked_source, ("inputs", draft.inputs[position][0]), draft.operator, case, position, source)


def _in_layouts(case: Case, sources: tuple[Source | None, ...], positions: list[int], draft: Draft) -> Case:
    """A test's `layout` is for the drawn inputs that state none."""
    if not any(draft.layouts) and not any(output.layout for output in draft.outputs.values()):
        return case
    inputs = tuple(
        x._replace(layout=x.layout or draft.layouts[: i + 1][-1]) if x and isinstance(source, Data) else x
        for i, (x, source) in enumerate(zip(case.inputs, sources, strict=True))
    )
    stated = {position: output.layout for position, output in draft.outputs.items()}
    outputs = tuple(y._replace(layout=stated.get(i, y.layout)) for i, y in zip(positions, case.outputs, strict=True))
    return case._replace(inputs=inputs, outputs=outputs)


def _wanted_outputs(draft: Draft) -> dict[int, tuple[DType | None, Shape | None]]:
    wanted: dict[int, tuple[DType | None, Shape | None]] = {}
    for position, (key, tensor) in draft.expected.items():
        shape = None
        if draft.operator.reference is None and draft.outline is None:
            shape = at(tensor.array, ("expect", key), tensor.dtype or FLOAT64, draft.variables).shape
        wanted[position] = tensor.dtype, shape
    for position, output in draft.outputs.items():
        dtype, shape = wanted.get(position, (None, None))
        if output.shape is not None:
            shape = at(parse_shape, ("outputs",), output.shape, draft.variables)
        wanted[position] = output.dtype or dtype, shape
    return wanted


def _expected(written: tuple[Any, WrittenTensor] | None, output: Tensor, variables: Variables) -> Array | None:
    if written is None:
        return None
    key, tensor = written
    values = at(tensor.array, ("expect", key), output.dtype, variables)
    if tensor.shape is None and values.ndim < 2 and values.size == output.size:
        return values.reshape(output.shape)
    message = f"{output.name} has shape {list(output.shape)} by ONNX's rules, but {list(values.shape)} is expected"
    require(values.shape == output.shape, message, "expect", key)
    return values
