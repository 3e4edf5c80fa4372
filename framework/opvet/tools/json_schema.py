"""A JSON Schema of suite files, for editors. It checks form only: `opvet list` checks the rest."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from typing import Any, get_args

import onnx

from opvet.core.data import Order, SpecialPlace
from opvet.core.errors import InvalidCase
from opvet.core.importer import Importer
from opvet.core.layouts import Layout
from opvet.core.operator import Operator
from opvet.core.signature import Attribute, Parameter, Signature, parameter_at
from opvet.numerics.formats import DTYPES
from opvet.runner.plugins import Registry
from opvet.suite import schema as specs

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_NAME: Schema = {"type": ["string", "number"]}  # opvet reads `name: 1.10` as text
_VARIABLE: Schema = {"type": "string", "pattern": r"\$"}
# YAML readers disagree about 1e-5, nan and inf, so they may arrive as text.
_NUMBER: Schema = {
    "type": ["number", "string"],
    "pattern": r"\$|^[-+]?\.?([0-9][-+.eE0-9]*|[iI][nN][fF]|[nN][aA][nN])$",
}
_FLAG: Schema = {"anyOf": [{"type": "boolean"}, _VARIABLE]}
_CONDITION: Schema = {"type": ["string", "boolean"]}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _any_of(*options: Schema) -> Schema:
    return {"anyOf": list(options)}


def _list(item: Schema, **limits: int) -> Schema:
    return {"type": "array", "items": item, **limits}


def _one_or_more(item: Schema) -> Schema:
    return _any_of(item, _list(item))


def _or_variable(*options: Schema) -> Schema:
    return _any_of(*options, _VARIABLE, {"type": "null"})


def _enum(values: Iterable[Any]) -> Schema:
    return {"enum": list(values)}


def _keys(model: type[specs.Strict] | None, **described: tuple[str, Schema]) -> Schema:
    """A mapping with no keys but these and the model's."""
    names = [field.alias or name for name, field in model.model_fields.items()] if model else []
    properties = {key: {"description": text, **_any_of(form)} for key, (text, form) in described.items()}
    return {"type": "object", "properties": {name: {} for name in names} | properties, "additionalProperties": False}


def _data() -> Schema:
    pair = _or_variable(_list(_NUMBER, minItems=2, maxItems=2))
    quantized = _keys(
        specs.QuantizedSpec,
        scale=("The input that takes each block's scale.", _TEXT),
        zero_point=("The input that takes each block's zero point.", _NAME),
        tensor_scale=("The input that scales the scales.", _NAME),
        block=("Its size along each axis.", _or_variable(_list(_NUMBER))),
    )
    mapping = _keys(
        specs.DataSpec,
        uniform=("[low, high]", pair),
        normal=("[mean, standard deviation]", pair),
        log_uniform=("[low, high], both positive", pair),
        integers=("[low, high], whole numbers", pair),
        constant=("One value everywhere.", _any_of(_NUMBER, _FLAG)),
        choice=("Values to pick from.", _or_variable(_list(_NUMBER, minItems=1))),
        scale=("Multiplies what is drawn.", _NUMBER),
        offset=("Is added to what is drawn.", _NUMBER),
        signed=("Gives each value a random sign.", _FLAG),
        sparse=("The share of elements that are zero.", _NUMBER),
        special=("Mixes in the type's special values, or those listed.", _any_of(_FLAG, _list(_NUMBER))),
        special_share=("The share of elements that are special.", _NUMBER),
        special_at=("Where they go: runs in each row, or whole rows.", _or_variable(_enum(get_args(SpecialPlace)))),
        outliers=("Multiplies one channel in 64.", _NUMBER),
        order=("Sorts each row.", _or_variable(_enum(get_args(Order)))),
        patches=("Zero but for the ends and where an index would wrap; for huge tensors.", _FLAG),
        unused_after=("The input with each sample's length, past which the tokens are poison.", _TEXT),
        quantized=("Quantises the drawn values, and works out the inputs named.", _any_of(_TEXT, quantized)),
    )
    return _or_variable(_enum(specs.DATA_BY_NAME), mapping)


def _tolerance() -> Schema:
    mapping = _keys(
        specs.ToleranceSpec,
        ulp=("Units in the last place of the output's type.", _NUMBER),
        rtol=("Relative to each expected value.", _NUMBER),
        atol=("Absolute; adds to rtol.", _NUMBER),
        norm=("The error's norm over the expected tensor's.", _NUMBER),
    )
    return _or_variable(_enum(["auto", "exact"]), mapping, {**_TEXT, "pattern": "[=:]|^(Auto|AUTO|Exact|EXACT)$"})


