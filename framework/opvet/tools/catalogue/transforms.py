"""Sound convolutions that work through a transform, which spreads each input's error to its neighbours."""

import numpy as np

from opvet.core.case import Case
from opvet.numerics.formats import Array
from opvet.operators.windows import Axis, padded, window_axes, windows
from opvet.tools.catalogue.kernel import FLOATS, Kernel
from opvet.tools.catalogue.products import finished


def _toom_cook(points: tuple[float, ...]) -> tuple[Array, Array, Array]:
    """The output, weight and input transforms of a 3-tap convolution, interpolating at `points` and infinity."""
    size = len(points) + 1

    def evaluation(degree: int) -> Array:
        return np.vstack([np.vander(points, degree, increasing=True), np.eye(degree)[-1]])

    scales = np.array([*(np.prod([p - q for q in points if q != p]) for p in points), 1])
    inputs = np.rint(np.linalg.inv(evaluation(size)).T * scales[:, None])
    return evaluation(size - 2).T, evaluation(3) / scales[:, None], inputs


def _plain_axes(case: Case, x: Array, w: Array) -> list[Axis] | None:
    axes = window_axes(case, x.shape[2:], w.shape[2:])
    is_plain = case.attrs["group"] == 1 and all(axis.stride == axis.dilation == 1 for axis in axes)
    # A transform spreads one NaN or one near-overflow over everything.
    is_tame = all(np.abs(array).max() < 1e15 for array in (x, w))
    return axes if is_plain and is_tame and w[0, 0].size > 1 else None


def _winograd(points: tuple[float, ...]) -> Kernel:
    tile = len(points) - 1

    def compute(case: Case, x: Array, w: Array, bias: Array | None = None) -> Array | None:
        axes = _plain_axes(case, x, w)
        if axes is None or w.shape[2:] != (3, 3):
            return None
        out, weigh, take = (matrix.astype(x.dtype) for matrix in _toom_cook(points))
        tiles = [axis._replace(kernel=tile + 2, stride=tile, output=-(-axis.output // tile)) for axis in axes]
        patches, weights = take @ windows(x, tiles, 0) @ take.T, weigh @ w @ weigh.T
        count, channels, down, across = patches.shape[:4]
        columns = patches.transpose(4, 5, 1, 0, 2, 3).reshape(tile + 2, tile + 2, channels, -1)
        blocks = out @ (weights.transpose(2, 3, 0, 1) @ columns).transpose(2, 3, 0, 1) @ out.T
        y = blocks.reshape(len(w), count, down, across, tile, tile).transpose(1, 0, 2, 4, 3, 5)
        y = y.reshape(count, len(w), down * tile, across * tile)
        return finished(case, y[..., : axes[0].output, : axes[1].output], bias)

    return Kernel(f"Winograd {tile}×{tile}", ("Conv",), FLOATS, compute)


def _fft(case: Case, x: Array, w: Array, bias: Array | None = None) -> Array | None:
    axes = _plain_axes(case, x, w)
    if axes is None:
        return None
    whole, spatial = padded(x, axes, 0), tuple(range(2, x.ndim))
    images, weights = (np.fft.rfftn(array, whole.shape[2:], spatial) for array in (whole, w))
    y = np.fft.irfftn(np.einsum("nc...,mc...->nm...", images, weights.conj()), whole.shape[2:], spatial)
    return finished(case, y[(slice(None), slice(None), *(slice(axis.output) for axis in axes))], bias)


KERNELS = [_winograd((0, 1, -1)), _winograd((0, 1, -1, 2, -2)), Kernel("FFT", ("Conv",), FLOATS, _fft)]
