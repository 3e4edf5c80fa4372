"""Sums and dot products with their allowance. docs/verdicts.md derives every term."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from opvet.numerics.approx import Approx, Operand, approx, between, either, leaning, unless_overflowed
from opvet.numerics.drift import repetition, unevenness
from opvet.numerics.formats import FLOAT32, FLOAT64, Array, FloatFormat, float_format, round_to
from opvet.numerics.precision import TF32_UNIT, Arithmetic, arithmetic
from opvet.numerics.products import largest_magnitude, matmul

# Winograd's 4×4 transform magnifies rounding errors this much.
TRANSFORM_GAIN = 7.0
# How many points along a sum are sampled for its largest partial sum.
_CHECKPOINTS = 8


class Terms(NamedTuple):
    """What the allowance needs to know about the terms of each sum. The costly parts are lazy."""

    total: Array
    length: Any
    squares: Array
    magnitudes: Callable[[], Array]
    partial_sums: Callable[[], Iterable[Array]]
    repetition: Callable[[], Any] = lambda: 0.0
    unevenness: Callable[[float], Any] = lambda unit: 1.0
    carried: Approx | None = None  # the total, with only the errors that its terms came with


def dot(a: Operand, b: Operand, *, scale: float = 1, bias: Operand | None = None, spread: Any = None) -> Approx:
    """`scale * (a @ b) + bias`, for operands of two or more dimensions. Integers are exact modulo 2⁶⁴.

    Give `spread` where a kernel may work through a transform (FFT, Winograd): it is the sum of squared terms
    of the neighbours whose errors may leak in.
    """
    a, b = approx(a), approx(b)
    left, right = a.value, b.value
    length = left.shape[-1]
    if left.dtype.kind != "f":
        bias = None if bias is None else approx(bias).value
        exact = matmul(left, right)
        exact = exact if bias is None else exact + bias
        reach = length * largest_magnitude(left) * largest_magnitude(right)
        reach += 0 if bias is None else largest_magnitude(bias)
        start = None if bias is None else bias.astype(FLOAT64)
        return _integer_sum(exact, reach, lambda: dot(left.astype(FLOAT64), right.astype(FLOAT64), bias=start))

    settings = arithmetic()
    if not settings.tracks:
        return _bare_sums(matmul(left, right), scale, bias)
    if spread is not None and not settings.thorough:
        squares = spread
    else:
        squares = matmul(left * left, right * right, rough=True)
        squares = squares if spread is None else np.maximum(squares, spread)
    sums, errors = matmul(left, right), []
    if not a.is_exact:
        errors.append(matmul(_errors(a, a.worst), np.abs(right) + _errors(b, b.worst), rough=True))
    if not b.is_exact:
        errors.append(matmul(np.abs(left), _errors(b, b.worst), rough=True))
    terms = Terms(
        sums,
        length,
        squares,
        lambda: matmul(finite_sizes(left), finite_sizes(right), rough=True),
        lambda: _running(matmul(left[..., part], right[..., part, :], rough=True) for part in _parts(length)),
        lambda: repetition(left)[..., None] * repetition(right.swapaxes(-1, -2))[..., None, :],
        carried=Approx(sums, sum(errors)) if errors else None,
    )
    return accumulated(terms, scale, bias, gain=1.0 if spread is None else TRANSFORM_GAIN, of_products=True)


def total(x: Operand, axes: tuple[int, ...], *, keepdims: bool = False, scale: float = 1) -> Approx:
    """`scale` times the sum over `axes`, in any order. Integers are exact modulo 2⁶⁴."""
    x = approx(x)
    values = x.value

    def add_up(array: Array) -> Array:
        return np.asarray(array.sum(axes, keepdims=keepdims))

    length = math.prod(values.shape[axis] for axis in axes)
    if values.dtype.kind != "f":
        reach = length * largest_magnitude(values)
        return _integer_sum(add_up(values), reach, lambda: total(values.astype(FLOAT64), axes, keepdims=keepdims))

    if not arithmetic().tracks:
        return _bare_sums(add_up(values), scale, None)

    def partial_sums() -> Iterable[Array]:
        for axis in axes:
            leading = (slice(None),) * (axis % values.ndim)
            yield from _running(add_up(values[(*leading, part)]) for part in _parts(values.shape[axis]))

    def of_rows(measure: Callable[..., Array], *arguments: Any) -> Array:
        rows = np.moveaxis(values, axes, range(-len(axes), 0)).reshape(sums.size, length)
        return measure(rows, *arguments).reshape(sums.shape)

    sums, carried = add_up(values), None
    if x.lean is not None:
        carried = between(sums, *(add_up(_errors(x, side)) for side in x.sides(x.worst)))
    elif not x.is_exact:
        carried = Approx(sums, add_up(_errors(x, x.worst)))
    terms = Terms(
        sums,
        length,
        add_up(values * values),
        lambda: add_up(finite_sizes(values)),
        partial_sums,
        lambda: of_rows(repetition),
        lambda unit: of_rows(unevenness, unit),
        carried,
    )
    return accumulated(terms, scale)


def mean(x: Operand, axes: tuple[int, ...], *, keepdims: bool = False) -> Approx:
    """The mean of floats. The mean of nothing is NaN."""
    length = math.prod(approx(x).value.shape[axis] for axis in axes)
    return total(x, axes, keepdims=keepdims, scale=1 / length if length else math.nan)


def _bare_sums(sums: Array, scale: float, addend: Operand | None) -> Approx:
    scaled = sums if scale == 1 else sums * scale
    value = scaled if addend is None else scaled + approx(addend).value
    return Approx(value, 0.0, np.zeros(value.shape))


class _Units(NamedTuple):
    """The relative error of one rounding at each stage of a sum; 0 where there is none."""

    accumulator: FloatFormat
    adding: float
    partial_sums: float
    operands: float
    truncation: float


@cache
def _units(settings: Arithmetic, of_products: bool) -> _Units:
    declared = settings.declared
    accumulator = float_format(settings.registers if declared.accumulate is None else declared.accumulate)
    partial_sums, tensors = (
        0.0 if t is None else float_format(t).unit for t in (declared.partial_sums, declared.tensors)
    )
    operands = max(tensors, TF32_UNIT if declared.tf32 and of_products else 0.0)
    truncation = settings.unit / 4 if settings.tensor_cores and of_products else 0.0
    return _Units(accumulator, max(accumulator.unit, settings.unit), partial_sums, operands, truncation)


def accumulated(
    terms: Terms, scale: Any = 1, addend: Operand | None = None, *, gain: float = 1.0, of_products: bool = False
) -> Approx:
    """`scale * terms.total + addend`, with the error of adding the terms up in any order."""
    settings = arithmetic()
    units = _units(settings, of_products)
    is_scaled = isinstance(scale, np.ndarray) or scale != 1
    start = None if addend is None else approx(addend)
    bias = None if start is None else start.value

    reach = _largest_partial_sum(terms) if settings.thorough else terms.total
    size = reach * reach
    size += terms.squares
    if is_scaled:
        size *= scale * scale
    if bias is not None:
        # A kernel may start its accumulator from the bias.
        size += bias * bias
    size **= 0.5
    noise = size.copy() if settings.thorough else size
    noise *= gain * units.adding * (terms.length + (bias is not None)) ** 0.5 + 1.5 * units.partial_sums
    if units.operands:
        noise += 1.25 * units.operands * np.abs(scale) * np.sqrt(terms.squares)

    result = Approx(terms.total, 0.0, noise)
    if settings.thorough:
        magnitudes = terms.magnitudes()
        underflow = (
            units.accumulator.smallest_normal if units.adding < 2.0**-20 else units.accumulator.smallest_subnormal
        )
        per_term = size * units.truncation + gain * underflow * np.maximum(np.abs(scale), 1)
        result.bound = _drift(terms, reach, magnitudes, np.abs(scale), bias, units) + per_term * terms.length
    if terms.carried is not None:
        result.bound = result.bound + terms.carried.bound * np.abs(scale)
        result.lean = None if terms.carried.lean is None else terms.carried.lean * np.abs(scale)
    scaled = result = _scaled(result, scale, is_attribute=of_products) if is_scaled else result
    if start is not None:
        stored = result.stored()
        result = Approx(stored.value + bias, stored.bound + start.worst, stored.noise)
        result = leaning(result, (stored, 1), (start, 1))
    if not settings.thorough:
        return result

    if of_products and settings.storage != settings.registers and (is_scaled or bias is not None):
        # A library that rounds its product before the epilogue overflows where that product does.
        largest = np.fmax(np.abs(terms.total), np.abs(scaled.value)) + result.worst / np.fmin(np.abs(scale), 1)
        overflows = np.isinf(round_to(largest, settings.storage)) & (scale != 0)
        result = _or_where(result, overflows, np.copysign(np.inf, scaled.value))
    # Whether a sum overflows on the way, and which way, depends on its order.
    largest = units.accumulator.largest
    may_overflow = np.isfinite(terms.total) & (np.fmax(reach, np.sqrt(terms.squares)) > largest)
    may_cancel = np.isinf(terms.total) & (magnitudes > largest)
    return _or_where(_or_where(result, may_overflow, np.inf, -np.inf), may_overflow | may_cancel, np.nan)


def _drift(terms: Terms, reach: Array, magnitudes: Array, scale: Any, bias: Array | None, units: _Units) -> Array:
    """Errors that lean one way. Like terms round alike, and small ones vanish beside a large one."""
    one_sidedness = np.fmin(reach / magnitudes, 1) * (reach > 0)
    # Terms of even size lose at most 3/8 of a rounding of the total at each step.
    per_step = reach * scale * (0.4 + 0.6 * np.fmin(terms.squares / (reach * reach), 1))
    per_step *= np.fmax(one_sidedness * terms.unevenness(units.adding), terms.repetition())
    if bias is not None:
        per_step = per_step + one_sidedness * np.abs(bias)
    once = one_sidedness * units.partial_sums + units.operands * (1.5 + 2.5 * one_sidedness)
    return per_step * terms.length * units.adding + reach * scale * once


def _or_where(result: Approx, where: Array, *others: Any) -> Approx:
    return either(result, *(np.where(where, other, result.value) for other in others)) if where.any() else result


def finite_sizes(values: Array) -> Array:
    return np.where(np.isfinite(values), np.abs(values), 0)


def _scaled(sums: Approx, scale: Any, *, is_attribute: bool) -> Approx:
    """Applies `scale` to sums whose allowance is already in scaled units."""
    settings = arithmetic()
    value = sums.value * scale
    if not settings.thorough:
        return Approx(value, sums.bound, sums.noise)
    size = np.abs(scale)
    unscaled = Approx(sums.value, sums.bound / size, sums.noise / size)
    unscaled.lean = None if sums.lean is None else sums.lean / size
    stored = unscaled.stored()
    # The factor is rounded, and then the product. An attribute may go to the tensors' type; a count may not.
    holder = settings.storage if is_attribute else settings.registers
    exact_scale = np.asarray(scale, FLOAT64)
    gain = np.where(exact_scale == 0, 0, np.clip(round_to(exact_scale, holder) / exact_scale - 1, -0.5, 0.5))
    room = np.fmax(sums.bound, stored.bound * size) * (1 + np.abs(gain))
    result = Approx(value, room + np.abs(value) * (np.abs(gain) + 2 * settings.unit), sums.noise)
    if not settings.stores:
        return result
    return leaning(result, (stored, scale), (between(exact_scale, np.fmax(-gain, 0), np.fmax(gain, 0)), value))


def _largest_partial_sum(terms: Terms) -> Array:
    """|total|, unless the terms are so ordered that partial sums stray further than chance would take them."""
    reach = np.abs(terms.total)
    by_chance = 4 * np.sqrt(terms.squares)
    for partial in terms.partial_sums():
        size = np.abs(partial)
        reach = np.where(size > by_chance, np.fmax(reach, size), reach)
    return reach


def _parts(length: int) -> list[slice]:
    """Consecutive slices up to the last checkpoint. A short sum cannot stray far, so it has none."""
    step = length // _CHECKPOINTS
    return [slice(i * step, (i + 1) * step) for i in range(_CHECKPOINTS - 1)] if step > 2 else []


def _running(parts: Iterable[Array]) -> Iterable[Array]:
    so_far: Any = 0
    for part in parts:
        so_far = so_far + part
        yield so_far


def _errors(x: Approx, limit: Any) -> Array:
    # The allowance of an infinite term is NaN or infinite, and the sum's own value settles that case.
    return np.where(np.isfinite(x.value), np.fmax(limit, 0), 0)


def _integer_sum(exact: Array, reach: int, in_floats: Callable[[], Approx]) -> Approx:
    """Exact, unless it overflows or the backend has declared that its integers pass through float32."""
    result = Approx(exact) if reach < 2**63 else unless_overflowed(exact, in_floats().value)
    if reach > 2**24 and arithmetic().declared.tensors is FLOAT32:
        return result.loosened(in_floats().worst)
    return result
