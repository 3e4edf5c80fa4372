"""References as people write them: each is either followed, or refused with its line."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import opvet
from opvet.numerics import rerun, sampling
from opvet.tracing import pieces


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def through_numpy(x):
    return torch.from_numpy(x.exp().numpy().cumsum())


def filled_by_a_kernel(x):
    return torch.empty_like(x)


def in_the_frequency_domain(x):
    return torch.fft.fft(x).real


@pytest.mark.parametrize(
    ("reference", "cause"),
    [(through_numpy, "into numpy"), (filled_by_a_kernel, "empty tensor"), (in_the_frequency_domain, "no rule.*fft")],
)
def test_what_cannot_be_followed_is_refused_with_its_line(reference, cause):
    line = reference.__code__.co_firstlineno + 1
    with pytest.raises(opvet.UsageError, match=rf"^test_references.py:{line}: .*{cause}"):
        opvet.check(reference, reference, torch.randn(8))


def test_a_failure_beside_a_python_float_is_not_blamed_on_the_kernel():
    def reference(x):
        return x / x.norm().item()

    opvet.check(reference, reference, torch.randn(50))
    with pytest.raises(opvet.UsageError, match="keep it a tensor"):
        opvet.check(lambda x: x / x.abs().max(), reference, torch.randn(50))


def test_each_side_gets_its_own_copy_of_a_cache_object():
    class Cache:
        def __init__(self):
            self.keys = [torch.randn(3, 8)]

    def attend(x, cache):
        cache.keys.append(x)
        return x @ torch.cat(cache.keys).T

    opvet.check(attend, attend, (torch.randn(2, 8), cache := Cache()))
    assert len(cache.keys) == 1


def test_a_module_starts_each_call_from_the_same_state():
    class Running(nn.Module):
        total = 0

        def forward(self, x):
            self.total = self.total + x
            return self.total

    opvet.check(module := Running(), module, torch.randn(8))
    assert module.total == 0


def test_an_output_whose_rows_depend_on_each_other_is_judged_in_slabs(monkeypatch):
    def kernel(x):
        y = x.softmax(0)
        y[37, 5] *= 1.001
        return y

    monkeypatch.setattr(pieces, "_SLAB_ELEMENTS", 256)
    monkeypatch.setattr(pieces, "_PART_ELEMENTS", 256)
    with pytest.raises(AssertionError, match=r"output\[32:48, 0:16\]: 1 of 256 .* Worst at \[37, 5\]"):
        opvet.check(kernel, lambda x: x.softmax(0), torch.randn(64, 16))


def test_a_compiled_reference_is_followed_as_it_is_written():
    reference = torch.compile(lambda x: x.softmax(-1), backend="eager")
    opvet.check(lambda x: x.softmax(-1), reference, torch.randn(4, 9))
    with pytest.raises(AssertionError, match="is wrong"):
        opvet.check(lambda x: x.softmax(0), reference, torch.randn(4, 9))


def test_gradients_are_judged_in_inference_mode_too():
    with torch.inference_mode(), pytest.raises(AssertionError, match="the gradient of x: "):
        opvet.check(lambda x: x * x.detach(), lambda x: x * x, torch.randn(9), grad=True)


def test_a_failure_says_that_float64_in_the_reference_is_asked_of_the_kernel():
    def reference(x):
        return (x.double() @ x.double().T).float()

    line = reference.__code__.co_firstlineno + 1
    with pytest.raises(AssertionError, match=f"computes in float64 at test_references.py:{line}"):
        opvet.check(lambda x: x @ x.T, reference, torch.randn(16, 64))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rotation_by_complex_numbers(dtype):
    def reference(x, turns):
        pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * turns[torch.arange(len(x))] * torch.polar(*half_turn)).flatten(-2).to(x.dtype)

    def kernel(x, turns, way=1):
        even, odd, cos, sin = x[:, ::2].float(), x[:, 1::2].float(), turns[:6].real, turns[:6].imag * way
        return torch.stack([odd * sin - even * cos, -even * sin - odd * cos], -1).flatten(-2).to(x.dtype)

    half_turn = torch.ones(()), torch.tensor(torch.pi)
    inputs = torch.randn(6, 32, dtype=dtype), torch.polar(torch.ones(9, 16), torch.randn(9, 16))
    opvet.check(kernel, reference, inputs, grad=True)
    with pytest.raises(AssertionError, match="is wrong"):
        opvet.check(lambda *inputs: kernel(*inputs, way=1.05), reference, inputs)


@pytest.mark.parametrize("activation", [F.relu, F.hardtanh, F.leaky_relu])
def test_an_activation_in_place_leaves_no_more_room_than_another(activation):
    def reference(x, w):
        return activation(x @ w, inplace=True) @ w

    with pytest.raises(AssertionError, match="is wrong"):
        opvet.check(lambda x, w: reference(x, w) * 1.0001, reference, (torch.randn(8, 16), torch.randn(16, 16)))


@pytest.mark.usefixtures("unscreened")
def test_the_gradient_of_an_interpolation_has_the_errors_of_its_weights():
    def reference(x):
        return F.interpolate(x, scale_factor=1.7, mode="linear")

    def kernel(x):
        (x := x.clone()).register_hook(lambda gradient: gradient * 1.0001)
        return reference(x)

    opvet.check(reference, reference, x := torch.randn(1, 2, 300), grad=True)
    with pytest.raises(AssertionError, match="the gradient of x"):
        opvet.check(kernel, reference, x, grad=True)


def test_a_kernel_gains_no_room_where_pytorch_itself_multiplies_up_in_16_bits():
    x = (torch.rand(32, 64) + 0.5).bfloat16()
    opvet.check(lambda x: x.float().prod(0).bfloat16(), lambda x: x.prod(0), x)
    with pytest.raises(AssertionError, match="is wrong"):
        opvet.check(math.prod, lambda x: x.prod(0), x)


@pytest.mark.usefixtures("unscreened")
def test_a_mask_that_is_computed_from_floats():
    opvet.check(lambda x: x.abs() > 1, lambda x: x * x > 1, x := torch.randn(50))
    with pytest.raises(AssertionError, match="is wrong"):
        opvet.check(lambda x: x > 1, lambda x: x * x > 1, x)


def optimiser_step(x):
    torch._foreach_addcdiv_([y := x.clone()], [x], [x.abs() + 1], -0.1)
    return y


@pytest.mark.parametrize(
    "reference",
    [
        optimiser_step,
        lambda x: torch.add(x, x.T, alpha=0.3, out=torch.empty_like(x)),
        lambda x: torch.cdist(x, x + 1, 3),
        lambda x: F.bilinear(x, x, x.expand(2, -1, -1)),
        lambda x: x.masked_select(x > 0).exp(),
        lambda x: x * (torch.arange(8) / 3),
        lambda x: x.exp().cumsum(1),
    ],
)
@pytest.mark.usefixtures("unscreened")
def test_less_common_operations(reference):
    opvet.check(reference, reference, x := torch.randn(8, 8))
    with pytest.raises(AssertionError, match="is wrong"):
        opvet.check(lambda x: reference(x) * 1.0001, reference, x)


def test_a_gain_is_not_blamed_on_an_epsilon_that_would_act_alike():
    def reference(x):
        return (x.float() * torch.rsqrt(x.float().square().mean(-1, True) + 1e-6)).to(x.dtype)

    with pytest.raises(AssertionError, match=r"constant gain of 1\.02"):
        opvet.check(lambda x: reference(x) * 1.02, reference, torch.rand(8, 4096).bfloat16())


@pytest.mark.usefixtures("unscreened")
def test_a_deep_reference_keeps_only_so_many_allowances_and_is_judged_alike(monkeypatch):
    def reference(x, w):
        for _ in range(6):
            x = (x @ w).tanh()
        return x

    inputs, findings = (torch.randn(16, 32), torch.randn(32, 32) / 6), []
    used = opvet.check(reference, reference, inputs).used
    monkeypatch.setattr(rerun, "_KEPT_ELEMENTS", 3 * 16 * 32)
    monkeypatch.setattr(sampling, "Findings", lambda *a, **k: findings.append(rerun.Findings(*a, **k)) or findings[-1])
    assert opvet.check(reference, reference, inputs).used == pytest.approx(used, rel=0.2)
    with pytest.raises(AssertionError, match="is wrong"):
        opvet.check(lambda x, w: reference(x, w) * 1.0001, reference, inputs)
    assert max(len(each.primitives) for each in findings) == 3 + 1  # of twelve steps, and the output


@pytest.mark.parametrize("layer", [nn.LSTMCell, nn.GRUCell, nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.usefixtures("unscreened")
def test_recurrent_layers(layer):
    module, x = layer(6, 8), torch.randn(2, 6)
    opvet.check(module, module, x, grad=True)
    with pytest.raises(AssertionError, match="is wrong"):
        opvet.check(lambda x: module(x * 1.0001), module, x)


@pytest.mark.usefixtures("unscreened")
def test_a_recurrent_layer_on_packed_sequences():
    module = nn.GRU(4, 5)

    def reference(x):
        return module(nn.utils.rnn.pack_padded_sequence(x, [3, 2]))[0].data

    opvet.check(reference, reference, x := torch.randn(3, 2, 4))
    with pytest.raises(AssertionError, match="is wrong"):
        opvet.check(lambda x: reference(x) * 1.0001, reference, x)
