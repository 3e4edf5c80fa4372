"""A float8 product with a scale for each 1×128 block of A and each 128×128 block of B."""

import torch

import opvet

BLOCK = 128


def reference(a, b, a_scales, b_scales, dtype):
    a = a.float() * a_scales.repeat_interleave(BLOCK, 1)
    b = b.float() * b_scales.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)
    return (a @ b.T).to(dtype)


def kernel(a, b, a_scales, b_scales, dtype):
    total = torch.zeros(len(a), len(b))
    for block, (x, w) in enumerate(zip(a.split(BLOCK, 1), b.split(BLOCK, 1), strict=True)):
        scales = a_scales[:, block, None] * b_scales[:, block].repeat_interleave(BLOCK)
        total += x.float() @ w.float().T * scales
    return total.to(dtype)


def check(dtype):
    a, b = ((50 * torch.randn(rows, 512)).to(torch.float8_e4m3fn) for rows in (16, 256))
    a_scales, b_scales = (0.01 + 0.01 * torch.rand(rows, 4) for rows in (16, 2))
    return opvet.check(kernel, reference, (a, b, a_scales, b_scales), kwargs={"dtype": dtype})


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        print(dtype, f"{check(dtype).used:.0%}")
