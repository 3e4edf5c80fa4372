"""`opvet.check` on production GPU kernels, each as it is and with a planted gain. Needs a GPU.

    python benchmarks/gpu_kernels.py [--only NAME ...] [--types bfloat16] [--seed 0] [--unscreened]

The kernels are PyTorch's: FlashAttention, cuDNN, cuBLAS, its own CUDA code, and the Triton that `torch.compile` writes.
Exits with 1 if a kernel does not pass, or a gain does not fail.
"""

import argparse
import sys
import time
import warnings
from collections import Counter
from functools import partial

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from trials import GAINS, at_full_precision, by_reruns, outcome, with_gain

TOKENS, WIDTH, WORDS, WINDOW = 1000, 2048, 32000, 256


def attention(q, k, v, window=None):
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
    distance = (places := torch.arange(q.shape[2]))[:, None] - places
    is_hidden = (distance < 0) | (distance >= (window or len(places)))
    return scores.masked_fill(is_hidden, -torch.inf).softmax(-1).to(v.dtype) @ v


def fused_attention(backend, q, k, v):
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=q.shape != k.shape)


def windowed(q, k, v):
    mask = create_block_mask(lambda b, h, i, j: (j <= i) & (i - j < WINDOW), None, None, q.shape[2], k.shape[2])
    return torch.compile(flex_attention)(q, k, v, block_mask=mask)


def attentions(normal, dtype):
    q, k, v = (normal(2, 4, TOKENS, 64) for _ in range(3))
    data = {"": (q, k, v), " peaked": (q * 8, k, v), " offset": (q, k + 10, v + 10)}
    backends = {"efficient": SDPBackend.EFFICIENT_ATTENTION}
    if dtype.itemsize == 2:
        backends |= {"flash": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION}
        grouped = normal(1, 8, 2048, 128), normal(1, 2, 2048, 128), normal(1, 2, 2048, 128)
        yield "flash attention grouped", partial(fused_attention, SDPBackend.FLASH_ATTENTION), attention, grouped
    for name, backend in backends.items():
        for kind, inputs in data.items():
            yield f"{name} attention{kind}", partial(fused_attention, backend), attention, inputs
    yield "flex attention", windowed, partial(attention, window=WINDOW), (q, k, v)


def rms_norm(x, w):
    return (x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * w


def layer_norm(x, w, b):
    centred = x.float() - x.float().mean(-1, keepdim=True)
    return (centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5) * w + b).to(x.dtype)


def cross_entropy(logits, labels):
    return -logits.log_softmax(-1).gather(1, labels[:, None])[:, 0]


def mlp(x, gate, up, down):
    return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)


def rope(x):
    angles = torch.outer(torch.arange(x.shape[1]).float(), 1e4 ** -torch.linspace(0, 1, x.shape[2] // 2))
    a, b = x.float().chunk(2, -1)
    return torch.cat((a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()), -1).to(x.dtype)


def layers(normal, dtype):
    x, w, b = normal(TOKENS, WIDTH), normal(WIDTH), normal(WIDTH)
    weights = [normal(WIDTH, WIDTH) * WIDTH**-0.5 for _ in range(3)]
    logits = normal(256, WORDS) * 3, torch.randint(WORDS, (256,))
    image, filters = normal(8, 64, 28, 28), normal(96, 64, 3, 3) / 24
    convolve = partial(F.conv2d, padding=1)

    def channels_last(*inputs):
        return convolve(*(each.contiguous(memory_format=torch.channels_last) for each in inputs))

    yield "cuda rms_norm", lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), rms_norm, (x, w)
    yield "cuda layer_norm", lambda x, w, b: F.layer_norm(x, w.shape, w, b), layer_norm, (x, w, b)
    yield "cuda cross_entropy", partial(F.cross_entropy, reduction="none"), cross_entropy, logits
    yield "cublas linear", F.linear, lambda x, w, b: x @ w.T + b, (x, weights[0], b)
    yield "cudnn conv", channels_last, convolve, (image, filters)
    for reference, inputs in (
        (rms_norm, (x, w)),
        (layer_norm, (x, w, b)),
        (cross_entropy, logits),
        (mlp, (x, *weights)),
        (rope, (normal(8, TOKENS, 128),)),
    ):
        yield f"compiled {reference.__name__}", torch.compile(reference), reference, inputs


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", help="words of the names")
    parser.add_argument("--types", nargs="+", default=["float32", "float16", "bfloat16"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unscreened", action="store_true", help="judge by the reruns alone")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_default_device("cuda")
    at_full_precision()

    counts, sound = Counter(), by_reruns if options.unscreened else outcome
    print("| Kernel | Type | Trial | Outcome | Seconds | GPU memory, MB |\n" + "|---" * 6 + "|")
    for dtype in (getattr(torch, name) for name in options.types):
        torch.manual_seed(options.seed)
        normal = partial(torch.randn, dtype=dtype)
        for name, kernel, reference, inputs in (*attentions(normal, dtype), *layers(normal, dtype)):
            if options.only and not set(options.only) & set(name.split()):
                continue
            for trial, check in (
                ("as it is", partial(sound, kernel, grad=True)),
                ("with a gain", partial(outcome, with_gain(kernel, GAINS[dtype]))),
            ):
                torch.cuda.reset_peak_memory_stats()
                started = time.perf_counter()
                word, message = check(reference, inputs)
                cost = f"{time.perf_counter() - started:.2f} | {torch.cuda.max_memory_allocated() >> 20}"
                shown = "" if (trial, word) == ("with a gain", "fail") else message[:400]
                print(f"| {name} | {str(dtype)[6:]} | {trial} | {word} {shown} | {cost} |", flush=True)
                counts[f"{trial}: {word}"] += 1
    print(dict(sorted(counts.items())))
    return not counts.keys() <= {"as it is: pass", "with a gain: fail"}


if __name__ == "__main__":
    sys.exit(main())
