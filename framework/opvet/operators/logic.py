"""Comparisons, logic, operations on bits, and choosing by a mask."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opvet.core.data import constant, integers, uniform
from opvet.numerics.allowance import exact
from opvet.numerics.expected import either, unspecified
from opvet.numerics.formats import BOOL, convert, is_float, value_range
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.tiles import elementwise, tiled
from opvet.numerics.traced import jittered
from opvet.operators.arithmetic import broadcasting, sample_broadcast
from opvet.operators.base import Array, Case, Data, Draw, DType, Expected, Operator, Shape, Tensor, Test
from opvet.operators.common import broadcast_shape, require_one_kind, require_shape, same_shape, sample_unary
from opvet.operators.functions import unary

_ANY_KIND = ("float", "int", "bool")
_NOT_FINITE = uniform(-1, 1)._replace(special=(np.nan, np.inf, -np.inf), special_share=0.5)


def _comparable(case: Case, x: Tensor) -> Data:
    """Few values, so that many are equal, and so close that any narrower type would confuse them."""
    if is_float(x.dtype):
        step = float(np.spacing(np.ones((), x.dtype)))
        return integers(0, 2)._replace(scale=step, offset=1, special=(-1, -1 - step, 0))
    low, high = value_range(x.dtype)
    return integers(max(high - 2, 0), high)._replace(special=(low, 0, high // 2))


def _binary(name: str, compute: np.ufunc, **details: Any) -> Operator:
    return broadcasting(name, lambda case, a, b: compute(a, b), **details)


@elementwise
def bitwise_not(case: Case, x: Array) -> Array:
    return widen(convert(~x, case.outputs[0].dtype))


def _width(dtype: DType) -> int:
    low, high = value_range(dtype)
    return (high - low).bit_length()


def bit_shift(case: Case, x: Array, y: Array) -> Expected:
    dtype = case.outputs[0].dtype
    is_beyond = (y < 0) | (y >= _width(dtype))
    shift: Callable[..., Array] = np.left_shift if case.attrs["direction"] == "LEFT" else np.right_shift
    # numpy shifts every bit out at 64, which is what opset 28 asks of these. Before it they were open.
    return unspecified(widen(convert(shift(x, np.where(is_beyond, 64, y)), dtype)), case.opset < 28 and is_beyond)


def _sample_shift(draw: Draw) -> Test:
    return {**sample_broadcast(draw), "attrs": {"direction": draw.pick(("LEFT", "RIGHT"))}}


def is_inf(x: Array, detect_negative: int, detect_positive: int) -> Array:
    return np.isinf(x) & np.where(x < 0, bool(detect_negative), bool(detect_positive))


def where(case: Case, condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


def _where_shape(case: Case, condition: Tensor, x: Tensor, y: Tensor) -> Shape:
    require_one_kind(x, y)
    return broadcast_shape(case, condition, x, y)


@tiled(lambda case: case.outputs[0].ndim, split=[0])
def dropout(case: Case, x: Array, ratio: Any = None, is_training: Any = None) -> tuple[Array | Expected, Expected]:
    ratio = 0.5 if ratio is None else ratio.item()
    kept = np.ones(x.shape, BOOL)
    if is_training is None or not is_training.item() or ratio == 0:
        return x, unspecified(kept, case.opset < 12)
    # Which elements are dropped is random, so only the scale of the others can be checked.
    share = 1 - jittered(np.asarray(ratio, x.dtype), arithmetic().registers)
    return either(x * (1 / share), x * 0), unspecified(kept, True)


def _dropout_shapes(case: Case, x: Tensor, *scalars: Tensor | None) -> list[Shape]:
    for scalar in scalars:
        require_shape(scalar, (), (1,))
    return [x.shape, x.shape]


def _sample_dropout(draw: Draw) -> Test:
    shape = draw.shape()
    if draw.opset < 12:
        return {"inputs": [shape], "attrs": {"ratio": 0.3}}
    return {"inputs": [shape, [], []][: draw.integer(1, 3)], "outputs": ["output", "mask"][: draw.integer(1, 2)]}


_sample_where = partial(sample_broadcast, count=3)
_comparison = partial(_binary, data={"*": _comparable})
_bitwise = partial(_binary, kinds=("int",), allowance=exact)

OPERATORS = [
    _comparison("Equal", np.equal, kinds=_ANY_KIND),
    _comparison("Less", np.less),
    _comparison("LessOrEqual", np.less_equal),
    _comparison("Greater", np.greater),
    _comparison("GreaterOrEqual", np.greater_equal),
    _binary("And", np.logical_and, kinds=("bool",)),
    _binary("Or", np.logical_or, kinds=("bool",)),
    _binary("Xor", np.logical_xor, kinds=("bool",)),
    unary("Not", np.logical_not, kinds=("bool",), since=1),
    _bitwise("BitwiseAnd", np.bitwise_and),
    _bitwise("BitwiseOr", np.bitwise_or),
    _bitwise("BitwiseXor", np.bitwise_xor),
    Operator("BitwiseNot", bitwise_not, exact, shapes=same_shape, sample=sample_unary),
    broadcasting(
        "BitShift",
        bit_shift,
        allowance=exact,
        kinds=("int",),
        dtype="uint32",
        data={"Y": lambda case, y: integers(0, min(_width(case.input(0).dtype) - 1, value_range(y.dtype)[1]))},
        choices={"direction": ("LEFT", "RIGHT")},
        sample=_sample_shift,
    ),
    unary("IsNaN", np.isnan, _NOT_FINITE),
    unary("IsInf", is_inf, _NOT_FINITE, {"detect_negative": (0, 1), "detect_positive": (0, 1)}),
    broadcasting("Where", where, allowance=exact, shapes=_where_shape, main="X", kinds=_ANY_KIND, sample=_sample_where),
    Operator(
        "Dropout",
        dropout,
        exact._replace(is_formula=True),
        shapes=_dropout_shapes,
        natural={"ratio": "float32"},
        data={"ratio": uniform(0.1, 0.9), "training_mode": constant(0)},
        since=7,
        sample=_sample_dropout,
    ),
]
