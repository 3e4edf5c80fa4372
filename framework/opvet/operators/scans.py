"""Running sums along an axis."""

from typing import Any

import numpy as np

from opvet.core.case import Case, Tensor
from opvet.core.draw import Draw
from opvet.core.operator import Operator
from opvet.numerics.allowance import rounded
from opvet.numerics.approx import Approx, unless_overflowed
from opvet.numerics.formats import FLOAT64, Array, Shape
from opvet.numerics.sums import Terms, accumulated
from opvet.numerics.tiles import Tiles
from opvet.operators.common import checked_axis, require_shape, with_headroom
from opvet.operators.reduction import lanes, or_opposite_overflow


def _running_sums(x: Array) -> Approx:
    """Along the last axis."""
    sums = x.cumsum(-1)
    if x.dtype.kind != "f":
        return unless_overflowed(sums, x.cumsum(-1, FLOAT64))
    terms = Terms(
        sums,
        np.arange(1, x.shape[-1] + 1),
        (x * x).cumsum(-1),
        lambda: np.abs(x).cumsum(-1),
        lambda: [np.fmax.accumulate(np.abs(sums), -1)],
    )
    # Neighbours share most of their terms and so their errors, which therefore do not average out as noise does.
    return or_opposite_overflow(Approx(sums, accumulated(terms).worst), x, lambda sizes: sizes.cumsum(-1))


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


def _sample(draw: Draw) -> dict[str, Any]:
    shape = draw.shape(1)
    axis = {"values": draw.axis(len(shape)), "dtype": draw.pick(("int32", "int64"))}
    return {"inputs": [shape, axis], "attrs": {"exclusive": draw.integer(0, 1), "reverse": draw.integer(0, 1)}}


OPERATORS = [
    Operator(
        "CumSum",
        cumulative_sum,
        rounded,
        shapes=_shape,
        static=("axis",),
        data={"*": with_headroom(lambda case: max(case.input(0).shape))},
        choices={"exclusive": (0, 1), "reverse": (0, 1)},
        sample=_sample,
    ),
]
