"""Recognises 8-bit products whose neighbouring terms were added in 16 bits, with saturation."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from opvet.core.case import Case
from opvet.judge.diagnosis.finding import Finding
from opvet.judge.diagnosis.windows import axes_of
from opvet.judge.evidence import Evidence
from opvet.judge.expectation import Expectation
from opvet.numerics.formats import Array, is_float, value_range

# The mistake is made again on this many wrong outputs, and as many others.
_PROBES = 32
_MOST_TERMS = 1 << 18
# Where each operator has its operands, their zero points, its bias, its scales and its output's zero point.
_ROLES = {
    "MatMulInteger": "a b a_zero b_zero",
    "ConvInteger": "a b a_zero b_zero",
    "ConvIntegerBias": "a b bias a_zero b_zero",
    "QLinearMatMul": "a a_scale a_zero b b_scale b_zero y_scale y_zero",
    "QLinearConv": "a a_scale a_zero b b_scale b_zero y_scale y_zero bias",
}
_SENTENCE = (
    "The output is as if neighbouring products were added in 16 bits and saturated, "
    "as x86's pmaddubsw does on CPUs without VNNI. Weights of 7 bits avoid it."
)

Index = tuple[Array, ...]


class _Terms(NamedTuple):
    """For some outputs: their operands as [output, channel, tap], and each parameter's value there."""

    a: Array
    b: Array
    parameters: dict[str, Array]


def find_saturating_pairs(expectation: Expectation, evidence: Evidence) -> Finding | None:
    case, output = expectation.case, evidence.output
    roles = zip(_ROLES.get(case.op, "").split(), expectation.inputs, strict=False)
    given = {role: x for role, x in roles if x is not None}
    if not given or not evidence.mismatch.wrong or is_float(output.dtype) or not output.ndim:
        return None
    a, b = given.pop("a"), given.pop("b")
    length = math.prod(b.shape[1:]) if "Conv" in case.op else a.shape[-1]
    if not length or any(is_float(x.dtype) or x.dtype.itemsize > 1 for x in (a, b)):
        return None
    index = _probes(evidence, min(max(_MOST_TERMS // length, 2), _PROBES))
    terms = _convolution_terms(case, a, b, given, index) if "Conv" in case.op else _product_terms(a, b, given, index)
    got, is_wrong, parameters = output[index].astype(np.int64), evidence.wrong[index], terms.parameters
    zeros = [np.reshape(parameters.get(name, 0), (-1, 1, 1)).astype(np.int32) for name in ("a_zero", "b_zero")]
    sums = ((terms.a - zeros[0]) * (terms.b - zeros[1])).sum((1, 2)) + parameters.get("bias", 0)
    exact = _finished(case, sums, parameters)
    # A requantised value may round either way, so only a greater error tells anything.
    slack = 0.51 if "y_scale" in parameters else 0
    if slack and is_wrong.sum() < 4 and not (np.abs(got - exact) > 4).any():
        return None
    for left, right in itertools.product(_readings(terms.a, a, zeros[0]), _readings(terms.b, b, zeros[1])):
        for pairs in _pair_sums(left * right):
            lost = (pairs.clip(-(2**15), 2**15 - 1) - pairs).sum(-1)
            if lost[is_wrong].all() and (np.abs(got - _finished(case, sums + lost, parameters)) <= slack).all():
                return Finding("saturation", _SENTENCE)
    return None


def _probes(evidence: Evidence, count: int) -> Index:
    step = evidence.mismatch.wrong // 4096 | 1
    wrong = np.flatnonzero(evidence.wrong.ravel()[::step]) * step
    worst = np.ravel_multi_index(evidence.mismatch.worst, evidence.wrong.shape)
    anywhere = np.linspace(0, evidence.wrong.size - 1, count).astype(np.intp)
    chosen = np.unique(np.r_[worst, wrong[:: max(len(wrong) // count, 1)], anywhere])
    return np.unravel_index(chosen, evidence.wrong.shape)


def _product_terms(a: Array, b: Array, given: dict[str, Array], index: Index) -> _Terms:
    places, first = list(index), np.zeros_like(index[0])
    column = places.pop() if b.ndim > 1 else first
    row = places.pop() if a.ndim > 1 else first

    def lines(x: Array, which: Array) -> Array:
        """Of an array that broadcasts to [*batch, line, term]."""
        x = np.atleast_2d(x)
        own = (*places, which)[len(places) + 2 - x.ndim :]
        return x[tuple(each % size for each, size in zip(own, x.shape, strict=False))]

    def rows(x: Array) -> Array:
        return lines(x[:, None] if x.ndim == 1 else x, row)

    def columns(x: Array) -> Array:
        return lines(np.atleast_2d(x).swapaxes(-1, -2), column)

    parameters = {name: (rows if name[0] == "a" else columns)(x)[:, 0] for name, x in given.items()}
    left, right = rows(np.atleast_2d(a)), columns(b if b.ndim > 1 else b[:, None])
    return _Terms(left[..., None].astype(np.int32), right[..., None].astype(np.int32), parameters)


def _convolution_terms(case: Case, x: Array, w: Array, given: dict[str, Array], index: Index) -> _Terms:
    image, channel, *pixel = index
    axes, depth = axes_of(case), w.shape[1]
    assert axes is not None
    parameters = {name: each.ravel()[channel % each.size] for name, each in given.items()}
    group = channel // (len(w) // case.attrs["group"])
    taps = np.indices(w.shape[2:]).reshape(len(axes), -1)
    places = [axis.positions()[at][:, None, tap] for axis, at, tap in zip(axes, pixel, taps, strict=True)]
    inside = [place.clip(0, axis.size - 1) for place, axis in zip(places, axes, strict=True)]
    cells = x[(image[:, None, None], (group[:, None] * depth + np.arange(depth))[..., None], *inside)]
    padding = np.reshape(parameters.get("a_zero", 0), (-1, 1, 1))
    cells = np.where(np.equal(places, inside).all(0), cells, padding).astype(np.int32)
    return _Terms(cells, w[channel].reshape(cells.shape).astype(np.int32), parameters)


def _readings(values: Array, operand: Array, zero: Array) -> Iterator[Array]:
    """As stored; moved to the other signedness, as the instruction needs one of each; or less its zero point."""
    yield values
    yield values + (128 if operand.dtype.kind == "i" else -128)
    if zero.any():
        yield values - zero


def _pair_sums(products: Array) -> Iterator[Array]:
    """A convolution's terms may lie channel by channel or tap by tap, and each tap may be padded to whole pairs."""
    count, channels, taps = products.shape
    by_tap = products.swapaxes(1, 2)
    orders = [products.reshape(count, 1, -1)]
    orders += [by_tap.reshape(count, 1, -1)] * (taps > 1) + [by_tap] * (taps > 1 and channels % 2)
    for runs in orders:
        yield np.add.reduceat(runs, np.arange(0, runs.shape[-1], 2), -1).reshape(count, -1)


def _finished(case: Case, sums: Array, parameters: dict[str, Array]) -> Any:
    """Requantised if the operator does that, but not rounded."""
    if "y_scale" not in parameters:
        return sums
    a, b, y = (parameters[f"{name}_scale"].astype(np.float64) for name in "aby")
    return np.clip(sums * a * b / y + parameters["y_zero"], *value_range(case.outputs[0].dtype))
