"""Norms, products and extremes along axes, global pools, scans and rankings."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.core.case import Case
from opvet.numerics.formats import Array
from opvet.operators.pooling import pool_axes
from opvet.operators.reduction import reduced_axes
from opvet.operators.windows import windows
from opvet.tools.catalogue.kernel import (
    FLOATS,
    HALVES,
    LONG_ROWS,
    ODD_ROWS,
    SIGNED,
    SUMS_IN_16_BITS,
    Keep,
    Kernel,
    along,
    as_rows,
    both_ways,
    in_blocks,
    in_registers_only,
    lane_sum,
    narrow_sum,
    running_sum,
    tree_sum,
    unrounded,
    without_tail,
)

_BLOCK = 16
AddUp = Callable[[Array], Array]


def _rows(case: Case, x: Array, given: Array | None = None) -> Array:
    if case.op == "LpPool":
        return windows(x, pool_axes(case), 0).reshape(case.outputs[0].size, -1)
    if case.op.startswith("Global"):
        return as_rows(x, tuple(range(2, x.ndim)))
    axes = (case.attrs["axis"] % x.ndim,) if case.op.startswith("Arg") else reduced_axes(case, x.ndim, given)
    return as_rows(x, tuple(sorted(axes)))


def _summed(case: Case, keep: Keep, *inputs: Array, add_up: AddUp = tree_sum) -> Array:
    rows = _rows(case, *inputs)
    if case.op == "GlobalAveragePool":
        return add_up(rows) / rows.shape[-1]
    if case.op == "ReduceLogSum":
        return np.log(keep(add_up(rows)))
    power = case.attrs.get("p", 1 if case.op == "ReduceL1" else 2)
    total = add_up(keep(np.abs(rows) ** power))
    return total if case.op == "ReduceSumSquare" else keep(total) ** (1 / power)


def _picked(case: Case, rows: Array) -> Array:
    pick = np.argmax if "Max" in case.op else np.argmin
    if case.op == "ReduceProd":
        return rows.prod(-1)
    if not case.op.startswith("Arg"):
        return np.take_along_axis(rows, pick(rows, -1)[:, None], -1)
    return rows.shape[-1] - 1 - pick(rows[:, ::-1], -1) if case.attrs.get("select_last_index") else pick(rows, -1)


def _scan(running: AddUp) -> Callable[..., Array]:
    def compute(case: Case, x: Array, axis: Array) -> Array:
        def of_rows(rows: Array) -> Array:
            step = -1 if case.attrs["reverse"] else 1
            terms = np.pad(rows[:, ::step], [(0, 0), (case.attrs["exclusive"], 0)])
            return running(terms)[:, : rows.shape[-1]][:, ::step]

        return along((axis.item() % x.ndim,), x, of_rows)

    return compute


def _doubling(terms: Array) -> Array:
    """As a warp does it: each round adds the sums from twice as far back."""
    sums, reach = terms.copy(), 1
    while reach < sums.shape[-1]:
        sums[:, reach:] = sums[:, reach:] + sums[:, :-reach]
        reach *= 2
    return sums


def _blockwise(carried: AddUp) -> AddUp:
    """`carried` makes, from the blocks' totals, what each hands to the next."""

    def running(terms: Array) -> Array:
        sums = in_blocks(terms, _BLOCK).cumsum(-1)
        sums[:, 1:] += carried(sums[..., -1])[:, :-1, None]
        return sums.reshape(len(terms), -1)

    return running


def _narrow_scan(case: Case, x: Array, axis: Array) -> Array:
    dtype = case.input(0).dtype
    return _scan(lambda terms: np.cumsum(terms.astype(dtype), -1, dtype))(case, x, axis)


def _top(spoil: Callable[[Array], Array] = unrounded, *, last_first: bool = False) -> Callable[..., Any]:
    def compute(case: Case, x: Array, k: Array | None = None) -> list[Array]:
        axis = case.attrs["axis"] % x.ndim
        keys = -x if case.attrs.get("largest", 1) else x
        order = np.argsort(np.flip(keys, axis) if last_first else keys, axis, kind="stable")
        order = np.take(x.shape[axis] - 1 - order if last_first else order, range(case.outputs[0].shape[axis]), axis)
        return [np.take_along_axis(x, order, axis), spoil(order)]

    return compute


_SUMS = ("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "GlobalAveragePool", "GlobalLpPool", "LpPool")
_ARG, _SCAN = ("ArgMax", "ArgMin"), ("CumSum",)
_PICKS = ("ReduceMax", "ReduceMin", "GlobalMaxPool", *_ARG)
_LONGER = f"an axis longer than {_BLOCK}"

KERNELS = [
    *both_ways("pairwise sum", _SUMS, _summed),
    Kernel("sequential sum", _SUMS, FLOATS, in_registers_only(_summed, add_up=running_sum)),
    Kernel("sum in vector lanes", _SUMS, FLOATS, in_registers_only(_summed, add_up=lane_sum)),
    Kernel("one pass", (*_PICKS, "ReduceProd"), FLOATS, lambda case, *inputs: _picked(case, _rows(case, *inputs))),
    Kernel("sequential scan", _SCAN, SIGNED, _scan(lambda terms: terms.cumsum(-1))),
    Kernel("scan by doubling", _SCAN, SIGNED, _scan(_doubling)),
    Kernel("scan by blocks", _SCAN, SIGNED, _scan(_blockwise(lambda totals: totals.cumsum(-1)))),
    Kernel("stable sort", ("TopK",), FLOATS, _top()),
    Kernel("sort with ties reversed", ("TopK",), FLOATS, _top(last_first=True)),
    Kernel(
        "last values left out",
        _SUMS,
        FLOATS,
        in_registers_only(_summed, add_up=lambda rows: tree_sum(without_tail(rows))),
        ODD_ROWS,
        ("missing-terms",),
    ),
    Kernel(
        "last values left out",
        (*_PICKS, "ReduceProd"),
        SIGNED,
        lambda case, *inputs: _picked(case, without_tail(_rows(case, *inputs))),
        ODD_ROWS,
        ("missing-terms", "single-element"),
    ),
    Kernel(
        "16-bit running sum",
        _SUMS[:-1],
        HALVES,
        lambda case, *inputs: _summed(case, unrounded, *inputs, add_up=narrow_sum(case)),
        LONG_ROWS,
        SUMS_IN_16_BITS,
    ),
    Kernel(
        "maximum starts from zero",
        ("ReduceMax", "GlobalMaxPool"),
        SIGNED,
        lambda case, *inputs: np.maximum(_picked(case, _rows(case, *inputs)), 0),
        "all-negative data, such as {uniform: [-100, -1]}",
        ("zero", "single-element"),
        {"uniform": [-100, -1]},
    ),
    Kernel(
        "index within its block",
        _ARG,
        SIGNED,
        lambda case, x: _picked(case, _rows(case, x)) % _BLOCK,
        _LONGER,
        ("single-element",),
    ),
    Kernel("index within its block", ("TopK",), FLOATS, _top(lambda order: order % _BLOCK), _LONGER),
    Kernel("scan loses its carry", _SCAN, SIGNED, _scan(_blockwise(np.zeros_like)), _LONGER, ("tail",)),
    Kernel(
        "scan carries only the last block",
        _SCAN,
        SIGNED,
        _scan(_blockwise(unrounded)),
        f"an axis longer than {2 * _BLOCK}",
        ("tail",),
    ),
    Kernel("16-bit running sum", _SCAN, HALVES, _narrow_scan, LONG_ROWS, SUMS_IN_16_BITS),
]
