"""ONNX models, test-data folders, and the node tests of the installed onnx package."""

import json
import re
import shlex
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from opvet.core.errors import InvalidCase, Mistake, SuiteError, require
from opvet.core.importer import Entry, Importer, Reading
from opvet.core.job import Nodes
from opvet.core.operator import Operator
from opvet.importers.onnx_graph import Layer, Stored, Walk
from opvet.importers.onnx_loading import TEXT_SUFFIXES, load_model
from opvet.importers.onnx_values import Unknown, UnreadableData, Value, of_array, of_tensor, open_sizes
from opvet.importers.onnx_whole import fed_inputs, read_feeds, stored_whole, whole_job

NODE_TESTS = "onnx-node"
_ONNX_TOLERANCE = {"rtol": 1e-3, "atol": 1e-7}
_DATA_SET = re.compile(r"test_data_set_\d+")
# Node tests whose stored outputs would fail a right kernel, and why. opvet's reference judges them instead.
MISLEADING_OUTPUTS = {
    r"averagepool_2d_ceil_last_window_starts_on_pad|gridsample_bicubic": "they are written to four digits",
    r"roialign_aligned_(true|false)": "they are written to four digits",
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "they count cells beyond the padding",
    r"cast(like)?_FLOAT(16)?_to_U?INT[24]": "they fix casts out of range, which ONNX leaves undefined",
    r"dynamicquantizelinear": "one lies on a rounding tie",
    r"training_dropout(_default)?(_mask)?": "they follow numpy's random numbers",
}


def _data_sets(folder: Path) -> list[Path]:
    found = [each for each in folder.iterdir() if _DATA_SET.fullmatch(each.name) and each.is_dir()]
    return sorted(found, key=lambda each: int(each.name.rpartition("_")[2]))


def _model_in(folder: Path) -> Path | None:
    """The model zoo names it after the network."""
    models = [folder / "model.onnx"] if (folder / "model.onnx").is_file() else list(folder.glob("*.onnx"))
    return models[0] if len(models) == 1 else None


def recognises(path: Path) -> bool:
    return (
        bool(_model_in(path) and _data_sets(path))
        if path.is_dir()
        else path.suffix.lower() in (".onnx", *TEXT_SUFFIXES)
    )


def read(reading: Reading) -> Iterator[Entry]:
    operators = reading.operators
    try:
        if reading.path.is_dir():
            yield from _folder_entries(reading.path, operators)
        elif reading.path.exists():
            yield from _model_entries(reading)
        else:
            yield from _node_test_entries(operators)
    except UnreadableData as error:
        raise InvalidCase(str(error)) from None


def _layer_name(layer: Layer) -> str:
    op, node = layer.test.get("op", "fused"), layer.nodes[0].strip("/")
    return node if op.lower() in node.lower() and "op" in layer.test else f"{op}-{node}"


def _description(layer: Layer) -> str:
    what = "node" if "op" in layer.test else "the group that ends in node"
    others = f" and {len(layer.nodes) - 1} more" if layer.nodes[1:] else ""
    return f"{what} {layer.nodes[0]}{others}{', at a guessed shape' * layer.is_guess}"


def _model_entries(reading: Reading) -> Iterator[Entry]:
    model = load_model(reading.path)
    # In a tree of models, every file may be called model.onnx.
    suite = {"suite": f"{reading.path.parent.name}-{reading.path.stem}"} if reading.in_tree else {}
    if reading.inputs is not None:
        feeds = read_feeds(reading.inputs, model.graph)
        job, count, _ = whole_job(model, reading.path.parent, reading.operators, feeds)
        yield Entry({"name": "whole", **suite}, reading.target, nodes=Nodes(range(count), count), job=job)
        return
    missing = open_sizes(fed_inputs(model.graph), reading.dims)
    options = " ".join(f"--dim {shlex.quote(f'{name}=N')}" for name in missing)
    require(not missing, f"the model leaves sizes open; give each a number with {options}")
    layers = Walk(model, reading.path.parent, reading.operators, reading.dims).layers()
    require(layers, "the model has no operators")
    count = len({number for layer in layers for number in layer.numbers})
    if guessed := {n for layer in layers if layer.is_guess and "unsupported" not in layer.test for n in layer.numbers}:
        reading.notice(
            f"{reading.target}: {len(guessed):,} node(s) follow a shape that only a run can tell, so it is guessed"
        )
    for layer in layers:
        keys = {"name": _layer_name(layer), "description": _description(layer), **suite, **layer.test}
        yield Entry(keys, reading.target, nodes=Nodes(sorted(layer.numbers), count))


