"""The reference of a graph: its steps in turn, as one formula."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from opvet.core.case import Case, Step
from opvet.core.operator import Operator
from opvet.core.signature import Parameter, Signature
from opvet.numerics.allowance import exact, rounded
from opvet.numerics.expected import Expected
from opvet.numerics.formats import Array, DType, Shape, coarsest, convert, is_float
from opvet.numerics.precision import arithmetic, arithmetic_for, computing_with, widen
from opvet.numerics.rerun import PLAIN, Rule, evaluation
from opvet.numerics.tiles import Box, Rows, Tiles, boxes, part_of, rows_of

# A part of a graph holds about this many elements of an intermediate, unless its weights are larger.
_PART_ELEMENTS = 1 << 16
# Optimisers fold these into the weights of the product before them.
_SCALINGS = ("Mul", "Div", "BatchNormalization")

_Parts = Iterator[tuple[Box, Sequence[Step], Mapping[str, Array], Rule | None]]  # perhaps with the first step's tile


def graph_operator(case: Case, operators: Mapping[str, Operator]) -> Operator:
    links = [operators[step.case.op] for step in case.steps]
    allowances = {link.allowance for link in links}
    moves = [each for each in allowances if each is not None and not each.rounds and each.signed]
    allowance = None if None in allowances else rounded
    if len(moves) == len(allowances) and not any(link.jumps for link in links):
        allowance = exact._replace(is_formula=True, flushes=any(each.flushes for each in moves))
    last, reorder = case.steps[-1], links[-1].reorder
    is_open_order = last.outputs == tuple(tensor.name for tensor in case.outputs)
    inputs, outputs = (
        [Parameter(tensor.name) for tensor in tensors if tensor] for tensors in (case.inputs, case.outputs)
    )
    signature = Signature(tuple(inputs), tuple(outputs), None)
    return Operator(
        case.op,
        partial(_in_parts, links),
        allowance,
        signature=signature,
        reorder=(lambda _, ys: reorder(last.case, ys)) if reorder and is_open_order else None,
    )


def _in_parts(links: Sequence[Operator], case: Case, *inputs: Array) -> Tiles:
    """Reruns keep many float64 copies, so the graph is run in the smallest parts that it has."""
    given = {tensor.name: x for tensor, x in zip(case.inputs, inputs, strict=True) if tensor}
    rows = [rows_of(link.reference, step.case) for link, step in zip(links, case.steps, strict=True)]
    shape = case.steps[0].case.outputs[0].shape
    is_epilogue = all(y.shape == shape for step in case.steps for y in step.case.outputs)
    is_epilogue &= (
        all(each == Rows(len(shape)) for each in rows[1:])
        and len(case.steps[0].outputs) == 1
        and not _only_stores(case.steps[0])
    )
    names = [tensor.name for tensor in case.outputs]
    is_nested = evaluation() is not PLAIN  # as a step of another graph, its own inputs differ between reruns
    for box, steps, parts, first in _by_tiles(links[0], case, given) if is_epilogue else _by_rows(case, given, rows):
        yield box, partial(_run, links, steps, parts, first, names, is_nested)


def _by_tiles(operator: Operator, case: Case, given: Mapping[str, Array]) -> _Parts:
    """The first step's own tiles, where the others are elementwise."""
    first, *later = case.steps
    tiles, shape = operator.parts(first.case, [given.get(name or "") for name in first.inputs]), case.outputs[0].shape
    while True:
        with _as_step(first, case.steps):
            tile = next(tiles, None)
        if tile is None:
            return
        box = tile[0][0]
        names = {name for step in later for name in step.inputs if name and name in given}
        parts = {name: part_of(given[name], box, len(shape)) for name in names}
        shapes = {name: _extent(box, shape) for step in case.steps for name in step.outputs}
        yield box, [first, *_resized(later, shapes, parts)], parts, tile[1]


def _by_rows(case: Case, given: Mapping[str, Array], rows: Sequence[Rows]) -> _Parts:
    """Blocks of the leading axes that no step mixes; the whole if there are none."""
    outputs = {name: y for step in case.steps for name, y in zip(step.outputs, step.case.outputs, strict=True)}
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
        shapes = {name: _extent(box, y.shape) for name, y in outputs.items()}
        yield box, _resized(case.steps, shapes, parts), parts, None


def _extent(box: Box, shape: Shape) -> Shape:
    return (*(len(range(size)[cut]) for cut, size in zip(box, shape, strict=False)), *shape[len(box) :])


