"""ONNX models and test-data folders as targets."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from models import save
from opvet.core.errors import SuiteError
from support import cli, executor, inputs_of, jobs_of, write

ENCODER = """
    encoder (int64[batch, length] ids) => (float[batch, 2, length, 4] y)
    <int64[1] first = {0}, int64[1] third = {2}, int64[2] heads = {2, 4}, float two = {2}> {
        embedded = Gather(table, ids)
        once = MatMul(embedded, w1)
        twice = MatMul(once, w2)
        squares = Pow(twice, two)
        root = Constant<value_float = 2.5>()
        scaled = Div(squares, root)
        shape = Shape(scaled)
        leading = Slice(shape, first, third)
        target = Concat<axis = 0>(leading, heads)
        split = Reshape(scaled, target)
        y = Transpose<perm = [0, 2, 1, 3]>(split)
    }
"""
WEIGHTS = {"table": (50, 8), "w1": (8, 8), "w2": (8, 8)}
DIMS = ("batch=3", "length=5")


def layers_of(target, **request):
    return [job for job in jobs_of(target, **request) if not job.case.steps]


def store(folder, number, inputs, outputs):
    (data_set := folder / f"test_data_set_{number}").mkdir()
    for kind, arrays in (("input", inputs), ("output", outputs)):
        for position, array in enumerate(arrays):
            onnx.save_tensor(numpy_helper.from_array(np.float32(array)), data_set / f"{kind}_{position}.pb")


def statuses(target, **request):
    return [executor("onnxruntime").run(job).status for job in jobs_of(target, **request)]


def summary(job):
    return job.case.op, job.case.attrs, job.case.inputs, job.case.outputs, [x.tolist() for x in inputs_of(job)]


@pytest.fixture
def encoder(tmp_path):
    return save(tmp_path / "encoder.onnx", ENCODER, WEIGHTS)


def test_each_distinct_layer_is_one_case(encoder):
    jobs = layers_of(encoder, dims=DIMS)
    ops = ["Gather", "MatMul", "Pow", "Div", "Shape", "Slice", "Concat", "Reshape", "Transpose"]
    assert [job.case.op for job in jobs] == ops
    assert jobs[-1].case.outputs[0].shape == (3, 2, 5, 4)
    assert {job.case.opset for job in jobs} == {17}
    assert set(statuses(encoder, dims=DIMS)) == {"pass"}


def test_settings_keep_their_values_and_weights_are_constant(encoder):
    jobs = {job.case.op: job for job in layers_of(encoder, dims=DIMS)}
    assert [inputs_of(jobs[op])[1].tolist() for op in ("Pow", "Div", "Reshape")] == [2, 2.5, [3, 5, 2, 4]]
    assert [tensor.constant for tensor in jobs["MatMul"].case.inputs] == [False, True]
    assert np.abs(inputs_of(jobs["Gather"])[1]).max() <= 50


def test_other_exponents_are_other_cases(tmp_path):
    graph = "g (float[4] x) => (y) <float a = {2}, float b = {3}> { p = Pow(x, a) q = Pow(p, b) y = Pow(q, a) }"
    assert [inputs_of(job)[1] for job in layers_of(save(tmp_path / "m.onnx", graph))] == [2, 3]


def test_dtype_changes_the_float_layers(encoder):
    jobs = {job.case.op: job for job in layers_of(encoder, dims=DIMS, dtypes=["float16"])}
    assert [str(tensor) for tensor in jobs["Gather"].case.inputs] == ["float16[50, 8]", "int64[3, 5]"]
    assert [str(tensor) for tensor in jobs["Div"].case.inputs] == ["float16[3, 5, 8]", "float16[]"]


def test_missing_sizes_are_named(encoder, tmp_path):
    with pytest.raises(SuiteError, match=r"a number with --dim length=N$"):
        layers_of(encoder, dims=["batch=3"])
    unnamed = save(tmp_path / "m.onnx", "g (float[?, 3] x) => (y) { y = Relu(x) }")
    with pytest.raises(SuiteError, match=r"--dim x\.0=N"):
        layers_of(unnamed)
    assert layers_of(unnamed, dims=["x.0=7"])[0].case.outputs[0].shape == (7, 3)


def test_import_writes_a_suite_with_the_same_cases(encoder, tmp_path):
    done = cli("import", encoder, "--dim", ",".join(DIMS), "-o", tmp_path / "suite.yaml")
    assert done.returncode == 0, done.stderr
    assert list(map(summary, layers_of(tmp_path / "suite.yaml"))) == list(map(summary, layers_of(encoder, dims=DIMS)))


def test_from_names_a_model(encoder, tmp_path):
    suite = write(tmp_path, "s.yaml", "tests: [{name: e, from: {onnx: encoder.onnx, dims: {batch: 1, length: 2}}}]")
    assert layers_of(suite)[-1].case.outputs[0].shape == (1, 2, 2, 4)


def test_external_data_is_read_only_where_values_matter(tmp_path):
    model = onnx.load(save(tmp_path / "m.onnx", "g (float[2, 6] x) => (y) { p = MatMul(x, w) y = Reshape(p, to) }"))
    for name, values in {"w": np.ones((6, 6), np.float32), "to": np.array([3, 4])}.items():
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)
    (tmp_path / "w").unlink()
    assert layers_of(tmp_path / "m.onnx")[-1].case.outputs[0].shape == (3, 4)
    (tmp_path / "to").unlink()
    with pytest.raises(SuiteError, match="cannot read the tensor 'to'"):
        layers_of(tmp_path / "m.onnx")


def test_a_node_that_cannot_be_checked_is_unsupported_with_its_reason(tmp_path):
    graph = """g (float[2, 3, 3] x) => (y, z) {
        d = Det(x)
        r = Relu(d)
        m = acme.Magic(r)
        y = Neg(m)
        z = NonZero(r)
    }"""
    jobs = layers_of(save(tmp_path / "m.onnx", graph))
    assert {job.case.op: job.unsupported for job in jobs} == {
        "Det": "",
        "Relu": "",
        "acme.Magic": "opvet has no reference for acme.Magic",
        "Neg": "",
        "NonZero": "",
    }
    assert jobs[1].case.outputs[0].shape == (2,)


def test_stated_shapes_carry_on_past_a_foreign_node(tmp_path):
    graph = "g (float[n, 3] x) => (y) <float[n, 7] m> { m = acme.Magic(x) y = Neg(m) }"
    assert layers_of(save(tmp_path / "m.onnx", graph), dims=["n=2"])[1].case.outputs[0].shape == (2, 7)


def test_branches_and_functions_are_entered(tmp_path):
    graph = """g (float[3] x, bool c) => (y) {
        i = If(c) <then_branch = a () => (p) { p = Exp(x) }, else_branch = b () => (q) { q = Sin(x) }>
        y = acme.Twice(i)
    }
    <domain: "acme", opset_import: ["": 17]> Twice (v) => (w) { w = Add(v, v) }"""
    jobs = layers_of(save(tmp_path / "m.onnx", graph))
    assert {job.case.op: bool(job.unsupported) for job in jobs} == {
        "If": True,
        "Exp": False,
        "Sin": False,
        "Add": False,
    }


def test_split_takes_its_count_from_the_nodes_outputs(tmp_path):
    (job,) = layers_of(save(tmp_path / "m.onnx", "g (float[6] x) => (a, b, c) { a, b, c = Split(x) }", opset=13))
    assert [tensor.shape for tensor in job.case.outputs] == [(2,)] * 3


@pytest.mark.skipif(not onnx.defs.has("Expm1"), reason="this onnx has no Expm1")
def test_an_operator_newer_than_the_default_opset_keeps_its_own(tmp_path):
    save(tmp_path / "model.onnx", "g (float[2] x) => (float[2] y) { y = Expm1(x) }", opset=29)
    store(tmp_path, 0, [[0, 1]], [[0, np.e - 1]])
    assert [(job.case.opset, job.unsupported) for job in layers_of(tmp_path)] == [(29, "")]


def test_the_newest_opset_runs_as_an_older_one_of_the_same_meaning(tmp_path):
    graph = "g (float[2, 3] x) => (y) { y = Gemm(x, w) }"
    assert statuses(save(tmp_path / "m.onnx", graph, {"w": (3, 4)}, onnx.defs.onnx_opset_version())) == ["pass"]


@pytest.mark.parametrize(
    "content", [b"", b"version https://example.org/lfs\n", helper.make_graph([], "g", [], []).SerializeToString()]
)
def test_a_file_that_is_no_model_says_so(tmp_path, content):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(SuiteError, match=r"m\.onnx: is not an ONNX model"):
        layers_of(tmp_path / "m.onnx")


def test_a_folder_is_judged_by_its_stored_outputs(tmp_path):
    save(tmp_path / "add" / "model.onnx", "g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    store(tmp_path / "add", 2, [[1, 2], [3, 4]], [[4, 6]])
    store(tmp_path / "add", 10, [[1], [3]], [[4.0001]])
    assert statuses(tmp_path / "add") == statuses(tmp_path) == ["pass", "fail"]
    (tmp_path / "add" / "data.json").write_text('{"rtol": 0.01}')
    assert statuses(tmp_path / "add") == ["pass", "pass"]


def test_a_folder_of_several_nodes_runs_each_on_the_values_that_reach_it(tmp_path):
    save(tmp_path / "model.onnx", "g (float[2] x) => (float[2] y) { n = Neg(x) y = Relu(n) }")
    store(tmp_path, 0, [[1, -2]], [[0, 2]])
    store(tmp_path, 1, [[1, -2]], [[0, 2.1]])
    assert inputs_of(layers_of(tmp_path)[1])[0].tolist() == [-1, 2]
    assert statuses(tmp_path) == ["pass"] * 5 + ["fail"]
    assert jobs_of(tmp_path)[-1].case.id == f"{tmp_path.name}/test_data_set_1[float32]"
    assert cli("import", tmp_path, "-o", tmp_path / "kept" / "suite.yaml").returncode == 0
    assert statuses(tmp_path / "kept" / "suite.yaml") == statuses(tmp_path / "kept") == ["pass"] * 5 + ["fail"]


def test_a_right_last_node_is_not_blamed_for_what_the_stored_run_did_before_it(tmp_path):
    graph = """g (float[4] x) => (float[4] y) <float s = {0.1}, uint8 z = {0}> {
        q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z)
    }"""
    save(tmp_path / "model.onnx", graph)
    store(tmp_path, 0, [[1, 2, 3, 4]], [[1, 2, 3, 4.1]])
    assert statuses(tmp_path) == ["pass", "pass", "fail"]


def test_stored_outputs_judge_an_operator_without_a_reference(tmp_path):
    save(tmp_path / "model.onnx", "g (float[2, 2] x) => (float[2, 2] y) { y = com.microsoft.Inverse(x) }")
    store(tmp_path, 0, [[[2, 0], [0, 4]]], [[[0.5, 0], [0, 0.25]]])
    store(tmp_path, 1, [[[2, 0], [0, 4]]], [[[0.5, 0], [0, 0.5]]])
    assert statuses(tmp_path) == ["pass", "fail"]


def test_a_stored_output_that_cannot_be_compared_is_reported(tmp_path):
    save(tmp_path / "model.onnx", "g (float[2] x) => (float[2] y) <float[2] d> { d = acme.Magic(x) y = Neg(d) }")
    store(tmp_path, 0, [[1, 2]], [[3, 4]])
    assert "the stored output 'y'" in layers_of(tmp_path)[-1].unsupported


def test_a_missing_stored_tensor_is_named(tmp_path):
    save(tmp_path / "model.onnx", "g (float[2] x) => (float[2] y) { y = Neg(x) }")
    store(tmp_path, 0, [[1, 2]], [])
    with pytest.raises(SuiteError, match=r"output_0\.pb: cannot be read"):
        layers_of(tmp_path)
