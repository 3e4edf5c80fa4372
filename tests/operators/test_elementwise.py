"""Elementwise operators: right values, agreement with PyTorch, and what their allowances let through."""

from functools import reduce
from math import inf, nan

import numpy as np
import pytest
from scipy.special import erf

from judging import accepts, accepts_values, computed, in_torch
from opvet.cases.mistakes import Invalid
from opvet.core.errors import InvalidCase
from support import OPERATORS, evaluate, inputs_of, job_of, sampled_jobs

torch = pytest.importorskip("torch")
F = torch.nn.functional

FLOATS = ("float64", "float32", "float16", "bfloat16")
MATHS = "Reciprocal Sqrt Exp Log Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Erf Sigmoid".split()  # noqa: SIM905
SMOOTH = {
    **{op: getattr(torch, op.lower()) for op in MATHS},
    "Softplus": lambda x: F.softplus(x, threshold=40),
    "Softsign": F.softsign,
    "Elu": F.elu,
    "Selu": lambda x, alpha, gamma: gamma * F.elu(x, alpha),
    "Celu": F.celu,
    "Gelu": F.gelu,
    "Mish": F.mish,
    "Swish": lambda x, alpha: x * torch.sigmoid(alpha * x),
    "HardSwish": F.hardswish,
    "HardSigmoid": lambda x, alpha, beta: (alpha * x + beta).clamp(0, 1),
    "LeakyRelu": lambda x, alpha: F.leaky_relu(x, alpha),
}
ON_NUMBERS = {
    **{op: getattr(torch, op.lower()) for op in ("Abs", "Neg", "Sign", "Relu", "Add", "Sub", "Mul", "Less", "Greater")},
    "Equal": torch.eq,
    "LessOrEqual": torch.le,
    "GreaterOrEqual": torch.ge,
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Mod": lambda a, b, fmod: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "Pow": lambda x, y: torch.pow(x, y) if x.dtype == y.dtype else torch.pow(*widened(x, y)),
    "Max": lambda *xs: reduce(torch.maximum, xs),
    "Min": lambda *xs: reduce(torch.minimum, xs),
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "Clip": lambda x, low=None, high=None: x if low is None and high is None else torch.clamp(x, low, high),
    "Where": torch.where,
    "Affine": lambda x, alpha, beta: x * alpha + beta if x.is_floating_point() else x * int(alpha) + int(beta),
}
ON_FLOATS = {
    **SMOOTH,
    **{op: getattr(torch, op.lower()) for op in ("Ceil", "Floor", "Round", "IsNaN")},
    "IsInf": lambda x, detect_negative, detect_positive: (
        (x.isneginf() & bool(detect_negative)) | (x.isposinf() & bool(detect_positive))
    ),
    "ThresholdedRelu": lambda x, alpha: F.threshold(x, alpha, 0),
    "Shrink": lambda x, bias, lambd: torch.where(x.abs() > lambd, x - x.sign() * bias, 0),
    "Sum": lambda *xs: reduce(torch.add, xs),
    "Mean": lambda *xs: reduce(torch.add, xs) / len(xs),
}
ON_INTEGERS = {
    **{f"Bitwise{name}": getattr(torch, f"bitwise_{name.lower()}") for name in ("And", "Or", "Xor", "Not")},
    "BitShift": lambda x, y, direction: x << y if direction == "LEFT" else x >> y,
}
ON_BOOLS = {op: getattr(torch, f"logical_{op.lower()}") for op in ("And", "Or", "Xor", "Not")}
PYTORCH = [
    pytest.param(op, function, dtypes, id=op)
    for table, dtypes in [
        (ON_NUMBERS, (*FLOATS, "int8", "int32", "int64")),
        (ON_FLOATS, FLOATS),
        (ON_INTEGERS, ("uint8", "int32", "int64")),
        (ON_BOOLS, ("bool",)),
    ]
    for op, function in table.items()
]


def widened(x, y):
    wide = torch.float64 if x.is_floating_point() or y.is_floating_point() else torch.int64
    return x.to(wide), y.to(wide)


@pytest.mark.parametrize(("op", "function", "dtypes"), PYTORCH)
def test_pytorch_passes_in_every_type(op, function, dtypes):
    for dtype in dtypes:
        for job in sampled_jobs(op, dtype, 8):
            assert accepts(job, in_torch(function)), job.case


