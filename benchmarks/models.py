"""How much of a model opvet checks, and whether it locates a fault that is planted in one layer.

    python benchmarks/models.py FOLDER [--minilm model.onnx] [--only NAME ...]

The models are written to FOLDER. Needs PyTorch and onnx-ir. MiniLM is Xenova/all-MiniLM-L6-v2.
"""

import argparse
import contextlib
import time
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

import opvet
from opvet.runner.engine import Engine, Request
from opvet_backends.ort.backend import OnnxRuntime

PRODUCTS = ("Conv", "QLinearConv", "MatMul", "MatMulNBits", "LSTM")


class Planted(OnnxRuntime):
    """Misreads one layer's weights. With `fused`, only where that layer's result is not an output."""

    name = "planted"
    checksum, fused = 0, False

    def prepare(self, case, inputs):
        spoilt = list(inputs)
        for position, (tensor, x) in enumerate(zip(case.inputs, inputs, strict=True)):
            if x is not None and zlib.crc32(x.tobytes()) == self.checksum:
                (reader,) = (step for step in case.graph if tensor.name in step.inputs)
                if not self.fused or all(y.name not in reader.outputs for y in case.outputs):
                    spoilt[position] = x * np.float32(1.001) if x.dtype.kind == "f" else x & ~x.dtype.type(1)
        return super().prepare(case, spoilt)


def middle_layer(path):
    """The name of a product in the middle of the model, and its weights."""
    graph = onnx.load(path).graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    weights |= {n.output[0]: weights[n.input[0]] for n in graph.node if n.input and n.input[0] in weights}
    layers = [
        (n, weights.get(n.input[3 if n.op_type == "QLinearConv" else 1])) for n in graph.node if n.op_type in PRODUCTS
    ]
    layers = [(node, tensor) for node, tensor in layers if tensor is not None]
    node, tensor = layers[len(layers) // 2]
    return node.name, onnx.numpy_helper.to_array(tensor)


def run(target, backend, **options):
    started = time.perf_counter()
    with Engine(Request(backends=[backend], in_process=True, **options)) as engine:
        results = list(engine.run(engine.plan([str(target)])))
    return results, engine.notices, f"{time.perf_counter() - started:.1f} s"


def measure(path, feeds):
    shapes = {info.name: info.type.tensor_type.shape.dim for info in onnx.load(path).graph.input}
    dims = {dim.dim_param: size for name, x in feeds.items() for dim, size in zip(shapes[name], x.shape, strict=True)}
    results, notices, seconds = run(path, "onnxruntime", dims=[f"{name}={size}" for name, size in dims.items() if name])
    print(f"{notices[-1]}\n  cases: {dict(Counter(result.status for result in results))}, {seconds}")
    for result in results:
        if result.status != "pass":
            print(f"    {result.status} {result.id} {result.op}: {result.message[:200]}")
    inputs = str(path.with_suffix(".npz"))
    (sound,), _, seconds = run(path, "onnxruntime", inputs=inputs)
    print(f"  whole: {sound.status}, used {sound.used}, {seconds} {sound.message[:300]}")
    name, weights = middle_layer(path)
    Planted.checksum = zlib.crc32(weights.tobytes())
    for Planted.fused in (False, True):
        (faulty,), _, seconds = run(path, Planted, inputs=inputs)
        place = faulty.message.partition(". ")[0]
        written = Path("results/located", f"{path.stem}-whole-planted.yaml")
        again = [each.status for each in opvet.run(written, [Planted, "onnxruntime"], in_process=True)] if place else []
        kind = "fault in a fusion" if Planted.fused else "fault"
        print(f"  {kind}: {faulty.status}, located {name in place}, its case {again}, {seconds}")
        print(f"    {place[:250]}")


def main():
    from model_zoo import make

    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minilm", type=Path)
    parser.add_argument("--only", nargs="+")
    arguments = parser.parse_args()
    for name, feeds in make(arguments.folder, arguments.minilm).items():
        if name in (arguments.only or [name]):
            with contextlib.chdir(arguments.folder):
                measure(Path(f"{name}.onnx"), feeds)


if __name__ == "__main__":
    main()
