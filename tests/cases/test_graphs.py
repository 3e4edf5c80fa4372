"""Graphs built directly, and steps with several results."""

import numpy as np
import onnx
import pytest

import opvet
from judging import refusal
from opvet.cases.graphs import GraphBuilder, Wanted
from opvet.cases.inputs import make_inputs
from opvet.cases.mistakes import Invalid
from opvet.core.case import Tensor
from opvet.core.errors import InvalidCase
from opvet.core.job import Origin
from opvet.core.onnx_model import to_onnx
from opvet.core.tolerance import AUTO, Tolerance
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import judge
from opvet.numerics.formats import FLOAT32, INT64
from opvet.operators.lookup import operator_of
from opvet.suite.jobs import Settings
from opvet.tools.shrink.specimen import specimen_of
from support import OPERATORS, executor, job_of, write

GATED = {
    "inputs": {"X": [5, 12], "S": [12], "K": {"values": [2]}},
    "steps": [
        {"op": "LayerNormalization", "inputs": ["X", "S"], "output": [None, None, "inverse"]},
        {"op": "Split", "attrs": {"axis": 1, "num_outputs": 2}, "output": ["value", "gate"]},
        {"op": "Mul", "inputs": ["_", "gate"]},
        {"op": "TopK", "inputs": ["_", "K"], "output": {"Indices": "where", "Values": "best"}},
    ],
    "outputs": ["gate", "inverse"],
}
UNNAMED = {"inputs": {"X": [5, 12], "K": {"values": [2]}}, "steps": [{"op": "Relu", "inputs": ["X"]}]}
UNNAMED["steps"].append({"op": "TopK", "inputs": ["_", "K"]})


def arrays_of(job):
    return make_inputs(operator_of(job.case, OPERATORS), job.case, job.sources, 0)


def started():
    graph = GraphBuilder("test")
    graph.input(Tensor("X", FLOAT32, (5, 12)))
    return graph


def test_a_graph_built_directly_is_the_one_that_steps_give():
    graph = started()
    graph.input(Tensor("S", FLOAT32, (12,)))
    graph.input(Tensor("K", INT64, (1,)), np.array([2]))
    normed, _ = graph.add(OPERATORS["LayerNormalization"], ["X", "S"], outputs={2: Wanted("inverse")})
    halves = graph.add(
        OPERATORS["Split"], [normed], {"axis": 1, "num_outputs": 2}, {0: Wanted("value"), 1: Wanted("gate")}
    )
    (product,) = graph.add(OPERATORS["Mul"], halves)
    graph.add(OPERATORS["TopK"], [product, "K"], outputs={0: Wanted("best"), 1: Wanted("where")})
    built, written = graph.job(Origin("", "", "", "", 0), ["best", "where", "inverse", "gate"]), job_of(**GATED)
    assert (built.case, built.dtype, built.cost) == (written.case, written.dtype, written.cost)
    assert all(map(np.array_equal, arrays_of(built), arrays_of(written)))


@pytest.mark.parametrize(
    ("op", "inputs", "keys", "message"),
    [
        ("Relu", ["x"], {}, "did you mean 'X'"),
        ("Relu", ["X", "X"], {}, "2 inputs are given"),
        ("Add", ["X"], {}, "needs the input 'B'"),
        ("Softmax", ["X"], {"attrs": {"axes": 1}}, "did you mean 'axis'"),
        ("Relu", ["X"], {"outputs": {0: Wanted("X")}}, "'X' is taken"),
        ("Relu", ["X"], {"outputs": {1: Wanted("Z")}}, "only 1 output"),
        ("Relu", ["X"], {"outputs": {0: Wanted(dtype=INT64)}}, "cannot be int64"),
    ],
)
def test_a_refused_step_leaves_the_graph_as_it_was(op, inputs, keys, message):
    graph = started()
    with pytest.raises((Invalid, InvalidCase), match=message):
        graph.add(OPERATORS[op], inputs, **keys)
    assert graph.add(OPERATORS["Neg"], ["X"]) == ("step1",)
    assert graph.case().op == "Neg"


def test_each_result_has_its_own_type_and_its_place_in_the_node():
    job = job_of(dtype="float16", **GATED)
    assert [f"{y.name} {y}" for y in job.case.outputs] == [
        "best float16[5, 2]",
        "where int64[5, 2]",
        "inverse float32[5, 1]",
        "gate float16[5, 6]",
    ]
    model = to_onnx(job.case, arrays_of(job)).model
    onnx.checker.check_model(model, full_check=True)
    assert list(model.graph.node[0].output) == ["step1", "", "inverse"]


def test_a_required_result_needs_no_name():
    job = job_of(**UNNAMED)
    assert [y.name for y in job.case.outputs] == ["Y"]
    assert executor("onnxruntime").run(job).status == "pass"


