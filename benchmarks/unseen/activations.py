"""Elementwise functions."""

import math

import numpy as np
from scipy import special

from .arithmetic import (
    BF16,
    F16,
    F32,
    LN2,
    chop,
    exp_base2,
    exp_bits,
    exp_polynomial,
    fma,
    horner,
    loads,
    rounder,
    rsqrt,
    skips_tail,
)
from .family import FINE, HALF, SHORT, SINGLE, Family, drawn, row, setting

ROOT_HALF, ROOT_2_PI = math.sqrt(0.5), math.sqrt(2 / math.pi)


def activate(case, x, *more, formula):
    """A formula takes the input, a rounding to the case's type, and any attributes and further inputs."""
    return formula(x, rounder(case), *more, **case.attrs)


def logistic(x, exp=np.exp):
    return 1 / (1 + exp(-x))


def logistic_reflected(x):
    e = exp_polynomial(-np.abs(x))
    return np.where(x < 0, e / (1 + e), 1 - e / (1 + e))


def tanh_expm1(x):
    e = np.expm1(-2 * np.abs(x))
    return np.copysign(e / (e + 2), x)


def tanh_pade(x):
    x = np.clip(x, -3, 3)
    return x * (27 + x * x) / (27 + 9 * x * x)


def log_series(x, terms=5):
    mantissa, exponent = np.frexp(x)
    low = mantissa < ROOT_HALF
    mantissa, exponent = np.where(low, 2 * mantissa, mantissa), exponent - low
    s = (mantissa - 1) / (mantissa + 1)
    return fma(exponent, F32(LN2), s * horner(s * s, [2 / (2 * i + 1) for i in range(terms)]))


def erf_three_terms(x):
    """Abramowitz and Stegun 7.1.25."""
    t = 1 / (1 + 0.47047 * np.abs(x))
    return np.copysign(1 - horner(t, [0, 0.3480242, -0.0958798, 0.7478556]) * np.exp(-x * x), x)


def table(function, x, limit, size):
    knots = np.linspace(-limit, limit, size)
    return np.interp(x, knots, function(knots)).astype(F32)


def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def mish_one_exp(x):
    e = np.exp(np.minimum(x, 20))
    n = e * (e + 2)
    return x * (n / (n + 2))


def gelu_erf(x):
    return 0.5 * x * (1 + special.erf(x * ROOT_HALF))


def gelu_tanh(x, cubic=0.044715):
    return 0.5 * x * (1 + np.tanh(ROOT_2_PI * (x + cubic * x * x * x)))


def gelu_tanh_steps(x, r, **_):
    inner = r(ROOT_2_PI * r(x + r(0.044715 * r(x * x * x))))
    return r(0.5 * x) * r(1 + r(np.tanh(inner)))


def plain(function):
    return lambda x, r, **_: function(x)


def family(op, name=None, **attrs):
    shapes = [[37, 333], [4099], [2, 5, 9, 27], [16, 1024], [4, 32, 64], [3, 2001]]
    made = Family(name or op.lower(), activate, [row(op, shape, **attrs) for shape in shapes])
    FAMILIES.append(made)
    return made


def stale_lane(y):
    y.reshape(-1)[7::8] = 0
    return y


FAMILIES = []
WIDE = {"normal": [0, 30]}

f = family("Gelu")
f.sound("erf", "PyTorch's gelu", formula=plain(gelu_erf))
f.sound("erfc", "JAX's gelu", formula=plain(lambda x: 0.5 * x * special.erfc(-x * ROOT_HALF)))
f.sound("steps", "BERT's original", formula=lambda x, r, **_: r(0.5 * x) * r(1 + r(special.erf(r(x * ROOT_HALF)))))
f.sound("wide", "CUTLASS GELU with normcdf", drawn(f.rows, WIDE), formula=plain(lambda x: x * special.ndtr(x)))
f.fault("tanh-form", "approximation ignored-attribute", "The other Gelu", types=SINGLE, formula=plain(gelu_tanh))
f.fault("quick", "approximation", "QuickGELU", types=FINE, formula=plain(lambda x: x * logistic(1.702 * x)))
f.fault("half-table", "float16 approximation tf32", "ggml's table by half inputs", types=SINGLE, load=loads(F16, 1))
f.fault("write-tail", "tail unwritten zero border", "No remainder loop", f.rows[:3:2], finish=skips_tail(8))

