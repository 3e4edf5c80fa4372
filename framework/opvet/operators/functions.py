"""Elementwise functions of one tensor, a row each."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opvet.core.case import Case, Tensor
from opvet.core.data import Data, integers, log_uniform, normal, uniform
from opvet.core.draw import Draw
from opvet.core.errors import require
from opvet.core.operator import Operator
from opvet.numerics.allowance import rounded, ulps
from opvet.numerics.approx import (
    Approx,
    approx,
    either,
    factor,
    function,
    integer_result,
    unless_overflowed,
    unspecified,
)
from opvet.numerics.formats import FLOAT64, Array, Shape, is_float, round_to, value_range
from opvet.numerics.precision import arithmetic
from opvet.numerics.tiles import elementwise
from opvet.operators.common import same_shape, sample_unary, storage_unit

# Shipped activations are accurate in their tails only to 18 roundings of 1.
_ABSOLUTE_FLOOR = 32
_LOGITS = normal(0, 3)
_POSITIVE = log_uniform(1e-2, 1e2)
_SLOPES = (0.01, 0.3, 1.0, 2.5, -1.5)
_GELU_MODES = {"approximate": ("none", "tanh")}
_NUMBERS = ("float", "int")

Samples = Mapping[str, Sequence[Any]]


def unary(
    name: str, compute: Callable[..., Any], data: Data | None = None, samples: Samples | None = None, **details: Any
) -> Operator:
    """`compute(x, **attrs)` gives the result with its allowance. `samples` has the attribute values worth trying."""

    @elementwise
    def reference(case: Case, x: Array) -> Any:
        return compute(x, **case.attrs)

    def default(case: Case, x: Tensor) -> Data:
        return (data or uniform(-1, 1)) if is_float(x.dtype) else integers(*value_range(x.dtype))

    def sample(draw: Draw) -> dict[str, Any]:
        attrs = {key: draw.pick(values) for key, values in (samples or {}).items() if draw.chance(0.7)}
        return {**sample_unary(draw), "attrs": attrs}

    details = {"allowance": rounded, "shapes": same_shape, "since": 6, "kinds": ("float",), **details}
    return Operator(name, reference, data={"*": default}, sample=sample, **details)


def _library(name: str, evaluate: Callable[[Array], Array], data: Data, *, error: float = 8) -> Operator:
    """A function that kernels approximate to `error` ulps of float32, or natively to one of a narrower type."""
    return unary(name, lambda x: function(evaluate, x, ulps=error), data, allowance=ulps(1))


def _activation(
    name: str,
    evaluate: Callable[..., Array],
    samples: Samples | None = None,
    gain: Callable[..., Any] = lambda x, **attrs: 0.0,
    *,
    has_constants: bool = False,
    **details: Any,
) -> Operator:
    """A function composed of a few steps, of which one is only accurate beside 1 and then grows by `gain`."""

    def compute(x: Array, **attrs: Any) -> Approx:
        result = function(lambda values: evaluate(values, **attrs), x)
        settings = arithmetic()
        floor = np.maximum(np.abs(result.value), 1) * (_ABSOLUTE_FLOOR * settings.unit + 2 * storage_unit())
        result = result.loosened(floor + gain(x, **attrs) * (4 * settings.unit + storage_unit()))
        if has_constants and settings.registers == FLOAT64:
            # ONNX's own definition holds them in float32.
            result = either(result, evaluate(x, **attrs, constant=np.float32))
        if np.isinf(x).any():
            # The formula may multiply infinity by zero, where a careful kernel gives the limit.
            limit = evaluate(np.clip(x, -1e100, 1e100), **attrs)
            result = either(result, np.where(np.isnan(result.value), limit, result.value))
        return result

    return unary(name, compute, _LOGITS, samples, allowance=ulps(2), **details)


def _or_at_nan(result: Array | Approx, x: Array, *readings: float) -> Array | Approx:
    """ONNX defines some functions by comparisons, max or min, and does not say what those make of NaN."""
    is_nan = x != x
    if not is_nan.any():
        return result
    return either(result, *(np.where(is_nan, reading, approx(result).value) for reading in (np.nan, *readings)))


def _signed(compute: Callable[[Array], Array]) -> Callable[[Array], Array | Approx]:
    return lambda x: compute(x) if x.dtype.kind == "f" else integer_result(compute, x)


def _in_float64(name: str, x: Array) -> Array:
    """scipy has no long double. Its error of up to 2 ulps comes out of a float64 kernel's allowance of 9."""
    import scipy.special

    return np.asarray(getattr(scipy.special, name)(np.asarray(x, np.float64)), x.dtype)


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def gelu(x: Array, approximate: str, constant: Callable[[float], Any] = float) -> Array:
    if approximate == "tanh":
        return x * sigmoid(2 * math.sqrt(constant(2 / np.pi)) * x * (1 + constant(0.044715) * x * x))
    return x / 2 * _in_float64("erfc", x * -np.sqrt(0.5))


