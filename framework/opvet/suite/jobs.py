"""Turns one test and one combination of its variables into a job."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx

from opvet.core.case import DEFAULT_OPSET, Case, Tensor
from opvet.core.data import Data
from opvet.core.dtypes import FLOAT64, NAMES, Array, DType, Shape, parse_dtype
from opvet.core.errors import InvalidCase, require
from opvet.core.job import Job, Origin, Source
from opvet.core.operator import Operator
from opvet.core.signature import Parameter, parameter_at
from opvet.core.tolerance import Rule, Tolerance
from opvet.operators.lookup import find_operator
from opvet.suite.attributes import checked_attributes
from opvet.suite.binding import bind_outputs, by_position, check_sizes, input_types
from opvet.suite.expressions import Variables, holds, template
from opvet.suite.inputs import check_data, is_main_input, make_inputs, resolved_source
from opvet.suite.rules import Override, inherited_tolerances, parse_overrides, plain_tolerance, rules_for
from opvet.suite.schema import (
    InputSpec,
    Invalid,
    OutputSpec,
    ValuesSpec,
    at,
    brief,
    parse_data,
    parse_tolerance,
    validated,
)
from opvet.suite.steps import Outline, link_steps, outline
from opvet.suite.tensors import WrittenTensor, parse_shape, stated_dtype
from opvet.suite.unsupported import KEYS_AS_WRITTEN, UnsupportedDraft, unsupported_draft

T = TypeVar("T")
Written = dict[int, tuple[Any, WrittenTensor]]  # by position, with the key as written

_Built = tuple[Case, tuple[Source | None, ...], list[int], int]  # with the outputs' positions, and the cost

_UNUSED = Tolerance("exact")  # a step is never judged alone
_DEFAULT_DATA = Data()
_FLOAT32 = {"dtype": "float32"}


class Settings(NamedTuple):
    """What a run adds to its suites."""

    operators: Mapping[str, Operator]
    seed: int = 0
    tolerance: Tolerance | None = None
    has_reference_backend: bool = False


class _Output(NamedTuple):
    dtype: DType | None
    shape: Any
    tolerance: Tolerance | None


class Draft(NamedTuple):
    """A test's keys, parsed for one combination of variables: enough to name the case, and cheap."""

    operator: Operator
    pinned_opset: int | None
    variables: Variables
    dtype: str
    follows_dtype: bool  # whether the test's `dtype` changes anything
    inputs: Written
    types: tuple[tuple[str, DType] | None, ...]
    data: Data
    attrs: dict[str, Any]
    outputs: dict[int, _Output]
    expected: Written
    inherited: list[Override]  # the defaults' tolerances, then the test's
    overrides: list[Override]
    asked_dtype: DType | None
    outline: Outline | None  # for a test with steps

    @property
    def opset(self) -> int:
        return self.pinned_opset or DEFAULT_OPSET


