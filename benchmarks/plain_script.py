"""What users write today for the 94 DeepBench convolutions: ONNX Runtime against a float64 PyTorch reference."""

import os
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
import torch
import yaml
from onnx import TensorProto, helper

SHAPES = Path(__file__).resolve().parents[1] / "suites" / "shapes" / "deepbench.yaml"


def check(random, n, c, h, w, k, r, s, stride, pad):
    x, weights = (random.random(shape, np.float32) * 2 - 1 for shape in ((n, c, h, w), (k, c, r, s)))
    node = helper.make_node("Conv", ["x", "w"], ["y"], strides=[stride] * 2, pads=[pad] * 4)
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, a.shape) for name, a in (("x", x), ("w", weights))]
    graph = helper.make_graph([node], "conv", inputs, [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    (got,) = session.run(None, {"x": x, "w": weights})
    operands = (torch.from_numpy(array).double() for array in (x, weights))
    expected = torch.nn.functional.conv2d(*operands, stride=stride, padding=pad)
    torch.testing.assert_close(torch.from_numpy(got), expected.float(), rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    for row in yaml.safe_load(SHAPES.read_bytes())["shape_sets"]["deepbench-training"]:
        check(generator, **row)
