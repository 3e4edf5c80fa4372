"""ONNX Runtime's operators for decoders: RotaryEmbedding, and GroupQueryAttention with its cache."""

from functools import partial
from typing import Any

import numpy as np

from opvet.core.data import uniform
from opvet.core.signature import Attribute
from opvet.numerics.expected import unspecified
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.tiles import part_of
from opvet.operators.attention import split_heads
from opvet.operators.base import Array, Case, Draw, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import filled_to, optional_input, require_shape, up_to, within_limits
from opvet.operators.contrib import FLOAT, INT, NEEDED, contrib, refuse, with_attrs
from opvet.operators.contrib_attention import SCORES_DATA, attended, require_score_bias
from opvet.operators.rotary import rotary_embedding, rotated_heads

_QUANTISED_CACHE = ("k_scale", "v_scale", "kv_cache_bit_width")
_NOT_MODELLED = (*_QUANTISED_CACHE, "q_norm_weight", "k_norm_weight", "query_seqlens", "sliding_window_cache")


def _head_size(case: Case) -> int:
    x, heads = case.input(0), case.attrs.get("num_heads")
    if x.ndim == 4:
        return x.shape[3]
    return x.shape[2] // heads if heads and case.attrs.get("rotary_embedding_dim") else 2 * case.input(2).shape[1]


