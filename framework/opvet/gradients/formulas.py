"""The operators' mathematics in PyTorch, for autograd. A test holds each formula to the operator's own reference."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from opvet.core.case import Case
from opvet.core.operator import Operator
from opvet.numerics.formats import FLOAT64, Array, is_float
from opvet.operators.attention import sizes_of
from opvet.operators.reduction import reduced_axes
from opvet.operators.windows import Axis, transposed_axes, window_axes
from opvet.tracing.device_array import TORCH_TYPES

Formula = Callable[..., Any]  # takes an `At` and the inputs; gives the first output or a list, in any shape and type
# On a kink, a kernel may take either side's slope or their mean. Of tied maxima: the first, the last or all.
READINGS = 3


@dataclass
class At:
    """One step. Indexing gives its attributes."""

    case: Case
    operator: Operator
    reading: int

    def __getitem__(self, name: str) -> Any:
        return self.case.attrs.get(name)

    def reference(self, inputs: Sequence[Array | None]) -> list[Array]:
        """The operator's own, in float64."""
        wide: list[Any] = [
            tuple(x._replace(dtype=FLOAT64) if x and is_float(x.dtype) else x for x in tensors)
            for tensors in (self.case.inputs, self.case.outputs)
        ]
        return self.operator.evaluate(self.case._replace(inputs=wide[0], outputs=wide[1]), inputs)

    def alike(self, *tensors: Any) -> list[Any]:
        """In one type that holds them all, and the output."""
        dtypes = [x.dtype for x in tensors if x is not None and x.itemsize > 1]
        dtype = reduce(torch.promote_types, dtypes, TORCH_TYPES[self.case.outputs[0].dtype])
        return [x if x is None else x.to(dtype) for x in tensors]

    def kink(self, x: Any, place: Any, below: Any, above: Any) -> Any:
        """`below` where `x` is under `place`, and `above` beyond it."""
        if self.reading == 2:
            return torch.where(x < place, below, torch.where(x > place, above, (below + above) / 2))
        return torch.where(x >= place if self.reading else x > place, above, below)

    def largest(self, x: Any) -> Any:
        """Along the last axis."""
        x = x if x.shape[-1] else functional.pad(x, (0, 1), value=-math.inf)
        return x.amax(-1) if self.reading == 2 else (x.flip(-1) if self.reading else x).max(-1).values

    def clipped(self, x: Any, low: Any, high: Any) -> Any:
        x = x if low is None else self.kink(x, low, low, x)
        return x if high is None else self.kink(-x, -high, high, x)


def _moved(at: At, *inputs: Any) -> list[Any]:
    """Any operator that only moves values. Its reference, run on their places, tells where each goes."""
    count = len(inputs) if at.case.op in ("Concat", "ScatterElements", "ScatterND", "TensorScatter") else 1
    moving = {i: x for i, x in enumerate(inputs[:count]) if x is not None and x.is_floating_point()}
    # The recording need not follow these into numpy: they are settings, or are replaced by their places.
    with torch._C.DisableTorchFunction():
        arrays = [x if x is None else (x.detach().double() if x.is_floating_point() else x).numpy() for x in inputs]
    if not moving:
        return [torch.from_numpy(y) for y in at.reference(arrays)]
    fills = at.reference([np.zeros_like(x) if i in moving else x for i, x in enumerate(arrays)])
    start = 1
    for position, x in moving.items():
        arrays[position] = np.arange(start, start := start + x.numel(), dtype=FLOAT64).reshape(x.shape)
    values = torch.cat([inputs[0].new_zeros(1), *(x.reshape(-1) for x in moving.values())])
    results = []
    for places, fill in zip(at.reference(arrays), fills, strict=True):
        y = values[torch.from_numpy(np.where(fill == 0, places, 0).astype(np.int64).ravel())].reshape(places.shape)
        results.append(y + torch.from_numpy(fill).to(y.dtype) if fill.any() else y)
    return results


def _padded(x: Any, axes: Sequence[Axis], fill: float = 0) -> Any:
    return functional.pad(x, [n for a in reversed(axes) for n in (a.before, a.span - a.before - a.size)], value=fill)


def _conv(at: At, x: Any, w: Any, bias: Any = None) -> Any:
    x, w, bias = at.alike(x, w, bias)
    is_plain = at.case.op == "Conv"
    axes = (window_axes if is_plain else transposed_axes)(at.case, tuple(x.shape[2:]), tuple(w.shape[2:]))
    strides, dilations, zeros = [a.stride for a in axes], [a.dilation for a in axes], [0] * len(axes)
    if is_plain:
        y = torch.convolution(_padded(x, axes), w, None, strides, zeros, dilations, False, zeros, at["group"])
    else:
        y = torch.convolution(x, w, None, strides, zeros, dilations, True, zeros, at["group"])
        y = functional.pad(y, [n for a in reversed(axes) for n in (0, a.before + a.output)])
        y = y[(..., *(slice(a.before, a.before + a.output) for a in axes))]
    return y if bias is None else y + bias.reshape(-1, *[1] * len(axes))


