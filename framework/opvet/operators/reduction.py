"""Reductions over axes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.core.data import integers, log_uniform, normal, uniform
from opvet.core.signature import onnx_signature
from opvet.numerics.allowance import Allowance, one_step, rounded
from opvet.numerics.expected import either, or_where, unless_overflowed, unspecified
from opvet.numerics.formats import FLOAT32, FLOAT64, float_format, is_float, value_range
from opvet.numerics.precision import arithmetic, computing_with
from opvet.numerics.rows import Axes, row_length, row_reduced, row_sum, row_tiles, row_total
from opvet.numerics.traced import Traced, plain, traced
from opvet.operators.base import Array, Case, Data, Draw, DType, Expected, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import checked_axes, with_headroom
from opvet.operators.softmax import finite_or_zero, gaps_below_largest, log_of_sum

# Takes the values, the axes and the output's type, and keeps the reduced axes at length 1.
Reduce = Callable[[Array, Axes, DType], Expected]


def reduced_axes(case: Case, rank: int, given: Array | None) -> tuple[int, ...]:
    require(given is None or given.ndim == 1, "axes must be a list", "inputs", "axes")
    axes = case.attrs.get("axes", ()) if given is None else given.tolist()
    if axes:
        return checked_axes(axes, rank, "attrs" if given is None else "inputs", "axes")
    return () if case.attrs.get("noop_with_empty_axes") else tuple(range(rank))


def reduced_shape(case: Case, x: Tensor, axes: Axes) -> Shape:
    keeps = case.attrs.get("keepdims", 1)
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape) if keeps or axis not in axes)


def _shape(case: Case, x: Tensor, given: Array | None = None) -> Shape:
    return reduced_shape(case, x, reduced_axes(case, x.ndim, given))


def reduced_length(case: Case) -> int:
    return case.input(0).size // max(case.outputs[0].size, 1)


def reduced_tiles(case: Case, x: Array, axes: Axes, reduce: Reduce) -> Tiles:
    keeps = case.attrs.get("keepdims", 1)

    def reduced(part: Array) -> Expected:
        result = reduce(part, axes, case.outputs[0].dtype)
        return result if keeps else result.moved(lambda y: y.squeeze(axes))

    for box, call in row_tiles(reduced, axes, x, reduces=True):
        kept = (slice(0, 1) if axis in axes else cut for axis, cut in enumerate(box) if keeps or axis not in axes)
        yield tuple(kept), call


def reduction(name: str, reduce: Reduce, allowance: Allowance = one_step, **details: Any) -> Operator:
    def reference(case: Case, x: Array, given: Array | None = None) -> Tiles:
        yield from reduced_tiles(case, x, reduced_axes(case, x.ndim, given), reduce)

    def sample(draw: Draw) -> Test:
        shape = draw.shape()
        axes = [axis - len(shape) * draw.integer(0, 1) for axis in draw.subset(range(len(shape)))]
        attrs: dict[str, Any] = {"keepdims": draw.integer(0, 1)}
        if len(onnx_signature(name, draw.opset).inputs) == 1:
            return {"inputs": [shape], "attrs": {**attrs, "axes": axes} if axes else attrs}
        attrs["noop_with_empty_axes"] = int(draw.chance(0.2))
        return {"inputs": [shape, {"values": axes}] if axes or draw.chance() else [shape], "attrs": attrs}

    return Operator(name, reference, allowance, shapes=_shape, static=("axes",), sample=sample, **details)


def overflows(estimate: Array, dtype: DType) -> Array:
    """Whether a sum outgrows an integer accumulator, which has 32 bits at least."""
    return np.abs(estimate) > max(value_range(dtype)[1], 2**31 - 1)


def mean(x: Array, axes: Axes, dtype: DType) -> Expected:
    length = row_length(x, axes)
    if x.dtype.kind == "f":
        return unspecified(row_total(x, axes, 1 / length if length else math.nan), length == 0)
    sums = row_total(x, axes)
    below, rest = np.divmod(sums.value, length)
    above = below + (rest != 0)
    result = either(Expected(np.where(below < 0, above, below), np.ceil(sums.worst / max(length, 1))), below, above)
    return unspecified(result, overflows(row_reduced(np.add, x, axes, dtype=FLOAT64), dtype) | (length == 0))


def _sum_of(term: Callable[[Array], Array]) -> Reduce:
    def reduce(x: Array, axes: Axes, dtype: DType) -> Expected:
        if isinstance(x, Traced):
            return Expected(row_sum(term(x), axes))
        is_open = x.dtype.kind != "f" and overflows(row_reduced(np.add, term(x.astype(FLOAT64)), axes), dtype)
        return unspecified(row_total(term(x), axes), is_open)

    return reduce


def _l2(x: Array, axes: Axes, dtype: DType) -> Expected:
    squares = row_sum(np.square(x), axes)
    return unspecified(np.sqrt(squares), not is_float(dtype) and overflows(plain(squares), dtype))


def _log_sum(x: Array, axes: Axes, dtype: DType) -> Expected:
    result, x = np.log(row_sum(x, axes)), plain(x)
    if not is_float(dtype):
        return unspecified(result, overflows(row_reduced(np.add, x, axes), dtype))
    # A sum that is lost in its own error may come out zero or negative.
    sums = row_total(x, axes)
    is_lost = (np.abs(sums.value) <= sums.worst) & np.isfinite(sums.value) & row_reduced(np.logical_or, x != 0, axes)
    return unspecified(or_where(result, np.isinf(sums.value) & np.isnan(sums.others).any(0), np.nan), is_lost)


def _log_sum_exp(x: Array, axes: Axes, dtype: DType) -> Expected:
    gaps, largest = gaps_below_largest(x, axes)
    result = log_of_sum(gaps, axes) + finite_or_zero(largest)
    # The max may skip NaN, and a kernel has nothing more to compute once that is infinite.
    largest = row_reduced(np.fmax, plain(x), axes, initial=-np.inf)
    return or_where(result, np.isinf(largest) & np.isnan(result), largest)


def _through_floats(reduce: Reduce) -> Reduce:
    """For roots and logarithms, which ONNX takes in floats even of integers: in float32 for ReduceL2."""

    def in_floats(x: Array, axes: Axes, dtype: DType) -> Expected:
        if x.dtype.kind == "f":
            return reduce(x, axes, dtype)
        with computing_with(arithmetic().storing(FLOAT32)):
            result = reduce(traced(x.astype(FLOAT64), None), axes, dtype)
        size = np.abs(result.value)
        return unspecified(result, ~(size < float(value_range(dtype)[1])))

    return in_floats


def _product(x: Array, axes: Axes, dtype: DType) -> Expected:
    value = np.asarray(row_reduced(np.multiply, x, axes))
    if x.dtype.kind != "f":
        estimate = row_reduced(np.multiply, x, axes, dtype=FLOAT64)
        return unspecified(unless_overflowed(value, estimate), overflows(estimate, dtype))
    registers = float_format(arithmetic().registers)
    # The largest and the smallest partial product that some order of the factors would reach.
    sizes = np.where(np.isfinite(x) & (x != 0), np.abs(x), 1)
    highest, lowest = (row_reduced(np.multiply, limit(sizes, 1), axes) for limit in (np.maximum, np.minimum))
    may_overflow, may_vanish = highest > registers.largest, lowest < registers.smallest_normal
    declared = arithmetic().declared.accumulate
    unit = registers.unit if declared is None else max(registers.unit, float_format(declared).unit)
    bound = np.abs(value) * (row_length(x, axes) * unit)
    result = Expected(value, bound + np.where(may_vanish, highest * registers.smallest_normal, 0))
    if not (may_overflow | may_vanish).any():
        return result
    meets_zero, meets_infinity, meets_nan = (row_reduced(np.logical_or, m, axes) for m in (x == 0, np.isinf(x), x != x))
    may_be_nan = (may_overflow | meets_infinity) & (may_vanish | meets_zero)
    result = or_where(or_where(result, may_overflow, value * np.inf), may_be_nan, np.nan)
    # There even the reference's range is too small.
    return unspecified(result, (np.isinf(highest) | (lowest == 0)) & ~meets_nan)


def factors(length: int, x: Tensor) -> Data:
    """Their product stays in range, and is never zero."""
    length = max(length, 1)
    if is_float(x.dtype):
        spread = math.exp(min(0.7, 20 / length))
        return log_uniform(1 / spread, spread, signed=True)
    low, high = value_range(x.dtype)
    if (limit := int(high ** (1 / length) * 0.999)) > 1:
        return integers(1, limit, signed=low < 0)
    return integers(1, 1, signed=low < 0)._replace(special=(2, 3), special_share=high.bit_length() / (3 * length))


def extreme(pick: np.ufunc) -> Reduce:
    def reduce(x: Array, axes: Axes, dtype: DType) -> Expected:
        low, high = (-np.inf, np.inf) if is_float(dtype) else value_range(dtype)
        start = low if pick is np.maximum else high
        value = np.asarray(row_reduced(pick, x, axes, initial=start))
        # ONNX says nothing of NaN, and a kernel's answer depends on the order of its comparisons.
        return unspecified(value, value != value)

    return reduce


def _positive_terms(case: Case, x: Tensor) -> Data:
    if is_float(x.dtype):
        return uniform(0.1, 4)
    return integers(1, max(value_range(x.dtype)[1] // max(reduced_length(case), 1), 1))


def _logits(case: Case, x: Tensor) -> Data:
    low, high = value_range(x.dtype)
    return normal(0, 3) if is_float(x.dtype) else integers(max(low, -20), min(high // 2, 20))


_PICKING = one_step._replace(rounds=False)
_TERMS = {"*": with_headroom(reduced_length)}
_SQUARED_TERMS = {"*": with_headroom(reduced_length, factors=2)}

OPERATORS = [
    reduction("ReduceSum", lambda x, axes, dtype: row_total(x, axes), sound_in_float32=True, data=_TERMS),
    reduction("ReduceMean", mean, sound_in_float32=True, data=_TERMS),
    reduction("ReduceL1", _sum_of(np.abs), data=_TERMS),
    reduction("ReduceSumSquare", _sum_of(np.square), rounded, data=_SQUARED_TERMS),
    reduction("ReduceL2", _through_floats(_l2), rounded, data=_SQUARED_TERMS),
    reduction("ReduceLogSum", _through_floats(_log_sum), rounded, data={"*": _positive_terms}),
    reduction("ReduceLogSumExp", _through_floats(_log_sum_exp), rounded, data={"*": _logits}),
    reduction("ReduceProd", _product, data={"*": lambda case, x: factors(reduced_length(case), x)}),
    reduction("ReduceMax", extreme(np.maximum), _PICKING),
    reduction("ReduceMin", extreme(np.minimum), _PICKING),
]
