"""Winograd's method and the FFT spread their errors, whichever way the convolution is given."""

import numpy as np
import pytest
import scipy.fft
import torch

import opvet
from opvet.judge.diagnosis.winograd import convolved
from opvet.operators.windows import Axis


def by_fft(x, w):
    size = x.shape[2:]
    spectrum = np.einsum("nchw,mchw->nmhw", scipy.fft.rfft2(x, size), scipy.fft.rfft2(w, size).conj())
    return scipy.fft.irfft2(spectrum, size)[..., :-2, :-2]


def by_winograd(x, w):
    axes = [Axis(size, 3, 1, 1, 0, 0, size - 2) for size in x.shape[2:]]
    return convolved(x, w, axes, (0, 1, -1, 2, -2), x.dtype).astype(x.dtype)


FRONTS = {
    "operator": lambda x, w, y: opvet.assert_correct("Conv", [x, w], y),
    "steps": lambda x, w, y: opvet.assert_correct(
        steps=[{"op": "Conv", "inputs": ["A", "B"]}, "Abs"], inputs={"A": x, "B": w}, outputs=np.abs(y)
    ),
    "function": lambda x, w, y: opvet.assert_correct(torch.conv2d, [torch.tensor(x), torch.tensor(w)], torch.tensor(y)),
}


@pytest.mark.parametrize("front", FRONTS)
@pytest.mark.parametrize("kernel", [by_fft, by_winograd])
@pytest.mark.parametrize(("channels", "is_masked"), [(1, False), (1, True), (16, True)])
def test_they_pass_and_a_small_error_does_not(front, kernel, channels, is_masked):
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, np.float32) for shape in ((2, channels, 34, 34), (4, channels, 3, 3)))
    if is_masked:
        x, w = np.abs(x) * (np.arange(34) < 12), np.abs(w)
    y = kernel(x, w)
    FRONTS[front](x, w, y)
    y[1, 2, 20, 30] += 1e-3 * y.std()
    with pytest.raises(AssertionError, match="is wrong"):
        FRONTS[front](x, w, y)
