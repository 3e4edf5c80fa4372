"""In a softmax or a normalisation, a wrong sum, mean or variance scales and shifts its whole row alike."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opvet.core.case import Case
from opvet.judge.diagnosis.facts import BY_CHANNEL, NORMALISATIONS, SOFTMAXES
from opvet.judge.diagnosis.finding import Finding, as_if
from opvet.judge.diagnosis.sample import Sample
from opvet.judge.evidence import Evidence
from opvet.judge.expectation import Expectation
from opvet.numerics.formats import NAMES, Array, float_format
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.tiles import within
from opvet.operators.attention import sizes_of
from opvet.operators.softmax import row_axes

_MOST_ROWS, _MOST_ELEMENTS = 32, 1 << 17
_USUAL_EPSILONS = (0, 1e-6, 1e-5, 1e-3)
_CANCELLATION = Finding(
    "row-statistic", "The variance is off by a few roundings of the squared mean, as when it is taken as E[x²] − E[x]²."
)


class Rows(NamedTuple):
    """Some rows with errors in them. The right values are `normalised * scale`, plus any bias."""

    case: Case
    x: Array
    scale: Array
    error: Array
    allowed: Array
    is_wrong: Array
    expected: Array

    @property
    def centred(self) -> Array:
        return self.x if self.case.op == "RMSNormalization" else self.x - _mean(self.x)

    @property
    def variance(self) -> Array:
        return _mean(self.centred**2)

    @property
    def normalised(self) -> Array:
        if self.case.op not in NORMALISATIONS:
            return self.expected
        return self.centred / np.sqrt(self.variance + self.case.attrs["epsilon"])


def _mean(rows: Array) -> Array:
    return np.asarray(rows.mean(-1, keepdims=True))


def wrong_rows(expectation: Expectation, evidence: Evidence, sample: Sample | None) -> Rows | None:
    """Of the step that gives the output."""
    case, inputs, box = expectation.case, expectation.inputs, evidence.box
    compared = [evidence.got, evidence.expected, evidence.allowed, evidence.wrong_in_box]
    if sample is not None and sample.replay is not None:
        if sample.replay.steps[sample.last.number].output != case.outputs[evidence.position].name:
            return None
        case, inputs, box = sample.last.case, sample.last.inputs, ()
        compared = [within(each, sample.replay.box) for each in compared]
    elif evidence.position:
        return None
    shape, (x, scale) = compared[0].shape, (*inputs, None, None)[:2]
    axes: tuple[int, ...]
    if case.op == "Attention":
        x, scale, axes, length = (
            np.zeros(case.outputs[0].shape, bool),
            None,
            (len(shape) - 1,),
            sizes_of(case).value_depth,
        )
    elif case.op not in (*SOFTMAXES, *NORMALISATIONS) or x is None or within(x, box).shape != shape:
        return None
    elif case.op in BY_CHANNEL and scale is not None:
        axes, length = tuple(range(1, x.ndim)), x[0].size // case.attrs.get("num_groups", x.shape[1])
        scale = np.repeat(scale, x.shape[1] // len(scale)).reshape(-1, *[1] * (x.ndim - 2))
    else:
        axes = row_axes(case) if case.op in SOFTMAXES else tuple(range(case.attrs["axis"] % x.ndim, x.ndim))
        length = math.prod(x.shape[axis] for axis in axes)

    def as_rows(array: Array) -> Array:
        return np.moveaxis(np.broadcast_to(array, shape), axes, range(-len(axes), 0)).reshape(-1, length)

    # Where only the rms or the bias is wrong, every row is a witness.
    is_wrong = as_rows(compared[3])
    chosen = np.flatnonzero(is_wrong.any(-1) | (not evidence.mismatch.wrong))
    chosen = chosen[: min(_MOST_ROWS, max(_MOST_ELEMENTS // length, 1))]
    if not chosen.size:
        return None
    given = (within(np.broadcast_to(each, x.shape), box) for each in (x, np.ones(()) if scale is None else scale))
    x, scale, got, expected, allowed = (widen(as_rows(array)[chosen]) for array in (*given, *compared[:3]))
    # An exact tolerance allows nothing, yet the fits need some unit.
    allowed = np.fmax(allowed, np.abs(expected) * float_format(evidence.output.dtype).unit / 2 + 1e-300)
    return Rows(case, x, scale, got - expected, allowed, is_wrong[chosen], expected)


def find_wrong_formula(rows: Rows) -> Finding | None:
    """The mistake that leaves least of the error, if it leaves no more than a sound kernel would."""
    if rows.case.op not in NORMALISATIONS or np.count_nonzero(rows.is_wrong) == 1:
        return None
    right, unit = rows.normalised, float_format(rows.case.outputs[0].dtype).unit
    # The kernel may round before it adds the bias.
    room = np.fmax(rows.allowed, unit * np.abs(right * rows.scale))
    error, fits = rows.error / room, {}
    for normalised, finding in _formulas(rows):
        change = (normalised - right) * rows.scale / room
        left, strength = error - change, np.sum(change * change)
        # The error must hold the change once, and beyond doubt.
        amount, doubt = np.sum(error * change) / strength, np.sqrt(np.mean(left * left) / strength)
        is_within = np.abs(left) <= 1.5 + 4 * unit * np.abs(change)
        if is_within.all() and abs(amount - 1) < 0.2 and doubt < 0.1:
            fits[finding] = np.sum(left * left)
    ranked = sorted(fits, key=fits.__getitem__)
    # Two mistakes can scale the rows alike, as n − 1 and a larger epsilon do when every variance is near 1.
    is_clear = len(ranked) == 1 or (len(ranked) > 1 and fits[ranked[1]] > fits[ranked[0]] * (1 + 9 / error.size))
    return ranked[0] if is_clear else None


def _formulas(rows: Rows) -> Iterator[tuple[Array, Finding]]:
    x, centred, variance, epsilon = rows.x, rows.centred, rows.variance, rows.case.attrs["epsilon"]
    length, dtype = x.shape[-1], rows.case.input(0).dtype

    if length > 1:
        yield (
            centred / np.sqrt(variance * length / (length - 1) + epsilon),
            as_if("row-statistic", "the variance were divided by n − 1, not n"),
        )
    yield (
        centred / (np.sqrt(variance) + epsilon),
        as_if("row-statistic", "epsilon were added after the square root, not under it"),
    )
    for other in _USUAL_EPSILONS:
        yield centred / np.sqrt(variance + other), as_if("ignored-attribute", f"epsilon were {other:g}")
    is_rms = rows.case.op == "RMSNormalization"
    other_way = x - _mean(x) if is_rms else x
    yield (
        other_way / np.sqrt(_mean(other_way**2) + epsilon),
        as_if("row-statistic", f"the mean were {'' if is_rms else 'not '}subtracted"),
    )
    if (largest := float_format(dtype).largest) < 1e6:
        overflows = as_if("overflow", f"the squares overflowed {NAMES[dtype]}")
        for squares in ((centred**2).max(-1, keepdims=True), variance * length):
            yield np.where(squares > largest, 0, rows.normalised), overflows


def find_row_statistic(rows: Rows) -> Finding | None:
    gain = [rows.normalised * rows.scale]
    fits = {"Softmax": [gain], "Attention": [gain], "LogSoftmax": [[rows.scale]]}.get(
        rows.case.op, [gain, [*gain, rows.scale]]
    )
    # A variance that cancellation has made negative gives a row of NaN.
    is_lost = np.isnan(rows.error).all(-1) & _may_cancel(rows, rows.variance)[:, 0]
    if is_lost.all():
        return _CANCELLATION
    for patterns in fits:
        amounts = _fitted(*(array[~is_lost] for array in (np.stack(patterns, -1), rows.error, rows.allowed)))
        if amounts is None:
            continue
        if rows.case.op in NORMALISATIONS and (amounts[:, 0] > -1).all():
            kept = Rows(rows.case, *(array[~is_lost] for array in rows[1:]))
            shift = (kept.variance + rows.case.attrs["epsilon"]) * ((1 + amounts[:, :1]) ** -2 - 1)
            if _may_cancel(kept, shift).all() and np.abs(amounts[:, 1:]).sum() < np.abs(amounts[:, 0]).sum():
                return _CANCELLATION
        how = "shifted" if rows.case.op == "LogSoftmax" else "scaled" if len(patterns) == 1 else "scaled and shifted"
        what = {"RMSNormalization": "mean square"}.get(rows.case.op, "mean or variance")
        what = "sum" if rows.case.op not in NORMALISATIONS else what
        where = "group" if rows.case.op in BY_CHANNEL else "row"
        return Finding("row-statistic", f"Each wrong {where} is {how} as a whole: its {what} is off.")
    return None


def _may_cancel(rows: Rows, shift: Array) -> Array:
    """Whether the rounding of E[x²] − E[x]² could move each row's variance so far."""
    square = _mean(rows.x) ** 2
    reach = (8 + math.sqrt(rows.x.shape[-1])) * arithmetic().unit * square
    return np.asarray((np.abs(shift) <= reach) & (square > rows.variance) & (rows.case.op in NORMALISATIONS))


