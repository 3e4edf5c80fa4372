"""No output takes the place of an input, and a target means one thing."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from report_rig import SUITE
from support import command, jobs_of, write

RUN = "run s.yaml -b numpy --in-process"
WEBLAS = '[{"in": [{"shape": [5, 7]}, {"shape": [7, 3]}]}]'
INPUTS = {
    "products.json": WEBLAS,
    "suite.json": '{"tests": [{"op": "Neg", "inputs": [[1]]}]}',
    "shapes_mine": "mb1ic3ih8oc4kh3\n",
    "batch.txt": "mb1ic3ih8oc4kh3\n",
    "known.txt": "known:\n  - {op: Neg, reason: why}\n",
    "x.json": "[1, 2, 3]",
    "x.npy": "\x93NUMPY\x01\x00v\x00\x02",
    "mine.py": "",
}


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("s.yaml").write_text(SUITE)


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("words", [f"{RUN} --json", f"{RUN} --html", "bench s.yaml --csv", "schema -o", "merge r -o"])
def test_an_output_never_replaces_what_opvet_reads(words, name):
    Path(name).write_text(INPUTS[name], "latin-1")
    code, text = command(f"{words} {name}")
    assert (code, f"would replace {name}" in text, Path(name).read_text("latin-1")) == (2, True, INPUTS[name])


def test_nor_a_file_that_the_run_is_about_to_write():
    assert command(f"{RUN} --known k --update-known --json k")[0] == 2


def test_an_output_replaces_an_earlier_one_of_its_kind():
    for _ in range(2):
        assert command(f"{RUN} --json r.json --junit r.xml --html r.html --op neg")[0] == 0
        assert command("schema -o schema.json")[0] == 0
    assert command(f"{RUN} --html r.json")[0] == 2


def test_merge_does_not_take_the_first_shard_for_its_output():
    for number in (1, 2):
        command(f"{RUN} --shard {number}/2 --json {number}.json")
    assert command("merge --json 1.json 2.json")[0] == 2
    assert json.loads(Path("1.json").read_text())["environment"]["shard"] == "1/2"


def test_import_keeps_the_suite_that_it_replaces():
    Path("products.json").write_text(WEBLAS)
    for _ in range(2):
        assert command("import products.json --op sgemm -o s.yaml")[0] == 0
    assert (Path("s.yaml.old").read_text(), Path("s.yaml.old1").exists()) == (SUITE, False)


def test_a_built_in_suite_s_name_that_is_also_a_path_is_refused():
    Path("smoke").mkdir()
    built_in = len(jobs_of("smoke"))
    write(Path(), "smoke/a.yaml", SUITE)
    code, text = command("list smoke")
    assert (code, "./smoke" in text, "opvet:smoke" in text) == (2, True, True)
    assert (len(jobs_of("./smoke")), len(jobs_of("opvet:smoke"))) == (6, built_in)
    Path("bert").write_text(SUITE)
    assert command("list bert")[0] == 2
    assert jobs_of("./bert")[0].origin.target == "./bert"


def test_a_linked_folder_of_suites_runs_once():
    write(Path(), "all/a.yaml", SUITE)
    write(Path(), "elsewhere/b.yaml", SUITE.replace("suite: s", "suite: b"))
    for link, to in [("all/linked", "../elsewhere"), ("all/again", "../elsewhere"), ("elsewhere/circle", "../all")]:
        os.symlink(to, link)
    assert len(jobs_of("all")) == 12


@pytest.mark.parametrize(
    "words", ["list weights.bin", "list weights.yaml", f"{RUN} --known weights.bin", "merge weights.bin"]
)
def test_a_binary_file_is_called_that(words):
    for name in ("weights.bin", "weights.yaml"):
        Path(name).write_bytes(np.random.default_rng(0).bytes(500))
    code, text = command(words)
    assert (code, "binary file" in text, "UTF-8" in text) == (2, True, False)


def test_a_file_of_unknown_format_is_called_that():
    Path("notes.txt").write_text("Things to do: first: the tail loop\n")
    code, text = command("list notes.txt")
    assert (code, "in no format that opvet reads (" in text, "YAML" in text) == (2, True, False)


CONV = "op: Conv, inputs: [[1, 2, 8, 8], [2, 2, 3, 3]]"


@pytest.mark.parametrize(
    ("test", "name", "meant"),
    [
        (CONV, "stride", "strides"),
        (f"{CONV}, attrs: {{strides: [1, 1]}}", "stride", "strides"),
        (CONV, "pad", "pads"),
        (CONV, "padding", "pads"),
        (CONV, "groups", "group"),
        ("op: Softmax, inputs: [[2, 3]]", "dim", "axis"),
        ("op: ReduceSum, inputs: [[2, 3]]", "dim", "axes"),
        ("op: Gemm, inputs: [[3, 3], [3, 3]]", "transb", "transB"),
    ],
)
def test_an_unread_variable_that_is_named_like_an_attribute_is_a_mistake(test, name, meant):
    Path("s.yaml").write_text(f"tests: [{{{test}, matrix: {{{name}: [0, 1]}}}}]")
    code, text = command("list s.yaml")
    assert (code, f"nothing reads the variable '{name}'" in text, meant in text.splitlines()[0]) == (2, True, True)
