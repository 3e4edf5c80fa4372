"""A whole model as one case, with its real weights and given inputs."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx

from opvet.cases.parts import known_beforehand, part, with_fixed_shapes
from opvet.core.case import DEFAULT_OPSET, MODEL, Case, Tensor
from opvet.core.errors import InvalidCase, Mistake, SuiteError, require, suggest
from opvet.core.job import Job, Origin
from opvet.core.operator import Operator
from opvet.core.signature import DTYPE_OF_ONNX_TYPE
from opvet.importers.onnx_graph import Stored, Walk, rough_tolerance
from opvet.importers.onnx_nodes import Node, Test
from opvet.importers.onnx_values import Trial, Value
from opvet.numerics.formats import NAMES, Array, is_float, is_numpy_type
from opvet.suite.tensors import literal_array
from opvet.suite.writing import graph_test


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in graph.initializer}
    return [info for info in graph.input if info.name not in weights]


def read_feeds(path: Path, graph: onnx.GraphProto) -> dict[str, Array]:
    """From a .npz file, by the inputs' names, or in their order if numpy named the arrays. Raises SuiteError."""
    try:
        with path.open("rb") as file:
            require(zipfile.is_zipfile(file), "is not a .npz file; write one with numpy.savez(FILE, NAME=ARRAY, ...)")
        with np.load(path, allow_pickle=False) as file:
            arrays = {name: file[name] for name in file.files}
        needed, declared = [info.name for info in fed_inputs(graph)], {info.name: info for info in graph.input}
        if list(arrays) == [f"arr_{i}" for i in range(len(needed))] and not arrays.keys() & declared.keys():
            arrays = dict(zip(needed, arrays.values(), strict=True))
        for name in arrays:
            require(name in declared, f"the model has no input '{name}'{suggest(name, declared)}")
        missing = [name for name in needed if name not in arrays]
        require(not missing, f"it lacks the model's input(s) {', '.join(missing)}")
        return {name: _as_declared(name, array, declared[name].type) for name, array in arrays.items()}
    except InvalidCase as error:
        raise SuiteError([Mistake(str(path), str(error))]) from None
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise SuiteError([Mistake(str(path), f"cannot be read: {error}")]) from None


def _as_declared(name: str, array: Array, declared: onnx.TypeProto) -> Array:
    """numpy's default types are taken for the model's, where the values fit."""
    tensor = declared.tensor_type
    require(tensor.elem_type in DTYPE_OF_ONNX_TYPE, f"the model's input '{name}' is not a tensor of numbers")
    dtype = DTYPE_OF_ONNX_TYPE[tensor.elem_type]
    require(isinstance(array, np.ndarray), f"'{name}' is not an array")
    if array.dtype.kind == "V" and array.itemsize == dtype.itemsize and not is_numpy_type(dtype):
        array = array.view(dtype)  # numpy saves bfloat16 as plain bytes
    require(array.dtype == dtype or array.dtype.kind in "biuf", f"'{name}' holds {array.dtype}, not {NAMES[dtype]}")
    if tensor.HasField("shape"):
        wanted = [dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in tensor.shape.dim]
        fits = len(wanted) == array.ndim and all(
            isinstance(size, str) or size == own for size, own in zip(wanted, array.shape, strict=True)
        )
        require(fits, f"'{name}' has shape {list(array.shape)}, but the model takes [{', '.join(map(str, wanted))}]")
    try:
        return literal_array(array.astype(array.dtype.newbyteorder("="), copy=False), dtype)
    except InvalidCase as error:
        raise InvalidCase(f"'{name}': {error}") from None


