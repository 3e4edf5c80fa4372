"""The names by which users may call a type."""

from opvet.core.errors import InvalidCase, suggest
from opvet.numerics.formats import DTYPES, DType

_SPELLINGS = {
    **{name.replace("_", ""): name for name in DTYPES},
    **{f"{prefix}{bits}": f"float{bits}" for prefix in ("f", "fp") for bits in (16, 32, 64)},
    **{f"{prefix}{bits}": f"int{bits}" for prefix in "is" for bits in (4, 8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (4, 8, 16, 32, 64)},
    **{"half": "float16", "float": "float32", "double": "float64", "bf16": "bfloat16", "boolean": "bool"},
    **{"e4m3fn": "float8_e4m3fn", "e5m2": "float8_e5m2"},
}


def parse_dtype(text: object) -> DType:
    """A dtype from its name or a usual spelling of it, such as `Float32` or `fp16`."""
    name = _SPELLINGS.get(str(text).strip().lower().replace("_", ""))
    if name is None:
        raise InvalidCase(f"unknown dtype '{text}'{suggest(text, DTYPES)}")
    return DTYPES[name]