f = family("Gelu", "gelu-tanh", approximate="tanh")
f.sound("tanh", "vLLM's gelu_tanh", formula=plain(gelu_tanh))
f.sound(
    "logistic", "ggml's vector form", formula=plain(lambda x: x * logistic(2 * ROOT_2_PI * x * (1 + 0.044715 * x * x)))
)
f.sound("steps", "Hugging Face's NewGELU", formula=gelu_tanh_steps)
f.fault("erf-form", "approximation ignored-attribute", "The other Gelu", types=SINGLE, formula=plain(gelu_erf))
TYPO = plain(lambda x: gelu_tanh(x, 0.04715))
f.fault("constant", "approximation", "A digit is missing from 0.044715", types=SINGLE, formula=TYPO)

f = family("Sigmoid")
f.sound("libm", "PyTorch's sigmoid", f.rows + drawn(f.rows[:2], WIDE), formula=plain(logistic))
f.sound("reflected", "XNNPACK's rr2 polynomial", formula=plain(logistic_reflected))
f.sound("exp2", "tl.sigmoid", formula=plain(lambda x: logistic(x, exp_base2)))
f.sound("steps", "hexp and hrcp", formula=lambda x, r: 1 / r(1 + r(np.exp(-x))), types=("float32", "bfloat16"))
f.fault("table", "approximation saturation", "33 knots", types=FINE, formula=plain(lambda x: table(logistic, x, 8, 33)))
f.fault(
    "clamped", "saturation approximation", "Clamps at 6", types=FINE, formula=plain(lambda x: logistic(x.clip(-6, 6)))
)
RATIO = plain(lambda x: np.exp(x) / (1 + np.exp(x)))
f.fault("ratio", "overflow nan", "exp(x) / (1 + exp(x))", drawn(f.rows, {"normal": [0, 50]}), formula=RATIO)

f = family("Tanh")
f.sound("libm", "SLEEF's tanhf", formula=plain(np.tanh))
f.sound("expm1", "XNNPACK's expm1minus", f.rows + drawn(f.rows[:2], WIDE), formula=plain(tanh_expm1))
f.fault("pade", "approximation saturation", "A short rational", formula=plain(tanh_pade))
RATIO = plain(lambda x: np.expm1(2 * x) / (np.exp(2 * x) + 1))
f.fault("ratio", "overflow nan", "A ratio of exponentials", drawn(f.rows, WIDE), formula=RATIO)
f.fault("lane", "lane zero unwritten", "A store mask lacks its top bit", finish=stale_lane)

f = family("Swish")
f.sound("divide", "vLLM's silu", formula=plain(lambda x: x / (1 + np.exp(-x))))
f.sound("polynomial", "ggml's vector silu", formula=plain(lambda x: x / (1 + exp_polynomial(-x))))
f.sound("steps", "Sigmoid, then Mul", formula=lambda x, r, **_: x * r(logistic(x)))
f.sound("alpha", "oneDNN's swish", setting(f.rows, alpha=1.702), formula=lambda x, r, alpha: x * logistic(alpha * x))
SILU = plain(lambda x: x * logistic(x))
ALPHA = setting(f.rows, alpha=1.702)
f.fault("alpha-ignored", "ignored-attribute approximation", "Always SiLU", ALPHA, like="alpha", formula=SILU)
f.fault("hard", "approximation", "HardSwish in its place", formula=plain(lambda x: x * np.clip(x / 6 + 0.5, 0, 1)))
f.fault("chopped", "truncation rounding", "The store drops the low bits", types=SHORT, store=chop)

f = family("Softplus")
f.sound("log1p", "JAX's logaddexp", f.rows + drawn(f.rows[:2], WIDE), formula=plain(softplus))
f.sound("threshold", "PyTorch's softplus", formula=plain(lambda x: np.where(x > 20, x, np.log1p(np.exp(x)))))
f.fault(
    "naive",
    "overflow",
    "No threshold",
    drawn(f.rows, {"normal": [0, 50]}),
    formula=plain(lambda x: np.log1p(np.exp(x))),
)
EARLY = plain(lambda x: np.where(x > 5, x, softplus(x)))
f.fault("early-threshold", "approximation", "Linear from 5", types=FINE, formula=EARLY)