def _stored_entries(layers: Sequence[Layer], name: str, file: str | Path, **keys: str) -> Iterator[Entry]:
    for layer in layers:
        yield Entry({**keys, "name": f"{name}-{_layer_name(layer)}" if layers[1:] else name, **layer.test}, file)


def _folder_entries(folder: Path, operators: Mapping[str, Operator]) -> Iterator[Entry]:
    path, data_sets = _model_in(folder), _data_sets(folder)
    assert path is not None
    model = load_model(path)
    for data_set in data_sets:
        stored = _stored_run(model, data_set, _stated_tolerance(folder))
        whole = stored_whole(model, folder, operators, stored)
        layers = Walk(model, folder, operators, {}, stored._replace(outputs={}) if whole else stored).layers()
        yield from _stored_entries(layers, data_set.name, path)
        if whole:
            yield Entry({"name": data_set.name, **whole}, path)


def _stored_run(model: onnx.ModelProto, data_set: Path, tolerance: Mapping[str, float] | None) -> Stored:
    inputs, outputs = fed_inputs(model.graph), list(model.graph.output)
    return Stored(_stored_tensors(data_set, "input", inputs), _stored_tensors(data_set, "output", outputs), tolerance)


def _stored_tensors(data_set: Path, kind: str, declared: list[onnx.ValueInfoProto]) -> dict[str, Value | Unknown]:
    values: dict[str, Value | Unknown] = {}
    names = [info.name for info in declared]
    for position, info in enumerate(declared):
        path = data_set / f"{kind}_{position}.pb"
        if not info.type.HasField("tensor_type"):
            values[info.name] = Unknown("is not a tensor")
            continue
        try:
            proto = onnx.load_tensor(path)
        except DecodeError:
            proto = onnx.TensorProto()
        if not proto.data_type:
            raise SuiteError([Mistake(str(path), "is not an ONNX tensor")])
        values[proto.name if proto.name in names else info.name] = of_tensor(proto, data_set, constant=False)
    if len(values) < len(declared):
        raise SuiteError([Mistake(str(data_set), f"two {kind} files hold the same tensor")])
    return values


def _stated_tolerance(folder: Path) -> dict[str, float] | None:
    path = folder / "data.json"
    if not path.is_file():
        return None
    try:
        stated = json.loads(path.read_bytes())
        limits = {name: float(stated[name]) for name in _ONNX_TOLERANCE if name in stated}
    except (ValueError, TypeError) as error:
        raise SuiteError([Mistake(f"{path}:{getattr(error, 'lineno', 1)}", str(error))]) from None
    return {**_ONNX_TOLERANCE, **limits} if limits else None


def _node_test_entries(operators: Mapping[str, Operator]) -> Iterator[Entry]:
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        tests = load_model_tests(kind="node")
    for test in sorted(tests, key=lambda test: test.name):
        # Older onnx packages ship folders, and newer ones make the tests in memory.
        folder = Path(test.model_dir or "")
        model = test.model or load_model(folder / "model.onnx")
        if len(model.graph.node) != 1 or "_expanded" in test.name:
            continue
        runs = [_stored_run(model, data_set, None) for data_set in (_data_sets(folder) if test.model_dir else ())]
        for inputs, outputs in () if runs else test.data_sets or ():
            fed = {info.name: of_array(x) for info, x in zip(model.graph.input, inputs, strict=False)}
            given = {info.name: of_array(y) for info, y in zip(model.graph.output, outputs, strict=False)}
            runs.append(Stored(fed, given))
        reasons = [why for names, why in MISLEADING_OUTPUTS.items() if re.fullmatch(f"test_({names})", test.name)]
        keys = {"description": f"Its stored outputs are not used, as {reasons[0]}."} if reasons else {}
        for run in runs:
            layers = Walk(model, folder, operators, {}, run._replace(outputs={}) if reasons else run).layers()
            yield from _stored_entries(layers, test.name, NODE_TESTS, suite=NODE_TESTS, **keys)


IMPORTERS = [Importer("onnx", read, recognises, knows_name=lambda target: target == NODE_TESTS)]
