"""Draws random valid cases: an operator's own sample, with a dtype, an opset, data, layouts and neighbours."""

import itertools
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, get_args

import onnx

from opvet.cases.mistakes import Invalid
from opvet.core.case import DEFAULT_OPSET, Case
from opvet.core.draw import LONG_SIZES, MIDDLE_SIZES, Draw
from opvet.core.dtypes import parse_dtype
from opvet.core.errors import InvalidCase, UsageError
from opvet.core.job import Job, Origin
from opvet.core.layouts import Layout
from opvet.core.operator import Operator
from opvet.core.signature import is_onnx_operator
from opvet.numerics.formats import DTYPES, NAMES, DType, is_float
from opvet.operators.lookup import find_operator, main_position, takes
from opvet.suite.jobs import Settings, build_job
from opvet.tools.explore.chains import chained
from opvet.tools.explore.data_sets import data_sets

# Most kernels exist for these, so they are drawn more often.
_WEIGHTS = {"float32": 6, "float16": 3, "bfloat16": 2, "float64": 2, "int64": 3, "int32": 2, "int8": 2, "uint8": 2}
_LAYERS = ("Pool", "Normalization", "Softmax", "Reduce", "Transpose", "Resize", "Clip")
_VIEWS = [name for name in get_args(Layout) if name != "broadcast"]
_MOST_COSTLY = 4 << 20
# Their references loop over the tokens or the samples, so a long axis would take minutes.
_STEPWISE = re.compile(r"RNN|GRU|LSTM|LinearAttention|com\.microsoft\.\w*Attention")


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
            if (job := _drawn_job(operator, name, settings, dtypes)) is not None:
                yield job


def _drawn_job(operator: Operator, name: str, settings: Settings, wanted: Sequence[DType]) -> Job | str | None:
    draw, versions = Draw(f"{settings.seed}/{name}", "", 0), _opsets(operator)
    opset = versions[-1] if draw.chance(0.65) else draw.pick(versions)
    if not (dtypes := _dtypes(operator, opset, wanted)):
        return None
    dtype = draw.pick([each for each in dtypes for _ in range(_WEIGHTS.get(NAMES[each], 1))])
    draw.dtype, draw.opset = NAMES[dtype], opset
    test = _test(operator, draw)
    job = _job(test, settings, name)
    if isinstance(job, str):
        return job
    if draw.sizes_drawn and draw.chance(0.3):
        _change_sizes(operator, draw)
        variant = _test(operator, draw)
        if draw.chance(0.3):
            variant["layout"] = draw.pick(_VIEWS)
    elif _is_fusible(operator, job.case) and draw.chance(0.35):
        variant = chained(test, job.case, draw)
    elif draw.chance(0.3):
        variant = _in_layouts(test, job.case, draw)
    else:
        return job
    # A `sample` promises nothing of these, so one that is not valid gives way to the plain case.
    varied = _job(variant, settings, name)
    return job if isinstance(varied, str) or varied.cost > _MOST_COSTLY else varied


def _change_sizes(operator: Operator, draw: Draw) -> None:
    """For the next sample: a wide window, many large sizes, or one long one."""
    if draw.windows_drawn and draw.chance(0.4):
        draw.has_wide_windows = True
    elif draw.chance(0.3):
        draw.enlarge()
    else:
        is_stepwise = _STEPWISE.fullmatch(operator.name)
        lengths = MIDDLE_SIZES[:5] if is_stepwise else draw.pick((MIDDLE_SIZES, LONG_SIZES))
        draw.stretch(draw.integer(0, draw.sizes_drawn - 1), draw.pick(lengths))


def _job(test: dict[str, Any], settings: Settings, name: str) -> Job | str:
    try:
        return build_job(test, settings, f"explore/{name}", Origin("", "explore", name, "", 0))
    except (InvalidCase, Invalid) as error:
        return f"the `sample` of {test.get('op')} drew an invalid test: {error}"


def _test(operator: Operator, draw: Draw) -> dict[str, Any]:
    assert operator.sample is not None
    opset = None if draw.opset == DEFAULT_OPSET else draw.opset
    test = {"op": operator.name, "dtype": draw.dtype, "opset": opset, **operator.sample(draw)}
    if "data" not in test and draw.chance(0.6) and (choices := data_sets(operator, DTYPES[draw.dtype])):
        test["data"] = draw.pick(choices)
    if draw.chance(0.25):
        test["inputs"] = _with_constant_weights(test["inputs"])
    return test


def _is_fusible(operator: Operator, case: Case) -> bool:
    """A layer from floats to floats, whose result is defined for whatever an earlier step gives it."""
    is_layer = operator.products is not None or any(part in operator.name for part in _LAYERS)
    ends = case.inputs[:1] + case.outputs[:1]
    return is_layer and not case.opset_pinned and all(x and is_float(x.dtype) and x.dtype.itemsize > 1 for x in ends)


def _in_layouts(test: dict[str, Any], case: Case, draw: Draw) -> dict[str, Any]:
    """One layout for all inputs, or one for each. Only floats repeat, since indices may have to differ."""
    if draw.chance(0.2):
        return {
            **test,
            "outputs": {y.name: {"layout": draw.pick(_VIEWS)} for y in case.outputs} | _stated_outputs(test),
        }
    if draw.chance(0.4):
        return {**test, "layout": draw.pick(_VIEWS)}
    layouts = [draw.pick([None, None, *_VIEWS, *["broadcast"] * bool(x and is_float(x.dtype))]) for x in case.inputs]
    return {**test, "layout": layouts}


def _stated_outputs(test: dict[str, Any]) -> dict[str, Any]:
    outputs = test.get("outputs")
    return {name: keys for name, keys in outputs.items() if keys} if isinstance(outputs, dict) else {}


@cache
def _opsets(operator: Operator) -> list[int]:
    """One for each version of the operator, oldest first. Only an operator that is newer goes past the default."""
    last = operator.usual_opset
    if not is_onnx_operator(operator.name, last):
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
