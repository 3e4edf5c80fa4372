"""Finds the smallest errors that the judge catches, by bisection on the correctly rounded result.

python benchmarks/sensitivity.py [--only TEXT] [--jobs N]
"""

import argparse
import math
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from chains import layers, transformer_block
from threadpoolctl import threadpool_limits

from opvet.cases.inputs import make_inputs
from opvet.core.tolerance import AUTO
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import judge
from opvet.numerics.formats import FLOAT64, convert, is_float
from opvet.operators.lookup import operator_of
from opvet.runner.plugins import Registry
from opvet.suite.jobs import Settings, build_job
from opvet.tools.catalogue import kernels_for
from opvet.tools.catalogue.spoilers import typical

OPERATORS = Registry().operators
DTYPES = ("float32", "float16", "bfloat16")
ROWS, IMAGE, ONE_AXIS = [32, 128], [2, 8, 16, 16], {"values": [1]}
WINDOW = {"kernel_shape": [3, 3], "pads": [1] * 4}
# Bisection stops when the two ends are this close, as a ratio.
RESOLUTION = 1.1


def _each(ops, *inputs, **attrs):
    return {op: {"op": op, "inputs": list(inputs), "attrs": attrs} for op in ops.split()}


def _attention(deviation):
    """With the default scale, the logits have the deviation of Q."""
    shape = [1, 2, 64, 32]
    return {"op": "Attention", "inputs": [{"shape": shape, "data": {"normal": [0, deviation]}}, shape, shape]}


# Every operator that rounds, with about 4,000 outputs. Those that only move, pick or compare values are exact.
TESTS = {
    **_each("MatMul Gemm", [64, 512], [512, 64]),
    **_each("Einsum", [4, 32, 128], [4, 128, 32], equation="bik,bkj->bij"),
    **_each("Conv ConvTranspose", IMAGE, [8, 8, 3, 3], **WINDOW),
    **_each("AveragePool LpPool", IMAGE, **WINDOW),
    **_each("GlobalAveragePool GlobalLpPool", [8, 256, 7, 7]),
    **_each(
        "ReduceSum ReduceMean ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp", [2048, 64], ONE_AXIS
    ),
    **_each("ReduceProd", [2048, 8], ONE_AXIS),
    **_each("CumSum", ROWS, {"values": 1}),
    **_each("Add Sub Mul Div Pow PRelu", ROWS, ROWS),
    **_each("Sum Mean", ROWS, ROWS, ROWS),
    **_each("Affine", ROWS, alpha=0.7, beta=0.3),
    **_each("Reciprocal Sqrt Exp Log Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Erf", ROWS),
    **_each("Sigmoid Softplus Softsign Elu Selu Celu Gelu Mish Swish HardSwish HardSigmoid LeakyRelu", ROWS),
    **_each("Shrink", ROWS, bias=0.3),
    **_each("Softmax LogSoftmax LpNormalization", ROWS),
    **_each("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", [2048, 32], [2048], [32], reduction="none"),
    **_each("LayerNormalization", ROWS, ROWS[1:], ROWS[1:]),
    **_each("RMSNormalization", ROWS, ROWS[1:]),
    **_each("InstanceNormalization", IMAGE, [8], [8]),
    **_each("GroupNormalization", IMAGE, [8], [8], num_groups=2),
    **_each("BatchNormalization", IMAGE, *[[8]] * 4),
    **_each("MeanVarianceNormalization", IMAGE),
    **_each("LRN", IMAGE, size=5),
    **_each("RotaryEmbedding", [1, 2, 32, 64], [1, 32, 32], [1, 32, 32]),
    **_each("Resize", [1, 4, 13, 13], None, {"values": [1, 1, 2.5, 2.5]}, mode="linear"),
    **_each("GridSample", [1, 4, 16, 16], [1, 32, 32, 2]),
    "DequantizeLinear": lambda dtype: {
        "op": "DequantizeLinear",
        "dtype": "int8",
        "inputs": [ROWS, {"shape": [], "dtype": dtype}],
    },
    **{f"Attention, logits of deviation {deviation}": _attention(deviation) for deviation in (1, 4, 8)},
    "Transformer block as steps": transformer_block(32, 128),
}


