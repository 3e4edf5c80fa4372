"""What a suite file means."""

import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opvet
from opvet.numerics.formats import DTYPES, value_range
from opvet.runner.engine import Engine, Request
from opvet.suite.selection import keyword_matcher
from support import inputs_of, job_of, jobs_of, write

FULL = """
    suite: my-kernels
    defaults: {dtype: [float32, float16]}
    shape_sets:
      awkward:
        - {m: 247, k: 513, n: 31}
        - {m: 1, k: [1, 64, 65], n: 7}
    tests:
      - name: scaled
        op: Gemm
        shapes: awkward
        matrix: {alpha: [1.0, 2.6]}
        inputs:
          A: [m, k]
          B: {shape: [k, n], data: {uniform: [-1, 1]}, constant: true}
          C: [n]
        attrs: {alpha: $alpha}
      - name: grouped
        op: Conv
        matrix:
          c: [6, 8]
          g: [1, 2, 4]
          strides: [[1, 1], [2, 1]]
          window: [{r: 1, s: 1}, {r: 3, s: 5}]
        where: c % g == 0
        inputs: {X: [2, c, 17, 19], W: [8, c // g, r, s]}
        attrs: {group: $g, strides: $strides}
        outputs: {Y: {dtype: float32}}
        overrides:
          - {backend: mine, dtype: float16, tolerance: {norm: 1e-2}, reason: accumulates in float16}
      - name: exact-sum
        op: ReduceSum
        opset: 13
        inputs:
          - {dtype: int64, shape: [3], values: [1152921504606846976, 5, -1152921504606846976]}
        attrs: {keepdims: 0}
        expect:
          - {dtype: int64, shape: [], values: [5]}
"""


def load(tmp_path, text, **request):
    return jobs_of(write(tmp_path, "s.yaml", text), **request)


def test_the_whole_format(tmp_path):
    jobs = load(tmp_path, FULL)
    assert [job.origin.test for job in jobs] == ["scaled"] * 16 + ["grouped"] * 40 + ["exact-sum"]
    first, last_conv = jobs[0].case, jobs[55]
    assert first.id == "my-kernels/scaled[m247-k513-n31-alpha1.0-float32]"
    assert [(t.name, t.shape, t.constant) for t in first.inputs] == [
        ("A", (247, 513), False),
        ("B", (513, 31), True),
        ("C", (31,), False),
    ]
    assert jobs[2].case.attrs == {"alpha": float(np.float32(2.6)), "beta": 1.0, "transA": 0, "transB": 0}
    assert last_conv.case.id == "my-kernels/grouped[c8-g4-strides2x1-r3-s5-float16]"
    assert str(last_conv.case.outputs[0]) == "float32[2, 8, 8, 15]"
    assert [str(last_conv.rule_for(name, "Y").tolerance) for name in ("mine:x=1", "other")] == ["norm=0.01", "auto"]
    assert {result.status for result in opvet.run(tmp_path / "s.yaml", "numpy", in_process=True)} == {"pass"}


def test_a_repeated_row_is_a_case_of_its_own(tmp_path):
    jobs = load(tmp_path, "tests: [{op: Relu, shapes: [{n: 4}, {n: 5}, {n: 4}], inputs: [[n]]}]")
    assert [job.case.id for job in jobs] == ["s/Relu[n4-float32]", "s/Relu[n5-float32]", "s/Relu[n4-float32-2]"]
    assert not np.array_equal(*(inputs_of(job)[0] for job in jobs[::2]))
    assert [job.case.id for job in load(tmp_path, (tmp_path / "s.yaml").read_text(), cases=[jobs[2].case.id])] == [
        jobs[2].case.id
    ]


def test_tolerances_in_order_of_strength(tmp_path):
    text = """
        defaults:
          op: Relu
          inputs: [[2]]
          tolerance: {ulp: 1}
          overrides: [{backend: mine, tolerance: {ulp: 2}}]
        tests:
          - {name: a}
          - {name: b, tolerance: {ulp: 3}}
          - {name: c, tolerance: exact, overrides: [{tolerance: {ulp: 4}}, {backend: [mine], tolerance: {ulp: 5}}]}
    """
    limits = [[job.rule_for(name, "Y").tolerance.limit for name in ("other", "mine")] for job in load(tmp_path, text)]
    assert limits == [[1, 2], [3, 3], [4, 5]]
    assert {job.rule_for("mine", "Y").tolerance.limit for job in load(tmp_path, text, tolerance="ulp=9")} == {9}


