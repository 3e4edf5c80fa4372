"""The sampled allowance of formulas and graphs: what it lets through, and what it catches."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.special import erf, softmax

import opvet
from judging import in_torch
from opvet.core.tolerance import AUTO
from opvet.judge import passes as passes_module
from opvet.judge import verdict
from opvet.judge.expectation import Expectation
from opvet.numerics.formats import DTYPES, convert, round_to
from opvet.operators.lookup import operator_of
from opvet.tools.catalogue.kernel import towards_zero
from support import OPERATORS, job_of

HALVES = ["float16", "bfloat16"]
FLOATS = ["float32", *HALVES]


def normal(dtype, *shapes, deviation=1.0, seed=0):
    random = np.random.default_rng(seed)
    return [convert(random.normal(0, deviation, shape), DTYPES[dtype]) for shape in shapes]


def wide(*arrays):
    return [x.astype(np.float32) for x in arrays]


def outcome(op, inputs, *outputs, precision=None, **attrs):
    try:
        opvet.assert_correct(op, inputs, list(outputs), attrs, precision=precision)
    except opvet.Inconclusive:
        return "inconclusive"
    except AssertionError:
        return "fail"
    return "pass"


def graph_passes(steps, inputs, *outputs, precision=None, **keys):
    job = job_of(steps=steps, inputs={name: {"values": x} for name, x in inputs.items()}, **keys)
    expectation = Expectation(operator_of(job.case, OPERATORS), job.case, job.sources)
    outputs = [convert(y, tensor.dtype) for y, tensor in zip(outputs, job.case.outputs, strict=True)]
    declared = opvet.core.declarations.parse_precision(precision)
    return verdict.judge(expectation, outputs, [AUTO] * len(outputs), declared, explains=False).passed


@pytest.mark.parametrize("depth", [64, 128])
@pytest.mark.parametrize("deviation", [1, 2, 4, 8])
def test_half_a_percent_shows_in_bfloat16_attention(deviation, depth):
    q, k, v = normal("bfloat16", *[(1, 2, 128, depth)] * 3)
    q = q * q.dtype.type(deviation)
    y = in_torch(F.scaled_dot_product_attention)(q, k, v)
    outcomes = [outcome("Attention", [q, k, v], convert(y * gain, q.dtype)) for gain in (1, 1.005, 0.995)]
    assert outcomes == ["pass", "fail", "fail"]


ACTIVATIONS = {
    "Sigmoid": torch.sigmoid,
    "Tanh": torch.tanh,
    "Gelu": F.gelu,
    "Swish": F.silu,
    "Mish": F.mish,
    "Elu": F.elu,
    "Softplus": F.softplus,
    "Softsign": F.softsign,
    "HardSwish": F.hardswish,
    "Exp": torch.exp,
}


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("op", ACTIVATIONS)
def test_a_16_bit_activation_shows_a_gain_a_table_and_a_truncating_store(op, dtype):
    (x,) = normal(dtype, (16, 256), deviation=2)
    kernel = in_torch(ACTIVATIONS[op])
    y, knots = kernel(*wide(x)), np.linspace(-8, 8, 32, dtype=np.float32)
    assert outcome(op, [x], convert(y, x.dtype)) == "pass"
    for faulty in (y * 1.005, y * 0.995, np.interp(*wide(x), knots, kernel(knots))):
        assert outcome(op, [x], convert(faulty, x.dtype)) == "fail"
    assert outcome(op, [x], towards_zero(y, x.dtype)) == "fail"


def product(a, b):
    """In sequence, so that its error does not depend on the machine's BLAS."""
    return np.cumsum(a[:, None] * b.T, -1)[..., -1]


