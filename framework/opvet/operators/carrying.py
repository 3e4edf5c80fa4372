"""Carries the allowance of one step of a chain through the next, by running that again on moved operands."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from opvet.core.case import Case, Step
from opvet.core.operator import Operator
from opvet.numerics.approx import PEAK_NOISE, Approx, either, unspecified
from opvet.numerics.formats import Array, convert, is_float, round_to, value_range
from opvet.numerics.precision import arithmetic, computing_with
from opvet.numerics.sums import finite_sizes
from opvet.numerics.tiles import joined

# With this many random patterns of error, the spread between them bounds what any other could do.
_PATTERNS = 12
_SPREADS = 10


class Range(NamedTuple):
    """Where an intermediate may lie in a sound kernel."""

    low: Array
    high: Array
    stored: Array  # as it would be if written in its own type
    noise_share: Any  # how much of the range is noise
    free: Array | None
    narrow_type: Any = None  # its own type, if a quick pass has left that rounding out

    def written(self, end: str) -> Array:
        values: Array = getattr(self, end)
        return values if self.narrow_type is None else round_to(values, self.narrow_type)


def whole_result(operator: Operator, case: Case, operands: Sequence[Array | None]) -> Approx:
    return joined([(box, results[0]) for box, results in operator.tiles(case, operands)], case.outputs[0].shape)


def range_of(result: Approx, dtype: Any, *, is_rounded: bool) -> Range:
    value = result.value
    if not is_float(dtype):
        low, high = value_range(dtype)
        room = np.floor(np.fmin(np.fmax(result.worst, 0), 2.0**31)).astype(np.int64)
        readings = [convert(reading, dtype) for reading in (value, *result.others)]
        if room.any():
            readings += [
                convert(np.clip(readings[0].astype(np.int64) + step, low, high), dtype) for step in (-room, room)
            ]
        return Range(np.min(readings, 0), np.max(readings, 0), readings[0], 0.0, None)
    held = result.loosened(np.abs(value) * arithmetic().unit * is_rounded).stored()
    stored = round_to(value, dtype)
    stored = np.where(np.isfinite(stored), stored, value)
    narrow_type = dtype if dtype.itemsize < 4 and not arithmetic().thorough else None
    room = np.where(np.isfinite(value), np.fmax(held.worst, np.abs(stored - value) if narrow_type is None else 0), 0)
    low, high = value - room, value + room
    free = result.free
    for other in result.others:
        is_usable = np.isfinite(other) & np.isfinite(value)
        low, high = np.where(is_usable, np.fmin(low, other), low), np.where(is_usable, np.fmax(high, other), high)
        is_open = ~is_usable & (other != value) & ~(np.isnan(other) & np.isnan(value))
        free = is_open if free is None else free | is_open
    share = 0.0 if held.noise is None else np.nan_to_num(PEAK_NOISE * held.noise / room, posinf=0).clip(0, 1)
    return Range(low, high, stored, share, free, narrow_type)


def carried(operator: Operator, step: Step, operands: Sequence[Array | None], ranges: Mapping[str, Range]) -> Approx:
    """The step's result, with room for what the operands named in `ranges` may have been."""

    def rerun(moved: Mapping[str, Array], *, thorough: bool = False) -> Approx:
        altered = [moved.get(name, x) if name else x for name, x in zip(step.inputs, operands, strict=True)]
        with computing_with(arithmetic() if thorough else arithmetic().untracked):
            return whole_result(operator, step.case, altered)

    own = whole_result(operator, step.case, operands)
    if not ranges:
        return own
    return (_fully_carried if arithmetic().thorough else _partly_carried)(own, rerun, ranges)


def _partly_carried(own: Approx, rerun: Callable[..., Approx], ranges: Mapping[str, Range]) -> Approx:
    """For a quick pass: what moving every operand to an end of its range does, which is never more than all."""
    if own.value.dtype.kind != "f":
        return own

    def change(moved: Mapping[str, Array]) -> Array:
        return np.abs(rerun(moved).value - own.value)

    room = change({name: each.high for name, each in ranges.items()})
    if any(each.narrow_type is not None for each in ranges.values()):
        ends = ({name: each.written(end) for name, each in ranges.items()} for end in ("low", "high", "stored"))
        return own.loosened(reduce(np.maximum, map(change, ends), room))
    if own.noise is not None or not any(np.any(each.noise_share) for each in ranges.values()):
        return own.loosened(room)
    return Approx(own.value, own.bound, room / PEAK_NOISE)


def _fully_carried(own: Approx, rerun: Callable[..., Approx], ranges: Mapping[str, Range]) -> Approx:
    def patterns() -> Iterator[Array]:
        generator = np.random.default_rng(0)
        while True:
            mixed = {n: np.where(generator.integers(0, 2, r.low.shape, bool), r.low, r.high) for n, r in ranges.items()}
            yield rerun(mixed).value

    def change(trial: Array) -> Array:
        return finite_sizes(trial.astype(np.longdouble if trial.dtype.kind != "f" else trial.dtype) - own.value)

    # The step's own roundings fall differently on moved operands, so these bring their own allowances.
    at_ends = [
        rerun({n: getattr(r, end) for n, r in ranges.items()}, thorough=True) for end in ("low", "high", "stored")
    ]
    ends = [each.value for each in at_ends]
    random = patterns()
    trials = [next(random)]
    # Where each result depends on one uncertain value, the two ends say everything.
    is_elementwise = bool(((trials[0] == ends[0]) | (trials[0] == ends[1]) | (trials[0] != trials[0])).all())
    is_elementwise = is_elementwise and (
        own.value.size > 32 or all(r.low.size == own.value.size for r in ranges.values())
    )
    trials += [] if is_elementwise else [next(random) for _ in range(_PATTERNS - 1)]

    result = (
        either(own, *ends, *trials, *(other for each in at_ends for other in each.others))
        if own.value.dtype.kind != "f"
        else either(own, *(np.where(np.isfinite(e), own.value, e) for e in ends))
    )
    if own.value.dtype != bool:
        changes = [change(trial) for trial in trials]
        room = np.max([*(change(each.value) + np.fmax(each.worst - own.worst, 0) for each in at_ends), *changes], 0)
        if own.value.dtype.kind == "f" and not is_elementwise:
            room = room + _SPREADS * np.std(changes, 0)
        share = next(iter(ranges.values())).noise_share
        if (
            is_elementwise
            and len(ranges) == 1
            and np.shape(share) == room.shape
            and own.noise is None
            and own.value.dtype.kind == "f"
        ):
            # Noise stays noise, so that its rms and its mean are still judged.
            result.noise, room = room * share / PEAK_NOISE, room * (1 - share)
        result = result.loosened(room)
    unknown = {n: np.where(r.free, np.nan, r.stored) for n, r in ranges.items() if r.free is not None and r.free.any()}
    if unknown:
        spoilt = rerun(unknown).value
        result = unspecified(result, (spoilt != spoilt) if spoilt.dtype.kind == "f" else spoilt != ends[2])
    return result
