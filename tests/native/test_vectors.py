"""`opvet export` and `opvet judge`."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import opvet
from opvet.cases.inputs import make_inputs
from opvet.native.vectors import INDEX
from opvet.operators.lookup import operator_of
from opvet.suite.jobs import Settings, build_job
from opvet.tools.exporting import export
from support import OPERATORS, cli, jobs_of, write

STORED = Path(__file__).with_name("format-1")
SUITE = "tests: [{name: sound, op: Identity, matrix: {n: [4, 5, 6]}, inputs: [[n]]}]"


def exported(tmp_path, text=SUITE):
    export(jobs_of(write(tmp_path, "s.yaml", text)), tmp_path / "vectors", OPERATORS, 0)
    return tmp_path / "vectors"


def judged(folder, target=None, **options):
    return opvet.run(target or folder, f"vectors:folder={folder}", in_process=True, **options)


@pytest.fixture
def answered(tmp_path, kernels):
    subprocess.run([kernels, folder := exported(tmp_path)], check=True)
    return folder


def test_every_kind_of_case_comes_back_as_it_was(tmp_path):
    fused = """
        tests:
          - name: fused
            inputs: {x: {shape: [30, 90], layout: strided}, k: {values: [2], dtype: int64}}
            steps: [{op: Elu, inputs: [x], attrs: {alpha: 0.1}}, {op: TopK, inputs: [_, k]}]
            overrides: [{backend: vectors, tolerance: {ulp: 9}, reason: a table}]
          - op: LeakyRelu
            opset: 16
            inputs: [{values: [1, -2]}]
            attrs: {alpha: .inf}
            expect: [{values: [1, -.inf]}]
    """
    jobs = jobs_of("smoke", write(tmp_path, "more.yaml", fused))
    assert export(jobs, tmp_path / "v", OPERATORS, 7) == (len(jobs), 0)
    for before, after in zip(jobs, jobs_of(tmp_path / "v"), strict=True):
        assert repr(before.case) == repr(after.case)
        assert (before.origin[1:], before.dtype, before.rules) == (after.origin[1:], after.dtype, after.rules)
        assert repr(before.expect) == repr(after.expect)
        operator = operator_of(before.case, OPERATORS)
        drawn, stored = (make_inputs(operator, job.case, job.sources, seed) for job, seed in ((before, 7), (after, 0)))
        for x, y in zip(drawn, stored, strict=True):
            assert x is y is None or (x.dtype, x.strides, x.tobytes()) == (y.dtype, y.strides, y.tobytes())


def test_a_folder_of_format_1_is_still_judged():
    assert [(result.id, result.status) for result in judged(STORED)] == [
        ("s/sound[how_strided-float32]", "pass"),
        ("s/sound[how_misaligned-float32]", "pass"),
        ("s/stated[int4]", "pass"),
        ("s/past_the_end[float32]", "fail"),
        ("s/rounds[float32]", "pass"),
        ("s/fused[float32]", "unsupported"),
    ]


def test_the_folder_needs_nothing_else_and_the_rerun_command_works(tmp_path, kernels):
    name = "it's a, b"
    write(tmp_path, "s.yaml", SUITE.replace("sound", "rounds"))
    assert cli("export", "s.yaml", "-o", "first", "--seed", 3, "-k", "n5 or n6", cwd=tmp_path).returncode == 0
    (tmp_path / "s.yaml").unlink()
    subprocess.run([kernels, (tmp_path / "first").rename(tmp_path / name)], check=True)
    assert cli("judge", name, "--json", "r.json", "--junit", "r.xml", "-j", 1, cwd=tmp_path).returncode == 1
    first, _ = json.loads((tmp_path / "r.json").read_text())["results"]
    assert (first["id"], first["status"], first["location"]) == ("s/rounds[n5-float32]", "fail", "s.yaml:1")
    again = cli(*shlex.split(first["rerun"])[1:], cwd=tmp_path)
    assert (again.returncode, "1 fail" in again.stdout) == (1, True)


def edit(file, change):
    file.write_bytes(change(file.read_bytes()))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "2.out").unlink(), "there is no "),
        (lambda folder: shutil.copy(folder / "1.out", folder / "2.out"), "its reply is to another request"),
        (lambda folder: edit(folder / "2.out", lambda data: b""), "it ended before `opvet 1`"),
        (lambda folder: edit(folder / "2.out", lambda data: data[:-30]), "its reply stops after"),
        (lambda folder: edit(folder / "2.out", lambda data: data + data), "goes on after its reply"),
        (lambda folder: edit(folder / "2.out", lambda data: data.replace(b"\n", b"\r\n")), "changing the line ends"),
        (lambda folder: edit(folder / "2.in", lambda data: data[:-1] + b"?"), "2.in has changed since it was exported"),
    ],
)
def test_a_missing_or_damaged_answer_is_an_error_of_its_case_alone(answered, damage, message):
    damage(answered)
    results = judged(answered)
    assert [result.status for result in results] == ["pass", "error", "pass"]
    assert message in results[1].message


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "2.in").unlink(), r"2\.in: No such file or directory, and s/sound.n5-float32. needs"),
        (lambda folder: edit(folder / "2.in", lambda data: data[:-9]), r"2\.in: it has [\d,]+ bytes, and was exported"),
        (lambda folder: edit(folder / "2.in", lambda data: b"\xff"), r"the files of s/sound.n5-float32. are damaged"),
        (lambda folder: edit(folder / "2.in", lambda data: data.replace(b'pe":[', b'pe":[0.')), "'float' object"),
        (lambda folder: edit(folder / INDEX, lambda data: data[:-20]), r"vectors\.json:4: it is damaged"),
        (lambda folder: edit(folder / INDEX, lambda data: data.replace(b'at": 1', b'at": 2')), "it has format 2"),
        (lambda folder: edit(folder / INDEX, lambda data: data.replace(b'"s/', rb'"\ud800')), "it is damaged"),
    ],
)
def test_a_damaged_folder_is_refused(answered, damage, message):
    damage(answered)
    with pytest.raises(opvet.SuiteError, match=message):
        jobs_of(answered)


def test_answers_count_only_for_the_data_that_was_exported(tmp_path, answered):
    assert {result.status for result in judged(answered, tmp_path / "s.yaml")} == {"pass"}
    assert {result.status for result in judged(answered, tmp_path / "s.yaml", seed=1)} == {"error"}
    write(tmp_path, "s.yaml", SUITE.replace("Identity", "Abs"))
    assert all("other data or attributes" in result.message for result in judged(answered, tmp_path / "s.yaml"))


def test_a_folder_is_not_run_beside_the_suite_that_it_came_from(tmp_path, answered):
    with pytest.raises(opvet.UsageError, match="hold cases of the same suite"):
        jobs_of(answered, tmp_path / "s.yaml")


def test_a_crash_leaves_no_old_answers_and_the_program_can_go_on(tmp_path, kernels):
    tests = ", ".join(f"{{name: {name}, op: Identity, inputs: [[9]]}}" for name in ("first", "crashes", "last"))
    folder = exported(tmp_path, f"tests: [{tests}]")
    subprocess.run([kernels, folder, "3"], check=True)
    assert subprocess.run([kernels, folder], capture_output=True, check=False).returncode
    results = judged(folder)
    assert [result.status for result in results] == ["pass", "crash", "error"]
    assert results[1].message.endswith("run it with FOLDER 3")
    subprocess.run([kernels, folder, "3"], check=True)
    assert [result.status for result in judged(folder)] == ["pass", "crash", "pass"]


def test_any_program_answers_a_file_through_its_standard_streams(tmp_path, kernels):
    folder = exported(tmp_path)
    (folder / "1.out").write_bytes(subprocess.check_output([kernels], input=(folder / "1.in").read_bytes()))
    assert [result.status for result in judged(folder, keyword="n4")] == ["pass"]


def test_an_export_replaces_nothing_and_is_whole_or_absent(tmp_path, answered):
    before = {file: file.read_bytes() for file in answered.iterdir()}
    done = cli("export", tmp_path / "s.yaml", "-o", answered)
    assert (done.returncode, "so as to keep what is in" in done.stderr) == (2, True)
    assert cli("judge", answered, "--json", answered / INDEX).returncode == 2
    assert {file: file.read_bytes() for file in answered.iterdir()} == before

    def interrupted():
        yield from jobs_of(tmp_path / "s.yaml")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        export(interrupted(), tmp_path / "new", OPERATORS, 0)
    assert not (tmp_path / "new").exists()


def test_what_no_program_can_be_asked_is_kept_as_unsupported(tmp_path, kernels):
    jobs = jobs_of(write(tmp_path, "s.yaml", SUITE))
    jobs[0] = jobs[0]._replace(unsupported="opvet cannot import it")
    assert export(jobs, tmp_path / "v", OPERATORS, 0) == (2, 1)
    subprocess.run([kernels, tmp_path / "v"], check=True)
    assert [result.status for result in judged(tmp_path / "v")] == ["unsupported", "pass", "pass"]


def test_an_operator_from_a_plugin_is_asked_for(tmp_path):
    operators = {"Twice": opvet.Operator("Twice", lambda case, x: np.add(x, x), opvet.rounded)}
    export([build_job({"op": "Twice", "inputs": [[3]]}, Settings(operators), "mine")], tmp_path / "v", operators, 0)
    with pytest.raises(opvet.UsageError, match="needs the operator Twice; name its file with --plugin"):
        jobs_of(tmp_path / "v")
