"""The Python front for a kernel whose reference is a function."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from opvet.cases.mistakes import Invalid
from opvet.core.declarations import parse_precision
from opvet.core.errors import Inconclusive, InvalidCase, UsageError
from opvet.core.tolerance import AUTO, Tolerance
from opvet.judge.verdict import Verdict
from opvet.numerics.precision import Precision
from opvet.report.error_map import error_map_lines

Function = Callable[..., Any]


class Checked(NamedTuple):
    used: float  # the share of the allowance that the worst output took


def check(
    kernel: Function,
    reference: Function,
    inputs: Any,
    *,
    kwargs: Mapping[str, Any] | None = None,
    grad: bool = False,
    precision: str | None = None,
    tolerance: Any = None,
    seed: int = 0,
) -> Checked:
    """Raises AssertionError, with the verdict, unless `kernel(*inputs, **kwargs)` is as right as a sound kernel.

    Both are functions or modules, of PyTorch tensors or of numpy arrays. `grad` judges the gradient of each floating
    input and parameter too. `precision` declares one such as "tf32". `seed` is for cotangents and dropout.
    """
    __tracebackhide__ = True
    declared, limit = _settings(precision, tolerance)
    if not callable(kernel) or not callable(reference):
        raise UsageError("check takes the kernel, then the reference, then the inputs; the first two are functions")
    if not isinstance(grad, int):
        raise UsageError("grad is True or False; to judge only some inputs' gradients, set requires_grad on those")
    if _has_tensors((inputs, kwargs)):
        from opvet.tracing.checking import verdict_on

        verdict = verdict_on(
            kernel, reference, inputs, kwargs=kwargs, grad=grad, precision=declared, tolerance=limit, seed=seed
        )
    else:
        from opvet.judge.numpy_functions import verdict_on_arrays

        if grad:
            raise UsageError("grad=True needs PyTorch tensors")
        verdict = verdict_on_arrays(kernel, reference, inputs, kwargs or {}, declared, limit)
    return _concluded(_name_of(kernel), verdict)


def check_outputs(
    reference: Function, inputs: Any, outputs: Any, kwargs: Mapping[str, Any] | None, precision: Any, tolerance: Any
) -> None:
    """For outputs that the caller has already."""
    __tracebackhide__ = True
    declared, limit = _settings(precision, tolerance)
    if _has_tensors((inputs, kwargs)):
        from opvet.tracing.checking import verdict_on_outputs

        verdict = verdict_on_outputs(reference, inputs, outputs, kwargs, declared, limit)
    else:
        from opvet.judge.numpy_functions import verdict_on_arrays

        verdict = verdict_on_arrays(None, reference, inputs, kwargs or {}, declared, limit, outputs)
    _concluded(f"The result of {_name_of(reference)}", verdict)


def _name_of(function: Function) -> str:
    """An autograd function's `apply`, or a module's `forward`, goes by the name of its class."""
    if isinstance(function, partial):
        return _name_of(function.func)
    if getattr(function, "__name__", "") in ("apply", "forward"):
        function = getattr(function, "__self__", function)
    return getattr(function, "__name__", type(function).__name__)


def _settings(precision: str | None, tolerance: Any) -> tuple[Precision, Tolerance]:
    try:
        if tolerance is None:
            return parse_precision(precision), AUTO
        from opvet.suite.schema import parse_tolerance

        return parse_precision(precision), parse_tolerance(tolerance)
    except (ValueError, InvalidCase, Invalid) as error:
        raise UsageError(str(error)) from None


def _has_tensors(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_has_tensors, value.values() if isinstance(value, Mapping) else value))
    return (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.Tensor)


def _concluded(name: str, verdict: Verdict) -> Checked:
    __tracebackhide__ = True
    name = "The kernel" if name == "<lambda>" else name
    if verdict.inconclusive:
        raise Inconclusive(f"This check cannot tell: {verdict.message}.")
    if not verdict.passed:
        error_map = error_map_lines(verdict.mismatch) if verdict.mismatch else []
        raise AssertionError("\n".join([f"{name} is wrong. {verdict.message}", *error_map]))
    return Checked(verdict.used or 0.0)
