"""The judge's allowance as plain arrays, for a script that has no judge."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opvet.core.tolerance import Tolerance
from opvet.judge.expectation import Expectation
from opvet.judge.tally import Tally
from opvet.numerics.expected import PEAK_NOISE, Expected
from opvet.numerics.formats import FLOAT64, Array, DType, convert, is_float, value_range
from opvet.numerics.precision import Precision, computing_with
from opvet.numerics.tiles import Box, joined
from opvet.tools.repro.spread import Spread, spread_of


class Accepted(NamedTuple):
    """An element is right if it lies within any of `ranges`, or is NaN where a range starts with NaN."""

    expected: Array
    ranges: list[tuple[Array, Array]]
    # The limits on many small errors together. An element's error is what exceeds `slack`, in units of `noise`.
    exact: Array
    slack: Array
    noise: Array
    rms: float
    bias: float
    spread: Spread | None = None  # takes their place for a formula


def accepted(
    expectation: Expectation, tolerances: list[Tolerance], declared: Precision, *, with_spread: bool
) -> list[Accepted]:
    tiles: list[list[tuple[Box, Expected]]] = [[] for _ in tolerances]
    with computing_with(expectation.arithmetic(declared)):
        for position, box, want in expectation.tiles(needs_allowance=any(each.kind == "auto" for each in tolerances)):
            tiles[position].append((box, want))
        return [
            _accepted(joined(parts, tensor.shape), tolerance, tensor.dtype)._replace(
                spread=spread_of(parts, tensor) if with_spread and tolerance.kind == "auto" else None
            )
            for parts, tolerance, tensor in zip(tiles, tolerances, expectation.case.outputs, strict=True)
        ]


def _accepted(want: Expected, tolerance: Tolerance, dtype: DType) -> Accepted:
    expected = convert(want.value, dtype)

    def is_right(values: Array) -> Array:
        return np.asarray(Tally(tolerance, dtype).add(values, want).share <= 1)

    # The judge itself is asked where each range ends, so that the two cannot disagree.
    seeds = [expected, *(convert(other, dtype) for other in want.others)]
    if is_float(dtype):
        seeds += [convert(np.full(expected.shape, special), dtype) for special in (0, np.inf, -np.inf, np.nan)]
    ranges: list[tuple[Array, Array]] = []
    for seed in seeds:
        is_new = is_right(seed)
        for low, high in ranges:
            is_new &= ~(((low <= seed) & (seed <= high)) | ((seed != seed) & (low != low)))
        if is_new.any() or not ranges:
            start = np.where(is_new, seed, expected)
            ranges.append((_end(start, is_right, upwards=False), _end(start, is_right, upwards=True)))

    tally = Tally(tolerance, dtype)
    allowed = np.broadcast_to(tally.add(expected, want).allowed, expected.shape)
    noise = np.zeros(expected.shape) if want.noise is None or tolerance.kind != "auto" else want.noise
    noise = np.where(False if want.free is None else want.free, 0, noise)
    exact = want.value.astype(FLOAT64)
    # float64 cannot hold a float64 case's reference, and what is lost must not count as an error.
    slack = np.asarray(allowed - PEAK_NOISE * noise + np.abs(exact - want.value), FLOAT64)
    return Accepted(expected, ranges, exact, slack, noise, *tally.primitive.limits)


def _end(start: Array, is_right: Callable[[Array], Array], *, upwards: bool) -> Array:
    """The last right value in one direction, by a search over the type's values in their order."""
    dtype, one = start.dtype, np.uint64(1)
    near = _rank(start)
    is_fixed = ~np.isfinite(start) if is_float(dtype) else np.zeros(start.shape, bool)
    far = np.where(is_fixed, near, _rank(convert(np.array(value_range(dtype)[upwards]), dtype)))
    # Steps double before they halve, so that a range is not joined to another one further out.
    step = 1
    while (near != far).any():
        gap = far - near if upwards else near - far
        stride = np.minimum(np.uint64(step), gap - (gap >> one))
        probe = near + stride if upwards else near - stride
        is_inside = is_right(_from_rank(probe, dtype)) | (gap == 0)
        near, far = np.where(is_inside, probe, near), np.where(is_inside, far, probe - one if upwards else probe + one)
        step = min(2 * step, 1 << 63)
    return np.where(is_fixed, start, _from_rank(near, dtype))


def _rank(values: Array) -> Array:
    """Unsigned integers that sort as the values do."""
    if not is_float(values.dtype):
        offset = np.uint64(-value_range(values.dtype)[0])
        return (values if values.dtype == np.uint64 else values.astype(np.int64)).astype(np.uint64) + offset
    sign = np.uint64(1 << (8 * values.itemsize - 1))
    bits = np.asarray(values).view(f"u{values.itemsize}").astype(np.uint64)
    return np.where(bits >= sign, sign - (bits - sign), sign + bits)


def _from_rank(ranks: Array, dtype: DType) -> Array:
    if not is_float(dtype):
        return convert(np.asarray(ranks - np.uint64(-value_range(dtype)[0])).astype(np.int64), dtype)
    sign = np.uint64(1 << (8 * dtype.itemsize - 1))
    return np.where(ranks >= sign, ranks - sign, sign + (sign - ranks)).astype(f"u{dtype.itemsize}").view(dtype)