def _gemm(at: At, a: Any, b: Any, c: Any = None) -> Any:
    a, b, c = at.alike(a, b, c)
    y = (a.mT if at["transA"] and a.ndim > 1 else a) @ (b.T if at["transB"] else b)
    y = y if at["alpha"] == 1 else y * at["alpha"]
    return y if c is None else y + (c if at["beta"] == 1 else c * at["beta"])


def _windows(at: At, x: Any, fill: float) -> Any:
    """As [image, channel, *outputs, tap]."""
    axes = window_axes(at.case, tuple(x.shape[2:]), at["kernel_shape"])
    x = _padded(x, axes, fill)
    for position, axis in enumerate(axes, 2):
        x = x.unfold(position, axis.extent, axis.stride)[..., :: axis.dilation]
    return x.flatten(2 + len(axes))


def _average_pool(at: At, x: Any) -> Any:
    """What the operator makes of ones tells what it divides by."""
    ones = torch.ones(x.shape, dtype=torch.float64)
    counts = _windows(at, ones, 0).sum(-1) / torch.from_numpy(at.reference([np.ones(x.shape)])[0])
    return (_windows(at, x, 0).sum(-1) / counts.round().to(torch.promote_types(x.dtype, torch.float32))).to(x.dtype)


def _reduction(combine: Callable[[At, Any], Any]) -> Formula:
    def formula(at: At, x: Any, given: Any = None) -> Any:
        axes = sorted(reduced_axes(at.case, x.ndim, given if given is None else given.numpy()))
        return combine(at, at.alike(x)[0].movedim(axes, list(range(-len(axes), 0)))[..., None].flatten(-1 - len(axes)))

    return formula


def _softmax(at: At, x: Any) -> Any:
    function, axis = torch.softmax if at.case.op == "Softmax" else torch.log_softmax, at["axis"]
    return function(at.alike(x)[0], axis) if at.case.opset >= 13 else function(x.flatten(axis), -1)


def _standardised(at: At, x: Any, axis: int) -> Any:
    return functional.layer_norm(x, x.shape[axis:], eps=at["epsilon"])


def _layer_norm(at: At, x: Any, scale: Any, bias: Any = None) -> Any:
    y = _standardised(at, x, at["axis"]) * scale
    return y if bias is None else y + bias


