"""Spreads the tiles of one large case over the cores that BLAS may use, which in a worker are its share."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

# More would only wait for Python's lock.
_MOST_THREADS = 8
# BLAS's limit is the whole process's, so only one caller at a time may lower it.
_limiting = threading.Lock()


@cache
def _blas() -> Any:
    # After freeing a block this large, glibc keeps freed tiles instead of mapping fresh pages for each.
    np.empty(1 << 23, np.uint8)
    return ThreadpoolController().select(user_api="blas")


def in_threads(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, which takes only a few items ahead."""
    threads = min(_MOST_THREADS, min((library["num_threads"] for library in _blas().info()), default=1))
    if threads == 1 or not _limiting.acquire(blocking=False):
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
