"""Finds a run of terms that every sum lacks or holds twice, such as a skipped tile."""

from collections.abc import Iterator

import numpy as np

from opvet.judge.diagnosis.finding import Finding, Trial
from opvet.judge.diagnosis.terms import Probe, Terms
from opvet.judge.diagnosis.what_if import best_of
from opvet.numerics.formats import FLOAT64, Array

_WIDTHS = tuple(2**power for power in range(1, 11))
_LANES = (2, 4, 8, 16, 32)
# A step whose results are mixed again is tried tile by tile, in at most this many.
_MOST_TILES = 16


def find_run(probe: Probe) -> Finding | None:
    errors, length = probe.errors, probe.terms.parts.shape[1]
    if not errors.is_telling():
        return None
    for terms in probe.terms.in_each_order():
        if probe.is_direct:
            effects = effects_of(terms) / errors.scale[:, None].astype(FLOAT64) * errors.is_finite[:, None]
            runs = [(run, sign) for sign in (-1, 1) for run in likeliest_runs(effects, sign * errors.error)]
        else:
            runs = [(run, -1) for run in _by_tiles(probe, terms)]
        trials = (trial for run, sign in runs for trial in _with_run(terms, run, sign))
        if finding := best_of(errors, trials, 4 * length):
            return probe.node.blamed(finding)
    return None


def effects_of(terms: Terms) -> Array:
    """What each term adds to its value. A key that is left out of attention also leaves the divisor."""
    parts = terms.parts
    if terms.what == "keys" and terms.shares is not None:
        parts = parts - terms.shares * parts.sum(1, keepdims=True)
    return (parts * terms.slopes()[:, None]).astype(FLOAT64, copy=False)


def _tails(length: int) -> list[range]:
    return [
        range(length - count, length) for count in sorted({1, *(length % width for width in _WIDTHS)} - {0, length})
    ]


def likeliest_runs(effects: Array, error: Array) -> list[range]:
    """The few runs whose effects add up to most of the error."""
    length = effects.shape[1]
    totals = np.concatenate([np.zeros((len(effects), 1)), effects.cumsum(1)], 1)

    def gains(sums: Array) -> Array:
        """By how much each column lessens the squared error."""
        return 2 * (error @ sums) - np.einsum("ij,ij->j", sums, sums)

    # Any run at all, taking its terms to be unrelated.
    so_far = np.r_[0, (alone := gains(effects)).cumsum()]
    stop = int((so_far - np.minimum.accumulate(so_far)).argmax())
    # Few elements place its ends only roughly, so each end is placed again with the other held.
    start = int(gains(totals[:, stop, None] - totals[:, : stop + 1]).argmax())
    stop = start + int(gains(totals[:, start:] - totals[:, start, None]).argmax())
    runs = [range(start, stop), range(term := int(alone.argmax()), term + 1)]
    # Related terms, as of one sign, need their sums: at either end, and tile by tile.
    runs += [range(int(gains(totals).argmax())), range(int(gains(totals[:, -1:] - totals).argmax()), length)]
    for width in (width for width in _WIDTHS if width < length):
        start = int(gains(np.diff(totals[:, ::width])).argmax()) * width
        # A last vector that is moved back to fit reads these again.
        runs += [range(start, start + width), range(length - width, length // width * width)]
    runs += [range(lane, length, lanes) for lanes in _LANES[:3] if length > 2 * lanes for lane in (0, lanes - 1)]
    runs = [run for run in dict.fromkeys([*_tails(length), *runs]) if 0 < len(run) < length]
    scores = gains(np.stack([sum_of(effects, run) for run in runs], 1))
    return [runs[index] for index in np.argsort(-scores, kind="stable")[:3]]


def sum_of(parts: Array, run: range) -> Array:
    return np.asarray(parts[:, run.start : run.stop : run.step].sum(1))


def _by_tiles(probe: Probe, terms: Terms) -> list[range]:
    """The usual tails, and the tile whose loss is most like the error, halved again and again."""
    length, sums = terms.parts.shape[1], terms.parts.sum(1)

    def likeness(run: range) -> float:
        change = probe.errors.change_to(terms.finish(sums - sum_of(terms.parts, run)))
        return float(change @ probe.errors.error / (np.linalg.norm(change) + 1e-300))

    width = next((width for width in _WIDTHS[3:] if width * _MOST_TILES >= length), length)
    runs = [max((range(start, min(start + width, length)) for start in range(0, length, width)), key=likeness)]
    if likeness(runs[0]) < 0.15 * np.linalg.norm(probe.errors.error):
        return _tails(length)[:1]
    start = runs[0].start // (2 * width) * 2 * width
    runs += [range(start, min(start + 2 * width, length))]
    run = runs[0]
    while len(run) > 1:
        runs.append(run := max((run[: len(run) // 2], run[len(run) // 2 :]), key=likeness))
    return [run for run in (*_tails(length), *runs) if len(run) < length]


def _with_run(terms: Terms, run: range, sign: int) -> Iterator[Trial]:
    sums, finding = terms.parts.sum(1) + sign * sum_of(terms.parts, run), run_finding(terms, run, sign)
    yield terms.finish(sums), finding
    if terms.shares is not None:
        yield terms.finish(sums / (1 + sign * sum_of(terms.shares, run))), finding


def run_finding(terms: Terms, run: range, sign: int) -> Finding:
    length, what = terms.parts.shape[1], terms.what
    if terms.taps > 1 and run.step == 1 and not run.start % terms.taps and not run.stop % terms.taps:
        run, length, what = (
            range(run.start // terms.taps, run.stop // terms.taps),
            length // terms.taps,
            "input channels",
        )
    cause = ""
    if run.step > 1:
        which = f"one in {run.step}, from {run.start} on,"
    elif run.stop == length:
        which = f"the last {len(run)}"
        if widths := [width for width in _WIDTHS if width < length and length % width == len(run)]:
            cause = f": the remainder after tiles of {widths[0]}"
    elif not run.start:
        which = f"the first {len(run)}"
    else:
        which = f"number {run.start}" if len(run) == 1 else f"numbers {run.start} to {run.stop - 1}"
    phrase = f"{which} of its {length} {what}"
    if sign > 0:
        return Finding("extra-terms", f"Each sum counts twice {phrase}.")
    return Finding("missing-terms", f"Each sum lacks {phrase}{cause}.")
