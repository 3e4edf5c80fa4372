"""The data, beyond an operator's default, for which its result is defined."""

import itertools
import math
from functools import cache
from typing import Any

from opvet.core.operator import Operator
from opvet.core.signature import is_onnx_operator
from opvet.numerics.formats import DType, float_format, is_float, kind_of, value_range

# Sound kernels for these multiply by zero weights or padding, or pass through statistics, and so differ on where a
# NaN or an infinity spreads to. So do those for dot products.
_FINITE_ONLY = """Attention BatchNormalization DynamicQuantizeLinear GlobalLpPool GridSample GroupNormalization
    InstanceNormalization LRN LayerNormalization LpNormalization LpPool MeanVarianceNormalization
    NegativeLogLikelihoodLoss RMSNormalization Resize RotaryEmbedding SoftmaxCrossEntropyLoss
    AffineGrid DFT MaxRoiPool RoiAlign STFT Upsample"""
# These combine many values, so that with a type's extremes an overflow depends on the order.
_ACCUMULATING = """AveragePool Col2Im CumSum GlobalAveragePool LogSoftmax Mean ReduceL1 ReduceL2 ReduceLogSum
    ReduceLogSumExp ReduceMean ReduceProd ReduceSum ReduceSumSquare ScatterElements ScatterND Softmax Sum
    CumProd GeGLU LogCumSumExp SwiGLU"""


@cache
def data_sets(operator: Operator, dtype: DType) -> list[dict[str, Any]]:
    """Each is a test's `data`. One that names no distribution modifies the operator's default."""
    if not is_onnx_operator(operator.name, operator.usual_opset) or kind_of(dtype) == "bool":
        return []  # only its author knows what an operator that ONNX lacks is defined for
    if is_float(dtype) and float_format(dtype).is_power_of_two:
        return [{"special": True}]
    if operator.name in _FINITE_ONLY.split() and not is_float(dtype):
        return []  # their default keeps clear of the type's ends, where a kernel may saturate between its steps
    is_finite_only = operator.products is not None or operator.name in _FINITE_ONLY.split()
    combines = is_finite_only or operator.name in _ACCUMULATING.split()
    sets: list[dict[str, Any]] = [{"sparse": 0.7}, {"order": "ascending"}, {"order": "descending"}]
    sets.append({"special": [0], "special_at": "rows"})
    if not combines:
        sets += [
            {"special": True},
            {"special": True, "special_share": 0.9},
            {"choice": [0, 1, min(2, value_range(dtype)[1])]},
        ]
    if not is_float(dtype) or dtype.itemsize == 1:
        return sets
    mean = 1000 if dtype.itemsize > 2 else 8
    sets += [{"offset": mean}, {"offset": -mean}, {"scale": 30 if dtype.itemsize > 2 else 4}, {"scale": 0.01}]
    sets.append({"outliers": 30})
    if not combines or "Softmax" in operator.name or "Normalization" in operator.name:
        # Their squares and exponentials overflow float16.
        sets += [{"scale": 300}, {"outliers": 3000}]
    if not is_finite_only:
        sets += [{"special": [-math.inf], "special_share": share} for share in (0.3, 1.0)]
        masks = itertools.product((-math.inf, -float_format(dtype).largest), ("start", "end", "future"))
        sets += [
            {"special": [value], "special_at": place, "special_share": 0.9}
            for value, place in masks
            if value == -math.inf or "Softmax" in operator.name
        ]
        sets.append({"special": [math.nan, math.inf, -math.inf], "special_share": 0.05})
    if not combines:
        form = float_format(dtype)
        sets.append({"log_uniform": [form.smallest_normal, form.largest / 2], "signed": True})
    return sets
