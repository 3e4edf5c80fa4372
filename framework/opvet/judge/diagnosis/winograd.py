"""The error of a 3×3 convolution whose Winograd tiles are stored in 16 bits."""

from collections.abc import Iterator

import numpy as np

from opvet.judge.diagnosis.sample import WORTH_WHOLE, Node
from opvet.judge.diagnosis.windows import axes_of
from opvet.numerics.formats import Array, DType, is_float, round_to
from opvet.numerics.precision import widen
from opvet.operators.windows import Axis, windows

# The points at which the usual transforms, for tiles of 2×2 and 4×4, interpolate.
_POINTS = ((0, 1, -1), (0, 1, -1, 2, -2))


def toom_cook(points: tuple[float, ...]) -> tuple[Array, Array, Array]:
    """The output, weight and input transforms of a 3-tap convolution, interpolating at `points` and infinity."""
    size = len(points) + 1

    def evaluation(degree: int) -> Array:
        return np.vstack([np.vander(points, degree, increasing=True), np.eye(degree)[-1]])

    scales = np.array([*(np.prod([p - q for q in points if q != p]) for p in points), 1])
    inputs = np.rint(np.linalg.inv(evaluation(size)).T * scales[:, None])
    return evaluation(size - 2).T, evaluation(3) / scales[:, None], inputs


def convolved(x: Array, w: Array, axes: list[Axis], points: tuple[float, ...], stored: DType | None = None) -> Array:
    """With the transformed inputs and weights in the type `stored`."""
    tile = len(points) - 1
    out, weigh, take = (matrix.astype(x.dtype) for matrix in toom_cook(points))
    tiles = [axis._replace(kernel=tile + 2, stride=tile, output=-(-axis.output // tile)) for axis in axes]
    patches, weights = take @ windows(x, tiles, 0) @ take.T, weigh @ w @ weigh.T
    if stored is not None:
        patches, weights = round_to(patches, stored), round_to(weights, stored)
    count, channels, down, across = patches.shape[:4]
    columns = patches.transpose(4, 5, 1, 0, 2, 3).reshape(tile + 2, tile + 2, channels, -1)
    blocks = out @ (weights.transpose(2, 3, 0, 1) @ columns).transpose(2, 3, 0, 1) @ out.T
    y = blocks.reshape(len(w), count, down, across, tile, tile).transpose(1, 0, 2, 4, 3, 5)
    return np.asarray(y.reshape(count, len(w), down * tile, across * tile)[..., : axes[0].output, : axes[1].output])


def stored_tiles(node: Node, dtype: DType) -> Iterator[tuple[int, Array]]:
    """For each size of tile, the step's result."""
    (x, w, bias), axes = (*node.inputs, None, None, None)[:3], axes_of(node.case)
    if node.case.op != "Conv" or x is None or w is None or axes is None or not is_float(x.dtype):
        return
    is_plain = node.case.attrs["group"] == 1 and all(axis.stride == axis.dilation == 1 for axis in axes)
    if is_plain and w.shape[2:] == (3, 3) and max(x.size, node.case.outputs[0].size) <= 8 * WORTH_WHOLE:
        for points in _POINTS:
            y = convolved(widen(x), widen(w), axes, points, dtype)
            yield len(points) - 1, y if bias is None else y + widen(bias)[:, None, None]
