"""Checks an operator's attributes and fills in ONNX's defaults."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opvet.cases.mistakes import Invalid, brief, unknown_key
from opvet.cases.versions import first_opset
from opvet.core.dtypes import parse_dtype
from opvet.core.errors import InvalidCase, require, suggest
from opvet.core.operator import Operator
from opvet.core.signature import ONNX_TYPES, Attribute, Signature
from opvet.numerics.formats import FLOAT32, Array, convert

# Integer attributes that hold an ONNX type code, for which a suite may write the type's name.
TYPE_CODES = frozenset(
    {"to", "dtype", "output_dtype", "output_datatype", "output_type", "stash_type", "precision", "softmax_precision"}
)


def _no_tensor(value: Any) -> Array:
    raise InvalidCase(f"a tensor attribute takes an array, not {brief(value)}")


def checked_attributes(
    operator: Operator, opset: int, written: Any, read_tensor: Callable[[Any], Array] = _no_tensor
) -> dict[str, Any]:
    """`read_tensor` makes an array of a tensor attribute that is not one yet."""
    if not isinstance(written, Mapping):
        raise InvalidCase(f"attrs is a mapping of names to values, not {brief(written)}")
    signature = operator.signature_at(opset)
    known = signature.attrs
    attrs = {name: formal.default for name, formal in (known or {}).items() if formal.default is not None}
    errors = []
    for name, value in written.items():
        try:
            if known is not None and name not in known:
                raise InvalidCase(_explain_unknown(operator, opset, signature, name))
            if known is not None and known[name].kind == "python":
                attrs[name] = value
            elif value is not None:
                attrs[name] = _checked(name, value, Attribute("any") if known is None else known[name], read_tensor)
                _check_choice(name, attrs[name], operator.choices.get(name))
        except (InvalidCase, Invalid) as error:
            errors += Invalid.of(error, name).errors
    if not errors:
        missing = [name for name, formal in (known or {}).items() if formal.required and name not in attrs]
        errors = [InvalidCase(f"{operator.name} needs the attribute '{name}'") for name in missing]
    if errors:
        raise Invalid(errors)
    return attrs


def _explain_unknown(operator: Operator, opset: int, signature: Signature, name: str) -> str:
    if any(parameter.name == name for parameter in signature.inputs):
        return f"at opset {opset}, {name} is an input of {operator.name}: put `{name}: {{values: ...}}` under inputs"
    if (first := first_opset(operator, name)) is not None and first > opset:
        return f"{operator.name} has {name} from opset {first} on, and the test pins opset {opset}"
    return unknown_key(name, list(signature.attrs or ()), f"{operator.name} attribute")


def _check_choice(name: str, value: Any, choices: Any) -> None:
    if choices is not None and value not in choices:
        raise InvalidCase(f"{name} cannot be {brief(value)}{suggest(value, map(str, choices))}")


def _checked(name: str, value: Any, formal: Attribute, read_tensor: Callable[[Any], Array]) -> Any:
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and formal.kind != "tensor"):
        value = value.tolist()
    if isinstance(value, tuple | list):
        value = [item.item() if isinstance(item, np.generic) else item for item in value]
    if formal.kind == "any":
        return _untyped(value)
    if formal.kind == "tensor":
        return value if isinstance(value, np.ndarray) else read_tensor(value)
    one = _SCALARS.get(formal.kind.removesuffix("s"))
    if one is None:
        raise InvalidCase(f"{name} is a {formal.kind} attribute, which opvet does not support")
    if not formal.kind.endswith("s"):
        if isinstance(value, list):
            raise InvalidCase(
                f"{name} takes one value; attrs never sweep, so put {brief(value)} in `matrix` and use $name"
            )
        return one(name, value)
    if isinstance(value, str):
        raise InvalidCase(f"{name} takes a list such as [2, 2], not {brief(value)}")
    if not isinstance(value, list):
        example = [value] * (4 if name == "pads" else 2)
        form = " (the axes' starts, then their ends)" if name == "pads" else ""
        raise InvalidCase(
            f"{name} takes a list, not {brief(value)}: for two axes, write `{name}: {example}`{form}. "
            f"If it comes from `matrix` or a row, where a list sweeps, write [{example}] there"
        )
    return [one(name, item) for item in value]


def _integer(name: str, value: Any) -> int:
    if name in TYPE_CODES and isinstance(value, str):
        return ONNX_TYPES[parse_dtype(value)]
    if not (isinstance(value, int) and -(2**63) <= value < 2**63):
        raise InvalidCase(f"{name} takes 64-bit integers, not {_shown(value)}")
    return int(value)


def _float(name: str, value: Any) -> float:
    require(type(value) in (int, float), f"{name} takes numbers, not {_shown(value)}")
    rounded = float(convert(np.array(float(value)), FLOAT32))
    require(math.isfinite(rounded) == math.isfinite(value), f"{name} is a float32, and {value} does not fit")
    return rounded


def _string(name: str, value: Any) -> str:
    require(isinstance(value, str), f"{name} takes text, not {brief(value)}")
    return str(value)


def _shown(value: Any) -> str:
    if isinstance(value, str) and value.lower() in ("yes", "no", "on", "off"):
        return f"'{value}'; write 1 or 0"
    if isinstance(value, str) and value.isidentifier():
        return f"'{value}'; for a variable, write ${value}"
    return brief(value)


def _untyped(value: Any) -> Any:
    if isinstance(value, list):
        return [_untyped(item) for item in value]
    return _float("the attribute", value) if isinstance(value, float) else value


_SCALARS: dict[str, Callable[[str, Any], Any]] = {"int": _integer, "float": _float, "string": _string}
