import math

import numpy as np
import pytest

from judging import passes, refusal
from opvet.numerics.formats import DTYPES
from support import evaluate, job_of, sampled_jobs
from torch_comparison import assert_matches, torch


def torch_attention(case, q, k, v, mask=None, past_key=None, past_value=None, valid=None):
    attrs, is_flat, offset = case.attrs, q.ndim == 3, 0
    if is_flat:
        q = q.unflatten(2, (attrs["q_num_heads"], -1)).transpose(1, 2)
        k, v = (x.unflatten(2, (attrs["kv_num_heads"], -1)).transpose(1, 2) for x in (k, v))
    if past_key is not None:
        k, v, offset = torch.cat((past_key, k), 2), torch.cat((past_value, v), 2), past_key.shape[2]
    unmasked = k
    keys, bias = torch.arange(k.shape[2]), torch.zeros(*q.shape[:3], k.shape[2], dtype=q.dtype)
    if mask is not None:
        bias = bias.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else bias + mask
    if valid is not None:
        bias = bias.masked_fill(keys >= valid.reshape(-1, 1, 1, 1), -math.inf)
        offset = valid.reshape(-1, 1, 1, 1) - q.shape[2]
        k, v = (x.masked_fill(keys[:, None] >= valid.reshape(-1, 1, 1, 1), 0) for x in (k, v))
        k = k if attrs["qk_matmul_output_mode"] > 1 or case.outputs[-1].name != "qk_matmul_output" else unmasked
    places = torch.arange(q.shape[2])[:, None] + offset
    if attrs["is_causal"]:
        bias = bias.masked_fill(keys > places, -math.inf)
    if attrs.get("left_window_size", -1) >= 0:
        bias = bias.masked_fill(keys < places - attrs["left_window_size"], -math.inf)
    if attrs.get("right_window_size", -1) >= 0:
        bias = bias.masked_fill(keys > places + attrs["right_window_size"], -math.inf)
    scale, cap = attrs.get("scale", q.shape[-1] ** -0.5), attrs["softcap"]
    scores = q @ k.repeat_interleave(q.shape[1] // k.shape[1], 1).mT * scale
    capped = cap * torch.tanh(scores / cap) if cap else scores
    y = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, bias + (capped - scores), scale=scale, enable_gqa=True
    )
    stages = scores, capped, capped + bias, torch.softmax(capped + bias, -1).nan_to_num()
    results = {"Y": y.transpose(1, 2).flatten(2) if is_flat else y, "present_key": k, "present_value": v}
    return tuple(results.get(output.name, stages[attrs["qk_matmul_output_mode"]]) for output in case.outputs)


@pytest.mark.parametrize("opset", [23, 24, 25])
def test_attention_matches_pytorch(opset):
    assert_matches(sampled_jobs("Attention", "float64", 25, opset), torch_attention)


@pytest.mark.parametrize(
    "test",
    [
        {"inputs": [[2, 4, 301, 8], [2, 2, 333, 8], [2, 2, 333, 5], [2, 1, 301, 333]]},
        {
            "inputs": [[2, 9, 12 * 8], [2, 1500, 6 * 8], [2, 1500, 6 * 5]],
            "attrs": {"q_num_heads": 12, "kv_num_heads": 6},
        },
        {"inputs": [[3, 8, 33, 8], [3, 1, 700, 8], [3, 1, 700, 8], None, None, None, [3]], "attrs": {"is_causal": 1}},
        {
            "inputs": [[1, 4, 200, 8], [1, 2, 200, 8], [1, 2, 200, 8], None, [1, 2, 300, 8], [1, 2, 300, 8]],
            "attrs": {"is_causal": 1, "qk_matmul_output_mode": 3},
            "outputs": ["present_key", "present_value", "qk_matmul_output"],
        },
    ],
)
def test_large_attention_is_right_in_every_tile(test):
    assert_matches([job_of(op="Attention", **test)], torch_attention, 1e-6)


def flash(q, k, v, *, rescales=True, reach=0, gain=1):
    """Causal, in blocks of 64 keys, with the weights stored in the tensors' type."""
    narrow, (q, k, v) = q.dtype, (x.astype(np.float32) for x in (q, k, v))
    largest, normaliser, y = np.float32(-1e30), 0, 0
    last = np.arange(q.shape[2])[:, None] + reach
    for start in range(0, k.shape[2], 64):
        scores = q @ k[:, :, start : start + 64].swapaxes(2, 3) * np.float32(gain * q.shape[3] ** -0.5)
        scores = np.where(start + np.arange(scores.shape[3]) <= last, scores, -np.inf)
        before, largest = largest, np.maximum(largest, scores.max(3, keepdims=True))
        weights, fade = np.exp(scores - largest), np.exp(before - largest)
        normaliser = normaliser * fade + weights.sum(3, keepdims=True)
        y = y * (fade if rescales else 1) + weights.astype(narrow).astype(np.float32) @ v[:, :, start : start + 64]
    return y / normaliser


def step_by_step(q, k, v):
    """As ONNX draws it, with every step stored in the tensors' type."""

    def store(x):
        return np.asarray(x).astype(q.dtype).astype(np.float32)

    root = store(q.shape[3] ** -0.25)
    scores = store(store(store(q) * root) @ store(store(k) * root).swapaxes(2, 3))
    scores = np.where(np.tri(*scores.shape[2:], dtype=bool), scores, -np.inf)
    weights = store(np.exp(store(scores - scores.max(3, keepdims=True))))
    return store(weights / store(weights.sum(3, keepdims=True))) @ store(v)


