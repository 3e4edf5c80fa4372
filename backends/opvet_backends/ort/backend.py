"""Runs a case as a one-node model, and makes sure that the provider that was asked for computed it."""

import importlib.util
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

import opvet
from opvet_backends.ort.values import Array, from_ort_value, is_native, to_ort_value

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

# Operators that only pick among their inputs, so that a wider type gives exactly the same result.
_SELECTING = frozenset({"MaxPool", "GlobalMaxPool", "Relu", "Clip"})
_WIDER = {"int8": "float32", "uint8": "float32", "int16": "float32", "uint16": "float32", "int32": "float64"}
_NO_KERNEL = re.compile(
    r"NOT_IMPLEMENTED|Type Error|fallback to CPU EP has been explicitly disabled|is not a registered function/op"
    r"|No Op registered|is under development and support for this is limited|only \*guarantees\* support"
)


class OnnxRuntime(opvet.Backend):
    """`provider` names an execution provider, `library` a plugin that holds it; other options go to it."""

    name = "onnxruntime"

    def __init__(self, provider: str = CPU, library: str | None = None, optimize: bool = True, **options: Any) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # official builds have it on
        import onnxruntime

        self._ort = ort = onnxruntime
        self._optimize = optimize
        self._devices: list[Any] = []
        if library is not None:
            ort.register_execution_provider_library(provider, library)
            self._devices = [device for device in ort.get_ep_devices() if device.ep_name == provider][:1]
        self.provider = provider if self._devices else _full_name(provider, ort.get_available_providers())
        if self.provider == CPU and options:
            raise opvet.Unusable(
                f"the CPU provider has no option '{min(options)}'; there are provider, library and optimize"
            )
        if self.provider == CUDA:
            ort.preload_dlls()
            options = {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC", **options}
        self._options = {key: str(int(value) if isinstance(value, bool) else value) for key, value in options.items()}
        self._settings: dict[int, Any] = {}
        self._has_casts: dict[Any, bool] = {}
        if self.provider != CPU:
            self._check_provider_loads()

    @classmethod
    def unusable(cls) -> str | None:
        if importlib.util.find_spec("onnxruntime") is None:
            return "ONNX Runtime is not installed; `pip install onnxruntime`, or onnxruntime-gpu for CUDA"
        return None

    def describe(self) -> Mapping[str, str]:
        device = "cpu" if self.provider == CPU else self._options.get("device_id", "0")
        return {"version": self._ort.__version__, "provider": self.provider, "device": device}

    def precision(self, case: opvet.Case) -> str | None:
        uses_tf32 = self._options.get("use_tf32", "0") != "0" and case.outputs[0].dtype == np.float32
        return "tf32" if uses_tf32 else None

    def survives(self, error: BaseException) -> bool:
        return self.provider == CPU or super().survives(error)

    def prepare(self, case: opvet.Case, inputs: list[Array | None]) -> Callable[[], Sequence[Array]]:
        refusals = []
        for built in self._models(case, inputs):
            model = built.model.SerializeToString()
            try:
                session = self._session(model, self._usual_options())
            except Exception as error:
                if not _NO_KERNEL.search(str(error)):
                    raise
                refusals.append(error)
                continue
            self._check_assignment(session)
            for note in (*built.notes, *self._inserted_casts(case, model)):
                self.note(note)
            return self._call(session, built.feeds, case)
        types = "×".join(dict.fromkeys(str(tensor.dtype) for tensor in case.inputs if tensor))
        if "Type Error" in str(refusals[0]):
            raise opvet.Unsupported(f"ONNX does not define {case.op} for {types} into {case.outputs[0].dtype}")
        raise opvet.Unsupported(f"{self.provider} has no {case.op} kernel for {types} at opset {case.opset}")

    def _models(self, case: opvet.Case, inputs: list[Array | None]) -> Iterator[opvet.OnnxCase]:
        """The case as written, and then the exact stand-ins for it."""
        yield opvet.to_onnx(case, inputs)
        wider = _WIDER.get(str(case.input(0).dtype)) if case.op in _SELECTING else None
        if wider is not None:
            yield opvet.to_onnx(case, inputs, through=np.dtype(wider))

    def _session(self, model: bytes, options: Any) -> Any:
        providers = {} if self._devices else {"providers": [self.provider], "provider_options": [self._options]}
        return self._ort.InferenceSession(model, options, enable_fallback=0, **providers)

    def _usual_options(self) -> Any:
        if self.threads not in self._settings:
            self._settings[self.threads] = self._new_options()
        return self._settings[self.threads]

    def _new_options(self, *, forbids_cpu: bool = True) -> Any:
        options = self._ort.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if self.provider != CPU and forbids_cpu:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        if not self._optimize:
            options.graph_optimization_level = self._ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if self._devices:
            options.add_provider_for_devices(self._devices, self._options)
        return options

    def _check_assignment(self, session: Any) -> None:
        for part in session.get_provider_graph_assignment_info() if self.provider != CPU else ():
            if part.ep_name != self.provider:
                nodes = ", ".join(node.op_type for node in part.get_nodes())
                raise opvet.Unsupported(f"ONNX Runtime gave {nodes} to {part.ep_name}, not to {self.provider}")

    def _inserted_casts(self, case: opvet.Case, model: bytes) -> list[str]:
        """Only the saved graph shows them. They depend on the operator and its types, so each is asked once."""
        dtypes = tuple(tensor.dtype for tensor in (*case.inputs, *case.outputs) if tensor)
        if np.dtype(np.float16) not in dtypes or self.provider not in (CPU, CUDA):
            return []
        key = (case.op, case.opset, dtypes)
        if key not in self._has_casts:
            with tempfile.TemporaryDirectory() as folder:
                options = self._new_options()
                options.optimized_model_filepath = os.path.join(folder, "saved.onnx")
                self._session(model, options)
                saved = onnx.load(options.optimized_model_filepath)
            self._has_casts[key] = _count_casts(saved) > _count_casts(onnx.load_from_string(model))
        return ["ONNX Runtime inserted casts, so float16 is computed in float32"] if self._has_casts[key] else []

    def _call(self, session: Any, feeds: dict[str, Array], case: opvet.Case) -> Callable[[], Sequence[Array]]:
        if all(is_native(tensor.dtype) for tensor in (*case.inputs, *case.outputs) if tensor):
            return lambda: session.run(None, feeds)
        values = {name: to_ort_value(self._ort, array) for name, array in feeds.items()}
        return lambda: [from_ort_value(value) for value in session.run_with_ort_values(None, values)]

    def _check_provider_loads(self) -> None:
        """ONNX Runtime lists a provider even when its libraries are missing, and then only warns."""
        x = opvet.Tensor("X", np.dtype(np.float32), (1,))
        built = opvet.to_onnx(opvet.Case("probe", "Relu", 13, {}, (x,), (x._replace(name="Y"),)), [np.ones(1, x.dtype)])
        try:
            session = self._session(built.model.SerializeToString(), self._new_options(forbids_cpu=False))
        except Exception as error:
            raise opvet.Unusable(f"{self.provider} does not load: {error}") from None
        if self.provider not in session.get_providers():
            raise opvet.Unusable(f"{self.provider} does not load; its libraries or its device are missing")


class OnnxRuntimeCuda(OnnxRuntime):
    name = "onnxruntime-cuda"
    max_workers = 4

    def __init__(self, device: int = 0, **options: Any) -> None:
        super().__init__(CUDA, **{"device_id": device, **options})


def _count_casts(model: onnx.ModelProto) -> int:
    return sum(node.op_type == "Cast" for node in model.graph.node)


def _full_name(provider: str, available: list[str]) -> str:
    for name in available:
        if provider.lower() in (name.lower(), name.lower().removesuffix("executionprovider")):
            return name
    cure = "; install onnxruntime-gpu in place of onnxruntime" if provider.lower().startswith("cuda") else ""
    raise opvet.Unusable(f"this build of ONNX Runtime has no provider {provider}, only {', '.join(available)}{cure}")
