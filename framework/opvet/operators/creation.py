"""Operators that make a tensor from a description, or describe one."""

import math
from fractions import Fraction

import numpy as np

from opvet.core.data import integers, uniform
from opvet.numerics.allowance import exact
from opvet.numerics.expected import Operand, either
from opvet.numerics.formats import DTYPES, FLOAT32, convert, float_format, is_float, value_range
from opvet.numerics.precision import arithmetic, widen
from opvet.operators import common, moves
from opvet.operators.base import Array, Case, Data, Draw, Expected, Operator, Shape, Tensor, Test, require
from opvet.operators.common import NUMBERS, checked_axis, or_any_integer, require_shape, same_shape_after, sample_unary
from opvet.operators.moves import movement, require_one_type, require_one_value, require_rank, sizes_in

_OFFSET_ROUNDINGS = 2  # of an index in Range, and of its product with delta
_USUAL_TYPES = ("float32", "float64", "float16", "int8", "uint8", "int32", "int64", "bool")


def asked_sizes(case: Case, x: Tensor | Array) -> Array:
    return np.array(x.shape[case.attrs.get("start") : case.attrs.get("end")], np.int64)


def _sample_shape(draw: Draw) -> Test:
    shape = draw.shape(0, 5)
    names = draw.subset(("start", "end")) if moves.has_attribute(draw, "Shape", "start") else []
    return {"inputs": [shape], "attrs": {name: draw.integer(-len(shape) - 1, len(shape) + 1) for name in names}}


def _fill_value(case: Case) -> Array:
    value = case.attrs.get("value", np.zeros((), FLOAT32))
    require(value.size == 1, "value must be a tensor of one element", "attrs", "value")
    return value.reshape(())


def _sample_constant_of_shape(draw: Draw) -> Test:
    value = {"dtype": draw.pick(_USUAL_TYPES), "values": [1]}
    sizes = {"dtype": "int64", "values": draw.shape()}
    return {"inputs": [sizes], "attrs": {"value": value} if draw.chance(0.9) else {}}


def eye_like(case: Case, x: Array) -> Array:
    rows, columns = x.shape
    return convert(np.eye(rows, columns, min(max(case.attrs["k"], -rows), columns), np.int8), case.outputs[0].dtype)


