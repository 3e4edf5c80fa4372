"""Keeps a shrinking case valid, so that its failure stays the backend's fault."""

from typing import NamedTuple, TypeGuard

import numpy as np

from opvet.cases.inputs import make_inputs
from opvet.cases.mistakes import Invalid
from opvet.core.data import Data
from opvet.core.errors import InvalidCase
from opvet.core.job import Job
from opvet.core.operator import Operator
from opvet.numerics.formats import NAMES, Array, convert, is_float
from opvet.numerics.precision import arithmetic_for, computing_with
from opvet.suite.jobs import Settings, build_job
from opvet.tools.shrink.specimen import Specimen

_SMALL_BYTES = 1 << 16


class Oddities(NamedTuple):
    """What is unusual about a case's right answer. Shrinking may lose these, and never gains one."""

    is_open: bool = False  # ONNX leaves some of it open, as after an integer division by zero
    has_nan: bool = False
    has_infinity: bool = False
    is_empty: bool = False


def oddities(operator: Operator, job: Job, inputs: list[Array | None]) -> Oddities:
    """Runs the reference, which raises where a value is invalid, such as an index out of range."""
    case = job.case.forward
    is_open = has_nan = has_infinity = False
    if operator.reference is not None:
        with computing_with(arithmetic_for(case, thorough=False)):
            for position, _, result in operator.tiles(case, inputs):
                is_open |= result.free is not None and bool(result.free.any())
                if is_float(dtype := case.outputs[position].dtype):
                    stored = convert(result.value, dtype)
                    has_nan |= bool(np.isnan(stored).any())
                    has_infinity |= bool(np.isinf(stored).any())
    is_empty = any(tensor is not None and not tensor.size for tensor in (*case.inputs, *case.outputs))
    return Oddities(is_open, has_nan, has_infinity, is_empty)


class Valid(NamedTuple):
    specimen: Specimen
    job: Job
    oddities: Oddities


class Validator:
    def __init__(self, settings: Settings, case_id: str) -> None:
        self._settings, self._id = settings, case_id

    def first(self, specimen: Specimen) -> Valid:
        job = build_job(specimen.test(), self._settings, self._id)
        return Valid(specimen, job, oddities(specimen.operator, job, specimen.input_values))

    def after(self, previous: Valid, candidate: Specimen) -> Valid | None:
        """The candidate, with its indices mended if need be, or None if it is no fair successor."""
        arrays = candidate.arrays
        if any(len({arrays[position].shape[axis] for position, axis in group}) > 1 for group in candidate.tied):
            return None
        test, dependent = candidate._replace(cotangents=()).test(), _dependent(candidate)
        for position in dependent:
            values = candidate.arrays[position]
            test["inputs"][candidate.name_of(position)] = {"dtype": NAMES[values.dtype], "shape": list(values.shape)}
        try:
            job = build_job(test, self._settings, self._id)
        except (InvalidCase, Invalid, ArithmeticError, LookupError, ValueError):
            return None  # an operator's `shapes` may meet nonsense here that no suite would hold
        dtypes = {tensor.name: tensor.dtype for tensor in previous.job.case.outputs}
        if any(dtypes.get(tensor.name) != tensor.dtype for tensor in job.case.outputs):
            return None
        if job.case.nbytes > 4 * previous.job.case.nbytes + _SMALL_BYTES:
            return None
        for mend in (self._within_range, self._redrawn)[: 2 if dependent else 1]:
            try:
                specimen = candidate.with_arrays(mend(previous, candidate, job)).with_cotangents_for(job.case)
                is_changed = dependent or specimen.cotangents
                mended = build_job(specimen.test(), self._settings, self._id) if is_changed else job
                found = oddities(specimen.operator, mended, specimen.input_values)
            except Exception:  # the reference refuses these values, in whatever way
                continue
            if all(had or not has for had, has in zip(previous.oddities, found, strict=True)):
                return Valid(specimen, mended, found)
        return None

    def _within_range(self, previous: Valid, candidate: Specimen, job: Job) -> dict[int, Array]:
        """Indices and lengths that lay within their default range are moved into the new one."""
        mended = {}
        for position in _dependent(candidate):
            values = candidate.arrays[position]
            old, new = (candidate.usual_data(case.forward, position) for case in (previous.job.case, job.case))
            if _is_range(old) and _is_range(new):
                was = previous.specimen.arrays[position]
                if ((was >= old.parameters[0]) & (was <= old.parameters[1])).all():
                    inside = np.clip(values, new.parameters[0], new.parameters[1])
                    mended[position] = np.asarray(inside).astype(values.dtype)
        return mended

    def _redrawn(self, previous: Valid, candidate: Specimen, job: Job) -> dict[int, Array]:
        drawn = make_inputs(candidate.operator, job.case, job.sources, self._settings.seed)
        return {position: np.asarray(drawn[position]) for position in _dependent(candidate)}


def _dependent(specimen: Specimen) -> list[int]:
    """The inputs whose valid values may depend on the shapes: wide integers with default data of their own."""
    return [
        position
        for position, values in specimen.arrays.items()
        if values.dtype.kind in "iu"
        and values.itemsize >= 4
        and specimen.has_own_data(position)
        and not (specimen.is_main(position) or specimen.is_setting(position))
    ]


def _is_range(source: object) -> TypeGuard[Data]:
    return isinstance(source, Data) and source == Data("integers", source.parameters)
