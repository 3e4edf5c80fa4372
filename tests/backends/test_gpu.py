"""The headline suites on a GPU. `make gpu-check` runs these; without a GPU they are skipped."""

import runpy
import subprocess
import sys

import pytest

import opvet
from support import ROOT, write

BACKENDS = [
    pytest.param(name, marks=pytest.mark.gpu(name)) for name in ("cuda", "onnxruntime-cuda", "torch:device=cuda")
]
SUITES = [
    *(
        (suite, dtype)
        for suite in ("deepbench-conv", "googlenet-gemm", "weblas-sscal")
        for dtype in ("float32", "float16")
    ),
    ("tosa-max-pool2d", "int16"),
    ("tosa-conv3d", "int16"),
]
HIDING = """
    import opvet
    from opvet_backends.ort import OnnxRuntimeCuda

    class Hiding(OnnxRuntimeCuda):
        name = "hiding"

        def precision(self, case):
            return None

    @opvet.hookimpl
    def opvet_backends():
        return [Hiding]
"""


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("suite", "dtype"), SUITES)
def test_headline_suite(backend, suite, dtype):
    expected = "unsupported" if (backend, suite) == ("onnxruntime-cuda", "tosa-conv3d") else "pass"
    results = opvet.run(suite, backend, dtypes=dtype)
    assert results
    assert [f"{each.id}: {each.status}: {each.message}" for each in results if each.status != expected] == []


@pytest.mark.gpu("onnxruntime-cuda")
def test_hidden_tf32_fails_and_is_named_and_declared_tf32_passes(tmp_path):
    plugin = write(tmp_path, "hiding.py", HIDING)
    hidden = [each for each in opvet.run("googlenet-gemm", "hiding:use_tf32=1", plugins=plugin) if each.is_bad]
    assert hidden, "no product ran in TF32, which needs an Ampere GPU or a later one"
    assert [each.message for each in hidden if "TF32" not in each.message] == []
    assert {each.status for each in opvet.run("googlenet-gemm", "onnxruntime-cuda:use_tf32=1")} == {"pass"}


def test_the_gpu_check_says_when_pytorch_is_not_a_cuda_build(tmp_path):
    code = runpy.run_path(str(ROOT / "benchmarks" / "gpu_check.py"))["TORCH_BUILD"]
    said = {}
    for cuda in (None, "13.0"):
        write(tmp_path, "torch.py", f"__version__ = '2'\nclass version: cuda = {cuda!r}")
        done = subprocess.run([sys.executable, "-Bc", code], cwd=tmp_path, capture_output=True, text=True, check=False)
        said[cuda] = done.returncode, "not a CUDA build" in done.stderr
    assert said == {None: (1, True), "13.0": (0, False)}
