"""Matrix products."""

import math
from functools import partial
from typing import Any

import numpy as np

from opvet.numerics.allowance import one_step
from opvet.numerics.expected import or_where
from opvet.numerics.formats import is_float
from opvet.numerics.integer_kernels import as_declared
from opvet.numerics.precision import widen
from opvet.numerics.sums import Epilogue, dot
from opvet.numerics.tiles import Box, Rows, boxes, by_rows, computed, part_of
from opvet.operators import common
from opvet.operators.base import Array, Case, Draw, Expected, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import NUMBERS, broadcast, products_of, with_headroom

BYTE_TYPES = ("int8", "uint8")
_OPERAND_ELEMENTS = 1 << 21


def _blocks(a: Array, b: Array) -> list[Box]:
    """Boxes of a product's output, as [..., rows, columns]."""
    (rows, length), columns = a.shape[-2:], b.shape[-1]
    batch = broadcast(a.shape[:-2], b.shape[:-2]) if a.ndim + b.ndim > 4 else ()
    # Short sums are bound by memory and want tiles in cache; long ones want tiles that repay packing.
    side = min(max(length, 192), 512)
    longest = max(_OPERAND_ELEMENTS // max(length, 1), 16)
    width = min(longest, max(side, side * side // max(rows, 1)))
    height = min(longest, max(side, side * side // max(min(columns, width), 1)))
    together = (1 << 17) // max(rows * columns + (rows + columns) * length, 1)
    return [
        (*outer, *down, *across)
        for outer in boxes(batch, together)
        for across in boxes((columns,), width)
        for down in boxes((rows,), height)
    ]


def _operand(array: Array, zero: Array | None, box: Box) -> Array:
    part = widen(part_of(array, box, len(box)))
    return part if zero is None else part - widen(part_of(zero, box, len(box)))


def product(a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Tiles:
    """The tiles of numpy's matmul. Zero points broadcast against their operands."""
    return computed(_product_calls(a, b, a_zero, b_zero))


def _product_calls(a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Tiles:
    has_rows, has_columns = a.ndim > 1, b.ndim > 1
    a, b = (a if has_rows else a[None]), (b if has_columns else b[:, None])

    def tile(outer: Box, down: slice, across: slice) -> Expected:
        left = _operand(a, a_zero, (*outer, down, slice(None)))
        right = _operand(b, b_zero, (*outer, slice(None), across))
        sums = as_declared(dot(left, right), left, right)
        sums = sums if has_rows else sums.moved(lambda array: array[..., 0, :])
        return sums if has_columns else sums.moved(lambda array: array[..., 0])

    for *outer, down, across in _blocks(a, b):
        yield (*outer, *[down] * has_rows, *[across] * has_columns), partial(tile, tuple(outer), down, across)


def _matmul_rows(case: Case) -> Rows:
    a, b = case.input(0).ndim, case.input(1).ndim
    return Rows(0) if min(a, b) < 2 else Rows(a - 1, [0]) if b == 2 else Rows(max(a, b) - 2)


@by_rows(_matmul_rows)
def matmul(case: Case, a: Array, b: Array) -> Tiles:
    yield from _product_calls(a, b)


def matmul_integer(case: Case, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Tiles:
    per_row = a_zero[:, None] if a_zero is not None and a_zero.ndim == 1 else a_zero
    yield from product(a, b, per_row, b_zero)


@by_rows(lambda case: Rows(int(case.input(0).ndim == 2 and not case.attrs["transA"]), [0, 2]))
def gemm(case: Case, a: Array, b: Array, c: Array | None = None) -> Tiles:
    b = b.T if case.attrs["transB"] else b
    c = None if case.opset >= 29 and case.attrs["beta"] == 0 else c
    if a.ndim > 1:
        yield from _gemm_calls(case, a.swapaxes(-1, -2) if case.attrs["transA"] else a, b, c)
        return
    for box, sums in computed(_gemm_calls(case, a[None], b, c)):
        yield box[1:], sums.moved(lambda array: array[0])


def _gemm_calls(case: Case, a: Array, b: Array, c: Array | None) -> Tiles:
    alpha, beta = case.attrs["alpha"], case.attrs["beta"]

    def tile(box: Box) -> Expected:
        left, right = widen(a[box[:-1]]), widen(b[:, box[-1]])
        addend = None if c is None else widen(part_of(c, box, a.ndim))
        if not is_float(a.dtype):
            return dot(left * int(alpha), right, Epilogue(bias=None if addend is None else addend * int(beta)))
        if addend is not None and beta == 0:
            # BLAS does not read C when beta is 0, while the formula gives NaN for an infinite one.
            return or_where(dot(left, right, Epilogue(alpha)), ~np.isfinite(addend), np.nan)
        sums = dot(left, right, Epilogue(alpha, addend, 1 if addend is None else beta))
        return as_declared(sums, left, right, alpha)

    return ((box, partial(tile, box)) for box in _blocks(a, b))


def matmul_shape(case: Case, a: Tensor, b: Tensor) -> Shape:
    require(a.shape and b.shape, "a matrix product takes no scalars", "inputs")
    common.require_one_kind(a, b)
    _require_same_length(a, a.shape[-1], b, b.shape[-2 if b.ndim > 1 else 0])
    return (*broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))


def _require_same_length(a: Tensor, in_a: int, b: Tensor, in_b: int) -> None:
    message = f"{a.name} {list(a.shape)} and {b.name} {list(b.shape)} differ in K: {in_a} and {in_b}"
    require(in_a == in_b, message, "inputs", b.name)


def require_short_integers(*operands: Tensor) -> None:
    for operand in operands:
        message = f"{operand.name} is quantised, so it has 32 bits at most"
        require(operand.dtype.itemsize < 8, message, "inputs", operand.name)


def matmul_integer_shape(
    case: Case, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Shape:
    require_short_integers(a, b)
    common.require_shape(a_zero, (), (1,), a.shape[-2:-1], (*a.shape[:-1], 1))
    common.require_shape(b_zero, (), (1,), *([b.shape[-1:], (*b.shape[:-2], 1, b.shape[-1])] if b.ndim > 1 else []))
    return matmul_shape(case, a, b)


def gemm_shape(case: Case, a: Tensor, b: Tensor, c: Tensor | None = None) -> Shape:
    is_matrix = b.ndim == 2 and (a.ndim > 0 if case.opset >= 29 else a.ndim == 2)
    require(is_matrix, "Gemm takes two matrices; from opset 29, A may have any rank above 0", "inputs")
    common.require_one_kind(a, b, c)
    for name in ("alpha", "beta"):
        is_whole = case.attrs[name].is_integer() and (case.attrs[name] >= 0 or a.dtype != np.uint64)
        require(is_float(a.dtype) or is_whole, f"an integer Gemm needs a whole {name}", "attrs", name)
    *rows, in_a = (*a.shape[:-2], *a.shape[:-3:-1]) if case.attrs["transA"] else a.shape
    in_b, columns = b.shape[::-1] if case.attrs["transB"] else b.shape
    _require_same_length(a, in_a, b, in_b)
    common.require_broadcasts_to(c, (*rows, columns))
    return *rows, columns


def _length(case: Case) -> int:
    return case.input(0).shape[-2:][0 if case.attrs.get("transA") else -1]


def _gemm_terms(case: Case) -> int:
    return math.ceil(abs(case.attrs["alpha"]) * _length(case) + abs(case.attrs["beta"]))


def sample_matmul(draw: Draw) -> Test:
    batch = draw.shape(0, 2, most=6)
    rows, length, columns = draw.size(0, 65), draw.size(0), draw.size(0, 65)
    a = [length] if draw.chance(0.1) else [*draw.broadcastable(batch), rows, length]
    b = [length] if draw.chance(0.1) else [*draw.broadcastable(batch), length, columns]
    return {"inputs": [a, {"shape": b, "constant": draw.chance()}]}


def sample_byte_type(draw: Draw) -> str:
    return draw.dtype if draw.dtype in BYTE_TYPES else draw.pick(BYTE_TYPES)


def sample_matmul_integer(draw: Draw) -> Test:
    a, b = sample_matmul(draw)["inputs"]
    per_column = b["shape"][-1:] if len(b["shape"]) == 2 and draw.chance() else []
    operands = [{"shape": a, "dtype": sample_byte_type(draw)}, {**b, "dtype": draw.pick(BYTE_TYPES)}]
    return {"inputs": [*operands, *([[], per_column] if draw.chance() else [])]}


def _sample_gemm(draw: Draw) -> Test:
    rows, length, columns = draw.size(0, 65), draw.size(0), draw.size(0, 65)
    factors = (1.0, 1.0, 2.0) if "int" in draw.dtype else (1.0, 1.0, 0.0, -0.5, 2.6)
    flips = {"transA": draw.integer(0, 1), "transB": draw.integer(0, 1)}
    inputs: list[Any] = [
        [length, rows] if flips["transA"] else [rows, length],
        {"shape": [columns, length] if flips["transB"] else [length, columns], "constant": draw.chance()},
    ]
    if draw.chance(0.7) or draw.opset < 11:
        inputs.append(draw.broadcastable([rows, columns]))
    return {"inputs": inputs, "attrs": {**flips, "alpha": draw.pick(factors) or 1.0, "beta": draw.pick(factors)}}


matmul_products = products_of(_length)
_TERMS, _GEMM_TERMS = ({"*": with_headroom(terms, factors=2)} for terms in (_length, _gemm_terms))
_product = partial(Operator, allowance=one_step, products=matmul_products)

OPERATORS = [
    _product("MatMul", matmul, shapes=matmul_shape, kinds=NUMBERS, data=_TERMS, sample=sample_matmul),
    _product("Gemm", gemm, shapes=gemm_shape, kinds=NUMBERS, data=_GEMM_TERMS, since=7, sample=_sample_gemm),
    _product("MatMulInteger", matmul_integer, shapes=matmul_integer_shape, dtype="uint8", sample=sample_matmul_integer),
]
