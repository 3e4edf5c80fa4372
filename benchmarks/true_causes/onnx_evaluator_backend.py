import onnx
from onnx.reference import ReferenceEvaluator

import opvet


class OnnxEvaluator(opvet.OnnxBackend):
    name = "onnx-evaluator"
    unsupported_errors = "No (registered )?(implementation|schema) for operator|is unknown, known functions"

    def describe(self):
        return {"version": onnx.__version__}

    def run_model(self, model, feeds):
        return ReferenceEvaluator(model).run(None, feeds)


opvet_backends = opvet.hookimpl(lambda: [OnnxEvaluator])
