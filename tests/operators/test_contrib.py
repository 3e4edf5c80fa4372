"""The operators of com.microsoft. ONNX Runtime defines them, so its kernels are the second opinion."""

import numpy as np
import onnxruntime.capi.onnxruntime_pybind11_state as runtime
import pytest

import opvet
from opvet.core.errors import InvalidCase
from support import OPERATORS, ROOT, evaluate, executor, job_of, jobs_of, write

NAMES = [name for name in OPERATORS if name.startswith("com.microsoft.")]


def test_onnx_runtime_passes_their_conformance_cases():
    jobs = jobs_of(*(ROOT / "suites" / "conformance").glob("contrib*.yaml"))
    outcomes = {job.case.id: (job.case.op, executor("onnxruntime").run(job)) for job in jobs}
    bad = {name: x.message for name, (_, x) in outcomes.items() if x.status != "pass" and "saturation" not in x.tags}
    # Where a processor lacks VNNI, products of uint8 and int8 saturate.
    extremes = [{"values": np.full((2, 2), 255, np.uint8)}, {"values": np.full((2, 2), 127, np.int8)}]
    if executor("onnxruntime").run(job_of(op="MatMulInteger", inputs=extremes)).status == "fail":
        bad = {name: message for name, message in bad.items() if "weights_int8" not in name}
    assert {name: message for name, message in bad.items() if outcomes[name][1].status != "unsupported"} == {}
    assert set(NAMES) - {op for op, x in outcomes.values() if x.status == "pass"} == {"com.microsoft.QLinearReduceMean"}


def test_their_signatures_are_onnx_runtimes():
    schemas = {f"{each.domain}.{each.name}": each for each in runtime.get_all_operator_schema()}
    for name in NAMES:
        schema, signature = schemas[name], OPERATORS[name].signature
        for own, theirs in ((signature.inputs, schema.inputs), (signature.outputs, schema.outputs)):
            assert [x.name.lower() for x in own[: len(theirs)]] == [x.name.lower() for x in theirs[: len(own)]], name


def test_the_mean_that_onnx_runtime_has_no_kernel_for():
    x, one = np.uint8([[10, 20, 33], [200, 255, 250]]), np.float32(1)
    inputs = [x, one, np.uint8(10), one / 2, np.uint8(3)]
    (y,) = evaluate("com.microsoft.QLinearReduceMean", inputs, attrs={"axes": [1], "keepdims": 0})
    assert y.tolist() == [25, 255]


def test_a_fused_operator_carries_the_error_of_the_step_before_it():
    steps = [{"op": "MatMul", "inputs": ["a", "b"]}, {"op": "com.microsoft.BiasGelu", "inputs": ["_", "c"]}]
    job = job_of(inputs={"a": [32, 1024], "b": {"shape": [1024, 512], "constant": True}, "c": [512]}, steps=steps)
    assert executor("onnxruntime").run(job).status == "pass"


def test_a_fused_sum_may_round_at_the_size_of_its_levels():
    """Every pair of levels, under scales at which some sums lie within a few roundings of a tie."""
    a, b = np.indices((256, 256), np.uint8)
    steps = [
        {"op": "DequantizeLinear", "inputs": ["a", "sa", "z"], "output": "fa"},
        {"op": "DequantizeLinear", "inputs": ["b", "sb", "z"], "output": "fb"},
        {"op": "Add", "inputs": ["fa", "fb"]},
        {"op": "QuantizeLinear", "inputs": ["_", "sy", "z"]},
    ]
    for scales in np.random.default_rng(0).uniform(0.01, 0.03, (20, 3)).astype(np.float32):
        constants = dict(zip(("sa", "sb", "sy", "z"), (*scales, np.uint8(131)), strict=True))
        inputs = {name: {"values": np.asarray(x), "constant": True} for name, x in constants.items()}
        job = job_of(inputs={"a": {"values": a}, "b": {"values": b}, **inputs}, steps=steps)
        assert executor("onnxruntime").run(job).status == "pass"


def test_a_variant_that_the_reference_lacks_is_refused():
    with pytest.raises(InvalidCase, match=r"opvet has no com\.microsoft\.Attention with do_rotary"):
        job_of(op="com.microsoft.Attention", inputs=[[1, 2, 4], [4, 12]], attrs={"num_heads": 1, "do_rotary": 1})


def test_a_suite_from_before_they_had_references_still_runs(tmp_path):
    text = """
        tests:
          - op: com.microsoft.BiasGelu
            inputs: {X_0: {values: [[0, 1]]}, X_1: {values: [0, 9]}}
            expect: {Y_0: {values: [[0, 10]]}}
            tolerance: {ulp: 4}
    """
    assert opvet.run(write(tmp_path, "s.yaml", text), "onnxruntime", in_process=True)[0].status == "pass"
