"""The names by which users may call a type."""

import re

from opvet.core.errors import InvalidCase, suggest
from opvet.numerics.formats import DTYPES, DType

SPELLINGS = {
    **{name.replace("_", ""): name for name in DTYPES},
    **{f"{prefix}{bits}": f"float{bits}" for prefix in ("f", "fp") for bits in (16, 32, 64)},
    **{f"{prefix}{bits}": f"int{bits}" for prefix in "is" for bits in (4, 8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (4, 8, 16, 32, 64)},
    **{"half": "float16", "float": "float32", "double": "float64", "bf16": "bfloat16", "boolean": "bool"},
    **{"torch.long": "int64", "torch.int": "int32", "torch.short": "int16"},
    **{"np.float": "float64", "numpy.float": "float64"},  # numpy's is Python's, a double
    **{"e4m3fn": "float8_e4m3fn", "e5m2": "float8_e5m2"},
}
_LIBRARY = re.compile(r"^(torch|np|numpy|jnp|jax\.numpy|mldtypes|tf|tl|cp|cupy)\.")


def parse_dtype(text: object) -> DType:
    """A dtype from its name or a usual spelling of it, such as `Float32`, `fp16` or `torch.half`."""
    whole = str(text).strip().lower().replace("_", "")
    word = _LIBRARY.sub("", whole)
    name = SPELLINGS.get(whole) or SPELLINGS.get(word)
    if name is None:
        raise InvalidCase(f"unknown dtype '{text}'{suggest(word, DTYPES)}")
    return DTYPES[name]