def layers(count, dtype, gain=1):
    x, *weights = normal(dtype, (32, 128), *[(128, 128)] * count)
    weights = [w * w.dtype.type(0.125) for w in weights]
    steps, exact, y = [], x.astype(np.float64), x.astype(np.float32)
    for i, w in enumerate(weights):
        steps += [{"op": "MatMul", "inputs": ["_" if i else "X", f"W{i}"]}, "Relu"]
        exact, y = (
            np.maximum(exact @ w.astype(np.float64), 0),
            np.maximum(round_to(product(y, w.astype(np.float32)), w.dtype), 0),
        )
    inputs = {"X": x, **{f"W{i}": w for i, w in enumerate(weights)}}
    return graph_passes(steps, inputs, exact + (y - exact) * gain)


@pytest.mark.parametrize("count", [1, 4, 12])
@pytest.mark.parametrize(("dtype", "too_much"), [("bfloat16", 2.5), ("float32", 5.5)])
def test_the_allowance_keeps_to_a_sound_kernels_error_however_many_layers(count, dtype, too_much):
    assert layers(count, dtype)
    assert not layers(count, dtype, gain=too_much)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kink", ["Relu", "LeakyRelu"])
def test_a_kernel_may_cross_a_kink_that_no_rerun_does(kink, dtype):
    a, b, c = normal(dtype, (300, 64), (64, 200), (200,))
    c = c * c.dtype.type(8)
    y = round_to(round_to(np.matmul(*wide(a, b)), a.dtype) + c.astype(np.float32), a.dtype)
    steps = [{"op": "MatMul", "inputs": ["A", "B"]}, {"op": "Add", "inputs": ["_", "C"]}, kink]
    y = np.maximum(y, y * np.float32(0.01) * (kink != "Relu"))
    assert graph_passes(steps, {"A": a, "B": b, "C": c}, y)
    assert not graph_passes(steps, {"A": a, "B": b, "C": c}, np.where(y == y.min(), 0.5, y))


@pytest.mark.parametrize("dtype", FLOATS)
def test_top_k_after_a_product_may_swap_near_ties_only(dtype):
    a, b = normal(dtype, (64, 32), (32, 500))
    logits = round_to(np.matmul(*wide(a, b)), a.dtype)
    indices = np.argsort(-logits, -1)[:, :8]
    steps = [{"op": "MatMul", "inputs": ["A", "B"]}, {"op": "TopK", "inputs": ["_", "K"], "output": ["Y", "I"]}]
    inputs, values = {"A": a, "B": b, "K": np.array([8])}, np.take_along_axis(logits, indices, -1)
    assert graph_passes(steps, inputs, values, indices, outputs=["Y", "I"])
    indices[5, 7] = np.argsort(-logits[5])[60]
    assert not graph_passes(steps, inputs, values, indices, outputs=["Y", "I"])


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_quantiser_after_a_product_may_flip_near_ties_only(dtype):
    a, b = normal(dtype, (200, 64), (64, 200))
    real = round_to(np.matmul(*wide(a, b)), a.dtype) / 0.5
    steps = [{"op": "MatMul", "inputs": ["A", "B"]}, {"op": "QuantizeLinear", "inputs": ["_", "S", "Z"]}]
    inputs = {"A": a, "B": b, "S": np.array(0.5, a.dtype), "Z": np.array(0, np.int8)}
    assert graph_passes(steps, inputs, np.rint(real).clip(-128, 127))
    assert not graph_passes(steps, inputs, np.trunc(real).clip(-128, 127))


def test_each_output_of_a_split_has_its_own_allowance():
    (x,) = normal("bfloat16", (40, 256))
    steps = [
        {"op": "Split", "inputs": ["X"], "attrs": {"axis": 1, "num_outputs": 2}, "output": ["gate", "up"]},
        {"op": "Sigmoid", "inputs": ["gate"]},
        {"op": "Mul", "inputs": ["_", "up"]},
    ]
    gate, up = np.split(*wide(x), 2, 1)
    y = up / (1 + np.exp(-gate))
    assert graph_passes(steps, {"X": x}, y, up, outputs=["Y", "up"])
    up[3, 3] *= 1.01
    assert not graph_passes(steps, {"X": x}, y, up, outputs=["Y", "up"])


