"""Turns a draft into a job: binds its tensors, and attaches its expected values and tolerances."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opvet.cases.binding import bind_outputs, check_sizes
from opvet.cases.inputs import NOTHING_ASKED, check_data, make_inputs, resolved_source
from opvet.cases.mistakes import Invalid, at
from opvet.core.case import Case, Tensor
from opvet.core.data import Data
from opvet.core.errors import InvalidCase, require
from opvet.core.job import Job, Origin, Source
from opvet.core.operator import Operator
from opvet.core.tolerance import Rule, Tolerance
from opvet.numerics.formats import FLOAT64, NAMES, Array, DType, Shape
from opvet.operators.lookup import is_main_input
from opvet.suite.drafts import Draft, Drafter
from opvet.suite.expressions import Variables
from opvet.suite.rules import Override, rules_for
from opvet.suite.steps import link_steps
from opvet.suite.tensors import WrittenTensor, parse_shape
from opvet.suite.unsupported import UnsupportedDraft

_Built = tuple[Case, tuple[Source | None, ...], list[int], int]  # with the outputs' positions, and the cost

_UNUSED = Tolerance("exact")  # a step is never judged alone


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
        case, sources, positions, cost = self._plain(draft, case) if draft.outline is None else self._fused(draft, case)
        outputs = list(zip(positions, case.outputs, strict=True))
        expect = tuple(_expected(expected.get(i), tensor, variables) for i, tensor in outputs) if expected else ()
        per_output = [
            Override(Rule(tolerance, output=tensor.name))
            for position, tensor in outputs
            if position in draft.outputs and (tolerance := draft.outputs[position].tolerance) is not None
        ]
        rules = rules_for([*draft.inherited, *per_output, *draft.overrides], case, draft.dtype, variables)
        if self._settings.tolerance is not None:
            rules = (Rule(self._settings.tolerance),)
        job = Job(case, self._origin, draft.dtype, sources, rules, expect, cost=cost)
        return job if draft.operator.allowance is not None else self._judgeable(draft, job)

    def _plain(self, draft: Draft, case: Case) -> _Built:
        operator, (inputs, sources) = draft.operator, _inputs(draft)
        case, positions = bind_outputs(
            operator,
            case._replace(inputs=inputs),
            [source if isinstance(source, np.ndarray) else None for source in sources],
            _wanted_outputs(draft),
            lambda case: make_inputs(operator, case, sources, self._settings.seed),
        )
        for position, source in enumerate(sources):
            adjusts_default = isinstance(source, Data) and source.distribution is None and source is not NOTHING_ASKED
            if adjusts_default and isinstance(data := resolved_source(operator, case, position, source), Data):
                at(check_data, ("inputs", draft.inputs[position][0]), data, case.input(position).dtype)
        return case, sources, positions, case.nbytes + (operator.products(case) // 16 if operator.products else 0)

    def _fused(self, draft: Draft, case: Case) -> _Built:
        assert draft.outline is not None

        def build_step(test: dict[str, Any], follows_dtype: bool) -> Job:
            test |= {"opset": draft.pinned_opset, "data": draft.data}
            builder = JobBuilder(self._origin, self._folder, self._settings._replace(tolerance=_UNUSED))
            drafter = Drafter(test, self._folder, self._settings.operators)
            step = drafter.draft(draft.variables, draft.asked_dtype if follows_dtype else None)
            assert step is not None
            return builder.build(step, case.id)

        inputs = dict(draft.inputs.values())
        chain = link_steps(draft.outline, inputs, draft.attrs, self._settings.operators, draft.opset, build_step)
        formal = draft.operator.signature_at(draft.opset).outputs
        wanted = {0: (None, None), **_wanted_outputs(draft)}
        outputs = [chain.tensors[formal[position].name] for position in sorted(wanted)]
        for tensor, (dtype, _) in zip(outputs, (wanted[position] for position in sorted(wanted)), strict=True):
            message = f"{tensor.name} is {NAMES[tensor.dtype]}; set `dtype` on its step to change that"
            require(dtype is None or dtype == tensor.dtype, message, "outputs")
        operands = tuple(chain.tensors[name] for name in inputs)
        case = case._replace(inputs=operands, outputs=tuple(outputs), steps=chain.steps)
        return case, tuple(chain.sources[name] for name in inputs), sorted(wanted), chain.cost

    def _judgeable(self, draft: Draft, job: Job) -> Job:
        operator = draft.operator
        if operator.reference is None and draft.outline is None and len(draft.expected) < len(job.case.outputs):
            remedy = "give `expect` or `steps`, or use --reference BACKEND"
            message = f"opvet has no reference for {operator.name}: {remedy}"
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
        try:
            if given.is_literal:
                values = sources[position] = given.array(dtype, draft.variables)
                shape = values.shape
            else:
                shape = parse_shape(given.shape, draft.variables)
                data = sources[position] = given.data or _data_of_test(draft, position, name)
                if data.distribution is not None:
                    check_data(data, dtype)
        except InvalidCase as error:
            errors += Invalid.of(error, "inputs", key).errors
            continue
        tensors[position] = Tensor(name, dtype, shape, given.constant, given.layout)
    if errors:
        raise Invalid(errors)
    check_sizes(tensors)
    return tuple(tensors), tuple(sources)


def _data_of_test(draft: Draft, position: int, name: str) -> Data:
    """The test's `data` is for its main inputs, bar those that need data of their own, such as Clip's limits."""
    if draft.data is NOTHING_ASKED or (name in draft.operator.data and position > 0):
        return NOTHING_ASKED
    return draft.data if is_main_input(draft.operator, draft.opset, position) else NOTHING_ASKED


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
