"""Normalisations with a learnt scale."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial, reduce
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from opvet.core.case import Case, Tensor
from opvet.core.data import log_uniform, uniform
from opvet.core.draw import Draw
from opvet.core.errors import require
from opvet.core.operator import Operator
from opvet.core.signature import DTYPE_OF_ONNX_TYPE, ONNX_TYPES
from opvet.numerics.allowance import rounded
from opvet.numerics.approx import Approx, Operand, any_of, approx, between, factor, function, product_of, unspecified
from opvet.numerics.formats import FLOAT32, FLOAT64, Array, DType, Shape, float_format, round_to
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.sums import mean, total
from opvet.numerics.tiles import TILE_ELEMENTS, Tiles, boxes, part_of, tiled
from opvet.operators.common import narrowed_to, require_broadcasts_to, require_shape, stated_axis


class Standardised(NamedTuple):
    deviations: Approx
    mean: Approx
    inverse_deviation: Approx
    variance: Approx
    overflows: Array

    def affine(self, scale: Array, bias: Array) -> Approx:
        """Where ONNX does not fix the order of the products."""
        return product_of(self.deviations, self.inverse_deviation, scale).stored() + bias

    @property
    def lacks_statistics(self) -> Array:
        """An empty row has none, and Welford's updates turn an infinite mean into NaN."""
        return self.overflows | np.isinf(self.mean.value) | (self.deviations.value.size == 0)


def inverse_root(x: Operand) -> Approx:
    return function(lambda values: 1 / np.sqrt(values), x, ulps=4)


def _overflows(x: Array, axes: tuple[int, ...]) -> Array:
    """The rows of finite values whose squares are too much even for the registers. Any kernel may lose those."""
    if not arithmetic().thorough:
        return np.zeros((), bool)
    squares = np.square(x).sum(axes, keepdims=True)
    return np.asarray(np.isfinite(squares) & (squares > float_format(arithmetic().registers).largest))


def standardised(x: Array, axes: tuple[int, ...], epsilon: float, *, is_stashed: bool = True) -> Standardised:
    """(x − mean) / √(variance + epsilon), as two passes or Welford's updates would compute it.

    Where no `stash_type` forbids it, a kernel may store the statistics in the tensors' type, as PyTorch does.
    """
    held: Callable[[Approx], Approx] = approx if is_stashed else Approx.stored
    centre = held(mean(x, axes, keepdims=True))
    deviations = held(x - centre)
    squares = total(deviations.value * deviations.value, axes, keepdims=True)
    length = math.prod(x.shape[axis] for axis in axes)
    may_store = not is_stashed and arithmetic().stores
    # Every element is centred on the same slightly wrong mean, which reaches the variance only squared.
    # Welford's running mean, which is never stored, differs for each and adds a part that averages out.
    running_error = total(x, axes, keepdims=True).worst / length if may_store else centre.worst
    room = squares.worst + 2 * np.sqrt(squares.value) * running_error + 3 * arithmetic().unit * squares.value
    off_centre = length * centre.worst**2
    if may_store:
        room = room + reduce(np.fmax, map(np.abs, _rounding_drifts(x, centre.value, axes)))
    squares = between(squares.value, room, room + off_centre) if may_store else Approx(squares.value, room + off_centre)
    variance = squares.stored() / np.asarray(length, x.dtype)
    padded = held(held(variance) + factor(epsilon))
    inverse = inverse_root(padded)
    if may_store:
        inverse = any_of(inverse, 1 / function(np.sqrt, padded).stored()).stored()
    return Standardised(deviations, centre, inverse, variance, _overflows(x, axes))


def _rounding_drifts(x: Array, centre: Array, axes: tuple[int, ...]) -> Iterator[Array]:
    """What storing the deviations, or their squares, does to the sum of those. Overflowing earns no room."""
    storage = arithmetic().storage

    def either_way(values: Array) -> tuple[Array, Array]:
        stored = round_to(values, storage)
        return values, np.where(np.isfinite(stored), stored, values)

    for subtracted in either_way(centre):
        unrounded = np.square(x - subtracted).sum(axes, keepdims=True)
        for deviations in either_way(x - subtracted):
            for squares in either_way(deviations * deviations):
                yield squares.sum(axes, keepdims=True) - unrounded


def scaled_and_shifted(values: Approx, scale: Operand, bias: Operand | None) -> Approx:
    scaled = values.stored() * scale
    return scaled if bias is None else scaled.stored() + bias


def stash_type(case: Case) -> DType:
    """The type of the statistics, even of a float64 input. An operator without the attribute loses nothing."""
    return DTYPE_OF_ONNX_TYPE.get(case.attrs.get("stash_type", 0), FLOAT64)


def _stashed(case: Case) -> AbstractContextManager[None]:
    """With a `stash_type`, no step of the statistics may be held in the tensors' 16 bits."""
    settings = arithmetic()
    is_wide = "stash_type" in case.attrs and settings.declared.tensors is None
    return narrowed_to(stash_type(case), widest=settings.registers if is_wide else None)


