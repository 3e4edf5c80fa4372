"""The catalogue's kernels against the reference, with no judge between them."""

import numpy as np
import pytest

from opvet.cases.inputs import make_inputs
from opvet.numerics.formats import FLOAT64
from opvet.operators.lookup import operator_of
from opvet.tools.catalogue import KERNELS, SOUND, kernels_for
from opvet.tools.catalogue.spoilers import typical
from support import OPERATORS, job_of, sampled_jobs

# Generous: these tell a right formula from a wrong one, and say nothing of how well it rounds.
ROUGHLY = {"float32": 1e-3, "float16": 0.03}


def errors_of(job):
    """For each sound kernel that applies, its largest error beside the typical result."""
    operator = operator_of(job.case, OPERATORS)
    inputs = make_inputs(operator, job.case, job.sources, 0)
    right = operator.evaluate(job.case, inputs)[0].astype(FLOAT64)
    outputs = {k.name: k.output(job.case, inputs) for k in kernels_for(job.case, OPERATORS) if k.is_sound}
    with np.errstate(all="ignore"):
        return {
            name: np.where(
                got == right, 0, np.abs(got.astype(FLOAT64) - right) / (typical(right) + np.abs(right))
            ).max()
            for name, got in outputs.items()
            if got is not None and np.isfinite(right).all()
        }


def test_kernels_name_real_operators_and_no_two_share_a_name():
    pairs = [(kernel.name, op) for kernel in KERNELS for op in kernel.ops]
    assert {op for _, op in pairs} <= OPERATORS.keys()
    assert len(pairs) == len(set(pairs))


@pytest.mark.parametrize(
    "kernel", [k for k in KERNELS if k.is_sound and k not in SOUND], ids=lambda k: f"{k.name}-{k.ops[0]}"
)
def test_a_sound_kernel_computes_its_operator(kernel):
    dtype = next(each for each in ("float32", "float16", "int8") if each in kernel.dtypes)
    for op in kernel.ops:
        jobs = sampled_jobs(op, dtype, 200)
        errors = (error for job in jobs if (error := errors_of(job).get(kernel.name)) is not None)
        assert np.median([next(errors) for _ in range(3)]) < ROUGHLY.get(dtype, 0.03), op


def test_a_fused_run_keeps_what_one_that_stores_its_steps_loses():
    inputs = {"X": {"shape": [999], "data": {"uniform": [-0.1, 0.1]}}, "Big": {"values": [64]}}
    job = job_of(dtype="float16", inputs=inputs, steps=["Add", {"op": "Sub", "inputs": ["_", "Big"]}])
    errors = errors_of(job)
    assert errors["fused"] < 0.001 < 0.1 < errors["step by step"]
