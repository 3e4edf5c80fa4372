"""Python source that builds a case's model and runs it on ONNX Runtime, for a bug report."""

import inspect
import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import opvet
from opvet_backends.ort import cuda, values


class Setup(NamedTuple):
    provider: str
    options: Mapping[str, str]
    library: str | None
    optimize: bool
    threads: int
    entries: Mapping[str, str] = {}


_HEAD = """\
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper
"""


def source(built: opvet.OnnxCase, case: opvet.Case, setup: Setup) -> str:
    places = {tensor.name: f"inputs[{position}]" for position, tensor in enumerate(case.inputs) if tensor}
    feeds = ", ".join(f"{name!r}: {places[name]}" for name in built.feeds)
    lines = [*_model(built.model, places), *_session(setup), f"feeds = {{{feeds}}}"]
    head = _HEAD
    if all(values.is_native(tensor.dtype) for tensor in (*case.inputs, *case.outputs) if tensor):
        lines.append("return session.run(None, feeds)")
    else:
        head += f"\n{inspect.getsource(values)}"
        lines.append("feeds = {name: to_ort_value(ort, array) for name, array in feeds.items()}")
        lines.append("return [from_ort_value(value) for value in session.run_with_ort_values(None, feeds)]")
    if setup.library is not None:
        head += f"\nort.register_execution_provider_library({setup.provider!r}, {setup.library!r})\n"
    if setup.provider == "CUDAExecutionProvider":
        head += f"\nos.environ[{cuda.GEMM_OPTIONS!r}] = {os.environ[cuda.GEMM_OPTIONS]!r}\nort.preload_dlls()\n"
    return f"{head}\n\ndef run(inputs):\n" + "".join(f"    {line}\n" for line in lines)


def _model(model: onnx.ModelProto, places: Mapping[str, str]) -> list[str]:
    graph = model.graph
    constants = (
        f"numpy_helper.from_array({places.get(each.name) or _array(each)}, {each.name!r})" for each in graph.initializer
    )
    opsets = ", ".join(f"helper.make_opsetid({each.domain!r}, {each.version})" for each in model.opset_import)
    lines = ["nodes = []"]
    for node in graph.node:
        domain = f", domain={node.domain!r}" if node.domain else ""
        lines.append(f"nodes.append(helper.make_node({node.op_type!r}, {[*node.input]}, {[*node.output]}{domain}))")
        lines += [f"nodes[-1].attribute.append({_attribute(attribute)})" for attribute in node.attribute]
    return [
        *lines,
        "graph = helper.make_graph(",
        "    nodes,",
        "    'repro',",
        f"    inputs=[{', '.join(map(_declaration, graph.input))}],",
        f"    outputs=[{', '.join(map(_declaration, graph.output))}],",
        *([f"    initializer=[{', '.join(constants)}],"] if graph.initializer else []),
        ")",
        f"model = helper.make_model(graph, opset_imports=[{opsets}], ir_version={model.ir_version})",
    ]


def _session(setup: Setup) -> list[str]:
    lines = ["options = ort.SessionOptions()", f"options.intra_op_num_threads = {setup.threads}"]
    lines += [f"options.add_session_config_entry({key!r}, {value!r})" for key, value in setup.entries.items()]
    if not setup.optimize:
        lines.append("options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL")
    if setup.provider != "CPUExecutionProvider":
        lines.append("options.add_session_config_entry('session.disable_cpu_ep_fallback', '1')")
    providers = f", providers=[{(setup.provider, dict(setup.options)) if setup.options else setup.provider!r}]"
    if setup.library is not None:
        lines.append(f"devices = [each for each in ort.get_ep_devices() if each.ep_name == {setup.provider!r}]")
        lines.append(f"options.add_provider_for_devices(devices[:1], {dict(setup.options)!r})")
        providers = ""
    return [*lines, f"session = ort.InferenceSession(model.SerializeToString(), options{providers}, enable_fallback=0)"]


def _declaration(info: onnx.ValueInfoProto) -> str:
    tensor = info.type.tensor_type
    shape = [dim.dim_value for dim in tensor.shape.dim]
    return f"helper.make_tensor_value_info({info.name!r}, {_type(tensor.elem_type)}, {shape})"


def _type(code: int) -> str:
    return f"TensorProto.{TensorProto.DataType.Name(code)}"


def _attribute(attribute: onnx.AttributeProto) -> str:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto):
        return f"helper.make_attribute({attribute.name!r}, numpy_helper.from_array({_array(value)}))"
    kind = f", attr_type={attribute.type}" if value == [] else ""
    return f"helper.make_attribute({attribute.name!r}, {_literal(value)}{kind})"


def _array(tensor: TensorProto) -> str:
    array = numpy_helper.to_array(tensor)
    dtype = f"helper.tensor_dtype_to_np_dtype({_type(tensor.data_type)})"
    return f"np.array({_literal(np.ravel(array).tolist())}, {dtype}).reshape({list(array.shape)})"


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return repr(value.decode() if isinstance(value, bytes) else value)
