"""The part of a wrong output that explanations are tried on, and the steps in which they can be tried."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from opvet.core.case import Case
from opvet.core.operator import Inputs, Operator
from opvet.judge.diagnosis.finding import Finding
from opvet.judge.diagnosis.fit import Errors
from opvet.judge.diagnosis.replay import Change, Replay, results_of
from opvet.judge.evidence import Evidence
from opvet.judge.expectation import Expectation
from opvet.numerics.formats import Array, is_float
from opvet.numerics.precision import arithmetic, computing_with
from opvet.numerics.tiles import Box, part_of, rows_of, within

# A mistake that tiles the reference differently is tried on the whole output, if that is no larger than this.
WORTH_WHOLE = 1 << 17
_STRAY_SHARE, _STRAY_ALLOWANCES = 1 / 4096, 4

Altered = tuple[Case, Inputs]


class Node(NamedTuple):
    """A step of the graph, with its exact inputs."""

    number: int
    operator: Operator
    case: Case
    inputs: Inputs
    is_alone: bool

    @property
    def name(self) -> str:
        return f"step {self.number + 1} ({self.case.op})"

    def blamed(self, finding: Finding) -> Finding:
        return finding if self.is_alone else finding.after(f"In {self.name}:")


@dataclass(frozen=True)
class Sample:
    """Of one operator, the leading tiles up to one with errors in it. Of a graph, its first part with errors."""

    expectation: Expectation
    position: int
    output: Array
    boxes: list[Box]
    pieces: list[int]  # the numbers of the reference's pieces that gave them
    errors: Errors
    replay: Replay | None

    @classmethod
    def of(cls, expectation: Expectation, evidence: Evidence) -> Self | None:
        if expectation.operator.reference is None or not evidence.leading:
            return None
        wrong = evidence.wrong if evidence.mismatch.wrong else None
        replay = None if evidence.box else Replay.of(expectation, evidence.position, wrong)
        if replay is not None:
            boxes = [replay.box]
            expected, allowed = (within(each, replay.box).ravel() for each in (evidence.expected, evidence.allowed))
        else:
            boxes = [box for _, box, _ in evidence.leading]
            expected = joined([comparison.expected for *_, comparison in evidence.leading])
            allowed = joined([np.broadcast_to(each.allowed, each.share.shape) for *_, each in evidence.leading])
        got, is_wrong = (joined([within(array, box) for box in boxes]) for array in (evidence.output, evidence.wrong))
        if evidence.mismatch.wrong and not is_wrong.any():
            return None
        errors = Errors(evidence.output.dtype, got.astype(expected.dtype), expected, allowed, is_wrong)
        if expectation.operator.products and _are_strays(errors, evidence.mismatch.wrong):
            return None
        pieces = [number for number, *_ in evidence.leading]
        sample = cls(expectation, evidence.position, evidence.output, boxes, pieces, errors, replay)
        if not expectation.given:
            return sample
        return replace(sample, errors=replace(errors, reference=sample.with_step(sample.last, *sample.last[2:4])))

    @cached_property
    def nodes(self) -> list[Node]:
        """A graph that is too large to replay counts as one step."""
        if (replay := self.replay) is None:
            return [Node(0, *self.expectation[:3], True)]
        return [
            Node(index, link, step.case, replay.inputs_of(index), len(replay.steps) == 1)
            for index, (link, step) in enumerate(zip(replay.links, replay.steps, strict=True))
        ]

    @property
    def last(self) -> Node:
        """The step that gives this output."""
        name = self.expectation.case.outputs[self.position].name
        steps = self.replay.steps if self.replay else ()
        return self.nodes[next((index for index, step in enumerate(steps) if name in step.outputs), 0)]

    def with_step(self, node: Node, case: Case, inputs: Inputs) -> Array | None:
        return self.with_steps({node.number: lambda _: (case, inputs)})

    def with_steps(self, alterations: Mapping[int, Callable[[Inputs], Altered]]) -> Array | None:
        """The values, if some steps had other attributes or inputs. None if that is no valid case of this shape."""
        if self.replay is None:
            return _unless_invalid(lambda: self._leading(*alterations[0](self.expectation.inputs)))

        def results(index: int, inputs: Inputs) -> list[Array]:
            return results_of(self.nodes[index].operator, *alterations[index](inputs))

        return self.replayed({index: partial(results, index) for index in alterations})

    def changed_input(self, position: int, x: Any, change: Callable[[Array], Array]) -> Array:
        """Of a large input, only the rows that the sample reads. A product's may share a scale with all."""
        operator, case = self.expectation[:2]
        axes, cut = rows_of(operator.reference, case)
        is_cut = axes and x.ndim == self.output.ndim and (cut is None or position in cut)
        if x.size <= WORTH_WHOLE or self.replay or operator.products or not is_cut:
            return change(x)
        parts = [(box[:axes], change(part_of(x, box[:axes], self.output.ndim))) for box in self.boxes]
        result = np.zeros(x.shape, parts[0][1].dtype)
        for box, part in parts:
            part_of(result, box, self.output.ndim)[...] = part
        return result

    def with_given(self, inputs: Inputs) -> Array | None:
        """The values, if the whole case had these inputs."""
        return _unless_invalid(lambda: self._leading(self.expectation.case, inputs))

    def with_result(self, node: Node, result: Array) -> Array | None:
        """The values, if a step gave this in place of its whole first result."""
        return self.part_of(result) if self.replay is None else self.replayed({node.number: lambda _: [result]})

    def replayed(self, changes: Mapping[int, Change], given: Mapping[str, Array] = {}) -> Array | None:
        replay = self.replay
        return None if replay is None else _unless_invalid(lambda: replay.run(changes, given).ravel())

    def _leading(self, case: Case, inputs: Inputs) -> Array | None:
        def own_tiles(chosen: Sequence[int] = ()) -> Iterator[tuple[Box, Array]]:
            pieces = enumerate(self.expectation.operator.pieces(case, inputs))
            for piece in (piece for number, piece in pieces if not chosen or number in chosen):
                if len(piece.places.get(self.position, ())) > self.output.ndim:
                    raise ValueError("the output would have more axes")
                yield from ((box, want.value) for position, box, want in piece.tiles() if position == self.position)

        with computing_with(arithmetic().untracked):
            tiles = [tile for _, tile in zip(self.boxes, own_tiles(self.pieces), strict=False)]
            if any(values.shape != within(self.output, box).shape for box, values in tiles):
                return None
            if [box for box, _ in tiles] == self.boxes:
                return joined([values for _, values in tiles])
            if self.output.size > WORTH_WHOLE:
                return None
            whole = np.zeros(self.output.shape, self.errors.expected.dtype)
            for box, values in own_tiles():
                within(whole, box)[...] = values
            return self.part_of(whole)

    def part_of(self, array: Array) -> Array:
        """The sample's elements of an array that broadcasts to the output, or to the replayed part of it."""
        if self.replay is not None:
            return np.broadcast_to(array, self.replay.output.shape).ravel()
        return joined([within(np.broadcast_to(array, self.output.shape), box) for box in self.boxes])

    def places(self, chosen: Array) -> tuple[Array, ...]:
        """Where some of the sample's elements lie in the same."""
        shape = self.output.shape if self.replay is None else self.replay.output.shape
        axes: Sequence[Array] = np.indices(shape, sparse=True)
        return tuple(self.part_of(axis)[chosen] for axis in axes)


def _are_strays(errors: Errors, wrong: int) -> bool:
    """A few elements that are far out. A mistake in a product reaches whole rows, and its trials are costly."""
    got, expected, allowed = (x[errors.is_wrong] for x in (errors.got, errors.expected, errors.allowed))
    is_few = is_float(errors.dtype) and 0 < wrong <= _STRAY_SHARE * errors.got.size
    return is_few and bool((np.abs(got - expected) > _STRAY_ALLOWANCES * allowed).all())


def _unless_invalid(compute: Callable[[], Array | None]) -> Array | None:
    try:
        return compute()
    except Exception:  # references are written for valid cases only
        return None


def joined(tiles: Sequence[Array]) -> Array:
    return np.concatenate([tile.ravel() for tile in tiles])


def replaced(items: Sequence[Any], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])


def with_inputs(case: Case, inputs: Inputs, **attrs: Any) -> Altered:
    """The case for inputs of other shapes, and for other attributes."""
    tensors = tuple(
        None if tensor is None or x is None else tensor._replace(shape=x.shape)
        for tensor, x in zip(case.inputs, inputs, strict=True)
    )
    return case._replace(inputs=tensors, attrs={**case.attrs, **attrs}), inputs
