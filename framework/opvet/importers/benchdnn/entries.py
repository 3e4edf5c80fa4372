"""A problem as rows of tests: one for each distinct combination of layouts."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from opvet.core.importer import Entry, Reading
from opvet.importers.benchdnn.attributes import precision
from opvet.importers.benchdnn.chain import RESULT
from opvet.importers.benchdnn.drivers import DRIVERS
from opvet.importers.benchdnn.layouts import Layouts, Ranks, variants
from opvet.importers.benchdnn.problem import Problem, Typed
from opvet.importers.benchdnn.script import Token
from opvet.suite.sweeps import id_text

_TYPE_OPTIONS = ("dt", "cfg", "sdt", "ddt")
_PRODUCTS = ("conv", "deconv", "ip", "matmul")


def entries(
    problem: Problem, driver: str, layouts: Mapping[str, Sequence[str]] | None, token: Token, reading: Reading
) -> Iterator[Entry]:
    """`layouts` is None where the whole file states none, so that its tests need no such columns."""
    typed, (descriptor, options) = DRIVERS[driver].layer(problem), problem
    if reason := typed.layer.unsupported or problem.attributes.refusal or (typed.graph and typed.graph.refusal()):
        tensors = {name: keys for name, keys in typed.layer.inputs.items() if "shape" in keys}  # literals may not fit
        typed = Typed(typed.layer.refused(reason)._replace(inputs=tensors), typed.dtype, typed.types)
    if "ss-dt" in options and "flags" in options:
        reading.notice("benchdnn's --ss_dt is ignored: scale and shift take the type of the input, as in ONNX")
    # Where all tensors have one type, the id ends in it.
    types = {name for key in _TYPE_OPTIONS for name in options.get(key, "").split(":") if name}
    has_one_type = typed.dtype is not None and len(types) == 1
    shown = [_label(name, value) for name, value in options.items() if not (has_one_type and name in _TYPE_OPTIONS)]
    parts = [descriptor.problem, id_text(descriptor.name).strip("_"), *shown]
    permitted = precision(options, typed.types)

    operands = [name for name in typed.layer.inputs if name != "condition"][: 1 + (driver in (*_PRODUCTS, "binary"))]
    first, second = (len(typed.layer.inputs[name]["shape"]) for name in (operands[0], operands[-1]))
    # ONNX orders a deconvolution's weights otherwise, so their tags mean nothing here.
    has_second = len(operands) > 1 and driver != "deconv" and not typed.is_reversed
    ranks = Ranks(first, second * has_second, len(typed.layer.output["shape"]))
    for tags, chosen in variants(layouts or {}, ranks, reading.notice):
        label = id_text("-".join(filter(None, [*parts, *(_label(*pair) for pair in tags.items())])))
        chosen = Layouts(chosen.dst, chosen.wei, chosen.src) if typed.is_reversed else chosen
        if typed.graph:
            entry = _graph_entry(typed, chosen, label, token)
        else:
            entry = _layer_entry(typed, operands, None if layouts is None else chosen, label, token)
        if permitted and not reason:
            test = {**entry.test, "name": f"{entry.test['name']}-relaxed", "precision": "$precision"}
            entry = entry._replace(test=test, row={**(entry.row or {}), "precision": permitted})
        yield entry


def _graph_entry(typed: Typed, layouts: Layouts, label: str, token: Token) -> Entry:
    assert typed.graph is not None
    row: dict[str, Any] = {"label": label, "graph": replace(typed.graph, layouts=layouts)}
    row |= {"dtype": typed.dtype} if typed.dtype and typed.graph.dtype is None else {}
    test: dict[str, Any] = {"name": f"{typed.layer.name}-fused", "op": typed.layer.op, "steps": "$graph"}
    if typed.gradients:
        test["grad"] = {"inputs": "$gradients", "cotangents": {RESULT: {"layout": "$out_layout"}}}
        row |= {"gradients": [list(typed.gradients)], "out_layout": layouts.dst}
    return Entry(test, token.file, token.line, row)


def _layer_entry(typed: Typed, operands: list[str], layouts: Layouts | None, label: str, token: Token) -> Entry:
    layer = typed.layer
    if layouts is not None and not (layer.unsupported or typed.gradients):
        layer = layer._replace(output={**layer.output, "layout": layouts.dst})
    entry = layer.entry(label, token.file, token.line, typed.dtype)
    test, row = dict(entry.test), dict(entry.row or {})
    by_input = dict(zip(operands, layouts or (), strict=False))
    listed = [by_input.get(name) for name in layer.inputs]
    if typed.gradients:
        # With and without a bias, the weights' gradients are one test.
        if layer.op in ("Conv", "ConvTranspose", "Gemm"):
            test["inputs"], row["tensors"] = "$tensors", [[_written(keys) for keys in layer.inputs.values()]]
            row = {key: value for key, value in row.items() if key.partition("_")[0] not in layer.inputs}
        test["grad"] = {"inputs": "$gradients", "lower": "tensors" in row}
        row["gradients"] = [list(typed.gradients)]
        listed.append(layouts and layouts.dst)
    if layouts is not None and not layer.unsupported:
        test["layout"], row["layouts"] = "$layouts", [listed]
    return entry._replace(test=test, row=row)


def _written(keys: dict[str, Any]) -> Any:
    return keys if len(keys) > 1 else keys["shape"]


def _label(name: str, value: str) -> str:
    if len(value) > 40:
        value = hashlib.sha256(value.encode()).hexdigest()[:8]
    if name in ("dir", "alg"):
        return value
    return f"{name.removeprefix('attr-')}{'' if value[0].isdigit() else '_'}{value}"
