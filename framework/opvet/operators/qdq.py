"""A group of DequantizeLinears, one operator and a QuantizeLinear, read as the integer kernel that it stands for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from opvet.core.case import Step
from opvet.numerics.formats import FLOAT32, is_float
from opvet.numerics.precision import arithmetic, widen
from opvet.numerics.tiles import computed
from opvet.operators import contrib_qlinear
from opvet.operators.base import Array, Case, Operator, Tiles
from opvet.operators.qlinear import requantised

_PRODUCTS = ("Conv", "Gemm", "MatMul", "Mul")


class _Group(NamedTuple):
    operands: list[Step]  # the DequantizeLinear of each
    core: Step
    has_relu: bool
    last: Step


def with_integer_reading(graph: Operator, case: Case, operators: Mapping[str, Operator]) -> Operator:
    """The graph's operator. For such a group it also admits what the fused kernel may do."""
    group = integer_group(case)
    if group is None:
        return graph
    return replace(graph, reference=partial(_tiles, [operators[step.case.op] for step in case.steps], graph, group))


def integer_group(case: Case) -> _Group | None:
    given = {None, *(tensor.name for tensor in case.inputs if tensor)}
    firsts = {s.output: s for s in case.steps if s.case.op == "DequantizeLinear" and given.issuperset(s.inputs)}
    later = [step for step in case.steps if step.output not in firsts]
    if [step.case.op for step in later[1:]] not in (["QuantizeLinear"], ["Relu", "QuantizeLinear"]):
        return None
    core, last = later[0], later[-1]
    is_chain = [step.inputs[0] for step in later[1:]] == [step.output for step in later[:-1]]
    is_chain &= [y.name for y in case.outputs] == [last.output] and given.issuperset(last.inputs[1:])
    if not is_chain or core.case.op not in (*_PRODUCTS, "Add") or not all(name in firsts for name in core.inputs):
        return None
    operands = [firsts[name] for name in core.inputs if name]
    is_plain = core.case.outputs[0].dtype == FLOAT32 and core.case.attrs.get("alpha", 1) == 1
    is_plain &= core.case.attrs.get("beta", 1) == 1 and last.case.input(1).size == operands[0].case.input(1).size == 1
    levels = (case.outputs[0], *(step.case.input(0) for step in operands))
    if (
        not is_plain
        or any(is_float(x.dtype) for x in levels)
        or not _has_scale_per_channel(core.case, operands[1].case)
    ):
        return None
    return _Group(operands, core, len(later) == 3, last)


def _has_scale_per_channel(core: Case, weights: Case) -> bool:
    """Or one in all, so that the sums can be taken first."""
    rank = weights.input(0).ndim
    if weights.input(1).size == 1 or weights.attrs.get("block_size") or core.op in ("Add", "Mul") or rank < 2:
        return weights.input(1).size == 1
    return weights.attrs["axis"] % rank == (0 if core.op == "Conv" or core.attrs.get("transB") else rank - 1)


def _tiles(links: Sequence[Operator], graph: Operator, group: _Group, case: Case, *inputs: Array) -> Tiles:
    given = {tensor.name: x for tensor, x in zip(case.inputs, inputs, strict=True) if tensor}

    def read(step: Step) -> list[Array]:
        names = (*step.inputs, None)[:3]
        return [given.get(name or "", np.zeros((), np.int8)) for name in names]

    operands, (_, scale, zero) = [read(step) for step in group.operands], read(group.last)
    if group.core.case.op == "Add":
        # A fused sum rounds at the size of its levels, and so by more than its steps would.
        flat = [x.reshape(()) if place else x for operand in operands for place, x in enumerate(operand)]
        tiles = computed(contrib_qlinear.add(case, *flat, scale.reshape(()), zero.reshape(())))
    elif arithmetic().declared.fixed_point_roundings and _has_integer_bias(operands):
        tiles = _products(
            case, group, next(each for each in links if each.name == group.core.case.op), operands, scale, zero
        )
    else:
        assert graph.reference is not None
        yield from graph.reference(case, *inputs)
        return
    for box, y in tiles:
        least = widen(zero).reshape(()) if group.has_relu else np.iinfo(np.int64).min
        yield box, y.but(value=np.maximum(y.value, least), others=tuple(np.maximum(x, least) for x in y.others))


def _has_integer_bias(operands: list[list[Array]]) -> bool:
    """Whether a bias is in the units of the sums, to a rounding or two."""
    if len(operands) < 3:
        return True
    first, second, bias = (widen(operand[1]).ravel() for operand in operands)
    is_alike = bias.size == 1 or second.size in (1, bias.size)
    return is_alike and not operands[2][2].any() and bool((np.abs(bias / (first * second) - 1) < 2.0**-22).all())


def _products(case: Case, group: _Group, core: Operator, operands: list[list[Array]], *output: Array) -> Tiles:
    (x, x_scale, x_zero), (w, w_scale, w_zero), *bias = operands
    op, first, second = group.core.case.op, group.operands[0].case, group.operands[1].case
    is_first_axis = op == "Conv" or group.core.case.attrs.get("transB")
    w_zero = w_zero.reshape(-1, *[1] * (w.ndim - 1) * bool(is_first_axis)) if w_zero.size > 1 else w_zero.reshape(())
    levels = [widen(x) - widen(x_zero).reshape(()), widen(w) - widen(w_zero), *(widen(each[0]) for each in bias)]
    w_scale = w_scale.reshape(-1, *[1] * (w.ndim - 2) * (op == "Conv")) if w_scale.size > 1 else w_scale.reshape(())

    sums = ((places[0], rule()[0]) for places, rule in core.parts(group.core.case, levels))
    fused = case._replace(inputs=(first.input(0), first.input(1), None, second.input(0)))
    scales = x_scale.reshape(()), w_scale, output[0].reshape(())
    yield from requantised(fused, sums, scales, output[1], has_even_ties=False)
