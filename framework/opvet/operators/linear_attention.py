"""LinearAttention: a matrix of state for each head, decayed and updated token by token."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opvet.core.data import normal, uniform
from opvet.numerics.expected import Expected
from opvet.numerics.formats import FLOAT32, FLOAT64, DType
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.tiles import TILE_ELEMENTS, boxes
from opvet.numerics.traced import any_form, jittered, plain, traced
from opvet.operators.base import Array, Case, Data, Draw, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import optional_input, require_shape, stored_in
from opvet.operators.moves import has_attribute, require_rank

_RULES = ("linear", "gated", "delta", "gated_delta")


class _Sizes(NamedTuple):
    batch: int
    tokens: int
    key_heads: int
    state_heads: int
    readers: int  # the query heads of one state
    key_depth: int
    value_depth: int


def _sizes(case: Case) -> _Sizes:
    q, k, v = tensors = [case.input(position) for position in range(3)]
    for tensor in tensors:
        require_rank(tensor, 3, 3)
    heads, key_heads, stated = (case.attrs.get(f"{name}_num_heads", 0) for name in ("q", "kv", "v"))
    message = f"kv_num_heads, {key_heads}, must be positive and divide q_num_heads, {heads}"
    require(0 < key_heads <= heads and heads % key_heads == 0, message, "attrs", "kv_num_heads")
    message = "v_num_heads is a multiple of kv_num_heads, and needs as many query heads as key heads"
    require(not stated or (stated > 0 and stated % key_heads == 0 and heads == key_heads), message, "attrs")
    state_heads = stated or key_heads
    key_depth, value_depth = max(q.shape[2] // heads, 1), max(v.shape[2] // state_heads, 1)
    for tensor, width in ((q, heads * key_depth), (k, key_heads * key_depth), (v, state_heads * value_depth)):
        require_shape(tensor, (*q.shape[:2], width))
    return _Sizes(q.shape[0], q.shape[1], key_heads, state_heads, heads // key_heads, key_depth, value_depth)


def _shapes(case: Case, *inputs: Tensor | None) -> list[Shape]:
    batch, tokens, _, heads, readers, key_depth, value_depth = _sizes(case)
    past, decay, beta = (optional_input(case, position) for position in (3, 4, 5))
    rule = case.attrs["update_rule"]
    for name, tensor, is_needed in (("decay", decay, "gated" in rule), ("beta", beta, "delta" in rule)):
        verb = "needs" if is_needed else "takes no"
        require(is_needed == (tensor is not None), f"the update_rule {rule} {verb} {name}", "inputs")
    state = (heads, key_depth, value_depth)
    require_shape(past, (batch, *state))
    require_shape(decay, (batch, tokens, heads), (batch, tokens, heads * key_depth))
    require_shape(beta, (batch, tokens, heads), (batch, tokens, 1))
    require(case.attrs["chunk_size"] > 0, "chunk_size must be positive", "attrs", "chunk_size")
    return [(batch, tokens, heads * readers * value_depth), (batch, *state), (batch, tokens, *state)]


def _types(case: Case) -> list[DType]:
    return [case.input(0).dtype, *[(optional_input(case, 3) or case.input(0)).dtype] * 2]


def linear_attention(case: Case, q: Array, k: Array, v: Array, *optional: Array | None) -> Tiles:
    past, decay, beta = (*optional, None, None, None)[:3]
    batch, tokens, key_heads, heads, readers, key_depth, value_depth = _sizes(case)

    def part(x: Array | None, count: int, rows: slice, own: slice) -> Any:
        """As [token, batch, head, value], from a tensor with `count` heads."""
        if x is None:
            return None
        by_head = x[rows].reshape(rows.stop - rows.start, tokens, count, x.shape[2] // count)
        return widen(by_head[:, :, np.arange(own.start, own.stop) // (heads // count)]).swapaxes(0, 1)

    counts = key_heads, key_heads, heads, heads, 1 if beta is None else beta.shape[2]
    for box in boxes((batch, heads), TILE_ELEMENTS // (max(key_depth, tokens * readers) * value_depth)):
        rows, own = box
        arrays = [part(x, count, rows, own) for x, count in zip((q, k, v, decay, beta), counts, strict=True)]
        shape = (rows.stop - rows.start, own.stop - own.start, key_depth, value_depth)
        state = np.zeros(shape, arithmetic().work) if past is None else widen(past[box])
        every, width = slice(0, tokens), readers * value_depth
        places = {"output": (rows, every, slice(own.start * width, own.stop * width)), "present_state": box}
        yield (
            {y.name: places.get(y.name, (rows, every, own)) for y in case.outputs},
            partial(_run, case, state, *arrays),
        )


def _in_chunks(decay: Array, length: int) -> Array:
    """As chunked kernels have it: the differences of its running sums within each chunk, which are rounded."""
    chunks = np.split(plain(decay), range(length, len(decay), length))
    sums = [np.nan_to_num(chunk.cumsum(0), neginf=0) for chunk in chunks]
    errors = [np.diff(plain(jittered(each, arithmetic().registers)) - each, axis=0, prepend=0) for each in sums]
    return traced(plain(decay) + np.concatenate(errors), None)


def _run(case: Case, state: Array, q: Array, k: Array, v: Array, decay: Array | None, beta: Array | None) -> Any:
    """The state is held in float32. Only the operands of products may be rounded to the tensors' type."""
    tokens, batch, heads, depth = k.shape
    q, operands = q.reshape(tokens, batch, heads, q.shape[3] // depth, depth), arithmetic().operands
    outputs = np.empty((batch, tokens, heads, q.shape[3], v.shape[3]), state.dtype)
    has_states = case.outputs[-1].name == "states"
    states = np.empty((batch, tokens * has_states, *state.shape[1:]), state.dtype)
    with stored_in(FLOAT64 if arithmetic().registers == FLOAT64 else FLOAT32):
        if decay is not None:
            given = decay
            decay = np.exp(any_form(lambda: given, lambda: _in_chunks(given, case.attrs["chunk_size"])))
        for token in range(tokens):
            key, update = k[token, :, :, None], v[token, :, :, None]
            state = state if decay is None else state * decay[token, ..., None]
            if beta is not None:
                update = (update - key @ state) * beta[token, ..., None]
            state = state + key.swapaxes(2, 3) * traced(update, operands)
            outputs[:, token] = q[token] @ state
            states[:, token : token + 1] = state[:, None]
    y = traced(outputs, arithmetic().storage) * (case.attrs["scale"] or depth**-0.5)
    y = y.reshape(batch, tokens, heads * q.shape[3] * v.shape[3])
    return [Expected(each) for each in (y, state, states)[: 2 + has_states]]


def _keys(case: Case, key: Tensor) -> Data:
    """Of a length just under 1, without which the delta rule diverges."""
    size = _sizes(case).key_depth ** -0.5
    return uniform(0.4 * size, 1.3 * size, signed=True)


def _products(case: Case) -> int:
    sizes = _sizes(case)
    return case.input(2).size * sizes.key_depth * (2 + sizes.readers)


def _sample(draw: Draw) -> Test:
    batch, tokens, key_heads, many = draw.size(1, 2), draw.size(1, 9), draw.size(1, 3), draw.pick((1, 1, 2))
    key_depth, value_depth, rule = draw.size(1, 33), draw.size(1, 33), draw.pick(_RULES)
    has_own_values = has_attribute(draw, "LinearAttention", "v_num_heads") and draw.chance()
    query_heads, heads = (key_heads, key_heads * many) if has_own_values else (key_heads * many, key_heads)
    attrs = {"q_num_heads": query_heads, "kv_num_heads": key_heads, "update_rule": rule}
    attrs |= {"v_num_heads": heads} if has_own_values else {"scale": draw.pick((0.0, 0.5))}
    widths = {"query": query_heads * key_depth, "key": key_heads * key_depth, "value": heads * value_depth}
    widths |= {"decay": heads * draw.pick((1, key_depth))} if "gated" in rule else {}
    widths |= {"beta": draw.pick((1, heads))} if "delta" in rule else {}
    inputs = {name: [batch, tokens, width] for name, width in widths.items()}
    inputs |= {"past_state": [batch, heads, key_depth, value_depth]} if draw.chance() else {}
    return {"inputs": inputs, "attrs": attrs, "outputs": ["states"] * (has_own_values and draw.chance())}


OPERATORS = [
    Operator(
        "LinearAttention",
        linear_attention,
        shapes=_shapes,
        types=_types,
        data={"*": normal(0, 1), "key": _keys, "decay": uniform(-0.5, -0.01), "beta": uniform(0.1, 1)},
        choices={"update_rule": _RULES},
        since=27,
        products=_products,
        sample=_sample,
    )
]
