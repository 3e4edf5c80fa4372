"""Planted faults, in host emulation and, where there is one, on a GPU."""

import re
from pathlib import Path

import pytest

import opvet

HERE = Path(__file__).parent


@pytest.fixture(
    scope="module", params=["planted-host-emulation", pytest.param("planted", marks=pytest.mark.gpu("cuda"))]
)
def results(request):
    return opvet.run(HERE / "planted.yaml", request.param, plugins=HERE / "planted.py", jobs=1)


@pytest.mark.parametrize(
    ("test", "tag", "message"),
    [
        ("past_the_end", "out-of-bounds", "outside output float32[3, 33]: 2 elements past its end, up to offset 100"),
        ("before_the_start", "out-of-bounds", "1 element before its start, back to offset -3"),
        ("beside_the_input", "out-of-bounds", "outside input float32[3, 33]: 1 element past its end"),
        ("overruns_its_scratch", "out-of-bounds", "outside workspace float32[98]"),
        ("skips_the_tail", "unwritten", "[3, 33] unwritten: 5 elements, from [2, 28] to [2, 32]"),
        ("changes_its_input", "input-changed", "changed its input input float32[3, 33]: 1 element, at [0, 7]"),
    ],
)
def test_a_fault_is_reported_by_name(results, test, tag, message):
    found = [result for result in results if result.test == test]
    assert {(result.status, result.tags) for result in found} == {("fail", (tag,))}
    assert all(message in result.message for result in found)


@pytest.mark.parametrize(("test", "wrong"), [("reads_past_the_end", 1), ("adds_to_its_output", 99)])
def test_reading_poison_spoils_the_result(results, test, wrong):
    (result,) = (result for result in results if result.test == test)
    assert result.status == "fail"
    assert result.mismatch.wrong == wrong


def test_an_illegal_address_costs_one_result(results):
    (result,) = (result for result in results if result.test == "illegal_address")
    if result.backend == "planted":
        assert result.status == "error"
        assert "in illegal_address<float>: cudaErrorIllegalAddress" in result.message
    else:
        assert result.status == "crash"
    assert [result.status for result in results if result.test.startswith("sound")] == [*["pass"] * 3, "unsupported"]


def test_a_compile_error_is_the_compilers(results):
    (result,) = (result for result in results if result.test == "no_such_kernel")
    assert result.status == "error"
    assert re.search(r"error.*no_such_kernel", result.message)
