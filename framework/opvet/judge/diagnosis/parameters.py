"""Finds the value that an attribute, a scalar input or a step's gain would need to give the kernel's output."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from opvet.judge.diagnosis import facts
from opvet.judge.diagnosis.finding import Finding, Trial, as_if
from opvet.judge.diagnosis.fit import Errors
from opvet.judge.diagnosis.gain import factor_text
from opvet.judge.diagnosis.sample import Node, Sample, replaced, with_inputs
from opvet.judge.diagnosis.what_if import best_of
from opvet.numerics.formats import Array, is_float
from opvet.numerics.precision import widen
from opvet.operators.attention import sizes_of

_NUDGE, _MOST_STEPS = 1e-4, 8
# A search goes on only if its first step accounts for this share of the squared error.
_PROMISING = 0.2
# A fitted value matches by chance as easily as the best of this many fixed ones.
_AS_CHOICES = 1000
# Kernels guard these against a zero by adding a constant to that input.
_GUARDED = {"Log": 0, "Sqrt": 0, "Reciprocal": 0, "Div": 1}


class _Parameter(NamedTuple):
    value: float
    values_at: Callable[[float], Array | None]
    finding_at: Callable[[float], Finding]
    is_guard: bool = False  # a small constant against division by zero


def find_parameter(sample: Sample) -> Finding | None:
    errors = sample.errors
    if not is_float(errors.dtype) or np.count_nonzero(errors.error) < 8 or not errors.is_telling():
        return None
    if 0 < errors.is_wrong.sum() < min(8, errors.got.size / 1000):
        return None  # a parameter reaches more than a few elements
    trials = (
        (values, finding if finding.tag == "gain" else node.blamed(finding))
        for parameters in (_stated, _unstated)
        for node in sample.nodes
        for parameter in parameters(sample, node)
        for values, finding in _solved(errors, parameter)
    )
    return best_of(errors, trials, _AS_CHOICES)


def _solved(errors: Errors, parameter: _Parameter) -> Iterator[Trial]:
    """By the secant method."""
    before, at, known = parameter.value, parameter.value * (1 + _NUDGE) or 1e-9, np.zeros(errors.error.shape)
    for count in range(_MOST_STEPS):
        if (values := parameter.values_at(at)) is None:
            return
        change = errors.change_to(values)
        slope, left = (change - known) / (at - before), errors.error - change
        if not (strength := slope @ slope):
            return
        step = float(left @ slope / strength)
        gained = step * step * strength / max(left @ left, 1e-300)
        if not count and gained < _PROMISING:
            return
        if count and gained < 1 / len(left):
            break
        before, at, known = at, at + step, change
    # Any guard acts much like a gain, so only one that a person would write is believed.
    is_written = at > 0 and abs(float(f"{at:.0e}") / at - 1) < 0.01 and abs(parameter.value / at - 1) > 0.5
    if is_written or not parameter.is_guard:
        yield values, parameter.finding_at(at)


def _stated(sample: Sample, node: Node) -> Iterator[_Parameter]:
    case = node.case

    def with_attribute(name: str, value: float) -> Array | None:
        return sample.with_step(node, *with_inputs(case, node.inputs, **{name: value}))

    def with_scalar(position: int, x: Array, value: float) -> Array | None:
        return sample.with_step(node, case, replaced(node.inputs, position, np.full(x.shape, value)))

    def blame(name: str, right: float, value: float) -> Finding:
        digits = next((count for count in range(6, 17) if f"{value:.{count}g}" != f"{right:.{count}g}"), 17)
        return as_if("ignored-attribute", f"{name} were {value:.{digits}g}, not {right:.{digits}g}")

    defaults = {"scale": sizes_of(case).depth ** -0.5} if case.op == "Attention" else {}
    for name, value in {**defaults, **case.attrs}.items():
        if isinstance(value, float) and value:
            yield _Parameter(value, partial(with_attribute, name), partial(blame, name, value), name == "epsilon")
    for position, x in enumerate(node.inputs):
        if x is not None and x.size == 1 and is_float(x.dtype) and np.isfinite(value := float(x.item())):
            label = sample.replay.steps[node.number].inputs[position] if sample.replay else case.input(position).name
            yield _Parameter(value, partial(with_scalar, position, x), partial(blame, str(label), value))


def _with_gain(sample: Sample, node: Node, gain: float) -> Array | None:
    assert sample.replay is not None
    return sample.with_result(node, sample.replay.values[sample.replay.steps[node.number].output] * gain)


def _gain_in(sample: Sample, node: Node, gain: float) -> Finding:
    """A gain passes through a product unchanged, so several steps may be to blame."""
    change = _with_gain(sample, node, gain)
    later = ((other, _with_gain(sample, other, gain)) for other in sample.nodes[node.number + 1 :])
    alike = [other for other, values in later if values is not None and np.allclose(values, change, 1e-9, 0)]  # type: ignore[arg-type]
    steps = " or ".join(each.name for each in (node, *alike))
    return Finding("gain", f"The result of {steps} is off by a constant gain of {factor_text(gain)}.")


def _unstated(sample: Sample, node: Node) -> Iterator[_Parameter]:
    case, inputs, replay = node.case, node.inputs, sample.replay
    if replay is not None and is_float(case.outputs[0].dtype):
        yield _Parameter(1, partial(_with_gain, sample, node), partial(_gain_in, sample, node))
    position = _GUARDED.get(case.op, 0)
    if not inputs or (x := inputs[position]) is None or not is_float(x.dtype):
        return
    name = case.input(position).name
    if case.op in _GUARDED:
        yield _Parameter(
            0,
            lambda guard: sample.with_step(node, case, replaced(inputs, position, widen(x) + guard)),
            lambda guard: as_if("extra-terms", f"{guard:.3g} were added to {name}"),
            is_guard=True,
        )
    elif case.op in facts.SOFTMAXES:
        yield _Parameter(
            1,
            lambda gain: sample.with_step(node, case, replaced(inputs, 0, widen(x) * gain)),
            # A factor so near 1 comes of a constant with too few digits.
            lambda gain: as_if(
                "approximation" if abs(gain - 1) < 3e-3 else "ignored-attribute",
                f"{name} were scaled by {factor_text(gain)}",
            ),
        )