f = family("Mish")
f.sound("libm", "PyTorch's mish", formula=plain(lambda x: x * np.tanh(softplus(x))))
f.sound("one-exp", "oneDNN's mish", formula=plain(mish_one_exp))
f.fault("bf16-input", "bfloat16", "A reorder to bfloat16", types=FINE, load=loads(BF16, 1))

f = family("Exp")
f.sound("polynomial", "Cephes and MLAS", formula=plain(exp_polynomial))
f.sound("libm", "NumPy's SIMD exp", formula=plain(np.exp))
f.fault("quartic", "approximation", "Too few terms", types=SINGLE, formula=plain(lambda x: exp_polynomial(x, 4)))
f.fault("bits", "approximation", "Schraudolph's exponential", formula=plain(exp_bits))
FLUSHED = plain(lambda x: np.where(x < -14 * LN2, 0, exp_polynomial(x)))
f.fault("cut-off", "flushed zero", "No subnormals", drawn(f.rows, {"uniform": [-16, -8]}), HALF, formula=FLUSHED)

f = family("Log")
f.sound("series", "SLEEF's logf", formula=plain(log_series))
f.sound("log2", "log2f times ln 2", formula=plain(lambda x: np.log2(x) * LN2))
f.fault("short", "approximation", "Too few terms", types=SINGLE, formula=plain(lambda x: log_series(x, 2)))

f = family("Erf")
f.sound("libm", "CUDA's erff", formula=plain(special.erf))
f.fault("three-terms", "approximation", "A handbook formula", types=SINGLE, formula=plain(erf_three_terms))

f = family("Sqrt")
f.sound("rsqrt", "x times rsqrtf", formula=plain(lambda x: x * rsqrt(x)))
f.fault("estimate", "approximation", "One Newton step", types=FINE, formula=plain(lambda x: x * rsqrt(x, 1)))

f = family("Elu", alpha=0.7)
f.sound("expm1", "PyTorch's elu", formula=lambda x, r, alpha: np.where(x > 0, x, alpha * np.expm1(x)))
f.sound("exp", "oneDNN's elu", formula=lambda x, r, alpha: np.where(x > 0, x, alpha * (exp_polynomial(x) - 1)))
f.fault(
    "alpha-ignored", "ignored-attribute gain", "alpha is 1", formula=plain(lambda x: np.where(x > 0, x, np.expm1(x)))
)

f = family("Selu")
f.sound(
    "folded",
    "PyTorch's selu",
    formula=lambda x, r, alpha, gamma: np.where(x > 0, gamma * x, alpha * gamma * np.expm1(x)),
)
SHORTENED = plain(lambda x: np.where(x > 0, 1.05 * x, 1.05 * 1.67 * np.expm1(x)))
f.fault("constants", "ignored-attribute gain approximation", "Constants of three digits", types=FINE, formula=SHORTENED)

f = family("HardSwish")
f.sound("fma", "XNNPACK's hswish", formula=plain(lambda x: x * np.clip(fma(x, F32(1 / 6), 0.5), 0, 1)))
f.sound("relu6", "PyTorch's hardswish", formula=plain(lambda x: x * np.clip(x + 3, 0, 6) / 6))
FIFTH = plain(lambda x: x * np.clip(0.2 * x + 0.5, 0, 1))
f.fault("slope", "approximation ignored-attribute", "HardSigmoid's default slope", formula=FIFTH)

f = family("LeakyRelu", alpha=0.1)
f.sound("select", "cuDNN's pointwise kernel", formula=lambda x, r, alpha: np.where(x < 0, alpha * x, x))
DEFAULT = plain(lambda x: np.where(x < 0, 0.01 * x, x))
f.fault("default-slope", "ignored-attribute gain", "The default alpha", formula=DEFAULT)

f = family("Softsign")
f.sound("divide", "Eigen's softsign", formula=plain(lambda x: x / (1 + np.abs(x))))
f.sound("steps", "PyTorch's composite softsign", formula=lambda x, r: x / r(1 + np.abs(x)))

f = family("HardSigmoid")
f.sound("fma", "MLAS's HardSigmoid", formula=lambda x, r, alpha, beta: np.clip(fma(x, alpha, beta), 0, 1))
