"""ONNX Runtime, on any one execution provider and no other."""

import opvet
from opvet_backends.ort.backend import OnnxRuntime, OnnxRuntimeCuda


@opvet.hookimpl
def opvet_backends() -> list[type[opvet.Backend]]:
    return [OnnxRuntime, OnnxRuntimeCuda]
