"""Recognises 8-bit products whose neighbouring terms were added in 16 bits, with saturation."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from opvet.core.case import Case
from opvet.judge.diagnosis import facts
from opvet.judge.diagnosis.finding import Finding
from opvet.judge.diagnosis.operands import Index, by_role, finished, operands_at
from opvet.judge.evidence import Evidence
from opvet.judge.expectation import Expectation
from opvet.numerics.formats import Array, is_float
from opvet.operators.qdq import integer_group

# The mistake is made again on this many wrong outputs, and as many others.
_PROBES = 32
_MOST_TERMS = 1 << 18
_SENTENCE = (
    "The output is as if neighbouring products were added in 16 bits and saturated, "
    "as x86's pmaddubsw does on CPUs without VNNI. Weights of 7 bits avoid it."
)


def find_saturating_pairs(expectation: Expectation, evidence: Evidence) -> Finding | None:
    (case, given), output = _as_integer_kernel(expectation), evidence.output
    if not given or not evidence.mismatch.wrong or is_float(output.dtype) or not output.ndim:
        return None
    a, b = given["a"], given["b"]
    length = math.prod(b.shape[1:]) if case.op in facts.CONVOLUTIONS else a.shape[-1]
    if not length or any(is_float(x.dtype) or x.dtype.itemsize > 1 for x in (a, b)):
        return None
    index = _probes(evidence, min(max(_MOST_TERMS // length, 2), _PROBES))
    terms = operands_at(case, given, index)
    got, is_wrong, parameters = output[index].astype(np.int64), evidence.wrong[index], terms.parameters
    zeros, sums = terms.zeros, terms.products.sum((1, 2))
    exact = finished(case, sums, parameters)
    # A requantised value may round either way, so only a greater error tells anything.
    slack = 0.51 if "y_scale" in parameters else 0
    if slack and is_wrong.sum() < 4 and not (np.abs(got - exact) > 4).any():
        return None
    for left, right in itertools.product(_readings(terms.a, a, zeros[0]), _readings(terms.b, b, zeros[1])):
        for pairs in _pair_sums(left * right):
            lost = (pairs.clip(-(2**15), 2**15 - 1) - pairs).sum(-1)
            if lost[is_wrong].all() and (np.abs(got - finished(case, sums + lost, parameters)) <= slack).all():
                return Finding("saturation", _SENTENCE)
    return None


def _as_integer_kernel(expectation: Expectation) -> tuple[Case, dict[str, Array]]:
    """A product between DequantizeLinears and a QuantizeLinear has the roles of the kernel that it is fused into."""
    case = expectation.case
    if (group := integer_group(case)) is None:
        return case, by_role(case, expectation.inputs)
    known = {x.name: values for x, values in zip(case.inputs, expectation.inputs, strict=True) if x}
    core = group.core.case._replace(outputs=case.outputs)
    given = by_role(core, [known[step.inputs[0] or ""] for step in group.operands])
    for role, step in zip("aby", (*group.operands[:2], group.last), strict=True) if given else ():
        for kind, name in zip(("scale", "zero"), (*step.inputs[1:], None), strict=False):
            given[f"{role}_{kind}"] = np.asarray(known.get(name or "", 0))
    return core, given


def _probes(evidence: Evidence, count: int) -> Index:
    step = evidence.mismatch.wrong // 4096 | 1
    wrong = np.flatnonzero(evidence.wrong.ravel()[::step]) * step
    worst = np.ravel_multi_index(evidence.mismatch.worst, evidence.wrong.shape)
    anywhere = np.linspace(0, evidence.wrong.size - 1, count).astype(np.intp)
    chosen = np.unique(np.r_[worst, wrong[:: max(len(wrong) // count, 1)], anywhere])
    return np.unravel_index(chosen, evidence.wrong.shape)


def _readings(values: Array, operand: Array, zero: Array) -> Iterator[Array]:
    """As stored; moved to the other signedness, as the instruction needs one of each; or less its zero point."""
    yield values
    yield values + (128 if operand.dtype.kind == "i" else -128)
    if zero.any():
        yield values - zero


def _pair_sums(products: Array) -> Iterator[Array]:
    """A convolution's terms may lie channel by channel or tap by tap, and each tap may be padded to whole pairs."""
    count, channels, taps = products.shape
    by_tap = products.swapaxes(1, 2)
    orders = [products.reshape(count, 1, -1)]
    orders += [by_tap.reshape(count, 1, -1)] * (taps > 1) + [by_tap] * (taps > 1 and channels % 2)
    for runs in orders:
        yield np.add.reduceat(runs, np.arange(0, runs.shape[-1], 2), -1).reshape(count, -1)
