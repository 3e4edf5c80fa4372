"""OpenVINO as an opvet backend."""

import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx

import opvet

Array = npt.NDArray[Any]

_PRECISIONS = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
# These come back as numpy types of the same width.
_DISGUISED = {"bf16": "bfloat16", "f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2"}


class OpenVino(opvet.OnnxBackend):
    """`precision` is OpenVINO's inference precision. Left to itself, it picks a 16-bit one on many devices."""

    name = "openvino"
    unsupported_errors = "No conversion rule found|[Uu]nsupported|not supported|doesn't support|[Nn]ot implemented"

    def __init__(self, device: str = "CPU", precision: str = "f32") -> None:
        # OpenVINO imports its model converter if it can, and that import sends a telemetry event.
        sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
        import openvino

        self._ov, self._core, self._device, self._precision = openvino, openvino.Core(), str(device).upper(), precision
        if self._device not in self._core.available_devices:
            raise opvet.Unusable(f"OpenVINO has no device {device}, only {', '.join(self._core.available_devices)}")
        if precision not in _PRECISIONS:
            raise opvet.Unusable(f"unknown precision '{precision}'; choose from {', '.join(_PRECISIONS)}")
        self.max_workers = None if self._device == "CPU" else 1

    @classmethod
    def unusable(cls) -> str | None:
        return None if importlib.util.find_spec("openvino") else "OpenVINO is not installed; `pip install openvino`"

    def describe(self) -> Mapping[str, str]:
        return {"version": self._ov.__version__, "device": self._core.get_property(self._device, "FULL_DEVICE_NAME")}

    def precision(self, case: opvet.Case) -> str | None:
        is_reduced = self._precision != "f32" or any(x and x.dtype == np.float64 for x in (*case.inputs, *case.outputs))
        return _PRECISIONS[self._precision] if is_reduced else None

    def prepare(self, case: opvet.Case, inputs: list[Array | None]) -> Callable[[], Sequence[Array]]:
        for dtype in (x.dtype for x in (*case.inputs, *case.outputs) if x):
            if dtype.type.__module__ != "numpy" and dtype.name not in _DISGUISED.values():
                raise opvet.Unsupported(f"opvet-openvino does not pack {dtype} tensors")
        return super().prepare(case, inputs)

    def load_model(self, model: onnx.ModelProto, feeds: dict[str, Array]) -> Callable[[], Sequence[Array]]:
        settings: dict[str, Any] = {"INFERENCE_PRECISION_HINT": self._precision}
        if self._device == "CPU":
            settings |= {"INFERENCE_NUM_THREADS": self.threads, "ENABLE_CPU_PINNING": False}
        read = self._core.read_model(model.SerializeToString())
        request = self._core.compile_model(read, self._device, settings).create_infer_request()
        for port, in_order in zip(request.model_inputs, feeds, strict=False):
            # OpenVINO drops an unused input, and renames one that is also the output.
            x = feeds[min(port.names & feeds.keys(), default=in_order)]
            request.get_tensor(port).data.view(x.dtype)[...] = x

        def call() -> list[Array]:
            request.infer()
            return [_fetched(request.get_output_tensor(i)) for i in range(len(model.graph.output))]

        return call


def _fetched(tensor: Any) -> Array:
    return np.array(tensor.data).view(_DISGUISED.get(tensor.element_type.get_type_name(), tensor.data.dtype))


@opvet.hookimpl
def opvet_backends() -> list[type[opvet.Backend]]:
    return [OpenVino]
