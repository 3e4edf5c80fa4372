"""Bad suites get file, line and cause."""

import numpy as np
import pytest

import opvet
from support import cli, jobs_of, write


def mistakes(tmp_path, text):
    with pytest.raises(opvet.SuiteError) as raised:
        jobs_of(write(tmp_path, "s.yaml", text))
    return [(int(mistake.location.rpartition(":")[2]), mistake.message) for mistake in raised.value.mistakes]


def test_all_mistakes_at_once_with_their_text_and_no_traceback(tmp_path):
    text = """
        shape_sets:
          small: [{m: 2}]
        tests:
          - name: a
            op: Gemm
            tolerence: exact
            shapes: small
            inputs:
              A: [m, kk]
              B: {shape: [3, 3], data: {unifrom: [0, 1]}}
            attrs: {alpah: 2}
          - name: b
            op: Matmull
            op: MatMul
          - {name: c, op: Relu, shapes: smal, inputs: [[m]]}
    """
    done = cli("run", write(tmp_path, "s.yaml", text).name, "-b", "numpy", cwd=tmp_path)
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    assert "s.yaml:6: unknown key 'tolerence'; did you mean 'tolerance'?\n    tolerence: exact" in done.stderr
    expected = {
        9: "'kk'",
        10: "did you mean 'uniform'",
        11: "did you mean 'alpha'",
        13: "did you mean 'MatMul'",
        14: "duplicate key 'op'",
        15: "did you mean 'small'",
    }
    for line, cause in expected.items():
        assert any(text.startswith(f"s.yaml:{line}:") and cause in text for text in done.stderr.splitlines()), cause


CONV = "op: Conv, inputs: [[1, 1, 4, 4], [1, 1, 2, 2]]"


@pytest.mark.parametrize(
    ("test", "cause"),
    [
        (f"{CONV}, matrix: {{s: [1, 2]}}, attrs: {{strides: $s}}", "[[1, 1]]"),
        (f"{CONV}, attrs: {{group: [1, 2]}}", "attrs never sweep"),
        (f"{CONV}, attrs: {{strides: [1]}}", "needs 2 values"),
        (f"{CONV}, attrs: {{auto_pad: SAME}}", "SAME_"),
        (f"{CONV}, attrs: {{group: no}}", "write 1 or 0"),
        (f"{CONV}, matrix: {{g: 1}}, attrs: {{group: g}}", "write $g"),
        ("op: Conv, inputs: [[1, 3, 4], [1, 2, 1]]", "3 channels"),
        ("op: Conv, inputs: {X: [1, 1, 4]}", "needs the input 'W'"),
        ("op: MatMul, inputs: [[2, 3], [4, 2]]", "differ in K"),
        ("op: Add, inputs: [[2, 3], [2]]", "do not broadcast"),
        ("op: ReduceSum, inputs: [[2]], attrs: {axes: [0]}", "is an input"),
        ("op: ReduceSum, inputs: [[2], [1]]", "needs values"),
        ("op: Relu, inputs: [[[1, 2], 3]]", "shapes never sweep"),
        ("op: Relu, inputs: [[-1]]", "from 0 up"),
        ("op: Relu, inputs: [[5 / 2]]", "use //"),
        ("op: Relu, inputs: [[0x10]]", "ambiguous"),
        ("op: Relu, inputs: [0x10]", "ambiguous"),
        ("op: Relu, inputs: [[1:8]]", "range"),
        ("op: Relu, inputs: [[(2, 3)]]", "[2, 3]"),
        ("op: Relu, inputs: [[true]]", "not true"),
        ("op: Relu, inputs: [[1 // 0]]", "division"),
        ("op: Relu, inputs: [[9**9**9]]", "too large"),
        ("op: Relu, inputs: [[100000, 100000, 100000]]", "over the limit"),
        ("op: Relu, inputs: [[\"__import__('os').getpid()\"]]", "not allowed"),
        ("op: Relu, inputs: [{shape: [2], constant: no}]", "true or false"),
        ("op: Relu, inputs: [{shape:2}]", "space after the colon"),
        ("op: Relu, dtype: float33, inputs: [[2]]", "did you mean 'float32'"),
        ("op: Softmax, dtype: int8, inputs: [[2]]", "not defined for int8"),
        ("op: Relu, inputs: [{dtype: int8, values: [300]}]", "300 does not fit int8"),
        ("op: Relu, inputs: [{dtype: int8, values: [1.5]}]", "1.5 does not fit int8"),
        ("op: Relu, inputs: [{dtype: float16, values: [1e6]}]", "does not fit float16"),
        ("op: Relu, inputs: [{values: [[1, 2], [3]]}]", "evenly nested"),
        ("op: Relu, inputs: [{shape: [3, 2], values: [[1, 2, 3], [4, 5, 6]]}]", "not [3, 2]"),
        ("op: Relu, inputs: [{file: missing.npy}]", "missing.npy"),
        ("op: Relu, dtype: int8, data: {integers: [0, 200]}, inputs: [[2]]", "does not fit int8"),
        ("op: Relu, data: {uniform: [1, 0]}, inputs: [[2]]", "[low, high]"),
        ("op: Relu, inputs: [[2]], tolerance: 1e-3", "rtol"),
        ("op: Relu, inputs: [[2]], tolerance: {rtol: false}", "rtol"),
        ("op: Relu, inputs: [[2]], tolerance: {ulp: 1, norm: 1}", "one of"),
        ("op: Relu, inputs: [[2]], expect: [{values: [1, 2, 3]}]", "has shape [2]"),
        ("op: Relu, inputs: [[2]], opset: 999", "opset"),
        ("op: Relu, inputs: [[2]], matrix: {n: []}", "sweeps over nothing"),
        ("op: Relu, inputs: [[2]], matrix: {n: [1]}, shapes: [{n: 1}]", "set twice"),
        ("op: Relu, inputs: [[a]], matrix: {a: $b, b: $a}", "itself"),
        ("op: Relu, inputs: [[2]], matrix: {n: [1]}, where: n % 2", "not true or false"),
        ("op: Relu, inputs: !!python/object/apply:os.getpid []", "tags"),
        ("op: LeakyRelu, inputs: [[2]], matrix: {alpha: [0.1, 0.5]}", "attrs: {alpha: $alpha}"),
        (f"{CONV}, shapes: [{{strides: [[2, 2]]}}]", "attrs: {strides: $strides}"),
        ("op: Relu, inputs: [[2]], matrix: {tolerance: exact}", "`tolerance` is a variable here"),
        ("op: LeakyRelu, inputs: [[2]], matrix: {attrs: {alpha: 0.5}}", "`attrs` is a variable here"),
        ("op: Relu, inputs: [[2]], shapes: [{Dtype: float16}]", "did you mean 'dtype'"),
        ("op: Relu, dtype: float16, data: {offset: 1e6}, inputs: [[2]]", "does not fit float16"),
        ("op: Relu, dtype: int32, data: {uniform: [0.1, 0.4]}, inputs: [[2]]", "no int32 lies between"),
        (
            "op: Relu, inputs: [$v39], matrix: {v0: 1, "
            + ", ".join(f"v{i + 1}: [[$v{i}, $v{i}]]" for i in range(39))
            + "}",
            "never sweep",
        ),
        ("op: Relu, inputs: &a [*a]", "alias"),
        ("op: Relu, inputs: " + "[" * 100 + "]" * 100, "nested"),
        ("op: Relu, inputs: [[1]], matrix: {a: &r {range: [1, 1000]}, b: *r, c: *r, d: *r}", "1,000,000,000,000"),
    ],
)
def test_a_mistake_names_its_line_and_cause(tmp_path, test, cause):
    found = mistakes(tmp_path, f"suite: s\ntests:\n  - {{{test}}}\n")
    assert any(line == 3 and cause in message for line, message in found), found