class JobBuilder:
    """`test` has a test's keys with the defaults merged in, bar their tolerances, which are under `defaults`."""

    def __init__(self, test: Mapping[str, Any], origin: Origin, folder: Path, settings: Settings) -> None:
        self._test, self._origin, self._folder, self._settings = test, origin, folder, settings
        self._templates = {key: template(value) for key, value in test.items()}
        self._mentions_dtype = any("$dtype" in repr(test[key]) for key, fill in self._templates.items() if fill)
        self._parsed: dict[tuple[Any, ...], Any] = {}
        self._errors: list[InvalidCase] = []

    def dtypes(self, variables: Variables) -> list[DType | None]:
        """Those that the test sweeps; None leaves the choice to the operator."""
        if "dtype" in variables and variables["dtype"] is not None:
            return at(_dtypes, ("matrix", "dtype"), variables["dtype"])
        dtypes = self._section("dtype", variables, _dtypes)
        self._raise_errors()
        return dtypes

    def draft(self, variables: Variables, dtype: DType | None) -> Draft | UnsupportedDraft | None:
        """None if `where` excludes the combination."""
        if dtype is None:
            variables = ChainMap(variables, _FLOAT32)  # type: ignore[arg-type]
        for index, condition in enumerate(self._test.get("where", ())):
            if not at(holds, ("where", index), condition, variables):
                return None
        if "unsupported" in self._test and self._section("unsupported", variables, _as_written):
            keys = {key: self._section(key, variables, _as_written) for key in KEYS_AS_WRITTEN}
            self._raise_errors()
            return unsupported_draft(keys, variables, dtype, self._folder)
        chain = self._outline(variables) if self._test.get("steps") is not None else None
        operator = chain.operator if chain else self._section("op", variables, self._operator)
        data = self._section("data", variables, _shared_data)
        from_defaults = self._section("defaults", variables, inherited_tolerances)
        own = self._section("tolerance", variables, plain_tolerance)
        overrides = self._section("overrides", variables, parse_overrides)
        known = len(self._errors)
        pinned = self._section("opset", variables, _checked_opset, operator) if operator else None
        if operator is None or len(self._errors) > known:
            self._raise_errors()
        opset = pinned or DEFAULT_OPSET
        inputs = self._section("inputs", variables, self._written_inputs, operator, opset)
        attrs = self._section("attrs", variables, self._attributes, operator, opset)
        outputs = self._section("outputs", variables, _outputs, operator, opset)
        expected = self._section("expect", variables, self._written_outputs, operator, opset)
        if self._errors and inputs is not None:
            self._check_shapes(inputs, variables)
        self._raise_errors()

        stated = tuple([i in inputs and inputs[i][1].dtype for i in range(max(inputs, default=-1) + 1)])
        types, main, is_bound = input_types(operator, opset, dtype, stated)
        follows = is_bound or self._mentions_dtype
        name = NAMES[dtype if follows and dtype is not None else main]
        return Draft(
            operator, pinned, variables, name, follows, inputs, types, data, attrs, outputs, expected,
            from_defaults + own, overrides, dtype, chain,
        )  # fmt: skip

    def build(self, draft: Draft | UnsupportedDraft, case_id: str) -> Job:
        if isinstance(draft, UnsupportedDraft):
            return draft.job(case_id, self._origin)
        variables, expected = draft.variables, draft.expected
        case = Case(case_id, draft.operator.name, draft.opset, draft.attrs, (), (), draft.pinned_opset is not None)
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
        operator, (inputs, sources) = draft.operator, self._inputs(draft)
        case, positions = bind_outputs(
            operator,
            case._replace(inputs=inputs),
            [source if isinstance(source, np.ndarray) else None for source in sources],
            _wanted_outputs(draft),
            lambda case: make_inputs(operator, case, sources, self._settings.seed),
        )
        for position, source in enumerate(sources):
            adjusts_default = isinstance(source, Data) and source.distribution is None and source is not _DEFAULT_DATA
            if adjusts_default and isinstance(data := resolved_source(operator, case, position, source), Data):
                at(check_data, ("inputs", draft.inputs[position][0]), data, case.input(position).dtype)
        return case, sources, positions, case.nbytes + (operator.products(case) // 16 if operator.products else 0)

    def _fused(self, draft: Draft, case: Case) -> _Built:
        assert draft.outline is not None

        def build_step(test: dict[str, Any], follows_dtype: bool) -> Job:
            test |= {"opset": draft.pinned_opset, "data": draft.data}
            builder = JobBuilder(test, self._origin, self._folder, self._settings._replace(tolerance=_UNUSED))
            step = builder.draft(draft.variables, draft.asked_dtype if follows_dtype else None)
            assert step is not None
            return builder.build(step, case.id)

        inputs = dict(draft.inputs.values())
        chain = link_steps(draft.outline, inputs, self._settings.operators, draft.opset, build_step)
        formal = draft.operator.signature_at(draft.opset).outputs
        wanted = {0: (None, None), **_wanted_outputs(draft)}
        outputs = [chain.tensors[formal[position].name] for position in sorted(wanted)]
        for tensor, (dtype, _) in zip(outputs, (wanted[position] for position in sorted(wanted)), strict=True):
            is_same = dtype is None or dtype == tensor.dtype
            require(
                is_same, f"{tensor.name} is {NAMES[tensor.dtype]}; set `dtype` on its step to change that", "outputs"
            )
        case = case._replace(
            inputs=tuple(chain.tensors[name] for name in inputs), outputs=tuple(outputs), steps=chain.steps
        )
        return case, tuple(chain.sources[name] for name in inputs), sorted(wanted), chain.cost

    def _section(self, key: str, variables: Variables, parse: Callable[..., T], *context: Any) -> T:
        """Parses a key of the test: once if it has no variables. On a mistake the other keys are still checked."""
        fill = self._templates.get(key)
        if fill is None and (key, context) in self._parsed:
            return self._parsed[key, context]
        try:
            parsed = parse(self._test.get(key) if fill is None else fill(variables), *context)
        except (InvalidCase, Invalid) as error:
            self._errors += Invalid.of(error, key).errors
            return getattr(error, "sound_part", None)  # type: ignore[return-value]
        if fill is None:
            self._parsed[key, context] = parsed
        return parsed

    def _raise_errors(self) -> None:
        if self._errors:
            errors, self._errors = self._errors, []
            raise Invalid(errors)

    def _outline(self, variables: Variables) -> Outline:
        name, inputs = (self._section(key, variables, _as_written) for key in ("op", "inputs"))
        names = tuple(inputs) if isinstance(inputs, dict) else ()
        chain = self._section("steps", variables, self._parse_steps, name, names)
        self._raise_errors()
        return chain

    def _parse_steps(self, written: Any, name: str | None, inputs: tuple[str, ...]) -> Outline:
        return outline(written, name, inputs, self._settings.operators)

    def _operator(self, name: Any) -> Operator:
        require(name is not None, "the test needs an `op`")
        return find_operator(name, self._settings.operators)

    def _attributes(self, written: Any, operator: Operator, opset: int) -> dict[str, Any]:
        return checked_attributes(operator, opset, {} if written is None else written, self._folder)

    def _written_inputs(self, written: Any, operator: Operator, opset: int) -> Written:
        return self._tensors(written, operator.signature_at(opset).inputs, "input", InputSpec)

    def _written_outputs(self, written: Any, operator: Operator, opset: int) -> Written:
        is_bare = isinstance(written, dict) and ("values" in written or "file" in written)
        return self._tensors(
            [written] if is_bare else written, operator.signature_at(opset).outputs, "output", ValuesSpec
        )

    def _tensors(self, written: Any, parameters: tuple[Parameter, ...], what: str, model: type[ValuesSpec]) -> Written:
        tensors, errors = {}, []
        for position, key, value in by_position([] if written is None else written, parameters, what):
            try:
                if value is not None:
                    is_parsed = isinstance(value, WrittenTensor)
                    tensors[position] = key, value if is_parsed else WrittenTensor(value, self._folder, model)
            except (InvalidCase, Invalid) as error:
                errors += Invalid.of(error, key).errors
        if errors:
            raise Invalid(errors, tensors)
        return tensors

    def _check_shapes(self, inputs: Written, variables: Variables) -> None:
        """Finds the shapes' mistakes too, in a case that others keep from being built."""
        for key, given in inputs.values():
            try:
                if given.shape is not None:
                    parse_shape(given.shape, variables)
            except InvalidCase as error:
                self._errors += Invalid.of(error, "inputs", key).errors

    def _inputs(self, draft: Draft) -> tuple[tuple[Tensor | None, ...], tuple[Source | None, ...]]:
        tensors: list[Tensor | None] = [None] * len(draft.types)
        sources: list[Source | None] = [None] * len(draft.types)
        for position, (key, given) in draft.inputs.items():
            name, dtype = draft.types[position]  # type: ignore[misc]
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
                self._errors += Invalid.of(error, "inputs", key).errors
                continue
            tensors[position] = Tensor(name, dtype, shape, given.constant, given.layout)
        self._raise_errors()
        check_sizes(tensors)
        return tuple(tensors), tuple(sources)

    def _judgeable(self, draft: Draft, job: Job) -> Job:
        operator = draft.operator
        if operator.reference is None and draft.outline is None and len(draft.expected) < len(job.case.outputs):
            message = (
                f"opvet has no reference for {operator.name}: give `expect` or `steps`, or use --reference BACKEND"
            )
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
    builder = JobBuilder(test, origin or Origin("", "", "", "", 0), Path(), settings)
    (dtype,) = builder.dtypes({})
    draft = builder.draft({}, dtype)
    assert draft is not None
    return builder.build(draft, case_id)


def _as_written(written: Any) -> Any:
    return written


def _dtypes(written: Any) -> list[DType | None]:
    require(written != [], "dtype sweeps over nothing")
    names = written if isinstance(written, list) else [written]
    return [None if written is None else at(parse_dtype, (index,), name) for index, name in enumerate(names)]


def _checked_opset(opset: Any, operator: Operator) -> int | None:
    if opset is not None:
        newest = onnx.defs.onnx_opset_version()
        require(
            type(opset) is int and 1 <= opset <= newest,
            f"opset is a number from 1 to {newest}, not {brief(opset)}",
        )
        require(opset >= operator.since, f"opvet knows {operator.name} from opset {operator.since} on")
        require(opset <= operator.until, f"opvet knows {operator.name} up to opset {operator.until}")
    operator.signature_at(opset or DEFAULT_OPSET)
    return opset


def _shared_data(written: Any) -> Data:
    return _DEFAULT_DATA if written is None else written if isinstance(written, Data) else parse_data(written)


def _data_of_test(draft: Draft, position: int, name: str) -> Data:
    """The test's `data` is for its main inputs, bar those that need data of their own, such as Clip's limits."""
    if draft.data is _DEFAULT_DATA or (name in draft.operator.data and position > 0):
        return _DEFAULT_DATA
    return draft.data if is_main_input(draft.operator, draft.opset, position) else _DEFAULT_DATA


def _outputs(written: Any, operator: Operator, opset: int) -> dict[int, _Output]:
    parameters = operator.signature_at(opset).outputs
    if written is None or (isinstance(written, list) and all(isinstance(name, str) for name in written)):
        written = dict.fromkeys(written or ())
    outputs = {}
    for position, key, value in by_position(written, parameters, "output"):
        if value is None and isinstance(written, list) and parameter_at(parameters, position).optional:
            continue
        spec = validated(OutputSpec, {} if value is None else value, key)
        tolerance = None if spec.tolerance is None else parse_tolerance(spec.tolerance, key, "tolerance")
        outputs[position] = _Output(stated_dtype(spec.dtype, key), spec.shape, tolerance)
    return outputs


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
