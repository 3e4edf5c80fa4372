"""The Python front."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from opvet.core.backend import Backend
from opvet.core.case import Case
from opvet.core.errors import Inconclusive, Unsupported, UsageError, suggest
from opvet.core.result import Result
from opvet.judge.expectation import Expectation
from opvet.numerics.formats import Array
from opvet.operators.lookup import operator_of
from opvet.runner.causes import Causes
from opvet.runner.engine import Engine, Request
from opvet.runner.plugins import active_registry, installed_registry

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
    operators = (active_registry() or installed_registry()).operators
    operator = operator_of(case.forward, operators)
    if operator.reference is None:
        raise Unsupported(f"opvet has no reference for {case.op}")
    if not case.gradients:
        return operator.evaluate(case, inputs)
    from opvet.gradients.judging import halves

    parts = halves(Expectation(operator, case, inputs), operators)
    return [y for part in parts for y in part.operator.evaluate(part.case, part.inputs)]
