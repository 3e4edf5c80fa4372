"""The second population of verdicts.py: every family of operators, and chains, on cases that they draw themselves."""

import itertools
from collections import Counter
from typing import NamedTuple

import numpy as np
from chains import CHAINS

from opvet.cases.inputs import make_inputs
from opvet.cases.mistakes import Invalid
from opvet.core.case import DEFAULT_OPSET
from opvet.core.draw import Draw
from opvet.core.errors import InvalidCase
from opvet.core.job import Job
from opvet.core.tolerance import AUTO
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import Verdict, judge
from opvet.numerics.formats import DTYPES, FLOAT64
from opvet.operators.lookup import main_position, operator_of, takes
from opvet.runner.plugins import Registry
from opvet.suite.jobs import Settings, build_job
from opvet.tools.catalogue import kernels_for
from opvet.tools.catalogue.kernel import Kernel

OPERATORS = Registry().operators
_NAMED = {
    "library functions": "Reciprocal Sqrt Exp Log Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Erf",
    "activations": "Sigmoid Softplus Softsign Elu Selu Celu Gelu Mish Swish HardSwish HardSigmoid LeakyRelu Relu",
    "arithmetic": "Add Sub Mul Div Mod Pow PRelu Sum Mean Max Min Affine Clip Abs Neg Ceil Floor Round",
    "normalisations": " ".join(["LRN", *(name for name in OPERATORS if name.endswith("Normalization"))]),
    "softmax and losses": "Softmax LogSoftmax NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss",
    "attention": "Attention",
    "rotary": "RotaryEmbedding",
    "reductions and scans": " ".join(["CumSum", *(name for name in OPERATORS if name.startswith("Reduce"))]),
    "ranking": "ArgMax ArgMin TopK Hardmax",
    "pools": "MaxPool AveragePool LpPool GlobalAveragePool GlobalMaxPool GlobalLpPool",
    "resizing": "Resize GridSample",
    "einsum and transposed convolution": "Einsum ConvTranspose",
    "casts and quantisation": "Cast CastLike QuantizeLinear DequantizeLinear DynamicQuantizeLinear QLinearConv "
    "QLinearMatMul ConvInteger",
    "chains": " ".join(CHAINS),
}
FAMILIES = {family: names.split() for family, names in _NAMED.items()}
_ELSEWHERE = {"MatMul", "Gemm", "Conv", *itertools.chain(*FAMILIES.values())}
FAMILIES["movement, logic and the rest"] = [name for name in OPERATORS if name not in _ELSEWHERE]

_FLOATS = ("float32", "float16", "bfloat16")
_OTHER_TYPES = ("int8", "uint8", "int32", "int64", "bool")
# None is the operator's own.
_DATA = (None, None, {"normal": [0, 1]}, {"uniform": [0, 1]}, {"normal": [0, 4]}, {"normal": [3, 0.1]})
# On fewer values, a small fault cannot be told from chance.
_LEAST_VALUES = 256


def _dtypes_of(subject):
    """Mostly floats. Of the others, only those that ONNX allows: wider ones would just overflow."""
    if subject in CHAINS:
        return _FLOATS
    operator = OPERATORS[subject]
    formal = operator.signature_at(DEFAULT_OPSET).inputs
    others = [name for name in _OTHER_TYPES if DTYPES[name] in formal[main_position(operator, formal)].dtypes]
    return [name for name in (*_FLOATS * 4, *others) if takes(operator, DEFAULT_OPSET, DTYPES[name])]


def drawn_job(name, subject, dtype, data=None, least=0):
    """An operator's own sample, or a chain of random sizes. None if it gives no such case."""
    for attempt in range(20):
        draw = Draw(f"{name}-{attempt}", dtype, DEFAULT_OPSET if subject in CHAINS else OPERATORS[subject].usual_opset)
        if subject in CHAINS:
            test = CHAINS[subject](draw.size(8, 40), draw.size(16, 129))
        else:
            test = {"op": subject, **OPERATORS[subject].sample(draw)}
        try:
            job = build_job({"dtype": dtype, **test, **({"data": data} if data else {})}, Settings(OPERATORS), name)
        except (Invalid, InvalidCase):
            continue
        if job.case.input(0).size >= least and job.case.outputs[0].size:
            return job
    return None


