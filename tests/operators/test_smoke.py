"""The built-in `smoke` suite."""

from support import OPERATORS, executor, jobs_of


def test_it_names_every_operator():
    assert sorted(OPERATORS.keys() - {job.case.op for job in jobs_of("smoke")}) == []


def test_onnx_runtime_passes_whatever_it_supports():
    outcomes = {job.case.id: executor("onnxruntime").run(job) for job in jobs_of("smoke")}
    assert {name: each.message for name, each in outcomes.items() if each.status not in ("pass", "unsupported")} == {}
