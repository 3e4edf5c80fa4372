"""A model's groups of nodes, the shapes that only a run can tell, and the count of its nodes."""

import numpy as np
import onnx
import pytest

import opvet
from models import quantised_network, run, save
from opvet.cases.inputs import make_inputs
from opvet.core.errors import SuiteError
from opvet.operators.lookup import operator_of
from support import OPERATORS, command, jobs_of, write

LAYER_NORM = """g (float[3, 16] x) => (y) <float two = {2}, float tiny = {1e-5}> {
    mean = ReduceMean<axes = [-1]>(x)  apart = Sub(x, mean)  squares = Pow(apart, two)
    variance = ReduceMean<axes = [-1]>(squares)  safe = Add(variance, tiny)  deviation = Sqrt(safe)
    standard = Div(apart, deviation)  scaled = Mul(standard, gain)  y = Add(scaled, shift)
}"""


def groups(path, **request):
    return [job for job in jobs_of(path, **request) if job.case.steps]


def evaluated(job):
    operator = operator_of(job.case, OPERATORS)
    inputs = make_inputs(operator, job.case, job.sources, 0)
    return inputs, operator.evaluate(job.case, inputs)[0]


def test_a_pattern_with_branches_is_one_group(tmp_path):
    path = save(tmp_path / "m.onnx", LAYER_NORM, {"gain": (16,), "shift": (16,)})
    (job,) = groups(path)
    assert (job.case.id, len(job.case.steps)) == ("m/fused-y[float32]", 9)
    assert [x.constant for x in job.case.inputs] == [False, True, True, True, True]
    assert {result.status for result in run(path)[0]} == {"pass"}


def test_a_group_has_one_product_and_hides_nothing_that_others_read(tmp_path):
    graph = """g (float[4, 4] x) => (y, kept) {
        a = MatMul(x, w)  b = Relu(a)  c = MatMul(b, w)  kept = Tanh(c)  d = Neg(kept)  y = Exp(d)
    }"""
    found = groups(save(tmp_path / "m.onnx", graph, {"w": (4, 4)}))
    assert [job.case.op for job in found] == ["MatMul+Relu", "Relu+MatMul+Tanh", "Neg+Exp"]


def test_like_groups_are_one_case(tmp_path):
    graph = "g (float[4] x) => (b, d) { a = Exp(x)  b = Neg(a)  c = Exp(x)  d = Neg(c) }"
    (job,) = groups(save(tmp_path / "m.onnx", graph))
    assert list(job.origin.nodes.numbers) == [0, 1, 2, 3]


def test_a_root_in_a_group_gets_numbers_that_have_one(tmp_path):
    (job,) = groups(save(tmp_path / "m.onnx", "g (float[64] a, float[64] b) => (y) { s = Add(a, b) y = Sqrt(s) }"))
    assert np.isfinite(evaluated(job)[1]).all()


def test_a_wrong_fusion_fails_though_every_layer_passes(tmp_path):
    class PadsWithTheLowest(opvet.Backend):
        name = "fusing"

        def run(self, case, inputs):
            if case.steps:
                pool = case.steps[1].case
                fused = pool._replace(inputs=case.inputs[:1], attrs={**pool.attrs, "pads": [1, 1, 1, 1]})
                return opvet.reference(fused, inputs[:1])
            return opvet.reference(case, inputs)

    graph = """g (float[1, 2, 6, 6] x) => (y) <int64[8] p = {0, 0, 1, 1, 0, 0, 1, 1}> {
        t = Pad(x, p)  y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(t)
    }"""
    results, _ = run(save(tmp_path / "m.onnx", graph), PadsWithTheLowest)
    assert {result.op: result.status for result in results} == {"Pad": "pass", "MaxPool": "pass", "Pad+MaxPool": "fail"}


def test_a_quantised_group_keeps_its_scales_and_does_not_saturate(tmp_path):
    path = quantised_network(tmp_path / "m.onnx", layers=2)
    weights = {each.name: onnx.numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}
    found = groups(path)
    assert [job.case.op for job in found] == ["DequantizeLinear+" * 3 + "Conv+QuantizeLinear"] * 2
    for n, job in enumerate(found, 1):
        inputs, y = evaluated(job)
        scales = [x.tolist() for x in inputs if x.dtype == np.float32]
        assert scales == [weights[name].tolist() for name in (f"s{n - 1}", f"sw{n}", f"sb{n}", f"s{n}")]
        assert np.mean((y > 0) & (y < 255)) > 0.3
    assert {result.status for result in run(path)[0]} == {"pass"}


