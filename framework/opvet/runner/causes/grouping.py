"""Sorts samples of a run's bad results into groups, each of which seems to have one cause."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import NamedTuple

from opvet.core.result import Result
from opvet.runner.causes.conditions import Clause, Failures, Table, condition, explains, split
from opvet.runner.causes.symptom import FLOATS, Symptom, marks_of
from opvet.runner.causes.traits import DTYPE, FAMILY, TEST, traits_of

_WRONG_VALUES = "wrong values"
_TELLING_WORDS = 4  # a message with this many names its own cause
# Operators that fail alike under one condition have one cause if there are this many of them:
_IF_DIAGNOSED = 2
_IF_NOT_DIAGNOSED = 3
_IF_VAGUE = 10  # there is no condition, or many cases that meet it pass


@dataclass(eq=False)
class Group:
    symptom: Symptom
    diagnosis: str
    members: list[Failures]
    clauses: list[Clause]

    @property
    def always_fails(self) -> bool:
        return not any(table.passing_under(self.clauses) for table, _ in self.members)


@dataclass(eq=False)
class Leaf:
    failures: Failures
    group: Group = field(init=False)


class Fork(NamedTuple):
    test: Clause | str  # a mark
    yes: "Fork | Leaf"
    no: "Fork | Leaf"


class _OfType(NamedTuple):
    """The failures of an operator that a broken type accounts for."""

    dtype: Clause
    extent: str
    tests: Clause
    unless: tuple[str, ...]  # marks


def trees_of(operators: list[dict[Symptom, Failures]]) -> list[dict[Symptom, Fork | Leaf]]:
    """For each of a backend's operators and each symptom, the way from a bad result to its group."""
    accused = Counter(dtype for failures in operators for dtype in _suspected_types(failures))
    tried = Counter(dtype for failures in operators for dtype in _table(failures).index[DTYPE])
    broken = sorted((dtype for dtype, count in accused.items() if count >= max(_IF_VAGUE, tried[dtype] / 3)), key=str)
    by_type: defaultdict[tuple[Clause, str], list[Leaf]] = defaultdict(list)
    others: list[Leaf] = []

    def tree(failures: Failures, symptom: Symptom, of_types: list[_OfType]) -> Fork | Leaf:
        table, cases = failures
        for dtype, extent, tests, unless in of_types if symptom.what == _WRONG_VALUES else ():
            part = cases & table.meeting(dtype) & table.meeting(extent) & table.meeting(tests)
            if part := part & ~reduce(or_, map(table.meeting, unless), 0):
                by_type[dtype, extent].append(leaf := Leaf(Failures(table, part)))
                rest = leaf if part == cases else tree(Failures(table, cases & ~part), symptom, of_types)
                inner = reduce(lambda no, tag: Fork(tag, rest, no), unless, Fork(tests, leaf, rest))
                return Fork(dtype, Fork(extent, inner, rest), rest)
        if _is_telling(symptom) or (test := split(failures)) is None:
            others.append(leaf := Leaf(failures))
            _join([leaf], symptom, condition([failures]))
            return leaf
        part = cases & table.meeting(test)
        return Fork(test, tree(Failures(table, part), symptom, []), tree(Failures(table, cases & ~part), symptom, []))

    trees = []
    for failures in operators:
        of_types = list(_due_to_types(_table(failures), broken))
        trees.append({symptom: tree(each, symptom, of_types) for symptom, each in failures.items()})
    for (dtype, extent), joined in by_type.items():
        group = _join(joined, Symptom("fail", _WRONG_VALUES), [dtype])
        group.diagnosis = group.diagnosis or extent
    _join_operators(others)
    return trees


def _table(failures: dict[Symptom, Failures]) -> Table:
    return next(iter(failures.values())).table


def _suspected_types(failures: dict[Symptom, Failures]) -> list[Hashable]:
    """Those that give wrong values in a test where another type is right."""
    table = _table(failures)
    wrong, types = sum(table.extents.values()), table.index[DTYPE]
    contrasting = sum(
        test
        for test in table.index[TEST].values()
        if any(test & t & table.passing and not test & t & wrong for t in types.values())
    )
    return [dtype for dtype, own in types.items() if own & wrong & contrasting]


