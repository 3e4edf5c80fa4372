"""`opvet.check` against PyTorch and numpy functions."""

import copy
import re
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import opvet

TYPES = [torch.float32, torch.float16, torch.bfloat16]
GAINS = {torch.float64: 1e-12, torch.float32: 1e-4, torch.float16: 2.5e-3, torch.bfloat16: 2e-2}


def randn(*shape, dtype=torch.float32):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape) + randn.count())).to(dtype)


@pytest.fixture(autouse=True)
def _seeded():
    randn.count = iter(range(1000)).__next__
    torch.manual_seed(0)


def failure(kernel, reference, inputs, **options):
    with pytest.raises(AssertionError) as caught:
        opvet.check(kernel, reference, inputs, **options)
    assert not isinstance(caught.value, opvet.Inconclusive)
    return str(caught.value)


def in_float32(function, gain=1.0):
    """A fused kernel: wide inside, and rounded once."""

    def kernel(*inputs):
        wide = (x if x.dtype == torch.float64 or not x.is_floating_point() else x.float() for x in inputs)
        return (function(*wide) * gain).to(inputs[0].dtype)

    return kernel


def rms_norm(x, w, eps=1e-6):
    return (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype) * w


def attention(q, k, v):
    scores = q @ k.mT * 0.125
    return scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf).softmax(-1) @ v


FUNCTIONS = {
    "rms_norm": (rms_norm, [(33, 96), (96,)]),
    "F.rms_norm": (lambda x, w: F.rms_norm(x, (96,), w), [(33, 96), (96,)]),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (96,), w, b), [(33, 96), (96,), (96,)]),
    "group_norm": (lambda x, w: F.group_norm(x, 2, w), [(4, 6, 9, 9), (6,)]),
    "batch_norm": (lambda x, w: F.batch_norm(x, None, None, w, training=True), [(8, 24, 5, 5), (24,)]),
    "attention": (attention, [(2, 40, 64)] * 3),
    "sdpa": (lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True), [(1, 2, 40, 32)] * 3),
    "mlp": (lambda x, a, b: F.linear(F.gelu(F.linear(x, a)) * F.silu(x @ a.T), b), [(9, 32), (48, 32), (32, 48)]),
    "conv": (
        lambda x, w, b: F.max_pool2d(F.relu(F.conv2d(x, w, b, padding=1)), 2),
        [(2, 4, 12, 12), (8, 4, 3, 3), (8,)],
    ),
    "pool": (lambda x: F.interpolate(F.avg_pool2d(x, 2), scale_factor=1.5, mode="bilinear"), [(2, 4, 12, 12)]),
    "log_softmax": (lambda x: x.log_softmax(-1).cumsum(0), [(30, 70)]),
    "slices": (lambda x: torch.cat([-x[:, 20:], x[:, :20].tanh()], 1) * x.sigmoid(), [(50, 40)]),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.usefixtures("unscreened")
def test_eager_and_fused_kernels_pass_with_their_gradients(name, dtype):
    function, shapes = FUNCTIONS[name]
    inputs = [randn(*shape, dtype=dtype) for shape in shapes]
    # PyTorch's own backward of these two adds up in 16 bits, as the next tests show.
    opvet.check(function, function, inputs, grad=dtype == torch.float32 or name not in ("layer_norm", "conv"))
    assert opvet.check(in_float32(function), function, inputs, grad=True).used <= 1


@pytest.mark.parametrize(("name", "dtype"), list(zip(FUNCTIONS, TYPES * 4, strict=True)), ids=str)
def test_a_gain_fails(name, dtype):
    function, shapes = FUNCTIONS[name]
    inputs = [randn(*shape, dtype=dtype) for shape in shapes]
    assert "output" in failure(in_float32(function, 1 + GAINS[dtype]), function, inputs)


