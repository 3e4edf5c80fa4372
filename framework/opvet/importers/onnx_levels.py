"""Data for a quantised layer that keeps its model's scales. Levels from the whole range would saturate its output."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opvet.core.case import Step
from opvet.core.operator import Operator
from opvet.numerics.formats import DTYPES, is_float, value_range

Tensors = Mapping[str, dict[str, Any]]  # a test's inputs, by the names that its steps read

_OUTPUT_SCALES = ("y_scale", "c_scale", "reduced_scale")
_AVERAGES = ("AveragePool", "ReduceMean")
_LEAST_REACH = 2


class _Levels(NamedTuple):
    step: float
    zero: int
    low: int
    high: int

    @property
    def reach(self) -> int:
        return max(self.zero - self.low, self.high - self.zero)

    def data(self, reach: float) -> dict[str, Any]:
        whole = max(round(reach), _LEAST_REACH)
        return {"integers": [max(self.zero - whole, self.low), min(self.zero + whole, self.high)]}


def fit_levels(steps: Sequence[tuple[Operator, Step]], tensors: Tensors) -> None:
    """Sets the `data` of the quantised operands of a product or an average, so that few results saturate."""
    last = steps[-1][1]
    scales = [i for i, x in enumerate(last.case.inputs) if x and x.name.lower() in _OUTPUT_SCALES]
    cores = [(operator, step) for operator, step in steps if operator.products or step.case.op.endswith(_AVERAGES)]
    if not scales or not cores or not (output := _levels(last, scales[-1], last.case.outputs[0].dtype, tensors)):
        return
    operator, core = cores[0]
    readers = [step for _, step in steps if step is core or step.output in core.inputs]
    operands = {
        name: levels
        for step in readers
        for position, name in enumerate(step.inputs)
        if name and name in tensors and not step.case.input(position).name.endswith("_zero_point")
        if (levels := _levels(step, position + 1, DTYPES[tensors[name]["dtype"]], tensors))
    }
    factors = {name: levels for name, levels in operands.items() if levels.high < 2**16}
    room = output.reach * output.step
    if operator.products is None:
        reaches = {name: room / levels.step for name, levels in factors.items()}
    else:
        reaches = _factor_reaches(factors, operator.products(core.case) / max(core.case.outputs[0].size, 1), room)
        unit = math.prod(levels.step for levels in factors.values())
        for name in (name for step in readers for name in step.inputs if name and name in tensors):
            if tensors[name]["dtype"] == "int32":
                factors[name] = operands.get(name, _Levels(unit, 0, -(2**30), 2**30))
                reaches[name] = room / 4 / factors[name].step
    for name, reach in reaches.items():
        if "values" not in tensors[name]:
            tensors[name]["data"] = factors[name].data(reach)


def _factor_reaches(factors: Mapping[str, _Levels], length: float, room: float) -> dict[str, float]:
    """The sums' deviation becomes half of `room`. The second factor has no mean, or they would grow with `length`."""
    reaches: dict[str, float] = {name: levels.reach for name, levels in factors.items()}
    for name, levels in list(factors.items())[1:]:
        reaches[name] = min(levels.zero - levels.low, levels.high - levels.zero) or levels.reach
    deviation = math.sqrt(length) * math.prod(reaches[name] * x.step / math.sqrt(3) for name, x in factors.items())
    share = min(room / 2 / deviation, 1) ** (1 / len(factors)) if deviation and factors else 1
    return {name: reach * share for name, reach in reaches.items()}


def _levels(step: Step, position: int, dtype: Any, tensors: Tensors) -> _Levels | None:
    """Of an integer tensor, if the input at `position` is its scale and the next its zero point, both known."""
    scale, zero = (tensors.get(name or "", {}).get("values") for name in (*step.inputs[position:], None, None)[:2])
    if scale is None or is_float(dtype) or not step.case.input(position).name.endswith("_scale") or not scale.size:
        return None
    middle = 0 if zero is None or not zero.size else int(np.median(zero.astype(np.int64)))
    usual = float(np.median(np.abs(scale.astype(np.float64))))
    drawn = tensors.get(step.inputs[position - 1] or "", {}).get("data", {}) if dtype == np.int8 else {}
    return _Levels(usual, middle, *drawn.get("integers", value_range(dtype))) if 0 < usual < math.inf else None
