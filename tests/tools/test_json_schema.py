"""`opvet schema` and `opvet init`."""

import json
import shlex

import pytest
import yaml

from opvet.runner.plugins import Registry
from opvet.suite.document import read_document
from opvet.tools.json_schema import schema_text
from support import ROOT, cli

jsonschema = pytest.importorskip("jsonschema")
SCHEMA = json.loads(schema_text(Registry()))
SUITES = [path for path in sorted((ROOT / "suites").rglob("*.yaml")) if path.parent.name != "known"]


def errors(suite):
    # Only the rules of the operators in use, since trying all of them on every test is slow.
    test, text = SCHEMA["definitions"]["TestSpec"], repr(suite)
    rules = [rule for rule in test["allOf"] if rule and repr(rule["if"]["properties"]["op"]["const"]) in text]
    schema = {**SCHEMA, "definitions": {**SCHEMA["definitions"], "TestSpec": {**test, "allOf": rules}}}
    found = jsonschema.Draft7Validator(schema).iter_errors(suite)
    return [f"{error.json_path}: {jsonschema.exceptions.best_match([error]).message}" for error in found]


def one_test(keys):
    return yaml.safe_load(f"tests: [{{{keys}}}]")


def test_the_schema_is_one_and_describes_every_key():
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    keys = [key for each in (SCHEMA, *SCHEMA["definitions"].values()) for key in each.get("properties", {}).items()]
    assert len(keys) > 80
    assert [name for name, key in keys if not key.get("description")] == []


@pytest.mark.parametrize("path", SUITES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_built_in_suite_is_accepted(path):
    assert errors(read_document(path).data) == []


@pytest.mark.parametrize(
    "keys",
    [
        "op: conv, dtype: [fp16, Float32, $t], tolerance: {rtol: 1e-3, atol: 1e-5}, inputs: [64x64, null]",
        "from: {benchdnn: shapes, driver: conv}, data: special",
        "inputs: {A: [2, 3], B: [3, 4]}, steps: [MatMul, {op: Add, inputs: [_, A], output: sum}, Relu]",
        "op: ReduceSum, opset: 11, attrs: {axes: [0]}, expect: {values: [5]}",
        "op: Conv, unsupported: not in ONNX, attrs: {anything: 1}",
        "op: Gemm, overrides: [{backend: mine, tolerance: ulp=4, reason: why}]",
    ],
)
def test_what_opvet_reads_is_accepted(keys):
    assert errors(one_test(keys)) == []


@pytest.mark.parametrize(
    "keys",
    [
        "op: Gemm, atrs: {}",
        "op: Gemm, attrs: {alfa: 1}",
        "dtype: float33",
        "tolerance: {ulps: 4}",
        "tolerance: loose",
        "data: {uniform: [1]}",
        "inputs: {A: {shap: [1]}}",
        "inputs: {A: {shape: [1], layout: odd}}",
        "from: {benchdn: x}",
        "steps: [{inputs: [A]}]",
        "data: {sparse: 2}",
        "overrides: [{backend: mine}]",
        "grad: {cotangents: {Y: {dat: normal}}}",
    ],
)
def test_a_mistake_is_refused(keys):
    assert errors(one_test(keys))


def test_an_editor_is_offered_operators_and_their_own_names():
    definitions = SCHEMA["definitions"]
    assert "definitions/OpName" in json.dumps(definitions["TestSpec"]["properties"]["op"])
    assert "Conv" in definitions["OpName"]["anyOf"][0]["enum"]
    assert "bfloat16" in definitions["DTypeName"]["anyOf"][0]["enum"]
    conv = next(rule for rule in definitions["TestSpec"]["allOf"] if rule["if"]["properties"]["op"]["const"] == "Conv")
    keys = conv["then"]["properties"]
    assert list(keys["inputs"]["properties"]) == ["X", "W", "B"]
    assert "SAME_UPPER" in keys["attrs"]["properties"]["auto_pad"]["anyOf"][0]["enum"]


def test_init_writes_what_runs_and_never_overwrites(tmp_path):
    folder = tmp_path / "my kernels"
    command = shlex.split(cli("init", folder.name, cwd=tmp_path).stdout.partition("next: opvet")[2])
    done = cli(*command, "--in-process", cwd=tmp_path)
    assert (done.returncode, "18 pass in" in done.stdout) == (0, True)
    assert errors(read_document(folder / "kernels.opvet.yaml").data) == []

    (folder / "kernels.opvet.yaml").unlink()
    (folder / "my_backend.py").write_text("mine")
    done = cli("init", cwd=folder)
    assert (done.returncode, "my_backend.py" in done.stderr) == (2, True)
    assert (folder / "my_backend.py").read_text() == "mine"
    assert not (folder / "kernels.opvet.yaml").exists()
