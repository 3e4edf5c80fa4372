"""The reference of a chain of steps, with each step's allowance carried through those after it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial

import numpy as np

from opvet.core.case import Case, Step
from opvet.core.operator import Operator
from opvet.core.signature import Parameter, Signature
from opvet.numerics.allowance import exact, rounded
from opvet.numerics.approx import Approx
from opvet.numerics.formats import Array, Shape, convert, is_float
from opvet.numerics.precision import arithmetic, arithmetic_for, computing_with
from opvet.numerics.tiles import Box, Rows, Tiles, boxes, part_of, rows_of
from opvet.operators.carrying import Range, carried, range_of, whole_result

# A part of a chain holds about this many elements of an intermediate, unless its weights are larger.
_PART_ELEMENTS = 1 << 16


def fused_operator(case: Case, operators: Mapping[str, Operator]) -> Operator:
    links = [operators[step.case.op] for step in case.steps]
    is_judged = all(link.allowance is not None for link in links)
    allowance = exact if all(link.allowance is exact for link in links) else rounded
    inputs, outputs = (
        [Parameter(tensor.name) for tensor in tensors if tensor] for tensors in (case.inputs, case.outputs)
    )
    signature = Signature(tuple(inputs), tuple(outputs), None)
    return Operator(case.op, partial(_chain, links), allowance if is_judged else None, signature=signature)


def _chain(links: Sequence[Operator], case: Case, *inputs: Array) -> Tiles:
    """Carrying takes many float64 copies of each intermediate, so the chain is run in the smallest parts it has."""
    given = {tensor.name: x for tensor, x in zip(case.inputs, inputs, strict=True) if tensor}
    rows = [rows_of(link.reference, step.case) for link, step in zip(links, case.steps, strict=True)]
    shape = case.steps[0].case.outputs[0].shape
    is_epilogue = all(
        step.case.outputs[0].shape == shape and each == Rows(len(shape))
        for step, each in zip(case.steps[1:], rows[1:], strict=True)
    )
    split = _by_tiles(links[0], case, given) if is_epilogue else _by_rows(links[0], case, given, rows)
    for box, steps, parts, first in split:
        results = _followed(links, steps, parts, first)
        yield box, [results[tensor.name] for tensor in case.outputs]


_Parts = Iterator[tuple[Box, Sequence[Step], Mapping[str, Array], Approx]]  # with the first step's result


def _by_tiles(operator: Operator, case: Case, given: Mapping[str, Array]) -> _Parts:
    """The first step's own tiles, where the others are elementwise."""
    first, *later = case.steps
    tiles = operator.tiles(first.case, _operands(first, given))
    while True:
        with _as_step(first):
            tile = next(tiles, None)
        if tile is None:
            return
        box, (result, *_) = tile
        names = {name for step in later for name in step.inputs if name and name in given}
        parts = {name: part_of(given[name], box, result.value.ndim) for name in names}
        shapes = {step.output: result.value.shape for step in case.steps}
        yield box, [first, *_resized(later, shapes, parts)], parts, result


def _by_rows(operator: Operator, case: Case, given: Mapping[str, Array], rows: Sequence[Rows]) -> _Parts:
    """Blocks of the leading axes that no step mixes; the whole if there are none."""
    outputs = {step.output: step.case.outputs[0] for step in case.steps}
    shape = case.steps[0].case.outputs[0].shape[: min(each.axes for each in rows)]
    while any(tensor.shape[: len(shape)] != shape for tensor in outputs.values()):
        shape = shape[:-1]
    # For each operand, the ranks with which steps align it, and None if one needs it whole.
    ranks: dict[str, set[int | None]] = {name: {tensor.ndim} for name, tensor in outputs.items()}
    for step, each in zip(case.steps, rows, strict=True):
        for position, name in enumerate(step.inputs):
            is_cut = each.cut is None or position in each.cut
            ranks.setdefault(name or "", set()).add(outputs[step.output].ndim if is_cut else None)
    shape = shape if all(len(found) == 1 for name, found in ranks.items() if name) else ()
    cut = {name: rank for name in given for rank in ranks.get(name, ()) if rank and shape}

    most = max([_PART_ELEMENTS, *(x.size for name, x in given.items() if name not in cut)])
    largest = max(tensor.size for tensor in outputs.values())
    for box in boxes(shape, most * math.prod(shape) // max(largest, 1) if largest else math.prod(shape)):
        parts = {name: part_of(x, box, cut[name]) if name in cut else x for name, x in given.items()}
        sizes = tuple(each.stop - each.start for each in box)
        steps = _resized(case.steps, {name: sizes + y.shape[len(box) :] for name, y in outputs.items()}, parts)
        with _as_step(steps[0]):
            first = whole_result(operator, steps[0].case, _operands(steps[0], parts))
        yield box, steps, parts, first


def _resized(steps: Sequence[Step], results: Mapping[str, Shape], parts: Mapping[str, Array]) -> list[Step]:
    shapes = {**{name: x.shape for name, x in parts.items()}, **results}

    def resized(step: Step) -> Step:
        named = zip(step.case.inputs, step.inputs, strict=False)
        inputs = tuple(tensor._replace(shape=shapes[name]) if tensor and name else tensor for tensor, name in named)
        outputs = (step.case.outputs[0]._replace(shape=shapes[step.output]),)
        return step._replace(case=step.case._replace(inputs=inputs, outputs=outputs))

    return list(map(resized, steps))


def _operands(step: Step, values: Mapping[str, Array]) -> list[Array | None]:
    return [None if name is None else values[name] for name in step.inputs]


def _as_step(step: Step) -> AbstractContextManager[None]:
    outer = arithmetic()
    own = arithmetic_for(step.case, outer.declared, thorough=outer.thorough, may_flush=outer.may_flush)
    return computing_with(own._replace(work=np.promote_types(own.work, outer.work), tracks=outer.tracks))


def _followed(
    links: Sequence[Operator], steps: Sequence[Step], given: Mapping[str, Array], result: Approx
) -> dict[str, Approx]:
    """Every step's result, from that of the first."""
    values = dict(given)
    ranges: dict[str, Range] = {}
    results: dict[str, Approx] = {}
    for operator, step in zip(links, steps, strict=True):
        with _as_step(step):
            uncertain = {name: ranges[name] for name in step.inputs if name in ranges}
            if step is not steps[0]:
                result = carried(operator, step, _operands(step, values), uncertain)
            dtype = step.case.outputs[0].dtype
            # A quick pass clears only what takes half of its room, and a kernel that stores 16 bits takes it all.
            is_doubled = any(each.narrow_type is not None for each in uncertain.values()) and is_float(dtype)
            results[step.output] = result.loosened(result.bound) if is_doubled else result
            values[step.output] = result.value if is_float(dtype) else convert(result.value, dtype)
            if step is not steps[-1] and arithmetic().tracks:
                ranges[step.output] = range_of(result, dtype, is_rounded=operator.allowance is not exact)
    return results