def _resized(steps: Sequence[Step], results: Mapping[str, Shape], parts: Mapping[str, Array]) -> list[Step]:
    shapes = {**{name: x.shape for name, x in parts.items()}, **results}

    def resized(tensors: Any, names: Any) -> Any:
        return tuple(name and tensor._replace(shape=shapes[name]) for tensor, name in zip(tensors, names, strict=False))

    def case_of(step: Step) -> Case:
        inputs, outputs = resized(step.case.inputs, step.inputs), resized(step.case.outputs, step.outputs)
        return step.case._replace(inputs=inputs, outputs=outputs)

    return [step._replace(case=case_of(step)) for step in steps]


def _as_step(step: Step, steps: Sequence[Step]) -> AbstractContextManager[None]:
    outer = arithmetic()
    own = arithmetic_for(step.case, outer.declared, thorough=outer.thorough, may_flush=outer.may_flush)
    folds = (
        any(later.case.op in _SCALINGS and step.output in later.inputs for later in steps)
        and own.operands != own.registers
    )
    return computing_with(own._replace(work=np.promote_types(own.work, outer.work), tracks=outer.tracks, folds=folds))


def _jumps(operator: Operator, step: Step) -> bool:
    dtype = step.case.outputs[0].dtype
    is_smooth = (operator.allowance or rounded).is_formula or (is_float(dtype) and dtype.itemsize > 1)
    return (operator.jumps or not is_smooth) and not _only_stores(step)


def _only_stores(step: Step) -> bool:
    """Such a cast is a stored step like any other, which a fused kernel may leave out."""
    types = (tensor.dtype for tensor in (*step.case.inputs[:1], *step.case.outputs) if tensor)
    return step.case.op in ("Cast", "CastLike") and all(is_float(dtype) and dtype.itemsize > 1 for dtype in types)


def _run(
    links: Sequence[Operator],
    steps: Sequence[Step],
    given: Mapping[str, Array],
    first: Rule | None,
    names: list[str],
    is_nested: bool,
) -> list[Expected]:
    rerun, values = evaluation(), dict(given)
    computed: dict[str, DType] = {}  # the results that differ between reruns, with their types
    # What a jump reads is stored and pushed once for all of its readers, or it would not even equal itself.
    compared = {name for link, step in zip(links, steps, strict=True) if _jumps(link, step) for name in step.inputs}
    settled: set[str | None] = set()
    results: dict[str, Expected] = {}
    read = {name for step in steps for name in step.inputs}
    for operator, step in zip(links, steps, strict=True):
        allowance, is_cast = operator.allowance or rounded, _only_stores(step)
        uncertain = computed.keys() & step.inputs
        is_constant = not (allowance.is_formula or is_cast or is_nested or uncertain)
        with _as_step(step, steps):
            for name in filter(None, step.inputs):
                if name in compared and name in computed and name not in settled and is_float(computed[name]):
                    values[name] = rerun.decided(_stored(values[name], computed[name], operator))[0]
                    settled.add(name)
            operands = [values.get(name or "") for name in step.inputs]
            for position, x in enumerate(step.inputs):
                if x in computed and x not in settled and (allowance.rounds or is_cast):
                    operands[position] = _stored(values[x], computed[x], operator)
            rule = first if first and step is steps[0] else partial(operator.whole_results, step.case, operands)
            if is_cast:
                outputs: Sequence[Expected] = [Expected(widen(operands[0]))]  # type: ignore[arg-type]
            else:
                rule = partial(_typed, operator, step, rule)
                outputs = rerun.primitive(rule, is_constant=is_constant, is_jump=_jumps(operator, step))
        for name, tensor, result in zip(step.outputs, step.case.outputs, outputs, strict=True):
            results[name] = result
            if name in read:
                value = rerun.reading(result)
                values[name] = value if is_float(tensor.dtype) else convert(value, tensor.dtype)
            if allowance.rounds or not is_constant or result.others or result.free is not None:
                computed[name] = tensor.dtype
            if not (allowance.rounds or is_cast) and uncertain and uncertain <= settled:
                settled.add(name)
    # The reruns have spent the last steps' allowances, but an integer's stays.
    return [
        y.but(bound=0.0, noise=None, span=None, signed=False) if y.value.dtype.kind == "f" else y
        for y in map(results.__getitem__, names)
    ]


def _typed(operator: Operator, step: Step, rule: Rule) -> list[Expected]:
    allowance = operator.allowance or rounded
    results = (allowance.in_type(y, tensor.dtype) for y, tensor in zip(rule(), step.case.outputs, strict=True))
    return [result.but(value=widen(result.value)) for result in results]


def _stored(x: Array, dtype: DType, reader: Operator) -> Array:
    """An earlier result of type `dtype`, as a kernel has it."""
    rerun, settings = evaluation(), arithmetic()
    if not is_float(dtype):
        return x
    if settings.declared.wide_intermediates and reader.products is None and dtype.itemsize < 4:
        dtype = settings.registers
    dtype = dtype if settings.passed_through is None else coarsest(dtype, settings.passed_through)
    return rerun.in_range(rerun.stored(x, dtype), dtype)
