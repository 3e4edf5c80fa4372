import subprocess
import sys

import numpy as np
import pytest

import opvet
from opvet_openvino import OpenVino

# pytester unloads what its runs import, and OpenVINO's extension cannot be loaded twice. So load it first.
OpenVino()


def run(tmp_path, test, backend="openvino"):
    (tmp_path / "suite.yaml").write_text(f"tests: [{{name: test, {test}}}]")
    return opvet.run(tmp_path / "suite.yaml", backend, in_process=True)


def test_headline_cases_pass_in_float32():
    suites = ["deepbench-conv", "googlenet-gemm", "weblas-sscal", "tosa-max-pool2d"]
    results = opvet.run(suites, "openvino", keyword="n16-c1-h48 or m784-k192 or m247 or published", in_process=True)
    assert {(result.suite, result.status) for result in results} == {(suite, "pass") for suite in suites}
    assert not [note for result in results for note in result.notes if "declared" in note]


def test_inputs_keep_their_order_and_types(tmp_path):
    # Whole numbers, since OpenVINO truncates bfloat16 on some processors.
    test = "op: Sub, dtype: [float32, float16, bfloat16, int32], inputs: [[3, 5], {shape: [5], constant: $c}]"
    results = run(tmp_path, f"{test}, data: {{integers: [-50, 50]}}, matrix: {{c: [false, true]}}")
    assert [result.status for result in results] == ["pass"] * 8


def test_float64_is_declared_as_float32(tmp_path):
    (result,) = run(tmp_path, "op: MatMul, dtype: float64, inputs: [[9, 33], [33, 7]]")
    assert (result.status, result.notes) == ("pass", ("judged at the declared precision float32",))


def test_an_operator_that_it_lacks_is_unsupported():
    x = opvet.Tensor("X", np.dtype(np.float32), (2,))
    case = opvet.Case("case", "com.example.Unheard", 24, {}, (x,), (x._replace(name="Y"),))
    with pytest.raises(opvet.Unsupported, match="Unheard"):
        OpenVino().prepare(case, [np.ones(2, np.float32)])


def test_an_input_that_is_also_the_output_is_fed(tmp_path):
    assert [result.status for result in run(tmp_path, "op: Dropout, inputs: [[5]]")] == ["pass"]


@pytest.mark.parametrize(("options", "message"), [({"device": "abacus"}, "no device"), ({"precision": "f8"}, "f32")])
def test_bad_options_are_refused(options, message):
    with pytest.raises(opvet.Unusable, match=message):
        OpenVino(**options)


def test_openvino_loads_late_and_its_telemetry_never():
    code = """
import sys, opvet_openvino
class Watch:
    def find_spec(self, name, *rest):
        if "telemetry" in name:
            raise SystemExit(f"{name} was about to load")
sys.meta_path.insert(0, Watch())
opvet_openvino.OpenVino.unusable()
assert "openvino" not in sys.modules
opvet_openvino.OpenVino()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
