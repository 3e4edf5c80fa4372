"""A run is green only if what was asked for was checked, and its parts add up."""

import json
from pathlib import Path

import pytest

import opvet
from report_rig import PLUGIN, SUITE
from support import command, write

RIG = f"--plugin {PLUGIN} --in-process"
PYTEST_RIG = (f"--opvet-plugin={PLUGIN}", "--opvet-in-process", "-p", "no:cacheprovider")
LUCKY = """
    import numpy as np
    import opvet

    class Lucky(opvet.Backend):
        name = "lucky"
        def run(self, case, inputs):
            return [-inputs[0] + (inputs[0].flat[0] > 0)]

    class Absent(opvet.Backend):
        name = "absent"
        def __init__(self): raise opvet.Unusable("libmine.so not found")

    @opvet.hookimpl
    def opvet_backends(): return BACKENDS
"""


@pytest.fixture(autouse=True)
def _suites(pytester):
    Path("s.opvet.yaml").write_text(SUITE)
    Path("t.yaml").write_text("tests: [{name: t, op: Abs, matrix: {n: [7, 8, 9]}, inputs: [[3, n]]}]")
    Path("optional.yaml").write_text("optional: true\n" + Path("t.yaml").read_text())
    Path("beyond.yaml").write_text("tests: [{op: Mystery, unsupported: no reference}]")


@pytest.mark.parametrize(
    ("words", "code", "ending"),
    [
        ("-b rig", 0, " s"),
        ("-b rig:lacks=12", 0, "66.6% checked: the backend lacks 2"),
        ("-b rig:lacks=12 --min-checked 66.6", 0, "the backend lacks 2"),
        ("-b rig:lacks=12 --min-checked 70%", 1, "--min-checked asks for 70%"),
        ("-b rig --min-checked 101", 2, "from 0 to 100"),
        ("-b rig:lacks=123456 -b numpy", 5, "nothing was checked for rig:lacks=123456"),
        (
            "beyond.yaml -b rig:lacks=1",
            5,
            "the backend lacks 1, opvet cannot check 1; nothing was checked for beyond.yaml",
        ),
        ("t.yaml -b rig:lacks=789", 5, "the backend lacks 3; nothing was checked for t.yaml"),
        ("t.yaml -b rig:lacks=789 -b numpy", 0, "the backend lacks 3"),
        ("optional.yaml -b rig:lacks=789", 0, "the backend lacks 3"),
        ("optional.yaml -b rig:lacks=123456789", 5, "nothing was checked"),
        ("t.yaml -b rig:lacks=789 --op Neg,Abs", 5, "nothing was checked for t.yaml, --op abs"),
        ("-b rig --op Neg,Conv", 5, "nothing was checked for --op conv"),
        ("-b rig --dtype float16,bool", 5, "nothing was checked for --dtype bool"),
        ("beyond.yaml -b rig -k n1", 0, " s"),
        ("-b rig:lacks=1 --case s/t[n1-float32] --case s/t[n2-float32]", 5, "for s/t[n1-float32]"),
    ],
)
def test_the_last_line_and_the_exit_code(words, code, ending):
    found, text = command(f"run s.opvet.yaml {words} {RIG} --json r.json")
    assert (found, text.strip().endswith(ending)) == (code, True), text
    if code != 2:
        least = "".join(words.partition("--min-checked")[1:])
        assert command(f"merge r.json {least}")[0] == code


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("--opvet-backend=rig:lacks=1", 0),
        ("--opvet-backend=rig:lacks=123456", 5),
        ("--opvet-backend=rig:lacks=123456 --opvet-backend=numpy", 5),
        ("--opvet-backend=rig:lacks=123456 -k other", 0),
        ("--opvet-backend=rig --opvet-suite=beyond.yaml", 5),
        ("--opvet-backend=rig:lacks=789 . t.yaml", 5),
        ("--opvet-backend=rig:lacks=789 s.opvet.yaml t.yaml", 5),
        ("--opvet-backend=rig:lacks=789 --opvet-suite=t.yaml", 5),
        ("--opvet-backend=rig:lacks=789 s.opvet.yaml optional.yaml", 0),
        ("--opvet-backend=rig --opvet-op=Conv", 5),
        ("--opvet-backend=rig:lacks=1 --opvet-min-checked=90", 1),
    ],
)
def test_in_pytest_other_tests_do_not_cover_for_it(pytester, words, code):
    pytester.makepyfile(test_other="def test_other(): assert 1")
    assert pytester.runpytest(*PYTEST_RIG, *words.split()).ret == code


def test_the_headline_suites_pass_on_onnx_runtime_which_lacks_one():
    words = "-b onnxruntime --in-process -k 'published or m784-k192-n16'"
    code, text = command(f"run googlenet-gemm tosa-conv3d {words}")
    assert (code, "the backend lacks 1" in text) == (0, True)


