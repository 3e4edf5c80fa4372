"""The error of an ATen primitive, by the same rules as the operators' own."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from opvet.numerics import sums
from opvet.numerics.expected import Expected
from opvet.numerics.formats import Array, DType, finite_sizes, float_format
from opvet.numerics.functions import library, natively, with_floor
from opvet.numerics.precision import arithmetic, computing_with
from opvet.numerics.rerun import evaluation

# How many values a pool's window is taken to add up, at least.
_FEW_TERMS = 16
# In the registers, the output that flash attention's backward starts from is off by this many roundings.
_OUTPUT_ROUNDINGS = 4
# Scatters that overwrite, unless they are told to add.
_WRITERS = ("scatter", "put", "index_put", "_index_put_impl")


class Call:
    """One operation with its arguments, whose float tensors are arrays."""

    def __init__(self, op: Any, name: str, arguments: Any, options: Any, wrap: Any, unwrap: Any) -> None:
        self.op, self.name, self.arguments, self.options = op, name, arguments, options
        self.wrap, self.unwrap = wrap, unwrap

    def named(self, name: str, default: Any = None) -> Any:
        names = [argument.name for argument in self.op._schema.arguments]
        position = names.index(name) if name in names else len(self.arguments)
        return self.arguments[position] if position < len(self.arguments) else self.options.get(name, default)

    def floats(self) -> list[int]:
        return [i for i, x in enumerate(self.arguments) if torch.is_tensor(x) and x.is_floating_point()]

    def array(self, position: int) -> Array:
        return self.wrap(self.arguments[position])

    def of(self, positions: list[int], **fixed: Any) -> Callable[..., Array]:
        """The operation as a function of some of its arguments, giving its first result."""

        def compute(*arrays: Array) -> Array:
            given = dict(zip(positions, map(self.unwrap, arrays), strict=True))
            names = [argument.name for argument in self.op._schema.arguments]
            arguments = [fixed.get(names[i], given.get(i, x)) for i, x in enumerate(self.arguments)]
            result = self.op(*arguments, **self.options)
            return self.wrap(result if torch.is_tensor(result) else next(y for y in result if y is not None))

        return compute


def function(call: Call) -> Expected:
    first = call.floats()[0]
    if call.name == "div":
        return library("reciprocal", call.of([first]), call.array(first))
    return natively(library(call.name, call.of([first]), call.array(first)))


def total(call: Call) -> Expected:
    x, dims = call.array(0), call.named("dim")
    axes = tuple(dim % x.ndim for dim in dims or range(x.ndim)) if x.ndim else ()
    return sums.total(x, axes, keepdims=bool(call.named("keepdim")), is_alone=False)


def scan(call: Call) -> Expected:
    x = call.array(0)
    return sums.running_sums(x, call.named("dim")) if x.ndim else Expected(x)


def series(call: Call) -> Expected:
    x, dim, value = call.array(0), call.named("dim"), call.of([])()
    length = x.size if dim is None or not x.ndim else x.shape[dim]
    size = np.abs(value) + (call.name == "logcumsumexp")
    # Roundings of unrelated products mostly cancel.
    return Expected(value, size * (min(length, 4 * math.sqrt(length) + 4) * arithmetic().unit))


def product(call: Call) -> Expected:
    if call.name in ("mm", "bmm"):
        return sums.dot(call.array(0), call.array(1))
    if call.name in ("addmm", "baddbmm"):
        beta = call.named("beta", 1)
        return sums.dot(
            call.array(1),
            call.array(2),
            sums.Epilogue(call.named("alpha", 1), call.array(0) if beta else None, beta or 1),
        )
    if call.name == "convolution":
        positions, is_of_weight, weight, bias = [0, 1], False, call.arguments[1], call.arguments[2]
        start = None if bias is None else call.wrap(bias.reshape(-1, *[1] * (weight.ndim - 2)))
        depth = len(weight) // call.named("groups") if call.named("transposed") else weight.shape[1]
        length = depth * math.prod(weight.shape[2:])
    else:
        gradient, x, weight = call.arguments[:3]
        is_of_weight, start = call.named("output_mask")[1], None
        positions = [0, 1] if is_of_weight else [0, 2]
        length = gradient.numel() // gradient.shape[1] if is_of_weight else weight.numel() // max(x.shape[1], 1)
    operands, then = map(call.array, positions), sums.Epilogue(bias=start)
    spread = _over_the_taps if is_of_weight else partial(_over_the_image, call)
    is_transformed = math.prod(weight.shape[2:]) > 1
    return sums.multilinear(
        call.of(positions, bias=None), *operands, length=length, then=then, spread=spread if is_transformed else None
    )


def _over_the_taps(squares: Array) -> tuple[Array, None]:
    """Each sum of a weight's gradient takes in the whole image already."""
    return np.maximum(squares, finite_sizes(squares).max(tuple(range(2, squares.ndim)), keepdims=True)), None