def test_an_operator_that_requantises_keeps_its_scales(tmp_path):
    graph = """g (uint8[4, 300] x) => (y) <float s = {0.5}, float t = {4}, uint8 z = {128}> {
        y = QLinearMatMul(x, s, z, w, s, z, t, z)
    }"""
    (job,) = jobs_of(save(tmp_path / "m.onnx", graph, {"w": np.zeros((300, 16), np.uint8)}))
    inputs, y = evaluated(job)
    assert [inputs[1], inputs[4], inputs[6]] == [0.5, 0.5, 4]
    assert np.mean((y > 0) & (y < 255)) > 0.8
    assert y.std() > 20


def test_imported_groups_are_the_same_cases(tmp_path):
    path = quantised_network(tmp_path / "m.onnx")
    assert command(f"import {path} -o {tmp_path / 'suite.yaml'}")[0] == 0
    (before,), (after,) = groups(path), groups(tmp_path / "suite.yaml")
    assert (before.case, evaluated(before)[1].tolist()) == (after.case, evaluated(after)[1].tolist())


def test_dtype_reaches_every_float_input(tmp_path):
    graph = """g (float[1, 2, 4, 8] q, float[1, 2, 4, 8] k, float[1, 2, 4, 8] v, float[8] w) => (y) {
        a = Attention(q, k, v)  y = RMSNormalization(a, w)
    }"""
    jobs = jobs_of(save(tmp_path / "m.onnx", graph, opset=23), dtypes=["bfloat16"])
    assert len(jobs) == 3
    assert {str(x.dtype) for job in jobs for x in (*job.case.inputs, *job.case.outputs)} == {"bfloat16"}


def test_a_length_that_depends_on_data_loses_no_node(tmp_path):
    graph = """g (float[1, 1, 16] x, float[16] keep) => (y) <int64[1] axes = {0}> {
        places = NonZero(keep)  flat = Squeeze(places, axes)  kept = Gather<axis = 2>(x, flat)
        y = Conv<pads = [1, 1]>(kept, w)
    }"""
    results, notices = run(path := save(tmp_path / "m.onnx", graph, {"w": (4, 1, 3)}))
    assert {result.status for result in results} == {"pass"}
    assert notices == [f"{path} on onnxruntime: 4 of 4 nodes checked (100%)"]


def test_a_size_that_is_computed_from_an_input_comes_from_a_trial(tmp_path):
    chain = " ".join(f"m{i + 1} = Identity(m{i})" for i in range(1200))
    graph = f"""g (int64[6] m0) => (y) <int64 zero = {{0}}, int64 one = {{1}}> {{
        {chain}  length = ReduceSum<keepdims = 0>(m1200)  y = Range(zero, length, one)
    }}"""
    assert jobs_of(save(tmp_path / "m.onnx", graph))[-1].case.outputs[0].shape == (6,)


def test_nodes_behind_a_foreign_one_get_a_shape_that_suits_them(tmp_path):
    graph = """g (float[2, 5] x) => (y, z) {
        m = acme.Magic(x)  c = Conv(m, w)  y = Relu(c)  other = acme.Magic(x)  z = MatMul(other, v)
    }"""
    results, notices = run(path := save(tmp_path / "m.onnx", graph, {"w": (4, 3, 3, 3), "v": (7, 2)}))
    assert [result.op for result in results if result.status != "pass"] == ["acme.Magic"]
    assert notices == [
        f"{path}: 3 node(s) follow a shape that only a run can tell, so it is guessed",
        f"{path} on onnxruntime: 3 of 5 nodes checked (60%). The rest are 2: opvet has no reference for acme.Magic",
    ]


