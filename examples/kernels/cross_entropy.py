"""Cross-entropy in Triton, with a running maximum over blocks of the vocabulary. The losses are float32."""

import torch
import triton
import triton.language as tl

import opvet

BLOCK = 512


def reference(logits, labels):
    return torch.nn.functional.cross_entropy(logits.float(), labels, ignore_index=-100, reduction="none")


@triton.jit
def forward(Logits, Labels, Losses, Lse, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    peak, total = -float("inf"), 0.0
    for start in range(0, n, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(Logits + row * n + columns, columns < n, -float("inf")).to(tl.float32)
        new_peak = tl.maximum(peak, tl.max(x))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(x - new_peak))
        peak = new_peak
    label, lse = tl.load(Labels + row), peak + tl.log(total)
    chosen = tl.load(Logits + row * n + label, label >= 0).to(tl.float32)
    tl.store(Losses + row, tl.where(label >= 0, lse - chosen, 0.0))
    tl.store(Lse + row, lse)


@triton.jit
def backward(Logits, Labels, Lse, dLosses, dLogits, n, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    label = tl.load(Labels + row)
    p = tl.exp(tl.load(Logits + row * n + columns, columns < n).to(tl.float32) - tl.load(Lse + row))
    weight = tl.where(label >= 0, tl.load(dLosses + row), 0.0)
    tl.store(dLogits + row * n + columns, tl.where(columns == label, p - 1, p) * weight, columns < n)


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(context, logits, labels):
        rows, n = logits.shape
        losses, lse = (logits.new_empty(rows, dtype=torch.float32) for _ in range(2))
        forward[(rows,)](logits, labels, losses, lse, n, BLOCK)
        context.save_for_backward(logits, labels, lse)
        return losses

    @staticmethod
    def backward(context, dlosses):
        logits, labels, lse = context.saved_tensors
        (rows, n), dlogits = logits.shape, torch.empty_like(logits)
        backward[rows, triton.cdiv(n, BLOCK)](logits, labels, lse, dlosses.contiguous(), dlogits, n, BLOCK)
        return dlogits, None


def check(dtype):
    logits, labels = 2 * torch.randn(6, 1000, dtype=dtype), torch.randint(1000, (6,))
    labels[2] = -100
    return opvet.check(CrossEntropy.apply, reference, (logits, labels), grad=True)


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        print(dtype, f"{check(dtype).used:.0%}")
