"""The precision of the stages inside an operator."""

from contextlib import AbstractContextManager

from opvet.core.dtypes import FLOAT32, FLOAT64, DType, float_format
from opvet.core.precision import arithmetic, computing_with


def narrowed_to(*dtypes: DType, widest: DType | None = None) -> AbstractContextManager[None]:
    """For a stage that ONNX lets run in one of `dtypes`, where that is less precise than `widest`.

    That is the tensors' type, unless ONNX forbids the stage to use it.
    """
    settings = arithmetic()
    storage = max(settings.storage if widest is None else widest, *dtypes, key=lambda dtype: float_format(dtype).unit)
    return computing_with(settings._replace(storage=storage, registers=FLOAT64 if storage == FLOAT64 else FLOAT32))
