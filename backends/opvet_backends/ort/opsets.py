"""Older opsets in which a model means the same. Providers' kernels lag behind the newest."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import onnx

import opvet

_OLDEST = 13  # before it, many operators changed their meaning


def _always(attrs: Mapping[str, Any], case: opvet.Case) -> bool:
    return True


def _unless(name: str, *values: Any) -> Callable[[Mapping[str, Any], opvet.Case], bool]:
    return lambda attrs, case: attrs.get(name) not in values


def _without_float8(attrs: Mapping[str, Any], case: opvet.Case) -> bool:
    return "FLOAT8" not in onnx.TensorProto.DataType.Name(attrs["to"])


def _unless_empty(attrs: Mapping[str, Any], case: opvet.Case) -> bool:
    return all(tensor.size for tensor in case.inputs[:1] if tensor)


# A version whose text is its predecessor's only adds types, inputs or attributes. These versions changed their
# text too, and still mean the same when the condition holds. Any other change of text ends the search.
_SAME_MEANING = {
    **{(op, 14): _always for op in ("Add", "Sub", "Mul", "Div", "Reshape", "BatchNormalization")},
    **{(op, version): _always for op in ("QuantizeLinear", "DequantizeLinear") for version in (19, 21, 23)},
    **{(op, 16): _always for op in ("ScatterElements", "ScatterND")},
    **{(op, 18): _unless("reduction", b"max", b"min") for op in ("ScatterElements", "ScatterND")},
    **{(op, 18): _always for op in ("Pad", "Resize", "Split")},
    **{(op, 20): _unless_empty for op in ("ReduceMax", "ReduceMin")},
    **{(op, 22): _unless("ceil_mode", 1) for op in ("AveragePool", "MaxPool")},
    ("AveragePool", 19): _always,
    ("BatchNormalization", 15): _always,
    ("Cast", 19): _always,
    ("Cast", 24): _without_float8,
    ("Pad", 19): _unless("mode", b"wrap"),
    ("Resize", 19): _unless("coordinate_transformation_mode", b"half_pixel_symmetric"),
}


def older_opsets(model: onnx.ModelProto, case: opvet.Case) -> Iterator[int]:
    """Newest first, one for each change of version among the model's operators."""
    nodes = [node for node in model.graph.node if not node.domain]
    opset = case.opset
    while nodes and not case.opset_pinned:
        changed_in = max(_schema(node.op_type, opset).since_version for node in nodes)
        if changed_in <= _OLDEST or not all(_means_the_same(node, case, changed_in) for node in nodes):
            return
        opset = changed_in - 1
        yield opset


@cache
def _schema(op: str, opset: int) -> Any:
    return onnx.defs.get_schema(op, opset)


def _means_the_same(node: onnx.NodeProto, case: opvet.Case, opset: int) -> bool:
    """Whether the node means the same just before `opset` as in it."""
    new = _schema(node.op_type, opset)
    if new.since_version < opset:
        return True
    if not onnx.defs.has(node.op_type, opset - 1):
        return False
    old = _schema(node.op_type, opset - 1)
    attrs = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    condition = _SAME_MEANING.get((node.op_type, opset))
    return (
        (condition(attrs, case) if condition else new.doc.split() == old.doc.split())
        and attrs.keys() <= old.attributes.keys()
        and len(node.input) <= old.max_input
        and len(node.output) <= old.max_output
        and all(
            name in attrs or (name in new.attributes and formal.default_value == new.attributes[name].default_value)
            for name, formal in old.attributes.items()
            if formal.default_value.name or formal.required
        )
    )
