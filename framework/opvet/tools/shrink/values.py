"""Steps that make the values easy to read, so that those which matter stand out."""

from collections.abc import Iterator

import numpy as np

from opvet.core.data import Data
from opvet.core.job import Source
from opvet.numerics.formats import FLOAT64, Array, convert, is_float
from opvet.tools.shrink.specimen import Specimen

_SIGNIFICANT_BITS = (1, 4, 8)


def simplified(specimen: Specimen, position: int, usual: Source, start: int, stop: int) -> Iterator[Specimen]:
    """The case with a part of one input made simpler, simplest first. `usual` is that input's default data."""
    values = specimen.arrays[position]
    part = values.ravel()[start:stop]
    before = _roughness(part)
    for simple in _simple_forms(part, usual):
        if (is_simpler := _roughness(simple) < before).any():
            changed = values.flatten()
            changed[start:stop] = np.where(is_simpler, simple, part)
            yield specimen.with_arrays({position: changed.reshape(values.shape)})


def _simple_forms(part: Array, usual: Source) -> Iterator[Array]:
    if not isinstance(usual, Data) or usual.distribution == "constant":
        return  # the operator lays these out itself, as it does indices that must not repeat
    # Zeros go only where the default data has them, so never into a divisor or a scale.
    has_zeros = _may_hold_zero(usual)
    if has_zeros:
        yield np.zeros_like(part)
    # Integers that start above 1 do so for a reason, such as to keep a difference from wrapping.
    least = max(int(usual.parameters[0]), 1) if usual.distribution == "integers" and not is_float(part.dtype) else 1
    yield np.full_like(part, least)
    if is_float(part.dtype):
        wide = part.astype(FLOAT64)
        forms = [_rounded(wide, bits) for bits in _SIGNIFICANT_BITS]
        forms.insert(1, np.rint(wide) + 0.0)
    else:
        wide = part.astype(np.uint64 if part.dtype == np.uint64 else np.int64)
        forms = [np.sign(wide) * np.abs(wide // 2**bits) for bits in (32, 16, 8, 4, 1)]
        forms = [np.where(np.abs(form) >= least, form, wide) for form in forms]
    for form in forms:
        yield np.where(has_zeros | (form != 0), convert(form, part.dtype), part)


def _may_hold_zero(usual: Data) -> bool:
    if usual.distribution == "normal" or usual.sparse:
        return True
    ends = [value * usual.scale + usual.offset for value in usual.parameters]
    return 0 in ends if usual.distribution == "choice" else min(ends, default=0) <= 0 <= max(ends, default=0)


def _roughness(values: Array) -> Array:
    """For each value, how much there is to read: 0 for 0, 1 for 1, and more with each digit."""
    wide = values.astype(FLOAT64)
    if is_float(values.dtype):
        digits = sum((_rounded(wide, bits) != wide).astype(int) for bits in _SIGNIFICANT_BITS)
        level = np.where(np.isfinite(wide), 2 + 2 * digits + (np.rint(wide) != wide), 10)
    else:
        level = 2 + np.frexp(wide)[1]
    return np.where(wide == 1, 1, np.where((wide == 0) & ~np.signbit(wide), 0, level))


def _rounded(wide: Array, bits: int) -> Array:
    fraction, exponent = np.frexp(wide)
    with np.errstate(over="ignore"):
        return np.ldexp(np.rint(np.ldexp(fraction, bits)), exponent - bits)
