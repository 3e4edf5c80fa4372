"""Expands tests into jobs, lazily."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from opvet.cases import limits
from opvet.cases.mistakes import Invalid
from opvet.core.errors import InvalidCase, Mistake, SuiteError
from opvet.core.job import Job
from opvet.core.tolerance import Rule
from opvet.numerics.formats import DTYPES, NAMES, DType
from opvet.suite.drafts import Draft, Drafter
from opvet.suite.jobs import JobBuilder, Settings
from opvet.suite.reader import Test
from opvet.suite.selection import Selection
from opvet.suite.sweeps import Combination, id_text
from opvet.suite.unsupported import UnsupportedDraft
from opvet.suite.unused import slips

# This many cases are built before anything runs, to report mistakes early and start the longest first.
_EARLY_PER_TEST = 2_500
_EARLY_IN_ALL = 100_000
_MISTAKEN_CASES_PER_TEST = 200


class Plan:
    """The jobs of a run. It can be iterated again and again, and holds only the early jobs in memory."""

    def __init__(self, tests: list[Test], settings: Settings, selection: Selection, mistakes: list[Mistake]) -> None:
        self.notices: list[str] = []
        self._parts: list[tuple[list[Job], _Expansion | None, int]] = []
        self.size = 0  # beyond the early jobs, an estimate
        mistakes = list(mistakes)
        expansions = [_Expansion(test, settings, selection) for test in tests]
        _check_size(expansions)
        for expansion in expansions:
            budget = _EARLY_PER_TEST if self.size < _EARLY_IN_ALL else 1
            jobs = expansion.jobs()
            early = list(itertools.islice(jobs, budget))
            resume_at = expansion.visited
            has_more = len(early) == budget and next(jobs, None) is not None
            self._parts.append((early, expansion, resume_at if has_more else 0))
            self.size += len(early) + has_more * max(expansion.size - resume_at, 1)
            mistakes += expansion.mistakes.values()
        if mistakes:
            raise SuiteError(sorted(mistakes, key=_reading_order))
        for test in (expansion.test for expansion in expansions if expansion.is_all_excluded):
            self.notices.append(f"{test.origin.location}: `where` leaves {test.origin.test} no cases")
        for test in (expansion.test for expansion in expansions if expansion.ignores_own_dtypes):
            self.notices.append(f"{test.origin.location}: the tensors state their types, so `dtype` sweeps nothing")
        if left_out := sum(expansion.left_out for expansion in expansions):
            asked = " or ".join(NAMES[dtype] for dtype in selection.dtypes)
            self.notices.append(f"{left_out:,} case(s) cannot be {asked} and are left out")

    def include(self, jobs: Iterable[Job]) -> None:
        """Adds jobs that come from no test."""
        self._parts.append((ready := list(jobs), None, 0))
        self.size += len(ready)

    def __iter__(self) -> Iterator[Job]:
        """In the order written."""
        for early, expansion, resume_at in self._parts:
            yield from early
            yield from _late(expansion, resume_at)

    def early_ids(self) -> list[str]:
        return [job.case.id for jobs, _, _ in self._parts for job in jobs][:_EARLY_PER_TEST]

    def longest_first(self) -> Iterator[Job]:
        """Large jobs lead, so that none is left to run alone at the end. Small ones keep their order."""
        early = [job for jobs, _, _ in self._parts for job in jobs]
        yield from sorted(early, key=lambda job: -(job.cost >> 24))
        for _, expansion, resume_at in self._parts:
            yield from _late(expansion, resume_at)


def _late(expansion: "_Expansion | None", resume_at: int) -> Iterator[Job]:
    if expansion and resume_at:
        yield from expansion.jobs(resume_at)
        if expansion.mistakes:
            raise SuiteError(expansion.mistakes.values())


def _reading_order(mistake: Mistake) -> tuple[str, int]:
    file, _, line = mistake.location.rpartition(":")
    return (file, int(line)) if line.isdecimal() else (mistake.location, 0)


def _check_size(expansions: list["_Expansion"]) -> None:
    if (total := sum(expansion.size for expansion in expansions)) > limits.CASES:
        largest = max(expansions, key=lambda expansion: expansion.size)
        message = f"this test sweeps {largest.size:,} cases and the run {total:,}; the limit is {limits.CASES:,}"
        raise SuiteError(largest.test.mistakes(InvalidCase(message)))


class _Expansion:
    def __init__(self, test: Test, settings: Settings, selection: Selection) -> None:
        self.test, self._selection, self._tolerance = test, selection, settings.tolerance
        self._drafter = Drafter(test.keys, test.document.folder, settings.operators)
        self._builder = JobBuilder(test.origin, test.document.folder, settings)
        self._prefix = f"{test.origin.suite}/{id_text(test.origin.test)}["
        self._ops = selection.ops if test.ops is None else test.ops
        stated = test.keys.get("dtype")
        count = len(stated) if isinstance(stated, list) else test.sweep.most_dtypes()
        self.size = test.sweep.size * (len(selection.dtypes) or count)
        self._has_checked_variables = bool(test.places)  # an importer's tests need no such check
        self.visited = 0
        self.left_out = 0
        self.is_all_excluded = self.ignores_own_dtypes = False
        self.mistakes: dict[Any, Mistake] = {}
        self._mistaken_cases = 0

    def jobs(self, resume_at: int = 0) -> Iterator[Job]:
        """`resume_at` passes over that many of the candidates, which were `visited` before."""
        selection = self._selection
        if selection.ids is not None and not any(case_id.startswith(self._prefix) for case_id in selection.ids):
            return
        if (job := self.test.job) is not None:
            yield from self._ready(job)
            return
        repeats: Counter[int] = Counter()
        replaced: dict[int, Any] = {}
        self.visited, self.is_all_excluded = 0, self.size > 0 and not selection.dtypes
        for combination in self._combinations():
            if self._mistaken_cases >= _MISTAKEN_CASES_PER_TEST:
                return
            try:
                own_dtypes = self._drafter.dtypes(combination.variables())
            except (InvalidCase, Invalid) as error:
                self._record(error, combination)
                continue
            if selection.dtypes and "dtype" in combination.values:
                # Combinations that differ only in the dtype that --dtype replaces are one.
                key = hash((combination.row, combination.label))
                if (first := replaced.setdefault(key, own_dtypes)) != own_dtypes and first:
                    continue
            for turn, dtype in enumerate(selection.dtypes or own_dtypes):
                self.visited += 1
                try:
                    draft = self._drafter.draft(combination.variables(dtype), dtype)
                    if draft is None:
                        continue
                    self.is_all_excluded = False
                    self._check_variables(draft)
                    if not draft.follows_dtype and not self._is_turn_of_fixed(draft, turn):
                        continue
                    case_id = self._unique_id(combination.label, draft.dtype, repeats)
                    is_wanted = not self._ops or draft.operator.name.lower() in self._ops
                    if self.visited > resume_at and is_wanted and selection.wants(case_id):
                        job = self._builder.build(draft, case_id)
                        yield job._replace(origin=self.test.origin_of(combination.row)) if self.test.places else job
                except (InvalidCase, Invalid) as error:
                    if dtype not in own_dtypes and self._is_sound(combination, own_dtypes[0]):
                        self.left_out += 1
                    else:
                        self._record(error, combination)

    def _combinations(self) -> Iterator[Combination]:
        try:
            yield from self.test.sweep
        except (InvalidCase, Invalid) as error:
            self.mistakes.update((mistake, mistake) for mistake in self.test.mistakes(error))

    def _ready(self, job: Job) -> Iterator[Job]:
        case_id, selection = f"{self._prefix}{job.dtype}]", self._selection
        if selection.dtypes and DTYPES[job.dtype] not in selection.dtypes:
            self.left_out = 1
        elif selection.wants(case_id) and not self._ops:
            rules = job.rules if self._tolerance is None else (Rule(self._tolerance),)
            yield job._replace(case=job.case._replace(id=case_id), origin=self.test.origin, rules=rules)

    def _check_variables(self, draft: Draft | UnsupportedDraft) -> None:
        if not self._has_checked_variables and isinstance(draft, Draft):
            self._has_checked_variables = True
            formal = draft.operator.signature_at(draft.opset)
            absent = [each.name for position, each in enumerate(formal.inputs) if position not in draft.inputs]
            for slip in slips(self.test.keys, self.test.sweep, formal.attrs or (), absent):
                (self.mistakes[str(slip)],) = self.test.mistakes(slip)

    def _is_turn_of_fixed(self, draft: Draft | UnsupportedDraft, turn: int) -> bool:
        """A case whose tensors state their own types is one case, however many dtypes are swept."""
        if turn == 0 and self._selection.dtypes and DTYPES[draft.dtype] not in self._selection.dtypes:
            self.left_out += 1
            return False
        self.ignores_own_dtypes |= turn > 0 and "dtype" in self.test.written_keys and not self._selection.dtypes
        return turn == 0

    def _unique_id(self, label: str, dtype: str, repeats: Counter[int]) -> str:
        inner = "-".join(filter(None, (self.test.label, label, dtype)))
        repeats[hash(inner)] += 1
        count = repeats[hash(inner)]
        return f"{self._prefix}{inner}]" if count == 1 else f"{self._prefix}{inner}-{count}]"

    def _is_sound(self, combination: Combination, dtype: DType | None) -> bool:
        try:
            if draft := self._drafter.draft(combination.variables(dtype), dtype):
                self._builder.build(draft, self._prefix)
        except (InvalidCase, Invalid):
            return False
        return True

    def _record(self, error: InvalidCase | Invalid, combination: Combination) -> None:
        """Keeps one mistake for each place, with the first case that shows it."""
        self._mistaken_cases += 1
        for each in Invalid.of(error).errors:
            (mistake,) = self.test.mistakes(each, combination.label, combination.row)
            self.mistakes.setdefault((each.path, mistake.location), mistake)