def _over_the_image(call: Call, squares: Array) -> tuple[Array, Array]:
    near = call.unwrap(finite := finite_sizes(squares))
    for axis, size in enumerate(squares.shape[2:] if squares.size else (), 2):
        reach = min(sums.TILE_REACH * max(call.named("dilation")), size - 1)
        padded = torch.nn.functional.pad(near.movedim(axis, -1), (reach, reach))
        near = padded.unfold(-1, 2 * reach + 1, 1).amax(-1).movedim(-1, axis)
    return np.maximum(squares, call.wrap(near)), finite.mean(tuple(range(2, squares.ndim)), keepdims=True)


def linear(call: Call) -> Expected:
    compute, x = call.of([0]), call.array(0)
    value = compute(x)
    if not arithmetic().tracks:
        return Expected(value)
    length = max(_FEW_TERMS, math.prod(call.named("kernel_size") or [1]), x.size // max(value.size, 1))
    # A mean of squares is as many times its squared terms as it has terms.
    squares = np.abs(compute(x * x)) / (length if "backward" not in call.name else 1)
    return sums.accumulated(sums.Terms(value, length, squares, lambda: np.abs(compute(finite_sizes(x))), tuple))


def scatter(call: Call) -> Expected:
    # The backward of a pool or a pad is given the forward input for its shape alone.
    positions = call.floats()[: 1 if "backward" in call.name else None]
    compute, operands, settings = call.of(positions), [call.array(i) for i in positions], arithmetic()
    value = compute(*operands)
    adds = call.named("reduce", "sum" if call.named("accumulate", call.name not in _WRITERS) else None)
    if not settings.tracks or adds in (None, "amax", "amin"):
        return Expected(value)
    counts = compute(*map(np.ones_like, operands))
    if adds not in ("sum", "add"):
        return Expected(value, compute(*map(np.abs, operands)) * (_FEW_TERMS * float_format(settings.storage).unit))
    terms = sums.Terms(
        value,
        np.maximum(np.abs(counts) - 1, 0),
        np.abs(compute(*(x * x for x in operands))),
        lambda: np.abs(compute(*map(finite_sizes, operands))),
        tuple,
    )
    with computing_with(settings._replace(declared=settings.declared._replace(accumulate=settings.storage))):
        return sums.accumulated(terms)


RULES: dict[str, Callable[[Call], Expected]] = {
    "function": function,
    "sum": total,
    "scan": scan,
    "series": series,
    "product": product,
    "linear": linear,
    "scatter": scatter,
}


def _step(rule: Callable[[], Expected]) -> Array:
    return evaluation().primitive(lambda: [rule()])[0].value


def flash_noise(rows: Array, gradient: Array, operands: DType, registers: DType) -> Array:
    """Flash attention takes rowsum(O·dO) for rowsum(P·dP), with O already rounded. It errs by the size of any dP."""
    unit = max(float_format(operands).unit, _OUTPUT_ROUNDINGS * float_format(registers).unit)
    axes = tuple(axis for axis, size in enumerate(rows.shape) if size == 1 or axis >= rows.ndim - 2)
    size = np.sqrt(np.square(finite_sizes(gradient)).mean(axes, keepdims=True))
    return np.maximum(size, np.abs(rows)) * unit


def _from_output(rows: Array, gradient: Array) -> Array:
    def rule() -> Expected:
        settings = arithmetic()
        if not settings.tracks:
            return Expected(rows)
        return Expected(rows, 0.0, flash_noise(rows, gradient, settings.operands, settings.registers))

    return _step(rule)


# Errors that a kernel's way of computing a composite operation adds to a step of its formula.
MARKS: dict[str, Callable[..., Array]] = {
    "folded": lambda x: evaluation().stored(x, arithmetic().registers, distance=np.inf),
    "shifted": lambda x: evaluation().stored(x, arithmetic().storage, distance=np.inf),
    "activation": lambda x: _step(lambda: with_floor(Expected(x))),
    "welford": lambda variance, mean: _step(lambda: sums.as_welford(mean, variance)),
    "from-output": _from_output,
}
