"""The precision of the stages inside an operator."""

from contextlib import AbstractContextManager

from opvet.core.dtypes import FLOAT32, FLOAT64, DType, float_format
from opvet.core.precision import arithmetic, computing_with


def narrowed_to(*dtypes: DType) -> AbstractContextManager[None]:
    """For a stage that ONNX lets run in one of `dtypes`, where that is less precise than the tensors' type."""
    settings = arithmetic()
    storage = max(settings.storage, *dtypes, key=lambda dtype: float_format(dtype).unit)
    return computing_with(settings._replace(storage=storage, registers=FLOAT64 if storage == FLOAT64 else FLOAT32))
