"""Det, by elimination with partial pivoting."""

import math
from functools import partial

import numpy as np

from opvet.core.data import uniform
from opvet.numerics.expected import Expected, unspecified
from opvet.numerics.formats import finite_sizes
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.tiles import TILE_ELEMENTS, boxes, within
from opvet.numerics.traced import any_form, plain
from opvet.operators.base import Array, Case, Data, Draw, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import stored_in


def determinant(case: Case, x: Array) -> Tiles:
    for box in boxes(x.shape[:-2], TILE_ELEMENTS // max(x.shape[-1] ** 2, 1)):
        yield box, partial(_eliminated, widen(within(x, box)))


def _eliminated(x: Array) -> Expected:
    """Each step is a term of a long sum, so it is held in the registers."""
    count, size = math.prod(x.shape[:-2]), x.shape[-1]
    matrices, every = x.reshape(count, size, size), np.arange(count)
    # A library that takes rows for columns meets other pivots.
    rest = any_form(lambda: matrices, lambda: matrices.swapaxes(1, 2))
    value, logarithms = np.ones(count, x.dtype), np.zeros(count)
    with stored_in(arithmetic().registers):
        for left in range(size, 0, -1):
            best, order = np.abs(plain(rest)[:, :, 0]).argmax(1), np.tile(np.arange(left), (count, 1))
            order[every, best], order[:, 0] = 0, best
            rest = rest[every[:, None], order]
            pivots = rest[:, 0, 0]
            value = value * np.where(best == 0, pivots, -pivots)
            logarithms += finite_sizes(np.log(np.abs(plain(pivots))))
            factors = rest[:, 1:, :1] / np.where(plain(pivots) == 0, 1, pivots)[:, None, None]
            rest = rest[:, 1:, 1:] - factors * rest[:, :1, 1:]
    # Some libraries add the pivots' logarithms up, in place of multiplying them.
    result = Expected(value, np.abs(plain(value)) * logarithms * (2 * arithmetic().unit))
    is_open = ~np.isfinite(plain(matrices)).all((1, 2))
    return unspecified(result, is_open).moved(lambda y: y.reshape(x.shape[:-2]))


def _shape(case: Case, x: Tensor) -> Shape:
    require(x.ndim > 1 and x.shape[-1] == x.shape[-2], f"X must end in square matrices, not {list(x.shape)}", "inputs")
    return x.shape[:-2]


def _entries(case: Case, x: Tensor) -> Data:
    """So that the determinant's mean square is 1."""
    size = max(x.shape[-1], 1)
    limit = math.sqrt(3 * math.exp(-math.lgamma(size + 1) / size))
    return uniform(-limit, limit)


def _sample(draw: Draw) -> Test:
    return {"inputs": [[*draw.shape(0, 2, most=9), *[draw.size(1, 17)] * 2]]}


OPERATORS = [
    Operator(
        "Det",
        determinant,
        shapes=_shape,
        data={"*": _entries},
        since=11,
        products=lambda case: case.input(0).size * case.input(0).shape[-1],
        sample=_sample,
    )
]
