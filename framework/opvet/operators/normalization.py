"""Normalisations."""

import math
from typing import Any, NamedTuple

import numpy as np

from opvet.core.allowance import rounded
from opvet.core.approx import Approx, Operand, function, unspecified
from opvet.core.case import Case, Tensor
from opvet.core.data import uniform
from opvet.core.draw import Draw
from opvet.core.dtypes import FLOAT32, FLOAT64, Array, DType, Shape
from opvet.core.operator import Operator
from opvet.core.precision import arithmetic, computing_with
from opvet.core.signature import DTYPE_OF_ONNX_TYPE, ONNX_TYPES
from opvet.core.sums import mean
from opvet.core.tiles import tiled
from opvet.operators.common import checked_axis, require_broadcasts_to


class Standardised(NamedTuple):
    values: Approx
    mean: Approx
    inverse_deviation: Approx


def inverse_root(x: Operand) -> Approx:
    return function(lambda values: 1 / np.sqrt(values), x, ulps=4)


def standardised(x: Array, axes: tuple[int, ...], epsilon: float) -> Standardised:
    """(x − mean) / √(variance + epsilon), as two passes or Welford's updates would compute it."""
    centre = mean(x, axes, keepdims=True)
    deviations = x - centre
    variance = mean(deviations.value * deviations.value, axes, keepdims=True)
    # Every element is centred on the same slightly wrong mean, which reaches the variance only squared.
    # Welford's running mean differs for each, so it adds a first-order part that averages out.
    length = math.prod(x.shape[axis] for axis in axes)
    first_order = 2 * np.sqrt(variance.value) * centre.worst / math.sqrt(max(length, 1))
    variance = variance.loosened(centre.worst**2 + first_order + 3 * arithmetic().unit * variance.value)
    inverse = inverse_root(variance + epsilon)
    return Standardised(deviations * inverse, centre, inverse)


def scaled_and_shifted(values: Approx, scale: Operand, bias: Operand | None) -> Approx:
    scaled = values.stored() * scale
    return scaled if bias is None else scaled.stored() + bias


def stash_type(case: Case) -> DType:
    return DTYPE_OF_ONNX_TYPE[case.attrs["stash_type"]]


def _first_axis(case: Case) -> int:
    return checked_axis(case.attrs["axis"], case.input(0).ndim)


@tiled(_first_axis)
def layer_normalization(case: Case, x: Array, scale: Array, bias: Array | None = None) -> tuple[Approx, ...]:
    axes = tuple(range(_first_axis(case), x.ndim))
    settings = arithmetic()
    # The statistics of even a float64 input are in the stash type.
    with computing_with(settings._replace(registers=FLOAT32) if stash_type(case) != FLOAT64 else settings):
        rows = standardised(x, axes, case.attrs["epsilon"])
    statistics = (unspecified(part, x.size == 0) for part in rows[1:])
    return scaled_and_shifted(rows.values, scale, bias), *statistics


def _layer_shapes(case: Case, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> list[Shape]:
    axis = _first_axis(case)
    require_broadcasts_to(scale, x.shape)
    require_broadcasts_to(bias, x.shape)
    per_row = (*x.shape[:axis], *[1] * (x.ndim - axis))
    return [x.shape, per_row, per_row]


def _sample_layer(draw: Draw) -> dict[str, Any]:
    shape = draw.shape(1, empty=False)
    axis = draw.axis(len(shape))
    return {
        "inputs": [shape, shape[axis:], *([shape[axis:]] if draw.chance() else [])],
        "attrs": {"axis": axis, "epsilon": draw.pick((1e-5, 1e-12, 0.1))},
        "outputs": {name: {} for name in draw.subset(("Mean", "InvStdDev")) if draw.chance()},
    }


STASH_TYPES = (ONNX_TYPES[FLOAT32], ONNX_TYPES[FLOAT64])
# Away from zero and one, so that a scale that is dropped or misplaced shows.
SCALE_DATA = uniform(0.5, 2, signed=True)

OPERATORS = [
    Operator(
        "LayerNormalization",
        layer_normalization,
        rounded,
        shapes=_layer_shapes,
        types=lambda case: (case.input(0).dtype, stash_type(case), stash_type(case)),
        data={"Scale": SCALE_DATA},
        choices={"stash_type": STASH_TYPES},
        sample=_sample_layer,
    ),
]
