"""Makes Triton's interpreter treat bfloat16 as a GPU does.

It holds such values as 16-bit integers, which it adds and multiplies as integers, and it truncates where a GPU
rounds. Every sound bfloat16 kernel would fail there.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partialmethod
from typing import Any

import numpy as np

from opvet.numerics.formats import DTYPES, Array

_BFLOAT16 = DTYPES["bfloat16"]


@contextmanager
def faithful_bfloat16() -> Iterator[None]:
    """Does nothing unless the interpreter is in use."""
    with ExitStack() as stack:
        if (interpreter := sys.modules.get("triton.runtime.interpreter")) is not None:
            mended = dict.fromkeys(("binary_op", "unary_op", "ternary_op", "create_fma"), _arithmetic)
            mended |= {"create_dot": _product, "cast_impl": _cast}
            for owner, methods in ((interpreter.InterpreterBuilder, mended), (interpreter.ReduceOps, {"sum": _sum})):
                for name in methods.keys() & vars(owner).keys():
                    stack.callback(setattr, owner, name, original := vars(owner)[name])
                    setattr(owner, name, partialmethod(methods[name], original, interpreter))
        yield


def _is_bfloat16(handle: Any) -> bool:
    return getattr(getattr(handle, "data", None), "dtype", None) == np.uint16 and handle.dtype.scalar.is_bf16()


def _widened(interpreter: Any, handle: Any) -> Any:
    if not _is_bfloat16(handle):
        return handle
    return interpreter.TensorHandle(handle.data.view(_BFLOAT16).astype(np.float32), interpreter.tl.float32)


def _bits(values: Array) -> Array:
    return values.astype(_BFLOAT16).view(np.uint16)


def _arithmetic(builder: Any, original: Callable[..., Any], interpreter: Any, *operands: Any) -> Any:
    result = original(builder, *(_widened(interpreter, each) for each in operands))
    if any(map(_is_bfloat16, operands)) and result.data.dtype == np.float32:
        return interpreter.TensorHandle(_bits(result.data), interpreter.tl.bfloat16)
    return result


def _product(builder: Any, original: Callable[..., Any], interpreter: Any, a: Any, b: Any, *others: Any) -> Any:
    return original(builder, _widened(interpreter, a), _widened(interpreter, b), *others)


def _cast(builder: Any, original: Callable[..., Any], interpreter: Any, source: Any, dtype: Any) -> Any:
    source = _widened(interpreter, source)
    if dtype.scalar.is_bf16():
        return interpreter.TensorHandle(_bits(source.data.astype(np.float32)), dtype.scalar)
    return original(builder, source, dtype)


def _sum(reduction: Any, original: Callable[..., Any], interpreter: Any, x: Any) -> Any:
    if not _is_bfloat16(x.handle):
        return original(reduction, x)
    total = original(reduction, reduction.to_tensor(_widened(interpreter, x.handle).data, interpreter.tl.float32))
    return reduction.to_tensor(_bits(total.handle.data) if total.shape else _bits(total.handle.data)[0], x.dtype)
