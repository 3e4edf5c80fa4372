"""Python source for the PyTorch calls that a case's mapping makes, for a bug report."""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode, resolve_name

from opvet_torch.tensors import moved

Computation = Callable[..., list[torch.Tensor]]

_SOURCE = '''\
import torch

{settings}


def compute({parameters}):
{body}


def run(inputs):
    """Data crosses as integers of the same width, since numpy has no bfloat16 or float8 of its own."""
    given = [x for x in inputs if x is not None]
    tensors = [torch.from_numpy(x.view(f"i{{x.itemsize}}")).view(getattr(torch, x.dtype.name)) for x in given]
{moving}    outputs = [y.cpu() for y in {function}(*tensors)]
    bits = [y.view(getattr(torch, f"int{{8 * y.element_size()}}")).numpy() for y in outputs]
    return [array.view(str(y.dtype).removeprefix("torch.")) for array, y in zip(bits, outputs)]
'''


def source(
    compute: Computation, tensors: list[torch.Tensor], device: str, compiler: str | None, settings: Sequence[str]
) -> str:
    # Fake tensors run no kernel, so they record even a case that crashes. Some calls need the real values.
    try:
        with FakeTensorMode() as mode:
            recorder = _Recorder([mode.from_tensor(x) for x in tensors])
            recorder.record(compute)
    except Exception:
        recorder = _Recorder(tensors)
        with contextlib.suppress(Exception):  # the failure itself, whose call is then the last line
            recorder.record(compute)
    function = "compute"
    if compiler is not None:
        settings = ["from torch.fx.experimental.proxy_tensor import make_fx", "", *settings]
        function = f"torch.compile(make_fx(compute)(*tensors), backend={compiler!r}, fullgraph=True, dynamic=False)"
    if device != "cpu":
        settings = [*settings, "", "", inspect.getsource(moved).rstrip()]
    return _SOURCE.format(
        settings="\n".join(settings),
        parameters=", ".join(f"x{index}" for index in range(len(tensors))),
        body="\n".join(f"    {line}" for line in recorder.lines or ["pass"]),
        moving="" if device == "cpu" else f"    tensors = [moved(x, {device!r}) for x in tensors]\n",
        function=function,
    )


class _Recorder(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, inputs: list[torch.Tensor]) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._inputs = inputs
        # Each tensor is held, so that no other takes its id.
        self._names = {id(x): (f"x{index}", x) for index, x in enumerate(inputs)}

    def record(self, compute: Computation) -> None:
        with self:
            outputs = compute(*self._inputs)
        self.lines.append(f"return {self._text(outputs)}")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = self._call(func, args, kwargs or {})
        self.lines.append(call)
        result = func(*args, **(kwargs or {}))
        name = f"t{len(self.lines)}"
        if made := list(_tensors_in(result, name)):
            self.lines[-1] = f"{name} = {call}"
            self._names |= {id(x): (text, x) for text, x in made}
        elif result is not None:
            self.lines.pop()  # a question, such as for a shape, whose answer is written where it is used
        return result

    def _call(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        name = resolve_name(func) or f"{getattr(func, '__module__', None) or 'torch.Tensor'}.{func.__name__}"
        words = [*map(self._text, args), *(f"{key}={self._text(value)}" for key, value in kwargs.items())]
        if name.startswith("torch.Tensor."):
            name = words.pop(0) + name.removeprefix("torch.Tensor")
        if name.endswith(".__get__"):
            return name.removesuffix(".__get__")
        return f"{'torch.ops.' * name.startswith('aten.')}{name}({', '.join(words)})"

    def _text(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return self._names[id(value)][0]
        if isinstance(value, list | tuple):
            items = ", ".join(map(self._text, value))
            return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        return repr(str(value) if isinstance(value, torch.device) else value)


def _tensors_in(result: Any, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(result, torch.Tensor):
        yield name, result
    elif isinstance(result, list | tuple):
        for index, item in enumerate(result):
            yield from _tensors_in(item, f"{name}[{index}]")
