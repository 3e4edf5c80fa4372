"""Reads a model's file into a graph that can be walked from its first node to its last."""

import re
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx.parser
from google.protobuf.message import DecodeError

from opvet.core.errors import Mistake, SuiteError
from opvet.suite.decoding import read_text

TEXT_SUFFIXES = (".onnxtxt", ".onnxtext")


def load_model(path: Path) -> onnx.ModelProto:
    try:
        is_text = path.suffix.lower() in TEXT_SUFFIXES
        model = _parsed(path) if is_text else onnx.load(path, format="protobuf", load_external_data=False)
        is_model = model.HasField("graph") and model.opset_import and _names_are_text(model.graph)
        is_model = is_model and all(0 <= each.version < 1 << 31 for each in model.opset_import)
    except DecodeError:
        is_model = False
    if not is_model:
        raise SuiteError([Mistake(str(path), "is not an ONNX model, or is damaged")])
    if not model.functions:
        return model
    from onnx.inliner import inline_local_functions

    try:
        return inline_local_functions(model)
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise SuiteError([Mistake(str(path), f"its functions cannot be inlined: {error}")]) from None


def _parsed(path: Path) -> onnx.ModelProto:
    try:
        return onnx.parser.parse_model(read_text(path))
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        said = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        line, cause = re.search(r"line: (\d+)", said), said.strip().splitlines()[-1]
        place = f"{path}:{line[1]}" if line else str(path)
        raise SuiteError([Mistake(place, f"is not a model in ONNX's text format: {cause}")]) from None


def _names_are_text(graph: onnx.GraphProto) -> bool:
    """protobuf hands over as bytes what is not UTF-8."""
    names = [
        dim.dim_param
        for info in (*graph.input, *graph.value_info, *graph.output)
        for dim in info.type.tensor_type.shape.dim
    ]
    for node in graph.node:
        names += [node.name, node.op_type, node.domain, *node.output, *(each.name for each in node.attribute)]
    return all(isinstance(name, str) for name in names)


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.type == onnx.AttributeProto.GRAPH]


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """With those that its graphs read."""
    yield from filter(None, node.input)
    for graph in _subgraphs(node):
        yield from (name for inner in graph.node for name in names_read(inner))


def in_order(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Each node after those that it reads. ONNX Runtime's float16 converter does not keep to that rule."""
    nodes = list(graph.node)
    makers = {name: index for index, node in reversed(list(enumerate(nodes))) for name in node.output}
    order: dict[int, None] = {}
    pending, entered = list(reversed(range(len(nodes)))), set[int]()
    while pending:
        if (index := pending[-1]) in entered:
            order.setdefault(pending.pop())
        else:
            entered.add(index)
            earlier = {makers[name] for name in names_read(nodes[index]) if name in makers}
            pending += sorted(earlier - entered, reverse=True)
    return [nodes[index] for index in order]
