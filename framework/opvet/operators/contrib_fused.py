"""ONNX Runtime's fusions of an operator with the elementwise steps that follow it."""

from typing import Any

import numpy as np

from opvet.core.data import normal, uniform
from opvet.core.signature import Attribute
from opvet.operators import convolution, matrix
from opvet.operators.base import Array, Case, Draw, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import require_shape, same_shape, sample_unary, sample_with_vector
from opvet.operators.composed import Stage, in_turn
from opvet.operators.contrib import CONVOLUTION, FLOAT, OFF, contrib
from opvet.operators.windows import AUTO_PAD

# With the attributes that their parameters stand for.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}
_ONE = Attribute("float", 1.0)


def _plus(addend: Array | None) -> list[Stage]:
    return [] if addend is None else [Stage("Add", [addend])]


def _activation(case: Case) -> list[Stage]:
    if (name := case.attrs.get("activation")) is None:
        return []
    names, listed = _ACTIVATIONS[name], case.attrs.get("activation_params")
    if listed is None:
        stated = {key: case.attrs[f"activation_{key}"] for key in names if f"activation_{key}" in case.attrs}
    else:
        stated = dict(zip(names, listed, strict=False))
    if name == "Clip":
        return [Stage(name, [np.array(limit) for limit in stated.values()])]
    return [Stage(name, (), stated)]


def fused_conv(case: Case, x: Array, w: Array, bias: Array | None = None, z: Array | None = None) -> Tiles:
    yield from in_turn(case, Stage("Conv", [x, w, bias], case.attrs), *_plus(z), *_activation(case))


def _conv_shape(case: Case, x: Tensor, w: Tensor, bias: Tensor | None = None, z: Tensor | None = None) -> Shape:
    shape, name = convolution.conv_shape(case, x, w, bias), case.attrs.get("activation")
    count = len(_ACTIVATIONS.get(name, ())) if name else 0
    is_whole = not count or len(case.attrs.get("activation_params", ())) == count
    require(is_whole, f"{name} needs {count} activation_params", "attrs")
    require_shape(z, shape)
    return shape


def fused_gemm(case: Case, a: Array, b: Array, c: Array | None = None) -> Tiles:
    yield from in_turn(case, Stage("Gemm", [a, b, c], case.attrs), *_activation(case))


def _order(case: Case, operand: str, rank: int) -> list[int]:
    """`transBatch` takes the first axis for the matrix's rows, and `trans` then swaps rows and columns."""
    axes = list(range(rank))
    if case.attrs[f"transBatch{operand}"] and rank > 2:
        axes = [*axes[1:-1], 0, rank - 1]
    return [*axes[:-2], *axes[:-3:-1]] if case.attrs[f"trans{operand}"] else axes


def fused_matmul(case: Case, a: Array, b: Array) -> Tiles:
    operands = [x.transpose(_order(case, name, x.ndim)) for name, x in (("A", a), ("B", b))]
    gain = [Stage("Mul", [np.array(case.attrs["alpha"])])] * (case.attrs["alpha"] != 1)
    yield from in_turn(case, Stage("MatMul", operands), *gain)


def _as_multiplied(case: Case, x: Tensor) -> Tensor:
    return x._replace(shape=tuple(x.shape[axis] for axis in _order(case, x.name, x.ndim)))


def _gelu(approximate: str) -> Any:
    def reference(case: Case, x: Array, bias: Array | None = None) -> Tiles:
        attrs = {"approximate": approximate}
        stages = [Stage("Gelu", [x], attrs)] if bias is None else [Stage("Add", [x, bias]), Stage("Gelu", (), attrs)]
        yield from in_turn(case, *stages)

    return reference


def quick_gelu(case: Case, x: Array) -> Tiles:
    yield from in_turn(case, Stage("Swish", [x], case.attrs))