def test_the_count_leaves_out_what_the_backend_lacks_or_was_not_asked(tmp_path):
    class OnlyRelu(opvet.Backend):
        name = "relu"

        def run(self, case, inputs):
            if case.op != "Relu":
                raise opvet.Unsupported("no such kernel")
            return opvet.reference(case, inputs)

    path = save(tmp_path / "m.onnx", "g (float[4] x) => (y) { a = Relu(x)  b = Exp(a)  y = Relu(b) }")
    assert run(path, OnlyRelu)[1][0].endswith("2 of 3 nodes checked (66%). The rest are 1: no such kernel")
    assert run(path, ops=["Exp"])[1][0].endswith("1 of 3 nodes checked (33%). The rest are 2: not selected")


TEXT = '<\n  ir_version: 9,\n  opset_import: ["" : 17]\n>\ng (float[2,3] x) => (float[2,3] y) {\n  y = Relu(x)\n}\n'


@pytest.mark.parametrize("text", [TEXT, "\ufeff" + TEXT.replace("\n", "\r\n"), f"# déjà vu\n{TEXT}"])
def test_the_text_format_is_read(tmp_path, text):
    (tmp_path / "m.onnxtxt").write_bytes(text.encode())
    assert [job.case.id for job in jobs_of(tmp_path / "m.onnxtxt")] == ["m/Relu-y[float32]"]


@pytest.mark.parametrize(("text", "line"), [(TEXT.replace("y = ", "y "), 6), ("", 1), (TEXT.replace("9", "9" * 30), 2)])
def test_a_slip_in_the_text_format_names_its_line(tmp_path, text, line):
    with pytest.raises(SuiteError, match=rf"m\.onnxtxt:{line}: is not a model in ONNX's text format: \w"):
        jobs_of(write(tmp_path, "m.onnxtxt", text))


def test_a_model_as_onnx_runtimes_tools_write_it_is_read(tmp_path):
    graph = """g (float[2, 8] x) => (y) {
        y = Softmax(n)  n = LayerNormalization(u, w)  u = Unsqueeze<axes = [0]>(x)
    }"""
    path = save(tmp_path / "m.onnx", graph, {"w": (8,)}, opset=11)
    np.savez(tmp_path / "in.npz", x=np.arange(16).reshape(2, 8) % 5)
    results = [*run(path)[0], *run(path, inputs=str(tmp_path / "in.npz"))[0]]
    assert [(x.op, x.status) for x in results] == [
        (op, "pass") for op in ("Unsqueeze", "LayerNormalization", "Softmax", "Model")
    ]


def test_a_cycle_is_refused(tmp_path):
    with pytest.raises(SuiteError, match="the node 'a' reads 'y', which nothing before it gives"):
        jobs_of(save(tmp_path / "m.onnx", "g (float[2] x) => (y) { y = Add(x, a)  a = Neg(y) }"))


def product_between_quantisers(path, reach):
    weights = {"w": np.random.default_rng(0).integers(-reach, reach + 1, (16, 64), np.int8), "s": np.float32(0.1)}
    graph = """g (uint8[32, 16] x) => (y) <float sy = {20}, uint8 z = {128}> {
        a = DequantizeLinear(x, s)  b = DequantizeLinear(w, s)  c = MatMul(a, b)  y = QuantizeLinear(c, sy, z)
    }"""
    return save(path, graph, weights)


class Saturating(opvet.Backend):
    """Adds neighbouring products in 16 bits, as x86 does without VNNI."""

    name = "saturating"

    def run(self, case, inputs):
        if not case.steps:
            raise opvet.Unsupported
        x, w = (each.astype(np.int64) for each in inputs if each.ndim == 2)
        pairs = (x[:, :, None] * w).reshape(32, 8, 2, 64).sum(2).clip(-(2**15), 2**15 - 1)
        return [(np.rint(pairs.sum(1) * np.float32(0.1) ** 2 / 20) + 128).clip(0, 255).astype(np.uint8)]


@pytest.mark.parametrize(("reach", "verdict"), [(64, ("pass", ())), (127, ("fail", ("saturation",)))])
def test_saturation_fails_only_a_model_whose_weights_can_cause_it(tmp_path, reach, verdict):
    results, _ = run(product_between_quantisers(tmp_path / "m.onnx", reach), Saturating)
    assert [(result.status, result.tags) for result in results if result.status != "unsupported"] == [verdict]
