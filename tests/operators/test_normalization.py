import math

import numpy as np
import pytest

from judging import passes, refusal
from support import evaluate, job_of, sampled_jobs
from torch_comparison import assert_matches, torch

F = torch.nn.functional


def rows(compute):
    """Before opset 13, a row runs from `axis` to the end."""

    def on_rows(case, x):
        axis = case.attrs["axis"] % x.ndim
        return compute(x.flatten(axis) if case.opset < 13 else x, axis).reshape(x.shape)

    return on_rows


def hardmax(x, axis):
    return torch.zeros_like(x).scatter(axis, x.argmax(axis, True), 1) if x.numel() else x


def layer_norm(case, x, scale, bias=None):
    return F.layer_norm(x, scale.shape, scale, bias, case.attrs["epsilon"])


def group_norm(case, x, *parameters):
    scale, bias = (each.repeat_interleave(x.shape[1] // len(each)) for each in parameters)
    return F.group_norm(x, case.attrs["num_groups"], scale, bias, case.attrs["epsilon"])


def batch_norm(case, x, scale, bias, mean, variance):
    is_training, momentum = bool(case.attrs.get("training_mode")), case.attrs["momentum"]
    y = F.batch_norm(x, mean.clone(), variance.clone(), scale, bias, is_training, 0, case.attrs["epsilon"])
    new_variance, new_mean = torch.var_mean(x, [0, *range(2, x.ndim)], correction=0)
    return y, torch.lerp(new_mean, mean, momentum), torch.lerp(new_variance, variance, momentum)


def mean_variance(case, x):
    deviation, mean = torch.std_mean(x, case.attrs["axes"], correction=0, keepdim=True)
    return (x - mean) / (deviation + 1e-9)


def lrn(case, x):
    # An even window reaches further down in PyTorch, and further up in ONNX.
    factors = (case.attrs[name] for name in ("size", "alpha", "beta", "bias"))
    return F.local_response_norm(x.flip(1), *factors).flip(1)


PYTORCH = {
    "Softmax": rows(torch.softmax),
    "LogSoftmax": rows(torch.log_softmax),
    "Hardmax": rows(hardmax),
    "LayerNormalization": layer_norm,
    "RMSNormalization": lambda case, x, scale: F.rms_norm(x, scale.shape, scale, case.attrs["epsilon"]),
    "InstanceNormalization": lambda case, x, *rest: F.instance_norm(x, None, None, *rest, eps=case.attrs["epsilon"]),
    "GroupNormalization": group_norm,
    "BatchNormalization": batch_norm,
    "MeanVarianceNormalization": mean_variance,
    "LpNormalization": lambda case, x: F.normalize(x, case.attrs["p"], case.attrs["axis"]),
    "LRN": lrn,
}
OLDER = [("Softmax", 11), ("LogSoftmax", 11), ("Hardmax", 11), ("GroupNormalization", 18), ("BatchNormalization", 9)]


@pytest.mark.parametrize(("op", "opset"), [*((op, 24) for op in PYTORCH), *OLDER])
def test_it_matches_pytorch(op, opset):
    assert_matches(sampled_jobs(op, "float64", 30, opset), PYTORCH[op])


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("LogSoftmax", [[9, 301, 33]], {"axis": 1}),
        ("Hardmax", [[301, 257]], {}),
        ("LayerNormalization", [[3, 67, 769], [769], [769]], {}),
        ("RMSNormalization", [[3, 67, 769], [769]], {}),
        ("GroupNormalization", [[2, 30, 47, 53], [30], [30]], {"num_groups": 10}),
        ("BatchNormalization", [[2, 5, 190, 191], [5], [5], [5], [5]], {}),
        ("LRN", [[3, 19, 47, 53]], {"size": 5}),
    ],
)
def test_large_inputs_are_right_in_every_tile(op, inputs, attrs):
    assert_matches([job_of(op=op, inputs=inputs, attrs=attrs)], PYTORCH[op], 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("op", PYTORCH)
def test_pytorchs_own_kernels_pass(op, dtype):
    for job in sampled_jobs(op, dtype, 8):
        case = job.case
        # PyTorch has no 16-bit kernel for LRN on a CPU.
        through = torch.float32 if op == "LRN" else getattr(torch, dtype)

        def kernel(*arrays, case=case, through=through):
            y = PYTORCH[op](case, *(torch.from_numpy(x.astype(np.float32)).to(through) for x in arrays))
            return (y[0] if isinstance(y, tuple) else y).float().numpy()

        inputs = [list(tensor.shape) for tensor in case.inputs]
        assert passes(kernel, op=op, dtype=dtype, inputs=inputs, attrs=case.attrs), case


def standardise(x, variance=np.var, root=lambda variance: np.sqrt(variance + np.float32(1e-5))):
    return (x - x.mean(-1, keepdims=True)) / root(variance(x, -1)[..., None])


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        ({"normal": [1000, 1]}, {"variance": lambda x, axis: (x * x).mean(axis) - x.mean(axis) ** 2}),
        ({"normal": [0, 1]}, {"variance": lambda x, axis: x.var(axis, ddof=1)}),
        ({"normal": [0, 0.002]}, {"root": lambda variance: np.sqrt(variance) + 1e-5}),
    ],
)
@pytest.mark.parametrize("op", ["LayerNormalization", "InstanceNormalization"])
def test_usual_faults_of_the_variance_fail(op, data, fault):
    size = 61 if op == "LayerNormalization" else 1
    test = {"op": op, "inputs": [[9, 1, 61], [size], [size]], "data": data}
    assert passes(lambda x, scale, bias: standardise(x) * scale + bias, **test)
    assert not passes(lambda x, scale, bias: standardise(x, **fault) * scale + bias, **test)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_batch_norm_may_fold_its_parameters(dtype):
    around_50 = {"normal": [50, 1]}
    inputs = [{"shape": [65, 9], "data": around_50}, [9], [9], {"shape": [9], "data": around_50}, [9]]

    def folded(x, scale, bias, mean, variance, epsilon=1e-2):
        gain = scale / np.sqrt(variance + epsilon)
        return x * gain + (bias - mean * gain)

    test = {"op": "BatchNormalization", "dtype": dtype, "inputs": inputs, "attrs": {"epsilon": 1e-2}}
    assert passes(folded, **test)
    assert not passes(lambda *arrays: folded(*arrays, epsilon=0), **test)


