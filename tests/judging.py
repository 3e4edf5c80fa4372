"""Judging a kernel that is written as a plain function, in numpy or in PyTorch."""

import numpy as np

from opvet.core.dtypes import DTYPES, convert
from opvet.core.tolerance import AUTO
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import judge
from support import OPERATORS, inputs_of, job_of


def accepts(job, kernel):
    """Whether `kernel(*inputs, **attrs)` passes, once its results have the outputs' types."""
    inputs = inputs_of(job)
    with np.errstate(all="ignore"):
        results = kernel(*inputs, **job.case.attrs)
    results = results if isinstance(results, tuple) else (results,)
    outputs = [convert(result, tensor.dtype) for result, tensor in zip(results, job.case.outputs, strict=False)]
    expectation = Expectation(OPERATORS[job.case.op], job.case, inputs)
    return judge(expectation, outputs, [AUTO] * len(outputs), explains=False).passed


def accepts_values(op, inputs, *outputs, **test):
    """Whether these outputs pass for these inputs, given as nested lists."""
    job = job_of(op=op, inputs=[x if isinstance(x, dict) else {"values": x} for x in inputs], **test)
    return accepts(job, lambda *_, **__: tuple(map(np.array, outputs)))


def computed(op, inputs, **test):
    """The reference's first output as nested lists, for inputs given that way."""
    job = job_of(op=op, inputs=[x if isinstance(x, dict) else {"values": x} for x in inputs], **test)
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
