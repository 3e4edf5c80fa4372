"""What a kernel's outputs are compared with: the reference, or given values, with the allowance around them."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from opvet.core.case import Case
from opvet.core.operator import Operator, Piece, Tile
from opvet.numerics import formats
from opvet.numerics.allowance import rounded
from opvet.numerics.expected import Expected, either, unspecified
from opvet.numerics.formats import FLOAT32, Array, DType, convert, finite_sizes, is_float, round_to, ulp
from opvet.numerics.precision import Arithmetic, Precision, arithmetic, arithmetic_for, computing_with, widen
from opvet.numerics.sampling import settled
from opvet.numerics.tiles import TILE_ELEMENTS, Box, boxes, within

T = TypeVar("T")
_INTEGER_ROUNDINGS = 4  # of integers that pass through float32: the operands, a step and the result


class Expectation(NamedTuple):
    operator: Operator
    case: Case
    inputs: Sequence[Array | None]
    given: Sequence[Array | None] = ()  # for each output, values that replace the reference's
    given_by_kernel: bool = False  # whether those came from another kernel, with errors of its own

    def arithmetic(self, declared: Precision) -> Arithmetic:
        return arithmetic_for(self.case, declared, may_flush=(self.operator.allowance or rounded).flushes)

    def tiles(self, *, needs_allowance: bool = True) -> Iterator[Tile]:
        """Call it under `computing_with`."""
        return (tile for piece in self.pieces(needs_allowance=needs_allowance) for tile in piece.tiles())

    def pieces(self, *, needs_allowance: bool = True) -> Iterator[Piece]:
        is_all_given = bool(self.given) and all(values is not None for values in self.given)
        if is_all_given and (self.operator.reference is None or not needs_allowance):
            for position, values in enumerate(self.given):
                assert values is not None
                for box in boxes(values.shape, TILE_ELEMENTS):
                    yield Piece({position: box}, partial(_as_given, position, box, values))
            return
        settings = arithmetic()
        flushed: Iterator[Piece | None] = itertools.repeat(None)
        narrowed = flushed
        if settings.thorough and needs_allowance:
            # What a sound kernel may have made of the inputs before it began.
            if any(x is not None and _has_flushable(x) for x in self.inputs):
                flushed = self._pieces_for(lambda x: flushed_to_zero(x) if _may_flush(x) else x)
            if (through := settings.passed_through) is not None:
                narrowed = self._pieces_for(lambda x: passed_through(x, through))
        if flushed is narrowed and settings.passed_through is None and not self.given:
            yield from self.operator.pieces(self.case, self.inputs)
            return
        for piece in self.operator.pieces(self.case, self.inputs):
            yield Piece(piece.places, partial(self._completed, piece, next(flushed), next(narrowed)))

    def _completed(self, piece: Piece, flushed: Piece | None, narrowed: Piece | None) -> list[Tile]:
        tiles, through = piece.tiles(), arithmetic().passed_through
        if_flushed, if_narrowed = (other and _untracked(other.tiles) for other in (flushed, narrowed))
        for index, (position, box, result) in enumerate(tiles):
            if if_flushed:
                result = _or_result(result, if_flushed[index][2])
            if if_narrowed:
                other = if_narrowed[index][2]
                # A formula's reruns have rounded the inputs already. A single step may round any of them.
                if result.value.dtype.kind == "f" and not result.samples:
                    result = result.loosened(finite_sizes(other.value - result.value))
                result = _or_result(result, other)
            if through is not None:
                result = _passed_through(result, self.case.outputs[position].dtype, through)
            if self.given and (values := self.given[position]) is not None:
                result = self._around(within(values, box), result)
            tiles[index] = position, box, result
        return tiles

    def _pieces_for(self, change: Callable[[Array], Array]) -> Iterator[Piece]:
        pieces = self.operator.pieces(self.case, [x if x is None else change(x) for x in self.inputs])
        while True:
            yield _untracked(partial(next, pieces))

    def _around(self, values: Array, reference: Expected) -> Expected:
        """Given values are exact for integers. For floats they were rounded once more than the reference."""
        result = Expected(widen(values))
        if reference.signed and is_float(values.dtype):
            # A written 0 says nothing of its sign, so that of a zero counts only where the reference agrees.
            result.signed = bool((np.signbit(result.value) == np.signbit(reference.value))[result.value == 0].all())
        if (accepts := reference.accepts) is not None:
            result.accepts = lambda got: accepts(got) & accepts(values)
        if self.given_by_kernel:
            result.free = reference.free
            readings = (reference.value, *reference.others)
            if reference.others:
                # Where the specification has several readings, the two kernels may have taken different ones.
                is_reading = np.any([values == convert(reading, values.dtype) for reading in readings], axis=0)
                is_reading |= values != values
                result = either(result, *(np.where(is_reading, reading, result.value) for reading in readings))
        if not is_float(values.dtype):
            return result.loosened(2 * reference.worst) if self.given_by_kernel else result
        copies, right = 1 + self.given_by_kernel, convert(reference.value, values.dtype)
        result.bound = ulp(result.value, values.dtype) / 2 * ((values != right) | (not reference.is_exact))
        # An allowance around an infinity says nothing about a finite value that is given in its place.
        counts = np.isfinite(right)
        if reference.samples is None:
            result.bound += np.where(counts, copies * reference.but(noise=None).worst, 0)
            return result.but(noise=None if reference.noise is None else np.where(counts, copies * reference.noise, 0))
        result.bound = result.bound + np.where(counts, copies * reference.bound, 0)
        # Their own rounding adds to the scatter.
        result.samples = reference.samples._replace(centre=result.value, scale=math.sqrt(copies + 0.5))
        return settled(result) if arithmetic().thorough else result


def _as_given(position: int, box: Box, values: Array) -> list[Tile]:
    return [(position, box, Expected(widen(within(values, box))))]


def _untracked(call: Callable[[], T]) -> T:
    with computing_with(arithmetic().untracked):
        return call()


def _may_flush(x: Array) -> bool:
    return is_float(x.dtype) and arithmetic().flushes(x.dtype)


def _has_flushable(x: Array) -> bool:
    return _may_flush(x) and any(_is_subnormal(within(x, box)).any() for box in boxes(x.shape, 8 * TILE_ELEMENTS))


def _is_subnormal(x: Array) -> Array:
    """By their bits, since 16-bit floats are compared one at a time. Doubling drops the sign, and zero wraps around."""
    bits = np.dtype(f"u{x.itemsize}")
    least_normal = int(np.array(formats.float_format(x.dtype).smallest_normal, x.dtype).view(bits))
    return x.view(bits) * 2 - 1 < 2 * least_normal - 1


def flushed_to_zero(x: Array) -> Array:
    result = x.copy("K")
    for part in (within(result, box) for box in boxes(x.shape, 8 * TILE_ELEMENTS)):
        part[_is_subnormal(part)] = 0
    return result


def passed_through(x: Array, through: DType) -> Array:
    if is_float(x.dtype):
        return round_to(x, through) if through.itemsize < x.dtype.itemsize else x
    if formats.kind_of(x.dtype) == "int" and through == FLOAT32 and x.dtype.itemsize >= 4:
        low, high = formats.value_range(x.dtype)
        return np.clip(x.astype(through).astype(np.float64), low, min(high, np.nextafter(high + 1, 0))).astype(x.dtype)
    return x


def _or_result(result: Expected, other: Expected) -> Expected:
    return unspecified(either(result, other.value, *other.others), other.free is not None and other.free)


def _passed_through(result: Expected, dtype: DType, through: DType) -> Expected:
    if is_float(dtype) and through.itemsize < dtype.itemsize:
        value = result.value.astype(arithmetic().work)
        return either(result.loosened(ulp(np.abs(value) + result.worst, through) / 2), round_to(value, through))
    if formats.kind_of(dtype) == "int" and through == FLOAT32:
        size = np.abs(result.value.astype(np.float64))
        return result.loosened(np.where(size > 2**24, size * _INTEGER_ROUNDINGS * 2.0**-24, 0))
    return result
