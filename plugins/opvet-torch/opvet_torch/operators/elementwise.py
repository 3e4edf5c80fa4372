"""Elementwise operators."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from opvet import Case
from opvet_torch.operators.table import maps, needs, output_dtype

_SAME_NAME = "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Greater IsNaN Less Log Mul Neg"
_SAME_NAME += " Reciprocal Relu Round Sigmoid Sin Sinh Sqrt Sub Tan Tanh Where"
_DIRECT: dict[str, Callable[..., Tensor]] = {
    **{op: getattr(torch, op.lower()) for op in _SAME_NAME.split()},
    **{op: getattr(torch, f"logical_{op.lower()}") for op in ("And", "Not", "Or", "Xor")},
    **{f"Bitwise{op}": getattr(torch, f"bitwise_{op.lower()}") for op in ("And", "Not", "Or", "Xor")},
    "Equal": torch.eq,
    "GreaterOrEqual": torch.ge,
    "HardSwish": functional.hardswish,
    "Identity": torch.clone,
    "LessOrEqual": torch.le,
    "Max": lambda *xs: reduce(torch.maximum, xs),
    "Mean": lambda *xs: torch.stack(torch.broadcast_tensors(*xs)).mean(0),
    "Min": lambda *xs: reduce(torch.minimum, xs),
    "Mish": functional.mish,
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "Sign": lambda x: torch.where(x.isnan(), x, x.sign()),
    "Softsign": functional.softsign,
    "Sum": lambda *xs: reduce(torch.add, xs),
}
# These take the case's attributes as keywords.
_WITH_ATTRIBUTES: dict[str, Callable[..., Tensor]] = {
    "Celu": functional.celu,
    "Elu": functional.elu,
    "Gelu": functional.gelu,
    "HardSigmoid": lambda x, alpha, beta: (x * alpha + beta).clamp(0, 1),
    "IsInf": lambda x, detect_negative, detect_positive: (
        (x.isneginf() & bool(detect_negative)) | (x.isposinf() & bool(detect_positive))
    ),
    "LeakyRelu": lambda x, alpha: functional.leaky_relu(x, alpha),
    "Mod": lambda a, b, fmod: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "Selu": lambda x, alpha, gamma: torch.ops.aten.elu(x, alpha, gamma),
    "Swish": lambda x, alpha: functional.silu(x) if alpha == 1 else x * torch.sigmoid(x * alpha),
    "ThresholdedRelu": lambda x, alpha: functional.threshold(x, alpha, 0),
}


@maps(*_DIRECT)
def direct(case: Case, *inputs: Tensor) -> Tensor:
    return _DIRECT[case.op](*inputs).to(output_dtype(case))


@maps(*_WITH_ATTRIBUTES)
def with_attributes(case: Case, *inputs: Tensor) -> Tensor:
    return _WITH_ATTRIBUTES[case.op](*inputs, **case.attrs).to(output_dtype(case))


@maps("Affine")
def affine(case: Case, x: Tensor) -> Tensor:
    number = float if x.is_floating_point() else int
    return x * number(case.attrs["alpha"]) + number(case.attrs["beta"])


@maps("Softplus")
def softplus(case: Case, x: Tensor) -> Tensor:
    # Above the threshold PyTorch returns x. Its default, 20, is only enough for float32.
    return functional.softplus(x, threshold=40 if x.dtype == torch.float64 else 20)


@maps("Div")
def divide(case: Case, a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


@maps("Pow")
def power(case: Case, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype == y.dtype:
        return torch.pow(x, y)
    # PyTorch's promotion could round either operand.
    wide = torch.float64 if x.is_floating_point() or y.is_floating_point() else torch.int64
    return torch.pow(x.to(wide), y.to(wide)).to(x.dtype)


@maps("BitShift")
def shift(case: Case, x: Tensor, y: Tensor) -> Tensor:
    return x << y if case.attrs["direction"] == "LEFT" else x >> y


@maps("Clip")
def clip(case: Case, x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    if case.opset < 11:
        low, high = (x.new_full((), case.attrs[name], dtype=torch.float64).to(x.dtype) for name in ("min", "max"))
    return x.clone() if low is None and high is None else torch.clamp(x, low, high)


@maps("Cast", "CastLike")
def cast(case: Case, x: Tensor, like: Tensor | None = None) -> Tensor:
    dtype = output_dtype(case)
    if dtype.is_floating_point and dtype.itemsize == 1:
        needs(dtype != torch.float8_e8m0fnu, f"cast to {dtype} that rounds as ONNX's does")
        needs(case.attrs.get("saturate", 1) or dtype == torch.float8_e5m2, f"cast to {dtype} that overflows to NaN")
        if case.attrs.get("saturate", 1):
            x = x.double().clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    return x.to(dtype)


def _spread(case: Case, x: Tensor, parameter: Tensor) -> Tensor:
    """A scale or a zero point: one in all, one for each place along the axis, or one for each block."""
    axis, block = case.attrs.get("axis", 1), case.attrs.get("block_size")
    if block:
        return parameter.repeat_interleave(block, axis).narrow(axis, 0, x.shape[axis])
    return parameter.reshape(() if parameter.numel() == 1 else (-1, *[1] * (x.ndim - 1 - axis % x.ndim)))


@maps("DequantizeLinear")
def dequantize(case: Case, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    levels = x.double() if zero is None else x.double() - _spread(case, x, zero.double())
    return (levels.float() * _spread(case, x, scale.float())).to(output_dtype(case))


@maps("QuantizeLinear")
def quantize(case: Case, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    dtype, levels = output_dtype(case), x.float() / _spread(case, x, scale.float())
    needs(case.attrs.get("saturate", 1) or not dtype.is_floating_point, f"cast to {dtype} that overflows to NaN")
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    levels = levels if dtype.is_floating_point else levels.round()
    levels = levels if zero is None else levels + _spread(case, x, zero.float())
    return levels.clamp(limits.min, limits.max).to(dtype)
