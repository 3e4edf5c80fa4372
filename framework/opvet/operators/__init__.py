"""The built-in operators, one module per family. They register through the hook that users have."""

import importlib
import pkgutil
from dataclasses import replace

from opvet.core.hooks import hookimpl
from opvet.core.operator import Operator
from opvet.operators.windows import AUTO_PAD

# Plugins had these names before opvet did, and an installed one still takes them over.
_REPLACEABLE = """AffineGrid BitCast BlackmanWindow CausalConvWithState CumProd DFT DeformConv DequantizePacked Det
    Expm1 GRU GeGLU GroupedMatMul HammingWindow HannWindow LSTM LinearAttention Log1p LogCumSumExp MaxRoiPool
    MelWeightMatrix NonMaxSuppression Pack RNN RoiAlign STFT Scatter SwiGLU TfIdfVectorizer Unpack Upsample"""
REPLACEABLE = frozenset(_REPLACEABLE.split())


_FLAGS = """align_corners allowzero antialias batch_axis ceil_mode count_include_pad detect_negative detect_positive
    exclude_outside exclusive fmod interleaved is_causal keepdims largest noop_with_empty_axes reverse saturate
    select_last_index sorted storage_order time_axis training_mode upper"""
# Attributes that take the same values in every operator that has them.
_CHOICES = {"auto_pad": AUTO_PAD, **dict.fromkeys(_FLAGS.split(), (0, 1))}


@hookimpl
def opvet_operators() -> list[Operator]:
    modules = (importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__))
    operators = (operator for module in modules for operator in getattr(module, "OPERATORS", ()))
    return [replace(operator, choices={**_CHOICES, **operator.choices}) for operator in operators]
