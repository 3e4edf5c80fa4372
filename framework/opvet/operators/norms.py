"""Normalisations without learnt parameters."""

import math

import numpy as np

from opvet.core.data import normal
from opvet.numerics.expected import PEAK_NOISE, unspecified
from opvet.numerics.formats import finite_sizes
from opvet.numerics.precision import arithmetic
from opvet.numerics.tiles import tiled
from opvet.numerics.traced import any_form, plain, primitive
from opvet.operators.base import Array, Case, Draw, Expected, Operator, Shape, Tensor, Test, require
from opvet.operators.common import checked_axes, same_shape_after, stated_axis, storage_unit
from opvet.operators.normalization import mean_of
from opvet.operators.pooling import lp_norm, window_sums
from opvet.operators.windows import Axis

# The usual LRN slides one running sum along the channels, which keeps the roundings of all before.
_SLIDING_ROUNDINGS = 4


def _statistics_axes(case: Case) -> tuple[int, ...]:
    rank = case.input(0).ndim
    return checked_axes(case.attrs["axes"] or range(rank), rank, "attrs", "axes")


@tiled(lambda case: min(_statistics_axes(case), default=0))
def mean_variance_normalization(case: Case, x: Array) -> Expected:
    """ONNX defines this variance as E[x²] − E[x]², so here a kernel may suffer that formula's cancellation."""
    axes = _statistics_axes(case)
    centre, mean_square = mean_of(x, axes), mean_of(np.square(x), axes)
    deviations = x - centre
    variance = any_form(lambda: mean_of(np.square(deviations), axes), lambda: mean_square - np.square(centre))
    # It may then lose the variance altogether.
    lost = PEAK_NOISE * (storage_unit() + arithmetic().unit * math.sqrt(x.size / max(centre.size, 1)))
    result = deviations / (np.sqrt(variance) + case.attrs.get("epsilon", 1e-9))
    return unspecified(result, plain(variance) <= lost * plain(mean_square))


@tiled(stated_axis)
def lp_normalization(case: Case, x: Array) -> Array:
    norm = lp_norm(x, case.attrs["p"], lambda powers: powers.sum(stated_axis(case), keepdims=True))
    return np.where(norm == 0, 0, x / norm)


@tiled(lambda case: 1)
def lrn(case: Case, x: Array) -> Array:
    size, channels = case.attrs["size"], x.shape[1]
    across = Axis(channels, size, 1, 1, (size - 1) // 2, size // 2, channels)

    def sliding_sums(squares: Array) -> Expected:
        sums = window_sums(squares, [across])
        return sums.loosened(
            _SLIDING_ROUNDINGS * arithmetic().unit * np.sqrt((finite_sizes(sums.value) ** 2).cumsum(-1))
        )

    sums = np.moveaxis(primitive(sliding_sums, np.moveaxis(np.square(x), 1, -1)), -1, 1)
    return x / (sums / size * case.attrs["alpha"] + case.attrs["bias"]) ** case.attrs["beta"]


def _lrn_shape(case: Case, x: Tensor) -> Shape:
    require(x.ndim > 1, "X needs a batch axis and a channel axis", "inputs", "X")
    require(case.attrs["size"] > 0, "size must be 1 or more", "attrs", "size")
    return x.shape


def _sample_mean_variance(draw: Draw) -> Test:
    shape = [draw.size(4, 9) for _ in range(draw.integer(1, 4))]
    return {"inputs": [shape], "attrs": {"axes": sorted(draw.subset(range(len(shape)), 1))}}


def _sample_lp(draw: Draw) -> Test:
    shape = draw.shape(1)
    return {"inputs": [shape], "attrs": {"axis": draw.axis(len(shape)), "p": draw.integer(1, 2)}}


def _sample_lrn(draw: Draw) -> Test:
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
        shapes=same_shape_after(_statistics_axes),
        sample=_sample_mean_variance,
    ),
    Operator(
        "LpNormalization",
        lp_normalization,
        shapes=same_shape_after(stated_axis),
        choices={"p": (1, 2)},
        sample=_sample_lp,
    ),
    # Large enough for the sum to matter at the default alpha of 1e-4.
    Operator("LRN", lrn, shapes=_lrn_shape, data={"*": normal(0, 30)}, sample=_sample_lrn),
]
