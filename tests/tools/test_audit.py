from support import cli, write

SUITE = """
    tests:
      - name: round
        op: MatMul
        inputs: [[2, 32, 64], [64, 32]]
        tolerance: %s
      - {name: tame, op: Softmax, inputs: [[4, 7]]}
"""


def audit(tmp_path, tolerance):
    done = cli("audit", write(tmp_path, "s.yaml", SUITE % tolerance).name, cwd=tmp_path, env={"COLUMNS": "250"})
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


def test_auditing_nothing_is_not_success():
    assert cli("audit", "weblas-sscal").returncode == 5
