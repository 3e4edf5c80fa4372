"""The arithmetic that a kernel is taken to use. The rules of the primitives read it, as `decimal` reads its context."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from opvet.numerics.formats import (
    FLOAT32,
    FLOAT64,
    INT64,
    Array,
    DType,
    as_type,
    coarsest,
    float_format,
    is_float,
    kind_of,
)

if TYPE_CHECKING:
    from opvet.core.case import Case


class Precision(NamedTuple):
    """What a backend has declared."""

    operand_bits: int | None = None  # that the float32 operands of dot products keep
    tensors: DType | None = None  # inputs, intermediates and outputs pass through this type
    accumulate: DType | None = None
    accumulator_bits: int | None = None  # that a truncating accumulator of float8 products keeps
    partial_sums: DType | None = None
    transforms: DType | None = None  # what Winograd's tiles are stored in
    flushes_float16: bool = False
    wide_intermediates: bool = False  # only the operands of products are ever stored in 16 bits
    fixed_point_roundings: int | None = None  # with which integer sums are requantised
    int8_activations: bool = False  # a product's first operand is quantised on the fly


FULL_PRECISION = Precision()


class Arithmetic(NamedTuple):
    storage: DType  # what the kernel may write intermediates in
    registers: DType  # what it computes in: float32 at least
    work: DType  # what the reference computes in
    declared: Precision = FULL_PRECISION
    operands: DType = FLOAT32  # what it may round the computed operands of a product to
    passed_through: DType | None = None  # a declared type that is narrower than the tensors' own
    folds: bool = False  # whether it may fold a later scale into an operand of this product, and round that
    tensor_cores: bool = False  # whether the operands are narrow enough for hardware that truncates its sums
    # A quick pass leaves out the costly terms of an allowance, so it can clear an output but never fail one.
    thorough: bool = True
    skims: bool = False  # whether it is the first quick pass of a large case: larger tiles, and less of the noise
    may_flush: bool = True  # whether subnormal numbers may be taken for zero
    tracks: bool = True  # False where only the values are wanted, so that rules skip their allowances

    def flushes(self, dtype: DType) -> bool:
        """The subnormal numbers of float16 and float8 are ordinary values, which hardware keeps."""
        if dtype == np.float16:
            return self.may_flush and self.declared.flushes_float16
        return self.may_flush and dtype.itemsize > 1

    def storing(self, dtype: DType) -> "Arithmetic":
        return self._replace(storage=dtype, registers=FLOAT64 if dtype == FLOAT64 else FLOAT32)

    @property
    def unit(self) -> float:
        return float_format(self.registers).unit

    @property
    def stores(self) -> bool:
        """Whether an allowance must cover intermediates that are held in a narrow type."""
        return self.thorough and self.storage != self.registers

    @property
    def untracked(self) -> "Arithmetic":
        return self._replace(thorough=False, tracks=False) if self.tracks or self.thorough else self


def arithmetic_for(
    case: "Case", declared: Precision = FULL_PRECISION, *, thorough: bool = True, may_flush: bool = True
) -> Arithmetic:
    dtypes = tuple(tensor.dtype for tensor in (*case.outputs[:1], *case.inputs) if tensor is not None)
    return arithmetic_of(dtypes, declared, thorough, may_flush)


@cache
def arithmetic_of(dtypes: tuple[DType, ...], declared: Precision, thorough: bool, may_flush: bool) -> Arithmetic:
    """For a result of the first type, from operands of the others."""
    floats = [dtype for dtype in dtypes if is_float(dtype)] or [FLOAT64]
    own = floats[0]
    narrow = own if declared.tensors is None else coarsest(own, declared.tensors)
    registers = FLOAT64 if narrow == FLOAT64 else FLOAT32
    is_narrowed = narrow != own or not all(map(is_float, dtypes[:1]))
    if FLOAT32 not in dtypes[1:]:
        declared = declared._replace(operand_bits=None)
    if all(dtype.itemsize > 1 for dtype in floats):
        declared = declared._replace(accumulator_bits=None)
    return Arithmetic(
        registers if declared.wide_intermediates else narrow,
        registers,
        work=np.dtype(np.longdouble) if FLOAT64 in dtypes else FLOAT64,
        declared=declared,
        operands=narrow,
        passed_through=declared.tensors if is_narrowed else None,
        tensor_cores=declared.operand_bits is not None or any(dtype.itemsize < 4 for dtype in (narrow, *floats)),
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
        return as_type(array, arithmetic().work)
    return array if kind == "bool" or array.dtype == np.uint64 else array.astype(INT64, copy=False)
