"""The terms that chosen outputs of a step add up."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opvet.core.case import Case
from opvet.core.operator import Inputs
from opvet.judge.diagnosis import facts
from opvet.judge.diagnosis.fit import Errors
from opvet.judge.diagnosis.operands import Index, by_role, finished, operands_at, windows_at
from opvet.judge.diagnosis.replay import Replay
from opvet.judge.diagnosis.sample import Node, Sample
from opvet.judge.diagnosis.windows import axes_of
from opvet.numerics.formats import FLOAT64, Array, is_float
from opvet.numerics.precision import widen

MOST_TERMS = 1 << 19
# A step whose results are mixed again needs the terms of all of them.
_MOST_TERMS_OF_ALL = 1 << 22
_FEWEST_PROBES, _MOST_PROBES = 32, 512


def _same(values: Array) -> Array:
    return values


# What each reduction adds up, and what it makes of the sum.
_REDUCTIONS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    **dict.fromkeys(("ReduceSum", "ReduceMean", "GlobalAveragePool"), (_same, _same)),
    "ReduceL1": (np.abs, _same),
    "ReduceSumSquare": (np.square, _same),
    "ReduceL2": (np.square, np.sqrt),
    "ReduceLogSum": (_same, np.log),
    "ReduceLogSumExp": (np.exp, np.log),
}


class Terms(NamedTuple):
    parts: Array  # as [output, term]
    finish: Callable[[Array], Any]  # from the sums to the values that are compared
    shares: Array | None = None  # of a mean, each term's share in the divisor
    taps: int = 1  # of a convolution, how many terms each channel has
    what: str = "terms"

    def in_each_order(self) -> Iterator["Terms"]:
        """A convolution goes channel by channel, or tap by tap."""
        yield self
        if 1 < self.taps < self.parts.shape[1]:
            by_tap = self.parts.reshape(len(self.parts), -1, self.taps).swapaxes(1, 2).reshape(self.parts.shape)
            yield self._replace(parts=by_tap, taps=1, what="terms, taken tap by tap")

    def slopes(self) -> Array:
        """How each value moves with its sum, where there is one value to a sum."""
        sums, nudge = self.parts.sum(1), 1e-6 * np.linalg.norm(self.parts, axis=1) + 1e-300
        return np.nan_to_num((self.finish(sums + nudge) - self.finish(sums)) / nudge, posinf=0, neginf=0)


class Probe(NamedTuple):
    node: Node
    terms: Terms
    errors: Errors
    is_direct: bool  # whether each error is that of one sum


def length_of(case: Case, inputs: Inputs) -> int:
    """How many terms each output has; 0 if they are not known."""
    if roles := by_role(case, inputs):
        return math.prod(roles["b"].shape[1:]) if case.op in facts.CONVOLUTIONS else roles["a"].shape[-1]
    if case.op in _REDUCTIONS:
        return case.input(0).size // max(case.outputs[0].size, 1)
    if case.op == "CumSum" and inputs[1] is not None and not (case.attrs["reverse"] or case.attrs["exclusive"]):
        return int(case.input(0).shape[inputs[1].item()])
    return math.prod(axis.kernel for axis in axes_of(case) or ()) if case.op == "AveragePool" else 0


def terms_at(case: Case, inputs: Inputs, index: Index) -> Terms:
    if roles := by_role(case, inputs):
        operands = operands_at(case, roles, index)
        products = operands.products
        epilogue = partial(finished, case, parameters=operands.parameters)
        return Terms(products.reshape(len(products), -1), epilogue, taps=products.shape[2])
    x, given = (*inputs, None)[:2]
    assert x is not None
    if case.op == "AveragePool":
        cells, is_inside = (each[:, 0] for each in windows_at(case, x, index, index[1][:, None]))
        return _mean(np.where(is_inside, cells, 0), is_inside | bool(case.attrs["count_include_pad"]))
    if case.op == "CumSum" and given is not None:
        axis = given.item() % x.ndim
        rows = np.moveaxis(x, axis, -1)[index[:axis] + index[axis + 1 :]]
        return Terms(np.where(np.arange(x.shape[axis]) <= index[axis][:, None], widen(rows), 0), _same)
    axes = range(2, x.ndim) if case.op == "GlobalAveragePool" else case.attrs.get("axes") if given is None else given
    axes = sorted(int(axis) % x.ndim for axis in (axes if axes is not None and len(axes) else range(x.ndim)))
    lines = np.moveaxis(x, axes, range(-len(axes), 0))
    kept = lines.shape[: -len(axes)]
    where = np.unravel_index(np.ravel_multi_index(index, case.outputs[0].shape), kept) if kept else ()
    rows = widen(lines[where]).reshape(-1, length_of(case, inputs))
    if case.op in ("ReduceMean", "GlobalAveragePool"):
        return _mean(rows, np.ones(rows.shape))
    term, finish = _REDUCTIONS[case.op]
    if case.op == "ReduceLogSumExp":
        largest = rows.max(1)
        return Terms(term(rows - largest[:, None]), lambda sums: largest + finish(sums))
    return Terms(term(rows), finish)


def _mean(rows: Array, counted: Array) -> Terms:
    counts = counted.sum(1)
    return Terms(rows, lambda sums: sums / counts, counted / counts[:, None])


def some_of(size: int, length: int, effort: int = 1) -> Array:
    """As many outputs as are worth their terms, from all over."""
    count = effort * min(max(MOST_TERMS // length, _FEWEST_PROBES), _MOST_PROBES)
    return np.arange(size) if size <= count else np.sort(np.random.default_rng(0).choice(size, count, replace=False))


def carried(terms: Terms, replay: Replay, number: int, index: Index, compared: Any) -> Terms:
    """With values that have been through the later steps."""
    result = replay.values[replay.steps[number].output]

    def finish(sums: Array) -> Array:
        changed = result.copy()
        changed[index] = terms.finish(sums)
        return replay.run({number: lambda _: [changed]}).ravel()[compared]

    return terms._replace(finish=finish)


def probes_of(sample: Sample) -> Iterator[Probe]:
    replay = sample.replay
    for node in sample.nodes:
        length, result = length_of(node.case, node.inputs), node.case.outputs[0]
        if not 1 < length <= MOST_TERMS // 2 or (replay is None and sample.position) or not result.ndim:
            continue
        is_direct = replay is None or replay.is_followed_elementwise(node.number)
        if is_direct:
            chosen: Any = some_of(len(sample.errors.got), length)
            index = sample.places(chosen)
        elif result.size * length <= _MOST_TERMS_OF_ALL and is_float(result.dtype):
            chosen, index = slice(None), np.unravel_index(np.arange(result.size), result.shape)
        else:
            continue
        terms = terms_at(node.case, node.inputs, index)
        terms = terms._replace(parts=terms.parts.astype(np.promote_types(terms.parts.dtype, FLOAT64), copy=False))
        terms = terms if replay is None else carried(terms, replay, node.number, index, chosen)
        if np.isfinite(terms.parts).all():
            yield Probe(node, terms, sample.errors.only(chosen), is_direct)
