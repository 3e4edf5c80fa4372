"""The error of one sum or dot product, in any order. docs/verdicts.md derives every term."""

import math
from collections.abc import Callable, Iterable
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from opvet.numerics.drift import repetition, unevenness
from opvet.numerics.expected import Expected, Span, or_where, stored_span, unless_overflowed
from opvet.numerics.formats import (
    FLOAT32,
    FLOAT64,
    Array,
    DType,
    FloatFormat,
    as_array,
    finite_sizes,
    float_format,
    round_to,
)
from opvet.numerics.precision import FULL_PRECISION, Arithmetic, arithmetic
from opvet.numerics.products import largest_magnitude, matmul

# Winograd's 4×4 transform magnifies the errors of its sums this much, and those of its stored tiles this much.
TRANSFORM_GAIN = 7.0
STORED_TRANSFORM_GAIN = 12.0
# The transform has sums of its own, over a tile and its channels, so it errs as a sum of at least this length.
TRANSFORM_TERMS = 60
# How far beyond its own window an output shares a tile with inputs, in the largest usual transform.
TILE_REACH = 5
# The noise of rounding a product's operands, one of them, and its partial sums, in roundings of that type.
OPERAND_NOISE = 1.25
FOLDING_NOISE = 0.85
PARTIAL_SUM_NOISE = 1.5
# Tensor cores truncate once in every few terms, which loses this share of a rounding for each.
TRUNCATION = 0.25
# Truncating both operands shrinks a product by so many roundings on average, and by so many more at most.
MEAN_SHRINK, ONE_SIDED_SHRINK = 1.5, 2.5
WELFORD_NOISE = 2  # in roundings of the mean, times the deviation
# Terms of even size lose at most 3/8 of a rounding of the total at each step.
EVEN_DRIFT = 0.4
# Partial sums within this multiple of the terms' norm are what chance gives.
BY_CHANCE = 4
# How many points along a sum are sampled for its largest partial sum.
_CHECKPOINTS = 8
_SKIMMED_TERMS = 512


class Terms(NamedTuple):
    """What the allowance needs to know about the terms of each sum. The costly parts are lazy."""

    total: Array
    length: Any
    squares: Array
    magnitudes: Callable[[], Array]
    partial_sums: Callable[[], Iterable[Array]]
    repetition: Callable[[], Any] = lambda: 0.0
    unevenness: Callable[[float], Any] = lambda unit: 1.0
    density: Any = 1.0  # at most this share of the terms is not zero. Adding a zero is exact


class Epilogue(NamedTuple):
    """`scale * sum + bias_scale * bias`."""

    scale: Any = 1
    bias: Array | None = None
    bias_scale: float = 1

    def applied(self, sums: Array) -> Array:
        scaled = sums * self.scale if self.is_scaled else sums
        return scaled if self.bias is None else scaled + self.addend

    @property
    def is_scaled(self) -> bool:
        return isinstance(self.scale, np.ndarray) or self.scale != 1

    @property
    def addend(self) -> Any:
        return self.bias if self.bias_scale == 1 else self.bias * self.bias_scale  # type: ignore[operator]


_PLAIN = Epilogue()


