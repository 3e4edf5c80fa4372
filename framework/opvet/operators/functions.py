"""Elementwise functions of one tensor, a row each."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from opvet.core.data import log_uniform, normal, uniform
from opvet.numerics.allowance import one_step, picked, rounded
from opvet.numerics.expected import either, integer_result, or_where, unless_overflowed, unspecified
from opvet.numerics.formats import FLOAT32, FLOAT64, is_float, round_to
from opvet.numerics.functions import library, natively, with_floor
from opvet.numerics.precision import arithmetic
from opvet.numerics.rerun import PLAIN, evaluating
from opvet.numerics.tiles import elementwise
from opvet.numerics.traced import any_form, function, held_beside, plain
from opvet.operators.base import Array, Case, Data, Draw, Expected, Operator, Shape, Tensor, Test, require
from opvet.operators.common import NUMBERS, or_any_integer, same_shape, same_shape_after, sample_unary

# A gate is accurate to a few roundings of 1, and x multiplies that until the gate has closed.
_GATE_ROUNDINGS, _GATE_CLOSED = 4, 20
_PLAIN_SOFTPLUS = 10  # up to this size of x, kernels take log(1 + exp(x)) as it stands
_LOGITS = normal(0, 3)
_POSITIVE = log_uniform(1e-2, 1e2)
_SLOPES = (0.01, 0.3, 1.0, 2.5, -1.5)
_SHRINKS = {"lambd": (0.3, 2.0), "bias": (0.3, 1.0)}
GELU_MODES = {"approximate": ("none", "tanh")}
_SIGNED = one_step._replace(rounds=False, signed=True)

Samples = Mapping[str, Sequence[Any]]


def unary(
    name: str, compute: Callable[..., Any], data: Data | None = None, samples: Samples | None = None, **details: Any
) -> Operator:
    """`compute(x, **attrs)` gives the result. `samples` has the attribute values worth trying."""

    @elementwise
    def reference(case: Case, x: Array) -> Any:
        return compute(x, **case.attrs)

    def sample(draw: Draw) -> Test:
        attrs = {key: draw.pick(values) for key, values in (samples or {}).items() if draw.chance(0.7)}
        return {**sample_unary(draw), "attrs": attrs}

    details = {"allowance": one_step, "shapes": same_shape, "since": 6, "kinds": ("float",), **details}
    return Operator(name, reference, data={"*": or_any_integer(data or uniform(-1, 1))}, sample=sample, **details)


def _library(name: str, evaluate: Callable[[Array], Array], data: Data) -> Operator:
    return unary(name, lambda x: natively(library(name.lower(), evaluate, x)), data)


def _near_zero(name: str, evaluate: Callable[[Array], Array], data: Data) -> Operator:
    """These exist for small arguments, so their data has some. ONNX has them keep the sign of a zero."""
    data = data._replace(special=(1e-3, -1e-4, 1e-6, -1e-8))
    return unary(name, lambda x: natively(library(name.lower(), evaluate, x)).but(signed=True), data, since=29)


def _activation(
    name: str,
    formula: Callable[..., Array],
    samples: Samples | None = None,
    *,
    is_gated: bool = False,
    has_constants: bool = False,
    **details: Any,
) -> Operator:
    def compute(x: Array, **attrs: Any) -> Expected:
        result, x, settings = with_floor(Expected(formula(x, **attrs))), plain(x), arithmetic()
        if is_gated and settings.tracks:
            slope = attrs.get("alpha", 1.0) or 1.0
            result.bound += np.clip(-slope * x, 0, _GATE_CLOSED) * (_GATE_ROUNDINGS * settings.unit / abs(slope))
        with evaluating(PLAIN):
            if has_constants and settings.registers == FLOAT64:
                # ONNX's own definition holds them in float32.
                result = either(result, formula(x, **attrs, constant=lambda value: float(np.float32(value))))
            if np.isinf(x).any():
                # The formula may multiply infinity by zero, where a careful kernel gives the limit.
                result = or_where(result, np.isnan(result.value), formula(np.clip(x, -1e100, 1e100), **attrs))
        # Each is close to a line or a constant there, with no difference of like terms.
        return result.but(is_steady=lambda: (x > 0) & (attrs.get("alpha", 1) > 0))

    return unary(name, compute, _LOGITS, samples, allowance=rounded, sound_in_float32=True, **details)


def _or_at_nan(result: Array | Expected, x: Array, *readings: float) -> Expected:
    """ONNX defines some functions by comparisons, max or min, and does not say what those make of NaN."""
    return or_where(result, x != x, np.nan, *readings)


def _signed(compute: Callable[[Array], Array]) -> Callable[[Array], Array | Expected]:
    return lambda x: compute(x) if x.dtype.kind == "f" else integer_result(compute, x)


def _in_float64(name: str, x: Array) -> Array:
    """scipy has no long double. Its error of up to 2 ulps comes out of a float64 kernel's allowance of 9."""
    import scipy.special

    return np.asarray(getattr(scipy.special, name)(np.asarray(x, np.float64)), x.dtype)


def _erfc(x: Array) -> Array:
    """In float32, for a quick pass, it is formula 7.1.26 of Abramowitz and Stegun, which errs by 1.5e-7."""
    if x.dtype != FLOAT32:
        return _in_float64("erfc", x)
    t, tail = (1 / 0.3275911) / (np.abs(x) + 1 / 0.3275911), np.exp(-(x * x))
    series = t * 1.061405429
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series += coefficient
        series *= t
    tail *= series
    tail -= (x < 0) * np.float32(2)
    return np.abs(tail)


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def logistic(x: Array) -> Array:
    if arithmetic().declared.tensors is None:
        return sigmoid(x)
    # In 16 bits this loses the tail, so it must be declared.
    return any_form(lambda: sigmoid(x), lambda: np.tanh(x * 0.5) * 0.5 + 0.5)


