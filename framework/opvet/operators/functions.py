"""Elementwise functions of one tensor, a row each."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.core.allowance import rounded, ulps
from opvet.core.approx import Approx, either, function
from opvet.core.case import Case
from opvet.core.data import Data, normal, uniform
from opvet.core.draw import Draw
from opvet.core.dtypes import Array
from opvet.core.operator import Operator
from opvet.core.tiles import elementwise
from opvet.operators.common import same_shape

# Shipped activations are accurate in their tails only to 18 roundings of 1.
_ABSOLUTE_FLOOR = 32


def sample_unary(draw: Draw) -> dict[str, Any]:
    return {"inputs": [draw.shape()]}


def _library(name: str, evaluate: Callable[..., Array], data: Data, *, has_floor: bool = False) -> Operator:
    """A function that kernels approximate in float32, or compose from a few steps in the tensors' own type."""

    @elementwise
    def reference(case: Case, x: Array) -> Approx:
        return function(lambda values: evaluate(values, **case.attrs), x, floor=_ABSOLUTE_FLOOR * has_floor)

    allowance = ulps(2, floor=2) if has_floor else ulps(1)
    return Operator(name, reference, allowance, shapes=same_shape, since=6, data={"*": data}, sample=sample_unary)


@elementwise
def relu(case: Case, x: Array) -> Array | Approx:
    result = np.maximum(x, 0)
    return either(result, np.fmax(x, 0)) if (x != x).any() else result


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


OPERATORS = [
    Operator("Relu", relu, rounded, shapes=same_shape, kinds=("float", "int"), since=6, sample=sample_unary),
    _library("Exp", np.exp, uniform(-10, 10)),
    _library("Sigmoid", sigmoid, normal(0, 4), has_floor=True),
]
