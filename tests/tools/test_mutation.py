"""Mutants: kernels that ignore an attribute, an optional input or strides."""

import opvet
from opvet.suite.jobs import Settings, build_job
from opvet.tools.mutation import scores
from support import OPERATORS, command, write


def survivors(*tests, operators=OPERATORS):
    jobs = [build_job(test, Settings(operators), f"test{index}") for index, test in enumerate(tests)]
    return {(score.dtype, str(mutant)) for score in scores(jobs, operators) for mutant in score.survivors}


def test_what_no_case_states_survives():
    found = survivors({"op": "Gemm", "inputs": [[4, 4], [4, 4]], "attrs": {"transA": 1}})
    ignored = ["alpha", "beta", "transB", "the input C", "the strides of A", "the strides of B"]
    assert found == {("float32", f"ignores {name}") for name in ignored}


def test_stating_an_attribute_is_not_enough_in_each_type():
    def test(dtype):
        keys = {"inputs": [[4, 64], [64]], "layout": "strided", "attrs": {"epsilon": 1e-4, "axis": 0}}
        return {"op": "RMSNormalization", "dtype": dtype, **keys}

    assert survivors(test("float32"), test("bfloat16")) == {("bfloat16", "ignores epsilon")}


def test_a_loose_tolerance_or_a_layout_that_moves_nothing_lets_one_survive():
    test = {"op": "LeakyRelu", "inputs": [[64]], "attrs": {"alpha": 0.02}, "layout": "transposed"}
    assert survivors(test) == {("float32", "ignores the strides of X")}
    assert survivors({**test, "layout": "strided", "tolerance": {"atol": 0.1}}) == {("float32", "ignores alpha")}


def test_an_attribute_that_changes_only_the_shape_is_caught():
    assert survivors({"op": "Flatten", "inputs": [[2, 3, 4]], "attrs": {"axis": 2}, "layout": "strided"}) == set()


def test_an_operator_of_your_own():
    def scaled(case, x, bias=None):
        return x * case.attrs.get("gain", 1) + (0 if bias is None else bias)

    operators = {"Scaled": opvet.Operator("Scaled", scaled)}
    test = {"op": "Scaled", "inputs": [[8], {"shape": [8], "data": {"constant": 0}}], "attrs": {"gain": 1}}
    found = {name for _, name in survivors({**test, "layout": "strided"}, operators=operators)}
    assert found == {"ignores gain", "ignores the input bias"}
    assert (
        survivors({**test, "inputs": [[8], [8]], "attrs": {"gain": 3}, "layout": "strided"}, operators=operators)
        == set()
    )


def test_a_step_that_a_later_one_hides():
    steps = [{"op": "LeakyRelu", "attrs": {"alpha": 0.5}}, "Relu"]
    found = survivors({"inputs": {"X": [64]}, "steps": steps, "layout": "strided"})
    assert found == {("float32", "ignores alpha in step 1, LeakyRelu")}


def test_audit_lists_them_unless_told_not_to(tmp_path):
    suite = write(tmp_path, "s.yaml", "tests: [{op: Transpose, inputs: [[33, 67]]}]")
    (code, output), (_, without) = command(f"audit {suite}"), command(f"audit {suite} --no-mutants")
    assert (code, "ignores perm" in output, "strided" in output, "ignores perm" in without) == (1, True, True, False)
