"""onnx2torch as a backend, for the run that onnx2torch.yaml labels.

onnx2torch imports torchvision for two operators. They are left out, so any stand-in that has `ops.roi_align` will do.
"""

from importlib.metadata import version

import ml_dtypes
import numpy as np
import onnx
import onnx2torch
import torch

import opvet

FROM_TORCHVISION = {"NonMaxSuppression", "RoiAlign"}
# onnx2torch reads these operators' later inputs while it converts, so they cannot be fed.
READ_EARLY = {"Conv", "ConvTranspose", "Clip"}


def as_tensor(x):
    if x.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(x.copy().view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(x.copy())


def as_arrays(result):
    """A node of several outputs gives a tuple, and a graph of several such nodes a list of those."""
    if not isinstance(result, torch.Tensor):
        return [y for part in result for y in as_arrays(part)]
    if result.dtype == torch.bfloat16:
        return [result.view(torch.int16).numpy().view(ml_dtypes.bfloat16)]
    return [result.numpy()]


class Onnx2Torch(opvet.OnnxBackend):
    name = "onnx2torch"
    unsupported_errors = (
        r"^NotImplementedError|not implemented for '|padding is implemented for|dtype=\d+ is not supported"
        r"|can't convert np\.ndarray of type|(alpha|gamma) parameter must be"
    )

    def describe(self):
        return {"version": version("onnx2torch"), "torch": torch.__version__}

    def load_model(self, model, feeds):
        nodes = model.graph.node
        if any(node.op_type in FROM_TORCHVISION for node in nodes):
            raise opvet.Unsupported("it needs torchvision")
        early = {name for node in nodes if node.op_type in READ_EARLY for name in node.input[1:]}
        model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in feeds.items() if n in early)
        module = onnx2torch.convert(model).eval()
        tensors = [as_tensor(x) for name, x in feeds.items() if name not in early]

        def call():
            with torch.no_grad():
                return as_arrays(module(*tensors))

        return call


opvet_backends = opvet.hookimpl(lambda: [Onnx2Torch])
