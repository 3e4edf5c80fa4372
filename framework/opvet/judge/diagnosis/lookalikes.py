"""Mistakes that are smaller than the rounding which is allowed, and that fail because they give the output itself."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from opvet.core.operator import Inputs
from opvet.judge.diagnosis.facts import is_narrow_gelu
from opvet.judge.diagnosis.finding import Finding
from opvet.judge.diagnosis.fit import amount_in
from opvet.judge.diagnosis.replay import Change, Replay
from opvet.judge.diagnosis.runs import likeliest_runs, run_finding
from opvet.judge.diagnosis.sample import Node
from opvet.judge.diagnosis.terms import MOST_TERMS, Terms, carried, length_of, some_of, terms_at
from opvet.judge.expectation import Expectation, passed_through
from opvet.numerics.formats import FLOAT32, FLOAT64, Array, DType, float_format, is_float, round_to, ulp
from opvet.numerics.functions import ABSOLUTE_FLOOR
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.tiles import within
from opvet.operators.functions import gelu

_MOST_VALUES = 2048
# The other formula must give this share of the values on which the two differ, alone and in a graph.
_SAME_ALONE, _SAME_IN_GRAPH = 0.97, 0.85
# And this many bits must agree with it: one for each value, and more where the two differ by several steps.
_LEAST_BITS = 48

# A sum cannot lose a term by rounding if that is this many roundings of the largest partial sum.
_VISIBLE = 4
# The error must hold a run once, give or take this much, and by this many deviations.
_AMOUNT_ROOM, _DEVIATIONS = 0.25, 7
# With less noise than this share of one term, the allowance itself catches a run.
_HIDING_NOISE = 0.02
# A run that is in doubt is tried on this many times the outputs.
_MORE_EFFORT = 8

Keep = Callable[[Array], Array]


def find_lookalike(expectation: Expectation, output: Array) -> Finding | None:
    """For a first output that is within its allowance. Call it under `computing_with`."""
    case = expectation.case
    if not output.size or not is_float(output.dtype):
        return None
    has_gelu = any(is_narrow_gelu(step.case) for step in case.graph)
    is_noisy = any(
        _noise_of(step.case.input(0).size) > _HIDING_NOISE for step in case.graph if any(step.case.inputs[:1])
    )
    if not (has_gelu or is_noisy):
        return None
    if not case.steps:
        finding = _other_gelu(expectation, output) if has_gelu else _hidden_run(Node(0, *expectation[:3], True), output)
    elif (replay := Replay.of(expectation, 0)) is None:
        return None
    else:
        got = within(output, replay.box)
        finding = next(filter(None, _in_graph(replay, got, is_noisy=is_noisy)), None)
    opening = f"{case.outputs[0].name}: the error is within the allowance, yet it is no rounding error."
    return finding and finding._replace(sentence=f"{opening} {finding.sentence}")


def _in_graph(replay: Replay, got: Array, *, is_noisy: bool) -> Iterator[Finding | None]:
    for number, (link, step) in enumerate(zip(replay.links, replay.steps, strict=True)):
        node, finding = Node(number, link, step.case, replay.inputs_of(number), len(replay.steps) == 1), None
        if is_narrow_gelu(step.case):
            finding = _other_gelu_in_graph(replay, node, got)
        elif is_noisy and replay.is_followed_elementwise(number):
            finding = _hidden_run(node, got, replay)
        yield finding and node.blamed(finding)


def _other(form: str) -> str:
    return "none" if form == "tanh" else "tanh"


def _blame(form: str) -> Finding:
    formulas = {"none": "with erf", "tanh": "with tanh"}
    sentence = (
        f"The output is that of Gelu {formulas[_other(form)]}, but approximate={form} asks for it {formulas[form]}."
    )
    return Finding("ignored-attribute", sentence)


def _gelu_by_steps(x: Array, form: str, keep: Keep) -> Array:
    """As eager code computes it, with each step stored."""
    if form == "tanh":
        odd = np.tanh(keep(math.sqrt(2 / math.pi) * keep(x + keep(0.044715 * keep(x * x * x)))))
    else:
        inner = keep(x * math.sqrt(0.5)) * math.sqrt(2)
        odd = 2 * gelu(inner, form) / np.where(inner == 0, 1, inner) - (inner != 0)
    return keep(0.5 * x) * keep(1 + keep(odd))


def _gives(got: Array, wrong: Array, rights: list[Array], floor: Array, dtype: DType, share: float) -> bool:
    """Whether the output is the `wrong` formula's, bit for bit, where none of the `rights` is."""
    stored = round_to(wrong, dtype)
    differs = np.isfinite(stored) & np.all([round_to(right, dtype) != stored for right in rights], 0)
    gaps = np.min([np.abs(right - wrong) for right in rights], 0)
    differs &= gaps > floor
    is_same = (got == stored) | (np.abs(got - wrong) <= ulp(wrong, dtype) / 2 + floor / 8)
    if not differs.any() or min(is_same[differs].mean(), is_same.mean()) < share:
        return False
    first = np.unique(stored[differs & is_same], return_index=True)[1]
    return bool(np.log2(2 + gaps / ulp(wrong, dtype))[differs & is_same][first].sum() >= _LEAST_BITS)


