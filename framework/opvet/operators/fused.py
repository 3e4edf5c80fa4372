"""The reference of a chain of steps, with each step's allowance carried through those after it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opvet.core.allowance import exact, rounded
from opvet.core.approx import PEAK_NOISE, Approx, either, unspecified
from opvet.core.case import Case, Step
from opvet.core.dtypes import Array, Shape, convert, is_float, value_range
from opvet.core.operator import Operator
from opvet.core.precision import arithmetic, arithmetic_for, computing_with
from opvet.core.signature import Parameter, Signature
from opvet.core.tiles import Tiles, joined, part_of

# With this many random patterns of error, the spread between them bounds what any other could do.
_PATTERNS = 12
_SPREADS = 10


def fused_operator(case: Case, operators: Mapping[str, Operator]) -> Operator:
    links = [operators[step.case.op] for step in case.steps]
    is_judged = all(link.allowance is not None for link in links)
    allowance = exact if all(link.allowance is exact for link in links) else rounded
    inputs, outputs = (
        [Parameter(tensor.name) for tensor in tensors if tensor] for tensors in (case.inputs, case.outputs)
    )
    signature = Signature(tuple(inputs), tuple(outputs), None)
    return Operator(case.op, partial(_chain, links), allowance if is_judged else None, signature=signature)


class _Range(NamedTuple):
    """Where an intermediate may lie in a sound kernel."""

    low: Array
    high: Array
    stored: Array  # as it would be if written in its own type
    noise_share: Any  # how much of the range is noise
    free: Array | None


def _chain(links: Sequence[Operator], case: Case, *inputs: Array) -> Tiles:
    given = {tensor.name: x for tensor, x in zip(case.inputs, inputs, strict=True) if tensor}
    first, *later = case.steps
    operands, shape = [None if name is None else given[name] for name in first.inputs], first.case.outputs[0].shape
    is_epilogue = all(getattr(link.reference, "is_elementwise", False) for link in links[1:])
    if not is_epilogue or any(step.case.outputs[0].shape != shape for step in later):
        with _as_step(first):
            whole = _whole(links[0], first.case, operands)
        yield (), _followed(links, case, case.steps, given, whole)
        return
    # Each tile of the first step goes through the others while it is in cache, and nothing is held whole.
    tiles = links[0].tiles(first.case, operands)
    while True:
        with _as_step(first):
            tile = next(tiles, None)
        if tile is None:
            return
        box, (result, *_) = tile
        parts = {name: part_of(given[name], box, len(shape)) for step in later for name in step.inputs if name in given}
        steps = [first, *(_narrowed(step, parts, result.value.shape) for step in later)]
        yield box, _followed(links, case, steps, parts, result)


def _as_step(step: Step) -> AbstractContextManager[None]:
    outer = arithmetic()
    own = arithmetic_for(step.case, outer.declared, thorough=outer.thorough, may_flush=outer.may_flush)
    return computing_with(own._replace(work=np.promote_types(own.work, outer.work)))


def _narrowed(step: Step, parts: Mapping[str, Array], shape: Shape) -> Step:
    """An elementwise step on one tile, where an earlier step's result has the tile's shape."""
    inputs = (
        tensor and tensor._replace(shape=parts[name].shape if name and name in parts else shape)
        for tensor, name in zip(step.case.inputs, step.inputs, strict=False)
    )
    outputs = (step.case.outputs[0]._replace(shape=shape),)
    return step._replace(case=step.case._replace(inputs=tuple(inputs), outputs=outputs))


def _followed(
    links: Sequence[Operator], case: Case, steps: Sequence[Step], given: Mapping[str, Array], result: Approx
) -> list[Approx]:
    """The chain's outputs, from the `result` of its first step."""
    values = dict(given)
    ranges: dict[str, _Range] = {}
    results: dict[str, Approx] = {}
    for operator, step in zip(links, steps, strict=True):
        with _as_step(step):
            if step is not steps[0]:
                operands = [None if name is None else values[name] for name in step.inputs]
                result = _whole(operator, step.case, operands)
                if uncertain := {name: ranges[name] for name in step.inputs if name in ranges}:
                    carry = _carried if arithmetic().thorough else _partly_carried
                    result = carry(operator, step, operands, uncertain, result)
            dtype = step.case.outputs[0].dtype
            results[step.output] = result
            values[step.output] = result.value if is_float(dtype) else convert(result.value, dtype)
            if step is not steps[-1]:
                ranges[step.output] = _range(result, dtype, is_rounded=operator.allowance is not exact)
    return [results[tensor.name] for tensor in case.outputs]


