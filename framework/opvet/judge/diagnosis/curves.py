"""Functions that are computed by another formula, or too coarsely."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from opvet.judge.diagnosis import facts
from opvet.judge.diagnosis.finding import Finding, Trial, as_if
from opvet.judge.diagnosis.fit import Errors
from opvet.judge.diagnosis.sample import WORTH_WHOLE, Node, Sample
from opvet.numerics.formats import FLOAT64, Array, is_float
from opvet.numerics.precision import widen
from opvet.operators.functions import gelu, sigmoid
from opvet.operators.softmax import row_axes

# An approximation errs by at most this share of the values, in their rms.
_COARSEST = 0.15
_FEWEST_POINTS = 48
_HARMONICS = 3
# With a running maximum, only a part of the error keeps its phase.
_LEAST_PERIODIC = 0.25

_QUICK = 1.702
_RECTIFIERS: dict[str, Callable[[Array], Array]] = {
    "Relu": lambda x: np.maximum(x, 0),
    "Gelu": lambda x: gelu(x, "none"),
    "Swish": lambda x: x * sigmoid(x),
    "x·sigmoid(1.702 x)": lambda x: x * sigmoid(_QUICK * x),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
}
_GATES: dict[str, Callable[[Array], Array]] = {
    "sigmoid(1.702 x)": lambda x: sigmoid(_QUICK * x),
    "Gelu's gate": lambda x: gelu(x, "none") / np.where(x == 0, 1, x) + (x == 0) / 2,
    "HardSigmoid": lambda x: np.clip(0.2 * x + 0.5, 0, 1),
    "HardSwish's gate": lambda x: np.clip(x / 6 + 0.5, 0, 1),
}
_LOOKALIKES = dict.fromkeys(("Relu", "Gelu", "Swish", "HardSwish", "Mish", "Softplus"), _RECTIFIERS) | {
    "Sigmoid": _GATES
}


def other_functions(sample: Sample, node: Node) -> Iterator[Trial]:
    op, x = node.case.op, node.inputs[0] if node.inputs else None
    if op not in _LOOKALIKES or x is None or not is_float(x.dtype):
        return

    def by(function: Callable[[Array], Array]) -> Array | None:
        return sample.with_result(node, function(widen(x))) if sample.replay else function(widen(sample.part_of(x)))

    for name, function in _LOOKALIKES[op].items():
        yield by(function), node.blamed(as_if("approximation", f"{op} were computed as {name}"))
    if op == "HardSwish":
        finding = as_if("ignored-attribute", "its gate had HardSigmoid's default slope of 0.2, not 1/6")
        yield by(lambda x: x * _GATES["HardSigmoid"](x)), node.blamed(finding)


def find_approximation(sample: Sample) -> Finding | None:
    """Rounding errors differ between neighbouring inputs, and those of a table or a short formula do not."""
    node, errors = sample.last, sample.errors
    if (
        (x := (*node.inputs, None)[0]) is None
        or not is_float(errors.dtype)
        or not errors.is_finite[errors.is_wrong].all()
    ):
        return None
    if node.case.op in facts.SOFTMAXES:
        return _of_softmax(sample, node, x)
    if node.case.op not in facts.CURVES:
        return None
    order = np.unique(widen(sample.part_of(x)), return_index=True)[1]
    order = order[errors.is_finite[order]]
    points = errors.only(order)
    right = points.expected.astype(FLOAT64)
    if len(order) < _FEWEST_POINTS or np.count_nonzero(np.abs(points.error) > 0.5) < 8:
        return None
    relative = (points.got - right) / np.fmax(np.abs(right), np.median(np.abs(right)))
    if not np.sqrt(np.mean(np.square(relative))) <= _COARSEST:
        return None
    if _is_smooth(points):
        sentence = "The error is a smooth function of the input, as that of a table or a short formula is."
    elif _is_stepped(points):
        sentence = "The output rises in steps with the input, as a table's does."
    else:
        return None
    return node.blamed(Finding("approximation", sentence))


def _is_stepped(points: Errors) -> bool:
    """Neighbours are equal where they should differ, yet the values have all their digits."""
    should_differ = np.abs(np.diff(points.expected)) > 2 * points.step[1:]
    is_flat = (np.diff(points.got) == 0) & (points.got[1:] != 0)
    has_digits = np.mean(np.unique(points.got / points.step) % 2) > 0.25
    return bool(has_digits and is_flat[should_differ].sum() >= max(_FEWEST_POINTS, should_differ.sum() / 3))


def _is_smooth(points: Errors) -> bool:
    # Clipped, so that neither a few large errors nor a few small allowances decide.
    scaled = points.error.clip(*np.quantile(points.error, [0.002, 0.998]))
    if points.as_gain.is_complete and points.as_gain.left < 1.5 * points.rounding.sum():
        return False
    # Some way apart, since the rounding of a narrow input or result is shared by close neighbours.
    lag = 1 + len(scaled) // 1000
    return bool(scaled[lag:] @ scaled[:-lag] > 0.6 * (scaled @ scaled) and scaled.var() > 0.05 * scaled.mean() ** 2)


def _of_softmax(sample: Sample, node: Node, x: Array) -> Finding | None:
    if x.size > WORTH_WHOLE:
        return None
    axes = row_axes(node.case)
    gaps = widen(x) - widen(x).max(axes, keepdims=True)
    shares = np.exp(gaps) / np.exp(gaps).sum(axes, keepdims=True)

    def effect(wave: Array) -> Array:
        of_sum = (shares * wave).sum(axes, keepdims=True)
        return sample.part_of(shares * (wave - of_sum) if node.case.op == "Softmax" else of_sum)

    sums = gaps.sum(axes, keepdims=True)
    rows = sample.part_of(np.arange(sums.size).reshape(sums.shape))
    if node.case.op == "LogSoftmax":
        # All of a row errs alike, so only the rows count as evidence.
        finding = find_coarse_exponential(sample.errors, gaps, effect, count=len(np.unique(rows)))
    else:
        finding = find_coarse_exponential(sample.errors, gaps, effect, rows=rows)

    return finding and node.blamed(finding)


def find_coarse_exponential(
    errors: Errors, gaps: Array, effect: Callable[[Array], Array], *, count: int = 0, rows: Array | None = None
) -> Finding | None:
    """Once its argument is reduced, an exponential errs with a period of ln 2. `effect` carries a relative error on."""
    phase = np.where(np.isfinite(gaps), gaps, 0) * (2 * math.pi / math.log(2))
    waves = [wave(phase * harmonic) for harmonic in range(1, _HARMONICS + 1) for wave in (np.sin, np.cos)]
    plain = [errors.scaled(errors.expected), errors.scaled(np.ones(errors.got.shape))]
    patterns = np.stack([*plain, *(errors.scaled(effect(wave)) for wave in waves)], -1)
    error = errors.error
    if rows is not None:
        # A gain of each row is a fault of its sum.
        def without_gains(values: Array) -> Array:
            gains = np.bincount(rows, values * plain[0]) / (np.bincount(rows, plain[0] ** 2) + 1e-300)
            return np.asarray(values - gains[rows] * plain[0])

        error, patterns[:, 1:] = without_gains(error), np.apply_along_axis(without_gains, 0, patterns[:, 1:])
    patterns /= np.linalg.norm(patterns, axis=0) + 1e-300

    def left_by(columns: Array) -> float:
        return float(np.square(error - columns @ np.linalg.lstsq(columns, error)[0]).sum())

    without, left = left_by(patterns[:, : len(plain)]), left_by(patterns)
    freedom = (count or len(patterns)) - patterns.shape[1]
    if left >= (1 - _LEAST_PERIODIC) * without or freedom * math.log(without / max(left, 1e-300)) < 30:
        return None
    return Finding("approximation", "The exponential is too coarse: its error repeats with each power of 2.")
