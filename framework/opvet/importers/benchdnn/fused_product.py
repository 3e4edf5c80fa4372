"""A convolution or a matrix product with scales, zero points, mixed types or groups, as the start of a graph."""

import math
from dataclasses import dataclass

import numpy as np

from opvet.cases.graphs import Wanted
from opvet.core.case import Tensor
from opvet.core.data import Data
from opvet.importers.benchdnn.attributes import Spread
from opvet.importers.benchdnn.chain import Chain, spread_shape
from opvet.importers.benchdnn.data import Factor, Sized, about, sized_product
from opvet.importers.benchdnn.dtypes import dtype_of
from opvet.importers.benchdnn.fused import Fused
from opvet.numerics.formats import FLOAT32, INT64, DType, Shape, is_float, value_range

_SCALAR_MASKS = ("0", "common", "host_scalar")


@dataclass(frozen=True)
class FusedProduct(Fused):
    """`types` are those of the two factors, of the bias if it is stated, and of the result."""

    is_matmul: bool = False
    group_sizes: tuple[int, ...] = ()  # of a grouped product: its rows, or its terms if the weights are one matrix

    arguments = ("src", "wei", "dst")

    def refusal(self) -> str:
        zero_point = self.attributes.zero_points.get("wei")
        if self.layer.op == "ConvTranspose" and zero_point and zero_point.mask not in _SCALAR_MASKS:
            return "ConvTranspose's weights have no axis of output channels, for their zero points"
        return super().refusal()

    def spread_over(self, spread: Spread, shape: Shape) -> Shape:
        return spread_shape(spread, shape, is_matrix=self.is_matmul)

    def post_op_operand(self, chain: Chain, name: str, spread: Spread, shape: Shape, data: Data) -> str:
        if self.group_sizes and spread.mask in _SCALAR_MASKS:
            each = (len(self.group_sizes), *[1] * (len(shape) - 1))
            return self._by_row(chain, chain.input(Tensor(name, dtype_of(spread.dtype), each), data))
        return super().post_op_operand(chain, name, spread, shape, data)

    def operation(self, chain: Chain, data: Data) -> tuple[str, float]:
        """A scale that is the same all along a sum multiplies the sums, as in an integer kernel."""
        names = list(self.layer.inputs)
        sized = sized_product([self._factor(0), self._factor(1)], self._terms(), self.result, self.attributes)
        factors = [self.operand(chain, names[i], i, sized.factors[i], data) for i in (0, 1)]
        zero_points = [self._zero_point(chain, factors[i], i, sized) for i in (0, 1)]
        early: list[str | None] = [None, None]
        late: list[str] = []
        for i in (0, 1):
            if spread := self.attributes.scales.get(self.arguments[i]):
                shape, is_late = self._scale_shape(spread, chain[factors[i]].shape, i)
                scale = self.parameter(chain, f"{names[i]}_scale", spread, shape, sized.scales[i])
                if is_late:
                    late.append(scale)
                else:
                    early[i] = scale

        types = {chain[x].dtype for x in factors}
        if self._is_integer(chain, factors, zero_points) and not any(early):
            y, bias = chain.cast(self._integer_product(chain, factors, zero_points)), self._bias(chain, sized)
        else:
            is_half = types in ({dtype_of("f16")}, {dtype_of("bf16")}) and not any((*early, *zero_points))
            is_half &= self.result in (*types, chain.wide)
            if not is_half:
                factors = [_dequantised(chain, *each) for each in zip(factors, early, zero_points, strict=True)]
            into = self.result if is_half else chain.wide
            takes_bias = not late and not self.group_sizes and not (self.is_matmul and chain[factors[0]].ndim > 2)
            bias = self._bias(chain, sized, within=chain[factors[0]].dtype if takes_bias else None)
            if bias and takes_bias and chain[bias].dtype == chain[factors[0]].dtype:
                return chain.step(self.layer.op, *factors, bias, into=into, **self.layer.attrs), sized.size
            op = "MatMul" if self.is_matmul else self.layer.op
            y = (
                self._grouped(chain, factors[0], factors[1], into)
                if self.group_sizes
                else chain.step(op, *factors, into=into, **self.layer.attrs)
            )
        for scale in late:
            y = chain.combined("Mul", y, scale)
        return chain.combined("Add", y, bias) if bias else y, sized.size

    def _terms(self) -> float:
        x, w = (keys["shape"] for keys in list(self.layer.inputs.values())[:2])
        if self.layer.op == "ConvTranspose":
            return x[1] / self.layer.attrs["group"] * math.prod(w[2:]) / math.prod(self.layer.attrs["strides"])
        if self.layer.op == "Conv":
            return math.prod(w[1:])
        return x[-1] / len(self.group_sizes) if self.group_sizes and len(w) == 2 else x[-1]

    def _factor(self, position: int) -> Factor:
        argument, dtype = self.arguments[position], dtype_of(self.types[position])
        scale, zero_point = self.attributes.scales.get(argument), self.attributes.zero_points.get(argument)
        centre = 0.0 if zero_point is None else zero_point.value
        if centre is None and zero_point:
            is_signed = value_range(dtype)[0] < 0
            centre = (
                0 if is_signed else (min(value_range(dtype)[1], value_range(dtype_of(zero_point.dtype))[1]) + 1) // 2
            )
        return Factor(dtype, int(centre or 0), 1.0 if scale is None else scale.value or dtype_of(scale.dtype))

    def _zero_point(self, chain: Chain, x: str, position: int, sized: Sized) -> str | None:
        """benchdnn's default type, s32, gives way to the operand's own, which ONNX's operators need."""
        if (spread := self.attributes.zero_points.get(self.arguments[position])) is None:
            return None
        tensor, centre = chain[x], self._factor(position).centre
        low, high = value_range(tensor.dtype)
        if spread.dtype == "s32" and not is_float(tensor.dtype) and low <= centre <= high:
            spread = spread._replace(dtype=self.types[position])
        shape = self.spread_over(spread, tensor.shape)
        if position and not self.is_matmul and spread.mask not in _SCALAR_MASKS:
            shape = (tensor.shape[0], *[1] * (tensor.ndim - 1))
        data = about(centre, sized.reaches[position] / 8, dtype_of(spread.dtype))
        return self.parameter(chain, f"{x}_zero_point", spread, shape, data)

    def _scale_shape(self, spread: Spread, shape: Shape, position: int) -> tuple[Shape, bool]:
        """Also whether it multiplies the sums."""
        if position and not self.is_matmul:
            return () if spread.mask in _SCALAR_MASKS else self._channels(), True
        own = self.spread_over(spread, shape)
        return own, not own or (self.is_matmul and not self.group_sizes and own[-1 - position] == 1)

    def _channels(self) -> Shape:
        _, channels, *area = self.layer.output["shape"]
        return (channels, *[1] * len(area))

    def _bias(self, chain: Chain, sized: Sized, within: DType | None = None) -> str | None:
        """In the operator's own shape if its type is `within`, and otherwise ready to be added."""
        if len(self.layer.inputs) < 3:
            return None
        name, keys = list(self.layer.inputs.items())[2]
        is_plain = len(set(self.types)) == 1 and self.dtype is None
        dtype = dtype_of(self.types[2]) if self.types[3:] or is_plain else chain.wide
        shape = tuple(keys["shape"]) if self.is_matmul or (within is not None and dtype == within) else self._channels()
        if not self.group_sizes:
            return chain.input(Tensor(name, dtype, shape), about(0, sized.size, dtype))
        each = (len(self.group_sizes), *[1] * (len(shape) - 2), self.layer.output["shape"][-1])
        return self._by_row(chain, chain.input(Tensor(name, dtype, each), about(0, sized.size, dtype)))

    def _is_integer(self, chain: Chain, factors: list[str], zero_points: list[str | None]) -> bool:
        """Whether ConvInteger or MatMulInteger takes them."""
        pairs = zip(factors, zero_points, strict=True)
        are_plain = all(z is None or (chain[z].shape, chain[z].dtype) == ((), chain[x].dtype) for x, z in pairs)
        is_taken = self.layer.op != "ConvTranspose" and not self.group_sizes
        return is_taken and are_plain and {*self.types[:2]} <= {"s8", "u8"}

    def _integer_product(self, chain: Chain, factors: list[str], zero_points: list[str | None]) -> str:
        x, w = factors
        zero_points = zero_points if zero_points[1] else list(filter(None, zero_points))
        if self.layer.op == "Conv":
            return chain.step("ConvInteger", x, w, *zero_points, **self.layer.attrs)
        return chain.step(
            "MatMulInteger", x, chain.step("Transpose", w) if self.layer.attrs.get("transB") else w, *zero_points
        )

    def _grouped(self, chain: Chain, x: str, w: str, into: DType) -> str:
        """One product for each group."""
        count, by_rows = len(self.group_sizes), chain[w].ndim == 3

        def split(whole: str, axis: int, sizes: tuple[int, ...]) -> tuple[str, ...]:
            inputs = [whole, chain.literal("sizes", sizes, INT64)]
            parts = {group: Wanted(f"{whole}_{group}") for group in range(count)}
            return chain.graph.add(chain.operators["Split"], inputs, {"axis": axis}, parts)

        lefts = split(chain.reshaped(x, (1, *chain[x].shape)), 1 if by_rows else 2, self.group_sizes)
        rights = split(w, 0, (1,) * count if by_rows else self.group_sizes)
        products = [chain.step("MatMul", *pair, into=into) for pair in zip(lefts, rights, strict=True)]
        y = chain.step("Concat", *products, axis=int(by_rows))
        return chain.reshaped(y, chain[y].shape[1:]) if by_rows else y

    def _by_row(self, chain: Chain, each: str) -> str:
        """What each group has of its own, for the rows of the result."""
        if len(self.layer.output["shape"]) > 2:
            return each
        groups = np.repeat(np.arange(len(self.group_sizes)), self.group_sizes)
        return chain.step("Gather", each, chain.literal("groups", groups, INT64))


def _dequantised(chain: Chain, x: str, scale: str | None, zero_point: str | None) -> str:
    """By DequantizeLinear where the scales are in blocks along one axis, as runtimes expect of weights."""
    tensor = chain[x]
    counts = chain[scale].shape if scale else tensor.shape
    blocked = [axis for axis, size in enumerate(tensor.shape) if counts[axis] != size]
    fits = zero_point is None or (chain[zero_point].shape, chain[zero_point].dtype) == (counts, tensor.dtype)
    if scale and len(blocked) == 1 and fits and tensor.dtype.itemsize == 1 and tensor.size and chain.wide == FLOAT32:
        (axis,) = blocked
        inputs = filter(None, (x, chain.cast(scale), zero_point))
        return chain.step("DequantizeLinear", *inputs, axis=axis, block_size=tensor.shape[axis] // counts[axis])
    x = chain.cast(x)
    x = chain.combined("Sub", x, zero_point) if zero_point else x
    return chain.combined("Mul", x, scale) if scale else x
