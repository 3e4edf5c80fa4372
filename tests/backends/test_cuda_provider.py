"""ONNX Runtime's real CUDA provider over stub CUDA libraries. No kernel runs, so this shows only what it accepts."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from programs import installed_apart, program
from support import cli_process, write

LIBRARIES = "cudart.so.13 cublas.so.13 cublasLt.so.13 curand.so.10 cuda.so.1 cudnn.so.9 cudnn.so"
PLUGIN = """
    import opvet
    from opvet_backends.ort import OnnxRuntimeCuda

    class Stubbed(OnnxRuntimeCuda):
        name = "stubbed"

        def _check_provider_loads(self):
            pass  # its convolution needs the real cuDNN

        def prepare(self, case, inputs):
            super().prepare(case, inputs)()
            raise opvet.Unsupported(f"it ran, declaring {self.precision(case)}")

    @opvet.hookimpl
    def opvet_backends():
        return [Stubbed]
"""


@pytest.fixture(scope="module")
def stubbed(tmp_path_factory):
    """Runs a suite, and returns the results and what the libraries printed."""
    from cuda.pathfinder import find_nvidia_header_directory

    site, folder, cc = installed_apart("onnxruntime-gpu"), tmp_path_factory.mktemp("stubs"), program("cc")
    provider = site / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
    names = set(re.findall(r"U (_*cu\w+)", subprocess.check_output([program("nm"), "-Du", provider], text=True)))
    names |= {name.decode() for name in re.findall(rb"cudnn[A-Z]\w+(?=\0)", provider.read_bytes())}
    write(folder, "rest.c", "".join(f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in names))
    includes = [f"-I{find_nvidia_header_directory(name)}" for name in ("cudart", "nvcc")]
    subprocess.check_call([cc, "-c", "-fPIC", *includes, Path(__file__).with_name("stub_cuda.c"), "rest.c"], cwd=folder)
    for name in LIBRARIES.split():
        linking = f"{cc} -shared stub_cuda.o rest.o -Wl,-soname,lib{name},--default-symver -o lib{name}"
        subprocess.check_call(linking.split(), cwd=folder)
    write(folder, "stubbed.py", PLUGIN)
    variables = {"LD_LIBRARY_PATH": str(folder), "PYTHONPATH": os.pathsep.join([str(site), *sys.path[1:]])}

    def run(*arguments):
        more = ["--plugin", "stubbed.py", "--in-process", "--json", "report.json"]
        done = cli_process("run", *arguments, *more, cwd=folder, env=os.environ | variables)
        assert done.returncode != 2, done.stderr
        return json.loads((folder / "report.json").read_text())["results"], done.stdout

    return run


@pytest.fixture(scope="module")
def results(stubbed):
    ops = "Acos,ArgMax,BatchNormalization,Cast,DequantizeLinear,Elu,MaxPool,ScatterND"
    return stubbed("conformance", "--op", ops, "-b", "stubbed")[0]


def test_what_the_provider_lacks_or_limits_is_no_error(results):
    assert len(results) > 1000
    assert [(each["id"], each["message"]) for each in results if each["status"] != "unsupported"] == []
    messages = " ".join({each["message"] for each in results})
    for limit in ("Unimplemented 'to' argument", "not implemented for ScatterND", "Unsupported quantization type"):
        assert limit in messages


def test_older_opsets_are_tried_when_neither_provider_has_the_kernel(results):
    ran = [each for each in results if each["message"].startswith("it ran") and "at opset 21" in str(each.get("notes"))]
    assert any((each["op"], each["dtype"]) == ("Elu", "float64") for each in ran)
    assert any(each["op"] == "MaxPool" and each["attrs"]["ceil_mode"] for each in ran)


def test_a_node_that_is_turned_down_is_not_blamed_on_its_type(results):
    messages = {each["message"] for each in results if (each["op"], each["dtype"]) == ("ArgMax", "float32")}
    assert messages == {
        "it ran, declaring None",
        "CUDAExecutionProvider does not take this ArgMax, for its types (float32), attributes or opset",
    }


@pytest.mark.parametrize(
    ("options", "dtype", "declared"),
    [
        ("", "float16", None),
        (":partial_sums=true", "float16", "float16-partial-sums"),
        ("", "bfloat16", "bfloat16-partial-sums"),
    ],
)
def test_partial_sums_are_declared_exactly_where_cublas_may_round_them(stubbed, tmp_path, options, dtype, declared):
    suite = write(tmp_path, "s.yaml", f"tests: [{{op: MatMul, dtype: {dtype}, inputs: [[196, 864], [864, 204]]}}]")
    (result,), printed = stubbed(suite, "-b", f"stubbed{options}")
    forbids_rounding = 16  # CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
    assert f"product in math mode {0 if declared else forbids_rounding}\n" in printed
    assert result["message"] == f"it ran, declaring {declared}"
