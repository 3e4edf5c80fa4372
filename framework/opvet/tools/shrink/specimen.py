"""A case with all of its values at hand, which is what shrinking cuts down."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from opvet.cases.attributes import TYPE_CODES
from opvet.cases.inputs import default_data, make_inputs
from opvet.core.case import DEFAULT_OPSET, GRAD, Case, Step
from opvet.core.job import Job, Source
from opvet.core.operator import Operator
from opvet.core.signature import Signature, parameter_at
from opvet.core.tolerance import AUTO, Tolerance
from opvet.numerics.formats import NAMES, Array, DType, Shape
from opvet.numerics.tiles import within
from opvet.operators.lookup import find_operator, is_main_input, operator_of
from opvet.suite.jobs import Settings, build_job
from opvet.suite.writing import stated, unusual, written_step


class Operand(NamedTuple):
    values: Array
    constant: bool = False
    layout: str | None = None


class Output(NamedTuple):
    name: str
    tolerance: Tolerance
    dtype: DType | None = None  # these two are stated only where the operator would not give them
    shape: Shape | None = None
    expected: Array | None = None
    layout: str | None = None


class Specimen(NamedTuple):
    operator: Operator
    pinned_opset: int | None
    attrs: Mapping[str, Any]  # those that are not at their defaults
    inputs: tuple[Operand | None, ...]
    outputs: tuple[Output, ...]
    steps: tuple[tuple[Operator, Step], ...] = ()  # of a fused kernel
    gradients: tuple[tuple[str, Tolerance], ...] = ()  # by input
    cotangents: tuple[tuple[str, Operand], ...] = ()  # by output
    tolerance: Tolerance = AUTO  # of a function, whose outputs are not known
    tied: tuple[tuple[tuple[int, int], ...], ...] = ()  # groups of inputs' axes whose lengths stay equal
    may_lower: bool = False
    precision: str = ""

    @property
    def has_fixed_form(self) -> bool:
        """Whether only sizes may change, since nothing says what other attributes or ranks would mean."""
        return bool(self.steps) or self.operator.reference is None

    @property
    def opset(self) -> int:
        return self.pinned_opset or DEFAULT_OPSET

    @property
    def signature(self) -> Signature:
        return self.operator.signature_at(self.opset)

    @property
    def arrays(self) -> dict[int, Array]:
        return {position: each.values for position, each in enumerate(self.inputs) if each is not None}

    @property
    def input_values(self) -> list[Array | None]:
        return [None if each is None else each.values for each in self.inputs]

    @property
    def elements(self) -> int:
        return sum(values.size for values in self.arrays.values())

    def name_of(self, position: int) -> str:
        return parameter_at(self.signature.inputs, position).name

    def is_setting(self, position: int) -> bool:
        """Whether the input is an attribute in all but name, such as Reshape's shape."""
        operator, name, _, _ = self._reader(position)
        return name in operator.static and name not in ("X", "boxes", "scores")

    def is_main(self, position: int) -> bool:
        operator, _, place, _ = self._reader(position)
        return is_main_input(operator, self.opset, place)

    def has_own_data(self, position: int) -> bool:
        operator, name, _, _ = self._reader(position)
        return name in operator.data

    def usual_data(self, case: Case, position: int) -> Source:
        """The input's default data in `case`, which is this specimen's."""
        operator, _, place, step = self._reader(position)
        return default_data(operator, case if step is None else case.steps[step].case, place)

    def _reader(self, position: int) -> tuple[Operator, str, int, int | None]:
        """The operator that first reads an input, the input's name and position there, and the step's."""
        name = self.name_of(position)
        for index, (operator, step) in enumerate(self.steps):
            if name in step.inputs:
                place = step.inputs.index(name)
                return operator, step.case.input(place).name, place, index
        return self.operator, name, position, None

    def numbers(self) -> dict[str | int, list[int]]:
        """The integer attributes by name, and the integer settings by position, each as a list."""
        found: dict[str | int, list[int]] = {}
        for name, value in () if self.has_fixed_form else self.attrs.items():
            items = value if isinstance(value, list) else [value]
            if name not in TYPE_CODES and all(type(item) is int for item in items):
                found[name] = list(items)
        for position, values in self.arrays.items():
            if self.is_setting(position) and values.dtype.kind in "iu" and values.ndim < 2:
                found[position] = values.ravel().tolist()
        return found

    def with_numbers(self, changed: Mapping[str | int, list[int]]) -> "Specimen":
        attrs, arrays = {}, {}
        for key, items in changed.items():
            if isinstance(key, str):
                attrs[key] = items if isinstance(self.attrs[key], list) else items[0]
            else:
                old = self.arrays[key]
                arrays[key] = np.array(items).astype(old.dtype).reshape([-1] * old.ndim)
        return self.with_attrs(attrs).with_arrays(arrays)

    def with_attrs(self, changed: Mapping[str, Any]) -> "Specimen":
        """None removes an attribute."""
        return self._replace(attrs=unusual({**self.attrs, **changed}, self.signature))

    def with_arrays(self, changed: Mapping[int, Array]) -> "Specimen":
        inputs = (each and each._replace(values=changed.get(i, each.values)) for i, each in enumerate(self.inputs))
        return self._replace(inputs=tuple(inputs))

    def test(self) -> dict[str, Any]:
        """The keys of a suite's test, with arrays as values."""
        inputs = {
            self.name_of(position): stated(values=each.values, constant=each.constant or None, layout=each.layout)
            for position, each in enumerate(self.inputs)
            if each is not None
        }
        outputs = {
            each.name: stated(
                dtype=None if each.dtype is None else NAMES[each.dtype],
                shape=None if each.shape is None else list(each.shape),
                layout=each.layout,
                tolerance=_written(each.tolerance),
            )
            for each in self.outputs
        }
        formal = self.signature.outputs[: 1 if self.steps else None]
        is_implied = list(outputs) == [each.name for each in formal if not each.optional] and not any(outputs.values())
        expect = {each.name: {"values": each.expected} for each in self.outputs if each.expected is not None}
        return stated(
            op=self.operator.name,
            opset=self.pinned_opset,
            inputs=inputs,
            attrs=dict(self.attrs),
            steps=[written_step(operator, step) for operator, step in self.steps] or None,
            outputs=None if is_implied else outputs,
            expect=expect or None,
            tolerance=_written(self.tolerance),
            precision=self.precision or None,
            **self._gradient_keys(inputs),
        )

    def _gradient_keys(self, inputs: Collection[str]) -> dict[str, Any]:
        if not (asked := {name: tolerance for name, tolerance in self.gradients if name in inputs}):
            return {}
        cotangents = {name: stated(values=each.values, layout=each.layout) for name, each in self.cotangents}
        overrides = [{"output": name + GRAD, "tolerance": _written(own)} for name, own in asked.items() if own != AUTO]
        grad = stated(inputs=list(asked), cotangents=cotangents or None, lower=self.may_lower or None)
        return {"grad": grad, "overrides": overrides or None}

    def with_cotangents_for(self, case: Case) -> "Specimen":
        """Cut down, or repeated, to the shapes of that case's outputs."""

        def fitted(values: Array, shape: Shape) -> Array:
            corner = within(values, tuple(map(slice, shape))) if values.ndim == len(shape) else values
            return np.resize(corner if corner.size else np.ones(1, values.dtype), shape)

        shapes = {y.name: y.shape for y in case.outputs if y.name in case.cotangents}
        pairs = (
            (name, x._replace(values=fitted(x.values, shapes[name]))) for name, x in self.cotangents if name in shapes
        )
        return self._replace(cotangents=tuple(pairs))

    def complexity(self) -> tuple[int, ...]:
        """Every step but those on values lowers this, so shrinking ends."""
        arrays, given = self.arrays.values(), [each for each in self.inputs if each is not None]
        numbers = [number for items in self.numbers().values() for number in items]
        return (
            sum(int(np.prod(np.maximum(values.shape, 1))) for values in arrays),
            len(given) + len(self.outputs) + sum(values.ndim + (not values.size) for values in arrays),
            len(self.attrs) + len(numbers),
            sum(abs(number) + 100 * (number < 0) for number in numbers),
            sum(each.constant + (each.layout is not None) for each in given)
            + sum(each.layout is not None for each in self.outputs)
            + (self.pinned_opset is not None),
            sum(value != 1 for value in self.attrs.values() if isinstance(value, float)),
            len(self.gradients) + sum(bool(x.layout) + bool((x.values != 1).any()) for _, x in self.cotangents),
        )

    def __str__(self) -> str:
        tensors = ", ".join(f"{NAMES[values.dtype]}{list(values.shape)}" for values in self.arrays.values())
        shown = {name: x.tolist() if isinstance(x, np.ndarray) else x for name, x in self.attrs.items()}
        attrs = "".join(f", {name}={f'{x:g}' if isinstance(x, float) else x}" for name, x in shown.items())
        return f"{self.operator.name}({tensors}{attrs})"


