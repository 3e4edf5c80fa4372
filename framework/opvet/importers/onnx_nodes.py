"""One ONNX node as a test."""

import contextlib
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from opvet.core.case import DEFAULT_OPSET, Step
from opvet.core.errors import InvalidCase, require
from opvet.core.operator import Operator
from opvet.core.signature import attribute_value, is_onnx_operator, onnx_schema, onnx_signature, parameter_at
from opvet.importers.onnx_values import Unknown, UnreadableData, Value
from opvet.numerics.formats import BOOL, DTYPES, NAMES, is_float, value_range
from opvet.operators.lookup import main_position

Test = dict[str, Any]

# Values are kept up to these sizes: of indices and the like, and of what decides an output's shape.
_SMALL, _LARGE = 1 << 12, 1 << 20
_SEVEN_BITS = 64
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


class Node(NamedTuple):
    """One that opvet can check. Its step has the model's own names, and its case's id is the node's."""

    number: int  # among all of the model's nodes
    operator: Operator
    step: Step
    inputs: Sequence[Value | None]
    outputs: Sequence[Value]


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
    if op == "LayerNormalization":
        opset = max(opset, 17)  # ONNX Runtime's optimiser puts it into models from before ONNX had it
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
        name = parameter_at(formal.inputs, position).name
        if name in operator.static:
            message = f"its output's shape depends on the values of '{node.input[position]}', which only a run can tell"
            require(value.load and (keeps_all or math.prod(value.shape) <= _LARGE), message)
        tensor, setting = tensor_keys(value, operator, name, position, requantises(operator))
        tensors.append(tensor | {"values": value.load()} if keeps_all and value.load else tensor)
        settings.append(setting)

    test: Test = {"op": operator.name, "opset": opset, "inputs": tensors, "attrs": attrs}
    if len(node.output) > 1 or formal.outputs[0].optional:
        test["outputs"] = [{} if name else None for name in node.output]
    return test, settings


def requantises(operator: Operator) -> bool:
    return operator.name.rpartition(".")[2].startswith(("QLinear", "QGemm"))


def tensor_keys(value: Value, operator: Operator, name: str, position: int, keeps_scales: bool) -> tuple[Test, bytes]:
    """An input as a test states it, and the bytes of its values if they set the test apart.

    A lone QuantizeLinear needs a scale that suits its generated data, while a zero point of 0 selects another kernel.
    """
    keys: Test = {"dtype": NAMES[value.dtype], "shape": list(value.shape)}
    size, is_scale, is_zero = math.prod(value.shape), name.endswith("_scale"), name.endswith("_zero_point")
    is_number = size == 1 and (keeps_scales or not (is_scale or is_zero))
    is_setting = name in operator.static or (size <= _SMALL and (is_number or (operator.name, position) in _SETTINGS))
    is_bias = keeps_scales and value.dtype == np.int32 and ("Linear" in operator.name or "QGemm" in operator.name)
    is_index = size <= _SMALL and (is_zero or (value.dtype in _INDEX_TYPES and not is_bias))
    if value.load and (is_setting or is_index):
        keys["values"] = value.load()
    elif value.load and keeps_scales and (is_scale or is_zero) and size <= _LARGE:
        with contextlib.suppress(UnreadableData):  # a file of weights may be absent
            keys["values"] = value.load()
    elif value.dtype == np.int64 and operator.name in ("ReduceSum", "ReduceMean"):
        keys["data"] = {"integers": [0, 1000]}  # a model sums masks and lengths, which are nowhere near 2⁶³
    elif value.dtype == np.int8 and _has_seven_bits(value):
        keys["data"] = {"integers": [-_SEVEN_BITS, _SEVEN_BITS]}
    if value.constant:
        keys["constant"] = True
    return keys, keys["values"].tobytes() if is_setting and value.load else b""


def _has_seven_bits(weights: Value) -> bool:
    """A model is quantised so in order that x86's kernels cannot saturate, and larger weights would undo that."""
    with contextlib.suppress(UnreadableData):
        if weights.load and weights.constant and not weights.is_computed:
            values = inspect.unwrap(weights.load)()  # not kept, as a model may hold gigabytes
            return bool(values.min(initial=0) >= -_SEVEN_BITS and values.max(initial=0) <= _SEVEN_BITS)
    return False


def let_node_dtype_change(test: Test, operator: Operator) -> None:
    """The main inputs' float type becomes the test's, in every input that has it and could have another."""
    formal = operator.signature_at(test["opset"]).inputs
    main, tensors = main_position(operator, formal), test["inputs"]
    if main >= len(tensors) or operator.static[:1] == ("X",):
        return
    parameters = [(tensor, parameter_at(formal, i)) for i, tensor in enumerate(tensors) if tensor]
    if len(types := {tensor["dtype"] for tensor, each in parameters if each.group == formal[main].group}) == 1:
        is_free = [each.group == formal[main].group or DTYPES["float16"] in each.dtypes for _, each in parameters]
        follow_dtype(test, [tensor for (tensor, _), free in zip(parameters, is_free, strict=True) if free], types.pop())


def follow_dtype(test: Test, tensors: Sequence[Test], dtype: str) -> None:
    """Moves a float type from those of the tensors that have it to the test, so that `--dtype` can change it."""
    following = [tensor for tensor in tensors if tensor["dtype"] == dtype and is_float(DTYPES[dtype])]
    literals = [tensor["values"].astype(np.float64) for tensor in following if "values" in tensor]
    if any((np.isfinite(x) & (np.abs(x) > value_range(DTYPES["float16"])[1])).any() for x in literals):
        return  # a mask's -3e38, say, has no narrower counterpart
    for tensor in following:
        test["dtype"], tensor["dtype"] = dtype, "$dtype"
        if "values" in tensor:
            tensor["values"] = tensor["values"].astype(np.float64).ravel().tolist()
