"""Makes a Result of what a job says and what its worker found."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from opvet.core.data import Data
from opvet.core.job import Job
from opvet.core.result import SHOWN_VALUES, Input, Result
from opvet.numerics.formats import NAMES, Array, is_float
from opvet.workers.outcome import Outcome

OUTSIDE_CASES = "backend/outside-any-case"  # the id of what goes wrong between cases, or as a backend closes


def result_of(job: Job, outcome: Outcome, label: str, rerun: str) -> Result:
    case, origin = job.case, job.origin
    return Result(
        id=case.id,
        suite=origin.suite,
        test=origin.test,
        location=origin.location,
        op=case.op,
        opset=case.opset,
        attrs=case.attrs,
        inputs=tuple(_inputs(job, outcome)),
        dtype=job.dtype,
        backend=label,
        tolerance=str(job.rule_for(label, case.outputs[0].name if case.outputs else "").tolerance),
        status=outcome.status,
        message=outcome.message,
        used=outcome.used,
        seconds=outcome.seconds,
        backend_seconds=outcome.backend_seconds,
        notes=outcome.notes,
        tags=outcome.tags,
        mismatch=outcome.mismatch,
        detail=outcome.detail,
        timing=outcome.timing,
        rerun=rerun,
    )


def result_outside_cases(outcome: Outcome, label: str) -> Result:
    suite, _, test = OUTSIDE_CASES.partition("/")
    found = Result(OUTSIDE_CASES, suite, test, "no case", "", label, outcome.status, outcome.message)
    return found._replace(tags=outcome.tags, detail=outcome.detail, seconds=outcome.seconds)


def _inputs(job: Job, outcome: Outcome) -> Iterator[Input]:
    for tensor, source in zip(job.case.inputs, job.sources, strict=False):
        if tensor is None:
            continue
        if isinstance(source, np.ndarray):
            data, values = "given", _listed(source)
        else:
            data = _described(source) if isinstance(source, Data) else ""
            values = _listed(outcome.small_inputs.get(tensor.name))
        yield Input(tensor.name, NAMES[tensor.dtype], tensor.shape, data, values, tensor.constant, tensor.layout)


def _listed(array: Array | None) -> tuple[int | float, ...] | None:
    if array is None or array.size > SHOWN_VALUES:
        return None
    flat = array.ravel()
    return tuple(map(float if is_float(array.dtype) else int, flat))


@lru_cache(maxsize=256)
def _described(data: Data) -> str:
    def listed(numbers: tuple[float, ...]) -> str:
        return ", ".join(f"{number:g}" for number in numbers)

    words = [f"{data.distribution}({listed(data.parameters)})"] if data.distribution else []
    for name in ("scale", "offset", "sparse", "outliers"):
        if getattr(data, name) != Data._field_defaults[name]:
            words.append(f"{name} {getattr(data, name):g}")
    if data.special:
        words.append("special values" if data.special is True else f"special values ({listed(data.special)})")
    words += [f"at {data.special_at}"] * (data.special_at != "random") + [str(data.order)] * bool(data.order)
    words += [f"unused after {data.unused_after}"] * bool(data.unused_after) + ["in patches"] * data.patches
    words += [f"quantised by {data.quantized.scale}"] if data.quantized else []
    return "; ".join(words + ["signed"] * data.signed)
