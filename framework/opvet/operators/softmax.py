"""Softmax and its relatives."""

from typing import Any

import numpy as np

from opvet.core.allowance import rounded
from opvet.core.approx import Approx, Operand, approx, either, function, unspecified
from opvet.core.case import Case, Tensor
from opvet.core.data import normal
from opvet.core.draw import Draw
from opvet.core.dtypes import Array, Shape
from opvet.core.operator import Operator
from opvet.core.precision import arithmetic
from opvet.core.sums import total
from opvet.core.tiles import tiled
from opvet.operators.common import checked_axis


def row_axes(case: Case) -> tuple[int, ...]:
    """Before opset 13, the input is flattened from `axis` on."""
    rank = case.input(0).ndim
    axis = checked_axis(case.attrs["axis"], rank)
    return (axis,) if case.opset >= 13 else tuple(range(axis, rank))


def shifted(logits: Operand, axes: tuple[int, ...]) -> Approx:
    """The logits less their largest. Some kernels subtract the log-sum-exp instead, which is rounded."""
    largest = approx(logits).value.max(axes, keepdims=True, initial=-np.inf)
    return (logits - Approx(largest, np.abs(largest) * arithmetic().unit)).stored()


def probabilities(logits: Operand, axes: tuple[int, ...]) -> Approx:
    weights = function(np.exp, shifted(logits, axes)).stored()
    return weights / total(weights, axes, keepdims=True).stored()


@tiled(lambda case: row_axes(case)[0])
def softmax(case: Case, x: Array) -> Approx:
    axes = row_axes(case)
    result = probabilities(x, axes)
    largest = x.max(axes, keepdims=True, initial=-np.inf)
    if np.isinf(largest).any():
        # A fully masked row is NaN by the formula and zero in kernels that guard it.
        result = either(result, np.where(largest == -np.inf, 0, result.value))
        # Beside +inf, the formula gives zeros and the usual shift by the largest gives NaN.
        result = unspecified(result, largest == np.inf)
    return result


def row_shape(case: Case, x: Tensor) -> Shape:
    row_axes(case)
    return x.shape


def sample_rows(draw: Draw) -> dict[str, Any]:
    shape = draw.shape(1)
    return {"inputs": [shape], "attrs": {"axis": draw.axis(len(shape))}}


OPERATORS = [
    Operator("Softmax", softmax, rounded, shapes=row_shape, data={"*": normal(0, 3)}, sample=sample_rows),
]
