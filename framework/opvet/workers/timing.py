"""The timing loop of `opvet bench`, which runs in the worker."""

import gc
import time
from collections.abc import Callable

import numpy as np

from opvet.core.case import Case
from opvet.core.operator import Operator
from opvet.core.timing import Timing

_FEWEST_SAMPLES = 5
_MOST_SAMPLES = 100_000
_WARM_UP = 0.25  # as a share of the time for samples
_QUIET_SECONDS = 0.05


def measure(
    call: Callable[[], object],
    synchronize: Callable[[], None],
    seconds: float,
    still_running: Callable[[], None],
    operator: Operator,
    case: Case,
) -> Timing:
    """Warms up, then times calls for about `seconds`. Between calls, `still_running` restarts the timeout's clock."""

    def samples(budget: float, fewest: int) -> list[float]:
        taken: list[float] = []
        begun = told = ended = time.perf_counter()
        while len(taken) < fewest or (ended - begun < budget and len(taken) < _MOST_SAMPLES):
            if ended - told > _QUIET_SECONDS:
                still_running()
                told = ended
            started = time.perf_counter()
            call()
            synchronize()
            ended = time.perf_counter()
            taken.append(ended - started)
        return taken

    was_collecting = gc.isenabled()
    gc.disable()
    try:
        synchronize()
        samples(seconds * _WARM_UP, 1)
        still_running()
        times = np.maximum(samples(seconds, _FEWEST_SAMPLES), time.get_clock_info("perf_counter").resolution)
    finally:
        if was_collecting:
            gc.enable()
    least, low, median, high = np.quantile(times, [0, 0.25, 0.5, 0.75]).tolist()
    # The gradient of each of a product's two operands is a product of the same size.
    passes = 1 + sum(x is not None and x.name in case.gradients for x in case.inputs[:2])
    flops = 2 * passes * int(operator.products(case.forward)) if operator.products else None
    return Timing(median, low, high, least, len(times), flops, case.nbytes)
