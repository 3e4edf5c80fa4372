"""Data with structure, and data that is quantised."""

import numpy as np
import pytest

from opvet.cases.mistakes import Invalid
from opvet.core.errors import InvalidCase
from opvet.numerics.formats import DTYPES
from support import OPERATORS, inputs_of, job_of


def drawn(shape, dtype="float32", **data):
    return inputs_of(job_of(op="Identity", dtype=dtype, inputs=[shape], data=data))[0]


def test_runs_lie_at_the_start_or_the_end():
    for place, flip in (("start", 1), ("end", -1)):
        masked = np.isinf(drawn([4, 100], special=[-np.inf], special_at=place, special_share=0.8))[:, ::flip]
        assert sorted(masked.sum(1)) == [20, 40, 60, 80]
        assert (np.diff(masked.astype(int)) <= 0).all()


def test_the_future_ends_at_the_last_key():
    seen = drawn([2, 3, 5], "bool", constant=1, special=[0], special_at="future")
    assert (seen == np.tri(3, 5, 2, bool)).all()


def test_whole_rows():
    assert sorted((drawn([8, 5], "int64", special=[0], special_at="rows") == 0).sum(1)) == [0] * 6 + [5] * 2


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_outliers_are_channels_and_stay_finite(dtype):
    x = drawn([6, 130], dtype, uniform=[1, 2], outliers=50000).astype(float)
    assert sorted((x > 2).sum(0)) == [0] * 127 + [6] * 3
    assert np.isfinite(x).all()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_rows_are_sorted(dtype):
    up, down = (np.diff(drawn([3, 50], dtype, order=order).astype(float)) for order in ("ascending", "descending"))
    assert up.min() >= 0 >= down.max()


def test_patches_cover_the_ends_and_the_powers_of_two():
    x = drawn([3 << 23], "int8", constant=1, patches=True)
    edges = np.flatnonzero(np.diff(x)) + 1
    assert (x[0], edges.tolist()) == (1, [1 << 18, (1 << 24) - (1 << 18), (1 << 24) + (1 << 18), x.size - (1 << 18)])


def test_unused_slots_hold_nan():
    cache = {"shape": [2, 3, 6, 4], "data": {"unused_after": "nonpad_kv_seqlen"}}
    inputs = {"Q": [2, 3, 1, 4], "K": cache, "V": cache, "nonpad_kv_seqlen": {"values": [6, 2]}}
    k = inputs_of(job_of(op="Attention", inputs=inputs))[1]
    assert (np.isnan(k) == (np.arange(6)[:, None] >= np.array([6, 2]).reshape(2, 1, 1, 1))).all()


@pytest.mark.parametrize(
    ("dtype", "scale", "error"),
    [
        ("float4_e2m1fn", "float8_e8m0fnu", 1 / 3),
        ("float4_e2m1fn", "float8_e4m3fn", 0.19),
        ("float6_e2m3fn", "float8_e8m0fnu", 1 / 15),
        ("float8_e4m3fn", "float32", 1 / 28),
        ("float8_e5m2fnuz", "float32", 1 / 14),
        ("int4", "float16", 1 / 13.9),
        ("uint4", "float32", 1 / 15),
        ("uint2", "float32", 1 / 3),
    ],
)
def test_quantised_elements_give_back_the_drawn_values(dtype, scale, error):
    """To within half the widest step, as a share of the block's largest value."""
    data = {"normal": [0, 1], "outliers": 30}
    has_zero_point = dtype.startswith("u")
    recipe = {"scale": "x_scale", "zero_point": "x_zero_point" if has_zero_point else None}
    x = {"shape": [8, 80], "dtype": dtype, "data": {**data, "quantized": recipe}}
    inputs = [x, {"shape": [8, 3], "dtype": scale}, [8, 3] if has_zero_point else None]
    job = job_of(op="DequantizeLinear", inputs=inputs, attrs={"block_size": 32, "output_dtype": "float32"})
    arrays = inputs_of(job)
    (back,), real = OPERATORS["DequantizeLinear"].evaluate(job.case, arrays), drawn([8, 80], **data)
    largest = np.maximum.reduceat(np.abs(real), [0, 32, 64], 1).repeat(32, 1)[:, :80]
    assert (arrays[0].dtype, arrays[1].dtype) == (DTYPES[dtype], DTYPES[scale])
    assert (np.abs(back - real) <= error * largest).all()


def test_square_blocks_and_a_scale_of_scales():
    recipe = {"scale": "Inputs_1", "tensor_scale": "Inputs_2", "block": [4, 4]}
    x = {"shape": [8, 6], "dtype": "e2m1", "data": {"normal": [0, 0.01], "quantized": recipe}}
    inputs = [x, {"shape": [4], "dtype": "e4m3fn"}, {"shape": [], "dtype": "float32"}]
    job = job_of(op="Einsum", inputs=inputs, attrs={"equation": "ij,k,->ij"})
    levels, scales, overall = (y.astype(float) for y in inputs_of(job))
    back = levels * np.kron(scales.reshape(2, 2), np.ones((4, 4)))[:, :6] * overall
    real = drawn([8, 6], normal=[0, 0.01])
    assert (scales.max(), np.abs(levels).max()) == (448, 6)
    assert np.abs(back - real).max() <= np.abs(real).max() / 6


def test_a_block_of_zeros_has_a_scale():
    x = {"shape": [2, 32], "dtype": "e4m3fn", "data": {"constant": 0, "quantized": "x_scale"}}
    levels, scales = inputs_of(job_of(op="DequantizeLinear", inputs=[x, [2, 1]], attrs={"block_size": 32}))
    assert (levels.astype(float).any(), (scales > 0).all()) == (False, True)


@pytest.mark.parametrize(
    ("data", "scale", "message"),
    [
        ({"quantized": "xscale"}, [4], "did you mean 'x_scale'"),
        ({"quantized": "x"}, [4], "no other input is named 'x'"),
        ({"quantized": "x_scale"}, [4], "state `block`"),
        ({"quantized": {"scale": "x_scale", "block": [1, 1]}}, [4], "there are 12 blocks"),
        ({"quantized": {"scale": "x_scale", "blocks": [3, 1]}}, [4], "did you mean 'block'"),
        ({"quantized": "x_scale"}, {"values": 1}, "needs only a shape"),
        ({"unused_after": "x_scale"}, [4], "samples, tokens and channels"),
        ({"special_at": "start"}, [4], "needs `special`"),
        ({"patches": True, "order": "ascending"}, [4], "patches cannot go with"),
    ],
)
def test_mistakes(data, scale, message):
    with pytest.raises((InvalidCase, Invalid)) as caught:
        job_of(op="DequantizeLinear", inputs=[{"shape": [3, 4], "data": data}, scale])
    assert message in str(Invalid.of(caught.value).errors[0])
