"""Judges a kernel against a numpy function, by making an operator of that."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opvet.core.case import DEFAULT_OPSET, Case, Tensor
from opvet.core.errors import UsageError
from opvet.core.operator import Operator
from opvet.core.tolerance import Tolerance
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import Verdict, judge
from opvet.numerics.formats import NAMES, Array
from opvet.numerics.precision import Precision

Function = Callable[..., Any]


def _arrays_in(value: Any) -> list[Array]:
    if isinstance(value, Mapping | list | tuple):
        return [x for item in (value.values() if isinstance(value, Mapping) else value) for x in _arrays_in(item)]
    return [np.asanyarray(value)] if isinstance(value, np.ndarray | np.generic) else []


def _with_arrays(value: Any, arrays: list[Array]) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_arrays(item, arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_with_arrays(item, arrays) for item in value)
    return arrays.pop(0) if isinstance(value, np.ndarray | np.generic) else value


def verdict_on_arrays(
    kernel: Function | None,
    reference: Function,
    inputs: Any,
    options: Mapping[str, Any],
    declared: Precision,
    tolerance: Tolerance,
    outputs: Any = None,
) -> Verdict:
    """Without a kernel, `outputs` are judged. An argument that the reference changes is an output too."""
    given = (tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,), dict(options))
    arrays = _arrays_in(given)

    def run(function: Function, own: list[Array]) -> list[Array]:
        arguments, keywords = _with_arrays(given, list(own))
        return _arrays_in(function(*arguments, **keywords))

    def changed(own: list[Array]) -> list[int]:
        return [i for i, (x, before) in enumerate(zip(own, arrays, strict=True)) if x.tobytes() != before.tobytes()]

    def shares_memory(y: Array, own: list[Array]) -> bool:
        return any(np.may_share_memory(y, x) for x in own)

    with np.errstate(all="ignore"):
        native = run(reference, ours := [_copied(x) for x in arrays])
    written = changed(ours) if kernel else []
    if not native and not written:
        raise UsageError("the reference returns no array, and writes to none of its arguments")
    for x in (*arrays, *native):
        if x.dtype not in NAMES:
            raise UsageError(f"opvet has no type for {x.dtype}")
    theirs = [_copied(x) for x in arrays]
    got = run(kernel, theirs) if kernel else _arrays_in(outputs)
    for position in set(changed(theirs)) - set(written):
        return Verdict(
            False, message=f"it wrote to array {position}, which the reference leaves alone", tags=("input-changed",)
        )
    names = [f"output[{i}]" if len(native) > 1 else "output" for i in range(len(native))]
    for name, y, right in zip(names, got, native, strict=False):
        if shares_memory(y, theirs) and not shares_memory(right, ours):
            return Verdict(False, message=f"{name} shares memory with an argument, where the reference's has its own")

    def formula(case: Case, *wide: Array) -> list[Array]:
        return [*run(reference, list(wide)), *(wide[i] for i in written)]

    results = zip((*names, *(f"array {i}" for i in written)), (*native, *(ours[i] for i in written)), strict=True)
    tensors = tuple(Tensor(f"array {i}", x.dtype, x.shape) for i, x in enumerate(arrays))
    case = Case(
        "check", "function", DEFAULT_OPSET, {}, tensors, tuple(Tensor(name, y.dtype, y.shape) for name, y in results)
    )
    expectation = Expectation(Operator("function", formula), case, arrays)
    return judge(expectation, [*got, *(theirs[i] for i in written)], [tolerance] * len(case.outputs), declared)


def _copied(x: Array) -> Array:
    """With the same strides."""
    if min(x.strides, default=0) <= 0 or not x.size:
        return x.copy(order="K")
    extent = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.strides, strict=True)) // x.itemsize
    copy = np.ndarray(x.shape, x.dtype, np.zeros(extent * x.itemsize, np.uint8), strides=x.strides)
    copy[...] = x
    return copy
