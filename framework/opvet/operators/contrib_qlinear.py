"""ONNX Runtime's QLinear operators. Each dequantises its operands, applies a function and quantises the result."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opvet.core.data import constant, integers, uniform
from opvet.core.signature import Attribute
from opvet.numerics.allowance import one_step
from opvet.numerics.expected import either, unspecified
from opvet.numerics.formats import is_float, value_range
from opvet.numerics.functions import ABSOLUTE_FLOOR
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.tiles import TILE_ELEMENTS, boxes, elementwise, part_of
from opvet.operators import common, qlinear, quantization
from opvet.operators.arithmetic import sample_broadcast
from opvet.operators.base import Array, Case, Data, Draw, Expected, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import checked_axes, checked_axis, filled_to, require_shape, stated_axis
from opvet.operators.contrib import CONVOLUTION, DOMAIN, INTS, NEEDED, OFF, POOL, contrib, typed_signature
from opvet.operators.functions import sigmoid
from opvet.operators.matrix import sample_byte_type
from opvet.operators.pooling import cell_counts, pool_axes, pool_shape
from opvet.operators.quantization import quantised, zero_point_data
from opvet.operators.reduction import reduced_shape
from opvet.operators.softmax import row_axes
from opvet.operators.windows import AUTO_PAD, reduce_windows

# Kernels fold the scales into ratios and the zero points into an offset, so they round at the size of the levels.
_ROUNDINGS = 8
_STEP = 1 / 32  # by default an operand stands for real numbers up to 4


def _real(x: Array, scale: Array, zero: Array | None) -> tuple[Array, Array]:
    """The real values, and the size at which a kernel rounds them."""
    levels, step, offset = widen(x), widen(scale).reshape(()), 0 if zero is None else widen(zero).reshape(())
    return (levels - offset) * step, (np.abs(levels) + np.abs(offset)) * np.abs(step)


def _levels(case: Case, y: Array, size: Any, scale: Array, zero: Array | None) -> Expected:
    step, offset = widen(scale).reshape(()), 0 if zero is None else widen(zero).reshape(())
    room = _ROUNDINGS * arithmetic().unit * (size / np.abs(step) + np.abs(offset))
    return quantised(Expected(y / step, room), offset, case.outputs[0].dtype)


@elementwise
def add(case: Case, a: Array, a_scale: Array, a_zero: Any, b: Array, *rest: Any) -> Expected:
    b_scale, b_zero, scale, zero = filled_to(4, rest)
    (left, left_size), (right, right_size) = _real(a, a_scale, a_zero), _real(b, b_scale, b_zero)
    return _levels(case, left + right, left_size + right_size, scale, zero)


def multiply(case: Case, a: Array, a_scale: Array, a_zero: Any, b: Array, *rest: Any) -> Tiles:
    b_scale, b_zero, scale, zero = filled_to(4, rest)
    y, one = case.outputs[0], np.ones(())
    for box in boxes(y.shape, TILE_ELEMENTS):
        left, right = (_real(part_of(x, box, y.ndim), one, offset)[0] for x, offset in ((a, a_zero), (b, b_zero)))
        scales = a_scale.reshape(()), b_scale.reshape(()), scale.reshape(())
        tile = iter([(box, Expected(left * right))])
        yield from qlinear.requantised(case, tile, scales, 0 * one if zero is None else zero, has_even_ties=False)


@elementwise
def leaky_relu(case: Case, x: Array, x_scale: Array, x_zero: Any, scale: Array, zero: Any = None) -> Expected:
    real, _ = _real(x, x_scale, x_zero)
    y = np.where(real < 0, real * case.attrs["alpha"], real)
    return _levels(case, y, np.abs(y), scale, zero)


@elementwise
def logistic(case: Case, x: Array, x_scale: Array, x_zero: Any, scale: Array, zero: Any = None) -> Expected:
    return _levels(case, sigmoid(_real(x, x_scale, x_zero)[0]), ABSOLUTE_FLOOR / _ROUNDINGS, scale, zero)


def softmax(case: Case, x: Array, x_scale: Array, x_zero: Any, scale: Array, zero: Array) -> Expected:
    real, axes = _real(x, x_scale, x_zero)[0], row_axes(case._replace(opset=case.attrs["opset"]))
    gaps = real - real.max(axes, keepdims=True, initial=-np.inf)
    y = np.exp(gaps) / np.exp(gaps).sum(axes, keepdims=True)
    # Kernels look the weights up in a table that reaches to the largest float, whose exponent is 88.
    return _levels(case, y, y * (88 - gaps + math.prod(x.shape[axis] for axis in axes)) / 4, scale, zero)


def _channels_first(case: Case, x: Any) -> Any:
    """Of an array or a Tensor."""
    if not case.attrs.get("channels_last") or x.ndim < 3:
        return x
    return (
        x._replace(shape=(x.shape[0], x.shape[-1], *x.shape[1:-1])) if isinstance(x, Tensor) else np.moveaxis(x, -1, 1)
    )


def _as_stated(case: Case, items: Any) -> Any:
    """A shape or a box, from channels first."""
    return (items[0], *items[2:], items[1]) if case.attrs.get("channels_last") else tuple(items)


def _upright(case: Case) -> Case:
    x, *others = case.inputs
    return case._replace(
        inputs=(_channels_first(case, x), *others), outputs=tuple(map(partial(_channels_first, case), case.outputs))
    )


def _put_back(case: Case, y: Expected) -> Expected:
    return y.moved(lambda array: array.transpose(_as_stated(case, range(array.ndim))))


def _averaged(case: Case, add_up: Callable[[Array], Array], count: Any, x: Array, *rest: Any) -> Expected:
    x_scale, x_zero, scale, zero = filled_to(4, rest)
    real, size = _real(x, x_scale, x_zero)
    growth = np.sqrt(1 + count / _ROUNDINGS)  # of the error of a sum in floats
    return unspecified(_levels(case, add_up(real) / count, add_up(size) / count * growth, scale, zero), count == 0)


def average_pool(case: Case, x: Array, *rest: Any) -> Expected:
    axes, with_padding = pool_axes(_upright(case)), bool(case.attrs["count_include_pad"])
    average = partial(_averaged, case, lambda values: reduce_windows(values, axes, np.add, 0))
    y = average(cell_counts(axes, with_padding=with_padding), _channels_first(case, x), *rest)
    if with_padding and case.attrs["ceil_mode"]:
        # As for AveragePool, the overhang of the last window may count.
        other = average(math.prod(axis.kernel for axis in axes), _channels_first(case, x), *rest)
        y = either(y, other.value, *other.others)
    return _put_back(case, y)


def _reduced_axes(case: Case) -> tuple[int, ...]:
    rank = case.input(0).ndim
    if "axes" in case.attrs:
        return checked_axes(case.attrs["axes"], rank, "attrs", "axes")
    require(rank > 2, "X needs a batch axis, a channel axis and at least one more", "inputs", "X")
    return tuple(range(1, rank - 1) if case.attrs["channels_last"] else range(2, rank))


def mean(case: Case, x: Array, *rest: Any) -> Expected:
    axes, keeps = _reduced_axes(case), bool(case.attrs.get("keepdims", 1))
    count = math.prod(x.shape[axis] for axis in axes)
    return _averaged(case, lambda values: values.sum(axes, keepdims=keeps), count, x, *rest)


def _mean_shape(case: Case, x: Tensor) -> Shape:
    return reduced_shape(case, x, _reduced_axes(case))


def concat(case: Case, scale: Array, zero: Array, *triples: Array) -> Expected:
    parts = [_real(*triples[start : start + 3]) for start in range(0, len(triples), 3)]
    real, size = (np.concatenate(each, case.attrs["axis"]) for each in zip(*parts, strict=True))
    return _levels(case, real, size, scale, zero)


def _concat_shape(case: Case, scale: Tensor, zero: Tensor, *triples: Tensor) -> Shape:
    are_scales = [x is not None and is_float(x.dtype) for x in triples]
    is_whole = None not in triples and are_scales == [False, True, False] * (len(triples) // 3)
    require(is_whole, "after Y's, each input comes with a float scale and a zero point", "inputs")
    for scalar in (scale, zero, *triples[1::3], *triples[2::3]):
        require_shape(scalar, (), (1,))
    first = triples[0].shape
    axis = checked_axis(case.attrs["axis"], len(first))
    for x in triples[::3]:
        require_shape(x, (*first[:axis], *(x.shape[axis : axis + 1] or (1,)), *first[axis + 1 :]))
    return *first[:axis], sum(x.shape[axis] for x in triples[::3]), *first[axis + 1 :]


def _concat_data(case: Case, tensor: Tensor) -> Data:
    if is_float(tensor.dtype):
        return _steps(1)
    return integers(*value_range(tensor.dtype)) if case.inputs.index(tensor) % 3 == 2 else zero_point_data(case, tensor)


@elementwise
def where(case: Case, condition: Array, *rest: Array) -> Expected:
    real, size = (np.where(condition, x, y) for x, y in zip(_real(*rest[:3]), _real(*rest[3:6]), strict=True))
    return _levels(case, real, size, *rest[6:])


def convolution(case: Case, x: Array, *rest: Array) -> Tiles:
    for box, y in qlinear.qlinear_conv(_upright(case), _channels_first(case, x), *rest):
        yield _as_stated(case, box), _put_back(case, y)


def _steps(gain: float) -> Data:
    return uniform(gain * _STEP / 2, gain * _STEP)


def _qlinear(
    name: str, reference: Callable[..., Any], inputs: str, shape: Callable[..., Shape], y_scale: Any, **details: Any
) -> Operator:
    """In `inputs`, a scale is followed by its zero point, and the result's come last. `shape` gets the others."""
    words = inputs.split()
    groups = ("F32" if word.endswith("_scale") else "BOOL" if word == "condition" else "Q" for word in words)
    typed = " ".join(f"{word}:{group}" for word, group in zip(words, groups, strict=True))
    scalars = [word.rstrip("?") for word in words if "_" in word]
    data = {**dict.fromkeys(scalars[::2], _steps(1)), **dict.fromkeys(scalars[1::2], zero_point_data)}

    def shapes(case: Case, *tensors: Tensor | None) -> Shape:
        for tensor in tensors:
            require_shape(tensor if tensor and tensor.name in scalars else None, (), (1,))
        return shape(case, *(tensor for tensor in tensors if tensor and tensor.name not in scalars))

    details = {"data": {**data, scalars[-2]: y_scale, **details.pop("data", {})}, "dtype": "uint8", **details}
    output, attrs = details.pop("output", "Y"), details.pop("attrs", {})
    return contrib(f"QLinear{name}", reference, typed, f"{output}:Q", attrs, one_step, shapes=shapes, **details)


