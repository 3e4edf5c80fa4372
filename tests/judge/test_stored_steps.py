"""A 16-bit kernel may store any of its steps, and that hides no fault in the other direction."""

import itertools

import numpy as np
import pytest

from judging import passes
from opvet.numerics.formats import DTYPES, round_to
from opvet.tools.catalogue.kernel import towards_zero

DATA = [
    {"uniform": [-1, 1]},
    {"normal": [0, 3]},
    {"normal": [-5, 2], "sparse": 0.5},
    {"normal": [3, 0.1]},
    {"constant": 0.1},
]


def row_sum(x):
    return x.sum(-1, keepdims=True)


def softmax(held, x):
    gaps = held[0](x - x.max(-1, keepdims=True))
    weights = np.exp(gaps)
    return held[1](weights) * held[2](1 / held[3](row_sum(held[4](weights))))


def log_softmax(held, x):
    gaps = held[0](x - x.max(-1, keepdims=True))
    return gaps - held[1](np.log(held[2](row_sum(held[3](np.exp(gaps))))))


def instance_norm(held, x, scale, bias):
    deviations = held[0](x - held[1](x.mean(-1, keepdims=True)))
    variance = held[2](held[2](held[3](deviations**2).mean(-1, keepdims=True)) + np.float32(1e-5))
    return held[0](held[0](deviations * held[2](1 / held[4](np.sqrt(variance)))) * scale[:, None]) + bias[:, None]


def gemm(held, a, b, c):
    alpha, beta = held[0](np.float32([-2.6, 0.7]))
    return held[1](held[2](a @ b) * alpha) + held[3](beta * c)


def sum_square(held, x):
    return np.sqrt(held[0](row_sum(held[1](x * x))))


CHAINS = {
    "Softmax": (softmax, 5, lambda n: {"inputs": [[9, n]]}),
    "LogSoftmax": (log_softmax, 4, lambda n: {"inputs": [[9, n]]}),
    "InstanceNormalization": (instance_norm, 5, lambda n: {"inputs": [[2, 5, n], [5], [5]]}),
    "Gemm": (gemm, 4, lambda n: {"inputs": [[9, n], [n, 7], [9, 7]], "attrs": {"alpha": -2.6, "beta": 0.7}}),
    "ReduceL2": (sum_square, 2, lambda n: {"inputs": [[9, n]], "attrs": {"axes": [1]}, "opset": 13}),
}


def in_float32(kernel):
    return lambda *inputs: kernel(*(x.astype(np.float32) for x in inputs))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("op", CHAINS)
def test_every_choice_of_stored_steps_passes(op, dtype):
    chain, steps, keys = CHAINS[op]
    ways = itertools.product((np.asarray, lambda x: round_to(x, DTYPES[dtype])), repeat=steps)
    for index, held in enumerate(ways):
        for length, data in itertools.product((2, 3, 19, 700), DATA):
            kernel = in_float32(lambda *inputs, held=held: chain(held, *inputs))
            assert passes(kernel, case_id=f"way-{index}", op=op, dtype=dtype, data=data, **keys(length)), (index, data)


def online_softmax(held, x):
    largest, so_far = x.max(-1, keepdims=True), np.maximum.accumulate(x, -1)
    return held(np.exp(x - so_far)) * (np.exp(so_far - largest) / row_sum(np.exp(x - largest)))


def softmax_by_blocks(held, x):
    blocks = x.reshape(len(x), -1, 32)
    own, largest = blocks.max(-1, keepdims=True), x.max(-1)[:, None, None]
    weights, rescale = held(np.exp(held(blocks - own))), held(np.exp(held(own - largest)))
    return (weights * held(rescale / held((weights * rescale).sum((1, 2), keepdims=True)))).reshape(x.shape)