@pytest.mark.parametrize("op", SMOOTH)
@pytest.mark.parametrize(("dtype", "error"), [("float64", 1e-12), ("float32", 2e-5), ("float16", 1e-2)])
def test_a_small_gain_error_fails(op, dtype, error):
    exact = in_torch(SMOOTH[op])
    job = job_of(op=op, dtype=dtype, inputs=[[2000]])
    assert not accepts(job, lambda x, **attrs: exact(x.astype(np.float64), **attrs) * (1 + error))


@pytest.mark.parametrize(
    ("op", "kernel"),
    [
        ("Sigmoid", lambda x: 0.5 * np.tanh(0.5 * x.astype(np.float32)) + 0.5),
        ("Softplus", lambda x: np.maximum(x, 0) + np.log(1 + np.exp(-np.abs(x)))),
        ("Elu", lambda x, alpha: np.where(x < 0, alpha * (np.exp(x) - 1), x)),
        ("Selu", lambda x, alpha, gamma: gamma * np.where(x < 0, alpha * np.exp(x) - alpha, x)),
        ("Gelu", lambda x, approximate: 0.5 * x * (1 + erf(x * 0.5**0.5).astype(x.dtype))),
        ("Mish", lambda x: x * np.tanh(np.maximum(x, 0) + np.log(1 + np.exp(-np.abs(x))))),
        ("HardSwish", lambda x: x * np.clip(x * (1 / 6) + 0.5, 0, 1)),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_formulas_with_no_relative_accuracy_in_their_tails_pass(op, kernel, dtype):
    data = {"log_uniform": [1e-6, 20], "signed": True}
    assert accepts(job_of(op=op, dtype=dtype, inputs=[[20000]], data=data), kernel)


def test_swish_may_magnify_the_absolute_error_of_sigmoid_but_not_without_end():
    def kernel(x, alpha):
        return x * (1 / (1 + np.exp(-x)) + 3 * 2.0**-24)

    assert accepts(job_of(op="Swish", inputs=[[2000]], data={"uniform": [-18, 18]}), kernel)
    assert not accepts(job_of(op="Swish", inputs=[[2000]], data={"uniform": [-1e4, 0]}), kernel)


@pytest.mark.parametrize(("asked", "given"), [("none", "tanh"), ("tanh", "none")])
def test_one_gelu_does_not_pass_for_the_other(asked, given):
    job = job_of(op="Gelu", inputs=[[100]], attrs={"approximate": asked})
    assert not accepts(job, in_torch(lambda x, approximate: F.gelu(x, approximate=given)))


@pytest.mark.parametrize(
    ("op", "values", "kernel"),
    [
        ("Softplus", [100.0], lambda x: np.log(1 + np.exp(x))),
        ("Tanh", [100.0], lambda x: (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1)),
        ("Sinh", [1e-5], lambda x: (np.exp(x) - np.exp(-x)) / 2),
        ("Round", [2.5], lambda x: np.floor(x + 0.5)),
        ("Erf", [nan], lambda x: erf(np.fmin(x, 4))),
    ],
)
def test_naive_formulas_fail_where_they_break(op, values, kernel):
    assert not accepts(job_of(op=op, inputs=[{"values": values}]), kernel)


def test_the_float64_erf_reference_leaves_most_of_the_allowance_to_the_kernel():
    mpmath = pytest.importorskip("mpmath")
    x = np.random.default_rng(0).uniform(-6, 6, 500) ** 3 / 36
    with mpmath.workdps(30):
        errors = [abs(mpmath.erf(a) - y) / np.spacing(abs(y)) for a, y in zip(x, evaluate("Erf", [x])[0], strict=True)]
    assert max(errors) < 3


BIG = 2**53 + 1


@pytest.mark.parametrize(
    ("op", "dtype", "inputs", "attrs", "expected"),
    [
        ("Pow", "int64", [[3, 7, -3, 0], [39, 21, 39, 0]], {}, [3**39, 7**21, -(3**39), 1]),
        ("Pow", "int32", [[1, -1, -1, 2], [-3, -3, -2, -1]], {}, [1, -1, 1, 0]),
        ("Pow", "uint64", [[3], {"dtype": "int8", "values": [40]}], {}, [3**40]),
        ("Pow", "float32", [[-300, -1, -1], {"dtype": "int64", "values": [2, BIG, BIG + 1]}], {}, [90000, -1, 1]),
        ("Mod", "int64", [[BIG, 2**62 + 3, -(2**63)], [2, 10, -1]], {"fmod": 1}, [1, 7, 0]),
        ("Mod", "int64", [[-7, 7, -7], [3, -3, -3]], {}, [2, -2, -1]),
        ("Mod", "int8", [[-7, 7, -128], [3, -3, -1]], {"fmod": 1}, [-1, 1, 0]),
        ("Mod", "float32", [[2.0**100, 5, inf], [3, inf, 2]], {"fmod": 1}, [1, 5, nan]),
        ("Div", "int64", [[-11, 11, 3 * BIG, -(2**63)], [3, -3, 3, 2]], {}, [-3, -3, BIG, -(2**62)]),
        ("Div", "uint64", [[2**64 - 1], [2]], {}, [2**63 - 1]),
        ("Sub", "uint64", [[2**64 - 1], [2]], {}, [2**64 - 3]),
        ("Sign", "int64", [[2**31 + 5, -(2**40), 0]], {}, [1, -1, 0]),
        ("Max", "int64", [[BIG, -BIG], [BIG - 1], 1], {}, [BIG, BIG - 1]),
        ("Equal", "int64", [[BIG], [BIG - 1]], {}, [False]),
        ("LessOrEqual", "float32", [[nan, 1], [nan, 1]], {}, [False, True]),
        ("Shrink", "int64", [[BIG + 2, -BIG - 2, 1]], {"bias": 2.0, "lambd": 1.5}, [BIG, -BIG, 0]),
        ("Shrink", "uint8", [[0, 1, 200]], {"bias": 1.0, "lambd": 1.0}, [0, 0, 199]),
        ("Round", "float32", [[0.5, 1.5, -2.5, 0.49999997, 8388609]], {}, [0, 2, -2, 0, 8388609]),
        ("PRelu", "float32", [[inf, -2, 3], [0, 0.5, nan]], {}, [inf, -1, 3]),
        ("Celu", "float32", [[-1, 1]], {"alpha": -2.0}, [np.float32(-2 * np.expm1(0.5)), 1]),
        ("Softplus", "float32", [[1000, -inf]], {}, [1000, 0]),
        ("Clip", "float16", [[-5, 60000], 1], {}, [1, 60000]),
        ("Clip", "int8", [[-5, 9], 4, 2], {}, [2, 2]),
        ("BitShift", "uint8", [[255, 1], [4, 7]], {"direction": "LEFT"}, [240, 128]),
        ("BitShift", "uint64", [[2**64 - 1], [1]], {"direction": "RIGHT"}, [2**63 - 1]),
        ("BitwiseNot", "uint4", [[0, 5]], {}, [15, 10]),
        ("Where", "float32", [[True, False], [1, nan], [inf, 2]], {}, [1, 2]),
        ("Cast", "float16", [[nan, -0.0, 6e-8]], {"to": "bool"}, [True, False, True]),
        ("Cast", "int16", [[200, -129]], {"to": "int8"}, [-56, 127]),
        ("Cast", "int8", [[9, -1]], {"to": "int4"}, [-7, -1]),
        ("Cast", "int8", [[-1]], {"to": "uint64"}, [2**64 - 1]),
        ("Cast", "float32", [[-2.75, 2.75]], {"to": "int32"}, [-2, 2]),
        ("Cast", "float64", [[2.0**63]], {"to": "uint64"}, [2**63]),
        ("Cast", "float32", [[-7.5, 7.5]], {"to": "int4"}, [-7, 7]),
        ("Cast", "int64", [[2**60 + 2**36 + 1]], {"to": "float32"}, [2**60 + 2**37]),
        ("Cast", "int32", [[65519, 65520]], {"to": "float16"}, [65504, inf]),
        ("Cast", "float32", [[17, 19, 1e3, -inf, nan]], {"to": "float8_e4m3fn"}, [16, 20, 448, -448, nan]),
        ("Cast", "float32", [[464, 465, inf]], {"to": "float8_e4m3fn", "saturate": 0}, [448, nan, nan]),
        ("Cast", "float32", [[61440, inf]], {"to": "float8_e5m2"}, [57344, 57344]),
        ("Cast", "float32", [[61439, 61440]], {"to": "float8_e5m2", "saturate": 0}, [57344, inf]),
        ("CastLike", "int32", [[1000], {"dtype": "float8_e4m3fn", "shape": [2, 2]}], {}, [448]),
    ],
)
def test_right_values(op, dtype, inputs, attrs, expected):
    np.testing.assert_equal(computed(op, inputs, dtype=dtype, attrs=attrs), expected)


@pytest.mark.parametrize(
    ("op", "dtype", "inputs", "attrs", "right", "wrong"),
    [
        ("Max", "float32", [[nan], [2]], {}, [[nan], [2]], [[3]]),
        ("Relu", "float32", [[nan]], {}, [[nan], [0]], [[1]]),
        ("Gelu", "float32", [[-inf]], {}, [[nan], [0]], [[-inf]]),
        ("Softsign", "float32", [[inf]], {}, [[nan], [1]], [[0]]),
        ("Add", "int8", [[100], [100]], {}, [[-56], [127]], [[0]]),
        ("Div", "int32", [[1, 7], [0, -2]], {}, [[0, -3], [-1, -3]], [[0, -4]]),
        ("Pow", "int32", [[5], {"dtype": "float32", "values": [2]}], {}, [[25]], [[24], [26]]),
        ("Pow", "int32", [[5], {"dtype": "float32", "values": [0.5]}], {}, [[2], [3]], [[1], [4]]),
        ("Pow", "int64", [[3], [39]], {}, [[3**39]], [[int(3.0**39)]]),
        ("Sum", "float16", [[6e4], [6e4], [-6e4]], {}, [[6e4], [inf]], [[0]]),
        ("Cast", "float32", [[1e10, nan, 1.75]], {"to": "int32"}, [[0, 5, 1], [2**31 - 1, 0, 1]], [[0, 0, 2]]),
        ("Cast", "float32", [[2.5]], {"to": "int4"}, [[2], [3]], [[1]]),
        ("Cast", "float32", [[2051]], {"to": "float16"}, [[2052]], [[2050]]),
        ("Cast", "float32", [[6e-8]], {"to": "float16"}, [[6e-8]], [[0]]),
        ("Cast", "float64", [[2049 + 1e-9]], {"to": "float16"}, [[2050], [2048]], [[2052]]),
        ("Dropout", "float32", [[3], 0.25, True], {}, [[4], [0]], [[3]]),
        ("Dropout", "float32", [[3], 0.25], {}, [[3]], [[4], [0]]),
    ],
)
def test_what_onnx_leaves_open_and_what_it_does_not(op, dtype, inputs, attrs, right, wrong):
    verdicts = [accepts_values(op, inputs, y, dtype=dtype, attrs=attrs) for y in right + wrong]
    assert verdicts == [True] * len(right) + [False] * len(wrong)


@pytest.mark.parametrize(("opset", "passes"), [(24, True), (28, False)])
def test_a_shift_by_the_whole_width_is_open_until_opset_28(opset, passes):
    test = {"dtype": "uint32", "opset": opset, "attrs": {"direction": "LEFT"}}
    assert accepts_values("BitShift", [[5], [32]], [0], **test)
    assert accepts_values("BitShift", [[5], [32]], [5], **test) == passes


@pytest.mark.parametrize("op", [*SMOOTH, "Div", "Mod", "Pow"])
def test_default_data_stays_in_the_domain(op):
    for dtype in FLOATS:
        job = job_of(op=op, dtype=dtype, inputs=[[3000]] * len(OPERATORS[op].signature_at(24).inputs))
        assert np.isfinite(OPERATORS[op].evaluate(job.case, inputs_of(job))[0].astype(np.float64)).all()


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ({"op": "Add", "inputs": [[2], [3]]}, "do not broadcast"),
        ({"op": "Add", "inputs": [{"shape": [2], "dtype": t} for t in ("uint64", "int64")]}, "does not mix"),
        ({"op": "PRelu", "inputs": [[3], [2, 3]]}, "does not broadcast to"),
        ({"op": "Sum", "opset": 7, "inputs": [[2, 3], [3]]}, "must have shape"),
        ({"op": "Celu", "inputs": [[3]], "attrs": {"alpha": 0}}, "cannot be 0"),
        ({"op": "Gelu", "inputs": [[3]], "attrs": {"approximate": "tan"}}, "did you mean 'tanh'"),
        ({"op": "Cast", "inputs": [[3]], "attrs": {"to": 8}}, "no type with the ONNX code 8"),
    ],
)
def test_invalid_cases_say_why(test, message):
    with pytest.raises((InvalidCase, Invalid), match=message):
        job_of(**test)


@pytest.mark.parametrize("constant", [False, True])
def test_only_a_known_divisor_may_become_a_float16_reciprocal(constant):
    job = job_of(op="Div", dtype="float16", inputs=[[9, 67], {"shape": [67], "constant": constant}])
    assert accepts(job, lambda a, b: a * (1 / b)) == constant
    assert not accepts(job, lambda a, b: a * np.nextafter(1 / b, np.float16(0)))