def _sample_eye_like(draw: Draw) -> Test:
    shape = draw.shape(2, 2)
    dtype = {"dtype": draw.pick(_USUAL_TYPES)} if draw.chance() else {}
    return {"inputs": [shape], "attrs": {"k": draw.integer(-shape[0], shape[1]) // 2, **dtype}}


def _range_shape(case: Case, *ends: Array) -> Shape:
    require_one_type(*case.inputs)
    for name, value in zip(("start", "limit", "delta"), ends, strict=True):
        require_one_value(value, name)
        require(math.isfinite(value.item()), f"{name} must be finite", "inputs", name)
    start, limit, delta = (Fraction(value.item()) for value in ends)
    require(delta, "delta cannot be 0", "inputs", "delta")
    length = max(math.ceil((limit - start) / delta), 0)
    if is_float(ends[0].dtype) and length < 2**24:
        register = np.float64 if ends[0].dtype == np.float64 else np.float32
        with np.errstate(all="ignore"):
            rounded = max(np.ceil((register(limit) - register(start)) / register(delta)), 0)
        message = f"the length is {length} or {rounded:.0f}, as the division is rounded; move limit between two steps"
        require(rounded == length, message, "inputs", "limit")
    return (length,)


def range_(case: Case, start: Array, limit: Array, delta: Array) -> Operand:
    first, step, length = widen(start).reshape(()), widen(delta).reshape(()), case.outputs[0].size
    offsets = np.arange(length).astype(first.dtype) * step
    if not is_float(start.dtype):
        return first + offsets
    settings = arithmetic()
    bound = _OFFSET_ROUNDINGS * settings.unit * np.abs(offsets) + float_format(settings.registers).smallest_normal
    # ONNX's text multiplies, while its function body keeps adding delta.
    steps = np.where(np.arange(length) == 0, first, step).astype(settings.registers)
    # Each thread may keep adding from a start of its own. Steps that are exact earn no room.
    held = (first + offsets).astype(settings.registers)
    slips = np.abs((held + step.astype(settings.registers)).astype(first.dtype) - held - step)
    drift = np.cumsum(np.append(0, slips))[:-1]
    bound = bound + drift + (drift > 0) * settings.unit * np.maximum(np.abs(first), np.abs(held))
    return either(Expected(first + offsets, bound), np.add.accumulate(steps))


def _sample_range(draw: Draw) -> Test:
    dtype, length = DTYPES[draw.dtype], draw.size(0, 65)
    if is_float(dtype):
        start, delta = draw.pick((0, 1, -2.5, 0.3)), draw.pick((1, -1, 0.1, 0.25, -3.7))
        return moves.sampled(draw, "Range", [], start=start, limit=start + delta * (min(length, 33) - 0.5), delta=delta)
    low, high = value_range(dtype)
    step = draw.integer(1, 3)
    span = max(min(length * step - draw.integer(0, step - 1), high), 0)
    first = draw.pick((0, low, high - span))
    if low < 0 and draw.chance(0.3):
        return moves.sampled(draw, "Range", [], start=first + span, limit=first, delta=-step)
    return moves.sampled(draw, "Range", [], start=first, limit=first + span, delta=step)


def _one_hot_shape(case: Case, indices: Tensor, depth: Array, values: Tensor) -> Shape:
    require_one_value(depth, "depth")
    require(1 <= depth.item() < math.inf, f"depth must be at least 1, not {depth.item()}", "inputs", "depth")
    require_shape(values, (2,))
    axis = checked_axis(case.attrs["axis"], indices.ndim + 1)
    return (*indices.shape[:axis], int(depth.item()), *indices.shape[axis:])


def one_hot(case: Case, indices: Array, depth: Array, values: Array) -> Array:
    axis, length = case.attrs["axis"] % (indices.ndim + 1), int(depth.item())
    classes = np.clip(np.trunc(widen(indices).astype(np.float64)), -length - 1, length)
    if case.opset >= 11:
        classes = np.where(classes < 0, classes + length, classes)
    is_on = np.expand_dims(classes, axis) == moves.along(np.arange(length), axis, indices.ndim + 1)
    return np.where(is_on, values[1], values[0])


def _classes(case: Case, tensor: Tensor) -> Data:
    """One beyond each end too, which must give only the off value."""
    depth, (low, high) = case.outputs[0].shape[case.attrs["axis"]], value_range(tensor.dtype)
    return integers(int(max(-depth - 1 if case.opset >= 11 else 0, low)), int(min(depth, high)))


def _off_and_on(case: Case, tensor: Tensor) -> Data | Array:
    return np.array([False, True]) if tensor.dtype == bool else or_any_integer(uniform(-1, 1))(case, tensor)


def _sample_one_hot(draw: Draw) -> Test:
    shape = draw.shape(1, 3, most=256)
    indices = {"shape": shape, "dtype": draw.pick(("int64", "int64", "int32", "float32"))}
    axis = moves.signed(draw, draw.integer(0, len(shape)), len(shape) + 1)
    return {"inputs": [indices, {"values": draw.size(1, 33)}, [2]], "attrs": {"axis": axis}}


def non_zero(case: Case, x: Array) -> Array:
    return np.argwhere(widen(x) != 0).T


def _sample_non_zero(draw: Draw) -> Test:
    shape = draw.shape(1, 3, empty=False, most=128)
    most = 1 if draw.dtype == "bool" else draw.pick((1, 3, 7))
    return {"inputs": [{"shape": shape, "values": [draw.integer(0, most) for _ in range(math.prod(shape))]}]}


def unique(case: Case, x: Array) -> list[Array]:
    values = widen(x) if "axis" in case.attrs else widen(x).ravel()
    require(not (values != values).any(), "ONNX does not say how many NaNs are unique", "inputs", "X")
    axis = checked_axis(case.attrs.get("axis", 0), values.ndim)
    _, first, inverse, counts = np.unique(values, True, True, True, axis)
    order = np.arange(len(first)) if case.attrs["sorted"] else np.argsort(first)
    return [np.take(values, first[order], axis), first[order], np.argsort(order)[inverse.ravel()], counts[order]]


def _sample_unique(draw: Draw) -> Test:
    (x,) = _sample_non_zero(draw)["inputs"]
    axis = {"axis": draw.axis(len(x["shape"]))} if draw.chance() else {}
    outputs = draw.subset(("indices", "inverse_indices", "counts"))
    return {"inputs": [x], "attrs": {"sorted": draw.integer(0, 1), **axis}, "outputs": outputs}


OPERATORS = [
    movement("Shape", asked_sizes, lambda case, x: asked_sizes(case, x).shape, _sample_shape),
    movement("Size", lambda case, x: np.int64(x.size), lambda case, x: (), sample_unary),
    movement(
        "ConstantOfShape",
        lambda case, sizes: np.broadcast_to(_fill_value(case), case.outputs[0].shape),
        lambda case, sizes: tuple(sizes_in(case, "input", sizes)),
        _sample_constant_of_shape,
        static=("input",),
        types=lambda case: _fill_value(case).dtype,
        dtype="int64",
        kinds=("int",),
    ),
    movement(
        "EyeLike",
        eye_like,
        same_shape_after(lambda case: require_rank(case.input(0), 2, 2)),
        _sample_eye_like,
        types=lambda case: common.named_type(case, "dtype") if "dtype" in case.attrs else case.input(0).dtype,
    ),
    movement("Range", range_, _range_shape, _sample_range, static=("start", "limit", "delta"), kinds=NUMBERS),
    movement(
        "OneHot",
        one_hot,
        _one_hot_shape,
        _sample_one_hot,
        static=("depth",),
        main="values",
        natural={"indices": "int64", "depth": "int64"},
        data={"indices": _classes, "*": _off_and_on},
    ),
    movement("NonZero", non_zero, lambda case, x: non_zero(case, x).shape, _sample_non_zero, static=("X",)),
    Operator(
        "Unique",
        unique,
        exact,
        shapes=lambda case, x: [y.shape for y in unique(case, x)],
        static=("X",),
        sample=_sample_unique,
    ),
]
