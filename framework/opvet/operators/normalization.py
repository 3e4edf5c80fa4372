"""Normalisations."""

import math
from contextlib import AbstractContextManager
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from opvet.core.data import log_uniform, normal, uniform
from opvet.core.signature import DTYPE_OF_ONNX_TYPE, ONNX_TYPES
from opvet.numerics.expected import PEAK_NOISE, STEADY_SIZE, unspecified
from opvet.numerics.formats import FLOAT32, FLOAT64, coarsest, finite_sizes, float_format
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.rows import along_rows, row_length, row_sum, row_tiles
from opvet.numerics.sums import as_welford
from opvet.numerics.tiles import TILE_ELEMENTS, boxes, elementwise, tiled
from opvet.numerics.traced import any_form, in_own_type, jittered, plain, primitive, traced
from opvet.operators import common
from opvet.operators.base import Array, Case, Draw, DType, Expected, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import checked_axes, same_shape_after, stated_axis, storage_unit, stored_in
from opvet.operators.pooling import lp_norm, window_sums
from opvet.operators.windows import Axis

# The usual LRN slides one running sum along the channels, which keeps the roundings of all before.
_SLIDING_ROUNDINGS = 4


class Standardised(NamedTuple):
    values: Array
    mean: Array
    inverse_deviation: Array
    variance: Array
    overflows: Array
    length: int

    def affine(self, scale: Array, bias: Array | None) -> Expected:
        inverse = plain(self.inverse_deviation)
        share, offset = plain(self.variance) * inverse * inverse, plain(self.mean) * inverse
        return unspecified(_scaled(in_own_type(self.values), self.length, share, scale, bias, offset), self.overflows)

    @property
    def lacks_statistics(self) -> Array:
        """An empty row has none, and Welford's updates turn an infinite mean into NaN."""
        return self.overflows | np.isinf(self.mean) | (self.values.size == 0)


def mean_of(x: Array, axes: tuple[int, ...]) -> Array:
    return row_sum(x, axes) / row_length(x, axes)


def inverse_root(x: Array) -> Array:
    return 1 / np.sqrt(x)


def _overflows(mean_square: Array, length: int) -> Array:
    """The rows of finite values whose squares are too much even for the registers. Any kernel may lose those."""
    return np.isfinite(mean_square) & (mean_square * length > float_format(arithmetic().registers).largest)


def standardised(x: Array, axes: tuple[int, ...], epsilon: float) -> Standardised:
    """(x − mean) / √(variance + epsilon)."""
    centre = mean_of(x, axes)
    # Kernels may fold the mean into x·gain + offset, which rounds at the size of x.
    deviations = jittered(x, arithmetic().registers) - centre
    variance = primitive(partial(as_welford, plain(centre)), mean_of(np.square(deviations), axes))
    inverse = inverse_root(variance + epsilon)
    length = row_length(x, axes)
    overflows = _overflows(plain(variance) + plain(centre) ** 2, length)
    return Standardised(deviations * inverse, centre, inverse, variance, overflows, length)


def stash_type(case: Case) -> DType:
    """The type of the statistics, even of a float64 input."""
    return DTYPE_OF_ONNX_TYPE.get(case.attrs.get("stash_type", 0), FLOAT64)


def _stashed(case: Case) -> AbstractContextManager[None]:
    """Without a `stash_type`, a kernel may hold the statistics in the tensors' type, as PyTorch does."""
    return stored_in(stash_type(case) if "stash_type" in case.attrs else arithmetic().storage)


def _cast_to_stash(case: Case, x: Array) -> Array:
    """ONNX's function bodies begin with this cast, which rounds a float64 input."""
    return traced(x, FLOAT32) if (case.input(0).dtype, stash_type(case)) == (FLOAT64, FLOAT32) else x


