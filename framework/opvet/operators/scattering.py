"""Operators that write at given places, where several values may meet."""

import math
from typing import Any

import numpy as np

from opvet.core.data import integers, uniform
from opvet.numerics.expected import Operand, either, unspecified
from opvet.numerics.formats import convert, float_format, kind_of, value_range
from opvet.numerics.functions import quotient
from opvet.numerics.precision import arithmetic, widen
from opvet.operators.base import Array, Case, Data, Draw, DType, Expected, Shape, Tensor, Test, require
from opvet.operators.common import checked_axis, generator_for, require_shape, with_headroom
from opvet.operators.gathering import (
    check_indices,
    distinct_tuples,
    element_places,
    elements_shape,
    from_the_front,
    in_both_spellings,
    indexed_sizes,
    sample_elements,
    slices_shape,
    valid_indices,
)
from opvet.operators.moves import movement, replaced, require_one_type, require_rank, sampled, sizes_in
from opvet.operators.windows import Axis, sample_window, window_axes

_COMBINE: dict[str, Any] = {"add": np.add, "mean": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
_FIRST_OPSET = {"none": 11, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}


def scattered(rows: Array, targets: Array, updates: Array, reduction: str) -> Expected:
    """`rows`, after each row of `updates` has met the one that `targets` names, in any order."""
    if reduction == "none":
        result = rows.copy()
        result[targets] = updates
        return unspecified(result, np.bincount(targets, minlength=len(rows))[:, None] > 1)
    touched, among_touched = np.unique(targets, return_inverse=True)
    part = _reduced(rows[touched], among_touched, updates, reduction)

    def embedded(values: Any, rest: Array) -> Array:
        rest[touched] = values
        return rest

    value, *others = (embedded(each, rows.astype(part.value.dtype)) for each in (part.value, *part.others))
    whole = either(Expected(value, embedded(part.bound, np.zeros(rows.shape)) if np.any(part.bound) else 0.0), *others)
    return whole if part.free is None else unspecified(whole, embedded(part.free, np.zeros(rows.shape, bool)))


def _reduced(rows: Array, targets: Array, updates: Array, reduction: str) -> Expected:
    """Every row is the target of at least one update."""
    counts = np.bincount(targets, minlength=len(rows))[:, None]

    def combined(start: Array, values: Array) -> Array:
        result = start.copy()
        _COMBINE[reduction].at(result, targets, values)
        return result

    start, values, kind = widen(rows), widen(updates), kind_of(rows.dtype)
    if kind == "int" and reduction == "mean":
        # ONNX defines it whatever the size of the sum, which Python's integers hold.
        return Expected((combined(start.astype(object), values.astype(object)) // (counts + 1)).astype(start.dtype))
    value = combined(start, values)
    if kind == "bool" or reduction in ("max", "min"):
        return unspecified(value, value != value)
    # The largest that any order could reach on the way.
    least = float(reduction == "mul")
    reach = combined(*(np.fmax(np.abs(each, dtype=arithmetic().work), least) for each in (start, values)))
    if kind == "int":
        return _wrapped_or_saturated(value, reach, counts, rows.dtype)
    # Kernels combine in the output itself, so every step but the last rounds to its type.
    form = float_format(arithmetic().storage)
    size = np.abs(value) if reduction == "mul" else reach
    bound = size * np.expm1((counts - 1) * form.unit) * (1 + 2 * form.unit)
    underflow = max(float_format(arithmetic().registers).smallest_normal, form.smallest_subnormal)
    bound += (counts + 1) * underflow * (reach if reduction == "mul" else 1)
    result = Expected(value, np.where(np.isfinite(bound), bound, 0))
    if reduction == "mean":
        # The sum's last step rounds too. ONNX converts after dividing, so only the registers may overflow.
        overflows = np.isfinite(reach) & (reach > float_format(arithmetic().registers).largest)
        averages = quotient(value, counts + 1).loosened(result.stored().bound / (counts + 1))
        return unspecified(averages, overflows)
    return unspecified(result, (counts > 1) & (reach > form.largest))


def _wrapped_or_saturated(value: Array, reach: Array, counts: Array, dtype: DType) -> Expected:
    low, high = value_range(dtype)
    may_overflow = (reach > high) & (counts > (dtype.itemsize < 8))
    return unspecified(either(value, np.clip(value, low, high)), may_overflow)


def _reduction(case: Case) -> str:
    name = case.attrs.get("reduction", "none")
    first = _FIRST_OPSET[name]
    require(case.opset >= first, f"reduction {name} needs opset {first}", "attrs", "reduction")
    require(name != "mean" or kind_of(case.input(0).dtype) != "bool", "booleans have no mean", "attrs", "reduction")
    return name


def _shaped_like(result: Expected, shape: Shape) -> Expected:
    return result.moved(lambda rows: rows.reshape(shape))


def scatter_elements(case: Case, x: Array, indices: Array, updates: Array) -> Expected:
    targets = np.ravel_multi_index(element_places(case, indices), x.shape).ravel()
    return _shaped_like(scattered(x.reshape(-1, 1), targets, updates.reshape(-1, 1), _reduction(case)), x.shape)


def scatter_nd(case: Case, x: Array, indices: Array, updates: Array) -> Operand:
    if not updates.size:
        return x
    sizes = indexed_sizes(case)
    targets: Any = np.ravel_multi_index(tuple(from_the_front(case, indices).reshape(-1, len(sizes)).T), sizes)
    rows, new_rows = x.reshape(math.prod(sizes), -1), updates.reshape(len(targets), -1)
    return _shaped_like(scattered(rows, targets, new_rows, _reduction(case)), x.shape)


def _scattered_shape(case: Case, x: Tensor, indices: Tensor, updates: Tensor) -> Shape:
    _reduction(case)
    require_one_type(x, updates)
    require_shape(updates, (elements_shape if "axis" in case.attrs else slices_shape)(case, x, indices))
    return x.shape


def _scatter_indices(case: Case, tensor: Tensor) -> Data | Array:
    """Without a reduction ONNX leaves the result of a repeated index open, so none repeats."""
    if _reduction(case) != "none" or not tensor.size:
        return valid_indices(case, tensor)
    if "axis" not in case.attrs:
        return distinct_tuples(case, tensor)
    axis, (size,) = case.attrs["axis"] % tensor.ndim, indexed_sizes(case)
    generator, count = generator_for(case), tensor.shape[axis]
    # One random order of the places, turned by a different amount in each line.
    order = np.resize(generator.choice(size, min(count, size), replace=False), count)
    turns = generator.integers(0, size, replaced(tensor.shape, axis, 1))
    indices = (order.reshape(count, *[1] * (tensor.ndim - axis - 1)) + turns) % size
    return in_both_spellings(case, tensor, indices)


def _scatter_values(case: Case, tensor: Tensor) -> Data:
    reduction, is_float = _reduction(case), kind_of(tensor.dtype) == "float"
    # A generous guess at the most updates that meet in one place.
    terms = 4 + 3 * case.input(2).size // max(case.input(0).size, 1)
    if reduction == "mul" and is_float:
        return uniform(0.7, 1.3, signed=True)
    if reduction == "mul" and kind_of(tensor.dtype) == "int":
        largest = max(int(value_range(tensor.dtype)[1] ** (1 / terms)), 2)
        return integers(1, largest, signed=value_range(tensor.dtype)[0] < 0)
    return with_headroom(terms if reduction in ("add", "mean") and kind_of(tensor.dtype) == "int" else 1)(case, tensor)


def _sample_reduction(draw: Draw) -> Test:
    names = [name for name, first in _FIRST_OPSET.items() if first <= draw.opset]
    name = draw.pick(["none", *(name for name in names if (name, draw.dtype) != ("mean", "bool"))])
    return {} if name == "none" else {"reduction": name}


def _sample_scatter_elements(draw: Draw) -> Test:
    reduction = _sample_reduction(draw)
    test = sample_elements(draw, may_repeat=bool(reduction))
    return {"inputs": [*test["inputs"], test["inputs"][1]["shape"]], "attrs": test["attrs"] | reduction}


def _sample_scatter_nd(draw: Draw) -> Test:
    shape, reduction = draw.shape(1, empty=False, most=1024), _sample_reduction(draw)
    depth = draw.integer(1, len(shape))
    count = draw.shape(0, 2, most=17 if reduction else math.prod(shape[:depth]))
    return {"inputs": [shape, [*count, depth], [*count, *shape[depth:]]], "attrs": reduction}


def _cache_shape(case: Case, cache: Tensor, update: Tensor, starts: Tensor | None = None) -> Shape:
    axis = checked_axis(case.attrs["axis"], cache.ndim)
    require(axis > 0, "axis cannot be the batch axis", "attrs", "axis")
    require_one_type(cache, update)
    require_rank(update, cache.ndim, cache.ndim)
    require_shape(update, replaced(cache.shape, axis, min(update.shape[axis], cache.shape[axis])))
    require_shape(starts, cache.shape[:1])
    return cache.shape


def _last_start(case: Case) -> int:
    return case.input(0).shape[case.attrs["axis"]] - case.input(1).shape[case.attrs["axis"]]


def _check_starts(case: Case, cache: Array | None, update: Array | None, starts: Array | None = None) -> None:
    if starts is not None and case.attrs["mode"] == "linear":
        message = f"write_indices must be from 0 to {_last_start(case)}, so that the update fits"
        require(((starts >= 0) & (starts <= _last_start(case))).all(), message, "inputs", "write_indices")


def tensor_scatter(case: Case, cache: Array, update: Array, starts: Array | None = None) -> Array:
    _check_starts(case, cache, update, starts)
    axis, result = case.attrs["axis"], cache.copy()
    length = max(cache.shape[axis], 1)
    first = 0 if starts is None else starts.astype(np.int64)[:, None] % length
    places = (first + np.arange(update.shape[axis])) % length
    np.moveaxis(result, axis, 1)[np.arange(len(cache))[:, None], places] = np.moveaxis(update, axis, 1)
    return result


def _starts(case: Case, tensor: Tensor) -> Data:
    is_circular = case.attrs["mode"] == "circular"
    return integers(0, 2 * case.input(0).shape[case.attrs["axis"]] if is_circular else _last_start(case))


def _sample_tensor_scatter(draw: Draw) -> Test:
    shape = draw.shape(2, empty=False)
    axis = draw.integer(1, len(shape) - 1)
    inputs = [shape, list(replaced(shape, axis, draw.size(1, shape[axis]))), shape[:1]]
    attrs = {"axis": axis - len(shape) * draw.integer(0, 1), "mode": draw.pick(("linear", "circular"))}
    return {"inputs": inputs[: draw.pick((2, 3, 3))], "attrs": attrs}


def _block_axes(case: Case, image: Array, block: Array) -> list[Axis]:
    sizes, kernel = sizes_in(case, "image_shape", image, 1), sizes_in(case, "block_shape", block, 1)
    return window_axes(case._replace(attrs={**case.attrs, "auto_pad": "NOTSET"}), tuple(sizes), kernel)


def _image_shape(case: Case, x: Tensor, image: Array, block: Array) -> Shape:
    require_rank(x, 3, 3)
    axes = _block_axes(case, image, block)
    taps = math.prod(axis.kernel for axis in axes)
    require(x.shape[1] % taps == 0, f"{x.shape[1]} rows are not a multiple of a block of {taps}", "inputs", "input")
    require_shape(x, (*x.shape[:2], math.prod(axis.output for axis in axes)))
    return x.shape[0], x.shape[1] // taps, *(axis.size for axis in axes)


def col2im(case: Case, x: Array, image: Array, block: Array) -> Expected:
    axes, shape = _block_axes(case, image, block), case.outputs[0].shape
    targets: Any = 0
    is_inside: Any = True
    for i, axis in enumerate(axes):
        # Shaped [*taps, *blocks], as the input's last two axes are.
        places = np.expand_dims(axis.positions().T, [j for j in range(2 * len(axes)) if j % len(axes) != i])
        targets, is_inside = targets * axis.size + places, is_inside & (places >= 0) & (places < axis.size)
    planes = x.reshape(shape[0] * shape[1], targets.size)
    zeros = convert(np.zeros((math.prod(shape[2:]), len(planes)), np.int8), x.dtype)
    sums = scattered(zeros, targets[is_inside], planes.T[is_inside.ravel()], "add")
    return sums.moved(lambda pixels: pixels.T.reshape(shape))


def _sample_col2im(draw: Draw) -> Test:
    sizes: list[int] = []
    while len(sizes) < 2:
        sizes, kernel, attrs = sample_window(draw)
    attrs.pop("auto_pad", None)
    axes = _block_axes(Case("", "Col2Im", draw.opset, attrs, (), ()), np.array(sizes), np.array(kernel))
    shape = [draw.size(1, 2), draw.size(1, 3) * math.prod(kernel), math.prod(axis.output for axis in axes)]
    return sampled(draw, "Col2Im", [shape], attrs, image_shape=sizes, block_shape=kernel)


_SCATTER: dict[str, Any] = {
    "data": {"indices": _scatter_indices, "*": _scatter_values},
    "choices": {"reduction": tuple(_FIRST_OPSET)},
    "check": check_indices,
    "since": 11,
}

OPERATORS = [
    movement("ScatterElements", scatter_elements, _scattered_shape, sample=_sample_scatter_elements, **_SCATTER),
    movement("ScatterND", scatter_nd, _scattered_shape, sample=_sample_scatter_nd, **_SCATTER),
    movement(
        "TensorScatter",
        tensor_scatter,
        _cache_shape,
        check=_check_starts,
        data={"write_indices": _starts},
        choices={"mode": ("linear", "circular")},
        since=24,
        sample=_sample_tensor_scatter,
    ),
    movement(
        "Col2Im",
        col2im,
        _image_shape,
        static=("image_shape", "block_shape"),
        kinds=("float", "int"),
        data={"*": with_headroom(lambda case: case.input(0).shape[1] // max(case.outputs[0].shape[1], 1))},
        since=18,
        sample=_sample_col2im,
    ),
]
