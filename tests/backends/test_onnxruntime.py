import json
import os
import pickle
import sys

import numpy as np
import onnx
import pytest

import opvet
from opvet.core.opsets import older_opsets
from opvet_backends.ort import OnnxRuntime, cuda
from opvet_backends.ort.values import is_native
from support import cli_process, executor, inputs_of, job_of, write

POOL = {"op": "MaxPool", "inputs": [[1, 2, 5, 5]], "attrs": {"kernel_shape": [2, 2]}}


def run(backend="onnxruntime", **test):
    return executor(backend).run(job_of(**test))


@pytest.mark.parametrize(
    ("test", "opsets"),
    [
        (POOL, [21]),
        ({**POOL, "opset": 22}, []),
        ({**POOL, "attrs": {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}}, [21]),
        ({**POOL, "attrs": {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1, "pads": [0, 1, 0, 1]}}, []),
        ({**POOL, "op": "AveragePool"}, [21, 18]),
        ({**POOL, "op": "AveragePool", "attrs": {"kernel_shape": [2, 2], "dilations": [2, 2]}}, [21]),
        ({"op": "Softmax", "inputs": [[2, 3, 4]]}, []),
        ({"op": "Gelu", "inputs": [[2]]}, []),
        ({"op": "GroupNormalization", "inputs": [[1, 4, 3], [4], [4]], "attrs": {"num_groups": 2}}, []),
        ({"op": "ReduceMean", "inputs": [[2, 3]]}, [17]),
        ({"op": "ReduceMean", "inputs": [[2, 3], {"values": [1]}]}, []),
        ({"op": "Pad", "inputs": [[4], {"values": [1, 1]}], "attrs": {"mode": "wrap"}}, [23, 22, 20]),
        ({"op": "Affine", "inputs": [[4]]}, [13]),
    ],
)
def test_older_opsets_are_those_with_the_same_meaning(test, opsets):
    job = job_of(**test)
    assert list(older_opsets(opvet.to_onnx(job.case, inputs_of(job)).model, job.case)) == opsets


def test_a_missing_kernel_is_unsupported():
    outcome = run(op="Conv", dtype="bfloat16", inputs=[[1, 1, 3, 3], [1, 1, 2, 2]])
    assert (outcome.status, outcome.message) == (
        "unsupported",
        "CPUExecutionProvider has no Conv kernel for bfloat16 at opset 24",
    )


def test_a_kernel_that_refuses_valid_attributes_is_an_error():
    outcome = run(op="Conv", inputs=[[1, 1, 7, 7], [1, 1, 2, 2]], attrs={"auto_pad": "SAME_UPPER", "dilations": [2, 2]})
    assert outcome.status == "error"


@pytest.mark.parametrize(
    "test",
    [
        {"op": "Mod", "inputs": [[3], [3]]},
        {**POOL, "attrs": {"kernel_shape": [2, 2], "pads": [2, 0, 0, 0]}},
        {"op": "ScatterND", "dtype": "float16", "inputs": [[2], [1, 1], [1]], "attrs": {"reduction": "add"}},
    ],
)
def test_a_limit_that_a_kernel_states_is_unsupported(test):
    assert run(**test).status == "unsupported"


def test_a_provider_that_lags_gets_an_older_opset_unless_the_test_pins_one(tmp_path):
    class Lagging(OnnxRuntime):
        def _session(self, model, options):
            if onnx.load_from_string(model).opset_import[0].version > 21:
                raise RuntimeError("[ONNXRuntimeError] : 9 : NOT_IMPLEMENTED : in whatever words")
            return super()._session(model, options)

    tests = [{"name": "free"}, {"name": "pinned", "opset": 22}]
    suite = write(tmp_path, "pool.yaml", json.dumps({"defaults": POOL, "tests": tests}))
    free, pinned = opvet.run(suite, [Lagging], in_process=True)
    assert (free.status, free.notes) == ("pass", ("run at opset 21, in which it means the same",))
    assert pinned.status == "unsupported"


def test_int16_max_pool_says_that_it_went_through_float32():
    outcome = run(**POOL, dtype="int16")
    assert (outcome.status, outcome.notes) == ("pass", ("int16 is computed through float32, which holds it exactly",))


@pytest.mark.parametrize("op", ["Relu", "Shape"])
def test_the_cpu_never_stands_in_for_another_provider(op):
    # The CPU build has a second provider, which has no kernels of its own. The optimiser would fold Shape away.
    try:
        other = executor("onnxruntime:provider=azure")
    except opvet.Unusable as error:
        pytest.skip(str(error))
    assert other.run(job_of(op=op, inputs=[[3]])).status == "unsupported"


def test_telemetry_is_off(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    OnnxRuntime()
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_a_cpu_build_over_a_gpu_build_is_recognised(tmp_path):
    if "CUDAExecutionProvider" in pytest.importorskip("onnxruntime").get_available_providers():
        pytest.skip("this is the GPU build")
    assert "has no CUDA provider" in cuda.why_not_in_build()
    # What remains of onnxruntime-gpu after `pip install onnxruntime`.
    write(tmp_path, "onnxruntime_gpu-1.30.0.dist-info/METADATA", "Name: onnxruntime-gpu\nVersion: 1.30.0\n")
    done = cli_process("run", "weblas-sscal", "-b", "onnxruntime-cuda", env={**os.environ, "PYTHONPATH": str(tmp_path)})
    said = " ".join((done.stdout + done.stderr).split())
    assert done.returncode == 2
    assert "onnxruntime is installed over onnxruntime-gpu" in said
    assert 'pip uninstall -y onnxruntime onnxruntime-gpu && pip install "onnxruntime-gpu[cuda,cudnn]"' in said


@pytest.mark.skipif(sys.platform != "linux", reason="the libraries have other names")
def test_missing_cuda_libraries_are_named_with_the_cure():
    message = cuda.missing_libraries("99.0")
    assert "libcudart.so.99, libcublas.so.99" in message
    assert "pip install" in message


def test_a_gpu_that_is_not_there_is_refused():
    with pytest.raises(opvet.Unusable, match=r"no NVIDIA driver|no usable GPU|device=999 is not among"):
        cuda.device_name(999)


def test_types_that_numpy_lacks_are_fed_and_fetched():
    for dtype in ("bfloat16", "float8_e4m3fn", "int4"):
        values = {"values": np.array([1, -2, 3, 4, -6]).tolist(), "dtype": dtype}
        assert run(op="Transpose", inputs=[values]).status == "pass"


def test_a_type_is_still_native_when_it_reaches_a_worker():
    dtypes = pickle.loads(pickle.dumps([np.dtype(name) for name in ("float32", "int64", "bool", "bfloat16", "int4")]))
    assert [is_native(dtype) for dtype in dtypes] == [True, True, True, False, False]
