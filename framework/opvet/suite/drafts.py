"""Parses a test's keys for one combination of its variables, which is enough to name the case."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import onnx

from opvet.cases.attributes import checked_attributes
from opvet.cases.binding import by_position, check_opset, input_types
from opvet.cases.graphs import Blueprint
from opvet.cases.inputs import NOTHING_ASKED
from opvet.cases.mistakes import Invalid, at, brief
from opvet.cases.versions import needed_opset
from opvet.core.case import DEFAULT_OPSET
from opvet.core.data import Data
from opvet.core.declarations import parse_precision
from opvet.core.dtypes import parse_dtype
from opvet.core.errors import InvalidCase, require
from opvet.core.operator import Operator
from opvet.core.signature import Parameter, parameter_at
from opvet.core.tolerance import Tolerance
from opvet.numerics.formats import FLOAT32, NAMES, DType
from opvet.operators.lookup import find_operator
from opvet.suite.expressions import Variables, holds, template
from opvet.suite.gradients import Grad, parse_grad
from opvet.suite.keys import InputSpec, OutputSpec, ValuesSpec
from opvet.suite.rules import Override, inherited_tolerances, parse_overrides, plain_tolerance
from opvet.suite.schema import parse_data, parse_layouts, parse_tolerance, validated
from opvet.suite.steps import Outline, outline
from opvet.suite.tensors import WrittenTensor, parse_shape, stated_dtype, tensor_attribute
from opvet.suite.unsupported import KEYS_AS_WRITTEN, UnsupportedDraft, unsupported_draft

T = TypeVar("T")
Written = dict[int, tuple[Any, WrittenTensor]]  # by position, with the key as written

_FLOAT32 = {"dtype": "float32"}


class _Output(NamedTuple):
    dtype: DType | None
    shape: Any
    tolerance: Tolerance | None
    layout: str | None = None


class Draft(NamedTuple):
    """Far cheaper than a job, so that cases which are not selected cost little."""

    operator: Operator
    pinned_opset: int | None
    variables: Variables
    dtype: str
    follows_dtype: bool  # whether the test's `dtype` changes anything
    inputs: Written
    types: tuple[tuple[str, DType] | None, ...]
    data: Data
    layouts: tuple[str | None, ...]
    attrs: dict[str, Any]
    outputs: dict[int, _Output]
    expected: Written
    inherited: list[Override]  # the defaults' tolerances, then the test's
    overrides: list[Override]
    asked_dtype: DType | None
    outline: Outline | Blueprint | None  # for a test with steps
    grad: Grad | None
    precision: str

    @property
    def opset(self) -> int:
        return self.pinned_opset or DEFAULT_OPSET


class Drafter:
    """`test` has a test's keys with the defaults merged in, bar their tolerances, which are under `defaults`."""

    def __init__(self, test: Mapping[str, Any], folder: Path, operators: Mapping[str, Operator]) -> None:
        self._test, self._folder, self._operators = test, folder, operators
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
        operator = chain.operator if isinstance(chain, Outline) else self._section("op", variables, self._operator)
        data = self._section("data", variables, _shared_data)
        layouts = self._section("layout", variables, parse_layouts)
        from_defaults = self._section("defaults", variables, inherited_tolerances)
        own = self._section("tolerance", variables, plain_tolerance)
        overrides = self._section("overrides", variables, parse_overrides)
        grad = self._section("grad", variables, parse_grad)
        precision = self._section("precision", variables, _precision)
        known = len(self._errors)
        pinned = self._section("opset", variables, _checked_opset, operator) if operator else None
        if operator is None or len(self._errors) > known:
            self._raise_errors()
        if isinstance(chain, Outline):
            pinned = chain.opset
        elif chain is None:
            pinned = pinned or needed_opset(operator, *self._as_given(variables))
        opset = pinned or DEFAULT_OPSET
        inputs = self._section("inputs", variables, self._written_inputs, operator, opset)
        is_built = isinstance(chain, Blueprint)  # `op` is then only what `--op` picks it by
        attrs = {} if is_built else self._section("attrs", variables, self._attributes, operator, opset)
        outputs = self._section("outputs", variables, _outputs, operator, opset)
        expected = self._section("expect", variables, self._written_outputs, operator, opset)
        if self._errors and inputs is not None:
            self._check_shapes(inputs, variables)
        self._raise_errors()

        stated = tuple([i in inputs and inputs[i][1].dtype for i in range(max(inputs, default=-1) + 1)])
        if isinstance(chain, Blueprint):
            types: tuple[tuple[str, DType] | None, ...] = ()
            main, is_bound = chain.dtype or FLOAT32, chain.dtype is None
        else:
            types, main, is_bound = input_types(operator, opset, dtype, stated)
        follows = is_bound or self._mentions_dtype
        name = NAMES[dtype if follows and dtype is not None else main]
        return Draft(
            operator=operator,
            pinned_opset=pinned,
            variables=variables,
            dtype=name,
            follows_dtype=follows,
            inputs=inputs,
            types=types,
            data=data,
            layouts=layouts,
            attrs=attrs,
            outputs=outputs,
            expected=expected,
            inherited=from_defaults + own,
            overrides=overrides,
            asked_dtype=dtype,
            outline=chain,
            grad=grad,
            precision=precision,
        )

    def _section(self, key: str, variables: Variables, parse: Callable[..., T], *context: Any) -> T:
        """Parses a key of the test: once if it has no variables. On a mistake the other keys are still checked."""
        fill = self._templates.get(key)
        if fill is None and (key, context) in self._parsed:
            return self._parsed[key, context]
        try:
            parsed = parse(self._test.get(key) if fill is None else fill(variables), *context)
        except (InvalidCase, Invalid) as error:
            self._errors += Invalid.of(error, key).errors
            sound_part: Any = error.sound_part if isinstance(error, Invalid) else None
            return sound_part
        if fill is None:
            self._parsed[key, context] = parsed
        return parsed

    def _as_given(self, variables: Variables) -> list[Any]:
        """The attributes and the outputs. Their mistakes are left for when they are parsed."""
        known = len(self._errors)
        given = [self._section(key, variables, _as_written) for key in ("attrs", "outputs")]
        del self._errors[known:]
        return given

    def _raise_errors(self) -> None:
        if self._errors:
            errors, self._errors = self._errors, []
            raise Invalid(errors)

    def _outline(self, variables: Variables) -> Outline | Blueprint:
        if isinstance(built := self._section("steps", variables, _as_written), Blueprint):
            return built
        self._raise_errors()
        name, inputs = (self._section(key, variables, _as_written) for key in ("op", "inputs"))
        names = tuple(inputs) if isinstance(inputs, dict) else ()
        opset = self._section("opset", variables, _checked_opset)
        self._raise_errors()
        attrs = self._as_given(variables)[0]
        shared = tuple(attrs) if isinstance(attrs, dict) else ()
        chain = self._section("steps", variables, self._parse_steps, name, names, opset, shared)
        self._raise_errors()
        return chain

    def _parse_steps(
        self, written: Any, name: str | None, inputs: tuple[str, ...], opset: int | None, attrs: tuple[str, ...]
    ) -> Outline:
        return outline(written, name, inputs, self._operators, opset, attrs)

    def _operator(self, name: Any) -> Operator:
        require(name is not None, "the test needs an `op`")
        return find_operator(name, self._operators)

    def _attributes(self, written: Any, operator: Operator, opset: int) -> dict[str, Any]:
        return checked_attributes(
            operator, opset, {} if written is None else written, partial(tensor_attribute, self._folder)
        )

    def _written_inputs(self, written: Any, operator: Operator, opset: int) -> Written:
        return self._tensors(written, operator.signature_at(opset).inputs, "input", InputSpec)

    def _written_outputs(self, written: Any, operator: Operator, opset: int) -> Written:
        is_bare = isinstance(written, dict) and ("values" in written or "file" in written)
        formal = operator.signature_at(opset).outputs
        return self._tensors([written] if is_bare else written, formal, "output", ValuesSpec)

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


