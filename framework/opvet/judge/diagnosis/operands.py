"""The factors behind chosen outputs of a matrix product or a convolution."""

from typing import Any, NamedTuple

import numpy as np

from opvet.core.case import Case
from opvet.core.operator import Inputs
from opvet.judge.diagnosis import facts
from opvet.judge.diagnosis.windows import axes_of
from opvet.numerics.formats import Array, value_range
from opvet.numerics.precision import widen

# Where each operator has its operands, their zero points, its bias, its scales and its output's zero point.
_ROLES = {
    "MatMul": "a b",
    "Gemm": "a b bias",
    "Conv": "a b bias",
    "MatMulInteger": "a b a_zero b_zero",
    "ConvInteger": "a b a_zero b_zero",
    "ConvIntegerBias": "a b bias a_zero b_zero",
    "QLinearMatMul": "a a_scale a_zero b b_scale b_zero y_scale y_zero",
    "QLinearConv": "a a_scale a_zero b b_scale b_zero y_scale y_zero bias",
    "com.microsoft.QGemm": "a a_scale a_zero b b_scale b_zero bias y_scale y_zero",
}

Index = tuple[Array, ...]


class Operands(NamedTuple):
    """For some outputs: their operands as [output, channel, tap], and each parameter's value there."""

    a: Array
    b: Array
    parameters: dict[str, Array]

    @property
    def zeros(self) -> list[Array]:
        return [widen(np.reshape(self.parameters.get(name, 0), (-1, 1, 1))) for name in ("a_zero", "b_zero")]

    @property
    def products(self) -> Array:
        return (self.a - self.zeros[0]) * (self.b - self.zeros[1])


def by_role(case: Case, inputs: Inputs) -> dict[str, Array]:
    """Empty for any other operator."""
    roles = {role: x for role, x in zip(_ROLES.get(case.op, "").split(), inputs, strict=False) if x is not None}
    return {role: x.T if case.attrs.get(f"trans{role.upper()}") else x for role, x in roles.items()}


def operands_at(case: Case, roles: dict[str, Array], index: Index) -> Operands:
    given = dict(roles)
    a, b = given.pop("a"), given.pop("b")
    if case.op in facts.CONVOLUTIONS:
        return _of_convolution(case, a, b, given, index)
    bias = given.pop("bias", None)
    operands = _of_product(a, b, given, index)
    if bias is not None:
        operands.parameters["bias"] = np.broadcast_to(bias, case.outputs[0].shape)[index]
    return operands


def _of_product(a: Array, b: Array, given: dict[str, Array], index: Index) -> Operands:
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
    return Operands(widen(left[..., None]), widen(right[..., None]), parameters)


def _of_convolution(case: Case, x: Array, w: Array, given: dict[str, Array], index: Index) -> Operands:
    channel, depth = index[1], w.shape[1]
    parameters = {name: each.ravel()[channel % each.size] for name, each in given.items()}
    channels = (channel // (len(w) // case.attrs["group"]))[:, None] * depth + np.arange(depth)
    cells, is_inside = windows_at(case, x, index, channels)
    cells = np.where(is_inside, cells, widen(np.reshape(parameters.get("a_zero", 0), (-1, 1, 1))))
    return Operands(cells, widen(w[channel]).reshape(cells.shape), parameters)


def windows_at(case: Case, x: Array, index: Index, channels: Array) -> tuple[Array, Array]:
    """The outputs' windows in these channels as [output, channel, tap], and which of their taps are no padding."""
    (image, _, *pixel), axes = index, axes_of(case)
    assert axes is not None
    taps = np.indices([axis.kernel for axis in axes]).reshape(len(axes), -1)
    places = [axis.positions()[at][:, None, tap] for axis, at, tap in zip(axes, pixel, taps, strict=True)]
    inside = [place.clip(0, axis.size - 1) for place, axis in zip(places, axes, strict=True)]
    cells = x[(image[:, None, None], channels[..., None], *inside)]
    return widen(cells), np.asarray(np.equal(places, inside).all(0))


def finished(case: Case, sums: Array, parameters: dict[str, Array]) -> Any:
    """With any bias, and requantised if the operator does that, but not rounded."""
    bias = widen(np.asarray(parameters.get("bias", 0)))
    sums = sums * case.attrs.get("alpha", 1) + bias * case.attrs.get("beta", 1)
    if "y_scale" not in parameters:
        return sums
    a, b, y = (parameters[f"{name}_scale"].astype(np.float64) for name in "aby")
    return np.clip(sums * a * b / y + parameters["y_zero"], *value_range(case.outputs[0].dtype))
