"""Gives one group to the failures that seem to share a cause, within an operator and across operators."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from opvet.runner.causes.conditions import Clause, Failures, Table, condition, explains
from opvet.runner.causes.symptom import WRONG_VALUES, Symptom
from opvet.runner.causes.traits import DTYPE, FLOATS_OF_16_BITS, TEST

_TELLING_WORDS = 4  # a message with this many names its own cause
MANY_OPERATORS = 10  # so many seldom fail alike by chance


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


def join(leaves: Sequence[Leaf], symptom: Symptom, clauses: list[Clause] | None = None) -> Group:
    """Without clauses, it finds their condition."""
    members, diagnoses = _by_operator(leaves), Counter[str]()
    for table, cases in members:
        diagnoses.update({tag: (own & cases).bit_count() for tag, own in table.diagnoses.items()})
    half = sum(cases.bit_count() for _, cases in members) / 2
    diagnosis = next((tag for tag, count in diagnoses.most_common(1) if count >= half), "")
    group = Group(symptom, diagnosis, members, condition(members) if clauses is None else clauses)
    for leaf in leaves:
        leaf.group = group
    return group


def _by_operator(leaves: Iterable[Leaf]) -> list[Failures]:
    failing: Counter[Table] = Counter()
    for leaf in leaves:
        failing[leaf.failures.table] |= leaf.failures.cases
    return [Failures(*each) for each in failing.items()]


def is_telling(symptom: Symptom) -> bool:
    return _has_message(symptom) and sum(word.isalpha() for word in symptom.detail.split()) >= _TELLING_WORDS


def _has_message(symptom: Symptom) -> bool:
    return bool(symptom.detail) and symptom.what != WRONG_VALUES


def join_by_condition(leaves: list[Leaf]) -> None:
    """Operators that fail alike, and under one condition."""
    alike: defaultdict[tuple[Symptom, str, str], list[Leaf]] = defaultdict(list)
    for leaf in leaves:
        alike[leaf.group.symptom, leaf.group.diagnosis, _usual_extent([leaf.failures])].append(leaf)
    for (symptom, _, _), every in alike.items():
        left, has_message = every, _has_message(symptom)
        conditions = [list(each) for each, _ in Counter(tuple(leaf.group.clauses) for leaf in every).most_common()]
        for clauses in [*conditions, condition(_by_operator(every))] if has_message else conditions:
            fitting = [
                leaf for leaf in left if (clauses or not leaf.group.clauses) and explains(clauses, leaf.failures)
            ]
            if has_message and _are_many(fitting):  # such a message means one thing
                join(every, symptom)
                break
            if not is_telling(symptom):
                fitting = [leaf for leaf in fitting if _mostly_fails(leaf.failures, clauses)]
            is_described = is_telling(symptom) or (has_message and clauses)
            if _are_many(fitting) or (is_described and len(_operators(fitting)) > 1):
                join(fitting, symptom, list(clauses))
                left = [leaf for leaf in left if leaf not in fitting]


def _operators(leaves: Iterable[Leaf]) -> set[str]:
    return {leaf.failures.table.op for leaf in leaves}


def _are_many(leaves: Iterable[Leaf]) -> bool:
    """Graphs do not count, since one step may be at fault in them all."""
    return sum("+" not in op for op in _operators(leaves)) >= MANY_OPERATORS


def _mostly_fails(failures: Failures, clauses: Sequence[Clause]) -> bool:
    return failures.cases.bit_count() >= 4 * failures.table.passing_under(clauses).bit_count()


def _is_imprecise(members: Sequence[Failures]) -> bool:
    """Each kernel loses digits by itself, so such failures look alike in operators that share no code."""
    return sum(2 * (table.imprecise & cases).bit_count() - cases.bit_count() for table, cases in members) >= 0


def _usual_extent(members: Iterable[Failures]) -> str:
    counts: Counter[str] = Counter()
    for table, cases in members:
        counts += Counter({extent: (own & cases).bit_count() for extent, own in table.extents.items()})
    return max(sorted(counts), key=counts.__getitem__, default="")


class _Profile:
    """Where a group's failures are."""

    def __init__(self, leaves: list[Leaf]) -> None:
        group = leaves[0].group
        self.leaves, self.symptom, self.diagnosis = leaves, group.symptom, group.diagnosis
        self.size = sum(cases.bit_count() for _, cases in group.members)
        self.extent, self.is_imprecise = _usual_extent(group.members), _is_imprecise(group.members)
        self.ops = _operators(leaves)
        self.steps = {step for op in self.ops for step in op.split("+")}
        self.is_graph = not self.ops & self.steps
        self.tests = {test for each in group.members for test in each.values(TEST)}
        self.types = {dtype for each in group.members for dtype in each.values(DTYPE)}

    def takes_in(self, other: "_Profile") -> bool:
        """The other is a graph, or no larger."""
        has_diagnosis = bool(self.diagnosis) and self.diagnosis == other.diagnosis
        has_symptom = self.symptom == other.symptom
        is_within = other.tests <= self.tests and other.types <= self.types and self.extent == other.extent
        is_imprecise = self.is_imprecise or other.is_imprecise
        names_setting = ":" in self.diagnosis + other.diagnosis
        if not self.steps & other.steps:
            return has_diagnosis and has_symptom and is_within and not (is_imprecise or names_setting)
        if names_setting:  # whose neglect may show in any way
            return has_diagnosis
        if is_imprecise and self.types == other.types and self.types <= FLOATS_OF_16_BITS:  # it may overflow too
            return True
        if has_symptom:
            return has_diagnosis and bool(self.types & other.types)
        return is_within  # only the kinds of value differ, such as NaN in one type and infinity in another


def join_by_place(leaves: list[Leaf]) -> None:
    """Groups that fail alike in one operator and its graphs, or in the same tests, whatever their conditions.

    A group is held against the first of a cluster only, so that no chain of likenesses joins two that are unlike.
    """
    by_group: defaultdict[Group, list[Leaf]] = defaultdict(list)
    for leaf in leaves:
        by_group[leaf.group].append(leaf)
    alike: defaultdict[Symptom, list[list[_Profile]]] = defaultdict(list)
    # A graph that came first would join its steps to each other.
    for each in sorted(map(_Profile, by_group.values()), key=lambda each: (each.is_graph, -each.size)):
        clusters = alike[each.symptom if _has_message(each.symptom) else each.symptom._replace(detail="")]
        if cluster := next((own for own in clusters if own[0].takes_in(each)), None):
            cluster.append(each)
        else:
            clusters.append([each])
    for vaguer, clusters in alike.items():
        for first, *others in (cluster for cluster in clusters if len(cluster) > 1):
            symptom = first.symptom if all(each.symptom == first.symptom for each in others) else vaguer
            join([leaf for each in (first, *others) for leaf in each.leaves], symptom)
