"""A plugin of kernels, most of which have a fault that an attribute turns on."""

import ctypes

import torch
from torch.nn import functional

import opvet

calls = []


def plain_norm(x, w, eps=1e-6):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * w).to(x.dtype)


@opvet.kernel(reference=plain_norm)
def norm(x, w, eps=1e-6, *, block=1 << 20):
    calls.append(x)
    wide = x.float()
    squares = wide[:, :block].square().sum(-1, keepdim=True)
    return (wide * (squares / x.shape[1] + eps).rsqrt() * w).to(x.dtype)


@opvet.kernel(reference=functional.silu)
def silu(x, *, fault=None):
    calls.append(x)
    match fault:
        case "segfault":
            ctypes.string_at(0)
        case "raise":
            raise ValueError("too long")
        case "refuse":
            raise opvet.Unsupported("only even lengths")
        case "unwritten":
            return torch.empty_like(x)
        case "overrun":
            x.as_strided([x.numel() + 1], [1])[-1] = 0
        case "dense":
            x = x.as_strided(x.shape, (x.shape[1], 1))
        case "second":
            return functional.silu(x) * len(calls)
        case "gain":
            return functional.silu(x) * 1.01
    return functional.silu(x)


@opvet.kernel(reference=lambda a, b: a * b, name="product")
class Product(torch.autograd.Function):
    @staticmethod
    def forward(context, a, b, fault=None):
        context.save_for_backward(a, b)
        context.fault = fault
        return a * b

    @staticmethod
    def backward(context, dy):
        (a, b), fault = context.saved_tensors, context.fault
        if fault == "raise":
            raise ValueError("in backward")
        dy = dy.as_strided(dy.shape, (dy.shape[1], 1)) if fault == "dense" else dy
        return dy * b, None if fault == "missing" else dy * a * (1.05 if fault == "gain" else 1), None


def plain_loss(scores, targets, weight, out=None):
    return functional.cross_entropy(scores, targets, weight).to(out or scores.dtype)


@opvet.kernel(reference=plain_loss)
def loss(logits, labels, weight, out=None):
    return functional.nll_loss(logits.log_softmax(-1), labels, weight).to(torch.float16 if out else logits.dtype)


def accumulate(total, x):
    return total.add_(x)


opvet.kernel(accumulate, reference=accumulate)
opvet.kernel(lambda x: x.argmax(-1), reference=lambda x: x.argmax(-1), name="largest")
opvet.kernel(lambda x, dim: x.softmax(dim), reference=torch.softmax, name="softmax")
opvet.kernel(lambda a, b: a.bfloat16().float() @ b.bfloat16().float(), reference=torch.matmul, name="lossy")
opvet.kernel(
    lambda a, b: a.bfloat16().float() @ b.bfloat16().float(),
    reference=torch.matmul,
    name="declared",
    precision="bfloat16",
)
