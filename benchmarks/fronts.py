"""Times the importers, the report formats, models and exported folders.

python benchmarks/fronts.py [importers] [reports] [models] [export]
"""

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from speed import HERE, OPVET, compare

ROOT = Path(__file__).resolve().parents[1]
OUTSIDE = ROOT.parent / "shared" / "data"


def command(*arguments):
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "opvet", *map(str, arguments)], capture_output=True, check=True)
    return time.perf_counter() - started, done.stdout.count(b"\n")


def importers(folder):
    outside = [OUTSIDE / name for name in ("shapes/GoogLeNetInceptionV1GEMMDataset.h", "weblas", "tosa_1.0")]
    for target in [*filter(Path.exists, [*outside, OUTSIDE / "onednn/inputs/conv"]), "onnx-node", "conformance"]:
        seconds, cases = command("list", target)
        print(f"list {Path(target).name:36} {seconds:5.1f} s for {cases:,} cases")


def reports(folder):
    run = ("run", HERE / "tiny.yaml", "-b", "onnxruntime")
    bare, _ = command(*run)
    for option in ("--json", "--junit", "--html"):
        print(
            f"{option:8} {command(*run, option, folder / f'report.{option[2:]}')[0] / bare:.2f}× a run with no report"
        )


def write_model(folder, blocks, tokens, width):
    """Residual blocks of a norm and an MLP, and inputs for them."""
    random, nodes, weights = np.random.default_rng(0), [], {}
    for i in range(blocks):
        weights |= {f"g{i}": [width], f"up{i}": [width, 4 * width], f"down{i}": [4 * width, width]}
        nodes.append(
            f"n{i} = LayerNormalization(x{i}, g{i}) u{i} = MatMul(n{i}, up{i}) a{i} = Relu(u{i}) "
            f"d{i} = MatMul(a{i}, down{i}) x{i + 1} = Add(x{i}, d{i})"
        )
    graph = f"g (float[{tokens}, {width}] x0) => (float[{tokens}, {width}] x{blocks}) {{ {' '.join(nodes)} }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    for name, shape in weights.items():
        values = random.standard_normal(shape, np.float32) * shape[0] ** -0.5 + (len(shape) == 1)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", x0=random.standard_normal((tokens, width), np.float32))


def models(folder):
    run = [*OPVET, "run", "model.onnx", "-b", "onnxruntime"]
    commands = {
        "plain script": [sys.executable, HERE / "plain_model.py", "model.onnx", "inputs.npz"],
        "opvet, layers and fusions": run,
        "opvet, the whole": [*run, "--inputs", "inputs.npz"],
    }
    for blocks, tokens, width in ((2, 16, 64), (12, 512, 768)):
        print(f"{blocks} blocks of {tokens} × {width}")
        # Apart, since the commands' peak memory would start from this process's.
        with ProcessPoolExecutor(1) as apart:
            apart.submit(write_model, folder, blocks, tokens, width).result()
        compare(commands, folder, 1)


def export(folder):
    subprocess.run([*OPVET, "init", "--language", "c"], cwd=folder, check=True, capture_output=True)
    subprocess.run(["make", "-s"], cwd=folder, check=True)
    (folder / "large.yaml").write_text("tests: [{op: MatMul, matrix: {m: [500, 777]}, inputs: [[m, 999], [999, 640]]}]")
    for suite in (HERE / "tiny.yaml", folder / "large.yaml"):
        print(suite.name)
        commands = {
            "opvet run, with exec": [*OPVET, "run", suite, "-b", "exec:command=./kernels"],
            "opvet export": [*OPVET, "export", suite, "-o", suite.stem],
            "the program": ["./kernels", suite.stem],
            "opvet judge": [*OPVET, "judge", suite.stem],
        }
        compare(commands, folder, 1)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (importers, reports, models, export)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
