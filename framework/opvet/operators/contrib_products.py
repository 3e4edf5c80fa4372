"""ONNX Runtime's products with quantised weights."""

import math
from functools import partial
from typing import Any

import numpy as np

from opvet.core.data import integers, uniform
from opvet.core.signature import Attribute
from opvet.numerics import sums
from opvet.numerics.allowance import one_step
from opvet.numerics.expected import unspecified
from opvet.numerics.formats import DTYPES, FLOAT32, float_format, is_float
from opvet.numerics.integer_kernels import as_declared, with_int8_blocks
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.tiles import boxes, part_of
from opvet.numerics.traced import jittered, primitive
from opvet.operators.base import Array, Case, Data, Draw, DType, Expected, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import filled_to, optional_input, require_broadcasts_to, require_shape, up_to, within_limits
from opvet.operators.contrib import INT, NEEDED, OFF, contrib, refuse
from opvet.operators.matrix import BYTE_TYPES, matmul_integer, matmul_products, matmul_shape, product, sample_byte_type
from opvet.operators.qlinear import operand_scale_data, output_scale_data, requantised, sum_data
from opvet.operators.quantization import zero_point_data

_WEIGHTS_PER_TILE = 1 << 18
# What MatMulNBits's `accuracy_level` lets a kernel make of A.
_NARROWED = {2: DTYPES["float16"], 3: DTYPES["bfloat16"]}
_INT8_LEVEL = 4
# A sum is converted, and multiplied by a product of scales, which may be a quotient.
_SCALING_ROUNDINGS = 6


def _unpacked(packed: Array, bits: int) -> Array:
    """Each row's fields, the low bits of a byte first."""
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return fields.reshape(len(packed), -1).astype(np.int16)


