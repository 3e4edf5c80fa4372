"""The built-in operators, one module per family. They register through the hook that users have."""

import importlib
import pkgutil

from opvet.core.hooks import hookimpl
from opvet.core.operator import Operator

# Plugins had these names before opvet did, and an installed one still takes them over.
_REPLACEABLE = """AffineGrid BitCast BlackmanWindow CausalConvWithState CumProd DFT DeformConv DequantizePacked Det
    Expm1 GRU GeGLU GroupedMatMul HammingWindow HannWindow LSTM LinearAttention Log1p LogCumSumExp MaxRoiPool
    MelWeightMatrix NonMaxSuppression Pack RNN RoiAlign STFT Scatter SwiGLU TfIdfVectorizer Unpack Upsample"""
REPLACEABLE = frozenset(_REPLACEABLE.split())


@hookimpl
def opvet_operators() -> list[Operator]:
    modules = (importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__))
    return [operator for module in modules for operator in getattr(module, "OPERATORS", ())]