def instance_norm_as_written(held, x, scale, bias):
    deviations = held(x - held(x.mean(-1, keepdims=True)))
    variance = held(held(deviations**2).mean(-1, keepdims=True))
    deviation = held(np.sqrt(held(variance + held(np.float32(1e-5)))))
    return held(held(scale[:, None] * deviations) / deviation) + bias[:, None]


def batch_norm_with_one_gain(held, x, scale, bias, mean, variance):
    gain = held(scale / np.sqrt(variance + np.float32(1e-5)))
    return held(held(x - mean[:, None]) * gain[:, None]) + bias[:, None]


def two_pass_standardisation(held, x):
    deviations = held(x - held(x.mean(-1, keepdims=True)))
    return deviations / held(np.sqrt(held(held(deviations**2).mean(-1, keepdims=True))))


def eager_attention(held, q, k, v, mask):
    return held(softmax([held] * 5, held(held(held(q @ k.swapaxes(-1, -2)) / 8) + mask))) @ v


def alibi(slope):
    tensors = [[1, 2, 32, 64], [1, 2, 1024, 64], [1, 2, 1024, 64]]
    return {"op": "Attention", "inputs": [*tensors, {"values": [(slope * np.arange(1024)).tolist()] * 32}]}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    ("kernel", "test"),
    [
        (online_softmax, {"op": "Softmax", "inputs": [[8, 256]]}),
        (softmax_by_blocks, {"op": "Softmax", "inputs": [[8, 256]]}),
        (softmax_by_blocks, {"op": "Softmax", "inputs": [[3, 8192]], "data": {"normal": [5, 1]}}),
        (instance_norm_as_written, {"op": "InstanceNormalization", "inputs": [[2, 8, 49], [8], [8]]}),
        (
            instance_norm_as_written,
            {"op": "InstanceNormalization", "inputs": [{"shape": [2, 8, 49], "data": {"normal": [0, 0.01]}}, [8], [8]]},
        ),
        (batch_norm_with_one_gain, {"op": "BatchNormalization", "inputs": [[2, 8, 49], [8], [8], [8], [8]]}),
        (two_pass_standardisation, {"op": "MeanVarianceNormalization", "inputs": [[40, 49]], "attrs": {"axes": [1]}}),
        (eager_attention, alibi(0.06)),
        (eager_attention, alibi(0.5)),
    ],
)
def test_other_orders_of_the_steps_pass(kernel, test, dtype):
    in_this_type = in_float32(lambda *inputs: kernel(lambda x: round_to(x, DTYPES[dtype]), *inputs))
    for seed in range(4):
        assert passes(in_this_type, case_id=f"seed-{seed}", dtype=dtype, **test)


def softmax_without_its_last_term(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / row_sum(weights[:, :-1])


def sample_variance(x, scale, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True, ddof=1) + 1e-5) * scale + bias


def truncated_gemm(a, b, c):
    return towards_zero(a @ b + c, DTYPES["bfloat16"])


def amplified_attention(q, k, v):
    weights = np.exp(q @ k.swapaxes(-1, -2) / 8)
    return 1.005 * (weights / row_sum(weights)) @ v


@pytest.mark.parametrize(
    ("kernel", "test"),
    [
        (softmax_without_its_last_term, {"op": "Softmax", "inputs": [[24, 151]]}),
        (sample_variance, {"op": "LayerNormalization", "inputs": [[8, 1024], [1024], [1024]]}),
        (lambda x, axes: row_sum(x) / 3000, {"op": "ReduceMean", "inputs": [[200, 2999], {"values": [1]}]}),
        (truncated_gemm, {"op": "Gemm", "inputs": [[6, 900], [900, 7], [7]]}),
        (amplified_attention, {"op": "Attention", "inputs": [[1, 1, 32, 64], [1, 1, 200, 64], [1, 1, 200, 64]]}),
    ],
)
def test_a_small_fault_does_not_hide_behind_them(kernel, test):
    for seed in range(5):
        assert not passes(in_float32(kernel), case_id=f"seed-{seed}", dtype="bfloat16", data={"normal": [0, 1]}, **test)
