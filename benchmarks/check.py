"""What a passing `opvet.check` costs, beside the same reference in float64 with `assert_close`.

    python benchmarks/check.py [--device cuda] [--tokens 2048] [--only NAME ...] [--types bfloat16]

Both sides run the kernel too. On a CPU the times are processor time, of one thread. The small cases are repeated.
"""

import argparse
import statistics
import time
from functools import partial

import torch
import torch.nn.functional as F

import opvet


def rms_norm(x, w):
    return (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * w


def swiglu(gate, up):
    return F.silu(gate) * up


def attention(q, k, v):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    is_later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    return scores.masked_fill(is_later, -torch.inf).softmax(-1) @ v


def cross_entropy(logits, labels):
    return F.cross_entropy(logits, labels, reduction="none")


def mlp(x, gate, up, down):
    return F.linear(swiglu(F.linear(x, gate), F.linear(x, up)), down)


def fused(function):
    """A sound kernel that is not the reference: float32 inside, and rounded once."""
    return lambda *xs: function(*(x.float() if x.is_floating_point() else x for x in xs)).to(xs[0].dtype)


def cases(tokens, width, head, words):
    """By name: the kernel, the reference and the shapes. A bare number stands for labels."""
    flash = partial(F.scaled_dot_product_attention, is_causal=True)
    wide, inner = (tokens, width), width * 11 // 4
    return {
        "rms_norm": (fused(lambda x, w: F.rms_norm(x, w.shape, w, 1e-6)), rms_norm, [wide, (width,)]),
        "swiglu": (fused(lambda gate, up: gate * up / (1 + (-gate).exp())), swiglu, [wide, wide]),
        "linear": (fused(lambda x, w: (w @ x.T).T), F.linear, [wide, (width, width)]),
        "attention": (fused(flash), attention, [(1, 4, tokens, head)] * 3),
        "cross_entropy": (fused(cross_entropy), cross_entropy, [(tokens // 4, words), words]),
        "mlp": (fused(mlp), mlp, [(tokens // 4, width), (inner, width), (inner, width), (width, inner)]),
    }


def drawn(shapes, dtype, device):
    torch.manual_seed(0)
    inputs = [torch.randint(each, shapes[0][:1]) if type(each) is int else torch.randn(each) for each in shapes]
    # Weights are scaled as a layer's are.
    inputs[1:] = [x * x.shape[-1] ** -0.5 if x.ndim == 2 and x.shape != shapes[0] else x for x in inputs[1:]]
    return [x.to(device, dtype if x.is_floating_point() else x.dtype) for x in inputs]


def by_hand(kernel, reference, inputs, grad):
    def results(function, dtype):
        own = [x.detach().to(dtype).requires_grad_(grad) if x.is_floating_point() else x for x in inputs]
        y = function(*own)
        cotangent = [torch.randn(y.shape, generator=torch.Generator(y.device), device=y.device).to(y)] if grad else []
        return [y, *(torch.autograd.grad(y, [x for x in own if x.requires_grad], cotangent) if grad else ())]

    for got, right in zip(results(kernel, inputs[0].dtype), results(reference, torch.float64), strict=True):
        torch.testing.assert_close(got.double(), right, rtol=0.1, atol=10)


def seconds(run, device):
    clock = time.process_time if device == "cpu" else time.perf_counter
    start = clock()
    run()  # both sides end by reading a result, so a GPU has finished
    return clock() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--types", nargs="+", default=["float32", "bfloat16"])
    options = parser.parse_args()
    torch.set_num_threads(1)
    large, small = cases(options.tokens, 4096, 128, 32000), cases(32, 64, 32, 100)

    print("| Reference | Type | Gradients | float64, s | check, s | Ratio | Small case, ms |\n" + "|---" * 7 + "|")
    for name in options.only or large:
        for dtype, grad in ((dtype, grad) for dtype in options.types for grad in (False, True)):
            kernel, reference, shapes = small[name]
            inputs = drawn(shapes, getattr(torch, dtype), options.device)
            by_hand(kernel, reference, inputs, grad)
            check = partial(opvet.check, kernel, reference, grad=grad)
            repeated = statistics.median(seconds(partial(check, inputs), options.device) for _ in range(5))
            inputs = drawn(large[name][2], getattr(torch, dtype), options.device)
            plain = seconds(partial(by_hand, kernel, reference, inputs, grad), options.device)
            own = seconds(partial(check, inputs), options.device)
            figures = f"{plain:.2f} | {own:.2f} | {own / plain:.1f} | {repeated * 1000:.0f}"
            print(f"| {name} | {dtype} | {'yes' if grad else 'no'} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
