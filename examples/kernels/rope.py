"""Rotary embedding of queries and keys. The backward rotates the other way."""

import torch

import opvet


def reference(q, k, positions):
    size = q.shape[-1]
    angles = positions[:, None].float() * 10000 ** (-torch.arange(0, size, 2) / size)
    cos, sin = (each.repeat(1, 2).to(q.dtype) for each in (angles.cos(), angles.sin()))
    return tuple(x * cos + torch.cat([-x[..., size // 2 :], x[..., : size // 2]], -1) * sin for x in (q, k))


def rotated(x, angles):
    a, b = x.float().chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)


class Rope(torch.autograd.Function):
    @staticmethod
    def forward(context, q, k, positions):
        half = q.shape[-1] // 2
        context.angles = torch.outer(positions.float(), 1 / 10000 ** (torch.arange(half) / half))
        return rotated(q, context.angles), rotated(k, context.angles)

    @staticmethod
    def backward(context, dq, dk):
        return rotated(dq, -context.angles), rotated(dk, -context.angles), None


def check(dtype):
    q, k = torch.randn(4, 24, 64, dtype=dtype), torch.randn(2, 24, 64, dtype=dtype)
    return opvet.check(Rope.apply, reference, (q, k, torch.arange(3000, 3024)), grad=True)


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        print(dtype, f"{check(dtype).used:.0%}")
