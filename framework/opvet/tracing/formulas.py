"""Composite operations as kernels compute them, where PyTorch's own decomposition would miss an error or has none."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.nn.functional import linear

# `mark(name, x)` gives `x` again, and has the reruns add the error of that name to it; see `rules.MARKS`.
Mark = Callable[..., Any]
_NORMS = "native_batch_norm", "native_group_norm", "native_layer_norm"
_ON_LISTS = "abs add addcdiv addcmul clamp_max clamp_min div lerp maximum minimum mul neg reciprocal sign sqrt sub"


def _wide(x: Any) -> Any:
    return x if x.dtype == torch.float64 else x.float()


def _gaps(mark: Mark, x: Any, dim: int) -> Any:
    x = mark("folded", _wide(x))
    return mark("shifted", x - x.amax(dim, keepdim=True)) if x.numel() else x


def softmax(mark: Mark, x: Any, dim: int, half_to_float: bool = False) -> Any:
    weights = _gaps(mark, x, dim).exp()
    return (weights * weights.sum(dim, keepdim=True).reciprocal()).to(torch.float32 if half_to_float else x.dtype)


def log_softmax(mark: Mark, x: Any, dim: int, half_to_float: bool = False) -> Any:
    gaps = _gaps(mark, x, dim)
    # Fused losses subtract the log-sum-exp, which is rounded at the size of x.
    return (gaps - gaps.exp().sum(dim, keepdim=True).log()).to(torch.float32 if half_to_float else x.dtype)


def softmax_backward(mark: Mark, gradient: Any, y: Any, dim: int, dtype: Any) -> Any:
    gradient, y = _wide(gradient), _wide(y)
    rows = mark("from-output", (gradient * y).sum(dim, keepdim=True), gradient)
    return (y * (gradient - rows)).to(dtype)


def variance_and_mean(mark: Mark, x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    dims, wide = dim or list(range(x.ndim)), _wide(x)
    mean = wide.mean(dims, keepdim=True)
    deviations = mark("folded", wide) - mean
    count = x.numel() // max(mean.numel(), 1) - (1 if correction is None else correction)
    variance = mark("welford", (deviations * deviations).sum(dims, keepdim=True) / max(count, 0), mean)
    return tuple((each if keepdim else each.squeeze(dims)).to(x.dtype) for each in (variance, mean))


def _of_two(pick: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """As a comparison, so that a kernel may take the other side near the kink."""
    return lambda mark, a, b: torch.where(pick(a, b) | (a != a), a, b)


def scaled_product(mark: Mark, a: Any, b: Any, a_scale: Any, b_scale: Any, *rest: Any, **options: Any) -> Any:
    """float8 operands with a scale for each tensor, row or block."""
    bias, _, dtype = (*rest, None, None, None)[:3]
    bias, dtype = options.get("bias", bias), options.get("out_dtype", dtype) or a.dtype
    a, b, a_scale, b_scale = a.float(), b.float(), torch.atleast_2d(a_scale.float()), torch.atleast_2d(b_scale.float())
    blocks = a_scale.shape[1]
    width = -(-a.shape[1] // blocks)
    rows, columns = (
        scale.repeat_interleave(-(-size // scale.shape[axis]), axis).narrow(axis, 0, size)
        for scale, size, axis in ((a_scale, len(a), 0), (b_scale, b.shape[1], 1))
    )
    parts = zip(a.split(width, 1), b.split(width), rows.split(1, 1), columns.split(1), strict=True)
    y: Any = sum(left @ right * row * column for left, right, row, column in parts)
    return (y if bias is None else y + bias).to(dtype)


def _mixed_norm(name: str, mark: Mark, x: Any, *rest: Any) -> Any:
    """Beside float32 weights, the statistics that it saves are float32 too."""
    y, *statistics = decomposition_table[getattr(torch.ops.aten, name).default](x.float(), *rest)
    return y.to(x.dtype), *statistics


def convolution_backward(mark: Mark, gradient: Any, x: Any, weight: Any, *rest: Any) -> Any:
    """One gradient at a time, since each is a product of other operands."""
    *settings, (wants_input, wants_weight, wants_bias) = rest
    backward = torch.ops.aten.convolution_backward
    return (
        backward(gradient, x, weight, *settings, [True, False, False])[0] if wants_input else None,
        backward(gradient, x, weight, *settings, [False, True, False])[1] if wants_weight else None,
        gradient.sum([0, *range(2, gradient.ndim)]) if wants_bias else None,
    )


def dropout(mark: Mark, x: Any, share: float, is_training: bool | None) -> Any:
    """With the very mask that the same seed gives the kernel."""
    mask = torch.ops.aten.native_dropout(torch.ones_like(x), share, is_training)[1]
    return x * mask * (1 / (1 - share) if is_training is not False and share < 1 else 1), mask


def distances(mark: Mark, a: Any, b: Any, p: float, mode: Any = None) -> Any:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


def leaky_at_random(mark: Mark, x: Any, slopes: Any, *rest: Any) -> Any:
    """With the very slopes that the same seed gives the kernel."""
    with torch.utils._python_dispatch._disable_current_modes():
        drawn = torch.ops.aten.rrelu_with_noise(x.sign(), torch.empty_like(x), *rest).abs()
    return x * slopes.copy_(drawn)


def _for_each(name: str) -> Callable[..., Any]:
    """An optimiser's operation on lists, one tensor at a time."""

    def formula(mark: Mark, *arguments: Any, **options: Any) -> Any:
        rows = ([x[i] if isinstance(x, list) else x for x in arguments] for i in range(len(arguments[0])))
        if name in ("addcmul", "addcdiv"):
            return [getattr(torch, name)(*row[:3], value=(*row, 1)[3]) for row in rows]
        return [getattr(torch, name)(*row, **options) for row in rows]

    return formula


