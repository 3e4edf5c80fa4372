"""`assert_correct`: a verdict on outputs that the caller already has."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opvet.cases.mistakes import Invalid
from opvet.cases.usual_types import with_given_types
from opvet.core.declarations import parse_precision
from opvet.core.errors import Inconclusive, InvalidCase, UsageError
from opvet.core.job import Job
from opvet.core.operator import Operator
from opvet.functions import Function, check_outputs
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import judge_either_way
from opvet.numerics.formats import DTYPES, NAMES, Array, is_float, is_numpy_type
from opvet.operators.lookup import operator_of
from opvet.operators.torch_names import counterpart
from opvet.report.error_map import error_map_lines
from opvet.runner.plugins import installed_registry
from opvet.suite.jobs import Settings, build_job

# Cases by all that decides them, since building one takes longer than judging a small one.
_built: dict[Any, tuple[Job, Operator]] = {}
_MOST_BUILT = 1024


def assert_correct(
    op: str | Operator | Function | None = None,
    inputs: Any = None,
    outputs: Any = None,
    attrs: Mapping[str, Any] | None = None,
    *,
    steps: Sequence[str | Mapping[str, Any]] | None = None,
    opset: int | None = None,
    tolerance: Any = None,
    precision: str | None = None,
) -> None:
    """Raises AssertionError, with a diagnosis, unless `outputs` are what `op` should give for `inputs`.

    Each of `inputs` and `outputs` is a tensor, a list in ONNX order (None omits one), or a mapping by ONNX name.
    Tensors are numpy arrays or PyTorch tensors on any device. `precision` declares one such as "tf32".
    `steps` defines a fused kernel, as in a suite; `op` may then name it.
    `op` may be a reference function, as for `check`; `attrs` are then its keyword arguments.
    """
    __tracebackhide__ = True
    if inputs is None or outputs is None or (op is None and steps is None):
        raise UsageError("assert_correct needs an operator or `steps`, the inputs and the outputs")
    if callable(op):
        return check_outputs(op, inputs, outputs, attrs, precision, tolerance)
    if isinstance(op, list | tuple):
        raise UsageError("give several operators as assert_correct(steps=[...], inputs=..., outputs=...)")
    operators = installed_registry().operators
    if isinstance(op, Operator):
        operators, op = {**operators, op.name: op}, op.name
    given, produced = _arrays(inputs), _arrays(outputs)
    if steps is not None and not isinstance(given, dict):
        given = {f"x{position}": x for position, x in enumerate(given) if x is not None}
    try:
        job, operator = _case_for(op, steps, given, produced, operators, opset=opset, attrs=attrs, tolerance=tolerance)
    except (InvalidCase, Invalid) as error:
        raise UsageError(f"{error}{_namesake(op, operators)}") from None
    try:
        declared = parse_precision(precision)
    except ValueError as error:
        raise UsageError(str(error)) from None

    case = job.case
    if isinstance(produced, dict):
        by_name = {name.lower(): y for name, y in produced.items()}
        arrays = [by_name[t.name.lower()] for t in case.outputs if t.name.lower() in by_name]
    else:
        arrays = [y for y in produced if y is not None]
    if len(arrays) == len(case.outputs):
        arrays = [
            y if isinstance(y, np.ndarray) else np.array(y, t.dtype if is_float(t.dtype) else None)
            for t, y in zip(case.outputs, arrays, strict=True)
        ]
        if any(y.dtype != tensor.dtype for y, tensor in zip(arrays, case.outputs, strict=True)):
            case = with_given_types(case, operators, [y.dtype for y in arrays])
            operator = operator_of(case, operators)
    tolerances = [job.rule_for("", tensor.name).tolerance for tensor in case.outputs]
    values = [source if isinstance(source, np.ndarray) else None for source in job.sources]
    verdict = judge_either_way(Expectation(operator, case, values), attrs or {}, arrays, tolerances, declared)
    if verdict.inconclusive:
        raise Inconclusive(f"This check of {case.op} cannot tell: {verdict.message}.")
    if not verdict.passed:
        error_map = error_map_lines(verdict.mismatch) if verdict.mismatch else []
        message = f"{case.op} is wrong. {verdict.message}{_namesake(op, operators)}"
        raise AssertionError("\n".join([message, *error_map]))


def _case_for(
    op: Any, steps: Any, given: Any, produced: Any, operators: Mapping[str, Operator], **keys: Any
) -> tuple[Job, Operator]:
    key, is_listed = None, type(given) is list and all(type(x) is np.ndarray for x in given)
    if is_listed and steps is None and all(map(_is_plain, (op, *(keys["attrs"] or {}).values()))):
        outputs = tuple(_each(produced, lambda _: True))
        key = op, operators.get(op), repr(keys), outputs, *((x.dtype, x.shape) for x in given)
        if found := _built.get(key):
            return found[0]._replace(sources=tuple(given)), found[1]
    test = {"op": op, "inputs": _each(given, lambda x: {"values": x}), "outputs": _each(produced, lambda _: {}), **keys}
    job = _job_of(test, steps, Settings(operators))
    operator = operator_of(job.case, operators)
    goes_by_values = (
        operator.shapes is None or operator.check or any(x and x.name in operator.static for x in job.case.inputs)
    )
    if key and not goes_by_values and all(map(_is_same, job.sources, given)):
        if len(_built) >= _MOST_BUILT:
            _built.clear()
        _built[key] = job._replace(sources=()), operator
    return job, operator


def _is_plain(value: Any) -> bool:
    """Whether `repr` shows all of it."""
    return all(map(_is_plain, value)) if isinstance(value, list | tuple) else isinstance(value, str | int | float)


def _is_same(source: Any, given: Array) -> bool:
    return isinstance(source, np.ndarray) and (source.dtype, source.shape) == (given.dtype, given.shape)


def _job_of(test: Mapping[str, Any], steps: Any, settings: Settings) -> Job:
    if steps is None:
        return build_job(test, settings, "assert_correct")
    steps = [steps] if isinstance(steps, str) else steps
    written = [{"op": step} if isinstance(step, str) else step for step in steps]
    job = build_job({**test, "steps": written}, settings, "assert_correct")
    # By ONNX's types a float8 product would be rounded to float8 before its scales, and next to anything would pass.
    for index, step in enumerate(job.case.steps[:-1]):
        dtype = step.case.outputs[0].dtype
        is_product = settings.operators[step.case.op].products is not None
        if is_product and is_float(dtype) and dtype.itemsize == 1 and written[index].get("dtype") is None:
            written[index] = {**written[index], "dtype": "float32"}
            return _job_of(test, written, settings)
    return job


def _namesake(op: Any, operators: Mapping[str, Operator]) -> str:
    """A remark for a name such as `sum`, which means one thing to ONNX and another to PyTorch."""
    is_shared = isinstance(op, str) and op not in operators and op.capitalize() in operators and counterpart(op)
    return f"\nThis is ONNX's {op.capitalize()}. For PyTorch's {op}, see {counterpart(op)}." if is_shared else ""


def _each(tensors: Any, convert: Any) -> Any:
    if isinstance(tensors, Mapping):
        return {name: convert(x) for name, x in tensors.items() if x is not None}
    return [None if x is None else convert(x) for x in tensors]


def _arrays(tensors: Any) -> Any:
    return _each(tensors if isinstance(tensors, Mapping | list | tuple) else [tensors], _array)


def _array(tensor: Any) -> Any:
    """Plain numbers and lists stay as they are, and take the type that the operator gives them."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(tensor, torch.Tensor):
        array = tensor if type(tensor) in (int, float, bool, list) else np.asarray(tensor)
        if isinstance(array, np.ndarray) and array.dtype not in NAMES:
            raise UsageError(f"opvet has no type for {array.dtype}")
        return array
    name = str(tensor.dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise UsageError(f"opvet has no type for {tensor.dtype}")
    if is_numpy_type(DTYPES[name]):
        return tensor.numpy(force=True)
    # numpy lacks bfloat16 and float8, so those cross as integers of their width.
    return tensor.view(getattr(torch, f"int{8 * tensor.element_size()}")).numpy(force=True).view(DTYPES[name])
