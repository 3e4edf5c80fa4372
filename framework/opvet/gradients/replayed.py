"""Gradients from autograd: a graph's formulas are recorded as primitives, and replayed in float64."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from opvet.core.case import GRAD, Case
from opvet.core.errors import Unsupported
from opvet.core.operator import Operator
from opvet.gradients.formulas import READINGS, At, formula_of, has_kinks
from opvet.numerics.expected import Expected, either, unspecified
from opvet.numerics.formats import Array, finite_sizes
from opvet.numerics.precision import arithmetic, computing_with
from opvet.numerics.sampling import sampled
from opvet.numerics.tiles import Tiles
from opvet.tracing.device_array import TORCH_TYPES
from opvet.tracing.execution import Variant
from opvet.tracing.recording import record
from opvet.tracing.replay import IN_NUMPY, Replay
from opvet.tracing.tensors import has_tensors, to_tensor

_MOST_READINGS = 27


def replayed(case: Case, operators: Mapping[str, Operator]) -> Callable[..., Tiles]:
    for own, _, _ in case.forward.graph:
        if formula_of(own) is None:
            raise Unsupported(f"opvet has no reference for the gradients of this {own.op}")
        for tensor in (*own.inputs, *own.outputs):
            if tensor and not has_tensors(tensor.dtype):
                raise Unsupported(f"opvet has no reference for gradients with {tensor.dtype} tensors")
    return partial(_tiles, case, operators)


def forward_values(
    case: Case, operators: Mapping[str, Operator], given: Mapping[str, Any], readings: Sequence[int] = ()
) -> dict[str, Any]:
    """Every tensor of the graph, by name. `readings` says how each step takes its kinks."""
    known = dict(given)
    for (own, inputs, outputs), reading in zip(
        case.graph, itertools.chain(readings, itertools.repeat(0)), strict=False
    ):
        formula = formula_of(own)
        assert formula is not None
        results = formula(At(own, operators[own.op], reading), *(name and known[name] for name in inputs))
        results = results if isinstance(results, list) else [results]
        for name, tensor, y in zip(outputs, own.outputs, results, strict=False):
            known[name] = y.to(TORCH_TYPES[tensor.dtype]).reshape(tensor.shape)
    for name in (name for step in case.graph for name in step.inputs if name and name not in known):
        raise Unsupported(f"opvet has no reference for gradients through {name}")
    return known


def _replay(
    case: Case, operators: Mapping[str, Operator], arrays: Mapping[str, Array], readings: Sequence[int]
) -> Replay:
    # Row-major and without oneDNN: the recording must not meet the faults that the case is to find.
    given = {name: to_tensor(np.array(x, order="C")) for name, x in arrays.items()}
    leaves = [given[name].requires_grad_() for name in case.gradients]

    def run() -> dict[str, Any]:
        with torch.enable_grad(), torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            known = forward_values(case.forward, operators, given, readings)
            names = [name for name in case.cotangents if known[name].requires_grad]
            ends, cotangents = [known[name] for name in names], [given[name + GRAD] for name in names]
            found = torch.autograd.grad(ends, leaves, cotangents, allow_unused=True) if ends else [None] * len(leaves)
        pairs = zip(case.gradients, leaves, found, strict=True)
        return {name: torch.zeros_like(x) if y is None else y for name, x, y in pairs}

    return Replay(record(run, Variant())[0], IN_NUMPY)


def _other_readings(case: Case) -> Iterator[tuple[int, ...]]:
    choices = [range(READINGS if has_kinks(step.case) else 1) for step in case.forward.graph]
    # Those that change a single step come first.
    ways = sorted(itertools.islice(itertools.product(*choices), 1 << 12), key=np.count_nonzero)
    return iter(ways[1:_MOST_READINGS])


def _tiles(case: Case, operators: Mapping[str, Operator], _: Case, *inputs: Array | None) -> Tiles:
    arrays = {tensor.name: x for tensor, x in zip(case.inputs, inputs, strict=True) if tensor and x is not None}
    if not any(arrays[name + GRAD].size for name in case.cotangents):
        yield (), [np.zeros(arrays[name].shape) for name in case.gradients]
        return
    results = list(sampled(_replay(case, operators, arrays, ())))
    for readings in _other_readings(case) if arithmetic().thorough else ():
        replay = _replay(case, operators, arrays, readings)
        with computing_with(arithmetic().untracked):
            values = [y.value for y in replay()]
        if not all(map(_is_known, values, results)):
            results = list(map(_or_reading, results, sampled(replay)))
    # A gradient means nothing at a NaN or an infinity, nor where the formula gives none.
    pairs = zip(case.gradients, results, strict=True)
    yield (), [unspecified(y, np.isnan(y.value) | ~np.isfinite(arrays[name])) for name, y in pairs]


def _is_known(values: Array, result: Expected) -> bool:
    return any(np.allclose(values, known, 1e-12, 0, equal_nan=True) for known in (result.value, *result.others))


def _or_reading(result: Expected, other: Expected) -> Expected:
    differs = ~np.isclose(other.value, result.value, 1e-12, 0, equal_nan=True)
    more = np.where(differs, finite_sizes(np.fmax(other.worst - result.worst, 0)), 0)
    return either(result.loosened(more), other.value) if differs.any() else result
