"""Times opvet-cuda's kernels beside cuBLAS and cuDNN, and opvet beside the plain script. Needs a GPU.

cuBLAS and cuDNN are called through PyTorch, with TF32 off. Exits with 1 if a goal is missed.
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
import yaml

import opvet
from opvet_cuda import Cuda

HERE = Path(__file__).parent
GEMM_GOAL, PLAIN_GOAL = 0.6, 0.5


def seconds(call, synchronize, calls=10):
    """The median of five rounds, after one to warm up."""
    rounds = []
    for _ in range(6):
        synchronize()
        started = time.perf_counter()
        for _ in range(calls):
            call()
        synchronize()
        rounds.append((time.perf_counter() - started) / calls)
    return statistics.median(rounds[1:])


def compared(backend, op, attrs, shapes, library, dtype):
    """The seconds that our kernel and the library take for the same inputs."""
    inputs = [np.random.default_rng(0).uniform(-1, 1, shape).astype(dtype) for shape in shapes]
    tensors = [torch.from_numpy(x).cuda() for x in inputs]
    given = tuple(opvet.Tensor(f"input_{i}", x.dtype, x.shape) for i, x in enumerate(inputs))
    output = opvet.Tensor("Y", np.dtype(dtype), tuple(library(*tensors).shape))
    ours = backend.prepare(opvet.Case("timing", op, 24, attrs, given, (output,)), inputs)
    return seconds(ours, backend.synchronize), seconds(lambda: library(*tensors), torch.cuda.synchronize)


def gemm(backend, dtype, m, k, n):
    attrs = {"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 0}
    return compared(backend, "Gemm", attrs, [(m, k), (k, n)], torch.matmul, dtype)


def conv(backend, dtype, n, c, h, w, k, r, s, stride, pad):
    def cudnn(x, weights):
        return torch.nn.functional.conv2d(x, weights, stride=stride, padding=pad)

    attrs = {"auto_pad": "NOTSET", "group": 1, "strides": [stride] * 2, "pads": [pad] * 4}
    return compared(backend, "Conv", attrs, [(n, c, h, w), (k, c, r, s)], cudnn, dtype)


def rows(file, name):
    return yaml.safe_load((HERE.parent / "suites" / "shapes" / file).read_text())["shape_sets"][name]


def time_kernels(backend):
    """Prints a table, and returns float32 GEMM's share of cuBLAS's speed at 4096³."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    work = {
        "GEMM 4096³": ("cuBLAS", gemm, [{"m": 4096, "k": 4096, "n": 4096}]),
        "googlenet-gemm": ("cuBLAS", gemm, rows("googlenet.yaml", "googlenet-gemm")),
        "deepbench-conv": ("cuDNN", conv, rows("deepbench.yaml", "deepbench-training")),
    }
    print("| Work | Type | opvet-cuda | Library | Share of its speed |\n|---|---|---|---|---|")
    shares = {}
    for name, (library, measure, shapes) in work.items():
        for dtype in ("float32", "float16"):
            ours, theirs = np.sum([measure(backend, dtype, **row) for row in shapes], axis=0)
            shares[name, dtype] = theirs / ours
            print(f"| {name} | {dtype} | {ours * 1e3:.2f} ms | {library} {theirs * 1e3:.2f} ms | {theirs / ours:.0%} |")
    return shares["GEMM 4096³", "float32"]


def whole_seconds(*arguments):
    """The faster of two runs, so that neither side pays for a cold disk cache."""
    times = []
    for _ in range(2):
        started = time.perf_counter()
        done = subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, text=True, check=False)
        times.append(time.perf_counter() - started)
        if done.returncode:
            sys.exit(f"{done.stdout}\n{' '.join(map(str, arguments))} exited with {done.returncode}")
    return min(times), done.stdout.strip().splitlines()[-1]


def main():
    if reason := Cuda.unusable():
        sys.exit(reason)
    backend = Cuda()
    print(", ".join(f"{key} {value}" for key, value in backend.describe().items()), end="\n\n")
    share = time_kernels(backend)
    print(f"\nfloat32 GEMM at 4096³ has {share:.0%} of cuBLAS's speed; the goal is {GEMM_GOAL:.0%} or more.\n")
    torch.cuda.empty_cache()

    ours, summary = whole_seconds("-m", "opvet", "run", "deepbench-conv", "-b", "onnxruntime-cuda")
    plain, remark = whole_seconds(HERE / "gpu_plain.py")
    print(f"deepbench-conv on onnxruntime-cuda: {ours:.1f} s in all ({summary})")
    print(f"the plain script: {plain:.1f} s in all ({remark})")
    share_of_plain = ours / float(remark.split()[0])
    print(f"opvet takes {share_of_plain:.0%} of the script's time after imports; the goal is {PLAIN_GOAL:.0%} or less.")
    return int(share < GEMM_GOAL or share_of_plain > PLAIN_GOAL)


if __name__ == "__main__":
    sys.exit(main())
