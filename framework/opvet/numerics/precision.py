"""The arithmetic that a kernel is taken to use. Allowance blocks read it, as `decimal` reads its context."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from opvet.numerics.formats import FLOAT32, FLOAT64, INT64, Array, DType, float_format, is_float, kind_of

if TYPE_CHECKING:
    from opvet.core.case import Case

TF32_UNIT = 2.0**-11


class Precision(NamedTuple):
    """What a backend has declared."""

    tf32: bool = False  # the operands of dot products keep 11 bits
    tensors: DType | None = None  # inputs, intermediates and outputs pass through this type
    accumulate: DType | None = None
    partial_sums: DType | None = None


FULL_PRECISION = Precision()


class Arithmetic(NamedTuple):
    storage: DType  # what the kernel may write intermediates in
    registers: DType  # what it computes in: float32 at least
    work: DType  # what the reference computes in
    declared: Precision = FULL_PRECISION
    tensor_cores: bool = False  # whether the operands are narrow enough for hardware that truncates its sums
    # A quick pass leaves out the costly terms of an allowance, so it can clear an output but never fail one.
    thorough: bool = True
    may_flush: bool = True  # whether subnormal numbers may be taken for zero
    tracks: bool = True  # False where only the values are wanted, so that blocks skip their allowances

    @property
    def unit(self) -> float:
        return float_format(self.registers).unit

    @property
    def stores(self) -> bool:
        """Whether an allowance must cover intermediates that are held in a narrow type."""
        return self.thorough and self.storage != self.registers

    @property
    def untracked(self) -> "Arithmetic":
        return self._replace(thorough=False, tracks=False)


def arithmetic_for(
    case: "Case", declared: Precision = FULL_PRECISION, *, thorough: bool = True, may_flush: bool = True
) -> Arithmetic:
    dtypes = tuple(tensor.dtype for tensor in (*case.outputs[:1], *case.inputs) if tensor is not None)
    return _arithmetic_for(dtypes, declared, thorough, may_flush)


@cache
def _arithmetic_for(dtypes: tuple[DType, ...], declared: Precision, thorough: bool, may_flush: bool) -> Arithmetic:
    floats = [dtype for dtype in dtypes if is_float(dtype)] or [FLOAT64]
    storage = floats[0]
    if declared.tensors is not None and float_format(declared.tensors).unit > float_format(storage).unit:
        storage = declared.tensors
    elif all(is_float(dtype) for dtype in dtypes[:1]):
        declared = declared._replace(tensors=None)
    if FLOAT32 not in dtypes[1:]:
        declared = declared._replace(tf32=False)
    return Arithmetic(
        storage,
        registers=FLOAT64 if storage == FLOAT64 else FLOAT32,
        work=np.dtype(np.longdouble) if FLOAT64 in dtypes else FLOAT64,
        declared=declared,
        tensor_cores=declared.tf32 or any(dtype.itemsize < 4 for dtype in (storage, *floats)),
        thorough=thorough,
        may_flush=may_flush,
    )


_current = ContextVar("arithmetic", default=Arithmetic(FLOAT32, FLOAT32, FLOAT64))  # noqa: B039 (immutable)
arithmetic = _current.get


@contextmanager
def computing_with(settings: Arithmetic) -> Iterator[None]:
    """Run references under `settings`. NaN and overflow are ordinary values there, so numpy keeps quiet."""
    token = _current.set(settings)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _current.reset(token)


def widen(array: Array) -> Array:
    """An input as references see it: floats in the working type, integers in 64 bits. Never write to it."""
    kind = kind_of(array.dtype)
    if kind == "float":
        return array.astype(arithmetic().work, copy=False)
    return array if kind == "bool" or array.dtype == np.uint64 else array.astype(INT64, copy=False)
