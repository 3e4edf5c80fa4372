"""Rotary position embeddings."""

from functools import partial

import numpy as np

from opvet.numerics.precision import widen
from opvet.numerics.tiles import TILE_ELEMENTS, boxes
from opvet.operators.base import Array, Case, Draw, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import require_shape, up_to, within_limits


def _head_size(case: Case) -> int:
    x = case.input(0)
    return x.shape[3] if x.ndim == 4 else x.shape[2] // case.attrs["num_heads"]


def rotary_embedding(case: Case, x: Array, cos: Array, sin: Array, positions: Array | None = None) -> Tiles:
    for box in boxes(x.shape[:-1], TILE_ELEMENTS // max(x.shape[-1], 1)):
        tokens = (box[0], box[-1]) if positions is None else positions[box[0], box[-1]]
        angles = (np.expand_dims(widen(cache[tokens]), 1 if x.ndim == 4 else 2) for cache in (cos, sin))
        yield box, partial(rotated_heads, case, widen(x[box]), *angles)


def rotated_heads(case: Case, x: Array, cos: Array, sin: Array) -> Array:
    half = cos.shape[-1]
    step, partner = (2, 1) if case.attrs["interleaved"] else (1, half)
    first, second = ((..., slice(start, start + step * half, step)) for start in (0, partner))
    heads = x if x.ndim == 4 else x.reshape(*x.shape[:2], case.attrs["num_heads"], _head_size(case))
    a, b, result = heads[first], heads[second], heads.copy()
    result[first], result[second] = a * cos - b * sin, a * sin + b * cos
    return result.reshape(x.shape)


def _shape(case: Case, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None) -> Shape:
    require(x.ndim in (3, 4), f"X must be 3-D or 4-D, not {list(x.shape)}", "inputs", "X")
    if x.ndim == 3:
        heads = case.attrs.get("num_heads", 0)
        require(heads > 0 and x.shape[2] % heads == 0, f"a 3-D X needs a num_heads that divides {x.shape[2]}", "attrs")
    size = _head_size(case)
    rotated = case.attrs["rotary_embedding_dim"] or size
    message = f"an even number of each head's {size} values must rotate, not {rotated}"
    require(0 < rotated <= size and rotated % 2 == 0, message, "attrs", "rotary_embedding_dim")
    tokens = (x.shape[0], x.shape[-2])
    require_shape(positions, tokens)
    rows = tokens if positions is None else (max(cos.shape[0], 1) if cos.ndim else 1,)
    require_shape(cos, (*rows, rotated // 2))
    require_shape(sin, cos.shape)
    return x.shape


def _last_position(case: Case) -> int:
    return case.input(1).shape[0] - 1


def _sample(draw: Draw) -> Test:
    batch, heads, tokens, half = draw.size(1, 3), draw.size(1, 5), draw.size(1, 17), draw.size(1, 33)
    attrs = {"interleaved": draw.integer(0, 1)}
    size = 2 * half
    if draw.chance(0.3):
        size, attrs["rotary_embedding_dim"] = size + 2 * draw.size(1, 9), size
    shape = [batch, heads, tokens, size]
    if draw.chance():
        shape, attrs["num_heads"] = [batch, tokens, heads * size], heads
    if draw.chance():
        return {"inputs": [shape, *[[batch, tokens, half]] * 2], "attrs": attrs}
    cache = {"shape": [tokens + draw.size(0, 65), half], "constant": draw.chance()}
    return {"inputs": [shape, cache, cache, [batch, tokens]], "attrs": attrs}


_POSITIONS = {"position_ids": up_to(_last_position)}
_check = within_limits(position_ids=_last_position)

OPERATORS = [
    Operator("RotaryEmbedding", rotary_embedding, shapes=_shape, check=_check, data=_POSITIONS, sample=_sample)
]
