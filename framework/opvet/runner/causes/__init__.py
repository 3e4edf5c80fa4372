"""Turns a run's bad results into a few causes, in memory that does not grow with their number.

Results wait in a temporary file. Causes are learnt from a sample of them, and every bad one is then held against
its cause's condition, so that what is said of a cause is true of all its results.
"""

import hashlib
import heapq
import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import xxhash

from opvet.core.result import Result, Status
from opvet.runner.causes.conditions import Failures, Table, in_words
from opvet.runner.causes.grouping import Fork, group_of, trees_of
from opvet.runner.causes.joining import Group, Leaf
from opvet.runner.causes.spool import Spool
from opvet.runner.causes.symptom import Symptom, clipped, essence, marks_of, symptom_of
from opvet.runner.causes.traits import EMPTY, traits_of
from opvet.runner.causes.wording import plainest, wording_of
from opvet.runner.results import OUTSIDE_CASES

_PASSES_SAMPLED = 1000  # for each backend and operator
_FAILURES_SAMPLED = 500  # and each symptom
_MOST_SYMPTOMS = 2000  # beyond these, a message that differs for every case would fill the memory
_ORDER: tuple[Status, ...] = ("crash", "fail", "timeout", "error", "xpass")

_Kind = tuple[str, str, Symptom | None]  # a backend, an operator, and None for its passes


@dataclass(eq=False)
class Cause:
    smallest: Result
    symptom: Symptom
    diagnosis: str  # the tag that most of its results have
    ops: Counter[str] = field(default_factory=Counter)
    condition: str = ""
    name: str = ""  # the same in every run that finds this cause

    @property
    def count(self) -> int:
        return self.ops.total()

    @property
    def operators(self) -> str:
        names = sorted(self.ops, key=lambda op: (-self.ops[op], op))
        shown = [op if len(op) <= 40 else f"{op[:24]}...{op[-13:]}" for op in names[: 3 if len(names) > 4 else 4]]
        return ", ".join(shown) + f" and {len(names) - 3} more" * (len(names) > 4)

    @property
    def effect(self) -> str:
        """What goes wrong, in a few words."""
        what = str(self.symptom) if self.symptom.what == "wrong values" else self.symptom.what
        what = f"raises {what}" if self.symptom.status == "error" and what.isidentifier() else what
        return f"{what} ({self.diagnosis})" if self.diagnosis else what

    def __str__(self) -> str:
        return f"{self.operators}: {self.effect}" + f", {self.condition}" * bool(self.condition)

    @property
    def message(self) -> str:
        """The smallest example's, on one short line."""
        return clipped(essence(self.smallest.message), *((170, 110) if self.smallest.mismatch else (60, 200)))


