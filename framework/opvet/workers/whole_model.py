"""Judges a whole model, and finds the first node or fusion that makes it wrong.

A tensor that is made an output can undo the fusion that it was part of. So single nodes are judged in a run that
gives every tensor, and fusions in runs of a few nodes that give only their last results.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opvet.cases.parts import known_beforehand, part, with_fixed_shapes
from opvet.core.case import Case, Step
from opvet.core.declarations import parse_precision
from opvet.core.operator import Operator
from opvet.core.tolerance import AUTO
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import Verdict, check_form, judge
from opvet.numerics.formats import BOOL, Array, is_float
from opvet.operators.lookup import operator_of
from opvet.suite.writing import graph_test, node_test

# The backend's outputs and its declared precision, or None if it gave none.
Compute = Callable[[Case, Sequence[Array | None]], tuple[Any, str | None] | None]
Values = Mapping[str, Array]

_SHORTEST_WINDOW, _WINDOW_GROWTH = 8, 4
_NAMED_NODES = 6


class _Run(NamedTuple):
    values: Values  # the model's inputs, and the results that were asked for
    declared: str | None


class Located(NamedTuple):
    verdict: Verdict
    test: dict[str, Any] | None = None  # the wrong part on the values that reached it, as a suite would write it


class ModelCheck:
    def __init__(self, expectation: Expectation, operators: Mapping[str, Operator], compute: Compute) -> None:
        self._case, self._operators, self._compute = expectation.case, operators, compute
        self._inputs, self._known = expectation.inputs, known_beforehand(expectation.case)
        pairs = zip(self._case.inputs, self._inputs, strict=True)
        self._given = {tensor.name: x for tensor, x in pairs if tensor and x is not None}
        self._steps = self._case.steps
        self._makers = {name: index for index, step in enumerate(self._steps) for name in step.outputs}

    def judged(self, outputs: Any, as_a_whole: Callable[..., Verdict], *, is_by_reference: bool) -> Located:
        """`as_a_whole(outputs, explains=...)` compares them with what the case expects.

        Each rounding to integers widens the allowance of all that follows. So a quantised model is judged from one
        quantised tensor to the next, which settles it if the run that shows those gives the very same outputs.
        """
        if problem := check_form(self._case, outputs):
            return self._located() or Located(Verdict(False, message=problem))
        outputs = [np.array(output) for output in outputs]  # a backend may use its buffers again
        ends = [index for index, step in enumerate(self._steps) if self._quantises(step)]
        if is_by_reference and ends:
            ends = sorted({*ends, *(self._makers[y.name] for y in self._case.outputs)})
            if run := self._exposing(ends):
                verdicts = []
                for end in ends:
                    stage = self._stage(end, run.values)
                    verdicts.append(self._verdict(stage, run, self._steps[end].outputs))
                    if not verdicts[-1].passed and (located := self._located(stage, run)):
                        return located
                if all(_is_same(run.values[y.name], got) for y, got in zip(self._case.outputs, outputs, strict=True)):
                    return Located(verdicts[-1]._replace(used=max(each.used or 0 for each in verdicts)))
        if (verdict := as_a_whole(outputs, explains=False)).passed:
            return Located(verdict)
        if located := self._located():
            return located
        verdict = as_a_whole(outputs)
        return Located(verdict._replace(message=f"{verdict.message} No node and no run of nodes is wrong by itself."))

    def _quantises(self, step: Step) -> bool:
        dtype = step.case.outputs[0].dtype
        return dtype != BOOL and dtype.itemsize <= 2 - is_float(dtype) and step.output not in self._known

    def _exposing(self, indices: Sequence[int]) -> _Run | None:
        names = {name for index in indices for name in self._steps[index].outputs}
        case = self._case._replace(outputs=part(self._case, self._steps, (), names).outputs)
        answer = self._compute(case, self._inputs)
        if answer is None or check_form(case, answer[0]):
            return None
        return _Run(
            {**self._given, **{y.name: np.array(x) for y, x in zip(case.outputs, answer[0], strict=True)}}, answer[1]
        )

    def _stage(self, last: int, values: Values) -> list[int]:
        """The steps that lead to the last from `values`."""
        members, pending = set(), [last]
        while pending:
            if (index := pending.pop()) not in members:
                members.add(index)
                pending += [self._makers[name] for name in self._steps[index].inputs if name and name not in values]
        return sorted(members)

    def _as_case(self, steps: Sequence[Step], values: Values, outputs: Any = None) -> tuple[Case, list[Array | None]]:
        if len(steps) > 1:
            case = part(self._case, steps, self._known, outputs)
            return case, [values[x.name] if x else None for x in case.inputs]
        (step,) = steps
        pairs = zip(step.inputs, step.case.inputs, strict=True)
        inputs = tuple(x and x._replace(constant=name in self._known) for name, x in pairs)
        return step.case._replace(inputs=inputs), [values[name] if name else None for name in step.inputs]

    def _judge(self, case: Case, inputs: Any, outputs: Any, declared: str | None, explains: bool) -> Verdict:
        expectation = Expectation(operator_of(case, self._operators), case, inputs)
        return judge(expectation, outputs, [AUTO] * len(case.outputs), parse_precision(declared), explains=explains)

    def _verdict(self, members: Sequence[int], run: _Run, names: Sequence[str], *, explains: bool = False) -> Verdict:
        """Of what some steps gave within the model, from the values that the backend itself had for their inputs."""
        case, inputs = self._as_case([self._steps[index] for index in members], run.values, names)
        return self._judge(case, inputs, [run.values[name] for name in names], run.declared, explains)

    def _cut_out(self, members: Sequence[int], values: Values) -> tuple[Case, list[Array | None]]:
        steps, copies = with_fixed_shapes([self._steps[index] for index in members], self._operators)
        self._known.update(copies)
        return self._as_case(steps, {**values, **{copy: values[name] for copy, name in copies.items()}})

    def _failure_alone(self, members: Sequence[int], values: Values, *, explains: bool = False) -> Verdict | None:
        case, inputs = self._cut_out(members, values)
        answer = self._compute(case, inputs)
        verdict = answer and self._judge(case, inputs, *answer, explains)
        return None if not verdict or verdict.passed else verdict

    def _located(self, stage: list[int] | None = None, staged: _Run | None = None) -> Located | None:
        run = self._exposing(range(len(self._steps)))
        values = {**(run.values if run else self._reference_values()), **(staged.values if staged else {})}
        suspects = [(stage, staged)] if stage and staged else []
        for index, step in enumerate(self._steps[: stage[-1] + 1 if stage else None]) if run else ():
            if run and not self._verdict([index], run, step.outputs).passed:
                suspects, values = [([index], run)], dict(run.values)
                break
        # A window that fails after the suspect shows another fault, and a later one.
        limit = suspects[0][0][-1] if suspects else len(self._steps)
        for members in (
            *(each for each, _ in suspects),
            *self._windows(limit, is_near=bool(suspects), has_nodes=not run),
        ):
            if self._failure_alone(members, values):
                members = self._fewest(members, values)
                if verdict := self._failure_alone(members, values, explains=True):
                    return self._told(verdict, members, values, "")
        for members, source in suspects:
            verdict = self._verdict(members, source, self._steps[members[-1]].outputs, explains=True)
            return self._told(verdict, members, values, " It is right when run alone.")
        return None

    def _reference_values(self) -> Values:
        values = dict(self._given)
        for step in self._steps:
            operands = [values[name] if name else None for name in step.inputs]
            values |= zip(step.outputs, self._operators[step.case.op].evaluate(step.case, operands), strict=True)
        return values

    def _windows(self, limit: int, *, is_near: bool, has_nodes: bool) -> Iterator[list[int]]:
        """Ever longer runs of steps that overlap by half. With `is_near`, only those that hold the step `limit`."""
        live = [index for index, step in enumerate(self._steps) if step.output not in self._known]
        yield from ([index] for index in live if has_nodes and index <= limit)
        length = _SHORTEST_WINDOW
        while length < max(len(live), _SHORTEST_WINDOW) * _WINDOW_GROWTH:
            for start in range(0, max(len(live) - length // 2, 1), length // 2):
                members = live[start : start + length]
                if members and (limit in members or not is_near):
                    yield self._with_dequantising(members)
            length *= _WINDOW_GROWTH

    def _with_dequantising(self, members: Sequence[int]) -> list[int]:
        """A runtime would run a quantised layer that lacked one of its DequantizeLinears in another way."""
        makers = {self._makers.get(name or "") for index in members for name in self._steps[index].inputs}
        return sorted({*members, *(i for i in makers if i is not None and "Dequantize" in self._steps[i].case.op)})

    def _fewest(self, members: list[int], values: Values) -> list[int]:
        """Later steps are dropped first, so that of two faults the earlier stays."""
        size = len(members)
        while size > 1:
            size = (size + 1) // 2
            for end in range(len(members), 0, -size):
                rest = self._with_dequantising(members[: max(end - size, 0)] + members[end:])
                if 0 < len(rest) < len(members) and self._failure_alone(rest, values):
                    members = rest
        return members

    def _name(self, step: Step) -> str:
        return f"{step.case.op} '{step.output if step.case.id == self._case.id else step.case.id}'"

    def _told(self, own: Verdict, members: list[int], values: Values, remark: str) -> Located:
        steps = [self._steps[index] for index in members]
        main = [step for step in steps if "Dequantize" not in step.case.op] or steps
        names = list(map(self._name, main))
        listed = ", ".join(names[:_NAMED_NODES]) + f" and {len(names) - _NAMED_NODES} more" * (
            len(names) > _NAMED_NODES
        )
        where = f"the node {listed}" if len(steps) == 1 else f"the fusion of {len(steps)} nodes with {listed}"
        if steps[-1].output in self._known:  # a weight's own name says little
            where += next((f", which feeds {self._name(s)}" for s in self._steps if steps[-1].output in s.inputs), "")
        message = f"The model first goes wrong at {where}. {own.message}{remark}"
        case, inputs = self._cut_out(members, values)
        test = graph_test(case, inputs, self._operators) if case.steps else node_test(case, inputs, self._operators)
        return Located(own._replace(message=message), test)


def _is_same(first: Array, second: Array) -> bool:
    return first.tobytes() == np.asarray(second).tobytes()
