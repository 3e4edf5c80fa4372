"""`opvet.OnnxBackend`, over ONNX's own evaluator."""

import os

import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import opvet
from support import OPERATORS, jobs_of, write


class Evaluator(opvet.OnnxBackend):
    name = "evaluator"

    def run_model(self, model, feeds):
        self.note(f"opset {model.opset_import[0].version} with {', '.join(feeds)}")
        return ReferenceEvaluator(onnx.load(self.saved(model))).run(None, feeds)


def run(tmp_path, test, **members):
    backend = type("Mine", (Evaluator,), members)
    (result,) = opvet.run(write(tmp_path, "s.yaml", f"tests: [{{name: t, {test}}}]"), [backend], in_process=True)
    return result


@pytest.mark.parametrize(
    ("test", "cap", "opset"),
    [
        ("op: Relu, inputs: [[3]]", None, 24),
        ("op: Relu, inputs: [[3]]", 17, 17),
        ("op: Relu, inputs: [[3]]", 13, 13),
        ("op: Relu, inputs: [[3]], opset: 20", 17, 17),
        ("op: Relu, inputs: [[3]], opset: 14", 17, 14),
        ("op: Relu, inputs: [[3]], opset: 20", 13, None),
        ("op: Softmax, inputs: [[3, 2, 2]]", 12, None),
        ("op: Gelu, inputs: [[3]]", 19, None),
        ("op: ReduceMean, inputs: [[2, 3], {values: [1]}]", 17, None),
        ("inputs: {x: [3]}, steps: [Elu, Relu]", 17, 17),
    ],
)
def test_a_capped_opset_keeps_the_meaning_or_is_unsupported(tmp_path, test, cap, opset):
    result = run(tmp_path, test, max_opset=cap)
    if opset is None:
        assert (result.status, f"reads opset {cap} at most" in result.message) == ("unsupported", True)
    else:
        assert (result.status, result.notes[-1].split()[1]) == ("pass", str(opset))


@pytest.mark.parametrize(
    ("test", "fed"),
    [
        ("op: Reshape, inputs: [[6], {values: [2, 3]}]", "data"),
        ("op: DequantizeLinear, inputs: [[6], [], []]", "x"),
        ("op: Attention, inputs: [[1, 1, 2, 4], [1, 1, 2, 4], [1, 1, 2, 4]]", "Q, K, V"),
        ("inputs: {x: [2, 3], at: {values: [1], dtype: int64}}, steps: [{op: Unsqueeze, inputs: [x, at]}, Relu]", "x"),
    ],
)
def test_parameters_can_be_made_constant(tmp_path, test, fed):
    result = run(tmp_path, test, constant_parameters=True)
    assert (result.status, result.notes[-1]) == ("pass", f"opset 24 with {fed}")


def test_every_input_that_decides_a_shape_is_a_parameter():
    from opvet.core.onnx_backend import _is_parameter

    built_in = {job.case.op for job in jobs_of("smoke")}
    left = {(op, name) for op in built_in for name in OPERATORS[op].static if not _is_parameter(op, name)}
    assert left == {("NonZero", "X"), ("Unique", "X"), ("NonMaxSuppression", "boxes"), ("NonMaxSuppression", "scores")}


def test_a_node_of_parameters_alone_is_not_passed_by_folding(tmp_path):
    assert (
        run(tmp_path, "op: ConstantOfShape, inputs: [{values: [2]}]", constant_parameters=True).status == "unsupported"
    )


@pytest.mark.parametrize("method", ["run_model", "load_model"])
@pytest.mark.parametrize(
    ("test", "said", "status", "message"),
    [
        (
            "op: Relu",
            "in node 1\nthere is no such op here\nat line 3",
            "unsupported",
            "refuses it: there is no such op here",
        ),
        ("op: Relu", "index out of range", "error", "RuntimeError: index out of range"),
        ("op: Celu, dtype: float16", "index out of range", "unsupported", "ONNX does not define it at opset 24"),
    ],
)
def test_errors_are_mapped(tmp_path, method, test, said, status, message):
    def refuse(self, model, feeds):
        raise RuntimeError(said)

    result = run(tmp_path, f"{test}, inputs: [[3]]", unsupported_errors="no such op", **{method: refuse})
    assert (result.status, message in result.message) == (status, True)


def test_a_model_that_is_refused_on_loading_is_tried_at_older_opsets(tmp_path):
    def load_model(self, model, feeds):
        if model.opset_import[0].version > 13:
            raise opvet.Unsupported("too new")
        return lambda: self.run_model(model, feeds)

    result = run(tmp_path, "op: Relu, inputs: [[3]]", load_model=load_model)
    assert (result.status, result.notes[0]) == ("pass", "run at opset 13, in which it means the same")


def test_a_saved_model_goes_with_the_backend():
    backend = Evaluator()
    path = backend.saved(onnx.ModelProto(ir_version=9))
    assert onnx.load(path).ir_version == 9
    backend.close()
    assert not os.path.exists(os.path.dirname(path))
