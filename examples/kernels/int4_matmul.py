"""A product with 4-bit weights, two to a byte, with a scale and a zero point for each group of 64."""

import torch

import opvet

GROUP = 64


def reference(x, packed, scales, zeros):
    levels = torch.stack([packed & 15, packed >> 4], -1).view(len(packed), -1, GROUP)
    weights = (levels.to(x.dtype) - zeros[..., None].to(x.dtype)) * scales[..., None]
    return x @ weights.flatten(1).T


def kernel(x, packed, scales, zeros):
    total = torch.zeros(len(x), len(packed))
    for group, (part, pairs) in enumerate(zip(x.float().split(GROUP, 1), packed.split(GROUP // 2, 1), strict=True)):
        low, high = ((levels.float() - zeros[:, group, None]).T for levels in (pairs % 16, pairs // 16))
        total += (part[:, 0::2] @ low + part[:, 1::2] @ high) * scales[:, group].float()
    return total.to(x.dtype)


def check(dtype):
    x, packed = torch.randn(8, 512, dtype=dtype), torch.randint(256, (96, 256), dtype=torch.uint8)
    scales, zeros = (0.01 + 0.01 * torch.rand(96, 8)).to(dtype), torch.randint(6, 10, (96, 8), dtype=torch.uint8)
    return opvet.check(kernel, reference, (x, packed, scales, zeros))


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        print(dtype, f"{check(dtype).used:.0%}")
