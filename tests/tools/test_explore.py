import itertools
from typing import get_args

import pytest

import opvet
from opvet.core.errors import UsageError
from opvet.core.layouts import Layout
from opvet.numerics.formats import DTYPES
from opvet.suite.jobs import Settings
from opvet.tools.explore.cases import drawn_jobs, selection
from support import OPERATORS, cli, executor, write

PLUGIN = """
    import numpy as np
    import opvet

    class Planted(opvet.Backend):
        name = "planted"

        def run(self, case, inputs):
            if case.op == "Gemm" and case.attrs["transA"] and case.input(0).size:
                return [opvet.reference(case, inputs)[0] + 1]
            if case.op == "Abs":
                return [np.where(inputs[0] != inputs[0], np.float32(0), np.abs(inputs[0]))]
            if case.op == "Cast" and case.outputs[0].dtype.kind in "iu" and np.isnan(inputs[0]).any():
                raise ValueError("NaN is no integer")
            return opvet.reference(case, inputs)

    @opvet.hookimpl
    def opvet_backends():
        return [Planted]
"""


def drawn(ops, count, seed=0, dtypes=()):
    operators, types = selection(OPERATORS, ops, dtypes)
    return list(itertools.islice(drawn_jobs(operators, Settings(OPERATORS, seed), types), count))


def explore(folder, *arguments):
    write(folder, "planted.py", PLUGIN)
    return cli("explore", "-b", "planted", "--plugin", "planted.py", "-o", "out", "-j", "1", *arguments, cwd=folder)


def test_each_cause_becomes_one_suite(tmp_path):
    done = explore(tmp_path, "--op", "Gemm,Abs", "--dtype", "float32", "--cases", "100", "--seconds", "600")
    assert done.returncode == 1, done.stderr
    results = opvet.run(tmp_path / "out", ["planted", "numpy"], plugins=tmp_path / "planted.py", in_process=True)
    assert [(each.op, each.status) for each in results] == [
        (op, status) for status in ("fail", "pass") for op in ("Abs", "Gemm")
    ]
    assert "Gemm(float32[1, 1], float32[1, 1], transA=1)" in done.stdout


def test_what_onnx_leaves_undefined_is_not_a_finding(tmp_path):
    done = explore(tmp_path, "--op", "Cast", "--dtype", "float32", "--cases", "200", "--seconds", "600")
    assert (done.returncode, (tmp_path / "out").exists()) == (0, False), done.stdout
    assert "ONNX defines no result" in done.stdout


def test_the_search_ends_with_its_time_or_its_cases(tmp_path):
    assert "7 pass on" in explore(tmp_path, "--op", "Neg", "--cases", "7", "--seconds", "600").stdout
    assert explore(tmp_path, "--op", "Neg", "--seconds", "0.01").returncode in (0, 5)


def test_the_reference_passes_whatever_is_drawn():
    jobs = [job for job in drawn((), 6 * len(OPERATORS)) if not isinstance(job, str)]
    assert {job.case.op for job in jobs} >= OPERATORS.keys()
    outcomes = {job.case.id: executor("numpy").run(job) for job in jobs}
    assert {name: each.message for name, each in outcomes.items() if each.status not in ("pass", "inconclusive")} == {}
    assert sum(each.status == "pass" for each in outcomes.values()) > 0.98 * len(jobs)


def test_the_seed_alone_decides_an_operators_cases():
    def cases(ops, seed):
        return [job.case for job in drawn(ops, 10 * len(ops), seed) if job.case.op == "Conv"]

    assert cases(["Conv"], 1) == cases(["Relu", "Conv"], 1) != cases(["Conv"], 2)


def test_cases_vary_within_what_onnx_allows():
    jobs = drawn(["Sum"], 300)
    assert {job.dtype for job in jobs} == {"float16", "bfloat16", "float32", "float64"}
    assert {job.case.opset for job in jobs} == {7, 12, 24}
    assert all(job.case.opset > 12 for job in jobs if job.case.input(0).dtype == DTYPES["bfloat16"])
    assert any(job.case.inputs[-1].constant for job in jobs)
    assert any(job.sources[0].special for job in jobs)


@pytest.mark.parametrize(
    ("ops", "dtypes", "message"),
    [(["Covn"], [], "did you mean 'Conv'"), (["Bernoulli"], [], "cannot be explored"), (["Exp"], ["int8"], "int8")],
)
def test_a_bad_selection_is_explained(ops, dtypes, message):
    with pytest.raises(UsageError, match=message):
        selection(OPERATORS, ops, dtypes)


def test_cases_have_layouts_long_axes_and_neighbours():
    cases = [job.case for job in drawn(["MatMul"], 400, dtypes=["float32"])]
    assert {x.layout for case in cases for x in case.inputs} == {None, *get_args(Layout)}
    assert any(case.outputs[0].layout for case in cases)
    long = [[size > 65535 for size in x.shape[-2:]] for case in cases for x in case.inputs[:1]]
    assert [True, False] in long
    assert [False, True] in long
    assert {"Transpose", "Add", "Mul"} <= {step.case.op for case in cases for step in case.steps}


def test_cases_have_the_windows_and_sizes_of_layers():
    convolutions = [job.case for job in drawn(["Conv"], 400, dtypes=["float32"]) if not job.case.steps]
    windows = {(case.input(1).shape[-1], case.attrs["strides"][-1]) for case in convolutions}
    assert any(taps == stride >= 14 for taps, stride in windows)
    assert any(taps >= 128 for taps, _ in windows)
    products = [job.case for job in drawn(["MatMul"], 200, dtypes=["float32"]) if job.case.input(0).ndim > 1]
    assert any(min(case.input(0).shape[-2:]) >= 128 for case in products)