def test_includes_and_files_are_relative_to_the_file_that_names_them(tmp_path):
    write(tmp_path, "lib/deeper/base.yaml", "shape_sets: {base: [{n: 3}]}")
    write(tmp_path, "lib/shapes.yaml", "include: deeper/base.yaml\nshape_sets: {more: [base, {n: 1}]}")
    np.save(tmp_path / "lib" / "x.npy", np.array([1.5, -2, 3], ">f4"))
    text = "include: [../lib/shapes.yaml]\ntests: [{op: Add, shapes: more, inputs: [{file: ../lib/x.npy}, [n]]}]"
    jobs = jobs_of(write(tmp_path, "suites/s.yaml", text))
    assert [job.case.inputs[1].shape for job in jobs] == [(3,), (1,)]
    assert inputs_of(jobs[0])[0].tolist() == [1.5, -2, 3]


def test_dtype_on_the_command_line_replaces_the_tests_own(tmp_path):
    engine = Engine(Request(dtypes=["fp16"]))
    jobs = list(engine.plan([str(write(tmp_path, "s.yaml", FULL))]))
    assert ({job.dtype for job in jobs}, len(jobs)) == ({"float16"}, 28)
    assert engine.notices == ["1 case(s) cannot be float16 and are left out"]


def test_expansion_is_lazy(tmp_path):
    text = "tests: [{op: Add, matrix: {a: {range: [1, 4000]}, b: {range: [1, 4000]}}, inputs: [[a, 1], [b]]}]"
    plan = Engine(Request()).plan([str(write(tmp_path, "s.yaml", text))])
    assert plan.size == 16_000_000
    ids = [job.case.id for job in itertools.islice(plan, 4002)]
    assert (len(set(ids)), ids[-1]) == (4002, "s/Add[a2-b2-float32]")


