"""What the catalogue's kernels share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opvet.core.case import Case
from opvet.numerics.formats import FLOAT32, FLOAT64, Array, DType, convert, is_float, round_to

HALVES = ("float16", "bfloat16")
FLOATS = ("float32", "float64", *HALVES)
BYTES = ("int8", "uint8")


class Kernel(NamedTuple):
    name: str
    ops: tuple[str, ...]
    dtypes: tuple[str, ...]
    compute: Callable[..., Array | None]  # (case, *inputs) to the first output; None where it does not apply
    advice: str = ""  # for a fault, what a suite needs in order to see it
    symptoms: tuple[str, ...] = ()  # the diagnosis tags that are true of it
    shown_by: dict[str, Any] | None = None  # the data it takes, for a fault that ordinary data cannot show

    @property
    def is_sound(self) -> bool:
        return not self.advice

    def output(self, case: Case, inputs: Sequence[Array | None]) -> Array | None:
        """Floats arrive in the type of a kernel's registers, and the result is rounded once."""
        if not case.outputs[0].size or not case.input(0).size:
            return None
        with np.errstate(all="ignore"):
            result = self.compute(case, *(x if x is None else in_registers(x) for x in inputs))
            return None if result is None else convert(result, case.outputs[0].dtype).reshape(case.outputs[0].shape)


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


def towards_zero(values: Array, dtype: DType) -> Array:
    nearest = np.array(convert(values, dtype))
    bits = nearest.view(f"u{dtype.itemsize}")
    bits -= np.abs(nearest.astype(values.dtype)) > np.abs(values)
    return nearest