@pytest.mark.parametrize("width", [96, 1000])
def test_a_bias_gradient_that_is_added_up_in_16_bits_fails_even_if_pytorch_does_it(width):
    x, w, b, dy = (randn(*shape, dtype=torch.bfloat16) for shape in ((33, width), (width,), (width,), (33, width)))

    def norm(x, w, b):
        return F.layer_norm(x, w.shape, w, b)

    if not torch.equal(torch.autograd.grad(norm(x, w, b.requires_grad_()), b, dy)[0], sum(dy)):
        pytest.skip("this PyTorch does not add the rows one by one in bfloat16")
    assert "the gradient of b" in failure(norm, norm, (x, w, b), grad=True)
    opvet.check(norm, norm, (x, w, b), grad=True, precision="bfloat16-accumulate")


def test_a_convolution_s_gradient_that_is_added_up_in_16_bits_fails_even_if_pytorch_does_it():
    x, w, dy = (randn(*shape, dtype=torch.bfloat16) for shape in ((2, 4, 12, 12), (8, 4, 3, 3), (2, 8, 10, 10)))
    taps, dx = (w.flatten(1).T.float() @ dy.flatten(2).float()).bfloat16().view(2, 4, 9, 10, 10), torch.zeros_like(x)
    for tap in range(9):
        dx[..., tap // 3 :, tap % 3 :][..., :10, :10] += taps[:, :, tap]
    if not torch.equal(torch.autograd.grad(F.conv2d(x.requires_grad_(), w), x, dy)[0], dx):
        pytest.skip("this PyTorch does not add the taps one by one in bfloat16")
    assert "the gradient of argument 0" in failure(F.conv2d, F.conv2d, (x, w), grad=True)
    opvet.check(F.conv2d, F.conv2d, (x, w), grad=True, precision="bfloat16-accumulate")


@pytest.mark.parametrize("length", [50, 50000])
@pytest.mark.parametrize("reference", [lambda x, y: x.flip(0), torch.add], ids=["copy", "add"])
def test_what_has_one_right_answer_may_not_be_off_by_a_step(reference, length):
    def kernel(x, y):
        z = reference(x, y)
        z[7] = z[7].nextafter(z[7] * 2).nextafter(z[7] * 2)
        return z

    assert "Worst at [7]" in failure(kernel, reference, (randn(length), randn(length)))


def test_float64():
    inputs = [randn(2, 40, 64, dtype=torch.float64) for _ in range(3)]
    opvet.check(lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True), attention, inputs, grad=True)
    failure(in_float32(attention, 1 + 1e-12), attention, inputs)


@pytest.mark.parametrize(("name", "dtype"), [("rms_norm", torch.float32), ("attention", torch.bfloat16)])
def test_a_large_case_is_screened_and_then_judged_in_parts(name, dtype):
    function = FUNCTIONS[name][0]
    shapes = [(2, 300, 1024), (1024,)] if name == "rms_norm" else [(6, 256, 64)] * 3
    inputs = [randn(*shape, dtype=dtype) for shape in shapes]
    opvet.check(in_float32(function), function, inputs, grad=True)
    failure(in_float32(function, 1 + GAINS[dtype] / 4), function, inputs)

    def one_wrong(*inputs):
        y = function(*inputs)
        y[1, 200, 7] += 10 * GAINS[dtype] * (1 + y[1, 200, 7].abs())
        return y

    message = failure(one_wrong, function, inputs)
    assert re.search(r"output\[[01]:2, \d+:\d+\]: 1 of", message)
    assert "Worst at [1, 200, 7]" in message


