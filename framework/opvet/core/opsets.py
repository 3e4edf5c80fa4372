"""Older opsets in which a model means the same. Runtimes' kernels lag behind the newest."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import onnx

from opvet.core.case import Case

_OLDEST = 13  # before it, many operators changed their meaning


def _always(attrs: Mapping[str, Any], case: Case) -> bool:
    return True


def _unless(name: str, *values: Any) -> Callable[[Mapping[str, Any], Case], bool]:
    return lambda attrs, case: attrs.get(name) not in values


def _without_float8(attrs: Mapping[str, Any], case: Case) -> bool:
    return "FLOAT8" not in onnx.TensorProto.DataType.Name(attrs["to"])


def _unless_empty(attrs: Mapping[str, Any], case: Case) -> bool:
    return all(tensor.size for tensor in case.inputs[:1] if tensor)


def _drops_no_window(attrs: Mapping[str, Any], case: Case) -> bool:
    """With `ceil_mode`, opset 22 leaves out a last window that would start in the padding."""
    for pool in (step.case for step in case.graph if step.case.attrs.get("ceil_mode")):
        outputs = pool.outputs[0].shape[2:]
        rank, given = len(outputs), pool.attrs
        strides, gaps = (given.get(name, [1] * rank) for name in ("strides", "dilations"))
        pads = given.get("pads", [0] * 2 * rank)
        for axis, size in enumerate(pool.input(0).shape[2:]):
            covered = (outputs[axis] - 1) * strides[axis] + (given["kernel_shape"][axis] - 1) * gaps[axis] + 1
            if covered < size + pads[axis] + pads[rank + axis]:
                return False
    return True


# A version whose text is its predecessor's only adds types, inputs or attributes. These versions changed their
# text too, and still mean the same when the condition holds. Any other change of text ends the search.
_SAME_MEANING = {
    **{(op, 14): _always for op in ("Add", "Sub", "Mul", "Div", "Reshape", "BatchNormalization")},
    **{(op, version): _always for op in ("QuantizeLinear", "DequantizeLinear") for version in (19, 21, 23)},
    **{(op, 16): _always for op in ("ScatterElements", "ScatterND")},
    **{(op, 18): _unless("reduction", b"max", b"min") for op in ("ScatterElements", "ScatterND")},
    **{(op, 18): _always for op in ("Pad", "Resize", "Split")},
    **{(op, 20): _unless_empty for op in ("ReduceMax", "ReduceMin")},
    **{(op, 22): _drops_no_window for op in ("AveragePool", "MaxPool")},
    ("AveragePool", 19): _always,
    ("BatchNormalization", 15): _always,
    ("Cast", 19): _always,
    ("Cast", 24): _without_float8,
    ("Pad", 19): _unless("mode", b"wrap"),
    ("Resize", 19): _unless("coordinate_transformation_mode", b"half_pixel_symmetric"),
}


def older_opsets(model: onnx.ModelProto, case: Case, cap: int | None = None) -> Iterator[int]:
    """Newest first, one for each change of version among the model's operators, and none above `cap`.

    A pinned case moves only as far as `cap`, and only if its operators keep their versions.
    """
    nodes = [node for node in model.graph.node if not node.domain and onnx.defs.has(node.op_type, case.opset)]
    opset, cap = case.opset, cap or case.opset
    while True:
        changed_in = max((_schema(node.op_type, opset).since_version for node in nodes), default=1)
        if changed_in <= min(opset, cap) < case.opset:
            yield min(opset, cap)
        if case.opset_pinned or changed_in <= _OLDEST:
            return
        if not all(_means_the_same(node, case, changed_in) for node in nodes):
            return
        opset = changed_in - 1


@cache
def _schema(op: str, opset: int) -> Any:
    return onnx.defs.get_schema(op, opset)


def _means_the_same(node: onnx.NodeProto, case: Case, opset: int) -> bool:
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
