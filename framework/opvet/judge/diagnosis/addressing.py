"""Mistakes in finding an element: strides that are ignored, and indices that are too narrow."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from opvet.core.case import Case
from opvet.core.layouts import as_row_major
from opvet.judge.diagnosis.finding import Finding
from opvet.judge.diagnosis.sample import Sample, replaced
from opvet.judge.evidence import Evidence
from opvet.numerics.formats import Array, convert

# A wrong read may give the right value by chance, so the first wrong element may come a little late.
_LATE = 4
_INDEX_LIMITS = {2**15: "a signed 16-bit index", 2**16: "a 16-bit index, or a grid that ends at 65,535"}
_OFFSET_LIMITS = {2**31: "a signed 32-bit index", 2**32: "a 32-bit index"}


def find_ignored_strides(sample: Sample) -> Finding | None:
    case, inputs = sample.expectation.case, sample.expectation.inputs
    views = {i: x for i, x in enumerate(inputs) if x is not None and not x.flags.c_contiguous}
    for misread, what in ((as_row_major, "the strides"), (_with_unit_step, "the last axis's stride")):
        for chosen in [[i] for i in views] + [list(views)] * (len(views) > 1):
            altered = inputs
            for position in chosen:
                altered = replaced(altered, position, misread(views[position]))
            if _is_reproduced(sample, sample.with_given(altered)):
                names = " and ".join(case.input(position).name for position in chosen)
                return Finding("strides", f"The output is as if the kernel ignored {what} of {names}.")
    return None


def _is_reproduced(sample: Sample, values: Array | None) -> bool:
    """Loosely, since the poison in a tensor's gaps swamps any allowance. A misreading changes values wholly."""
    if values is None or not sample.errors.is_wrong.any():
        return False
    errors = sample.errors
    got, values = errors.got.astype(np.float64), convert(values, errors.dtype).astype(np.float64)
    is_near = np.abs(got - values) <= 2 * errors.allowed + 0.02 * np.abs(got - errors.expected)
    fits = (got == values) | (np.isfinite(got) & is_near) | ~(np.isfinite(got) | np.isfinite(values))
    return bool(min(fits.mean(), fits[errors.is_wrong].mean()) >= 0.95)


def _with_unit_step(x: Array) -> Array:
    view = as_strided(x, strides=(*x.strides[:-1], x.itemsize), writeable=False)
    return view if byte_bounds(view)[1] <= byte_bounds(x)[1] else x


def find_narrow_index(case: Case, evidence: Evidence) -> Finding | None:
    """Everything is right up to the very place where a narrow index runs out."""
    wrong = evidence.wrong
    if not evidence.mismatch.wrong or max(x.nbytes for x in (*case.inputs, *case.outputs) if x) <= min(_INDEX_LIMITS):
        return None
    first = int(wrong.argmax())
    for name, index in _first_indices(wrong, first):
        for limit, cause in (_INDEX_LIMITS | _OFFSET_LIMITS).items():
            if limit - 1 <= index < limit + _LATE:
                return Finding("narrow-index", f"The errors begin at {name} {index:,}, as with {cause}.")
    for tensor in (case.outputs[evidence.position], *filter(None, case.inputs)):
        # The axes that it shares with the output tell which of its elements the first wrong one comes from.
        shared = next(n for n in range(wrong.ndim, -1, -1) if tensor.shape[:n] == wrong.shape[:n])
        row = math.prod(tensor.shape[shared:])
        start = first // math.prod(wrong.shape[shared:]) * row
        for unit, width in (("element", 1), ("byte", tensor.dtype.itemsize)):
            for limit, cause in _OFFSET_LIMITS.items():
                if start and -row <= start - limit // width < _LATE * row:
                    place = f"{unit} {limit:,} of {tensor.name}"
                    return Finding("narrow-index", f"The errors begin at {place}, as with {cause}.")
    return None


def _first_indices(wrong: Array, first: int) -> Iterator[tuple[str, int]]:
    """The first wrong index along each long axis, and along the leading axes taken as one."""
    for axis in (axis for axis, size in enumerate(wrong.shape) if size >= min(_INDEX_LIMITS)):
        others = tuple(other for other in range(wrong.ndim) if other != axis)
        yield f"axis {axis}'s index", int(wrong.any(others).argmax()) if others else first
    for count in range(2, wrong.ndim + 1):
        yield "element" if count == wrong.ndim else "row", first // math.prod(wrong.shape[count:])
