"""DeepBench's convolutions as people test them without opvet: ONNX Runtime against float64 PyTorch on the GPU.

python benchmarks/gpu_plain.py [cuda|cpu [CASES]]
"""

import os
import sys
import time
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime
import torch
import yaml
from onnx import TensorProto, helper

SHAPES = Path(__file__).parents[1] / "suites" / "shapes" / "deepbench.yaml"


def is_close(device, n, c, h, w, k, r, s, stride, pad):
    x, weights = (torch.rand(shape, device=device) * 2 - 1 for shape in ((n, c, h, w), (k, c, r, s)))
    node = helper.make_node("Conv", ["X", "W"], ["Y"], strides=[stride] * 2, pads=[pad] * 4)
    shapes = {"X": list(x.shape), "W": list(weights.shape), "Y": None}
    *inputs, output = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shapes[name]) for name in shapes)
    graph = helper.make_graph([node], "conv", inputs, [output])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    provider = f"{device.upper()}ExecutionProvider"
    options = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"} if device == "cuda" else {}
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=[(provider, options)])
    if provider not in session.get_providers():
        sys.exit(f"{provider} does not load")
    (y,) = session.run(None, {"X": x.cpu().numpy(), "W": weights.cpu().numpy()})
    expected = torch.nn.functional.conv2d(x.double(), weights.double(), stride=stride, padding=pad)
    try:
        torch.testing.assert_close(torch.from_numpy(y).to(device), expected.float())
    except AssertionError:
        return False
    return True


def main(device="cuda", cases=None):
    started = time.perf_counter()
    rows = yaml.safe_load(SHAPES.read_text())["shape_sets"]["deepbench-training"][: cases and int(cases)]
    if device == "cuda":
        onnxruntime.preload_dlls()
    close = sum(is_close(device, **row) for row in rows)
    print(f"{time.perf_counter() - started:.1f} s after imports; assert_close accepts {close} of {len(rows)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