def test_asking_for_the_cache_does_not_loosen_y():
    q, k, v, past_key, past_value = normal("bfloat16", *[(1, 2, 64, 64)] * 5)
    keys, values = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
    y = in_torch(F.scaled_dot_product_attention)(q, keys, values)
    for gain, right in ((1, "pass"), (1.005, "fail")):
        inputs = [q, k, v, None, past_key, past_value]
        assert outcome("Attention", inputs, convert(y * gain, q.dtype), keys, values) == right


def test_a_masked_nan_opens_nothing():
    q, k, v = normal("float32", (1, 1, 3, 4), (1, 1, 8, 4), (1, 1, 8, 4))
    right = in_torch(F.scaled_dot_product_attention)(q, k[:, :, :5], v[:, :, :5])
    k[:, :, 6], v[:, :, 5:] = np.nan, np.nan
    answers = (right, right * np.nan, right + 1)
    # Past the valid length nothing may be read. Under a mask, the formula itself gives NaN.
    valid = [q, k, v, None, None, None, np.array([5])]
    assert [outcome("Attention", valid, y) for y in answers] == ["pass", "fail", "fail"]
    assert [outcome("Attention", [q, k, v, np.arange(8) < 5], y) for y in answers] == ["pass", "pass", "fail"]


def test_an_ignored_row_of_a_loss_opens_nothing():
    x, labels = np.float32([[1, 2], [np.nan, 0]]), np.array([1, -100])
    right = np.float32(np.log1p(np.exp(-1)))
    assert [outcome("SoftmaxCrossEntropyLoss", [x, labels], y, ignore_index=-100) for y in (right, right * 2)] == [
        "pass",
        "fail",
    ]


@pytest.mark.parametrize("length", [50257, 128256])
def test_zeros_fail_a_float16_softmax_over_a_vocabulary(length):
    x = np.random.default_rng(0).random((2, length)).astype(np.float16)
    assert outcome("Softmax", [x], in_torch(lambda x: x.softmax(-1))(x)) == "pass"
    assert outcome("Softmax", [x], np.zeros_like(x)) == "fail"


@pytest.mark.parametrize(
    ("op", "x", "right"),
    [("Abs", -0.0, 0.0), ("Neg", 0.0, -0.0), ("Round", -0.25, -0.0), ("Ceil", -0.5, -0.0), ("Identity", -0.0, -0.0)],
)
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_sign_of_zero_counts(op, x, right, dtype):
    x, right = (np.array([value, 3], DTYPES[dtype]) for value in (x, right))
    right[1] *= -1 if op == "Neg" else 1
    assert outcome(op, [x], right) == "pass"
    right[0] *= -1
    assert outcome(op, [x], right) == "fail"


@pytest.mark.parametrize(("size", "channels"), [(32, 1), (96, 24)])
def test_one_huge_pixel_loosens_its_neighbourhood_only(size, channels):
    x, w = normal("float32", (1, channels, size, size), (channels, channels, 3, 3))
    x[0, 0, 0, 0] = 1e7
    y = in_torch(F.conv2d)(x, w)
    assert outcome("Conv", [x, w], y) == "pass"
    y[0, 0, -1, -1] += 0.01
    assert outcome("Conv", [x, w], y) == "fail"


def test_erf_may_have_absolute_accuracy_only():
    (x,) = normal("float32", (4096,), deviation=0.1)
    right = erf(x.astype(np.float64))
    assert [outcome("Erf", [x], np.float32(right + error * np.sign(x))) for error in (2e-7, 2e-5)] == ["pass", "fail"]


def gated(case, gate, up):
    return np.tanh(gate) * up


def gated_with_blocks(case, gate, up):
    return opvet.function(np.tanh, gate) * opvet.Approx(up)


def head(case, q, k):
    scores = np.einsum("id,jd->ij", q[:, :32], k[:, :32]) + q[:, 32:] @ k[:, 32:].T
    weights = np.exp(np.where(np.tri(len(q), dtype=bool), scores / 8, -np.inf))
    weights /= weights.sum(-1, keepdims=True)
    return opvet.dot(weights, k).reshape(len(q), 2, -1)