def test_a_plugin_file_is_named_to_test_its_backends():
    write(Path(), "absent.py", LUCKY.replace("BACKENDS", "[Absent]"))
    code, text = command("run s.opvet.yaml --plugin absent.py --in-process")
    assert (code, "libmine.so not found" in text) == (2, True)


def test_the_python_front_raises_where_nothing_or_too_little_is_checked():
    with pytest.raises(opvet.UsageError, match="typo"):
        opvet.run("s.opvet.yaml", "numpy", keyword="typo", in_process=True)
    with pytest.raises(opvet.Inconclusive, match=r"83\.3% checked"):
        opvet.run("s.opvet.yaml", "rig:lacks=1", plugins=PLUGIN, min_checked=90, in_process=True)


def shard(name, words):
    assert command(f"run {words} -b numpy --in-process --json {name}")[0] == 0


@pytest.mark.parametrize("second", ["t.yaml s.opvet.yaml", "s.opvet.yaml", "s.opvet.yaml t.yaml -k 'not n9'"])
def test_shards_of_different_runs_are_not_merged(second):
    shard("1.json", "s.opvet.yaml t.yaml --shard 1/2")
    shard("2.json", f"{second} --shard 2/2")
    code, text = command("merge 1.json 2.json -o all.json")
    assert (code, "not parts of one run" in text, Path("all.json").exists()) == (2, True, False)
    shard("2.json", "s.opvet.yaml t.yaml --shard 2/2")
    assert command("merge 1.json 2.json")[0] == 0


def test_nor_are_shards_that_overlap_from_a_release_that_recorded_no_deals():
    for name, words in [("1.json", "s.opvet.yaml t.yaml --shard 1/2"), ("2.json", "t.yaml s.opvet.yaml --shard 2/2")]:
        shard(name, words)
        Path(name).write_text(Path(name).read_text().replace('"deals"', '"unknown"'))
    assert command("merge 1.json 2.json")[0] == 2


def test_two_sharded_runs_merge_only_when_each_is_whole(pytester):
    for name, target in [("s", "s.opvet.yaml"), ("t", "t.yaml")]:
        shard(f"{name}1.json", f"{target} --shard 1/2")
        pytester.runpytest(
            target, *PYTEST_RIG, "--opvet-backend=numpy", "--opvet-shard=2/2", f"--opvet-json={name}2.json"
        )
    assert (command("merge s1.json s2.json t1.json t2.json")[0], command("merge s1.json s2.json t1.json")[0]) == (0, 1)


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("", "--shard 1/2", 2),
        ("--shard 1/2", "", 2),
        ("--shard 1/2", "--shard 2/2", 2),
        ("--shard 1/2", "--shard 1/2", 0),
        ("t.yaml --shard 1/2", "--shard 1/2", 2),
        ("", "-k n1", 1),
        ("-k n1", "", 0),
        ("t.yaml", "", 1),
    ],
)
def test_a_diff_needs_reports_of_the_same_cases(old, new, code):
    shard("old.json", f"s.opvet.yaml {old}")
    shard("new.json", f"s.opvet.yaml {new}")
    assert command("diff old.json new.json")[0] == code


def test_last_failed_runs_each_case_as_it_failed(pytester):
    write(Path(), "lucky.py", LUCKY.replace("BACKENDS", "[Lucky]"))

    def failures(**options):
        results = opvet.run("s.opvet.yaml", "lucky", plugins="lucky.py", in_process=True, **options)
        return {result.rerun for result in results if result.is_bad}

    found = failures(seed=3) | failures(seed=4, dtype="float16")
    assert {"--seed 3", "--seed 4"} == {rerun[-8:] for rerun in found}
    opvet.run("s.opvet.yaml", "lucky", plugins="lucky.py", in_process=True, tolerance="atol=2")  # on other data
    assert failures(last_failed=True) == found
    options = "--opvet-plugin=lucky.py", "--opvet-backend=lucky", "--opvet-last-failed", "--opvet-json=r.json"
    pytester.runpytest(*options, *PYTEST_RIG[1:])
    assert {result["rerun"] for result in json.loads(Path("r.json").read_text())["results"]} == found


def test_last_failed_reads_a_record_that_has_no_options():
    write(Path(), "results/.opvet/last-failed.json", '{"numpy": ["s/t[n2-float32]"]}')
    assert [result.id for result in opvet.run("s.opvet.yaml", "numpy", last_failed=True)] == ["s/t[n2-float32]"]


def test_a_chain_is_chosen_by_the_name_that_its_results_have(tmp_path):
    suite = tmp_path / "s.yaml"
    suite.write_text("tests: [{name: both, steps: [Neg, Abs], inputs: {X: [3]}}, {op: Neg, inputs: [[3]]}]")
    assert command(f"list {suite} --op Neg+Abs")[1].split() == ["s/both[float32]"]
    assert "unknown operator 'abz'" in command(f"list {suite} --op Neg+Abz")[1]
