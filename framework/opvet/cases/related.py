"""Inputs whose data depends on other inputs: a cache's unused slots, and elements that fit their scales."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opvet.core.case import Case, Tensor
from opvet.core.data import Data, Quantization
from opvet.core.errors import InvalidCase, require, suggest
from opvet.core.job import Source
from opvet.core.layouts import poison, repeated_axis
from opvet.numerics.formats import FLOAT32, Array, DType, Shape, convert, float_format, is_float, kind_of, value_range


def check_relations(case: Case, sources: Sequence[Source | None]) -> None:
    given = {tensor.name: (tensor, source) for tensor, source in zip(case.inputs, sources, strict=True) if tensor}
    computed: set[str] = set()
    for name, (tensor, source) in given.items():
        try:
            if tensor.layout == "broadcast" and isinstance(source, np.ndarray):
                require(repeated(source).tobytes() == source.tobytes(), "a broadcast tensor's values must repeat")
            if isinstance(source, Data) and source.unused_after is not None:
                lengths, _ = _other(given, source.unused_after, name)
                require(tensor.ndim > 2, "unused_after is for a tensor of samples, tokens and channels")
                is_fit = kind_of(lengths.dtype) == "int" and lengths.shape == tensor.shape[:1]
                require(is_fit, f"{lengths.name} must hold an integer for each of the {tensor.shape[0]} samples")
                require(tensor.layout != "broadcast", "samples that share their memory have no unused slots")
            if isinstance(source, Data) and source.quantized is not None:
                _check_quantization(tensor, source.quantized, given, computed)
        except InvalidCase as error:
            raise InvalidCase(str(error), "inputs", name) from None


def _other(given: Mapping[str, tuple[Tensor, Any]], name: str, own: str) -> tuple[Tensor, Any]:
    others = given.keys() - {own}
    require(name in others, f"no other input is named '{name}'{suggest(name, others)}")
    return given[name]


def _check_quantization(
    tensor: Tensor, recipe: Quantization, given: Mapping[str, tuple[Tensor, Any]], computed: set[str]
) -> None:
    require(kind_of(tensor.dtype) != "bool", "truth values cannot be quantised")
    require(tensor.layout != "broadcast", "quantised data cannot be broadcast")
    for name in filter(None, (recipe.scale, recipe.zero_point, recipe.tensor_scale)):
        other, source = _other(given, name, tensor.name)
        is_open = isinstance(source, Data) and source.quantized is None and other.layout != "broadcast"
        require(is_open and name not in computed, f"{name} is worked out from {tensor.name}, so it needs only a shape")
        require(name == recipe.zero_point or is_float(other.dtype), f"the scale {name} must have a float type")
        computed.add(name)
    scale = given[recipe.scale][0]
    block_of(tensor.shape, scale, recipe.block)
    if recipe.zero_point is not None:
        zero_point = given[recipe.zero_point][0]
        require(zero_point.size == scale.size, f"{zero_point.name} must have as many elements as {scale.name}")
        require(zero_point.dtype == tensor.dtype, f"{zero_point.name} must have the type of {tensor.name}")
    if recipe.tensor_scale is not None:
        require(given[recipe.tensor_scale][0].size == 1, f"{recipe.tensor_scale} must have one element")


def block_of(shape: Shape, scale: Tensor, stated: Shape | None) -> Shape:
    """How many elements share a scale, along each axis. A block that leaves a short one is a power of two."""
    if stated is not None:
        require(len(stated) == len(shape), f"block needs a size for each of the {len(shape)} axes")
        count = math.prod(_counts(shape, stated))
        require(count == scale.size, f"there are {count} blocks, but {scale.name} has {scale.size} elements")
        return stated
    counts = (1,) * len(shape) if scale.size == 1 else scale.shape
    message = f"the shape of {scale.name} does not tell the blocks; state `block`"
    require(len(counts) == len(shape) and all(counts), message)
    block = tuple(
        max(size // count, 1) if size % count == 0 else 1 << (size // count).bit_length()
        for size, count in zip(shape, counts, strict=True)
    )
    require(_counts(shape, block) == counts or not all(shape), message)
    return block


def _counts(shape: Shape, block: Shape) -> Shape:
    return tuple(-(-size // step) for size, step in zip(shape, block, strict=True))


def repeated(array: Array) -> Array:
    axis = repeated_axis(array.shape)
    return array if axis is None else np.broadcast_to(array.take([0], axis), array.shape)


def poison_unused(array: Array, lengths: Array) -> None:
    for sample, length in zip(array, lengths.tolist(), strict=True):
        sample[..., max(length, 0) :, :] = poison(array.dtype)[0]


def quantise(real: Array, name: str, recipe: Quantization, tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    """The elements and their scales, by name. Each block's largest value sets its scale."""
    dtype, scale = tensors[name].dtype, tensors[recipe.scale]
    if not real.size:
        return {name: convert(real, dtype)}
    block = block_of(real.shape, scale, recipe.block)
    counts = _counts(real.shape, block)
    padding = [(0, count * step - size) for count, step, size in zip(counts, block, real.shape, strict=True)]
    padded = np.pad(real, padding) if real.ndim else real
    blocks = padded.reshape([size for pair in zip(counts, block, strict=True) for size in pair])
    inner, (low, high) = tuple(range(1, blocks.ndim, 2)), value_range(dtype)
    finite = np.isfinite(blocks)
    least, most = (extreme(inner, keepdims=True, initial=0, where=finite) for extreme in (blocks.min, blocks.max))
    is_shifted = recipe.zero_point is not None and not is_float(dtype)
    steps = (most - least) / (high - low) if is_shifted else np.maximum(most, -least) / high

    made, overall = {}, FLOAT32.type(1)
    if recipe.tensor_scale is not None:
        outer = tensors[recipe.tensor_scale]
        made[outer.name] = _as_scale(steps.max() / min(float_format(scale.dtype).largest, 2**15), outer.dtype)
        overall = made[outer.name].astype(FLOAT32)[()]
    made[scale.name] = _as_scale(steps / overall, scale.dtype)
    steps = made[scale.name].astype(FLOAT32) * overall
    with np.errstate(all="ignore"):
        offsets = np.clip(np.rint(low - least / steps), low, high) if is_shifted else np.zeros_like(steps)
        levels = blocks / steps
    levels = levels if is_float(dtype) else np.rint(np.nan_to_num(levels)) + offsets
    if recipe.zero_point is not None:
        made[recipe.zero_point] = convert(offsets, dtype)
    made[name] = convert(levels.clip(low, high), dtype).reshape(padded.shape)[tuple(map(slice, real.shape))]
    return {key: np.array(values, order="C").reshape(tensors[key].shape) for key, values in made.items()}


def _as_scale(steps: Array, dtype: DType) -> Array:
    """Never zero. A power of two rounds up, so that no element saturates."""
    form = float_format(dtype)
    steps = np.clip(steps, max(form.smallest_subnormal, float_format(FLOAT32).smallest_normal), form.largest)
    return convert(np.exp2(np.ceil(np.log2(steps.astype(np.float64)))) if form.is_power_of_two else steps, dtype)