def test_a_step_computed_through_a_wider_type_keeps_its_attributes():
    steps = [{"op": "MaxPool", "attrs": {"kernel_shape": [2, 2]}}]
    assert executor("onnxruntime").run(job_of(dtype="int16", inputs={"I": [1, 2, 5, 5]}, steps=steps)).status == "pass"


@pytest.mark.parametrize("backend", ["onnxruntime", "torch"])
def test_backends_give_every_result(backend):
    pytest.importorskip(backend)
    # PyTorch's mapping of LayerNormalization gives no statistics.
    steps = [{**GATED["steps"][0], "output": None}, *GATED["steps"][1:]]
    job = job_of(**GATED) if backend != "torch" else job_of(inputs=GATED["inputs"], steps=steps, outputs=["gate"])
    x, scale, _ = arrays = arrays_of(job)
    inverse = 1 / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    value, gate = np.split((x - x.mean(1, keepdims=True)) * inverse * scale, 2, 1)
    where = np.argsort(-value * gate, 1)[:, :2]
    right = {"best": np.take_along_axis(value * gate, where, 1), "where": where, "inverse": inverse, "gate": gate}
    for got, y in zip(executor(backend).backend.prepare(job.case, arrays)(), job.case.outputs, strict=True):
        np.testing.assert_allclose(got, right[y.name], rtol=1e-4, atol=1e-6)


CACHED = {
    "inputs": {"X": [1, 2, 3, 8], "W": [8, 8], "Keys": [1, 2, 5, 8], "Values": [1, 2, 5, 8]},
    "steps": [
        {"op": "MatMul", "inputs": ["X", "W"]},
        {
            "op": "Attention",
            "inputs": {"Q": "X", "K": "_", "V": "X", "past_key": "Keys", "past_value": "Values"},
            "output": {"present_key": "all_keys", "present_value": "all_values"},
        },
    ],
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("test", [GATED, CACHED], ids=["gated", "cached"])
def test_every_output_is_judged(test, dtype):
    job = job_of(dtype=dtype, **test)
    arrays = arrays_of(job)
    expectation = Expectation(operator_of(job.case, OPERATORS), job.case, arrays)
    outputs = executor("onnxruntime").backend.prepare(job.case, arrays)()
    verdict = judge(expectation, outputs, [AUTO] * len(outputs))
    assert (verdict.passed, verdict.inconclusive) == (True, False)
    for position, tensor in enumerate(job.case.outputs):
        wrong = [y.copy() for y in outputs]
        wrong[position].flat[3] += 1
        assert judge(expectation, wrong, [AUTO] * len(outputs)).mismatch.output == tensor.name


@pytest.mark.parametrize("last", [[], [{"op": "Neg", "inputs": ["best"], "output": "negated"}]])
def test_no_stated_tolerance_loosens_a_step_s_indices(last):
    job = job_of(inputs=GATED["inputs"], steps=GATED["steps"] + last, outputs=["where"])
    arrays = arrays_of(job)
    expectation = Expectation(operator_of(job.case, OPERATORS), job.case, arrays)
    outputs = executor("onnxruntime").backend.prepare(job.case, arrays)()
    outputs[-1].flat[3] += 1
    assert not judge(expectation, outputs, [Tolerance("close", 0, 2)] * len(outputs)).passed


@pytest.mark.parametrize("test", [GATED, UNNAMED, {**GATED, "opset": 18}])
def test_a_case_to_shrink_is_written_as_the_same_graph(test):
    job = job_of(**test)
    assert job_of(**specimen_of(job, Settings(OPERATORS), "").test()).case == job.case


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"output": {"Meen": "m"}}, "did you mean 'Mean'"),
        ({"output": ["a", "b", "c", "d"]}, "4 outputs are given"),
        ({"output": ["a", "A"]}, "'A' is taken"),
        ({"output": ["a", 3]}, "name is text"),
        ({"dtype": {"Mean": "float32"}}, "name it in `output`"),
        ({"output": ["a", "b"], "dtype": [None, "int32"]}, "Mean cannot be int32"),
    ],
)
def test_mistakes_in_results(keys, message):
    assert message in refusal(inputs={"X": [2, 3], "S": [3]}, steps=[{"op": "LayerNormalization", **keys}])


def test_a_mistake_in_an_input_is_reported_at_that_input(tmp_path):
    suite = write(tmp_path, "s.yaml", "tests:\n- steps: [Relu, Neg]\n  inputs:\n    X: [2, -3]")
    with pytest.raises(opvet.SuiteError, match=r"s\.yaml:4"):
        opvet.run(suite, "numpy", in_process=True)
