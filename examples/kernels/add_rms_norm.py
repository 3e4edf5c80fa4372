"""Add and RMSNorm in Triton, in place: `residual` becomes the sum, and `x` its norm."""

import torch
import triton
import triton.language as tl

import opvet


def reference(x, residual, weight, eps):
    total = x.float() + residual.float()
    residual.copy_(total)
    normed = total * torch.rsqrt(total.square().mean(-1, keepdim=True) + eps)
    x.copy_(normed.to(x.dtype) * weight)


@triton.jit
def add_and_norm(X, Residual, Weight, n, eps, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    places, inside = tl.program_id(0) * n + columns, columns < n
    total = tl.load(X + places, inside, 0.0).to(tl.float32) + tl.load(Residual + places, inside, 0.0).to(tl.float32)
    tl.store(Residual + places, total, inside)
    normed = total * tl.rsqrt(tl.sum(total * total) / n + eps)
    tl.store(X + places, normed * tl.load(Weight + columns, inside).to(tl.float32), inside)


def kernel(x, residual, weight, eps):
    rows, n = x.shape
    add_and_norm[(rows,)](x, residual, weight, n, eps, triton.next_power_of_2(n))


def check(dtype):
    # Rows of small values show what becomes of eps.
    x, residual = (torch.randn(2, 8, 1000) * torch.logspace(-2.5, 1, 8)[:, None]).to(dtype)
    inputs = x.clone(), residual.clone(), torch.randn(1000, dtype=dtype)
    return opvet.check(kernel, reference, inputs, kwargs={"eps": 1e-5})


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        print(dtype, f"{check(dtype).used:.0%}")
