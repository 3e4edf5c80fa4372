import numpy as np
import pytest
import torch

import opvet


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
