"""One gradient of a product as a forward operator, for a backend that has no backward kernels."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opvet.core.case import GRAD, Case, Tensor
from opvet.core.errors import Unsupported
from opvet.core.job import Job, Source
from opvet.numerics.formats import Array, Shape
from opvet.operators.windows import Axis, transposed_axes, window_axes


class _Operand(NamedTuple):
    tensor: Tensor
    source: Source | None

    def changed(self, shape: Shape, change: Callable[[Array], Array]) -> "_Operand":
        """Data that is yet to be drawn needs only the new shape."""
        source = change(self.source) if isinstance(self.source, np.ndarray) else self.source
        return _Operand(self.tensor._replace(shape=shape), source)

    def exchanged(self, groups: int = 1) -> "_Operand":
        """From [images, groups × channels, ...] to [channels, groups × images, ...]."""
        images, channels, *area = self.tensor.shape
        split, shape = (images, groups, channels // groups, *area), (channels // groups, groups * images, *area)
        plain = self._replace(tensor=self.tensor._replace(layout=None))
        return plain.changed(shape, lambda x: x.reshape(split).swapaxes(0, 2).reshape(shape))


_Lowered = tuple[str, list[_Operand], dict[str, Any], Shape]


def lowered(job: Job) -> tuple[Job, str]:
    """Also the note for its result. `job` is a lone product that asks for the gradient of one factor."""
    case = job.case
    x, w, cotangent = (_Operand(case.input(position), job.sources[position]) for position in (0, 1, -1))
    wanted = x.tensor if x.tensor.name in case.gradients else w.tensor
    lower = _of_gemm if case.op == "Gemm" else _of_convolution
    op, operands, attrs, shape = lower(case, wanted is w.tensor, x, w, cotangent)
    names = "AB" if op == "Gemm" else "XW"
    inputs = tuple(each.tensor._replace(name=name) for each, name in zip(operands, names, strict=True))
    forward = case.forward._replace(op=op, attrs=attrs, inputs=inputs, outputs=(Tensor("Y", wanted.dtype, shape),))
    rules = tuple(rule._replace(output=None) for rule in job.rules if rule.output in (None, wanted.name + GRAD))
    note = f"the backend computes no gradients, so that of {wanted.name} is lowered to a forward {op}"
    if any(each and each.layout for each in case.inputs) and not any(each.layout for each in inputs):
        note += ", without the layouts"
    note += "".join(f"; that of {name} is not checked" for name in case.gradients if name != wanted.name)
    sources = tuple(each.source for each in operands)
    return job._replace(case=forward, sources=sources, rules=rules, expect=(), cost=job.cost // 3), note


def _of_gemm(case: Case, of_second: bool, a: _Operand, b: _Operand, cotangent: _Operand) -> _Lowered:
    flip_a, flip_b = case.attrs["transA"], case.attrs["transB"]
    factors = [(a, 1 - flip_a), (cotangent, 0)] if of_second else [(cotangent, 0), (b, 1 - flip_b)]
    if flip_b if of_second else flip_a:
        factors = [(operand, 1 - flip) for operand, flip in reversed(factors)]
    attrs = {**case.attrs, "transA": factors[0][1], "transB": factors[1][1]}
    return "Gemm", [operand for operand, _ in factors], attrs, (b if of_second else a).tensor.shape


def _of_convolution(case: Case, of_weights: bool, x: _Operand, w: _Operand, cotangent: _Operand) -> _Lowered:
    """A ConvTranspose is the gradient of a Conv's input, and the other way round."""
    sizes, groups = (x.tensor.shape[2:], w.tensor.shape[2:]), case.attrs["group"]
    if case.op == "Conv":
        axes, large, small = window_axes(case, *sizes), x, cotangent
    else:
        axes = [a._replace(size=a.output, output=a.size) for a in transposed_axes(case, *sizes)]
        large, small = cotangent, x
    if any(axis.before < 0 or axis.span <= axis.before for axis in axes):
        raise Unsupported("the backend computes no gradients, and no forward operator has this padding")
    if of_weights:
        # Images and channels trade places, as do strides and dilations. The result is [ic / g, oc, kernel...].
        traded = [Axis(a.size, a.output, a.dilation, a.stride, a.before, a.after, a.kernel) for a in axes]
        return _convolution(large.exchanged(groups), small.exchanged(), traded, groups)
    if case.op != "Conv":
        return _convolution(cotangent, w, axes, groups)
    extras = [max(axis.size + axis.before - axis.span, 0) for axis in axes]
    return "ConvTranspose", [cotangent, w], {**_attrs(axes, groups), "output_padding": extras}, x.tensor.shape


def _convolution(x: _Operand, w: _Operand, axes: Sequence[Axis], groups: int) -> _Lowered:
    """Without the inputs that would give further outputs."""
    read = (*x.tensor.shape[:2], *(min(a.size, a.span - a.before + a.stride - 1) for a in axes))
    x = x.changed(read, lambda values: values[tuple(map(slice, read))])
    return "Conv", [x, w], _attrs(axes, groups), (read[0], w.tensor.shape[0], *(axis.output for axis in axes))


def _attrs(axes: Sequence[Axis], groups: int) -> dict[str, Any]:
    return {
        "auto_pad": "NOTSET",
        "dilations": [axis.dilation for axis in axes],
        "group": groups,
        "pads": [axis.before for axis in axes] + [max(axis.span - axis.before - axis.size, 0) for axis in axes],
        "strides": [axis.stride for axis in axes],
    }
