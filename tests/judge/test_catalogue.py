"""A seeded slice of benchmarks/verdicts.py, and the recorded outputs of a real GPU."""

import re
import runpy
from collections import Counter

import numpy as np
import pytest

import opvet
from opvet.numerics.formats import DTYPES
from opvet.tools.catalogue import FAULTS, SOUND
from support import ROOT, shared_data

benchmark = runpy.run_path(str(ROOT / "benchmarks" / "verdicts.py"))


def test_no_sound_kernel_fails():
    trials = list(filter(None, map(benchmark["try_sound"], range(30 * len(SOUND)))))
    assert {trial.kernel.name for trial in trials} == {kernel.name for kernel in SOUND}
    assert [(t.kernel.name, t.job.case.id, t.verdict.message) for t in trials if not t.verdict.passed] == []


def test_an_fft_whose_leak_float16_mostly_rounds_away():
    trial = benchmark["try_sound"](84115)
    assert (trial.kernel.name, trial.job.dtype, trial.verdict.passed) == ("FFT", "float16", True)


def test_a_softmax_whose_nearly_equal_weights_all_round_alike():
    trial = benchmark["try_sound"](119806)
    assert (trial.kernel.name, trial.job.dtype, trial.verdict.passed) == ("softmax through exp2", "bfloat16", True)


def test_faults_fail_and_are_diagnosed():
    trials = list(filter(None, map(benchmark["try_fault"], range(16 * len(FAULTS)))))
    worse = [trial.verdict.passed for trial in trials if trial.is_worse]
    assert sum(worse) <= 0.0075 * len(worse)
    assert sum(trial.verdict.passed for trial in trials) <= 0.015 * len(trials)
    assert {trial.job.dtype for trial in trials if trial.verdict.passed} <= {"float16", "bfloat16"}
    caught = [trial for trial in trials if not trial.verdict.passed]
    assert len({trial.kernel.name for trial in caught}) >= 45
    diagnoses = Counter(benchmark["diagnosis_of"](trial.kernel, trial.verdict) for trial in caught)
    assert diagnoses["right"] >= 0.9 * len(caught)
    assert diagnoses["wrong"] < 0.02 * len(caught)


def test_recorded_h100_outputs():
    recorded, judged = np.load(shared_data("h100/outputs.npz")), 0
    for key in recorded:
        problem, _, library = key.rpartition(".")
        if library in ("a", "b"):
            continue
        op, dtype = problem.split("_")[0], DTYPES[problem.rpartition("_")[2]]
        a, b, y = (recorded[f"{problem}.{name}"].astype(dtype) for name in ("a", "b", library))
        attrs = {"pads": [int(re.search(r"ph(\d)", problem)[1])] * 4} if op == "Conv" else {}
        judged += 1
        if dtype == np.float32 and library in ("torch_tf32", "ort_default") and "1x2048" not in problem:
            with pytest.raises(AssertionError, match="is as if computed in TF32"):
                opvet.assert_correct(op, [a, b], y, attrs)
            opvet.assert_correct(op, [a, b], y, attrs, precision="tf32")
        else:
            opvet.assert_correct(op, [a, b], y, attrs)
    assert judged == 35


@pytest.mark.parametrize(
    "name",
    [
        "TF32",
        "TF32 on one operand",
        "bfloat16 operands",
        "16-bit accumulator",
        "16-bit partial sums",
        "integers summed in float32",
    ],
)
def test_declaring_what_the_message_says_makes_it_pass(name):
    kernel, declared = next(kernel for kernel in FAULTS if kernel.name == name), 0
    failed = 0
    for seed in range(20):
        job, inputs = benchmark["drawn_case"](f"declared-{seed}", kernel)
        arguments = job.case.op, inputs, kernel.output(job.case, inputs), job.case.attrs
        try:
            opvet.assert_correct(*arguments)
        except AssertionError as error:
            failed += 1
            if advice := re.search(r'return "(.+)" from', str(error)):
                opvet.assert_correct(*arguments, precision=advice[1])
                declared += 1
    assert declared >= 0.9 * failed > 5


def test_declared_tf32_does_not_excuse_bfloat16():
    kernel = next(kernel for kernel in FAULTS if kernel.name == "bfloat16 operands")
    for seed in range(10):
        job, inputs = benchmark["drawn_case"](f"excuse-{seed}", kernel)
        with pytest.raises(AssertionError):
            opvet.assert_correct(job.case.op, inputs, kernel.output(job.case, inputs), job.case.attrs, precision="tf32")