def dot(left: Array, right: Array, then: Epilogue = _PLAIN, *, spread: Any = None) -> Expected:
    """`left @ right`, for operands of two or more dimensions. Integers are exact modulo 2⁶⁴.

    Give `spread` where a kernel may work through Winograd's transform: it is the sum of squared terms of the
    neighbours whose errors may leak in.
    """
    length = left.shape[-1]
    sums = matmul(left, right)
    if left.dtype.kind != "f":
        reach = length * largest_magnitude(left) * largest_magnitude(right)
        reach += 0 if then.bias is None else largest_magnitude(then.bias)
        start = Epilogue(bias=None if then.bias is None else then.bias.astype(FLOAT64))
        return integer_sum(then.applied(sums), reach, lambda: dot(left.astype(FLOAT64), right.astype(FLOAT64), start))

    settings = arithmetic()
    if not settings.tracks or (then is _PLAIN and spread is None and _is_exact(length, left, right)):
        return Expected(then.applied(sums))
    if spread is not None and not settings.thorough:
        squares = spread
    else:
        # Some of the terms give less noise than all, and enough of it for a kernel that adds up in blocks.
        count = max(length // 8, _SKIMMED_TERMS) if settings.skims and settings.work == FLOAT32 else length
        squares = matmul(np.square(left[..., :count]), np.square(right[..., :count, :]), rough=True)
        squares = squares if spread is None else np.maximum(squares, spread)
    terms = Terms(
        sums,
        length,
        squares,
        lambda: matmul(finite_sizes(left), finite_sizes(right), rough=True),
        lambda: _running(matmul(left[..., part], right[..., part, :], rough=True) for part in _parts(length)),
        lambda: repetition(left)[..., None] * repetition(right.swapaxes(-1, -2))[..., None, :],
    )
    if settings.thorough and spread is None:
        # Never under a quarter, since a quick pass counts every term and clears half of the noise.
        nonzero = (left != 0).astype(left.dtype).sum(-1, keepdims=True)
        terms = terms._replace(density=(nonzero / max(length, 1)).clip(0.25, 1))
    return accumulated(terms, then, of_products=True, is_transformed=spread is not None)


def transform_noise(squares: Array, length: int) -> Array:
    """Of a sum with these squared terms that goes through a transform."""
    return np.sqrt(squares * length) * (TRANSFORM_GAIN * arithmetic().unit)


def total(
    values: Array, axes: tuple[int, ...], *, keepdims: bool = False, scale: float = 1, is_alone: bool = True
) -> Expected:
    """`scale` times the sum over `axes`. Integers are exact modulo 2⁶⁴.

    So are small whole numbers, if the sum `is_alone`. Within a formula a kernel may scale them first, as for a mean.
    """

    def add_up(array: Array) -> Array:
        return as_array(array.sum(axes, keepdims=keepdims))

    sums, length = add_up(values), math.prod(values.shape[axis] for axis in axes)
    if values.dtype.kind != "f":
        reach = length * largest_magnitude(values)
        return integer_sum(sums, reach, lambda: total(values.astype(FLOAT64), axes, keepdims=keepdims))
    if not arithmetic().tracks or (is_alone and scale == 1 and _is_exact(length, values)):
        return Expected(Epilogue(scale).applied(sums))

    def partial_sums() -> Iterable[Array]:
        for axis in axes:
            leading = (slice(None),) * (axis % values.ndim)
            yield from _running(add_up(values[(*leading, part)]) for part in _parts(values.shape[axis]))

    def of_rows(measure: Callable[..., Array], *arguments: Any) -> Array:
        rows = np.moveaxis(values, axes, tuple(range(-len(axes), 0))).reshape(sums.size, length)
        return measure(rows, *arguments).reshape(sums.shape)

    terms = Terms(
        sums,
        length,
        add_up(values * values),
        lambda: add_up(finite_sizes(values)),
        partial_sums,
        lambda: of_rows(repetition),
        lambda unit: of_rows(unevenness, unit),
    )
    return accumulated(terms, Epilogue(scale))


class Scan:
    """Accumulates along an axis. Each call goes on from where the last of that name ended."""

    def __init__(self, axis: int = -1) -> None:
        self._axis = axis
        self._ends: dict[str, Array] = {}

    def __call__(self, name: str, values: Array, combine: np.ufunc = np.add) -> Array:
        result = combine.accumulate(values, self._axis)
        if name in self._ends:
            combine(self._ends[name], result, out=result)
        self._ends[name] = result.swapaxes(self._axis, -1)[..., -1:].swapaxes(self._axis, -1)
        return result


def running_sums(x: Array, axis: int, scan: Scan | None = None) -> Expected:
    """With a `scan`, `x` is the next stretch of a longer axis."""
    scan = scan or Scan(axis)
    sums = scan("sums", x)
    if not arithmetic().tracks:
        return Expected(sums)
    terms = Terms(sums, scan("lengths", np.ones_like(x)), scan("squares", x * x), lambda: scan("sizes", abs(x)), tuple)
    if arithmetic().thorough:
        terms = terms._replace(partial_sums=lambda: [scan("largest", finite_sizes(sums), np.maximum)])
    # Neighbours share most of their terms and so their errors, which therefore do not average out as noise does.
    return Expected(sums, accumulated(terms).worst)


def multilinear(
    compute: Callable[..., Array],
    *operands: Array,
    length: int | None = None,
    then: Epilogue = _PLAIN,
    spread: Callable[[Array], tuple[Array, Array | None]] | None = None,
) -> Expected:
    """Any sums of products of the operands' values, such as an einsum or a convolution.

    Give `spread` where a kernel may work through a transform. From each sum's squared terms, it gives those whose
    errors may reach it in Winograd's method, and in an FFT.
    """
    sums = as_array(compute(*operands))
    if not arithmetic().tracks:
        return Expected(then.applied(sums))
    squares, overall = as_array(compute(*(x * x for x in operands))), None
    if spread is not None:
        squares, overall = spread(squares)
    terms = Terms(
        sums,
        compute(*map(np.ones_like, operands)) if length is None else length,
        squares,
        lambda: compute(*map(finite_sizes, operands)),
        tuple,
    )
    result = accumulated(terms, then, of_products=len(operands) > 1, is_transformed=spread is not None)
    return result if overall is None else result.but(leak=transform_noise(overall, terms.length))


def as_welford(mean: Array, variance: Array) -> Expected:
    """A variance whose running mean was off by a different few roundings at each element."""
    return Expected(variance, 0.0, WELFORD_NOISE * arithmetic().unit * finite_sizes(mean * np.sqrt(variance)))


def _is_exact(length: int, *factors: Array) -> bool:
    """Whether the terms are whole numbers, and so small that every order of adding them gives the same sum."""
    if arithmetic().declared != FULL_PRECISION or arithmetic().folds or not all(x.size for x in factors):
        return False
    if any(float(x[(0,) * x.ndim]) % 1 for x in factors) or not all((x == np.rint(x)).all() for x in factors):
        return False
    return length * math.prod(float(np.abs(x).max()) for x in factors) <= 1 / arithmetic().unit


class _Units(NamedTuple):
    """The relative error of one rounding at each stage of a sum; 0 where there is none."""

    accumulator: FloatFormat
    adding: float
    partial_sums: float
    operands: float
    truncation: float
    transforms: float


@cache
def _units(settings: Arithmetic, of_products: bool) -> _Units:
    declared = settings.declared
    accumulator = float_format(settings.registers if declared.accumulate is None else declared.accumulate)
    partial_sums, operands, transforms = (
        0.0 if dtype is None else float_format(dtype).unit
        for dtype in (declared.partial_sums, settings.passed_through, declared.transforms)
    )
    adder = settings.unit
    if of_products:
        operands = max(operands, 2.0 ** -(declared.operand_bits or math.inf))
        adder = max(adder, 2.0 ** -(declared.accumulator_bits or math.inf))
    truncation = adder * TRUNCATION if settings.tensor_cores and of_products else 0.0
    return _Units(accumulator, max(accumulator.unit, adder), partial_sums, operands, truncation, transforms)


def accumulated(
    terms: Terms, then: Epilogue = _PLAIN, *, of_products: bool = False, is_transformed: bool = False
) -> Expected:
    """The sums after their epilogue, with the error of adding the terms up in any order."""
    settings = arithmetic()
    units, scale, bias = _units(settings, of_products), np.abs(then.scale), then.addend

    reach = _largest_partial_sum(terms) if settings.thorough else terms.total
    size = reach * reach
    size += terms.squares
    if then.is_scaled:
        size *= scale * scale
    if bias is not None:
        # A kernel may start its accumulator from the bias.
        size += bias * bias
    size **= 0.5
    noise = size.copy() if settings.thorough else size
    gain = TRANSFORM_GAIN if is_transformed else 1.0
    additions = terms.length * terms.density + (bias is not None)
    adding, in_tiles = units.adding * additions**0.5, 0.0
    if is_transformed:
        adding = max(adding, gain * settings.unit * max(additions, TRANSFORM_TERMS) ** 0.5)
        in_tiles = STORED_TRANSFORM_GAIN * units.transforms * max(TRANSFORM_TERMS / max(terms.length, 1), 1) ** 0.5
    noise *= adding + PARTIAL_SUM_NOISE * units.partial_sums
    folded = FOLDING_NOISE * float_format(settings.operands).unit * settings.folds
    if rounded := folded + OPERAND_NOISE * units.operands + in_tiles:
        noise += rounded * scale * np.sqrt(terms.squares)
    result = Expected(then.applied(terms.total), 0.0, noise)
    if not settings.thorough:
        return result

    magnitudes, form = terms.magnitudes(), units.accumulator
    underflow = form.smallest_normal if form.smallest_normal < 1e-9 else form.smallest_subnormal
    flushed = gain * underflow * terms.length
    flushed = (flushed if is_transformed else np.minimum(flushed, magnitudes)) * np.maximum(scale, 1)
    result.bound = (
        _drift(terms, reach, magnitudes, scale, bias, units) + size * units.truncation * terms.length + flushed
    )
    if settings.stores and (then.is_scaled or bias is not None):
        result = _with_epilogue(result, terms.total, then, of_products)
    # Whether a sum overflows on the way, and which way, depends on its order.
    may_overflow = np.isfinite(terms.total) & (np.fmax(reach, np.sqrt(terms.squares)) > form.largest)
    may_cancel = np.isinf(terms.total) & (magnitudes > form.largest)
    return or_where(or_where(result, may_overflow, np.inf, -np.inf), may_overflow | may_cancel, np.nan)


def _drift(terms: Terms, reach: Array, magnitudes: Array, scale: Any, bias: Array | None, units: _Units) -> Array:
    """Errors that lean one way. Like terms round alike, and small ones vanish beside a large one."""
    one_sidedness = np.fmin(reach / magnitudes, 1) * (reach > 0)
    per_step = reach * scale * (EVEN_DRIFT + (1 - EVEN_DRIFT) * np.fmin(terms.squares / (reach * reach), 1))
    per_step *= np.fmax(one_sidedness * terms.density * terms.unevenness(units.adding), terms.repetition())
    if bias is not None:
        per_step = per_step + one_sidedness * np.abs(bias)
    once = one_sidedness * units.partial_sums + units.operands * (MEAN_SHRINK + ONE_SIDED_SHRINK * one_sidedness)
    return per_step * terms.length * units.adding + reach * scale * once


def _with_epilogue(result: Expected, sums: Array, then: Epilogue, of_products: bool) -> Expected:
    """A library may round the sums to 16 bits, and then each step of the epilogue."""
    settings, scaled = arithmetic(), sums * then.scale
    span = stored_span((sums, sums), finite_sizes(result.room / then.scale))
    if then.is_scaled:
        # An attribute may be rounded to the tensors' type; a count may not.
        span = _times(span, then.scale, settings.storage if of_products else settings.registers)
    if then.bias is not None:
        low, high = stored_span(span, result.room) if then.is_scaled else span
        least, most = stored_span(_times((then.bias, then.bias), then.bias_scale, settings.storage), result.room)
        span = low + least, high + most
    result.span = -finite_sizes(np.fmin(span[0] - result.value, 0)), finite_sizes(np.fmax(span[1] - result.value, 0))
    # It then overflows where the product does.
    largest = np.fmax(np.abs(sums), np.abs(scaled)) + result.worst / np.fmin(np.abs(then.scale), 1)
    overflows = of_products & np.isinf(round_to(largest, settings.storage)) & (then.scale != 0)
    return or_where(result, overflows, np.copysign(np.inf, scaled))


def _times(span: Span, factor: Any, holder: DType) -> Span:
    exact = np.asarray(factor, FLOAT64)
    held = np.sign(exact) * np.clip(np.abs(round_to(exact, holder)), np.abs(exact) / 2, np.abs(exact) * 1.5)
    ends = [end * each for end in span for each in (exact, held)]
    return reduce(np.fmin, ends), reduce(np.fmax, ends)


def _largest_partial_sum(terms: Terms) -> Array:
    """|total|, unless the terms are so ordered that partial sums stray further than chance would take them."""
    reach = np.abs(terms.total)
    by_chance = BY_CHANCE * np.sqrt(terms.squares)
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


def integer_sum(exact: Array, reach: int, in_floats: Callable[[], Expected]) -> Expected:
    """Exact, unless it overflows or the backend has declared that its integers pass through float32."""
    result = Expected(exact) if reach < 2**63 else unless_overflowed(exact, in_floats().value)
    if reach > 2**24 and arithmetic().declared.tensors == FLOAT32:
        return result.loosened(in_floats().worst)
    return result
