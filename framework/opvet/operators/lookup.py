"""Finding a case's operator, and its main input."""

from collections.abc import Mapping
from functools import lru_cache

import onnx

from opvet.core.case import Case
from opvet.core.errors import InvalidCase, suggest
from opvet.core.operator import Operator
from opvet.core.signature import Parameter, parameter_at
from opvet.numerics.formats import DType, kind_of
from opvet.operators.graphs import graph_operator
from opvet.operators.qdq import with_integer_reading
from opvet.operators.torch_names import torch_suggestion


def find_operator(name: object, operators: Mapping[str, Operator]) -> Operator:
    if not isinstance(name, str):
        raise InvalidCase(f"op is an operator's name, not a {type(name).__name__}")
    if name in operators:
        return operators[name]
    # A plugin's operators come last, and go before opvet's own.
    for known, operator in reversed(list(operators.items())):
        if known.lower() == name.lower():
            return operator
    if "." in name or onnx.defs.has(name):
        return _without_reference(name)
    raise InvalidCase(f"unknown operator '{name}'{torch_suggestion(name) or suggest(name, operators)}")


def operator_of(case: Case, operators: Mapping[str, Operator]) -> Operator:
    if not case.steps:
        return find_operator(case.op, operators)
    return with_integer_reading(graph_operator(case, operators), case, operators)


@lru_cache
def _without_reference(name: str) -> Operator:
    return Operator(name, None, None)


def main_position(operator: Operator, parameters: tuple[Parameter, ...]) -> int:
    return 0 if operator.main is None else [parameter.name for parameter in parameters].index(operator.main)


def is_main_input(operator: Operator, opset: int, position: int) -> bool:
    """Whether the input holds ordinary data of the test's dtype."""
    formal = operator.signature_at(opset).inputs
    return parameter_at(formal, position).group == formal[main_position(operator, formal)].group


def takes(operator: Operator, opset: int, dtype: DType) -> bool:
    parameters = operator.signature_at(opset).inputs
    allowed = parameters[main_position(operator, parameters)].dtypes
    return kind_of(dtype) in (operator.kinds or {kind_of(each) for each in allowed})
