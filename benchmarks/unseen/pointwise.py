"""Activations."""

import numpy as np
from scipy.special import erf

from .base import family, spec


def sigmoid(k, x):
    if k.has("table"):
        x = np.round(x.clip(-8, 8) * 16) / 16
    if k.has("hard"):
        return (x / 6 + 0.5).clip(0, 1)
    if k.has("mirrored"):
        e = k.exp(-abs(x))
        return k.div(np.where(x < 0, e, 1), 1 + e)
    return 1 / (1 + k.exp(-x))


def gelu(k, x):
    if k.has("quick"):
        return x * sigmoid(k, 1.702 * x)
    if (k.attr("approximate") == "tanh") != k.has("other-form"):
        inner = 0.7978845608028654 * (x + (0.04715 if k.has("typo") else 0.044715) * x * x * x)
        return x * sigmoid(k, 2 * inner) if k.has("logistic") else 0.5 * x * (1 + np.tanh(inner))
    return 0.5 * x * (1 + k.step(erf(x * 0.7071067811865476)))


def tanh(k, x):
    if k.has("pade"):
        return (x * (27 + x * x) / (27 + 9 * x * x)).clip(-1, 1)
    if k.has("exp-ratio"):
        return (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1)
    if k.has("expm1"):
        e = np.expm1(-2 * abs(x))
        return np.copysign(k.div(e, e + 2), x)
    return np.tanh(x)


def softplus(k, x):
    if k.has("threshold") or k.has("low-threshold"):
        return np.where(x > (5 if k.has("low-threshold") else 20), x, np.log1p(k.exp(x)))
    return np.log1p(np.exp(x)) if k.has("unguarded") else np.maximum(x, 0) + np.log1p(k.exp(-abs(x)))


def elu(k, x):
    below = np.expm1(x) if k.has("expm1") else k.exp(x) - 1
    return np.where(x > 0, x, below * (1 if k.has("no-alpha") else k.attr("alpha")))


def specs(wide=30, **attrs):
    return [spec([16, 512], **attrs), spec([7, 1003], **attrs), spec([3, 37, 45], data={"normal": [0, wide]}, **attrs)]


LOGISTIC = "direct: PyTorch; exp2: Triton; mirrored: XNNPACK; mirrored exp2 recip: oneDNN"
KERNELS = [
    *family("Sigmoid", sigmoid, specs(8), LOGISTIC, "table: approximation saturation; bit-exp; f16-in; chopped"),
    *family(
        "Swish",
        lambda k, x: x * k.step(sigmoid(k, x)),
        specs(3),
        LOGISTIC + "; stored: PyTorch in steps",
        "hard: approximation zero; table: approximation; last-tile",
    ),
    *family(
        "Gelu",
        gelu,
        specs(3) + specs(3, approximate="tanh"),
        "direct: PyTorch; logistic exp2: Triton; stored: BERT in steps",
        "other-form: approximation ignored-attribute; quick: approximation; typo: approximation ignored-attribute; "
        "bf16-in",
    ),
    *family(
        "Tanh",
        tanh,
        specs(),
        "direct: libm; expm1: XNNPACK; expm1 recip: SLEEF",
        "pade: approximation saturation; exp-ratio: overflow nan; chopped",
    ),
    *family(
        "Softplus",
        softplus,
        specs(),
        "threshold: PyTorch; stable: oneDNN; stable exp2: Triton",
        "low-threshold: approximation missing-terms; unguarded: overflow; bit-exp",
    ),
    *family(
        "Mish",
        lambda k, x: x * tanh(k, k.step(softplus(k, x))),
        specs(3),
        "threshold: PyTorch; expm1: oneDNN; stored: timm in steps",
        "pade: approximation; f16-in",
    ),
    *family(
        "Elu",
        elu,
        specs(3, alpha=0.5),
        "expm1: PyTorch; direct: MLAS; exp2: TensorRT",
        "no-alpha: ignored-attribute gain skipped-step; bit-exp",
    ),
    *family("Exp", lambda k, x: k.exp(x), specs(2), "direct: libm; exp2: CUDA", "bit-exp: gain; bf16-in"),
    *family(
        "HardSwish",
        lambda k, x: x * (x * (0.2 if k.has("keras-slope") else 1 / 6) + 0.5).clip(0, 1),
        specs(3),
        "direct: XNNPACK",
        "keras-slope: approximation ignored-attribute; last-tile",
    ),
    *family(
        "LeakyRelu",
        lambda k, x: np.where(x < 0, x * (0.01 if k.has("default-alpha") else k.attr("alpha")), x),
        specs(alpha=0.1),
        "direct: oneDNN",
        "default-alpha: ignored-attribute gain; chopped",
    ),
]
