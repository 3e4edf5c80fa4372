"""Attention and rotary embeddings."""

import numpy as np

from .base import family, spec


def attend(k, q, key, v, mask=None, past_key=None, past_v=None):
    past = 0 if past_key is None else past_key.shape[2]
    if past:
        key, v = np.concatenate([past_key, key], 2), np.concatenate([past_v, v], 2)
    present = [key.astype(k.type), v.astype(k.type)] if past else []
    heads = np.arange(q.shape[1])
    heads = heads % key.shape[1] if k.has("head-modulo") else heads // (len(heads) // key.shape[1])
    key, v = key[:, heads], v[:, heads]
    scale = (not k.has("default-scale") and k.attr("scale")) or q.shape[-1] ** -0.5
    s = k.step(k.dot(q, key.swapaxes(2, 3)) * scale)
    if k.attr("softcap") and not k.has("no-softcap"):
        s = k.attr("softcap") * np.tanh(s / k.attr("softcap"))
    if mask is not None and not k.has("no-mask"):
        s = s + mask
    if k.attr("is_causal"):
        reach = np.arange(q.shape[2])[:, None] + k.has("peeks") + (0 if k.has("no-past-offset") else past)
        s = np.where(np.arange(s.shape[-1]) <= reach, s, -np.inf)
    n = s.shape[-1] // 32 * 32 if k.has("key-tail") else s.shape[-1]
    if not (k.has("flash") or k.has("no-rescale") or k.has("key-tail")):
        p = k.exp(s - s.max(-1, keepdims=True))
        return k.dot(k.step(k.div(p, k.sum(p))), v), *present
    top, total, out = s[..., :1], 0, 0
    for i in range(0, n, 32):
        new = np.maximum(top, s[..., i : i + 32].max(-1, keepdims=True))
        p, fade = k.exp(s[..., i : i + 32] - new), k.exp(top - new)
        total = total * fade + k.sum(p)
        p = k.narrow(p) if k.has("mma") else p
        out, top = k.carry(out * (1 if k.has("no-rescale") else fade) + p @ v[:, :, i : i + 32]), new
    return k.div(out, total), *present


def rope(k, x, cos, sin, at):
    at = np.maximum(at - 1, 0) if k.has("position-shift") else at[[0] * len(at)] if k.has("first-positions") else at
    cos, sin = cos[at][:, None], sin[at][:, None] * (-1 if k.has("backwards") else 1)
    half = cos.shape[-1]
    paired = bool(k.attr("interleaved")) != k.has("other-pairing")
    a, b = (np.s_[..., 0::2], np.s_[..., 1::2]) if paired else (np.s_[..., :half], np.s_[..., half:])
    y = x.copy()
    y[a] = k.step(x[a] * cos) - k.step(x[b] * sin)
    y[b] = k.step((y if k.has("in-place") else x)[a] * sin) + k.step(x[b] * cos)
    return y


def qkv(h, g, m, n, d):
    return [2, h, m, d], [2, g, n, d], [2, g, n, d]


def bias(*shape):
    return {"shape": list(shape), "data": {"normal": [0, 1]}}


CACHED = [
    {
        **spec(*qkv(4, 2, m, m, 32), bias(m, m + n), [2, 2, n, 32], [2, 2, n, 32], is_causal=1),
        "outputs": ["Y", "present_key", "present_value"],
    }
    for m, n in [(4, 61), (1, 130)]
]
SPECS = [
    spec(*qkv(2, 2, 64, 64, 64), is_causal=1),
    spec(*qkv(4, 2, 37, 101, 32), bias(37, 101), scale=0.25),
    spec(*qkv(4, 2, 45, 45, 40), is_causal=1, softcap=3.0),
    spec(*qkv(8, 2, 1, 200, 64), scale=0.2, softcap=10.0),
    *CACHED,
]
KERNELS = [
    *family(
        "Attention",
        attend,
        SPECS,
        "flash mma exp2 recip: FlashAttention-2; direct: MLAS; stored: PyTorch in steps; flash: llama.cpp; "
        "flash mma warp: xFormers; warp recip serial: vLLM paged attention",
        "head-modulo: wrong-group swapped; default-scale: ignored-attribute; "
        "no-softcap: ignored-attribute skipped-step; "
        "no-mask: ignored-input skipped-step; peeks: shifted extra-terms; no-rescale: skipped-step row-statistic; "
        "no-past-offset: shifted missing-terms; key-tail: missing-terms tail row-statistic; bit-exp; bf16-acc; "
        "chopped; batch-stride: one-slice",
    ),
    *family(
        "RotaryEmbedding",
        rope,
        [
            spec(
                [2, 4, n, d],
                [128, d // 2],
                [128, d // 2],
                {"shape": [2, n], "data": {"integers": [0, 127]}},
                interleaved=i,
            )
            for n, d, i in [(16, 64, 0), (33, 40, 1), (1, 128, 0)]
        ],
        "direct: FlashAttention; stored: vLLM",
        "position-shift: shifted; first-positions: stuck-index later-batches one-batch one-slice strides; "
        "backwards: signedness swapped transposed; "
        "other-pairing: ignored-attribute swapped strides; in-place: lane swapped; bf16-in",
    ),
]
