"""What a kernel's outputs are compared with: the reference, or given values, with the allowance around them."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from opvet.core.case import Case
from opvet.core.operator import Operator
from opvet.numerics.allowance import exact
from opvet.numerics.approx import Approx, between, either
from opvet.numerics.formats import (
    FLOAT32,
    Array,
    DType,
    convert,
    float_format,
    is_float,
    kind_of,
    round_to,
    ulp,
    value_range,
)
from opvet.numerics.precision import Arithmetic, Precision, arithmetic, arithmetic_for, widen
from opvet.numerics.sums import finite_sizes
from opvet.numerics.tiles import TILE_ELEMENTS, Box, boxes, within

Tile = tuple[int, Box, Approx]  # the output's position, the box within it, and what may be there


class Expectation(NamedTuple):
    operator: Operator
    case: Case
    inputs: Sequence[Array | None]
    given: Sequence[Array | None] = ()  # for each output, values that replace the reference's
    given_by_kernel: bool = False  # whether those came from another kernel, with errors of its own

    def arithmetic(self, declared: Precision) -> Arithmetic:
        return arithmetic_for(self.case, declared, may_flush=self.operator.allowance is not exact)

    def tiles(self, *, needs_allowance: bool = True) -> Iterator[Tile]:
        """Call it under `computing_with`."""
        is_all_given = bool(self.given) and all(values is not None for values in self.given)
        if is_all_given and (self.operator.reference is None or not needs_allowance):
            for position, values in enumerate(self.given):
                assert values is not None
                for box in boxes(values.shape, TILE_ELEMENTS):
                    yield position, box, Approx(widen(within(values, box)))
            return
        readings = [self.operator.tiles(self.case, inputs) for inputs in self._readings(needs_allowance)]
        for (box, results), *others in zip(*readings, strict=True):
            for position, result in enumerate(results):
                for _, other_results in others:
                    result = _covering(result, other_results[position])
                dtype = self.case.outputs[position].dtype
                if (through := arithmetic().declared.tensors) is not None:
                    result = _passed_through(result, dtype, through)
                if self.given and (values := self.given[position]) is not None:
                    result = self._around(within(values, box), result)
                yield position, box, result

    def _readings(self, needs_allowance: bool) -> list[Sequence[Array | None]]:
        """The inputs, and what a sound kernel may have made of them before it began."""
        settings, readings = arithmetic(), [self.inputs]
        if not settings.thorough or not needs_allowance:
            return readings
        if settings.may_flush and any(x is not None and _subnormal(x).any() for x in self.inputs):
            readings.append(
                [x if x is None else np.where(_subnormal(x), np.zeros((), x.dtype), x) for x in self.inputs]
            )
        if (through := settings.declared.tensors) is not None:
            readings.append([x if x is None else passed_through(x, through) for x in self.inputs])
        return readings

    def _around(self, values: Array, reference: Approx) -> Approx:
        """Given values are exact for integers. For floats they were rounded once more than the reference."""
        result = Approx(widen(values))
        if self.given_by_kernel:
            result.free = reference.free
            readings = (reference.value, *reference.others)
            if reference.others:
                # Where the specification has several readings, the two kernels may have taken different ones.
                is_reading = np.any([values == convert(reading, values.dtype) for reading in readings], axis=0)
                is_reading |= values != values
                result = either(result, *(np.where(is_reading, reading, result.value) for reading in readings))
        if is_float(values.dtype) or self.given_by_kernel:
            copies = 1 + self.given_by_kernel
            rounding = ulp(result.value, values.dtype) / 2 if is_float(values.dtype) else 0
            # An allowance around an infinity says nothing about a finite value that is given in its place.
            is_finite = np.isfinite(convert(reference.value, values.dtype)) if is_float(values.dtype) else True
            result.bound = np.where(is_finite, copies * reference.bound, 0) + rounding
            result.noise = None if reference.noise is None else np.where(is_finite, copies * reference.noise, 0)
        return result


def _subnormal(x: Array) -> Array:
    if not is_float(x.dtype):
        return np.zeros((), bool)
    # By their bits, since 16-bit floats are compared one at a time.
    bits = np.dtype(f"u{x.itemsize}")
    sizes = x.view(bits) & bits.type(np.iinfo(bits).max >> 1)
    return (sizes < np.array(float_format(x.dtype).smallest_normal, x.dtype).view(bits)) & (sizes != 0)


def passed_through(x: Array, through: DType) -> Array:
    if is_float(x.dtype):
        return round_to(x, through) if through.itemsize < x.dtype.itemsize else x
    if kind_of(x.dtype) == "int" and through == FLOAT32 and x.dtype.itemsize >= 4:
        low, high = value_range(x.dtype)
        return np.clip(x.astype(through).astype(np.float64), low, min(high, np.nextafter(high + 1, 0))).astype(x.dtype)
    return x


def _covering(result: Approx, other: Approx) -> Approx:
    """`result`, widened to accept `other` too."""
    if result.value.dtype.kind == "f":
        gap = finite_sizes(other.value - result.value)
        # Its intermediates round in their own directions.
        mine, theirs = result.sides(result.bound), other.sides(finite_sizes(other.bound))
        both = between(result.value, *(np.fmax(a, b) + gap for a, b in zip(mine, theirs, strict=True)))
        result = copy(result)
        result.bound, result.lean = both.bound, both.lean
    result = either(result, other.value, *other.others)
    if other.free is not None:
        result.free = other.free if result.free is None else result.free | other.free
    return result


def _passed_through(result: Approx, dtype: DType, through: DType) -> Approx:
    if is_float(dtype) and through.itemsize < dtype.itemsize:
        value = result.value.astype(arithmetic().work)
        return either(result.loosened(ulp(np.abs(value) + result.worst, through) / 2), round_to(value, through))
    if kind_of(dtype) == "int" and through == FLOAT32:
        size = np.abs(result.value.astype(np.float64))
        return result.loosened(np.where(size > 2**24, size * 2.0**-22, 0))
    return result
