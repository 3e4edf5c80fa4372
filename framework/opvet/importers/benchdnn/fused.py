"""A problem that no single operator expresses, as a graph: its operands, its operation, its post-ops and its store."""

import contextlib
import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from opvet.cases.graphs import Blueprint, GraphBuilder, Wanted
from opvet.cases.inputs import NOTHING_ASKED, check_data
from opvet.core.case import Case, Tensor
from opvet.core.data import Data, integers, uniform
from opvet.core.errors import require
from opvet.core.job import Source
from opvet.core.operator import Operator
from opvet.core.signature import ONNX_TYPES
from opvet.importers.benchdnn.attributes import BINARY, COMPARISONS, Attributes, PostOp, Spread
from opvet.importers.benchdnn.chain import RESULT, Chain, spread_shape
from opvet.importers.benchdnn.data import about, away_from_zero, scales_near
from opvet.importers.benchdnn.dtypes import TYPES, dtype_of
from opvet.importers.benchdnn.layouts import ROW_MAJOR, Layouts, Unknown, of_tag
from opvet.importers.layers import Layer
from opvet.numerics.formats import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    NAMES,
    DType,
    Shape,
    float_format,
    is_float,
    value_range,
)
from opvet.suite.tensors import WrittenTensor

_SMALL_INTEGERS = 8
_STATISTICS = ("running_mean", "running_var")  # the further outputs of a batch normalisation that trains


