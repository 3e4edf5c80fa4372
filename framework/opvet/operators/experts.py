"""GroupedMatMul: each token times the matrices of the experts that it selects."""

from functools import partial

import numpy as np

from opvet.numerics.allowance import one_step
from opvet.numerics.expected import Expected
from opvet.numerics.precision import widen
from opvet.numerics.sums import Epilogue, dot
from opvet.numerics.tiles import boxes, joined
from opvet.operators.base import Array, Case, Draw, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import require_shape, up_to, within_limits
from opvet.operators.moves import require_rank

# A tile widens a strip of every expert's weights, so it takes many selections and few columns.
_SELECTIONS, _COLUMNS = 1024, 256


def grouped_matmul(case: Case, x: Array, weights: Array, groups: Array, bias: Array | None = None) -> Tiles:
    weights = weights.swapaxes(1, 2) if case.attrs["transB"] else weights
    for tokens, slots in boxes(groups.shape, _SELECTIONS) if case.outputs[0].size else ():
        for (columns,) in boxes(weights.shape[2:], _COLUMNS):
            strip = weights[..., columns], bias if bias is None else bias[:, columns]
            yield (tokens, slots, columns), partial(_by_expert, widen(x[tokens]), groups[tokens, slots], *strip)


def _by_expert(x: Array, groups: Array, weights: Array, bias: Array | None) -> Expected:
    order = np.argsort(groups, None, kind="stable")
    pieces = []
    for group, start, count in zip(*np.unique(groups.flat[order], return_index=True, return_counts=True), strict=True):
        rows, then = slice(start, start + count), Epilogue(bias=bias if bias is None else widen(bias[group]))
        pieces.append(((rows,), dot(x[order[rows] // groups.shape[1]], widen(weights[group]), then)))
    places = np.argsort(order).reshape(groups.shape)
    return joined(pieces, (groups.size, weights.shape[2])).moved(lambda y: y[places])


def _shape(case: Case, x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None = None) -> Shape:
    for tensor, rank in ((x, 2), (weights, 3), (groups, 2)):
        require_rank(tensor, rank, rank)
    experts, width = weights.shape[0], weights.shape[1 if case.attrs["transB"] else 2]
    require_shape(weights, (experts, width, x.shape[1]) if case.attrs["transB"] else (experts, x.shape[1], width))
    require_shape(groups, (x.shape[0], groups.shape[1]))
    require_shape(bias, (experts, width))
    require(experts or not groups.size, "there is no group to select", "inputs", "weights")
    return (*groups.shape, width)


def _last_group(case: Case) -> int:
    return case.input(1).shape[0] - 1


def _sample(draw: Draw) -> Test:
    tokens, experts, depth, width = draw.size(0, 33), draw.size(1, 9), draw.size(1, 129), draw.size(1, 65)
    is_transposed = draw.integer(0, 1)
    groups = {"shape": [tokens, draw.size(1, 4)], "dtype": draw.pick(("int32", "int64"))}
    inputs = [[tokens, depth], [experts, width, depth] if is_transposed else [experts, depth, width], groups]
    return {"inputs": inputs + [[experts, width]] * draw.chance(), "attrs": {"transB": is_transposed}}


OPERATORS = [
    Operator(
        "GroupedMatMul",
        grouped_matmul,
        one_step,
        shapes=_shape,
        check=within_limits(group_indices=_last_group),
        data={"group_indices": up_to(_last_group)},
        since=29,
        products=lambda case: case.outputs[0].size * case.input(0).shape[1],
        sample=_sample,
    )
]
