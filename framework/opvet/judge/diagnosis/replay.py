"""A part of a graph with every step's exact result, so that one step can be changed and the rest run again."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from opvet.core.case import Case, Step
from opvet.core.operator import Inputs, Operator
from opvet.judge.expectation import Expectation
from opvet.numerics.formats import Array, convert, is_float
from opvet.numerics.precision import arithmetic_for, computing_with, widen
from opvet.numerics.tiles import Box, rows_of, within
from opvet.operators.graphs import _by_rows

# In elements, of which this many multiply-adds cost one. A diagnosis runs the part some hundred times.
_MOST_WORK, _PRODUCTS_PER_ELEMENT = 1 << 22, 64

Change = Callable[[Inputs], Sequence[Array]]  # gives a step's results in its place


def results_of(operator: Operator, case: Case, inputs: Inputs) -> list[Array]:
    with computing_with(arithmetic_for(case).untracked):
        results = zip(operator.whole_results(case, inputs), case.outputs, strict=True)
        return [widen(y.value) if is_float(tensor.dtype) else convert(y.value, tensor.dtype) for y, tensor in results]


class Replay:
    def __init__(
        self, links: Sequence[Operator], steps: Sequence[Step], given: Mapping[str, Array], box: Box, output: str
    ) -> None:
        self.links, self.steps, self.given, self.box, self._output = links, steps, given, box, output
        self.values = dict(given)
        for index, step in enumerate(steps):
            self.values.update(zip(step.outputs, self.results(index, self.inputs_of(index)), strict=True))

    @classmethod
    def of(cls, expectation: Expectation, position: int, wrong: Array | None = None) -> Self | None:
        """The first part that has any of the `wrong` elements. None if it is too large."""
        case, reference = expectation.case, expectation.operator.reference
        if not case.steps or not isinstance(reference, partial):
            return None
        links = reference.args[0]
        given = {x.name: values for x, values in zip(case.inputs, expectation.inputs, strict=True) if x}
        rows = [rows_of(link.reference, step.case) for link, step in zip(links, case.steps, strict=True)]
        for box, steps, parts, _ in _by_rows(case, given, rows):  # type: ignore[arg-type]
            if wrong is None or within(wrong, box).any():
                is_small = sum(map(_work, links, steps)) <= _MOST_WORK
                return cls(links, steps, parts, box, case.outputs[position].name) if is_small else None
        return None

    @property
    def output(self) -> Array:
        return self.values[self._output]

    def inputs_of(self, index: int) -> Inputs:
        return [self.values[name] if name else None for name in self.steps[index].inputs]

    def results(self, index: int, inputs: Inputs) -> list[Array]:
        return results_of(self.links[index], self.steps[index].case, inputs)

    def later(self, index: int) -> Iterator[int]:
        """The steps that this one's results reach."""
        reached = set(self.steps[index].outputs)
        for other, step in enumerate(self.steps):
            if reached.intersection(step.inputs):
                reached.update(step.outputs)
                yield other

    def is_followed_elementwise(self, index: int) -> bool:
        shape, later = self.steps[index].case.outputs[0].shape, list(self.later(index))
        return self._output in {self.steps[each].output for each in (index, *later)} and all(
            self.steps[each].case.outputs[0].shape == shape
            and rows_of(self.links[each].reference, self.steps[each].case) == (len(shape), None)
            for each in later
        )

    def run(self, changes: Mapping[int, Change], given: Mapping[str, Any] = {}) -> Array:
        """The output, with other steps or other inputs."""
        values, changed = {**self.values, **given}, set(given)
        for index, step in enumerate(self.steps):
            if index in changes or changed.intersection(step.inputs):
                compute = changes.get(index, partial(self.results, index))
                results = compute([values[name] if name else None for name in step.inputs])
                for name, result in zip(step.outputs, results, strict=False):
                    values[name] = np.broadcast_to(result, self.values[name].shape)
                    changed.add(name)
        return values[self._output]


def _work(operator: Operator, step: Step) -> int:
    products = 0 if operator.products is None else operator.products(step.case)
    return products // _PRODUCTS_PER_ELEMENT + sum(x.size for x in (*step.case.inputs, *step.case.outputs) if x)