def _lowest(case: Case, zero_point: Tensor) -> Data:
    return constant(value_range(zero_point.dtype)[0])


def _scaled(*shapes: list[int], **attrs: Any) -> Test:
    return {"inputs": [*(each for shape in shapes for each in (shape, [], [])), [], []], "attrs": attrs}


def _sample_unary(draw: Draw, **attrs: Any) -> Test:
    return _scaled(draw.shape(1, empty=False), **attrs)


def _sample_binary(draw: Draw) -> Test:
    return _scaled(*sample_broadcast(draw)["inputs"])


def _sample_pool(draw: Draw, **attrs: Any) -> Test:
    return _scaled([draw.size(1, 2), *(draw.size(3, 17) for _ in range(3))], channels_last=draw.integer(0, 1), **attrs)


def _sample_concat(draw: Draw) -> Test:
    rows, scale = draw.size(1, 9), {"shape": [], "dtype": "float32"}
    triples = ([[rows, draw.size(1, 33)], scale, []] for _ in range(draw.integer(1, 3)))
    inputs = [[], [], *(each for triple in triples for each in triple)]
    return {"inputs": inputs, "attrs": {"axis": 1}, "dtype": sample_byte_type(draw)}


def _sample_where(draw: Draw) -> Test:
    shape = draw.shape(1, empty=False)
    return {"inputs": [shape, *_scaled(shape, draw.broadcastable(shape))["inputs"]]}


