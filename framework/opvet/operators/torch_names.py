"""What ONNX calls PyTorch's functions, where the names are too unlike to guess."""

import re

_BY_OPERATOR = {
    "Swish": "silu",
    "RMSNormalization": "rms_norm",
    "LayerNormalization": "layer_norm",
    "GroupNormalization": "group_norm",
    "BatchNormalization": "batch_norm batch_norm1d batch_norm2d batch_norm3d",
    "InstanceNormalization": "instance_norm instance_norm1d instance_norm2d instance_norm3d",
    "LpNormalization": "normalize",
    "LRN": "local_response_norm",
    "Gemm, with transB=1": "linear",
    "Gemm, with the bias last": "addmm",
    "MatMul": "mm bmm mv dot",
    "Conv": "conv1d conv2d conv3d",
    "ConvTranspose": "conv_transpose1d conv_transpose2d conv_transpose3d",
    "MaxPool": "max_pool1d max_pool2d max_pool3d",
    "AveragePool, with count_include_pad=1": "avg_pool1d avg_pool2d avg_pool3d",
    "Attention": "scaled_dot_product_attention sdpa flash_attention",
    "RotaryEmbedding": "rope",
    "SoftmaxCrossEntropyLoss, with ignore_index=-100": "cross_entropy cross_entropy_loss",
    "NegativeLogLikelihoodLoss, with ignore_index=-100": "nll_loss",
    "ReduceSum": "sum",
    "ReduceMean": "mean",
    "ReduceProd": "prod",
    "ReduceMax": "amax max",
    "ReduceMin": "amin min",
    "ReduceLogSumExp": "logsumexp",
    "ReduceL2": "norm vector_norm",
    "Max": "maximum",
    "Min": "minimum",
    "Clip": "clamp hardtanh relu6",
    "Gather": "embedding index_select",
    "GatherElements": "gather take_along_dim",
    "ScatterElements": "scatter scatter_add scatter_reduce",
    "Concat": "cat",
    "Transpose": "permute",
    "Reshape": "view",
    "Tile": "repeat",
    "Trilu": "triu tril",
    "Resize": "interpolate upsample",
    "DepthToSpace, with mode='CRD'": "pixel_shuffle",
    "Mod": "remainder",
    "Mod, with fmod=1": "fmod",
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "And": "logical_and",
    "Or": "logical_or",
    "Not": "logical_not",
    "Xor": "logical_xor",
    "steps: [Sqrt, Reciprocal]": "rsqrt",
}
_BY_FUNCTION = {name.replace("_", ""): ours for ours, names in _BY_OPERATOR.items() for name in names.split()}


def counterpart(name: str) -> str | None:
    """Of a function or a module, such as `F.rms_norm` or `RMSNorm`: an operator, with the attributes that it needs."""
    own = re.sub(r"^((torch|nn|functional|F|linalg|ops|aten)(\.|::))+", "", name)
    return _BY_FUNCTION.get(own.lower().replace("_", ""))


def torch_suggestion(name: str) -> str:
    """The end of a message about an unknown operator, as `suggest` gives; nothing if PyTorch has no such name."""
    if (ours := counterpart(name)) is None:
        return ""
    operator, comma, attributes = ours.partition(", with ")
    return f"; did you mean '{operator}'{comma}{attributes}?"