class Flash(torch.autograd.Function):
    """Stores its output in 16 bits, and starts its backward from that."""

    @staticmethod
    def forward(ctx, q, k, v, gain):
        scores = q.float() @ k.float().mT * 0.125
        lse = scores.logsumexp(-1, keepdim=True)
        o = ((scores - lse).exp().to(q.dtype).float() @ v.float()).to(q.dtype)
        ctx.save_for_backward(q, k, v, o, lse)
        ctx.gain = gain
        ctx.mark_non_differentiable(lse)
        return o, lse

    @staticmethod
    def backward(ctx, do, _):
        dtype, (q, k, v, o, lse), do = do.dtype, (x.float() for x in ctx.saved_tensors), do.float()
        p = (q @ k.mT * 0.125 - lse).exp()
        ds = (p * (do @ v.mT - (o * do).sum(-1, keepdim=True))).to(dtype).float()
        dq, dk, dv = ds @ k * 0.125, ds.mT @ q * 0.125 * ctx.gain, p.to(dtype).float().mT @ do
        return dq.to(dtype), dk.to(dtype), dv.to(dtype), None


def wide_attention(q, k, v):
    scores = q.float() @ k.float().mT * 0.125
    return (scores.softmax(-1) @ v.float()).to(q.dtype), scores.logsumexp(-1, keepdim=True)


@pytest.mark.parametrize(
    ("peak", "offset", "dtype"), [(8, 0, torch.bfloat16), (1, 5, torch.float16), (4, 5, torch.float32)]
)
def test_flash_attentions_backward_passes_on_peaked_and_offset_data(peak, offset, dtype, request):
    q, k, v = (randn(2, 96, 64) for _ in range(3))
    inputs = [x.to(dtype) for x in (q * peak, k, v + offset)]
    opvet.check(lambda *qkv: Flash.apply(*qkv, 1), wide_attention, inputs, grad=True)
    message = failure(lambda *qkv: Flash.apply(*qkv, 1 + 2 * GAINS[dtype]), wide_attention, inputs, grad=True)
    assert "the gradient of k:" in message
    request.getfixturevalue("unscreened")
    opvet.check(lambda *qkv: Flash.apply(*qkv, 1), wide_attention, inputs, grad=True)


@pytest.mark.parametrize("dtype", TYPES)
def test_a_failure_names_the_line_whose_scale_explains_it(dtype):
    inputs = [randn(2, 64, 64, dtype=dtype) for _ in range(3)]
    message = failure(lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True, scale=0.13), attention, inputs)
    assert (
        f"as if the scale at test_check.py:{attention.__code__.co_firstlineno + 1} were 1.04 times as large" in message
    )


def test_a_step_that_only_overflows_explains_nothing():
    """A softmax does not depend on the maximum that it subtracts, so a fit of that runs away."""
    x, softmax = randn(16, 64), lambda x: x.softmax(-1)
    message = failure(lambda x: softmax(x) * 1.01, softmax, x)
    assert "a constant gain of 1.01" in message
    assert "as if" not in message
    assert re.search(r"sub within softmax at \S+ were 1.01 times", failure(lambda x: softmax(x * 1.01), softmax, x))


def test_an_operation_with_no_rule_is_an_error_that_names_its_line():
    def determinant(x):
        return torch.linalg.det(x)

    with pytest.raises(
        opvet.UsageError, match=rf"test_check.py:{determinant.__code__.co_firstlineno + 1}: .*_linalg_det"
    ):
        opvet.check(determinant, determinant, randn(3, 4, 4))


def add_and_norm(x, residual, w):
    residual += x
    return rms_norm(residual, w)


def test_the_reference_decides_what_is_written_in_place():
    inputs = [randn(9, 64), randn(9, 128)[:, :64], randn(64)]
    before = copy.deepcopy(inputs)
    opvet.check(add_and_norm, add_and_norm, inputs)
    assert all(map(torch.equal, inputs, before))
    assert "residual: " in failure(lambda x, r, w: rms_norm(r + x, w), add_and_norm, inputs)
    assert "wrote to x" in failure(lambda x, r, w: (add_and_norm(x, r, w), x.zero_())[0], add_and_norm, inputs)

    def overrun(x, residual, w):
        assert residual.stride() == (128, 1)
        residual.as_strided((1,), (1,), 64).zero_()
        return add_and_norm(x, residual, w)

    assert "the memory around residual" in failure(overrun, add_and_norm, inputs)


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (lambda x: x.double(), "has dtype float64, expected float32"),
        (lambda x: x.clone()[None], "has shape [1, 5], expected [5]"),
        (lambda x: x, "shares memory with x"),
        (lambda x: (x + 0, x + 0), "2 output(s)"),
        (lambda x: 3, "is 3, expected a tensor"),
    ],
)
def test_the_form_of_the_outputs_is_the_references(kernel, words):
    assert words in failure(kernel, lambda x: x.clone(), randn(5))