def _scaled(values: Array, length: int, share: Array, scale: Array, bias: Any = None, offset: Any = None) -> Expected:
    """`length` is that of the sums behind the values, and `offset` the mean that they lost, in deviations.

    `share` is the variance's part of what was under the root. A large epsilon hides the errors of the sums.
    """
    scaled = values * scale
    y, added = (scaled, 0) if bias is None else (scaled + bias, plain(bias))

    def quick_noise() -> tuple[Array, Array]:
        noise, of_sums = np.abs(plain(scaled)), share * (math.sqrt(length) / 2)
        noise *= of_sums + 4
        if offset is not None:
            noise += np.sqrt(share) * np.abs(plain(scale)) + abs(added)
        # Of the other roundings, the root's is common to the row too.
        return noise, of_sums + 1.5

    def is_steady() -> Any:
        """Where neither the mean nor the bias cancels much of the value."""
        is_far_out = offset is None or np.abs(plain(values)) > 1 + 4 * np.abs(offset)
        return length < STEADY_SIZE and is_far_out & (np.abs(plain(y)) > abs(added))

    return Expected(y).but(quick_noise=quick_noise, is_steady=is_steady)


def _trailing_axes(case: Case) -> tuple[int, ...]:
    return tuple(range(stated_axis(case), case.input(0).ndim))


@along_rows(_trailing_axes)
def layer_normalization(case: Case, x: Array, scale: Array, bias: Array | None = None) -> tuple[Expected, ...]:
    with _stashed(case):
        rows = standardised(_cast_to_stash(case, x), _trailing_axes(case), case.attrs["epsilon"])
    statistics = (rows.mean, rows.inverse_deviation) if case.outputs[1:] else ()
    return rows.affine(scale, bias), *(unspecified(each, rows.lacks_statistics) for each in statistics)


@along_rows(_trailing_axes)
def rms_normalization(case: Case, x: Array, scale: Array) -> Expected:
    with _stashed(case):
        x = _cast_to_stash(case, x)
        mean_square = mean_of(np.square(x), _trailing_axes(case))
        values = x * (inverse := inverse_root(mean_square + case.attrs["epsilon"]))
        overflows = _overflows(plain(mean_square), length := row_length(x, _trailing_axes(case)))
    # ONNX casts back to X's type before the scale, which may be wider.
    with stored_in(coarsest(case.input(0).dtype, arithmetic().storage)):
        values = in_own_type(values)
    return unspecified(_scaled(values, length, plain(mean_square) * plain(inverse) ** 2, scale), overflows)


def group_normalization(case: Case, x: Array, scale: Array, bias: Array) -> Tiles:
    """InstanceNormalization is the case of one channel to a group."""
    if not x.size:
        yield (), widen(x)
        return
    groups = case.attrs.get("num_groups", x.shape[1])
    width, axes = x.shape[1] // groups, tuple(range(2, x.ndim + 1))

    def normalised(part: Array, scale: Array, bias: Array) -> Expected:
        with _stashed(case):
            rows = standardised(_cast_to_stash(case, part), axes, case.attrs["epsilon"])
        return rows.affine(scale, bias).moved(methodcaller("reshape", len(part), -1, *part.shape[3:]))

    # Before opset 21 there is one scale and one bias to a group, not to a channel.
    scale, bias = (each.reshape(groups, -1, *[1] * (x.ndim - 2)) for each in (scale, bias))
    grouped = x.reshape(len(x), groups, width, *x.shape[2:])
    for (batch, group, channel, *pixels), call in row_tiles(normalised, axes, grouped, scale, bias):
        channels = slice(group.start * width + channel.start, (group.stop - 1) * width + channel.stop)
        yield (batch, channels, *pixels), call


