"""Times `assert_correct` beside the usual check: a float64 PyTorch reference and `assert_close`.

python benchmarks/assertions.py [NAME ...] [--sizes llm|other|narrow|tiny]

Each operator is timed on a right output, and on one with a single wrong element. It exits with 1 if a target is missed.
"""

import argparse
import contextlib
import os
import statistics
import sys
import time
from functools import partial

# Some machines pin OpenBLAS to an older CPU, which would slow only the numpy side.
os.environ.pop("OPENBLAS_CORETYPE", None)

import torch
from torch.nn import functional

import opvet

SIZES = {
    "llm": {"rows": 4096, "width": 4096, "product": (2048, 4096, 1024), "heads": (8, 2048, 128), "image": (8, 64, 56)},
    "other": {
        "rows": 2600,
        "width": 5120,
        "product": (1900, 3584, 1400),
        "heads": (9, 1700, 80),
        "image": (6, 128, 38),
    },
    "narrow": {
        "rows": 9001,
        "width": 1280,
        "product": (3000, 1536, 1111),
        "heads": (6, 1300, 96),
        "image": (5, 96, 71),
    },
    "tiny": {"rows": 16, "width": 16, "product": (16, 16, 16), "heads": (2, 8, 8), "image": (1, 4, 8)},
}


def problems(rows, width, product, heads, image):
    """By name: the operator, its attributes, its inputs' shapes, and PyTorch's function."""
    matrix, (m, k, n), (batch, channels, side) = (rows, width), product, image
    images = (batch, channels, side, side)
    causal = partial(functional.scaled_dot_product_attention, is_causal=True)
    return {
        "Add": ("Add", {}, [matrix] * 2, torch.add),
        "Gelu": ("Gelu", {}, [matrix], functional.gelu),
        "SiLU": ("Swish", {}, [matrix], functional.silu),
        "Softmax": ("Softmax", {}, [matrix], lambda x: x.softmax(-1)),
        "LayerNorm": (
            "LayerNormalization",
            {},
            [matrix, (width,), (width,)],
            lambda x, *affine: functional.layer_norm(x, (width,), *affine),
        ),
        "RMSNorm": ("RMSNormalization", {}, [matrix, (width,)], lambda x, w: functional.rms_norm(x, (width,), w, 1e-5)),
        "Mean": ("ReduceMean", {"keepdims": 0}, [matrix], torch.mean),
        "Transpose": ("Transpose", {}, [matrix], lambda x: x.T.contiguous()),
        "MatMul": ("MatMul", {}, [(m, k), (k, n)], torch.matmul),
        "Conv": ("Conv", {"pads": [1] * 4}, [images, (channels, channels, 3, 3)], partial(torch.conv2d, padding=1)),
        "Attention": ("Attention", {"is_causal": 1}, [(1, *heads)] * 3, causal),
    }


def seconds(check, clock):
    """The best of at least two calls, and of as many as fit in a third of a second."""
    times = []
    while len(times) < 2 or sum(times) < 0.3:
        started = clock()
        with contextlib.suppress(AssertionError):
            check()
        times.append(clock() - started)
    return min(times)


def speeds(op, attrs, shapes, compute, dtype, clock):
    """opvet's time and its speed over the usual check's, when passing and when failing."""
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(shape, generator=generator).to(dtype) for shape in shapes]
    right = compute(*(x.float() for x in inputs)).to(dtype)
    wrong = right.clone()
    wrong.view(-1)[wrong.numel() * 2 // 3] += 1

    def usual(got):
        torch.testing.assert_close(got, compute(*(x.double() for x in inputs)).to(dtype), rtol=1e-2, atol=1e-2)

    opvet.assert_correct(op, inputs, right, attrs)
    with contextlib.suppress(AssertionError):
        opvet.assert_correct(op, inputs, wrong, attrs)
        sys.exit(f"a wrong {op} passed")
    for got in (right, wrong):
        own = seconds(partial(opvet.assert_correct, op, inputs, got, attrs), clock)
        yield own, seconds(partial(usual, got), clock) / own


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--sizes", choices=SIZES, default="llm")
    parser.add_argument("--processor-time", action="store_true", help="for a busy machine, with OMP_NUM_THREADS=1")
    options = parser.parse_args()
    clock, found = time.process_time if options.processor_time else time.perf_counter, []
    print("| Operator | Type | Passing | Speed | Failing | Speed |\n|---|---|---|---|---|---|")
    for name, problem in problems(**SIZES[options.sizes]).items():
        for dtype in (torch.float32, torch.float16) if name in (options.names or [name]) else ():
            found.append(list(speeds(*problem, dtype, clock)))
            cells = (f"{own * 1e3:,.2f} ms | {speed:.2f}× |" for own, speed in found[-1])
            print(f"| {name} | {str(dtype).removeprefix('torch.')} |", *cells, flush=True)
    passing, failing = ([speed for _, speed in column] for column in zip(*found, strict=True))
    mean = statistics.geometric_mean
    print(f"| Geometric mean | | | {mean(passing):.2f}× | | {mean(failing):.2f}× |")
    print(f"| Slowest | | | {min(passing):.2f}× | | {min(failing):.2f}× |")
    if options.sizes == "tiny":
        sys.exit(mean(passing) < 0.5)
    sys.exit(mean(passing) < 3 or min(passing) < 0.7 or mean(failing) < 1 or min(failing) < 0.2)


if __name__ == "__main__":
    main()
