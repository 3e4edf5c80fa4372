import numpy as np
import pytest
import torch

import opvet
from opvet.operators.torch_names import _BY_OPERATOR
from support import OPERATORS


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_pytorch_tensors_of_every_float_type(dtype):
    torch.manual_seed(0)
    a, b = torch.randn(33, 200, dtype=dtype, requires_grad=True), torch.randn(17, 200, dtype=dtype).T
    y = (a.double() @ b.double()).to(dtype).detach()
    opvet.assert_correct("MatMul", [a, b], y)
    y[:, 16] = 0
    with pytest.raises(AssertionError, match=r"33 of 561 elements are wrong.*left zero.*last column of 17"):
        opvet.assert_correct("MatMul", [a, b], y)


def test_names_attributes_and_plain_lists():
    x = np.random.default_rng(0).normal(size=(4, 9)).astype(np.float32)
    opvet.assert_correct("ReduceSum", {"data": x, "axes": [1]}, x.sum(1), attrs={"keepdims": 0})
    opvet.assert_correct("softmax", x, torch.softmax(torch.from_numpy(x), 0), {"axis": 0})
    opvet.assert_correct("Clip", [x, None, 0.5], np.minimum(x, 0.5))
    opvet.assert_correct("ReduceSum", [x], x.sum(), attrs={"keepdims": False})


def test_type_and_shape_come_before_values():
    x = np.ones((2, 3), np.float32)
    with pytest.raises(AssertionError, match="dtype float16, expected float32"):
        opvet.assert_correct("MatMul", [x, x.T], np.full((2, 2), 3, np.float16))
    with pytest.raises(AssertionError, match=r"shape \[3\], expected \[2, 3\]"):
        opvet.assert_correct("Relu", x, x[0])


def test_sixteen_bit_products_may_be_kept_in_float32():
    a = np.random.default_rng(0).normal(size=(16, 64)).astype(np.float16)
    y = a.astype(np.float32) @ a.T.astype(np.float32)
    opvet.assert_correct("MatMul", [a, a.T], y)
    with pytest.raises(AssertionError):
        opvet.assert_correct("MatMul", [a, a.T], y.astype(np.float16).astype(np.float32))


def test_a_bad_call_is_not_a_failed_assertion():
    with pytest.raises(opvet.UsageError, match="did you mean 'alpha'"):
        opvet.assert_correct("Gemm", [np.ones((1, 1))] * 2, np.ones((1, 1)), {"alhpa": 2.0})
    with pytest.raises(opvet.UsageError, match="unknown precision 'tf23'; did you mean 'tf32'"):
        opvet.assert_correct("Relu", np.ones(1), np.ones(1), precision="tf23")


def test_the_caller_s_arrays_are_left_as_they_were():
    x = np.ones(3, np.float32)
    opvet.assert_correct("Relu", x, x)
    assert x.flags.writeable


def usual_outputs():
    torch.manual_seed(0)
    x, weight, labels = torch.randn(16, 100).bfloat16(), torch.randn(100), torch.randint(100, (16,))
    a, q = torch.randn(32, 64).to(torch.float8_e4m3fn), torch.randint(-99, 99, (8, 64), dtype=torch.int8)
    normed = torch.rms_norm(x.float(), (100,), eps=1e-5)
    return {
        "bfloat16 of float8": ("MatMul", [a, a.T], (a.float() @ a.float().T).bfloat16()),
        "float16 of float8": ("MatMul", [a, a.T], (a.float() @ a.float().T).half()),
        "loss": ("SoftmaxCrossEntropyLoss", [x, labels], torch.nn.functional.cross_entropy(x.float(), labels)),
        "softmax": ("Softmax", [x], x.softmax(-1, dtype=torch.float32)),
        "indices": ("ArgMax", [x.float()], x.argmax(0, keepdim=True).int()),
        "float32 weight": ("RMSNormalization", [x, weight], (normed * weight).bfloat16()),
        "cast before a float32 weight": ("RMSNormalization", [x, weight], normed.bfloat16() * weight),
        "promoted": ("Mul", [x, weight], x * weight),
        "weight first": ("Mul", [weight, x], (x * weight).bfloat16()),
        "integer sum": ("ReduceSum", [q, [1]], q.sum(1, keepdim=True)),
        "dequantised": ("DequantizeLinear", [q, torch.tensor(0.1)], (q * 0.1).bfloat16()),
    }


@pytest.mark.parametrize("name", usual_outputs())
def test_a_usual_output_type_is_taken_and_its_values_are_still_judged(name):
    op, inputs, y = usual_outputs()[name]
    opvet.assert_correct(op, inputs, y)
    with pytest.raises(AssertionError, match=r"wrong\. (?!\w+ has dtype)"):
        opvet.assert_correct(op, inputs, y * 1.05 if y.is_floating_point() else y + 1)