def rms_norm(case, x, w):
    return x / np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + 1e-6) * w


def head_in_torch(q, k):
    return F.scaled_dot_product_attention(q[None], k[None], k[None], is_causal=True).reshape(len(q), 2, -1)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("reference", "kernel"),
    [
        (gated, lambda gate, up: torch.tanh(gate) * up),
        (gated_with_blocks, lambda gate, up: torch.tanh(gate) * up),
        (head, head_in_torch),
        (rms_norm, lambda x, w: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * w),
    ],
)
def test_a_users_formula_in_plain_numpy(reference, kernel, dtype):
    inputs, operator = normal(dtype, (96, 64), (96, 64)), opvet.Operator("Mine", reference)
    y = in_torch(kernel)(*inputs)
    assert outcome(operator, inputs, convert(y, inputs[0].dtype)) == "pass"
    gain = 1 + {"float32": 2e-5, "float16": 1e-3, "bfloat16": 5e-3}[dtype]
    assert outcome(operator, inputs, convert(y.astype(np.float64) * gain, inputs[0].dtype)) == "fail"


def cut(x, bits):
    fraction, exponent = np.frexp(x.astype(np.float64))
    return np.ldexp(np.rint(np.ldexp(fraction, bits)), exponent - bits)


@pytest.mark.parametrize(("precision", "bits"), [("3xtf32", 11), ("bf16x3", 8)])
def test_split_products_can_be_declared(precision, bits):
    a, b = normal("float32", (64, 8), (8, 64))
    (high_a, low_a), (high_b, low_b) = ((cut(x, bits), cut(x - cut(x, bits), bits)) for x in (a, b))
    y = np.float32(high_a @ high_b + high_a @ low_b + low_a @ high_b)
    assert outcome("MatMul", [a, b], y, precision=precision) == "pass"
    assert outcome("MatMul", [a, b], np.float32(high_a @ high_b), precision=precision) == "fail"
    assert bits > 8 or outcome("MatMul", [a, b], y) == "fail"


def test_a_narrow_accumulator_of_float8_products_can_be_declared():
    a, b = normal("float8_e4m3fn", (32, 2048), (2048, 32))
    total = np.zeros((32, 32))
    for start in range(0, 2048, 32):
        fraction, exponent = np.frexp(total + np.matmul(*wide(a[:, start : start + 32], b[start : start + 32])))
        total = np.ldexp(np.trunc(np.ldexp(fraction, 14)), exponent - 14)
    assert outcome("MatMul", [a, b], np.float32(total)) == "fail"
    assert outcome("MatMul", [a, b], np.float32(total), precision="fp8-fast-accumulate") == "pass"
    assert outcome("MatMul", [a, b], np.float32(total * 0.9), precision="fp8-fast-accumulate") == "fail"


@pytest.mark.parametrize("points", [(0, 1, -1), (0, 1, -1, 2, -2)])
def test_winograd_tiles_in_16_bits_can_be_declared(points):
    from opvet.judge.diagnosis.winograd import toom_cook

    x, w = normal("float16", (1, 32, 14, 14), (8, 32, 3, 3))
    tile, (out, weigh, take) = len(points) - 1, toom_cook(points)
    patches = np.lib.stride_tricks.sliding_window_view(x[0].astype(float), (tile + 2,) * 2, (1, 2))[:, ::tile, ::tile]
    tiles, weights = (round_to(m @ each.astype(float) @ m.T, x.dtype) for m, each in ((take, patches), (weigh, w)))
    blocks = out @ round_to(np.einsum("cijab,mcab->mijab", tiles, weights), x.dtype) @ out.T
    y = blocks.swapaxes(2, 3).reshape(1, 8, 12, 12).astype(np.float16)
    assert outcome("Conv", [x, w], y) == "fail"
    assert outcome("Conv", [x, w], y, precision="float16-winograd") == "pass"
    assert outcome("Conv", [x, w], y * np.float16(1.05), precision="float16-winograd") == "fail"


