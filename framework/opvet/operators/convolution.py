"""Convolutions, as matrix products of the weights with columns of input windows."""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache, partial
from operator import methodcaller
from typing import Any

import numpy as np

from opvet.core.data import integers
from opvet.core.operator import own_signature
from opvet.core.signature import Signature
from opvet.numerics.allowance import one_step
from opvet.numerics.expected import unspecified
from opvet.numerics.formats import finite_sizes
from opvet.numerics.integer_kernels import activation_steps, quantises_activations, with_rounded_activations
from opvet.numerics.precision import Arithmetic, arithmetic, widen
from opvet.numerics.products import matmul
from opvet.numerics.sums import TILE_REACH, Epilogue, dot, transform_noise
from opvet.numerics.tiles import TILE_ELEMENTS, Rows, boxes, by_rows, computed, within
from opvet.operators.base import Array, Case, Data, Draw, Expected, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import NUMBERS, products_of, require_one_kind, require_shape, with_headroom
from opvet.operators.contrib import CONVOLUTION, INTS
from opvet.operators.matrix import BYTE_TYPES, require_short_integers, sample_byte_type
from opvet.operators.windows import Axis, reduce_windows, sample_window, transposed_axes, window_axes, windows


def correlate(
    x: Array, w: Array, bias: Array | None, axes: Sequence[Axis], groups: int, x_zero: Array | None = None
) -> Tiles:
    """The calls that give a convolution's tiles. `w` and `bias` are already widened, and `x` is not."""
    channels, rank = w.shape[0], len(axes)
    taps = math.prod(axis.kernel for axis in axes)
    length = w.shape[1] * taps
    weights = w.reshape(groups, channels // groups, length)
    start = None if bias is None else bias.reshape(groups, channels // groups, 1)
    is_float = w.dtype.kind == "f"
    # FFT and Winograd kernels exist for every window but a single tap.
    energies = _weight_energies(weights, taps) if is_float and taps > 1 else None
    # Padding times an infinite weight is NaN in kernels that multiply it, and nothing in those that skip it.
    has_odd_weights = is_float and not np.isfinite(weights if energies is None else energies).all()
    # Wide enough for BLAS to repay packing the weights, and otherwise small enough to stay in cache.
    width = max(min(max(weights.shape[1], 512), (1 << 23) // max(length * groups, 1)), 1)
    width = max(width, (1 << (20 if arithmetic().skims else 18)) // max(channels + length * groups // 2, 1))
    # A tile widens its images whole, however few of their pixels a long stride reads.
    images = max((1 << 21) // max(math.prod(x.shape[1:]), 1), 1)
    width = min(width, max(images * math.prod(axis.output for axis in axes), 1))

    @lru_cache(maxsize=2)
    def prepared(first: int, end: int, _: Arithmetic) -> tuple[Array, Array, Array | None, Array | None]:
        source = widen(x[first:end]) if x_zero is None else widen(x[first:end]) - x_zero
        return source, windows(source, axes, 0), *_spreads(source, energies, axes)

    def tile(batch: slice, *area: slice) -> Expected:
        source, view, near, overall = prepared(batch.start, batch.stop, arithmetic())
        patches = view[(slice(None), slice(None), *area)]
        count, _, *extent = patches.shape[: 2 + rank]
        pixels = math.prod(extent)
        order = (1, *range(2 + rank, 2 + 2 * rank), 0, *range(2, 2 + rank))
        columns = patches.transpose(order).reshape(groups, length, count * pixels)
        sums = dot(weights, columns, Epilogue(bias=start), spread=_by_column(near, area, pixels))
        if quantises_activations(source):
            steps = np.repeat(activation_steps(source, tuple(range(1, source.ndim))), pixels)
            sums = with_rounded_activations(sums, np.square(weights).sum(-1, keepdims=True) * np.square(steps))
        if overall is not None:
            sums.leak = _by_column(transform_noise(overall, length), area, pixels)
        if has_odd_weights and any(axis.before or axis.after for axis in axes):
            sums = unspecified(sums, np.isnan(sums.value) & ~np.isfinite(weights).all(-1, keepdims=True))
        by_channel = sums.moved(methodcaller("reshape", (channels, count, *extent)))
        return by_channel.moved(methodcaller("swapaxes", 0, 1))

    for batch, *area in boxes((x.shape[0], *(axis.output for axis in axes)), width):
        yield (batch, slice(0, channels), *area), partial(tile, batch, *area)


def _weight_energies(weights: Array, taps: int) -> Array:
    by_tap = weights.reshape(*weights.shape[:2], weights.shape[2] // taps, taps)
    return np.einsum("gmct,gmct->gmc", by_tap, by_tap)


def _spreads(images: Array, energies: Array | None, axes: Sequence[Axis]) -> tuple[Array | None, Array | None]:
    """The squared terms of a window filled with the strongest pixel near each output, and with the average pixel.

    Winograd's method spreads errors within a tile, and an FFT over the image. Each is [group, channel, image, ...].
    """
    if energies is None or not arithmetic().tracks:
        return None, None
    (groups, _, depth), area = energies.shape, images.shape[2:]
    pixels = images.reshape(len(images), groups, depth, math.prod(area))
    tiles = [
        a._replace(kernel=a.extent + 2 * a.dilation * TILE_REACH, dilation=1, before=a.before + a.dilation * TILE_REACH)
        for a in axes
    ]

    def strongest_near(strengths: Array) -> Array:
        return reduce_windows(strengths.reshape(*strengths.shape[:-1], *area), tiles, np.maximum, 0)

    if not arithmetic().thorough:
        # The average pixel is cheaper. It gives no more, once it is cut down to the image's quietest part.
        average = np.vecdot(pixels, pixels) / max(pixels.shape[-1], 1)
        strengths = np.einsum("igcp,igcp->igp", pixels, pixels)
        quietest = strongest_near(strengths).min(tuple(range(2, 2 + len(axes))), initial=np.inf)
        average *= np.fmin(quietest / average.sum(-1), 1)[..., None]
        return matmul(energies, average.transpose(1, 2, 0), rough=True), None
    strengths = np.moveaxis(matmul(energies, np.square(finite_sizes(pixels)), rough=True), 0, 2)
    return strongest_near(strengths), strengths.sum(-1) / max(pixels.shape[-1], 1)


def _by_column(spread: Array | None, area: Sequence[slice], pixels: int) -> Array | None:
    if spread is not None and spread.ndim > 3:
        return within(spread, (slice(None),) * 3 + tuple(area)).reshape(*spread.shape[:2], spread.shape[2] * pixels)
    return spread if spread is None or spread.shape[2] == 1 else np.repeat(spread, pixels, axis=-1)


@by_rows(lambda case: Rows(1, [0]))
def conv(case: Case, x: Array, w: Array, bias: Array | None = None) -> Tiles:
    axes = window_axes(case, x.shape[2:], w.shape[2:])
    yield from correlate(x, widen(w), None if bias is None else widen(bias), axes, case.attrs["group"])


def conv_integer_bias(
    case: Case, x: Array, w: Array, bias: Array | None, x_zero: Array | None = None, w_zero: Array | None = None
) -> Tiles:
    weights = widen(w) if w_zero is None else widen(w) - widen(w_zero).reshape(-1, *[1] * (w.ndim - 1))
    start = None if bias is None else np.broadcast_to(widen(bias), w.shape[:1])
    axes = window_axes(case, x.shape[2:], w.shape[2:])
    zero = None if x_zero is None else widen(x_zero)
    yield from computed(correlate(x, weights, start, axes, case.attrs["group"], zero))


def conv_integer(case: Case, x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None) -> Tiles:
    yield from conv_integer_bias(case, x, w, None, x_zero, w_zero)


def conv_transpose(case: Case, x: Array, w: Array, bias: Array | None = None) -> Tiles:
    yield from spread_windows(x, w, bias, transposed_axes(case, x.shape[2:], w.shape[2:]), case.attrs["group"])


def spread_windows(x: Array, w: Array, bias: Array | None, axes: Sequence[Axis], groups: int) -> Tiles:
    """Outputs that are a whole stride apart meet the same taps, so each such phase is a plain convolution."""
    depth = w.shape[0] // groups
    by_output = widen(w).reshape(groups, depth, *w.shape[1:]).swapaxes(1, 2)
    by_output = by_output.reshape(groups * w.shape[1], depth, *w.shape[2:])
    start = None if bias is None else widen(bias)
    phases = [[(first, *_phase_axis(axis, first)) for first in range(min(axis.stride, axis.output))] for axis in axes]
    for combination in itertools.product(*phases):
        phase, taps, plain = zip(*combination, strict=True)
        if all(taps):
            tiles = correlate(x, by_output[(..., *np.ix_(*taps))], start, plain, groups)
        else:  # no input reaches these outputs
            shape = (len(x), len(by_output), *(axis.output for axis in plain))
            fill = by_output.dtype.type(0) if start is None else start.reshape(-1, *[1] * len(axes))
            tiles = ((box, within(np.broadcast_to(fill, shape), box)) for box in boxes(shape, TILE_ELEMENTS))
        for (batch, channels, *area), sums in tiles:
            spaced = (
                slice(first + cut.start * axis.stride, first + (cut.stop - 1) * axis.stride + 1, axis.stride)
                for first, cut, axis in zip(phase, area, axes, strict=True)
            )
            yield (batch, channels, *spaced), sums


def _phase_axis(axis: Axis, first: int) -> tuple[list[int], Axis]:
    """The taps that reach output `first`, last first, and the convolution that they form."""
    offset = first + axis.before
    taps = [tap for tap in reversed(range(axis.kernel)) if (offset - tap * axis.dilation) % axis.stride == 0]
    before = (taps[0] * axis.dilation - offset) // axis.stride if taps else 0
    dilation = axis.dilation // math.gcd(axis.dilation, axis.stride)
    outputs = len(range(first, axis.output, axis.stride))
    return taps, Axis(axis.size, len(taps), 1, dilation, before, axis.kernel, outputs)


def _check_weights(case: Case, x: Tensor, w: Tensor) -> int:
    groups = case.attrs["group"]
    require(x.ndim == w.ndim > 2, f"{x.name} and {w.name} need the same rank, 3 or more", "inputs")
    require(groups > 0 and w.shape[0] % groups == 0, f"group {groups} does not divide {w.shape[0]}", "attrs", "group")
    stated = case.attrs.get("kernel_shape") or w.shape[2:]
    require(tuple(stated) == w.shape[2:], f"kernel_shape differs from {w.name}'s", "attrs", "kernel_shape")
    require_one_kind(x, w)
    return groups


def conv_shape(case: Case, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Shape:
    groups = _check_weights(case, x, w)
    message = f"{x.name} has {x.shape[1]} channels, but {w.name} reads {w.shape[1]} in each of {groups} group(s)"
    require(x.shape[1] == w.shape[1] * groups, message, "inputs", w.name)
    require_shape(bias, w.shape[:1])
    return (x.shape[0], w.shape[0], *(axis.output for axis in window_axes(case, x.shape[2:], w.shape[2:])))


def conv_integer_shape(
    case: Case, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Shape:
    require_short_integers(x, w)
    require_shape(x_zero, (), (1,))
    require_shape(w_zero, (), (1,), w.shape[:1])
    return conv_shape(case, x, w)


def _conv_integer_bias_shape(case: Case, x: Tensor, w: Tensor, bias: Tensor, *zero_points: Tensor | None) -> Shape:
    require_shape(bias, w.shape[:1], (1,))
    require(bias.dtype in (np.int32, np.int64), "the bias must be int32 or int64", "inputs", "bias")
    return conv_integer_shape(case, x, w, *zero_points)


def conv_transpose_shape(case: Case, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Shape:
    channels = _check_weights(case, x, w) * w.shape[1]
    require(x.shape[1] == w.shape[0], f"X has {x.shape[1]} channels, but W reads {w.shape[0]}", "inputs", "W")
    require_shape(bias, (channels,))
    return (x.shape[0], channels, *(axis.output for axis in transposed_axes(case, x.shape[2:], w.shape[2:])))


def biased_signature(*lists: str) -> Signature:
    attrs = CONVOLUTION | dict.fromkeys(lists, INTS)
    return own_signature("x w:W bias:B x_zero_point? w_zero_point?:W", "y:B", **attrs)


def _length(case: Case) -> int:
    return math.prod(case.input(1).shape[1:])


def _transposed_length(case: Case) -> int:
    weights = case.input(1).shape
    return weights[0] // case.attrs["group"] * math.prod(weights[2:])


def _bias_data(case: Case, bias: Tensor) -> Data:
    # Half the accumulator's range, which is 48 bits for int64; the products have the other half.
    limit = 2**46 if bias.dtype == np.int64 else 2**30
    return integers(-limit, limit)


def sample_conv(draw: Draw, *, transposed: bool = False) -> Test:
    sizes, kernel, attrs = sample_window(draw)
    groups = attrs["group"] = draw.pick((1, 1, 1, 2, 3, 8))
    reads, writes = draw.size(1, 33 // groups), draw.size(1, 33 // groups)
    weights = [reads * groups, writes] if transposed else [writes * groups, reads]
    if transposed and "pads" in attrs:
        attrs["pads"] = [pad // 2 for pad in attrs["pads"]]
        attrs["output_padding"] = [draw.integer(0, stride - 1) for stride in attrs["strides"]]
    image = [draw.size(0, 3), reads * groups, *sizes]
    inputs: list[Any] = [image, {"shape": weights + kernel, "constant": draw.chance()}]
    if draw.chance():
        inputs.append({"shape": [writes * groups], "constant": inputs[1]["constant"]})
    return {"inputs": inputs, "attrs": attrs}


def sample_conv_integer(draw: Draw) -> Test:
    test = sample_conv(draw)
    x, w = test["inputs"][:2]
    operands = [{"shape": x, "dtype": sample_byte_type(draw)}, {**w, "dtype": draw.pick(BYTE_TYPES)}]
    return {**test, "inputs": [*operands, *([[], draw.pick(([], w["shape"][:1]))] if draw.chance(0.7) else [])]}


def _sample_conv_integer_bias(draw: Draw) -> Test:
    test = sample_conv(draw)
    x, w = test["inputs"][:2]
    is_narrow = draw.dtype in BYTE_TYPES
    x = {"shape": x, "dtype": draw.dtype if is_narrow else "int16"}
    bias = {"shape": w["shape"][:1], "dtype": "int32" if is_narrow else "int64"}
    return {**test, "inputs": [x, w, bias, *([[], []] if is_narrow and draw.chance() else [])]}


conv_products = products_of(_length)
_TERMS = {"*": with_headroom(lambda case: _length(case) + 1, factors=2)}
_convolution = partial(Operator, allowance=one_step, products=conv_products)

OPERATORS = [
    _convolution("Conv", conv, shapes=conv_shape, kinds=NUMBERS, data=_TERMS, sample=sample_conv),
    _convolution(
        "ConvTranspose",
        conv_transpose,
        shapes=conv_transpose_shape,
        kinds=NUMBERS,
        data={"*": with_headroom(lambda case: _transposed_length(case) + 1, factors=2)},
        products=lambda case: case.input(0).size * _length(case),
        sample=partial(sample_conv, transposed=True),
    ),
    _convolution("ConvInteger", conv_integer, shapes=conv_integer_shape, dtype="uint8", sample=sample_conv_integer),
    _convolution(
        "ConvIntegerBias",
        conv_integer_bias,
        shapes=_conv_integer_bias_shape,
        signature=biased_signature(),
        kinds=("int",),
        dtype="int8",
        natural={"w": "int8", "bias": "int32"},
        data={"bias": _bias_data},
        sample=_sample_conv_integer_bias,
    ),
]
