"""SwiGLU in Triton, forward and backward, on the two halves of one projection."""

import torch
import triton
import triton.language as tl

import opvet


def reference(gate, up):
    return torch.nn.functional.silu(gate) * up


@triton.jit
def load(X, stride, n, BLOCK: tl.constexpr):
    return tl.load(X + tl.program_id(0) * stride + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < n).to(tl.float32)


@triton.jit
def store(X, values, n, BLOCK: tl.constexpr):
    tl.store(X + tl.program_id(0) * n + tl.arange(0, BLOCK), values, tl.arange(0, BLOCK) < n)


@triton.jit
def forward(Gate, Up, Y, stride, n, BLOCK: tl.constexpr):
    gate, up = load(Gate, stride, n, BLOCK), load(Up, stride, n, BLOCK)
    store(Y, gate * tl.sigmoid(gate) * up, n, BLOCK)


@triton.jit
def backward(Gate, Up, dY, dGate, dUp, stride, n, BLOCK: tl.constexpr):
    gate, up, dy = load(Gate, stride, n, BLOCK), load(Up, stride, n, BLOCK), load(dY, n, n, BLOCK)
    opening = tl.sigmoid(gate)
    store(dGate, dy * up * opening * (1 + gate * (1 - opening)), n, BLOCK)
    store(dUp, dy * gate * opening, n, BLOCK)


class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(context, gate, up):
        (rows, n), y = gate.shape, gate.new_empty(gate.shape)
        forward[(rows,)](gate, up, y, gate.stride(0), n, triton.next_power_of_2(n))
        context.save_for_backward(gate, up)
        return y

    @staticmethod
    def backward(context, dy):
        gate, up = context.saved_tensors
        (rows, n), dgate, dup = gate.shape, gate.new_empty(gate.shape), up.new_empty(up.shape)
        backward[(rows,)](gate, up, dy.contiguous(), dgate, dup, gate.stride(0), n, triton.next_power_of_2(n))
        return dgate, dup


def check(dtype):
    return opvet.check(SwiGLU.apply, reference, (3 * torch.randn(4, 2 * 700, dtype=dtype)).chunk(2, -1), grad=True)


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        print(dtype, f"{check(dtype).used:.0%}")
