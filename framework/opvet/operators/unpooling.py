"""MaxUnpool."""

import math
from typing import Any

import numpy as np

from opvet.numerics.allowance import exact
from opvet.numerics.expected import unspecified
from opvet.operators.base import Array, Case, Draw, Expected, Operator, Shape, Tensor, Test, require
from opvet.operators.common import generator_for, require_shape
from opvet.operators.windows import Axis, stated_axes


def max_unpool(case: Case, x: Array, indices: Array, output_shape: Array | None = None) -> Expected:
    """The indices count through the whole output, as MaxPool's count through its input."""
    output, places = case.outputs[0], indices.ravel()
    result, disputed = np.zeros(output.size, x.dtype), np.zeros(output.size, bool)
    result[places] = x.ravel()
    # Where different values share an index, ONNX does not say which is kept.
    disputed[places[(result[places] != x.ravel()) & (np.bincount(places)[places] > 1)]] = True
    return unspecified(result.reshape(output.shape), disputed.reshape(output.shape))


def _axes(case: Case) -> list[Axis]:
    return stated_axes(case, case.input(0).shape[2:], case.attrs["kernel_shape"])


def _shape(case: Case, x: Tensor, indices: Tensor, output_shape: Array | None = None) -> Shape:
    require_shape(indices, x.shape)
    sizes = [(axis.size - 1) * axis.stride + axis.kernel - axis.before - axis.after for axis in _axes(case)]
    if output_shape is not None:
        fits = output_shape.shape == (x.ndim,) and tuple(output_shape[:2]) == x.shape[:2]
        message = f"output_shape needs {x.ndim} sizes, and starts with {x.shape[0]}, {x.shape[1]} as X does"
        require(fits, message, "inputs", "output_shape")
        sizes = output_shape[2:].tolist()
    require(min(sizes) > 0, f"the output would have the spatial sizes {sizes}", "inputs")
    return (*x.shape[:2], *sizes)


def _check_indices(case: Case, x: Any, indices: Array | None, output_shape: Any = None) -> None:
    count = case.outputs[0].size
    is_inside = indices is None or ((indices >= 0) & (indices < count)).all()
    require(is_inside, f"I must lie between 0 and {count - 1}", "inputs", "I")


def _indices_data(case: Case, indices: Tensor) -> Array:
    """A cell of each window, from the part that the next window does not share."""
    generator = generator_for(case)
    sizes = case.outputs[0].shape[2:]
    batch, channel, *windows = np.indices(indices.shape, sparse=True)
    cells = [
        window * axis.stride - axis.before + generator.integers(0, min(axis.kernel, axis.stride), indices.shape)
        for window, axis in zip(windows, _axes(case), strict=True)
    ]
    return (batch * indices.shape[1] + channel) * math.prod(sizes) + np.ravel_multi_index(cells, sizes, "clip")


def _sample(draw: Draw) -> Test:
    rank = draw.integer(1, 3)
    shape = [draw.size(1, 3), draw.size(1, 9), *(draw.size(2, (33, 9, 4)[rank - 1]) for _ in range(rank))]
    kernel, strides = ([draw.integer(low, 3) for _ in range(rank)] for low in (2, 1))
    attrs = {"kernel_shape": kernel, "strides": strides}
    if draw.chance(0.3):
        sizes = [(n - 1) * s + k + draw.integer(0, s - 1) for n, s, k in zip(shape[2:], strides, kernel, strict=True)]
        return {"inputs": [shape, shape, {"values": shape[:2] + sizes}], "attrs": attrs}
    attrs["pads"] = [draw.integer(0, min(k, s) - 1) for k, s in zip(kernel, strides, strict=True)] * 2
    return {"inputs": [shape, shape], "attrs": attrs}


OPERATORS = [
    Operator(
        "MaxUnpool",
        max_unpool,
        exact,
        shapes=_shape,
        check=_check_indices,
        static=("output_shape",),
        data={"I": _indices_data},
        since=9,
        sample=_sample,
    ),
]
