"""ONNX Runtime's attention with padding masks: Attention, which projects its input, and MultiHeadAttention."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from opvet.core.data import choice, integers, normal, uniform
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.tiles import part_of
from opvet.numerics.traced import dot
from opvet.operators.attention import attend, split_heads
from opvet.operators.base import Array, Case, Data, Draw, Expected, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import filled_to, optional_input, require_shape
from opvet.operators.contrib import FLOAT, INT, INTS, NEEDED, OFF, contrib, refuse

_MASKED = -10000.0  # what is added to a masked score, unless `mask_filter_value` says otherwise


def attended(case: Case, q: Array, k: Array, v: Array, bias: Array | None) -> Expected:
    """From [batch, head, token, depth] to [batch, token, hidden]. A `scale` of 0 is the usual one."""
    attrs = {"scale": case.attrs.get("scale") or q.shape[-1] ** -0.5, "softcap": case.attrs.get("softcap", 0.0)}
    y = case.outputs[0]
    standard = case._replace(attrs={**attrs, "qk_matmul_output_mode": 0}, inputs=(y, y, y), outputs=(y,))
    return attend(standard, q, k, v, bias, np.True_)[0]  # type: ignore[arg-type]


def require_score_bias(bias: Tensor | None, batch: int, heads: int, queries: int, keys: int) -> None:
    require_shape(bias, *((n, h, queries, keys) for n in (batch, 1) for h in (heads, 1)))


def _is_seen(mask: Array, batch: int, keys: int) -> Array:
    """As [batch, 1, queries, keys]. A list holds where each sequence ends, and then perhaps where each starts."""
    if mask.ndim > 1:
        return mask.reshape(batch, 1, -1, keys) > 0
    ends, starts = mask[:batch], mask[batch:] if len(mask) == 2 * batch else np.zeros(batch)
    return ((np.arange(keys) < ends[:, None]) & (np.arange(keys) >= starts[:, None]))[:, None, None]


def _bias(case: Case, mask: Array | None, given: Array | None, keys: int, past: int) -> Array:
    """What is added to the scores, as [batch, head, query, key] or what broadcasts to that."""
    (batch, queries, _), bias = case.outputs[0].shape, np.zeros((1, 1, 1, keys), arithmetic().work)
    if mask is not None:
        bias = np.where(_is_seen(mask, batch, keys), bias, case.attrs.get("mask_filter_value", _MASKED))
    if case.attrs["unidirectional"]:
        bias = np.where(np.arange(keys) <= np.arange(queries)[:, None] + past, bias, -np.inf)
    return bias if given is None else bias + widen(given)


def _require_masks(case: Case, mask: Tensor | None, bias: Tensor | None, batch: int, queries: int, keys: int) -> None:
    require_shape(mask, (batch,), (2 * batch,), (batch, keys), (batch, queries, keys))
    require_score_bias(bias, batch, case.attrs["num_heads"], queries, keys)


def _depth(case: Case, hidden: int) -> int:
    heads = case.attrs["num_heads"]
    require(0 < heads <= hidden and hidden % heads == 0, f"num_heads {heads} does not divide {hidden}", "attrs")
    return hidden // heads


def _after(past: Array | None, new: Array) -> Array:
    return new if past is None else np.concatenate((past, new), 2)


def _sequence(arrays: Sequence[Array | None], index: int) -> list[Any]:
    return [x if x is None else widen(part_of(x, (slice(index, index + 1),), x.ndim)) for x in arrays]


def _widths(case: Case) -> list[int]:
    return case.attrs.get("qkv_hidden_sizes") or [case.input(1).shape[1] // 3] * 3


def attention(case: Case, x: Array, weights: Array, *optional: Array | None) -> Tiles:
    bias, mask, past, score_bias = filled_to(4, optional)
    before = 0 if past is None else past.shape[3]
    added, cuts = _bias(case, mask, score_bias, before + x.shape[1], before), np.cumsum(_widths(case)[:2])

    def formula(weights: Array, bias: Any, x: Array, added: Array, old_k: Any = None, old_v: Any = None) -> list[Any]:
        q, k, v = (
            split_heads(part, case.attrs["num_heads"]) for part in np.split(dot(x, weights, bias=bias), cuts, -1)
        )
        k, v = _after(old_k, k), _after(old_v, v)
        return [attended(case, q, k, v, added), *([np.stack((k, v))] if case.outputs[1:] else [])]

    shared: list[Any] = [each if each is None else widen(each) for each in (weights, bias)]
    for index in range(len(x)):
        row = slice(index, index + 1)
        places = dict(zip((y.name for y in case.outputs), ((row,), (slice(0, 2), row)), strict=False))
        yield places, partial(formula, *shared, *_sequence([x, added, *(() if past is None else past)], index))


def _attention_shapes(case: Case, x: Tensor, weights: Tensor, *optional: Tensor | None) -> list[Shape]:
    bias, mask, past, score_bias = filled_to(4, optional)
    refuse(case, "do_rotary", "past_present_share_buffer", "past_sequence_length")
    require((x.ndim, weights.ndim) == (3, 2), "input must be 3-D and weights 2-D", "inputs")
    (batch, tokens, length), widths, heads = x.shape, _widths(case), case.attrs["num_heads"]
    require(len(widths) == 3 and widths[0] == widths[1], "Q and K must be equally wide", "attrs", "qkv_hidden_sizes")
    require_shape(weights, (length, sum(widths)))
    require_shape(bias, (sum(widths),))
    depth, before = _depth(case, widths[0]), past.shape[3] if past and past.ndim == 5 else 0
    require_shape(past, (2, batch, heads, before, depth))
    _require_masks(case, mask, score_bias, batch, tokens, before + tokens)
    is_even = _depth(case, widths[2]) == depth
    require(is_even or not past, "with past, V must be as wide as K", "attrs", "qkv_hidden_sizes")
    return [(batch, tokens, widths[2]), *[(2, batch, heads, before + tokens, depth)] * is_even]


def _unpacked(q: Any, k: Any, v: Any) -> list[Any]:
    """Q, K and V apart, where some come together as [batch, token, head, which, depth]."""
    parts = []
    for x in (q, k, v):
        if x is not None:
            parts += [each.reshape(*x.shape[:2], -1) for each in np.moveaxis(x, 3, 0)] if x.ndim == 5 else [x]
    return parts


def multi_head(case: Case, query: Array, *optional: Array | None) -> Tiles:
    key, value, bias, mask, score_bias, past_k, past_v = filled_to(7, optional)
    operands, heads = _unpacked(query, key, value), case.attrs["num_heads"]
    before = 0 if past_k is None else past_k.shape[2]
    added = _bias(case, mask, score_bias, before + operands[1].shape[-2], before)
    biases = [None] * 3 if bias is None else np.split(widen(bias), [operands[0].shape[2], 2 * operands[0].shape[2]])

    def formula(added: Array, old_k: Any, old_v: Any, *terms: Any) -> tuple[Any, ...]:
        # Keys and values that come by head have had their bias already.
        pairs = zip(terms[:3], terms[3:], strict=True)
        q, k, v = (split_heads(x if plus is None or x.ndim == 4 else x + plus, heads) for x, plus in pairs)
        k, v = _after(old_k, k), _after(old_v, v)
        return attended(case, q, k, v, added), k, v

    for index in range(len(query)):
        arrays = _sequence([added, past_k, past_v, *operands], index)
        yield (slice(index, index + 1),), partial(formula, *arrays, *biases)


def _multi_head_shapes(case: Case, query: Tensor, *optional: Tensor | None) -> list[Shape]:
    key, value, bias, mask, score_bias, past_k, past_v = filled_to(7, optional)
    refuse(case, "past_sequence_length", "cache_indirection")
    ranks, heads = [x.ndim for x in (query, key, value) if x], case.attrs["num_heads"]
    message = "query, key and value must have ranks 3, 3, 3 or 3, 4, 4, or be packed as 3, 5 or 5"
    require(ranks in ([3, 3, 3], [3, 4, 4], [3, 5], [5]) and (key or not value), message, "inputs")
    batch, queries = query.shape[:2]
    depth = value_depth = query.shape[4] if query.ndim == 5 else _depth(case, query.shape[2])
    keys = queries if key is None else key.shape[2 if key.ndim == 4 else 1]
    if value is not None:
        value_depth = value.shape[3] if value.ndim == 4 else _depth(case, value.shape[2])
    require_shape(query, (batch, queries, heads * depth), (batch, queries, heads, 3, depth))
    require_shape(key, (batch, keys, heads * depth), (batch, heads, keys, depth), (batch, keys, heads, 2, depth))
    require_shape(value, (batch, keys, heads * value_depth), (batch, heads, keys, value_depth))
    require_shape(bias, (heads * (2 * depth + value_depth),))
    require((past_k is None) == (past_v is None), "past_key and past_value go together", "inputs")
    before = past_k.shape[2] if past_k and past_k.ndim == 4 else 0
    require_shape(past_k, (batch, heads, before, depth))
    require_shape(past_v, (batch, heads, before, value_depth))
    _require_masks(case, mask, score_bias, batch, queries, before + keys)
    cache = (batch, heads, before + keys)
    return [(batch, queries, heads * value_depth), (*cache, depth), (*cache, value_depth)]


def _key_count(case: Case) -> int:
    if case.op.endswith(".Attention"):
        return case.input(0).shape[1] + (past.shape[3] if (past := optional_input(case, 4)) else 0)
    key, past = optional_input(case, 1) or case.input(0), optional_input(case, 6)
    return key.shape[2 if key.ndim == 4 else 1] + (past.shape[2] if past else 0)


def _mask_data(case: Case, mask: Tensor) -> Data | Array:
    if mask.ndim > 1:
        return choice(0, 1, 1, 1)
    batch, keys = case.input(0).shape[0], _key_count(case)
    if mask.size == batch:
        return integers((keys + 1) // 2, keys)
    return np.concatenate((keys - np.arange(batch) % (keys // 4 + 1), (np.arange(batch) + 1) % (keys // 4 + 1)))


def _products(case: Case) -> int:
    projections = case.input(0).size * case.input(1).shape[1] if case.op.endswith(".Attention") else 0
    return projections + 2 * case.outputs[0].size * _key_count(case)


def _sample_masks(draw: Draw, batch: int, heads: int, queries: int, keys: int) -> list[Any]:
    mask = draw.pick((None, [batch], [batch, keys], [batch, queries, keys]))
    return [mask, [draw.pick((1, batch)), heads, queries, keys] if draw.chance(0.3) else None]


def _sample_attention(draw: Draw) -> Test:
    batch, tokens, heads, depth = draw.size(1, 2), draw.size(1, 17), draw.size(1, 4), draw.size(1, 17)
    before, length = draw.pick((0, 0, 5)), draw.size(1, 33)
    mask, bias = _sample_masks(draw, batch, heads, tokens, before + tokens)
    past = [2, batch, heads, before, depth] if before else None
    return {
        "inputs": [[batch, tokens, length], [length, 3 * heads * depth], [3 * heads * depth], mask, past, bias],
        "attrs": {"num_heads": heads, "unidirectional": draw.integer(0, 1)},
        "outputs": ["present"] * bool(before),
    }


def _sample_multi_head(draw: Draw) -> Test:
    batch, tokens, heads, depth = draw.size(1, 2), draw.size(1, 17), draw.size(1, 4), draw.size(1, 17)
    before, shape = draw.pick((0, 0, 5)), [batch, tokens, heads * depth]
    bias, past = [3 * heads * depth] if draw.chance() else None, [[batch, heads, before, depth]] * 2 * bool(before)
    return {
        "inputs": [shape, shape, shape, bias, *_sample_masks(draw, batch, heads, tokens, before + tokens), *past],
        "attrs": {"num_heads": heads, "unidirectional": draw.integer(0, 1)},
        "outputs": ["present_key", "present_value"] * bool(before),
    }


_ATTRS = {"num_heads": NEEDED, "scale": FLOAT, "mask_filter_value": FLOAT, "unidirectional": OFF}
SCORES_DATA = {"*": normal(0, 1), "bias": uniform(-1, 1), "attention_bias": uniform(-3, 3)}

OPERATORS = [
    contrib(
        "Attention",
        attention,
        "input weights bias? mask_index?:I32 past? attention_bias? past_sequence_length?:I32",
        "output present?",
        {
            **_ATTRS,
            "qkv_hidden_sizes": INTS,
            **dict.fromkeys(("do_rotary", "rotary_embedding_dim", "past_present_share_buffer"), INT),
        },
        shapes=_attention_shapes,
        data={
            **SCORES_DATA,
            "weights": lambda case, weights: normal(0, max(weights.shape[0], 1) ** -0.5),
            "mask_index": _mask_data,
        },
        choices={"unidirectional": (0, 1)},
        products=_products,
        sample=_sample_attention,
    ),
    contrib(
        "MultiHeadAttention",
        multi_head,
        "query key? value? bias? key_padding_mask?:I32 attention_bias? past_key? past_value?"
        " past_sequence_length?:I32 cache_indirection?:I32",
        "output present_key? present_value?",
        _ATTRS,
        shapes=_multi_head_shapes,
        data={**SCORES_DATA, "key_padding_mask": _mask_data},
        choices={"unidirectional": (0, 1)},
        products=_products,
        sample=_sample_multi_head,
    ),
]
