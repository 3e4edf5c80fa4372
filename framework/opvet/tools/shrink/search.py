"""The search: tries smaller cases in batches, and keeps each that fails as the first did."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import xxhash

from opvet.core.result import Mismatch, Result
from opvet.numerics.formats import is_float
from opvet.tools.shrink.sizes import hollowed, in_step, refitted, shorter
from opvet.tools.shrink.specimen import Specimen, chunks
from opvet.tools.shrink.structure import flatter, plainer, plainer_in_pairs
from opvet.tools.shrink.symptom import least_error, symptom_of
from opvet.tools.shrink.trials import OutOfTime, Trials, check_clock
from opvet.tools.shrink.validity import Valid, Validator
from opvet.tools.shrink.values import simplified

Step = Callable[[Specimen, Mismatch | None], Iterator[Specimen]]
_STEPS: tuple[Step, ...] = (shorter, plainer, flatter, in_step, hollowed, refitted, plainer_in_pairs)
_LARGEST_BATCH = 32
_BATCH_COST = 1 << 22
_MOST_TRIES = 32
_READABLE_ELEMENTS = 1 << 14


class Failure(NamedTuple):
    case: Valid
    result: Result


class Shrinker:
    """`best` is the smallest failure so far, whenever the search is stopped."""

    def __init__(
        self, trials: Trials, validator: Validator, first: Failure, on_progress: Callable[[Failure], None]
    ) -> None:
        self._trials, self._validator, self._on_progress = trials, validator, on_progress
        self._history = [first]
        self._symptom, self._least_error = symptom_of(first.result), least_error(first.result)
        self._is_costly = first.result.status in ("crash", "timeout")  # each failure then costs a worker
        self._passed: set[bytes] = set()
        self._deadline = math.inf
        self._failed_again: Failure | None = None
        self.tries = 1  # how often a candidate runs; more than once for an intermittent failure

    @property
    def best(self) -> Failure:
        return self._history[-1]

    def shrink(self, deadline: float) -> bool:
        """Whether it ended because nothing smaller fails, and not because time ran out."""
        self._deadline = deadline
        with contextlib.suppress(OutOfTime):
            while True:
                self._cut_down()
                steps = len(self._history)
                operator = self.best.case.specimen.operator
                if operator.reference is not None or operator.is_function:  # or nothing can vouch for other values
                    self._simplify_values()
                # Simpler values may let more go, and an intermittent failure may have hidden from a candidate.
                if len(self._history) > steps and self._cut_down():
                    continue
                if not self._needs_more_tries():
                    return True
        return False

    def confirm(self) -> bool:
        """Goes back to the last case that fails again, given a long timeout. False if even the first does not."""
        stride = 1
        while self.best is not self._failed_again:
            for _ in range(1 if self._is_costly and self.tries == 1 else 3):
                results = self._trials.run([self.best.case.job] * self.tries, is_patient=True)
                if any(map(self._is_same, results)):
                    return True
            if len(self._history) == 1:
                return False
            del self._history[max(len(self._history) - stride, 1) :]
            stride *= 2
        return True

    def _needs_more_tries(self) -> bool:
        if self._symptom is None or self._symptom.status == "timeout" or self.tries == _MOST_TRIES:
            return False
        runs = (2 if self._is_costly else 8) * self.tries
        failures = sum(map(self._is_same, self._trials.run([self.best.case.job] * runs, self._deadline)))
        self._failed_again = self.best if failures else None
        # A candidate that fails as often as this one is then missed about one time in twenty.
        wanted = 1 if failures == runs else min(math.ceil(3 * runs / max(failures, 0.5)), _MOST_TRIES)
        if wanted < 2 * self.tries:
            return False
        self.tries = wanted
        self._passed.clear()
        return True

    def _cut_down(self) -> bool:
        """Repeats each step while it helps, and goes back to the first steps after any later one has."""
        steps, index = len(self._history), 0
        while index < len(_STEPS):
            before = len(self._history)
            while self._try(self._smaller(_STEPS[index])):
                pass
            index = 0 if index and len(self._history) > before else index + 1
        return len(self._history) > steps

    def _smaller(self, step: Step) -> Iterator[Specimen]:
        specimen = self.best.case.specimen
        complexity = specimen.complexity()
        candidates = step(specimen, self.best.result.mismatch)
        return (candidate for candidate in candidates if candidate.complexity() < complexity)

    def _simplify_values(self) -> None:
        """Whole inputs first, and then ever smaller parts of them. Simple values must not cost the diagnosis."""
        tags = set(self.best.result.tags) - {"nondeterministic"}
        specimen, case = self.best.case.specimen, self.best.case.job.case.forward
        sizes = {position: values.size for position, values in specimen.arrays.items() if values.size}
        if specimen.operator.is_function:  # nothing says what its integers must be, as offsets must rise
            sizes = {position: size for position, size in sizes.items() if is_float(case.input(position).dtype)}
        usual = {position: specimen.usual_data(case, position) for position in sizes}
        parts = [(position, 0, size) for position, size in sizes.items()]
        if specimen.elements <= _READABLE_ELEMENTS:
            most = 0 if self._is_costly else 64
            parts += [(position, *part) for position, size in sizes.items() for part in chunks(size, most)]
        for position, start, stop in parts:
            if position not in specimen.numbers():
                while self._try(simplified(self.best.case.specimen, position, usual[position], start, stop), tags):
                    pass

    def _try(self, candidates: Iterable[Specimen], tags: Iterable[str] = ()) -> bool:
        """Keeps the first candidate that fails as it should. Batches grow for as long as none does."""
        valid = self._valid(candidates)
        size = 1 if self._is_costly else self._trials.workers
        while batch := self._batch(valid, size):
            jobs = [case.job for _, case in batch for _ in range(self.tries)]
            results = self._trials.run(jobs, self._deadline)
            for index, (key, case) in enumerate(batch):
                for result in filter(self._is_same, results[index * self.tries : (index + 1) * self.tries]):
                    if all(tag in result.tags for tag in tags):
                        self._history.append(Failure(case, result))
                        self._on_progress(self.best)
                        return True
                self._passed.add(key)
            self._on_progress(self.best)
            size = 1 if self._is_costly else min(2 * size, max(_LARGEST_BATCH, self._trials.workers))
        return False

    def _batch(self, valid: Iterator[tuple[bytes, Valid]], size: int) -> list[tuple[bytes, Valid]]:
        batch, cost = [], 0
        for key, case in itertools.islice(valid, size):
            batch.append((key, case))
            if (cost := cost + case.job.cost) > _BATCH_COST * self._trials.workers:
                break
        return batch

    def _valid(self, candidates: Iterable[Specimen]) -> Iterator[tuple[bytes, Valid]]:
        seen = {_fingerprint(self.best.case.specimen)}
        for candidate in candidates:
            check_clock(self._deadline)
            if (case := self._validator.after(self.best.case, candidate)) is not None:
                key = _fingerprint(case.specimen)
                if key not in self._passed and key not in seen:
                    seen.add(key)
                    yield key, case

    def _is_same(self, result: Result) -> bool:
        return symptom_of(result) == self._symptom and (result.used or 0) >= self._least_error


def _fingerprint(specimen: Specimen) -> bytes:
    cotangents = [each for _, each in specimen.cotangents]
    forms = [each and (each.values.shape, *each[1:]) for each in (*specimen.inputs, *cotangents)], specimen.gradients
    digest = xxhash.xxh3_128(repr((specimen.pinned_opset, specimen.attrs, forms, specimen.outputs)).encode())
    for values in (*specimen.arrays.values(), *(each.values for each in cotangents)):
        digest.update(values.tobytes())
    return digest.digest()
