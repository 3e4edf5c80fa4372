"""One evaluation of a formula, in which each primitive makes an error that a sound kernel might."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np

from opvet.numerics.expected import Expected
from opvet.numerics.formats import FLOAT64, INT64, Array, DType, as_array, finite_sizes, float_format, round_to, ulp
from opvet.numerics.precision import arithmetic, computing_with

T = TypeVar("T")
Rule = Callable[[], Sequence[Expected]]
# exact: the reference. noise: independent random errors. real: steps and constants are rounded as their types do it,
# and hard bounds are spent in one direction. constants: some constants are rounded, with no step or with all. push:
# every decision in doubt goes the other way. range: values overflow and are flushed. open: what the specification
# leaves open is NaN.
Kind = Literal["exact", "noise", "real", "constants", "push", "range", "open"]

# The deviation of a primitive's error, as a share of its noise and of its bound.
NOISE_DEVIATION = 0.5
BOUND_DEVIATION = 0.25
# The share of its bound by which each sum drifts where their directions differ.
SCATTERED_DRIFT = 0.5
# In the registers' own type, kernels reorder and refactor freely, and so round more often than the formula.
REGISTER_ROUNDINGS = 2
# A value that lies nearer than an ulp over this to a representable one gets that much less noise.
NEARLY_EXACT = 8
# A decision is in doubt within this multiple of the furthest that its operand strayed in any rerun.
DOUBT = 3
# Constants are dealt into this many groups, and each choice of groups is rounded in some rerun.
CONSTANT_GROUPS = 3

# The allowances of so many elements are kept between reruns. Those of later steps are worked out again in each.
_KEPT_ELEMENTS = 1 << 25
_KEPT_STEPS, _USUAL_STEP = 64, 1 << 15  # fewer if every step is small, as in a formula that goes through its own tiles
_UNIFORM_WIDTH = 12**0.5  # of a uniform error with deviation 1
_PITCHES = 1.1, 1.9  # not whole, or values that are whole steps apart would all round alike


@dataclass
class Findings:
    """What the reruns of one formula share."""

    is_thorough: bool
    primitives: dict[Any, Sequence[Expected]] = field(default_factory=dict)  # with their allowances, by step
    elements: int = 0  # in the results of all the primitives that were offered for keeping
    largest: int = _USUAL_STEP  # of those results
    doubts: dict[Any, tuple[Array, Array]] = field(default_factory=dict)  # each decision's operand, and its doubt
    errors: int = 0  # how many steps of the exact run could err
    kinds: set[Kind] = field(default_factory=set)  # the optional kinds of rerun that could change the result
    groups: int = 0  # of the constants that 16 bits round


class Evaluation:
    """Evaluates a formula with no errors. Each method is a place where a `Rerun` makes one."""

    kind: Kind = "exact"
    traces = True  # False leaves its arrays plain

    def form(self, forms: Sequence[T]) -> T:
        """One of several ways to the same value. The reference takes the first."""
        return forms[0]

    def stored(self, x: Array, dtype: DType, *, distance: Any = None, nearly: float | None = None) -> Array:
        """`x`, written in `dtype` and read again. `distance` replaces its own from a value that `dtype` holds."""
        return x

    def constant(self, value: Any, dtype: DType) -> Any:
        return value

    def in_range(self, x: Array, dtype: DType) -> Array:
        return x

    def primitive(
        self, rule: Rule, *, is_constant: bool = False, is_last: bool = False, is_jump: bool = False
    ) -> Sequence[Expected]:
        """The results of a step that states its own allowance."""
        return rule()

    def decided(self, x: Array, *, has_ties: bool = False) -> tuple[Array, Any]:
        """The operand of a jump, such as a comparison or a rounding, and its doubt once the reruns have measured it."""
        return x, 0.0

    def reading(self, result: Expected) -> Array:
        """What the next step gets of a result that has several right answers."""
        return result.value


class Rerun(Evaluation):
    def __init__(self, kind: Kind, index: int, findings: Findings) -> None:
        self.kind, self.index, self.findings = kind, index, findings
        self._random = random.Random(f"{kind} {index}") if kind != "exact" else _UNUSED
        self._step = self._decisions = self._constants = 0
        self._forms: tuple[int, ...] = ()

    def form(self, forms: Sequence[T]) -> T:
        choice = self.index // 2 % len(forms)
        self._forms += (choice,)
        self.findings.errors += self.kind == "exact"
        return forms[choice]

    def stored(self, x: Array, dtype: DType, *, distance: Any = None, nearly: float | None = None) -> Array:
        if self.kind == "exact":
            self.findings.errors += 1
        elif (self.kind == "real" and self._takes_step()) or (self.kind == "constants" and self.index % 2):
            rounded = round_to(x, dtype)
            return np.where(np.isfinite(rounded), rounded, x)
        elif self.kind == "range":
            return self.in_range(x, arithmetic().registers)
        elif self.kind == "noise":
            step = ulp(x, dtype).clip(0, float_format(dtype).largest)
            distance = x - np.rint(x / step) * step if distance is None else distance
            width = np.fmin(step, np.abs(distance) * (nearly or NEARLY_EXACT))
            if dtype.itemsize >= 4:
                return self._shaken(x, width, REGISTER_ROUNDINGS)
            # On a grid of another pitch and origin, so that values within a step of each other still round alike.
            places = finite_sizes(x) / step * self._random.uniform(*_PITCHES) + self._random.random()
            return as_array(x + (np.rint(places) - places) * width * np.sign(x))
        return x

    def constant(self, value: Any, dtype: DType) -> Any:
        """A constant rounds in a known way, so it is never noise. Two may cancel where a kernel rounds only one."""
        if self.kind not in ("exact", "real", "constants") or not math.isfinite(value):
            return value
        if (rounded := float(dtype.type(value))) == value:
            return value
        group, self._constants = self._constants % CONSTANT_GROUPS, self._constants + 1
        if self.kind == "exact" and dtype.itemsize < 4:
            self.findings.groups = max(self.findings.groups, group + 1)
        if self.kind == "constants":
            return rounded if math.isfinite(rounded) and (self.index // 2 + 1) >> group & 1 else value
        return self.stored(np.asarray(value, arithmetic().work), dtype)

    def in_range(self, x: Array, dtype: DType) -> Array:
        if self.kind != "range":
            return x
        form = float_format(dtype)
        x = np.where(np.abs(x) > form.largest, x * np.inf, x)
        return np.where(np.abs(x) < form.smallest_normal, 0, x) if arithmetic().flushes(dtype) else x

    def primitive(
        self, rule: Rule, *, is_constant: bool = False, is_last: bool = False, is_jump: bool = False
    ) -> Sequence[Expected]:
        """The rule's results, moved within their allowances. Those are worked out once, and serve every rerun."""
        key, self._step = (self._forms, self._step), self._step + 1
        if self.kind == "exact" and not (is_last or is_constant or self.findings.is_thorough):
            # A quick pass may never come to a rerun.
            self.findings.errors += 1
            with computing_with(arithmetic().untracked):
                return rule()
        if self.kind in ("push", "real") and is_jump:
            # What the step itself leaves in doubt depends on its very operands.
            with computing_with(arithmetic()._replace(tracks=True, thorough=True)):
                return [y.but(value=self._any_reading(y), others=()) for y in rule()]
        known = self.findings.primitives.get(key)
        fresh = known if known is None or is_constant else rule()
        if fresh is None or known is None or [y.value.shape for y in fresh] != [y.value.shape for y in known]:
            with computing_with(arithmetic()._replace(tracks=True, thorough=self.findings.is_thorough)):
                fresh = known = rule()
            self.findings.elements += sum(y.value.size for y in known)
            self.findings.largest = max(self.findings.largest, *(y.value.size for y in known))
            if is_last or self.findings.elements <= min(_KEPT_ELEMENTS, _KEPT_STEPS * self.findings.largest):
                self.findings.primitives[key] = known
        if self.kind == "exact":
            self.findings.errors += 0 if is_last else sum(not y.is_exact for y in known)
            return known
        # No later step mixes the last one's errors, so its bound holds as it is.
        return [
            self._moved(now.value, y.but(bound=0.0) if is_last else y, y) for now, y in zip(fresh, known, strict=True)
        ]

    def _moved(self, x: Array, allowed: Expected, known: Expected) -> Expected:
        if self.kind == "push" and known.others:
            return known.but(value=x, others=tuple(np.where(each == known.value, x, each) for each in known.others))
        return known.but(value=self._erring(x, allowed))

    def _erring(self, x: Array, allowed: Expected) -> Array:
        if x.dtype.kind != "f" or allowed.is_exact or self.kind not in ("noise", "real"):
            return x
        if self.kind == "real":
            # Sums that drift different ways cannot all reach their bounds.
            way = self._random.choice((1, -1)) * (
                SCATTERED_DRIFT if self.index % 2 and allowed.noise is not None else 1
            )
            return as_array(x + way * finite_sizes(allowed.bound) * np.sign(self._dither(x) if self.index % 2 else x))
        if allowed.width is None:
            allowed.width = _UNIFORM_WIDTH * finite_sizes(_deviation(allowed))
        return self._shaken(x, allowed.width)

    def decided(self, x: Array, *, has_ties: bool = False) -> tuple[Array, Any]:
        if not self.findings.is_thorough:
            self.findings.errors += has_ties
            return x, 0.0
        key, self._decisions = (self._forms, self._decisions), self._decisions + 1
        if key not in self.findings.doubts or self.findings.doubts[key][0].shape != x.shape:
            self.findings.doubts[key] = x, np.zeros_like(x)
        centre, doubt = self.findings.doubts[key]
        if has_ties:
            self.findings.kinds.add("push")
        if has_ties and self.kind == "push":
            # Equal values must be pushed apart too, so each is first moved by a trace that depends on its place.
            x = x * (1 + self._dither(np.ones_like(x).ravel().cumsum(0), 2.0**-44).reshape(x.shape))
        if self.kind in ("noise", "real"):
            doubt[...] = np.fmax(doubt, DOUBT * finite_sizes(x - centre))
            self.findings.kinds |= {"push"} if doubt.any() else set()
        elif self.kind == "push":
            x = self._shaken(x, 2 * doubt) if self.index > 3 else x + doubt * self._way(x)
        return x, doubt

    def reading(self, result: Expected) -> Array:
        if result.others:
            self.findings.kinds.add("push")
            if self.kind == "push":
                return result.others[self.index % len(result.others)]
        if result.free is not None:
            self.findings.kinds.add("open")
            if self.kind == "open":
                return np.where(result.free, np.nan if result.value.dtype.kind == "f" else False, result.value)
        return result.value

    def _any_reading(self, result: Expected) -> Array:
        if self.kind == "push":
            return self.reading(result)
        value = result.value
        for other in result.others if self._takes_step() else ():
            is_taken = self._dither(np.ones(value.size).cumsum()).reshape(value.shape) > 0
            value = np.where(is_taken & (other != result.value) & (other == other), other, value)
        return value

    def _takes_step(self) -> bool:
        """Every other real run stores all of its steps, and the rest store some."""
        return self.index % 2 == 0 or self._random.random() < 0.5

    def _way(self, x: Array) -> Any:
        return (1 if self.index % 2 else -1) * (1 if self.index < 2 else np.sign(self._dither(x)))

    def _shaken(self, x: Array, width: Any, times: float = 1) -> Array:
        errors = self._dither(x, times) * width
        errors += x
        return as_array(errors)

    def _dither(self, x: Array, width: float = 1) -> Array:
        """Uniform about zero, and a hash of the value: equal values round alike, so their errors add up."""
        draw = self._random.getrandbits
        bits = as_array(x).astype(FLOAT64, copy=False).view(INT64) ^ draw(63)
        bits *= draw(63) | 1
        bits ^= bits >> 32
        bits *= draw(63) | 1
        return bits * (width * 2.0**-64)


def _deviation(allowed: Expected) -> Any:
    noise: Any = 0.0 if allowed.noise is None else allowed.noise
    if allowed.leak is not None and np.any(noise > 0):
        # What an FFT spreads over quiet parts, short of letting one huge value loosen them all.
        noise = np.fmax(noise, np.fmin(allowed.leak, np.median(noise[noise > 0])))
    # A sum's bound is a drift, which the real reruns have. A function's is spent differently at each value.
    spent = BOUND_DEVIATION * allowed.bound if allowed.noise is None else NOISE_DEVIATION * noise
    return spent + (allowed.worst - allowed.room)


_UNUSED = random.Random(0)
PLAIN = Evaluation()
_active = ContextVar("evaluation", default=PLAIN)
evaluation = _active.get


@contextmanager
def evaluating(how: Evaluation) -> Iterator[None]:
    token = _active.set(how)
    try:
        yield
    finally:
        _active.reset(token)