def hard_swish(x: Array, constant: Callable[[float], Any] = float) -> Array:
    return x * np.clip(x * constant(1 / 6) + 0.5, 0, 1)


def elu(x: Array, alpha: float, gamma: float = 1) -> Array:
    return gamma * np.where(x < 0, alpha * np.expm1(x), x)


def celu(x: Array, alpha: float) -> Array:
    return np.where(x < 0, alpha * np.expm1(x / alpha), x)


def _celu_shape(case: Case, x: Tensor) -> Shape:
    require(case.attrs["alpha"] != 0, "Celu divides by alpha, so it cannot be 0", "attrs", "alpha")
    return x.shape


def _gate_gain(x: Array, alpha: float = 1) -> Array:
    """x multiplies the error of a closing gate, until the gate is well below one rounding."""
    return np.clip(-alpha * x, 0, 3 - math.log(storage_unit())) / (abs(alpha) or 1)


def hard_sigmoid(x: Array, alpha: float, beta: float) -> Array | Approx:
    line = (approx(x) * factor(alpha)).stored() + factor(beta)
    is_on_slope = np.abs(line.value - 0.5) - line.worst < 0.5
    return unspecified(Approx(np.clip(line.value, 0, 1), np.where(is_on_slope, line.worst, 0)), np.isnan(line.value))


def leaky(x: Array, slope: Array | Approx) -> Approx:
    """`x`, times `slope` where it is negative."""
    scaled, is_negative = approx(x) * slope, x < 0
    return Approx(np.where(is_negative, scaled.value, x), np.where(is_negative, scaled.worst, 0))


def _as_stored(attribute: float) -> Array:
    return round_to(np.asarray(attribute), arithmetic().storage)


def thresholded_relu(x: Array, alpha: float) -> Array | Approx:
    return _or_at_nan(either(np.where(x > alpha, x, 0), np.where(x > _as_stored(alpha), x, 0)), x)


def shrink(x: Array, bias: float, lambd: float) -> Array | Approx:
    if x.dtype.kind != "f":
        return _integer_shrink(x, bias, lambd)

    def shrunk(limit: Any) -> Array:
        return np.where(x < -limit, x + bias, np.where(x > limit, x - bias, 0))

    room = np.where(np.abs(x) >= min(lambd, _as_stored(lambd)), (np.abs(x) - factor(bias)).worst, 0)
    return _or_at_nan(either(Approx(shrunk(lambd), room), shrunk(_as_stored(lambd))), x)


def _integer_shrink(x: Array, bias: float, lambd: float) -> Approx:
    limit = math.floor(lambd)
    direction = np.where(x < -limit, 1, np.where(x > limit, -1, 0))
    kept = np.where(direction, x, 0)
    # A fractional bias leaves a fractional result, which may be rounded either way.
    up, down = (kept + (direction * step).astype(x.dtype) for step in (math.ceil(bias), math.floor(bias)))
    towards_zero = np.where(np.abs(up) < np.abs(down), up, down)
    return either(unless_overflowed(towards_zero, kept + direction * bias), up, down)


