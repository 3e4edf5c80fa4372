"""Draws random valid cases: an operator's own sample, with a dtype, an opset, data and constant weights."""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import onnx

from opvet.cases.mistakes import Invalid
from opvet.core.case import DEFAULT_OPSET
from opvet.core.draw import Draw
from opvet.core.dtypes import parse_dtype
from opvet.core.errors import InvalidCase, UsageError
from opvet.core.job import Job, Origin
from opvet.core.operator import Operator
from opvet.core.signature import is_onnx_operator
from opvet.numerics.formats import NAMES, DType
from opvet.operators.lookup import find_operator, main_position, takes
from opvet.suite.jobs import Settings, build_job
from opvet.tools.explore.data_sets import data_sets

# Most kernels exist for these, so they are drawn more often.
_WEIGHTS = {"float32": 6, "float16": 2, "float64": 2, "int64": 3, "int32": 2, "int8": 2, "uint8": 2}


def selection(
    known: Mapping[str, Operator], ops: Sequence[str], dtypes: Sequence[str]
) -> tuple[list[Operator], list[DType]]:
    """The operators and dtypes that a command line names."""
    try:
        types = [parse_dtype(name) for names in dtypes for name in names.split(",")]
        named = list(dict.fromkeys(find_operator(name.strip(), known) for names in ops for name in names.split(",")))
    except InvalidCase as error:
        raise UsageError(str(error)) from None
    for operator in named:
        if operator.sample is None or operator.allowance is None:
            raise UsageError(f"{operator.name} cannot be explored: its Operator needs a `sample` and an allowance")
    operators = [
        operator
        for operator in named or known.values()
        if operator.sample and operator.allowance and _dtypes(operator, _opsets(operator)[-1], types)
    ]
    if not operators:
        raise UsageError(f"none of those operators is defined for {' or '.join(NAMES[each] for each in types)}")
    return operators, types


def drawn_jobs(operators: Sequence[Operator], settings: Settings, dtypes: Sequence[DType] = ()) -> Iterator[Job | str]:
    """Endless, each operator in turn. An operator's cases depend only on the seed. Text says why one is invalid."""
    order = random.Random(settings.seed).sample(list(operators), len(operators))
    for index in itertools.count():
        for operator in order:
            name = f"{operator.name}-{index}"
            if (test := _test(operator, f"{settings.seed}/{name}", dtypes)) is not None:
                yield _job(test, settings, name)


def _job(test: dict[str, Any], settings: Settings, name: str) -> Job | str:
    try:
        return build_job(test, settings, f"explore/{name}", Origin("", "explore", name, "", 0))
    except (InvalidCase, Invalid) as error:
        return f"the `sample` of {test['op']} drew an invalid test: {error}"


def _test(operator: Operator, seed: str, wanted: Sequence[DType]) -> dict[str, Any] | None:
    assert operator.sample is not None
    draw, versions = Draw(seed, "", 0), _opsets(operator)
    opset = versions[-1] if draw.chance(0.65) else draw.pick(versions)
    if not (dtypes := _dtypes(operator, opset, wanted)):
        return None
    dtype = draw.pick([each for each in dtypes for _ in range(_WEIGHTS.get(NAMES[each], 1))])
    draw.dtype, draw.opset = NAMES[dtype], opset
    test: dict[str, Any] = {
        "op": operator.name,
        "dtype": draw.dtype,
        "opset": None if opset == DEFAULT_OPSET else opset,
    }
    test |= operator.sample(draw)
    if "data" not in test and draw.chance(0.6) and (choices := data_sets(operator, dtype)):
        test["data"] = draw.pick(choices)
    if draw.chance(0.25):
        test["inputs"] = _with_constant_weights(test["inputs"])
    return test


@cache
def _opsets(operator: Operator) -> list[int]:
    """One for each version of the operator, oldest first. Only an operator that is newer goes past the default."""
    last = min(operator.until, DEFAULT_OPSET)
    if not is_onnx_operator(operator.name):
        return [last]
    by_version: dict[int, int] = {}
    for opset in range(operator.since, min(operator.until, onnx.defs.onnx_opset_version()) + 1):
        if onnx.defs.has(operator.name, opset) and (opset <= last or not by_version):
            by_version[onnx.defs.get_schema(operator.name, opset).since_version] = opset
    return list(by_version.values())


def _dtypes(operator: Operator, opset: int, wanted: Sequence[DType]) -> list[DType]:
    """Those that ONNX allows, or else those of `wanted` that the operator can be given."""
    formal = operator.signature_at(opset).inputs
    return [each for each in wanted or formal[main_position(operator, formal)].dtypes if takes(operator, opset, each)]


def _with_constant_weights(inputs: Any) -> Any:
    def constant(tensor: Any) -> Any:
        keys = tensor if isinstance(tensor, dict) else {"shape": tensor}
        return None if tensor is None else {**keys, "constant": True}

    if isinstance(inputs, dict):
        return {name: constant(tensor) if index else tensor for index, (name, tensor) in enumerate(inputs.items())}
    return [*inputs[:1], *map(constant, inputs[1:])]
