"""Running sums along an axis."""

import numpy as np

from opvet.numerics.allowance import one_step
from opvet.numerics.expected import unless_overflowed
from opvet.numerics.formats import FLOAT64
from opvet.numerics.sums import running_sums
from opvet.operators.base import Array, Case, Draw, Expected, Operator, Shape, Tensor, Test, Tiles
from opvet.operators.common import checked_axis, require_shape, with_headroom
from opvet.operators.reduction import lanes, or_opposite_overflow


def _running_sums(x: Array) -> Expected:
    """Along the last axis."""
    if x.dtype.kind != "f":
        return unless_overflowed(x.cumsum(-1), x.cumsum(-1, FLOAT64))
    return or_opposite_overflow(running_sums(x, -1), x, lambda sizes: sizes.cumsum(-1))


def cumulative_sum(case: Case, x: Array, given: Array) -> Tiles:
    axis = given.item() % x.ndim
    direction = -1 if case.attrs["reverse"] else 1
    for box, part in lanes(x, (axis,)):
        terms = part.swapaxes(axis, -1)[..., ::direction]
        if case.attrs["exclusive"]:
            terms = np.concatenate([np.zeros_like(terms[..., :1]), terms[..., :-1]], -1)
        yield box, _running_sums(terms).moved(lambda array: array[..., ::direction].swapaxes(axis, -1))


def _shape(case: Case, x: Tensor, axis: Array) -> Shape:
    require_shape(case.input(1), (), (1,))
    checked_axis(axis.item(), x.ndim, "inputs", "axis")
    return x.shape


def _sample(draw: Draw) -> Test:
    shape = draw.shape(1)
    axis = {"values": draw.axis(len(shape)), "dtype": draw.pick(("int32", "int64"))}
    return {"inputs": [shape, axis], "attrs": {"exclusive": draw.integer(0, 1), "reverse": draw.integer(0, 1)}}


OPERATORS = [
    Operator(
        "CumSum",
        cumulative_sum,
        one_step,
        shapes=_shape,
        static=("axis",),
        data={"*": with_headroom(lambda case: max(case.input(0).shape))},
        choices={"exclusive": (0, 1), "reverse": (0, 1)},
        sample=_sample,
    ),
]
