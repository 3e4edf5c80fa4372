"""Mistakes that are smaller than the allowed rounding, and the sound kernels that must not be taken for them."""

import contextlib
import math

import pytest
import torch
import torch.nn.functional as F

import opvet

RANDOM = torch.Generator().manual_seed(0)
HALVES = [torch.float16, torch.bfloat16]
OTHER = {"none": "tanh", "tanh": "none"}


def normal(*shape):
    return torch.randn(shape, generator=RANDOM)


def fused_gelu(x, form):
    return F.gelu(x.float(), approximate=form).to(x.dtype)


def eager_gelu(x, form):
    if form == "tanh":
        return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x * 0.5 * (1 + torch.erf(x / math.sqrt(2)))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("form", OTHER)
def test_the_other_gelu_fails_and_the_right_one_passes(form, dtype):
    x = (2 * normal(4000)).to(dtype)
    for kernel in (fused_gelu, eager_gelu):
        opvet.assert_correct("Gelu", [x], kernel(x, form), {"approximate": form})
    with pytest.raises(AssertionError, match="approximate"):
        opvet.assert_correct("Gelu", [x], fused_gelu(x, OTHER[form]), {"approximate": form})


@pytest.mark.parametrize("form", OTHER)
def test_the_other_gelu_fails_step_by_step_too(form):
    x = (2 * normal(4000)).half()
    with pytest.raises(AssertionError, match="approximate"):
        opvet.assert_correct("Gelu", [x], eager_gelu(x, OTHER[form]), {"approximate": form})


@pytest.mark.parametrize("dtype", HALVES)
def test_a_stepwise_gelu_passes_on_any_narrow_range(dtype):
    """Its errors lean one way there, and may lean towards the other formula."""
    for start in torch.arange(-2.4, 4, 0.4).tolist():
        x = torch.linspace(start, start + 0.4, 300).to(dtype)
        for form in OTHER:
            opvet.assert_correct("Gelu", [x], eager_gelu(x, form), {"approximate": form})


def accumulated(a, b, block=8):
    y = torch.zeros(len(a), b.shape[1], dtype=a.dtype)
    for left, right in zip(a.float().split(block, 1), b.float().split(block), strict=True):
        y = (y + left @ right).to(a.dtype)
    return y


A, B = normal(16, 4096).bfloat16(), normal(4096, 64).bfloat16()


@pytest.mark.parametrize("multiply", [torch.matmul, accumulated])
@pytest.mark.parametrize(
    ("lost", "words"), [(range(1024, 1088), "numbers 1024 to 1087"), (range(4080, 4096), "last 16")]
)
def test_a_declared_accumulator_does_not_excuse_a_skipped_tile(multiply, lost, words):
    opvet.assert_correct("MatMul", [A, B], multiply(A, B), precision="bfloat16-accumulate")
    y = multiply(A.index_fill(1, torch.tensor(lost), 0), B)
    with pytest.raises(AssertionError, match=f"lacks (the )?{words} of its 4096 terms"):
        opvet.assert_correct("MatMul", [A, B], y, precision="bfloat16-accumulate")


@pytest.mark.parametrize(
    "a", [A.abs(), 3 + A / 100, A.index_fill(1, torch.tensor(0), 1e4)], ids=["one sign", "large mean", "huge first"]
)
def test_terms_that_a_declared_accumulator_absorbs_are_no_skipped_tile(a):
    a, b = a[:, :600], B[:600].abs()
    # So lossy a sum may be too loose to tell, but it must not fail.
    with contextlib.suppress(opvet.Inconclusive):
        opvet.assert_correct("MatMul", [a, b], accumulated(a, b, 1), precision="bfloat16-accumulate")
