import pytest

import opvet
from opvet.suite.jobs import Settings, build_job
from opvet.tools.audit import audit as audit_jobs
from support import OPERATORS, cli, write

SUITE = """
    tests:
      - name: round
        op: MatMul
        inputs: [[2, 32, 64], [64, 32]]
        tolerance: %s
      - {name: tame, op: Softmax, inputs: [[4, 7]]}
"""


@pytest.fixture(autouse=True)
def _wide(monkeypatch):
    monkeypatch.setenv("COLUMNS", "250")


def audit(tmp_path, tolerance):
    done = cli("audit", write(tmp_path, "s.yaml", SUITE % tolerance).name, cwd=tmp_path)
    return done.returncode, done.stdout


def test_it_says_which_shape_data_or_tolerance_to_add(tmp_path):
    code, output = audit(tmp_path, "{rtol: 1e-2, atol: 1e-2}")
    lines = output.splitlines()
    assert code == 1
    assert any(
        "TF32 (float32)" in line and "tighter tolerance than rtol=0.01,atol=0.01 at s.yaml:2" in line for line in lines
    )
    assert any("last columns left zero" in line and "not a multiple of 8" in line for line in lines)
    assert any("without max subtraction" in line and "large logits" in line for line in lines)
    assert "one wrong element" not in output


def test_auto_closes_the_gaps_that_a_tolerance_left(tmp_path):
    assert "TF32" not in audit(tmp_path, "auto")[1]


def test_a_tolerance_that_fails_sound_kernels_is_reported(tmp_path):
    assert "s.yaml:2: exact would fail a sound kernel" in audit(tmp_path, "exact")[1]


def test_auditing_nothing_is_not_success(tmp_path):
    text = "tests: [{op: my.Kernel, inputs: [[2]], expect: {values: [1, 2]}, tolerance: exact}]"
    done = cli("audit", write(tmp_path, "s.yaml", text))
    assert (done.returncode, "my.Kernel" in done.stdout) == (5, True)


def gaps(operators=OPERATORS, **test):
    found = audit_jobs([build_job(test, Settings(operators), "test")], operators)
    assert found.tried > len(found.gaps)
    return {gap.fault: gap.advice for gap in found.gaps}


def test_attention_needs_a_mask_several_blocks_and_groups():
    tame = gaps(op="Attention", inputs=[[1, 2, 5, 7], [1, 2, 9, 7], [1, 2, 9, 7]])
    hard = gaps(op="Attention", inputs=[[1, 4, 37, 7], [1, 2, 37, 7], [1, 2, 37, 7]], attrs={"is_causal": 1})
    faults = {"output never rescaled", "causal mask one key too wide", "key heads cycled, not grouped"}
    assert (faults - tame.keys(), faults & hard.keys()) == (set(), set())


def test_a_fault_is_planted_in_each_step():
    def chain(length):
        return gaps(inputs={"X": [9, length], "W": [length, 13]}, steps=["MatMul", "Gelu"])

    assert "not a multiple of 4" in chain(16)["step 1, MatMul: last terms dropped"]
    assert [name for name in chain(17) if "dropped" in name or "Gelu" in name] == []


def test_an_operator_of_your_own_is_audited():
    operators = {"Twice": opvet.Operator("Twice", lambda case, x: 2 * x)}
    assert "gain error of 5e-5" in gaps(operators, op="Twice", inputs=[[37]], tolerance={"rtol": 1e-3})
    assert gaps(operators, op="Twice", inputs=[[37]], tolerance={"ulp": 1}) == {}


def test_a_fault_that_changes_nothing_is_no_gap():
    assert gaps(op="Transpose", dtype="float16", inputs=[[5, 7]]) == {}


def test_a_loose_later_output_is_a_gap():
    outputs = {"Mean": {"tolerance": {"atol": 1}}}
    found = gaps(op="LayerNormalization", inputs=[[5, 37], [37]], outputs=outputs)
    assert "`auto` catches it" in found["one wrong element in the last output"]
