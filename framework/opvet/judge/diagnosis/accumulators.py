"""Recognises sums that were kept in too few bits, by adding the terms up that way again."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from opvet.judge.diagnosis.advice import Adviser
from opvet.judge.diagnosis.finding import Finding
from opvet.judge.diagnosis.precision import narrower_types, with_bits
from opvet.judge.diagnosis.terms import Probe
from opvet.numerics.formats import FLOAT32, FLOAT64, NAMES, Array, DType, float_format, is_float, round_to, ulp

_BLOCKS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_SPLITS = (2, 3, 4, 8, 16)
_MOST_STEPS = 1 << 13
# The log of the odds by which errors must go by the running sums.
_LEAST_ODDS = 4
# Hopper's float8 tensor cores keep this many bits, and truncate after this many terms.
_FAST_BITS, _FAST_BLOCK = 14, 32
_STALLED = 0.25  # the share of a sum that is lost

Keep = Callable[[Array], Array]


def _in_blocks(parts: Array, width: int) -> Array:
    return np.add.reduceat(parts, np.arange(0, parts.shape[-1], width), -1)


def _in_turn(parts: Array, keep: Keep) -> Array:
    """Along the last axis. The last rounding is left out, since any kernel makes one."""
    total = np.zeros(parts.shape[:-1], parts.dtype)
    for step in np.ascontiguousarray(np.moveaxis(parts, -1, 0)):
        # Adding nothing leaves the last rounding still to come.
        total = np.where(step == 0, total, keep(total) + step)
    return total


def _orders(parts: Array, taps: int, keep: Keep, *, is_brief: bool) -> Iterator[tuple[str, Iterator[Array]]]:
    """Ways to add up, each with the kind of declaration that covers it, from the most accurate to the least."""
    length = parts.shape[1]

    def widths(usual: Iterable[int]) -> list[int]:
        return sorted({width for width in usual if width < length <= width * _MOST_STEPS}, reverse=True)

    def in_lanes(lanes: int) -> Array:
        by_lane = np.pad(parts, [(0, 0), (0, -length % lanes)]).reshape(len(parts), -1, lanes).swapaxes(1, 2)
        return np.asarray(keep(_in_turn(by_lane, keep)).sum(1))

    splits = [-(-length // ways) for ways in _SPLITS] + ([] if is_brief else list(_BLOCKS[5:]))
    yield "partial-sums", (keep(_in_blocks(parts, width)).sum(1) for width in widths(splits))
    blocks = widths([*_BLOCKS, *(taps * channels for channels in _BLOCKS[:6])])
    yield "accumulate", (_in_turn(_in_blocks(parts, width), keep) for width in blocks)
    if not is_brief:
        yield "accumulate", (_in_turn(keep(_in_blocks(parts, width)), keep) for width in blocks)
        yield "accumulate", map(in_lanes, widths(_BLOCKS[1:7]))


def _types(probe: Probe) -> list[DType]:
    dtype = probe.node.case.outputs[0].dtype
    if not is_float(dtype) or not is_float(probe.errors.dtype):
        return []
    return [dtype] if dtype.itemsize == 2 else narrower_types(dtype)


def _finding(probe: Probe, adviser: Adviser, dtype: DType, kind: str, sentence: str) -> Finding | None:
    name = NAMES[dtype]
    kinds = ("partial-sums", "accumulate") if kind == "partial-sums" and dtype != FLOAT32 else ("accumulate",)
    return adviser.advised(_blame(probe, dtype, kind, sentence), *(f"{name}-{each}" for each in kinds))


def _blame(probe: Probe, dtype: DType, kind: str, sentence: str) -> Finding:
    cause = f"partial sums rounded to {NAMES[dtype]}" if kind == "partial-sums" else f"{NAMES[dtype]} accumulation"
    return probe.node.blamed(Finding(f"{NAMES[dtype]}-accumulation", sentence.format(cause)))


def _is_sized_for(probe: Probe, dtype: DType) -> bool:
    """Roundings that cancel add up to the root of their number. Those of terms with one sign may add up in full."""
    errors, parts = probe.errors, probe.terms.parts
    size = np.linalg.norm(errors.error) / (np.linalg.norm(errors.scaled(errors.expected)) + 1e-300)
    one_sidedness = np.square(np.abs(parts.sum(1)).sum() / (np.abs(parts).sum() + 1e-300))
    roundings = math.sqrt(parts.shape[1]) + one_sidedness * parts.shape[1]
    return bool(1 / 16 < size / float_format(dtype).unit < 8 * roundings)


def _emulations(probe: Probe, dtype: DType) -> Iterator[tuple[str, Array]]:
    errors = probe.errors

    def keep(values: Array) -> Array:
        return values.astype(dtype).astype(values.dtype)

    for terms in probe.terms.in_each_order():
        parts = terms.parts.astype(FLOAT32 if dtype.itemsize == 2 else FLOAT64)
        for kind, each_sums in _orders(parts, terms.taps, keep, is_brief=not probe.is_direct):
            for sums in each_sums:
                # A wide output shows the last rounding too.
                values = terms.finish((sums if dtype == errors.dtype else keep(sums)).astype(terms.parts.dtype))
                if np.linalg.norm(errors.change_to(values)) > 3 * np.linalg.norm(errors.error):
                    break
                yield kind, values


def find_accumulator(probe: Probe, adviser: Adviser, *, must_be_exact: bool) -> Finding | None:
    errors, sentence = probe.errors, "The error follows the roundings of {}."
    for dtype in _types(probe):
        for kind, values in _emulations(probe, dtype) if errors.may_be_noise and _is_sized_for(probe, dtype) else ():
            if must_be_exact and np.mean(round_to(values, errors.dtype) == errors.got) < 0.98:
                continue
            # A sum that stalls looks like one that lost its last terms, but for its digits.
            is_stalled = np.linalg.norm(errors.got - errors.expected) > _STALLED * np.linalg.norm(errors.expected)
            if is_stalled and probe.is_direct and np.mean(round_to(values, errors.dtype) == errors.got) < 0.5:
                continue
            is_whole = errors.is_reproduced_by(errors.fit(values), len(_BLOCKS))
            if is_whole or errors.holds(values):
                finding = _finding(probe, adviser, dtype, kind, sentence)
                return finding or (_blame(probe, dtype, kind, sentence) if is_whole else None)
    return _fast_float8(probe, adviser)


def _fast_float8(probe: Probe, adviser: Adviser) -> Finding | None:
    """Truncation leans the same way whatever its details, so the likeness need not be exact."""
    tensors = filter(None, probe.node.case.inputs[:2])
    if probe.node.operator.products is None or not any(is_float(x.dtype) and x.dtype.itemsize == 1 for x in tensors):
        return None
    sums = _in_turn(_in_blocks(probe.terms.parts, _FAST_BLOCK), partial(with_bits, bits=_FAST_BITS, rounding="down"))
    if not probe.errors.holds(probe.terms.finish(sums), 0.25):
        return None
    finding = Finding("float8", f"The error follows that of a float8 product's truncating {_FAST_BITS}-bit sums.")
    return adviser.advised(probe.node.blamed(finding), "fp8-fast-accumulate")


def _likelihood(error: Array, size: Array, final: Array) -> tuple[float, float]:
    """The log of that of normal errors in proportion to `size`, beside the `final` rounding; and the proportion."""
    share = math.sqrt(max(np.mean((error * error - final * final) / (size * size)), 1e-300))
    variances = np.square(share * size) + np.square(final)
    return -float(np.sum(np.log(variances) + error * error / variances)) / 2, share


def find_noisy_sums(probe: Probe, adviser: Adviser) -> Finding | None:
    """In an order that was not tried, each sum still errs the more, the larger its partial sums have been.

    Wrong, missing or coarse terms do not: their error goes by the size of the terms alone.
    """
    errors, parts = probe.errors, probe.terms.parts.astype(FLOAT64, copy=False)
    if not probe.is_direct or not errors.is_finite.all():
        return None
    slopes, norms = np.abs(probe.terms.slopes()).astype(FLOAT64), np.linalg.norm(parts, axis=1)
    counts = (slopes > 0) & (norms > 0)
    error = (errors.got - errors.expected)[counts].astype(FLOAT64) / slopes[counts]
    for dtype in _types(probe) if counts.any() else ():
        # Each addition errs by a twelfth of a squared ulp.
        path = np.sqrt(np.square(ulp(parts[counts].cumsum(1), dtype)).sum(1) / 12)
        final = errors.step[counts].astype(FLOAT64) / slopes[counts] / math.sqrt(12)
        by_path, share = _likelihood(error, path, final)
        sizes = [np.hypot(norms[counts] * a, parts[counts].sum(1) * b) for a, b in ((1, 0), (1, 0.5), (1, 1), (0.3, 1))]
        is_likelier = by_path > max(_likelihood(error, size, final)[0] for size in sizes) + _LEAST_ODDS
        if is_likelier and share < 2:
            return _finding(probe, adviser, dtype, "accumulate", "The error grows with each running sum, as in {}.")
    return None
