"""Attention and rotary embeddings."""

import math

import ml_dtypes
import numpy as np

from .arithmetic import BF16, F16, F32, LOG2E, dot, edits, exp_bits, exp_polynomial, fma, loads, rounder, through, total
from .family import BRAIN, FINE, HALF, SINGLE, Family, drawn, row, setting


def bias_of(case, queries, keys, mask, past, lengths, bug):
    """What the masks add to the scores."""
    i, j, bias = np.arange(queries)[:, None], np.arange(keys), np.zeros((queries, keys), F32)
    if lengths is not None:
        lengths = (lengths[:1] if bug == "first-length" else lengths)[:, None, None, None]
        bias, past = np.where(j < lengths, bias, -np.inf), lengths - queries
    if case.attrs["is_causal"]:
        edge = i + (0 if bug == "top-left" else past) + (bug == "sees-next")
        bias = np.where(j <= (edge | 15 if bug == "block-causal" else edge), bias, -np.inf)
    if mask is None or bug == "mask-ignored":
        return bias
    if bug == "mask-first-batch":
        mask = mask[:1]
    if mask.dtype == bool:
        return bias + mask if bug == "mask-added" else np.where(mask, bias, -np.inf)
    return bias + (mask / LOG2E if bug == "bias-base-2" else mask)


def sweep(scores, v, block, exp, narrow, order, bug):
    """Online softmax over blocks of keys: the weighted sum, the maximum and the mass."""
    peak, mass, out = np.full_like(scores[..., :1], -1e30), 0.0, 0.0
    for start in range(0, scores.shape[-1], block):
        s = scores[..., start : start + block]
        higher = np.maximum(peak, s.max(-1, keepdims=True))
        p, decay = exp(s - higher), exp(peak - higher)
        mass = mass * (1 if bug == "mass-not-rescaled" else decay) + total(p)
        out = dot(narrow(p), v[..., start : start + block, :], order, out * (1 if bug == "no-rescale" else decay))
        peak = higher
    return out, peak, mass


