"""Times what the other benchmarks leave out: `assert_correct`, the importers and the report formats.

python benchmarks/fronts.py
"""

import contextlib
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import torch

import opvet

ROOT = Path(__file__).resolve().parents[1]
OUTSIDE = ROOT.parent / "shared" / "data"
OPERATIONS = {
    "MatMul": (torch.matmul, lambda side: [(side, side)] * 2),
    "Softmax": (lambda x: x.softmax(-1), lambda side: [(side, side)]),
    "Add": (torch.add, lambda side: [(side, side)] * 2),
}


def best(call):
    count, _ = timeit.Timer(call).autorange()
    return min(timeit.repeat(call, number=count, repeat=2)) / count


def compare_assertions(op, side, dtype):
    compute, shapes = OPERATIONS[op]
    inputs = [torch.randn(shape).to(dtype) for shape in shapes(side)]
    got = compute(*(x.float() for x in inputs)).to(dtype)

    def by_hand():
        torch.testing.assert_close(got, compute(*(x.double() for x in inputs)).to(dtype), rtol=1e-2, atol=1e-2)

    own, usual = best(lambda: opvet.assert_correct(op, inputs, got)), best(by_hand)
    print(
        f"{op:8} {side:5} {dtype!s:15} {own * 1e3:8.2f} ms, {own / usual:4.1f}× a float64 reference with assert_close"
    )


def compare_failing():
    x, w = torch.randn(8, 64, 112, 112), torch.randn(128, 64, 3, 3)
    got = torch.nn.functional.conv2d(x, w)
    right = best(lambda: opvet.assert_correct("Conv", [x, w], got))
    got[-1, -1, -1, -1] += 1
    started = time.perf_counter()
    with contextlib.suppress(AssertionError):
        opvet.assert_correct("Conv", [x, w], got)
    wrong = time.perf_counter() - started
    print(f"explaining a wrong convolution {wrong:.1f} s, {wrong / right:.0f}× passing a right one")


def command(*arguments):
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "opvet", *map(str, arguments)], capture_output=True, check=True)
    return time.perf_counter() - started, done.stdout.count(b"\n")


def main():
    for op in OPERATIONS:
        for side in (16, 2048):
            for dtype in (torch.float32, torch.bfloat16):
                compare_assertions(op, side, dtype)
    compare_failing()
    outside = [OUTSIDE / name for name in ("shapes/GoogLeNetInceptionV1GEMMDataset.h", "weblas", "tosa_1.0")]
    for target in [*filter(Path.exists, [*outside, OUTSIDE / "onednn/inputs/conv"]), "onnx-node", "conformance"]:
        seconds, cases = command("list", target)
        print(f"list {Path(target).name:36} {seconds:5.1f} s for {cases:,} cases")
    run = ("run", ROOT / "benchmarks" / "tiny.yaml", "-b", "onnxruntime")
    bare, _ = command(*run)
    with tempfile.TemporaryDirectory() as folder:
        for option in ("--json", "--junit", "--html"):
            print(f"{option:8} {command(*run, option, Path(folder, 'report'))[0] / bare:.2f}× a run with no report")


if __name__ == "__main__":
    main()
