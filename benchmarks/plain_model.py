"""A model as people test it without opvet: ONNX Runtime against ONNX's own evaluator, at the outputs alone.

python benchmarks/plain_model.py MODEL.onnx INPUTS.npz
"""

import sys

import numpy as np
import onnxruntime
from onnx.reference import ReferenceEvaluator

model, feeds = sys.argv[1], dict(np.load(sys.argv[2]))
got = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feeds)
for y, right in zip(got, ReferenceEvaluator(model).run(None, feeds), strict=True):
    np.testing.assert_allclose(y, right, rtol=1e-3, atol=1e-3)
