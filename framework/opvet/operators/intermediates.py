"""How the steps inside an operator may be held."""

from contextlib import AbstractContextManager

import numpy as np

from opvet.core.approx import Approx
from opvet.core.dtypes import FLOAT32, FLOAT64, DType, float_format
from opvet.core.precision import arithmetic, computing_with


def stored_in_range(x: Approx) -> Approx:
    """As `x.stored()`, but a value that overflows the tensors' type earns one rounding, not unlimited room."""
    stored = x.stored()
    if stored is not x:
        one_rounding = x.bound + np.abs(x.value) * float_format(arithmetic().storage).unit
        stored.bound = np.where(np.isfinite(stored.bound), stored.bound, one_rounding)
    return stored


def narrowed_to(*dtypes: DType) -> AbstractContextManager[None]:
    """For a stage that ONNX lets run in one of `dtypes`, where that is less precise than the tensors' type."""
    settings = arithmetic()
    storage = max(settings.storage, *dtypes, key=lambda dtype: float_format(dtype).unit)
    return computing_with(settings._replace(storage=storage, registers=FLOAT64 if storage == FLOAT64 else FLOAT32))
