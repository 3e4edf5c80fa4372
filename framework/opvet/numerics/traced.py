"""Arrays whose numpy operations are a kernel's steps, so that a plain formula can be rerun with sound errors."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from opvet.numerics import sums
from opvet.numerics.expected import Expected
from opvet.numerics.formats import Array, DType, coarsest, finite_sizes, float_format, is_float
from opvet.numerics.functions import library, quotient
from opvet.numerics.precision import arithmetic
from opvet.numerics.rerun import evaluation

_PICKS = {"maximum", "minimum", "fmax", "fmin", "clip"}
_SIGNS = {"negative", "positive", "absolute", "fabs", "copysign", "conjugate", "signbit"}
_TESTS = {"equal", "not_equal", "isnan", "isinf", "isfinite", "logical_and", "logical_or", "logical_not"}
_EXACT = _PICKS | _SIGNS | _TESTS
_COMPARISONS = {"greater", "greater_equal", "less", "less_equal"}
_JUMPS = _COMPARISONS | {"rint", "floor", "ceil", "trunc", "sign", "floor_divide", "remainder", "fmod"}
_ARITHMETIC = {"add", "subtract", "multiply", "square"}
_MOVES = {"where", "concatenate", "stack", "hstack", "vstack", "dstack", "column_stack", "block", "append", "insert"}
_MOVES |= {"pad", "tril", "triu", "diag", "select", "broadcast_to", "broadcast_arrays", "sliding_window_view", "copy"}
_MOVES |= {"zeros_like", "ones_like", "full_like", "empty_like", "unique", "meshgrid"}
# The noise of untraced code, in roundings of each result and of their rms; and of its stored steps.
OPAQUE_NOISE, OPAQUE_STORES = 8, 2
# It may also scale and shift its operands before a steep function, as a softmax does.
OPAQUE_OPERAND_ROUNDINGS = 4
_MULTILINEAR = (np.dot, np.inner, np.vdot, np.tensordot, np.einsum, np.convolve, np.correlate, np.trace, np.outer)


class Traced(np.ndarray[Any, Any]):
    """`held` is the type in which a kernel may have stored these values. The step that reads them pays for that."""

    held: DType | None = None

    def __new__(cls, value: Any, bound: Any = 0.0) -> "Traced":
        """An array, which a kernel may get wrong by `bound`."""
        return _step(lambda: Expected(value, bound)) if np.any(bound) else traced(value, _held(value))

    def __array_finalize__(self, source: Any) -> None:
        self.held = getattr(source, "held", None)

    def __setitem__(self, place: Any, values: Any) -> None:
        super().__setitem__(place, values)
        self.held = _held(self, values)

    @property
    def value(self) -> Array:
        return self.view(np.ndarray)

    def stored(self) -> "Traced":
        return in_own_type(self)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        options = {key: plain(option) for key, option in options.items()}
        where = options.pop("where", True) if out and method == "__call__" else True
        result = _applied(ufunc, method, inputs, options)
        if out is None:
            return result
        out[0][...] = result if where is True else np.where(where, result, out[0])
        return traced(out[0], _held(out[0], result)) if type(out[0]) is np.ndarray else out[0]

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function in _MULTILINEAR and options.get("out") is None:
            return _multilinear(partial(function, **options), arguments)
        result = super().__array_function__(function, types, arguments, options)
        if function.__name__ in _MOVES:
            return traced(result, _held(*arguments)) if _is_float(result) else result
        return opaque(partial(function, **options), *arguments) if is_lost(result) else result

    def dot(self, other: Any) -> Any:  # type: ignore[override]
        return np.dot(self, other)

    def astype(self, dtype: Any, *arguments: Any, **options: Any) -> Any:
        if is_float(np.dtype(dtype)) and _is_float(self):
            # The reference stays wide. The type only says how a kernel may hold it.
            return traced(self.copy(), _held(self, traced(self, np.dtype(dtype))))
        is_jump = np.dtype(dtype).kind in "iu"
        return np.ndarray.astype(decided(self)[0] if is_jump else self, dtype, *arguments, **options)


Approx = Traced  # its public name


def _deciding(name: str) -> Callable[..., Any]:
    return lambda self, *arguments, **options: getattr(decided(self)[0], name)(*arguments, **options)


for _name in ("argmax", "argmin", "argsort", "argpartition"):
    setattr(Traced, _name, _deciding(_name))


def traced(values: Any, held: DType | None) -> Any:
    if (values := np.asarray(values)).dtype.kind != "f" or not evaluation().traces:
        return values
    result = values.view(Traced)
    result.held = held
    return result


def in_own_type(values: Any) -> Any:
    """A result of a wider stage, which a kernel may write in the tensors' own type."""
    return traced(values, arithmetic().storage)


