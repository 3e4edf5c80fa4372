"""Where the wrong elements lie."""

import math
from collections.abc import Iterator

import numpy as np

from opvet.core.case import Case
from opvet.judge.diagnosis.facts import has_channels
from opvet.judge.diagnosis.finding import Finding
from opvet.judge.diagnosis.windows import axes_of, is_inside
from opvet.judge.evidence import Evidence
from opvet.numerics.formats import Array, is_float, round_to

# A place is named only if errors scattered at random would fall within it less often than this.
_BY_CHANCE = 1e-3
_WIDTHS = (2, 4, 8, 16, 32, 64, 128, 256)

Candidate = tuple[float, Finding]  # with the share of the output that the place takes


def find_place(case: Case, evidence: Evidence, *, follows_data: bool) -> Finding | None:
    wrong, count = evidence.wrong, evidence.mismatch.wrong
    # A graph has the axes of the first step with its output's shape, such as a convolution.
    case = next((step.case for step in case.graph if step.case.outputs[0].shape == wrong.shape), case)
    if count in (0, wrong.size):
        return None
    is_marginal = _is_marginal(evidence)
    if count == 1:
        if wrong.size < 8 or is_marginal or follows_data:
            return None
        if not evidence.mismatch.got and (borders := [*_border(case, wrong)]):
            return borders[0][1]  # it took the padding for a value
        if wrong.flat[-1] and wrong.size % 2:
            return Finding("tail", "Only the last element is wrong: the remainder after tiles of 2.")
        return Finding("single-element", "Only that one element is wrong.")
    if is_marginal and not _others_are_rounded_well(evidence):
        return None  # the wrong elements are only the largest of errors that are everywhere

    def is_dense(share: float) -> bool:
        return count >= share * wrong.size / 2

    candidates = []
    for axis in range(wrong.ndim):
        hit = np.flatnonzero(wrong.any(tuple(other for other in range(wrong.ndim) if other != axis)))
        for share, finding in _along(hit, wrong.shape[axis], _axis_name(case, axis, wrong.ndim)):
            # Errors in one slice may have one cause in the data. Then it takes several slices to make a pattern.
            is_pattern = share ** len(hit) < _BY_CHANCE
            is_filled = count >= 0.75 * share * wrong.size and (finding.tag != "lane" or share <= 1 / 3)
            if is_pattern or (not follows_data and (is_filled or finding.tag != "lane")):
                candidates.append((share, finding))
    if wrong.ndim > 1 and count < wrong.size // 2:
        # Elementwise kernels see the tensor as one long row.
        flat = _along(np.flatnonzero(wrong), wrong.size, "element")
        flat = ((share * 1.01, finding) for share, finding in flat if count > share * wrong.size / 2)
        candidates += [(share, finding) for share, finding in flat if not follows_data or finding.tag == "tail"]
    candidates = [(share, finding) for share, finding in candidates if finding.tag != "lane" or count > 2]
    if borders := [*_border(case, wrong)]:
        # A few errors in one padded row say no more than that it is padded.
        candidates = [*borders, *((share, finding) for share, finding in candidates if is_dense(share * 0.6))]
    share, best = min(candidates, key=lambda candidate: candidate[0], default=(1.0, None))
    # A few errors must also fill much of the place.
    return best if share**count < _BY_CHANCE * (50 if is_dense(share) and share <= 0.5 else 1) else None


def _is_marginal(evidence: Evidence) -> bool:
    is_wrong = evidence.wrong_in_box
    got, expected, allowed = (each[is_wrong] for each in (evidence.got, evidence.expected, evidence.allowed))
    error = np.abs(got.astype(np.float64) - expected.astype(np.float64))
    return bool(error.size and np.median(np.nan_to_num(error / allowed, nan=np.inf)) < 2.5)


def _others_are_rounded_well(evidence: Evidence) -> bool:
    step = max(1, evidence.got.size >> 14)
    got, expected, is_wrong = (each.flat[::step] for each in (evidence.got, evidence.expected, evidence.wrong_in_box))
    return is_float(dtype := evidence.output.dtype) and np.mean((got == round_to(expected, dtype))[~is_wrong]) >= 0.8


def _axis_name(case: Case, axis: int, rank: int) -> str:
    if rank == 1:
        return "element"
    if has_channels(case) and axis < 2:
        return ("image", "channel")[axis]
    return {1: "column", 2: "row"}.get(rank - axis, f"axis-{axis} slice")


def _along(hit: Array, size: int, name: str) -> Iterator[Candidate]:
    first = int(hit[0])
    if len(hit) == size:
        return
    # The tile that leaves the shortest remainder holding every error.
    tails = [(size % width, width) for width in _WIDTHS if width < size and size % width >= size - first]
    if tails and tails[0][0] <= min(2 * len(hit) - 1, size // 2):
        tail = tails[0][0]
        widths = [str(width) for length, width in tails if length == tail]
        tiles = " or ".join(widths) if len(widths) < 3 else f"{widths[0]} to {widths[-1]}"
        last = f"last {name} of {size} is" if tail == 1 else f"last {tail} {name}s of {size} are"
        yield tail / size, Finding("tail", f"Only the {last} wrong: the remainder after tiles of {tiles}.")
    elif len(hit) == 1 and (first < size - 1 or name not in ("row", "column", "element") or size < 8):
        tag = "batch" if name in ("image", "axis-0 slice") else "channel" if name == "channel" else "slice"
        yield 1 / size, Finding(f"one-{tag}", f"Only {name} {first} of {size} is wrong.")
    elif len(hit) == size - first and first == 1 and name in ("image", "axis-0 slice"):
        yield len(hit) / size, Finding("later-batches", f"Every {name} but the first is wrong.")
    elif len(hit) == size - first <= size // 2:
        last = f"{name} of {size} is" if len(hit) == 1 else f"{len(hit)} {name}s of {size} are"
        yield len(hit) / size, Finding("tail", f"Only the last {last} wrong.")
    if len(hit) > 1:
        period = int(np.gcd.reduce(np.diff(hit)))
        lanes = len(range(first % period, size, period))
        if period in _WIDTHS and 2 * len(hit) > lanes:
            sentence = f"Only one {name} in {period} is wrong, from {first} on: lane {first % period} of {period}."
            yield lanes / size, Finding("lane", sentence)


def _border(case: Case, wrong: Array) -> Iterator[Candidate]:
    if case.op == "Resize" and wrong.ndim > 2:
        # Within two inputs of the edge, an output may read beyond it.
        ratios = zip(wrong.shape[2:], case.input(0).shape[2:], strict=True)
        margins = [math.ceil(1.5 * new / old) for new, old in ratios]
        inner = wrong[(slice(None), slice(None), *(slice(margin, -margin) for margin in margins))]
        if inner.size and not inner.any():
            yield (1 - inner.size / wrong.size) / 2, Finding("border", "Only outputs at the edge are wrong.")
    if (axes := axes_of(case)) is None:
        return
    inside = [np.flatnonzero(is_inside(axis)) for axis in axes]
    share = 1 - math.prod(map(len, inside)) / math.prod(wrong.shape[2:])
    if share < 1 and not np.asarray(wrong.any((0, 1)))[np.ix_(*inside)].any():
        # It explains more than a last row that happens to be the only padded one.
        yield share * 0.5, Finding("border", "Only outputs whose window reaches the padding are wrong.")
