"""Gives one group to the failures that seem to share a cause, within an operator and across operators."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from opvet.runner.causes.conditions import Clause, Failures, Table, condition, explains
from opvet.runner.causes.symptom import WRONG_VALUES, Symptom
from opvet.runner.causes.traits import DTYPE, TEST

_TELLING_WORDS = 4  # a message with this many names its own cause
# Operators that fail alike under one condition have one cause if there are this many of them:
_IF_DESCRIBED = 2  # by a diagnosis or a message
_IF_NOT_DESCRIBED = 3
MANY_OPERATORS = 10  # there is no condition, or many cases that meet it pass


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
    for (symptom, diagnosis, _), every in alike.items():
        left, has_message = every, _has_message(symptom)
        conditions = [list(each) for each, _ in Counter(tuple(leaf.group.clauses) for leaf in every).most_common()]
        for clauses in [*conditions, condition(_by_operator(every))] if has_message else conditions:
            fitting = [
                leaf for leaf in left if (clauses or not leaf.group.clauses) and explains(clauses, leaf.failures)
            ]
            # Such a message means one thing. Graphs do not count, since one step may be at fault in them all.
            if has_message and sum("+" not in op for op in _operators(fitting)) >= MANY_OPERATORS:
                join(every, symptom)
                break
            if len(_operators(fitting)) < MANY_OPERATORS and not is_telling(symptom):
                fitting = [leaf for leaf in fitting if clauses and _mostly_fails(leaf.failures, clauses)]
            if len(_operators(fitting)) >= (_IF_DESCRIBED if diagnosis or has_message else _IF_NOT_DESCRIBED):
                join(fitting, symptom, list(clauses))
                left = [leaf for leaf in left if leaf not in fitting]


def _operators(leaves: Iterable[Leaf]) -> set[str]:
    return {leaf.failures.table.op for leaf in leaves}


def _mostly_fails(failures: Failures, clauses: Sequence[Clause]) -> bool:
    return failures.cases.bit_count() >= 4 * failures.table.passing_under(clauses).bit_count()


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
        self.clauses = group.clauses
        self.size = sum(cases.bit_count() for _, cases in group.members)
        self.extent = _usual_extent(group.members)
        self.ops = _operators(leaves)
        self.steps = {step for op in self.ops for step in op.split("+")}
        self.tests = {test for each in group.members for test in each.values(TEST)}
        self.types = {dtype for each in group.members for dtype in each.values(DTYPE)}

    def takes_in(self, other: "_Profile", broken: Collection[Hashable]) -> bool:
        """The other is no larger, and has the same diagnosis."""
        if ":" in self.diagnosis:  # it names a setting, whose neglect may show in any way
            return bool(self.steps & other.steps or self.tests & other.tests)
        if self.symptom != other.symptom:
            return False
        if self.diagnosis and self.ops & other.ops and self.types & other.types:
            return True
        if self.extent != other.extent:
            return False
        if self.diagnosis and len(types := self.types | other.types) == 1 and types.issubset(broken):
            return True
        if self.diagnosis:
            return other.tests <= self.tests and other.types <= self.types
        if self.ops & other.ops or not (self.clauses and other.clauses):  # parted for a reason, or nothing to go by
            return False
        return (other.tests, other.types) == (self.tests, self.types)


def join_by_place(leaves: list[Leaf], broken: Collection[Hashable]) -> None:
    """Groups that fail alike in one operator, in the same tests or in one broken type, whatever their conditions.

    A group is held against the largest of a cluster only, so that no chain of likenesses joins two that are unlike.
    """
    by_group: defaultdict[Group, list[Leaf]] = defaultdict(list)
    for leaf in leaves:
        by_group[leaf.group].append(leaf)
    alike: defaultdict[tuple[Symptom, str], list[list[_Profile]]] = defaultdict(list)
    for each in sorted(map(_Profile, by_group.values()), key=lambda each: -each.size):
        symptom = each.symptom if _has_message(each.symptom) else each.symptom._replace(detail="")
        clusters = alike[symptom, each.diagnosis]
        if cluster := next((own for own in clusters if own[0].takes_in(each, broken)), None):
            cluster.append(each)
        else:
            clusters.append([each])
    for (vaguer, _), clusters in alike.items():
        for largest, *others in (cluster for cluster in clusters if len(cluster) > 1):
            symptom = largest.symptom if all(each.symptom == largest.symptom for each in others) else vaguer
            join([leaf for each in (largest, *others) for leaf in each.leaves], symptom)