def test_a_declared_type_widens_every_step():
    a, b = (np.abs(x) + 1 for x in normal("float16", (256,), (256,)))
    assert [outcome("Div", [a, b], a * (1 / b), precision=each) for each in (None, "float16")] == ["fail", "pass"]
    x, w = normal("bfloat16", (256, 123), (123,))
    y = convert(in_torch(lambda x, w: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * w)(x, w), x.dtype)
    assert [outcome("RMSNormalization", [x, w], y, precision=each) for each in (None, "bfloat16")] == ["fail", "pass"]


def test_float32_intermediates_is_stricter():
    q, k, v = normal("bfloat16", *[(1, 2, 96, 64)] * 3, deviation=2)
    flash = in_torch(F.scaled_dot_product_attention)(q, k, v)
    eager = in_torch(lambda q, k, v: (q @ k.mT / 8).softmax(-1) @ v)(q, k, v)
    for y, right in ((flash, "pass"), (eager, "fail")):
        assert outcome("Attention", [q, k, v], convert(y, q.dtype)) == "pass"
        assert outcome("Attention", [q, k, v], convert(y, q.dtype), precision="float32-intermediates") == right


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        ("Softmax", [(6, 700)]),
        ("LayerNormalization", [(6, 700), (700,)]),
        ("LogSoftmax", [(6, 700)]),
        ("RMSNormalization", [(6, 700), (700,)]),
        ("Gelu", [(4000,)]),
        ("Exp", [(5000,)]),
        ("MatMul", [(70, 40), (40, 70)]),
        ("Attention", [(1, 1, 48, 32)] * 3),
        ("Conv", [(1, 4, 20, 20), (4, 4, 3, 3)]),
    ],
)
def test_a_quick_pass_clears_nothing_that_the_full_one_fails(op, shapes, dtype, monkeypatch):
    inputs = normal(dtype, *shapes)
    job = job_of(op=op, inputs=[{"values": x} for x in inputs])
    expectation = Expectation(OPERATORS[op], job.case, inputs)
    exact = OPERATORS[op].evaluate(job_of(op=op, inputs=[{"values": x} for x in wide(*inputs)]).case, wide(*inputs))[0]
    noise, one = np.random.default_rng(1).normal(size=exact.shape), np.arange(exact.size).reshape(exact.shape) == 77
    sizes = opvet.numerics.formats.float_format(inputs[0].dtype).unit * 2.0 ** np.array([-16, -8, *range(-3, 9)])
    outputs = [convert(exact + size * each, inputs[0].dtype) for each in (exact, noise, 8 * one) for size in sizes]

    def passes(y):
        return verdict.judge(expectation, [y], [AUTO], explains=False).passed

    with monkeypatch.context() as patch:
        patch.setattr(passes_module.Passes, "_quick_settings", lambda *_: [])
        wrong = [y for y in {y.tobytes(): y for y in outputs}.values() if not passes(y)]
    assert wrong
    monkeypatch.setattr(passes_module.Passes, "_thorough", lambda *_: passes_module.Outcome(np.inf, True))
    for least in (np.inf, inputs[0].size):  # with the second, the reference runs in float32 first
        monkeypatch.setattr(passes_module, "_MANY_ELEMENTS", least)
        assert (passes(outputs[0]), any(map(passes, wrong))) == (True, False)


def interpolation(mode):
    return in_torch(lambda x, *_: F.interpolate(x, (41, 17), mode=f"bi{mode}"))


