"""Mistakes that the diagnosis names because making them again reproduces the output."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import opvet

RANDOM = torch.Generator().manual_seed(0)


def normal(*shape):
    return torch.randn(shape, generator=RANDOM)


def integers(dtype, *shape):
    return torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1, shape, generator=RANDOM, dtype=dtype)


def diagnosis(op, inputs, y, **attrs):
    """What follows the worst element."""
    with pytest.raises(AssertionError) as raised:
        opvet.assert_correct(op, inputs, y, attrs)
    return str(raised.value).splitlines()[0].partition("Worst at")[2].partition(". ")[2]


def in_pairs(a, b):
    """`a @ b` as pmaddubsw gives it."""
    terms = a.long()[..., :, None, :] * b.long().mT[..., None, :, :]
    return F.pad(terms, (0, terms.shape[-1] % 2)).unflatten(-1, (-1, 2)).sum(-1).clamp(-32768, 32767).sum(-1)


U8, S8 = integers(torch.uint8, 2, 9, 67), integers(torch.int8, 67, 12)
ZERO = torch.tensor(100, dtype=torch.uint8)


def test_pairs_that_saturate_before_the_zero_point_is_applied():
    y = in_pairs(U8, S8) - 100 * S8.long().sum(0)
    assert "pmaddubsw" in diagnosis("MatMulInteger", [U8, S8, ZERO], y.int())


def test_pairs_that_saturate_once_a_signed_operand_is_made_unsigned():
    a = integers(torch.int8, 9, 67)
    assert "pmaddubsw" in diagnosis(
        "MatMulInteger", [a, S8], (in_pairs(a.long() + 128, S8) - 128 * S8.long().sum(0)).int()
    )


@pytest.mark.parametrize("by_tap", [False, True])
def test_pairs_that_saturate_in_a_requantised_convolution(by_tap):
    x, w = integers(torch.uint8, 1, 3, 7, 8), integers(torch.int8, 5, 3, 3, 3)
    columns, weights = F.unfold(F.pad(x.float(), [1] * 4, value=100), 3, stride=2)[0].T, w.flatten(1)
    if by_tap:
        columns, weights = (each.unflatten(1, (3, 9)).mT.flatten(1) for each in (columns, weights))
    sums = (in_pairs(columns, weights.T) - 100 * weights.long().sum(1)).T.reshape(1, 5, 4, 4)
    geometry, scale = {"pads": [1] * 4, "strides": [2, 2]}, torch.tensor(1 / 32)
    assert "pmaddubsw" in diagnosis("ConvInteger", [x, w, ZERO], sums.int(), **geometry)
    inputs = [x, scale, ZERO, w, scale, torch.tensor(0, dtype=torch.int8), torch.tensor(0.5), ZERO]
    y = ((sums / 512).round() + 100).clamp(0, 255).to(torch.uint8)
    assert "pmaddubsw" in diagnosis("QLinearConv", inputs, y, **geometry)


def test_saturating_pairs_are_not_blamed_for_a_further_error():
    assert diagnosis("MatMulInteger", [U8, S8], (in_pairs(U8, S8) + 1).int()) == ""


def test_signedness():
    y = U8.int() @ S8.view(torch.uint8).int()
    assert diagnosis("MatMulInteger", [U8, S8], y) == "The output is as if B were read as uint8."


X, W = normal(2, 4, 13, 15), normal(6, 4, 3, 3)
STRIDED = {"strides": [2, 2]}


@pytest.mark.parametrize(
    ("y", "attrs", "words"),
    [
        (F.conv2d(X.roll(-1, 3), W, stride=2), STRIDED, "one element late along axis 3"),
        (F.conv2d(F.pad(X, (1, 0, 1, 0)), W, stride=2), {**STRIDED, "pads": [0, 0, 1, 1]}, "early along every"),
        (F.conv2d(F.pad(X, (0, 2, 0, 2)), W, stride=2), {**STRIDED, "pads": [1] * 4}, "not in the leading pads"),
        (F.conv2d(X, W)[..., :6, :7], STRIDED, "strides were ignored"),
        (F.conv2d(X, W)[..., :9, :11], {"dilations": [2, 2]}, "dilations were ignored"),
        (F.conv2d(X.reshape(2, 13, 15, 4).permute(0, 3, 1, 2), W), {}, "X were read as channels last"),
        (F.conv2d(X, W.mT), {}, "W were transposed"),
        (F.conv2d(X, W).relu(), {}, "as after a ReLU"),
    ],
)
def test_convolution(y, attrs, words):
    assert words in diagnosis("Conv", [X, W], y, **attrs)


def test_a_strided_pool_that_starts_late():
    y = F.max_pool2d(X.roll(-1, 2), 3, 2, 1)
    assert "late along axis 2" in diagnosis("MaxPool", [X], y, kernel_shape=[3, 3], pads=[1] * 4, **STRIDED)


def layer_norm(x, deviation, centred=True):
    rows = x.float() - centred * x.float().mean(-1, keepdim=True)
    return (rows / deviation(rows.square().mean(-1, keepdim=True))).to(x.dtype)


ROWS = normal(24, 100)
SHIFTED_ROWS, HUGE_ROWS = ROWS + 3000, (300 * ROWS).half()


@pytest.mark.parametrize(
    ("x", "y", "words"),
    [
        (ROWS[:, :2], layer_norm(ROWS[:, :2], lambda v: (v * 2 + 1e-5).sqrt()), "n − 1"),
        (ROWS.bfloat16(), layer_norm(ROWS.bfloat16(), lambda v: (v * 100 / 99 + 1e-5).sqrt()), "n − 1"),
        (ROWS / 300, layer_norm(ROWS / 300, lambda v: v.sqrt() + 1e-5), "after the square root"),
        (ROWS / 30, layer_norm(ROWS / 30, lambda v: (v + 1e-6).sqrt()), "epsilon were 1e-06"),
        (ROWS, layer_norm(ROWS, lambda v: (v + 1e-5).sqrt(), centred=False), "mean were not subtracted"),
        (ROWS[:, :3], layer_norm(ROWS[:, :3], lambda v: v**0.45), "scaled as a whole"),
        (
            SHIFTED_ROWS,
            layer_norm(
                SHIFTED_ROWS,
                lambda _: (SHIFTED_ROWS.square().mean(-1) - SHIFTED_ROWS.mean(-1) ** 2 + 1e-5).sqrt()[:, None],
            ),
            "E[x²] − E[x]²",
        ),
    ],
)
def test_layer_normalization(x, y, words):
    scale = torch.ones(x.shape[-1], dtype=x.dtype)
    assert words in diagnosis("LayerNormalization", [x, scale, scale / 4], y + 0.25)


def test_sibling_normalisations():
    scale, bias = normal(4), normal(4)
    y = (X - X.mean((2, 3), True)) / (X.var((2, 3), keepdim=True) + 1e-5).sqrt()
    assert "n − 1" in diagnosis(
        "InstanceNormalization", [X, scale, bias], y * scale[:, None, None] + bias[:, None, None]
    )
    y = F.group_norm(X, 2, scale, bias, 1e-3)
    assert "epsilon were 0.001" in diagnosis("GroupNormalization", [X, scale, bias], y, num_groups=2)
    y = HUGE_ROWS * HUGE_ROWS.square().mean(-1, keepdim=True).rsqrt()
    assert "overflowed float16" in diagnosis("RMSNormalization", [HUGE_ROWS, torch.ones(100).half()], y)


@pytest.mark.parametrize("length", [2, 3, 5, 100])
def test_noise_in_a_normalisation_is_no_row_statistic(length):
    x = ROWS[:, :length]
    y = F.layer_norm(x, [length]) + 0.01 * normal(24, length)
    assert diagnosis("LayerNormalization", [x, torch.ones(length)], y) == ""


Q, K, V = (normal(1, 4, 40, 16) for _ in range(3))
attend = F.scaled_dot_product_attention


@pytest.mark.parametrize(
    ("inputs", "y", "attrs", "words"),
    [
        ([Q, K, V], attend(Q, K, V, scale=1.0), {}, "scale were 1."),
        ([Q, K, V], attend(Q, K, V, torch.ones(40, 40).tril(1).bool()), {"is_causal": 1}, "one key too many"),
        (
            [Q[:, :, :8], K, V],
            attend(Q[:, :, :8], K, V, torch.ones(8, 40).tril(32).bool()),
            {"is_causal": 1},
            "the last key",
        ),
        ([Q, K, V], attend(Q, K[:, :, :32], V[:, :, :32]), {}, "last 8 of its 40 keys"),
        ([Q, K, V], attend(Q, *(F.pad(x, (0, 0, 0, 24)) for x in (K, V))), {}, "padded with zeros to 64"),
        ([Q, K[:, :2], V[:, :2]], attend(Q, *(x[:, :2].repeat(1, 2, 1, 1) for x in (K, V))), {}, "h % 2, not h // 2"),
    ],
)
def test_attention(inputs, y, attrs, words):
    assert words in diagnosis("Attention", inputs, y, **attrs)


def test_rows_and_elements():
    assert "axis were 0" in diagnosis("Softmax", [ROWS], ROWS.softmax(0))
    assert "A and B were swapped" in diagnosis("Div", [Q, K], K / Q)
    assert "saturate at 6." in diagnosis("Relu", [5 * ROWS], F.relu6(5 * ROWS))


@pytest.mark.parametrize(
    ("to_integers", "words"),
    [
        (lambda q: (q + q.sign() / 2).trunc() + 1, "ties are wrong: they go away from zero"),
        (lambda q: (q + 0.5).floor() + 1, "ties are wrong: they go up"),
        (lambda q: (q + 1).round(), "ties are wrong: they do not go to even"),
        (lambda q: q.trunc() + 1, "Every error is 1"),
    ],
)
def test_ties(to_integers, words):
    x = (40 * ROWS).round() / 8
    inputs = [x, torch.tensor(0.5), torch.tensor(1, dtype=torch.int8)]
    assert words in diagnosis("QuantizeLinear", inputs, to_integers(2 * x).to(torch.int8))


A, B, C = normal(40, 64), normal(64, 48), normal(48)


def test_operands_in_fewer_bits():
    a, b, c = (x.double() / 3 for x in (A, B, C))
    assert "computed in float32" in diagnosis("Gemm", [a, b, c], a.float().double() @ b.float().double() + c)
    a, b = A.bfloat16(), B.bfloat16()
    y = (a.float() @ b.to(torch.float8_e4m3fn).float()).bfloat16()
    assert diagnosis("MatMul", [a, b], y) == "The output is as if B were rounded to float8_e4m3fn."


def test_an_operand_in_the_wrong_order():
    assert "B were read column by column" in diagnosis("MatMul", [A, B], A @ B.reshape(48, 64).T)


def test_one_bad_tile_is_not_put_down_to_the_accumulator():
    y = A.half().float() @ B.half().float()
    y[16:32, 16:32] += 0.05 * normal(16, 16)
    assert diagnosis("MatMul", [A.half(), B.half()], y.half()) == ""


def test_a_row_that_wraps_because_its_values_are_large_is_no_place():
    a, b = np.ones((8, 2), np.uint8), np.arange(160, 240, dtype=np.uint8).reshape(2, 40)
    a[5] = 255
    y = (a.astype(np.int32) @ b).astype(np.int16).astype(np.int32)
    assert diagnosis("MatMulInteger", [a, b], y).endswith("wrapped in 16 bits.")


@pytest.mark.parametrize("spoilt_share", [1, 0.05])
def test_gross_errors_in_a_short_sum_are_not_put_down_to_the_accumulator(spoilt_share):
    x, w = X.bfloat16(), W.bfloat16()
    y = F.conv2d(x.float(), w.float())
    y += 0.1 * y.std() * normal(*y.shape) * (torch.rand(y.shape, generator=RANDOM) < spoilt_share)
    assert diagnosis("Conv", [x, w], y.bfloat16()) == ""


def test_a_narrow_accumulator_in_a_long_convolution():
    x, w = normal(1, 200, 8, 8).half(), normal(6, 200, 3, 3).half()
    y = torch.zeros(1, 6, 6, 6).half()
    for pair in zip(x.float().split(2, 1), w.float().split(2, 1), strict=True):
        y = (y + F.conv2d(*pair)).half()
    assert "float16 accumulation" in diagnosis("Conv", [x, w], y)


def test_two_stray_errors_make_no_lane():
    y = ROWS[0, :18].relu()
    y[[6, 14]] += torch.tensor([1, 3])
    assert diagnosis("Relu", [ROWS[0, :18]], y) == ""


def test_truncation_is_seen_in_the_elements_that_pass_too():
    a, b = A.bfloat16(), B.bfloat16()
    y = ((a.float() @ b.float()).view(torch.int32) >> 16 << 16).view(torch.float32).bfloat16()
    assert "cut towards zero" in diagnosis("MatMul", [a, b], y)


def test_an_input_that_changes_nothing_is_not_blamed():
    x, scale = torch.arange(11, 131, 12, dtype=torch.uint8), torch.tensor(0.1)
    y = x * scale - 0.1 * (x > 90)
    assert "ignored" not in diagnosis("DequantizeLinear", [x, scale, torch.tensor(0, dtype=torch.uint8)], y)


def test_a_lost_sign_of_zero():
    x = torch.tensor([1.5, 0.0, -2, 0.0])
    assert "sign of zero" in diagnosis("Neg", [x], 0 - x)


@pytest.mark.parametrize(
    ("run", "weight", "words"),
    [
        (range(1024, 1088), 0, "lacks numbers 1024 to 1087 of its 2048 terms"),
        (range(700, 713), 0, "lacks numbers 700 to 712"),
        (range(3, 2048, 4), 0, "lacks one in 4"),
        (range(64, 96), 2, "counts twice numbers 64 to 95"),
    ],
)
def test_a_run_of_terms_anywhere(run, weight, words):
    a, b = normal(16, 2048).half(), normal(2048, 32).half()
    y = (a.float() * torch.ones(2048).index_fill(0, torch.tensor(run), weight)) @ b.float()
    assert words in diagnosis("MatMul", [a, b], y.half())


def test_a_skipped_tile_of_keys():
    mask = torch.ones(40, 40).index_fill(1, torch.arange(16, 32), 0).bool()
    assert "numbers 16 to 31 of its 40 keys" in diagnosis("Attention", [Q, K, V], attend(Q, K, V, mask))


def test_an_attribute_of_any_value():
    assert "scale were 0.26, not 0.25" in diagnosis("Attention", [Q, K, V], attend(Q, K, V, scale=0.26))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_approximation_that_leans_one_way_is_no_gain(dtype):
    x = ROWS.to(dtype).float()
    y = (x * (27 + x * x) / (27 + 9 * x * x)).clamp(-1, 1)
    assert "smooth function of the input" in diagnosis("Tanh", [x.to(dtype)], y.to(dtype))
    assert "constant gain of 1.02" in diagnosis("Tanh", [x.to(dtype)], (1.02 * x.tanh()).to(dtype))


def test_a_coarse_exponential():
    def softmax(x):
        powers = (x - x.amax(-1, keepdim=True)) * 1.4426950409
        weights = 2 ** powers.floor() * (1 + powers - powers.floor())
        return weights / weights.sum(-1, keepdim=True)

    assert "exponential is too coarse" in diagnosis("Softmax", [ROWS], softmax(ROWS))
    assert "exponential is too coarse" in diagnosis("Attention", [Q, K, V], softmax(Q @ K.mT / 4) @ V)


def test_nor_is_one_blamed_for_given_values_that_are_wrong(tmp_path):
    suite = tmp_path / "given.yaml"
    suite.write_text(
        """
tests:
  - op: DequantizeLinear
    inputs: [{values: [11, 23, 35, 47, 59], dtype: uint8}, {values: 0.1}, {values: 0, dtype: uint8}]
    expect: [{values: [1.1, 2.3, 3.5, 4.6, 5.8]}]
"""
    )
    [result] = opvet.run(suite, backends=["onnxruntime"])
    assert (result.status, result.tags) == ("fail", ())


def test_float16_operands_are_told_from_tf32_by_their_small_values():
    b = B / 1000
    assert "computed in float16" in diagnosis("MatMul", [A, b], A.half().float() @ b.half().float())


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (ROWS.sigmoid() + 0.01, "constant offset"),
        (ROWS.sigmoid().to(torch.float8_e4m3fn).float(), "rounded to float8_e4m3fn"),
        (((ROWS * 64).round() / 64).sigmoid(), "table"),
    ],
)
def test_what_else_follows_the_input(y, words):
    assert words in diagnosis("Sigmoid", [ROWS], y)
