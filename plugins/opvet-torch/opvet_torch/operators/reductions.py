"""Reductions, and the other operators that work along an axis."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from opvet import Case
from opvet_torch.operators.table import maps, needs, needs_one_type, only, output_dtype


def _product(x: Tensor, axes: list[int]) -> Tensor:
    return x.movedim(axes, list(range(len(axes)))).flatten(0, len(axes) - 1).prod(0)


_REDUCTIONS: dict[str, Callable[[Tensor, list[int]], Tensor]] = {
    "ReduceL1": lambda x, axes: x.abs().sum(axes),
    "ReduceL2": lambda x, axes: torch.linalg.vector_norm(x, 2, axes),
    "ReduceLogSum": lambda x, axes: x.sum(axes, dtype=torch.promote_types(x.dtype, torch.float32)).log(),
    "ReduceLogSumExp": torch.logsumexp,
    "ReduceMax": torch.amax,
    "ReduceMean": torch.mean,
    "ReduceMin": torch.amin,
    "ReduceProd": _product,
    "ReduceSum": torch.sum,
    "ReduceSumSquare": lambda x, axes: x.square().sum(axes),
}
_OF_FLOATS = ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMean")


@maps(*_REDUCTIONS, plain=(1,))
def reduction(case: Case, x: Tensor, axes: Any = None) -> Tensor:
    needs(x.is_floating_point() or case.op not in _OF_FLOATS, f"integer {case.op}")
    axes = case.attrs.get("axes") or axes
    axes = [axes] if isinstance(axes, int) else axes or []
    if not axes and not case.attrs.get("noop_with_empty_axes"):
        axes = range(x.ndim)
    # An added axis of 1 keeps the list from being empty, which PyTorch would take for all axes.
    axes = [*sorted({axis % x.ndim for axis in axes}), x.ndim]
    x = x[..., None]
    needs(case.op not in ("ReduceMax", "ReduceMin") or all(x.shape[axis] for axis in axes), f"{case.op} of nothing")
    if x.is_floating_point() and output_dtype(case).itemsize > x.dtype.itemsize:
        x = x.to(output_dtype(case))
    return _REDUCTIONS[case.op](x, axes).to(output_dtype(case)).reshape(case.outputs[0].shape)


@maps("ArgMax", "ArgMin")
def arg_extreme(case: Case, x: Tensor) -> Tensor:
    find = torch.argmax if case.op == "ArgMax" else torch.argmin
    axis, keeps = case.attrs["axis"], bool(case.attrs["keepdims"])
    if case.attrs.get("select_last_index"):
        return x.shape[axis] - 1 - find(x.flip(axis), axis, keeps)
    return find(x, axis, keeps)


@maps("TopK", plain=(1,))
def top_k(case: Case, x: Tensor, k: Any = None) -> list[Tensor]:
    # torch.topk breaks ties in any order; ONNX wants the lower index first.
    axis = case.attrs["axis"]
    ordered = torch.sort(x, dim=axis, descending=bool(case.attrs.get("largest", 1)), stable=True)
    return [part.narrow(axis, 0, case.outputs[0].shape[axis]) for part in ordered]


@maps("CumSum", plain=(1,))
def cumulative_sum(case: Case, x: Tensor, along: Any) -> Tensor:
    axis = only(along)
    x = x.flip(axis) if case.attrs["reverse"] else x
    sums = x.cumsum(axis, dtype=output_dtype(case))
    if case.attrs["exclusive"] and x.shape[axis]:
        sums = torch.cat([torch.zeros_like(sums.narrow(axis, 0, 1)), sums.narrow(axis, 0, x.shape[axis] - 1)], axis)
    return sums.flip(axis) if case.attrs["reverse"] else sums


@maps("Softmax", "LogSoftmax")
def softmax(case: Case, x: Tensor) -> Tensor:
    function, axis = torch.softmax if case.op == "Softmax" else torch.log_softmax, case.attrs["axis"]
    if case.opset >= 13:
        return function(x, axis, dtype=output_dtype(case))
    rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
    return function(rows, 1, dtype=output_dtype(case)).reshape(x.shape)


@maps("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(case: Case, x: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
    needs_one_type(case, x, weights)
    function = functional.nll_loss if case.op == "NegativeLogLikelihoodLoss" else functional.cross_entropy
    ignored = case.attrs.get("ignore_index", -100)
    return function(x, labels.long(), weights, ignore_index=ignored, reduction=case.attrs["reduction"])
