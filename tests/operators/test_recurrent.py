"""RNN, GRU and LSTM."""

import numpy as np
import pytest

from judging import accepts, in_torch, refusal
from support import evaluate, job_of
from torch_comparison import assert_matches, torch

# PyTorch's gates, by their places in ONNX's order.
GATES = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}


def layer(op, dtype, *, steps=6, batch=5, size=24, **keys):
    gates, state = len(GATES[op]) * size, [2, batch, size]
    inputs = [[steps, batch, 11], [2, gates, 11], [2, gates, size], [2, 2 * gates], [batch], state]
    attrs = {"direction": "bidirectional", **({"linear_before_reset": 1} if op == "GRU" else {})}
    outputs = ["Y", "Y_h", "Y_c"][: 2 + (op == "LSTM")]
    return job_of(op=op, dtype=dtype, inputs=inputs + [state] * (op == "LSTM"), attrs=attrs, outputs=outputs, **keys)


def by_torch(op, x, w, r, bias, lengths, *states, order=None):
    size, order = r.shape[2], order or GATES[op]
    module = getattr(torch.nn, op)(x.shape[2], size, bidirectional=True, dtype=x.dtype).requires_grad_(False)
    for turn, weights in enumerate(module.all_weights):
        for theirs, ours in zip(weights, (w[turn], r[turn], *bias[turn].chunk(2)), strict=True):
            theirs.copy_(torch.cat([ours.split(size)[gate] for gate in order]))
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
    y, last = module(packed, states if op == "LSTM" else states[0])
    y = torch.nn.utils.rnn.pad_packed_sequence(y, total_length=len(x))[0]
    return y.unflatten(2, (2, size)).swapaxes(1, 2), *(last if op == "LSTM" else [last])


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("batch", [5, 700])
def test_the_reference_agrees_with_pytorch(op, batch):
    assert_matches([layer(op, "float64", batch=batch, steps=3)], lambda case, *inputs: by_torch(op, *inputs))


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(("dtype", "gain"), [("float32", 3e-5), ("float16", 4e-3), ("bfloat16", 3e-2)])
def test_pytorch_passes_and_a_small_gain_fails(op, dtype, gain):
    job = layer(op, dtype)
    assert accepts(job, in_torch(lambda *inputs, **attrs: by_torch(op, *inputs)))
    scaled = in_torch(lambda *inputs, **attrs: tuple(y.double() * (1 + gain) for y in by_torch(op, *inputs)))
    assert not accepts(job, scaled)


@pytest.mark.parametrize("op", ["GRU", "LSTM"])
def test_usual_bugs_fail_in_bfloat16(op):
    job = layer(op, "bfloat16")
    assert not accepts(job, in_torch(lambda *inputs, **attrs: by_torch(op, *inputs, order=sorted(GATES[op]))))
    for position, change in ((3, lambda bias: bias * 0.9), (4, lambda lengths: lengths * 0 + 6), (5, torch.zeros_like)):

        def kernel(*inputs, position=position, change=change, **attrs):
            return by_torch(op, *inputs[:position], change(inputs[position]), *inputs[position + 1 :])

        assert not accepts(job, in_torch(kernel))


def test_batch_first_is_the_same_layer_transposed():
    generator = np.random.default_rng(0)
    x, w, r, h = (generator.normal(size=shape) for shape in ((4, 3, 5), (2, 8, 5), (2, 8, 2), (2, 3, 2)))
    attrs, outputs = {"direction": "bidirectional"}, ["Y", "Y_c"]
    y, c = evaluate("LSTM", [x, w, r, None, None, h], attrs=attrs, outputs=outputs)
    inputs = [x.swapaxes(0, 1), w, r, None, None, h.swapaxes(0, 1)]
    by_batch = evaluate("LSTM", inputs, attrs={**attrs, "layout": 1}, outputs=outputs)
    np.testing.assert_array_equal(by_batch[0], y.transpose(2, 0, 1, 3))
    np.testing.assert_array_equal(by_batch[1], c.swapaxes(0, 1))


def test_a_test_that_names_no_output_gets_the_first():
    job = job_of(op="GRU", inputs=[[2, 1, 3], [1, 6, 3], [1, 6, 2]])
    assert [(y.name, y.shape) for y in job.case.outputs] == [("Y", (2, 1, 1, 2))]


@pytest.mark.parametrize(
    ("inputs", "attrs", "words"),
    [
        ({"W": [1, 6, 3]}, {}, "W must have shape [1, 8, 3]"),
        ({}, {"direction": "bidirectional"}, "W must have shape [2, 8, 3]"),
        ({"sequence_lens": {"values": [3]}}, {}, "between 0 and 2"),
        ({}, {"activations": ["Tanh"]}, "needs 3 activations"),
        ({}, {"activations": ["Sigmod", "Tanh", "Tanh"]}, "did you mean 'Sigmoid'"),
        ({}, {"activations": ["Sigmoid", "ScaledTanh", "Tanh"]}, "ScaledTanh needs an activation_alpha"),
    ],
)
def test_refusals(inputs, attrs, words):
    assert words in refusal(op="LSTM", inputs={"X": [2, 1, 3], "W": [1, 8, 3], "R": [1, 8, 2], **inputs}, attrs=attrs)
