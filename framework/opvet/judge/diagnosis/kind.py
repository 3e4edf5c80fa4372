"""What the wrong values have in common."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opvet.core.case import Case
from opvet.judge.diagnosis import facts
from opvet.judge.diagnosis.finding import Finding
from opvet.judge.evidence import Evidence
from opvet.numerics.formats import NAMES, Array, DType, is_float, round_to, ulp, value_range

# A pattern takes at least this many different values.
_FEWEST = 4
_MOST_FITTED = 1 << 16
# The shares of all values that count as about half, and as few enough to be ties.
_HALF, _TIES = (0.35, 0.7), 0.15
_INTEGER_LIMITS = [
    limit for bits in (8, 16, 32, 64) for limit in (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1, 2**bits - 1)
]


def find_kind(case: Case, evidence: Evidence) -> Finding | None:
    dtype = case.outputs[evidence.position].dtype
    # Where only their rms or their bias is wrong, every element is a witness.
    mask = evidence.wrong_in_box if evidence.mismatch.wrong else np.ones(evidence.got.shape, bool)
    got, expected = evidence.got[mask], evidence.expected[mask]
    if not got.size or got.dtype == bool:
        return None
    rounds = any(step.case.op in facts.ROUNDING for step in case.graph)
    finding = _special(got, expected, dtype) if is_float(dtype) else _out_of_range(got, expected, dtype, rounds)
    finding = (
        finding
        or _clipped(evidence)
        or _rectified(evidence)
        or _unwritten(evidence, got, expected)
        or _repeated(evidence)
        or _moved(evidence)
        or (_one_off(evidence.got, evidence.expected, mask) if rounds else None)
        or (_truncated(evidence, dtype) if is_float(dtype) else None)
    )
    if finding is not None and evidence.box:
        return finding.after("Where most are wrong,")
    return finding


def _special(got: Array, expected: Array, dtype: DType) -> Finding | None:
    if np.mean(~np.isfinite(got) & np.isfinite(expected)) >= 0.5:
        if np.isinf(got).sum() > np.isnan(got).sum():
            return Finding("overflow", "The wrong values are infinite: something overflowed on the way.")
        return Finding("nan", "The wrong values are NaN: an overflow or invalid step on the way, or never written.")
    if (np.isfinite(got) & ~np.isfinite(expected)).all():
        if (np.abs(got) == value_range(dtype)[1]).all():
            return Finding("saturation", f"Where infinity is right, it gives the largest finite {NAMES[dtype]}.")
        return Finding("special-lost", "It gives finite values where NaN or infinity is right.")
    return None


def find_zero_sign(evidence: Evidence) -> Finding | None:
    got, expected = (each[evidence.wrong_in_box] for each in (evidence.got, evidence.expected))
    if not got.size or got.any() or expected.any():
        return None
    return Finding("signedness", "Only the sign of zero is wrong, which this operator must get right.")


def _clipped(evidence: Evidence) -> Finding | None:
    """Every wrong value is the output's highest or lowest, and the right one lies beyond it."""
    wrong, is_finite = evidence.wrong_in_box, np.isfinite(evidence.got)
    got, expected = evidence.got[wrong], evidence.expected[wrong]
    if not got.size or not is_finite[wrong].all():
        return None
    low, high = evidence.got[is_finite].min(), evidence.got[is_finite].max()
    if low == high or not ((got == high) & (expected > high) | (got == low) & (expected < low)).all():
        return None
    limits = np.unique(got)
    is_round = bool((limits % 1 == 0).all()) and got.dtype.kind == "f" and np.mean(evidence.got % 1 == 0) < 0.9
    is_round |= got.dtype.kind != "f" and got.size >= 2 * _FEWEST
    # The right values must come close to the limit, or else it is only a stray value.
    is_reached = all(
        np.abs(evidence.expected[~wrong].astype(np.float64) - limit).min(initial=np.inf) <= 0.25 * abs(float(limit))
        for limit in limits
    )
    if not limits.all() or not is_reached or not (is_round or len(np.unique(expected)) >= _FEWEST):
        return None
    text = f"±{high:g}" if len(limits) == 2 and -low == high else " and ".join(f"{limit:g}" for limit in limits)
    return Finding("saturation", f"The values saturate at {text}.")


