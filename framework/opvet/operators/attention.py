"""Scaled dot-product attention."""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from opvet.core.case import Case, Tensor
from opvet.core.data import Data, choice, integers, normal, uniform
from opvet.core.draw import Draw
from opvet.core.errors import require
from opvet.core.operator import Operator
from opvet.core.signature import DTYPE_OF_ONNX_TYPE, ONNX_TYPES
from opvet.numerics.allowance import rounded
from opvet.numerics.approx import PEAK_NOISE, Approx, factor, function, unspecified
from opvet.numerics.formats import BOOL, DTYPES, FLOAT32, FLOAT64, Array, Shape, float_format, is_float, round_to
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.products import matmul
from opvet.numerics.sums import dot, total
from opvet.numerics.tiles import Box, Tiles, boxes, part_of
from opvet.operators.common import narrowed_to, optional_input, require_broadcasts_to, require_shape
from opvet.operators.softmax import shifted

_SCORES_PER_TILE = 1 << 16
# Errors within limits eᵢ that are independent add up to this multiple of √Σeᵢ² at most: each has a standard
# deviation under a third of its limit, as it is itself a sum of several roundings.
_INDEPENDENT_ERRORS = 2.5
# An error of known size, as a noise: two such in one weight still stay within the limit on the rms.
_KNOWN_ERRORS = 2


