"""The opset of a test that pins none."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import onnx

from opvet.core.case import DEFAULT_OPSET
from opvet.core.operator import Operator

# Values that an older attribute gained after the default opset.
_LATER_VALUES = {("ScatterElements", "reduction", "mean"): 29, ("ScatterND", "reduction", "mean"): 29}


def needed_opset(operator: Operator, attrs: Any, outputs: Any = None) -> int | None:
    """The nearest to the default that has the operator, and the attributes and outputs as a test writes them.

    None where the default will do. What no opset has is left for the usual checks to report.
    """
    attrs = attrs if isinstance(attrs, Mapping) else {}
    written = outputs if isinstance(outputs, Mapping | list) else ()
    names = tuple(each.lower() if isinstance(each, str) else position for position, each in enumerate(written))
    later = [_LATER_VALUES.get((operator.name, key, x), 0) for key, x in attrs.items() if isinstance(x, str)]
    firsts = _first_opsets(operator)
    opset = max([operator.usual_opset, *later, *(firsts.get(name, 0) for name in (*attrs, *names))])
    return None if opset == DEFAULT_OPSET else opset


def first_opset(operator: Operator, attribute: str) -> int | None:
    """The one that brought an attribute, from the operator's oldest on."""
    opsets = range(operator.since, _newest(operator) + 1)
    return next((each for each in opsets if attribute in _attributes(operator, each)), None)


def _attributes(operator: Operator, opset: int) -> Any:
    return (operator.signature_at(opset).attrs or ()) if onnx.defs.has(operator.name, opset) else ()


def _newest(operator: Operator) -> int:
    return min(operator.until, onnx.defs.onnx_opset_version())


@lru_cache(maxsize=1024)
def _first_opsets(operator: Operator) -> dict[str | int, int]:
    """For each attribute, and for each output by its name and by its position."""
    found: dict[str | int, int] = {}
    if operator.signature_at(operator.usual_opset).attrs is not None:
        for opset in range(_newest(operator), operator.usual_opset - 1, -1):
            _, outputs, attrs = operator.signature_at(opset)
            found |= dict.fromkeys([*(attrs or ()), *(y.name.lower() for y in outputs), *range(len(outputs))], opset)
    return found
