"""Upsample and Scatter, which ONNX has replaced by Resize and ScatterElements. Old models still have them."""

from dataclasses import replace
from typing import Any

import numpy as np

from opvet.operators import resize, scattering
from opvet.operators.base import Array, Case, Draw, Shape, Tensor, Test, Tiles, require
from opvet.operators.gathering import sample_elements
from opvet.operators.moves import listed, place_of, sampled

_SUCCESSORS = {operator.name: operator for operator in (*resize.OPERATORS, *scattering.OPERATORS)}
_RESIZE: Any = _SUCCESSORS["Resize"]


def _as_resize(case: Case, x: Any, scales: Array | None) -> tuple[Case, Any, Array]:
    factors = listed(case, "scales", scales) or []
    require(min(factors, default=0) >= 1, f"scales must be at least 1, not {factors}", *place_of(case, "scales"))
    return case._replace(op="Resize", opset=10, attrs={"mode": case.attrs["mode"]}), x, np.array(factors)


def upsample(case: Case, x: Array, scales: Array | None = None) -> Tiles:
    yield from _RESIZE.reference(*_as_resize(case, x, scales))


def _upsampled_shape(case: Case, x: Tensor, scales: Array | None = None) -> Shape:
    return _RESIZE.shapes(*_as_resize(case, x, scales))


def _sample_upsample(draw: Draw) -> Test:
    shape = [draw.size(1, 2), draw.size(1, 3), draw.size(1, 17), draw.size(1, 17)]
    mode = "nearest" if draw.dtype == "bool" else draw.pick(("nearest", "linear"))
    scales = [1.0, 1.0, *(draw.pick((1.0, 1.5, 2.0, 2.0, 3.0)) for _ in range(2))]
    return sampled(draw, "Upsample", [shape], {"mode": mode}, scales=scales)


def _sample_scatter(draw: Draw) -> Test:
    test = sample_elements(draw, may_repeat=False)
    return {**test, "inputs": [*test["inputs"], test["inputs"][1]["shape"]]}


OPERATORS = [
    replace(
        _RESIZE,
        name="Upsample",
        reference=upsample,
        shapes=_upsampled_shape,
        check=None,
        choices={"mode": ("nearest", "linear")},
        since=7,
        until=9,
        sample=_sample_upsample,
    ),
    replace(_SUCCESSORS["ScatterElements"], name="Scatter", since=9, until=10, sample=_sample_scatter),
]