def _sample_quantisation(draw: Draw) -> Test:
    shape = draw.shape(1, empty=False)
    scale = draw.pick(([], shape[-1:]))
    return {"inputs": [shape, scale, scale], "attrs": {"axis": len(shape) - 1}}


def _in_domain(standard: Operator, inputs: str, outputs: str, attrs: Any, **changes: Any) -> Operator:
    """ONNX Runtime's copy of a standard operator, which takes more types or another layout."""
    signature = typed_signature(inputs, outputs, attrs)
    return replace(standard, name=f"{DOMAIN}.{standard.name}", signature=signature, since=1, **changes)


def _concat_operator() -> Operator:
    signature = typed_signature("Y_scale:F32 Y_zero_point:Q inputs:Q", "Y:Q", {"axis": NEEDED})
    inputs = (*signature.inputs[:2], signature.inputs[2]._replace(variadic=True))
    return Operator(
        f"{DOMAIN}.QLinearConcat",
        concat,
        one_step,
        signature=signature._replace(inputs=inputs),
        shapes=_concat_shape,
        main="Y_zero_point",
        kinds=("int", "float"),
        dtype="uint8",
        data={"*": _concat_data, "Y_scale": _steps(1)},
        sample=_sample_concat,
    )


_STANDARD = {each.name: each for family in (qlinear, quantization) for each in family.OPERATORS}
_BINARY = "A A_scale A_zero_point? B B_scale B_zero_point? C_scale C_zero_point?"
_UNARY = "X X_scale X_zero_point? Y_scale Y_zero_point?"
_POOLED = "X x_scale x_zero_point? y_scale y_zero_point?"
_AXIS = {"axis": Attribute("int", 1)}