@pytest.mark.parametrize(
    ("op", "kernel", "attrs"),
    [
        ("Sum", in_torch(lambda a, b, c: c + a + b), {}),
        ("Mean", in_torch(lambda a, b, c: (c + a + b) / 3), {}),
        ("Resize", interpolation("linear"), {"mode": "linear"}),
        ("Resize", interpolation("cubic"), {"mode": "cubic"}),
    ],
)
def test_a_bfloat16_blend_shows_a_gain_and_a_truncating_store(op, kernel, attrs):
    arrays = normal("bfloat16", *[(1, 4, 24, 24)] * 3)
    inputs, dtype = [arrays[0], None, None, np.array([1, 4, 41, 17])] if op == "Resize" else arrays, arrays[0].dtype
    y = kernel(*wide(*arrays))
    for sound in (y, kernel(*arrays)):
        assert outcome(op, inputs, convert(sound, dtype), **attrs) == "pass"
    for faulty in (convert(y * 1.005, dtype), towards_zero(y, dtype)):
        assert outcome(op, inputs, faulty, **attrs) == "fail"


PRODUCT = {"op": "MatMul", "inputs": ["A", "B"], "output": "m"}


def test_a_huge_pixel_buys_no_room_for_a_fault_that_touches_every_output():
    x, w, bias = normal("float32", (1, 4, 32, 32), (4, 4, 3, 3), (4,))
    x[0, 0, 0, 0] = 1e8
    y = in_torch(F.conv2d)(x, w, bias)
    for faulty in (in_torch(F.conv2d)(x, w), np.where(np.abs(y) < 50, y * np.float32(1.01), y)):
        assert outcome("Conv", [x, w, bias], faulty) == "fail"


def test_a_sum_of_small_whole_numbers_leaves_no_jump_in_doubt():
    a, b = (np.rint(x) for x in normal("float32", (20, 64), (64, 20)))
    steps, inputs = [PRODUCT, {"op": "Greater", "inputs": ["m", "C"]}], {"A": a, "B": b, "C": np.zeros((), np.float32)}
    assert [graph_passes(steps, inputs, y) for y in (a @ b > 0, a @ b >= 0)] == [True, False]


def test_a_result_equals_its_own_maximum():
    a, b = normal("float32", (32, 64), (64, 48))
    steps = [PRODUCT, {"op": "ReduceMax", "inputs": ["m", "axes"]}, {"op": "Equal", "inputs": ["m", "_"]}]
    inputs, right = {"A": a, "B": b, "axes": np.array([1])}, a @ b == (a @ b).max(1, keepdims=True)
    assert [graph_passes(steps, inputs, y) for y in (right, right & False)] == [True, False]


def test_an_index_between_two_candidates_is_wrong():
    a, b = normal("bfloat16", (64, 64), (64, 2000))
    order = np.argsort(-np.matmul(*wide(a, b)), 1)
    steps = [PRODUCT, {"op": "ArgMax", "attrs": {"axis": 1}}, {"op": "Cast", "attrs": {"to": "int32"}}]
    assert graph_passes(steps, {"A": a, "B": b}, order[:, :1])
    for row in range(0, 64, 16):
        y = order[:, :1].copy()
        y[row] = order[row, :2].sum() // 2
        assert not graph_passes(steps, {"A": a, "B": b}, y)


@pytest.mark.parametrize("dtype", HALVES)
def test_a_quantiser_may_store_its_operand_and_its_quotient(dtype):
    a, b = normal(dtype, (128, 64), (64, 128))
    scale = np.array(0.15, a.dtype)
    levels = np.rint((convert(np.matmul(*wide(a, b)), a.dtype) / scale).astype(np.float32)).clip(-128, 127)
    steps = [PRODUCT, *({"op": op, "inputs": ["_", "S", "Z"]} for op in ("QuantizeLinear", "DequantizeLinear"))]
    inputs = {"A": a, "B": b, "S": scale, "Z": np.array(0, np.int8)}
    assert graph_passes(steps[:2], inputs, levels)
    assert graph_passes(steps, inputs, levels * np.float32(scale))


