"""`--inputs`: a whole model on real data, and the search for the part that is wrong."""

import numpy as np
import onnx
import pytest

import opvet
from models import quantised_network, run, save
from opvet.core.errors import SuiteError, UsageError
from opvet_backends.ort.backend import OnnxRuntime
from support import cli, write

LAYERS = 5
RANDOM = np.random.default_rng(1)
WEIGHTS = {f"w{n}": RANDOM.normal(0, 0.3, (16, 16)).astype(np.float32) for n in range(LAYERS)}
# Each layer's Reshape takes its target from nodes that the model computes.
LAYER = """
    [product{n}] p{n} = MatMul(x{n}, w{n})  [tanh{n}] t{n} = Tanh(p{n})  s{n} = Shape(x{n})
    r{n} = Reshape(t{n}, s{n})  x{next} = Add(r{n}, x{n})"""
NETWORK = f"g (float[n, 16] x0) => (x{LAYERS}) {{ {''.join(LAYER.format(n=n, next=n + 1) for n in range(LAYERS))} }}"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "net.onnx", NETWORK, WEIGHTS)
    np.savez("in.npz", x0=np.random.default_rng(2).normal(0, 1, (6, 16)))
    return tmp_path


def faulty(weights, spoil, *, when=lambda case, reader: True):
    """ONNX Runtime, but it misreads those weights `when` they are in such a case."""

    class Faulty(OnnxRuntime):
        name = "faulty"

        def prepare(self, case, inputs):
            for position, (tensor, x) in enumerate(zip(case.inputs, inputs, strict=True)):
                if x is not None and any(np.array_equal(x, each) for each in weights):
                    reader = next(step for step in case.graph if tensor.name in step.inputs)
                    inputs[position] = spoil(x) if when(case, reader) else x
            return super().prepare(case, inputs)

    return Faulty


def is_fused(case, reader):
    return all(y.name not in reader.outputs for y in case.outputs)


def gain(x):
    return x * np.float32(1.001)


def whole(backend="onnxruntime", model="net.onnx", **options):
    (result,), _ = run(model, backend, inputs="in.npz", **options)
    return result


def located(backend, name="net-whole-faulty"):
    (result,), _ = run(f"results/located/{name}.yaml", backend)
    return result.op, result.status


def test_a_sound_run_passes_and_writes_nothing(folder):
    (result,), notices = run("net.onnx", inputs="in.npz")
    assert (result.id, result.status) == ("net/whole[float32]", "pass")
    assert result.rerun.endswith("--inputs in.npz")
    assert notices == ["net.onnx on onnxruntime: 25 of 25 nodes checked (100%)"]
    assert not (folder / "results").exists()


def test_a_runtime_gets_the_model_with_its_names_and_open_sizes():
    seen = []

    class Looks(opvet.OnnxBackend):
        name = "looks"

        def run_model(self, model, feeds):
            seen.append(model)
            raise opvet.Unsupported("only looking")

    whole(Looks)
    onnx.checker.check_model(seen[0], full_check=True)
    assert [node.name for node in seen[0].graph.node[:2]] == ["product0", "tanh0"]
    assert [dim.dim_param or dim.dim_value for dim in seen[0].graph.input[0].type.tensor_type.shape.dim] == ["n", 16]


def test_the_first_of_two_wrong_nodes_is_named_and_written():
    backend = faulty([WEIGHTS["w2"], WEIGHTS["w4"]], gain)
    result = whole(backend)
    assert (result.status, result.tags) == ("fail", ("gain",))
    assert result.message.startswith("The model first goes wrong at the node MatMul 'product2'.")
    assert result.message.endswith("opvet shrink results/located/net-whole-faulty.yaml -b faulty")
    assert [located(each) for each in (backend, "onnxruntime")] == [("MatMul", "fail"), ("MatMul", "pass")]


def test_a_fusion_that_exposing_its_tensor_undoes_is_found():
    backend = faulty([WEIGHTS["w3"]], gain, when=is_fused)
    assert "the fusion of 2 nodes with MatMul 'product3', Tanh 'tanh3'." in whole(backend).message
    assert [located(each) for each in (backend, "onnxruntime")] == [("MatMul+Tanh", "fail"), ("MatMul+Tanh", "pass")]


def test_a_fusion_across_a_computed_shape_is_written_with_that_shape():
    def when(case, reader):
        return {"t1", "r1", "x2"} <= {step.output for step in case.graph} and is_fused(case, reader)

    backend = faulty([WEIGHTS["w1"]], gain, when=when)
    assert whole(backend).status == "fail"
    assert located(backend) == ("MatMul+Tanh+Reshape+Add", "fail")


def test_a_node_that_is_wrong_only_in_the_model_says_so():
    result = whole(faulty([WEIGHTS["w1"]], gain, when=lambda case, reader: case.op == "Model"))
    assert "the node MatMul 'product1'" in result.message
    assert "It is right when run alone." in result.message


