"""Recognises the integer arithmetic that a backend may declare."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from opvet.core.operator import Inputs
from opvet.judge.diagnosis.advice import Adviser
from opvet.judge.diagnosis.finding import Finding
from opvet.judge.diagnosis.sample import Altered, Node, Sample
from opvet.numerics.formats import Array, is_float
from opvet.numerics.integer_kernels import activation_steps
from opvet.numerics.precision import widen

_FIXED_POINT = {
    "fixed-point-one-rounding": "rounds once, with ties that do not go to even",
    "fixed-point-two-roundings": "rounds twice, as gemmlowp, LiteRT and CMSIS-NN do",
}
_BLOCKS = (32, 16, 64, 128, 256)
# Of the squared error. A value at a tie may go the other way, and moves a whole row.
_LEFT_UNEXPLAINED = 0.1


def find_integer_arithmetic(sample: Sample, adviser: Adviser) -> Finding | None:
    if is_float(sample.errors.dtype):
        return _int8_activations(sample, adviser)
    requantises = any(
        node.case.op.endswith(("QLinearConv", "QLinearMatMul", "QLinearMul", "QGemm")) for node in sample.nodes
    )
    requantises |= len(sample.nodes) > 1 and sample.nodes[-1].case.op == "QuantizeLinear"
    for declaration, how in _FIXED_POINT.items() if requantises else ():
        finding = Finding("fixed-point", f"The output is as if requantised by a fixed-point multiplier that {how}.")
        if advised := adviser.advised(finding, declaration):
            return advised
    return None


def _int8_activations(sample: Sample, adviser: Adviser) -> Finding | None:
    errors = sample.errors
    products = [node for node in sample.nodes if node.case.op.endswith(("MatMul", "MatMulNBits", "Gemm", "Conv"))]
    products = [node for node in products if is_float(node.case.input(0).dtype)]
    if not products or errors.got.size < 4 or not errors.may_be_noise:
        return None
    for how, rounding in _roundings(products[0]):

        def altered(node: Node, inputs: Inputs, rounding: Any = rounding) -> Altered:
            assert inputs[0] is not None
            return node.case, [rounding(widen(inputs[0])), *inputs[1:]]

        values = sample.with_steps({node.number: partial(altered, node) for node in products})
        if values is None:
            return None
        left, size = errors.error - errors.change_to(values), errors.error @ errors.error
        if left @ left < _LEFT_UNEXPLAINED * size:
            finding = Finding("int8-activations", f"The output is as if the activations were quantised to int8, {how}.")
            return adviser.advised(finding, "int8-activations") or finding
        if left @ left > 64 * size:
            return None  # the kernel errs by far less than any of these ways
    return None


def _roundings(node: Node) -> Iterator[tuple[str, Any]]:
    x, is_image = node.case.input(0), node.case.op.endswith("Conv")
    axes = tuple(range(1, x.ndim)) if is_image else 0 if node.case.attrs.get("transA") else -1
    each = "image" if is_image else "row"
    yield f"with a scale for each {each}", partial(_symmetric, axes=axes)
    yield f"with a scale and a zero point for each {each}", partial(_with_zero_point, axes=axes)
    for block in _BLOCKS if axes == -1 else ():
        if block < x.shape[-1]:
            yield f"in blocks of {block}", partial(_in_blocks, block=block)
    yield "with one scale and zero point", partial(_with_zero_point, axes=None)


def _symmetric(x: Array, axes: Any = -1) -> Array:
    step = activation_steps(x, axes)
    return np.where(step > 0, np.rint(x / step) * step, x)


def _with_zero_point(x: Array, axes: Any) -> Array:
    step = (x.max(axes, keepdims=True, initial=0) - x.min(axes, keepdims=True, initial=0)) / 255
    return np.where(step > 0, np.rint(x / step) * step, x)


def _in_blocks(x: Array, block: int) -> Array:
    return np.concatenate([_symmetric(x[..., start : start + block]) for start in range(0, x.shape[-1], block)], -1)