def test_an_unusual_output_type_is_a_fault():
    x, scale = torch.randn(4, 8), torch.tensor(2.0).half()
    for op, inputs, y, attrs in [
        ("Relu", x.half(), x.half().relu().float(), None),
        ("Softmax", x, x.double().softmax(-1), None),
        ("Softmax", x.half(), x.softmax(-1).bfloat16(), None),
        ("Mul", [x, scale], (2 * x).half(), None),
        ("Cast", x, x, {"to": "float16"}),
        ("ArgMax", x, x.argmax(0, keepdim=True).short(), None),
        ("Abs", x.long(), x.long().abs().int(), None),
    ]:
        with pytest.raises(AssertionError, match="has dtype"):
            opvet.assert_correct(op, inputs, y, attrs)


def test_steps():
    torch.manual_seed(0)
    a, b = torch.randn(2, 32, 32)
    opvet.assert_correct(steps=["MatMul", "Relu"], inputs=[a, b], outputs=(a @ b).relu())
    with pytest.raises(AssertionError, match="mine is wrong"):
        opvet.assert_correct("mine", [a, b], (a @ b).abs(), steps=["MatMul", "Relu"])
    best, where = (a @ b).topk(2)
    steps = [{"op": "MatMul", "inputs": ["a", "b"]}, {"op": "TopK", "inputs": ["_", "k"], "output": ["best", "where"]}]
    opvet.assert_correct(steps=steps, inputs={"a": a, "b": b, "k": [2]}, outputs=[best, where.int()])
    with pytest.raises(opvet.UsageError, match="did you mean 'Swish'"):
        opvet.assert_correct(steps=["MatMul", "silu"], inputs=[a, b], outputs=a)
    with pytest.raises(opvet.UsageError, match="steps="):
        opvet.assert_correct(["MatMul", "Relu"], [a, b], a)


def test_a_scaled_float8_product_is_not_rounded_to_float8_on_the_way():
    torch.manual_seed(0)
    a, b = torch.randn(2, 32, 32).to(torch.float8_e4m3fn)
    steps = [{"op": "MatMul", "inputs": ["a", "b"]}, {"op": "Mul", "inputs": ["_", "scale"]}]
    inputs, product = {"a": a, "b": b, "scale": torch.tensor(0.3)}, a.float() @ b.float()
    opvet.assert_correct(steps=steps, inputs=inputs, outputs=(product * 0.3).bfloat16())
    with pytest.raises(AssertionError):
        opvet.assert_correct(steps=steps, inputs=inputs, outputs=(product.to(a.dtype).float() * 0.3).bfloat16())


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("silu", "'Swish'"),
        ("rms_norm", "'RMSNormalization'"),
        ("LayerNorm", "'LayerNormalization'"),
        ("linear", "'Gemm', with transB=1"),
        ("torch.nn.functional.scaled_dot_product_attention", "'Attention'"),
        ("log_softmax", "'LogSoftmax'"),
    ],
)
def test_pytorch_s_names_lead_to_onnx_s(name, advice):
    with pytest.raises(opvet.UsageError, match=f"did you mean {advice}"):
        opvet.assert_correct(name, np.ones(1), np.ones(1))


def test_a_name_that_both_have_is_told_apart():
    with pytest.raises(AssertionError, match=r"This is ONNX's Sum\. For PyTorch's sum, see ReduceSum"):
        opvet.assert_correct("sum", np.ones(3), np.ones(3).sum())


def test_every_suggested_operator_exists():
    assert {ours.partition(",")[0] for ours in _BY_OPERATOR if not ours.startswith("steps")} <= OPERATORS.keys()


def test_a_float64_kernel_may_take_a_default_as_it_is_printed(tmp_path):
    class Printed(opvet.Backend):
        name = "printed"

        def run(self, case, inputs):
            return [np.where(inputs[0] < 0, inputs[0] * float(f"{case.attrs['alpha']:g}"), inputs[0])]

    x = torch.linspace(-3, 1, 50, dtype=torch.float64)
    opvet.assert_correct("LeakyRelu", [x], torch.nn.functional.leaky_relu(x))
    with pytest.raises(AssertionError, match=r"alpha were 0\.01000001, not 0\.01\."):
        opvet.assert_correct("LeakyRelu", [x], torch.nn.functional.leaky_relu(x, 0.01000001))
    suite = tmp_path / "s.yaml"
    suite.write_text(
        "tests: [{op: LeakyRelu, dtype: float64, matrix: {a: [null, 0.3]}, inputs: [[9]], attrs: {alpha: $a}}]"
    )
    assert [result.status for result in opvet.run(suite, Printed, in_process=True)] == ["pass", "fail"]
