"""Calls a kernel and its reference with arguments that a suite gives by the kernel's names."""

import inspect
import sys
from collections.abc import Callable, Mapping
from inspect import Parameter
from itertools import takewhile
from types import FrameType
from typing import Any, NamedTuple

from opvet.core.errors import UsageError

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Side(NamedTuple):
    function: Callable[..., Any]
    signature: inspect.Signature | None  # PyTorch's own functions have none
    names: Mapping[str, str]  # its parameters, by the names that a suite uses

    @property
    def required(self) -> set[str]:
        parameters = self.signature.parameters if self.signature else {}
        return {
            name for name, own in self.names.items() if own in parameters and parameters[own].default is Parameter.empty
        }

    def bound(self, tensors: Mapping[str, Any], attrs: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        given = {**tensors, **attrs}
        values = {own: given[name] for name, own in self.names.items() if name in given}
        if self.signature is None:
            return tuple(values.pop(name) for name in takewhile(tensors.__contains__, self.names)), values
        # By position wherever that is allowed, since an autograd.Function takes no keywords.
        arguments = inspect.BoundArguments(self.signature, values)
        arguments.apply_defaults()
        return arguments.args, arguments.kwargs

    def called_from(self, frame: FrameType) -> "Side":
        """A verdict names a line of the reference. For a function of PyTorch's, that is the line which names it."""
        function = self.function
        if not str(getattr(function, "__module__", "")).startswith("torch"):
            return self
        call = lambda *arguments, **options: function(*arguments, **options)  # noqa: E731
        call.__code__ = call.__code__.replace(co_filename=frame.f_code.co_filename, co_firstlineno=frame.f_lineno)
        return self._replace(function=call)

    def __call__(self, tensors: Mapping[str, Any], attrs: Mapping[str, Any]) -> Any:
        arguments, options = self.bound(tensors, attrs)
        return self.function(*arguments, **options)


def sides_of(kernel: Any, reference: Any) -> tuple[Side, Side]:
    (function, ours), (theirs_function, theirs) = _opened(kernel, "kernel"), _opened(reference, "reference")
    if (signature := ours or theirs) is None:
        raise UsageError("neither the kernel nor its reference names its parameters; wrap one in a function that does")
    same = {name: name for name in signature.parameters}
    names = same if theirs is None else _counterparts(signature, theirs)
    return Side(function, ours, same), Side(theirs_function, theirs, names)


def unbound(function: Any) -> Any:
    """The class of an autograd.Function's `apply`, and any other function as it is."""
    owner = getattr(function, "__self__", None)
    return owner if _is_a(owner, "autograd.Function") else function


def _is_a(kind: Any, base: str) -> bool:
    package, name = base.split(".")
    module = sys.modules.get(f"torch.{package}")
    return module is not None and isinstance(kind, type) and issubclass(kind, getattr(module, name))


def _opened(function: Any, role: str) -> tuple[Callable[..., Any], inspect.Signature | None]:
    """What to call, and its named parameters."""
    function = described = unbound(function)
    if not callable(function):
        raise UsageError(f"the {role} is a {type(function).__name__}, not a function")
    if type(function).__module__.startswith("triton."):
        raise UsageError(f"the {role} is a @triton.jit function; give the Python function that launches it")
    is_module, has_context = _is_a(type(function), "nn.Module"), False
    if _is_a(function, "nn.Module") or (is_module and function.state_dict()):
        raise UsageError(
            f"the {role} is a module, whose weights a suite cannot draw; make them arguments, or use opvet.check"
        )
    if _is_a(function, "autograd.Function"):
        has_context = function.setup_context is sys.modules["torch.autograd"].Function.setup_context
        function, described = function.apply, function.forward
    try:
        parameters = list(inspect.signature(function.forward if is_module else described).parameters.values())
    except (TypeError, ValueError):
        return function, None
    named = [each for each in parameters[has_context:] if each.kind not in _VARIADIC]
    return function, inspect.Signature(named) if named else None


def _counterparts(ours: inspect.Signature, theirs: inspect.Signature) -> dict[str, str]:
    """By name, or else by position. A parameter with no counterpart, such as a block size, is the kernel's alone."""
    names = {name: name for name in ours.parameters if name in theirs.parameters}
    for own, other in zip(ours.parameters.values(), theirs.parameters.values(), strict=False):
        if own.name not in names and other.name not in names and Parameter.KEYWORD_ONLY not in (own.kind, other.kind):
            names[own.name] = other.name
    for other in theirs.parameters.values():
        if other.default is Parameter.empty and other.name not in names.values():
            raise UsageError(f"the reference needs '{other.name}', which the kernel{ours} does not take")
    return names