def _whole(operator: Operator, case: Case, operands: Sequence[Array | None]) -> Approx:
    return joined([(box, results[0]) for box, results in operator.tiles(case, operands)], case.outputs[0].shape)


def _range(result: Approx, dtype: Any, *, is_rounded: bool) -> _Range:
    value = result.value
    if not is_float(dtype):
        low, high = value_range(dtype)
        room = np.floor(np.fmin(np.fmax(result.worst, 0), 2.0**31)).astype(np.int64)
        readings = [convert(reading, dtype) for reading in (value, *result.others)]
        if room.any():
            readings += [
                convert(np.clip(readings[0].astype(np.int64) + step, low, high), dtype) for step in (-room, room)
            ]
        return _Range(np.min(readings, 0), np.max(readings, 0), readings[0], 0.0, None)
    held = result.loosened(np.abs(value) * arithmetic().unit * is_rounded).stored()
    stored = convert(value, dtype).astype(value.dtype)
    room = np.where(
        np.isfinite(value), np.fmax(held.worst, np.where(np.isfinite(stored), np.abs(stored - value), 0)), 0
    )
    low, high = value - room, value + room
    free = result.free
    for other in result.others:
        is_usable = np.isfinite(other) & np.isfinite(value)
        low, high = np.where(is_usable, np.fmin(low, other), low), np.where(is_usable, np.fmax(high, other), high)
        is_open = ~is_usable & (other != value) & ~(np.isnan(other) & np.isnan(value))
        free = is_open if free is None else free | is_open
    share = 0.0 if held.noise is None else np.nan_to_num(PEAK_NOISE * held.noise / room, posinf=0).clip(0, 1)
    return _Range(low, high, np.where(np.isfinite(stored), stored, value), share, free)


def _partly_carried(
    operator: Operator, step: Step, operands: Sequence[Array | None], ranges: Mapping[str, _Range], own: Approx
) -> Approx:
    """For a quick pass: what moving every operand to the top of its range does, which is never more than all."""
    if own.value.dtype.kind != "f":
        return own
    moved = [ranges[name].high if name and name in ranges else x for name, x in zip(step.inputs, operands, strict=True)]
    room = np.abs(_whole(operator, step.case, moved).value - own.value)
    if own.noise is not None or not any(np.any(each.noise_share) for each in ranges.values()):
        return own.loosened(room)
    return Approx(own.value, own.bound, room / PEAK_NOISE)


def _carried(
    operator: Operator, step: Step, operands: Sequence[Array | None], ranges: Mapping[str, _Range], own: Approx
) -> Approx:
    """Runs the step again with its operands moved about their ranges, and adds what that does to its result."""

    def rerun(moved: Mapping[str, Array], *, thorough: bool = False) -> Approx:
        altered = [moved.get(name, x) if name else x for name, x in zip(step.inputs, operands, strict=True)]
        with computing_with(arithmetic()._replace(thorough=thorough)):
            return _whole(operator, step.case, altered)

    def patterns() -> Iterator[Array]:
        generator = np.random.default_rng(0)
        while True:
            mixed = {n: np.where(generator.random(r.low.shape) < 0.5, r.low, r.high) for n, r in ranges.items()}
            yield rerun(mixed).value

    def change(trial: Array) -> Array:
        size = np.abs(trial.astype(np.longdouble if trial.dtype.kind != "f" else trial.dtype) - own.value)
        return np.where(np.isfinite(size), size, 0)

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
