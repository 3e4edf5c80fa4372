"""A tensor as a suite writes it: a shape, literal values, or a file."""

import io
import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from opvet.cases import limits
from opvet.cases.inputs import check_data
from opvet.cases.mistakes import brief
from opvet.core.case import Tensor
from opvet.core.data import Data
from opvet.core.dtypes import parse_dtype
from opvet.core.errors import InvalidCase, SuiteError, require
from opvet.core.job import Source
from opvet.numerics.formats import (
    BOOL,
    FLOAT32,
    NAMES,
    Array,
    DType,
    Shape,
    convert,
    is_float,
    is_numpy_type,
    value_range,
)
from opvet.suite.decoding import read_text
from opvet.suite.expressions import Variables, expression
from opvet.suite.keys import InputSpec, ValuesSpec
from opvet.suite.schema import parse_data, validated

_SIZES_WITH_X = re.compile(r"(?!0x)\d{1,20}(\s*[x×]\s*\d{1,20})+")


def parse_shape(written: Any, variables: Variables) -> Shape:
    if isinstance(written, str):
        if _SIZES_WITH_X.fullmatch(written):
            written = [int(size) for size in re.findall(r"\d+", written)]
        else:
            written = expression(written)(variables)
            return parse_shape(written if not isinstance(written, str) else _sizes_only(written), variables)
    if not isinstance(written, list):
        raise InvalidCase(f"a shape is a list such as [2, 3], not {brief(written)}")
    shape = tuple(expression(size)(variables) if isinstance(size, str) else size for size in written)
    for size in shape:
        if type(size) is not int or size < 0:
            raise InvalidCase(_explain_size(size, written))
    require(len(shape) <= limits.RANK, f"a tensor may have {limits.RANK} axes at most")
    return shape


def _sizes_only(text: str) -> Any:
    """A variable may hold `64x64` or `(2, 3)`, but not name another variable."""
    return text if _SIZES_WITH_X.fullmatch(text) else list(parse_shape([*np.ravel(expression(text)({})).tolist()], {}))


def _explain_size(size: Any, written: list[Any]) -> str:
    message = f"a size is a whole number from 0 up, not {brief(size)}, in {brief(written)}"
    if isinstance(size, list):
        return f"{message}; shapes never sweep, so put the choices in `matrix` and use $name"
    if isinstance(size, float):
        return f"{message}; use // to divide, or {{values: [...]}} for literal values"
    return message


def stated_dtype(text: str | None, *path: str | int) -> DType | None:
    try:
        return None if text is None else parse_dtype(text)
    except InvalidCase as error:
        raise InvalidCase(str(error), *path, "dtype") from None


class WrittenTensor:
    """An input or an expected output, with its `$variables` filled in."""

    def __init__(self, written: Any, folder: Path, model: type[ValuesSpec] = InputSpec) -> None:
        self.dtype: DType | None = None
        self.data: Data | None = None
        self.constant = False
        self.layout: str | None = None
        self.shape: Any = written
        self._values: Any = None
        self._arrays: dict[tuple[DType, Shape | None], Array] = {}
        if not isinstance(written, dict):
            require(model is InputSpec, "an expected tensor is a mapping with `values` or `file`")
            return
        spec = validated(model, written)
        self.dtype, self.shape, self._values = stated_dtype(spec.dtype), spec.shape, spec.values
        given = [key for key in ("values", "file", "data") if written.get(key) is not None]
        require(len(given) < 2, f"a tensor takes one of values, file and data, not {' and '.join(given)}")
        if spec.file is not None:
            self._values = read_tensor(folder / spec.file, self.dtype)
        if self.dtype is None and isinstance(self._values, np.ndarray):
            self.dtype = self._values.dtype
        if isinstance(spec, InputSpec):
            self.constant, self.layout = spec.constant, spec.layout
            self.data = None if spec.data is None else parse_data(spec.data, "data")
            require(self.is_literal or self.shape is not None, "a tensor needs a shape, values or a file")
        else:
            require(self.is_literal, "an expected tensor needs values or a file")

    @property
    def is_literal(self) -> bool:
        return self._values is not None

    def as_input(self, name: str, dtype: DType, shared: Data, variables: Variables) -> tuple[Tensor, Source]:
        """`shared` is the data that it gets if it states none."""
        source = self.array(dtype, variables) if self.is_literal else self.data or shared
        shape = parse_shape(self.shape, variables) if isinstance(source, Data) else source.shape
        if isinstance(source, Data) and source.distribution is not None:
            check_data(source, dtype)
        return Tensor(name, dtype, shape, self.constant, self.layout), source

    def array(self, dtype: DType, variables: Variables) -> Array:
        shape = None if self.shape is None else parse_shape(self.shape, variables)
        if (dtype, shape) not in self._arrays:
            values = literal_array(self._values, dtype)
            if shape is not None and values.shape != shape:
                fits = values.size == math.prod(shape) and (values.ndim < 2 or values.size == 0)
                require(fits, f"the values have shape {list(values.shape)}, which is not {list(shape)}", "values")
                require(math.prod(size or 1 for size in shape) <= limits.TENSOR_BYTES, "the shape is too large")
                values = values.reshape(shape)
            values.flags.writeable = False
            self._arrays[dtype, shape] = values
        return self._arrays[dtype, shape]