def test_a_mistake_in_the_defaults_points_there(tmp_path):
    found = mistakes(tmp_path, "defaults:\n  dtype: f33\ntests:\n  - {op: Relu, inputs: [[2]]}")
    assert [line for line, _ in found] == [2]


def test_an_alias_bomb_is_refused(tmp_path):
    levels = "".join(f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 10))
    assert "aliases expand" in mistakes(tmp_path, f"a0: &a0 [1]\n{levels}")[0][1]


def test_an_include_cycle_is_refused(tmp_path):
    write(tmp_path, "other.yaml", "include: s.yaml")
    assert "cycle" in mistakes(tmp_path, "include: other.yaml\ntests: [{op: Relu, inputs: [[1]]}]")[0][1]


def test_a_pickled_array_is_never_loaded(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], object))
    assert "pickle" in mistakes(tmp_path, "tests: [{op: Relu, inputs: [{file: x.npy}]}]")[0][1]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "empty"),
        ("tests:\n\t- a", 2, "tabs"),
        ("format:\xa01\ntests:\n  - a", 2, "line 1 has a no-break space"),
        ("- op: Relu", 1, "mapping"),
        ("format: 2\n", 1, "upgrade"),
        ("suite: a\n---\nsuite: b", 3, "second"),
    ],
)
def test_mistakes_in_the_file_as_a_whole(tmp_path, text, line, cause):
    assert any(found == line and cause in message for found, message in mistakes(tmp_path, text))


def test_two_tests_may_not_share_a_name(tmp_path):
    found = mistakes(tmp_path, "tests:\n- {op: Relu, inputs: [[1]]}\n- {op: Relu, inputs: [[2]]}")
    assert found == [(3, "the test on line 2 is named 'Relu' too; give each its own name")]
