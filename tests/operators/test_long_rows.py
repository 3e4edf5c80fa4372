"""Rows that are too long to widen at once are judged in stretches."""

import tracemalloc

import numpy as np
import pytest

from judging import accepts, in_torch
from opvet.core.tolerance import AUTO
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import judge
from opvet.numerics import rerun, rows
from support import OPERATORS, inputs_of, job_of, sampled_jobs
from torch_comparison import torch

F = torch.nn.functional
IN_STRETCHES = """ArgMax ArgMin GlobalAveragePool GlobalLpPool GlobalMaxPool GroupNormalization InstanceNormalization
    LayerNormalization LogSoftmax LpNormalization RMSNormalization ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp
    MeanVarianceNormalization ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Softmax TopK"""
LONG = rows.LONGEST_WHOLE + 1000


@pytest.mark.parametrize("op", IN_STRETCHES.split())
def test_stretches_give_what_whole_rows_do(op, monkeypatch):
    jobs = [*sampled_jobs(op, "float32", 8), *sampled_jobs(op, "bfloat16", 3, data={"special": True})]
    jobs += sampled_jobs(op, "int32", 4) if op.startswith("Reduce") else []
    cases = [(job.case, inputs_of(job)) for job in jobs if job.case.input(0).size < 3000]
    whole = [OPERATORS[op].evaluate(*each) for each in cases]
    monkeypatch.setattr(rows, "LONGEST_WHOLE", 2)
    for (case, inputs), outputs in zip(cases, whole, strict=True):
        monkeypatch.setattr(rows, "TILE_ELEMENTS", max(inputs[0].size // 4, 1))
        monkeypatch.setattr(rows, "_LONGER", 2)
        monkeypatch.setattr(rows, "tile_elements", lambda: rows.TILE_ELEMENTS)
        for got, wanted in zip(OPERATORS[op].evaluate(case, inputs), outputs, strict=True):
            np.testing.assert_allclose(got.astype(np.float64), wanted.astype(np.float64), 2e-7, 1e-12)


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_a_loss_is_the_same_a_few_samples_at_a_time(op, monkeypatch):
    cases = [(job.case, inputs_of(job)) for job in sampled_jobs(op, "float32", 12)]
    whole = [OPERATORS[op].evaluate(*each) for each in cases]
    monkeypatch.setattr(rows, "tile_elements", lambda: 100)
    for each, outputs in zip(cases, whole, strict=True):
        np.testing.assert_allclose(OPERATORS[op].evaluate(*each)[0], outputs[0], 2e-7)


@pytest.mark.parametrize(
    ("op", "dtype", "inputs", "kernel"),
    [
        ("ReduceSum", "float16", [[2, LONG]], lambda x: x.sum().reshape(1, 1)),
        ("ReduceSum", "int32", [[LONG]], lambda x: x.sum(0, keepdim=True)),
        ("ReduceL2", "float32", [[LONG]], lambda x: x.norm(dim=0, keepdim=True)),
        ("Softmax", "bfloat16", [[LONG]], lambda x: x.softmax(0)),
        ("InstanceNormalization", "float32", [[1, 1, 513, 513], [1], [1]], lambda x, w, b: F.group_norm(x, 1, w, b)),
    ],
)
def test_pytorch_passes_and_a_lost_stretch_fails(op, dtype, inputs, kernel):
    def without_the_end(x, *others, **attrs):
        y, x = kernel(x, *others), x.clone()
        x.view(-1)[-(1 << 16) :] = -99 if op == "Softmax" else 0
        lost = kernel(x, *others)
        y.view(-1)[: 1 << 16] = lost.view(-1)[: 1 << 16]
        return y

    job = job_of(op=op, dtype=dtype, inputs=inputs)
    assert accepts(job, in_torch(lambda *inputs, **attrs: kernel(*inputs)))
    assert not accepts(job, in_torch(without_the_end))


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("ReduceSum", [[1024, 2048]], {}),
        ("InstanceNormalization", [[1, 1, 1024, 2048], [1], [1]], {}),
        ("Softmax", [[1 << 21]], {}),
        ("Softmax", [[1024, 2048]], {"axis": 0}),
        ("ReduceMean", [{"shape": [1 << 21], "dtype": "int32"}], {}),
        ("ReduceL2", [{"shape": [1 << 21], "dtype": "int32"}], {}),
        ("ReduceProd", [[1 << 21]], {}),
        ("Hardmax", [[1 << 21]], {}),
        ("MeanVarianceNormalization", [[2, 1, 1024, 1024]], {}),
        ("DynamicQuantizeLinear", [[1 << 21]], {}),
        ("SoftmaxCrossEntropyLoss", [[64, 1 << 15], [64]], {}),
        ("CumSum", [[1 << 21], {"values": 0}], {}),
        ("TopK", [[1 << 21], {"values": [5]}], {}),
    ],
)
def test_no_whole_row_is_held_in_float64(op, inputs, attrs, monkeypatch):
    monkeypatch.setattr(rerun, "_KEPT_STEPS", 4)  # a fixed amount, which would show at these sizes
    job = job_of(op=op, inputs=inputs, attrs=attrs)
    inputs = inputs_of(job)
    outputs, expectation = OPERATORS[op].evaluate(job.case, inputs), Expectation(OPERATORS[op], job.case, inputs)
    tracemalloc.start()
    verdict = judge(expectation, outputs, [AUTO] * len(outputs))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert verdict.passed
    assert peak < 8 * inputs[0].size
