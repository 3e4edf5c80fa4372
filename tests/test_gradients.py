"""`grad` in a suite: the reference's gradients, their verdicts, and backends that have none."""

import importlib.util
import json
import os
import platform

import numpy as np
import pytest

import opvet
from opvet.cases.inputs import make_inputs
from opvet.core.errors import SuiteError
from opvet.numerics.formats import is_float
from opvet.operators.lookup import operator_of
from opvet.runner.plugins import Registry
from opvet.workers.execution import Executor
from opvet.workers.options import BackendSpec, RunOptions
from support import OPERATORS, ROOT, cli_process, command, executor, job_of, jobs_of, sampled_jobs, write

torch = pytest.importorskip("torch")
from opvet.gradients.formulas import FORMULAS, READINGS, formula_of, has_kinks  # noqa: E402
from opvet.gradients.replayed import forward_values  # noqa: E402

PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
GAINS = {"float32": 1.0002, "float16": 1.01, "bfloat16": 1.06}
TESTS = {
    "conv": {"op": "Conv", "inputs": [[4, 6, 9, 9], [8, 3, 3, 3], [8]], "attrs": {"group": 2, "strides": [2, 1]}},
    "transposed": {"op": "ConvTranspose", "inputs": [[3, 4, 7], [4, 5, 3], [5]], "attrs": {"strides": [2]}},
    "gemm": {"op": "Gemm", "inputs": [[40, 24], [33, 24], [33]], "attrs": {"transB": 1, "alpha": 0.3, "beta": 0.7}},
    "matmul": {"op": "MatMul", "inputs": [[3, 1, 17, 24], [2, 24, 20]]},
    "norm": {"op": "RMSNormalization", "inputs": [[16, 64], [64]]},
    "attention": {"op": "Attention", "inputs": [[1, 2, 24, 16]] * 3, "attrs": {"is_causal": 1}},
    "expand": {"op": "Expand", "inputs": [[5, 1], {"values": [3, 5, 67]}]},
    "graph": {
        "inputs": {"x": [24, 32], "w": [32, 40], "b": [40]},
        "steps": [{"op": "MatMul", "inputs": ["x", "w"]}, {"op": "Add", "inputs": ["step1", "b"]}, {"op": "Gelu"}],
    },
}


def inputs_of(job):
    return make_inputs(operator_of(job.case.forward, OPERATORS), job.case, job.sources, 0)


def known_jobs(op, count):
    jobs = (job for job in sampled_jobs(op, "float64", 8 * count, grad=True) if formula_of(job.case.forward))
    found = [
        job for job in jobs if all(x is None or is_float(x.dtype) <= (x.dtype.itemsize == 8) for x in job.case.inputs)
    ]
    return found[:count]


@pytest.mark.parametrize("op", sorted(FORMULAS))
def test_a_formula_gives_the_operators_own_values(op):
    jobs = known_jobs(op, 12 if op == "Attention" else 4)
    assert jobs
    for job in jobs:
        case = job.case.forward
        arrays = inputs_of(job)[: len(case.inputs)]
        if all(y.dtype in ("float64", "bool") for y in case.outputs[:1]):
            given = {x.name: torch.from_numpy(array) for x, array in zip(case.inputs, arrays, strict=True) if x}
            for reading in range(READINGS if has_kinks(case) else 1):
                got = forward_values(case, OPERATORS, given, [reading])[case.outputs[0].name]
                np.testing.assert_allclose(got, opvet.reference(case, arrays)[0], 1e-9, 1e-12, err_msg=str(case))


