import itertools

import numpy as np
import pytest

from judging import refusal
from support import OPERATORS, evaluate, inputs_of, job_of, sampled_jobs
from torch_comparison import assert_every_tile_is_judged, assert_matches, padded, tensors, torch, torch_conv


def torch_conv_transpose(case, x, w, bias=None):
    attrs, rank = case.attrs, x.ndim - 2
    spread = getattr(torch.nn.functional, f"conv_transpose{rank}d")
    y = spread(x, w, None, attrs["strides"], 0, 0, attrs["group"], attrs.get("dilations", 1))
    y = padded(y, [(0, extra) for extra in attrs.get("output_padding", [0] * rank)])
    pads, sizes = attrs.get("pads", [0] * 2 * rank), attrs.get("output_shape")
    if sizes is None and attrs["auto_pad"].startswith("SAME"):
        sizes = np.multiply(x.shape[2:], attrs["strides"])
    if sizes is not None:
        totals = np.subtract(y.shape[2:], sizes)
        before = totals // 2 if attrs["auto_pad"] == "SAME_UPPER" else totals - totals // 2
        pads = [*before, *(totals - before)]
    y = padded(y, [(-int(pads[i]), -int(pads[rank + i])) for i in range(rank)])
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


def test_conv_matches_pytorch():
    assert_matches(sampled_jobs("Conv", "float64", 120), torch_conv)


def test_conv_transpose_matches_pytorch():
    assert_matches(sampled_jobs("ConvTranspose", "float64", 120), torch_conv_transpose)


@pytest.mark.parametrize("mode", ["NOTSET", "SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("size", [[9, 12], [8, 9], [4, 7]])
def test_conv_transpose_crops_to_output_shape(mode, size):
    attrs = {"strides": [2, 2], "output_shape": size, "auto_pad": mode, "output_padding": [1, 0], "group": 2}
    job = job_of(op="ConvTranspose", dtype="float64", inputs=[[2, 4, 4, 5], [4, 3, 3, 4], [6]], attrs=attrs)
    assert_matches([job], torch_conv_transpose)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("Conv", [[3, 24, 61, 67], [40, 24, 3, 3], [40]], {"pads": [1, 0, 2, 1], "strides": [1, 2]}),
        ("Conv", [[40, 32, 9, 9], [64, 8, 3, 3]], {"group": 4, "dilations": [2, 1], "strides": [1, 1]}),
        ("Conv", [[1, 6, 20, 21, 22], [8, 6, 3, 2, 3]], {"auto_pad": "SAME_LOWER", "strides": [1, 1, 1]}),
        (
            "ConvTranspose",
            [[2, 32, 47, 53], [32, 8, 4, 3], [16]],
            {"group": 2, "strides": [2, 3], "pads": [1, 0, 1, 2]},
        ),
    ],
)
def test_large_convolutions_are_right_in_every_tile(op, inputs, attrs):
    compute = torch_conv if op == "Conv" else torch_conv_transpose
    assert_every_tile_is_judged(compute, 0.01, op=op, inputs=inputs, attrs=attrs)


def test_conv_integer_matches_pytorch():
    def compute(case, x, w, x_zero=0, w_zero=None):
        w_zero = 0 if w_zero is None else w_zero.reshape(-1, *[1] * (w.ndim - 1))
        return torch_conv(case, x.double() - x_zero, w.double() - w_zero)

    assert_matches(sampled_jobs("ConvInteger", "uint8", 60), compute, 0)


def test_48_bit_sums_are_exact():
    x = {"shape": [1, 600, 3, 4], "data": {"choice": [-32768, -32767, -32768, 32767]}}
    w = {"shape": [2, 600, 2, 2], "data": {"choice": [-128, -127]}}
    job = job_of(op="ConvIntegerBias", dtype="int16", inputs=[x, w, {"shape": [2], "dtype": "int64"}])
    inputs = inputs_of(job)
    (y,) = OPERATORS["ConvIntegerBias"].evaluate(job.case, inputs)
    x, w, bias = (each.astype(object) for each in inputs)
    for m, i, j in itertools.product(range(2), range(2), range(3)):
        products = (x[0, :, i : i + 2, j : j + 2] * w[m]).sum()
        assert products > 2**31
        assert int(y[0, m, i, j]) == products + bias[m]


def test_large_integer_convolution_is_exact():
    inputs = [[2, 33, 9, 20, 21], [17, 33, 3, 3, 3], {"shape": [17], "dtype": "int64"}]
    job = job_of(op="ConvIntegerBias", dtype="int16", inputs=inputs, attrs={"pads": [1, 0, 1, 0, 2, 1]})
    x, w, bias = arrays = inputs_of(job)
    wanted = torch_conv(job.case, *(each.long() for each in tensors([x, w, bias])))
    np.testing.assert_array_equal(OPERATORS["ConvIntegerBias"].evaluate(job.case, arrays)[0], wanted.numpy())


def test_padding_holds_the_zero_point():
    x, w = np.full((1, 1, 2), 9, np.uint8), np.ones((1, 1, 3), np.uint8)
    (y,) = evaluate("ConvInteger", [x, w, np.uint8(7)], attrs={"pads": [1, 1]})
    assert y.tolist() == [[[4, 4]]]


def test_same_padding_counts_the_dilation():
    x, w = np.float32([[[1, 2, 3, 4, 5]]]), np.float32([[[1, 10]]])
    for mode, wanted in [("SAME_UPPER", [30, 41, 52, 3, 4]), ("SAME_LOWER", [20, 30, 41, 52, 3])]:
        assert evaluate("Conv", [x, w], attrs={"auto_pad": mode, "dilations": [3]})[0].ravel().tolist() == wanted


def test_a_stride_beyond_the_window_pads_nothing():
    x, w = np.float32([[[1, 2, 3, 4, 5, 6]]]), np.float32([[[1]]])
    attrs = {"auto_pad": "SAME_UPPER", "strides": [3]}
    assert evaluate("Conv", [x, w], attrs=attrs)[0].ravel().tolist() == [1, 4]
    assert evaluate("ConvTranspose", [x[..., :2], w], attrs=attrs)[0].ravel().tolist() == [1, 0, 0, 2, 0, 0]


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "words"),
    [
        ("Conv", [[1, 4, 5], [2, 3, 3]], {}, "has 4 channels"),
        ("Conv", [[1, 3, 2], [2, 3, 3]], {}, "does not fit"),
        ("ConvTranspose", [[1, 3, 5], [3, 2, 3]], {"output_padding": [1]}, "less than the stride"),
        ("ConvInteger", [[1, 3, 5], [2, 3, 3], [3]], {}, "x_zero_point must have shape"),
        ("ConvInteger", [{"shape": [1, 3, 5], "dtype": "uint64"}, [2, 3, 3]], {}, "32 bits at most"),
    ],
)
def test_bad_cases_are_refused(op, inputs, attrs, words):
    assert words in refusal(op=op, inputs=inputs, attrs=attrs)