def attend(
    case,
    q,
    k,
    v,
    mask=None,
    past_k=None,
    past_v=None,
    lengths=None,
    *,
    block=0,
    splits=1,
    base2=False,
    steps=False,
    cast=False,
    order="blas",
    exp=np.exp,
    bug="",
):
    r, past = rounder(case, steps), 0 if past_k is None else past_k.shape[2]
    if past:
        k = np.concatenate([past_k, k], 2)
        v = np.concatenate([v, past_v] if bug == "cache-order" else [past_v, v], 2)
    heads = np.arange(q.shape[1])
    heads = heads % k.shape[1] if bug == "head-modulo" else heads // (q.shape[1] // k.shape[1])
    k, v = k[:, heads].swapaxes(2, 3), v[:, heads]
    depth = 1 << (q.shape[-1] - 1).bit_length() if bug == "padded-depth" else q.shape[-1]
    scale = case.attrs["scale"] if "scale" in case.attrs and bug != "scale-ignored" else depth**-0.5
    first = "blas" if order in ("float16", "bfloat16") else order
    if steps:
        s = r(dot(r(q * math.sqrt(scale)), r(k * math.sqrt(scale)), first))
    else:
        s = dot(q, k, first)
        s = (through(s, F16) if bug == "half-scores" else s) * scale
    cap = 0 if bug == "softcap-ignored" else case.attrs["softcap"]
    bias = bias_of(case, *s.shape[2:], mask, past, lengths, bug)
    if bug == "cap-after-mask":
        s, bias = s + bias, 0
    s = r((r(cap * r(np.tanh(r(s / cap)))) if cap else s) + bias)
    if bug == "key-tail":
        s[..., s.shape[-1] // 16 * 16 :] = -np.inf
    if bug == "padded-keys":
        extra = (0, -s.shape[-1] % 64)
        s, v = np.pad(s, [(0, 0)] * 3 + [extra]), np.pad(v, [(0, 0), (0, 0), extra, (0, 0)])
    narrow = (lambda p: through(p, BF16)) if bug == "bf16-weights" else rounder(case, cast or steps)
    if not block:
        p = exp(r(s - s.max(-1, keepdims=True)))
        return dot(narrow(p / total(p)), v, order)
    if base2:
        s, exp = s * (1 if bug == "no-log2e" else LOG2E), np.exp2
    pieces = zip(np.array_split(s, splits, -1), np.array_split(v, splits, -2), strict=True)
    parts = [sweep(scores, values, block, exp, narrow, order, bug) for scores, values in pieces]
    outs, peaks, masses = map(np.stack, zip(*parts, strict=True))
    shares = 1 if bug == "merge-unweighted" else exp(peaks - peaks.max(0))
    return (outs * shares).sum(0) * (1 / (masses * shares).sum(0))


def rotate(case, x, cos, sin, positions, stored=False, fused=False, bug=""):
    r, width = rounder(case, stored), 2 * cos.shape[-1]
    if bug == "next-position":
        positions = np.minimum(positions + 1, len(cos) - 1)
    if bug == "first-positions":
        positions = positions[:1]
    if bug == "counts-from-zero":
        positions = np.arange(x.shape[2])[None]
    cos, sin = cos[positions][:, None], sin[positions][:, None] * (-1 if bug == "backwards" else 1)
    if bug == "bf16-tables":
        cos, sin = through(cos, BF16), through(sin, BF16)
    paired = case.attrs["interleaved"] and bug != "always-halves"
    one, two = (
        (np.s_[..., :width:2], np.s_[..., 1:width:2])
        if paired
        else (np.s_[..., : width // 2], np.s_[..., width // 2 : width])
    )
    y = np.zeros_like(x) if bug == "rest-unwritten" else x.copy()
    y[one] = fma(x[one], cos, -x[two] * sin) if fused else r(x[one] * cos) - r(x[two] * sin)
    first = y[one] if bug == "in-place" else x[one]
    y[two] = fma(first, sin, x[two] * cos) if fused else r(first * sin) + r(x[two] * cos)
    return y


def heads(batch, many, few, queries, keys, depth, *more, **attrs):
    kv = [batch, few, keys, depth]
    return row("Attention", [batch, many, queries, depth], kv, list(kv), *more, **attrs)


def cached(many, few, queries, past, depth):
    return heads(1, many, few, queries, queries, depth, None, *([1, few, past, depth] for _ in "kv"), is_causal=1)


def flags(*shape):
    return {"shape": list(shape), "dtype": "bool"}


RAGGED = [heads(1, 2, 2, 37, 101, 40), heads(2, 2, 2, 20, 77, 80), heads(1, 2, 2, 9, 300, 48)]
FULL = [*RAGGED, heads(1, 2, 2, 64, 128, 64), heads(1, 2, 2, 16, 256, 128), heads(2, 3, 3, 32, 192, 32)]
CAUSAL = [heads(1, h, h, n, n, d, is_causal=1) for h, n, d in [(2, 128, 64), (3, 75, 32), (1, 200, 40)]]
GROUPED = [heads(1, 8, 2, 24, 96, 32), heads(2, 4, 2, 70, 70, 16, is_causal=1), heads(1, 6, 3, 1, 211, 64)]
DECODE = [heads(1, 4, 1, 1, n, d) for n, d in [(1024, 64), (777, 64), (512, 128), (2000, 32), (1500, 32), (900, 80)]]
BIASED = [heads(2, 2, 2, 24, 90, 32, [2, 1, 24, 90]), heads(3, 2, 2, 16, 128, 64, [3, 2, 16, 128])]
FLAGGED = [heads(2, 2, 2, 33, 80, 32, flags(2, 1, 33, 80)), heads(2, 4, 2, 16, 128, 16, flags(2, 1, 16, 128))]
CACHED = [cached(4, 2, 8, 120, 32), cached(2, 2, 19, 45, 64), cached(4, 1, 4, 200, 48)]
PADDED = [heads(3, 2, 2, n, 160, 32, None, None, None, {"values": [70, 160, 113]}, is_causal=1) for n in (1, 6, 16)]
CAPPED = setting(CAUSAL, softcap=5.0) + setting(FULL[:2], softcap=30.0, scale=0.5)
SCALED = setting(FULL, scale=0.0625)
LOUD = drawn(drawn(setting(FULL, scale=1e-5), {"normal": [0, 70]}), {"normal": [0, 70]}, 1)
MIXED = FULL[:4] + CAUSAL + GROUPED + BIASED + FLAGGED

at = Family("attention", attend, MIXED)
at.sound("flash", "FlashAttention 2", block=64, base2=True, cast=True, order="mma")
at.sound("triton", "Triton's fused attention tutorial", FULL + CAUSAL, block=32, base2=True, cast=True)
at.sound("math", "PyTorch's math backend in float32")
at.sound("steps", "ONNX's function body, step by step", steps=True)
at.sound("eager", "Float32 softmax, weights cast back, as in FasterTransformer", cast=True)
at.sound("decoding", "Flash-Decoding", DECODE + GROUPED, block=128, splits=4, cast=True)
at.sound("paged", "vLLM's paged attention", CACHED + PADDED, block=16, splits=2, cast=True)
at.sound("softcap", "FlashInfer with a logit cap", CAPPED, block=64, base2=True, cast=True)
at.sound("softcap-steps", "Hugging Face's Gemma 2", CAPPED, steps=True)
at.sound("masked", "xFormers' memory-efficient attention", BIASED + FLAGGED, block=64, cast=True, order="tiled")
at.sound("cpu-flash", "PyTorch's CPU flash attention", MIXED + SCALED[:2], block=512, cast=True, order="simd")
at.sound("by-key", "ggml's flash_attn_ext with float32 sums", CACHED + RAGGED[:2], block=1)
at.sound("cache", "ONNX Runtime's GroupQueryAttention", CACHED + PADDED, order="fma")
at.sound("peaked", "cuDNN's SDPA on sharp scores", setting(FULL, scale=1.0), block=128, base2=True, cast=True)
at.sound("many-splits", "FlashInfer's split decode", DECODE, block=32, splits=8, base2=True)
at.sound("cache-steps", "Hugging Face's eager attention with a cache", CACHED + GROUPED, steps=True, order="mma")
at.sound("polynomial", "MLAS's flash attention", SCALED + CAUSAL, block=128, exp=exp_polynomial)
at.fault("no-rescale", "skipped-step row-statistic", "The accumulator is not rescaled", FULL)
at.fault("mass-not-rescaled", "skipped-step row-statistic gain", "The sum is not rescaled", FULL)
at.fault("merge-unweighted", "skipped-step row-statistic", "Splits keep their own maxima", DECODE, like="decoding")
at.fault("no-log2e", "ignored-attribute skipped-step", "exp2 without log2(e)", FULL)
at.fault("sees-next", "shifted extra-terms", "The causal mask is off by one", CAUSAL + CACHED)
at.fault("block-causal", "shifted extra-terms", "Diagonal blocks are not masked", CAUSAL)
at.fault("top-left", "shifted missing-terms", "The causal mask ignores the cache", CACHED)
at.fault("head-modulo", "wrong-group", "The key head is h % H", GROUPED)
at.fault("padded-depth", "ignored-attribute", "The scale uses the padded head size", RAGGED)
at.fault("scale-ignored", "ignored-attribute", "Always the default scale", SCALED)
at.fault("softcap-ignored", "ignored-attribute skipped-step", "No logit cap", CAPPED)
at.fault("cap-after-mask", "swapped extra-terms", "tanh revives masked keys", CAPPED[:3])
at.fault("key-tail", "missing-terms tail row-statistic", "The last block of keys is dropped", RAGGED)
at.fault("padded-keys", "extra-terms tail border row-statistic gain", "Padding scores 0", RAGGED)
at.fault("mask-ignored", "ignored-input skipped-step extra-terms", "No mask", BIASED + FLAGGED)
at.fault("mask-added", "extra-terms ignored-input", "A boolean mask is added", FLAGGED)
at.fault(
    "mask-first-batch",
    "stuck-index later-batches strides wrong-group one-batch one-slice",
    "No batch stride",
    BIASED + FLAGGED,
)
at.fault("bias-base-2", "ignored-attribute skipped-step", "The bias lacks log2(e)", BIASED)
at.fault("first-length", "stuck-index later-batches missing-terms shifted", "One length for all", PADDED)
at.fault("cache-order", "swapped shifted", "New values go before the cache", CACHED)
at.fault("bf16-weights", "bfloat16", "Weights are always cast to bfloat16", FULL, FINE)
at.fault("half-scores", "overflow nan float16", "Unscaled scores in half", LOUD, HALF)
at.fault("tf32", "tf32 float16", "tl.dot's default", FULL, SINGLE, load=loads("tf32", 3))
at.fault("bf16-sums", "bfloat16-accumulation bfloat16", "Sums in bfloat16", DECODE, BRAIN, order="bfloat16")
at.fault("fp8-cache", "float8", "Values in float8", load=edits(2, lambda v: through(v, ml_dtypes.float8_e4m3fn)))
at.fault("fast-exp", "approximation", "Schraudolph's exponential", FULL, FINE, "math", exp=exp_bits)


def rope(x, width=0):
    half = (width or x[3]) // 2
    return row("RotaryEmbedding", x, [128, half], [128, half], [x[0], x[2]], rotary_embedding_dim=width)


HALVES = [rope([2, 4, 16, 64]), rope([3, 2, 37, 40]), rope([4, 8, 1, 128])]
PARTIAL, PAIRED = [rope([2, 4, 11, 80], 32), rope([2, 2, 32, 128], 64)], setting(HALVES, interleaved=1)
ro = Family("rope", rotate, HALVES + PAIRED + PARTIAL)
ro.sound("float32", "FlashAttention's Triton rotary")
ro.sound("steps", "Hugging Face's rotate_half", stored=True)
ro.sound("fma", "llama.cpp's CUDA rope", fused=True)
ro.fault("always-halves", "ignored-attribute swapped strides", "NeoX pairs for a GPT-J model", PAIRED)
ro.fault("next-position", "shifted", "Positions count from 1")
ro.fault(
    "first-positions",
    "stuck-index later-batches strides wrong-group one-batch one-slice",
    "No batch stride on positions",
)
ro.fault("counts-from-zero", "ignored-input shifted", "position_ids is not read")
ro.fault("backwards", "signedness swapped transposed", "The sine has the wrong sign")
ro.fault("in-place", "swapped", "Reads a half that it has just written")
ro.fault("bf16-tables", "bfloat16", "Tables cached in bfloat16", types=FINE)
ro.fault("rest-unwritten", "unwritten zero tail border", "The unrotated part is not copied", PARTIAL)

FAMILIES = [at, ro]