def _fitted(patterns: Array, error: Array, allowed: Array) -> Array | None:
    """How much of each pattern each row's error holds, if nothing else is left of it."""
    count, length, unknowns = patterns.shape
    patterns, error = (patterns / allowed[..., None]).astype(np.float64), (error / allowed).astype(np.float64)
    if count * (length - unknowns) < 4 or not np.isfinite(error).all() or not np.isfinite(patterns).all():
        return None
    amounts = np.linalg.pinv(patterns) @ error[..., None]
    explained = (patterns @ amounts)[..., 0]
    left = error - explained
    # Any pattern takes up some of a random error. These must take up far more than their share.
    is_beyond_chance = np.sum(explained**2) / unknowns > 10 * np.sum(left**2) / (length - unknowns)
    # A gain magnifies the row's ordinary errors too.
    is_within = np.abs(left) <= 2 * np.fmax(np.abs(1 + amounts[:, 0]), 1) + 0.01 * np.abs(explained)
    is_wrong = np.abs(error) > 1
    is_mended = is_within.mean() >= 0.99 and (is_within & is_wrong).sum() >= 0.9 * is_wrong.sum()
    return amounts[..., 0] if is_beyond_chance and is_mended else None


def find_unshifted_exponentials(rows: Rows) -> Finding | None:
    """Just the rows are wrong whose exponentials leave the range of a type."""
    if rows.case.op not in SOFTMAXES or not rows.is_wrong.any():
        return None
    got, sums = rows.error + rows.expected, np.exp(rows.x).sum(-1)
    is_lost = (~np.isfinite(got) | (got == 0)).all()
    for dtype in (arithmetic().registers, rows.case.input(0).dtype):
        form = float_format(dtype)
        if is_lost and ((sums > form.largest) | (sums < form.smallest_normal)).all():
            return as_if("overflow", f"the exponentials left {NAMES[dtype]}'s range: the maximum is not subtracted")
    return None