def test_a_backend_that_gives_no_inner_tensors_still_has_its_fault_located():
    class Closed(faulty([WEIGHTS["w2"]], gain)):
        def prepare(self, case, inputs):
            if len(case.outputs) > 1:
                raise opvet.Unsupported("one output only")
            return super().prepare(case, inputs)

    assert "the node MatMul 'product2'" in whole(Closed).message


def test_a_tolerance_that_only_the_whole_misses_blames_no_node():
    result = whole(tolerance="exact")
    assert result.status == "fail"
    assert result.message.endswith("No node and no run of nodes is wrong by itself.")


def test_one_wrong_weight_shows_in_a_deep_quantised_model(folder):
    path = quantised_network(folder / "q.onnx", layers=6)
    np.savez("in.npz", q0=np.random.default_rng(3).integers(0, 200, (1, 8, 9, 9)))
    weights = next(onnx.numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer if x.name == "w3")
    backend = faulty([weights], lambda w: w + (np.arange(w.size) % 97 == 0).reshape(w.shape), when=is_fused)
    assert whole(model="q.onnx").status == "pass"
    assert "nodes with Conv 'c3'" in whole(backend, "q.onnx").message
    assert [located(each, "q-whole-faulty")[1] for each in (backend, "onnxruntime")] == ["fail", "pass"]


def test_the_inputs_decide_branches_and_lengths(folder):
    graph = """g (float[n] x, bool c) => (y) {
        i = If(c) <then_branch = a () => (p) { p = Neg(x) }, else_branch = b () => (q) { q = Relu(x) }>
        y = NonZero(i)
    }"""
    save(folder / "if.onnx", graph)
    for condition in (True, False):
        np.savez("in.npz", x=[1, -2, 0, 3], c=condition)
        assert whole(model="if.onnx").status == "pass"


def test_a_node_without_a_reference_leaves_the_whole_unchecked(folder):
    save(folder / "m.onnx", "g (float[n, 16] x0) => (y) { m = acme.Magic(x0)  y = Neg(m) }")
    result = whole(model="m.onnx")
    assert result.status == "unsupported"
    assert result.message.endswith("at the node 'm', opvet has no reference for acme.Magic")


def test_arrays_without_names_are_taken_in_order():
    np.savez("in.npz", np.ones((2, 16), ">f8"))
    assert whole().status == "pass"


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.ones((2, 16))}, "the model has no input 'x'; did you mean 'x0'"),
        ({}, r"it lacks the model's input\(s\) x0"),
        ({"x0": np.ones((2, 15))}, r"'x0' has shape \[2, 15\], but the model takes \[n, 16\]"),
        ({"x0": np.full((2, 16), 1e300)}, r"'x0': 1e\+300 does not fit float32"),
        ({"x0": np.array(["a"])}, "'x0' holds <U1, not float32"),
        ({"x0": np.array([{}])}, "cannot be read"),
    ],
)
def test_inputs_that_do_not_suit_the_model_are_refused(arrays, message):
    np.savez("in.npz", **arrays)
    with pytest.raises(SuiteError, match=f"in.npz: {message}"):
        whole()


def test_a_file_that_is_no_npz_and_a_target_that_is_no_model_are_refused(folder):
    with pytest.raises(UsageError, match="no target is an ONNX model"):
        run("smoke", inputs="in.npz")
    write(folder, "in.npz", "x0: 1")
    with pytest.raises(SuiteError, match=r"in\.npz: is not a \.npz file"):
        whole()
    (folder / "in.npz").unlink()
    with pytest.raises(SuiteError, match=r"in\.npz: cannot be read"):
        whole()


def test_from_the_command_line_to_a_shrunk_case(folder):
    plugin = """
        import opvet

        class Dull(opvet.Backend):
            name = "dull"

            def run(self, case, inputs):
                values = {x.name: array for x, array in zip(case.inputs, inputs)}
                for step in case.graph:
                    (y,) = opvet.reference(step.case, [values[name] for name in step.inputs])
                    values[step.output] = y.clip(-0.9, 0.9) if step.case.op == "Tanh" else y
                return [values[y.name] for y in case.outputs]

        @opvet.hookimpl
        def opvet_backends():
            return [Dull]
    """
    write(folder, "dull.py", plugin)
    done = cli("run", "net.onnx", "--inputs", "in.npz", "--plugin", "dull.py", "-b", "dull", "-j1", cwd=folder)
    assert done.returncode == 1
    assert "goes wrong at the node Tanh 'tanh0'" in " ".join(done.stdout.split())
    shrunk = cli(
        "shrink", "results/located/net-whole-dull.yaml", "--plugin", "dull.py", "-b", "dull", "-j1", cwd=folder
    )
    assert "1 elements" in shrunk.stdout, shrunk.stdout + shrunk.stderr
