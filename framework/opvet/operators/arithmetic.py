"""Elementwise arithmetic, with broadcasting."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from opvet.core.data import integers, log_uniform, uniform
from opvet.core.operator import own_signature
from opvet.core.signature import Attribute
from opvet.numerics.allowance import one_step, picked, rounded
from opvet.numerics.expected import either, integer_result, or_where, unless_overflowed, unspecified
from opvet.numerics.formats import FLOAT64, finite_sizes, float_format, is_float, value_range
from opvet.numerics.functions import LIBRARY_ULPS, REDUCTION_ROUNDINGS, natively, quotient
from opvet.numerics.precision import arithmetic
from opvet.numerics.tiles import elementwise
from opvet.numerics.traced import any_form, jittered, plain
from opvet.operators import common
from opvet.operators.base import Array, Case, Data, Draw, Expected, Operator, Shape, Tensor, Test, require
from opvet.operators.common import NUMBERS, broadcast_shape, or_any_integer, with_headroom
from opvet.operators.functions import leaky

_LARGEST_EXPONENT = 5  # of default data
_MOST_FACTORS = 1024  # of a power that a kernel takes by repeated products


def sample_broadcast(draw: Draw, count: int = 2) -> Test:
    shape = draw.shape()
    return {"inputs": [draw.broadcastable(shape) for _ in range(count)]}


def operands_shape(case: Case, *operands: Tensor | None) -> Shape:
    require(None not in operands, f"{case.op} cannot omit an input", "inputs")
    common.require_one_kind(*operands)
    return broadcast_shape(case, *operands)


def broadcasting(name: str, reference: Callable[..., Any], **details: Any) -> Operator:
    """An elementwise operator of several tensors. Before opset 7, ONNX broadcast by other rules."""
    usual = {"allowance": one_step, "shapes": operands_shape, "since": 7, "sample": sample_broadcast}
    return Operator(name, elementwise(reference), **{"kinds": NUMBERS, **usual, **details})


def _variadic(name: str, reference: Callable[..., Any], **details: Any) -> Operator:
    def shape(case: Case, *operands: Tensor | None) -> Shape:
        result = operands_shape(case, *operands)
        for operand in operands if case.opset < 8 else ():
            common.require_shape(operand, result)
        return result

    def sample(draw: Draw) -> Test:
        count = draw.integer(1, 5)
        return {"inputs": [draw.shape()] * count} if draw.opset < 8 else sample_broadcast(draw, count)

    return broadcasting(name, reference, shapes=shape, since=6, sample=sample, **details)


def _correctly_rounded(compute: Callable[..., Array]) -> Callable[..., Array | Expected]:
    def reference(case: Case, a: Array, b: Array) -> Array | Expected:
        may_overflow = a.dtype.kind != "f" and max(case.input(0).dtype.itemsize, case.input(1).dtype.itemsize) >= 4
        return integer_result(compute, a, b) if may_overflow else compute(a, b)

    return reference


def _difference_operand(case: Case, operand: Tensor) -> Data:
    """An unsigned difference must not fall below zero."""
    low, high = value_range(operand.dtype)
    if low < 0:
        return with_headroom(2)(case, operand)
    return integers(high // 2, high) if operand.name == "A" else integers(0, high // 2)


def divide(case: Case, a: Array, b: Array) -> Expected:
    if a.dtype.kind == "f":
        if case.input(1).constant or arithmetic().declared.tensors is not None:
            # A compiler may fold a known divisor into its reciprocal, in the tensors' type.
            return Expected(any_form(lambda: a / b, lambda: a * (1 / b)))
        return quotient(plain(a), plain(b))
    overflows = (b == -1) & (a == value_range(case.outputs[0].dtype)[0]) & (a != 0)
    return unspecified((a - np.fmod(a, b)) // b, (b == 0) | overflows)


def modulo(case: Case, a: Array, b: Array) -> Expected:
    return unspecified((np.fmod if case.attrs["fmod"] else np.mod)(a, b), a.dtype.kind != "f" and b == 0)


def _divisor(case: Case, b: Tensor) -> Data:
    """Never 0, nor the -1 that overflows the lowest integer."""
    if is_float(b.dtype):
        return log_uniform(0.05, 4, signed=True)
    low, high = value_range(b.dtype)
    return integers(2, math.isqrt(high) + 1, signed=low < 0)


def _sample_modulo(draw: Draw) -> Test:
    return {**sample_broadcast(draw), "attrs": {"fmod": int("float" in draw.dtype or draw.chance())}}


def power(case: Case, x: Array, y: Array) -> Expected:
    """The base and the exponent may be of different kinds."""
    if x.dtype.kind == "f":
        return natively(_real_power(x, y))
    return _integer_power(x, y, *value_range(case.outputs[0].dtype))


def _real_power(x: Array, y: Array) -> Expected:
    exponent = y.astype(x.dtype, copy=False)
    value = np.power(x, exponent)
    if y.dtype.kind != "f":
        # As a float, a large exponent would lose its parity.
        value = np.where(y & 1, np.copysign(value, x), value)
    size, registers = np.abs(value), float_format(arithmetic().registers)
    # exp(y·log x) magnifies the error of its argument, and repeated products round once a factor.
    magnified = 2 * np.abs(np.log(size)) + np.minimum(np.abs(exponent), _MOST_FACTORS)
    roundings = 2 * LIBRARY_ULPS + REDUCTION_ROUNDINGS * magnified
    room = np.maximum(size, registers.smallest_normal) * roundings * registers.unit
    return Expected(value, np.where(size > 0, room, 0))


def _integer_power(x: Array, y: Array, low: int, high: int) -> Expected:
    """Exact for a whole exponent from 0 up. Any other may leave a fraction, which may be rounded either way."""
    real = _real_power(x.astype(FLOAT64), y)
    is_whole = (y >= 0) & (y % 1 == 0) & (y < 2**64)
    exact = np.power(x.astype(np.uint64), np.where(is_whole, y, 0).astype(np.uint64)).astype(x.dtype)

    def reading(fraction: Array) -> Array:
        return np.where(is_whole, exact, fraction.astype(x.dtype))

    # A float exponent invites a float power, whose error shows once the result outgrows its digits.
    slack = np.where((np.abs(x) > 1) & (y > 0), real.bound, 0) if y.dtype.kind == "f" else 0.0
    result = unless_overflowed(reading(real.value), real.value).loosened(np.floor(slack))
    result = either(result, reading(np.floor(real.value - slack)), reading(np.ceil(real.value)))
    return unspecified(result, ~((real.value >= float(low)) & (real.value <= float(high))))


def _base(case: Case, x: Tensor) -> Data:
    if is_float(x.dtype):
        return log_uniform(0.25, 4, signed=not is_float(case.input(1).dtype))
    low, high = value_range(x.dtype)
    limit = int(high ** (1 / _LARGEST_EXPONENT))
    return integers(max(low, -limit), limit)


def _exponent(case: Case, y: Tensor) -> Data:
    if not is_float(case.input(0).dtype):
        return integers(0, _LARGEST_EXPONENT)
    return uniform(-4, 4) if is_float(y.dtype) else integers(max(value_range(y.dtype)[0], -4), 4)


def _sample_power(draw: Draw) -> Test:
    x, y = sample_broadcast(draw)["inputs"]
    is_mixed = draw.opset >= 12 and draw.chance(0.4)
    return {"inputs": [x, {"shape": y, "dtype": draw.pick(("float32", "int32", "int64")) if is_mixed else draw.dtype}]}


def _summed(*, averages: bool) -> Callable[..., Array | Expected]:
    def reference(case: Case, *terms: Array) -> Array | Expected:
        count, storage = len(terms), arithmetic().storage
        if count <= 2 - averages:
            return reduce(np.add, terms)
        # In another order, partial sums of about any term's size are written in the tensors' type.
        total = reduce(lambda so_far, term: jittered(so_far, storage) + jittered(term, storage), terms)
        may_overflow = sum(finite_sizes(plain(term)) for term in terms) > float_format(storage).largest
        result = total * (total.dtype.type(1) / count) if averages else total
        return or_where(result, may_overflow, np.inf, -np.inf, np.nan)

    return reference


def _extreme(pick: np.ufunc) -> Callable[..., Array | Expected]:
    def reference(case: Case, *operands: Array) -> Array | Expected:
        result = reduce(pick, operands)
        # ONNX does not say how NaN compares, so beside one a kernel may pick any operand.
        return or_where(result, result != result, *operands)

    return reference


def prelu(case: Case, x: Array, slope: Array) -> Expected:
    if x.dtype.kind == "f":
        return Expected(leaky(x, slope))
    return integer_result(lambda values, slopes: np.where(values < 0, values * slopes, values), x, slope)


def _prelu_shape(case: Case, x: Tensor, slope: Tensor) -> Shape:
    common.require_one_kind(x, slope)
    common.require_broadcasts_to(slope, x.shape)
    return x.shape


def _sample_prelu(draw: Draw) -> Test:
    shape = draw.shape()
    return {"inputs": [shape, draw.broadcastable(shape)]}


@elementwise
def affine(case: Case, x: Array) -> Expected:
    alpha, beta = case.attrs["alpha"], case.attrs["beta"]
    if x.dtype.kind != "f":
        return integer_result(lambda values: values * int(alpha) + int(beta), x)
    return Expected(x * alpha + beta)


def _affine_shape(case: Case, x: Tensor) -> Shape:
    for name, value in case.attrs.items():
        fits = is_float(x.dtype) or (value.is_integer() and value_range(x.dtype)[0] <= value <= value_range(x.dtype)[1])
        require(fits, f"an integer Affine needs a whole {name} that fits its type", "attrs", name)
    return x.shape


def _sample_affine(draw: Draw) -> Test:
    factors = (0.0, 1.0, 1.0 + (draw.dtype != "int2")) if "int" in draw.dtype else (0.0, 1.0, -2.6, 1e-2, 14.2)
    return {"inputs": [draw.shape()], "attrs": {"alpha": draw.pick(factors[1:]), "beta": draw.pick(factors)}}


@elementwise
def clip(case: Case, x: Array, low: Any = None, high: Any = None) -> Expected:
    if case.opset < 11:
        low, high = case.attrs.get("min"), case.attrs.get("max")
    lowest, highest = value_range(case.input(0).dtype)
    clipped = np.minimum(np.maximum(x, lowest if low is None else low), highest if high is None else high)
    # An omitted limit is the type's extreme by the letter of the specification, and no limit in its reference.
    unlimited = ((low is None) & (x == -np.inf)) | ((high is None) & (x == np.inf))
    return or_where(unspecified(clipped, clipped != clipped), unlimited, x)


def _clip_shape(case: Case, x: Tensor, *limits: Tensor | None) -> Shape:
    common.require_one_kind(x, *limits)
    for limit in limits:
        common.require_shape(limit, (), *([(1,)] if x.shape else []))
    return x.shape


def _clip_limit(case: Case, limit: Tensor) -> Data:
    """Each limit cuts off a fair part of the default data."""
    if is_float(limit.dtype):
        return uniform(-0.8, -0.2) if limit.name == "min" else uniform(0.2, 0.8)
    low, high = value_range(limit.dtype)
    step = (high - low) // 8
    return integers(low + step, low + 3 * step) if limit.name == "min" else integers(high - 3 * step, high - step)


def _sample_clip(draw: Draw) -> Test:
    if draw.opset < 11:
        return {"inputs": [draw.shape()], "attrs": {"min": -0.5, "max": 0.25}}
    return {"inputs": [draw.shape(), *(draw.pick((None, [], [])) for _ in range(2))]}


_FACTORS = {"*": with_headroom(1, factors=2)}
_QUOTIENTS = {"A": or_any_integer(uniform(-10, 10)), "B": _divisor}
_POWERS = {"X": _base, "Y": _exponent}

OPERATORS = [
    broadcasting("Add", _correctly_rounded(np.add), sound_in_float32=True, data={"*": with_headroom(2)}),
    broadcasting("Sub", _correctly_rounded(np.subtract), sound_in_float32=True, data={"*": _difference_operand}),
    broadcasting("Mul", _correctly_rounded(np.multiply), sound_in_float32=True, data=_FACTORS),
    broadcasting("Div", divide, allowance=rounded, data=_QUOTIENTS),
    broadcasting("Mod", modulo, jumps=True, data=_QUOTIENTS, sample=_sample_modulo),
    broadcasting("Pow", power, shapes=broadcast_shape, natural={"Y": "X"}, data=_POWERS, sample=_sample_power),
    broadcasting("PRelu", prelu, allowance=rounded, shapes=_prelu_shape, data=_FACTORS, sample=_sample_prelu),
    _variadic("Sum", _summed(averages=False), allowance=rounded, kinds=("float",)),
    _variadic("Mean", _summed(averages=True), allowance=rounded, kinds=("float",)),
    _variadic("Max", _extreme(np.maximum), allowance=picked),
    _variadic("Min", _extreme(np.minimum), allowance=picked),
    Operator(
        "Affine",
        affine,
        shapes=_affine_shape,
        signature=own_signature("X", "Y", alpha=Attribute("float", 1.0), beta=Attribute("float", 0.0)),
        kinds=NUMBERS,
        data={"*": with_headroom(lambda case: int(abs(case.attrs["alpha"]) + abs(case.attrs["beta"])))},
        sample=_sample_affine,
    ),
    Operator(
        "Clip",
        clip,
        picked,
        shapes=_clip_shape,
        since=6,
        data={"min": _clip_limit, "max": _clip_limit},
        sample=_sample_clip,
    ),
]
