"""Sharing one session among small cases that differ only in their sizes. Making it costs more than they do."""

from collections.abc import Hashable

import onnx

import opvet

_SMALL = 1 << 16
# Alone in a graph, with nothing constant, these get the same CPU kernel whether or not their sizes are fixed.
_INDIFFERENT = frozenset({"MatMul", "Gemm", "Add", "Sub", "Mul", "Div", "Relu", "Affine"})


def reuse_key(case: opvet.Case) -> Hashable | None:
    """Equal for cases that may share a session, and None for one that needs its own."""
    if case.op not in _INDIFFERENT or case.steps:
        return None
    tensors = [tensor for tensor in (*case.inputs, *case.outputs) if tensor]
    if any(tensor.constant or not 0 < tensor.size < _SMALL for tensor in tensors):
        return None
    types = [(tensor.name, tensor.dtype, len(tensor.shape)) for tensor in tensors]
    return case.op, case.opset, case.opset_pinned, repr(case.attrs), *types


def open_shapes(model: onnx.ModelProto) -> None:
    for value in (*model.graph.input, *model.graph.output):
        for axis in value.type.tensor_type.shape.dim:
            axis.Clear()
