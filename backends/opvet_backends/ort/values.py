"""Feeding and fetching the types that ONNX Runtime's numpy interface lacks: bfloat16, float8 and int4."""

import ctypes
from typing import Any

import numpy as np
import numpy.typing as npt
from onnx import TensorProto, helper, numpy_helper

Array = npt.NDArray[Any]


def is_native(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__ == "numpy"  # `isbuiltin` does not survive pickling


def to_ort_value(ort: Any, array: Array) -> Any:
    if is_native(array.dtype):
        return ort.OrtValue.ortvalue_from_numpy(np.asarray(array, order="C"))
    value = ort.OrtValue.ortvalue_from_shape_and_type(list(array.shape), helper.np_dtype_to_tensor_dtype(array.dtype))
    packed = numpy_helper.from_array(array).raw_data
    ctypes.memmove(value.data_ptr(), packed, min(len(packed), value.tensor_size_in_bytes()))
    return value


def from_ort_value(value: Any) -> Array:
    if is_native(helper.tensor_dtype_to_np_dtype(value.element_type())):
        return value.numpy().copy()
    packed = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return numpy_helper.to_array(TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=packed))
