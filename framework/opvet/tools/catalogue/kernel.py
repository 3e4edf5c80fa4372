"""What the catalogue's kernels share."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opvet.core.case import Case
from opvet.numerics.formats import DTYPES, FLOAT32, FLOAT64, Array, DType, convert, is_float, round_to

HALVES = ("float16", "bfloat16")
FLOATS = ("float32", "float64", *HALVES)
BYTES = ("int8", "uint8")
INTEGERS = ("int16", "int32", "int64", "uint16", "uint32", "uint64", *BYTES)
SIGNED = (*FLOATS, "int8", "int16", "int32", "int64")
EVERY_TYPE = tuple(DTYPES)

TIGHTER = "a tighter tolerance (`auto`)"
LONG_ROWS = f"rows of a few hundred values or more, and {TIGHTER}"
ODD_ROWS = "a row length above 4 that is not a multiple of 4"
OF_A_ROW = ("row-statistic", "gain", "one-slice", "one-batch")
SUMS_IN_16_BITS = ("float16-accumulation", "bfloat16-accumulation")

Inputs = Sequence[Array | None]
Keep = Callable[[Array], Array]  # what becomes of an intermediate: nothing, or a rounding to the tensors' type


class Kernel(NamedTuple):
    name: str
    ops: tuple[str, ...]
    dtypes: tuple[str, ...]
    # (case, *inputs) to the first output, or to a list of the leading ones; None where it does not apply
    compute: Callable[..., Any]
    advice: str = ""  # for a fault, what a suite needs in order to see it
    symptoms: tuple[str, ...] = ()  # the diagnosis tags that are true of it
    shown_by: dict[str, Any] | None = None  # the data it takes, for a fault that ordinary data cannot show
    takes_own_types: bool = False  # otherwise inputs arrive in the type of a kernel's registers
    may_be_harmless: bool = False  # for some operators it changes nothing, and then no suite has to catch it

    @property
    def is_sound(self) -> bool:
        return not self.advice

    def results(self, case: Case, inputs: Inputs) -> list[Array] | None:
        """The leading outputs, before they are rounded."""
        if not case.outputs[0].size or not case.input(0).size:
            return None
        with np.errstate(all="ignore"):
            result = self.compute(case, *(x if x is None or self.takes_own_types else in_registers(x) for x in inputs))
        if result is None:
            return None
        results = result if isinstance(result, list) else [result]
        return [np.reshape(y, tensor.shape) for y, tensor in zip(results, case.outputs, strict=False)]

    def outputs(self, case: Case, inputs: Inputs) -> list[Array] | None:
        results = self.results(case, inputs)
        return results and [convert(y, tensor.dtype) for y, tensor in zip(results, case.outputs, strict=False)]

    def output(self, case: Case, inputs: Inputs) -> Array | None:
        outputs = self.outputs(case, inputs)
        return outputs[0] if outputs else None


def unrounded(values: Array) -> Array:
    return values


def in_registers_only(formula: Callable[..., Any], **flaws: Any) -> Callable[..., Any]:
    return lambda case, *inputs: formula(case, unrounded, *inputs, **flaws)


def both_ways(name: str, ops: tuple[str, ...], formula: Callable[..., Any], **options: Any) -> list[Kernel]:
    """Two sound kernels from `formula(case, keep, *inputs)`: one fused, and one that stores every step."""

    def step_by_step(case: Case, *inputs: Array | None) -> Any:
        def keep(values: Array) -> Array:
            # A kernel that lets a sum overflow float16 on the way to a finite result is not sound.
            narrow = stored(case, values)
            return np.where(np.isinf(narrow), values, narrow)

        return formula(case, keep, *inputs, **options)

    return [
        Kernel(f"{name} in registers", ops, FLOATS, in_registers_only(formula, **options)),
        Kernel(f"{name} step by step", ops, HALVES, step_by_step),
    ]


def in_registers(x: Array) -> Array:
    return x.astype(np.int64) if not is_float(x.dtype) else x if x.dtype == FLOAT64 else x.astype(FLOAT32)


def stored(case: Case, values: Array) -> Array:
    return round_to(values, case.input(0).dtype)


def running_sum(terms: Array, accumulator: DType | None = None) -> Array:
    """Adds along the last axis, one term after another."""
    if accumulator is None:
        return np.cumsum(terms, -1)[..., -1]
    # numpy keeps a narrow sum in float32 unless it has to write out every step.
    return np.cumsum(convert(terms, accumulator), -1, accumulator)[..., -1].astype(terms.dtype)


def in_blocks(terms: Array, width: int, fill: Any = 0) -> Array:
    """The last axis as [blocks, width]."""
    padded = np.pad(terms, [*[(0, 0)] * (terms.ndim - 1), (0, -terms.shape[-1] % width)], constant_values=fill)
    return padded.reshape(*terms.shape[:-1], padded.shape[-1] // width, width)


def tree_sum(terms: Array) -> Array:
    while terms.shape[-1] > 1:
        pairs = in_blocks(terms, 2)
        terms = pairs[..., 0] + pairs[..., 1]
    return terms[..., 0]


def lane_sum(terms: Array) -> Array:
    """Eight vector lanes, joined at the end."""
    return tree_sum(running_sum(in_blocks(terms, 8).swapaxes(-1, -2)))


def narrow_sum(case: Case) -> Callable[[Array], Array]:
    return lambda rows: running_sum(rows, case.input(0).dtype)


def without_tail(rows: Array) -> Array:
    return rows[..., : rows.shape[-1] // 4 * 4] if rows.shape[-1] > 4 else rows


def as_rows(x: Array, axes: tuple[int, ...]) -> Array:
    return np.moveaxis(x, axes, range(-len(axes), 0)).reshape(-1, math.prod(x.shape[axis] for axis in axes))


def along(axes: tuple[int, ...], x: Array, of_rows: Callable[[Array], Array]) -> Array:
    """Applies a function of rows that keeps their length."""
    last = range(-len(axes), 0)
    return np.moveaxis(of_rows(as_rows(x, axes)).reshape(np.moveaxis(x, axes, last).shape), last, axes)


def towards_zero(values: Array, dtype: DType) -> Array:
    nearest = np.array(convert(values, dtype))
    bits = nearest.view(f"u{dtype.itemsize}")
    bits -= np.abs(nearest.astype(values.dtype)) > np.abs(values)
    return nearest