def _floor(x: Array) -> Array:
    """Within this, float32 kernels of either formula differ among themselves."""
    return np.maximum(np.abs(x), 1) * (ABSOLUTE_FLOOR * float_format(FLOAT32).unit)


def _other_gelu(expectation: Expectation, output: Array) -> Finding | None:
    x, form, step = expectation.inputs[0], expectation.case.attrs["approximate"], output.size // (8 * _MOST_VALUES) | 1
    assert x is not None
    # Equal inputs err alike, so each counts once.
    chosen = np.unique(x.flat[::step].view(np.uint16), return_index=True)[1] * step
    x, got = (each.flat[chosen[:: len(chosen) // _MOST_VALUES + 1]].astype(FLOAT64) for each in (x, output))
    x, got = x[np.abs(x) < 5], got[np.abs(x) < 5]
    keep, right = partial(round_to, dtype=output.dtype), gelu(x, form)
    gives = partial(_gives, got, floor=_floor(x), dtype=output.dtype, share=_SAME_ALONE)
    if gives(gelu(x, _other(form)), [right]):
        return _blame(form)
    if (got == keep(right)).sum() >= _SAME_ALONE * len(got):
        return None
    is_other = gives(_gelu_by_steps(x, _other(form), keep), [right, _gelu_by_steps(x, form, keep)])
    return _blame(form) if is_other else None


def _other_gelu_in_graph(replay: Replay, node: Node, output: Array) -> Finding | None:
    """Fused, or with every step's result stored. A kernel that stores other steps matches neither formula."""
    form, got = node.case.attrs["approximate"], output.astype(FLOAT64).ravel()

    def by(form: str, inputs: Inputs) -> list[Array]:
        assert inputs[0] is not None
        return [gelu(widen(inputs[0]), form)]

    def stored(number: int, compute: Change, inputs: Inputs) -> list[Array]:
        results = zip(compute(inputs), replay.steps[number].case.outputs, strict=False)
        return [round_to(y, tensor.dtype) if is_float(tensor.dtype) else y for y, tensor in results]

    def step_by_step(form: str) -> Array:
        changes = {number: partial(replay.results, number) for number in range(len(replay.steps))}
        changes[node.number] = partial(by, form)
        return replay.run({number: partial(stored, number, compute) for number, compute in changes.items()}).ravel()

    fused, floor = replay.output.ravel(), _floor(replay.output.ravel())
    gives = partial(_gives, got, floor=floor, dtype=output.dtype, share=_SAME_IN_GRAPH)
    if np.mean(got == round_to(fused, output.dtype)) > 0.995:
        return None
    if gives(replay.run({node.number: partial(by, _other(form))}).ravel(), [fused]):
        return _blame(form)
    wrong = step_by_step(_other(form))
    is_near = np.mean(got == round_to(wrong, output.dtype)) >= _SAME_IN_GRAPH
    return _blame(form) if is_near and gives(wrong, [fused, step_by_step(form)]) else None


def _units() -> tuple[float, float]:
    """The declared relative error of each addition, and of what is rounded once."""
    declared = arithmetic().declared
    adding, *once = (
        0.0 if dtype is None else float_format(dtype).unit
        for dtype in (declared.accumulate, declared.partial_sums, declared.tensors, declared.transforms)
    )
    adding = max(adding, 2.0 ** -(declared.accumulator_bits or math.inf))
    return adding, max(*once, 2.0 ** -(declared.operand_bits or math.inf))


def _noise_of(length: int) -> float:
    """Of such a sum, as a share of one term."""
    adding, once = _units()
    return adding * length + 4 * once * math.sqrt(length)


def _as_read(x: Array | None) -> Array | None:
    """A declared type may lose a small operand altogether."""
    settings = arithmetic()
    if x is None or not is_float(x.dtype):
        return x
    narrow = settings.passed_through or x.dtype
    x = x if narrow == x.dtype else passed_through(x, narrow)
    is_flushed = narrow == np.float16 and settings.declared.flushes_float16
    return np.where(np.abs(x) < float_format(narrow).smallest_normal, 0, x) if is_flushed else x


def _hidden_run(node: Node, output: Array, replay: Replay | None = None) -> Finding | None:
    length = length_of(node.case, node.inputs)
    if not 1 < length <= MOST_TERMS // 32 or _noise_of(length) <= _HIDING_NOISE or output.size < 16:
        return None
    inputs = [_as_read(x) for x in node.inputs]
    for effort in (1, _MORE_EFFORT):
        chosen = some_of(output.size, length, effort)
        index = np.unravel_index(chosen, output.shape)
        own = terms_at(node.case, inputs, index)
        if own.parts.dtype.kind != "f" or not np.isfinite(own.parts).all():
            return None
        # A kernel may start its sum from the bias.
        start = np.nan_to_num(np.abs(own.finish(np.zeros(len(chosen))) / own.slopes()), posinf=0)
        terms = own if replay is None else carried(own, replay, node.number, index, chosen)
        error = (output.flat[chosen].astype(FLOAT64) - terms.finish(terms.parts.sum(1))) / terms.slopes()
        found = [run for each in terms.in_each_order() for run in _visible_runs(each, error, start, output.dtype)]
        deviations = max((each for each, _ in found), default=0)
        if deviations >= _DEVIATIONS:
            return next(finding for each, finding in found if each >= _DEVIATIONS)
        if deviations < _DEVIATIONS / 2 or len(chosen) == output.size:
            break
    return None


def _visible_runs(terms: Terms, error: Array, start: Array, dtype: DType) -> Iterator[tuple[float, Finding]]:
    """The runs that the error holds once, each with its evidence in deviations.

    A narrow sum does lose small terms, and all that its terms have in common may drift. Neither counts.
    """
    sums = terms.parts.sum(1)
    # Equal sums err alike.
    kept = np.unique(np.abs(sums), return_index=True)[1]
    kept = np.sort(kept[np.isfinite(error[kept]) & (sums[kept] != 0)])
    if len(kept) < 16:
        return
    parts, sums, error, start = (each[kept].astype(FLOAT64) for each in (terms.parts, sums, error, start))
    norms = np.linalg.norm(parts, axis=1) + start
    lanes = [np.abs(parts[:, lane::2].sum(1)) for lane in (0, 1)]
    reach = np.max([np.abs(parts.cumsum(1)).max(1), norms, *lanes], 0) + start
    declared, common = arithmetic().declared, np.median(parts[:: len(parts) // 32 + 1], 0)
    narrow = [dtype, *filter(None, (declared.accumulate, declared.partial_sums))]
    least = _VISIBLE * max(_units()[0], arithmetic().unit) * reach
    least += max(float_format(each).smallest_normal for each in narrow)
    error, drifts = error / norms, [sums / norms, np.abs(sums) / norms, 1 / norms]
    for sign in (-1, 1):
        for run in likeliest_runs(parts / norms[:, None], sign * error):
            own = parts[:, run]
            is_visible = np.minimum(np.abs(own), np.abs(own - common[run])) > least[:, None]
            change, rest = (sign * own.sum(1, where=where) / norms for where in (is_visible, ~is_visible))
            amount, doubt = amount_in(error, change, [*drifts, rest])
            # Operands and partial sums are rounded once, which must be too little to give the change.
            is_large = np.linalg.norm(change) > _VISIBLE * _units()[1] * np.linalg.norm(reach / norms)
            if is_large and abs(amount - 1) <= _AMOUNT_ROOM + 2 * doubt:
                yield amount / doubt, run_finding(terms, run, sign)