def _layout() -> Schema:
    return _or_variable(_enum(get_args(Layout)), {"type": "null"})


def _tensors() -> dict[str, Schema]:
    typed = {"dtype": ("In place of the type that the test gives it.", _ref("dtype")), "shape": ("", _ref("shape"))}
    layout = "How it lies in memory.", _layout()
    literal = {
        "values": ("Flat or nested.", {}),
        "file": ("A .npy, .pb or .json file, relative to this one.", _or_variable(_TEXT)),
    }
    given = _keys(
        specs.InputSpec,
        **typed,
        **literal,
        data=("How its values are drawn.", _ref("data")),
        constant=("A weight, known before the run.", _FLAG),
        layout=layout,
    )
    return {
        "shape": _any_of(_list({"type": ["integer", "string"], "minimum": 0}), {"type": ["string", "null"]}),
        "input": _any_of(given, _ref("shape")),
        "output": _any_of(
            _keys(specs.OutputSpec, **typed, layout=layout, tolerance=("", _ref("tolerance"))),
            {"type": ["string", "null"]},
        ),
        "expected": _or_variable(_keys(specs.ValuesSpec, **typed, **literal)),
    }


def _by_name_or_position(item: str) -> Schema:
    return _or_variable({"type": "object", "additionalProperties": _ref(item)}, _list(_ref(item)))


def _source(importers: Mapping[str, Importer]) -> Schema:
    keys: dict[str, tuple[str, Schema]] = {
        "op": ("What the file holds, or the one operator to keep.", _TEXT),
        "dims": ("Sizes for a model's symbolic axes.", {"type": "object", "additionalProperties": {"type": "integer"}}),
    }
    for name, importer in importers.items():
        keys[name] = f"A path in the {name} format, relative to this file.", _TEXT
        keys |= {option: (f"An option of {name}.", {}) for option in importer.options}
    return _keys(None, **keys)


def _per_result(one: Schema) -> Schema:
    each = _any_of(one, {"type": "null"})
    return _any_of(one, _list(each), {"type": "object", "additionalProperties": each})


def _step() -> Schema:
    mapping = _keys(
        specs.StepSpec,
        op=("An operator that has a reference.", _ref("op")),
        inputs=(
            "Names of inputs and of earlier results; _ is the step before.",
            {"type": ["array", "object", "string"]},
        ),
        attrs=("By ONNX name.", _or_variable({"type": "object"})),
        output=("A name for the result; for several, a list in ONNX order or a mapping.", _per_result(_TEXT)),
        dtype=("The result's type; for several, a list in ONNX order or a mapping.", _per_result(_ref("dtype"))),
    )
    return _any_of(_ref("op"), {**mapping, "required": ["op"]})


def _test(importers: Mapping[str, Importer]) -> Schema:
    override = _keys(
        specs.OverrideSpec,
        backend=("Only on these backends.", _one_or_more(_TEXT)),
        dtype=("Only for these types.", _one_or_more(_ref("dtype"))),
        output=("Only for this output.", _TEXT),
        where=("Only where this holds.", _CONDITION),
        tolerance=("", _ref("tolerance")),
        reason=("Shown with each result.", _NAME),
    )
    source = {"from": ("Takes the cases from a file in another format.", _source(importers))}
    return _keys(
        specs.TestSpec,
        name=("Part of each case's id. Default: the operator's.", _NAME),
        suite=("In place of the file's.", _NAME),
        description=("", _NAME),
        op=("An ONNX operator, or one that a plugin registers.", _ref("op")),
        opset=("Pins the opset.", _or_variable({"type": "integer", "minimum": 1})),
        dtype=("The operator's main type. A list sweeps.", _one_or_more(_ref("dtype"))),
        shapes=("A shape set's name, or rows of variables.", _ref("rows")),
        matrix=("Variables; every combination is a case.", {"type": ["object", "null"]}),
        where=("Keeps the combinations for which this holds.", _one_or_more(_CONDITION)),
        inputs=("By ONNX name, or a list in ONNX order. A bare list is a shape.", _by_name_or_position("input")),
        data=("How the main inputs are drawn.", _ref("data")),
        layout=("How the drawn inputs lie in memory. A list has one for each.", _one_or_more(_layout())),
        attrs=("By ONNX name. They never sweep.", _or_variable({"type": "object"})),
        outputs=("Asks for optional outputs, or sets their type or tolerance.", _by_name_or_position("output")),
        grad=("Asks for gradients too: true, or the inputs' names.", _grad()),
        precision=("A reduced precision that any backend may use, such as tf32.", {"type": ["string", "null"]}),
        expect=(
            "Judged against, in place of the reference.",
            _any_of(_by_name_or_position("expected"), _ref("expected")),
        ),
        tolerance=("Default: auto, which follows from error analysis.", _ref("tolerance")),
        overrides=("Tolerances for some cases. The last match wins.", _or_variable(_list(override))),
        unsupported=("Why no backend can be asked.", {"type": ["string", "null"]}),
        steps=("A fused kernel, as a chain of operators.", _or_variable(_list(_step(), minItems=1))),
        **source,
    )


