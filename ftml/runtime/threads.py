"""Sharing work among the cores, in pieces that are short enough to pause between."""

import math
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Job = Callable[[], None]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def threads() -> int:
    """As Numba counts them: every core, unless a worker or the user has said otherwise."""
    return int(os.environ.get("NUMBA_NUM_THREADS") or cores())


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(threads(), "ftml")


@cache
def _blas(with_scipy: bool) -> Any:
    """Those that are loaded: NumPy's, and SciPy's once a kernel has called it."""
    return ThreadpoolController().select(user_api="blas")


_limiting = threading.Lock()


@contextmanager
def one_blas_thread(rows: float = math.inf) -> Iterator[None]:
    """BLAS uses one thread within this block. On small matrices, more only wait for one another.

    The limit holds for the whole process, so only the first caller sets it and puts it back.
    Setting it takes longer than a product of few `rows` does, so those go without.
    """
    if rows < 1000 or not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _blas("scipy.linalg" in sys.modules).limit(limits=1):
            yield
    finally:
        _limiting.release()


def run_all(jobs: Sequence[Job]) -> None:
    def drain(left: Iterable[Job]) -> None:
        for job in left:
            job()

    left, count = iter(jobs), min(threads(), len(jobs)) - 1
    if count < 1:
        return drain(left)
    # Each job has a core, so threads of its own would only make BLAS wait for them.
    with one_blas_thread():
        helpers = [_pool(os.getpid()).submit(drain, left) for _ in range(count)]
        try:
            drain(left)
        finally:
            for helper in helpers:
                if not helper.cancel():
                    helper.result()


def pieces(work: NDArray[Any], budget: float, unit: int = 1) -> Iterator[slice]:
    """Consecutive items whose work is about `budget`, so that the caller can pause in between."""
    ends, start = np.cumsum(work, dtype=float), 0
    while start < len(ends):
        count = int(np.searchsorted(ends, budget + (start and ends[start - 1]))) - start
        stop = min(len(ends), start + unit * max(1, count // unit + (start + count == len(ends))))
        yield slice(start, start := stop)