@pytest.mark.parametrize("op", sorted(FORMULAS.keys() - {"Cast", "CastLike", "Ceil", "Floor", "Round"}))
def test_a_gradient_is_the_slope_of_the_operators_own_reference(op):
    random, step = np.random.default_rng(0), 1e-7
    for job in known_jobs(op, 24 if op in PRODUCTS else 2):
        case, forward, arrays = job.case, job.case.forward, inputs_of(job)
        names = [x and x.name for x in case.inputs]
        results = dict(zip((y.name for y in case.outputs), opvet.reference(case, arrays), strict=True))
        for name in case.gradients:
            place, ends = names.index(name), []
            way = random.standard_normal(arrays[place].shape) * np.fmin(np.abs(arrays[place]), 1)
            for sign in (1, -1):
                moved = [np.asarray(x + sign * step * way) if i == place else x for i, x in enumerate(arrays)]
                outputs = opvet.reference(forward, moved[: len(forward.inputs)])
                by_name = dict(zip((y.name for y in forward.outputs), outputs, strict=True))
                ends.append(
                    np.concatenate([(by_name[y] * arrays[names.index(f"{y}.grad")]).ravel() for y in case.cotangents])
                )
            with np.errstate(all="ignore"):
                terms, changes = results[f"{name}.grad"] * way, np.where(ends[0] == ends[1], 0, ends[0] - ends[1])
                room = 1e-4 * np.linalg.norm(terms) + 1e-7 * np.linalg.norm(np.nan_to_num(ends[0], 0, 0, 0))
            if np.isfinite(changes).all():
                assert abs(terms.sum() - changes.sum() / (2 * step)) <= room, (name, case)


def run_with(job, spoil):
    class Spoilt(opvet.Backend):
        name, has_gradients = "spoilt", True

        def run(self, case, inputs):
            results = dict(zip((y.name for y in case.outputs), opvet.reference(case, inputs), strict=True))
            spoil(results)
            return list(results.values())

    spec = BackendSpec("spoilt", "spoilt", {}, Spoilt)
    return Executor(spec, Registry(), RunOptions(in_process=True), threads=1).run(job)


@pytest.mark.parametrize("dtype", GAINS)
@pytest.mark.parametrize("name", TESTS)
def test_pytorch_passes_and_a_gain_in_any_gradient_fails_by_name(name, dtype):
    job = job_of(**TESTS[name], dtype=dtype, grad=True)
    if dtype == "float32" or name not in ("conv", "transposed"):
        outcome = executor("torch").run(job)
        assert outcome.status == "pass", outcome.message
    assert len(job.case.gradients) == len(TESTS[name]["inputs"]) - (name == "expand")
    # Explaining a failure is what costs, so each type spoils its share of the gradients.
    turn = list(GAINS).index(dtype) % len(job.case.gradients)
    for wrong in (f"{each}.grad" for each in job.case.gradients[turn :: len(GAINS)]):
        gain = GAINS[dtype]
        outcome = run_with(
            job, lambda y, wrong=wrong, gain=gain: np.multiply(y[wrong], gain, y[wrong], casting="unsafe")
        )
        assert (outcome.status, outcome.mismatch and outcome.mismatch.output) == ("fail", wrong)


def test_a_wrong_forward_fails_as_it_does_without_gradients():
    outcome = run_with(job_of(**TESTS["gemm"], grad=True), lambda y: y["Y"][-1].fill(0))
    assert (outcome.status, outcome.mismatch.output) == ("fail", "Y")


@pytest.mark.parametrize(
    ("op", "right", "wrong"),
    [
        ("Relu", [[0, 0, 1, 1], [0, 1, 1, 1], [0, 0.5, 1, 1]], [[1, 0, 1, 1], [0, 0.3, 1, 1]]),
        ("ReduceMax", [[0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0.5, 0.5]], [[0, 1, 0, 0], [0, 0, 2, 0]]),
    ],
)
def test_either_side_of_a_kink_is_right(op, right, wrong):
    output = "Y" if op == "Relu" else "reduced"
    grad = {"cotangents": {output: {"data": {"constant": 1}}}}
    job = job_of(op=op, inputs=[{"values": [-1.0, 0, 2, 2]}], grad=grad)
    name = job.case.outputs[-1].name
    for values in right + wrong:
        outcome = run_with(job, lambda y, values=values: np.copyto(y[name], values))
        assert (outcome.status == "fail") == (values in wrong), values


def test_the_forward_inputs_and_the_id_stay_as_they_are(tmp_path):
    text = "tests: [{op: Gemm, inputs: [[3, 4], [4, 5], [5]], layout: transposed, grad: %s}]"
    plain, some = (jobs_of(write(tmp_path, "a.yaml", text % grad))[0] for grad in ("false", "[B]"))
    assert some.case.forward == plain.case
    assert all(map(np.array_equal, inputs_of(plain), inputs_of(some)))
    assert [y.name for y in some.case.outputs] == ["Y", "B.grad"]
    assert some.case.inputs[-1] == opvet.Tensor("Y.grad", np.dtype("float32"), (3, 5), layout="transposed")


