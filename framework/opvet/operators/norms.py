"""Normalisations without learnt parameters."""

from typing import Any

import numpy as np

from opvet.core.case import Case, Tensor
from opvet.core.data import normal
from opvet.core.draw import Draw
from opvet.core.errors import require
from opvet.core.operator import Operator
from opvet.numerics.allowance import rounded
from opvet.numerics.approx import Approx, any_of, approx, factor, function, unspecified
from opvet.numerics.formats import Array, Shape
from opvet.numerics.precision import arithmetic
from opvet.numerics.sums import mean, total
from opvet.numerics.tiles import tiled
from opvet.operators.common import checked_axes, stated_axis
from opvet.operators.pooling import lp_norm, window_sums
from opvet.operators.windows import Axis


def _statistics_axes(case: Case) -> tuple[int, ...]:
    rank = case.input(0).ndim
    return checked_axes(case.attrs["axes"] or range(rank), rank, "attrs", "axes")


@tiled(lambda case: min(_statistics_axes(case), default=0))
def mean_variance_normalization(case: Case, x: Array) -> Approx:
    """ONNX defines this variance as E[x²] − E[x]², so here a kernel may suffer that formula's cancellation."""
    axes = _statistics_axes(case)
    centre = mean(x, axes, keepdims=True).stored()
    deviations = (x - centre).stored()
    mean_square = mean((approx(x) * x).stored(), axes, keepdims=True).stored()
    variance = (mean_square - (centre * centre).stored()).stored()
    two_pass = mean((deviations * deviations).stored(), axes, keepdims=True).stored()
    variance = any_of(two_pass, variance)
    inverse = 1 / (function(np.sqrt, variance).stored() + case.attrs.get("epsilon", 1e-9))
    return unspecified(deviations * inverse.stored(), variance.worst >= variance.value)


@tiled(stated_axis)
def lp_normalization(case: Case, x: Array) -> Approx:
    norm = lp_norm(x, case.attrs["p"], lambda powers: total(powers, (stated_axis(case),), keepdims=True))
    result, is_zero = x / norm.stored(), norm.value == 0
    return Approx(np.where(is_zero, 0, result.value), np.where(is_zero, 0, result.bound))


@tiled(lambda case: 1)
def lrn(case: Case, x: Array) -> Approx:
    size, channels, beta = case.attrs["size"], x.shape[1], case.attrs["beta"]
    across = Axis(channels, size, 1, 1, (size - 1) // 2, size // 2, channels)
    squares = Approx(np.moveaxis(x * x, 1, -1)).stored()
    sums = window_sums(squares.value, [across])
    if np.ndim(squares.bound):
        sums = sums.loosened(window_sums(squares.bound, [across]).value)
    means = (sums.moved(lambda array: np.moveaxis(array, -1, 1)).stored() * (x.dtype.type(1) / size)).stored()
    base = (means * factor(case.attrs["alpha"])).stored() + factor(case.attrs["bias"])
    # The usual kernel slides one running sum along the channels, which keeps the roundings of all before.
    history = np.cumsum(np.nan_to_num(base.value, posinf=0) ** 2, axis=1)
    base = base.loosened(4 * arithmetic().unit * np.sqrt(history)).stored()
    result = x * _stored_power(base, -beta)
    return any_of(result, x / _stored_power(base, beta)) if arithmetic().thorough else result


def _stored_power(base: Approx, exponent: float) -> Approx:
    power = function(lambda values: values**exponent, base)
    slope = np.nan_to_num(np.abs(power.value * np.log(base.value)), posinf=0)
    return power.loosened(slope * factor(exponent).bound).stored()


def _mean_variance_shape(case: Case, x: Tensor) -> Shape:
    _statistics_axes(case)
    return x.shape


def _lp_shape(case: Case, x: Tensor) -> Shape:
    stated_axis(case)
    return x.shape


def _lrn_shape(case: Case, x: Tensor) -> Shape:
    require(x.ndim > 1, "X needs a batch axis and a channel axis", "inputs", "X")
    require(case.attrs["size"] > 0, "size must be 1 or more", "attrs", "size")
    return x.shape


def _sample_mean_variance(draw: Draw) -> dict[str, Any]:
    shape = [draw.size(4, 9) for _ in range(draw.integer(1, 4))]
    return {"inputs": [shape], "attrs": {"axes": sorted(draw.subset(range(len(shape)), 1))}}


def _sample_lp(draw: Draw) -> dict[str, Any]:
    shape = draw.shape(1)
    return {"inputs": [shape], "attrs": {"axis": draw.axis(len(shape)), "p": draw.integer(1, 2)}}


def _sample_lrn(draw: Draw) -> dict[str, Any]:
    attrs = {
        "size": draw.pick((1, 3, 3, 4, 5, 5, 7)),
        "alpha": draw.pick((1e-4, 0.01, 1.0)),
        "beta": draw.pick((0.5, 0.75, 1.0, 1.3)),
        "bias": draw.pick((1.0, 2.0, 0.25)),
    }
    return {"inputs": [[draw.size(1, 3), draw.size(1, 33), draw.size(1, 9), draw.size(1, 9)]], "attrs": attrs}


OPERATORS = [
    Operator(
        "MeanVarianceNormalization",
        mean_variance_normalization,
        rounded,
        shapes=_mean_variance_shape,
        since=9,
        sample=_sample_mean_variance,
    ),
    Operator("LpNormalization", lp_normalization, rounded, shapes=_lp_shape, choices={"p": (1, 2)}, sample=_sample_lp),
    # Large enough for the sum to matter at the default alpha of 1e-4.
    Operator("LRN", lrn, rounded, shapes=_lrn_shape, data={"*": normal(0, 30)}, sample=_sample_lrn),
]
