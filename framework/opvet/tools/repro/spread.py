"""The judge's limits on a formula's rms and bias, as plain arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opvet.core.case import Tensor
from opvet.core.tolerance import Tolerance
from opvet.judge.tally import Tally
from opvet.numerics.expected import Expected
from opvet.numerics.formats import FLOAT64, Array, convert, round_to
from opvet.numerics.statistics import FormulaErrors
from opvet.numerics.tiles import Box, within

# The limits on the bias grow with a kernel's distance from the rounded result, so they are read off at each of these.
_DISTANCES = np.array([0, *2 ** np.arange(-5, 1.1, 0.25)], np.float32)


class Spread(NamedTuple):
    """Errors are in units of one over `weights`, which are zero for an element that does not count."""

    rounded: Array  # the best that a kernel can give
    least: Array  # the error of that
    weights: Array
    rms: float
    biases: Array  # rows of rms distances from `rounded`, and of the limits there on the gain and on the offset


class _Recorder(FormulaErrors):
    """Keeps what the judge compares each tile with."""

    def add(self, got: Array, value: Array, weights: Array, *reruns: Any) -> None:
        self.tile = round_to(value, self._stored_in), value, weights, reruns


def spread_of(tiles: Sequence[tuple[Box, Expected]], tensor: Tensor) -> Spread | None:
    """None unless the judge samples this output's errors. Call it under `computing_with`."""
    rounded, least, all_weights = (np.zeros(tensor.shape) for _ in range(3))
    probes = [FormulaErrors(tensor.dtype) for _ in _DISTANCES]
    for box, want in tiles:
        tally = Tally(Tolerance("auto"), tensor.dtype)
        tally.formula = recorder = _Recorder(tensor.dtype)
        tally.add(convert(want.value, tensor.dtype), want)
        if not hasattr(recorder, "tile"):
            continue
        best, value, weights, reruns = recorder.tile
        counts = weights > 0
        for distance, probe in zip(_DISTANCES, probes, strict=True):
            probe.add(best + np.where(counts, distance / weights, 0), value, weights, *reruns)
        within(rounded, box)[...] = np.where(counts, best, 0)
        within(least, box)[...] = np.where(counts, (best - value) * weights, 0)
        within(all_weights, box)[...] = np.fmin(weights, np.finfo(FLOAT64).max)
    if not all_weights.any():
        return None
    biases = np.array([_DISTANCES, *np.transpose([probe.bias_limits for probe in probes])], np.float32)
    return Spread(rounded, least, all_weights, probes[0].rms_limit, biases)
