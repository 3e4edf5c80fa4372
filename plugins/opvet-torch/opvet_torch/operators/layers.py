"""Matrix products, normalisations, attention and resizing."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from opvet import Case
from opvet_torch.operators.table import maps, needs, needs_one_type, output_dtype
from opvet_torch.operators.windows import centred, exact_in_float64


@maps("MatMul")
def matmul(case: Case, a: Tensor, b: Tensor) -> Tensor:
    needs_one_type(case, a, b)
    return a @ b


@maps("Gemm")
def gemm(case: Case, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    needs_one_type(case, a, b, c)
    a, b = (a.T if case.attrs["transA"] else a), (b.T if case.attrs["transB"] else b)
    number = float if a.is_floating_point() else int
    alpha, beta = number(case.attrs["alpha"]), number(case.attrs["beta"])
    if c is None:
        return a @ b if alpha == 1 else torch.addmm(a.new_zeros(()), a, b, alpha=alpha, beta=0)
    return torch.addmm(c, a, b, alpha=alpha, beta=beta)


@maps("MatMulInteger")
def matmul_integer(case: Case, a: Tensor, b: Tensor, a_zero: Any = None, b_zero: Any = None) -> Tensor:
    exact_in_float64(case, a, b, a.shape[-1])
    is_per_row = a_zero is not None and a_zero.ndim == 1 and a.ndim > 1
    return (centred(a, a_zero, int(is_per_row)) @ centred(b, b_zero)).long().to(output_dtype(case))


@maps("Einsum")
def einsum(case: Case, *operands: Tensor) -> Tensor:
    needs_one_type(case, *operands)
    return torch.einsum(case.attrs["equation"], *operands).to(output_dtype(case))


def _row_weights(case: Case, x: Tensor, *weights: Tensor | None) -> tuple[list[int], list[Tensor | None]]:
    shape = list(x.shape[case.attrs["axis"] :])
    needs_one_type(case, x, *weights)
    needs(all(w is None or w.ndim <= len(shape) for w in weights), f"{case.op} whose weights differ between rows")
    return shape, [None if w is None else w.expand(shape) for w in weights]


@maps("LayerNormalization")
def layer_norm(case: Case, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    shape, weights = _row_weights(case, x, scale, bias)
    return functional.layer_norm(x, shape, weights[0], weights[1], case.attrs["epsilon"])


@maps("RMSNormalization")
def rms_norm(case: Case, x: Tensor, scale: Tensor) -> Tensor:
    shape, weights = _row_weights(case, x, scale)
    return functional.rms_norm(x, shape, weights[0], case.attrs["epsilon"])


@maps("BatchNormalization")
def batch_norm(case: Case, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    needs_one_type(case, x, scale, bias, mean, variance)
    needs(len(case.outputs) == 1, "biased running variance")
    rows, trains = x[:, None] if x.ndim == 1 else x, bool(case.attrs.get("training_mode"))
    needs(not trains or x.numel(), "normalisation of nothing")
    running = (None, None) if trains else (mean, variance)
    y = torch.batch_norm(rows, scale, bias, *running, trains, 0, case.attrs["epsilon"], True)
    return y.reshape(x.shape)


@maps("GroupNormalization", "InstanceNormalization")
def group_norm(case: Case, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    needs_one_type(case, x, scale, bias)
    needs(all(x.shape[1:]), "normalisation of nothing")
    # Before opset 21 there was one scale for each group.
    scale, bias = (w.repeat_interleave(x.shape[1] // len(w)) for w in (scale, bias))
    return torch.group_norm(x, case.attrs.get("num_groups", x.shape[1]), scale, bias, case.attrs["epsilon"])


@maps("LRN")
def local_response(case: Case, x: Tensor) -> Tensor:
    needs(x.ndim > 2, "LRN without pixels")
    size, alpha, beta, bias = (case.attrs[name] for name in ("size", "alpha", "beta", "bias"))
    # For an even size, PyTorch's window reaches further down the channels and ONNX's further up.
    return functional.local_response_norm(x.flip(1), size, alpha, beta, bias).flip(1)


@maps("Attention")
def attention(
    case: Case, q: Tensor, k: Tensor, v: Tensor, mask: Any = None, past_k: Any = None, past_v: Any = None, *lengths: Any
) -> dict[str, Tensor]:
    attrs = case.attrs
    needs_one_type(case, q, k, v, None if mask is None or mask.dtype == torch.bool else mask)
    is_plain = not attrs["softcap"] and not any(x is not None for x in lengths)
    needs(is_plain and case.outputs[-1].name != "qk_matmul_output", "attention with a soft cap, lengths or scores")
    if is_flat := q.ndim == 3:
        heads = attrs["q_num_heads"], attrs["kv_num_heads"], attrs["kv_num_heads"]
        q, k, v = (x.unflatten(2, (n, x.shape[2] // n)).transpose(1, 2) for x, n in zip((q, k, v), heads, strict=True))
    past = 0 if past_k is None else past_k.shape[2]
    if past_k is not None:
        k, v = torch.cat([past_k, k], 2), torch.cat([past_v, v], 2)
    is_causal, scores = bool(attrs["is_causal"]), (*q.shape[:3], k.shape[2])
    left, right = (attrs.get(f"{side}_window_size", -1) for side in ("left", "right"))
    has_window = max(left, right) >= 0
    if mask is None and ((is_causal and past) or has_window):
        mask = torch.ones(scores[2:], dtype=torch.bool, device=q.device)
    if mask is not None:
        hidden = False if mask.dtype == torch.bool else -torch.inf
        mask = functional.pad(mask, (0, k.shape[2] - mask.shape[-1]), value=hidden).expand(scores)
        every = torch.ones(scores[2:], dtype=torch.bool, device=q.device)
        if is_causal or right >= 0:
            mask, is_causal = mask.masked_fill(every.triu(1 + past + (0 if is_causal else right)), hidden), False
        if left >= 0:
            mask = mask.masked_fill(every.tril(past - left - 1), hidden)
    y = functional.scaled_dot_product_attention(
        q, k, v, mask, is_causal=is_causal, scale=attrs.get("scale"), enable_gqa=q.shape[1] != k.shape[1]
    )
    return {"Y": y.transpose(1, 2).flatten(2) if is_flat else y, "present_key": k, "present_value": v}


# By ONNX's mode, coordinate transformation and rounding.
_INTERPOLATIONS: dict[tuple[str, str, str], dict[str, Any]] = {
    ("nearest", "asymmetric", "floor"): {},
    **{(mode, "pytorch_half_pixel", ""): {"align_corners": False} for mode in ("linear", "cubic")},
    **{(mode, "half_pixel", ""): {"align_corners": False} for mode in ("linear", "cubic")},
    **{(mode, "align_corners", ""): {"align_corners": True} for mode in ("linear", "cubic")},
}


@maps("Resize", plain=(2,))
def resize(case: Case, x: Tensor, roi: Any = None, scales: Any = None, sizes: Any = None) -> Tensor:
    attrs, shape = case.attrs, case.outputs[0].shape
    mode, transformation = attrs["mode"], attrs.get("coordinate_transformation_mode", "")
    options = _INTERPOLATIONS.get((mode, transformation, attrs.get("nearest_mode", "") if mode == "nearest" else ""))
    is_plain = not any(attrs.get(name) for name in ("antialias", "exclude_outside", "axes"))
    is_plain &= attrs.get("cubic_coeff_a") == -0.75 and attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    is_image = x.ndim == 4 and x.shape[:2] == shape[:2] and x.is_floating_point() and x.numel() and min(shape[2:]) > 1
    is_whole = not scales or all(n * scale == m for n, scale, m in zip(x.shape, scales, shape, strict=False))
    needs(options is not None and is_plain and is_image and is_whole, "interpolation with these attributes")
    return functional.interpolate(x, shape[2:], mode=mode if mode == "nearest" else f"bi{mode}", **options or {})