def whole_job(
    model: onnx.ModelProto, folder: Path, operators: Mapping[str, Operator], feeds: Mapping[str, Array]
) -> tuple[Job, int, list[Node]]:
    """The job, which is unsupported if any node is, and has no id or origin yet; the number of nodes; and those."""
    given = {name: Value(x.dtype, x.shape, trial=Trial(x.view)) for name, x in feeds.items()}
    walk = Walk(model, folder, operators, {}, feeds=given)
    layers, steps = walk.layers(), tuple(node.step for node in walk.nodes)
    count = len({number for layer in layers for number in layer.numbers})
    results = {name: y._replace(name=name) for s in steps for name, y in zip(s.outputs, s.case.outputs, strict=True)}
    read = {
        name: value
        for node in walk.nodes
        for name, value in zip(node.step.inputs, node.inputs, strict=True)
        if name and value and name not in results
    }
    names = [*(name for name in feeds if name in read), *(name for name in read if name not in feeds)]
    inputs = tuple(Tensor(name, read[name].dtype, read[name].shape, name not in feeds) for name in names)
    # An output that is an input or a constant leaves a backend nothing to compute.
    outputs = tuple(
        results[name] for name in dict.fromkeys(info.name for info in model.graph.output) if name in results
    )
    stated = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), DEFAULT_OPSET)
    opset = min(stated, max((step.case.opset for step in steps), default=1))
    case = Case(
        "", MODEL, opset, {}, inputs, outputs, opset_pinned=True, steps=steps, open_axes=_open_axes(model.graph, feeds)
    )
    dtype = next((x.dtype for x in (*outputs, *inputs) if is_float(x.dtype)), outputs[0].dtype if outputs else None)
    job = Job(case, Origin("", "", "", "", 0), NAMES[np.dtype(dtype or np.float32)], ())

    reasons = [f"at the node '{x.nodes[0]}', {x.test['unsupported']}" for x in layers if "unsupported" in x.test]
    reasons += [f"{node.operator.name} states no allowance" for node in walk.nodes if node.operator.allowance is None]
    reasons += ["two of its nodes give one name"] * (len(results) < sum(len(step.outputs) for step in steps))
    reasons += ["no node computes its outputs"] * (not outputs)
    if reasons:
        reason = f"the whole model cannot be judged: {reasons[0]}"
        return job._replace(case=case._replace(inputs=(), steps=()), unsupported=reason), count, []
    cost = sum(node.step.case.nbytes for node in walk.nodes)
    return job._replace(sources=tuple(read[name].in_trial() for name in names), cost=cost), count, walk.nodes


def _open_axes(graph: onnx.GraphProto, feeds: Mapping[str, Array]) -> dict[str, dict[int, str]]:
    """They stay open, since a runtime optimises a model of fixed shapes in other ways."""
    found: dict[str, dict[int, str]] = {}
    for info in (info for info in graph.input if info.name in feeds):
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            if dim.dim_value <= 0:
                found.setdefault(info.name, {})[axis] = dim.dim_param or f"{info.name}.{axis}"
    return found


def stored_whole(model: onnx.ModelProto, folder: Path, operators: Mapping[str, Operator], run: Stored) -> Test | None:
    """Stored outputs carry the errors of every node, so only the whole model can be held to them."""
    inputs, outputs = ({name: x.in_trial() for name, x in each.items() if isinstance(x, Value)} for each in run[:2])
    if len(model.graph.node) < 2 or len(inputs) + len(outputs) < len(run.inputs) + len(run.outputs):
        return None
    job, count, nodes = whole_job(model, folder, operators, inputs)
    forms = {y.name: (y.dtype, y.shape) for y in job.case.outputs}
    if job.unsupported or count < 2 or any(step.case.opset > job.case.opset for step in job.case.steps):
        return None
    if forms != {name: (y.dtype, y.shape) for name, y in outputs.items()}:
        return None
    values = {name: x for node in nodes for name, x in zip(node.step.inputs, node.inputs, strict=True) if name and x}
    steps, copies = with_fixed_shapes(job.case.steps, operators)
    case = part(job.case, steps, {*copies, *known_beforehand(job.case)}, forms)
    expect = [
        {"values": y, "tolerance": run.tolerance or rough_tolerance(y, True) if is_float(y.dtype) else None}
        for y in (outputs[tensor.name] for tensor in case.outputs)
    ]
    arrays = [values[copies.get(x.name, x.name)].in_trial() for x in case.inputs if x]
    return {"op": MODEL, **graph_test(case, arrays, operators, expect)}
