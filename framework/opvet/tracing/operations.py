"""Which kind of primitive each ATen operation is. Any other is composite, and is taken apart."""

from typing import Literal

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
        take tril triu upsample_nearest1d upsample_nearest2d upsample_nearest3d where zero""",
    # The result jumps where an operand crosses a threshold.
    "jump": """
        argmax argmin bucketize ceil floor floor_divide fmod frac frexp ge gt heaviside histc le lt nextafter remainder
        round searchsorted sgn sign trunc""",
    # Values that change smoothly, and perhaps their indices, which jump.
    "rank": """
        adaptive_max_pool2d adaptive_max_pool3d cummax cummin kthvalue max max_pool2d_with_indices
        max_pool3d_with_indices median min mode nanmedian sort topk""",
    "arithmetic": "add mul rsub sub",
    "function": """
        acos acosh asin asinh atan atan2 atanh cos cosh digamma div erf erfc erfinv exp exp2 expm1 hypot i0 igamma
        igammac lgamma log log10 log1p log2 polygamma pow reciprocal rsqrt sin sinh special_bessel_j0
        special_bessel_j1 special_erfcx special_i0e special_i1 special_i1e special_ndtri special_zeta sqrt tan tanh""",
    "sum": "sum",
    "scan": "cumsum",
    # Each result takes one rounding for each value along an axis.
    "series": "cumprod logcumsumexp prod",
    "product": "addmm baddbmm bmm convolution convolution_backward mm",
    # Weighted sums of a few values.
    "linear": """
        _adaptive_avg_pool2d _adaptive_avg_pool2d_backward _adaptive_avg_pool3d _adaptive_avg_pool3d_backward
        avg_pool2d avg_pool2d_backward avg_pool3d avg_pool3d_backward upsample_bicubic2d_backward
        upsample_bilinear2d_backward upsample_linear1d_backward upsample_trilinear3d_backward""",
    # Sums that build up in the result itself, and so in its type.
    "scatter": """
        _index_put_impl adaptive_max_pool2d_backward adaptive_max_pool3d_backward col2im embedding_dense_backward
        index_add index_put max_pool2d_with_indices_backward max_pool3d_with_indices_backward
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
# Kernels compute these to an absolute accuracy only.
ACTIVATIONS = {"sigmoid", "silu", "elu", "celu", "selu", "softplus", "mish", "gelu", "hardswish", "log_sigmoid_forward"}
