"""Causal flash attention in Triton, forward and backward. It also returns each row's log-sum-exp."""

import torch
import triton
import triton.language as tl

import opvet

BLOCK = 32


def reference(q, k, v):
    scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
    scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
    return scores.softmax(-1).to(v.dtype) @ v, scores.logsumexp(-1).detach()


@triton.jit
def load(x, rows, n, D: tl.constexpr):
    return tl.load(x + (tl.program_id(1) * n + rows[:, None]) * D + tl.arange(0, D), rows[:, None] < n, 0.0)


@triton.jit
def store(x, rows, n, values, D: tl.constexpr):
    tl.store(x + (tl.program_id(1) * n + rows[:, None]) * D + tl.arange(0, D), values, rows[:, None] < n)


@triton.jit
def dot(a, b):
    return tl.dot(a.to(b.dtype), b, input_precision="ieee")


@triton.jit
def scores_of(q, k, rows, columns, scale):
    return tl.where(columns <= rows[:, None], dot(q, tl.trans(k)) * scale, -float("inf"))


@triton.jit
def forward(Q, K, V, Out, Lse, n, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    q = load(Q, rows, n, D)
    peak = tl.full([BLOCK], -float("inf"), tl.float32)
    total, out = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK, D], tl.float32)
    for block in range(tl.program_id(0) + 1):
        columns = block * BLOCK + tl.arange(0, BLOCK)
        scores = scores_of(q, load(K, columns, n, D), rows, columns, scale)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        p, shrink = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        total = total * shrink + tl.sum(p, 1)
        out = out * shrink[:, None] + dot(p, load(V, columns, n, D))
        peak = new_peak
    store(Out, rows, n, out / total[:, None], D)
    tl.store(Lse + tl.program_id(1) * n + rows, peak + tl.log(total), rows < n)


@triton.jit
def backward(Q, K, V, Out, Lse, dOut, dQ, dK, dV, n, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    k, v = load(K, columns, n, D), load(V, columns, n, D)
    dk, dv = tl.zeros([BLOCK, D], tl.float32), tl.zeros([BLOCK, D], tl.float32)
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK)):
        rows = block * BLOCK + tl.arange(0, BLOCK)
        q, do = load(Q, rows, n, D), load(dOut, rows, n, D)
        lse = tl.load(Lse + tl.program_id(1) * n + rows, rows < n, 0.0)
        p = tl.exp(scores_of(q, k, rows, columns, scale) - lse[:, None])
        # rowsum(O·dO) stands for rowsum(P·dP), though O has been rounded.
        delta = tl.sum(load(Out, rows, n, D).to(tl.float32) * do.to(tl.float32), 1)
        ds = p * (dot(do, tl.trans(v)) - delta[:, None])
        dv += dot(tl.trans(p), do)
        dk += dot(tl.trans(ds), q)
        places = dQ + (tl.program_id(1) * n + rows[:, None]) * D + tl.arange(0, D)
        tl.atomic_add(places, dot(ds, k) * scale, rows[:, None] < n)
    store(dK, columns, n, dk * scale, D)
    store(dV, columns, n, dv, D)


class FlashAttention(torch.autograd.Function):
    @staticmethod
    def forward(context, q, k, v):
        heads, n, d = q.shape
        out, lse = torch.empty_like(q), q.new_empty(heads, n, dtype=torch.float32)
        forward[triton.cdiv(n, BLOCK), heads](q, k, v, out, lse, n, d**-0.5, d, BLOCK)
        context.save_for_backward(q, k, v, out, lse)
        context.mark_non_differentiable(lse)
        return out, lse

    @staticmethod
    def backward(context, dout, _):
        q, k, v, out, lse = context.saved_tensors
        heads, n, d = q.shape
        dq, dk, dv = torch.zeros_like(q, dtype=torch.float32), torch.empty_like(k), torch.empty_like(v)
        grid = triton.cdiv(n, BLOCK), heads
        backward[grid](q, k, v, out, lse, dout.contiguous(), dq, dk, dv, n, d**-0.5, d, BLOCK)
        return dq.to(q.dtype), dk, dv


def check(dtype, sharpness=1, offset=0):
    """A sharpness makes the weights peaked. With that or an offset in V, rowsum(O·dO) loses most of its digits."""
    q, k, v = torch.randn(3, 2, 50, 32)
    inputs = (q * sharpness).to(dtype), k.to(dtype), (v + offset).to(dtype)
    return opvet.check(FlashAttention.apply, reference, inputs, grad=True)


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        print(dtype, *(f"{each.used:.0%}" for each in (check(dtype), check(dtype, 8), check(dtype, offset=10))))
