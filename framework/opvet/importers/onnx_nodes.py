"""One ONNX node as a test."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from opvet.core.case import DEFAULT_OPSET
from opvet.core.errors import InvalidCase, require
from opvet.core.operator import Operator
from opvet.core.signature import attribute_value, is_onnx_operator, onnx_schema, onnx_signature, parameter_at
from opvet.importers.onnx_values import Unknown, Value
from opvet.numerics.formats import BOOL, DTYPES, NAMES, is_float, value_range
from opvet.operators.lookup import is_main_input, main_position

Test = dict[str, Any]

# Values are kept up to these sizes: of indices and the like, and of what decides an output's shape.
_SMALL, _LARGE = 1 << 12, 1 << 20
# Inputs, by position, that say what the operator does, although they may hold several floats.
_SETTINGS = frozenset({("Pow", 1), ("Div", 1), ("Mod", 1), ("Resize", 1), ("OneHot", 2)})
# Up to this opset, the revisions after opvet's default only add types and attributes, bar those listed.
_REVIEWED_OPSET = 29
_NEW_MEANINGS = {"BitShift": 28, "Mod": 28, "HammingWindow": 29}
# Whether a node uses what opset 29 added to an operator without a new type or attribute to show for it.
_NEEDS_29: dict[str, Callable[[Test, Sequence[Value | None]], bool]] = {
    "Gemm": lambda attrs, inputs: any(a and len(a.shape) != 2 for a in inputs[:1]),
    "ScatterElements": lambda attrs, inputs: attrs.get("reduction") == "mean",
    "ScatterND": lambda attrs, inputs: attrs.get("reduction") == "mean",
}
_INDEX_TYPES = (DTYPES["int32"], DTYPES["int64"], BOOL)
_GRAPHS = (onnx.AttributeProto.GRAPH, onnx.AttributeProto.GRAPHS)


def operator_name(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def _attributes(node: onnx.NodeProto) -> Test:
    attrs = {}
    for attribute in node.attribute:
        require(attribute.type not in _GRAPHS, f"{node.op_type} holds a graph, and opvet checks single operators")
        try:
            value = attribute_value(attribute)
        except (ValueError, TypeError, KeyError, OSError, onnx.checker.ValidationError) as error:
            raise InvalidCase(f"its attribute {attribute.name} cannot be read: {error}") from None
        is_plain = all(isinstance(item, int | float | str) for item in (value if isinstance(value, list) else [value]))
        is_tensor = isinstance(value, np.ndarray) and value.dtype in NAMES
        require(is_plain or is_tensor, f"its attribute {attribute.name} is of a type that opvet lacks")
        attrs[attribute.name] = value
    return attrs


def _opset_to_run(op: str, opset: int, attrs: Test, inputs: Sequence[Value | None]) -> int:
    """Runtimes lag behind ONNX, so past opvet's default a node runs at the oldest opset that can express it."""
    if opset <= DEFAULT_OPSET or not is_onnx_operator(op, opset):
        return min(opset, DEFAULT_OPSET)
    require(opset <= onnx.defs.onnx_opset_version(), f"opset {opset} is newer than the installed onnx package")
    since = onnx_schema(op, opset).since_version
    oldest = since if since > _REVIEWED_OPSET else _NEW_MEANINGS.get(op, 0)
    candidates = range(max(oldest, DEFAULT_OPSET) if oldest <= opset else DEFAULT_OPSET, opset)
    return next((older for older in candidates if _can_express(op, older, attrs, inputs)), opset)


def _can_express(op: str, opset: int, attrs: Test, inputs: Sequence[Value | None]) -> bool:
    if not onnx.defs.has(op, opset) or (opset < 29 and op in _NEEDS_29 and _NEEDS_29[op](attrs, inputs)):
        return False
    signature = onnx_signature(op, opset)
    if len(inputs) > len(signature.inputs) and not signature.inputs[-1].variadic:
        return False
    has_types = all(x is None or x.dtype in parameter_at(signature.inputs, i).dtypes for i, x in enumerate(inputs))
    return has_types and attrs.keys() <= (signature.attrs or {}).keys()


