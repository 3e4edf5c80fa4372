"""The names by which users may call a type."""

import re

from opvet.core.errors import InvalidCase, suggest
from opvet.numerics.formats import DTYPES, DType

SPELLINGS = {
    **{name.replace("_", ""): name for name in DTYPES},
    **{f"{prefix}{bits}": f"float{bits}" for prefix in ("f", "fp") for bits in (16, 32, 64)},
    **{f"{prefix}{bits}": f"int{bits}" for prefix in "is" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{"half": "float16", "float": "float32", "double": "float64", "bf16": "bfloat16", "boolean": "bool"},
    **{"torch.long": "int64", "torch.int": "int32", "torch.short": "int16"},
    **{"np.float": "float64", "numpy.float": "float64"},  # numpy's is Python's, a double
    **{name.partition("_")[2]: name for name in DTYPES if "_" in name},
    # Only these have one meaning without their suffix; e4m3 has three.
    **{
        f"{prefix}{layout}": name
        for name in DTYPES
        for bits, layout in (("4", "e2m1"), ("6", "e2m3"), ("6", "e3m2"), ("8", "e8m0"))
        for prefix in ("", f"f{bits}", f"fp{bits}", f"float{bits}")
        if layout in name
    },
    **dict.fromkeys(("float4", "fp4"), "float4_e2m1fn"),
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