def plain(values: Any) -> Any:
    return values.view(np.ndarray) if isinstance(values, Traced) else values


def _is_float(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind == "f"


def _held(*values: Any) -> DType | None:
    def types(items: Any) -> Iterator[DType]:
        for item in items:
            if isinstance(item, list | tuple):
                yield from types(item)
            elif isinstance(item, Traced) and item.held is not None:
                yield item.held

    found = list(types(values))
    return coarsest(*found) if found else None


def _read(x: Any, narrowest: DType | None = None) -> Any:
    """An operand as a kernel has it. One that is not traced was worked out on the side, so it is rounded too."""
    if isinstance(x, float | np.floating):
        return evaluation().constant(x, arithmetic().storage)
    held = x.held if isinstance(x, Traced) else arithmetic().storage
    if held is None or not _is_float(x):
        return plain(x)
    return evaluation().stored(plain(x), held if narrowest is None else coarsest(held, narrowest))


def _step(rule: Callable[[], Expected]) -> Any:
    return traced(evaluation().primitive(lambda: [rule()])[0].value, arithmetic().storage)


def _applied(ufunc: Any, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name, compute = ufunc.__name__, partial(getattr(ufunc, method), **options)
    if name in _EXACT or ufunc.nout > 1 or method == "at" or not any(map(_is_float, inputs)):
        result = compute(*map(plain, inputs))
        if name in _PICKS and method == "__call__":
            result = _other_pick(compute, inputs, result)
        return traced(result, _held(*inputs)) if isinstance(result, np.ndarray | np.generic) else result
    if name in _JUMPS:
        return traced(compute(*(decided(x)[0] for x in inputs)), None)
    if name == "matmul":
        return dot(*inputs)
    if method == "reduceat" or (method != "__call__" and name == "logaddexp"):
        return opaque(compute, *inputs)
    if name in ("vecdot", "matvec", "vecmat"):
        return _multilinear(compute, inputs)
    first = _read(inputs[0])
    operands = [first, *(first if x is inputs[0] else _read(x) for x in inputs[1:])]
    if method in ("reduce", "accumulate"):
        return _step(partial(_reduced, name, method, compute, first, options))
    if name in _ARITHMETIC:
        return traced(compute(*operands), arithmetic().storage)
    if name == "divide" and method == "__call__":
        return _step(partial(quotient, *operands))
    return _step(partial(library, name, compute, *operands))


def _other_pick(compute: Callable[..., Array], inputs: tuple[Any, ...], result: Array) -> Array:
    """Just below a Relu's kink every rerun gives zero, though a kernel may not. So the pick is a decision."""
    pushed = [decided(x)[0] if isinstance(x, Traced) else x for x in inputs]
    if evaluation().kind == "push":
        winner = compute(*pushed)
        for x, moved in zip(inputs, pushed, strict=True):
            result = np.where(moved == winner, plain(x), result)
    return result


def _reduced(name: str, method: str, compute: Callable[..., Array], x: Array, options: dict[str, Any]) -> Expected:
    axis = options.get("axis", 0)
    axes = tuple(range(x.ndim)) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)
    if name != "add":
        value = compute(x)
        return Expected(value, np.abs(value) * (math.prod(x.shape[each] for each in axes) * arithmetic().unit))
    if method == "accumulate":
        return sums.running_sums(x, axes[0])
    terms = x if options.get("where", True) is True else np.where(options["where"], x, 0)
    result = sums.total(terms, axes, keepdims=options.get("keepdims", False), is_alone=False)
    return result.but(value=np.asarray(compute(x))) if "initial" in options else result


def _multilinear(compute: Callable[..., Array], arguments: Any) -> Any:
    arrays = {i: _read(x, arithmetic().operands) for i, x in enumerate(arguments) if isinstance(x, np.ndarray)}

    def on(*operands: Array) -> Array:
        given = dict(zip(arrays, operands, strict=True))
        return compute(*(given.get(i, x) for i, x in enumerate(arguments)))

    return _step(lambda: sums.multilinear(on, *(x.astype(arithmetic().work, copy=False) for x in arrays.values())))


def dot(a: Any, b: Any, *, scale: float = 1, bias: Any = None) -> Any:
    """`scale * (a @ b) + bias`."""
    left, right = (np.asarray(_read(x, arithmetic().operands)) for x in (a, b))
    if min(left.ndim, right.ndim) < 2 or left.dtype.kind != right.dtype.kind:
        result = _multilinear(np.matmul, (traced(left, None), traced(right, None)))
    else:
        result = _step(partial(sums.dot, left, right))
    result = result if scale == 1 else result * scale
    return result if bias is None else result + bias


def total(x: Any, axes: tuple[int, ...], *, keepdims: bool = False, scale: float = 1) -> Any:
    """`scale` times the sum over `axes`."""
    result = traced(x, _held(x)).sum(axes, keepdims=keepdims)
    return result if scale == 1 else result * scale


def function(evaluate: Callable[[Array], Array], x: Any, *, ulps: float | None = None, floor: float = 0) -> Any:
    """`evaluate(x)` as one library function, good to `ulps` of the registers plus `floor` roundings of 1."""

    def rule(values: Array) -> Expected:
        result = library(getattr(evaluate, "__name__", ""), evaluate, values, ulps=ulps)
        return result.loosened(np.maximum(np.abs(result.value), 1) * (floor * arithmetic().unit)) if floor else result

    return primitive(rule, x)


def opaque(compute: Callable[..., Any], *arguments: Any) -> Any:
    """For code whose steps cannot be followed. It may err by a few roundings of its operands and results."""

    def noisy(y: Any) -> Any:
        if not _is_float(y := y if isinstance(y, Expected) else np.asarray(y)):
            return y
        size = np.abs(y) + np.sqrt(np.square(finite_sizes(y)).mean()) if y.size else y
        stores = np.maximum(np.abs(y), form.smallest_normal) * (OPAQUE_STORES * form.unit)
        return _step(lambda: Expected(y, 0.0, size * (OPAQUE_NOISE * arithmetic().unit) + stores))

    storage = arithmetic().storage
    form = float_format(storage)
    for _ in range(OPAQUE_OPERAND_ROUNDINGS):
        arguments = tuple(jittered(x, storage) if isinstance(x, Traced) else x for x in arguments)
    result = compute(*map(plain, arguments))
    return [*map(noisy, result)] if isinstance(result, list | tuple) else noisy(result)


def is_lost(result: Any) -> bool:
    """Whether floats came back that were computed outside traced arrays."""
    if isinstance(result, list | tuple):
        return any(map(is_lost, result))
    return isinstance(result, float | np.floating) or (type(result) is np.ndarray and _is_float(result))


def primitive(rule: Callable[..., Expected], *operands: Any) -> Any:
    """A step that states its own allowance."""
    return _step(partial(rule, *map(_read, operands)))


def decided(x: Any, *, has_ties: bool = False) -> tuple[Any, Any]:
    """The operand of a jump as a plain array, and how far a kernel's may lie from it."""
    return evaluation().decided(_read(x), has_ties=has_ties) if _is_float(x) else (_read(x), 0.0)


def any_form(*forms: Callable[[], Any]) -> Any:
    """One value that kernels reach by different formulas."""
    return evaluation().form(forms)()


def jittered(x: Any, dtype: DType) -> Any:
    """With the error of rounding some like value to `dtype`, such as `x` times a constant."""
    x = plain(x) if _held(x) in (None, dtype) else _read(x)
    return traced(evaluation().stored(x, dtype, distance=np.inf), None)


def held_beside(x: Any, offset: float) -> Any:
    """A value that kernels hold as `offset + x`, which loses its last digits. The reference keeps them."""
    if evaluation().kind in ("noise", "real"):
        shifted = plain(x) + offset
        error = evaluation().stored(shifted, arithmetic().storage, distance=plain(x)) - shifted
        x = plain(x) + np.where(np.isfinite(error), error, 0)
    return traced(x, arithmetic().storage)