_FORMULAS: dict[str, Callable[..., Any]] = {
    "_softmax": softmax,
    "_log_softmax": log_softmax,
    "_softmax_backward_data": softmax_backward,
    "var_mean": variance_and_mean,
    "var": lambda *arguments, **options: variance_and_mean(*arguments, **options)[0],
    "sigmoid": lambda mark, x: (
        (1 + (-_wide(x)).exp()).reciprocal().to(x.dtype if x.is_floating_point() else torch.float32)
    ),
    "maximum": _of_two(torch.ge),
    "minimum": _of_two(torch.le),
    "fmax": lambda mark, a, b: torch.where((a >= b) | (b != b), a, b),
    "fmin": lambda mark, a, b: torch.where((a <= b) | (b != b), a, b),
    "addbmm": lambda mark, c, a, b, beta=1, alpha=1: (
        (_wide(a) @ _wide(b)).sum(0).mul(alpha).add(c, alpha=beta).to(c.dtype)
    ),
    "hardshrink_backward": lambda mark, gradient, x, limit: gradient * (x.abs() > limit),
    "softshrink_backward": lambda mark, gradient, x, limit: gradient * (x.abs() > limit),
    "masked_select": lambda mark, *operands: operator.getitem(*torch.broadcast_tensors(*operands)),
    "_scaled_mm": scaled_product,
    "native_dropout": dropout,
    "rrelu_with_noise": leaky_at_random,
    "_cdist_forward": distances,
    # PyTorch's own forms of these would store each product.
    "dot": lambda mark, a, b: (a[None] @ b[:, None])[0, 0],
    "vdot": lambda mark, a, b: (a[None] @ b[:, None])[0, 0],
    "mv": lambda mark, a, b: (a @ b[:, None])[:, 0],
    **{f"_foreach_{name}": _for_each(name) for name in _ON_LISTS.split()},
}


def formula_for(name: str, arguments: Any, options: Any) -> Callable[..., Any] | None:
    """Some operations are primitives only with their usual options."""
    if name == "convolution_backward" and (arguments[-1][2] or all(arguments[-1][:2])):
        return convolution_backward
    if name in _NORMS and any(torch.is_tensor(x) and x.itemsize > arguments[0].itemsize for x in arguments):
        return partial(_mixed_norm, name)
    if name == "div" and options.get("rounding_mode"):
        return lambda mark, a, b, rounding_mode: getattr(torch, rounding_mode)(a / b)
    if name in ("add", "sub", "rsub") and options.get("alpha", (*arguments, 1)[2]) != 1:
        if name == "rsub":
            return lambda mark, a, b, alpha: b - a * alpha
        return lambda mark, a, b, alpha: getattr(torch, name)(a, b * alpha)
    return _FORMULAS.get(name)


def attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """`scaled_dot_product_attention`, whose kernels have no float64 form on a GPU."""
    q, k, v = map(_wide, (query, key, value))
    if enable_gqa:
        k, v = (each.repeat_interleave(q.shape[-3] // each.shape[-3], -3) for each in (k, v))
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    # Kernels scale the queries, the keys or the scores, so each takes a rounding.
    root = math.sqrt(abs(scale))
    scores = (q * math.copysign(root, scale)) @ (k * root).mT
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).tril()
    if attn_mask is not None:
        scores = scores.masked_fill(~attn_mask, -math.inf) if attn_mask.dtype == torch.bool else scores + attn_mask
    is_blind = (scores == -math.inf).all(-1, keepdim=True)
    weights = scores.masked_fill(is_blind, 0).softmax(-1).masked_fill(is_blind, 0)
    return (torch.dropout(weights, dropout_p, True) @ v).to(query.dtype)


def rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Any:
    """PyTorch's stays in float32, but many kernels round before they scale."""
    x, dims = _wide(input), tuple(range(-len(normalized_shape), 0))
    eps = torch.finfo(x.dtype).eps if eps is None else eps
    y = (x * torch.rsqrt((x * x).mean(dims, keepdim=True) + eps)).to(input.dtype)
    return y if weight is None else (y * weight).to(input.dtype)


def bilinear(input1: Any, input2: Any, weight: Any, bias: Any = None) -> Any:
    y = torch.einsum("...i,oij,...j->...o", input1, weight, input2)
    return y if bias is None else y + bias


def lstm_cell(input: Any, hx: Any, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None) -> Any:
    entering, kept, new, leaving = (linear(input, w_ih, b_ih) + linear(hx[0], w_hh, b_hh)).chunk(4, -1)
    cell = kept.sigmoid() * hx[1] + entering.sigmoid() * new.tanh()
    return leaving.sigmoid() * cell.tanh(), cell


def gru_cell(input: Any, hx: Any, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None) -> Any:
    fresh, old = linear(input, w_ih, b_ih).chunk(3, -1), linear(hx, w_hh, b_hh).chunk(3, -1)
    new = (fresh[2] + (fresh[0] + old[0]).sigmoid() * old[2]).tanh()
    return new + (fresh[1] + old[1]).sigmoid() * (hx - new)
