"""What the operators of ONNX Runtime's domain, com.microsoft, have in common."""

from collections.abc import Callable, Mapping
from typing import Any

from opvet.core.operator import own_signature
from opvet.core.signature import Attribute, Signature
from opvet.numerics.allowance import Allowance, rounded
from opvet.numerics.formats import DTYPES
from opvet.operators.base import Case, Operator, require

DOMAIN = "com.microsoft"
INT, FLOAT, INTS = Attribute("int"), Attribute("float"), Attribute("ints")
OFF, NEEDED = Attribute("int", 0), Attribute("int", required=True)
WINDOW = {"auto_pad": Attribute("string", "NOTSET"), "kernel_shape": INTS, "pads": INTS, "strides": INTS}
POOL = {**WINDOW, "kernel_shape": INTS._replace(required=True)}
CONVOLUTION = {**WINDOW, "dilations": INTS, "group": Attribute("int", 1)}

_FLOATS, _BYTES = ("float32", "float16", "bfloat16", "float64"), ("uint8", "int8")
_TYPES_OF_GROUP = {
    **dict.fromkeys(("T", "V"), _FLOATS),
    **dict.fromkeys(("Q", "W", "Y"), _BYTES),
    "LEVELS": (*_BYTES, "int16", "uint16", "int4", "uint4", "int32"),
    "PACKED": ("uint8",),
    "ANY": ("uint8", "int8", *_FLOATS),
    "F32": ("float32",),
    "I32": ("int32",),
    "I64": ("int64",),
    "BOOL": ("bool",),
}


def typed_signature(inputs: str, outputs: str, attrs: Mapping[str, Attribute]) -> Signature:
    """As `own_signature`, where a group's name also says which types it takes."""
    signature = own_signature(inputs, outputs, **attrs)
    typed = (
        tuple(each._replace(dtypes=tuple(DTYPES[name] for name in _TYPES_OF_GROUP[each.group])) for each in parameters)
        for parameters in signature[:2]
    )
    return Signature(next(typed), next(typed), signature.attrs)


def contrib(
    name: str,
    reference: Callable[..., Any],
    inputs: str,
    outputs: str,
    attrs: Mapping[str, Attribute] | None = None,
    allowance: Allowance = rounded,
    **details: Any,
) -> Operator:
    """An attribute that older releases lack has no default here, since they would refuse a model that states it."""
    signature = typed_signature(inputs, outputs, attrs or {})
    return Operator(f"{DOMAIN}.{name}", reference, allowance, signature=signature, **details)


def with_attrs(case: Case, **attrs: Any) -> Case:
    return case._replace(attrs={**case.attrs, **attrs})


def refuse(case: Case, *names: str) -> None:
    """Inputs, and attributes other than 0, whose meaning the reference lacks."""
    given = {tensor.name for tensor in case.inputs if tensor}
    for name in names:
        key = "inputs" if name in given else "attrs"
        require(name not in given and not case.attrs.get(name), f"opvet has no {case.op} with {name}", key, name)