def _out_of_range(got: Array, expected: Array, dtype: DType, saturates: bool) -> Finding | None:
    low, high = value_range(dtype)
    is_far = np.abs(got.astype(np.float64) - expected) > 1
    is_at_limit = np.isin(expected, np.array([low, high], expected.dtype)).all()
    if saturates and is_at_limit and is_far.any() and got.size > 1 and got.any():
        return Finding("wrap", f"Values that should saturate at the ends of {NAMES[dtype]} wrap around instead.")
    values = {int(value) for value in np.unique(got)[:3]}
    if values <= set(_INTEGER_LIMITS) and (np.abs(expected.astype(np.float64)) > np.abs(got.astype(np.float64))).all():
        return Finding("saturation", f"The values saturate at {' and '.join(map(str, sorted(values)))}.")
    difference = (got - expected).view(np.uint64)
    # Only a part of a sum may wrap in 16 bits, but no part is as narrow as 8.
    for bits in (32, 16, *[8] * bool(np.abs(got).max() < 256)):
        if got.size * bits >= 16 and not (difference % 2**bits).any():
            return Finding("wrap", f"Every error is a multiple of 2^{bits}: something wrapped in {bits} bits.")
    return None


def _rectified(evidence: Evidence) -> Finding | None:
    got, wrong = evidence.got, evidence.wrong_in_box
    if np.count_nonzero(wrong) < 8 or (got < 0).any() or not (evidence.expected[wrong] < 0).all():
        return None
    if got.dtype.kind == "f" and (got[wrong] == np.finfo(np.float32).smallest_normal).all():
        return Finding("saturation", "Negative values come out as FLT_MIN, as from a maximum that starts at it.")
    if got[wrong].any():
        return None
    if not got.any():
        return Finding("zero", "Every value is zero where a negative one is right: clamped at zero, or never written.")
    return Finding("zero", "Negative values come out as zero, as after a ReLU or from a maximum that starts at zero.")


def _unwritten(evidence: Evidence, got: Array, expected: Array) -> Finding | None:
    if got.size == 1 and (evidence.expected == 0).any():
        return None  # a stray value is zero by chance there
    if not got.any() and (got.dtype.kind == "f" or np.abs(expected.astype(np.float64)).max() > 1):
        return Finding("zero", "The wrong values are all zero: left zero, or never written.")
    # Nearly equal values may well round to one.
    is_varied = (
        len(np.unique(expected[:1000])) >= _FEWEST
        and np.ptp(expected.astype(np.float64)) > 8 * np.median(evidence.allowed[evidence.got == got[0]])
        if (got == got[0]).all()
        else False
    )
    if is_varied:
        return Finding("unwritten", f"The wrong values are all {got[0]:g}: perhaps never written.")
    return None


def _one_off(got: Array, expected: Array, is_wrong: Array) -> Finding | None:
    """Another rounding moves every tie, or half of all values, and the same way on each side of some level."""
    steps = (np.maximum(got, expected) - np.minimum(got, expected))[is_wrong]
    if steps.size < 2 or (steps != 1).any() or (got[is_wrong] % 1).any():
        return None
    is_raised, is_lowered = is_wrong & (got > expected), is_wrong & (got < expected)
    # Saturated values do not round.
    share = steps.size / np.count_nonzero(is_wrong | (expected.min() < expected) & (expected < expected.max()))

    def lie_below(these: Array, those: Array, axes: tuple[int, ...]) -> bool:
        highest = expected.max(axes, where=these, initial=expected.min())
        return bool((highest <= expected.min(axes, where=those, initial=expected.max())).all())

    if is_raised.any() and is_lowered.any():
        # Each channel may have a zero point of its own.
        channels = (None, *(axis for axis in range(got.ndim) if got.size >= _FEWEST * got.shape[axis]))
        others = [tuple(axis for axis in range(got.ndim) if axis != channel) for channel in channels]
        is_sided = any(
            lie_below(is_raised, is_lowered, axes) or lie_below(is_lowered, is_raised, axes) for axes in others
        )
        is_rounding = is_sided and bool(share < _TIES or _HALF[0] < share < _HALF[1])
    else:
        is_rounding = steps.size / got.size < _HALF[1]
    return Finding("rounding", "Every error is 1: the rounding differs.") if is_rounding else None


