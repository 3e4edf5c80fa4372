"""Discrete Fourier transforms: DFT and STFT."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from opvet.numerics.allowance import one_step
from opvet.numerics.expected import Expected, unspecified
from opvet.numerics.formats import float_format
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.sums import Epilogue, Terms, accumulated
from opvet.numerics.tiles import TILE_ELEMENTS, boxes
from opvet.operators.base import Array, Case, Draw, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import checked_axis, optional_input, require_shape
from opvet.operators.moves import replaced, require_one_value, require_rank, sampled

# The noise of the sines and cosines, in roundings of the registers. Their angles reach 2π before they are rounded.
_TWIDDLE_NOISE = 3
# The noise of one pass of an FFT that keeps its values in the tensors' type, in roundings of that type.
_PASS_NOISE = 0.4
_CHECKPOINTS = 8
_FLAG = (0, 1)


def _transformed(x: Array, length: int, *, is_inverse: bool, is_onesided: bool) -> Expected:
    """Of [..., sample, part]. A kernel may sum each bin directly, or take an FFT, which spreads errors over all."""
    is_real = is_inverse and is_onesided
    x, settings = x[..., : length // 2 + 1 if is_real else length, :], arithmetic()
    signal = x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]
    fft: Any = ((np.fft.fft, np.fft.rfft), (np.fft.ifft, np.fft.irfft))[is_inverse][is_onesided]

    def sums(values: Array) -> Array:
        y = fft(values, length, norm="forward" if is_inverse else "backward")
        return y[..., None] if is_real else np.stack((y.real, y.imag), -1)

    def partial_sums() -> Iterator[Array]:
        count = signal.shape[-1]
        return (sums(signal[..., :end]) for end in range(count, 0, -max(count // _CHECKPOINTS, 3)))

    def over_samples(values: Array) -> Array:
        return values.sum((-2, -1), keepdims=True) * (1 + is_real)

    total, scale = sums(signal), 1 / length if is_inverse else 1
    result = Expected(total * scale)
    if settings.tracks:
        squares = over_samples(x * x)
        terms = Terms(total, length * x.shape[-1], squares, lambda: over_samples(np.abs(x)), partial_sums)
        result = accumulated(terms, Epilogue(scale), of_products=True)
        # A strong tone passes through every stage, and its roundings reach a few other bins whole.
        size = np.maximum(np.sqrt(squares), np.abs(total).max((-2, -1), keepdims=True) / 4) * scale
        passes = math.sqrt(math.log2(length) + 2) * float_format(settings.storage).unit * settings.stores
        result.noise += size * (_TWIDDLE_NOISE * settings.unit + _PASS_NOISE * passes)
    # Which bins a NaN or an infinity reaches depends on the algorithm.
    return unspecified(result, ~np.isfinite(x).all((-2, -1), keepdims=True))


def _count(case: Case, position: int, given: Array | None, default: int) -> int:
    if given is None:
        return default
    name = case.input(position).name
    require_one_value(given, name)
    require(given.item() > 0, f"{name} must be at least 1, not {given.item()}", "inputs", name)
    return int(given.item())


def _require_parts(x: Tensor, parts: tuple[int, ...], why: str = "") -> None:
    message = f"the last axis of {x.name} holds a value's parts, and must be {' or '.join(map(str, parts))}{why}"
    require(x.shape[-1] in parts, message, "inputs", x.name)


def _axis_and_length(case: Case, length: Array | None = None, axis: Array | None = None) -> tuple[int, int]:
    x, place = case.input(0), ("inputs" if case.opset >= 20 else "attrs", "axis")
    require_one_value(axis, "axis")
    along = checked_axis(case.attrs.get("axis", -2) if axis is None else axis.item(), x.ndim, *place)
    require(along < x.ndim - 1, "the last axis holds real and imaginary parts, and cannot be transformed", *place)
    is_real = case.attrs["inverse"] and case.attrs["onesided"]
    count = _count(case, 1, length, 2 * (x.shape[along] - 1) if is_real else x.shape[along])
    require(min(count, x.shape[along]) > 0, "the signal is too short to transform", "inputs")
    return along, count


def dft(case: Case, x: Array, *given: Array | None) -> Tiles:
    axis, length = _axis_and_length(case, *given)
    transform = partial(_transformed, is_inverse=bool(case.attrs["inverse"]), is_onesided=bool(case.attrs["onesided"]))

    def tile(part: Array) -> Expected:
        return transform(part.swapaxes(axis, -2), length).moved(lambda y: y.swapaxes(axis, -2))

    for box in boxes(replaced(x.shape[:-1], axis, 1), TILE_ELEMENTS // length):
        whole = (*box[:axis], slice(None), *box[axis + 1 :])
        yield (*box[:axis], slice(0, case.outputs[0].shape[axis]), *box[axis + 1 :]), partial(tile, widen(x[whole]))


def _dft_shape(case: Case, x: Tensor, *given: Array | None) -> Shape:
    require_rank(x, 2)
    is_inverse, is_onesided = case.attrs["inverse"], case.attrs["onesided"]
    _require_parts(x, *(((2 if is_inverse else 1,), " with onesided") if is_onesided else ((1, 2), "")))
    axis, length = _axis_and_length(case, *given)
    bins = length // 2 + 1 if is_onesided and not is_inverse else length
    return (*replaced(x.shape[:-1], axis, bins), 1 if is_onesided and is_inverse else 2)


def _sample_dft(draw: Draw) -> Test:
    shape, attrs = draw.shape(0, 2, empty=False, most=9), {"inverse": draw.pick(_FLAG), "onesided": draw.pick(_FLAG)}
    axis = draw.integer(0, len(shape) + 1)
    shape = [draw.size(1, 2), *shape]
    shape.insert(axis, draw.size(2, 129))
    parts = 1 + (attrs["inverse"] if attrs["onesided"] else draw.pick(_FLAG))
    length = draw.size(1, 129) if draw.chance(0.3) else None
    axis -= (len(shape) + 1) * draw.pick(_FLAG)
    return sampled(draw, "DFT", [[*shape, parts]], attrs, dft_length=length, axis=axis)


def _frame_length(case: Case, stated: Array | None) -> int:
    window = optional_input(case, 2)
    return _count(case, 3, stated, window.size if window else case.input(0).shape[1])


def stft(case: Case, x: Array, step: Array, window: Array | None = None, stated: Array | None = None) -> Tiles:
    length = _frame_length(case, stated)
    frames = np.lib.stride_tricks.sliding_window_view(x, length, 1)[:, :: step.item()].swapaxes(2, 3)
    for box in boxes(frames.shape[:2], TILE_ELEMENTS // length):
        part = widen(frames[box]) if window is None else widen(frames[box]) * widen(window)[:, None]
        yield box, partial(_transformed, part, length, is_inverse=False, is_onesided=bool(case.attrs["onesided"]))


def _stft_shape(case: Case, x: Tensor, step: Array, window: Tensor | None = None, stated: Array | None = None) -> Shape:
    require_rank(x, 3, 3)
    _require_parts(x, *(((1,), " unless onesided is 0") if case.attrs["onesided"] else ((1, 2), "")))
    length = _frame_length(case, stated)
    require_shape(window, (length,))
    require(0 < length <= x.shape[1], f"a frame of {length} does not fit a signal of {x.shape[1]}", "inputs")
    frames = (x.shape[1] - length) // _count(case, 1, step, 1) + 1
    return x.shape[0], frames, length // 2 + 1 if case.attrs["onesided"] else length, 2


def _sample_stft(draw: Draw) -> Test:
    length, is_onesided, has_window = draw.size(1, 65), draw.pick(_FLAG), draw.chance()
    signal = [draw.size(1, 3), length + draw.size(0, 65), 1 if is_onesided else draw.integer(1, 2)]
    stated = length if not has_window or draw.chance() else None
    tensors = [signal, None, [length] if has_window else None]
    return sampled(draw, "STFT", tensors, {"onesided": is_onesided}, frame_step=draw.size(1, 17), frame_length=stated)


_SHARED: dict[str, Any] = {"choices": {"inverse": _FLAG, "onesided": _FLAG}, "since": 17}

OPERATORS = [
    Operator("DFT", dft, one_step, shapes=_dft_shape, static=("dft_length", "axis"), sample=_sample_dft, **_SHARED),
    Operator(
        "STFT",
        stft,
        one_step,
        shapes=_stft_shape,
        static=("frame_step", "frame_length"),
        sample=_sample_stft,
        **_SHARED,
    ),
]
