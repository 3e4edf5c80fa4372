"""Operators that ONNX defines as a chain of others, and that are judged as that chain."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opvet.core.case import DEFAULT_OPSET, Step
from opvet.core.data import normal
from opvet.core.signature import ONNX_TYPES
from opvet.numerics.expected import Expected
from opvet.numerics.formats import FLOAT32, DType
from opvet.numerics.precision import widen
from opvet.numerics.tiles import TILE_ELEMENTS, Rows, boxes, by_rows
from opvet.operators import arithmetic, casts, convolution, functions, matrix
from opvet.operators.base import Array, Case, Draw, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import require_shape
from opvet.operators.functions import GELU_MODES
from opvet.operators.graphs import graph_operator
from opvet.operators.moves import has_attribute, require_rank

_FAMILIES = (arithmetic, casts, convolution, functions, matrix)
_STANDARD = {each.name: each for family in _FAMILIES for each in family.OPERATORS}


class Stage(NamedTuple):
    op: str
    operands: Sequence[Array | None] = ()  # besides the result of the stage before
    attrs: Mapping[str, Any] = {}
    dtype: DType | None = None  # of its result, if not the case's


def in_turn(case: Case, *stages: Stage) -> Tiles:
    """Standard operators as the steps of a graph. Each one's result has the form of the case's."""
    output, steps = case.outputs[0], list[Step]()
    given: dict[Tensor, Array] = {}
    for number, (op, operands, attrs, dtype) in enumerate(stages):
        tensors = [
            None if x is None else Tensor(f"{number}.{i}", output.dtype, x.shape) for i, x in enumerate(operands)
        ]
        given |= {tensor: x for tensor, x in zip(tensors, operands, strict=True) if tensor and x is not None}
        inputs = (*(steps[-1].case.outputs if steps else ()), *tensors)
        formal = _STANDARD[op].signature_at(DEFAULT_OPSET).attrs or {}
        defaults = {name: each.default for name, each in formal.items() if each.default is not None}
        result = output._replace(name=str(number), dtype=output.dtype if dtype is None else dtype)
        step = Case(case.id, op, DEFAULT_OPSET, {**defaults, **attrs}, inputs, (result,))
        steps.append(Step(step, tuple(x and x.name for x in inputs), (str(number),)))
    graph = case._replace(inputs=tuple(given), outputs=steps[-1].case.outputs, steps=tuple(steps))
    reference = graph_operator(graph, _STANDARD).reference
    assert reference is not None
    yield from reference(graph, *given.values())


@by_rows(lambda case: Rows(case.input(0).ndim))
def swiglu(case: Case, gate: Array, up: Array) -> Tiles:
    yield from in_turn(case, Stage("Swish", [gate], case.attrs), Stage("Mul", [up]))


@by_rows(lambda case: Rows(case.input(0).ndim))
def geglu(case: Case, gate: Array, up: Array) -> Tiles:
    """ONNX has the Gelu of 16-bit values taken in float32. A kernel may still round it before the product."""
    dtype, stages = case.outputs[0].dtype, [Stage("Gelu", [gate], case.attrs)]
    if dtype.itemsize < 4:
        stages = [stages[0]._replace(dtype=FLOAT32), Stage("Cast", (), {"to": ONNX_TYPES[dtype]})]
    yield from in_turn(case, *stages, Stage("Mul", [up]))


def _gated_shape(case: Case, gate: Tensor, up: Tensor) -> Shape:
    require_shape(up, gate.shape)
    return gate.shape


def _gated(name: str, reference: Any, since: int, attribute: str, values: Sequence[Any], **details: Any) -> Operator:
    def sample(draw: Draw) -> Test:
        return {"inputs": [draw.shape()] * 2, "attrs": {attribute: draw.pick(values)}}

    data = {"*": normal(0, 2)}
    return Operator(name, reference, shapes=_gated_shape, data=data, since=since, sample=sample, **details)


def _history(case: Case) -> int:
    return (case.input(1).shape[2] - 1) * case.attrs.get("dilation", 1)


def causal_conv(case: Case, x: Array, weight: Array, bias: Array | None = None, past: Array | None = None) -> Tiles:
    batch, channels, length = x.shape
    whole = np.concatenate((np.zeros((batch, channels, _history(case)), x.dtype) if past is None else past, x), 2)
    if x.size:
        conv = Stage("Conv", [whole, weight, bias], {"group": channels, "dilations": [case.attrs.get("dilation", 1)]})
        for box, tile in in_turn(case, conv, *[Stage("Swish")] * (case.attrs["activation"] != "none")):
            yield {"output": box}, tile
    for box in boxes(case.outputs[1].shape, TILE_ELEMENTS):
        yield {"present_state": box}, [Expected(widen(whole[..., length:][box])).but(signed=True)]


def _causal_shapes(
    case: Case, x: Tensor, weight: Tensor, bias: Tensor | None = None, past: Tensor | None = None
) -> list[Shape]:
    for tensor in (x, weight):
        require_rank(tensor, 3, 3)
    require_shape(weight, (x.shape[1], 1, max(weight.shape[2], 1)))
    require_shape(bias, x.shape[1:2])
    require(case.attrs.get("dilation", 1) > 0, "dilation must be at least 1", "attrs", "dilation")
    require_shape(past, state := (*x.shape[:2], _history(case)))
    return [x.shape, state]


def _sample_causal(draw: Draw) -> Test:
    batch, channels, taps = draw.size(1, 3), draw.size(1, 33), draw.integer(1, 5)
    attrs: Test = {"activation": draw.pick(("none", "silu", "swish"))}
    if has_attribute(draw, "CausalConvWithState", "dilation"):
        attrs["dilation"] = draw.integer(1, 3)
    optional = [channels], [batch, channels, (taps - 1) * attrs.get("dilation", 1)]
    inputs = [[batch, channels, draw.size(0, 65)], [channels, 1, taps]]
    return {"inputs": inputs + [shape if draw.chance() else None for shape in optional], "attrs": attrs}


OPERATORS = [
    _gated("SwiGLU", swiglu, 28, "alpha", (1.0, 1.0, 1.702)),
    _gated("GeGLU", geglu, 29, "approximate", GELU_MODES["approximate"], choices=GELU_MODES),
    Operator(
        "CausalConvWithState",
        causal_conv,
        shapes=_causal_shapes,
        choices={"activation": ("none", "silu", "swish")},
        since=27,
        products=lambda case: case.input(0).size * case.input(1).shape[2],
        sample=_sample_causal,
    ),
]
