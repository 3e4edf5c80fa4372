"""The precisions that a backend may declare."""

from functools import cache
from typing import Any

from opvet.core.errors import suggest
from opvet.numerics.formats import DTYPES
from opvet.numerics.precision import Precision

_DECLARATIONS: dict[str, dict[str, Any]] = {
    "tf32": {"tf32": True},
    **{name: {"tensors": DTYPES[name]} for name in ("float32", "float16", "bfloat16")},
    **{f"{name}-accumulate": {"accumulate": DTYPES[name]} for name in ("float32", "float16", "bfloat16")},
    **{f"{name}-partial-sums": {"partial_sums": DTYPES[name]} for name in ("float16", "bfloat16")},
}


@cache
def parse_precision(declared: str | None) -> Precision:
    """Declarations such as "tf32", or several joined by "+"."""
    fields: dict[str, Any] = {}
    for word in str(declared).lower().split("+") if declared else ():
        if word.strip() not in _DECLARATIONS:
            raise ValueError(f"unknown precision '{word}'{suggest(word, _DECLARATIONS)}")
        fields |= _DECLARATIONS[word.strip()]
    return Precision(**fields)