def _group_norm(at: At, x: Any, scale: Any, bias: Any) -> Any:
    groups = at["num_groups"] or x.shape[1]
    rows = x.reshape(len(x), groups, x.shape[1] // groups, math.prod(x.shape[2:]))
    return _standardised(at, rows, 2) * scale.reshape(groups, -1, 1) + bias.reshape(groups, -1, 1)


def _batch_norm(at: At, x: Any, *per_channel: Any) -> Any:
    scale, bias, mean, variance = (each[:, None] for each in per_channel)
    rows = x.reshape(len(x), len(scale), math.prod(x.shape[2:]))
    if at["training_mode"]:
        return _standardised(at, rows.transpose(0, 1), 1).transpose(0, 1) * scale + bias
    return (rows - mean) * (variance + at["epsilon"]).rsqrt() * scale + bias


def _local_response(at: At, x: Any) -> Any:
    size = at["size"]
    sums = functional.pad((x * x).movedim(1, -1), ((size - 1) // 2, size // 2)).unfold(-1, size, 1).sum(-1)
    return x / (sums.movedim(-1, 1) / size * at["alpha"] + at["bias"]) ** at["beta"]


def _attention(at: At, q: Any, k: Any, v: Any, *optional: Any) -> Any:
    mask, past_k, past_v, valid = (*optional, None, None, None, None)[:4]
    sizes, is_flat = sizes_of(at.case), q.ndim == 3
    q, k, v, past_k, past_v = at.alike(q, k, v, past_k, past_v)
    if is_flat:
        q = q.unflatten(2, (sizes.heads, sizes.depth)).transpose(1, 2)
        k, v = (x.unflatten(2, (sizes.kv_heads, x.shape[2] // sizes.kv_heads)).transpose(1, 2) for x in (k, v))
    past = sizes.keys - k.shape[2]
    if past_k is not None:
        k, v = torch.cat([past_k, k], 2), torch.cat([past_v, v], 2)
    k, v = (x.repeat_interleave(sizes.heads // sizes.kv_heads, 1) for x in (k, v))
    keys, last = torch.arange(sizes.keys), sizes.keys if valid is None else valid.reshape(-1, 1, 1, 1)
    # The unused part of a cache may hold anything.
    k, v = (x if valid is None else x.masked_fill(keys[:, None] >= last, 0) for x in (k, v))
    scale = sizes.depth**-0.5 if at["scale"] is None else at["scale"]
    scores = (q * math.copysign(abs(scale) ** 0.5, scale)) @ (k * abs(scale) ** 0.5).mT
    scores = (scores / at["softcap"]).tanh() * at["softcap"] if at["softcap"] else scores

    ahead = keys - torch.arange(sizes.queries)[:, None] - (past if valid is None else last - sizes.queries)
    left, right = (at.case.attrs.get(f"{side}_window_size", -1) for side in ("left", "right"))
    right = 0 if at["is_causal"] else right
    is_hidden = (keys >= last) | ((ahead > right) & (right >= 0)) | ((-ahead > left) & (left >= 0))
    if mask is not None:
        if mask.ndim and at.case.opset >= 24:
            is_hidden = is_hidden | (keys >= mask.shape[-1])
            mask = functional.pad(mask, (0, sizes.keys - mask.shape[-1]))
        is_hidden = is_hidden | (~mask if mask.dtype == torch.bool else mask == -math.inf)
        scores = scores if mask.dtype == torch.bool else scores + mask.to(scores.dtype)
    is_blind = is_hidden.all(-1, keepdim=True)
    y = scores.masked_fill(is_hidden, -math.inf).masked_fill(is_blind, 0).softmax(-1).masked_fill(is_blind, 0) @ v
    return y.transpose(1, 2) if is_flat else y


def _rotary(at: At, x: Any, cos: Any, sin: Any, positions: Any = None) -> Any:
    heads = x if x.ndim == 4 else x.unflatten(2, (at["num_heads"], x.shape[2] // at["num_heads"]))
    cos, sin = ((c if positions is None else c[positions]).unsqueeze(1 if x.ndim == 4 else 2) for c in (cos, sin))
    half, side = cos.shape[-1], -1 if at["interleaved"] else -2
    a, b = heads[..., : 2 * half].unflatten(-1, (half, 2) if at["interleaved"] else (2, half)).unbind(side)
    turned = torch.stack([a * cos - b * sin, a * sin + b * cos], side).flatten(-2)
    return torch.cat([turned, heads[..., 2 * half :]], -1)


def _loss(at: At, x: Any, labels: Any, weights: Any = None) -> Any:
    x = x.log_softmax(1) if at.case.op == "SoftmaxCrossEntropyLoss" else x
    counts = labels == labels if at["ignore_index"] is None else labels.long() != at["ignore_index"]
    classes = labels.long() * counts
    shares = counts.to(x.dtype) if weights is None else weights[classes] * counts
    losses = -x.gather(1, classes[:, None])[:, 0].masked_fill(~counts, 0) * shares
    return losses if at["reduction"] == "none" else losses.sum() / (shares.sum() if at["reduction"] == "mean" else 1)


def _cumulative_sum(at: At, x: Any, along: Any) -> Any:
    rows = x.movedim(int(along), -1)
    rows = rows.flip(-1) if at["reverse"] else rows
    sums = (functional.pad(rows, (1, 0))[..., :-1] if at["exclusive"] else rows).cumsum(-1)
    return (sums.flip(-1) if at["reverse"] else sums).movedim(-1, int(along))


def _clip(at: At, x: Any, *limits: Any) -> Any:
    low, high = (at["min"], at["max"]) if at.case.opset < 11 else (*limits, None, None)[:2]
    return at.clipped(
        x, *(y if y is None else torch.as_tensor(y, dtype=torch.float64).to(x.dtype) for y in (low, high))
    )


def _exponential(at: At, x: Any, width: float = 1) -> Any:
    # The side that is not taken must stay finite, or its zero gradient would turn into NaN.
    return at.kink(x, 0, at["alpha"] * (torch.where(x > 0, 0, x) / width).expm1(), x)


def _plainly(function: Callable[..., Any]) -> Formula:
    return lambda at, *inputs: function(*inputs)


def _stacked(inputs: Sequence[Any]) -> Any:
    return torch.stack(torch.broadcast_tensors(*inputs), -1)


_MOVES = """CenterCropPad Compress Concat DepthToSpace Flatten Gather GatherElements GatherND Identity Pad
    Reshape Resize ReverseSequence ScatterElements ScatterND Slice SpaceToDepth Split Squeeze TensorScatter
    Transpose Trilu Unsqueeze"""
_SAME_NAME = "Acos Acosh Add Asin Asinh Atan Atanh Cos Cosh Div Erf Exp Log Mul Neg Reciprocal Sigmoid Sin Sinh Sqrt"
_SAME_NAME += " Sub Tan Tanh Where Greater Less Ceil Floor Round Sign"
_SHARED: dict[str, Formula] = {
    **dict.fromkeys(_MOVES.split(), _moved),
    **{op: _plainly(getattr(torch, op.lower())) for op in _SAME_NAME.split()},
    **dict.fromkeys(("Cast", "CastLike"), lambda at, x, *_: x),
    **dict.fromkeys(("Conv", "ConvTranspose"), _conv),
    **dict.fromkeys(("GroupNormalization", "InstanceNormalization"), _group_norm),
    **dict.fromkeys(("LogSoftmax", "Softmax"), _softmax),
    **dict.fromkeys(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), _loss),
}
_SMOOTH: dict[str, Formula] = {
    "Affine": lambda at, x: x * at["alpha"] + at["beta"],
    "Attention": _attention,
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Celu": lambda at, x: _exponential(at, x, at["alpha"]),
    "CumSum": _cumulative_sum,
    "Einsum": lambda at, *operands: torch.einsum(at["equation"], *at.alike(*operands)),
    "Expand": lambda at, x, _: x.broadcast_to(at.case.outputs[0].shape),
    "Gelu": lambda at, x: functional.gelu(x, approximate=at["approximate"]),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda at, x: x.flatten(2).mean(-1),
    "GreaterOrEqual": _plainly(torch.ge),
    "LRN": _local_response,
    "LayerNormalization": _layer_norm,
    "LessOrEqual": _plainly(torch.le),
    "MatMul": lambda at, a, b: torch.matmul(*at.alike(a, b)),
    "Mean": lambda at, *inputs: reduce(torch.add, inputs) / len(inputs),
    "Mish": lambda at, x: x * functional.softplus(x, threshold=40).tanh(),
    "Pow": lambda at, x, y: torch.pow(*at.alike(x, y)),
    "RMSNormalization": lambda at, x, scale: functional.rms_norm(x, x.shape[at["axis"] :], eps=at["epsilon"]) * scale,
    "ReduceL2": _reduction(lambda at, x: (x * x).sum(-1).sqrt()),
    "ReduceLogSum": _reduction(lambda at, x: x.sum(-1).log()),
    "ReduceLogSumExp": _reduction(lambda at, x: x.logsumexp(-1)),
    "ReduceMean": _reduction(lambda at, x: x.mean(-1)),
    "ReduceProd": _reduction(lambda at, x: x.prod(-1)),
    "ReduceSum": _reduction(lambda at, x: x.sum(-1)),
    "ReduceSumSquare": _reduction(lambda at, x: (x * x).sum(-1)),
    "RotaryEmbedding": _rotary,
    "Softplus": lambda at, x: functional.softplus(x, threshold=40),
    "Softsign": lambda at, x: x / (1 + x.abs()),
    "Sum": lambda at, *inputs: reduce(torch.add, inputs),
    "Swish": lambda at, x: x * (x * at["alpha"]).sigmoid(),
    "Tile": lambda at, x, repeats: x.tile(repeats.tolist()),
}
_KINKED = dict[str, Formula](
    Abs=lambda at, x: at.kink(x, 0, -x, x),
    Clip=_clip,
    Elu=_exponential,
    GlobalMaxPool=lambda at, x: at.largest(x.flatten(2)),
    HardSigmoid=lambda at, x: at.clipped(x * at["alpha"] + at["beta"], 0, 1),
    HardSwish=lambda at, x: x * at.clipped(x + 3, 0, 6) / 6,
    LeakyRelu=lambda at, x: at.kink(x, 0, x * at["alpha"], x),
    Max=lambda at, *inputs: at.largest(_stacked(inputs)),
    MaxPool=lambda at, x: at.largest(_windows(at, x, -math.inf)),
    Min=lambda at, *inputs: -at.largest(-_stacked(inputs)),
    PRelu=lambda at, x, slope: at.kink(x, 0, x * slope, x),
    ReduceL1=_reduction(lambda at, x: at.kink(x, 0, -x, x).sum(-1)),
    ReduceMax=_reduction(At.largest),
    ReduceMin=_reduction(lambda at, x: -at.largest(-x)),
    Relu=lambda at, x: at.kink(x, 0, 0, x),
    Selu=lambda at, x: _exponential(at, x) * at["gamma"],
    ThresholdedRelu=lambda at, x: torch.where(x > at["alpha"], x, 0),
)
FORMULAS = _SHARED | _SMOOTH | _KINKED


def formula_of(case: Case) -> Formula | None:
    computes = case.attrs.get("reduction", "none") != "none" or (
        case.op == "Resize" and case.attrs["mode"] != "nearest"
    )
    formula = FORMULAS.get(case.op)
    return None if formula is _moved and computes else formula


def has_kinks(case: Case) -> bool:
    return case.op in _KINKED
