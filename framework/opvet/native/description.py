"""A case as the one line of JSON that opvet.h and other programs read, and back."""

import json
import math
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opvet.core.case import Case, Step, Tensor
from opvet.core.errors import Unsupported
from opvet.core.guards import Guarded
from opvet.numerics.formats import DTYPES, NAMES, convert, is_float

INTERFACE = 1
Json = dict[str, Any]

_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, check_circular=False).encode
_ESCAPE = re.compile(r'\\[\\"]|\\(u....|.)')
# JSON has no such numbers. C's strtod, JavaScript's Number and Python's float all read these strings.
_NOT_FINITE = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN"}


def described(case: Case, tensors: Sequence[Guarded], offsets: Sequence[int]) -> bytes:
    """`tensors` are the given inputs and then the outputs, each with its offset."""
    if case.gradients:
        raise Unsupported("the interface for other languages has no gradients")
    placed = iter(zip(tensors, offsets, strict=True))
    inputs = [tensor and _tensor(tensor, *next(placed)) for tensor in case.inputs]
    outputs = [_tensor(tensor, *next(placed)) for tensor in case.outputs]
    keys = {"id": case.id, **_operation(case), "inputs": inputs, "outputs": outputs}
    if case.steps:
        known = {each["name"]: each for each in (*inputs, *outputs) if each}
        keys["steps"] = [_step(step, known) for step in case.steps]
    text = _encode(keys)
    if "\\" in text:
        # So that a reader need know only \" and \\, a control character becomes a space.
        text = _ESCAPE.sub(lambda found: " " if found[1] else found[0], text)
    return text.encode(errors="replace")


def _operation(case: Case) -> Json:
    attrs = {name: _attribute(name, value) for name, value in case.attrs.items() if value is not None}
    keys: Json = {"op": case.op, "opset": case.opset, "attrs": attrs}
    if case.output_places:
        keys["output_places"] = list(case.output_places)
    if case.precision:
        keys["precision"] = case.precision
    return keys | {"opset_pinned": True} if case.opset_pinned else keys


def _tensor(tensor: Tensor, guarded: Guarded, offset: int | None) -> Json:
    keys = {
        "name": tensor.name,
        "dtype": NAMES[tensor.dtype],
        "shape": tensor.shape,
        "strides": guarded.strides,
        "size": guarded.size,
    }
    if offset is not None:
        keys["offset"] = offset
    if tensor.constant:
        keys["constant"] = True
    if tensor.layout and (guarded.is_input or not guarded.is_row_major):
        keys["layout"] = tensor.layout
    return keys


def _step(step: Step, known: Mapping[str, Json]) -> Json:
    def shared(tensor: Tensor | None, name: str | None) -> Json | None:
        if tensor is None or name is None:
            return None
        return (known.get(name) or _tensor(tensor._replace(name=name), Guarded(tensor), None)) | {"role": tensor.name}

    inputs, outputs = map(shared, step.case.inputs, step.inputs), map(shared, step.case.outputs, step.outputs)
    return {**_operation(step.case), "inputs": list(inputs), "outputs": list(outputs)}


def _attribute(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        values = (value.astype(np.float64) if is_float(value.dtype) else value).ravel().tolist()
        return {"dtype": NAMES[value.dtype], "shape": value.shape, "values": _attribute(name, values)}
    return [_scalar(name, item) for item in value] if isinstance(value, list | tuple) else _scalar(name, value)


def _scalar(name: str, value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else _NOT_FINITE[str(value)]
    if isinstance(value, int | str):
        return int(value) if isinstance(value, bool) else value
    raise Unsupported(f"the attribute {name} is not a number, a string or a flat list of them")


def case_of(keys: Json, case_id: str | None = None) -> Case:
    """Raises KeyError, TypeError or ValueError if that is no description."""
    case_id = keys["id"] if case_id is None else case_id

    def tensors(side: str) -> tuple[Any, ...]:
        return tuple(each and _tensor_of(each) for each in keys[side])

    steps = tuple(
        Step(case_of(step, case_id), *(tuple(x and x["name"] for x in step[side]) for side in ("inputs", "outputs")))
        for step in keys.get("steps", ())
    )
    attrs = {name: _value_of(value) for name, value in keys["attrs"].items()}
    is_pinned = keys.get("opset_pinned", False)
    case = Case(case_id, keys["op"], keys["opset"], attrs, tensors("inputs"), tensors("outputs"), is_pinned, steps)
    return case._replace(output_places=tuple(keys.get("output_places", ())), precision=keys.get("precision", ""))


def _tensor_of(keys: Json) -> Tensor:
    name, shape = keys.get("role") or keys["name"], tuple(map(operator.index, keys["shape"]))
    return Tensor(name, DTYPES[keys["dtype"]], shape, keys.get("constant", False), keys.get("layout"))


def _value_of(value: Any) -> Any:
    if isinstance(value, dict):
        dtype = DTYPES[value["dtype"]]
        wide = np.array(_value_of(value["values"]), np.uint64 if dtype == np.uint64 else None)
        return convert(wide, dtype).reshape(value["shape"])
    if isinstance(value, list):
        return list(map(_value_of, value))
    return float(value) if value in _NOT_FINITE.values() else value
