"""What users write today for many tiny cases: a parametrised pytest module, with a session for each."""

import itertools
import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper


@pytest.mark.parametrize(("m", "k", "n"), list(itertools.product(range(1, 21), range(1, 51), range(1, 21))))
def test_matmul(m, k, n):
    random = np.random.default_rng([m, k, n])
    a, b = (random.random(shape, np.float32) * 2 - 1 for shape in ((m, k), (k, n)))
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape) for name, x in (("a", a), ("b", b))]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([helper.make_node("MatMul", ["a", "b"], ["y"])], "matmul", inputs, [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    (got,) = session.run(None, {"a": a, "b": b})
    np.testing.assert_allclose(got, a.astype(np.float64) @ b, rtol=1e-4, atol=1e-5)