class Trial(NamedTuple):
    family: str
    kernel: Kernel
    job: Job
    verdict: Verdict
    is_worse: bool  # whether a faulty output is less accurate than that of every sound kernel


def try_kernel(name):
    """`name` is such as `sound-0-17` or `fault-0-17`, with the seed and an index. None where nothing applies."""
    kind, _, index = name.split("-")
    family = list(FAMILIES)[int(index) % len(FAMILIES)]
    draw, is_sound = Draw(name, "", DEFAULT_OPSET), kind == "sound"
    subject = draw.pick(FAMILIES[family])
    dtype = draw.pick(_dtypes_of(subject))
    data, least = (draw.pick(_DATA) if dtype in _FLOATS else None, 0) if is_sound else (None, _LEAST_VALUES)
    if (job := drawn_job(name, subject, dtype, data, least)) is None:
        return None
    kernels = kernels_for(job.case, OPERATORS)
    sound, faults = ([each for each in kernels if each.is_sound == side] for side in (True, False))
    # The reference itself says little where there are other methods.
    kernel = draw.pick(sound if job.case.steps else sound[:-1] or sound) if is_sound else draw.pick(faults)
    if kernel.shown_by and (job := drawn_job(name, subject, dtype, kernel.shown_by, least)) is None:
        return None
    operator = operator_of(job.case, OPERATORS)
    inputs = make_inputs(operator, job.case, job.sources, 0)
    if (got := kernel.outputs(job.case, inputs)) is None:
        return None
    others = [] if is_sound else list(filter(None, (each.outputs(job.case, inputs) for each in sound)))
    if any(all(a.tobytes() == b.tobytes() for a, b in zip(got, other, strict=True)) for other in others):
        return None
    verdict = judge(Expectation(operator, job.case, inputs), got, [AUTO] * len(got))
    return Trial(
        family, kernel, job, verdict, bool(others) and _is_worse(got, others, operator.evaluate(job.case, inputs))
    )


def _is_worse(got, others, right):
    def errors(outputs):
        with np.errstate(all="ignore"):
            gaps = (
                np.where(y == r, 0, y.astype(FLOAT64) - r.astype(FLOAT64)) for y, r in zip(outputs, right, strict=True)
            )
            return np.array([np.linalg.norm(gap) for gap in gaps])

    return not (errors(got) <= np.max([errors(other) for other in others], 0)).all()


def describe(trial):
    case, verdict = trial.job.case, trial.verdict
    tensors = " ".join(map(str, filter(None, case.inputs[:3])))
    return f"{case.id} | {trial.kernel.name} | {case.op} {tensors} | used {verdict.used} {verdict.message}"


def count(task):
    names, is_verbose = task
    counts = Counter()
    for trial in filter(None, map(try_kernel, names)):
        kind, verdict = "sound" if trial.kernel.is_sound else "faulty", trial.verdict
        is_wrong = not verdict.inconclusive and verdict.passed != trial.kernel.is_sound
        for family in (trial.family, "all"):
            counts[family, "inconclusive"] += verdict.inconclusive
            for part in (kind, *["worse"] * trial.is_worse):
                counts[family, part] += 1
                counts[family, part, "wrong"] += is_wrong
        if is_wrong and is_verbose:
            print("passed" if verdict.passed else "failed", describe(trial), flush=True)
    return counts


def print_table(counts):
    print(
        "| Family | Sound outputs failed | Faulty outputs passed | Of those worse than any sound one | Inconclusive |"
    )
    print("|---|---|---|---|---|")
    for family in (*FAMILIES, "all"):
        pairs = [(counts[family, part, "wrong"], counts[family, part]) for part in ("sound", "faulty", "worse")]
        shares = (f"{wrong:,} of {total:,} ({wrong / max(total, 1):.2%}) |" for wrong, total in pairs)
        print(f"| {family} |", *shares, f"{counts[family, 'inconclusive']:,} |")