def test_a_fused_kernel_may_leave_out_a_cast_or_fold_a_scale_into_its_weights():
    a, b, scale = normal("float16", (40, 64), (64, 48), (48,))
    casts = [{"op": "Cast", "attrs": {"to": name}} for name in ("float32", "float16")]
    steps = [PRODUCT, *casts, {"op": "Mul", "inputs": ["_", "S"]}]
    assert graph_passes(steps, {"A": a, "B": b, "S": scale}, np.matmul(*wide(a, b)) * wide(scale)[0])
    folded = np.matmul(*wide(a, b * scale))
    assert graph_passes([PRODUCT, steps[-1]], {"A": a, "B": b, "S": scale}, folded)
    assert not graph_passes([PRODUCT, steps[-1]], {"A": a, "B": b, "S": scale}, folded * 1.001)


@pytest.mark.parametrize("by_kernel", [False, True])
def test_given_values_keep_the_limit_on_bias(by_kernel):
    (x,) = normal("bfloat16", (64, 256))
    job = job_of(op="Softmax", inputs=[{"values": x}])
    (right,) = OPERATORS["Softmax"].evaluate(job.case, [x])
    expectation = Expectation(OPERATORS["Softmax"], job.case, [x], [right], by_kernel)
    outputs = (convert(in_torch(lambda x: x.softmax(-1))(*wide(x)) * gain, x.dtype) for gain in (1, 1.005))
    assert [verdict.judge(expectation, [y], [AUTO], explains=False).passed for y in outputs] == [True, False]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: softmax(3 * x, -1),
        lambda x, w: np.array(x) @ np.array(w).T,
        lambda x, w: x / np.linalg.norm(x, 2, 1, True),
        lambda x, w: np.outer(x[0], w[0]) - np.outer(x[1], w[1]),
        lambda x, w: np.fft.irfft(np.fft.rfft(x) * np.fft.rfft(w)),
    ],
)
def test_code_that_leaves_the_traced_arrays_still_gets_an_allowance(function, dtype):
    inputs, operator = normal(dtype, (16, 64), (16, 64)), opvet.Operator("Mine", lambda case, x, w: function(x, w))
    y = function(*inputs)
    assert [outcome(operator, inputs, convert(y * gain, inputs[0].dtype)) for gain in (1, 1.01)] == ["pass", "fail"]


@pytest.mark.parametrize(("dtype", "count"), [("float16", 1), ("float16", 4), ("float32", 50)])
def test_stated_ulps_hold_for_every_element_at_once(dtype, count):
    (x,) = normal(dtype, (1000,))
    operator = opvet.Operator("Mine", lambda case, x: np.exp(x), opvet.ulps(count))
    bits = np.exp(x.astype(np.float64)).astype(dtype).view(f"i{x.itemsize}")
    assert [outcome(operator, [x], (bits + steps).view(dtype)) for steps in (count, 3 * count + 1)] == ["pass", "fail"]


def test_a_generator_may_yield_the_blocks():
    def by_rows(case, x, w):
        for start in (0, 8):
            yield (slice(start, start + 8),), opvet.dot(x[start : start + 8].astype(float), w.astype(float))

    x, w = normal("float32", (16, 64), (64, 16))
    operator = opvet.Operator("Mine", by_rows, opvet.rounded, shapes=lambda case, x, w: (16, 16))
    assert [outcome(operator, [x, w], x @ w * np.float32(gain)) for gain in (1, 1.0001)] == ["pass", "fail"]


def test_the_mean_of_whole_numbers_need_not_be_exact():
    x = np.random.default_rng(0).integers(-8, 9, (256, 768)).astype(np.int8)
    steps = [
        {"op": "Cast", "inputs": ["A"], "attrs": {"to": "float32"}},
        {"op": "LayerNormalization", "inputs": ["_", "S"]},
    ]
    y = in_torch(lambda x: F.layer_norm(x, [768]))(x.astype(np.float32))
    assert graph_passes(steps, {"A": x, "S": np.ones(768, np.float32)}, y)