OPERATORS = [
    _qlinear("Add", add, _BINARY, common.broadcast_shape, _steps(1.7), output="C", sample=_sample_binary),
    _qlinear("Mul", multiply, _BINARY, common.broadcast_shape, _steps(2.5), output="C", sample=_sample_binary),
    _qlinear(
        "LeakyRelu",
        leaky_relu,
        _UNARY,
        common.broadcast_shape,
        _steps(1),
        attrs={"alpha": Attribute("float", float(np.float32(0.01)))},
        sample=partial(_sample_unary, alpha=0.2),
    ),
    _qlinear(
        "Sigmoid",
        logistic,
        _UNARY,
        common.broadcast_shape,
        constant(1 / 256),
        data={"Y_zero_point": _lowest},
        sample=_sample_unary,
    ),
    _qlinear(
        "Softmax",
        softmax,
        "X X_scale x_zero_point? y_scale y_zero_point",
        common.same_shape_after(stated_axis),
        constant(1 / 256),
        attrs={"axis": Attribute("int", -1), "opset": NEEDED},
        data={"y_zero_point": _lowest},
        sample=partial(_sample_unary, opset=13),
    ),
    _qlinear(
        "AveragePool",
        average_pool,
        _POOLED,
        lambda case, x: _as_stated(case, pool_shape(_upright(case), _channels_first(case, x))),
        _steps(0.75),
        attrs={**POOL, **dict.fromkeys(("ceil_mode", "count_include_pad", "channels_last"), OFF)},
        choices={"auto_pad": AUTO_PAD},
        sample=partial(_sample_pool, kernel_shape=[3, 2], pads=[1, 0, 1, 1]),
    ),
    _qlinear(
        "GlobalAveragePool", mean, _POOLED, _mean_shape, _steps(0.75), attrs={"channels_last": OFF}, sample=_sample_pool
    ),
    _qlinear(
        "ReduceMean",
        mean,
        "data data_scale data_zero_point? reduced_scale reduced_zero_point?",
        _mean_shape,
        _steps(0.75),
        output="reduced",
        attrs={"axes": INTS._replace(required=True), "keepdims": NEEDED},
        sample=partial(_sample_unary, axes=[-1], keepdims=1),
    ),
    _qlinear(
        "Where",
        where,
        "condition X x_scale x_zero_point Y y_scale y_zero_point z_scale z_zero_point",
        common.broadcast_shape,
        _steps(1),
        output="Z",
        main="X",
        sample=_sample_where,
    ),
    _concat_operator(),
    _in_domain(
        _STANDARD["QLinearConv"],
        "x:Q x_scale:F32 x_zero_point:Q w:W w_scale:F32 w_zero_point:W y_scale:F32 y_zero_point:Y B?:I32",
        "y:Y",
        {**CONVOLUTION, "channels_last": OFF},
        reference=convolution,
        shapes=lambda case, x, *rest: _as_stated(case, qlinear.conv_shape(case, _channels_first(case, x), *rest)),
    ),
    _in_domain(
        _STANDARD["QuantizeLinear"], "x y_scale y_zero_point?:LEVELS", "y:LEVELS", _AXIS, sample=_sample_quantisation
    ),
    _in_domain(
        _STANDARD["DequantizeLinear"], "x:LEVELS x_scale x_zero_point?:LEVELS", "y", _AXIS, sample=_sample_quantisation
    ),
]
