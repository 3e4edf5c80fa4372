"""The decorator, and which of the declared kernels a plugin offers."""

import sys
from collections.abc import Callable
from functools import partial
from types import FrameType, ModuleType
from typing import Any, NamedTuple, TypeVar, overload

from opvet.core.case import Case
from opvet.core.declarations import parse_precision
from opvet.core.errors import UsageError, require
from opvet.core.operator import Operator
from opvet.core.signature import Attribute, Parameter, Signature
from opvet.kernels.calling import Side, sides_of, unbound

F = TypeVar("F", bound=Callable[..., Any])


class Kernel(NamedTuple):
    operator: Operator
    own: Side
    reference: Side
    precision: str | None
    decorated: Any
    module: ModuleType | None  # where it was declared


_declared: list[Kernel] = []


@overload
def kernel(function: F, /, *, reference: Any, name: str | None = None, precision: str | None = None) -> F: ...
@overload
def kernel(*, reference: Any, name: str | None = None, precision: str | None = None) -> Callable[[F], F]: ...
def kernel(
    function: Any = None, /, *, reference: Any = None, name: str | None = None, precision: str | None = None
) -> Any:
    """Makes a function of PyTorch tensors, or an autograd.Function, an operator that suites can name.

    The backend `kernels` runs it and judges it against `reference`, as `opvet.check` does. `precision` declares one
    such as "tf32". The function is returned as it is.
    """
    if reference is None:
        raise UsageError("a kernel needs its PyTorch reference: write @opvet.kernel(reference=FUNCTION)")
    try:
        parse_precision(precision)
    except ValueError as error:
        raise UsageError(str(error)) from None
    declare = partial(_declare, reference, name, precision, sys._getframe(1))
    return declare if function is None else declare(function)


def _declare(reference: Any, name: str | None, precision: str | None, frame: FrameType, function: Any) -> Any:
    own, theirs = sides_of(function, reference)
    theirs = theirs.called_from(frame)
    name = name or getattr(unbound(function), "__name__", "")
    if not isinstance(name, str) or not name.replace(".", "_").isidentifier():
        raise UsageError(f"{name!r} cannot name a kernel in a suite; set name= to letters, digits, _ and .")
    names = list(own.names)
    signature = Signature(
        tuple(Parameter(each, optional=True) for each in names),
        (Parameter("output", optional=True),),
        dict.fromkeys(names, Attribute("python")),
    )
    required = [each for each in names if each in own.required | theirs.required]
    check = partial(_check_arguments, required)
    operator = Operator(name, None, signature=signature, check=check, is_function=True)
    module = sys.modules.get(frame.f_globals.get("__name__", ""))
    _declared.append(Kernel(operator, own, theirs, precision, function, module))
    return function


def _check_arguments(required: list[str], case: Case, *_: Any) -> None:
    tensors = [x.name for x in case.inputs if x]
    require(tensors, f"{case.op} needs at least one tensor under `inputs`", "inputs")
    for name in case.attrs:
        require(name not in tensors, f"'{name}' is under both `inputs` and `attrs`", "attrs", name)
    for name in required:
        message = f"{case.op} needs '{name}': a tensor under `inputs`, or any other value, such as null, under `attrs`"
        require(name in tensors or name in case.attrs, message, "inputs")


def kernels_of(plugin: Any) -> list[Kernel]:
    """Those that it declares, and those that it imports, by themselves or with their module."""
    held = [plugin, *getattr(plugin, "__dict__", {}).values()]
    # A plugin's file may have been run before, as another module of the same name.
    current = (each for each in _declared if sys.modules.get(getattr(each.module, "__name__", "")) is each.module)
    return [each for each in current if each.module and any(x is each.module or x is each.decorated for x in held)]
