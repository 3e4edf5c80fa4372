"""Activations, library functions and arithmetic."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from opvet.core.case import Case
from opvet.judge.diagnosis.precision import with_bits
from opvet.numerics.formats import FLOAT32, FLOAT64, Array
from opvet.tools.catalogue.kernel import FLOATS, HALVES, TIGHTER, Keep, Kernel, both_ways, unrounded

Function = Callable[[Array], Array]
_UP_TO_32_BITS = ("float32", *HALVES)


def _erf(x: Array) -> Array:
    import scipy.special

    return np.asarray(scipy.special.erf(x))


def _short_erf(x: Array) -> Array:
    """Abramowitz and Stegun's 7.1.26, which several runtimes ship. Its accuracy is absolute."""
    t = 1 / (1 + 0.3275911 * np.abs(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return np.copysign(1 - series * np.exp(-x * x), x)


def _polynomial_exp(x: Array, degree: int) -> Array:
    """A power of two times a series in the rest. The reduction is exact, as with a two-part ln 2."""
    bounded = np.clip(x, -200, 200).astype(FLOAT64)
    whole = np.nan_to_num(np.rint(bounded / math.log(2)))
    rest = (bounded - whole * math.log(2)).astype(x.dtype)
    series = reduce(lambda y, n: y * rest + 1 / math.factorial(n), range(degree, -1, -1), np.zeros_like(rest))
    return np.ldexp(series, whole.astype(int))


def _sigmoid(keep: Keep, x: Array) -> Array:
    # exp(−x) itself would overflow float16 where the result is still a number.
    small = keep(np.exp(-np.abs(x)))
    return keep(np.where(x < 0, small, 1) / keep(1 + small))


def _softplus(keep: Keep, x: Array) -> Array:
    return keep(np.maximum(x, 0) + keep(np.log(keep(1 + keep(np.exp(-np.abs(x)))))))


def _gelu(keep: Keep, x: Array, approximate: str, erf: Function = _erf) -> Array:
    if approximate == "tanh":
        inner = keep(x + keep(0.044715 * keep(x * x * x)))
        gate = np.tanh(keep(math.sqrt(2 / math.pi) * inner))
    else:
        gate = erf(keep(x * math.sqrt(0.5)))
    return keep(0.5 * x) * keep(1 + keep(gate))


def _elu(keep: Keep, x: Array, alpha: float, gamma: float = 1, width: float = 1) -> Array:
    return gamma * np.where(x < 0, keep(alpha * keep(keep(np.exp(keep(x / width))) - 1)), x)


def _hard_sigmoid(keep: Keep, x: Array, alpha: float = 1 / 6, beta: float = 0.5) -> Array:
    return keep(np.clip(keep(alpha * x) + beta, 0, 1))


_LIBRARY: dict[str, Function] = {
    **{name: getattr(np, name.lower()) for name in "Reciprocal Sqrt Exp Log Sin Cos Tan Sinh Cosh Tanh".split()},  # noqa: SIM905
    **{f"A{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "Erf": _erf,
}
_ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "Sigmoid": _sigmoid,
    "Softplus": _softplus,
    "Softsign": lambda keep, x: x / keep(1 + np.abs(x)),
    "Elu": _elu,
    "Selu": _elu,
    "Celu": lambda keep, x, alpha: _elu(keep, x, alpha, width=alpha),
    "Gelu": _gelu,
    "Mish": lambda keep, x: x * keep(np.tanh(_softplus(keep, x))),
    "Swish": lambda keep, x, alpha: x * _sigmoid(keep, keep(alpha * x)),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda keep, x: x * _hard_sigmoid(keep, x),
    "LeakyRelu": lambda keep, x, alpha: np.where(x < 0, alpha * x, x),
}


def _function(case: Case, keep: Keep, x: Array) -> Array:
    return _LIBRARY[case.op](x) if case.op in _LIBRARY else _ACTIVATIONS[case.op](keep, x, **case.attrs)


def _through_tanh(case: Case, x: Array) -> Array:
    gate = 0.5 * np.tanh(0.5 * case.attrs.get("alpha", 1) * x) + 0.5
    return gate if case.op == "Sigmoid" else x * gate


def _with_short_erf(case: Case, x: Array) -> Array:
    return _short_erf(x) if case.op == "Erf" else _gelu(unrounded, x, case.attrs["approximate"], _short_erf)


def _from_table(case: Case, x: Array) -> Array:
    points = np.linspace(-8, 8, 32)
    between = np.interp(x, points, _function(case, unrounded, points))
    return np.where(np.abs(x) < 8, between, _function(case, unrounded, x))


def _straight_exp(case: Case, x: Array) -> Array:
    """Straight lines between powers of two, as writing into the exponent's bits gives."""
    power = np.clip(x * math.log2(math.e), -200, 200)
    return np.exp2(np.floor(power)) * (1 + power % 1)


def _naive(case: Case, x: Array) -> Array:
    grown = np.exp(x)
    if case.op == "Softplus":
        return np.log(1 + grown)
    return grown / (1 + grown) if case.op == "Sigmoid" else (grown * grown - 1) / (grown * grown + 1)


def _roughly_reduced(case: Case, x: Array) -> Array:
    turn = FLOAT32.type(2 * math.pi)
    return _LIBRARY[case.op](x - np.rint(x / turn) * turn)


def _added(case: Case, keep: Keep, *terms: Array) -> Array:
    total = reduce(lambda total, term: keep(total) + term, terms)
    return total if case.op == "Sum" else keep(total) / len(terms)


def _through_log(case: Case, x: Array, y: Array) -> Array | None:
    return np.exp2(y.astype(x.dtype) * np.log2(x)) if (x > 0).all() else None


def _fault(name: str, ops: str, dtypes: tuple[str, ...], compute: Callable[..., Any], *rest: Any) -> Kernel:
    return Kernel(name, tuple(ops.split()), dtypes, compute, *rest or (TIGHTER,))


_ARITHMETIC: dict[str, Any] = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}

KERNELS = [
    Kernel("library function", tuple(_LIBRARY), FLOATS, lambda case, x: _LIBRARY[case.op](x)),
    *both_ways("activation", tuple(_ACTIVATIONS), _function),
    Kernel("exp by a polynomial", ("Exp",), _UP_TO_32_BITS, lambda case, x: _polynomial_exp(x, 7)),
    Kernel("sigmoid through tanh", ("Sigmoid", "Swish"), FLOATS, _through_tanh),
    Kernel("erf with absolute accuracy", ("Erf", "Gelu"), _UP_TO_32_BITS, _with_short_erf),
    Kernel("one operation", tuple(_ARITHMETIC), FLOATS, lambda case, a, b: _ARITHMETIC[case.op](a, b)),
    Kernel("multiply by the reciprocal", ("Div",), FLOATS, lambda case, a, b: a * (1 / b)),
    Kernel("power through a logarithm", ("Pow",), FLOATS, _through_log),
    *both_ways("sum of tensors", ("Sum", "Mean"), _added),
    *both_ways(
        "product and sum", ("Affine",), lambda case, keep, x: keep(x * case.attrs["alpha"]) + case.attrs["beta"]
    ),
    _fault("32-entry table", "Sigmoid Tanh Erf Gelu Swish Mish Softplus Elu", FLOATS, _from_table),
    _fault("Gelu as x·sigmoid(1.702x)", "Gelu", FLOATS, lambda case, x: x * _sigmoid(unrounded, 1.702 * x)),
    _fault("Swish for HardSwish", "HardSwish", FLOATS, lambda case, x: x * _sigmoid(unrounded, x)),
    _fault("exp by a quartic", "Exp", ("float32", "float64"), lambda case, x: _polynomial_exp(x, 4)),
    _fault("exp by straight lines", "Exp", FLOATS, _straight_exp),
    _fault(
        "14-bit estimate, never refined",
        "Reciprocal Sqrt",
        ("float32", "float64"),
        lambda case, x: with_bits(_LIBRARY[case.op](x), 14),
    ),
    _fault("14-bit reciprocal", "Div", ("float32", "float64"), lambda case, a, b: a * with_bits(1 / b, 14)),
    _fault(
        "exp overflows on the way",
        "Sigmoid Tanh Softplus",
        _UP_TO_32_BITS,
        _naive,
        "inputs above 90, such as {normal: [0, 100]}",
        ("nan", "overflow"),
        {"normal": [0, 100]},
    ),
    _fault(
        "range reduced with a float32 π",
        "Sin Cos",
        ("float32",),
        _roughly_reduced,
        "large angles, such as {uniform: [-1000, 1000]}",
        (),
        {"uniform": [-1000, 1000]},
    ),
    _fault(
        "ties away from zero",
        "Round",
        FLOATS,
        lambda case, x: np.trunc(x + np.copysign(0.5, x)),
        "exact ties, such as 0.5 and 2.5",
        ("rounding",),
    ),
    _fault("rounds towards zero", "Floor Ceil", FLOATS, lambda case, x: np.trunc(x), "both signs", ("rounding",)),
]
