"""A typed case as the keys of a test, with arrays as its tensors' values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opvet.cases.graphs import Blueprint, default_name
from opvet.core.case import Case, Step, Tensor
from opvet.core.data import Data
from opvet.core.job import Job, Source
from opvet.core.operator import Operator
from opvet.core.signature import Signature
from opvet.numerics.formats import NAMES, Array
from opvet.suite.steps import PREVIOUS

Test = dict[str, Any]


def stated(**keys: Any) -> Test:
    return {key: value for key, value in keys.items() if value is not None}


def unusual(attrs: Mapping[str, Any], signature: Signature) -> Test:
    formal = signature.attrs or {}
    return {
        name: value
        for name, value in attrs.items()
        if isinstance(value, np.ndarray)
        or (name in formal and formal[name].kind == "python")
        or value not in (None, formal[name].default if name in formal else None)
    }


def written_step(operator: Operator, step: Step, *, types: bool = True) -> Test:
    attrs = unusual(step.case.attrs, operator.signature_at(step.case.opset)) or None
    results = list(zip(step.case.outputs, step.outputs, strict=True))
    # Naming one of the last step's results would make it an output.
    names = {y.name: None if name == default_name(step.output, y) else name for y, name in results}
    dtypes = {y.name: NAMES[y.dtype] for y, _ in results}
    output, dtype = (names, dtypes) if results[1:] or step.case.output_places else (step.output, *dtypes.values())
    return stated(
        op=operator.name, inputs=list(step.inputs), attrs=attrs, output=output, dtype=dtype if types else None
    )


def _given(tensor: Tensor | None, values: Array | None) -> Test | None:
    return tensor and stated(values=values, constant=tensor.constant or None)


def node_test(case: Case, inputs: Sequence[Array | None], operators: Mapping[str, Operator]) -> Test:
    attrs = unusual(case.attrs, operators[case.op].signature_at(case.opset))
    tensors, outputs = list(map(_given, case.inputs, inputs)), [y.name for y in case.outputs]
    return {"op": case.op, "opset": case.opset, "inputs": tensors, "attrs": attrs, "outputs": outputs}


def graph_test(
    case: Case, inputs: Sequence[Array | None], operators: Mapping[str, Operator], expect: Sequence[Test] = ()
) -> Test:
    """`expect` has, for each output, its `values` and perhaps its `tolerance`."""
    names, taken = dict[str | None, Any]({None: None}), {PREVIOUS, "values", "file"}
    for name in (*(x.name for x in case.inputs if x), *(name for step in case.steps for name in step.outputs)):
        # A suite would take `$` for a variable, and does not tell upper case from lower.
        names[name] = name.replace("$", "_")
        while names[name].lower() in taken:
            names[name] += "_"
        taken.add(names[name].lower())
    steps = [
        step._replace(inputs=tuple(names[x] for x in step.inputs), outputs=tuple(names[y] for y in step.outputs))
        for step in case.steps
    ]
    expected = {names[y.name]: keys for y, keys in zip(case.outputs, expect, strict=False)}
    return {
        "opset": case.opset,
        "inputs": {names[x.name]: _given(x, values) for x, values in zip(case.inputs, inputs, strict=True) if x},
        "steps": [written_step(operators[step.case.op], step) for step in steps],
        "outputs": {(y := names[x.name]): stated(tolerance=expected.get(y, {}).get("tolerance")) for x in case.outputs},
        "expect": {name: {"values": keys["values"]} for name, keys in expected.items()} or None,
    }


def _drawn(tensor: Tensor, source: Source | None) -> Test:
    keys = stated(dtype=NAMES[tensor.dtype], constant=tensor.constant or None, layout=tensor.layout)
    if not isinstance(source, Data):
        return {"values": source, **keys}
    own = {key: value for key, value in source._asdict().items() if value != Data._field_defaults[key]}
    kind, numbers = own.pop("distribution"), list(own.pop("parameters"))
    return {"shape": list(tensor.shape), **keys, "data": {kind: numbers[0] if kind == "constant" else numbers, **own}}


def without_blueprints(test: Test, jobs: Sequence[Job], operators: Mapping[str, Operator]) -> Test:
    """Where a test's rows hold blueprints, each row's graph is written out. `jobs` then has one for each row."""
    if not any(isinstance(row.get("graph"), Blueprint) for row in test.get("shapes", ())[:1]):
        return test
    rows = []
    for row, job in zip(test["shapes"], (job.forward for job in jobs), strict=True):
        case = job.case
        graph = {
            "inputs": {x.name: _drawn(x, source) for x, source in zip(case.inputs, job.sources, strict=True) if x},
            "steps": [written_step(operators[step.case.op], step) for step in case.steps],
            "outputs": {y.name: stated(layout=y.layout) for y in case.outputs},
        }
        rows.append({key: value for key, value in row.items() if key != "dtype"} | {"graph": graph})
    keys = {key: value for key, value in test.items() if key != "op"}
    return keys | {"inputs": "$inputs", "steps": "$steps", "outputs": "$outputs", "shapes": rows}
