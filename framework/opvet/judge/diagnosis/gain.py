"""A constant gain or offset, where that explains the error and does not merely lean the same way."""

import math

import numpy as np

from opvet.judge.diagnosis.finding import Finding
from opvet.judge.diagnosis.fit import Errors, Fit
from opvet.judge.evidence import Evidence
from opvet.numerics.formats import FLOAT64, Array, float_format, is_float

_MOST_FITTED, _FEWEST = 1 << 16, 4
_SIZE_CLASSES = 16
# A constant accounts for at least this share of the squared error, unless only the final rounding is left.
_LEAST_SHARE = 0.5
# It is not one if it varies by more than this share between rows, columns or sizes of value.
_MOST_VARIATION = 0.07
# A part of the output has a gain of its own only if it is wrong by this many allowances.
_PLAINLY_WRONG = 4


def factor_text(gain: float) -> str:
    return f"1 {'+' if gain > 1 else '-'} {abs(gain - 1):.2g}" if abs(gain - 1) < 0.01 else f"{gain:.4g}"


def find_constant(evidence: Evidence, *, of_wrong_part: bool = False) -> Finding | None:
    is_counted = evidence.wrong_in_box if of_wrong_part else np.ones(evidence.got.shape, bool)
    if is_float(dtype := evidence.output.dtype) and not of_wrong_part:
        # Subnormal values have too few digits to show a gain.
        is_counted = ~(np.abs(evidence.expected) < float_format(dtype).smallest_normal) | evidence.wrong_in_box
    chosen = np.flatnonzero(is_counted)
    chosen = chosen[:: len(chosen) // _MOST_FITTED | 1]
    got, expected, allowed, is_wrong = (
        each.flat[chosen] for each in (evidence.got, evidence.expected, evidence.allowed, evidence.wrong_in_box)
    )
    if len(np.unique(expected)) < _FEWEST or got.dtype == bool:
        return None
    if got.dtype.kind != "f":
        return _of_integers(got, expected, of_wrong_part)
    errors = Errors(evidence.output.dtype, got, expected, allowed, is_wrong)
    if of_wrong_part and np.median(np.abs(errors.error)) < _PLAINLY_WRONG:
        return None
    (gain, as_gain), (offset, as_offset) = errors.fitted(expected), errors.fitted(np.ones_like(expected))
    # On values of one size a gain and an offset look alike.
    if as_offset.is_plainly_worse_than(as_gain):
        fit, change, finding = as_gain, gain * expected, _gain(1 + gain, of_wrong_part)
    elif as_gain.is_plainly_worse_than(as_offset):
        fit, change, finding = as_offset, np.full_like(expected, offset), _offset(offset, of_wrong_part)
    else:
        return None
    places = np.unravel_index(chosen, evidence.got.shape)
    groups = [*places, chosen // evidence.got.shape[-1], expected.argsort().argsort() * _SIZE_CLASSES // len(chosen)]
    return finding if fit.reproduces() and _is_constant(errors, fit, errors.scaled(change), groups) else None


def _gain(gain: float, of_wrong_part: bool) -> Finding | None:
    which = "The wrong values" if of_wrong_part else "The values"
    if abs(gain + 1) < 1e-2:
        return Finding("signedness", f"{which} have the wrong sign.")
    return Finding("gain", f"{which} are off by a constant gain of {factor_text(gain)}.") if abs(gain) > 1e-6 else None


def _offset(offset: float, of_wrong_part: bool) -> Finding:
    which = "The wrong values" if of_wrong_part else "The values"
    return Finding("offset", f"{which} are off by a constant offset of {offset:+.3g}.")


def _is_constant(errors: Errors, fit: Fit, change: Array, groups: list[Array]) -> bool:
    left, strength = errors.error - change, float(change @ change)
    # What is left must be small beside the values given, and must need no slack for being so far out.
    if np.mean(np.abs(left) > 2) > 0.005 or np.linalg.norm(left) > 0.05 * np.linalg.norm(errors.scaled(errors.got)):
        return False
    if np.mean(left * left <= 3.2 * errors.rounding) >= 0.995:
        return True  # nothing is left but the final rounding
    if strength < _LEAST_SHARE * (errors.error @ errors.error):
        return False
    for labels in groups:
        weights = np.bincount(labels, change * change)
        between = np.sum(np.bincount(labels, left * change)[weights > 0] ** 2 / weights[weights > 0])
        count = np.count_nonzero(weights)
        if count < fit.size:
            by_chance = (count + 4 * math.sqrt(2 * count)) * max(fit.left - between, 0) / (fit.size - count)
            if between - by_chance > _MOST_VARIATION**2 * strength:
                return False
    return True


def _of_integers(got: Array, expected: Array, of_wrong_part: bool) -> Finding | None:
    error, right = (got - expected).astype(np.int64).astype(FLOAT64), expected.astype(FLOAT64)
    if (error == error[0]).all():
        return _offset(error[0], of_wrong_part)
    gain = float(error @ right / (right @ right))
    is_gain = np.mean(np.abs(error - gain * right) <= 0.5 + abs(1 + gain) / 2) >= 0.995 and np.abs(error).max() > 4
    return _gain(1 + gain, of_wrong_part) if is_gain else None
