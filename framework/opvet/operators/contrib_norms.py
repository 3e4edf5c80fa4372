"""ONNX Runtime's layer normalisations: with a skip connection, simplified, and over embeddings."""

import inspect
from functools import partial
from typing import Any

import numpy as np

from opvet.core.signature import Attribute
from opvet.numerics.expected import either
from opvet.numerics.formats import FLOAT32
from opvet.numerics.precision import widen
from opvet.numerics.tiles import TILE_ELEMENTS, boxes, tiled
from opvet.operators import common
from opvet.operators.base import Array, Case, Draw, Expected, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import filled_to, require_shape, stated_axis, stored_in, up_to, within_limits
from opvet.operators.contrib import INT, contrib, typed_signature, with_attrs
from opvet.operators.normalization import (
    SCALE_DATA,
    SHIFT_DATA,
    STASH_TYPES,
    inverse_root,
    layer_normalization,
    layer_shapes,
    mean_of,
    rms_normalization,
)

_EPSILON = {"epsilon": Attribute("float", float(np.float32(1e-12)))}
_SKIP_OUTPUTS = "output mean?:F32 inv_std_var?:F32 input_skip_bias_sum?"
# The formulas themselves, for rows that are cut already.
_layer_norm, _rms_norm = inspect.unwrap(layer_normalization), inspect.unwrap(rms_normalization)


def _over_last_axis(case: Case, rank: int) -> Case:
    rows = case.input(0)._replace(shape=(1,) * rank)
    return with_attrs(case, axis=-1, stash_type=STASH_TYPES[0])._replace(inputs=(rows,))


def _inverse_rms(case: Case, x: Array) -> Array | None:
    if all(y.name != "inv_std_var" for y in case.outputs):
        return None
    with stored_in(FLOAT32):
        return inverse_root(mean_of(np.square(x), tuple(range(stated_axis(case), x.ndim))) + case.attrs["epsilon"])


@tiled(stated_axis)
def simplified(case: Case, x: Array, scale: Array) -> tuple[Any, ...]:
    return _rms_norm(case, x, scale), _inverse_rms(case, x)


def _sum(x: Array, skip: Array, bias: Array | None) -> Array:
    return x + skip if bias is None else x + skip + bias


@tiled(lambda case: case.input(0).ndim - 1)
def skip_layer(case: Case, x: Array, skip: Array, gamma: Array, beta: Any = None, bias: Any = None) -> tuple[Any, ...]:
    summed = _sum(x, skip, bias)
    return *_layer_norm(_over_last_axis(case, x.ndim), summed, gamma, beta), summed


@tiled(lambda case: case.input(0).ndim - 1)
def skip_simplified(case: Case, x: Array, skip: Array, gamma: Array, bias: Array | None = None) -> tuple[Any, ...]:
    summed, rows = _sum(x, skip, bias), _over_last_axis(case, x.ndim)
    return _rms_norm(rows, summed, gamma), np.zeros((*x.shape[:-1], 1)), _inverse_rms(rows, summed), summed


def _skip_shapes(case: Case, x: Tensor, skip: Tensor, *vectors: Tensor | None) -> list[Shape]:
    require(x.ndim in (2, 3), f"input must be 2-D or 3-D, not {list(x.shape)}", "inputs", "input")
    require_shape(skip, x.shape, x.shape[-2:], (1, *x.shape[-2:])[-x.ndim :])
    for vector in vectors:
        require_shape(vector, x.shape[-1:])
    return [x.shape, (*x.shape[:-1], 1), (*x.shape[:-1], 1), x.shape]


