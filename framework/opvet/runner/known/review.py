"""Follows a run, to say which entries it found no use for and to update the file."""

from collections import defaultdict
from collections.abc import Mapping

from opvet.core.result import Result
from opvet.runner.causes import Causes
from opvet.runner.known.entries import Entry, Known, Patterns, read_known, unjudged

_NAMED = 8


class Review:
    def __init__(self, known: Known, *, to_update: bool) -> None:
        self._known, self._to_update = known, to_update
        self._facts: dict[str, Mapping[str, str]] = {}
        self._suites: set[str] = set()
        self._matched: defaultdict[Entry, set[str]] = defaultdict(set)  # with the exact ids that were seen
        self._failed: set[Entry] = set()
        self._causes = Causes()
        self._results: list[Result] = []  # only those that an update has to do with

    def add(self, result: Result, facts: Mapping[str, str]) -> None:
        self._facts[result.backend] = facts
        self._suites.add(result.suite)
        result = unjudged(result)
        entries = self._known.matching(result, facts)
        for entry in entries:
            self._matched[entry] |= entry.ids.exact & {result.id}
            if result.is_bad:
                self._failed.add(entry)
        if self._to_update:
            self._causes.add(result)
        if self._to_update and (entries or result.is_bad):
            mismatch = result.mismatch and result.mismatch._replace(error_map=())
            self._results.append(result._replace(mismatch=mismatch, detail="", rerun=""))

    def finish(self, *, is_complete: bool, is_partial: bool) -> list[str]:
        name = self._known.document.name
        if not is_complete:
            return [f"{name} is left as it was, because the run stopped early"] if self._to_update else []
        notices = [] if is_partial or self._known.is_builtin else self._unused()
        if self._to_update:
            from opvet.runner.known.update import update

            # Read again, since someone may have edited the file during the run.
            known, results = read_known(name, to_update=True), list(self._causes.named(self._results))
            notices += update(known, results, self._causes.found, self._facts, is_partial=is_partial)
        return notices

    def _unused(self) -> list[str]:
        notices, elsewhere = [], []
        for entry in self._known.entries:
            if entry in self._matched:
                unseen = sorted(each for each in entry.ids.exact - self._matched[entry] if self._is_of_run(each))
                if unseen:
                    notices.append(f"{entry.location}: {len(unseen):,} id(s) match no case, such as {unseen[0]}")
                if entry.spec.some and entry not in self._failed and not self._to_update:
                    notices.append(f"{entry.location}: none of this entry's cases fails in this run ({entry.reason})")
            elif any(entry.is_for(label, facts.get("version", "")) for label, facts in self._facts.items()) and (
                not entry.ids or any(map(self._is_of_run, entry.spec.id))
            ):
                notices.append(f"{entry.location}: this entry matches no case of the run ({entry.reason})")
            else:
                elsewhere.append(entry.location)
        if len(notices) > _NAMED:
            notices[_NAMED:] = [f"and {len(notices) - _NAMED:,} more such entries"]
        if elsewhere:
            places = ", ".join(elsewhere[:_NAMED]) + ", ..." * (len(elsewhere) > _NAMED)
            notices.append(f"unused, being for another suite, backend or version: {places}")
        return notices

    def _is_of_run(self, pattern: str) -> bool:
        suite, slash, _ = pattern.partition("/")
        return not slash or any(map(Patterns([suite]).__contains__, self._suites))