def test_nested_arguments_and_outputs():
    def reference(pair, *, named):
        return {"sum": pair[0] + named["y"], "more": [pair[1].exp(), None]}

    def kernel(pair, *, named):
        return {"more": [pair[1].exp() * 1.001, None], "sum": pair[0] + named["y"]}

    inputs, named = [(randn(40), randn(40))], {"named": {"y": randn(40)}}
    opvet.check(reference, reference, inputs, kwargs=named, grad=True)
    assert "output['more'][0]" in failure(kernel, reference, inputs, kwargs=named)


def test_a_missing_gradient_fails_unless_the_input_is_left_out():
    x, w = randn(9, 64), randn(64)
    assert "gradient of w is missing" in failure(lambda x, w: rms_norm(x, w.detach()), rms_norm, (x, w), grad=True)
    opvet.check(lambda x, w: rms_norm(x, w.detach()), rms_norm, (x.requires_grad_(), w), grad=True)


def test_modules_with_parameters_buffers_and_dropout():
    reference = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.Dropout(0.3), nn.LSTM(32, 8))
    kernel, x = copy.deepcopy(reference), randn(5, 16)
    opvet.check(kernel, reference, x, grad=True)
    assert not any(module[1].running_mean.any() for module in (kernel, reference))
    kernel[3].weight_hh_l0.register_hook(lambda gradient: gradient * 1.001)
    assert "the gradient of 3.weight_hh_l0" in failure(kernel, reference, x, grad=True)