def _as_written(written: Any) -> Any:
    return written


def _dtypes(written: Any) -> list[DType | None]:
    require(written != [], "dtype sweeps over nothing")
    names = written if isinstance(written, list) else [written]
    return [None if written is None else at(parse_dtype, (index,), name) for index, name in enumerate(names)]


def _checked_opset(opset: Any, operator: Operator | None = None) -> int | None:
    if opset is not None:
        newest = onnx.defs.onnx_opset_version()
        require(
            type(opset) is int and 1 <= opset <= newest, f"opset is a number from 1 to {newest}, not {brief(opset)}"
        )
    if operator is not None:
        check_opset(operator, opset)
    return opset


def _precision(written: Any) -> str:
    require(isinstance(written, str | None), f"precision is a name such as tf32, not {brief(written)}")
    try:
        parse_precision(written)
    except ValueError as error:
        raise InvalidCase(str(error)) from None
    return written or ""


def _shared_data(written: Any) -> Data:
    return NOTHING_ASKED if written is None else written if isinstance(written, Data) else parse_data(written)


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
        require(spec.layout != "broadcast", "an output cannot be broadcast", key, "layout")
        outputs[position] = _Output(stated_dtype(spec.dtype, key), spec.shape, tolerance, spec.layout)
    return outputs
