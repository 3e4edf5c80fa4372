"""Resize and GridSample: their values against PyTorch, and what their allowances pass and fail."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from judging import accepts_arrays
from opvet.core.draw import Draw
from opvet.numerics.formats import DTYPES
from support import OPERATORS, evaluate, inputs_of, sampled_jobs

CROP = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": -1}
ALIGNED = {"coordinate_transformation_mode": "align_corners"}
SMOOTH = {"antialias": 1, "exclude_outside": 1}
# PyTorch's arguments, and the attributes that mean the same.
FILTERS = {
    "linear": ({"mode": "bilinear"}, {"mode": "linear"}),
    "linear-aligned": ({"mode": "bilinear", "align_corners": True}, {"mode": "linear", **ALIGNED}),
    "linear-antialias": ({"mode": "bilinear", "antialias": True}, {"mode": "linear", **SMOOTH}),
    "cubic": ({"mode": "bicubic"}, {"mode": "cubic"}),
    "cubic-aligned": ({"mode": "bicubic", "align_corners": True}, {"mode": "cubic", **ALIGNED}),
    "cubic-antialias": ({"mode": "bicubic", "antialias": True}, {"mode": "cubic", "cubic_coeff_a": -0.5, **SMOOTH}),
}


def images(dtype, count=12):
    for seed in range(count):
        draw = Draw(seed, dtype, 24)
        x = np.random.default_rng(seed).uniform(-1, 1, [1, 2, draw.size(1, 33), draw.size(1, 257)]).astype(dtype)
        yield x, [draw.size(2, 33), draw.size(2, 257)]


def sized(x, size):
    return [x, None, None, np.array([*x.shape[: x.ndim - len(size)], *size])]


def ramp(length):
    return np.arange(length, dtype=np.float32)


@pytest.mark.parametrize("name", FILTERS)
def test_resize_agrees_with_torch(name):
    options, attrs = FILTERS[name]
    for x, size in images("float64"):
        (y,) = evaluate("Resize", sized(x, size), attrs=attrs)
        np.testing.assert_allclose(y, functional.interpolate(torch.tensor(x), size, **options), atol=1e-12)


@pytest.mark.parametrize("name", FILTERS)
def test_a_float32_kernel_passes_and_one_that_stores_float16_fails(name):
    options, attrs = FILTERS[name]
    for x, size in images("float32"):
        y = functional.interpolate(torch.tensor(x), size, **options)
        assert accepts_arrays("Resize", sized(x, size), y, **attrs)
        assert not accepts_arrays("Resize", sized(x, size), y.half().float(), **attrs)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_linear_weight_may_be_1_less_the_other_in_16_bits_but_a_coordinate_may_not_round(dtype):
    def as_numpy(tensor):
        return tensor.float().numpy().astype(DTYPES[str(dtype).removeprefix("torch.")])

    x = torch.tensor(np.random.default_rng(0).uniform(-1, 1, [1, 2, 2, 2100])).to(dtype)
    inputs, attrs = sized(as_numpy(x), [2, 3001]), FILTERS["linear-aligned"][1]

    def blended(places, kept=torch.float32):
        left = places.long().clamp(max=2098)
        fraction = (places - left).to(kept)
        return as_numpy(x[..., left].float() * (1 - fraction).float() + x[..., left + 1].float() * fraction.float())

    places = torch.arange(3001) * torch.tensor(2099 / 3000)
    assert accepts_arrays("Resize", inputs, blended(places, dtype), **attrs)
    # Only coordinates under 8 are rounded, which loses three bits of the fraction at most.
    assert not accepts_arrays("Resize", inputs, blended(places.where(places > 8, places.to(dtype).float())), **attrs)


def test_torchs_nearest_passes_although_float32_moves_some_coordinates():
    attrs, moved = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}, 0
    for old, new in [(26, 22), (14, 46), (62, 14), (9, 27), (2, 82), (4, 82)]:
        x = ramp(old).reshape(1, 1, -1)
        y = functional.interpolate(torch.tensor(x), [new]).numpy()
        moved += not np.array_equal(y, evaluate("Resize", sized(x, [new]), attrs=attrs)[0])
        assert accepts_arrays("Resize", sized(x, [new]), y, **attrs)
    assert moved


def test_a_coordinate_that_float32_holds_exactly_has_one_nearest_element():
    attrs = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    assert accepts_arrays("Resize", sized(ramp(2), [6]), np.float32([0, 0, 0, 1, 1, 1]), **attrs)
    assert not accepts_arrays("Resize", sized(ramp(2), [6]), np.float32([0, 0, 0, 0, 1, 1]), **attrs)


@pytest.mark.parametrize(("mode", "right", "wrong"), [("round_prefer_ceil", 15, 14), ("round_prefer_floor", 14, 15)])
def test_an_exact_tie_goes_as_nearest_mode_says(mode, right, wrong):
    inputs = sized(ramp(20), [6])
    (y,) = evaluate("Resize", inputs, attrs={"nearest_mode": mode})
    assert y.tolist() == [1, right - 10, 8, 11, right, 18]
    y[4] = wrong
    assert not accepts_arrays("Resize", inputs, y, nearest_mode=mode)


def test_a_tie_that_the_scales_rounding_decides_may_go_either_way():
    inputs = [ramp(5), None, np.float32([0.6])]
    # Output 1 lies at 2 if the scale is 0.6, and just below as float32 holds it.
    verdicts = [
        accepts_arrays("Resize", inputs, np.float32([0, middle, 3]), nearest_mode="floor") for middle in (1, 2, 3)
    ]
    assert verdicts == [True, True, False]


@pytest.mark.parametrize(
    ("inputs", "attrs", "expected"),
    [
        (
            sized(np.float32([1, 5, 2, 8]), [1]),
            {"mode": "cubic", "coordinate_transformation_mode": "pytorch_half_pixel"},
            [1],
        ),
        (sized(np.float32([0, 6]), [4]), {"mode": "linear", **ALIGNED}, [0, 2, 4, 6]),
        ([ramp(5), np.float32([0.25, 0.75]), None, [5]], {"mode": "linear", **CROP}, [1, 1.5, 2, 2.5, 3]),
        ([ramp(5), np.float32([0.5, 1.5]), None, [3]], {"mode": "linear", **CROP}, [2, 4, -1]),
        ([ramp(5), np.float32([0.5, 1]), None, [1]], {"mode": "linear", **CROP}, [3]),
        ([ramp(5), None, np.float32([0.5])], {"mode": "linear"}, [0.5, 2.5]),
        (
            [ramp(5), None, np.float32([0.5])],
            {"mode": "linear", "coordinate_transformation_mode": "half_pixel_symmetric"},
            [1, 3],
        ),
        (sized(np.array([2**60 + 1, 3]), [4]), {}, [2**60 + 1, 2**60 + 1, 3, 3]),
    ],
)
def test_edge_values(inputs, attrs, expected):
    assert evaluate("Resize", inputs, attrs=attrs)[0].tolist() == expected


@pytest.mark.parametrize(("policy", "shape"), [("not_larger", (2, 8, 9)), ("not_smaller", (2, 9, 11))])
def test_the_aspect_ratio_is_kept_along_negative_axes(policy, shape):
    attrs = {"axes": [-2, -1], "keep_aspect_ratio_policy": policy}
    assert evaluate("Resize", [np.ones((2, 6, 7)), None, None, [9, 9]], attrs=attrs)[0].shape == shape


def test_a_crop_to_the_same_size_is_no_copy():
    assert not accepts_arrays("Resize", [ramp(5), np.float32([0.25, 0.75]), None, np.array([5])], ramp(5), **CROP)


def test_nan_must_reach_the_outputs_that_weigh_it_and_no_distant_ones():
    x = ramp(8)
    x[1] = np.nan
    (y,) = evaluate("Resize", sized(x, [16]), attrs={"mode": "linear"})
    assert np.flatnonzero(np.isnan(y)).tolist() == [1, 2, 3, 4]
    assert not accepts_arrays("Resize", sized(x, [16]), np.nan_to_num(y), mode="linear")
    assert not accepts_arrays("Resize", sized(x, [16]), y * np.nan, mode="linear")


def torch_grid_sample(case, inputs):
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(case.attrs["mode"], "nearest")
    options = mode, case.attrs["padding_mode"], bool(case.attrs["align_corners"])
    return functional.grid_sample(*map(torch.tensor, inputs), *options)


def test_grid_sample_agrees_with_torch():
    for job in sampled_jobs("GridSample", "float64", 40):
        inputs = inputs_of(job)
        (y,) = OPERATORS["GridSample"].evaluate(job.case, inputs)
        np.testing.assert_allclose(y, torch_grid_sample(job.case, inputs), atol=1e-12)


def test_grid_sample_passes_in_float32_and_fails_through_float16():
    for job in sampled_jobs("GridSample", "float32", 20):
        inputs = inputs_of(job)
        y = torch_grid_sample(job.case, inputs)
        assert accepts_arrays("GridSample", inputs, y, **job.case.attrs)
        assert y.numel() < 20 or not accepts_arrays("GridSample", inputs, y.half().float(), **job.case.attrs)


def test_an_infinity_beside_the_edge_may_meet_a_weight_of_zero():
    inputs = sized(np.float32([1, np.inf, 2, 3, 4, 5]), [12])
    (y,) = evaluate("Resize", inputs, attrs={"mode": "linear"})
    assert y[0] == 1
    assert accepts_arrays("Resize", inputs, np.float32([np.nan, *y[1:]]), mode="linear")
    assert not accepts_arrays("Resize", inputs, np.float32([*y[:5], np.nan, *y[6:]]), mode="linear")


def in_two_passes(x, size, between):
    """Cubic, along the rows first."""
    wide = evaluate("Resize", sized(x.astype(np.float64), [len(x), size[1]]), attrs={"mode": "cubic"})[0]
    with np.errstate(all="ignore"):
        return evaluate("Resize", sized(between(wide).astype(np.float64), size), attrs={"mode": "cubic"})[0]


def test_integers_may_saturate_between_the_passes_of_a_cubic():
    x = np.random.default_rng(0).choice(np.uint8([0, 255]), (6, 7))

    def stored(y):
        return np.clip(y, 0, 255).round().astype(np.uint8)

    assert accepts_arrays("Resize", sized(x, [13, 16]), stored(in_two_passes(x, [13, 16], stored)), mode="cubic")
    wrapped = in_two_passes(x, [13, 16], lambda y: y.round() % 256)
    assert not accepts_arrays("Resize", sized(x, [13, 16]), stored(wrapped), mode="cubic")


def test_the_first_pass_of_a_cubic_may_overflow_only_beside_a_huge_value():
    x = np.ones((8, 8), np.float32)
    x[3, 0] = np.finfo(np.float32).max
    y = in_two_passes(x, [16, 16], np.float32).astype(np.float32)
    assert np.isinf(y).any()
    assert accepts_arrays("Resize", sized(x, [16, 16]), y, mode="cubic")
    y[-1, -1] = np.inf
    assert not accepts_arrays("Resize", sized(x, [16, 16]), y, mode="cubic")
