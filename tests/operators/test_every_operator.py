"""What holds for every operator, on the cases that it describes as valid."""

import numpy as np
import onnx.defs
import pytest

from opvet.core.tolerance import AUTO
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import judge
from opvet.numerics.formats import DTYPES, convert, is_float, kind_of
from opvet.operators.lookup import takes
from support import OPERATORS, executor, inputs_of, sampled_jobs

SCHEMAS = onnx.defs.get_all_schemas_with_history()
TYPES = ("float32", "float64", "float16", "bfloat16", "int8", "uint8", "int32", "int64", "uint64", "bool")


def usual_types(op):
    return [name for name in TYPES if takes(OPERATORS[op], OPERATORS[op].usual_opset, DTYPES[name])]


@pytest.mark.parametrize("op", OPERATORS)
def test_it_is_complete(op):
    assert None not in (OPERATORS[op].allowance, OPERATORS[op].shapes, OPERATORS[op].sample)


@pytest.mark.parametrize("op", OPERATORS)
def test_its_rounded_reference_passes(op):
    statuses = []
    for dtype in usual_types(op):
        for job in sampled_jobs(op, dtype, 6):
            outcome = executor("numpy").run(job)
            assert outcome.status in ("pass", "inconclusive"), (job.case, outcome.message, outcome.detail)
            statuses.append(outcome.status)
    assert statuses.count("pass") >= 0.7 * len(statuses)


@pytest.mark.parametrize("op", OPERATORS)
def test_its_samples_are_valid_at_every_opset_that_changed_it(op):
    operator = OPERATORS[op]
    changes = {each.since_version for each in SCHEMAS if each.name == op and not each.deprecated}
    for opset in sorted({max(version, operator.since) for version in changes} - {operator.usual_opset}):
        assert all(job.case.opset == opset for job in sampled_jobs(op, operator.dtype or usual_types(op)[0], 10, opset))


@pytest.mark.parametrize("op", OPERATORS)
def test_one_wrong_element_fails(op):
    operator, verdicts = OPERATORS[op], []
    for job in sampled_jobs(op, operator.dtype or usual_types(op)[0], 8):
        inputs = inputs_of(job)
        outputs = operator.evaluate(job.case, inputs)
        first = outputs[0].reshape(-1)
        if not first.size or (is_float(first.dtype) and not np.isfinite(first.astype(np.float64)).all()):
            continue
        if is_float(first.dtype):
            wide = first.astype(np.float64)
            first[-1] = convert(wide[-1] - np.copysign(0.3 * (np.abs(wide).max() or 1), wide[-1]), first.dtype)
        else:
            first[-1:] = (
                ~first[-1:] if kind_of(first.dtype) == "bool" else convert(first[-1:].astype(np.int64) ^ 4, first.dtype)
            )
        expectation = Expectation(operator, job.case, inputs)
        # Diagnosing is slow, so only the first failure is explained.
        verdicts.append(judge(expectation, outputs, [AUTO] * len(outputs), explains=not verdicts).passed)
    assert verdicts
    assert not any(verdicts)
