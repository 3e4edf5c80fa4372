"""The tables of signal processing: cosine windows, and the mel filter bank."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opvet.core.signature import DTYPE_OF_ONNX_TYPE
from opvet.numerics.allowance import one_step
from opvet.numerics.expected import Expected, either, unspecified
from opvet.numerics.formats import FLOAT32, INT64, NAMES, DType, float_format, is_float, kind_of
from opvet.numerics.precision import arithmetic
from opvet.operators.base import Array, Case, Draw, Operator, Shape, Test, require
from opvet.operators.moves import has_attribute, require_one_value

# ONNX's own definitions work in float32, whatever the output's type.
_UNIT = float_format(FLOAT32).unit
# A band's edge comes through a logarithm and a power.
_EDGE_ROUNDINGS = 32
_MEL_INPUTS = ("num_mel_bins", "dft_length", "sample_rate", "lower_edge_hertz", "upper_edge_hertz")


def _output_type(case: Case) -> DType:
    dtype = DTYPE_OF_ONNX_TYPE.get(case.attrs["output_datatype"])
    require(dtype is not None and kind_of(dtype) != "bool", "output_datatype is a type of number", "attrs")
    assert dtype is not None
    return dtype


def _in_type(case: Case, readings: Sequence[Array], bound: Any) -> Expected:
    """An integer is truncated, so a peak that comes out just under 1 gives 0."""
    if is_float(case.outputs[0].dtype):
        return either(Expected(readings[0], bound), *readings[1:])
    return either(*(np.trunc(y + way * bound).astype(INT64) for way in (0, 1, -1) for y in readings))


def _window(name: str, coefficients: Callable[[Case], Sequence[float]]) -> Operator:
    """The window is the sum of cos(k·angle) times the kth coefficient."""

    def reference(case: Case, size: Array) -> Expected:
        period = size.item() - (not case.attrs["periodic"])
        angles = np.arange(size.item(), dtype=arithmetic().work) * (2 * np.pi / max(period, 1))
        terms = list(enumerate(coefficients(case)))
        # An angle is rounded three times, and a cosine passes that on by its slope.
        bound = sum(abs(c) * (4 + 3 * k * angles * np.abs(np.sin(k * angles))) for k, c in terms) * _UNIT
        return unspecified(
            _in_type(case, [np.asarray(sum(c * np.cos(k * angles) for k, c in terms))], bound), not period
        )

    def sample(draw: Draw) -> Test:
        attrs = {"periodic": draw.integer(0, 1), **_sample_type(draw)}
        attrs |= {"alpha": 0.6, "beta": 0.3} if has_attribute(draw, name, "alpha") and draw.chance() else {}
        return {"inputs": [{"values": draw.integer(3, 120)}], "attrs": attrs}

    details: Any = {"types": _output_type, "dtype": "int64", "choices": {"periodic": (0, 1)}, "since": 17}
    return Operator(name, reference, one_step, shapes=_window_shape, static=("size",), sample=sample, **details)


def _sample_type(draw: Draw) -> Test:
    return {"output_datatype": draw.pick((NAMES[FLOAT32], NAMES[FLOAT32], "float64", "float16"))}


def _window_shape(case: Case, size: Array) -> Shape:
    require_one_value(size, "size")
    require(size.item() > 0, f"size must be at least 1, not {size.item()}", "inputs", "size")
    return (size.item(),)


def mel_weights(case: Case, *given: Array) -> Expected:
    """ONNX's text gives only the scale. The triangles lie as in its node test, with their corners on whole bins."""
    bands, length, rate, low, high = (x.item() for x in given)
    first, last = np.log1p(low / 700), np.log1p(high / 700)
    hertz = 700 * np.expm1(first + np.arange(bands + 2) * ((last - first) / (bands + 2)))
    doubt = (hertz + 700) * (hertz > 0) * (_EDGE_ROUNDINGS * _UNIT)
    edges = {(corners := (length + 1) * (hertz + way * doubt) // rate).tobytes(): corners for way in (0, 1, -1)}
    bins, readings = np.arange(length // 2 + 1)[:, None], []
    for lefts, peaks, rights in itertools.product(edges.values(), repeat=3):
        left, peak, right = lefts[:-2], peaks[1:-1], rights[2:]
        slopes = np.fmin((bins - left) / np.abs(peak - left), (right - bins) / np.abs(right - peak))
        readings.append(np.where(bins == peak, 1, slopes.clip(0, 1)))
    return _in_type(case, readings, readings[0] * (readings[0] < 1) * (4 * _UNIT))


def _mel_shape(case: Case, *given: Array) -> Shape:
    for name, x in zip(_MEL_INPUTS, given, strict=True):
        require_one_value(x, name)
    bands, length, rate, low, high = (float(x.item()) for x in given)
    require(min(bands, length, rate) > 0, f"{', '.join(_MEL_INPUTS[:3])} must be at least 1", "inputs")
    require(0 <= low < high <= rate / 2, f"the edges must rise, between 0 and {rate / 2:g} Hz", "inputs")
    return int(length) // 2 + 1, int(bands)


def _sample_mel(draw: Draw) -> Test:
    rate = 120 if draw.dtype in ("int8", "uint8") else draw.pick((8000, 16000, 22050))
    values = (draw.size(1, 33), draw.size(4, 127), rate, draw.pick((0.0, 20.0)), rate * draw.pick((0.3, 0.45)))
    return {"inputs": [{"values": value} for value in values], "attrs": _sample_type(draw)}


OPERATORS = [
    _window("HannWindow", lambda case: (0.5, -0.5)),
    # Opset 29 made the coefficients attributes, and changed them.
    _window("HammingWindow", lambda case: (case.attrs.get("alpha", 25 / 46), -case.attrs.get("beta", 21 / 46))),
    _window("BlackmanWindow", lambda case: (0.42, -0.5, 0.08)),
    Operator(
        "MelWeightMatrix",
        mel_weights,
        one_step,
        shapes=_mel_shape,
        static=_MEL_INPUTS,
        types=_output_type,
        dtype="int64",
        since=17,
        sample=_sample_mel,
    ),
]
