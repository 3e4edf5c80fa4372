"""Compares the references with PyTorch in float64."""

import numpy as np
import pytest

from judging import passes
from support import OPERATORS, inputs_of, job_of

torch = pytest.importorskip("torch")


def tensors(arrays):
    """As float64 tensors, with integers and booleans as they are."""
    return [x if x is None else torch.from_numpy(x if x.dtype.kind in "iub" else x.astype(np.float64)) for x in arrays]


def assert_matches(jobs, compute, tolerance=1e-11):
    """The reference against `compute(case, *tensors)`, which gives one output or a tuple."""
    for job in jobs:
        inputs = inputs_of(job)
        wanted = compute(job.case, *tensors(inputs))
        got = OPERATORS[job.case.op].evaluate(job.case, inputs)
        for mine, theirs in zip(got, wanted if isinstance(wanted, tuple) else [wanted], strict=False):
            assert mine.shape == tuple(theirs.shape), job.case
            np.testing.assert_allclose(mine, np.asarray(theirs), tolerance, tolerance, err_msg=str(job.case))


def assert_every_tile_is_judged(compute, error, **test):
    """On a large float32 case: the reference is right, PyTorch passes, and one late wrong element fails."""
    job = job_of(**test)
    assert_matches([job], compute, 1e-6)
    y = compute(job.case, *map(torch.from_numpy, inputs_of(job))).numpy().copy()
    assert passes(lambda *arrays: y, **test)
    y.flat[-7] += error
    assert not passes(lambda *arrays: y, **test)


def explicit_pads(case, kernel):
    """(before, after) for each spatial axis, worked out apart from the reference's own geometry."""
    sizes, mode = case.input(0).shape[2:], case.attrs["auto_pad"]
    rank = len(sizes)
    if not mode.startswith("SAME"):
        pads = case.attrs.get("pads", [0] * 2 * rank)
        return list(zip(pads[:rank], pads[rank:], strict=True))
    steps = zip(sizes, kernel, case.attrs["strides"], case.attrs.get("dilations", [1] * rank), strict=True)
    totals = [(size - 1) // stride * stride + (k - 1) * gap + 1 - size for size, k, stride, gap in steps]
    return [(t // 2, t - t // 2) if mode == "SAME_UPPER" else (t - t // 2, t // 2) for t in totals]


def padded(x, pads, value=0):
    return torch.nn.functional.pad(x, [pad for pair in reversed(pads) for pad in pair], value=value)


def torch_conv(case, x, w, bias=None):
    convolve = getattr(torch.nn.functional, f"conv{x.ndim - 2}d")
    attrs, x = case.attrs, padded(x, explicit_pads(case, w.shape[2:]))
    return convolve(x, w, bias, attrs.get("strides", 1), 0, attrs.get("dilations", 1), attrs["group"])
