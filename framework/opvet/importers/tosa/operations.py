"""TOSA's operators as opvet's, in ONNX's layouts."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opvet.core.errors import Unsupported, require
from opvet.importers.tosa.node import Node, Operand, constant
from opvet.numerics.formats import DTYPES, NAMES, is_float

_ALIKE = {
    **{name.lower(): name for name in ("Add", "Sub", "Abs", "Ceil", "Floor", "Exp", "Log", "Reciprocal")},
    **{name.lower(): name for name in ("Sigmoid", "Tanh", "Erf", "Sin", "Cos", "Identity")},
    **{"maximum": "Max", "minimum": "Min", "clamp": "Clip", "table": "Table"},
}
_REDUCTIONS = {"sum": "ReduceSum", "max": "ReduceMax", "min": "ReduceMin", "product": "ReduceProd"}


class Operation(NamedTuple):
    op: str
    inputs: list[Operand]
    attrs: dict[str, Any]
    output: Operand


def translated(node: Node) -> Operation:
    if node.op in _ALIKE:
        return Operation(_ALIKE[node.op], node.inputs, {}, node.output)
    if op := _REDUCTIONS.get(node.op.removeprefix("reduce_")):
        axes = constant([node.attrs.get("axis", 0)], DTYPES["int64"])
        return Operation(op, [node.inputs[0], axes], {}, node.output)
    if node.op not in _TRANSLATIONS:
        raise Unsupported(f"opvet cannot import TOSA's {node.op}")
    return _TRANSLATIONS[node.op](node)


def _starts_then_ends(pad: list[int]) -> list[int]:
    return [*pad[::2], *pad[1::2]]


def _image(output: Operand) -> Operand:
    return output.channels_first() if output.shape else output


def _zero_points(operands: list[Operand]) -> list[Operand]:
    """Nothing if all are 0, as those of floats must be."""
    is_zero = all(each.values is not None and not each.values.astype(np.float64).any() for each in operands)
    return [] if is_zero or is_float(operands[0].dtype) else [each.reshaped() for each in operands]


def _convolution(node: Node) -> Operation:
    x, w, bias, *zeros = node.inputs
    attrs = {"strides": node.attrs["stride"]}
    if node.op == "transpose_conv2d":
        op, channels = "ConvTranspose", w.shape[0]
        w, attrs["pads"] = _transposed_weights(w, zeros[1], node.attrs["out_pad"])
    else:
        op = "Conv"
        attrs |= {"pads": _starts_then_ends(node.attrs["pad"]), "dilations": node.attrs["dilation"]}
        if node.op == "depthwise_conv2d":
            attrs["group"], w = w.shape[2], w.reshaped(1, *w.shape[:2], math.prod(w.shape[2:])).moved(3, 1, 2, 0)
        w, channels = w.channels_first(), w.shape[0]
    if not is_float(x.dtype):
        inputs = [x.channels_first(), w, bias, *_zero_points(zeros)]
        return Operation(f"{op}IntegerBias", inputs, attrs, _image(node.output))
    if bias.shape == (1,):
        bias = bias._replace(shape=(channels,), values=None if bias.values is None else bias.values.repeat(channels))
    return Operation(op, [x.channels_first(), w, bias], attrs, _image(node.output))


def _transposed_weights(w: Operand, zero: Operand, pad: list[int]) -> tuple[Operand, list[int]]:
    """TOSA's padding adds outputs and ONNX's takes them away. Taps that weigh nothing add them."""
    top, bottom, left, right = (max(each, 0) for each in pad)
    w = w.moved(3, 0, 1, 2)
    shape = (*w.shape[:2], w.shape[2] + top + bottom, w.shape[3] + left + right)
    require(math.prod(shape) <= max(math.prod(w.shape), 1) << 12, f"out_pad {pad} is too large")
    values = None
    if w.values is not None:
        values = np.full(shape, 0 if zero.values is None else zero.values.reshape(()), w.dtype)
        values[..., top : top + w.shape[2], left : left + w.shape[3]] = w.values
    return w._replace(shape=shape, values=values), _starts_then_ends([max(-each, 0) for each in pad])


def _pool(node: Node) -> Operation:
    x, *zeros = node.inputs
    written = node.attrs
    attrs = {"kernel_shape": written["kernel"], "strides": written["stride"], "pads": _starts_then_ends(written["pad"])}
    op = "MaxPool" if node.op == "max_pool2d" else "AveragePool" if is_float(x.dtype) else "AveragePoolInteger"
    return Operation(op, [x.channels_first(), *_zero_points(zeros)], attrs, _image(node.output))


def _matmul(node: Node) -> Operation:
    a, b, *zeros = node.inputs
    return Operation("MatMul" if is_float(a.dtype) else "MatMulInteger", [a, b, *_zero_points(zeros)], {}, node.output)


def _mul(node: Node) -> Operation:
    a, b, shift = node.inputs
    if shift.values is None or not shift.values.any():
        return Operation("Mul", [a, b], {}, node.output)
    return Operation("MulShift", [a, b], {"shift": shift.values.item()}, node.output)


def _rescale(node: Node) -> Operation:
    """Version 1.0 keeps unsigned values in signed tensors."""
    (x, multiplier, shift, x_zero, y_zero), output = node.inputs, node.output
    if node.attrs["rounding_mode"] == "INEXACT_ROUND":
        raise Unsupported("INEXACT_ROUND has no one right result")
    if node.attrs.get("input_unsigned"):
        x, x_zero = map(_unsigned, (x, x_zero))
    if node.attrs.get("output_unsigned"):
        output, y_zero = map(_unsigned, (output, y_zero))
    if not node.attrs.get("per_channel"):
        multiplier, shift = multiplier.reshaped(), shift.reshaped()
    inputs = [x, multiplier, shift, x_zero.reshaped(), y_zero.reshaped()]
    return Operation("Rescale", inputs, {"rounding_mode": node.attrs["rounding_mode"]}, output)


def _unsigned(operand: Operand) -> Operand:
    return operand.viewed(DTYPES["u" + NAMES[operand.dtype].removeprefix("u")])


_TRANSLATIONS: dict[str, Callable[[Node], Operation]] = {
    **dict.fromkeys(("conv2d", "conv3d", "depthwise_conv2d", "transpose_conv2d"), _convolution),
    **dict.fromkeys(("max_pool2d", "avg_pool2d"), _pool),
    **{"matmul": _matmul, "mul": _mul, "rescale": _rescale},
}
