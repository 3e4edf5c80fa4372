"""Whether the judge accepts a kernel or given values, and why an operator refuses a test."""

import numpy as np
import pytest

import opvet
from opvet.cases.mistakes import Invalid
from opvet.core.errors import InvalidCase
from opvet.core.tolerance import AUTO
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import judge
from opvet.numerics.formats import DTYPES, convert
from support import OPERATORS, inputs_of, job_of


def _is_right(job, inputs, outputs):
    expectation = Expectation(OPERATORS[job.case.op], job.case, inputs)
    return judge(expectation, outputs, [AUTO] * len(outputs), explains=False).passed


def accepts(job, kernel):
    """Whether `kernel(*inputs, **attrs)` passes, once its results have the outputs' types."""
    inputs = inputs_of(job)
    with np.errstate(all="ignore"):
        results = kernel(*inputs, **job.case.attrs)
    results = results if isinstance(results, tuple) else (results,)
    outputs = [convert(result, tensor.dtype) for result, tensor in zip(results, job.case.outputs, strict=False)]
    return _is_right(job, inputs, outputs)


def passes(kernel, **test):
    """Whether the judge accepts what `kernel(*inputs)` gives for a test."""
    job = job_of(**test)
    inputs = inputs_of(job)
    with np.errstate(all="ignore"):
        results = kernel(*inputs)
        results = results if isinstance(results, tuple) else [results]
        outputs = [np.asarray(y).astype(tensor.dtype) for y, tensor in zip(results, job.case.outputs, strict=True)]
    return _is_right(job, inputs, outputs)


def refusal(**test):
    """Why a test is not valid."""
    with pytest.raises((Invalid, InvalidCase)) as caught:
        job_of(**test)
    return " ".join(map(str, getattr(caught.value, "errors", [caught.value])))


def _job_on_values(op, inputs, test):
    return job_of(op=op, inputs=[x if isinstance(x, dict) else {"values": x} for x in inputs], **test)


def accepts_values(op, inputs, *outputs, **test):
    """Whether these outputs pass for these inputs, given as nested lists."""
    job = _job_on_values(op, inputs, test)
    return accepts(job, lambda *_, **__: tuple(map(np.array, outputs)))


def accepts_arrays(op, inputs, output, **attrs):
    """Whether `assert_correct` lets this output through."""
    try:
        opvet.assert_correct(op, inputs, [np.asarray(output)], attrs=attrs)
    except AssertionError:
        return False
    return True


def computed(op, inputs, **test):
    """The reference's first output as nested lists, for inputs given that way."""
    job = _job_on_values(op, inputs, test)
    y = OPERATORS[op].evaluate(job.case, inputs_of(job))[0]
    return (y if y.dtype.kind in "iub" else y.astype(np.float64)).tolist()


def in_torch(function):
    """A PyTorch function as a kernel on arrays."""
    import torch

    def tensor(x):
        return torch.tensor(x.astype(np.float32)).bfloat16() if x.dtype == DTYPES["bfloat16"] else torch.tensor(x)

    def array(y):
        return (y.float() if y.dtype == torch.bfloat16 else y).numpy()

    def kernel(*inputs, **attrs):
        results = function(*(x if x is None else tensor(x) for x in inputs), **attrs)
        return tuple(map(array, results)) if isinstance(results, tuple) else array(results)

    return kernel