def test_rms_norm_may_not_square_in_float16():
    test = {"op": "RMSNormalization", "dtype": "float16", "inputs": [[3, 16], [16]], "data": {"normal": [0, 3000]}}
    assert passes(lambda x, scale: x / np.sqrt(np.square(x, dtype="f4").mean(-1, keepdims=True)) * scale, **test)
    assert not passes(lambda x, scale: x / np.sqrt((x * x).mean(-1, keepdims=True)) * scale, **test)


def test_squares_beyond_float32_leave_only_their_own_row_open():
    test = {"op": "LayerNormalization", "inputs": [{"values": [[3e38, -3e38], [1, 3]]}, {"values": [1, 1]}]}
    assert passes(lambda x, scale: standardise(x), **test)
    assert not passes(lambda x, scale: np.zeros_like(x), **test)


def test_a_mask_of_the_lowest_float16_earns_no_room():
    test = {"op": "Softmax", "dtype": "float16", "inputs": [{"values": [[30, 29, -65504]]}]}
    assert passes(lambda x: [[0.7311, 0.2689, 0]], **test)
    assert not passes(lambda x: [[0.5, 0.5, 0]], **test)


def test_log_softmax_keeps_what_a_softmax_would_lose():
    (y,) = evaluate("LogSoftmax", [np.float32([[0, -2000, -math.inf]])])
    assert y.tolist() == [[0, -2000, -math.inf]]


def test_hardmax_takes_the_first_of_equals():
    assert evaluate("Hardmax", [np.float32([[-3, -1, -1]])])[0].tolist() == [[0, 1, 0]]


def test_a_row_of_zeros_has_no_direction():
    assert evaluate("LpNormalization", [np.float32([[0, 0], [0, -2]])])[0].tolist() == [[0, 0], [0, -1]]


@pytest.mark.parametrize(
    ("op", "inputs", "keys", "words"),
    [
        ("GroupNormalization", [[1, 6, 2], [6], [6]], {"attrs": {"num_groups": 4}}, "does not divide"),
        ("GroupNormalization", [[1, 6, 2], [6], [6]], {"attrs": {"num_groups": 3}, "opset": 18}, "shape [3]"),
        ("BatchNormalization", [[1, 3, 2], [3], [3], [3], [2]], {}, "input_var must have shape [3]"),
        ("BatchNormalization", [[1, 3, 2], [3], [3], [3], [3]], {"outputs": ["running_mean"]}, "only 1 output"),
        ("MeanVarianceNormalization", [[2, 3]], {}, "out of range"),
        ("LRN", [[1, 3, 2]], {"attrs": {"size": 0}}, "size must be"),
    ],
)
def test_bad_cases_are_refused(op, inputs, keys, words):
    assert words in refusal(op=op, inputs=inputs, **keys)


@pytest.mark.parametrize("attrs", [{"size": 3}, {"size": 5, "alpha": 0.01}, {"size": 3, "alpha": 1.0, "beta": 1.3}])
def test_lrn_may_store_every_step_in_float16(attrs):
    def kernel(x):
        return F.local_response_norm(torch.tensor(x), **attrs).numpy()

    data = {"normal": [0, 30 if "beta" not in attrs else 3]}
    test = {"op": "LRN", "dtype": "float16", "inputs": [{"shape": [2, 17, 99], "data": data}], "attrs": attrs}
    assert passes(kernel, **test)
    assert not passes(lambda x: kernel(x) * 1.005, **test)


def test_batch_norm_may_fold_its_parameters_in_float16():
    def kernel(x, scale, bias, mean, variance, error=1):
        gain = scale / np.sqrt(variance + np.float16(1e-5))
        return x.astype(np.float32) * gain * error + (bias - mean * gain)

    test = {"op": "BatchNormalization", "dtype": "float16", "inputs": [[9, 999], *[[999]] * 4]}
    assert passes(kernel, **test)
    assert not passes(lambda *inputs: kernel(*inputs, error=1.003), **test)