def described(node: onnx.NodeProto, inputs: Sequence[Value | Unknown | None]) -> Test:
    """As much of a node as an unsupported test can show."""
    tensors = [{"dtype": NAMES[x.dtype], "shape": list(x.shape)} if isinstance(x, Value) else None for x in inputs]
    return {"op": operator_name(node), "inputs": tensors}


def node_test(
    node: onnx.NodeProto, operator: Operator, opsets: Mapping[str, int], inputs: Sequence[Value | None], keeps_all: bool
) -> tuple[Test, list[bytes]]:
    """The test, and those of its values that set it apart from others of the same shapes."""
    attrs = _attributes(node)
    version = opsets.get(node.domain, 1)
    require("." not in operator.name or version == 1, f"opvet knows only version 1 of {node.domain}")
    opset = _opset_to_run(operator.name, opsets.get("", DEFAULT_OPSET), attrs, inputs)
    formal = operator.signature_at(opset)
    is_variadic = bool(formal.inputs) and formal.inputs[-1].variadic
    require(formal.inputs, f"{operator.name} has no inputs, and so nothing for opvet to vary")
    require(is_variadic or len(inputs) <= len(formal.inputs), f"{operator.name} has too many inputs for opset {opset}")

    tensors: list[Test | None] = []
    settings = []
    for position, value in enumerate(inputs):
        if value is None:
            tensors.append(None)
            continue
        tensor: Test = {"dtype": NAMES[value.dtype], "shape": list(value.shape)}
        tensors.append(tensor)
        name, size = parameter_at(formal.inputs, position).name, math.prod(value.shape)
        is_static = name in operator.static
        message = f"its output's shape depends on the values of '{node.input[position]}', which only a run can tell"
        require(not is_static or (value.load and (keeps_all or size <= _LARGE)), message)
        # Generated data needs scales that suit it, while a zero point of 0 selects another kernel.
        is_number = size == 1 and not name.endswith(("_scale", "_zero_point"))
        is_setting = is_static or (size <= _SMALL and (is_number or (operator.name, position) in _SETTINGS))
        is_index = size <= _SMALL and (value.dtype in _INDEX_TYPES or name.endswith("_zero_point"))
        if value.load and (keeps_all or is_setting or is_index):
            tensor["values"] = value.load()
            settings += [tensor["values"].tobytes()] if is_setting else []
        if value.constant:
            tensor["constant"] = True

    test: Test = {"op": operator.name, "opset": opset, "inputs": tensors, "attrs": attrs}
    if len(node.output) > 1:
        test["outputs"] = [{} if name else None for name in node.output]
    if not keeps_all:
        _follow_dtype(test, operator)
    return test, settings


def _follow_dtype(test: Test, operator: Operator) -> None:
    """Moves a float type from the main inputs to the test, so that `--dtype` can change it."""
    tensors, opset = test["inputs"], test["opset"]
    mains = [tensor for i, tensor in enumerate(tensors) if tensor and is_main_input(operator, opset, i)]
    if main_position(operator, operator.signature_at(opset).inputs) >= len(tensors) or operator.static[:1] == ("X",):
        return
    if len({tensor["dtype"] for tensor in mains}) != 1 or not is_float(DTYPES[mains[0]["dtype"]]):
        return
    literals = [tensor["values"].astype(np.float64) for tensor in mains if "values" in tensor]
    if any((np.isfinite(x) & (np.abs(x) > value_range(DTYPES["float16"])[1])).any() for x in literals):
        return  # a mask's -3e38, say, has no narrower counterpart
    for tensor in mains:
        test["dtype"] = tensor.pop("dtype")
        if "values" in tensor:
            tensor["values"] = tensor["values"].astype(np.float64).ravel().tolist()