def specimen_of(job: Job, settings: Settings, backend: str) -> Specimen:
    """The job with its data drawn, and with the tolerances that hold for `backend`."""
    whole, sources, job = job.case, job.sources, job.forward
    case, operator = job.case, operator_of(job.case, settings.operators)
    operands = [
        None if tensor is None or values is None else Operand(values, tensor.constant, tensor.layout)
        for tensor, values in zip(whole.inputs, make_inputs(operator, whole, sources, settings.seed), strict=True)
    ]
    inputs = tuple(operands[: len(case.inputs)])
    is_opaque = operator.reference is None
    states_shapes = is_opaque and not job.has_open_shapes
    outputs = tuple(
        Output(
            each.name, job.rule_for(backend, each.name).tolerance, each.dtype, each.shape if states_shapes else None
        )._replace(layout=each.layout)
        for each in case.outputs
    )
    steps = tuple((find_operator(step.case.op, settings.operators), step) for step in case.steps)
    attrs = unusual(case.attrs, operator.signature_at(case.opset))
    specimen = Specimen(operator, case.opset if case.opset_pinned else None, attrs, inputs, outputs, steps)
    specimen = specimen._replace(precision=case.precision)
    if operator.is_function:
        gradients = tuple((name, AUTO) for name in whole.gradients)
        tolerance = job.rule_for(backend, "").tolerance
        return specimen._replace(gradients=gradients, tolerance=tolerance, tied=_equal_axes(specimen))
    if not is_opaque:
        # A stated type would not follow a change of attributes or inputs.
        unstated = specimen._replace(outputs=tuple(each._replace(dtype=None) for each in outputs))
        natural = build_job(unstated.test(), settings, case.id).case.outputs
        pairs = zip(outputs, natural, strict=True)
        outputs = tuple(each._replace(dtype=None) if each.dtype == usual.dtype else each for each, usual in pairs)
    expected = job.expect or [None] * len(outputs)
    return specimen._replace(
        outputs=tuple(y._replace(expected=e) for y, e in zip(outputs, expected, strict=True)),
        gradients=tuple((name, job.rule_for(backend, name + GRAD).tolerance) for name in whole.gradients),
        cotangents=tuple(zip(whole.cotangents, filter(None, operands[len(inputs) :]), strict=True)),
        may_lower=job.may_lower,
    )


def _equal_axes(specimen: Specimen) -> tuple[tuple[tuple[int, int], ...], ...]:
    """A function's reference may broadcast an axis of length 1, which its kernel was never meant to take."""
    by_length = defaultdict(list)
    for position, values in specimen.arrays.items():
        for axis, length in enumerate(values.shape):
            by_length[length].append((position, axis))
    return tuple(map(tuple, by_length.values()))


def chunks(size: int, most: int) -> Iterator[tuple[int, int]]:
    """The halves of a range, then its quarters and so on, while there are at most `most` parts."""
    parts = 2
    while parts <= most and parts < 2 * size:
        edges = np.unique(np.linspace(0, size, parts + 1).astype(int)).tolist()
        yield from itertools.pairwise(edges)
        parts *= 2


def _written(tolerance: Tolerance) -> Any:
    if tolerance.kind == "close":
        return {"rtol": tolerance.limit, "atol": tolerance.atol}
    return None if tolerance == AUTO else "exact" if tolerance.kind == "exact" else {tolerance.kind: tolerance.limit}
