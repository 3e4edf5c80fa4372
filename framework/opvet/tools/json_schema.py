"""A JSON Schema of suite files, for editors. It checks form only: `opvet list` checks the rest."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import onnx
from pydantic.json_schema import GenerateJsonSchema

from opvet.core.errors import InvalidCase
from opvet.core.importer import Importer
from opvet.core.operator import Operator
from opvet.core.signature import Attribute, Parameter, Signature, parameter_at
from opvet.numerics.formats import DTYPES
from opvet.runner.plugins import Registry
from opvet.suite.keys import SuiteSpec

Schema = dict[str, Any]

_DEFINITION = "#/definitions/{model}"
_TEXT: Schema = {"type": "string"}
_VARIABLE: Schema = {**_TEXT, "pattern": r"\$"}
# Other spellings, such as fp16, are valid but not offered.
_OTHER_DTYPE: Schema = {**_TEXT, "pattern": "^([A-Za-z_]*(4|8|16|32|64)|.*[eE][2-8][mM][0-3][A-Za-z_]*|[A-Za-z]+)$"}


def _any_of(*options: Schema) -> Schema:
    return {"anyOf": list(options)}


def _enum(values: Iterable[Any]) -> Schema:
    return {"enum": list(values)}


class _AsWritten(GenerateJsonSchema):
    """The keys' types as a file holds them, before opvet has read them."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_field_schema(self, schema: Any) -> Schema:
        return _any_of(super().model_field_schema(schema), _VARIABLE)

    def list_schema(self, schema: Any) -> Schema:
        found = super().list_schema(schema)
        return found | {"items": _any_of(found["items"], _VARIABLE)}

    def dict_schema(self, schema: Any) -> Schema:
        values = self.generate_inner(schema["values_schema"])
        return {"type": "object", "additionalProperties": _any_of(values, _VARIABLE)}

    def function_before_schema(self, schema: Any) -> Schema:
        """That of `OneOrMore`."""
        several = super().function_before_schema(schema)
        return _any_of(several["items"], several)

    def float_schema(self, schema: Any) -> Schema:
        """YAML readers disagree about 1e-5, nan and inf, so they may arrive as text."""
        text = r"^[-+]?\.?([0-9][-+.eE0-9]*|[iI][nN][fF]|[nN][aA][nN])$"
        return super().float_schema(schema) | {"type": ["number", "string"], "pattern": text}

    def str_schema(self, schema: Any) -> Schema:
        """opvet reads `name: 1.10` as text."""
        return super().str_schema(schema) | ({} if "pattern" in schema else {"type": ["string", "number"]})


def _source(importers: Mapping[str, Importer]) -> Schema:
    sizes = {"type": "object", "additionalProperties": {"type": "integer"}}
    keys = {
        "op": {"description": "What the file holds, or the one operator to keep.", **_TEXT},
        "dims": {"description": "Sizes for a model's symbolic axes.", **sizes},
    }
    for name, importer in importers.items():
        keys[name] = {"description": f"A path in the {name} format, relative to this file.", **_TEXT}
        keys |= {option: {"description": f"An option of {name}."} for option in importer.options}
    return {"type": "object", "properties": keys, "additionalProperties": False}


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
    form = _any_of({"$ref": _DEFINITION.format(model=item)}, _VARIABLE)
    return {"properties": {parameter_at(parameters, position).name: form for position in range(count)}}


def _for_operator(operator: Operator) -> Schema:
    """Offers the operator's own inputs, outputs and attributes once `op` names it."""
    signatures = list(_signatures(operator))
    if not signatures:
        return {}
    newest = signatures[-1]
    keys = {"inputs": _names(newest.inputs, "Input"), "outputs": _names(newest.outputs, "Output")}
    if newest.attrs is not None:
        formals = {name: formal for signature in signatures for name, formal in (signature.attrs or {}).items()}
        attrs = {name: _attribute(formal, operator.choices.get(name)) for name, formal in formals.items()}
        keys["attrs"] = {"properties": attrs, "additionalProperties": False}
    is_named = {"properties": {"op": {"const": operator.name}}, "required": ["op"]}
    return {"if": {**is_named, "not": {"required": ["unsupported"]}}, "then": {"properties": keys}}


def suite_schema(registry: Registry) -> Schema:
    operators = dict(sorted(registry.operators.items()))
    schema = SuiteSpec.model_json_schema(ref_template=_DEFINITION, schema_generator=_AsWritten)
    definitions = schema.pop("$defs") | {
        "OpName": _any_of(_enum(operators), _TEXT),
        "DTypeName": _any_of(_enum(DTYPES), _OTHER_DTYPE),
        "Source": _source(registry.importers),
    }
    definitions["TestSpec"]["allOf"] = [_for_operator(each) for each in operators.values()]
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "opvet suite"}
    return {**head, **schema, **head, "definitions": definitions}  # `$schema` comes first, and marks the file as ours


def schema_text(registry: Registry) -> str:
    return json.dumps(suite_schema(registry), separators=(",", ":")) + "\n"