@tiled(stated_axis)
def layer_normalization(case: Case, x: Array, scale: Array, bias: Array | None = None) -> tuple[Approx, ...]:
    axes = tuple(range(stated_axis(case), x.ndim))
    with _stashed(case):
        rows = standardised(x, axes, case.attrs["epsilon"])
    statistics = (unspecified(each, rows.lacks_statistics) for each in (rows.mean, rows.inverse_deviation))
    return unspecified(
        scaled_and_shifted(rows.deviations * rows.inverse_deviation, scale, bias), rows.overflows
    ), *statistics


@tiled(stated_axis)
def rms_normalization(case: Case, x: Array, scale: Array) -> Approx:
    axes = tuple(range(stated_axis(case), x.ndim))
    with _stashed(case):
        mean_square = mean(x * x, axes, keepdims=True)
        mean_square = mean_square.loosened(3 * arithmetic().unit * mean_square.value)
        values = x * inverse_root(mean_square + case.attrs["epsilon"])
        overflows = _overflows(x, axes)
    return unspecified(scaled_and_shifted(values, scale, None), overflows)


def group_normalization(case: Case, x: Array, scale: Array, bias: Array) -> Tiles:
    """InstanceNormalization is the case of one channel to a group."""
    if not x.size:
        yield (), widen(x)
        return
    groups = case.attrs.get("num_groups", x.shape[1])
    width, pixels = x.shape[1] // groups, math.prod(x.shape[2:])
    # Before opset 21 there is one scale and one bias to a group, not to a channel.
    scale, bias = (widen(each).reshape(groups, -1, 1) for each in (scale, bias))
    for batch, cut in boxes((len(x), groups), TILE_ELEMENTS // (width * pixels)):
        box = batch, slice(cut.start * width, cut.stop * width)
        part = widen(x[box])
        with _stashed(case):
            grouped = part.reshape(len(part), -1, width, pixels)
            rows = standardised(grouped, (2, 3), case.attrs["epsilon"], is_stashed="stash_type" in case.attrs)
        result = unspecified(rows.affine(scale[cut], bias[cut]), rows.overflows)
        yield box, result.moved(methodcaller("reshape", part.shape))


def batch_normalization(case: Case, x: Array, *per_channel: Array) -> Tiles:
    parameters = [widen(each).reshape(-1, *[1] * (x.ndim - 2)) for each in per_channel]
    if not case.attrs.get("training_mode"):
        yield from _with_given_statistics(x, *parameters, epsilon=case.attrs["epsilon"])
        return
    scale, bias, *running = parameters
    axes = tuple(axis for axis in range(x.ndim) if axis != 1)
    batch = standardised(widen(x), axes, case.attrs["epsilon"], is_stashed=False)
    momentum = factor(case.attrs["momentum"])
    updated = (
        ((old * momentum).stored() + (new.stored() * (1 - momentum).stored()).stored()).moved(np.ravel)
        for old, new in zip(running, (batch.mean, batch.variance), strict=True)
    )
    y = unspecified(batch.affine(scale, bias), batch.overflows)
    yield (), (y, *(unspecified(each, batch.lacks_statistics.ravel()) for each in updated))


def _with_given_statistics(
    x: Array, scale: Array, bias: Array, centre: Array, variance: Array, *, epsilon: float
) -> Tiles:
    """Most kernels fold the parameters into x·gain + offset, which errs by the size of x and of the mean."""
    deviation = function(np.sqrt, (variance + factor(epsilon)).stored(), ulps=2).stored()
    inverse = (1 / deviation).stored()
    gain = (inverse * scale).stored()
    offset = (bias - (centre * gain).stored()).stored()
    for box in boxes(x.shape, TILE_ELEMENTS):
        here = partial(part_of, box=box, rank=x.ndim)
        values = widen(x[box])
        result = (values * gain.moved(here)).stored() + offset.moved(here)
        if arithmetic().thorough:
            centred = (approx(values) - here(centre)).stored()
            result = any_of(result, product_of(centred, inverse.moved(here), here(scale)).stored() + here(bias))
        result.value = (values - here(centre)) * here(gain.value) + here(bias)
        yield box, result


def _layer_shapes(case: Case, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> list[Shape]:
    axis = stated_axis(case)
    require_broadcasts_to(scale, x.shape)
    require_broadcasts_to(bias, x.shape)
    per_row = (*x.shape[:axis], *[1] * (x.ndim - axis))
    return [x.shape, per_row, per_row]


def _rms_shape(case: Case, x: Tensor, scale: Tensor) -> Shape:
    return _layer_shapes(case, x, scale)[0]


def _group_shape(case: Case, x: Tensor, scale: Tensor, bias: Tensor) -> Shape:
    require(x.ndim > 1, f"{x.name} needs a batch axis and a channel axis", "inputs", x.name)
    count = x.shape[1]
    if (groups := case.attrs.get("num_groups")) is not None:
        message = f"num_groups {groups} does not divide {count} channels"
        require(groups > 0 and count % groups == 0, message, "attrs", "num_groups")
        count = groups if case.opset < 21 else count
    require_shape(scale, (count,))
    require_shape(bias, (count,))
    return x.shape


def _batch_shapes(case: Case, x: Tensor, *per_channel: Tensor) -> list[Shape]:
    require(x.ndim > 0, "X needs a batch axis", "inputs", "X")
    channels = x.shape[1:2] or (1,)
    for tensor in per_channel:
        require_shape(tensor, channels)
    return [x.shape, channels, channels] if case.attrs.get("training_mode") else [x.shape]


def _sample_layer(draw: Draw) -> dict[str, Any]:
    shape = draw.shape(1, empty=False)
    axis = draw.axis(len(shape))
    return {
        "inputs": [shape, shape[axis:], *([shape[axis:]] if draw.chance() else [])],
        "attrs": {"axis": axis, "epsilon": draw.pick((1e-5, 1e-12, 0.1))},
        "outputs": {name: {} for name in draw.subset(("Mean", "InvStdDev")) if draw.chance()},
    }


def _sample_rms(draw: Draw) -> dict[str, Any]:
    test = _sample_layer(draw)
    return {"inputs": test["inputs"][:2], "attrs": test["attrs"]}


def _sample_channels(draw: Draw, channels: int, parameters: list[int], **attrs: Any) -> dict[str, Any]:
    shape = [draw.size(1, 3), channels, draw.size(2, 17), *draw.shape(0, 2, empty=False, most=17)]
    constant = draw.chance()
    return {
        "inputs": [shape, *({"shape": [size], "constant": constant} for size in parameters)],
        "attrs": {"epsilon": draw.pick((1e-5, 1e-3, 0.1)), **attrs},
    }


def _sample_instance(draw: Draw) -> dict[str, Any]:
    channels = draw.size(1, 33)
    return _sample_channels(draw, channels, [channels] * 2)


def _sample_group(draw: Draw) -> dict[str, Any]:
    groups, width = draw.size(1, 8), draw.size(1, 5)
    return _sample_channels(draw, groups * width, [groups * (width if draw.opset >= 21 else 1)] * 2, num_groups=groups)


def _sample_batch(draw: Draw) -> dict[str, Any]:
    channels = draw.size(1, 33)
    if draw.opset < 14 or draw.chance(0.7):
        return _sample_channels(draw, channels, [channels] * 4)
    test = _sample_channels(draw, channels, [channels] * 4, training_mode=1, momentum=draw.pick((0.9, 0.25)))
    return {**test, "outputs": ["running_mean", "running_var"]}


STASH_TYPES = (ONNX_TYPES[FLOAT32], ONNX_TYPES[FLOAT64])
# Away from zero and one, so that a scale that is dropped or misplaced shows.
SCALE_DATA = uniform(0.5, 2, signed=True)
SHIFT_DATA = uniform(-1, 1)

OPERATORS = [
    Operator(
        "LayerNormalization",
        layer_normalization,
        rounded,
        shapes=_layer_shapes,
        types=lambda case: (case.input(0).dtype, stash_type(case), stash_type(case)),
        data={"Scale": SCALE_DATA, "B": SHIFT_DATA},
        choices={"stash_type": STASH_TYPES},
        since=17,
        sample=_sample_layer,
    ),
    Operator(
        "RMSNormalization",
        rms_normalization,
        rounded,
        shapes=_rms_shape,
        data={"scale": SCALE_DATA},
        choices={"stash_type": STASH_TYPES},
        since=23,
        sample=_sample_rms,
    ),
    Operator(
        "InstanceNormalization",
        group_normalization,
        rounded,
        shapes=_group_shape,
        data={"scale": SCALE_DATA, "B": SHIFT_DATA},
        since=6,
        sample=_sample_instance,
    ),
    Operator(
        "GroupNormalization",
        group_normalization,
        rounded,
        shapes=_group_shape,
        data={"scale": SCALE_DATA, "bias": SHIFT_DATA},
        choices={"stash_type": STASH_TYPES},
        since=18,
        sample=_sample_group,
    ),
    Operator(
        "BatchNormalization",
        batch_normalization,
        rounded,
        shapes=_batch_shapes,
        # The names of the statistics changed in opset 14.
        data={
            "scale": SCALE_DATA,
            **dict.fromkeys(("B", "mean", "input_mean"), SHIFT_DATA),
            **dict.fromkeys(("var", "input_var"), log_uniform(0.01, 4)),
        },
        choices={"training_mode": (0, 1), "spatial": (1,)},
        since=7,
        sample=_sample_batch,
    ),
]