@pytest.mark.parametrize(
    ("grad", "words"),
    [
        ("yes", "grad is true, false"),
        ("[true, false]", "grad never sweeps"),
        ("[Z]", "no input with a gradient is named 'Z'"),
        ("[]", "grad names no input"),
        ("{cotangents: {X: {}}}", "no output with a gradient is named 'X'"),
        ("{cotangents: {Y: {shape: [2]}}}", r"must be float32\[3\], not float32\[2\]"),
    ],
)
def test_a_mistake_names_its_line(tmp_path, grad, words):
    with pytest.raises(SuiteError, match=rf"a.yaml:4.*{words}"):
        jobs_of(write(tmp_path, "a.yaml", f"tests:\n- op: Relu\n  inputs: [[3]]\n  grad: {grad}\n"))


@pytest.mark.parametrize(
    ("backend", "test", "words"),
    [
        ("onnxruntime", {"op": "Relu"}, "the backend computes no gradients"),
        ("torch", {"op": "Relu", "dtype": "int32"}, "they need floats"),
        ("numpy", {"op": "Hardmax"}, "no reference for the gradients of this Hardmax"),
    ],
)
def test_the_forward_alone_never_passes(backend, test, words):
    outcome = executor(backend).run(job_of(**test, inputs=[[3]], grad=True))
    assert outcome.status == "unsupported"
    assert words in outcome.message


def test_gradients_are_not_exported(tmp_path):
    suite = write(tmp_path, "a.yaml", "tests: [{op: Relu, inputs: [[3]], grad: true}, {op: Abs, inputs: [[3]]}]")
    assert command(f"export {suite} -o {tmp_path / 'out'}")[0] == 0
    assert len(list((tmp_path / "out").glob("*.in"))) == 1


def test_only_products_do_without_pytorch(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert executor("numpy").run(job_of(**TESTS["conv"], grad=True)).status == "pass"
    outcome = executor("numpy").run(job_of(**TESTS["norm"], grad=True))
    assert outcome.status == "unsupported"
    assert "pip install torch" in outcome.message


def test_layouts_reach_pytorchs_backward_kernel():
    seen = []

    class Watcher(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, arguments=(), options=None):
            if op is torch.ops.aten.convolution_backward.default:
                seen.extend(x.stride(1) for x in arguments[:3])
            return op(*arguments, **options or {})

    with Watcher():
        assert executor("torch").run(job_of(**TESTS["conv"], layout="channels_last", grad=True)).status == "pass"
    assert seen == [1, 1, 1]


def test_a_wrong_gradient_shrinks_and_stays_wrong(tmp_path):
    source = """
        import opvet

        class Doubling(opvet.Backend):
            name, has_gradients = "doubling", True

            def run(self, case, inputs):
                outputs = zip(case.outputs, opvet.reference(case, inputs))
                return [y + y if tensor.name == "B.grad" else y for tensor, y in outputs]

        @opvet.hookimpl
        def opvet_backends():
            return [Doubling]
    """
    suite = write(tmp_path, "a.yaml", "tests: [{op: Gemm, inputs: [[9, 12], [12, 7], [7]], grad: true}]")
    options = f"--plugin {write(tmp_path, 'doubling.py', source)} -b doubling"
    _, text = command(f"shrink {suite} {options} -o {tmp_path / 'small'}")
    (job,) = jobs_of(shrunk := next((tmp_path / "small").glob("*.yaml")))
    assert job.case.gradients == ("B",), text
    assert [x.shape for x in job.case.inputs] == [(1, 1)] * 3
    code, text = command(f"run {shrunk} {options} --in-process")
    assert code == 1
    assert "B.grad" in text


@pytest.mark.skipif(
    not torch.__version__.startswith("2.13.") or platform.machine() != "x86_64", reason="the fault is known only there"
)
def test_conformance_finds_pytorchs_faulty_weight_gradient():
    """In a worker, since the fault corrupts the heap. That does not always show, so there are several cases."""
    suite, variables = ROOT / "suites" / "conformance" / "gradients.yaml", os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    options = "-k", "few-channels", "-b", "torch", "-j", 1, "--timeout", 20, "--maxfail", 1, "--json", "-"
    results = json.loads(cli_process("run", suite, *options, env=variables).stdout)["results"]
    assert results[-1]["status"] in ("fail", "crash", "timeout")
