"""The allowance of a formula with several steps, from reruns of it with sound errors."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from opvet.numerics.expected import PEAK_NOISE, Expected, either, unspecified
from opvet.numerics.formats import Array, finite_sizes, ulp
from opvet.numerics.precision import arithmetic, computing_with
from opvet.numerics.rerun import PLAIN, Findings, Kind, Rerun, Rule, evaluating, evaluation

NOISE_RERUNS = 16
REAL_RERUNS = 6
PUSH_RERUNS = 4
# An element may be off by so many deviations beyond the furthest that a real rerun went: the first figure, plus the
# second times as many as the largest of that many normal errors has.
PEAK_DEVIATIONS, PEAK_GROWTH = 3.5, 0.8
# In ulps, the deviation of one rounding. Each element gets as much of that as the tile's elements have on average.
REORDERED_ROUNDING = 0.29
# The value on the other side of a decision has errors of its own, which no rerun on this side shows.
JUMP_MARGIN = 1.1


def sampled(formula: Rule, *, always_errs: bool = False) -> Sequence[Expected]:
    """The formula's results with their allowance. A quick pass leaves the reruns to whoever needs them.

    It traces the formula only to learn whether any step can err, unless that is known.
    """
    if evaluation() is not PLAIN or not arithmetic().tracks:
        return formula()
    reruns = _Reruns(formula, always_errs)
    if not reruns.findings.errors and not reruns.findings.kinds:
        return reruns.exact
    # Where a formula is a step of another, its operands err already, and it cannot tell what is steady.
    changes = {} if always_errs else {"is_steady": None}
    results = [y.but(samples=Samples(reruns, position), **changes) for position, y in enumerate(reruns.exact)]
    return [settled(result) for result in results] if arithmetic().thorough else results


class _Reruns:
    def __init__(self, formula: Rule, always_errs: bool) -> None:
        self._formula, self._settings = formula, arithmetic().untracked
        # Only traced arrays multiply long doubles through BLAS.
        is_plain = always_errs and not arithmetic().thorough and arithmetic().work.itemsize <= 8
        self.findings = Findings(arithmetic().thorough, errors=is_plain)
        self._values: dict[tuple[Kind, int], list[Array]] = {}
        self.exact = self._run("exact", 0, traces=not is_plain)

    def values(self, kind: Kind, index: int) -> list[Array]:
        if (kind, index) not in self._values:
            with computing_with(self._settings):
                self._values[kind, index] = [result.value for result in self._run(kind, index)]
        return self._values[kind, index]

    def _run(self, kind: Kind, index: int, *, traces: bool = True) -> Sequence[Expected]:
        rerun = Rerun(kind, index, self.findings)
        rerun.traces = traces
        with evaluating(rerun):
            return rerun.primitive(self._formula, is_last=True)


class Samples(NamedTuple):
    """One result of a formula, in each of its reruns. They are made when first asked for."""

    reruns: _Reruns
    position: int
    centre: Array | None = None  # values that stand in for the reference's
    scale: float = 1

    def of(self, kind: Kind, count: int) -> Iterator[Array]:
        is_needless = kind in ("push", "open") and kind not in self.reruns.findings.kinds
        for index in range(0 if is_needless else count):
            values = self.reruns.values(kind, index)[self.position]
            exact = self.reruns.exact[self.position].value
            yield values if self.centre is None else self.centre + (values - exact) * self.scale

    def as_types_round(self) -> list[Array]:
        # Every choice of groups, twice. All of them with every step is a real rerun already.
        choices = 2**self.reruns.findings.groups - 1
        return [*self.of("real", REAL_RERUNS), *self.of("constants", 2 * choices - 1)]


def settled(result: Expected, effort: int = 1) -> Expected:
    """With the allowance that the reruns give. More `effort` makes more of them, for an element near its limit."""
    assert result.samples is not None
    samples, value = result.samples, result.value
    noisy = list(samples.of("noise", NOISE_RERUNS * effort))
    real, pushed = samples.as_types_round(), list(samples.of("push", PUSH_RERUNS * effort**2))
    for values in samples.of("open", 1):
        result = unspecified(result, _differs(values, value))
    if value.dtype.kind != "f":
        has_own_rule = samples.reruns.exact[samples.position].accepts is not None
        return result if has_own_rule else _among(result, [*noisy, *real, *pushed])

    def size_of_error(values: Array, *, may_mend: bool = False) -> Array:
        """Noise may spoil a finite result, as in the root of a difference. It never mends one that is not."""
        nonlocal result
        size = np.abs(values - value)
        if not (is_finite := np.isfinite(size)).all():
            size = np.where(is_finite, size, 0)
            result = _or_answer(result, np.where(~is_finite & (may_mend | np.isfinite(value)), values, value))
        return size

    deviation = np.sqrt(sum(np.square(size_of_error(values)) for values in noisy) / len(noisy))
    if deviation.any():
        # A step may be exact by chance where the same step in another order is not. So may all of a few elements.
        step = ulp(finite_sizes(value), arithmetic().storage)
        shown = (deviation / step).clip(0, REORDERED_ROUNDING).sum() + REORDERED_ROUNDING
        deviation = np.maximum(deviation, step * (shown / (value.size + 1)))
    jumps = (size_of_error(values, may_mend=True) * JUMP_MARGIN for values in pushed)
    furthest = reduce(np.maximum, [*map(size_of_error, real), *jumps])
    # Overflowing or flushing on the way gives a second answer, not room for everything between.
    for values in samples.of("range", 1):
        result = _or_answer(result, values)
    noise = (deviation + finite_sizes(value) * arithmetic().unit) * (peak_deviations(value.size) / PEAK_NOISE)
    if result.others:
        # No rerun tells the error of a finite second answer beside a NaN, so it gets the most of any.
        noise = np.where(np.isfinite(value), noise, np.maximum(noise, furthest).max(initial=0))
    return result.but(noise=noise, span=(-furthest, furthest), leak=None)


def peak_deviations(count: int) -> float:
    return PEAK_DEVIATIONS + PEAK_GROWTH * math.sqrt(2 * math.log(max(count, 1)))


def _among(result: Expected, reruns: list[Array]) -> Expected:
    """An index must be one that some rerun gave. A quantised or rounded value may also lie between two."""
    value = result.value
    answers = [value, *(values for values in reruns if (values != value).any())]

    def accepts(got: Array) -> Array:
        is_given = reduce(np.logical_or, (got == values for values in answers))
        if got.dtype == bool or is_given.all():
            return is_given
        # A quantised value has 16 bits at most. An index between two candidates is no candidate.
        low, high = (reduce(pick, answers) for pick in (np.minimum, np.maximum))
        is_between = (low <= got.astype(low.dtype)) & (got.astype(low.dtype) <= high)
        return is_given | is_between & (result.is_rounded or got.dtype.itemsize < 4)

    return result.but(accepts=accepts)


def _differs(values: Array, value: Array) -> Array:
    return (values != value) & ((values == values) | (value == value))


def _or_answer(result: Expected, values: Array) -> Expected:
    is_new = reduce(np.logical_and, (_differs(values, known) for known in (result.value, *result.others)))
    return either(result, values) if is_new.any() else result