def test_autocast():
    def reference(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            return F.gelu(x @ w)

    inputs = randn(30, 64), randn(64, 50)
    opvet.check(reference, reference, inputs, grad=True)
    opvet.check(lambda x, w: F.gelu(x @ w).bfloat16(), reference, inputs)
    failure(lambda x, w: (F.gelu(x @ w) * 1.01).bfloat16(), reference, inputs)


def test_a_loop_over_sequence_lengths():
    def reference(x, bounds):
        return torch.cat([x[start:end].softmax(0) for start, end in zip(bounds[:-1], bounds[1:].tolist(), strict=True)])

    inputs = randn(50, 16), torch.tensor([0, 7, 8, 50])
    opvet.check(reference, reference, inputs, grad=True)
    failure(lambda x, bounds: x.softmax(0), reference, inputs)


def experts(x, router, weights, *, flip=False, k=2):
    logits = x @ router
    chosen = logits.shape[1] - 1 - logits.flip(1).topk(k).indices if flip else logits.topk(k).indices
    shares, y = logits.gather(1, chosen).softmax(-1), torch.zeros_like(x)
    for expert, w in enumerate(weights):
        tokens, slots = torch.where(chosen == expert)
        y.index_add_(0, tokens, x[tokens] @ w * shares[tokens, slots, None])
    return y


def test_experts_may_be_routed_either_way_at_a_tie():
    x, router, weights = (randn(*shape, dtype=torch.bfloat16) for shape in ((40, 32), (32, 4), (4, 32, 32)))
    router[:, 3] = router[:, 0]
    inputs = x, router / 8, weights
    assert not torch.equal(experts(*inputs), experts(*inputs, flip=True))
    opvet.check(lambda *inputs: experts(*inputs, flip=True), experts, inputs)
    failure(lambda *inputs: experts(*inputs, k=3), experts, inputs)


def test_tied_indices_may_come_in_any_order_and_type():
    def reference(x):
        return x.topk(3).indices.int()

    x = torch.tensor([[1.0, 5, 5, 5, 5, 0]] * 4)
    opvet.check(lambda x: torch.tensor([[4, 1, 3]] * 4).int(), reference, x)
    failure(lambda x: torch.tensor([[4, 4, 3]] * 4).int(), reference, x)
    failure(lambda x: torch.tensor([[4, 1, 0]] * 4).int(), reference, x)


def test_float8():
    def quantise(x):
        scale = x.abs().amax(-1, keepdim=True) / 448
        return (x / scale).to(torch.float8_e4m3fn), scale

    def product(a, b, a_scale, b_scale):
        return torch._scaled_mm(a, b.T, a_scale, b_scale.T, out_dtype=torch.bfloat16)

    def by_hand(gain):
        return lambda a, b, a_scale, b_scale: ((a.float() * a_scale) @ (b.float() * b_scale * gain).T).bfloat16()

    x = randn(48, 64)
    opvet.check(
        lambda x: ((x * (448 / x.abs().amax(-1, keepdim=True))).to(torch.float8_e4m3fn), quantise(x)[1]), quantise, x
    )
    failure(lambda x: (quantise(x.bfloat16().float())[0], quantise(x)[1]), quantise, x)
    (a, a_scale), (b, b_scale) = quantise(x), quantise(randn(32, 64))
    opvet.check(by_hand(1), product, (a, b, a_scale, b_scale))
    failure(by_hand(1.01), product, (a, b, a_scale, b_scale))


def test_a_reference_that_the_cpu_cannot_run_in_16_bits():
    x = randn(2, 3, 8, 8, 8, dtype=torch.bfloat16)
    with pytest.raises(RuntimeError, match="not implemented"):
        F.avg_pool3d(x, 2)
    opvet.check(in_float32(lambda x: F.avg_pool3d(x, 2)), lambda x: F.avg_pool3d(x, 2), x)
    failure(in_float32(lambda x: F.avg_pool3d(x, 2), 1.01), lambda x: F.avg_pool3d(x, 2), x)


def test_what_the_reference_computes_in_float32_the_kernel_must_too_unless_it_declares():
    def narrow(x, w):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * w

    inputs = randn(200, 64, dtype=torch.bfloat16), randn(64, dtype=torch.bfloat16)
    failure(narrow, rms_norm, inputs)
    opvet.check(narrow, rms_norm, inputs, precision="bfloat16")
    opvet.check(narrow, rms_norm, inputs, tolerance={"rtol": 0.05})
    failure(narrow, rms_norm, inputs, tolerance={"rtol": 1e-4})


def cut(x):
    return (x.view(torch.int32) & -(1 << 13)).view(torch.float32)


def attention_with(short, gain=1.0):
    def kernel(q, k, v):
        scores = (short(q) @ short(k).mT * 0.125).masked_fill(torch.ones(40, 40).bool().triu(1), -torch.inf)
        weights = (scores - scores.amax(-1, True)).exp()
        return short(weights) @ short(v) / weights.sum(-1, True) * gain

    return kernel


@pytest.mark.parametrize(
    ("short", "declaration"),
    [(cut, "tf32"), (lambda x: x.half().float(), "tf32"), (lambda x: x.bfloat16().float(), "bfloat16-operands")],
)
def test_short_operands_are_named_and_must_be_declared(short, declaration):
    for kernel, reference, inputs in (
        (lambda a, b: short(a) @ short(b), torch.matmul, (randn(40, 64), randn(64, 40))),
        (attention_with(short), attention, [randn(2, 40, 64) for _ in range(3)]),
    ):
        assert f'declare the precision "{declaration}"' in failure(kernel, reference, inputs)
        opvet.check(kernel, reference, inputs, precision=declaration)


@pytest.mark.parametrize("short", [cut, torch.clone])
@pytest.mark.parametrize("gain", [0.99, 1.01])
def test_tf32_excuses_no_other_fault(short, gain):
    kernel, inputs = attention_with(short, gain), [randn(2, 40, 64) for _ in range(3)]
    assert "declare" not in failure(kernel, attention, inputs)
    failure(kernel, attention, inputs, precision="tf32")


def test_the_screen_clears_tf32_but_no_gain_of_that_size(monkeypatch):
    inputs = randn(64, 512), randn(512, 64)
    failure(lambda a, b: a.half().float() @ b.half().float() * 1.001, torch.matmul, inputs, precision="tf32")
    monkeypatch.delattr("opvet.tracing.judging.Judge._by_reruns")
    opvet.check(lambda a, b: cut(a) @ cut(b), torch.matmul, inputs, precision="tf32")


def test_a_small_gain_is_not_taken_for_truncation():
    message = failure(lambda a, b: a @ b * (1 - 7e-4), torch.matmul, (randn(40, 64), randn(64, 40)))
    assert "gain of 0.9993" in message


def test_a_check_that_cannot_tell_says_so():
    with pytest.raises(opvet.Inconclusive):
        opvet.check(lambda x: (x + 1e6) - 1e6, lambda x: (x + 1e6) - 1e6, randn(100) * 1e-3)


def test_outputs_that_exist_already():
    x, w = randn(9, 64), randn(64)
    opvet.assert_correct(rms_norm, (x, w), rms_norm(x, w, 0.1), {"eps": 0.1})
    with pytest.raises(AssertionError, match="as if the constant at"):
        opvet.assert_correct(rms_norm, (x, w), rms_norm(x, w, 0.2), {"eps": 0.1})


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_numpy_functions(dtype):
    def softmax(x, scale):
        weights = np.exp(x * scale - x.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    x = np.random.default_rng(0).normal(size=(40, 50)).astype(dtype)
    opvet.check(softmax, softmax, (x, 0.5))
    opvet.assert_correct(softmax, (x, 0.5), softmax(x, 0.5))
    failure(lambda x, scale: softmax(x, scale * 1.01), softmax, (x, 0.5))
    assert "wrote to" in failure(lambda x, scale: (softmax(x, scale), x.fill(0))[0], softmax, (x, 0.5))


@pytest.mark.parametrize("seed", [1, 4, 11])
@pytest.mark.usefixtures("unscreened")
def test_a_moving_average_may_be_a_lerp_even_where_its_terms_cancel(seed):
    torch.manual_seed(seed)
    inputs = 3e-4 * torch.randn(4000), 1e-3 * torch.randn(4000)
    opvet.check(lambda m, g: m.add_(0.1 * (g - m)), lambda m, g: m.mul_(0.9).add_(g, alpha=0.1), inputs)
    opvet.check(lambda m, g: m + 0.1 * (g - m), lambda m, g: m * 0.9 + g * 0.1, inputs)


def running_variance(x, var, rounds):
    """Batch normalisation's update, by way of a 16-bit variance if it `rounds`."""
    batch = x.float().var(0)
    var.lerp_(batch.to(x.dtype).float() if rounds else batch, 0.5)
    return F.batch_norm(x.float(), None, None, training=True).to(x.dtype)


def weight_gradient(x, w, rounds):
    if rounds:
        w.register_hook(lambda gradient: gradient.to(x.dtype).float())
    return F.layer_norm(x.float(), w.shape, w).to(x.dtype)


WIDE_RESULTS = {
    "mean": (
        lambda x, _: x.mean(0, dtype=torch.float32),
        lambda x, _, rounds: x.mean(0).float() if rounds else x.float().flip(0).sum(0) / len(x),
    ),
    "norm": (
        lambda x, _: torch.linalg.vector_norm(x, dim=0, dtype=torch.float32),
        lambda x, _, rounds: x.norm(dim=0).float() if rounds else x.float().square().sum(0).sqrt(),
    ),
    "running": (lambda x, var: F.batch_norm(x, var * 0, var, training=True, momentum=0.5), running_variance),
    "gradient": (lambda x, w: F.layer_norm(x, w.shape, w), weight_gradient),
}


@pytest.mark.parametrize("name", WIDE_RESULTS)
@pytest.mark.usefixtures("unscreened")
def test_a_float32_result_of_a_16_bit_operation_has_float32_s_accuracy(name):
    reference, kernel = WIDE_RESULTS[name]
    inputs, grad = (randn(50, 96, dtype=torch.bfloat16), randn(96).abs()), name == "gradient"
    opvet.check(partial(kernel, rounds=False), reference, inputs, grad=grad)
    assert f"{kernel.__name__} is wrong".replace("<lambda>", "The kernel") in failure(
        partial(kernel, rounds=True), reference, inputs, grad=grad
    )


@pytest.mark.parametrize(
    "unsorted",
    [
        lambda y, order: torch.empty_like(y).scatter_(0, order, y),
        lambda y, order: torch.empty_like(y).index_put_((order,), y),
        lambda y, order: torch.empty_like(y).index_copy(0, order, y),
    ],
)
def test_a_reference_may_scatter_into_empty_memory(unsorted):
    inputs = randn(40), torch.randperm(40)
    opvet.check(lambda x, order: x.exp()[order.argsort()], lambda x, order: unsorted(x.exp(), order), inputs)
    failure(lambda x, order: x.exp()[order], lambda x, order: unsorted(x.exp(), order), inputs)


def test_a_reference_with_no_finite_value_cannot_tell():
    with pytest.raises(opvet.Inconclusive, match="no value of output is finite"):
        opvet.check(lambda x: x * torch.nan, torch.log, -1 - randn(40).abs())


def test_a_precision_may_be_spelt_as_its_type_is():
    inputs = randn(8, 64), randn(64, 8)
    assert opvet.check(lambda a, b: (a.bfloat16() @ b.bfloat16()).float(), torch.mm, inputs, precision="bf16").used < 1


def test_grad_is_not_a_list_of_inputs():
    with pytest.raises(opvet.UsageError, match="requires_grad"):
        opvet.check(torch.mul, torch.mul, (randn(4), randn(4)), grad=[False, True])


def test_modules_with_other_weights_are_told_so():
    assert "Its parameter weight differs" in failure(nn.Linear(8, 8), nn.Linear(8, 8), randn(4, 8))


def test_a_step_of_the_backward_is_named_as_that():
    def kernel(x):
        y = x.tanh()
        y.register_hook(lambda gradient: gradient * 1.5)
        return y + x.sin()

    assert re.search(
        r"py:\d+ \(backward\) were 1.5 times", failure(kernel, lambda x: x.tanh() + x.sin(), randn(500), grad=True)
    )


@pytest.mark.parametrize("dtype", TYPES)
def test_a_value_that_is_kept_at_a_tie_may_have_its_own_rounding_error(dtype):
    def nucleus(x):
        weights, order = x.float().softmax(-1).sort(-1, descending=True)
        kept = weights.masked_fill(weights.cumsum(-1) - weights > 0.9, 0)
        return torch.zeros_like(kept).scatter(-1, order, kept / kept.sum(-1, keepdim=True)).to(x.dtype)

    x = (randn(16, 100) * 2).to(dtype)
    order = x.argsort(-1, descending=True)
    last = (nucleus(x) > 0).sum(-1, keepdim=True) - 1
    x.scatter_(-1, order.gather(-1, last + 1), x.gather(-1, order.gather(-1, last)))
    opvet.check(lambda x: nucleus(x.flip(-1)).flip(-1), nucleus, x)