def _due_to_types(table: Table, broken: list[Hashable]) -> Iterator[_OfType]:
    """A broken type accounts for no failure that is like one in a sound type of its family."""
    types = table.index[DTYPE]
    sound = sum(own for dtype, own in types.items() if dtype not in broken)
    for dtype in (dtype for dtype in broken if dtype in types and sound):
        kin = sound & sum(own for own in table.index[FAMILY].values() if own & types[dtype])
        shared = tuple(tag for tag, own in table.diagnoses.items() if own & kin)
        # An integer input of an operator that gives floats is mostly a size or an index.
        shared += (FLOATS,) * bool(types[dtype] & table.index[FAMILY].get("integer", 0))
        for extent, wrong in sorted(table.extents.items()):
            tests = frozenset(name for name, own in table.index[TEST].items() if not own & wrong & kin)
            yield _OfType(Clause(DTYPE, "is", frozenset([dtype])), extent, Clause(TEST, "is", tests), shared)


def group_of(result: Result, tree: Fork | Leaf) -> Group:
    while isinstance(tree, Fork):
        if isinstance(test := tree.test, str):
            holds = test in marks_of(result)
        else:
            holds = test.accepts(traits_of(result, [test.trait.part]).get(test.trait))
        tree = tree.yes if holds else tree.no
    return tree.group


def _join_operators(all_leaves: list[Leaf]) -> None:
    """Gives one group to the leaves of a backend's operators that seem to share a cause."""
    alike: defaultdict[tuple[Symptom, str, str], list[Leaf]] = defaultdict(list)
    for leaf in all_leaves:
        alike[leaf.group.symptom, leaf.group.diagnosis, _usual_extent(leaf.failures)].append(leaf)
    for (symptom, diagnosis, _), left in alike.items():
        if _is_telling(symptom):
            if len(left) < _IF_VAGUE:  # among few operators, a general message may well be a coincidence
                shared = condition([leaf.failures for leaf in left])
                left = [leaf for leaf in left if explains(shared, leaf.failures)]
            if left:
                _join(left, symptom, condition([leaf.failures for leaf in left]))
            continue
        for clauses, _ in Counter(tuple(leaf.group.clauses) for leaf in left).most_common():
            fitting = [
                leaf for leaf in left if (clauses or not leaf.group.clauses) and explains(clauses, leaf.failures)
            ]
            if _count_operators(fitting) < _IF_VAGUE:
                fitting = [leaf for leaf in fitting if clauses and _mostly_fails(leaf.failures, clauses)]
            if _count_operators(fitting) >= (_IF_DIAGNOSED if diagnosis else _IF_NOT_DIAGNOSED):
                _join(fitting, symptom, list(clauses))
                left = [leaf for leaf in left if leaf not in fitting]


def _usual_extent(failures: Failures) -> str:
    table, cases = failures
    counts = {extent: count for extent, own in sorted(table.extents.items()) if (count := (own & cases).bit_count())}
    return max(counts, key=counts.__getitem__, default="")


def _count_operators(among: list[Leaf]) -> int:
    return len({id(leaf.failures.table) for leaf in among})


def _mostly_fails(failures: Failures, clauses: Sequence[Clause]) -> bool:
    return failures.cases.bit_count() >= 4 * failures.table.passing_under(clauses).bit_count()


def _join(joined: list[Leaf], symptom: Symptom, clauses: list[Clause]) -> Group:
    members, diagnoses = [leaf.failures for leaf in joined], Counter[str]()
    for table, cases in members:
        diagnoses.update({tag: (own & cases).bit_count() for tag, own in table.diagnoses.items()})
    half = sum(cases.bit_count() for _, cases in members) / 2
    group = Group(
        symptom, next((tag for tag, count in diagnoses.most_common(1) if count >= half), ""), members, clauses
    )
    for leaf in joined:
        leaf.group = group
    return group


def _is_telling(symptom: Symptom) -> bool:
    has_words = sum(word.isalpha() for word in symptom.detail.split()) >= _TELLING_WORDS
    return has_words and symptom.what != _WRONG_VALUES