def test_the_sums_of_two_rows_may_drift_opposite_ways():
    rng = np.random.default_rng(0)
    for _ in range(12):
        x = (rng.normal(size=(2, 4454)) * (rng.random((2, 4454)) < 0.1)).astype(np.float32)
        weights = np.exp(x - x.max(-1, keepdims=True))
        assert outcome("Softmax", [x], weights / weights.cumsum(-1)[:, -1:]) == "pass"


def test_untraced_code_may_store_subnormal_steps():
    (x,), operator = normal("float16", (16, 1024)), opvet.Operator("Mine", lambda case, x: softmax(3 * x, -1))
    assert outcome(operator, [x], softmax(3 * x, -1)) == "pass"


@pytest.mark.parametrize("x", [-3.5625, -1.78125, -0.63671875])
def test_a_lone_element_may_round_in_steps_that_the_formula_has_exact_by_chance(x):
    x = np.array([x], DTYPES["bfloat16"])
    weight = np.exp(x)
    assert outcome("Sigmoid", [x], weight / (weight + np.ones_like(x))) == "pass"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("factors", [(-0.43, 0.13, 0.01), (0.17, -0.05, 2.3), (14.2, 14.2, -7.7)])
def test_a_kernel_may_round_any_of_its_constants(dtype, factors):
    x = np.random.default_rng(0).uniform(-1, 1, (16, 500)).astype(dtype)

    def formula(x, a=factors[0], b=factors[1], c=factors[2], step=lambda y: y):
        return step(step(step(x * a) + b) * x) + c

    def rounded(y):
        return np.float32(y).astype(dtype).astype(np.float32)

    for *ways, step in itertools.product((np.float32, rounded), repeat=4):
        constants = (way(factor) for way, factor in zip(ways, factors, strict=True))
        opvet.assert_correct(formula, x, formula(x.astype(np.float32), *constants, step).astype(dtype))
    with pytest.raises(AssertionError):
        opvet.assert_correct(formula, x, (formula(x.astype(np.float32)) * 1.02).astype(dtype))


@pytest.mark.parametrize("op", ["RMSNormalization", "LayerNormalization"])
def test_a_float64_norm_may_cast_its_input_to_the_stash_type(op):
    random = np.random.default_rng(0)
    x, scale = random.uniform(2e4, 6e4, (64, 512)) * random.choice([-1, 1], (64, 512)), random.normal(size=512)
    short = x.astype(np.float32)
    short -= short.mean(-1, keepdims=True) * (op == "LayerNormalization")
    y = short * (1 / np.sqrt(np.square(short).mean(-1, keepdims=True) + np.float32(1e-5))) * scale
    assert outcome(op, [x, scale], y) == "pass"
    assert outcome(op, [x, scale], y, stash_type=11) == outcome(op, [x, scale], y * (1 + 1e-5)) == "fail"


def test_attention_may_cast_its_scores_to_the_softmax_precision():
    """The scores are large and near each other, so the cast loses more than any later step."""
    q, k, v = normal("float32", (1, 2, 32, 8), *[(1, 2, 33, 8)] * 2)
    q[..., 0] = k[..., 0] = 12
    scores = (q @ k.swapaxes(2, 3) * np.float32(8**-0.5)).astype(np.float16)
    y = softmax(scores.astype(np.float32), -1) @ v
    assert outcome("Attention", [q, k, v], y, softmax_precision=10) == "pass"
    assert outcome("Attention", [q, k, v], y) == "fail"


@pytest.mark.parametrize(("reduction", "right"), [("max", "pass"), ("none", "fail")])
@pytest.mark.parametrize(("x", "update", "y"), [(-1, 1e-40, 0), (0.0, -0.0, 0.0), (-0.0, 0.0, -0.0)])
def test_a_scatter_that_compares_may_flush_and_take_either_zero(reduction, right, x, update, y):
    x, update, y = (np.array([each, 2], np.float32) for each in (x, update, y))
    assert outcome("ScatterElements", [x, np.array([0]), update[:1]], y, reduction=reduction) == right
    assert outcome("ScatterND", [x, np.array([[0]]), update[:1]], y, reduction=reduction) == right
