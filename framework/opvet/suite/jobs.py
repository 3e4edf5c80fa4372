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
from opvet.core.errors import InvalidCase, require, suggest
from opvet.core.job import Job, Origin, Source
from opvet.core.operator import Operator
from opvet.core.signature import Parameter, parameter_at
from opvet.core.tolerance import Rule, Tolerance
from opvet.suite.attributes import checked_attributes
from opvet.suite.binding import bind_outputs, by_position, check_sizes, find_operator, input_types
from opvet.suite.expressions import Variables, expression, template
from opvet.suite.inputs import check_data, is_main_input, make_inputs
from opvet.suite.schema import (
    InputSpec,
    Invalid,
    OutputSpec,
    OverrideSpec,
    ValuesSpec,
    brief,
    parse_data,
    parse_tolerance,
    validated,
)
from opvet.suite.tensors import WrittenTensor, parse_shape, stated_dtype
from opvet.suite.unsupported import KEYS_AS_WRITTEN, UnsupportedDraft, unsupported_draft

T = TypeVar("T")
Written = dict[int, tuple[Any, WrittenTensor]]  # by position, with the key as written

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


class _Override(NamedTuple):
    rule: Rule
    dtypes: list[DType]
    where: str | bool | None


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
    inherited: list[_Override]  # the defaults' tolerances, then the test's
    overrides: list[_Override]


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
        if "dtype" in variables:
            return _at(_dtypes, ("matrix", "dtype"), variables["dtype"])
        dtypes = self._section("dtype", variables, _dtypes)
        self._raise_errors()
        return dtypes

    def draft(self, variables: Variables, dtype: DType | None) -> Draft | UnsupportedDraft | None:
        """None if `where` excludes the combination."""
        if dtype is None:
            variables = ChainMap(variables, _FLOAT32)  # type: ignore[arg-type]
        for index, condition in enumerate(self._test.get("where", ())):
            if not _at(_holds, ("where", index), condition, variables):
                return None
        if "unsupported" in self._test and self._section("unsupported", variables, _as_written):
            keys = {key: self._section(key, variables, _as_written) for key in KEYS_AS_WRITTEN}
            self._raise_errors()
            return unsupported_draft(keys, variables, dtype, self._folder)
        operator = self._section("op", variables, self._operator)
        data = self._section("data", variables, _shared_data)
        from_defaults = self._section("defaults", variables, _tolerances)
        own = self._section("tolerance", variables, _tolerance)
        overrides = self._section("overrides", variables, _overrides)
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
            from_defaults + own, overrides,
        )  # fmt: skip

    def build(self, draft: Draft | UnsupportedDraft, case_id: str) -> Job:
        if isinstance(draft, UnsupportedDraft):
            return draft.job(case_id, self._origin)
        operator, variables, expected = draft.operator, draft.variables, draft.expected
        inputs, sources = self._inputs(draft)
        opset, is_pinned = draft.pinned_opset or DEFAULT_OPSET, draft.pinned_opset is not None
        case = Case(case_id, operator.name, opset, draft.attrs, inputs, (), is_pinned)
        case, positions = bind_outputs(
            operator,
            case,
            [source if isinstance(source, np.ndarray) else None for source in sources],
            _wanted_outputs(draft),
            lambda case: make_inputs(operator, case, sources, self._settings.seed),
        )
        outputs = list(zip(positions, case.outputs, strict=True))
        expect = tuple(_expected(expected.get(i), tensor, variables) for i, tensor in outputs) if expected else ()
        per_output = [
            _Override(Rule(tolerance, output=tensor.name), [], None)
            for position, tensor in outputs
            if position in draft.outputs and (tolerance := draft.outputs[position].tolerance) is not None
        ]
        rules = self._rules([*draft.inherited, *per_output, *draft.overrides], case, draft.dtype, variables)
        cost = case.nbytes + (operator.products(case) // 16 if operator.products else 0)
        job = Job(case, self._origin, draft.dtype, sources, rules, expect, cost=cost)
        if operator.allowance is None:
            self._check_judgeable(operator, job)
        return job

    def _section(self, key: str, variables: Variables, parse: Callable[..., T], *context: Any) -> T:
        """Parses a key of the test: once if it has no variables. On a mistake the other keys are still checked."""
        fill = self._templates.get(key)
        if fill is None and (key, context) in self._parsed:
            return self._parsed[key, context]
        try:
            parsed = parse(self._test.get(key) if fill is None else fill(variables), *context)
        except (InvalidCase, Invalid) as error:
            self._errors += Invalid.of(error, key).errors
            return None  # type: ignore[return-value]
        if fill is None:
            self._parsed[key, context] = parsed
        return parsed

    def _raise_errors(self) -> None:
        if self._errors:
            errors, self._errors = self._errors, []
            raise Invalid(errors)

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
                    tensors[position] = key, WrittenTensor(value, self._folder, model)
            except (InvalidCase, Invalid) as error:
                errors += Invalid.of(error, key).errors
        if errors:
            raise Invalid(errors)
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
                    if data is not _DEFAULT_DATA:
                        check_data(data, dtype)
            except InvalidCase as error:
                self._errors += Invalid.of(error, "inputs", key).errors
                continue
            tensors[position] = Tensor(name, dtype, shape, given.constant, given.layout)
        self._raise_errors()
        check_sizes(tensors)
        return tuple(tensors), tuple(sources)

    def _rules(self, overrides: list[_Override], case: Case, dtype: str, variables: Variables) -> tuple[Rule, ...]:
        if self._settings.tolerance is not None:
            return (Rule(self._settings.tolerance),)
        rules = []
        for rule, dtypes, where in overrides:
            names = [tensor.name for tensor in case.outputs]
            if rule.output not in (None, *names):
                raise InvalidCase(f"no output is named '{rule.output}'{suggest(rule.output, names)}", "overrides")
            if (not dtypes or parse_dtype(dtype) in dtypes) and (
                where is None or _at(_holds, ("overrides",), where, variables)
            ):
                rules.append(rule)
        return tuple(rules)

    def _check_judgeable(self, operator: Operator, job: Job) -> None:
        is_expected = bool(job.expect) and all(array is not None for array in job.expect)
        if operator.reference is None and not is_expected and not self._settings.has_reference_backend:
            message = (
                f"opvet has no reference for {operator.name}: give `expect` or `steps`, or run with --reference BACKEND"
            )
            raise InvalidCase(message, "op")
        for tensor in job.case.outputs:
            if job.rule_for("", tensor.name).tolerance.kind == "auto" and not operator.can_judge(tensor.dtype):
                message = f"{operator.name} states no allowance, so the test needs a tolerance, such as {{ulp: 4}}"
                raise InvalidCase(message, "op")


def build_job(test: Mapping[str, Any], settings: Settings, case_id: str, origin: Origin | None = None) -> Job:
    """The one case of a test made in memory, with no variables. Raises InvalidCase or Invalid."""
    builder = JobBuilder(test, origin or Origin("", "", "", "", 0), Path(), settings)
    (dtype,) = builder.dtypes({})
    draft = builder.draft({}, dtype)
    assert draft is not None
    return builder.build(draft, case_id)


def _as_written(written: Any) -> Any:
    return written


def _holds(condition: str | bool, variables: Variables) -> bool:
    result = condition if isinstance(condition, bool) else expression(condition)(variables)
    require(
        isinstance(result, bool),
        f"'{condition}' gives {brief(result)}, not true or false; compare it with something",
    )
    return bool(result)


def _at(parse: Callable[..., T], path: tuple[Any, ...], *arguments: Any) -> T:
    try:
        return parse(*arguments)
    except (InvalidCase, Invalid) as error:
        raise Invalid.of(error, *path) from None


def _dtypes(written: Any) -> list[DType | None]:
    require(written != [], "dtype sweeps over nothing")
    names = written if isinstance(written, list) else [written]
    return [None if written is None else _at(parse_dtype, (index,), name) for index, name in enumerate(names)]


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
    return _DEFAULT_DATA if written is None else parse_data(written)


def _data_of_test(draft: Draft, position: int, name: str) -> Data:
    """The test's `data` is for its main inputs, bar those that need data of their own, such as Clip's limits."""
    if draft.data is _DEFAULT_DATA or (name in draft.operator.data and position > 0):
        return _DEFAULT_DATA
    return draft.data if is_main_input(draft.operator, draft.pinned_opset or DEFAULT_OPSET, position) else _DEFAULT_DATA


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
        if draft.operator.reference is None:
            shape = _at(tensor.array, ("expect", key), tensor.dtype or FLOAT64, draft.variables).shape
        wanted[position] = tensor.dtype, shape
    for position, output in draft.outputs.items():
        dtype, shape = wanted.get(position, (None, None))
        if output.shape is not None:
            shape = _at(parse_shape, ("outputs",), output.shape, draft.variables)
        wanted[position] = output.dtype or dtype, shape
    return wanted


def _expected(written: tuple[Any, WrittenTensor] | None, output: Tensor, variables: Variables) -> Array | None:
    if written is None:
        return None
    key, tensor = written
    values = _at(tensor.array, ("expect", key), output.dtype, variables)
    if tensor.shape is None and values.ndim < 2 and values.size == output.size:
        return values.reshape(output.shape)
    message = f"{output.name} has shape {list(output.shape)} by ONNX's rules, but {list(values.shape)} is expected"
    require(values.shape == output.shape, message, "expect", key)
    return values


def _tolerances(defaults: Mapping[str, Any] | None) -> list[_Override]:
    defaults = defaults or {}
    first = _at(_tolerance, ("tolerance",), defaults.get("tolerance"))
    return first + _at(_overrides, ("overrides",), defaults.get("overrides"))


def _tolerance(written: Any) -> list[_Override]:
    return [] if written is None else [_Override(Rule(parse_tolerance(written)), [], None)]


def _overrides(written: list[Any] | None) -> list[_Override]:
    overrides, errors = [], []
    for index, value in enumerate(written or ()):
        try:
            spec = validated(OverrideSpec, value)
            rule = Rule(parse_tolerance(spec.tolerance, "tolerance"), tuple(spec.backend), spec.output, spec.reason)
            overrides.append(_Override(rule, [_at(parse_dtype, ("dtype",), name) for name in spec.dtype], spec.where))
        except (InvalidCase, Invalid) as error:
            errors += Invalid.of(error, index).errors
    if errors:
        raise Invalid(errors)
    return overrides
