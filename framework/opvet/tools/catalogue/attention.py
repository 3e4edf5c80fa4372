"""Attention, eager and by blocks of keys, and rotary embeddings."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opvet.core.case import Case
from opvet.numerics.formats import BOOL, Array
from opvet.tools.catalogue.kernel import FLOATS, HALVES, Keep, Kernel, both_ways, in_registers_only, stored, unrounded

_BLOCK = 16
# These kernels hold every score's bias at once.
_MOST_SCORES = 1 << 26


class _Problem(NamedTuple):
    """As [batch, head, token, depth], with a key head for each query head."""

    case: Case
    q: Array
    k: Array
    v: Array
    bias: Array  # what all of the masks add to the scores
    scale: float

    def logits(self, keep: Keep, keys: slice = slice(None)) -> Array:
        scores = keep(keep(self.q @ self.k[:, :, keys].swapaxes(-1, -2)) * self.scale)
        if cap := self.case.attrs["softcap"]:
            scores = keep(keep(np.tanh(keep(scores / cap))) * cap)
        return keep(scores + self.bias[..., keys])


def _bias(case: Case, q: Array, keys: int, past: int, mask: Array | None, valid: Array | None, ahead: int) -> Array:
    bias, columns = np.zeros((1, 1, q.shape[2], keys), q.dtype), np.arange(keys)
    if mask is not None:
        added = np.where(mask, 0, -np.inf) if case.input(3).dtype == BOOL else mask
        if case.opset >= 24 and added.ndim:
            short = [*[(0, 0)] * (added.ndim - 1), (0, keys - added.shape[-1])]
            added = np.pad(added.astype(q.dtype), short, constant_values=-np.inf)
        bias = bias + added.astype(q.dtype)
    ends = keys if valid is None else valid.reshape(-1, 1, 1, 1)
    lead = columns - np.arange(q.shape[2])[:, None] - (past if valid is None else ends - q.shape[2])
    left = case.attrs.get("left_window_size", -1)
    right = 0 if case.attrs["is_causal"] else case.attrs.get("right_window_size", -1)
    is_seen = (columns < ends) & ((left < 0) | (-lead <= left)) & ((right < 0) | (lead <= right + ahead))
    return np.where(is_seen, bias, -np.inf)


def _attention(
    attend: Callable[[_Problem], Array | None], *, ahead: int = 0, forgets_past: bool = False, cycles: bool = False
) -> Callable[..., Array | None]:
    def by_head(x: Array, heads: Any) -> Array:
        return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)

    def compute(case: Case, q: Array, k: Array, v: Array, *optional: Array | None) -> Array | None:
        mask, past_key, past_value, valid = (*optional, None, None, None, None)[:4]
        q, past = by_head(q, case.attrs.get("q_num_heads")), 0
        k, v = (by_head(x, case.attrs.get("kv_num_heads")) for x in (k, v))
        if past_key is not None and past_value is not None:
            k, v, past = np.concatenate((past_key, k), 2), np.concatenate((past_value, v), 2), past_key.shape[2]
        if not 0 < math.prod(q.shape[:3]) * k.shape[2] <= _MOST_SCORES:
            return None
        if valid is not None:
            # What lies past the valid length may be NaN, and is not read.
            k, v = (np.where(np.arange(k.shape[2])[:, None] < valid.reshape(-1, 1, 1, 1), x, 0) for x in (k, v))
        heads = np.arange(q.shape[1])
        shared = heads % k.shape[1] if cycles else heads // (q.shape[1] // k.shape[1])
        bias = _bias(case, q, k.shape[2], 0 if forgets_past else past, mask, valid, ahead)
        y = attend(_Problem(case, q, k[:, shared], v[:, shared], bias, case.attrs.get("scale", q.shape[-1] ** -0.5)))
        return y if y is None or case.input(0).ndim == 4 else y.swapaxes(1, 2)

    return compute


def _largest(logits: Array) -> Array:
    """Finite even for a row that is wholly masked, whose result is zero."""
    return np.maximum(logits.max(-1, keepdims=True), np.finfo(logits.dtype).min)


def _shared_out(weighted: Array, total: Array) -> Array:
    return weighted / np.where(total == 0, 1, total)


def _eager(problem: _Problem, keep: Keep = unrounded, within_softmax: Keep = unrounded) -> Array:
    logits = problem.logits(keep)
    weights = within_softmax(np.exp(within_softmax(logits - _largest(logits))))
    return keep(_shared_out(weights, within_softmax(weights.sum(-1, keepdims=True)))) @ problem.v


def _unfused(problem: _Problem) -> Array:
    return _eager(problem, partial(stored, problem.case))


def _as_onnx_defines(problem: _Problem) -> Array | None:
    """Both operands are scaled by a root."""
    keep, root = partial(stored, problem.case), math.sqrt(abs(problem.scale))
    scaled = problem._replace(q=keep(problem.q * root), k=keep(problem.k * root), scale=math.copysign(1, problem.scale))
    return _eager(scaled, keep, unrounded if "softmax_precision" in problem.case.attrs else keep)


def _flash_state(problem: _Problem, starts: range, stale: str = "") -> tuple[Array, Array, Array]:
    """The largest logit, the weights' sum and the weighted values. Weights are operands, so they have 16 bits."""
    largest: Any = np.finfo(problem.q.dtype).min
    total: Any = 0
    weighted: Any = 0
    for start in starts:
        keys = slice(start, start + _BLOCK)
        logits = problem.logits(unrounded, keys)
        grown = np.maximum(largest, _largest(logits))
        decay, weights, largest = np.exp(largest - grown), np.exp2((logits - grown) * math.log2(math.e)), grown
        total = total * (1 if stale == "sum" else decay) + weights.sum(-1, keepdims=True)
        part = stored(problem.case, weights) @ problem.v[:, :, keys]
        weighted = weighted * (1 if stale == "output" else decay) + part
    return largest, total, weighted