def _grad() -> Schema:
    spec = _keys(
        specs.GradSpec,
        inputs=("Default: all that have gradients.", _or_variable(_list(_TEXT))),
        cotangents=("By output: data, values, a file or a layout.", _or_variable({"type": "object"})),
        lower=("Gives a backend without gradients a forward operator.", _or_variable({"type": "boolean"})),
    )
    return _or_variable(_any_of({"type": "boolean"}, _list(_TEXT), spec))


def _signatures(operator: Operator) -> Iterable[Signature]:
    """Oldest first. A suite may pin any opset."""
    for opset in range(operator.since, min(operator.until, onnx.defs.onnx_opset_version()) + 1):
        with contextlib.suppress(InvalidCase):
            yield operator.signature_at(opset)


def _attribute(formal: Attribute, choices: Iterable[Any] | None) -> Schema:
    form = {"description": formal.kind + ", required" * formal.required}
    default = {"default": formal.default} if isinstance(formal.default, int | float | str | list) else {}
    options = {} if choices is None else _any_of(_enum(choices), {"type": ["string", "boolean", "null"]})
    return form | default | options


def _names(parameters: tuple[Parameter, ...], item: str) -> Schema:
    count = len(parameters) + parameters[-1].variadic if parameters else 0
    return {"properties": {parameter_at(parameters, position).name: _ref(item) for position in range(count)}}


def _for_operator(operator: Operator) -> Schema:
    """Offers the operator's own inputs, outputs and attributes once `op` names it."""
    signatures = list(_signatures(operator))
    if not signatures:
        return {}
    newest = signatures[-1]
    keys = {"inputs": _names(newest.inputs, "input"), "outputs": _names(newest.outputs, "output")}
    if newest.attrs is not None:
        formals = {name: formal for signature in signatures for name, formal in (signature.attrs or {}).items()}
        attrs = {name: _attribute(formal, operator.choices.get(name)) for name, formal in formals.items()}
        keys["attrs"] = {"properties": attrs, "additionalProperties": False}
    is_named = {"properties": {"op": {"const": operator.name}}, "required": ["op"]}
    return {"if": {**is_named, "not": {"required": ["unsupported"]}}, "then": {"properties": keys}}


def suite_schema(registry: Registry) -> Schema:
    operators = dict(sorted(registry.operators.items()))
    suite = _keys(
        specs.SuiteSpec,
        format=("", {"const": specs.FORMAT}),
        suite=("The start of each case's id. Default: the file's name.", _NAME),
        description=("", _NAME),
        include=("Files whose shape sets to use; opvet:shapes/NAME.yaml is built in.", _one_or_more(_TEXT)),
        defaults=("Keys for every test.", _any_of(_ref("test"), {"type": "null"})),
        shape_sets=("Named rows of variables.", {"type": ["object", "null"], "additionalProperties": _ref("rows")}),
        tests=("", _list(_ref("test"))),
    )
    # Other spellings, such as fp16 or conv, and plugins' operators are valid but not offered.
    other_dtype = {**_TEXT, "pattern": "^([A-Za-z_]*(4|8|16|32|64)|.*[eE](4[mM]3_?[fF][nN]|5[mM]2)|[A-Za-z]+)$"}
    definitions = {
        "test": {**_test(registry.importers), "allOf": [_for_operator(each) for each in operators.values()]},
        "op": _any_of(_enum(operators), _TEXT),
        "dtype": _or_variable(_enum(DTYPES), other_dtype),
        "rows": _one_or_more({"type": ["string", "object", "null"]}),
        "data": _data(),
        "tolerance": _tolerance(),
        **_tensors(),
    }
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "opvet suite"}
    return {**head, **suite, "definitions": definitions}


def schema_text(registry: Registry) -> str:
    return json.dumps(suite_schema(registry), separators=(",", ":")) + "\n"
