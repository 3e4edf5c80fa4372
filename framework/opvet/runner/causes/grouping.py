"""Sorts samples of a run's bad results into groups, each of which seems to have one cause."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opvet.core.result import Result
from opvet.runner.causes.conditions import Clause, Failures, Table, condition, explains, split
from opvet.runner.causes.symptom import Symptom
from opvet.runner.causes.traits import DTYPE, TEST, traits_of

# These say where an output is wrong or how the case ran, which varies among the failures of one cause.
_CIRCUMSTANTIAL = ("single-element", "one-", "border", "lane", "later-batches", "tail", "nondeterministic", "known-")
_WRONG_VALUES = "wrong values"
_TELLING_WORDS = 4  # a message with this many names its own cause
# Operators that fail alike under one condition have one cause if there are this many of them:
_IF_DIAGNOSED = 2
_IF_NOT_DIAGNOSED = 3
_IF_VAGUE = 10  # there is no condition, or many cases that meet it pass


def diagnosis_of(result: Result) -> str:
    return next((tag for tag in result.tags if not tag.startswith(_CIRCUMSTANTIAL)), "")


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
    test: Clause | str  # a diagnosis
    yes: "Fork | Leaf"
    no: "Fork | Leaf"


def trees_of(operators: list[dict[Symptom, Failures]]) -> list[dict[Symptom, Fork | Leaf]]:
    """For each of a backend's operators and each symptom, the way from a bad result to its group."""
    suspects = [_suspected_types(failures) for failures in operators]
    accused = Counter(dtype for own in suspects for dtype in own)
    tried = Counter(dtype for failures in operators for dtype in _table(failures).index[DTYPE])
    by_type: dict[Hashable, list[Leaf]] = {t: [] for t, n in accused.items() if n >= max(_IF_VAGUE, tried[t] / 3)}
    others: list[Leaf] = []

    def tree(failures: Failures, symptom: Symptom, suspected: dict[Hashable, Clause]) -> Fork | Leaf:
        table, cases = failures
        for dtype, tests in suspected.items() if symptom.what == _WRONG_VALUES else ():
            if dtype in by_type and (part := cases & table.meeting(_only(dtype)) & table.meeting(tests)):
                by_type[dtype].append(leaf := Leaf(Failures(table, part)))
                rest = leaf if part == cases else tree(Failures(table, cases & ~part), symptom, suspected)
                return Fork(_only(dtype), Fork(tests, leaf, rest), rest)
        if _is_telling(symptom) or (test := split(failures)) is None:
            others.append(leaf := Leaf(failures))
            _join([leaf], symptom, condition([failures]))
            return leaf
        part = cases & (table.diagnoses[test] if isinstance(test, str) else table.meeting(test))
        return Fork(test, tree(Failures(table, part), symptom, {}), tree(Failures(table, cases & ~part), symptom, {}))

    trees = [
        {symptom: tree(each, symptom, suspected) for symptom, each in failures.items()}
        for failures, suspected in zip(operators, suspects, strict=True)
    ]
    for dtype, joined in by_type.items():
        _join(joined, Symptom("fail", _WRONG_VALUES), [_only(dtype)])
    _join_operators(others)
    return trees


def _table(failures: dict[Symptom, Failures]) -> Table:
    return next(iter(failures.values())).table


def _only(dtype: Hashable) -> Clause:
    return Clause(DTYPE, "is", frozenset([dtype]))


def _suspected_types(failures: dict[Symptom, Failures]) -> dict[Hashable, Clause]:
    """Those that give wrong values in a test where another type is right, and the tests that they may account for."""
    table = _table(failures)
    wrong = sum(cases for symptom, (_, cases) in failures.items() if symptom.what == _WRONG_VALUES)
    types, tests = table.index[DTYPE], table.index[TEST]
    contrasting = sum(
        test
        for test in tests.values()
        if any(test & t & table.passing and not test & t & wrong for t in types.values())
    )
    return {
        dtype: Clause(
            TEST, "is", frozenset(n for n, test in tests.items() if test & contrasting or not test & wrong & ~own)
        )
        for dtype, own in sorted(types.items(), key=str)
        if own & wrong & contrasting
    }


def group_of(result: Result, tree: Fork | Leaf) -> Group:
    while isinstance(tree, Fork):
        if isinstance(test := tree.test, str):
            holds = diagnosis_of(result) == test
        else:
            holds = test.accepts(traits_of(result, [test.trait.part]).get(test.trait))
        tree = tree.yes if holds else tree.no
    return tree.group


def _join_operators(all_leaves: list[Leaf]) -> None:
    """Gives one group to the leaves of a backend's operators that seem to share a cause."""
    alike: defaultdict[tuple[Symptom, str], list[Leaf]] = defaultdict(list)
    for leaf in all_leaves:
        alike[leaf.group.symptom, leaf.group.diagnosis].append(leaf)
    for (symptom, diagnosis), left in alike.items():
        if _is_telling(symptom):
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


def _count_operators(among: list[Leaf]) -> int:
    return len({id(leaf.failures.table) for leaf in among})


def _mostly_fails(failures: Failures, clauses: Sequence[Clause]) -> bool:
    return failures.cases.bit_count() >= 4 * failures.table.passing_under(clauses).bit_count()


def _join(joined: list[Leaf], symptom: Symptom, clauses: list[Clause]) -> None:
    members, diagnoses = [leaf.failures for leaf in joined], Counter[str]()
    for table, cases in members:
        diagnoses.update({tag: (own & cases).bit_count() for tag, own in table.diagnoses.items()})
    half = sum(cases.bit_count() for _, cases in members) / 2
    group = Group(
        symptom, next((tag for tag, count in diagnoses.most_common(1) if count >= half), ""), members, clauses
    )
    for leaf in joined:
        leaf.group = group


def _is_telling(symptom: Symptom) -> bool:
    has_words = sum(word.isalpha() for word in symptom.detail.split()) >= _TELLING_WORDS
    return has_words and symptom.what != _WRONG_VALUES
