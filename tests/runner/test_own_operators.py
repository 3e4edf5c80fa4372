"""Users' operators, fused kernels, other domains and layouts."""

import numpy as np
import pytest

import opvet
from opvet.cases.inputs import make_inputs
from opvet.core.tolerance import AUTO
from opvet.judge.diagnosis.precision import with_bits
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import judge
from opvet.numerics.formats import round_to
from opvet.numerics.precision import arithmetic_for, computing_with
from opvet.operators.lookup import operator_of
from processes import UNRULY
from support import OPERATORS, evaluate, executor, inputs_of, job_of, write

PLUGIN = """
    import numpy as np
    import opvet

    def swiglu(case, gate, up):
        return gate / (1 + np.exp(-case.attrs.get("beta", 1) * gate)) * up

    class Mine(opvet.Backend):
        name = "mine"
        def __init__(self, beta=None): self.beta = beta
        def run(self, case, inputs):
            gate, up = inputs
            return [gate * up / (1 + np.exp(-(self.beta or case.attrs.get("beta", 1)) * gate))]

    @opvet.hookimpl
    def opvet_operators():
        return [opvet.Operator("SwiGLU", swiglu, opvet.ulps(8)), opvet.Operator("Bare", swiglu)]

    @opvet.hookimpl
    def opvet_backends():
        return [Mine]
"""


def test_a_reference_function_gets_suites_and_verdicts(tmp_path):
    plugin = write(tmp_path, "mine.py", PLUGIN)
    suite = write(tmp_path, "s.yaml", "tests: [{op: SwiGLU, inputs: {gate: [4, 9], up: [9]}, attrs: {beta: 1.7}}]")
    results = opvet.run(suite, ["mine", "mine:beta=1.701", "numpy", "onnxruntime"], plugins=plugin)
    assert [result.status for result in results] == ["pass", "fail", "pass", "unsupported"]


def test_plain_numpy_needs_no_allowance(tmp_path):
    plugin = write(tmp_path, "mine.py", PLUGIN)
    suite = write(tmp_path, "s.yaml", "tests: [{op: Bare, dtype: [float32, float16], inputs: [[40, 90], [90]]}]")
    results = opvet.run(suite, ["mine", "mine:beta=1.01"], plugins=plugin, in_process=True)
    assert [result.status for result in results] == ["pass", "pass", "fail", "fail"]


FUSED = """
    defaults: {dtype: [float32, float16]}
    tests:
      - name: conv-relu
        inputs: {X: [2, 16, 9, 9], W: {shape: [8, 16, 3, 3], constant: true}, B: [8]}
        steps: [{op: Conv, attrs: {pads: [1, 1, 1, 1]}}, Relu]
      - name: mlp
        inputs: {X: [33, 96], W1: [96, 200], W2: [200, 96], Scale: [96]}
        steps:
          - {op: MatMul, inputs: [X, W1]}
          - Sigmoid
          - {op: MatMul, inputs: [_, W2]}
          - {op: Add, inputs: [_, X], output: residual}
          - {op: LayerNormalization, inputs: [residual, Scale]}
        outputs: [Y, residual]
      - name: requantise
        inputs: {A: [40, 30], B: [30, 50], scale: {values: 0.05}, zero: {values: 3, dtype: int8}}
        steps: [{op: MatMul, inputs: [A, B]}, {op: QuantizeLinear, inputs: [_, scale, zero]}]
      - name: pool-softmax
        inputs: {X: [1, 2, 300, 300]}
        steps: [Exp, {op: MaxPool, attrs: {kernel_shape: [2, 2]}}, Softmax]
"""


def test_fused_kernels_pass_on_a_runtime_that_runs_their_steps(tmp_path):
    results = opvet.run(write(tmp_path, "s.yaml", FUSED), ["onnxruntime", "numpy"], in_process=True)
    assert [(result.id, result.message) for result in results if result.status != "pass"] == []
    assert {result.op for result in results} >= {"Conv+Relu"}
    assert len(results) == 16


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_an_elementwise_epilogue_is_judged_tile_by_tile(dtype):
    inputs = {"X": [2, 8, 90, 90], "W": [24, 8, 3, 3], "shift": [24, 1, 1], "skip": [2, 24, 88, 88]}
    steps = [
        {"op": "Conv", "inputs": ["X", "W"]},
        {"op": "Add", "inputs": ["_", "shift"]},
        "Relu",
        {"op": "Mul", "inputs": ["skip", "_"]},
    ]
    job = job_of(dtype=dtype, inputs=inputs, steps=steps)
    operator = operator_of(job.case, OPERATORS)
    arrays = make_inputs(operator, job.case, job.sources, 0)
    with computing_with(arithmetic_for(job.case, thorough=False)):
        assert len(list(operator.tiles(job.case, arrays))) > 2
    x, w, shift, skip = arrays
    got = skip * np.maximum(evaluate("Conv", [x, w])[0] + shift, 0)
    assert judge(Expectation(operator, job.case, arrays), [got], [AUTO]).passed
    got[1, 20, 80, 3] += 0.1
    assert judge(Expectation(operator, job.case, arrays), [got], [AUTO]).mismatch.worst == (1, 20, 80, 3)