def _blocks(problem: _Problem) -> range:
    return range(0, problem.k.shape[2], _BLOCK)


def _flash(problem: _Problem, stale: str = "") -> Array:
    _, total, weighted = _flash_state(problem, _blocks(problem), stale)
    return _shared_out(weighted, total)


def _split_keys(problem: _Problem, *, weighs: bool = True) -> Array:
    """As in decoding: three runs over parts of the keys, joined by their largest logits."""
    parts = [_flash_state(problem, starts) for start in range(3) if (starts := _blocks(problem)[start::3])]
    peaks, totals, weighted = map(np.stack, zip(*parts, strict=True))
    decays = np.exp(peaks - peaks.max(0)) if weighs else 1
    return _shared_out((weighted * decays).sum(0), (totals * decays).sum(0))


def _whole_blocks_only(problem: _Problem) -> Array:
    keys = slice(problem.k.shape[2] // _BLOCK * _BLOCK or None)
    return _flash(problem._replace(k=problem.k[:, :, keys], v=problem.v[:, :, keys], bias=problem.bias[..., keys]))


def _padding_unmasked(problem: _Problem) -> Array:
    extra = (0, -problem.k.shape[2] % _BLOCK)
    k, v = (np.pad(x, [(0, 0), (0, 0), extra, (0, 0)]) for x in (problem.k, problem.v))
    return _flash(problem._replace(k=k, v=v, bias=np.pad(problem.bias, [(0, 0), (0, 0), (0, 0), extra])))


def _unshifted(problem: _Problem) -> Array:
    weights = np.exp(problem.logits(unrounded))
    return _shared_out(weights, weights.sum(-1, keepdims=True)) @ problem.v


def _rotated(case: Case, keep: Keep, x: Array, cos: Array, sin: Array, positions: Array | None = None) -> Array:
    heads = x if x.ndim == 4 else x.reshape(*x.shape[:2], case.attrs["num_heads"], -1)
    c, s = (
        np.expand_dims(each if positions is None else each[positions], 1 if x.ndim == 4 else 2) for each in (cos, sin)
    )
    half = cos.shape[-1]
    first, second = (
        (slice(0, 2 * half, 2), slice(1, 2 * half, 2))
        if case.attrs["interleaved"]
        else (slice(half), slice(half, 2 * half))
    )
    a, b, y = heads[..., first], heads[..., second], heads.copy()
    y[..., first], y[..., second] = keep(a * c) - keep(b * s), keep(a * s) + keep(b * c)
    return y


def _fault(name: str, compute: Callable[..., Any], advice: str, *symptoms: str) -> Kernel:
    return Kernel(name, _OPS, FLOATS, compute, advice, symptoms)


_OPS = ("Attention",)
_SEVERAL_BLOCKS = f"more than {_BLOCK} keys"
_ODD_KEYS = f"a number of keys above {_BLOCK} that is not a multiple of {_BLOCK}"

KERNELS = [
    Kernel("attention in registers", _OPS, FLOATS, _attention(_eager)),
    Kernel("flash attention", _OPS, FLOATS, _attention(_flash)),
    Kernel("flash attention with split keys", _OPS, FLOATS, _attention(_split_keys)),
    Kernel("attention as ONNX defines it", _OPS, FLOATS, _attention(_as_onnx_defines)),
    Kernel("unfused attention", _OPS, HALVES, _attention(_unfused)),
    *both_ways("rotation", ("RotaryEmbedding",), _rotated),
    _fault("output never rescaled", _attention(partial(_flash, stale="output")), _SEVERAL_BLOCKS),
    _fault("online sum never rescaled", _attention(partial(_flash, stale="sum")), _SEVERAL_BLOCKS, "row-statistic"),
    _fault("split keys joined unweighted", _attention(partial(_split_keys, weighs=False)), _SEVERAL_BLOCKS),
    _fault("last keys left out", _attention(_whole_blocks_only), _ODD_KEYS, "missing-terms"),
    _fault("padded keys unmasked", _attention(_padding_unmasked), _ODD_KEYS, "extra-terms", "row-statistic", "gain"),
    _fault("causal mask one key too wide", _attention(_flash, ahead=1), "is_causal", "shifted"),
    _fault("causal mask hides the diagonal", _attention(_flash, ahead=-1), "is_causal", "shifted"),
    _fault("causal mask forgets the cache", _attention(_flash, forgets_past=True), "is_causal and past_key", "shifted"),
    _fault(
        "key heads cycled, not grouped",
        _attention(_flash, cycles=True),
        "2 key heads or more, with several query heads each",
        "wrong-group",
    ),
    _fault(
        "scale is 1/depth",
        _attention(lambda problem: _flash(problem._replace(scale=problem.scale**2))),
        "several keys",
        "ignored-attribute",
    ),
    Kernel(
        "no max subtraction",
        _OPS,
        ("float32", *HALVES),
        _attention(_unshifted),
        "large logits, such as {normal: [0, 12]}",
        ("nan", "overflow", "zero"),
        {"normal": [0, 12]},
    ),
    Kernel(
        "rotates backwards",
        ("RotaryEmbedding",),
        FLOATS,
        lambda case, x, cos, sin, *rest: in_registers_only(_rotated)(case, x, cos, -sin, *rest),
        "sines other than zero",
    ),
]
