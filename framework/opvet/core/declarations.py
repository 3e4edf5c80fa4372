"""The precisions that a backend may declare."""

from functools import cache
from typing import Any

from opvet.core.case import Case
from opvet.core.dtypes import SPELLINGS
from opvet.core.errors import suggest
from opvet.numerics.formats import DTYPES
from opvet.numerics.precision import Precision

_HALVES = ("float16", "bfloat16")
_DECLARATIONS: dict[str, dict[str, Any]] = {
    "tf32": {"operand_bits": 11},
    "bfloat16-operands": {"operand_bits": 8},
    "bf16x3": {"operand_bits": 16},
    "3xtf32": {"operand_bits": 21},
    **{name: {"tensors": DTYPES[name]} for name in ("float32", *_HALVES)},
    **{f"{name}-accumulate": {"accumulate": DTYPES[name]} for name in ("float32", *_HALVES)},
    **{f"{name}-partial-sums": {"partial_sums": DTYPES[name]} for name in _HALVES},
    **{f"{name}-winograd": {"transforms": DTYPES[name]} for name in _HALVES},
    "fp8-fast-accumulate": {"accumulator_bits": 14},
    "float16-flush": {"flushes_float16": True},
    "float32-intermediates": {"wide_intermediates": True},
    "fixed-point-one-rounding": {"fixed_point_roundings": 1},
    "fixed-point-two-roundings": {"fixed_point_roundings": 2},
    "int8-activations": {"int8_activations": True},
}


@cache
def parse_precision(declared: str | None) -> Precision:
    """Declarations such as "tf32", or several joined by "+"."""
    fields: dict[str, Any] = {}
    for word in str(declared).lower().split("+") if declared else ():
        start, dash, rest = word.strip().partition("-")
        name = word.strip() if word.strip() in _DECLARATIONS else SPELLINGS.get(start, start) + dash + rest
        if name not in _DECLARATIONS:
            raise ValueError(f"unknown precision '{word}'{suggest(word, _DECLARATIONS)}")
        fields |= _DECLARATIONS[name]
    return Precision(**fields)


def with_permitted(case: Case, declared: str | None) -> str | None:
    """A backend's declaration after the case's own, so that the backend's stands where they differ."""
    return "+".join(dict.fromkeys(map(str, filter(None, (case.precision, declared))))) or None