def embed_layer(case: Case, ids: Array, segments: Array | None, words: Array, places: Array, *rest: Any) -> Tiles:
    kinds, gamma, beta, mask, positions = filled_to(5, rest)
    positions = np.broadcast_to(np.arange(ids.shape[1]) if positions is None else positions, ids.shape)
    names = [y.name for y in case.outputs if y.name != "mask_index"]

    def normalised(gamma: Array, beta: Array, first: Array, *others: Array) -> list[Any]:
        summed = sum(others, first)
        return [_layer_norm(_over_last_axis(case, 3), summed, gamma, beta)[0], summed][: len(names)]

    for box in boxes(ids.shape, TILE_ELEMENTS // max(words.shape[1], 1)):
        rows = [words[ids[box]], places[positions[box]], *([] if segments is None else [kinds[segments[box]]])]
        yield dict.fromkeys(names, box), partial(normalised, *map(widen, (gamma, beta, *rows)))
    if len(names) < len(case.outputs):
        # The number of words, or the place of the first 0. They differ only if padding is not on the right.
        is_word = np.zeros(ids.shape, bool) if mask is None else mask != 0
        yield {"mask_index": ()}, [either(Expected(is_word.sum(1)), is_word.cumprod(1).sum(1))]


def _embed_shapes(case: Case, ids: Tensor, segments: Tensor | None, words: Tensor, *rest: Any) -> list[Shape]:
    places, kinds, gamma, beta, mask, positions = filled_to(6, rest)
    require(ids.ndim == words.ndim == 2, "input_ids and word_embedding must be 2-D", "inputs")
    require((segments is None) == (kinds is None), "segment_ids and segment_embedding go together", "inputs")
    for table in filter(None, (words, places, kinds)):
        require_shape(table, (max(table.shape[0], 1) if table.ndim else 1, words.shape[1]))
    message = f"position_embedding has {places.shape[0]} rows, for {ids.shape[1]} tokens"
    require(positions or places.shape[0] >= ids.shape[1], message, "inputs", "position_embedding")
    for tensor, shape in ((segments, ids.shape), (mask, ids.shape), (gamma, words.shape[1:]), (beta, words.shape[1:])):
        require_shape(tensor, shape)
    require_shape(positions, ids.shape, (1, ids.shape[1]))
    return [(*ids.shape, words.shape[1]), ids.shape[:1], (*ids.shape, words.shape[1])]


def _last_row(table: int, case: Case) -> int:
    return case.input(table).shape[0] - 1


def _right_padding(case: Case, mask: Tensor) -> Array:
    lasts = common.generator_for(case).integers(0, max(mask.shape[1], 1), (mask.shape[0], 1))
    return np.arange(mask.shape[1]) <= lasts


def _sample_skip(vectors: int, draw: Draw) -> Test:
    shape = [draw.size(1, 3), draw.size(1, 9), draw.size(2)]
    inputs = [shape, draw.pick((shape, shape, shape[1:])), *[shape[-1:]] * draw.integer(1, vectors)]
    return {"inputs": inputs, "attrs": {"epsilon": 1e-5}, "outputs": ["input_skip_bias_sum"] * draw.integer(0, 1)}


def _sample_embed(draw: Draw) -> Test:
    tokens, width = [draw.size(1, 3), draw.size(1, 17)], draw.size(2, 65)
    segments, kinds = (tokens, [2, width]) if draw.chance() else (None, None)
    inputs = [tokens, segments, [33, width], [17, width], kinds, [width], [width], tokens]
    return {"inputs": inputs, "outputs": ["mask_index", *["embedding_sum"] * draw.integer(0, 1)]}


_LAST_ROWS = {name: partial(_last_row, i) for i, name in enumerate(("input_ids", "position_ids", "segment_ids"), 2)}
_VECTORS = {"gamma": SCALE_DATA, "scale": SCALE_DATA, "beta": SHIFT_DATA, "bias": SHIFT_DATA}

OPERATORS = [
    # ONNX Runtime registers this one in ONNX's own domain.
    Operator(
        "SimplifiedLayerNormalization",
        simplified,
        shapes=lambda *arguments: layer_shapes(*arguments)[:2],
        signature=typed_signature(
            "X scale:V",
            "Y:V inv_std_var?:F32",
            {
                "axis": Attribute("int", -1),
                "epsilon": Attribute("float", float(np.float32(1e-5))),
                "stash_type": Attribute("int", STASH_TYPES[0]),
            },
        ),
        data=_VECTORS,
        choices={"stash_type": STASH_TYPES},
        sample=common.sample_with_vector,
    ),
    contrib(
        "SkipLayerNormalization",
        skip_layer,
        "input skip gamma beta? bias?",
        _SKIP_OUTPUTS,
        _EPSILON,
        shapes=_skip_shapes,
        data=_VECTORS,
        sample=partial(_sample_skip, 3),
    ),
    contrib(
        "SkipSimplifiedLayerNormalization",
        skip_simplified,
        "input skip gamma bias?",
        _SKIP_OUTPUTS,
        _EPSILON,
        shapes=_skip_shapes,
        data=_VECTORS,
        sample=partial(_sample_skip, 2),
    ),
    contrib(
        "EmbedLayerNormalization",
        embed_layer,
        "input_ids:I32 segment_ids?:I32 word_embedding position_embedding segment_embedding? gamma beta"
        " mask?:I32 position_ids?:I32",
        "output mask_index?:I32 embedding_sum?",
        {**_EPSILON, "mask_index_type": INT},
        shapes=_embed_shapes,
        check=within_limits(**_LAST_ROWS),
        main="word_embedding",
        data={**_VECTORS, **{name: up_to(last) for name, last in _LAST_ROWS.items()}, "mask": _right_padding},
        sample=_sample_embed,
    ),
]
