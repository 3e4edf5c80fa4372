"""Sound convolutions that work through a transform, which spreads each input's error to its neighbours."""

import numpy as np

from opvet.core.case import Case
from opvet.judge.diagnosis.winograd import convolved
from opvet.numerics.formats import Array
from opvet.operators.windows import Axis, padded, window_axes
from opvet.tools.catalogue.kernel import FLOATS, Kernel
from opvet.tools.catalogue.products import finished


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
        return finished(case, convolved(x, w, axes, points), bias)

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
