"""The built-in kernels' results, in host emulation and, where there is one, on a GPU."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from host_emulation import Emulated, EmulatedCuda

import opvet
from opvet_cuda import KernelBackend, Launch, launches

HERE = Path(__file__).parent
EXAMPLE = HERE.parent / "examples" / "my_relu.py"


def failures(results):
    assert results
    return [f"{result.id}: {result.status}: {result.message}" for result in results if result.status != "pass"]


@pytest.mark.parametrize("backend", [EmulatedCuda, pytest.param("cuda", marks=pytest.mark.gpu("cuda"))])
def test_awkward_shapes_and_the_published_integer_cases(backend):
    results = opvet.run(HERE / "awkward.yaml", [backend], in_process=True)
    results += opvet.run(["tosa-conv3d", "tosa-max-pool2d"], [backend], keyword="published or c19", in_process=True)
    assert not failures(results)


def test_a_misaligned_input_stays_misaligned_in_host_emulation():
    x = np.arange(40, dtype=np.float32)[1:]
    tensor = opvet.Tensor("X", x.dtype, x.shape, layout="misaligned")
    case = opvet.Case("case", "Affine", 24, {"alpha": 2.0, "beta": 1.0}, (tensor,), (tensor._replace(name="Y"),))
    call = EmulatedCuda().prepare(case, [x])
    assert [buffer.address % 16 for buffer in call.buffers] == [0, 4]
    np.testing.assert_array_equal(call()[0], 2 * x + 1)


def test_strides_reach_a_kernel_that_takes_them_in_host_emulation(tmp_path):
    (tmp_path / "copy.cu").write_text("""
        __global__ void copy_rows(const float* x, float* y, int down, int across) {
          y[blockIdx.x * blockDim.x + threadIdx.x] = x[blockIdx.x * down + threadIdx.x * across];
        }""")

    class Strided(Emulated, KernelBackend):
        name = "strided"

        @launches("Identity", tmp_path / "copy.cu", strided=True)
        def copy(self, case, inputs, outputs):
            assert not inputs[0].is_row_major
            return Launch("copy_rows", *outputs[0].shape, (*inputs, *outputs, *inputs[0].strides))

    test = "op: Identity, matrix: {how: [transposed, strided]}, inputs: [{shape: [3, 5], layout: $how}]"
    (tmp_path / "copy.yaml").write_text(f"tests: [{{name: copy, {test}}}]")
    assert not failures(opvet.run(tmp_path / "copy.yaml", [Strided], in_process=True))


def test_a_strided_input_is_refused_and_not_silently_copied():
    x = np.ones((3, 4), np.float32).T
    tensor = opvet.Tensor("X", x.dtype, x.shape, layout="transposed")
    case = opvet.Case("case", "Affine", 24, {"alpha": 2.0, "beta": 1.0}, (tensor,), (tensor._replace(name="Y"),))
    with pytest.raises(opvet.Unsupported, match="row-major"):
        EmulatedCuda().prepare(case, [x])


@pytest.mark.parametrize("is_emulated", [True, pytest.param(False, marks=pytest.mark.gpu("cuda"))])
def test_the_example(tmp_path, is_emulated):
    example = runpy.run_path(str(EXAMPLE))["MyRelu"]
    backend = type("Example", (Emulated, example), {}) if is_emulated else example
    (tmp_path / "relu.yaml").write_text("tests: [{name: relu, op: Relu, matrix: {n: [1, 256, 1000]}, inputs: [[n]]}]")
    assert not failures(opvet.run(tmp_path / "relu.yaml", [backend], in_process=True))


def test_the_docs_show_the_example_as_it_is():
    docs = (HERE.parents[2] / "docs" / "gpus.md").read_text(encoding="utf-8")
    assert EXAMPLE.read_text() in docs
    assert EXAMPLE.with_name("relu.cu").read_text() in docs
