"""Small cases on which real runtimes have been wrong, with values from ONNX's text."""

import csv

import pytest
import yaml

from support import executor, jobs_of, shared_data

CASES = shared_data("edge_cases.yaml")
SURVEYED_VERSION = "1.32"
# It returns whatever its output buffer held, which is sometimes right.
INTERMITTENT = {"qlinearmatmul-k0"}
# The survey's processor had VNNI. Without it, these saturate.
BY_PROCESSOR = {"matmulinteger-u8s8-saturation", "qlinearconv-u8s8-pair-saturation"}


def statuses(backend, target):
    return {job.origin.test: executor(backend).run(job).status for job in jobs_of(target)}


@pytest.fixture(scope="module")
def without_answers(tmp_path_factory):
    suite = yaml.safe_load(CASES.read_text())
    suite["tests"] = [{key: test[key] for key in test.keys() - {"expect", "tolerance"}} for test in suite["tests"]]
    path = tmp_path_factory.mktemp("edge") / "cases.yaml"
    path.write_text(yaml.safe_dump(suite))
    return path


def test_the_reference_gives_every_stated_value():
    found = statuses("numpy", CASES)
    assert len(found) == 68
    assert {name: status for name, status in found.items() if status != "pass"} == {}


def test_the_reference_alone_tells_where_onnx_runtime_is_wrong(without_answers):
    if not executor("onnxruntime").info.facts["version"].startswith(f"{SURVEYED_VERSION}."):
        pytest.skip(f"the survey is of ONNX Runtime {SURVEYED_VERSION}")
    with CASES.with_suffix(".csv").open() as file:
        survey = {row["name"]: row[f"onnxruntime_{SURVEYED_VERSION}_cpu"] for row in csv.DictReader(file)}
    found = statuses("onnxruntime", without_answers)
    allowed = {"right": {"pass"}, "wrong": {"fail"}, "error": {"error", "unsupported"}}
    surprises = {name: status for name, status in found.items() if status not in allowed[survey[name]]}
    assert found.keys() == survey.keys()
    assert {name: status for name, status in surprises.items() if name not in INTERMITTENT | BY_PROCESSOR} == {}
