"""A few combinations in which every value of each axis meets every value of each other axis."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence

# Given a value for some of the axes: whether that is allowed, or else an axis on which the answer depends.
Constraint = Callable[[dict[int, int]], bool | int]


def pair_count(sizes: Sequence[int]) -> int:
    return sum(a * b for a, b in itertools.combinations(sizes, 2))


def covering(sizes: Sequence[int], allowed: Constraint, seed: str) -> list[tuple[int, ...]]:
    """In order, each with the number of a value for every axis. Only pairs that nothing allowed has are left out."""
    return sorted(_Covering(sizes, allowed, seed))


class _Covering:
    """Each combination starts from a pair that is still unmet, and takes the values that meet most others."""

    def __init__(self, sizes: Sequence[int], allowed: Constraint, seed: str) -> None:
        self._sizes, self._allowed, self._random = sizes, allowed, random.Random(seed)
        self._longest_first = sorted(range(len(sizes)), key=lambda axis: -sizes[axis])
        # For an axis, its value and another axis: the other's values that it has yet to meet.
        self._unmet = [[[set(range(other)) for other in sizes] for _ in range(size)] for size in sizes]

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        for first, second in itertools.combinations(self._longest_first, 2):
            pairs = itertools.product(range(self._sizes[first]), range(self._sizes[second]))
            for a, b in sorted(pairs, key=lambda _: self._random.random()):
                if b in self._unmet[first][a][second] and (chosen := self._completed({first: a, second: b})):
                    for (axis, value), (other, its) in itertools.permutations(chosen.items(), 2):
                        self._unmet[axis][value][other].discard(its)
                    yield tuple(chosen[axis] for axis in range(len(self._sizes)))

    def _completed(self, chosen: dict[int, int]) -> dict[int, int] | None:
        answer = self._allowed(chosen)
        if answer is False:
            return None
        best = dict(chosen)
        for axis in self._longest_first:
            if axis not in best:
                best[axis] = self._ranked(axis, best)[0]
        if answer is True or self._allowed(best):
            return best
        tries = (self._completed({**chosen, answer: value}) for value in self._ranked(answer, chosen))
        return next(filter(None, tries), None)

    def _ranked(self, axis: int, chosen: dict[int, int]) -> list[int]:
        gains = [self._random.random() for _ in range(self._sizes[axis])]
        for other, its in chosen.items():
            for value in self._unmet[other][its][axis]:
                gains[value] += 1
        return sorted(range(len(gains)), key=gains.__getitem__, reverse=True)
