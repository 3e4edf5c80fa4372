"""Faults that compute the wrong thing accurately: the reference, given other attributes or inputs."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from opvet.core.case import Case
from opvet.core.operator import Operator
from opvet.judge.diagnosis.precision import with_bits
from opvet.numerics.formats import BOOL, DTYPES, FLOAT32, Array, convert, is_float, kind_of, round_to
from opvet.operators import opvet_operators
from opvet.tools.catalogue.kernel import (
    BYTES,
    EVERY_TYPE,
    FLOATS,
    INTEGERS,
    TIGHTER,
    Kernel,
    in_registers,
)

_REALS = ("float32", "float64")


@cache
def _operators() -> Mapping[str, Operator]:
    return {operator.name: operator for operator in opvet_operators()}


def _right(case: Case, *inputs: Array | None) -> list[Array]:
    return _operators()[case.op].evaluate(case, inputs)


def _fault(
    name: str, ops: str, compute: Callable[..., Any], advice: str, *symptoms: str, dtypes: tuple[str, ...] = EVERY_TYPE
) -> Kernel:
    return Kernel(name, tuple(ops.split()), dtypes, compute, advice, symptoms, takes_own_types=True)


def _misread(attribute: str, readings: Mapping[Any, Any] | Callable[[Any], Any]) -> Callable[..., Any]:
    def compute(case: Case, *inputs: Array | None) -> list[Array] | None:
        stated = case.attrs.get(attribute)
        read = readings.get(stated, stated) if isinstance(readings, Mapping) else readings(stated)
        if stated is None or read == stated:
            return None
        attrs = {name: value for name, value in {**case.attrs, attribute: read}.items() if value is not None}
        return _right(case._replace(attrs=attrs), *inputs)

    return compute


def _ignored(ops: str, attribute: str, usual: Any, dtypes: tuple[str, ...] = EVERY_TYPE) -> Kernel:
    advice = f"the attribute {attribute}" + ("" if usual is None else f" at another value than {usual}")
    held = float(FLOAT32.type(usual)) if isinstance(usual, float) else usual
    compute = _misread(attribute, lambda stated: held)
    return _fault(f"{attribute} ignored", ops, compute, advice, "ignored-attribute", dtypes=dtypes)


def _changed(change: Callable[[Array], Any], *positions: int) -> Callable[..., Any]:
    def compute(case: Case, *inputs: Array | None) -> list[Array] | None:
        given = {i: x for i, x in enumerate(inputs) if x is not None and x.size and i in positions}
        changed = {i: convert(change(in_registers(x)), x.dtype) for i, x in given.items()}
        return _right(case, *(changed.get(i, x) for i, x in enumerate(inputs))) if given else None

    return compute


def _unread(ops: str, what: str, position: int, neutral: float = 0, dtypes: tuple[str, ...] = EVERY_TYPE) -> Kernel:
    compute = _changed(lambda x: np.full_like(x, neutral), position)
    return _fault(f"{what} ignored", ops, compute, f"the {what} as an input", "ignored-input", dtypes=dtypes)


def _first_for_all(x: Array) -> Array:
    axis = next((axis for axis, size in enumerate(x.shape) if size > 1), None)
    return x if axis is None else np.broadcast_to(x.take([0], axis), x.shape)


def _swapped(case: Case, *inputs: Array) -> list[Array] | None:
    order = [0, 2, 1] if case.op == "Where" else [1, 0, *range(2, len(inputs))]
    if len(inputs) < 2 or any(x.dtype != inputs[i].dtype for x, i in zip(inputs, order, strict=True)):
        return None
    return _right(case._replace(inputs=tuple(case.inputs[i] for i in order)), *(inputs[i] for i in order))


def _as_operator(others: Mapping[str, str]) -> Callable[..., Any]:
    return lambda case, *inputs: _right(case._replace(op=others[case.op]), *inputs)


def _as_signed(case: Case, *inputs: Array) -> list[Array] | None:
    if any(x.dtype != inputs[0].dtype for x in inputs):
        return None
    signed = [x.view(f"i{x.itemsize}") for x in inputs]
    tensors = tuple(case.input(i)._replace(dtype=x.dtype) for i, x in enumerate(signed))
    y = case.outputs[0]
    return _right(
        case._replace(inputs=tensors, outputs=(y if y.dtype == BOOL else y._replace(dtype=signed[0].dtype),)), *signed
    )


def _mask_ignored(case: Case, *inputs: Array | None) -> Any:
    has_truth_values = len(inputs) > 3 and inputs[3] is not None and inputs[3].dtype == BOOL
    return _changed(np.ones_like if has_truth_values else np.zeros_like, 3)(case, *inputs)


def _rounded_cast(case: Case, x: Array, *like: Array) -> Array | None:
    is_to_integer = kind_of(case.outputs[0].dtype) == "int" and case.outputs[0].dtype.kind in "iu"
    return np.rint(in_registers(x)) if is_to_integer else None


def _zeros_unsigned(case: Case, *inputs: Array | None) -> list[Array] | None:
    first, *others = _right(case, *inputs)
    return [in_registers(first) + 0.0, *others] if is_float(first.dtype) else None


def _with_zero_point_outside(case: Case, *inputs: Array | None) -> Any:
    """The image is padded with 0, where its zero point belongs."""
    x, pads = inputs[0], case.attrs.get("pads")
    if x is None or not pads or not any(pads):
        return None
    padded = np.pad(x, [(0, 0), (0, 0), *zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True)])
    tensors = case.input(0)._replace(shape=padded.shape), *case.inputs[1:]
    return _right(case._replace(inputs=tensors, attrs={**case.attrs, "pads": [0] * len(pads)}), padded, *inputs[1:])


def _flipped(w: Array) -> Array:
    return np.flip(w, tuple(range(2, w.ndim)))


def _without_last(x: Array) -> Array:
    return np.where(np.arange(x.shape[-1]) < x.shape[-1] - 1, x, 0) if x.ndim else x


_COMPARISONS = "Less LessOrEqual Greater GreaterOrEqual"
_STRICTNESS = {"Less": "LessOrEqual", "Greater": "GreaterOrEqual", "LessOrEqual": "Less", "GreaterOrEqual": "Greater"}
_CHANNEL_NORMS = "InstanceNormalization GroupNormalization BatchNormalization"
_LOSSES = "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss"
_NUMBERS = (*FLOATS, *INTEGERS)

KERNELS = [
    # Functions, arithmetic and logic
    _fault(
        "the other Gelu",
        "Gelu",
        _misread("approximate", {"none": "tanh", "tanh": "none"}),
        TIGHTER,
        "ignored-attribute",
        dtypes=(*_REALS, "float16"),
    ),
    _ignored("Elu Celu Swish ThresholdedRelu", "alpha", 1.0),
    _ignored("LeakyRelu", "alpha", 0.01),
    _ignored("HardSigmoid", "beta", 0.5),
    _ignored("Shrink", "bias", 0.0),
    _ignored("Affine", "beta", 0.0),
    _ignored("Mod", "fmod", 0, ("int8", "int16", "int32", "int64")),
    _ignored("BitShift", "direction", "RIGHT"),
    _ignored("IsInf", "detect_negative", 1, FLOATS),
    _fault("operands swapped", f"Sub Div Where Concat {_COMPARISONS}", _swapped, "operands that differ", "swapped"),
    _fault(
        "second operand's first slice read for all",
        "Add Sub Mul Div Pow Max Min Sum Mean PRelu And Or Xor BitwiseAnd BitwiseOr BitwiseXor Where",
        _changed(_first_for_all, 1),
        "a second operand of several values",
        "stuck-index",
    ),
    _fault(
        "quotient floored",
        "Div",
        lambda case, a, b: in_registers(a) // in_registers(b),
        "operands of both signs",
        "rounding",
        dtypes=("int8", "int16", "int32", "int64"),
    ),
    _fault("wrong at equality", _COMPARISONS, _as_operator(_STRICTNESS), "operands that are equal in places"),
    _fault(
        "unsigned read as signed",
        f"Max Min {_COMPARISONS}",
        _as_signed,
        "values in the upper half of the type's range",
        "signedness",
        dtypes=("uint8", "uint16", "uint32", "uint64"),
    ),
    _fault(
        "integers pass through float32",
        "Add Sub Max Min Abs Neg Identity CumSum",
        _changed(lambda x: x.astype(FLOAT32), 0),
        "integers above 2^24",
        "integers-through-float32",
        dtypes=("int32", "int64"),
    ),
    _fault(
        "sign of zero lost",
        "Neg Ceil Round Identity",
        _zeros_unsigned,
        "zeros of both signs: `data: special`",
        dtypes=FLOATS,
    )._replace(shown_by={"special": True}),
    # Normalisations, losses and attention
    _ignored(f"RMSNormalization {_CHANNEL_NORMS}", "epsilon", 1e-5),
    _unread(_CHANNEL_NORMS, "bias", 2),
    _unread("RMSNormalization", "scale", 1, 1),
    _fault("first scale used for all", _CHANNEL_NORMS, _changed(_first_for_all, 1), "several channels", "stuck-index"),
    _unread(_LOSSES, "weights", 2, 1),
    _ignored("Attention", "scale", None),
    _ignored("Attention", "is_causal", 0),
    _ignored("Attention", "softcap", 0.0),
    _fault("mask ignored", "Attention", _mask_ignored, "the input attn_mask", "ignored-input"),
    _ignored("RotaryEmbedding", "interleaved", 0),
    _fault(
        "positions one early",
        "RotaryEmbedding",
        _changed(lambda positions: np.maximum(positions - 1, 0), 3),
        "the input position_ids",
        "shifted",
    ),
    # Scans and rankings
    _ignored("CumSum", "exclusive", 0),
    _ignored("CumSum", "reverse", 0),
    _ignored("ArgMax ArgMin", "select_last_index", 0)._replace(
        advice="select_last_index, with ties", shown_by={"integers": [0, 5]}
    ),
    _ignored("TopK", "largest", 1),
    _fault(
        "compared in bfloat16",
        "ArgMax ArgMin Hardmax TopK",
        _changed(lambda x: round_to(x, DTYPES["bfloat16"]), 0),
        "long rows, whose best values lie close together",
        "bfloat16",
        "single-element",
        dtypes=_REALS,
    ),
    # Products
    _fault(
        "TF32",
        "Einsum ConvTranspose Attention",
        _changed(lambda x: with_bits(x, 11, "away"), 0, 1),
        TIGHTER,
        "tf32",
        dtypes=("float32",),
    ),
    _fault("last term dropped", "Einsum", _changed(_without_last, 0), TIGHTER, "missing-terms", "zero", "tail"),
    _unread("ConvTranspose ConvIntegerBias ConvTransposeIntegerBias", "bias", 2),
    _fault(
        "kernel flipped",
        "ConvTranspose ConvInteger ConvIntegerBias ConvTransposeIntegerBias",
        _changed(_flipped, 1),
        "a kernel of more than one tap",
        "transposed",
    ),
    # Resizing
    _fault(
        "half-pixel offset left out",
        "Resize",
        _misread("coordinate_transformation_mode", {"half_pixel": "asymmetric", "pytorch_half_pixel": "asymmetric"}),
        "half_pixel, the default",
        "ignored-attribute",
        "shifted",
    ),
    _fault(
        "corners not aligned",
        "Resize",
        _misread("coordinate_transformation_mode", {"align_corners": "half_pixel"}),
        "align_corners",
        "ignored-attribute",
        dtypes=FLOATS,
    ),
    _fault(
        "nearest always rounds down",
        "Resize",
        _misread("nearest_mode", lambda stated: "floor"),
        "mode: nearest, with a nearest_mode other than floor",
        "ignored-attribute",
        "shifted",
    ),
    _fault(
        "the other cubic",
        "Resize",
        _misread("cubic_coeff_a", {-0.75: -0.5, -0.5: -0.75}),
        "mode: cubic",
        "ignored-attribute",
        dtypes=FLOATS,
    ),
    _ignored("Resize", "antialias", 0, FLOATS),
    _ignored("GridSample", "align_corners", 0),
    _ignored("GridSample", "padding_mode", "zeros"),
    # Data movement
    _fault(
        "negative indices read as 0",
        "Gather GatherElements GatherND",
        _changed(lambda indices: np.maximum(indices, 0), 1),
        "negative indices",
    ),
    _fault(
        "first update written for all",
        "ScatterElements ScatterND",
        _changed(_first_for_all, 2),
        "several updates",
        "stuck-index",
    ),
    _fault(
        "scatter overwrites where it should add",
        "ScatterElements ScatterND",
        _misread("reduction", {"add": "none"}),
        "reduction: add",
        "ignored-attribute",
        dtypes=_NUMBERS,
    ),
    _fault(
        "reflection repeats the edge",
        "Pad",
        _misread("mode", {"reflect": "edge"}),
        "mode: reflect",
        "border",
        "ignored-attribute",
    ),
    _unread("Pad", "constant value", 2),
    _ignored("DepthToSpace", "mode", "DCR"),
    _ignored("Trilu", "upper", 1),
    _unread("Trilu", "diagonal's offset", 1),
    # Casts and quantisation
    _fault(
        "cast rounds to nearest", "Cast CastLike", _rounded_cast, "a cast to an integer type", "rounding", dtypes=FLOATS
    ),
    _ignored("Cast", "saturate", 1, ("float32",))._replace(advice="saturate: 0, with values beyond a float8 type"),
    _unread("DequantizeLinear ConvInteger QLinearConv QLinearMatMul", "zero point", 2, dtypes=BYTES),
    _fault(
        "first scale used for all",
        "DequantizeLinear",
        _changed(_first_for_all, 1),
        "a scale per axis",
        "stuck-index",
        dtypes=BYTES,
    ),
    _fault(
        "padding is not the zero point",
        "ConvInteger QLinearConv",
        _with_zero_point_outside,
        "pads, with a zero point",
        "border",
        dtypes=BYTES,
    ),
]
