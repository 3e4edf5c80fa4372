"""Operators on the bits of values: BitCast, Pack, Unpack and DequantizePacked."""

import math
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from opvet.core.data import choice, integers, uniform
from opvet.numerics.allowance import one_step
from opvet.numerics.expected import Expected, unspecified
from opvet.numerics.formats import BOOL, DTYPES, FLOAT32, INT64, DType, convert, float_format, is_float, value_range
from opvet.numerics.precision import widen
from opvet.numerics.tiles import TILE_ELEMENTS, boxes
from opvet.operators.base import Array, Case, Data, Draw, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import generator_for, named_type, or_any_integer, require_shape, stated_axis
from opvet.operators.moves import movement, replaced, require_one_value

_UINT8, _UINT32 = DTYPES["uint8"], DTYPES["uint32"]
# GGUF's formats, with the values and the bytes of one block.
_BLOCKS = {
    f"gguf:{name}": (values, size)
    for values, sizes in {
        32: {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17},
        64: {"nvfp4": 36, "q2_0": 18},
        128: {"q1_0": 18},
        256: {"q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210, "q8_k": 292, "tq1_0": 54, "tq2_0": 66}
        | {"iq1_s": 50, "iq1_m": 56, "iq2_xxs": 66, "iq2_xs": 74, "iq2_s": 82, "iq3_xxs": 98, "iq3_s": 110}
        | {"iq4_xs": 136},
    }.items()
    for name, size in sizes.items()
}
_DISTINCT_BLOCKS = 509


def _bits(dtype: DType) -> int:
    return 8 if dtype == BOOL else (ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(dtype).bits


def bit_cast(case: Case, x: Array) -> Expected:
    x, target = convert(x, case.input(0).dtype), case.outputs[0].dtype
    patterns = x.view(f"u{x.itemsize}")
    # A byte above 1 is no truth value.
    return unspecified(patterns != 0, patterns > 1) if target == BOOL else Expected(x.view(target))


def _bit_cast_shape(case: Case, x: Tensor) -> Shape:
    own, other = _bits(x.dtype), _bits(named_type(case, "to"))
    require(own == other, f"BitCast keeps the width, and cannot go from {own} bits to {other}", "attrs", "to")
    return x.shape


def _bit_cast_data(case: Case, x: Tensor) -> Data:
    is_truth = case.outputs[0].dtype == BOOL and not is_float(x.dtype)
    return choice(0, 1) if is_truth else or_any_integer(uniform(-1, 1))(case, x)


def _sample_bit_cast(draw: Draw) -> Test:
    names = [name for name, dtype in DTYPES.items() if dtype != BOOL and _bits(dtype) == _bits(DTYPES[draw.dtype])]
    return {"inputs": [draw.shape()], "attrs": {"to": draw.pick(names)}}


def _code(attrs: Any) -> tuple[int, int, int]:
    """The radix, the digits in a group, and the bits that a group takes."""
    given = [name for name in ("bits", "radix", "group_size") if name in attrs]
    require(given in (["bits"], ["radix", "group_size"]), "give either bits, or radix and group_size", "attrs")
    require(1 <= attrs.get("bits", 1) <= 8, "bits lies between 1 and 8", "attrs", "bits")
    radix, group = attrs.get("radix", 2 ** attrs.get("bits", 0)), attrs.get("group_size", 1)
    require(2 <= radix <= 256, "radix lies between 2 and 256", "attrs", "radix")
    require(0 < group < 64 and radix**group < 2**63, "a group must fit in 63 bits", "attrs", "group_size")
    return radix, group, (radix**group - 1).bit_length()


def _words(attrs: Any, count: int, word: DType) -> int:
    _, group, width = _code(attrs)
    return -(-(-(-count // group) * width) // _bits(word))


def _regrouped(digits: Array, radix: int, size: int, count: int) -> Array:
    """`count` numbers of `size` digits each along the last axis, least significant first and padded with zeros."""
    whole = np.zeros((*digits.shape[:-1], count * size), digits.dtype)
    whole[..., : digits.shape[-1]] = digits[..., : count * size]
    return whole.reshape(*digits.shape[:-1], count, size) @ radix ** np.arange(size)


def _digits(numbers: Array, radix: int, size: int) -> Array:
    digits = (numbers[..., None] // radix ** np.arange(size) % radix).astype(np.uint8)
    return digits.reshape(*numbers.shape[:-1], numbers.shape[-1] * size)


def _packed(attrs: Any, rows: Array, word: DType) -> Array:
    radix, group, width = _code(attrs)
    numbers = _regrouped(rows, radix, group, -(-rows.shape[-1] // group))
    return _regrouped(_digits(numbers, 2, width), 2, _bits(word), _words(attrs, rows.shape[-1], word))


def _by_rows(case: Case, x: Array, compute: Any) -> Tiles:
    axis = stated_axis(case)
    for box in boxes(replaced(x.shape, axis, 1), TILE_ELEMENTS // max(x.shape[axis], 1)):
        rows = widen(x[*box[:axis], :, *box[axis + 1 :]]).swapaxes(axis, -1)
        place = (*box[:axis], slice(0, case.outputs[0].shape[axis]), *box[axis + 1 :])
        yield place, compute(rows).moved(lambda y: y.swapaxes(axis, -1))


def pack(case: Case, x: Array) -> Tiles:
    def packed(rows: Array) -> Expected:
        is_invalid = ((rows < 0) | (rows >= _code(case.attrs)[0])).any(-1, keepdims=True)
        return unspecified(_packed(case.attrs, rows, case.outputs[0].dtype), is_invalid)

    yield from _by_rows(case, x, packed)


def unpack(case: Case, x: Array, count: Array) -> Tiles:
    radix, group, width = _code(case.attrs)

    def unpacked(rows: Array) -> Expected:
        numbers = _regrouped(_digits(rows, 2, _bits(x.dtype)), 2, width, -(-count.item() // group))
        is_invalid = (numbers >= radix**group).any(-1, keepdims=True)
        return unspecified(_digits(numbers, radix, group)[..., : count.item()].astype(INT64), is_invalid)

    yield from _by_rows(case, x, unpacked)


def _word_type(case: Case) -> DType:
    word = named_type(case, "output_type") if case.op == "Pack" else case.input(0).dtype
    require(
        word in (_UINT8, _UINT32), "the packed words are uint8 or uint32", "attrs" if case.op == "Pack" else "dtype"
    )
    return word


def _pack_shape(case: Case, x: Tensor) -> Shape:
    axis = stated_axis(case)
    return replaced(x.shape, axis, _words(case.attrs, x.shape[axis], _word_type(case)))


def _unpack_shape(case: Case, x: Tensor, count: Array) -> Shape:
    require_one_value(count, "count")
    require(count.item() >= 0, "count cannot be negative", "inputs", "count")
    axis = stated_axis(case)
    require_shape(x, replaced(x.shape, axis, _words(case.attrs, count.item(), _word_type(case))))
    return replaced(x.shape, axis, count.item())


def _words_data(case: Case, x: Tensor) -> Data | Array:
    """Any bits will do, padding included, unless some numbers of a group's width are no code."""
    radix, group, width = _code(case.attrs)
    if radix**group == 2**width:
        return integers(*value_range(x.dtype))
    axis = stated_axis(case)
    codes = generator_for(case).integers(0, radix, case.outputs[0].shape, np.uint8)
    return _packed(case.attrs, codes.swapaxes(axis, -1), x.dtype).swapaxes(axis, -1)


def _sample_packing(is_pack: bool, draw: Draw) -> Test:
    shape = draw.shape(1, 3, most=1024)
    axis, word = draw.axis(len(shape)), draw.dtype if draw.dtype == "uint32" else "uint8"
    grouped = dict(zip(("radix", "group_size"), draw.pick(((3, 5), (5, 3), (6, 1), (3, 20), (7, 13))), strict=True))
    attrs = {"axis": axis, **({"bits": draw.integer(1, 8)} if draw.chance(0.7) else grouped)}
    if is_pack:
        return {"inputs": [shape], "attrs": {**attrs, "output_type": draw.pick(("uint8", "uint32"))}, "dtype": "uint8"}
    count, shape[axis] = shape[axis], _words(attrs, shape[axis], DTYPES[word])
    return {"inputs": [shape, {"values": count}], "attrs": attrs, "dtype": word}


def _decoded(name: str, blocks: Array) -> Array:
    """As [block, value]. The layouts and codebooks are defined by what ships with ONNX, so its decoder reads them."""
    from onnx.reference import ReferenceEvaluator

    shape = [len(blocks), _BLOCKS[name][0]]
    node = onnx.helper.make_node("DequantizePacked", ["x"], ["y"], format=name, shape=shape)
    with np.errstate(all="ignore"):
        results: Any = ReferenceEvaluator(node, opsets={"": 29}).run(None, {"x": blocks.ravel()})
    return results[0]


def dequantize_packed(case: Case, x: Array) -> Tiles:
    shape, name = case.outputs[0].shape, case.attrs["format"]
    blocks = x.reshape(*shape[:-1], shape[-1] // _BLOCKS[name][0], _BLOCKS[name][1])
    for box in boxes(shape[:-1], 4 * TILE_ELEMENTS // max(shape[-1], 1)):
        part = blocks[box]
        y = widen(_decoded(name, part.reshape(-1, part.shape[-1]))).reshape(*part.shape[:-2], shape[-1])
        # The arithmetic is float32 whatever the output, and a kernel may fuse or reorder its two steps.
        yield box, Expected(y, np.abs(y) * (2 * float_format(FLOAT32).unit))


def _packed_shape(case: Case, x: Tensor) -> Shape:
    shape, (values, size) = tuple(case.attrs["shape"]), _BLOCKS[case.attrs["format"]]
    require(x.dtype == _UINT8, "x holds bytes, and must be uint8", "dtype")
    require(is_float(named_type(case, "output_dtype")), "output_dtype is a float type", "attrs", "output_dtype")
    message = f"shape needs a last axis that is a multiple of {values}, and no negative one"
    require(shape and min(shape) >= 0 and shape[-1] % values == 0, message, "attrs", "shape")
    require_shape(x, (math.prod(shape) // values * size,))
    return shape


def _blocks_data(case: Case, x: Tensor) -> Array:
    """Random bytes, drawn again for each block whose scales leave the range that float16 holds."""
    name, generator = case.attrs["format"], generator_for(case)
    count = x.size // _BLOCKS[name][1]
    kept = np.empty((0, _BLOCKS[name][1]), np.uint8)
    while len(kept) < min(count, _DISTINCT_BLOCKS):
        blocks = generator.integers(0, 256, (min(count, _DISTINCT_BLOCKS) + 4, kept.shape[1]), np.uint8)
        largest = np.abs(_decoded(name, blocks)).max(1)
        kept = np.concatenate((kept, blocks[(largest > 1e-3) & (largest < 6e4)]))
    return np.resize(kept, x.shape)


def _sample_packed(draw: Draw) -> Test:
    name, rows, blocks = draw.pick(tuple(_BLOCKS)), draw.shape(0, 2, most=3), draw.integer(1, 3)
    attrs = {"format": name, "shape": [*rows, blocks * _BLOCKS[name][0]]}
    attrs["output_dtype"] = draw.pick(("float32", "float16", "bfloat16"))
    return {"inputs": [[math.prod(rows) * blocks * _BLOCKS[name][1]]], "attrs": attrs, "dtype": "uint8"}


OPERATORS = [
    movement(
        "BitCast",
        bit_cast,
        _bit_cast_shape,
        _sample_bit_cast,
        types=partial(named_type, name="to"),
        data={"*": _bit_cast_data},
        jumps=True,
        since=26,
    ),
    Operator(
        "Pack",
        pack,
        one_step,
        shapes=_pack_shape,
        types=_word_type,
        data={"*": lambda case, x: integers(0, min(_code(case.attrs)[0] - 1, value_range(x.dtype)[1]))},
        since=29,
        sample=partial(_sample_packing, True),
    ),
    Operator(
        "Unpack",
        unpack,
        one_step,
        shapes=_unpack_shape,
        static=("count",),
        types=lambda case: _UINT8,
        data={"*": _words_data},
        since=29,
        sample=partial(_sample_packing, False),
    ),
    Operator(
        "DequantizePacked",
        dequantize_packed,
        one_step,
        shapes=_packed_shape,
        types=partial(named_type, name="output_dtype"),
        data={"*": _blocks_data},
        choices={"format": tuple(_BLOCKS)},
        since=29,
        sample=_sample_packed,
    ),
]
