"""How much memory there is, and how much a job needs."""

import ctypes
import math
import os
import platform
import time
from functools import cache

from opvet.core.case import Tensor
from opvet.core.job import Job
from opvet.workers.launcher import allocator_variables
from opvet.workers.process import cores

# Smaller jobs always fit, and are not worth asking the system about.
LARGE = 64 << 20
_JUDGING = 96 << 20  # the reference's tiles and their reruns
_MOST_KEPT = 384 << 20
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def _tensors(job: Job) -> list[Tensor]:
    between = (y for step in job.case.steps[:-1] for y in step.case.outputs)
    return [tensor for tensor in (*job.case.inputs, *job.case.outputs, *between) if tensor]


def needed(job: Job) -> int:
    """Its tensors and intermediates, and as much again for the backend's own copies."""
    return 2 * sum(tensor.nbytes for tensor in _tensors(job))


def planned(job: Job) -> int:
    """What to keep free for it. A backend with no kernel for a narrow type makes its copies in 32 bits."""
    return _JUDGING + sum(x.nbytes + max(x.nbytes, 4 * x.size) for x in _tensors(job))


@cache
def limit() -> int:
    """What was free when first asked, within any limit on the container or the process."""
    import proclimits
    import psutil

    limits = [psutil.virtual_memory().available]
    if (budget := proclimits.get_memory_budget()) is not None:
        limits.append(max(budget.available, 1))
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(each for each in limits if each > 0)


def prepare_allocator(job: Job) -> None:
    """Lets glibc keep a large job's pages for the next, as clearing fresh ones takes a tenth of the time."""
    if needed(job) >= LARGE // 2:
        _keep_freed()


@cache
def _keep_freed() -> None:
    if platform.libc_ver()[0] == "glibc" and allocator_variables(is_timed=False).items() <= os.environ.items():
        # What idle workers keep must not crowd out a busy one.
        libc, kept = ctypes.CDLL(None), min(_MOST_KEPT, limit() // (8 * cores()))
        libc.mallopt(_TRIM_THRESHOLD, kept)
        libc.mallopt(_MMAP_THRESHOLD, kept * 2 // 3)


class LeakWatch:
    """Tells when a worker has grown so much between jobs that it should be replaced."""

    def __init__(self) -> None:
        self._last_look = time.monotonic()
        self._least = math.inf

    def is_too_large(self) -> bool:
        if time.monotonic() - self._last_look < 0.2:
            return False
        import psutil

        self._last_look, resident = time.monotonic(), psutil.Process().memory_info().rss
        self._least = min(self._least, resident)
        return resident - self._least > min(limit() // 8, 2 << 30)


def refusal(job: Job) -> str | None:
    if job.cost < LARGE or needed(job) <= limit():
        return None
    sizes = (f"{size / 2**30:,.1f} GiB" for size in (job.case.nbytes, needed(job), limit()))
    return "not run: its tensors take {} and it needs about {}, but {} of memory is free".format(*sizes)