class Causes:
    """Add every result of a run, in any order. After that, read `found` and `names`."""

    def __init__(self) -> None:
        self._bad, self._passed = Spool(), Spool()
        self._samples: defaultdict[_Kind, list[tuple[int, int]]] = defaultdict(list)  # heaps of hashes and offsets
        self._kinds: dict[_Kind, int] = {}
        self._numbers = array("H")  # for each bad result, that of its kind, and in the end that of its cause

    def add(self, result: Result) -> None:
        kind: _Kind = result.backend, result.op, None
        spool, room = self._passed, _PASSES_SAMPLED
        if is_bad := result.is_bad:
            kind, spool, room = (result.backend, result.op, symptom_of(result)), self._bad, _FAILURES_SAMPLED
            if len(self._kinds) >= _MOST_SYMPTOMS and kind not in self._kinds:
                kind = result.backend, "", Symptom(result.status, "various others")
        elif result.status != "pass":
            return
        # A sample by the ids' hashes is the same in whatever order results come.
        sample, drawn = self._samples[kind], xxhash.xxh32_intdigest(result.id.encode(errors="surrogatepass"))
        is_drawn, offset = len(sample) < room or drawn > sample[0][0], spool.end
        if is_drawn or is_bad:
            spool.write(result)  # first, so that after Ctrl-C or a full disk nothing points past its end
        if is_drawn:
            (heapq.heappush if len(sample) < room else heapq.heapreplace)(sample, (drawn, offset))
        if is_bad:
            self._numbers.append(self._kinds.setdefault(kind, len(self._kinds)))

    @cached_property
    def found(self) -> list[Cause]:
        """Crashes and wrong values first, and then the most common."""
        return sorted(self._causes, key=lambda each: (_ORDER.index(each.symptom.status), -each.count, each.name))

    def __len__(self) -> int:
        """How many bad results have been added."""
        return len(self._numbers)

    def of(self, index: int) -> Cause:
        """That of the bad result which was added when there were this many."""
        return self._causes[self._numbers[index]]

    def names(self) -> Iterator[str]:
        """The name of each bad result's cause, in the order in which they were added."""
        return (self.of(index).name for index in range(len(self)))

    def named(self, results: Iterable[Result]) -> Iterator[Result]:
        """The results that were added, or the bad ones at least, in that order and each with its cause."""
        names = self.names()
        return (result._replace(cause=next(names)) if result.is_bad else result for result in results)

    @cached_property
    def _causes(self) -> list[Cause]:
        trees, numbers = self._trees(), dict[Group, int]()
        causes: list[Cause] = []
        smallest: list[tuple[bool, int, bool, str]] = []
        for index, result in zip(range(len(self)), self._bad, strict=False):
            group, size = group_of(result, trees[self._numbers[index]]), _size(result)
            number = self._numbers[index] = numbers.setdefault(group, len(numbers))
            if number == len(causes):
                causes.append(Cause(result, group.symptom, group.diagnosis.partition(":")[0]))
                smallest.append(size)
            elif size < smallest[number]:
                causes[number].smallest, smallest[number] = result, size
            causes[number].ops[result.op] += 1
            if group.clauses:
                traits = traits_of(result, {clause.trait.part for clause in group.clauses})
                group.clauses = [wider for c in group.clauses if (wider := c.widened(traits.get(c.trait)))]
        for group, cause in zip(numbers, causes, strict=True):
            cause.condition = _condition(group, cause)
        _name(causes)
        return causes

    def _trees(self) -> list[Fork | Leaf]:
        """One for each kind of failure."""
        symptoms: defaultdict[str, defaultdict[str, list[Symptom]]] = defaultdict(lambda: defaultdict(list))
        for backend, op, symptom in sorted(self._kinds):
            assert symptom is not None
            symptoms[backend][op].append(symptom)
        trees: dict[_Kind, Fork | Leaf] = {}
        for backend, by_op in symptoms.items():
            plain = plainest({s: wording_of(next(self._sample((backend, op, s)))) for op in by_op for s in by_op[op]})
            found = trees_of([self._failures(backend, op, {s: plain[s] for s in own}) for op, own in by_op.items()])
            trees |= {(backend, op, s): own[plain[s]] for op, own in zip(by_op, found, strict=True) for s in by_op[op]}
        return [trees[kind] for kind in self._kinds]

    def _failures(self, backend: str, op: str, symptoms: dict[Symptom, Symptom]) -> dict[Symptom, Failures]:
        """`symptoms` gives the one that each counts as."""
        table, failing = Table(op), Counter[Symptom]()
        for symptom, plain in symptoms.items():
            cases = (table.add(traits_of(each), marks_of(each)) for each in self._sample((backend, op, symptom)))
            failing[plain] += sum(cases)
        fails_empty = EMPTY in table.having
        for traits in map(traits_of, self._sample((backend, op, None))):
            if fails_empty or EMPTY not in traits:  # or most conditions would add that there are elements
                table.add(traits)
        return {symptom: Failures(table, cases) for symptom, cases in failing.items()}

    def _sample(self, kind: _Kind) -> Iterator[Result]:
        spool = self._passed if kind[2] is None else self._bad
        return (spool[offset] for _, offset in sorted(self._samples.get(kind, ())))


def _size(result: Result) -> tuple[bool, int, bool, str]:
    """An empty tensor makes a poor example, and float32 a good one."""
    sizes = [math.prod(tensor.shape) for tensor in result.inputs or filter(None, [result.mismatch])]
    return 0 in sizes, sum(sizes), result.dtype != "float32", result.id


def _condition(group: Group, cause: Cause) -> str:
    if group.clauses:
        return in_words(group.clauses) + ", though not always" * (not group.always_fails)
    return "and no case passes" if group.always_fails and cause.smallest.id != OUTSIDE_CASES else ""


def _name(causes: list[Cause]) -> None:
    taken: Counter[str] = Counter()
    for cause in sorted(causes, key=lambda each: (each.smallest.backend, each.smallest.id)):
        facts = cause.smallest.backend, tuple(cause.symptom), sorted(cause.ops), cause.diagnosis, cause.condition
        subject = next(iter(cause.ops))[:24].replace(" ", "-") if len(cause.ops) == 1 else f"{len(cause.ops)}-operators"
        name = f"{subject}-{cause.symptom.status}-{hashlib.sha256(ascii(facts).encode()).hexdigest()[:6]}"
        taken[name] += 1
        cause.name = name if taken[name] == 1 else f"{name}-{taken[name]}"
