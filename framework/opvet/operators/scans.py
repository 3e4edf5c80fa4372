"""Running sums and products along an axis. A long axis is taken in stretches, each of which goes on from the last."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.core.data import normal
from opvet.numerics.allowance import one_step
from opvet.numerics.expected import or_where, unless_overflowed, unspecified
from opvet.numerics.formats import FLOAT64, finite_sizes, float_format
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.sums import Scan, running_sums
from opvet.numerics.tiles import TILE_ELEMENTS, boxes
from opvet.operators.base import Array, Case, Draw, DType, Expected, Operator, Shape, Tensor, Test, Tiles
from opvet.operators.common import checked_axis, require_shape, same_shape_after, stated_axis, with_headroom
from opvet.operators.moves import replaced
from opvet.operators.reduction import factors, overflows
from opvet.operators.softmax import sample_rows

# Of one step of a log-sum-exp, in roundings: so many for each unit of its result's size, and so many besides.
_PER_SIZE, _PER_STEP = 2, 8


def _scanned(case: Case, x: Array, axis: int, step: Callable[[Array, Scan, DType], Expected], start: int = 0) -> Tiles:
    """`step` works along the last axis. An exclusive scan begins with `start`."""
    way, length = -1 if case.attrs.get("reverse") else 1, x.shape[axis]
    # Scanning a leading axis streams whole rows, which wants wider tiles.
    for lanes in boxes(replaced(x.shape, axis, 1), max(TILE_ELEMENTS // max(length, 1), 1 + 63 * (axis < x.ndim - 1))):
        whole, scan = x[*lanes[:axis], :, *lanes[axis + 1 :]].swapaxes(axis, -1)[..., ::way], Scan()
        for (cut,) in boxes((length,), TILE_ELEMENTS // max(math.prod(whole.shape[:-1]), 1)) if x.size else ():
            terms = widen(whole[..., cut])
            if case.attrs.get("exclusive"):
                first = widen(whole[..., cut.start - 1, None]) if cut.start else np.full_like(terms[..., :1], start)
                terms = np.concatenate([first, terms[..., :-1]], -1)
            place = cut if way > 0 else slice(length - cut.stop, length - cut.start)
            result = step(terms, scan, x.dtype).moved(lambda y: y[..., ::way].swapaxes(axis, -1))
            yield (*lanes[:axis], place, *lanes[axis + 1 :]), result


def _sums(x: Array, scan: Scan, dtype: DType) -> Expected:
    if x.dtype.kind != "f":
        return unless_overflowed(scan("sums", x), scan("estimates", x.astype(FLOAT64)))
    result = running_sums(x, -1, scan)
    # An infinite sum turns NaN if its finite terms overflow the other way first.
    may_overflow = scan("finite sizes", finite_sizes(x)) > float_format(arithmetic().registers).largest
    return or_where(result, np.isinf(result.value) & may_overflow, np.nan)


def _products(x: Array, scan: Scan, dtype: DType) -> Expected:
    value = scan("products", x, np.multiply)
    if x.dtype.kind != "f":
        estimate = scan("estimates", x.astype(FLOAT64), np.multiply)
        return unspecified(unless_overflowed(value, estimate), overflows(estimate, dtype))
    settings = arithmetic()
    unit = max(settings.unit, 0 if (declared := settings.declared.accumulate) is None else float_format(declared).unit)
    # A parallel scan multiplies any stretch on its own, which may leave the range where no running product does.
    sizes = scan("logarithms", np.log(np.abs(np.where(np.isfinite(x) & (x != 0), x, 1))))
    spread = scan("highest", sizes.clip(0), np.maximum) - scan("lowest", sizes.clip(None, 0), np.minimum)
    lengths = scan("lengths", np.ones_like(x))
    is_open = (spread > -math.log(float_format(settings.registers).smallest_normal)) & (lengths > 1)
    return unspecified(Expected(value, np.abs(value) * lengths * unit), is_open)


def _log_sums(x: Array, scan: Scan, dtype: DType) -> Expected:
    y = scan("sums", x, np.logaddexp)
    # A step's error reaches a later result by its own sum's share of that one.
    errors = np.log(_PER_SIZE * finite_sizes(y) + _PER_STEP) + y
    spread = np.exp(scan("squared errors", 2 * errors, np.logaddexp) / 2 - y)
    # Beyond this size the shares are lost in float64, and only the last step counts.
    spread = np.where(np.abs(y) < 1e12, spread, _PER_SIZE * finite_sizes(y))
    return Expected(y, 2 * arithmetic().unit * spread)


def cumulative_sum(case: Case, x: Array, axis: Array) -> Tiles:
    yield from _scanned(case, x, axis.item() % x.ndim, _sums)


def cumulative_product(case: Case, x: Array, axis: Array) -> Tiles:
    yield from _scanned(case, x, axis.item() % x.ndim, _products, 1)


def log_cum_sum_exp(case: Case, x: Array) -> Tiles:
    yield from _scanned(case, x, stated_axis(case), _log_sums)


def _shape(case: Case, x: Tensor, axis: Array) -> Shape:
    require_shape(case.input(1), (), (1,))
    checked_axis(axis.item(), x.ndim, "inputs", "axis")
    return x.shape


def _sample(draw: Draw) -> Test:
    shape = draw.shape(1)
    axis = {"values": draw.axis(len(shape)), "dtype": draw.pick(("int32", "int64"))}
    return {"inputs": [shape, axis], "attrs": {"exclusive": draw.integer(0, 1), "reverse": draw.integer(0, 1)}}


_SHARED: dict[str, Any] = {"shapes": _shape, "static": ("axis",), "sample": _sample}
_TERMS = {"*": with_headroom(lambda case: max(case.input(0).shape))}
_FACTORS = {"*": lambda case, x: factors(max(x.shape), x)}

OPERATORS = [
    Operator("CumSum", cumulative_sum, one_step, data=_TERMS, **_SHARED),
    Operator("CumProd", cumulative_product, one_step, data=_FACTORS, since=26, **_SHARED),
    Operator(
        "LogCumSumExp",
        log_cum_sum_exp,
        one_step,
        shapes=same_shape_after(stated_axis),
        data={"*": normal(0, 3)},
        since=29,
        sample=sample_rows,
    ),
]