@dataclass(frozen=True)
class Fused(Blueprint):
    layer: Layer
    types: tuple[str, ...]  # of the operands that the problem gives a type, and last of the result
    attributes: Attributes
    layouts: Layouts = ROW_MAJOR

    arguments = ("src", "src1", "dst")  # that may have scales and zero points

    @property
    def dtype(self) -> DType | None:
        first = dtype_of(self.types[0])
        return None if len(set(self.types)) == 1 and is_float(first) and first.itemsize > 1 else first

    @property
    def result(self) -> DType:
        return dtype_of(self.types[-1])

    def refusal(self) -> str:
        given = self.attributes
        strays = sorted({*given.scales, *given.zero_points} - {*self.arguments})
        return given.refusal or (f"this problem has no {strays[0]} to scale or shift" if strays else "")

    def build(self, graph: GraphBuilder, operators: Mapping[str, Operator], dtype: DType, data: Data) -> Case:
        own = self
        if self.dtype is None:
            require(is_float(dtype) and dtype.itemsize > 1, f"this graph is not for {NAMES[dtype]}", "dtype")
            own = replace(self, types=(next(key for key in TYPES if TYPES[key] == NAMES[dtype]),) * len(self.types))
        chain = Chain(graph, operators, FLOAT64 if "f64" in own.types else FLOAT32)
        y, size = own.operation(chain, data)
        for op in self.attributes.post_ops:
            y = own._post_op(chain, y, op, size)
        y, *scales = own._stored(chain, y)
        if y in graph.sources or y != graph.steps[-1].output:  # nothing was left to do
            y = chain.step("Identity", y)
        case = graph.case([graph.renamed_last(RESULT), *_STATISTICS[: self.layer.more_outputs], *scales])
        return case._replace(outputs=(case.outputs[0]._replace(layout=self.layouts.dst), *case.outputs[1:]))

    @abstractmethod
    def operation(self, chain: Chain, data: Data) -> tuple[str, float]:
        """Its result, and roughly how large that is."""

    def operand(self, chain: Chain, name: str, position: int, usual: Source, asked: Data) -> str:
        dtype, layout = dtype_of(self.types[position]), self.layouts[position]
        if asked is not NOTHING_ASKED and isinstance(usual, Data):
            usual = (
                asked
                if asked.distribution
                else asked._replace(**{key: getattr(usual, key) for key in Data._fields[:2]})
            )
            check_data(usual, dtype)
        return chain.input(Tensor(name, dtype, tuple(self.layer.inputs[name]["shape"]), layout=layout), usual)

    def parameter(self, chain: Chain, name: str, spread: Spread, shape: Shape, data: Data | None) -> str:
        dtype = dtype_of(spread.dtype)
        if spread.value is not None:
            return chain.literal(name, spread.value, dtype)
        return chain.input(Tensor(name, dtype, shape, constant=True), data or scales_near(1, dtype)[0])

    def spread_over(self, spread: Spread, shape: Shape) -> Shape:
        """Of a scale or a zero point."""
        return spread_shape(spread, shape)

    def post_op_operand(self, chain: Chain, name: str, spread: Spread, shape: Shape, data: Data) -> str:
        own, layout = spread_shape(spread, shape), None
        with contextlib.suppress(Unknown):
            layout = self.layouts.dst if name == "prior" else of_tag(spread.tag, len(own))
        return chain.input(Tensor(name, self._type_of(spread), own, layout=layout), data)

    def _type_of(self, spread: Spread) -> DType:
        return dtype_of(spread.dtype) if spread.dtype else self.result

    def _post_op(self, chain: Chain, y: str, op: PostOp, size: float) -> str:
        if not op.tensors:
            alpha, beta, scale = op.numbers
            return chain.linear(chain.function(y, op.name, alpha, beta), scale)
        shape, spread, dtype = chain[y].shape, op.tensors[0], self._type_of(op.tensors[0])
        if op.name == "sum":
            scale, zero_point = op.numbers
            prior = self.post_op_operand(chain, "prior", spread, shape, about(zero_point, size, dtype))
            return chain.combined("Add", y, chain.linear(chain.linear(prior, 1, -zero_point), scale))
        if op.name == "prelu":
            return chain.combined("PRelu", y, self.post_op_operand(chain, "slope", spread, shape, uniform(-1, 1)))
        data = away_from_zero(dtype) if op.name in ("mul", "div") else about(0, size, dtype)
        y, other = chain.alike(y, self.post_op_operand(chain, op.name, spread, shape, data))
        if op.name == "select":
            condition = self.post_op_operand(chain, "condition", op.tensors[1], shape, integers(0, 1))
            return chain.step("Where", chain.cast(condition, BOOL), y, other)
        y = chain.step(BINARY[op.name], y, other)
        return chain.cast(chain.step("Not", y) if op.name == "ne" else y) if op.name in COMPARISONS else y

    def _stored(self, chain: Chain, y: str) -> list[str]:
        """The output, and its scales where the kernel works them out. oneDNN adds the zero point before it rounds."""
        scale, zero_point = self.attributes.scales.get("dst"), self.attributes.zero_points.get("dst")
        shape, result, divisor, more = chain[y].shape, self.result, None, []
        if scale and scale.mask in ("mx", "dynamic_fp"):
            more = [divisor := self._block_scales(chain, chain.cast(y), scale)]
        elif scale:
            divisor = self.parameter(chain, "y_scale", scale, self.spread_over(scale, shape), None)
        if divisor and (zero_point or result.itemsize > 1 or chain[divisor].shape):
            y, divisor = chain.combined("Div", y, divisor), None
        if zero_point:
            data = about(0, _SMALL_INTEGERS, dtype_of(zero_point.dtype))
            y = chain.combined(
                "Add", y, self.parameter(chain, "y_zero_point", zero_point, self.spread_over(zero_point, shape), data)
            )
        if result.itemsize == 1:
            y, divisor = chain.cast(y, FLOAT32), chain.cast(divisor or chain.literal("one", 1, FLOAT32), FLOAT32)
            return [chain.step("QuantizeLinear", y, divisor, chain.literal("zero", 0, result)), *more]
        return [chain.cast(y if is_float(result) else chain.step("Round", chain.cast(y)), result), *more]

    def _block_scales(self, chain: Chain, y: str, scale: Spread) -> str:
        """Each block's largest value sets its scale. MX rounds both that and the type's own largest down."""
        shape, dtype = chain[y].shape, dtype_of(scale.dtype)
        counts = spread_shape(scale, shape) or (1,) * len(shape)
        blocks = [n for size, count in zip(shape, counts, strict=True) for n in (count, size // max(count, 1))]
        inner = chain.literal("axes", range(1, len(blocks), 2), INT64)
        largest = chain.step("ReduceMax", chain.reshaped(chain.step("Abs", y), blocks), inner, keepdims=0)
        room = float(value_range(self.result)[1])
        if scale.mask == "mx":
            steps = chain.linear(largest, 2.0 ** -math.floor(math.log2(room)))
            return chain.step("Cast", steps, to=ONNX_TYPES[dtype], round_mode="down")
        limits = chain.literal("min", 2 * float_format(dtype).unit), chain.literal("max", value_range(dtype)[1])
        return chain.cast(chain.step("Clip", chain.step("Div", largest, chain.literal("room", room)), *limits), dtype)


@dataclass(frozen=True)
class FusedLayer(Fused):
    """Any operation but a product. It runs in float32, on operands that are converted and scaled first."""

    function: PostOp | None = None  # for eltwise, in place of the layer's operator

    def operation(self, chain: Chain, data: Data) -> tuple[str, float]:
        layer, names = self.layer, [name for name in self.layer.inputs if name != "condition"]
        usual, operands = self._usual_inputs(chain), {}
        for position, name in enumerate(names[: len(self.types) - 1]):
            x = self.operand(
                chain, name, position, self._data(name, dtype_of(self.types[position]), usual[name][1]), data
            )
            argument = self.arguments[position]
            for op, given, drawn in (
                ("Sub", self.attributes.zero_points, integers(0, 1)),
                ("Mul", self.attributes.scales, None),
            ):
                if spread := given.get(argument):
                    own = f"{name}_{'scale' if op == 'Mul' else 'zero_point'}"
                    x = chain.combined(
                        op, x, self.parameter(chain, own, spread, self.spread_over(spread, chain[x].shape), drawn)
                    )
            operands[name] = (
                x if set(self.types) in ({"f16"}, {"bf16"}) and not self.attributes.scales else chain.cast(x)
            )
        dtype = chain[operands[names[0]]].dtype
        if self.function:
            return chain.function(operands[names[0]], self.function.name, *self.function.numbers), 1
        for name, (tensor, source) in usual.items():
            if name not in operands:
                operands[name] = chain.input(tensor._replace(dtype=dtype) if is_float(tensor.dtype) else tensor, source)
        y = chain.graph.add(
            chain.operators[layer.op], [operands[name] for name in layer.inputs], layer.attrs, self._statistics
        )[0]
        if layer.name == "binary-ne":
            y = chain.step("Not", y)
        is_coarse = not all(is_float(dtype_of(name)) for name in self.types)
        return chain.cast(y) if chain[y].dtype == BOOL else y, _SMALL_INTEGERS if is_coarse else 1

    @property
    def _statistics(self) -> dict[int, Wanted]:
        return dict(enumerate(map(Wanted, _STATISTICS[: self.layer.more_outputs]), 1))

    def _usual_inputs(self, chain: Chain) -> dict[str, tuple[Tensor, Source]]:
        """As the operator alone would have them, in floats."""
        alone = GraphBuilder("")
        for name, keys in self.layer.inputs.items():
            dtype = {"axes": INT64, "condition": BOOL}.get(name, chain.wide)
            alone.input(*WrittenTensor(keys, Path()).as_input(name, dtype, NOTHING_ASKED, {}))
        alone.add(chain.operators[self.layer.op], list(self.layer.inputs), self.layer.attrs, self._statistics)
        return {name: (alone.tensors[name], alone.sources[name]) for name in self.layer.inputs}

    def _data(self, name: str, dtype: DType, usual: Source) -> Source:
        op = self.layer.op
        if dtype.itemsize > 1 and is_float(dtype):
            is_coarse = not is_float(self.result) and op != "ReduceProd" and name != "B"
            return (
                usual._replace(scale=usual.scale * _SMALL_INTEGERS) if is_coarse and isinstance(usual, Data) else usual
            )
        if op == "ReduceProd":
            return integers(1, 1, signed=value_range(dtype)[0] < 0)
        if op in ("Log", "Sqrt", "Pow"):
            return integers(1, min(int(value_range(dtype)[1]), _SMALL_INTEGERS))
        return away_from_zero(dtype) if (op, name) == ("Div", "B") else about(0, _SMALL_INTEGERS, dtype)
