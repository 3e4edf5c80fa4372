"""Which operators and types there are, and which of them a backend has kernels for."""

from collections.abc import Iterable, Iterator, Mapping

from opvet.cases.mistakes import Invalid
from opvet.core.draw import Draw
from opvet.core.errors import InvalidCase
from opvet.core.job import Job, Origin
from opvet.core.operator import Operator
from opvet.core.result import Result
from opvet.numerics.formats import DTYPES
from opvet.operators.lookup import takes
from opvet.suite.jobs import Settings, build_job

# A backend may lack one form of an operator and have the others, so each type gets a few cases.
_DRAWS = 3


def dtypes_of(operator: Operator) -> list[str]:
    """Those that the reference computes; ONNX itself may allow fewer."""
    return [name for name, dtype in DTYPES.items() if takes(operator, operator.usual_opset, dtype)]


def probes(chosen: Iterable[Operator], operators: Mapping[str, Operator]) -> Iterator[Job]:
    for operator in chosen:
        if operator.sample is None:
            continue
        for dtype in dtypes_of(operator):
            for index in range(_DRAWS):
                case_id = f"ops/{operator.name}[{index}-{dtype}]"
                draw = Draw(case_id, dtype, operator.usual_opset)
                test = {"op": operator.name, "dtype": dtype, **operator.sample(draw)}
                try:
                    job = build_job(test, Settings(operators), case_id, Origin("", "ops", operator.name, "", 0))
                except (InvalidCase, Invalid):
                    continue  # not every operator can be drawn in the narrowest types
                yield job._replace(dtype=dtype)


def supported(results: Iterable[Result]) -> dict[str, list[str]]:
    """For each operator tried, the types for which the backend gave an output, right or wrong."""
    found: dict[str, set[str]] = {}
    for result in results:
        has_output = result.status in ("pass", "fail", "inconclusive")
        found.setdefault(result.op, set()).update([result.dtype] * has_output)
    return {op: [name for name in DTYPES if name in names] for op, names in found.items()}
