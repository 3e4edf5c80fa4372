"""ONNX models from their text, and runs of them in this process."""

import numpy as np
import onnx
from onnx import numpy_helper, parser

from opvet.runner.engine import Engine, Request


def save(path, graph, weights=None, opset=17, **options):
    """A weight is an array, or the shape of a random one."""
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "acme": 1, "com.microsoft": 1]> {graph}')
    for seed, (name, given) in enumerate((weights or {}).items()):
        values = np.random.default_rng(seed).random(given, np.float32) if isinstance(given, tuple) else given
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, **options)
    return path


def run(target, backend="onnxruntime", **options):
    """The results, and what the summary would say besides."""
    with Engine(Request(backends=[backend], in_process=True, **options)) as engine:
        return list(engine.run(engine.plan([str(target)]))), engine.notices


def quantised_network(path, layers=1):
    """Convolutions in QDQ form, with a scale for each channel and outputs that a Relu has made one-signed."""
    rng, nodes = np.random.default_rng(0), []
    weights = {"s0": np.float32(0.02), "z": np.uint8(0), "zw": np.zeros(8, np.int8), "zb": np.zeros(8, np.int32)}
    for n in range(1, layers + 1):
        scales = rng.uniform(0.002, 0.004, 8).astype(np.float32)
        weights |= {f"w{n}": rng.integers(-63, 64, (8, 8, 3, 3), np.int8), f"sw{n}": scales}
        weights |= {f"b{n}": rng.integers(-999, 999, 8, np.int32), f"sb{n}": scales * weights[f"s{n - 1}"]}
        weights[f"s{n}"] = np.float32(0.02 + n / 1000)
        nodes.append(f"""
            f{n} = DequantizeLinear(q{n - 1}, s{n - 1}, z)
            fw{n} = DequantizeLinear<axis = 0>(w{n}, sw{n}, zw)
            fb{n} = DequantizeLinear<axis = 0>(b{n}, sb{n}, zb)
            c{n} = Conv<pads = [1, 1, 1, 1]>(f{n}, fw{n}, fb{n})
            q{n} = QuantizeLinear(c{n}, s{n}, z)""")
    return save(path, f"g (uint8[1, 8, 9, 9] q0) => (q{layers}) {{ {''.join(nodes)} }}", weights)