CLEAN = """tests:
  - name: größe
    op: Conv
    dtype: float16
    inputs:
      X: [1, 2, 10]
      W: [3, 2, 1]
    tolerance: {atol: 0.00001}
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("tests:", "\ufefftests:"),
        ("tests:", "---\n# a comment\n\ntests:"),
        ("float16", "Float16"),
        ("float16", "fp16"),
        ("Conv", "conv"),
        ("X:", "x:"),
        ("0.00001", "1e-5"),
        ("[1, 2, 10]", "1x2x10"),
        ("[1, 2, 10]", "(1, 2, 10)"),
        ("[1, 2, 10]", "[1, 2, 010]"),
        ("[1, 2, 10]", "[1, 2, 10,]"),
        ("[1, 2, 10]", "[1, '2', 20 // 2]"),
    ],
)
def test_files_as_people_write_them(tmp_path, old, new):
    def meaning(text):
        (path := tmp_path / "my suite.yaml").write_bytes(text.encode())
        return [(job.case, job.rules) for job in jobs_of(path)]

    assert meaning(CLEAN.replace(old, new)) == meaning(CLEAN)


values = st.one_of(
    st.integers(-9, 9),
    st.floats(),
    st.text(max_size=4).filter(lambda t: "$" not in t),
    st.lists(st.integers(0, 3), max_size=2),
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(rows=st.lists(st.lists(values, min_size=1, max_size=3), min_size=1, max_size=4), extra=values)
def test_ids_are_unique_selectable_and_independent_of_later_rows(tmp_path_factory, rows, extra):
    import yaml

    def ids(rows):
        suite = {"tests": [{"op": "Relu", "shapes": [{"v": row} for row in rows], "inputs": [[1]]}]}
        return [job.case.id for job in load(tmp_path_factory.mktemp("ids"), yaml.safe_dump(suite))]

    found = ids(rows)
    assert len(set(found)) == len(found) == sum(map(len, rows))
    assert all(keyword_matcher(case_id)(case_id) and case_id.count("/") == 1 for case_id in found)
    assert ids([*rows, [extra]])[:-1] == found


def drawn(data, dtype="float32"):
    return inputs_of(job_of(op="Identity", dtype=dtype, inputs=[{"shape": [100_000], "data": data}]))[0]


def test_distributions():
    uniform = drawn({"uniform": [2, 4], "scale": 10, "offset": -1})
    assert (uniform.min(), uniform.mean(), uniform.max()) == pytest.approx((19, 29, 39), abs=0.1)
    normal = drawn({"normal": [5, 2]})
    assert (normal.mean(), normal.std()) == pytest.approx((5, 2), abs=0.03)
    wide = drawn({"log_uniform": [1e-8, 1e4], "signed": True})
    assert (np.log10(np.abs(wide)).mean(), np.sign(wide).mean()) == pytest.approx((-2, 0), abs=0.05)
    assert set(drawn({"integers": [-2, 1]})) == {-2, -1, 0, 1}
    assert set(drawn({"constant": 3, "scale": 2, "offset": 1})) == {7}
    assert (drawn({"sparse": 0.9}) == 0).mean() == pytest.approx(0.9, abs=0.01)
    special = drawn("special")
    assert np.isnan(special).any()
    assert {np.inf, -np.inf, 0, np.float32(1e-45), np.finfo(np.float32).max} <= set(special)


def test_large_integers_are_drawn_exactly():
    assert set(drawn({"integers": [0, 2], "offset": 2**62 + 1}, "int64").tolist()) == {2**62 + 1, 2**62 + 2, 2**62 + 3}
    assert set(drawn({"choice": [2**64 - 1, 1]}, "uint64").tolist()) == {2**64 - 1, 1}


@pytest.mark.parametrize("dtype", [name for name in DTYPES if not re.match("b?float", name)])
def test_special_integers_reach_both_ends(dtype):
    values = drawn("special", dtype).tolist()
    assert (min(values), max(values)) == value_range(DTYPES[dtype])


def test_no_case_is_lost_when_dtypes_come_through_a_variable(tmp_path):
    text = "tests: [{op: Relu, inputs: [[n]], matrix: {n: {range: [1, 2000]}, kind: [{dtype: [float16, float32]}]}}]"
    assert len({job.case.id for job in load(tmp_path, text)}) == 4000


def test_dtype_on_the_command_line_replaces_a_swept_variable_once(tmp_path):
    text = "tests: [{op: Relu, inputs: [[2]], matrix: {dtype: [float16, float32]}}]"
    assert [job.case.id for job in load(tmp_path, text, dtypes=["float64"])] == ["s/Relu[float64]"]


def test_derived_rows_have_ids_of_their_own(tmp_path):
    text = "tests: [{op: Relu, inputs: [[n]], matrix: {k: 3}, shapes: [{n: $k * 2}, {n: $k * 3}]}]"
    assert [job.case.id for job in load(tmp_path, text)] == ["s/Relu[n_kx2-k3-float32]", "s/Relu[n_kx3-k3-float32]"]


def test_where_knows_every_spelling_of_a_dtype_and_a_blank_key_is_absent(tmp_path):
    text = "defaults: {dtype: [fp16, fp64]}\ntests: [{op: Relu, dtype: , inputs: [[2]], where: dtype != 'fp16'}]"
    assert [job.dtype for job in load(tmp_path, text)] == ["float64"]


def test_a_folder_passes_over_other_yaml_but_not_a_suite_with_a_slip(tmp_path):
    write(tmp_path, "good.yaml", "tests: [{op: Relu, inputs: [[2]]}]")
    write(tmp_path, "stack.yaml", "Resources: !Ref x\n---\ntest: {commands: []}")
    assert len(jobs_of(tmp_path)) == 1
    write(tmp_path, "slip.yaml", "tets:\n- op: Relu")
    with pytest.raises(opvet.SuiteError, match="did you mean 'tests'"):
        jobs_of(tmp_path)


def test_a_file_that_is_included_many_times_is_read_once(tmp_path):
    for level in range(40):
        write(tmp_path, f"{level}.yaml", f"include: [{level + 1}.yaml, {level + 1}.yaml]")
    write(tmp_path, "40.yaml", "shape_sets: {deep: [{n: 2}]}")
    assert len(load(tmp_path, "include: 0.yaml\ntests: [{op: Relu, shapes: deep, inputs: [[n]]}]")) == 1
