import subprocess
import sys

import numpy as np
import pytest
import torch

import opvet
from opvet_torch import Torch
from opvet_torch.operators import KERNELS


def run(targets, backend="torch", **options):
    return opvet.run(targets, backend, in_process=True, **options)


def relu_case(x, **tensor):
    tensor = opvet.Tensor("X", x.dtype, x.shape, **tensor)
    return opvet.Case("case", "Relu", 24, {}, (tensor,), (tensor._replace(name="Y"),))


def test_every_mapped_operator_passes_smoke():
    results = run("smoke")
    assert [f"{result.id}: {result.message}" for result in results if result.is_bad] == []
    passed = {result.op for result in results if result.status == "pass"}
    assert len(passed & KERNELS.keys()) >= 100


def test_both_integer_headline_suites_pass():
    results = run(["tosa-conv3d", "tosa-max-pool2d"])
    assert {result.status for result in results} == {"pass"}
    assert "summed in float64" in results[0].notes[0]


def test_products_too_wide_for_float64_are_refused(tmp_path):
    suite = tmp_path / "wide.yaml"
    suite.write_text(
        "tests: [{name: wide, op: ConvIntegerBias, dtype: int32, inputs: "
        "[[1, 2, 4], {shape: [1, 2, 2], dtype: int32}, {shape: [1], dtype: int64}]}]"
    )
    assert [result.status for result in run(suite)] == ["unsupported"]


@pytest.mark.parametrize("backend", ["torch", "torch:compile=eager"])
def test_a_fused_case_runs_as_a_chain(tmp_path, backend):
    (tmp_path / "fused.yaml").write_text("""
tests:
  - name: residual-norm
    inputs: {X: [5, 9], W: [9, 9], Scale: [9]}
    steps:
      - {op: MatMul, inputs: [X, W]}
      - Relu
      - {op: Add, inputs: [_, X], output: residual}
      - {op: LayerNormalization, inputs: [residual, Scale]}
    outputs: [Y, residual]
""")
    assert [result.status for result in run(tmp_path / "fused.yaml", backend)] == ["pass"]


def test_a_missing_kernel_is_unsupported():
    x = np.ones(3, np.uint32)
    with pytest.raises(opvet.Unsupported, match="not implemented for 'UInt32'"):
        Torch().prepare(relu_case(x), [x])()


def test_strides_reach_the_kernel():
    x = np.arange(-6, 6, dtype=np.float32).reshape(3, 4).T
    (y,) = Torch().prepare(relu_case(x, layout="transposed"), [x])()
    assert y.flags.f_contiguous  # PyTorch gives an output its input's layout
    np.testing.assert_array_equal(y, np.maximum(x, 0))


def test_compile_compiles_every_case():
    graphs = []

    def recording(graph, examples):
        graphs.append(graph)
        return graph

    torch.compiler.list_backends()
    torch._dynamo.register_backend(recording, name="recording")
    # More cases than the recompile limit, after which PyTorch would go on eagerly.
    results = run("tosa-max-pool2d", "torch:compile=recording", keyword="c3 and kernel2x2 and strides1x1 or published")
    results += run("googlenet-gemm", "torch:compile=recording", keyword="m784-k192")
    assert {result.status for result in results} == {"pass"}
    assert len(graphs) == len(results) > 8


def test_reduced_precision_is_off():
    Torch()
    matmul = torch.backends.cuda.matmul
    assert not torch.backends.cudnn.allow_tf32
    assert not matmul.allow_tf32
    assert not matmul.allow_fp16_reduced_precision_reduction
    assert not matmul.allow_bf16_reduced_precision_reduction


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "not a PyTorch device"),
        ({"device": "cuda:999"}, "without CUDA|there is no cuda:999"),
        ({"tf32": True}, "options of device=cuda"),
        ({"compile": "indctor"}, "has no backend 'indctor'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(opvet.Unusable, match=message):
        Torch(**options)


def test_the_plugin_loads_without_pytorch():
    code = "import sys, opvet_torch; opvet_torch.Torch.unusable(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def copying():
    """On the CPU, but by the way that inputs take to another device."""
    backend = Torch()
    backend._session.shares_memory = False
    return backend


@pytest.mark.parametrize(
    "make", [copying, pytest.param(lambda: Torch("cuda"), marks=pytest.mark.gpu("torch:device=cuda"))]
)
def test_a_device_gets_the_layout_and_a_write_to_an_input_is_seen(monkeypatch, make):
    memory, seen = np.arange(-20, 20, dtype=np.float32), []

    def relu_in_place(case, x):
        seen.append((x.stride(), x.data_ptr() % 16, x.data_ptr() == given.ctypes.data))
        return x.relu_()

    monkeypatch.setitem(KERNELS, "Relu", KERNELS["Relu"]._replace(function=relu_in_place))
    given = memory[21:].reshape(1, 19)[:, ::2]
    assert make().prepare(relu_case(given), [given])()[0].tolist() == given.tolist()
    given = memory[:6].reshape(2, 3).T
    with pytest.raises(opvet.Fault, match=r"wrote to 6 element.* of its input X"):
        make().prepare(relu_case(given), [given])()
    assert seen == [((19, 2), 4, False), ((1, 3), 0, False)]
