"""The names and types of an operator's inputs, outputs and attributes, as ONNX defines them."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, NamedTuple

import onnx

from opvet.core.case import DEFAULT_OPSET
from opvet.core.errors import InvalidCase
from opvet.numerics.formats import DTYPES, DType

AttributeKind = Literal["int", "float", "string", "ints", "floats", "strings", "tensor", "any", "python"]

ONNX_TYPES: dict[DType, int] = {dtype: onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in DTYPES.values()}
DTYPE_OF_ONNX_TYPE: dict[int, DType] = {code: dtype for dtype, code in ONNX_TYPES.items()}
_DTYPE_OF_SCHEMA_NAME = {
    f"tensor({onnx.TensorProto.DataType.Name(code).lower()})": dtype for dtype, code in ONNX_TYPES.items()
}


class Parameter(NamedTuple):
    name: str
    group: str = "T"  # parameters of one group have the same dtype, unless a test says otherwise
    dtypes: tuple[DType, ...] = tuple(DTYPES.values())  # those that ONNX allows
    optional: bool = False
    variadic: bool = False


class Attribute(NamedTuple):
    kind: AttributeKind
    default: Any = None
    required: bool = False


class Signature(NamedTuple):
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    attrs: Mapping[str, Attribute] | None  # None accepts any


def parameter_at(parameters: tuple[Parameter, ...], position: int) -> Parameter:
    """The parameter of a position. The members of a variadic one are named `name_0`, `name_1` and so on."""
    last = len(parameters) - 1
    if position >= last and parameters[last].variadic:
        return parameters[last]._replace(name=f"{parameters[last].name}_{position - last}")
    return parameters[position]


@cache
def is_onnx_operator(op: str, opset: int = DEFAULT_OPSET) -> bool:
    """A name that ONNX takes only in a later opset stays free for a user's operator."""
    return onnx.defs.has(op, max(opset, DEFAULT_OPSET))


def onnx_schema(op: str, opset: int) -> onnx.defs.OpSchema:
    try:
        return onnx.defs.get_schema(op, opset)
    except onnx.defs.SchemaError:
        raise InvalidCase(f"{op} does not exist in opset {opset}") from None


@cache
def onnx_signature(op: str, opset: int) -> Signature:
    schema = onnx_schema(op, opset)
    options = onnx.defs.OpSchema.FormalParameterOption

    def parameter(formal: Any) -> Parameter:
        dtypes = tuple(dtype for name, dtype in _DTYPE_OF_SCHEMA_NAME.items() if name in formal.types)
        optional, variadic = formal.option == options.Optional, formal.option == options.Variadic
        return Parameter(formal.name, formal.type_str, dtypes, optional, variadic)

    def attribute(formal: Any) -> Attribute:
        default = attribute_value(formal.default_value) if formal.default_value.name else None
        return Attribute(formal.type.name.lower(), default, formal.required)

    return Signature(
        tuple(map(parameter, schema.inputs)),
        tuple(map(parameter, schema.outputs)),
        {name: attribute(formal) for name, formal in sorted(schema.attributes.items())},
    )


def attribute_value(proto: onnx.AttributeProto) -> Any:
    """An ONNX attribute as a plain Python value, or an array for a tensor."""
    value = onnx.helper.get_attribute_value(proto)
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if proto.type == onnx.AttributeProto.STRINGS:
        return [item.decode() for item in value]
    return value.decode() if isinstance(value, bytes) else value
