"""Finds the condition under which cases fail, and tells when one condition is not enough.

An account of the failures is priced in bits: so many for each clause, and so many for listing which of the cases
that meet the condition fail. The cheapest account wins, so a clause or a split must earn its place.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from opvet.runner.causes.symptom import FLOATS, SMALL_ERRORS, Marks
from opvet.runner.causes.traits import TEST, Trait, Traits

_MOST_CLAUSES = 3
_FEW_VALUES = 6  # only of a trait with so few is it worth saying which one does not fail
_BLOCKS = (256, 128, 64, 32, 16, 8, 4, 2)  # of two that fit equally well, the larger claims less
_SPLITS_TRIED = 8
_BITS_FOR_A_CAUSE = 3
_BITS_FOR_A_GAP = 8  # for one cause in two sets of tests, if no condition parts it from all the passes
_MANY_FAILURES = 16  # so many could hide another cause, whatever their condition
_SHOWN_AT = 0.2  # the share of its price that a clause must earn in order to be shown
_LEAST_GAIN = 1.3
_LEADS = ("", "with", "when", "for", "at", "in")


class Clause(NamedTuple):
    trait: Trait
    test: Literal["is", "is not", "absent", "least", "most", "multiple", "not multiple"]
    operand: Any = None

    def accepts(self, value: Any) -> bool:
        """`value` is None for a case that lacks the trait."""
        if value is None or self.test == "absent":
            return (value is None) == (self.test == "absent")
        if self.test == "is":
            return value in self.operand
        if self.test == "is not":
            return value != self.operand
        if self.test in ("least", "most"):
            return value >= self.operand if self.test == "least" else value <= self.operand
        return (value % self.operand == 0) == (self.test == "multiple")

    def widened(self, value: Any) -> "Clause | None":
        """So that it accepts this value too, if it can."""
        if self.accepts(value):
            return self
        if value is None or self.test not in ("is", "least", "most"):
            return None
        if self.test != "is":
            return self._replace(operand=value)
        return _one_of(self.trait, {*self.operand, value})

    @property
    def obscurity(self) -> float:
        if self.test == "is":
            return self.trait.obscurity * (1 + 0.6 * (len(self.operand) - 1))
        return self.trait.obscurity + {"absent": 0.1, "not multiple": 0.1, "is not": 0.3}.get(self.test, 0.2)

    @property
    def lead(self) -> str:
        return self.trait.lead if self.test in ("is", "absent") else "when"

    def __str__(self) -> str:
        if self.test == "is":
            return self.trait.form.replace("{}", " or ".join(map(str, sorted(self.operand, key=_in_order))))
        if self.test == "absent":
            return self.trait.absence
        if self.test == "is not":
            return f"{self.trait.size} is not {self.operand}"
        if self.test in ("least", "most"):
            return f"{self.trait.size} is at {self.test} {self.operand}"
        if self.operand == 2:
            return f"{self.trait.size} is {'even' if self.test == 'multiple' else 'odd'}"
        return f"{self.trait.size} is {'not ' * (self.test != 'multiple')}a multiple of {self.operand}"


def _in_order(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int) else (math.inf, str(value))


def _one_of(trait: Trait, values: set[Any]) -> Clause | None:
    return Clause(trait, "is", frozenset(values)) if len(values) <= trait.most else None


def in_words(clauses: Sequence[Clause]) -> str:
    """Such as "only bfloat16, when k is not a multiple of 32"."""
    groups = ((lead, [str(clause) for clause in clauses if clause.lead == lead]) for lead in _LEADS)
    text = ", ".join(f"{lead} {' and '.join(words)}".strip() for lead, words in groups if words)
    return f"only {text}" if text else ""


class Table:
    """Cases of one operator on one backend. A set of them is an integer, with a bit for each."""

    def __init__(self, op: str) -> None:
        self.op = op
        self.passing = 0
        self.index: defaultdict[Trait, defaultdict[Hashable, int]] = defaultdict(lambda: defaultdict(int))
        self.having: defaultdict[Trait, int] = defaultdict(int)
        self.diagnoses: defaultdict[str, int] = defaultdict(int)
        self.extents: defaultdict[str, int] = defaultdict(int)
        self.numbers: defaultdict[str, int] = defaultdict(int)
        self.marks = self.diagnoses, self.extents, self.numbers
        self._all = 0
        self._meeting: dict[Clause, int] = {}

    def add(self, traits: Traits, marks: Marks | None = None) -> int:
        """Returns the case's bit. A pass has no marks."""
        bit = self._all + 1
        self._all |= bit
        self.passing |= bit * (marks is None)
        for marked, mark in zip(self.marks, marks or (), strict=False):
            if mark:
                marked[mark] |= bit
        for trait, value in traits.items():
            if value is not None:
                self.index[trait][value] |= bit
                self.having[trait] |= bit
        return bit

    def meeting(self, clause: Clause | str) -> int:
        """Text is a mark."""
        if isinstance(clause, str):
            return sum(marked.get(clause, 0) for marked in self.marks)
        if (cases := self._meeting.get(clause)) is None:
            if clause.test == "absent":
                cases = self._all & ~self.having.get(clause.trait, 0)
            else:
                cases = sum(own for value, own in self.index.get(clause.trait, {}).items() if clause.accepts(value))
            self._meeting[clause] = cases
        return cases

    @property
    def imprecise(self) -> int:
        """The failures that only lose digits: a little of a float, or any amount in a narrow sum."""
        summed = sum(own for tag, own in self.diagnoses.items() if tag.endswith("-accumulation"))
        return summed | (self.meeting(SMALL_ERRORS) & self.meeting(FLOATS))

    def passing_under(self, clauses: Iterable[Clause]) -> int:
        cases = self.passing
        for clause in clauses:
            cases &= self.meeting(clause)
        return cases


