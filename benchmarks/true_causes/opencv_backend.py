"""OpenCV's DNN module as a backend, for the run that opencv.yaml labels. It takes only cases with float32 data."""

import os
import re
import tempfile

import cv2
import numpy as np
import onnx

import opvet

CARRIED = {"float32", "int64", "int32", "int8", "uint8", "bool"}
MAX_RANK = 10  # of a cv::Mat


def why_refused(serialized):
    """The importer swallows a node's exception and only logs it, so the model is read again with the log caught."""
    logging = cv2.utils.logging
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        streams = {number: os.dup(number) for number in (1, 2)}
        level = logging.setLogLevel(logging.LOG_LEVEL_INFO)
        try:
            for number in streams:
                os.dup2(log.fileno(), number)
            cv2.dnn.readNetFromONNX(serialized)
        finally:
            logging.setLogLevel(level)
            for number, original in streams.items():
                os.dup2(original, number)
                os.close(original)
        log.seek(0)
        text = log.read()
    found = re.search(r"error '(.*?)' occurred when|(Unsupported operations:.*)|\[ERROR.*?\] (.*)", text, re.DOTALL)
    return " ".join((found[found.lastindex] if found else text).split())


class OpenCv(opvet.OnnxBackend):
    name = "opencv"
    constant_parameters = True
    unsupported_errors = r"\(-213:|Can't create layer|[Uu]nsupported|not (supported|implemented)|[Oo]nly .* supported"

    def __init__(self):
        cv2.setNumThreads(1)

    def describe(self):
        return {"version": cv2.__version__}

    def prepare(self, case, inputs):
        tensors = [tensor for tensor in (*case.inputs, *case.outputs) if tensor]
        types = {np.dtype(tensor.dtype).name for tensor in tensors}
        if "float32" not in types or types - CARRIED:
            raise opvet.Unsupported("this backend takes only float32 data")
        if any(len(tensor.shape) > MAX_RANK for tensor in tensors):
            raise opvet.Unsupported(f"a Mat has {MAX_RANK} axes at most")
        return super().prepare(case, inputs)

    def load_model(self, model: onnx.ModelProto, feeds):
        serialized = np.frombuffer(model.SerializeToString(), np.uint8)
        net = cv2.dnn.readNetFromONNX(serialized)
        if net.empty():
            raise RuntimeError(why_refused(serialized))
        names = [output.name for output in model.graph.output]

        def call():
            for name, x in feeds.items():
                # A bare array of three axes could be taken for an image with channels.
                net.setInput(cv2.Mat(np.array(x, order="C"), wrap_channels=False), name)
            return list(net.forward(names))

        return call


opvet_backends = opvet.hookimpl(lambda: [OpenCv])
