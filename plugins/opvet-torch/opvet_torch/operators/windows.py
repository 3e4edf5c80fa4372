"""Convolutions and pools. PyTorch pads both sides alike, so any other padding is applied first."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import opvet
from opvet import Axis, Case
from opvet_torch.operators.table import maps, needs, needs_one_type, notes, output_dtype


def _for_rank(name: str, x: Tensor) -> Any:
    needs(3 <= x.ndim <= 5, f"{name} over {x.ndim - 2} axes")
    return getattr(functional, f"{name}{x.ndim - 2}d")


def _padded(x: Tensor, axes: Sequence[Axis], fill: float = 0) -> Tensor:
    """Exactly the positions that the windows cover."""
    amounts = [side for a in reversed(axes) for side in (a.before, a.span - a.before - a.size)]
    if x.is_floating_point() or not fill:
        return functional.pad(x, amounts, value=fill)
    return functional.pad(x, amounts).masked_fill(functional.pad(torch.ones_like(x), amounts) == 0, fill)


def _convolve(case: Case, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    needs(w.numel() and all(x.shape[1:]), "convolution without channels or pixels")
    axes = opvet.window_axes(case, tuple(x.shape[2:]), w.shape[2:])
    pads = [a.before for a in axes]
    if any(a.before != a.after for a in axes):
        x, pads = _padded(x, axes), [0] * len(axes)
    strides, dilations = [a.stride for a in axes], [a.dilation for a in axes]
    return _for_rank("conv", x)(x, w, bias, strides, pads, dilations, case.attrs["group"])


@maps("Conv")
def conv(case: Case, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    needs_one_type(case, x, w, bias)
    return _convolve(case, x, w, bias)


def exact_in_float64(case: Case, a: Tensor, b: Tensor, length: int) -> None:
    """PyTorch has few integer products, and none on CUDA."""
    needs(length << 8 * (a.element_size() + b.element_size()) <= 2**53, f"exact {case.op} of such wide integers")
    notes.append("the integer products are summed in float64, which holds them exactly")


def centred(x: Tensor, zero: Tensor | None, trailing: int = 0) -> Tensor:
    return x.double() if zero is None else x.double() - zero.double().reshape((*zero.shape, *[1] * trailing))


@maps("ConvInteger")
def conv_integer(case: Case, x: Tensor, w: Tensor, x_zero: Any = None, w_zero: Any = None) -> Tensor:
    exact_in_float64(case, x, w, math.prod(w.shape[1:]))
    # cuDNN might choose an FFT, which is not exact.
    with torch.backends.cudnn.flags(enabled=False):
        sums = _convolve(case, centred(x, x_zero), centred(w, w_zero, w.ndim - 1), None)
    return sums.long().to(output_dtype(case))


@maps("ConvIntegerBias")
def conv_integer_bias(case: Case, x: Tensor, w: Tensor, bias: Tensor, *zero_points: Tensor | None) -> Tensor:
    return conv_integer(case, x, w, *zero_points) + bias.reshape(-1, *[1] * (x.ndim - 2))


@maps("ConvTranspose")
def conv_transpose(case: Case, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    needs_one_type(case, x, w, bias)
    needs(w.numel() and all(x.shape[1:]), "convolution without channels or pixels")
    rank, wanted, function = x.ndim - 2, case.outputs[0].shape[2:], _for_rank("conv_transpose", x)
    strides, dilations = (case.attrs.get(name) or [1] * rank for name in ("strides", "dilations"))
    extras, pads = case.attrs.get("output_padding") or [0] * rank, case.attrs.get("pads") or [0] * 2 * rank
    is_automatic = case.attrs.get("output_shape") or case.attrs["auto_pad"].startswith("SAME")
    if not is_automatic and pads[:rank] == pads[rank:]:
        return function(x, w, bias, strides, pads[:rank], extras, case.attrs["group"], dilations)
    whole = function(x, w, None, strides, 0, 0, case.attrs["group"], dilations)
    amounts: list[int] = []
    for size, extra, output, before in zip(whole.shape[2:], extras, wanted, pads, strict=False):
        if is_automatic:
            surplus = max(size + extra - output, 0)
            before = surplus // 2 if case.attrs["auto_pad"] == "SAME_UPPER" else surplus - surplus // 2
        amounts = [-before, output + before - size, *amounts]
    y = functional.pad(functional.pad(whole, [max(n, 0) for n in amounts]), [min(n, 0) for n in amounts])
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


def _pool_axes(case: Case, x: Tensor) -> tuple[list[Axis], dict[str, Any], bool]:
    """Also PyTorch's arguments, and whether its own padding and `ceil_mode` can express the case."""
    needs(all(x.shape[1:]), "pool without channels or pixels")
    axes = opvet.window_axes(case, tuple(x.shape[2:]), case.attrs["kernel_shape"])
    window: dict[str, Any] = {"kernel_size": [a.kernel for a in axes], "stride": [a.stride for a in axes]}
    is_native = case.attrs["auto_pad"] == "NOTSET" and all(
        a.before == a.after <= a.kernel // 2 and a.extent <= a.size for a in axes
    )
    if is_native:
        window |= {"padding": [a.before for a in axes], "ceil_mode": bool(case.attrs.get("ceil_mode"))}
    return axes, window, is_native


@maps("MaxPool")
def max_pool(case: Case, x: Tensor) -> Tensor:
    axes, window, is_native = _pool_axes(case, x)
    dtype = x.dtype
    if not is_native:
        x = _padded(x, axes, -math.inf if x.is_floating_point() else torch.iinfo(dtype).min)
    if not x.is_floating_point() and (x.device.type != "cpu" or x.ndim == 3):
        needs(dtype.itemsize < 8, "64-bit integer max pool here")
        notes.append(f"{case.input(0).dtype} is computed through float64, which holds it exactly")
        x = x.double()
    return _for_rank("max_pool", x)(x, dilation=[a.dilation for a in axes], **window).to(dtype)


@maps("AveragePool")
def average_pool(case: Case, x: Tensor) -> Tensor:
    axes, window, is_native = _pool_axes(case, x)
    needs(x.is_floating_point() and all(a.dilation == 1 for a in axes), "integer or dilated average pool")
    pool, counts_padding = _for_rank("avg_pool", x), bool(case.attrs.get("count_include_pad"))
    if is_native:
        return pool(x, count_include_pad=counts_padding, **window)
    counted = [a._replace(size=a.size + a.before + a.after, before=0) for a in axes] if counts_padding else axes
    cells = torch.ones(1, 1, *(a.size for a in counted), dtype=torch.float64, device=x.device)
    wide = torch.promote_types(x.dtype, torch.float32)
    return (pool(_padded(x.to(wide), axes), **window) / pool(_padded(cells, counted), **window)).to(x.dtype)


@maps("GlobalAveragePool", "GlobalMaxPool")
def global_pool(case: Case, x: Tensor) -> Tensor:
    needs(x.is_floating_point() and all(x.shape[2:]), "global pool of integers or of nothing")
    name = "adaptive_avg_pool" if case.op == "GlobalAveragePool" else "adaptive_max_pool"
    needs(x.shape[1], "pool without channels")
    return _for_rank(name, x)(x, 1)