def rotary(case: Case, x: Array, positions: Array, cos: Array, sin: Array) -> Tiles:
    """A single position is that of every sequence's first token."""
    tokens, size = (x.shape[0], x.shape[-2]), _head_size(case)
    if positions.ndim < 2:
        positions = np.broadcast_to(positions.reshape(()) + np.arange(tokens[1]), tokens)
    half = (case.attrs.get("rotary_embedding_dim") or size) // 2
    standard = with_attrs(case, interleaved=case.attrs.get("interleaved", 0), num_heads=x.shape[-1] // size)
    yield from rotary_embedding(standard, x, cos[:, :half], sin[:, :half], positions)


def _rotary_shape(case: Case, x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor) -> Shape:
    refuse(case, "is_packed_batching")
    require(case.attrs.get("scale", 1) == 1, f"opvet has no {case.op} with a scale", "attrs", "scale")
    require(x.ndim in (3, 4) and cos.ndim == 2, "input must be 3-D or 4-D, and cos_cache 2-D", "inputs")
    size = _head_size(case)
    rotated = case.attrs.get("rotary_embedding_dim") or size
    require(size > 0 and x.shape[-1] % size == 0, f"heads of {size} do not fill the last axis of input", "inputs")
    require(0 < rotated <= size and rotated % 2 == 0, f"{rotated} of each head's {size} values cannot rotate", "attrs")
    require_shape(positions, (), (1,), (x.shape[0], x.shape[-2]))
    rows = max(cos.shape[0], x.shape[-2] if positions.ndim < 2 else 1)
    require_shape(cos, (rows, rotated // 2), (rows, size // 2))
    require_shape(sin, cos.shape)
    return x.shape


def _last_position(case: Case) -> int:
    if case.op.endswith("GroupQueryAttention"):
        return cos.shape[0] - 1 if (cos := optional_input(case, 7)) else 0
    return case.input(2).shape[0] - (case.input(0).shape[-2] if case.input(1).ndim < 2 else 1)


def _depth(case: Case) -> int:
    heads = case.attrs["num_heads"] + (0 if optional_input(case, 1) else 2 * case.attrs["kv_num_heads"])
    return case.input(0).shape[2] // heads


def group_query(case: Case, query: Array, key: Any, value: Any, past_k: Any, past_v: Any, *rest: Any) -> Tiles:
    lasts, total, cos, sin, positions, score_bias, sinks = filled_to(7, rest)
    (batch, tokens, _), heads, shared = query.shape, case.attrs["num_heads"], case.attrs["kv_num_heads"]
    if key is None:
        query, key, value = np.split(query, [heads * _depth(case), (heads + shared) * _depth(case)], -1)
    if sinks is None and case.attrs.get("smooth_softmax") == 1:
        sinks = np.zeros(heads)
    is_prompt = tokens == total.item()
    for index in range(batch):
        row, valid = slice(index, index + 1), int(lasts.ravel()[index]) + 1
        before = 0 if is_prompt else valid - tokens
        places = before + np.arange(tokens)
        bias = _visible(case, places, valid)
        if score_bias is not None:
            bias = bias + widen(part_of(score_bias, (row,), 4)[..., :valid])
        if sinks is not None:
            bias = np.broadcast_to(bias, (1, heads, tokens, valid))
            bias = np.concatenate((bias, np.broadcast_to(widen(sinks)[:, None, None], (1, heads, tokens, 1))), -1)
        angles = places if positions is None else positions[index]
        new = [widen(split_heads(x[row], count)) for x, count in ((query, heads), (key, shared), (value, shared))]
        old = [new[1][:, :, :0] if x is None else widen(x[row, :, :before]) for x in (past_k, past_v)]
        turns = [widen(cache[angles]) for cache in (cos, sin)] if case.attrs.get("do_rotary") else []
        yield (row,), partial(_decoded, case, valid, bias, *new, *old, *turns)


def _visible(case: Case, places: Array, valid: int) -> Array:
    gaps, window = places[:, None] - np.arange(valid), case.attrs.get("local_window_size", -1)
    is_seen = ((gaps >= 0) | (not case.attrs.get("causal", 1))) & ((gaps < window) | (window < 0))
    return np.where(is_seen, 0, -np.inf).astype(arithmetic().work)[None, None]


def _decoded(case: Case, valid: int, bias: Array, q: Array, k: Array, v: Array, *rest: Array) -> tuple[Any, ...]:
    """One sequence, of which `valid` tokens count. What belongs to the padding after them is left open."""
    old_k, old_v, *turns = rest
    if turns:
        turning = with_attrs(case, interleaved=case.attrs.get("rotary_interleaved", 0))
        q, k = (rotated_heads(turning, x, *turns) for x in (q, k))
    k, v = (np.concatenate(parts, 2)[:, :, :valid] for parts in ((old_k, k), (old_v, v)))

    def lengthened(x: Array, length: int) -> Array:
        return np.concatenate((x, np.zeros((*x.shape[:2], length - valid, x.shape[3]))), 2)

    # A sink is one more key, whose value is zero.
    y = attended(case, q, lengthened(k, bias.shape[-1]), lengthened(v, bias.shape[-1]), bias)
    room = case.outputs[-1].shape[2] if case.outputs[1:] else valid
    caches = (unspecified(lengthened(x, room), np.arange(room)[:, None] >= valid) for x in (k, v))
    return unspecified(y, np.arange(q.shape[2])[:, None] >= valid), *caches


def _group_query_shapes(case: Case, query: Tensor, key: Any, value: Any, *rest: Any) -> list[Shape]:
    past_k, past_v, lasts, total, cos, sin, positions, bias, sinks = filled_to(9, rest)
    refuse(case, *_NOT_MODELLED, "qk_output")
    heads, shared = case.attrs["num_heads"], case.attrs["kv_num_heads"]
    require(0 < shared <= heads and heads % shared == 0, f"kv_num_heads {shared} does not divide {heads}", "attrs")
    require(query.ndim == 3 and _depth(case) > 0, "query must be 3-D, with a value for each head", "inputs", "query")
    for first, second, names in ((key, value, "key and value"), (past_k, past_v, "past_key and past_value")):
        require((first is None) == (second is None), f"{names} go together", "inputs")
    (batch, tokens, _), depth = query.shape, _depth(case)
    require_shape(query, (batch, tokens, (heads + (0 if key else 2 * shared)) * depth))
    room = past_k.shape[2] if past_k and past_k.ndim == 4 else 0
    for new, old in ((key, past_k), (value, past_v)):
        require_shape(new, (batch, tokens, shared * depth))
        require_shape(old, (batch, shared, room, depth))
    require(total.size == 1 and total.item() >= tokens > 0, "total_sequence_length is one number that counts query too")
    least, most = (1, tokens) if tokens == total.item() else (tokens, min(total.item(), room + tokens))
    is_inside = lasts.size == batch and ((lasts >= least - 1) & (lasts < most)).all()
    require(is_inside, f"seqlens_k needs {batch} value(s) between {least - 1} and {most - 1}", "inputs", "seqlens_k")
    if case.attrs.get("do_rotary"):
        fits = cos and sin and cos.ndim == 2 and cos.shape[0] >= most and 0 < 2 * cos.shape[1] <= depth
        require(fits, f"do_rotary needs caches of at least {most} rows and at most {depth // 2} columns", "inputs")
        require_shape(sin, cos.shape)
    require_shape(positions, (batch, tokens))
    require_score_bias(bias, batch, heads, tokens, total.item())
    require_shape(sinks, (heads,))
    return [(batch, tokens, heads * depth), *[(batch, shared, max(room, total.item()), depth)] * 2]


def _sample_rotary(draw: Draw) -> Test:
    batch, heads, tokens, half = draw.size(1, 3), draw.size(1, 5), draw.size(1, 17), draw.size(1, 33)
    shape = draw.pick(([batch, heads, tokens, 2 * half], [batch, tokens, 2 * heads * half]))
    inputs = [shape, draw.pick(([1], [batch, tokens])), *[[tokens + draw.size(0, 65), half]] * 2]
    return {"inputs": inputs, "attrs": {"interleaved": draw.integer(0, 1)}}


def _sample_group_query(draw: Draw) -> Test:
    shared, depth, before = draw.size(1, 2), 16 * draw.size(1, 2), draw.pick((0, 3, 17))
    batch, tokens = (draw.size(1, 2), 1) if before and draw.chance() else (1, draw.size(2, 17))
    heads, total, turns = shared * draw.pick((1, 2, 3)), before + tokens, draw.integer(0, 1)
    inputs = [[batch, tokens, heads * depth], *[[batch, tokens, shared * depth]] * 2]
    inputs += [[batch, shared, draw.pick((before, total + 4)), depth]] * 2
    lengths = [{"values": [total - 1] * batch, "dtype": "int32"}, {"values": total, "dtype": "int32"}]
    return {
        "inputs": [*inputs, *lengths, *[[total + 4, depth // 2]] * 2 * turns],
        "attrs": {"num_heads": heads, "kv_num_heads": shared, "do_rotary": turns, "softcap": draw.pick((0.0, 2.0))},
        "outputs": ["present_key", "present_value"],
    }


_TURNS = {"position_ids": up_to(_last_position), "cos_cache": uniform(-1, 1), "sin_cache": uniform(-1, 1)}

OPERATORS = [
    contrib(
        "RotaryEmbedding",
        rotary,
        "input position_ids:I64 cos_cache sin_cache",
        "output",
        {
            **dict.fromkeys(("interleaved", "num_heads", "rotary_embedding_dim", "is_packed_batching"), INT),
            "scale": FLOAT,
        },
        shapes=_rotary_shape,
        check=within_limits(position_ids=_last_position),
        data=_TURNS,
        choices={"interleaved": (0, 1)},
        sample=_sample_rotary,
    ),
    contrib(
        "GroupQueryAttention",
        group_query,
        "query key? value? past_key? past_value? seqlens_k:I32 total_sequence_length:I32 cos_cache? sin_cache?"
        " position_ids?:I64 attention_bias? head_sink? k_scale?:F32 v_scale?:F32 q_norm_weight? k_norm_weight?"
        " query_seqlens?:I32",
        "output present_key? present_value?",
        {
            **dict.fromkeys(("num_heads", "kv_num_heads"), NEEDED),
            **dict.fromkeys(("scale", "softcap", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"), FLOAT),
            **dict.fromkeys(("causal", "local_window_size", "do_rotary", "rotary_interleaved", "smooth_softmax"), INT),
            **dict.fromkeys(("qk_output", "sliding_window_cache", "kv_cache_bit_width"), INT),
            **dict.fromkeys(("k_quant_type", "v_quant_type"), Attribute("string")),
        },
        shapes=_group_query_shapes,
        static=("seqlens_k", "total_sequence_length"),
        check=within_limits(position_ids=_last_position),
        data={**SCORES_DATA, **_TURNS},
        choices={"k_quant_type": ("NONE",), "v_quant_type": ("NONE",)},
        products=lambda case: 2 * case.outputs[0].size * (optional_input(case, 3) or case.input(0)).shape[-2],
        sample=_sample_group_query,
    ),
]