def _biased_shape(case: Case, x: Tensor, bias: Tensor | None = None) -> Shape:
    require(x.ndim > 0, f"{x.name} needs an axis", "inputs", x.name)
    require_shape(bias, x.shape[-1:])
    return x.shape


def _sample_conv(draw: Draw) -> Test:
    test = convolution.sample_conv(draw)
    name, parameters = draw.pick((("Relu", None), ("Tanh", None), ("LeakyRelu", [0.1]), ("Clip", [-1.0, 1.5])))
    return {**test, "attrs": {**test["attrs"], "activation": name, "activation_params": parameters}}


def _sample_gemm(draw: Draw) -> Test:
    rows, length, columns = draw.size(1, 33), draw.size(), draw.size(1, 33)
    attrs = {"transB": 1, "activation": draw.pick(("Relu", "Tanh", "Sigmoid"))}
    return {"inputs": [[rows, length], [columns, length], [columns]], "attrs": attrs}


def _sample_matmul(draw: Draw) -> Test:
    batch, rows, length, columns = draw.size(1, 3), draw.size(1, 33), draw.size(), draw.size(1, 33)
    attrs = {name: draw.integer(0, 1) for name in ("transA", "transB", "transBatchA", "transBatchB")}
    shapes = []
    for name, sizes in (("A", [rows, length]), ("B", [length, columns])):
        first, last = sizes[::-1] if attrs[f"trans{name}"] else sizes
        shapes.append([first, batch, last] if attrs[f"transBatch{name}"] else [batch, first, last])
    return {"inputs": shapes, "attrs": {**attrs, "alpha": draw.pick((1.0, 0.125, -2.6))}}


_LOGITS = {"*": normal(0, 3), "B": uniform(-1, 1), "bias": uniform(-1, 1)}

OPERATORS = [
    contrib("Gelu", _gelu("none"), "X", "Y", shapes=same_shape, data=_LOGITS, sample=sample_unary),
    contrib("BiasGelu", _gelu("none"), "A B", "C", shapes=_biased_shape, data=_LOGITS, sample=sample_with_vector),
    contrib("FastGelu", _gelu("tanh"), "X bias?", "Y", shapes=_biased_shape, data=_LOGITS, sample=sample_with_vector),
    contrib(
        "QuickGelu",
        quick_gelu,
        "X",
        "Y",
        {"alpha": Attribute("float", float(np.float32(1.702)))},
        shapes=same_shape,
        data=_LOGITS,
        sample=sample_unary,
    ),
    contrib(
        "FusedConv",
        fused_conv,
        "X W B? Z?",
        "Y",
        {**CONVOLUTION, "activation": Attribute("string"), "activation_params": Attribute("floats")},
        shapes=_conv_shape,
        choices={"auto_pad": AUTO_PAD, "activation": tuple(_ACTIVATIONS)},
        products=convolution.conv_products,
        sample=_sample_conv,
    ),
    contrib(
        "FusedGemm",
        fused_gemm,
        "A B C?",
        "Y",
        {
            **{"alpha": _ONE, "beta": _ONE, "transA": OFF, "transB": OFF, "activation": Attribute("string")},
            **{f"activation_{name}": FLOAT for name in ("alpha", "beta", "gamma")},
        },
        shapes=matrix.gemm_shape,
        choices={"activation": tuple(name for name in _ACTIVATIONS if name != "Clip")},
        products=matrix.matmul_products,
        sample=_sample_gemm,
    ),
    contrib(
        "FusedMatMul",
        fused_matmul,
        "A B",
        "Y",
        {"alpha": _ONE, **dict.fromkeys(("transA", "transB", "transBatchA", "transBatchB"), OFF)},
        shapes=lambda case, a, b: matrix.matmul_shape(case, _as_multiplied(case, a), _as_multiplied(case, b)),
        products=lambda case: case.outputs[0].size * _as_multiplied(case, case.input(0)).shape[-1],
        sample=_sample_matmul,
    ),
]
