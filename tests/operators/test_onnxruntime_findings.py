"""What `conformance` finds in ONNX Runtime: the page, its smallest cases and the known failures."""

import re

import pytest

from support import ROOT, cli_json, executor, jobs_of

MEASURED_VERSION = "1.32"
PAGE = (ROOT / "docs" / "onnxruntime-findings.md").read_text(encoding="utf-8")
WRONG_RESULTS, _, ERRORS = PAGE.partition("## Valid cases that raise an error")
# The processor decides the first, and old memory the others.
MAY_PASS = {"matmulinteger-saturates", "matmulinteger-k0", "qlinearmatmul-k0"}
SWEEPS = {
    "dilated SAME pooling": r"pool-auto-pad\[Max-upper-.*-dilated-",
    "int64 reductions": r"reduce-types\[op_ReduceSum-.*-int64",
    "int64 Pow": r"pow-large-integers\[",
    "max pool of -inf": r"maxpool-values\[all_neg_inf-",
    "quantised products with K = 0": r"qlinearmatmul-empty\[.*-k0-",
    "ReduceLogSumExp with -inf first": r"reducelogsumexp-masked\[",
    "tf_crop_and_resize to the same size": r"resize-crop\[.*-h6-w9-",
}


def rows(section):
    """Each smallest case that a section's table names, with the last cell of its row."""
    found = re.findall(r"^\|[^|]+\| (`[^|]+`) \|(?:.*\|)? ([^|]+) \|$", section, re.MULTILINE)
    return {name: last for names, last in found for name in re.findall(r"`(.+?)`", names)}


@pytest.fixture(scope="module")
def smallest():
    return {job.origin.test: job for job in jobs_of(ROOT / "docs" / "onnxruntime-findings.yaml")}


@pytest.fixture(scope="module")
def onnxruntime():
    version = executor("onnxruntime").info.facts["version"]
    if not version.startswith(f"{MEASURED_VERSION}."):
        pytest.skip(f"the findings are of ONNX Runtime {MEASURED_VERSION}, and this is {version}")
    return executor("onnxruntime")


def test_the_page_and_the_file_name_the_same_cases(smallest):
    assert sorted([*rows(WRONG_RESULTS), *rows(ERRORS)]) == sorted(smallest)
    assert f"ONNX Runtime {MEASURED_VERSION}." in PAGE


def test_the_reference_gives_every_stated_value(smallest):
    assert [name for name, job in smallest.items() if not job.expect] == []
    assert [name for name, job in smallest.items() if executor("numpy").run(job).status != "pass"] == []


def test_onnx_runtime_does_what_the_page_says(smallest, onnxruntime):
    for name in rows(WRONG_RESULTS).keys() - MAY_PASS:
        assert onnxruntime.run(smallest[name]).status == "fail", name
    for name, words in rows(ERRORS).items():
        outcome = onnxruntime.run(smallest[name])
        assert outcome.status == "error", name
        assert words in outcome.message


def test_conformance_finds_seven_faults_and_is_green_with_the_known_failures(onnxruntime, tmp_path):
    done, report = cli_json(tmp_path, "conformance", "-b", "onnxruntime", "--known", "opvet:onnxruntime")
    assert done.returncode == 0, done.stdout
    wrong = [result["id"] for result in report["results"] if "known-fail" in result.get("tags", ())]
    missed = [fault for fault, sweep in SWEEPS.items() if not any(re.match(f"conformance/{sweep}", x) for x in wrong)]
    assert missed == []