NORM = {"op": "LayerNormalization", "inputs": ["_", "S"]}
CHAINS = {
    "rows": ({"X": [3, 90, 600], "R": [90, 600], "S": [600]}, [{"op": "Add", "inputs": ["X", "R"]}, NORM], True),
    "columns": ({"X": [300, 600]}, ["Exp", {"op": "Softmax", "attrs": {"axis": 0}}], False),
    "own weights": ({"X": [300, 300]}, ["Relu", {"op": "MatMul", "inputs": ["_", "X"]}, "Softmax"], False),
    "heads": (
        {"Q": [5, 200, 16], "K": [5, 16, 200], "V": [1, 200, 16]},
        [{"op": "MatMul", "inputs": ["Q", "K"]}, "Softmax", {"op": "MatMul", "inputs": ["_", "V"]}],
        True,
    ),
    "broadcast later": ({"X": [1, 300], "R": [400, 300]}, ["Relu", {"op": "Add", "inputs": ["_", "R"]}], False),
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_is_cut_only_along_rows_that_no_step_mixes(name, dtype):
    inputs, steps, is_cut = CHAINS[name]
    steps = [{"op": steps[0], "inputs": ["X"]} if isinstance(steps[0], str) else steps[0], *steps[1:]]
    job = job_of(dtype=dtype, inputs=inputs, steps=steps)
    operator = operator_of(job.case, OPERATORS)
    arrays = make_inputs(operator, job.case, job.sources, 0)
    with computing_with(arithmetic_for(job.case).untracked):
        assert (len(list(operator.tiles(job.case, arrays))) > 1) == is_cut
    (got,) = executor("onnxruntime").backend.prepare(job.case, arrays)()
    assert judge(Expectation(operator, job.case, arrays), [got], [AUTO]).passed
    got.flat[-7] += 0.2
    assert judge(Expectation(operator, job.case, arrays), [got], [AUTO]).mismatch.wrong == 1


def two_layers(dtype, compute, length=256):
    steps = [{"op": "MatMul", "inputs": ["X", "V"]}, "Relu", {"op": "MatMul", "inputs": ["_", "W"]}]
    job = job_of(dtype=dtype, inputs={"X": [64, length], "V": [length, 128], "W": [128, 64]}, steps=steps)
    operator = operator_of(job.case, OPERATORS)
    inputs = make_inputs(operator, job.case, job.sources, 0)
    got = compute(*(x.astype(np.float32) for x in inputs)).astype(inputs[0].dtype)
    return judge(Expectation(operator, job.case, inputs), [got], [AUTO]).passed


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_allowances_carry_forward(dtype):
    def stored(x):
        return round_to(x, np.dtype(dtype))

    assert two_layers(dtype, lambda x, v, w: np.maximum(x @ v, 0) @ w)
    assert two_layers(dtype, lambda x, v, w: np.maximum(stored(x @ v), 0) @ w)
    assert not two_layers(dtype, lambda x, v, w: np.maximum(x[:, 1:] @ v[1:], 0) @ w)
    assert not two_layers(dtype, lambda x, v, w: np.maximum(x @ v, -0.2) @ w)


def test_tf32_in_a_first_step_is_seen_through_the_later_ones():
    assert not two_layers("float32", lambda x, v, w: np.maximum(with_bits(x, 11) @ with_bits(v, 11), 0) @ w)


def test_a_small_gain_is_seen_through_an_activation():
    job = job_of(inputs={"X": [1, 512, 8, 8], "W": [8, 512, 3, 3]}, steps=["Conv", "Relu"])
    operator = operator_of(job.case, OPERATORS)
    inputs = make_inputs(operator, job.case, job.sources, 0)
    (right,) = operator.evaluate(job.case, inputs)
    assert not judge(Expectation(operator, job.case, inputs), [right * np.float32(1 + 5e-5)], [AUTO]).passed


def test_a_tests_attributes_reach_the_steps_that_have_them():
    steps = ["LeakyRelu", {"op": "Elu", "attrs": {"alpha": 2.0}}, "Neg"]
    job = job_of(op="my.Kernel", inputs={"X": [4]}, attrs={"alpha": 0.5, "block": 8}, steps=steps)
    assert [step.case.attrs.get("alpha") for step in job.case.steps] == [0.5, 2.0, None]
    assert job.case.attrs == {"alpha": 0.5, "block": 8}


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("[Reul]", "did you mean 'Relu'"),
        ("[{op: Add, inputs: [X, Z]}]", "no input or earlier result is named 'Z'"),
        ("[{op: Relu, inputs: [X]}]", "no step reads W"),
        ("[{op: MatMul, atrs: {}}]", "did you mean 'attrs'"),
        ("[MatMul]", "differ in K"),
        ("[Add, Elu]\n  attrs: {alhpa: 2}", "no step has the attribute 'alhpa'"),
    ],
)
def test_mistakes_in_steps(tmp_path, steps, message):
    suite = write(tmp_path, "s.yaml", f"tests:\n- inputs: {{X: [2, 3], W: [2, 3]}}\n  steps: {steps}")
    with pytest.raises(opvet.SuiteError, match=message):
        opvet.run(suite, "numpy", in_process=True)


