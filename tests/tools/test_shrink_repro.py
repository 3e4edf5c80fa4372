"""The standalone script must give the judge's verdict."""

import re

import numpy as np
import pytest

from opvet.core.result import Result
from opvet.core.tolerance import Tolerance
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import judge
from opvet.numerics.formats import float_format
from opvet.suite.jobs import Settings
from opvet.tools.repro.script import Reproduction, standalone_script
from opvet.tools.repro.standalone import Answer
from opvet.tools.shrink.specimen import specimen_of
from opvet.tools.shrink.validity import Validator
from support import OPERATORS, executor, inputs_of, job_of


def script_passes(folder, job, source, mismatch=None, **names):
    settings = Settings(OPERATORS)
    case = Validator(settings, "test").first(specimen_of(job, settings, ""))
    result = Result("", "", "", "", "", "", "fail", mismatch=mismatch)
    script, files = standalone_script(Reproduction(case, result, None, [], 1, 1), Answer(source, None))
    assert "opvet" not in script
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    try:
        with np.errstate():
            exec(script.replace("faulthandler.enable()", ""), {"__file__": folder / "repro.py", **names})
    except SystemExit:
        return False
    return True


def verdicts(folder, job, outputs):
    operator, tolerances = OPERATORS[job.case.op], [job.rule_for("", y.name).tolerance for y in job.case.outputs]
    verdict = judge(Expectation(operator, job.case, inputs_of(job)), outputs, tolerances)
    return verdict, script_passes(folder, job, "def run(inputs): return OUTPUTS", verdict.mismatch, OUTPUTS=outputs)


@pytest.mark.parametrize(
    "test",
    [
        {"op": "Exp", "inputs": [[3]]},
        {"op": "Exp", "inputs": [[]], "dtype": "float64"},
        {"op": "MatMul", "inputs": [[1, 9], [9, 1]], "dtype": "bfloat16"},
        {"op": "Neg", "inputs": [[2]], "dtype": "int64"},
        {"op": "Add", "inputs": [[2], [2]], "tolerance": {"ulp": 3}},
        {"op": "Add", "inputs": [[2], [2]], "tolerance": {"norm": 1e-6}},
    ],
    ids=str,
)
def test_the_script_and_the_judge_draw_the_line_at_the_same_value(tmp_path, test):
    job, seen = job_of(**test), set()
    (right,) = OPERATORS[job.case.op].evaluate(job.case, inputs_of(job))
    for steps in (-100, -9, -4, -1, 0, 1, 3, 8, 12, 16):
        got = np.array(right.view(f"i{right.itemsize}") + steps, f"i{right.itemsize}").view(right.dtype)
        verdict, passes = verdicts(tmp_path, job, [got])
        assert passes == verdict.passed, steps
        seen.add(passes)
    assert seen == {True, False}


@pytest.mark.parametrize(("got", "is_right"), [(-56, True), (127, True), (126, False), (0, False)])
def test_each_reading_of_an_overflow_is_accepted_and_nothing_between(tmp_path, got, is_right):
    job = job_of(op="Add", dtype="int8", inputs=[{"values": [100]}, {"values": [100]}])
    assert verdicts(tmp_path, job, [np.array([got], np.int8)])[1] == is_right


def test_a_bias_that_no_element_shows_alone(tmp_path):
    job = job_of(op="MatMul", inputs=[[15, 256], [256, 15]])
    a, b = (x.astype(np.float64) for x in inputs_of(job))
    gains = 1 + 1e-7 * 1.5 ** np.arange(20)
    tried = (verdicts(tmp_path, job, [(a @ b * gain).astype(np.float32)]) for gain in gains)
    verdict, passes = next(pair for pair in tried if not pair[0].passed)
    assert (verdict.mismatch.wrong, passes) == (0, False)
    right = [(a @ b).astype(np.float32)]
    assert script_passes(tmp_path, job, "def run(inputs): return OUTPUTS", verdict.mismatch, OUTPUTS=right)


@pytest.mark.parametrize(
    ("fault", "statistic", "test"),
    [
        ("gain", "bias", {"op": "Softmax", "inputs": [[8, 300]]}),
        ("gain", "bias|rows' gain", {"op": "Softmax", "inputs": [[8, 300]], "dtype": "float64"}),
        ("gain", "bias", {"op": "RMSNormalization", "inputs": [[3, 12000], [12000]], "dtype": "bfloat16"}),
        ("offset", "bias", {"op": "Attention", "inputs": [[1, 2, 48, 32]] * 3}),
        ("noise", "rms error", {"op": "RMSNormalization", "inputs": [[8, 300], [300]], "dtype": "bfloat16"}),
    ],
    ids=["gain", "float64", "several-tiles", "offset", "noise"],
)
def test_a_formula_whose_errors_are_wrong_only_together(tmp_path, fault, statistic, test):
    job = job_of(**test)
    operator, inputs, dtype = OPERATORS[job.case.op], inputs_of(job), job.case.outputs[0].dtype
    wide = job.case._replace(outputs=(job.case.outputs[0]._replace(dtype=np.dtype(np.float64)),))
    (exact,) = operator.evaluate(wide, inputs)
    signs = np.random.default_rng(0).choice([-1, 1], exact.shape)
    error = {"gain": exact, "offset": 1, "noise": exact * signs}[fault] * float_format(dtype).unit

    def outputs(size):
        return [(exact + size * error).astype(dtype)]

    def verdict_at(size):
        return judge(Expectation(operator, job.case, inputs), outputs(size), [Tolerance("auto")])

    size, verdict = next((size, v) for size in 1.3 ** np.arange(-15, 20) if not (v := verdict_at(size)).passed)
    assert re.search(f"is wrong alone, but their ({statistic})", verdict.message)
    for each, is_right in ((size, False), (size / 1.4, True), (0, True)):
        source = "def run(inputs): return OUTPUTS"
        assert script_passes(tmp_path, job, source, verdict.mismatch, OUTPUTS=outputs(each)) == is_right, each


def test_layouts_reach_the_kernel(tmp_path):
    job = job_of(op="Identity", inputs=[{"shape": [3, 4], "layout": "strided"}])
    assert script_passes(tmp_path, job, "def run(inputs):\n    assert inputs[0].strides == (32, 8)\n    return inputs")


@pytest.mark.parametrize(
    "test",
    [
        {"op": "Conv", "inputs": [[1, 2, 5], {"shape": [3, 2, 2], "constant": True}], "attrs": {"auto_pad": "VALID"}},
        {"op": "Cast", "dtype": "bfloat16", "inputs": [[5]], "attrs": {"to": "float8_e4m3fn"}},
        {"op": "MaxPool", "dtype": "int16", "inputs": [[1, 1, 4]], "attrs": {"kernel_shape": [2]}},
        {"op": "Affine", "inputs": [[4]], "attrs": {"alpha": 2.6}},
        {"op": "Clip", "inputs": [[4], None, []]},
        {"op": "ConstantOfShape", "inputs": [{"values": [2]}], "attrs": {"value": {"values": [-np.inf]}}},
    ],
    ids=lambda test: test["op"],
)
def test_onnx_runtime_source_computes_the_case(tmp_path, test):
    pytest.importorskip("onnxruntime")
    job = job_of(**test)
    source = executor("onnxruntime").backend.standalone(job.case, inputs_of(job))
    assert source.index("ORT_DISABLE_TELEMETRY") < source.index("import onnxruntime")
    assert script_passes(tmp_path, job, source)
