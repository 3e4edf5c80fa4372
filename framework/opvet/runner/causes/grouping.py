"""Sorts samples of a run's bad results into groups, each of which seems to have one cause."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from opvet.core.result import Result
from opvet.runner.causes.conditions import Clause, Failures, Table, split
from opvet.runner.causes.joining import MANY_OPERATORS, Group, Leaf, is_telling, join, join_by_condition, join_by_place
from opvet.runner.causes.symptom import FLOATS, SMALL_ERRORS, WRONG_VALUES, Symptom, marks_of
from opvet.runner.causes.traits import DTYPE, FAMILY, FLOATS_OF_16_BITS, TEST, traits_of

_USUAL_TYPE = "float32"  # so many cases have only this one that any operator's own fault would accuse it


class Fork(NamedTuple):
    test: Clause | str  # a mark
    yes: "Fork | Leaf"
    no: "Fork | Leaf"


class _OfType(NamedTuple):
    """The failures of an operator that a broken type accounts for."""

    dtype: Clause
    extent: str
    unless: str  # a mark, if any


def trees_of(operators: list[dict[Symptom, Failures]]) -> list[dict[Symptom, Fork | Leaf]]:
    """For each of a backend's operators and each symptom, the way from a bad result to its group."""
    accused = Counter(dtype for failures in operators for dtype in _suspected_types(_table(failures)))
    broken = sorted(
        (each for each, count in accused.items() if count >= MANY_OPERATORS and each != _USUAL_TYPE), key=str
    )
    by_type: defaultdict[tuple[Clause, str], list[Leaf]] = defaultdict(list)
    others: list[Leaf] = []

    def tree(failures: Failures, symptom: Symptom, of_types: list[_OfType]) -> Fork | Leaf:
        table, cases = failures
        for dtype, extent, unless in of_types if symptom.what == WRONG_VALUES else ():
            if part := cases & table.meeting(dtype) & table.meeting(extent) & ~table.meeting(unless):
                by_type[dtype, extent].append(leaf := Leaf(Failures(table, part)))
                rest = leaf if part == cases else tree(Failures(table, cases & ~part), symptom, of_types)
                return Fork(dtype, Fork(extent, Fork(unless, rest, leaf) if unless else leaf, rest), rest)
        if is_telling(symptom) or (test := split(failures)) is None:
            others.append(leaf := Leaf(failures))
            join([leaf], symptom)
            return leaf
        part = cases & table.meeting(test)
        return Fork(test, tree(Failures(table, part), symptom, []), tree(Failures(table, cases & ~part), symptom, []))

    trees = []
    for failures in operators:
        of_types = list(_due_to_types(_table(failures), broken))
        trees.append({symptom: tree(each, symptom, of_types) for symptom, each in failures.items()})
    for (dtype, extent), joined in by_type.items():
        group = join(joined, Symptom("fail", WRONG_VALUES), [dtype])
        group.diagnosis = group.diagnosis or extent
    join_by_condition(others)
    join_by_place(others)
    return trees


def _table(failures: dict[Symptom, Failures]) -> Table:
    return next(iter(failures.values())).table


def _suspected_types(table: Table) -> list[Hashable]:
    """Those that give wrong values in a test where another type is right, unless 16 bits are just too few for it."""
    wrong, types = sum(table.extents.values()), table.index[DTYPE]
    contrasting = sum(
        test
        for test in table.index[TEST].values()
        if any(test & t & table.passing and not test & t & wrong for t in types.values())
    )
    too_narrow = [dtype for dtype in FLOATS_OF_16_BITS if types.get(dtype, 0) & table.imprecise]
    return [dtype for dtype, own in types.items() if own & wrong & contrasting and dtype not in too_narrow]


def _due_to_types(table: Table, broken: list[Hashable]) -> Iterator[_OfType]:
    """A broken type accounts for no errors of an extent that the operator has in a sound type of its family."""
    types = table.index[DTYPE]
    sound = sum(own for dtype, own in types.items() if dtype not in broken)
    for dtype in (dtype for dtype in broken if dtype in types and sound):
        kin = sound & sum(own for own in table.index[FAMILY].values() if own & types[dtype])
        is_integer = bool(types[dtype] & table.index[FAMILY].get("integer", 0))
        for extent, wrong in sorted(table.extents.items()):
            # Any imprecise formula shows as small errors in 16 bits, so those are no evidence against it.
            if not wrong & kin and (dtype not in FLOATS_OF_16_BITS or extent != SMALL_ERRORS):
                # An integer input of an operator that gives floats is mostly a size or an index.
                yield _OfType(Clause(DTYPE, "is", frozenset([dtype])), extent, FLOATS if is_integer else "")


def group_of(result: Result, tree: Fork | Leaf) -> Group:
    while isinstance(tree, Fork):
        if isinstance(test := tree.test, str):
            holds = test in marks_of(result)
        else:
            holds = test.accepts(traits_of(result, [test.trait.part]).get(test.trait))
        tree = tree.yes if holds else tree.no
    return tree.group