def matmul_n_bits(case: Case, a: Array, b: Array, scales: Array, *optional: Array | None) -> Tiles:
    zeros, groups, bias = filled_to(3, optional)
    length, columns, bits = case.attrs["K"], case.attrs["N"], case.attrs["bits"]
    blocks = np.arange(length) // case.attrs["block_size"] if groups is None else groups[:length]
    everything, activations = tuple(slice(0, size) for size in a.shape[:-1]), widen(a)
    for (cut,) in boxes((columns,), _WEIGHTS_PER_TILE // max(length, a.size // length)):
        offsets: Any = 1 << bits - 1
        if zeros is not None:
            given = zeros.reshape(columns, -1)[cut]
            offsets = (_unpacked(given, bits) if zeros.dtype == np.uint8 else widen(given))[:, blocks]
        levels = _unpacked(b.reshape(columns, -1)[cut], bits)[:, :length] - offsets
        steps = widen(scales.reshape(columns, -1)[cut])[:, blocks]
        yield (
            (*everything, cut),
            partial(_product, case, activations, levels, steps, bias if bias is None else widen(bias[cut])),
        )


def _product(case: Case, a: Array, levels: Array, steps: Array, bias: Array | None) -> Array:
    level, rows, weights = case.attrs["accuracy_level"], a.reshape(-1, a.shape[-1]), (levels * steps).T
    if level in _NARROWED:
        rows, weights = jittered(rows, _NARROWED[level]), jittered(weights, _NARROWED[level])

    def multiplied(left: Array, right: Array) -> Expected:
        result = sums.dot(left, right)
        if level == _INT8_LEVEL and arithmetic().tracks:
            result = with_int8_blocks(result, left, right, case.attrs["block_size"])
        return as_declared(result, left, right)

    y = primitive(multiplied, rows, weights).reshape(*a.shape[:-1], len(levels))
    return y if bias is None else y + bias


def _n_bits_shape(case: Case, a: Tensor, b: Tensor, scales: Tensor, *optional: Tensor | None) -> Shape:
    zeros, groups, bias = filled_to(3, optional)
    refuse(case, "weight_prepacked")
    length, columns, bits, size = (case.attrs[name] for name in ("K", "N", "bits", "block_size"))
    require(min(length, columns) > 0, "K and N must be positive", "attrs")
    require(size >= 16 and size.bit_count() == 1, "block_size is a power of two from 16 up", "attrs", "block_size")
    require_shape(a, (*a.shape[:-1], length))
    blocks = -(-length // size)
    require_shape(b, (columns, blocks, size * bits // 8))
    require_shape(scales, (columns, blocks), (columns * blocks,))
    width = blocks if zeros and is_float(zeros.dtype) else -(-blocks * bits // 8)
    require_shape(zeros, (columns, width), (columns * width,))
    require_shape(groups, (length,), (blocks * size,))
    require_shape(bias, (columns,))
    return *a.shape[:-1], columns


def _last_block(case: Case) -> int:
    return case.input(1).shape[1] - 1


def _block_zeros(case: Case, zeros: Tensor) -> Data:
    return uniform(0, (1 << case.attrs["bits"]) - 1) if is_float(zeros.dtype) else integers(0, 255)


def _scaled(tiles: Tiles, rank: int, first: Array, second: Array, bias: Array | None = None) -> Tiles:
    """Integer sums as floats. The scales and the bias broadcast against the output."""
    unit = float_format(arithmetic().storage).unit
    for box, totals in tiles:
        gain = widen(part_of(first, box, rank)) * widen(part_of(second, box, rank))
        real = totals.value * gain
        y = real if bias is None else real + widen(part_of(bias, box, rank))
        yield box, Expected(y, _SCALING_ROUNDINGS * unit * np.abs(real) + totals.bound * np.abs(gain))


def integer_to_float(case: Case, a: Array, b: Array, a_scale: Array, b_scale: Array, *optional: Array | None) -> Tiles:
    a_zero, b_zero, bias = filled_to(3, optional)
    yield from _scaled(matmul_integer(case, a, b, a_zero, b_zero), case.outputs[0].ndim, a_scale, b_scale, bias)


def dynamic_quantize_matmul(case: Case, a: Array, b: Array, b_scale: Array, *optional: Array | None) -> Tiles:
    """A is quantised as by DynamicQuantizeLinear. Each value at a tie may move every sum that it is in."""
    b_zero, bias = filled_to(2, optional)
    real = widen(a)
    low, high = real.min(initial=0), real.max(initial=0)
    step = (high - low) / 255 or 1.0
    real, zero = np.nan_to_num(real / step), np.rint(np.nan_to_num(-low / step))
    levels = np.rint(real).clip(-zero, 255 - zero).astype(np.int64)
    is_tie = np.abs(real % 1 - 0.5) <= _SCALING_ROUNDINGS * arithmetic().unit * 255
    sizes = np.abs(widen(b) - (0 if b_zero is None else widen(b_zero)))
    pairs = zip(product(levels, b, None, b_zero), product(is_tie.astype(np.int64), sizes), strict=True)
    totals = ((box, exact.loosened(doubt.value)) for (box, exact), (_, doubt) in pairs)
    for box, y in _scaled(totals, case.outputs[0].ndim, np.array(step), b_scale, bias):
        yield box, unspecified(y, not np.isfinite(step))


def _weighted_shape(case: Case, a: Tensor, b: Tensor, scalars: Any, per_column: Any, bias: Tensor | None) -> Shape:
    require(min(a.ndim, b.ndim - 1) > 0, "A needs an axis, and B two", "inputs")
    for tensor in scalars:
        require_shape(tensor, (), (1,))
    for tensor in per_column:
        require_shape(tensor, (), (1,), b.shape[-1:])
    require_shape(bias, b.shape[-1:])
    return matmul_shape(case, a._replace(dtype=b.dtype), b)


def _integer_to_float_shape(case: Case, a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, *rest: Any) -> Shape:
    a_zero, b_zero, bias = filled_to(3, rest)
    # The optimiser may hand over the two scales in either order.
    return _weighted_shape(case, a, b, [a_zero], [a_scale, b_scale, b_zero], bias)


def _dynamic_shape(case: Case, a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Any = None, bias: Any = None) -> Shape:
    return _weighted_shape(case, a, b, [], [b_scale, b_zero], bias)


def q_gemm(case: Case, a: Array, a_scale: Array, a_zero: Array, b: Array, b_scale: Array, *rest: Any) -> Tiles:
    b_zero, c, y_scale, y_zero = filled_to(4, rest)
    products = matmul_integer(
        case, a.T if case.attrs["transA"] else a, b.T if case.attrs["transB"] else b, a_zero, b_zero
    )
    tiles = ((box, y if c is None else y.but(value=y.value + part_of(c, box, 2))) for box, y in products)
    gain = widen(a_scale) * case.attrs["alpha"]
    if y_scale is None:
        yield from _scaled(tiles, 2, gain, b_scale)
    else:
        yield from requantised(case, tiles, (gain, b_scale, y_scale), y_zero)


def _q_gemm_shape(case: Case, a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, *rest: Any) -> Shape:
    b_scale, b_zero, c, y_scale, y_zero = filled_to(5, rest)
    require(a.ndim == b.ndim == 2, "QGemm takes two matrices", "inputs")
    require((y_scale is None) == (y_zero is None), "y_scale and y_zero_point go together", "inputs")
    a, b = (x._replace(shape=x.shape[::-1]) if case.attrs[f"trans{x.name}"] else x for x in (a, b))
    shape = _weighted_shape(case, a, b, [a_scale, a_zero, y_scale, y_zero], [b_scale, b_zero], None)
    require_broadcasts_to(c, shape)
    return shape


def _q_gemm_type(case: Case) -> DType:
    return zero.dtype if (zero := optional_input(case, 8)) else FLOAT32


def _sample_n_bits(draw: Draw) -> Test:
    length, columns, size, bits = draw.size(1, 129), draw.size(1, 33), draw.pick((16, 32, 128)), draw.pick((4, 4, 8))
    blocks = -(-length // size)
    zeros = [columns, math.ceil(blocks * bits / 8)] if draw.chance() else None
    shapes = [[columns, blocks, size * bits // 8], [columns, blocks], zeros, None, draw.pick((None, [columns]))]
    return {
        "inputs": [[draw.size(1, 9), length], *(shape and {"shape": shape, "constant": True} for shape in shapes)],
        "attrs": {"K": length, "N": columns, "bits": bits, "block_size": size},
    }


def _sample_operands(draw: Draw) -> tuple[Any, ...]:
    """A's shape, B, the shape of B's scale, and that of a bias."""
    length, columns = draw.size(1, 129), draw.size(1, 33)
    b = {"shape": [length, columns], "dtype": draw.pick(BYTE_TYPES), "constant": draw.chance()}
    return [draw.size(1, 17), length], b, draw.pick(([], [columns])), [columns]


def _sample_dynamic(draw: Draw) -> Test:
    a, b, scale, bias = _sample_operands(draw)
    return {"inputs": [a, b, scale, scale, bias][: draw.integer(3, 5)]}


def _sample_integer_to_float(draw: Draw) -> Test:
    a, b, scale, bias = _sample_operands(draw)
    inputs: list[Any] = [{"shape": a, "dtype": sample_byte_type(draw)}, b, [], scale, [], scale, bias]
    return {"inputs": inputs[: draw.pick((4, 6, 7))]}


def _sample_q_gemm(draw: Draw) -> Test:
    a, b, scale, bias = _sample_operands(draw)
    inputs: list[Any] = [{"shape": a, "dtype": sample_byte_type(draw)}, [], [], b, scale, scale, bias, [], []]
    return {"inputs": inputs[: draw.pick((6, 7, 9, 9))]}


_STEPS = uniform(0.004, 0.012)
_ZEROS = {"a_zero_point": zero_point_data, "b_zero_point": partial(zero_point_data, share=64)}

OPERATORS = [
    contrib(
        "MatMulNBits",
        matmul_n_bits,
        "A B:PACKED scales zero_points?:ANY g_idx?:I32 bias?",
        "Y",
        {
            **dict.fromkeys(("K", "N", "block_size"), NEEDED),
            **{"bits": Attribute("int", 4), "accuracy_level": OFF, "weight_prepacked": INT},
        },
        shapes=_n_bits_shape,
        check=within_limits(g_idx=_last_block),
        natural={"zero_points": "uint8"},
        data={
            "scales": lambda case, scales: uniform(*(end / 2 ** case.attrs["bits"] for end in (0.5, 2)), signed=True),
            "zero_points": _block_zeros,
            "g_idx": up_to(_last_block),
        },
        choices={"bits": (2, 4, 8), "accuracy_level": range(5)},
        products=matmul_products,
        sample=_sample_n_bits,
    ),
    contrib(
        "DynamicQuantizeMatMul",
        dynamic_quantize_matmul,
        "A B:W b_scale b_zero_point?:W bias?",
        "Y",
        allowance=one_step,
        shapes=_dynamic_shape,
        natural={"B": "int8"},
        data={"A": uniform(-1, 2), "b_scale": _STEPS, **_ZEROS},
        jumps=True,
        products=matmul_products,
        sample=_sample_dynamic,
    ),
    contrib(
        "MatMulIntegerToFloat",
        integer_to_float,
        "A:Q B:W a_scale b_scale a_zero_point?:Q b_zero_point?:W bias?",
        "Y",
        allowance=one_step,
        shapes=_integer_to_float_shape,
        dtype="uint8",
        data={"a_scale": _STEPS, "b_scale": _STEPS, **_ZEROS},
        products=matmul_products,
        sample=_sample_integer_to_float,
    ),
    contrib(
        "QGemm",
        q_gemm,
        "A:Q a_scale:F32 a_zero_point:Q B:W b_scale:F32 b_zero_point:W C?:I32 y_scale?:F32 y_zero_point?:Y",
        "Y:ANY",
        {"alpha": Attribute("float", 1.0), "transA": OFF, "transB": OFF},
        one_step,
        shapes=_q_gemm_shape,
        types=_q_gemm_type,
        dtype="uint8",
        data={
            **{"a_scale": operand_scale_data, "b_scale": operand_scale_data, "y_scale": output_scale_data},
            **{"C": sum_data, "y_zero_point": zero_point_data, **_ZEROS},
        },
        products=matmul_products,
        sample=_sample_q_gemm,
    ),
]
