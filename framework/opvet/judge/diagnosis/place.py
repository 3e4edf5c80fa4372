"""Where the wrong elements lie."""

import math
from collections.abc import Iterator

import numpy as np

from opvet.core.case import Case
from opvet.core.dtypes import Array
from opvet.judge.diagnosis.finding import Finding
from opvet.judge.evidence import Evidence
from opvet.operators.windows import window_axes

# A place is named only if errors scattered at random would fall within it less often than this.
_BY_CHANCE = 1e-3
_WIDTHS = (2, 4, 8, 16, 32, 64, 128, 256)

Candidate = tuple[float, Finding]  # with the share of the output that the place takes


def find_place(case: Case, evidence: Evidence) -> Finding | None:
    wrong, count = evidence.wrong, evidence.mismatch.wrong
    if count in (0, wrong.size) or _is_tip_of_wider_error(evidence):
        return None
    if count == 1:
        return Finding("single-element", "Only that one element is wrong.") if wrong.size >= 8 else None
    candidates = [*_border(case, wrong)]
    for axis in range(wrong.ndim):
        hit = np.asarray(wrong.any(tuple(other for other in range(wrong.ndim) if other != axis)))
        candidates += _along(np.flatnonzero(hit), len(hit), _axis_name(case, axis, wrong.ndim))
    if wrong.ndim > 1 and count < wrong.size // 2:
        # Elementwise kernels see the tensor as one long row.
        flat = _along(np.flatnonzero(wrong), wrong.size, "element")
        candidates += [(share * 1.01, finding) for share, finding in flat if count > share * wrong.size / 2]
    share, finding = min(candidates, key=lambda candidate: candidate[0], default=(1.0, None))
    # A few errors must also fill much of the place.
    is_dense = count >= share * wrong.size / 2 and share <= 0.5
    return finding if share**count < _BY_CHANCE * (50 if is_dense else 1) else None


def _is_tip_of_wider_error(evidence: Evidence) -> bool:
    """Whether the wrong elements are only the largest of errors that are everywhere."""
    error = np.abs(evidence.got.astype(np.float64) - evidence.expected.astype(np.float64))
    is_wrong = evidence.wrong_in_box
    return bool(is_wrong.any() and np.median(np.nan_to_num(error / evidence.allowed, nan=np.inf)[is_wrong]) < 2.5)


def _axis_name(case: Case, axis: int, rank: int) -> str:
    if rank == 1:
        return "element"
    if "auto_pad" in case.attrs and axis < 2:
        return ("image", "channel")[axis]
    return {1: "column", 2: "row"}.get(rank - axis, f"axis-{axis} slice")


def _along(hit: Array, size: int, name: str) -> Iterator[Candidate]:
    first = int(hit[0])
    if len(hit) == size:
        return
    # The tile that leaves the shortest remainder holding every error.
    tails = [(size % width, width) for width in _WIDTHS if width < size and size % width >= size - first]
    if tails and tails[0][0] <= min(2 * len(hit), size // 2):
        tail = tails[0][0]
        widths = [str(width) for length, width in tails if length == tail]
        tiles = " or ".join(widths) if len(widths) < 3 else f"{widths[0]} to {widths[-1]}"
        last = f"last {name} of {size} is" if tail == 1 else f"last {tail} {name}s of {size} are"
        yield tail / size, Finding("tail", f"Only the {last} wrong: the remainder after tiles of {tiles}.")
    elif len(hit) == 1:
        tag = "batch" if name in ("image", "axis-0 slice") else "channel" if name == "channel" else "slice"
        yield 1 / size, Finding(f"one-{tag}", f"Only {name} {first} of {size} is wrong.")
    elif len(hit) == size - first and first == 1 and name in ("image", "axis-0 slice"):
        yield len(hit) / size, Finding("later-batches", f"Every {name} but the first is wrong.")
    elif len(hit) == size - first <= size // 2:
        yield len(hit) / size, Finding("tail", f"Only the last {len(hit)} {name}s of {size} are wrong.")
    if len(hit) > 1:
        period = int(np.gcd.reduce(np.diff(hit)))
        lanes = len(range(first % period, size, period))
        if period > 1 and 2 * len(hit) > lanes and (len(hit) > 2 or period in _WIDTHS):
            sentence = f"Only one {name} in {period} is wrong, from {first} on: lane {first % period} of {period}."
            yield lanes / size, Finding("lane", sentence)


def _border(case: Case, wrong: Array) -> Iterator[Candidate]:
    if "auto_pad" not in case.attrs or case.op == "ConvTranspose" or wrong.ndim < 3:
        return
    weights = next((tensor for tensor in case.inputs[1:] if tensor and tensor.ndim == wrong.ndim), None)
    kernel = case.attrs.get("kernel_shape") or (weights.shape[2:] if weights else None)
    if kernel is None or case.input(0).ndim != wrong.ndim:
        return
    axes = window_axes(case, case.input(0).shape[2:], kernel)
    inside = [np.flatnonzero(((axis.positions() >= 0) & (axis.positions() < axis.size)).all(-1)) for axis in axes]
    if not np.asarray(wrong.any((0, 1)))[np.ix_(*inside)].any():
        share = 1 - math.prod(map(len, inside)) / math.prod(wrong.shape[2:])
        # It explains more than a last row that happens to be the only padded one.
        finding = Finding("border", "Only outputs whose window reaches the padding are wrong.")
        yield share * 0.5 if share < 1 else 1, finding
