"""benchdnn's names of data types."""

from opvet.core.errors import InvalidCase, suggest
from opvet.numerics.formats import DTYPES, DType, is_float

TYPES = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"s{bits}": f"int{bits}" for bits in (4, 8, 32, 64)},
    **{"u4": "uint4", "u8": "uint8", "bf16": "bfloat16", "f8_e4m3": "float8_e4m3fn", "f8_e5m2": "float8_e5m2"},
    **{"f4_e2m1": "float4_e2m1fn", "e8m0": "float8_e8m0fnu"},
    **dict.fromkeys(("f4_e3m0", "boolean"), ""),
}
WITH_GRADIENTS = ("f64", "f32", "f16", "bf16")


def checked_type(name: str) -> str:
    if name not in TYPES:
        raise InvalidCase(f"unknown data type '{name}'{suggest(name, TYPES)}")
    return name


def lacking(names: list[str]) -> str:
    """Why tensors cannot have these types, if they cannot."""
    if "boolean" in names:
        return "ONNX takes boolean only as a condition or as a comparison's result"
    return next((f"opvet has no type for {name}" for name in names if not TYPES[name]), "")


def dtype_of(name: str) -> DType:
    return DTYPES[TYPES[name]]


def is_float_type(name: str) -> bool:
    return is_float(dtype_of(name))