def tensor_attribute(folder: Path, written: Any) -> Array:
    tensor = WrittenTensor(written, folder, ValuesSpec)
    return tensor.array(FLOAT32 if tensor.dtype is None else tensor.dtype, {})


def literal_array(values: Any, dtype: DType) -> Array:
    """Refuses any value that `dtype` would turn into another, bar the rounding of a float."""
    if not isinstance(values, np.ndarray):
        try:
            values = np.array(values, dtype=object)
        except ValueError:
            raise InvalidCase("values must be flat or evenly nested", "values") from None
        require(values.ndim <= limits.RANK, f"a tensor may have {limits.RANK} axes at most", "values")
        for value in values.flat:
            require(not isinstance(value, list), "values must be flat or evenly nested", "values")
            if not isinstance(value, int | float) or (dtype != BOOL and isinstance(value, bool)):
                raise InvalidCase(f"{brief(value)} is not a {NAMES[dtype]} value", "values")
            if isinstance(value, int) and value.bit_length() >= 1024:
                raise InvalidCase(f"{brief(value)} is too large", "values")
    elif values.dtype == dtype:
        return values.view()
    if is_float(dtype):
        wide = values.astype(np.float64)
        result = convert(wide, dtype)
        lost = np.isfinite(result) != np.isfinite(wide)
    else:
        low, high = value_range(dtype)
        exact = values.astype(np.float64).astype(object) if is_float(values.dtype) else values.astype(object)
        with np.errstate(invalid="ignore"):
            lost = ~np.asarray((exact >= low) & (exact <= high) & (exact % 1 == 0), bool)
        result = convert(np.where(lost, 0, exact).astype(np.uint64 if low == 0 else np.int64), dtype)
    if lost.any():
        raise InvalidCase(f"{values[lost].flat[0]} does not fit {NAMES[dtype]}", "values")
    return result


def _json_tensor(path: Path, stated: DType | None) -> Array:
    """Its `type` is only how it was stored: int32 may stand for int8."""
    written = json.loads(read_text(path))
    require(isinstance(written, dict) and {"type", "data"} <= written.keys(), 'a tensor has a "type" and "data"')
    dtype = parse_dtype(written["type"]) if stated is None else stated
    values = np.array(written["data"])
    is_exact = values.dtype.kind in ("if" if is_float(dtype) else "b" if dtype == BOOL else "i")
    return literal_array(values if is_exact else written["data"], dtype)


def read_tensor(path: Path, stated: DType | None) -> Array:
    """A .npy file, an ONNX TensorProto or a TOSA JSON tensor."""
    require(path.suffix.lower() in (".npy", ".pb", ".json"), f"'{path.name}' is not a .npy, .pb or .json file", "file")
    try:
        if path.suffix.lower() == ".json":
            return _json_tensor(path, stated)
        if path.suffix.lower() == ".pb":
            proto = onnx.load_tensor(path)
            require(not proto.external_data, "its data is in another file")
            array = onnx.numpy_helper.to_array(proto)
        else:
            with path.open("rb") as file:
                # numpy saves float8_e5m2 under a code that it cannot read back.
                is_e5m2 = b"'descr': '<f1'" in file.peek(32)[:32]
                source = io.BytesIO(file.read().replace(b"<f1", b"<V1", 1)) if is_e5m2 else file
                array = np.lib.format.read_array(source, allow_pickle=False)
    except OSError as error:
        raise InvalidCase(f"cannot read '{path}': {error.strerror}", "file") from None
    except (ValueError, TypeError, KeyError, MemoryError, RecursionError, DecodeError, SuiteError) as error:
        raise InvalidCase(f"cannot read '{path}': {error}", "file") from None
    if array.dtype.kind == "V" and array.dtype not in NAMES:
        # numpy saves bfloat16, float8 and int4 as plain bytes.
        fits = stated is not None and stated.itemsize == array.dtype.itemsize and not is_numpy_type(stated)
        require(fits, f"'{path.name}' does not record its dtype; state it, such as `dtype: bfloat16`", "file")
        return array.view(stated or array.dtype)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    require(array.dtype in NAMES, f"'{path.name}' holds {array.dtype}, which opvet has no type for", "file")
    return array
