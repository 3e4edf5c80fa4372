"""Spreads the tiles of one large case over the cores that BLAS may use, which in a worker are its share."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
R = TypeVar("R")

# More would only wait for Python's lock.
_MOST_THREADS = 8
# BLAS's limit is the whole process's, so only one caller at a time may lower it.
_limiting = threading.Lock()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def keep_freed_tiles() -> None:
    """glibc maps fresh pages for every block that is larger than any it has freed, so this frees a large one."""
    np.empty(24 << 20, np.uint8)


def in_threads(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, which takes only a few items ahead. A lone item gets the cores for itself."""
    items = iter(items)
    first = list(itertools.islice(items, 2))
    items = itertools.chain(first, items)
    threads = min(_MOST_THREADS, min((library["num_threads"] for library in _blas().info()), default=1))
    if threads == 1 or len(first) < 2 or not _limiting.acquire(blocking=False):
        yield from map(function, items)
        return
    running: deque[Future[R]] = deque()
    try:
        with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
            for item in items:
                running.append(pool.submit(copy_context().run, function, item))
                if len(running) > 2 * threads:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
    finally:
        _limiting.release()
