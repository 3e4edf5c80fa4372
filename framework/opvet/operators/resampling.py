"""Where Resize samples its input, and how far from there a kernel that works in float32 may land."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from opvet.numerics.formats import FLOAT32, float_format
from opvet.numerics.precision import arithmetic
from opvet.operators.base import Array, Case, Shape, require
from opvet.operators.common import checked_axes
from opvet.operators.moves import listed

# Scales are float32, and kernels find coordinates and weights in float32 whatever the tensors' type.
UNIT = float_format(FLOAT32).unit
_COORDINATE_ROUNDINGS = 4  # the scale, its reciprocal, the product and the sum each round once
_LINEAR_ROUNDINGS, _CUBIC_ROUNDINGS = 2, 16
# The opsets that have each coordinate_transformation_mode.
TRANSFORMS = {
    **dict.fromkeys(("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"), range(11, 1000)),
    "tf_crop_and_resize": range(11, 1000),
    "half_pixel_symmetric": range(19, 1000),
    "tf_half_pixel_for_nn": range(11, 13),
}


class Stretch(NamedTuple):
    size: int
    output: int
    scale: Fraction


class Line(NamedTuple):
    """Output `o` of an axis samples the input at `(o + shift) * step + offset`."""

    stretch: Stretch
    shift: Fraction
    step: Fraction
    offset: Fraction
    reach: Fraction = Fraction(0)  # the size of rounded terms that cancel in `offset` or `step`

    @property
    def is_identity(self) -> bool:
        size, output, _ = self.stretch
        return size == output and self.shift * self.step + self.offset == 0 and (self.step == 1 or size < 2)

    def coordinates(self) -> Array:
        """Exactly whole or halfway where the true ones are."""
        work = arithmetic().work
        shift, step, offset = (work.type(part.numerator) / work.type(part.denominator) for part in self[1:4])
        places = (np.arange(self.stretch.output, dtype=work) + shift) * step + offset
        halves = np.rint(2 * places) / 2
        return np.where(np.abs(places - halves) <= self.errors() * 2.0**-26, halves, places)

    def errors(self) -> Array:
        products = (np.arange(self.stretch.output) + float(self.shift)) * abs(float(self.step))
        return _COORDINATE_ROUNDINGS * UNIT * (products + float(abs(self.offset) + self.reach))

    def as_computed(self, real: Any) -> list[Array]:
        """The coordinates by each usual way of working them out in a float type."""
        places, offset = np.arange(self.stretch.output, dtype=real) + real(self.shift), real(self.offset)
        step, scale = real(self.step), real(1 / self.step if self.step else math.inf)
        products = (places / scale, places * step, places * (1 / scale), places * np.longdouble(step))
        return [(product + offset).astype(real) for product in products]


def transform_of(case: Case) -> str:
    return case.attrs.get("coordinate_transformation_mode", "asymmetric")


def resized_axes(case: Case, rank: int) -> tuple[int, ...]:
    return checked_axes(case.attrs.get("axes", range(rank)), rank, "attrs", "axes")


def stretches(case: Case, shape: Shape, scales: Array | None, sizes: Array | None) -> list[Stretch]:
    factors, lengths = listed(case, "scales", scales), listed(case, "sizes", sizes)
    require(bool(factors) != bool(lengths), "Resize needs either scales or sizes", "inputs")
    axes, name, given = resized_axes(case, len(shape)), "scales" if factors else "sizes", factors or lengths or []
    require(len(given) == len(axes), f"{name} needs {len(axes)} values, not {len(given)}", "inputs", name)
    olds = [shape[axis] for axis in axes]
    if factors:
        require(all(0 < factor < 2**32 for factor in factors), f"scales must be above 0, not {factors}", "inputs", name)
        ratios = list(map(Fraction, factors))
        # In float32, so that 10 × 0.7 is the 7 that was meant.
        news = [
            int(np.float32(old) * np.float32(r)) if r % 1 else old * int(r) for old, r in zip(olds, ratios, strict=True)
        ]
    else:
        news = given
        is_valid = all(new >= 0 and (old or not new) for old, new in zip(olds, news, strict=True))
        require(is_valid, f"{olds} cannot be resized to {news}", "inputs", name)
        ratios = [Fraction(new, old) if old else Fraction(1) for old, new in zip(olds, news, strict=True)]
        if (policy := case.attrs.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            ratios = [min(ratios) if policy == "not_larger" else max(ratios)] * len(axes)
            news = [math.floor(old * ratios[0] + Fraction(1, 2)) for old in olds]
    by_axis = dict(zip(axes, map(Stretch, olds, news, ratios), strict=True))
    return [by_axis.get(axis, Stretch(size, size, Fraction(1))) for axis, size in enumerate(shape)]


def lines(case: Case, axes: list[Stretch], roi: Array | None) -> list[Line]:
    """For an output that is not empty."""
    regions: dict[int, Any] = {}
    if roi is not None and transform_of(case) == "tf_crop_and_resize":
        regions = dict(zip(resized_axes(case, len(axes)), roi.reshape(2, -1).T.tolist(), strict=True))
    return [
        _line(transform_of(case), each, *map(Fraction, regions.get(axis, (0, 1)))) for axis, each in enumerate(axes)
    ]


def _are_short(*numbers: Fraction) -> bool:
    """With so few binary digits that float32 arithmetic on them is exact."""
    return all(256 * number % 1 == 0 for number in numbers)


def _line(transform: str, stretch: Stretch, start: Fraction, end: Fraction) -> Line:
    (size, output, scale), zero, half = stretch, Fraction(0), Fraction(1, 2)
    if transform == "tf_crop_and_resize":
        is_exact = _are_short(start, end, (end - start) * (size - 1) / max(output - 1, 1))
        reach = zero if is_exact or not start else (abs(start) + abs(end)) * (size - 1)
        if output == 1:
            return Line(stretch, zero, zero, (start + end) * (size - 1) / 2, reach)
        return Line(stretch, zero, (end - start) * (size - 1) / (output - 1), start * (size - 1), reach)
    if output == 1 and transform in ("align_corners", "pytorch_half_pixel"):
        return Line(stretch, zero, zero, zero)
    if transform == "align_corners":
        return Line(stretch, zero, Fraction(size - 1, output - 1), zero)
    if transform in ("asymmetric", "tf_half_pixel_for_nn"):
        # Read literally, the second would shift even the batch and the channels.
        return Line(stretch, zero if transform == "asymmetric" or scale == 1 else half, 1 / scale, zero)
    if transform == "half_pixel_symmetric":
        reach = zero if output == size * scale and _are_short(scale) else Fraction(size, 2)
        return Line(stretch, half, 1 / scale, (size - output / scale) / 2 - half, reach)
    return Line(stretch, half, 1 / scale, -half)


def extremes(line: Line, *, ties_are_settled: bool = False) -> tuple[Array, Array]:
    """The lowest and highest coordinates that a sound kernel may act on, when it chooses by a threshold.

    A coordinate just beside a threshold may cross it. One that is exactly on it moves only as floating-point
    arithmetic really moves it, and not at all where an attribute says which way such a tie goes.
    """
    places, errors = line.coordinates(), line.errors()
    # Where rounded terms cancel, there are too many ways of working a coordinate out to try them all.
    is_tie = (places % 0.5 == 0) & (not line.reach)
    computed = [places] if ties_are_settled else [places, *line.as_computed(np.float32), *line.as_computed(np.float64)]
    lowest, highest = np.min(computed, 0), np.max(computed, 0)
    return np.where(is_tie, lowest, places - errors), np.where(is_tie, highest, places + errors)


def filter_weights(distances: Array, cubic_coefficient: float | None) -> Array:
    """Linear interpolation's triangle, or Keys's cubic."""
    d, a = np.abs(distances), cubic_coefficient
    if a is None:
        return np.maximum(1 - d, 0)
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, np.where(d < 2, a * (d - 1) * (d - 2) ** 2, 0))


def weight_error(a: float | None) -> float:
    """A cubic's weight is a difference of terms up to 8a, so its error is absolute."""
    return (_LINEAR_ROUNDINGS if a is None else _CUBIC_ROUNDINGS * (abs(a) + 1 / 4)) * UNIT
