"""The Python front."""

import dataclasses
import os
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from opvet.cases.mistakes import Invalid
from opvet.cases.usual_types import with_given_types
from opvet.core.backend import Backend
from opvet.core.case import Case
from opvet.core.declarations import parse_precision
from opvet.core.errors import Inconclusive, InvalidCase, Unsupported, UsageError, suggest
from opvet.core.job import Job
from opvet.core.operator import Operator
from opvet.core.result import Result
from opvet.functions import Function, check_outputs
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import judge
from opvet.numerics.formats import DTYPES, NAMES, Array, is_float
from opvet.operators.lookup import operator_of
from opvet.operators.torch_names import counterpart
from opvet.report.error_map import error_map_lines
from opvet.runner.causes import Causes
from opvet.runner.engine import Engine, Request
from opvet.runner.plugins import Registry, active_registry
from opvet.suite.jobs import Settings, build_job

PathLike = str | os.PathLike[str]


def run(
    targets: PathLike | Sequence[PathLike],
    backends: str | Sequence[str | type[Backend]] = (),
    *,
    plugins: PathLike | Sequence[PathLike] = (),
    **options: Any,
) -> list[Result]:
    """Runs suites as `opvet run` does, and returns the results by backend, then in the suites' order.

    `options` are keyword, case, dtype, op, dim, inputs, seed, tolerance, reference, jobs, timeout, repeat,
    in_process, scheduler, known, update_known, last_failed, maxfail, shard and min_checked.
    Raises UsageError, or its subclass SuiteError, where the command would exit with 2 or no case is selected,
    and Inconclusive if less than `min_checked` percent is checked.
    """
    options = {key: value for key, value in options.items() if value is not None}
    for key in ("case", "dtype", "op", "dim"):
        options[f"{key}s"] = [*_listed(options.pop(key, ())), *_listed(options.get(f"{key}s", ()))]
    if "inputs" in options:
        options["inputs"] = os.fspath(options["inputs"])
    known = [field.name for field in dataclasses.fields(Request)]
    for key in options.keys() - set(known):
        raise UsageError(f"opvet.run has no option '{key}'{suggest(key, known)}")
    request = Request(backends=_listed(backends), plugins=[os.fspath(file) for file in _listed(plugins)], **options)
    with Engine(request) as engine:
        engine.start_backends()
        plan = engine.plan([os.fspath(target) for target in _listed(targets)])
        if next(iter(plan), None) is None:
            filters = ", ".join(f"{name}={value!r}" for name, value in request.filters.items())
            raise UsageError(f"no case is selected by {filters}" if filters else "the targets hold no cases")
        labels, coverage, results = engine.backends(), engine.coverage(), list(engine.run(plan))
        order = {job.case.id: index for each in engine.rounds(plan) for index, job in enumerate(each.plan)}
    causes = Causes()
    for result in results:
        coverage.add(result)
        causes.add(result)
    if coverage.is_short:
        raise Inconclusive(f"{coverage.share()}; min_checked asks for {coverage.least:g}%")
    return sorted(
        causes.named(results), key=lambda result: (labels.index(result.backend), order.get(result.id, len(order)))
    )


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | os.PathLike | type) else list(value or ())


def reference(case: Case, inputs: Sequence[Array | None]) -> list[Array]:
    """The case's outputs by opvet's reference, rounded to their types."""
    operators = (active_registry() or _installed()).operators
    operator = operator_of(case.forward, operators)
    if operator.reference is None:
        raise Unsupported(f"opvet has no reference for {case.op}")
    if not case.gradients:
        return operator.evaluate(case, inputs)
    from opvet.gradients.judging import halves

    parts = halves(Expectation(operator, case, inputs), operators)
    return [y for part in parts for y in part.operator.evaluate(part.case, part.inputs)]


@cache
def _installed() -> Registry:
    return Registry()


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
    operators = _installed().operators
    if isinstance(op, Operator):
        operators, op = {**operators, op.name: op}, op.name
    given, produced = _arrays(inputs), _arrays(outputs)
    if steps is not None and not isinstance(given, dict):
        given = {f"x{position}": x for position, x in enumerate(given) if x is not None}
    test = {
        "op": op,
        "opset": opset,
        "inputs": _each(given, lambda x: {"values": x}),
        "attrs": attrs,
        "outputs": _each(produced, lambda y: {}),
        "tolerance": tolerance,
    }
    try:
        job = _job_of(test, steps, Settings(operators))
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
        case = with_given_types(case, operators, [y.dtype for y in arrays])
    operator = operator_of(case, operators)
    tolerances = [job.rule_for("", tensor.name).tolerance for tensor in case.outputs]
    values = [source if isinstance(source, np.ndarray) else None for source in job.sources]
    verdict = judge(Expectation(operator, case, values), arrays, tolerances, declared)
    typed = {
        name: value for name, value in (attrs or {}).items() if isinstance(value, float) and value != case.attrs[name]
    }
    if not verdict.passed and typed and case.outputs[0].dtype == np.float64:
        # ONNX holds a float attribute in float32, but a float64 kernel that takes it as typed is right too.
        as_typed = Expectation(operator, case._replace(attrs={**case.attrs, **typed}), values)
        verdict = min(verdict, judge(as_typed, arrays, tolerances, declared), key=lambda each: each.used or 0)
    if verdict.inconclusive:
        raise Inconclusive(f"This check of {case.op} cannot tell: {verdict.message}.")
    if not verdict.passed:
        error_map = error_map_lines(verdict.mismatch) if verdict.mismatch else []
        message = f"{case.op} is wrong. {verdict.message}{_namesake(op, operators)}"
        raise AssertionError("\n".join([message, *error_map]))


def _job_of(test: Mapping[str, Any], steps: Any, settings: Settings) -> Job:
    if steps is None:
        return build_job(test, settings, "assert_correct")
    written = [{"op": step} if isinstance(step, str) else step for step in _listed(steps)]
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
    tensor = tensor.detach().cpu()
    name = str(tensor.dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise UsageError(f"opvet has no type for {tensor.dtype}")
    # numpy lacks bfloat16 and float8, so those cross as integers of their width.
    return tensor.view(getattr(torch, f"int{8 * tensor.element_size()}")).numpy().view(DTYPES[name])
