"""Runs a case as a one-node model, and makes sure that the provider that was asked for computed it."""

import importlib.util
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

import opvet
from opvet_backends.ort import cuda, refusals
from opvet_backends.ort.reuse import open_shapes, reuse_key
from opvet_backends.ort.values import Array, from_ort_value, is_native, to_ort_value

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

# Operators that only pick among their inputs, so that a wider type gives exactly the same result.
_SELECTING = frozenset({"MaxPool", "GlobalMaxPool", "Relu", "Clip"})
_WIDER = {"int8": "float32", "uint8": "float32", "int16": "float32", "uint16": "float32", "int32": "float64"}
_THROUGH_CUBLAS = frozenset({"Attention", "Einsum", "Gemm", "MatMul"})
_CUDA_DEFAULTS = {
    "use_tf32": 0,
    "cudnn_conv_algo_search": "HEURISTIC",  # the exhaustive search takes long, and may choose differently each run
    "arena_extend_strategy": "kSameAsRequested",  # several workers share the GPU
}
_WORKERS_PER_GPU = 4
_SHARED_SESSIONS = 32
_Loaded = tuple[Any, list[str], dict[str, Array]]  # a session, its notes and its feeds


class OnnxRuntime(opvet.OnnxBackend):
    """`provider` names an execution provider, `library` a plugin that holds it; other options go to it.

    An option with a dot in its name is a session's configuration entry. `precision` is declared for every case.
    """

    name = "onnxruntime"

    def __init__(
        self,
        provider: str = CPU,
        library: str | None = None,
        optimize: bool = True,
        precision: str = "",
        **options: Any,
    ) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # official builds have it on
        import onnxruntime

        self._ort = ort = onnxruntime
        self._optimize, self._library = optimize, library
        self._entries = {key: _as_text(options.pop(key)) for key in list(options) if "." in key}
        self._declared = precision
        self._devices: list[Any] = []
        if library is not None:
            ort.register_execution_provider_library(provider, library)
            self._devices = [device for device in ort.get_ep_devices() if device.ep_name == provider][:1]
        self.provider = provider if self._devices else _full_name(provider, ort.get_available_providers())
        if self.provider == CPU and options:
            raise opvet.Unusable(
                f"the CPU provider has no option '{min(options)}'; there are provider, library, optimize, precision "
                "and the session's entries, such as session.disable_prepacking"
            )
        self._partial_sums: list[np.dtype[Any]] = []  # the types in which they may be rounded
        if self.provider == CUDA:
            cuda.allow_partial_sums(is_allowed := bool(options.pop("partial_sums", False)))
            # ONNX Runtime can forbid it only in float16.
            self._partial_sums = [np.dtype(name) for name in ("bfloat16", "float16")[: 1 + is_allowed]]
            ort.preload_dlls()
            options = _CUDA_DEFAULTS | options
            self.max_workers, self.reference_device = _WORKERS_PER_GPU, f"cuda:{options.get('device_id', 0)}"
        self._options = {key: _as_text(value) for key, value in options.items()}
        self._settings: dict[tuple[int, bool], Any] = {}
        self._shared: dict[Any, _Loaded | None] = {}
        self._has_casts: dict[Any, bool] = {}
        self._device = "cpu" if self.provider == CPU else self._options.get("device_id", "0")
        if self.provider == CUDA:
            self._start_cuda()
        elif self.provider != CPU:
            self._check_provider_loads()

    @classmethod
    def unusable(cls) -> str | None:
        if importlib.util.find_spec("onnxruntime") is None:
            return "ONNX Runtime is not installed; `pip install onnxruntime`, or onnxruntime-gpu for CUDA"
        return None

    def describe(self) -> Mapping[str, str]:
        return {"version": self._ort.__version__, "provider": self.provider, "device": self._device}

    def precision(self, case: opvet.Case) -> str | None:
        return "+".join(filter(None, (self._provider_precision(case), self._declared))) or None

    def _provider_precision(self, case: opvet.Case) -> str | None:
        dtype = case.outputs[0].dtype
        if dtype in self._partial_sums and any(step.case.op in _THROUGH_CUBLAS for step in case.graph):
            return f"{dtype}-partial-sums"
        return "tf32" if self._options.get("use_tf32", "0") != "0" and dtype == np.float32 else None

    def survives(self, error: BaseException) -> bool:
        # cuDNN and cuBLAS report a dead context in words of their own.
        return self.provider == CPU or (self.provider != CUDA and super().survives(error))

    def prepare(self, case: opvet.Case, inputs: list[Array | None]) -> Callable[[], Sequence[Array]]:
        key = reuse_key(case) if self.provider == CPU else None
        if key is not None and key not in self._shared:
            if len(self._shared) == _SHARED_SESSIONS:
                del self._shared[next(iter(self._shared))]
            try:
                self._shared[key] = self._load(case, inputs, has_open_shapes=True)
            except Exception:
                self._shared[key] = None  # the model as written will tell what is wrong
        if shared := self._shared.get(key):
            session, notes, _ = shared
            feeds = {tensor.name: x for tensor, x in zip(case.inputs, inputs, strict=True) if tensor and x is not None}
        else:
            session, notes, feeds = self._load(case, inputs)
        for note in notes:
            self.note(note)
        return self._call(session, feeds, case)

    def _load(self, case: opvet.Case, inputs: list[Array | None], *, has_open_shapes: bool = False) -> _Loaded:
        reasons = []
        for built in self._stand_ins(case, inputs):
            if has_open_shapes:
                open_shapes(built.model)
            model = built.model.SerializeToString()
            try:
                session = self._assigned_session(model)
            except opvet.Unsupported:
                raise
            except Exception as error:
                reasons.append(self._why_not_taken(error, built.model, case))
                if reasons[-1] is None:
                    refusals.raise_if_known(error, self.provider)
                    raise
                continue
            return session, [*built.notes, *self._inserted_casts(case, model)], built.feeds
        raise opvet.Unsupported(reasons[0])

    def standalone(self, case: opvet.Case, inputs: list[Array | None]) -> str:
        from opvet_backends.ort.standalone import Setup, source

        *others, built = self._stand_ins(case, inputs)  # a lone model is not loaded, since loading may be what crashes
        for other in others:
            try:
                self._session(other.model.SerializeToString(), self._usual_options())
            except Exception as error:
                if self._why_not_taken(error, other.model, case):
                    continue
            built = other
            break
        return source(
            built, case, Setup(self.provider, self._options, self._library, self._optimize, self.threads, self._entries)
        )

    def _stand_ins(self, case: opvet.Case, inputs: list[Array | None]) -> Iterator[opvet.OnnxCase]:
        """The case as written, and then the models that give exactly the same."""
        yield from self.models(case, inputs)
        if case.op in _SELECTING and (wider := _WIDER.get(str(case.input(0).dtype))):
            yield from self.models(case, inputs, np.dtype(wider))

    def _why_not_taken(self, error: Exception, model: onnx.ModelProto, case: opvet.Case) -> str | None:
        """Why the model did not load, if that is because the provider does not offer to compute it."""
        types = "×".join(dict.fromkeys(str(tensor.dtype) for tensor in case.inputs if tensor))
        if refusals.is_type_error(error):
            return f"ONNX does not define {case.op} for {types} into {case.outputs[0].dtype}"
        if self.provider == CPU:
            lacks = refusals.lacks_kernel(error) and not self._is_broken_by_optimiser(error, model)
            return f"{CPU} has no {case.op} kernel for {types} at opset {case.opset}" if lacks else None
        if self._leaves_nodes_to_others(model) or (
            refusals.lacks_kernel(error) and not self._is_broken_by_optimiser(error, model)
        ):
            # A provider that has the kernel may still turn a node down, and does not say why.
            return f"{self.provider} does not take this {case.op}, for its types ({types}), attributes or opset"
        return None

    def _leaves_nodes_to_others(self, model: onnx.ModelProto) -> bool:
        try:
            session = self._session(model.SerializeToString(), self._new_options(forbids_cpu=False))
        except Exception:
            return False
        return any(part.ep_name != self.provider for part in session.get_provider_graph_assignment_info())

    def _is_broken_by_optimiser(self, error: Exception, model: onnx.ModelProto) -> bool:
        """Whether it brought in a node that has no kernel, so that the model loads only without it."""
        op = refusals.operator_named(error)
        if not op or any(node.op_type == op for node in model.graph.node):
            return False
        try:
            self._session(model.SerializeToString(), self._usual_options(optimize=False))
        except Exception:
            return False
        return True

    def _session(self, model: bytes, options: Any) -> Any:
        providers = {} if self._devices else {"providers": [self.provider], "provider_options": [self._options]}
        return self._ort.InferenceSession(model, options, enable_fallback=0, **providers)

    def _usual_options(self, *, optimize: bool = True) -> Any:
        key = (self.threads, optimize)
        if key not in self._settings:
            self._settings[key] = self._new_options(optimize=optimize)
        return self._settings[key]

    def _new_options(self, *, forbids_cpu: bool = True, optimize: bool = True) -> Any:
        options = self._ort.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 4
        options.enable_cpu_mem_arena = False  # most sessions run one case, so an arena would only round memory up
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if self.provider != CPU:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
            options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(forbids_cpu)))
        for key, value in self._entries.items():
            options.add_session_config_entry(key, value)
        if not (optimize and self._optimize):
            options.graph_optimization_level = self._ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if self._devices:
            options.add_provider_for_devices(self._devices, self._options)
        return options

    def _assigned_session(self, model: bytes) -> Any:
        """A session in which the provider has all the nodes, and at least one."""
        if self.provider == CPU:
            return self._session(model, self._usual_options())
        # The optimiser folds some nodes away, such as the Shape of a fixed shape, and does so on the CPU.
        for optimize in (True, False):
            session = self._session(model, self._usual_options(optimize=optimize))
            parts = session.get_provider_graph_assignment_info()
            for part in parts:
                if part.ep_name != self.provider:
                    nodes = ", ".join(node.op_type for node in part.get_nodes())
                    raise opvet.Unsupported(f"ONNX Runtime gave {nodes} to {part.ep_name}, not to {self.provider}")
            if parts:
                return session
        raise opvet.Unsupported(f"ONNX Runtime left no node for {self.provider} to compute")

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
        is_plain = all(is_native(tensor.dtype) for tensor in (*case.inputs, *case.outputs) if tensor)
        values = {} if is_plain else {name: to_ort_value(self._ort, array) for name, array in feeds.items()}

        def call() -> Sequence[Array]:
            try:
                if is_plain:
                    return session.run(None, feeds)
                return [from_ort_value(value) for value in session.run_with_ort_values(None, values)]
            except Exception as error:
                refusals.raise_if_known(error, self.provider)
                raise

        return call

    def _start_cuda(self) -> None:
        try:
            if not self._device.isdecimal():
                raise opvet.Unusable(f"device must be a GPU's number, not '{self._device}'")
            self._device = cuda.device_name(int(self._device))
            self._check_provider_loads()
        except opvet.Unusable as error:
            missing = cuda.missing_libraries(getattr(self._ort, "cuda_version", ""))
            raise opvet.Unusable("; and ".join(filter(None, (str(error), missing)))) from None

    def _check_provider_loads(self) -> None:
        """ONNX Runtime lists a provider even when its libraries are missing, and then only warns."""
        x = opvet.Tensor("X", np.dtype(np.float32), (1, 1, 2, 2))
        # cuDNN loads only when a kernel needs it, so CUDA is tried with a convolution.
        op, tensors = ("Conv", (x, x._replace(name="W"))) if self.provider == CUDA else ("Relu", (x,))
        y = opvet.Tensor("Y", x.dtype, (1, 1, 1, 1) if op == "Conv" else x.shape)
        probe = opvet.Case("probe", op, opset=13, attrs={}, inputs=tensors, outputs=(y,))
        built = opvet.to_onnx(probe, [np.ones(x.shape, x.dtype)] * len(tensors))
        try:
            session = self._session(built.model.SerializeToString(), self._new_options(forbids_cpu=False))
            session.run(None, built.feeds)
        except Exception as error:
            raise opvet.Unusable(f"{self.provider} does not load: {error}") from None
        if self.provider not in session.get_providers():
            raise opvet.Unusable(f"{self.provider} does not load; its libraries or its device are missing")


class OnnxRuntimeCuda(OnnxRuntime):
    name = "onnxruntime-cuda"

    def __init__(self, device: int = 0, **options: Any) -> None:
        super().__init__(CUDA, **{"device_id": device, **options})


def _as_text(value: Any) -> str:
    return str(int(value) if isinstance(value, bool) else value)


def _count_casts(model: onnx.ModelProto) -> int:
    return sum(node.op_type == "Cast" for node in model.graph.node)


def _full_name(provider: str, available: list[str]) -> str:
    for name in available:
        if provider.lower() in (name.lower(), name.lower().removesuffix("executionprovider")):
            return name
    if provider.lower() in ("cuda", CUDA.lower()):
        raise opvet.Unusable(cuda.why_not_in_build())
    raise opvet.Unusable(f"this build of ONNX Runtime has no provider {provider}, only {', '.join(available)}")