class Sizes(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int  # past and new
    depth: int
    value_depth: int


class _Inputs(NamedTuple):
    """As [batch, head, token, depth], with the past joined on."""

    q: Array
    k: Array
    v: Array
    mask: Array | None
    valid_keys: Array | None
    past: int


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
    require_shape(past_key, (batch, kv_heads, past, depth))
    require_shape(past_value, (batch, kv_heads, past, v_shape[3]))
    return Sizes(batch, heads, kv_heads, queries, past + keys, depth, v_shape[3])


def _shapes(case: Case, q: Tensor, *others: Tensor | None) -> list[Shape]:
    batch, heads, kv_heads, queries, keys, depth, value_depth = sizes_of(case)
    mask, valid_keys = optional_input(case, 3), optional_input(case, 6)
    may_be_short = mask is not None and mask.ndim > 0 and case.opset >= 24
    require_broadcasts_to(mask, (batch, heads, queries, min(mask.shape[-1], keys) if mask and may_be_short else keys))
    require_shape(valid_keys, (batch,))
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


def _by_head(x: Array, heads: int) -> Array:
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _by_token(x: Array) -> Array:
    batch, heads, tokens, depth = x.shape
    return x.swapaxes(1, 2).reshape(batch, tokens, heads * depth)


def attention(case: Case, q: Array, k: Array, v: Array, *optional: Array | None) -> Tiles:
    mask, past_key, past_value, valid_keys = (*optional, None, None, None, None)[:4]
    sizes, is_flat = sizes_of(case), q.ndim == 3
    k, v = _by_head(k, sizes.kv_heads), _by_head(v, sizes.kv_heads)
    past = sizes.keys - k.shape[2]
    if past_key is not None and past_value is not None:
        k, v = np.concatenate((past_key, k), 2), np.concatenate((past_value, v), 2)
    tiles = _head_tiles(case, sizes, _Inputs(_by_head(q, sizes.heads), k, v, mask, valid_keys, past))
    if len(case.outputs) == 1:
        for (batch, heads, rows), (y, _) in tiles:
            hidden = slice(heads.start * sizes.value_depth, heads.stop * sizes.value_depth)
            yield ((batch, rows, hidden), y.moved(_by_token)) if is_flat else ((batch, heads, rows), y)
        return
    # The outputs differ in shape and so cannot share boxes.
    wants_scores = case.outputs[-1].name == "qk_matmul_output"
    leading = (sizes.batch, sizes.heads, sizes.queries)
    y, scores = _blank((*leading, sizes.value_depth)), _blank((*leading, sizes.keys * wants_scores))
    for box, (y_part, scores_part) in tiles:
        _fill(y, box, y_part)
        if wants_scores:
            _fill(scores, box, scores_part)
    present = {"present_key": k, "present_value": v}
    results = {"Y": y.moved(_by_token) if is_flat else y, "qk_matmul_output": scores}
    yield (), [widen(present[each.name]) if each.name in present else results[each.name] for each in case.outputs]


def _blank(shape: Shape) -> Approx:
    whole = Approx(np.zeros(shape, arithmetic().work), np.zeros(shape, arithmetic().work))
    whole.free = np.zeros(shape, bool)
    return whole


def _fill(whole: Approx, box: Box, part: Approx) -> None:
    assert whole.free is not None
    whole.value[box], whole.bound[box] = part.value, part.worst
    whole.free[box] = part.free is not None and part.free


def _head_tiles(case: Case, sizes: Sizes, inputs: _Inputs) -> Tiles:
    """Y and the stage that qk_matmul_output shows, for boxes of [batch, head, query]."""
    group, keys = sizes.heads // sizes.kv_heads, sizes.keys
    # Enough rows for BLAS to repay reading the keys, and few enough keys to widen at once.
    rows = max(_SCORES_PER_TILE // max(keys, 1), 64)
    together = min(rows // max(group * sizes.queries, 1), 4 * _SCORES_PER_TILE // max(keys * sizes.depth, 1))
    for batch, shared in boxes((sizes.batch, sizes.kv_heads), together):
        k, v = widen(inputs.k[batch, shared]), widen(inputs.v[batch, shared])
        repeats = _repeats(k) if arithmetic().thorough else 1
        for members, queries in boxes((group, sizes.queries), rows):
            heads = slice(shared.start * group + members.start, (shared.stop - 1) * group + members.stop)
            box = batch, heads, queries
            yield box, _attend(case, widen(inputs.q[box]), k, v, _bias(case, inputs, box), repeats)


def _repeats(k: Array) -> Array:
    """How often each key occurs, as [batch, head, 1, key]. Equal keys have equal errors."""
    fingerprints = (k * np.sin(np.arange(1, k.shape[-1] + 1))).sum(-1)
    _, which, counts = np.unique(fingerprints, return_inverse=True, return_counts=True)
    return np.minimum(counts[which], k.shape[2]).reshape(*k.shape[:2], 1, k.shape[2])


def _bias(case: Case, inputs: _Inputs, box: Box) -> Array | None:
    """What every kind of mask adds to the scores of a box."""
    batch, _, rows = box
    keys, work = np.arange(inputs.k.shape[2]), arithmetic().work
    places: Any = np.arange(rows.start, rows.stop)[:, None] + inputs.past
    bias, rules = None, []
    if inputs.mask is not None:
        mask = part_of(inputs.mask, (*box, slice(None)), 4)
        bias = (np.where(mask, 0, -np.inf) if mask.dtype == BOOL else mask).astype(work)
        if case.opset >= 24 and bias.ndim and bias.shape[-1] < len(keys):
            missing = np.full((*bias.shape[:-1], len(keys) - bias.shape[-1]), -np.inf, work)
            bias = np.concatenate((bias, missing), -1)
    if inputs.valid_keys is not None:
        valid = widen(inputs.valid_keys[batch]).reshape(-1, 1, 1, 1)
        places = places + (valid - inputs.q.shape[2])
        rules.append(keys < valid)
    if (left := case.attrs.get("left_window_size", -1)) >= 0:
        rules.append(places - keys <= left)
    if (right := 0 if case.attrs["is_causal"] else case.attrs.get("right_window_size", -1)) >= 0:
        rules.append(keys - places <= right)
    if not rules:
        return bias
    hidden = np.where(reduce(np.logical_and, rules), work.type(0), work.type(-np.inf))
    return hidden if bias is None else hidden + bias


def _attend(case: Case, q: Array, k: Array, v: Array, bias: Array | None, repeats: Any) -> tuple[Approx, Approx]:
    # The heads that share a key head become further rows of its product.
    stacked = (*k.shape[:2], q.shape[1] // k.shape[1] * q.shape[2])

    def by_head(array: Array) -> Array:
        return array.reshape(*q.shape[:3], array.shape[-1])

    def by_key_head(array: Array) -> Array:
        return array.reshape(*stacked, array.shape[-1])

    scores = _scores(by_key_head(q), k.swapaxes(-1, -2), case.attrs.get("scale", q.shape[-1] ** -0.5)).moved(by_head)
    capped, cap = scores, factor(case.attrs["softcap"])
    if cap.value:
        capped = (function(np.tanh, (scores / cap).stored(), floor=4).stored() * cap).stored()
    logits = capped if bias is None else (capped + bias).stored()
    precision = DTYPE_OF_ONNX_TYPE.get(case.attrs.get("softmax_precision", 0), FLOAT64)
    with narrowed_to(precision, case.input(2).dtype):
        shares, normaliser_error = _shares(logits.stored() if precision.itemsize == 2 else logits)
        scatter = _scatter(shares, scores.value, logits.value)
        y = _mixed(shares.moved(by_key_head), by_key_head(scatter), by_key_head(normaliser_error), v, repeats)
        y = y.moved(by_head)

    # ONNX holds the scores in the tensors' type, and says nothing of a row whose scores overflow it.
    overflows = np.abs(scores.value).max(-1, keepdims=True, initial=0) > float_format(arithmetic().storage).largest
    # Kernels that skip masked keys never meet a NaN there.
    skips = False if bias is None else np.atleast_1d(bias == -np.inf).any(-1, keepdims=True)
    stage = (scores, capped, logits, shares)[case.attrs["qk_matmul_output_mode"]]
    if stage is shares and len(case.outputs) > 1:
        common = normaliser_error + shares.bound.sum(-1, keepdims=True)
        stage = unspecified(shares.loosened(shares.value * common), overflows | skips & np.isnan(shares.value))
    return unspecified(y, overflows | skips & np.isnan(y.value)), stage


def _scores(q: Array, keys: Array, scale: float) -> Approx:
    scores, settings = dot(q, keys, scale=scale), arithmetic()
    if not settings.thorough and settings.storage == settings.registers:
        return scores
    # ONNX multiplies both operands by a rounded √scale, and may store them.
    unit = float_format(settings.storage).unit
    terms = np.sqrt(matmul(q * q, keys * keys, rough=True)) * abs(scale)
    # That root is a float32 even in a float64 case.
    root = math.sqrt(abs(scale))
    gain_error = 0 if float(np.float32(root)) == root else 2 * unit + 4 * float_format(FLOAT32).unit
    return scores.loosened(4 * unit * terms + gain_error * np.abs(scores.value)).stored()


def _shares(logits: Approx) -> tuple[Approx, Array]:
    """The softmax with each weight's own error, and the relative error that a whole row has in common."""
    form = float_format(arithmetic().storage)
    # What follows takes the larger side of an error for both.
    weights = function(np.exp, shifted(logits, (-1,)).stored().loosened(0))
    is_masked = logits.value.max(-1, keepdims=True, initial=-np.inf) == -np.inf
    if is_masked.any():
        weights = Approx(np.where(is_masked, 0, weights.value), np.where(is_masked, 0, weights.bound))
    normaliser = total(weights.value, (-1,), keepdims=True)
    inverse = 1 / (normaliser.value + is_masked)
    shares = weights.value * inverse
    # A flash kernel rounds each weight against a running maximum, so the worst rounding is charged, twice.
    errors = weights.bound * inverse + shares * (2 * form.unit) + np.minimum(shares, form.smallest_subnormal)
    if arithmetic().thorough:
        # If the leading weights shrink, so does their sum, and that magnifies every error.
        least_sum = np.where(shares > 0, shares * shares / (shares + errors), 0).sum(-1, keepdims=True)
        errors = errors / np.where(least_sum > 0, least_sum, 1)
    return Approx(shares, errors), normaliser.worst * inverse + 3 * form.unit + 4 * arithmetic().unit


def _scatter(shares: Approx, scores: Array, logits: Array) -> Array:
    """Each weight's error as a noise. Where a large logit is stored, its rounding is no limit but the error itself."""
    noise: Array = shares.bound * (_INDEPENDENT_ERRORS / PEAK_NOISE)
    if not arithmetic().stores:
        return noise
    stages = (scores, logits, logits - logits.max(-1, keepdims=True, initial=-np.inf))
    roundings = reduce(np.fmax, (np.abs(round_to(stage, arithmetic().storage) - stage) for stage in stages))
    return np.fmax(noise, np.fmin(shares.value * np.expm1(roundings), shares.bound) * _KNOWN_ERRORS)


def _mixed(shares: Approx, scatter: Array, normaliser_error: Array, v: Array, repeats: Any) -> Approx:
    """`shares @ v`. An error eⱼ in a weight moves it by eⱼ·(vⱼ − y), and distinct keys err independently."""
    y, errors = dot(shares.value, v), shares.bound
    size, finite = np.abs(y.value), np.nan_to_num(v, posinf=0, neginf=0)
    squares = scatter * scatter * repeats
    noise = np.sqrt(matmul(squares, finite * finite, rough=True)) + size * np.sqrt(squares.sum(-1, keepdims=True))
    certain = matmul(errors, np.abs(finite), rough=True) + size * errors.sum(-1, keepdims=True)
    # Where many keys share the weight, their errors are noise, and so its rms and its mean are judged too.
    is_noise = PEAK_NOISE * noise < certain
    bound = y.bound + np.where(is_noise, 0, certain) + size * normaliser_error
    return Approx(y.value, bound, y.noise + np.where(is_noise, noise, 0))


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


def _check_valid_keys(case: Case, *literals: Array | None) -> None:
    if len(literals) > 6 and (valid := literals[6]) is not None:
        most = _most_valid_keys(case)
        message = f"nonpad_kv_seqlen must lie between 0 and {most}"
        require(((valid >= 0) & (valid <= most)).all(), message, "inputs", "nonpad_kv_seqlen")


def _valid_keys_data(case: Case, tensor: Tensor) -> Data:
    most = _most_valid_keys(case)
    return integers(math.ceil(most / 4), most)


def _sample(draw: Draw) -> dict[str, Any]:
    batch, kv_heads, queries, keys = draw.size(1, 2), draw.size(1, 3), draw.size(1, 33), draw.size(2, 65)
    heads, depth = kv_heads * draw.pick((1, 1, 2, 4)), draw.size(1, 65)
    value_depth = depth if draw.chance(0.7) else draw.size(1, 33)
    shapes = [[batch, heads, queries, depth], [batch, kv_heads, keys, depth], [batch, kv_heads, keys, value_depth]]
    attrs: dict[str, Any] = {"is_causal": draw.integer(0, 1), "softcap": draw.pick((0.0, 0.0, 2.0))}
    if draw.chance(0.3):
        attrs["scale"] = draw.pick((0.05, 0.25))
    if draw.opset >= 25 and draw.chance():
        attrs["left_window_size"] = draw.size(0, 9)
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
        shape = [*draw.broadcastable([batch, heads]), queries, past + keys]
        inputs["attn_mask"] = {"shape": shape, "dtype": "bool"} if draw.chance() else shape
    if draw.chance(0.2):
        outputs, attrs["qk_matmul_output_mode"] = [*outputs, "qk_matmul_output"], draw.integer(0, 3)
    return {"inputs": inputs, "attrs": attrs, "outputs": outputs}


OPERATORS = [
    Operator(
        "Attention",
        attention,
        rounded,
        shapes=_shapes,
        check=_check_valid_keys,
        # With the default scale, the scores then have a standard deviation of 1.
        data={"*": normal(0, 1), "attn_mask": _mask_data, "nonpad_kv_seqlen": _valid_keys_data},
        choices={
            "is_causal": (0, 1),
            "qk_matmul_output_mode": (0, 1, 2, 3),
            "softmax_precision": [ONNX_TYPES[DTYPES[name]] for name in ("float32", "float16", "float64", "bfloat16")],
        },
        since=23,
        products=_products,
        sample=_sample,
    ),
]
