"""A seeded slice of `benchmarks/verdicts.py --families`, and of the sensitivity benchmark."""

import importlib

import pytest

from support import ROOT


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


def trials_of(families, kind, count):
    trials = [families.try_kernel(f"{kind}-0-{index}") for index in range(count * len(families.FAMILIES))]
    trials = [trial for trial in trials if trial and not trial.verdict.inconclusive]
    assert {trial.family for trial in trials} == families.FAMILIES.keys()
    return trials


def test_no_sound_kernel_of_any_family_fails(benchmark):
    families = benchmark("families")
    assert [families.describe(trial) for trial in trials_of(families, "sound", 25) if not trial.verdict.passed] == []


def test_few_faults_of_any_family_pass(benchmark):
    trials = trials_of(benchmark("families"), "fault", 25)
    assert sum(trial.verdict.passed for trial in trials) <= 0.04 * len(trials)


@pytest.mark.parametrize(
    "name",
    [
        *("Gelu", "Sigmoid", "Swish", "Transformer block as steps", "Attention, logits of deviation 1"),
        *(f"Attention, logits of deviation {deviation}" for deviation in (4, 8)),
    ],
)
def test_a_gain_of_half_a_percent_fails_in_bfloat16(benchmark, name):
    sensitivity = benchmark("sensitivity")
    probe = sensitivity.Probe(name, sensitivity.TESTS[name], "bfloat16")
    assert (probe.fails(probe.right), probe.fails(probe.right * 1.005)) == (False, True)


def test_the_allowance_does_not_outgrow_the_error_with_depth(benchmark):
    headroom = benchmark("sensitivity").headroom
    assert 1 < headroom(12, "bfloat16") <= 2 * headroom(1, "bfloat16")
