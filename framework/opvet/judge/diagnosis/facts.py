"""What the diagnosis knows about operators beyond their references."""

from opvet.core.case import Case
from opvet.numerics.precision import FULL_PRECISION, Precision

SOFTMAXES = ("Softmax", "LogSoftmax")
BY_CHANNEL = ("InstanceNormalization", "GroupNormalization")
NORMALISATIONS = ("LayerNormalization", "RMSNormalization", *BY_CHANNEL)
MATRIX_PRODUCTS = ("MatMul", "Gemm", "MatMulInteger", "QLinearMatMul")
CONVOLUTIONS = ("Conv", "ConvInteger", "ConvIntegerBias", "QLinearConv")
# They slide a window over their first input.
WINDOWED = (*CONVOLUTIONS, "MaxPool", "AveragePool", "LpPool", "AveragePoolInteger")
# Their integer results are rounded and saturated.
ROUNDING = (
    *("QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul", "Rescale", "Resize"),
    *("AveragePoolInteger", "Mean", "ReduceMean", "Div", "Cast", "CastLike", "Floor", "Ceil", "Round"),
)
# Functions of one value that kernels approximate.
CURVES = (
    *("Reciprocal", "Sqrt", "Exp", "Log", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh"),
    *("Acosh", "Atanh", "Erf", "Sigmoid", "Softplus", "Softsign", "Elu", "Selu", "Celu", "Gelu", "Mish", "Swish"),
    "HardSwish",
)
# Where an operator has an input that it only adds to its result.
BIAS = {"Gemm": 2, "Conv": 2, "ConvTranspose": 2, "BatchNormalization": 2, "LayerNormalization": 2} | dict.fromkeys(
    BY_CHANNEL, 2
)


def gives_indices(case: Case, position: int) -> bool:
    name = case.outputs[position].name
    step = next(step for step in case.graph if name in step.outputs)
    is_second = step.case.op in ("TopK", "MaxPool") and step.outputs.index(name) == 1
    return is_second or step.case.op in ("ArgMax", "ArgMin", "NonZero")


def has_channels(case: Case) -> bool:
    """Whether its output is [image, channel, ...]."""
    return "auto_pad" in case.attrs


def factors(case: Case) -> tuple[int, ...]:
    """The inputs that an operator with products multiplies."""
    return (0, 1, 2, 4, 5) if case.op == "Attention" else (0, 1)


def is_narrow_gelu(case: Case) -> bool:
    return case.op == "Gelu" and case.outputs[0].dtype.itemsize == 2


def may_hide_a_mistake(case: Case, declared: Precision) -> bool:
    """Whether the allowed rounding can be larger than a mistake that lookalikes.py knows."""
    return declared != FULL_PRECISION or any(map(is_narrow_gelu, [step.case for step in case.steps] or [case]))
