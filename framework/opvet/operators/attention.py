"""Scaled dot-product attention."""

import math
from collections.abc import Callable
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opvet.core.data import choice, integers, normal, uniform
from opvet.core.signature import DTYPE_OF_ONNX_TYPE, ONNX_TYPES
from opvet.numerics.expected import or_where, unspecified
from opvet.numerics.formats import BOOL, DTYPES, FLOAT32, FLOAT64, coarsest, float_format, is_float
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.tiles import TILE_ELEMENTS, Box, Deferred, boxes, part_of, tile_elements
from opvet.numerics.traced import any_form, function, in_own_type, plain
from opvet.operators import common
from opvet.operators.base import Array, Case, Data, Draw, Expected, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import optional_input, storage_unit, stored_in, within_limits
from opvet.operators.softmax import gaps_below_largest, probabilities

# Kernels take a cap's tanh from exponentials, and so to a few roundings of 1.
_TANH_FLOOR = 4


class Sizes(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int  # past and new
    depth: int
    value_depth: int


def _by_head_shape(case: Case, tensor: Tensor, attribute: str) -> Shape:
    heads: Any = case.attrs.get(attribute)
    if tensor.ndim == 4:
        message = f"{attribute} is {heads}, but {tensor.name} has {tensor.shape[1]} heads"
        require(heads in (None, tensor.shape[1]), message, "attrs", attribute)
        return tensor.shape
    require(heads is not None, f"3-D inputs need the attribute '{attribute}'", "attrs")
    batch, tokens, hidden = tensor.shape
    message = f"{attribute} {heads} does not divide the last axis of {tensor.name}, {hidden}"
    require(heads > 0 and hidden % heads == 0, message, "attrs", attribute)
    return batch, heads, tokens, hidden // heads


def sizes_of(case: Case) -> Sizes:
    q, k, v = map(case.input, range(3))
    require(q.ndim == k.ndim == v.ndim in (3, 4), "Q, K and V must be all 3-D or all 4-D", "inputs")
    batch, heads, queries, depth = _by_head_shape(case, q, "q_num_heads")
    k_shape, v_shape = (_by_head_shape(case, tensor, "kv_num_heads") for tensor in (k, v))
    _, kv_heads, keys, _ = k_shape
    require(depth > 0, "the heads of Q are empty", "inputs", "Q")
    require((k_shape[0], k_shape[3]) == (batch, depth), "K differs from Q in batch or head size", "inputs", "K")
    require(v_shape[:3] == k_shape[:3], "V differs from K in batch, heads or tokens", "inputs", "V")
    message = f"the {kv_heads} heads of K do not divide the {heads} of Q"
    require(0 < kv_heads <= heads and heads % kv_heads == 0, message, "inputs", "K")
    past_key, past_value = optional_input(case, 4), optional_input(case, 5)
    require((past_key is None) == (past_value is None), "past_key and past_value go together", "inputs")
    past = past_key.shape[2] if past_key is not None and past_key.ndim > 2 else 0
    common.require_shape(past_key, (batch, kv_heads, past, depth))
    common.require_shape(past_value, (batch, kv_heads, past, v_shape[3]))
    return Sizes(batch, heads, kv_heads, queries, past + keys, depth, v_shape[3])


def _shapes(case: Case, q: Tensor, *others: Tensor | None) -> list[Shape]:
    batch, heads, kv_heads, queries, keys, depth, value_depth = sizes_of(case)
    mask, valid_keys = optional_input(case, 3), optional_input(case, 6)
    may_be_short = mask is not None and mask.ndim > 0 and case.opset >= 24
    common.require_broadcasts_to(
        mask, (batch, heads, queries, min(mask.shape[-1], keys) if mask and may_be_short else keys)
    )
    common.require_shape(valid_keys, (batch,))
    require(not (valid_keys and optional_input(case, 4)), "nonpad_kv_seqlen cannot go with past_key", "inputs")
    require(case.attrs["softcap"] >= 0, "softcap cannot be negative", "attrs", "softcap")
    for name in ("left_window_size", "right_window_size"):
        require(case.attrs.get(name, -1) >= -1, f"{name} is -1 for no limit, or 0 and up", "attrs", name)
    return [
        (batch, heads, queries, value_depth) if q.ndim == 4 else (batch, queries, heads * value_depth),
        (batch, kv_heads, keys, depth),
        (batch, kv_heads, keys, value_depth),
        (batch, heads, queries, keys),
    ]


def split_heads(x: Array, heads: int) -> Array:
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _by_token(x: Array) -> Array:
    batch, heads, tokens, depth = x.shape
    return x.swapaxes(1, 2).reshape(batch, tokens, heads * depth)


def attention(case: Case, q: Array, k: Array, v: Array, *optional: Array | None) -> Tiles:
    mask, past_key, past_value, valid_keys = common.filled_to(4, optional)
    sizes, is_flat = sizes_of(case), q.ndim == 3
    k, v = split_heads(k, sizes.kv_heads), split_heads(v, sizes.kv_heads)
    if past_key is not None and past_value is not None:
        k, v = np.concatenate((past_key, k), 2), np.concatenate((past_value, v), 2)
    q, names = split_heads(q, sizes.heads), [y.name for y in case.outputs]
    for name, present in (("present_key", k), ("present_value", v)):
        for box in boxes(present.shape, TILE_ELEMENTS) if name in names else ():
            yield {name: box}, [Expected(widen(present[box])).but(signed=True)]

    group, keys = sizes.heads // sizes.kv_heads, sizes.keys
    # Enough rows for BLAS to repay reading the keys, and few enough keys to widen at once.
    scores = max(tile_elements(), 2 * TILE_ELEMENTS)
    rows = max(scores // max(keys, 1), 64)
    together = min(rows // max(group * sizes.queries, 1), 4 * scores // max(keys * sizes.depth, 1))

    @lru_cache(maxsize=2)
    def cached(*cuts: int) -> tuple[list[Array], bool]:
        pair = [widen(x[slice(*cuts[:2]), slice(*cuts[2:])]) for x in (k, v)]
        return pair, all(np.isfinite(x).all() for x in pair)

    def tile(box: Box, shared: slice) -> partial[list[Expected]]:
        cache, is_finite = cached(box[0].start, box[0].stop, shared.start, shared.stop)
        lengths = None if valid_keys is None else widen(valid_keys[box[0]]).reshape(-1, 1, 1, 1)
        is_valid = np.arange(keys)[:, None] < (keys if lengths is None else lengths)
        # The keys beyond a causal mask or a window are left out, unless they show in the scores or as NaN.
        may_skip = lengths is None and "qk_matmul_output" not in names and is_finite
        seen = _keys_in_reach(case, sizes, box[2]) if may_skip else slice(0, keys)
        bias = _bias(case, sizes, mask, lengths, box, seen)
        near_k, near_v = (x[:, :, seen] for x in cache)
        return partial(attend, case, widen(q[box]), near_k, near_v, bias, is_valid[..., seen, :])

    for batch, shared in boxes((sizes.batch, sizes.kv_heads), together):
        for members, queries in boxes((group, sizes.queries), rows):
            heads = slice(shared.start * group + members.start, (shared.stop - 1) * group + members.stop)
            box = batch, heads, queries
            hidden = slice(heads.start * sizes.value_depth, heads.stop * sizes.value_depth)
            places = {"Y": (batch, queries, hidden) if is_flat else box, "qk_matmul_output": box}
            yield {name: places[name] for name in names if name in places}, Deferred(tile, box, shared)


def _reach(case: Case) -> tuple[int, int]:
    """How many keys before and after its own place a query sees; -1 is all."""
    right = 0 if case.attrs["is_causal"] else case.attrs.get("right_window_size", -1)
    return case.attrs.get("left_window_size", -1), right


def _keys_in_reach(case: Case, sizes: Sizes, queries: slice) -> slice:
    (left, right), past = _reach(case), sizes.keys - case.input(1).shape[-2]
    end = sizes.keys if right < 0 else min(queries.stop + past + right, sizes.keys)
    return slice(0 if left < 0 else max(min(queries.start + past - left, end - 1), 0), end)


def _bias(case: Case, sizes: Sizes, mask: Array | None, lengths: Array | None, box: Box, seen: slice) -> Array | None:
    """What every kind of mask adds to the scores of a box, for the keys that are `seen`."""
    keys, work, (left, right) = np.arange(seen.start, seen.stop), arithmetic().work, _reach(case)

    def hiding(is_seen: Array) -> Array:
        return np.where(is_seen, work.type(0), work.type(-np.inf))

    terms = [] if lengths is None else [hiding(keys < lengths)]
    if mask is not None:
        mask = part_of(mask, (*box, slice(None)), 4)
        bias = hiding(mask) if mask.dtype == BOOL else mask.astype(work)
        if case.opset >= 24 and bias.ndim and bias.shape[-1] < sizes.keys:
            missing = np.full((*bias.shape[:-1], sizes.keys - bias.shape[-1]), -np.inf, work)
            bias = np.concatenate((bias, missing), -1)
        terms.append(part_of(bias, (*[slice(None)] * 3, seen), 4))
    if max(left, right) >= 0 and len(keys) and box[2].stop > box[2].start:
        # This goes by how far a key lies ahead of a query, so each row is the one above it, shifted.
        past = sizes.keys - case.input(1).shape[-2] if lengths is None else lengths[..., 0] - sizes.queries
        ahead = np.arange(seen.start - box[2].stop + 1, seen.stop - box[2].start) - past
        row = hiding(((left < 0) | (ahead >= -left)) & ((right < 0) | (ahead <= right)))
        terms.append(sliding_window_view(row, len(keys), -1)[..., ::-1, :])
    return reduce(np.add, terms) if terms else None


def attend(case: Case, q: Array, k: Array, v: Array, bias: Array | None, is_valid: Array) -> list[Expected]:
    # The heads that share a key head become further rows of its product.
    def by_head(array: Array) -> Array:
        return array.reshape(*q.shape[:3], array.shape[-1])

    def by_key_head(array: Array) -> Array:
        return array.reshape(*k.shape[:2], q.shape[1] // k.shape[1] * q.shape[2], array.shape[-1])

    def is_hidden() -> Any:
        return np.False_ if bias is None else plain(bias) == -np.inf

    scale, cap = case.attrs.get("scale", q.shape[-1] ** -0.5), case.attrs["softcap"]
    # ONNX multiplies both operands by √scale, which is a float32 even in a float64 case.
    rows, columns, root = by_key_head(q), k.swapaxes(-1, -2), float(np.float32(math.sqrt(abs(scale))))
    scores = by_head(
        any_form(lambda: rows @ columns * scale, lambda: (rows * math.copysign(root, scale)) @ (columns * root))
    )
    capped = function(np.tanh, scores / cap, floor=_TANH_FLOOR) * cap if cap else scores
    logits = capped if bias is None else capped + bias
    if bias is not None and np.isnan(plain(logits).max(initial=0)):
        logits = np.where(is_hidden(), -np.inf, logits)
    precision = DTYPE_OF_ONNX_TYPE.get(case.attrs.get("softmax_precision", 0), FLOAT64)
    with stored_in(coarsest(precision, arithmetic().storage)):
        logits = in_own_type(logits)
    with stored_in(coarsest(precision, arithmetic().storage, case.input(2).dtype)):
        gaps, largest = gaps_below_largest(logits, (-1,))
        shares = probabilities(gaps, largest, (-1,))
        if (is_blind := plain(largest) == -np.inf).any():
            shares = np.where(is_blind, 0, shares)
        y = by_head(_mixed(by_key_head(shares), v, lambda: by_key_head(np.broadcast_to(~is_hidden(), shares.shape))))

    # ONNX holds the scores in the tensors' type, and says nothing of a row whose scores overflow it.
    limit, overflows = float_format(arithmetic().operands).largest, np.zeros((), bool)
    if not -limit <= plain(scores).min(initial=0) <= plain(scores).max(initial=0) <= limit:
        overflows = np.fmax.reduce(np.abs(plain(scores)), -1, keepdims=True, initial=0, where=~is_hidden()) > limit
    # Each weight is rounded, and so is its sum with the others.
    roundings = math.sqrt(k.shape[2]) + 8 + storage_unit() / arithmetic().unit
    result = unspecified(y, overflows).but(
        quick_noise=lambda: (by_head(np.sqrt(by_key_head(plain(shares)) ** 2 @ plain(v) ** 2)) * roundings, 0)
    )
    stage = Expected((scores, capped, logits, shares)[case.attrs["qk_matmul_output_mode"]])
    if bias is not None and not (np.isfinite(plain(k)).all() and np.isfinite(plain(v)).all()):
        # A kernel may skip a masked key, or meet its NaN as the formula does. It must not read past the valid length.
        in_keys = (~np.isfinite(plain(k)) & is_valid).any((-1, -2), keepdims=True)
        in_values = (~np.isfinite(plain(v)) & is_valid).any(-2, keepdims=True)
        spoilt = np.repeat(in_keys | in_values, q.shape[1] // k.shape[1], 1)
        result, stage = or_where(result, spoilt, np.nan), or_where(stage, spoilt.any(-1, keepdims=True), np.nan)
    results = [result.moved(_by_token) if case.input(0).ndim == 3 else result]
    return results + [unspecified(stage, overflows)] * (case.outputs[-1].name == "qk_matmul_output")


def _mixed(shares: Array, v: Array, is_seen: Callable[[], Array]) -> Array:
    """`shares @ v`, where a NaN or an infinity counts only for the queries that see it."""
    values = plain(v)
    if (is_finite := np.isfinite(values)).all():
        return shares @ v
    y, seen = plain(shares @ np.where(is_finite, v, 0)), is_seen().astype(FLOAT32)
    for special, places in ((np.inf, values == np.inf), (-np.inf, values == -np.inf), (np.nan, values != values)):
        y = y + np.where(seen @ places.astype(FLOAT32) > 0, special, 0)
    return y


def _products(case: Case) -> int:
    sizes = sizes_of(case)
    return sizes.batch * sizes.heads * sizes.queries * sizes.keys * (sizes.depth + sizes.value_depth)


def _mask_data(case: Case, mask: Tensor) -> Data:
    if mask.dtype == BOOL:
        return choice(0, 1, 1, 1)
    return uniform(-3, 3) if is_float(mask.dtype) else integers(0, 3)


def _most_valid_keys(case: Case) -> int:
    mask = optional_input(case, 3)
    return min((sizes_of(case).keys, *(mask.shape[-1:] if mask else ())))


def _lengths(case: Case, tensor: Tensor) -> Data:
    return integers(math.ceil(_most_valid_keys(case) / 4), _most_valid_keys(case))


def _sample(draw: Draw) -> Test:
    batch, kv_heads, queries, keys = draw.size(1, 2), draw.size(1, 3), draw.size(1, 33), draw.size(2, 65)
    heads, depth = kv_heads * draw.pick((1, 1, 2, 3, 4, 7)), draw.size(1, 129)
    value_depth = depth if draw.chance(0.7) else draw.size(1, 33)
    shapes = [[batch, heads, queries, depth], [batch, kv_heads, keys, depth], [batch, kv_heads, keys, value_depth]]
    attrs: dict[str, Any] = {"is_causal": draw.integer(0, 1), "softcap": draw.pick((0.0, 0.0, 2.0))}
    if draw.chance(0.3):
        attrs["scale"] = draw.pick((0.05, 0.25))
    if draw.opset >= 25 and draw.chance():
        attrs["left_window_size"] = draw.integer(0, keys)
        attrs["right_window_size"] = -1 if attrs["is_causal"] else draw.integer(-1, 9)
    if draw.chance(0.4):
        shapes = [[n, tokens, count * size] for n, count, tokens, size in shapes]
        attrs |= {"q_num_heads": heads, "kv_num_heads": kv_heads}
    inputs: dict[str, Any] = dict(zip("QKV", shapes, strict=True))
    outputs, past = [], 0
    if draw.chance(0.3):
        past, outputs = draw.size(1, 33), ["present_key", "present_value"]
        inputs |= {"past_key": [batch, kv_heads, past, depth], "past_value": [batch, kv_heads, past, value_depth]}
    elif draw.opset >= 24 and draw.chance(0.3):
        inputs["nonpad_kv_seqlen"] = [batch]
        if draw.chance():
            inputs |= {name: {"shape": inputs[name], "data": {"unused_after": "nonpad_kv_seqlen"}} for name in "KV"}
    if draw.chance():
        shape = [*draw.broadcastable([batch, heads]), queries, past + keys]
        dtype, hidden = ("bool", 0) if draw.chance() else (draw.dtype, -math.inf)
        padding = {"special": [hidden], "special_at": draw.pick(("start", "end", "rows")), "special_share": 0.8}
        inputs["attn_mask"] = {"shape": shape, "dtype": dtype, "data": padding if draw.chance() else None}
    if draw.chance(0.2):
        outputs, attrs["qk_matmul_output_mode"] = [*outputs, "qk_matmul_output"], draw.integer(0, 3)
    return {"inputs": inputs, "attrs": attrs, "outputs": outputs}


OPERATORS = [
    Operator(
        "Attention",
        attention,
        shapes=_shapes,
        check=within_limits(nonpad_kv_seqlen=_most_valid_keys),
        # With the default scale, the scores then have a standard deviation of 1.
        data={"*": normal(0, 1), "attn_mask": _mask_data, "nonpad_kv_seqlen": _lengths},
        choices={
            "qk_matmul_output_mode": (0, 1, 2, 3),
            "softmax_precision": [ONNX_TYPES[DTYPES[name]] for name in ("float32", "float16", "float64", "bfloat16")],
        },
        sound_in_float32=True,
        products=_products,
        sample=_sample,
    ),
]