class Probe:
    """One case, and its result before any rounding."""

    def __init__(self, name, test, dtype):
        job = build_job(test(dtype) if callable(test) else {"dtype": dtype, **test}, Settings(OPERATORS), name)
        self.case, operator = job.case, operator_of(job.case, OPERATORS)
        self.inputs = make_inputs(operator, self.case, job.sources, 0)
        self._expectation = Expectation(operator, self.case, self.inputs)
        wide = [x.astype(FLOAT64) if x is not None and is_float(x.dtype) else x for x in self.inputs]
        self.right = operator.evaluate(_in_float64(self.case), wide)[0]

    def fails(self, values):
        got = convert(values, self.case.outputs[0].dtype)
        return not judge(self._expectation, [got], [AUTO], explains=False).passed

    def smallest_caught(self, error, low, high):
        """The factor of `error` at which it starts to fail: 0 if `low` fails already, inf if `high` still passes."""
        start, end = low, high
        while high > low * RESOLUTION:
            middle = math.sqrt(low * high)
            low, high = (low, middle) if self.fails(self.right + middle * error) else (middle, high)
        return 0 if low == start else math.inf if high == end else high


def _in_float64(case):
    def widened(tensors):
        return tuple(each._replace(dtype=FLOAT64) if each and is_float(each.dtype) else each for each in tensors)

    steps = tuple(step._replace(case=_in_float64(step.case)) for step in case.steps)
    return case._replace(inputs=widened(case.inputs), outputs=widened(case.outputs), steps=steps)


def smallest_errors(name, dtype):
    """The gain, and the error of one element beside the rms. That element is the one whose size is nearest the rms."""
    probe = Probe(name, TESTS[name], dtype)
    rms, one = typical(probe.right), np.zeros_like(probe.right)
    one.flat[np.abs(np.abs(probe.right) - rms).argmin()] = rms
    return [probe.smallest_caught(error, 1e-12, 1e3) for error in (probe.right, one)]


def headroom(count, dtype):
    """How many times a sound step-by-step kernel's error still passes."""
    probe = Probe(f"{count} layers", layers(32, 128, count), dtype)
    kernel = next(each for each in kernels_for(probe.case, OPERATORS) if each.name == "step by step")
    return probe.smallest_caught(kernel.output(probe.case, probe.inputs).astype(FLOAT64) - probe.right, 0.1, 1e12)


def _shown(value, form):
    return "any" if value == 0 else "none" if value == math.inf else format(value, form)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="rows whose name holds this text")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    names = [name for name in TESTS if options.only in name]
    with ProcessPoolExecutor(options.jobs, initializer=threadpool_limits, initargs=(1,)) as pool:
        rows = {name: pool.map(smallest_errors, [name] * len(DTYPES), DTYPES) for name in names}
        depths = {dtype: pool.map(headroom, (1, 12), [dtype] * 2) for dtype in DTYPES}
        print("| Operator |", *(f"{kind}, {dtype} |" for kind in ("Gain", "One element") for dtype in DTYPES))
        print("|---" * (1 + 2 * len(DTYPES)) + "|")
        for name, by_dtype in rows.items():
            cells = (f"{_shown(value, '.1e')} |" for kind in zip(*by_dtype, strict=True) for value in kind)
            print(f"| {name} |", *cells, flush=True)
        print("\n| Allowance over a sound kernel's error | 1 layer | 12 layers | Growth |\n|---|---|---|---|")
        for dtype, (one, twelve) in depths.items():
            growth = twelve / one if one else math.inf
            print(f"| {dtype} |", *(f"{_shown(value, '.3g')} |" for value in (one, twelve, growth)))


if __name__ == "__main__":
    main()