def causal(dtype, **keys):
    return {"op": "Attention", "dtype": dtype, "inputs": [[1, 2, 300, 48]] * 3, "attrs": {"is_causal": 1}, **keys}


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("data", [{"normal": [0, 1]}, {"uniform": [0, 1]}, {"normal": [0, 3]}, {"constant": 0.3}])
def test_sound_attention_kernels_pass(dtype, data):
    assert passes(flash, **causal(dtype, data=data))
    assert passes(step_by_step, **causal(dtype, data=data))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_repeated_tokens_that_attend_to_themselves_pass(dtype):
    generator = np.random.default_rng(0)
    x = generator.standard_normal((3, 48))[generator.integers(0, 3, (1, 1, 600))].astype(DTYPES[dtype]) * 0.5
    inputs = [{"values": x.astype(DTYPES[dtype])}] * 3
    assert passes(step_by_step, **causal(dtype, inputs=inputs))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("fault", [{"rescales": False}, {"reach": 1}, {"gain": 1.25}])
def test_faulty_attention_kernels_fail_even_in_late_rows(dtype, fault):
    def late_rows_only(*arrays):
        return np.concatenate((flash(*arrays)[:, :, :200], flash(*arrays, **fault)[:, :, 200:]), 2)

    assert not passes(late_rows_only, **causal(dtype))


def test_float32_attention_may_not_store_16_bits():
    assert not passes(lambda *arrays: flash(*(x.astype(np.float16) for x in arrays)), **causal("float32"))


def test_masks_compose_and_an_empty_row_gives_zeros():
    q, k = np.zeros((1, 1, 3, 1), np.float32), np.zeros((1, 1, 4, 1), np.float32)
    v = np.float32([1, 3, 8, 100]).reshape(k.shape)
    (y,) = evaluate("Attention", [q, k, v, None, None, None, np.int64([2])], attrs={"is_causal": 1})
    assert y.ravel().tolist() == [0, 1, 2]
    (y,) = evaluate("Attention", [q, k, v, np.array([[1, 1, 1], [0, 0, 0], [0, 1, 1]], bool)])
    assert y.ravel().tolist() == [4, 0, 5.5]


def test_nan_behind_a_mask_is_left_open_and_no_other():
    zeros, v = {"values": [[[[0], [0]]]]}, {"values": [[[[1], [math.nan]]]]}
    test = {"op": "Attention", "inputs": [zeros, zeros, v], "attrs": {"is_causal": 1}}
    assert passes(lambda *arrays: [[[[1], [math.nan]]]], **test)
    assert passes(lambda *arrays: [[[[math.nan], [math.nan]]]], **test)
    assert not passes(lambda *arrays: [[[[1], [1]]]], **test)


def torch_rotary(case, x, cos, sin, positions=None):
    """As a product of complex numbers."""
    turns = torch.complex(cos, sin) if positions is None else torch.complex(cos, sin)[positions]
    heads = x.transpose(1, 2) if x.ndim == 4 else x.unflatten(2, (case.attrs["num_heads"], -1))
    pairs, rest = heads.tensor_split([2 * turns.shape[-1]], -1)
    axis = -1 if case.attrs["interleaved"] else -2
    turned = torch.complex(*pairs.unflatten(-1, (-1, 2) if axis == -1 else (2, -1)).unbind(axis)) * turns[:, :, None]
    y = torch.cat((torch.stack((turned.real, turned.imag), axis).flatten(-2), rest), -1)
    return y.transpose(1, 2) if x.ndim == 4 else y.flatten(2)


def test_rotary_embedding_matches_pytorch():
    large = job_of(op="RotaryEmbedding", dtype="float64", inputs=[[2, 2, 600, 64], [999, 32], [999, 32], [2, 600]])
    assert_matches([*sampled_jobs("RotaryEmbedding", "float64", 40), large], torch_rotary)


@pytest.mark.parametrize(
    ("op", "inputs", "words"),
    [
        ("Attention", [[1, 2, 8], [1, 2, 8], [1, 2, 8]], "need the attribute 'q_num_heads'"),
        ("Attention", [[1, 3, 2, 8], [1, 2, 2, 8], [1, 2, 2, 8]], "do not divide"),
        ("Attention", [[1, 2, 2, 8], [1, 2, 2, 4], [1, 2, 2, 8]], "head size"),
        ("Attention", [*[[1, 2, 2, 8]] * 3, [2, 3]], "does not broadcast"),
        ("Attention", [*[[1, 2, 2, 8]] * 3, None, [1, 2, 2, 8]], "go together"),
        ("Attention", [*[[1, 2, 2, 8]] * 3, None, None, None, {"values": [3]}], "between 0 and 2"),
        ("RotaryEmbedding", [[1, 2, 1, 8], [9, 4], [9, 4], {"values": [[9]]}], "between 0 and 8"),
        ("RotaryEmbedding", [[1, 2, 3, 7], [1, 3, 3], [1, 3, 3]], "even number"),
        ("RotaryEmbedding", [[1, 2, 3, 8], [9, 4], [9, 4]], "cos_cache must have shape [1, 3, 4]"),
    ],
)
def test_bad_cases_are_refused(op, inputs, words):
    assert words in refusal(op=op, inputs=inputs)
