"""Which kind of primitive each ATen operation is. Any other is composite, and is taken apart."""

from functools import cache
from typing import Any, Literal, NamedTuple

import torch

Kind = Literal[
    "move", "jump", "rank", "arithmetic", "function", "sum", "scan", "series", "product", "linear", "scatter"
]

_NAMES: dict[Kind, str] = {
    # Values are only moved, made or tested.
    "move": """
        _to_copy _unsafe_index _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d abs all
        amax amin any arange cat channel_shuffle clone constant_pad_nd copy copysign count_nonzero diag_embed
        diagonal_backward diagonal_scatter embedding eq fill flip full full_like gather im2col index index_copy
        index_fill index_select isin isinf isnan isneginf isposinf linspace logical_and logical_not logical_or
        logical_xor masked_fill masked_scatter max_unpool2d max_unpool3d nan_to_num ne neg new_full pixel_shuffle
        pixel_unshuffle reflection_pad1d reflection_pad2d reflection_pad3d repeat replication_pad1d replication_pad2d
        replication_pad3d roll scalar_tensor select_backward select_scatter signbit slice_backward slice_scatter stack
        take tril triu upsample_nearest1d upsample_nearest2d upsample_nearest3d where zero _pack_padded_sequence""",
    # The result jumps where an operand crosses a threshold.
    "jump": """
        argmax argmin bucketize ceil floor floor_divide fmod frac frexp ge gt heaviside histc le lt remainder
        round searchsorted sgn sign trunc""",
    # Values that change smoothly, and perhaps their indices, which jump.
    "rank": """
        adaptive_max_pool2d adaptive_max_pool3d cummax cummin fractional_max_pool2d fractional_max_pool3d kthvalue max
        max_pool2d_with_indices max_pool3d_with_indices median min mode nanmedian sort topk""",
    "arithmetic": "add mul rsub sub",
    "function": """
        acos acosh asin asinh atan atan2 atanh cos cosh digamma div erf erfc erfinv exp exp2 expm1 hypot i0 igamma
        igammac lgamma log log10 log1p log2 polygamma pow reciprocal rsqrt sin sinh special_bessel_j0
        special_bessel_j1 special_erfcx special_i0e special_i1 special_i1e special_ndtri
        special_spherical_bessel_j0 special_zeta sqrt tan tanh""",
    "sum": "sum",
    "scan": "cumsum",
    # Each result takes one rounding for each value along an axis.
    "series": "cumprod logcumsumexp prod",
    "product": "addmm baddbmm bmm convolution convolution_backward mm",
    # Weighted sums of a few values.
    "linear": """
        _adaptive_avg_pool2d _adaptive_avg_pool2d_backward _adaptive_avg_pool3d _adaptive_avg_pool3d_backward
        avg_pool2d avg_pool2d_backward avg_pool3d avg_pool3d_backward""",
    # Sums that build up in the result itself, and so in its type.
    "scatter": """
        _index_put_impl adaptive_max_pool2d_backward adaptive_max_pool3d_backward col2im embedding_dense_backward
        fractional_max_pool2d_backward fractional_max_pool3d_backward index_add index_put index_reduce
        max_pool2d_with_indices_backward max_pool3d_with_indices_backward put
        reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward replication_pad1d_backward
        replication_pad2d_backward replication_pad3d_backward scatter scatter_add scatter_reduce unfold_backward
        upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward""",
}
KINDS: dict[str, Kind] = {name: kind for kind, names in _NAMES.items() for name in names.split()}

# Their results do not depend on any values, so the recorded ones serve every rerun.
BLANKS = {
    f"{new}{name}{like}" for name in ("empty", "zeros", "ones") for new, like in (("", ""), ("new_", ""), ("", "_like"))
}
BLANKS |= {"empty_strided", "new_empty_strided", "empty_permuted", "eye", "tril_indices", "triu_indices"}
# These put values into their first operand, which may be empty.
FILLING = {"fill", "full_like", "new_full", "scatter", "put", "index_put", "_index_put_impl", "index_copy"}
FILLING |= {f"{name}_scatter" for name in ("diagonal", "masked", "select", "slice")}
# Kernels compute these to an absolute accuracy only.
ACTIVATIONS = {"sigmoid", "silu", "elu", "celu", "selu", "softplus", "mish", "gelu", "hardswish", "log_sigmoid_forward"}
# The rankings by which a reference may route its data.
ROUTERS = {"topk", "sort", "argmax", "argmin", "max", "min"}
# These combine many values. Some of PyTorch's 16-bit kernels do that in 16 bits, which is not sound.
ACCUMULATING = {name for name, kind in KINDS.items() if kind in ("sum", "scan", "series", "product", "linear")}
ACCUMULATING |= {"linalg_vector_norm", "mean", "nll_loss_forward", "var", "var_mean"}
ACCUMULATING |= {f"native_{name}_norm_backward" for name in ("batch", "group", "layer")}
SOFTMAX_BACKWARD = "_softmax_backward_data"
# Composites that the first run leaves whole, for speed. Each can be taken apart, and run in float64.
_FUSED = """
    _log_softmax _log_softmax_backward_data _scaled_dot_product_flash_attention_for_cpu
    _scaled_dot_product_flash_attention_for_cpu_backward _softmax _softmax_backward_data clamp clamp_max clamp_min
    elu gelu gelu_backward hardsigmoid hardswish hardtanh leaky_relu linalg_vector_norm logsumexp maximum mean
    minimum mish native_batch_norm native_batch_norm_backward native_group_norm native_group_norm_backward
    native_layer_norm native_layer_norm_backward nll_loss_backward nll_loss_forward relu sigmoid sigmoid_backward
    silu silu_backward softplus tanh_backward threshold_backward var var_mean"""
FUSED = set(_FUSED.split())


class Facts(NamedTuple):
    name: str  # without the underscore of an operation in place; with its namespace, if that is not ATen
    written: tuple[tuple[int, str], ...]  # the positions and names of the arguments that it changes
    functional: Any  # for an operation in place, the one that returns its result
    is_frozen: bool  # whether its recorded result stands for every rerun
    is_alias: bool  # whether it only calls other operations
    is_view: bool
    is_sized_by_data: bool


@cache
def facts_of(op: Any) -> Facts:
    name, arguments = op.overloadpacket.__name__, op._schema.arguments
    written = tuple((i, each.name) for i, each in enumerate(arguments) if each.alias_info and each.alias_info.is_write)
    is_in_place = name.endswith("_") and not name.endswith("__") and op.namespace == "aten"
    name = name.removesuffix("_" * is_in_place) if op.namespace == "aten" else f"{op.namespace}.{name}"
    # These may drop values at random, but what they give is more than a draw.
    computes = any(word in name for word in ("attention", "rnn", "lstm", "dropout", "rrelu", "."))
    return Facts(
        name,
        written,
        getattr(torch.ops.aten, name, None) if is_in_place else None,
        is_frozen=name in BLANKS or (torch.Tag.nondeterministic_seeded in op.tags and not computes),
        is_alias=op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd),
        is_view=op.is_view or torch.Tag.inplace_view in op.tags or name in ("_unsafe_view", "lift_fresh", "set"),
        is_sized_by_data=name in ("nonzero", "nonzero_static", "repeat_interleave") or "unique" in name,
    )
