"""Operators that write at given places, where several values may meet."""

import math
from operator import methodcaller
from typing import Any

import numpy as np

from opvet.core.data import integers, uniform
from opvet.numerics.allowance import exact
from opvet.numerics.expected import either, or_where, unspecified
from opvet.numerics.formats import convert, float_format, kind_of, value_range
from opvet.numerics.functions import quotient
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.tiles import TILE_ELEMENTS, boxes
from opvet.operators import gathering
from opvet.operators.base import Array, Case, Data, Draw, Expected, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import NUMBERS, checked_axis, generator_for, require_shape, with_headroom
from opvet.operators.gathering import element_places, from_the_front, indexed_sizes
from opvet.operators.moves import movement, replaced, require_one_type, require_rank, sampled, sizes_in
from opvet.operators.windows import Axis, sample_window, window_axes

_COMBINE: dict[str, Any] = {"add": np.add, "mean": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
_FIRST_OPSET = {"none": 9, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}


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
    whole.signed = False  # which of two zeros wins goes by the order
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
        may_flush = kind == "float" and arithmetic()._replace(may_flush=True).flushes(rows.dtype)  # unlike a move
        is_subnormal = may_flush and (value != 0) & (np.abs(value) < float_format(rows.dtype).smallest_normal)
        return unspecified(or_where(value, is_subnormal, 0), value != value)
    # The largest that any order could reach on the way.
    least = float(reduction == "mul")
    reach = combined(*(np.fmax(np.abs(each, dtype=arithmetic().work), least) for each in (start, values)))
    if kind == "int":
        may_overflow = (reach > value_range(rows.dtype)[1]) & (counts > (rows.itemsize < 8))
        return unspecified(either(value, np.clip(value, *value_range(rows.dtype))), may_overflow)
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


def _reduction(case: Case) -> str:
    name = case.attrs.get("reduction", "none")
    first = _FIRST_OPSET[name]
    require(case.opset >= first, f"reduction {name} needs opset {first}", "attrs", "reduction")
    require(name != "mean" or kind_of(case.input(0).dtype) != "bool", "booleans have no mean", "attrs", "reduction")
    return name


def scatter_elements(case: Case, x: Array, indices: Array, updates: Array) -> Expected:
    targets = np.ravel_multi_index(element_places(case, indices), x.shape).ravel()
    result = scattered(x.reshape(-1, 1), targets, updates.reshape(-1, 1), _reduction(case))
    return result.moved(methodcaller("reshape", x.shape))


def scatter_nd(case: Case, x: Array, indices: Array, updates: Array) -> Tiles:
    """In parts along the first axis, so that a few rows of a huge state need no copy of the rest."""
    if not updates.size:
        yield (), Expected(x)
        return
    sizes = indexed_sizes(case)
    targets: Any = np.ravel_multi_index(tuple(from_the_front(case, indices).reshape(-1, len(sizes)).T), sizes)
    order, rows_per_index = np.argsort(targets, kind="stable"), math.prod(sizes[1:])
    targets, new_rows = targets[order], updates.reshape(len(targets), -1)
    for box in boxes(x.shape[:1], 4 * TILE_ELEMENTS * len(x) // x.size):
        part, first, last = x[box], box[0].start * rows_per_index, box[0].stop * rows_per_index
        own = slice(*np.searchsorted(targets, (first, last)))
        if own.start == own.stop:
            yield box, Expected(part)
        else:
            result = scattered(
                part.reshape(last - first, -1), targets[own] - first, new_rows[order[own]], _reduction(case)
            )
            yield box, result.moved(methodcaller("reshape", part.shape))


def _scattered_shape(case: Case, x: Tensor, indices: Tensor, updates: Tensor) -> Shape:
    _reduction(case)
    require_one_type(x, updates)
    gathered = gathering.elements_shape if "axis" in case.attrs else gathering.slices_shape
    require_shape(updates, gathered(case, x, indices))
    return x.shape


def _in_both_spellings(case: Case, tensor: Tensor, indices: Array) -> Array:
    """Half of the indices count from the back, where their type can."""
    if value_range(tensor.dtype)[0] == 0:
        return indices
    return indices - np.array(indexed_sizes(case), np.int64) * generator_for(case).integers(0, 2, indices.shape)


def _distinct_tuples(case: Case, tensor: Tensor) -> Array:
    """Index tuples that repeat only once every place has been taken."""
    sizes, count = indexed_sizes(case), math.prod(tensor.shape[:-1])
    places = generator_for(case).choice(math.prod(sizes) or 1, min(count, math.prod(sizes)), replace=False)
    tuples = np.unravel_index(np.resize(places, count), [size or 1 for size in sizes])
    return _in_both_spellings(case, tensor, np.stack(tuples, -1).reshape(tensor.shape))


def _scatter_indices(case: Case, tensor: Tensor) -> Data | Array:
    """Without a reduction ONNX leaves the result of a repeated index open, so none repeats."""
    if _reduction(case) != "none" or not tensor.size:
        return gathering.valid_indices(case, tensor)
    if "axis" not in case.attrs:
        return _distinct_tuples(case, tensor)
    axis, (size,) = case.attrs["axis"] % tensor.ndim, indexed_sizes(case)
    generator, count = generator_for(case), tensor.shape[axis]
    # One random order of the places, turned by a different amount in each line.
    order = np.resize(generator.choice(size, min(count, size), replace=False), count)
    turns = generator.integers(0, size, replaced(tensor.shape, axis, 1))
    indices = (order.reshape(count, *[1] * (tensor.ndim - axis - 1)) + turns) % size
    return _in_both_spellings(case, tensor, indices)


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
    test = gathering.sample_elements(draw, may_repeat=bool(reduction))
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
    return window_axes(case, tuple(sizes), kernel)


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


_DATA = {"indices": _scatter_indices, "*": _scatter_values}
_SCATTER: dict[str, Any] = {"data": _DATA, "choices": {"reduction": tuple(_FIRST_OPSET)}}
_SCATTER |= {"check": gathering.check_indices, "kinds": (*NUMBERS, "bool"), "shapes": _scattered_shape}
_CACHE = {"check": _check_starts, "data": {"write_indices": _starts}, "choices": {"mode": ("linear", "circular")}}
_SHAPES = ("image_shape", "block_shape")
_OVERLAPS = {"*": with_headroom(lambda case: case.input(0).shape[1] // max(case.outputs[0].shape[1], 1))}

OPERATORS = [
    movement("ScatterElements", scatter_elements, sample=_sample_scatter_elements, **_SCATTER),
    Operator("ScatterND", scatter_nd, exact, sample=_sample_scatter_nd, **_SCATTER),
    movement("TensorScatter", tensor_scatter, _cache_shape, _sample_tensor_scatter, **_CACHE),
    movement("Col2Im", col2im, _image_shape, _sample_col2im, static=_SHAPES, kinds=NUMBERS, data=_OVERLAPS),
]