def _truncated(evidence: Evidence, dtype: DType, exceptions: float = 0.05) -> Finding | None:
    """Right elements bear witness too: about half of all lie a step nearer zero than rounding would put them."""
    step = max(1, evidence.got.size // _MOST_FITTED)
    got, expected, is_wrong = (each.flat[::step] for each in (evidence.got, evidence.expected, evidence.wrong_in_box))
    steps = (np.abs(expected) - np.abs(got)) / ulp(expected, dtype)
    is_cut, is_not_nearest = (steps > -0.02) & (steps < 1.02), np.abs(steps) > 0.5
    if (round_to(expected, dtype) == expected).all():
        return None  # nothing was there to cut
    # A small gain looks much the same, so among few values there may be no exception.
    if is_not_nearest.sum() < _FEWEST or np.count_nonzero(~is_cut) > max(got.size - 50, 0) * exceptions:
        return None
    if is_not_nearest.sum() < 0.1 * np.count_nonzero(steps) or (is_wrong.any() and is_cut[is_wrong].mean() < 0.9):
        return None
    return Finding("truncation", f"The values are cut towards zero, not rounded to the nearest {NAMES[dtype]}.")


def _repeated(evidence: Evidence) -> Finding | None:
    got, wrong = evidence.got, evidence.wrong_in_box
    for axis in range(got.ndim) if not evidence.box else ():
        first, is_wrong = got.take([0], axis), wrong.take([0], axis)
        if got.shape[axis] > 1 and len(np.unique(first)) >= _FEWEST and not is_wrong.any() and (got == first).all():
            return Finding("stuck-index", f"Along axis {axis}, every slice repeats the first.")
    return None


def find_exact_truncation(evidence: Evidence) -> Finding | None:
    """Beyond doubt, so that nothing which is merely like a small gain is blamed."""
    dtype = evidence.output.dtype
    return _truncated(evidence, dtype, 0.005) if is_float(dtype) and evidence.got.size > 200 else None


def _moved(evidence: Evidence) -> Finding | None:
    arrays = got, expected, allowed, wrong = evidence.got, evidence.expected, evidence.allowed, evidence.wrong_in_box
    if wrong.mean() < 0.1:
        return None

    def fits(mine: Any, theirs: Any, room: Any, is_wrong: Any) -> bool:
        step = max(1, mine.size // 4096)
        mine, theirs, room = (array.flat[::step].astype(np.float64) for array in (mine, theirs, room))
        # Neighbours may be equal anyway, as in a max pool, so the move must mend the wrong ones too.
        is_close, is_wrong = np.abs(mine - theirs) <= 2 * room, is_wrong.flat[::step]
        is_mended = is_wrong.any() and min(is_close.mean(), is_close[is_wrong].mean()) >= 0.9
        return len(np.unique(theirs)) >= _FEWEST and is_mended

    if fits(got, expected, 4 * allowed, np.broadcast_to(True, got.shape)):
        return None
    for order, sentence in _axis_orders(got.ndim) if not evidence.box else ():
        if fits(got, expected.transpose(order), allowed.transpose(order), wrong):
            return Finding("transposed", sentence)
    views = [(f"along axis {axis}", [np.moveaxis(array, axis, 0) for array in arrays]) for axis in range(got.ndim)]
    views.insert(0, ("in memory", [array.ravel() for array in arrays]))
    for step in (1, -1, 2, -2, 3, -3, 4, -4):
        here, there = (slice(step, None), slice(-step)) if step > 0 else (slice(step), slice(-step, None))
        for how, (mine, theirs, room, is_wrong) in reversed(views):
            if len(mine) > 2 * abs(step) and fits(mine[here], theirs[there], room[there], is_wrong[here]):
                return Finding("shifted", f"The values are right but shifted by {step:+} {how}.")
    return None


def _axis_orders(rank: int) -> Iterator[tuple[tuple[int, ...], str]]:
    if rank >= 2:
        yield (*range(rank - 2), rank - 1, rank - 2), "The values are right but transposed in the last two axes."
    if rank >= 3:
        yield (0, *range(2, rank), 1), "The values are right but transposed to channels last."
        yield (1, 0, *range(2, rank)), "The values are right but transposed in the first two axes."