def _shrink_shape(case: Case, x: Tensor) -> Shape:
    for name, value in case.attrs.items():
        require(is_float(x.dtype) or abs(value) < 2**63, f"{name} is too large for integers", "attrs", name)
    return x.shape


OPERATORS = [
    unary("Abs", _signed(np.abs), kinds=_NUMBERS),
    unary("Neg", _signed(np.negative), kinds=_NUMBERS),
    unary("Sign", lambda x: _or_at_nan(np.sign(x), x, 0, 1, -1), kinds=_NUMBERS),
    unary("Ceil", np.ceil, uniform(-20, 20)),
    unary("Floor", np.floor, uniform(-20, 20)),
    unary("Round", np.rint, uniform(-20, 20)._replace(special=(-2.5, -1.5, -0.5, 0.5, 1.5, 2.5))),
    _library("Reciprocal", np.reciprocal, _POSITIVE._replace(signed=True), error=2),
    _library("Sqrt", np.sqrt, _POSITIVE, error=2),
    _library("Exp", np.exp, uniform(-10, 10)),
    _library("Log", np.log, _POSITIVE),
    _library("Sin", np.sin, uniform(-10, 10)),
    _library("Cos", np.cos, uniform(-10, 10)),
    _library("Tan", np.tan, uniform(-10, 10)),
    _library("Asin", np.arcsin, uniform(-1, 1)),
    _library("Acos", np.arccos, uniform(-1, 1)),
    _library("Atan", np.arctan, _LOGITS),
    _library("Sinh", np.sinh, uniform(-10, 10)),
    _library("Cosh", np.cosh, uniform(-10, 10)),
    _library("Tanh", np.tanh, normal(0, 2)),
    _library("Asinh", np.arcsinh, _LOGITS),
    _library("Acosh", np.arccosh, log_uniform(1, 100)),
    _library("Atanh", np.arctanh, uniform(-0.93, 0.93)),
    _library("Erf", lambda x: _in_float64("erf", x), normal(0, 1.5)),
    unary("Relu", lambda x: _or_at_nan(np.maximum(x, 0), x, 0), kinds=_NUMBERS),
    unary("LeakyRelu", lambda x, alpha: leaky(x, factor(alpha)), None, {"alpha": _SLOPES}),
    unary("ThresholdedRelu", thresholded_relu, _LOGITS, {"alpha": (0.0, *_SLOPES)}),
    unary("HardSigmoid", hard_sigmoid, normal(0, 2), {"alpha": _SLOPES, "beta": (0.0, 0.6)}),
    unary("Shrink", shrink, _LOGITS, {"lambd": (0.3, 2.0), "bias": (0.3, 1.0)}, kinds=_NUMBERS, shapes=_shrink_shape),
    _activation("Sigmoid", sigmoid),
    _activation("Softplus", softplus, since=1),
    _activation("Softsign", lambda x: x / (1 + np.abs(x)), since=1),
    _activation("Elu", elu, {"alpha": _SLOPES}, lambda x, alpha: abs(alpha)),
    _activation("Selu", elu, {"alpha": _SLOPES, "gamma": (0.5, 3.0)}, lambda x, alpha, gamma: abs(alpha * gamma)),
    _activation("Celu", celu, {"alpha": (0.3, 2.5, -4.0)}, lambda x, alpha: abs(alpha), shapes=_celu_shape),
    _activation("Gelu", gelu, _GELU_MODES, has_constants=True, choices=_GELU_MODES),
    _activation("Mish", lambda x: x * np.tanh(softplus(x)), gain=_gate_gain),
    _activation("Swish", lambda x, alpha: x * sigmoid(alpha * x), {"alpha": (0.5, 1.702)}, _gate_gain),
    _activation("HardSwish", hard_swish, has_constants=True),
]