class Failures(NamedTuple):
    table: Table
    cases: int

    def values(self, trait: Trait) -> set[Hashable]:
        return {value for value, own in self.table.index.get(trait, {}).items() if own & self.cases}


def bits_to_list(failing: int, passing: int) -> float:
    """To say how many of the cases pass, and which."""
    return (math.lgamma(failing + passing + 1) - math.lgamma(failing + 1) - math.lgamma(passing + 1)) / math.log(
        2
    ) + math.log2(passing + 1)


def _price(group: Sequence[Failures]) -> float:
    """Of a clause: the more traits there are, the likelier it is that one fits by chance."""
    return math.log2(2 + max(len(table.index) for table, _ in group)) + 2


def _true_of_all(group: Sequence[Failures]) -> Iterator[Clause]:
    for trait in group[0].table.index:
        if all(table.having.get(trait, 0) & cases == cases for table, cases in group):
            values: set[Any] = {v for table, cases in group for v, own in table.index[trait].items() if own & cases}
            yield from filter(None, [_one_of(trait, values)])
            if trait.size:
                yield from _comparisons(trait, values, {v for table, _ in group for v in table.index[trait]} - values)
        elif trait.absence and not any(table.having.get(trait, 0) & cases for table, cases in group):
            yield Clause(trait, "absent")


def _comparisons(trait: Trait, sizes: set[int], others: set[Any]) -> Iterator[Clause]:
    """What is true of all these sizes and not of some of the others."""
    is_few = len(others) <= _FEW_VALUES and not trait.is_length
    if len(sizes) > 1:
        yield from (Clause(trait, "least", min(sizes)), Clause(trait, "most", max(sizes)))
        yield from (Clause(trait, "is not", other) for other in sorted(others) if is_few)
    for block in _BLOCKS if trait.is_length else ():
        if all(size % block for size in sizes) and any(other % block == 0 for other in others if other):
            yield Clause(trait, "not multiple", block)
        elif len(sizes) > 1 and all(size % block == 0 for size in sizes):
            yield Clause(trait, "multiple", block)


def _account(group: Sequence[Failures], price: float) -> tuple[float, list[Clause]]:
    """The clauses that all these failures meet and that earn their price, and the bits that the account takes."""
    failing, passing = sum(cases.bit_count() for _, cases in group), [table.passing for table, _ in group]
    candidates = list(_true_of_all(group)) if any(passing) else []
    chosen: list[Clause] = []
    spent, total = 0.0, bits_to_list(failing, sum(cases.bit_count() for cases in passing))
    while len(chosen) < _MOST_CLAUSES and any(passing):
        best = None
        for clause in candidates:
            left = sum(
                (cases & table.meeting(clause)).bit_count() for cases, (table, _) in zip(passing, group, strict=True)
            )
            if (bits := spent + price * clause.obscurity + bits_to_list(failing, left)) < total - 1e-9:
                best, total = clause, bits
        if best is None:
            break
        chosen.append(best)
        spent += price * best.obscurity
        passing = [cases & table.meeting(best) for cases, (table, _) in zip(passing, group, strict=True)]
    return total, chosen