FUSED_CONV = """
    tests:
      - op: com.microsoft.FusedConv
        inputs: {X: [1, 3, 8, 8], W: [4, 3, 3, 3]}
        attrs: {activation: %s}
        steps: [Conv, Relu]
"""


@pytest.mark.parametrize(("activation", "status"), [("Relu", "pass"), ("Tanh", "fail")])
def test_an_operator_of_another_domain_is_judged_by_its_steps(tmp_path, activation, status):
    assert opvet.run(write(tmp_path, "s.yaml", FUSED_CONV % activation), "onnxruntime")[0].status == status


def test_a_reference_backend_stands_in_where_there_is_no_reference(tmp_path):
    text = "tests: [{op: com.microsoft.CDist, inputs: [[5, 8], [8, 8]], tolerance: {rtol: 1e-5, atol: 1e-6}}]"
    suite = write(tmp_path, "s.yaml", text)
    with pytest.raises(opvet.SuiteError, match="--reference"):
        opvet.run(suite, "onnxruntime")

    class Add(opvet.Backend):
        name = "add"

        def run(self, case, inputs):
            assert case.outputs[0].shape == (5, 8)
            return [inputs[0] + inputs[1][0]]

    results = opvet.run(suite, ["onnxruntime:optimize=false", Add], reference="onnxruntime")
    assert [result.status for result in results] == ["pass", "fail"]
    assert results[0].notes == ("compared with the reference backend onnxruntime",)


def test_a_crash_of_the_reference_backend_is_not_the_tested_one_s(tmp_path):
    import unruly

    suite = write(tmp_path, "s.yaml", unruly.suite(["right", "segfault", "refuse", "wrong"]))
    results = opvet.run(suite, "onnxruntime", reference="unruly", plugins=UNRULY, jobs=1)
    assert [result.status for result in results] == ["pass", "error", "unsupported", "fail"]
    assert "the reference backend unruly" in results[1].message


@pytest.mark.parametrize("layout", ["channels_last", "transposed", "strided", "misaligned"])
def test_a_layout_changes_memory_and_nothing_else(layout):
    (plain,), (laid,) = (
        inputs_of(job_of(op="Relu", inputs=[{"shape": [2, 3, 4, 5], **keys}])) for keys in ({}, {"layout": layout})
    )
    assert np.array_equal(plain, laid)
    strides = {"channels_last": (240, 4, 60, 12), "transposed": (240, 80, 4, 16), "strided": (480, 160, 40, 8)}
    assert laid.strides == strides.get(layout, plain.strides)
    assert (laid.ctypes.data % 64 == 4) or layout != "misaligned"


def test_a_backend_is_not_its_own_reference():
    with pytest.raises(opvet.UsageError, match="its own reference"):
        opvet.run("smoke", "onnxruntime", reference="onnxruntime")