def softplus(x: Array) -> Array:
    stable = np.maximum(x, 0) + np.log1p(held_beside(np.exp(-np.abs(x)), 1))
    return any_form(lambda: stable, lambda: np.where(np.abs(plain(x)) < _PLAIN_SOFTPLUS, np.log(1 + np.exp(x)), stable))


def gelu(x: Array, approximate: str, constant: Callable[[float], float] = float) -> Array:
    """Kernels add 1 to the erf or tanh. The gate here is that sum, found in a way that keeps its tail."""
    if approximate == "tanh":
        inner = math.sqrt(constant(2 / np.pi)) * (x + constant(0.044715) * (x * x * x))
        gate = function(lambda values: 2 * sigmoid(2 * values), inner)
    else:
        gate = function(_erfc, x * -math.sqrt(0.5))
    return x * 0.5 * held_beside(gate, -1)


def hard_swish(x: Array, constant: Callable[[float], float] = float) -> Array:
    return any_form(lambda: x * np.clip(x * constant(1 / 6) + 0.5, 0, 1), lambda: x * np.clip(x + 3, 0, 6) / 6)


def elu(x: Array, alpha: float, gamma: float = 1, *, is_smooth: bool = False) -> Array:
    y = np.where(plain(x) < 0, alpha * held_beside(np.expm1(x / alpha if is_smooth else x), 1), x)
    return y if gamma == 1 else gamma * y


def _check_celu(case: Case) -> None:
    require(case.attrs["alpha"] != 0, "Celu divides by alpha, so it cannot be 0", "attrs", "alpha")


def hard_sigmoid(x: Array, alpha: float, beta: float) -> Expected:
    y = np.clip(x * alpha + beta, 0, 1)
    return unspecified(y, np.isnan(y))


def leaky(x: Array, alpha: Any) -> Array:
    return np.where(x < 0, x * alpha, x)


def _as_stored(attribute: float) -> Array:
    return round_to(np.asarray(attribute), arithmetic().storage)


def thresholded_relu(x: Array, alpha: float) -> Array | Expected:
    return _or_at_nan(either(np.where(x > alpha, x, 0), np.where(x > _as_stored(alpha), x, 0)), x)


def shrink(x: Array, bias: float, lambd: float) -> Array | Expected:
    if x.dtype.kind != "f":
        return _integer_shrink(x, bias, lambd)

    def shrunk(limit: Any) -> Array:
        return np.where(plain(x) < -limit, x + bias, np.where(plain(x) > limit, x - bias, 0))

    return _or_at_nan(either(shrunk(lambd), shrunk(_as_stored(lambd))), x)


def _integer_shrink(x: Array, bias: float, lambd: float) -> Expected:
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


_rounding = partial(unary, allowance=_SIGNED, jumps=True)

OPERATORS = [
    unary("Abs", _signed(np.abs), kinds=NUMBERS, allowance=_SIGNED),
    unary("Neg", _signed(np.negative), kinds=NUMBERS, allowance=_SIGNED),
    unary("Sign", lambda x: _or_at_nan(np.sign(x), x, 0, 1, -1), kinds=NUMBERS, jumps=True),
    _rounding("Ceil", np.ceil, uniform(-20, 20)),
    _rounding("Floor", np.floor, uniform(-20, 20)),
    _rounding("Round", np.rint, uniform(-20, 20)._replace(special=(-2.5, -1.5, -0.5, 0.5, 1.5, 2.5))),
    _library("Reciprocal", np.reciprocal, _POSITIVE._replace(signed=True)),
    _library("Sqrt", np.sqrt, _POSITIVE),
    _library("Exp", np.exp, uniform(-10, 10)),
    _library("Log", np.log, _POSITIVE),
    _near_zero("Expm1", np.expm1, normal(0, 2)),
    _near_zero("Log1p", np.log1p, uniform(-0.9, 3)),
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
    unary("Relu", lambda x: _or_at_nan(np.maximum(x, 0), x, 0), kinds=NUMBERS, allowance=picked),
    unary("LeakyRelu", leaky, None, {"alpha": _SLOPES}, allowance=rounded),
    unary("ThresholdedRelu", thresholded_relu, _LOGITS, {"alpha": (0.0, *_SLOPES)}, jumps=True),
    unary("HardSigmoid", hard_sigmoid, normal(0, 2), {"alpha": _SLOPES, "beta": (0.0, 0.6)}, allowance=rounded),
    unary("Shrink", shrink, _LOGITS, _SHRINKS, kinds=NUMBERS, shapes=_shrink_shape, jumps=True, allowance=rounded),
    _activation("Sigmoid", logistic),
    _activation("Softplus", softplus, since=1),
    _activation("Softsign", lambda x: x / (1 + np.abs(x)), since=1),
    _activation("Elu", elu, {"alpha": _SLOPES}),
    _activation("Selu", elu, {"alpha": _SLOPES, "gamma": (0.5, 3.0)}),
    _activation(
        "Celu", partial(elu, is_smooth=True), {"alpha": (0.3, 2.5, -4.0)}, shapes=same_shape_after(_check_celu)
    ),
    _activation("Gelu", gelu, GELU_MODES, has_constants=True, choices=GELU_MODES),
    _activation("Mish", lambda x: x * np.tanh(softplus(x)), is_gated=True),
    _activation("Swish", lambda x, alpha: x * logistic(alpha * x), {"alpha": (0.5, 1.702)}, is_gated=True),
    _activation("HardSwish", hard_swish, has_constants=True),
]