def condition(group: Sequence[Failures]) -> list[Clause]:
    """What is said of a cause. A clause is dropped if the others leave few more passes without it."""

    def passing(clauses: list[Clause]) -> int:
        return sum(table.passing_under(clauses).bit_count() for table, _ in group)

    clauses = _account(group, _SHOWN_AT * _price(group))[1]
    for clause in clauses[::-1]:
        others = [each for each in clauses if each != clause]
        if passing(others) <= _LEAST_GAIN * passing(clauses):
            clauses = others
    return clauses


def explains(clauses: Sequence[Clause], failures: Failures) -> bool:
    """Whether the failures meet a condition, and it accounts for them about as well as their own."""
    table, cases = failures
    if any(table.meeting(clause) & cases != cases for clause in clauses):
        return False
    bits = bits_to_list(cases.bit_count(), table.passing_under(clauses).bit_count())
    return bits <= _account([failures], _price([failures]))[0] + 1e-9


def split(failures: Failures) -> Clause | str | None:
    """The clause or the mark that parts failures of two causes, if they seem to have more than one."""
    table, cases = failures
    price = _price([failures])

    def bits(part: int) -> float:
        mixed = sum(_bits_to_tell(marked, part) for marked in table.marks)
        return _account([Failures(table, part)], price)[0] + mixed + _BITS_FOR_A_CAUSE

    if cases.bit_count() < 2:
        return None
    options: dict[int, Clause | str] = {table.meeting(clause) & cases: clause for clause in _promising(failures, price)}
    for marked in table.marks:
        options = {own & cases: mark for mark, own in marked.items()} | options
    tests = {name: own & cases for name, own in table.index[TEST].items() if own & cases}
    options = {own: Clause(TEST, "is", frozenset([name])) for name, own in tests.items()} | options
    is_doubtful = cases.bit_count() >= _MANY_FAILURES or table.passing_under(condition([failures]))
    gap = _BITS_FOR_A_GAP if is_doubtful else 0
    best, least = None, bits(cases)
    for part, option in options.items():
        # What fails under no condition that can be found is no evidence of a second cause.
        extra = price if isinstance(option, str) else 0.01 * option.obscurity
        if all(own & part in (0, own) for own in tests.values()):
            extra -= gap
        if part not in (0, cases) and (total := bits(part) + bits(cases & ~part) + extra) < least:
            best, least = option, total
    return best


def _bits_to_tell(kinds: dict[str, int], cases: int) -> float:
    """Which kind each of the cases is of, if it has one."""
    counts = [count for own in kinds.values() if (count := (own & cases).bit_count())]
    return sum(count * math.log2(sum(counts) / count) for count in counts)


def _promising(failures: Failures, price: float) -> list[Clause]:
    """The clauses that best part the failures into some that have few passes beside them, and the rest."""
    table, cases = failures
    passing = table.passing_under(_account([failures], price)[1])
    totals = cases.bit_count(), passing.bit_count()
    scored: dict[int, tuple[float, Clause]] = {}
    for trait, by_value in table.index.items() if passing else ():
        values: list[Any] = [value for value, own in by_value.items() if own & cases][:64]
        clauses = [Clause(trait, "is", frozenset([value])) for value in values]
        if trait.size and len(values) > 1:
            clauses += [Clause(trait, "least", value) for value in sorted(values)[1:]]
            clauses += [Clause(trait, "not multiple", block) for block in _BLOCKS if trait.is_length]
        for clause in clauses:
            if (part := (meeting := table.meeting(clause)) & cases) not in (0, cases):
                inside = part.bit_count(), (meeting & passing).bit_count()
                score = bits_to_list(*inside) + bits_to_list(totals[0] - inside[0], totals[1] - inside[1])
                score += price * clause.obscurity
                if score < scored.get(part, (math.inf,))[0]:
                    scored[part] = score, clause
    return [clause for _, clause in sorted(scored.values(), key=lambda each: each[0])[:_SPLITS_TRIED]]
