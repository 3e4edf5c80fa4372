"""Matrix products and convolutions, the latter as products with columns of windows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.core.case import Case
from opvet.judge.diagnosis.precision import with_bits
from opvet.numerics.formats import FLOAT32, FLOAT64, Array, round_to
from opvet.operators.windows import window_axes, windows
from opvet.tools.catalogue import spoilers
from opvet.tools.catalogue.kernel import (
    FLOATS,
    HALVES,
    SUMS_IN_16_BITS,
    TIGHTER,
    Kernel,
    in_blocks,
    lane_sum,
    running_sum,
    stored,
    towards_zero,
    tree_sum,
)

OPS = ("MatMul", "Gemm", "Conv")
Multiply = Callable[[Case, Array, Array], Array]
# Beyond this, a kernel that holds every term at once is too slow to be worth trying.
_MOST_TERMS = 1 << 24


def _blas(case: Case, a: Array, b: Array) -> Array:
    return a @ b


def sums(case: Case, a: Array, b: Array, multiply: Multiply = _blas) -> Array:
    """The sums of products, in the output's shape."""
    shape = case.outputs[0].shape
    if case.op == "Gemm":
        return multiply(case, a.T if case.attrs["transA"] else a, b.T if case.attrs["transB"] else b)
    if case.op != "Conv":
        return multiply(case, a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]).reshape(shape)
    axes, groups, rank = window_axes(case, a.shape[2:], b.shape[2:]), case.attrs["group"], a.ndim - 2
    weights = b.reshape(groups, len(b) // groups, -1)
    order = (0, *range(1 + rank, 1 + 2 * rank), *range(1, 1 + rank))
    images = (windows(image, axes, 0).transpose(order).reshape(groups, weights.shape[-1], -1) for image in a)
    return np.stack([multiply(case, weights, columns) for columns in images]).reshape(shape)


def addend(case: Case, bias: Array | None) -> Any:
    if bias is None or case.attrs.get("beta") == 0:
        return 0
    return bias.reshape(-1, *[1] * (case.outputs[0].ndim - 2)) if case.op == "Conv" else bias * case.attrs["beta"]


def finished(case: Case, total: Array, bias: Array | None) -> Array:
    return total * case.attrs.get("alpha", 1) + addend(case, bias)


def by(multiply: Multiply) -> Callable[..., Array]:
    return lambda case, a, b, bias=None: finished(case, sums(case, a, b, multiply), bias)


def _term_by_term(add_up: Callable[[Array], Array]) -> Callable[..., Array | None]:
    def compute(case: Case, a: Array, b: Array, bias: Array | None = None) -> Array | None:
        length = math.prod(b.shape[1:]) if case.op == "Conv" else a.shape[0 if case.attrs.get("transA") else -1]
        if case.outputs[0].size * length > _MOST_TERMS:
            return None
        return by(lambda _, a, b: add_up(a[..., None, :] * b.swapaxes(-1, -2)[..., None, :, :]))(case, a, b, bias)

    return compute


def _chunks(a: Array, b: Array, width: int) -> Array:
    """The products of each `width` terms, along a new last axis."""
    left, right = in_blocks(a, width).swapaxes(-2, -3), np.moveaxis(in_blocks(b.swapaxes(-1, -2), width), -3, -1)
    return np.moveaxis(left @ right, -3, -1)


def _split(a: Array, b: Array, ways: int) -> Array:
    return _chunks(a, b, -(-a.shape[-1] // ways))


def _tensor_core(case: Case, a: Array, b: Array) -> Array:
    """Each 16 products are exact, and adding them to the accumulator truncates."""
    total = np.zeros((), FLOAT32)
    for start in range(0, a.shape[-1], 16):
        part = a[..., start : start + 16].astype(FLOAT64) @ b[..., start : start + 16, :].astype(FLOAT64)
        total = towards_zero(total + part, FLOAT32)
    return total


def _narrow_accumulator(case: Case, a: Array, b: Array) -> Array:
    total = np.zeros((), FLOAT32)
    for start in range(0, a.shape[-1], 8):
        total = stored(case, total + a[..., start : start + 8] @ b[..., start : start + 8, :])
    return total


def _bias_after_rounding(case: Case, a: Array, b: Array, bias: Array | None = None) -> Array:
    scaled = stored(case, stored(case, sums(case, a, b)) * case.attrs.get("alpha", 1))
    return scaled if bias is None else scaled + stored(case, np.asarray(addend(case, bias), a.dtype))


def _rounded_product(case: Case, a: Array, b: Array, bias: Array | None = None) -> Array:
    return finished(case, stored(case, sums(case, a, b)), bias)


def _bias_first(case: Case, a: Array, b: Array, bias: Array | None = None) -> Array | None:
    if bias is None or case.attrs["transA"] or case.attrs["transB"] or case.outputs[0].size * len(b) > _MOST_TERMS:
        return None
    terms = (a * case.attrs["alpha"])[:, None, :] * b.T
    terms[..., 0] += addend(case, bias)
    return running_sum(terms)


def _missing_tail(case: Case, a: Array, b: Array, bias: Array | None = None) -> Array:
    a, b = a.copy(), b.copy()
    operand, axis = (b, 1) if case.op == "Conv" else (a, 0 if case.attrs.get("transA") else -1)
    length = operand.shape[axis]
    np.moveaxis(operand, axis, 0)[length - length % 4 if length > 4 else length :] = 0
    return by(_blas)(case, a, b, bias)


def _one_term_of_one_column(case: Case, a: Array, b: Array) -> Array:
    a, b = a.copy(), b.copy()
    if case.op == "Conv":
        a[0, a.shape[1] // 2, a.shape[2] // 2] = 0
    else:
        b[..., b.shape[-2] // 2, (b.shape[-1] - 1) // 2] = 0
    return a @ b


def _then(spoil: Callable[[Array], Any]) -> Callable[..., Array]:
    return lambda case, *inputs: spoilers.spoilt(by(_blas)(case, *inputs), spoil)


def _with(spoiler: spoilers.Spoiler) -> Kernel:
    return Kernel(spoiler.name, OPS, FLOATS, _then(spoiler.spoil), spoiler.advice, spoiler.symptoms)


def _last_rows(y: Array) -> None:
    if y.ndim > 1 and y.shape[-2] > 4:
        y[..., y.shape[-2] // 4 * 4 :, :] = np.nan


def _one_channel(y: Array) -> None:
    y[:, (y.shape[1] - 1) // 2] *= 0.5


def _first_batch_for_all(case: Case, a: Array, b: Array, bias: Array | None = None) -> Array:
    return by(_blas)(case, np.broadcast_to(a[:1], a.shape) if a.ndim > 2 else a, b, bias)


def _edge_padding(case: Case, x: Array, w: Array, bias: Array | None = None) -> Array:
    axes = window_axes(case, x.shape[2:], w.shape[2:])
    padded = np.pad(x, [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)], "edge")
    return by(_blas)(case._replace(attrs={**case.attrs, "pads": None, "auto_pad": "NOTSET"}), padded, w, bias)


_PRECISION = "a tighter tolerance (`auto`), zero-mean data, and sums of under 5,000 terms"

KERNELS = [
    Kernel("BLAS", OPS, FLOATS, by(_blas)),
    Kernel("sequential", OPS, FLOATS, _term_by_term(running_sum)),
    Kernel("sequential, backwards", OPS, FLOATS, _term_by_term(lambda terms: running_sum(terms[..., ::-1]))),
    Kernel("pairwise", OPS, FLOATS, _term_by_term(tree_sum)),
    Kernel("vector lanes", OPS, FLOATS, _term_by_term(lane_sum)),
    Kernel("split-K", OPS, FLOATS, by(lambda case, a, b: running_sum(_split(a, b, 7)))),
    Kernel("truncating tensor cores", OPS, HALVES, by(_tensor_core)),
    Kernel("bias after rounding", ("Gemm", "Conv"), FLOATS, _bias_after_rounding),
    Kernel("epilogue fused after rounding", ("Gemm",), FLOATS, _rounded_product),
    Kernel("bias first", ("Gemm",), FLOATS, _bias_first),
    Kernel(
        "TF32",
        OPS,
        ("float32",),
        by(lambda case, a, b: with_bits(a, 11, "away") @ with_bits(b, 11, "away")),
        _PRECISION,
        ("tf32",),
    ),
    Kernel(
        "TF32 on one operand",
        OPS,
        ("float32",),
        by(lambda case, a, b: a @ with_bits(b, 11, "down")),
        _PRECISION,
        ("tf32",),
    ),
    Kernel(
        "bfloat16 operands",
        OPS,
        ("float32",),
        by(lambda case, a, b: with_bits(a, 8) @ with_bits(b, 8)),
        _PRECISION,
        ("bfloat16",),
    ),
    Kernel(
        "float32 operands",
        OPS,
        ("float64",),
        by(lambda case, a, b: round_to(a, FLOAT32) @ round_to(b, FLOAT32)),
        _PRECISION,
        ("float32",),
    ),
    Kernel(
        "16-bit accumulator",
        OPS,
        HALVES,
        by(_narrow_accumulator),
        f"sums of over 16 terms, and {TIGHTER}",
        SUMS_IN_16_BITS,
    ),
    Kernel(
        "16-bit partial sums",
        OPS,
        HALVES,
        by(lambda case, a, b: stored(case, _split(a, b, 4)).sum(-1)),
        TIGHTER,
        SUMS_IN_16_BITS,
    ),
    Kernel(
        "truncating store",
        OPS,
        HALVES,
        lambda case, *inputs: towards_zero(by(_blas)(case, *inputs), case.outputs[0].dtype),
        TIGHTER,
        ("truncation",),
    ),
    Kernel("gain error of 5e-5", OPS, ("float32", "float64"), _then(lambda y: y * (1 + 5e-5)), _PRECISION, ("gain",)),
    Kernel("constant offset", OPS, FLOATS, _then(lambda y: y + 0.02 * spoilers.typical(y)), TIGHTER, ("offset",)),
    _with(spoilers.ONE_ELEMENT),
    Kernel("one term dropped in one column", OPS, FLOATS, by(_one_term_of_one_column), TIGHTER, spoilers.ONE_PLACE),
    Kernel(
        "last terms dropped",
        OPS,
        FLOATS,
        _missing_tail,
        "a K (or input channels) above 4 that is not a multiple of 4",
        ("missing-terms",),
    ),
    _with(spoilers.LAST_COLUMNS),
    Kernel(
        "last rows never written",
        OPS,
        FLOATS,
        _then(_last_rows),
        "an output height above 4 that is not a multiple of 4",
        ("nan", "tail", "border"),
    ),
    _with(spoilers.ONE_LANE),
    Kernel(
        "output transposed",
        OPS,
        FLOATS,
        _then(lambda y: y.swapaxes(-1, -2) if y.ndim > 1 else y),
        "an output with several rows and columns",
        ("transposed",),
    ),
    _with(spoilers.SHIFTED),
    Kernel(
        "first batch read for all",
        ("MatMul", "Conv"),
        FLOATS,
        _first_batch_for_all,
        "a batch of 2 or more",
        ("stuck-index",),
    ),
    Kernel(
        "bias ignored",
        ("Gemm", "Conv"),
        FLOATS,
        lambda case, a, b, bias=None: by(_blas)(case, a, b),
        "a bias input",
        ("ignored-input",),
    ),
    Kernel(
        "alpha ignored",
        ("Gemm",),
        FLOATS,
        lambda case, a, b, c=None: sums(case, a, b) + addend(case, c),
        "an alpha other than 1",
        ("ignored-attribute",),
    ),
    Kernel("one channel halved", ("Conv",), FLOATS, _then(_one_channel), TIGHTER, ("one-channel", "gain")),
    Kernel("padding repeats the edge", ("Conv",), FLOATS, _edge_padding, "pads", ("border",)),
    Kernel(
        "kernel flipped",
        ("Conv",),
        FLOATS,
        lambda case, x, w, b=None: by(_blas)(case, x, np.flip(w, tuple(range(2, w.ndim))), b),
        "a kernel of more than one tap",
        ("transposed",),
    ),
]