def batch_normalization(case: Case, x: Array, *per_channel: Array) -> Tiles:
    parameters = [widen(each).reshape(-1, *[1] * (x.ndim - 2)) for each in per_channel]
    if not case.attrs.get("training_mode"):
        yield from _with_given_statistics(case, x, *parameters)
        return
    channels = len(parameters[0])
    for (cut,) in boxes((channels,), TILE_ELEMENTS * channels // max(x.size, 1)):
        box = (slice(0, len(x)), cut)[: x.ndim]
        places = {y.name: (cut,) if position else box for position, y in enumerate(case.outputs)}
        yield places, partial(_in_training, case, widen(x[box]), *(each[cut] for each in parameters))


def _in_training(case: Case, x: Array, scale: Array, bias: Array, *running: Array) -> list[Expected]:
    batch = standardised(x, tuple(axis for axis in range(x.ndim) if axis != 1), case.attrs["epsilon"])
    momentum, results = case.attrs["momentum"], [batch.affine(scale, bias)]
    for name, old, new in zip(("mean", "var"), running, (batch.mean, batch.variance), strict=True):
        if any(y.name.endswith(name) for y in case.outputs):
            updated = old * momentum + _share_of(new, momentum)
            results.append(unspecified(updated.ravel(), batch.lacks_statistics.ravel()))
    return results


def _share_of(new: Array, momentum: float) -> Array:
    """What is left of a rounded momentum differs from the rest of the true one."""
    return any_form(lambda: new * (1 - momentum), lambda: new - new * momentum)


@elementwise
def _with_given_statistics(case: Case, x: Array, scale: Array, bias: Array, mean: Array, variance: Array) -> Expected:
    inverse = inverse_root(variance + case.attrs["epsilon"])

    def folded() -> Array:
        """As most kernels do it, which errs by the size of x and of the mean."""
        gain = inverse * scale
        return x * gain + (bias - mean * gain)

    y = any_form(lambda: (x - mean) * inverse * scale + bias, folded)
    gain, centre, shift = (np.abs(plain(each)) for each in (plain(inverse) * plain(scale), mean, bias))
    return Expected(y).but(quick_noise=lambda: (2 * gain * (np.abs(plain(x)) + centre) + shift, 0))


def _statistics_axes(case: Case) -> tuple[int, ...]:
    rank = case.input(0).ndim
    return checked_axes(case.attrs["axes"] or range(rank), rank, "attrs", "axes")


@along_rows(_statistics_axes)
def mean_variance_normalization(case: Case, x: Array) -> Expected:
    """ONNX defines this variance as E[x²] − E[x]², so here a kernel may suffer that formula's cancellation."""
    axes = _statistics_axes(case)
    centre, mean_square = mean_of(x, axes), mean_of(np.square(x), axes)
    deviations = x - centre
    variance = any_form(lambda: mean_of(np.square(deviations), axes), lambda: mean_square - np.square(centre))
    # It may then lose the variance altogether.
    lost = PEAK_NOISE * (storage_unit() + arithmetic().unit * math.sqrt(row_length(x, axes)))
    result = deviations / (np.sqrt(variance) + case.attrs.get("epsilon", 1e-9))
    return unspecified(result, plain(variance) <= lost * plain(mean_square))


@along_rows(lambda case: [stated_axis(case)])
def lp_normalization(case: Case, x: Array) -> Array:
    norm = lp_norm(x, case.attrs["p"], lambda powers: row_sum(powers, (stated_axis(case),)))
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


def layer_shapes(case: Case, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> list[Shape]:
    axis = stated_axis(case)
    common.require_broadcasts_to(scale, x.shape)
    common.require_broadcasts_to(bias, x.shape)
    per_row = (*x.shape[:axis], *[1] * (x.ndim - axis))
    return [x.shape, per_row, per_row]


def _types(case: Case) -> tuple[DType, ...]:
    return case.input(0).dtype, stash_type(case), stash_type(case)


def _group_shape(case: Case, x: Tensor, scale: Tensor, bias: Tensor) -> Shape:
    require(x.ndim > 1, f"{x.name} needs a batch axis and a channel axis", "inputs", x.name)
    count = x.shape[1]
    if (groups := case.attrs.get("num_groups")) is not None:
        message = f"num_groups {groups} does not divide {count} channels"
        require(groups > 0 and count % groups == 0, message, "attrs", "num_groups")
        count = groups if case.opset < 21 else count
    common.require_shape(scale, (count,))
    common.require_shape(bias, (count,))
    return x.shape


def _batch_shapes(case: Case, x: Tensor, *per_channel: Tensor) -> list[Shape]:
    require(x.ndim > 0, "X needs a batch axis", "inputs", "X")
    channels = x.shape[1:2] or (1,)
    for tensor in per_channel:
        common.require_shape(tensor, channels)
    return [x.shape, channels, channels] if case.attrs.get("training_mode") else [x.shape]


def _sample_layer(draw: Draw) -> Test:
    shape = draw.shape(1, empty=False)
    axis = draw.axis(len(shape))
    return {
        "inputs": [shape, shape[axis:], *([shape[axis:]] if draw.chance() else [])],
        "attrs": {"axis": axis, "epsilon": draw.pick((1e-5, 1e-12, 0.1))},
        "outputs": {name: {} for name in draw.subset(("Mean", "InvStdDev")) if draw.chance()},
    }


def _sample_rms(draw: Draw) -> Test:
    test = _sample_layer(draw)
    return {"inputs": test["inputs"][:2], "attrs": test["attrs"]}


def _sample_channels(draw: Draw, channels: int, parameters: list[int], **attrs: Any) -> Test:
    shape = [draw.size(1, 3), channels, draw.size(2, 17), *draw.shape(0, 2, empty=False, most=17)]
    constant = draw.chance()
    return {
        "inputs": [shape, *({"shape": [size], "constant": constant} for size in parameters)],
        "attrs": {"epsilon": draw.pick((1e-5, 1e-3, 0.1)), **attrs},
    }


def _sample_instance(draw: Draw) -> Test:
    channels = draw.size(1, 33)
    return _sample_channels(draw, channels, [channels] * 2)


def _sample_group(draw: Draw) -> Test:
    groups, width = draw.size(1, 8), draw.size(1, 5)
    return _sample_channels(draw, groups * width, [groups * (width if draw.opset >= 21 else 1)] * 2, num_groups=groups)


def _sample_batch(draw: Draw) -> Test:
    channels = draw.size(1, 33)
    if draw.opset < 14 or draw.chance(0.7):
        return _sample_channels(draw, channels, [channels] * 4)
    test = _sample_channels(draw, channels, [channels] * 4, training_mode=1, momentum=draw.pick((0.9, 0.25)))
    return {**test, "outputs": ["running_mean", "running_var"]}


STASH_TYPES = (ONNX_TYPES[FLOAT32], ONNX_TYPES[FLOAT64])
# Away from zero and one, so that a scale that is dropped or misplaced shows.
SCALE_DATA = uniform(0.5, 2, signed=True)
SHIFT_DATA = uniform(-1, 1)
# The names differ between the operators, and those of BatchNormalization's statistics changed in opset 14.
_DATA = {
    **dict.fromkeys(("scale", "Scale"), SCALE_DATA),
    **dict.fromkeys(("B", "bias", "mean", "input_mean"), SHIFT_DATA),
    **dict.fromkeys(("var", "input_var"), log_uniform(0.01, 4)),
}
_CHOICES = {"stash_type": STASH_TYPES, "spatial": (1,)}
_normalization = partial(Operator, sound_in_float32=True, data=_DATA, choices=_CHOICES)

OPERATORS = [
    _normalization("LayerNormalization", layer_normalization, shapes=layer_shapes, types=_types, sample=_sample_layer),
    _normalization("RMSNormalization", rms_normalization, shapes=layer_shapes, sample=_sample_rms),
    _normalization("InstanceNormalization", group_normalization, shapes=_group_shape, since=6, sample=_sample_instance),
    _normalization("GroupNormalization", group_normalization, shapes=_group_shape, sample=_sample_group),
    _normalization("BatchNormalization", batch_normalization, shapes=_batch_shapes, since=7, sample=_sample_batch),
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
