"""The element types, and what the judge needs to know about each."""

import math
from functools import cache
from typing import Any, Literal, NamedTuple

import ml_dtypes
import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]
Kind = Literal["float", "int", "bool"]

# The one list of types. What sets each apart, such as its range or its lack of NaN, is read from ml_dtypes.
_FLOATS = (
    *("float64", "float32", "float16", "bfloat16"),
    *("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
)
_INTEGERS = tuple(f"{sign}int{bits}" for bits in (2, 4, 8, 16, 32, 64) for sign in ("", "u"))
DTYPES: dict[str, DType] = {name: np.dtype(getattr(ml_dtypes, name, name)) for name in (*_FLOATS, *_INTEGERS, "bool")}
FLOAT32, FLOAT64, INT64, BOOL = (DTYPES[name] for name in ("float32", "float64", "int64", "bool"))
_HALVES = (DTYPES["float16"], DTYPES["bfloat16"])
_WORTH_SHIFTING, _LEAST_FLOAT32 = 1 << 13, np.finfo(FLOAT32).smallest_subnormal

# numpy works a dtype's name out afresh on every use, which shows in runs of tiny cases.
NAMES: dict[DType, str] = {dtype: name for name, dtype in DTYPES.items()}
_KINDS: dict[DType, Kind] = {
    **{DTYPES[name]: "float" for name in _FLOATS},
    **{DTYPES[name]: "int" for name in _INTEGERS},
    np.dtype(np.longdouble): "float",
    BOOL: "bool",
}


class OnDevice:
    """An array that numpy's functions work on where it lies."""

    __slots__ = ()


def as_array(values: Any) -> Any:
    return values if isinstance(values, OnDevice) else np.asarray(values)


def finite_sizes(values: Any) -> Array:
    sizes = np.abs(values)
    is_finite = type(sizes) is np.ndarray and sizes.size > 1000 and sizes.max() < math.inf
    return sizes if is_finite else np.where(np.isfinite(values), sizes, 0)


def coarsest(*dtypes: DType) -> DType:
    return max(dtypes, key=lambda dtype: float_format(dtype).unit)


def kind_of(dtype: DType) -> Kind:
    return _KINDS[dtype]


def is_float(dtype: DType) -> bool:
    return _KINDS.get(dtype) == "float"


def is_numpy_type(dtype: DType) -> bool:
    """As opposed to one from ml_dtypes. `isbuiltin` would not do: pickling clears it."""
    return dtype.type.__module__ == "numpy"


class FloatFormat(NamedTuple):
    unit: float  # the largest relative error of one rounding
    smallest_subnormal: float
    smallest_normal: float
    largest: float
    has_nan: bool
    has_infinity: bool
    is_power_of_two: bool  # a bare exponent, with no sign and no zero


@cache
def float_format(dtype: DType) -> FloatFormat:
    info = ml_dtypes.finfo(dtype)
    nan, infinity = convert(np.array([np.nan, np.inf]), dtype)
    return FloatFormat(
        2.0 ** -(info.nmant + 1),
        float(info.smallest_subnormal),
        float(info.smallest_normal),
        float(info.max),
        has_nan=bool(np.isnan(nan)),
        has_infinity=bool(np.isinf(infinity)),
        is_power_of_two=info.nmant == 0,
    )


@cache
def value_range(dtype: DType) -> tuple[Any, Any]:
    """The lowest and highest finite values, as Python numbers."""
    if dtype == BOOL:
        return 0, 1
    if is_float(dtype):
        form = float_format(dtype)
        return form.smallest_subnormal if form.is_power_of_two else -form.largest, form.largest
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), int(info.max)


_EXPONENT_BITS: dict[DType, Any] = {FLOAT32: np.uint32(0xFF << 23), FLOAT64: np.uint64(0x7FF << 52)}


def ulp(values: Array, dtype: DType) -> Array:
    """The gap between neighbouring numbers of `dtype` around each of the (wider) values."""
    mask = _EXPONENT_BITS.get(values.dtype)
    if mask is not None:
        binade = (values.view(mask.dtype) & mask).view(values.dtype)
    else:
        binade = np.ldexp((values != 0).astype(values.dtype), np.frexp(values)[1] - 1)
    form = float_format(dtype)
    binade *= 2 * form.unit
    return binade.clip(form.smallest_subnormal, np.inf)


def as_type(values: Array, dtype: DType) -> Array:
    """`astype` into a wider type. numpy widens float16 one value at a time, which takes five times as long."""
    if values.dtype != np.float16 or type(values) is not np.ndarray or values.size < _WORTH_SHIFTING:
        return values.astype(dtype, copy=False)
    is_finite = values.view(np.int16).max() < 0x7C00 and values.view(np.uint16).max() < 0xFC00
    if not is_finite or _LEAST_FLOAT32 * 2 == 0:  # the processor may be set to take subnormal numbers for zero
        return values.astype(dtype, copy=False)
    # With its fields moved to where float32 has them, a value is too small by the difference of the exponents' biases.
    bits = values.view(np.int16).astype(np.int32)
    bits <<= 13
    bits &= ~0x70000000
    return np.multiply(wide := bits.view(FLOAT32), 2.0**112, out=wide).astype(dtype, copy=False)


def convert(values: Array, dtype: DType) -> Array:
    """Floats round to nearest, integers wrap, and a float becomes an integer by truncation."""
    values = as_array(values)
    with np.errstate(all="ignore"):
        if kind_of(dtype) == "int" and dtype.kind not in "iu":
            values = values.astype(INT64, copy=False)
        return values.astype(dtype, copy=False)


def round_to(values: Array, dtype: DType) -> Array:
    """The values as `dtype` would hold them, still in their own type."""
    if dtype in _HALVES and values.dtype == FLOAT64 and (values.size > 512 or isinstance(values, OnDevice)):
        # numpy casts to 16 bits one value at a time, which takes several times as long. PyTorch rounds twice.
        largest = float_format(dtype).largest
        with np.errstate(all="ignore"):
            step = ulp(values, dtype).clip(0, largest)
            overflowing = 2.0 ** (1024 - math.frexp(largest)[1])
            return np.rint(values / step) * step * overflowing / overflowing
    return convert(values, dtype).astype(values.dtype)
