import numpy as np
import pytest

import opvet

RANDOM = np.random.default_rng(0)
A, B = (RANDOM.uniform(-1, 1, shape).astype(np.float32) for shape in ((70, 67), (67, 70)))


def message(y, op="MatMul", inputs=(A, B), **attrs):
    with pytest.raises(AssertionError) as raised:
        opvet.assert_correct(op, list(inputs), y.astype(inputs[0].dtype), attrs)
    return str(raised.value)


def spoilt(where, value):
    y = A @ B
    y[where] = value(y[where]) if callable(value) else value
    return y


@pytest.mark.parametrize(
    ("y", "sentences"),
    [
        (spoilt(np.s_[:, 64:], 0), ["all zero", "last 6 columns of 70", "tiles of 8 to 64"]),
        (spoilt(np.s_[68:], np.nan), ["NaN", "last 2 rows of 70", "tiles of 4"]),
        (spoilt(np.s_[:, 5::8], np.inf), ["overflow", "lane 5 of 8"]),
        (spoilt(np.s_[13], 7), ["all 7", "Only row 13"]),
        (spoilt(np.s_[3, 4], 9), ["Worst at [3, 4]: got 9,", "Only that one element"]),
        (spoilt(np.s_[:], lambda y: y * 1.0003), ["gain of 1 + 0.0003"]),
        (spoilt(np.s_[:], lambda y: y + 0.25), ["offset of +0.25"]),
        (spoilt(np.s_[:], lambda y: y.T.copy()), ["transposed"]),
        (spoilt(np.s_[:], lambda y: np.roll(y, -2, 0)), ["shifted by -2 along axis 0"]),
        (spoilt(np.s_[:], lambda y: np.clip(y, -6, 6)), ["saturate at ±6"]),
        (A[:, :64] @ B[:64], ["lacks the last 3 of its 67 terms"]),
    ],
)
def test_it_names_what_it_sees(y, sentences):
    text = message(y)
    assert [sentence for sentence in sentences if sentence not in text] == [], text


def test_it_says_nothing_of_an_error_with_no_pattern():
    assert message(RANDOM.normal(size=(70, 70))).splitlines()[0].endswith(tuple(f"{digit}." for digit in range(10)))


def test_the_map_shows_where():
    assert message(spoilt(np.s_[:35, 35:], 0)).splitlines()[2:] == ["." * 16 + "#" * 16] * 4 + ["." * 32] * 4


def test_an_output_too_large_to_keep_whole_is_explained_too():
    x = RANDOM.uniform(1, 2, (2100, 2051)).astype(np.float32)
    y = x.copy()
    y[:, 2048:] = 0
    text = message(y, "Relu", [x])
    assert "6,300 of 4,307,100" in text
    assert "all zero" in text
    assert "last 3 columns" in text


def test_negative_floats_that_are_ordered_by_their_bits():
    x = np.random.default_rng(0).normal(-9, 2, (8, 100)).astype(np.float32)
    indices = np.argsort(-x.view(np.int32))[:, :4]
    with pytest.raises(AssertionError, match="ordered by their bits"):
        opvet.assert_correct("TopK", [x, np.array([4])], [np.take_along_axis(x, indices, 1), indices])


@pytest.mark.parametrize("zero_point", [np.int8(3), np.arange(-30, 37, dtype=np.int8)], ids=["one", "by-channel"])
def test_a_truncated_quotient_among_saturated_values(zero_point):
    scale = np.full(zero_point.shape, 1 / 256, np.float32)
    y = (np.trunc(A / scale) + zero_point).clip(-128, 127).astype(np.int8)
    with pytest.raises(AssertionError, match="the rounding differs"):
        opvet.assert_correct("QuantizeLinear", [A, scale, np.asarray(zero_point)], y)
