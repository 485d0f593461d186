"""Calling a part's `run` on many lanes, in the quickest way that its code allows."""

import copy
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from ftml.convex.arithmetic import Array
from ftml.convex.compile.functions import is_built_in
from ftml.convex.compile.layout import Layout, Memory
from ftml.convex.parts import Part, within
from ftml.convex.problem import Problem
from ftml.errors import InputError

WIDTH = 8
"""The lanes in a pack."""

Job = Callable[[], None]
Entry = Callable[..., None]

_entries: dict[tuple[Layout, str, str, str], Entry] = {}


class Uncompilable(InputError):
    def __init__(self, cause: str) -> None:
        super().__init__("", cause)


class Kernel:
    """`make(problem)` gives a part with `run(lane, *data)`. The first kind that compiles is used.

    `packs` runs eight lanes in a vector register, and `single` one lane. `numpy` takes all of
    Numba's NumPy, in float64. `python` compiles nothing, and `cuda` runs a thread for each lane.
    """

    def __init__(self, make: Callable[[Problem], Part], problem: Problem, *kinds: str) -> None:
        self._make, self._problem = make, problem
        self.kinds = [*kinds, "numpy"]
        if problem.device.startswith("cuda") and "single" in kinds:
            self.kinds.insert(0, "cuda")
        self._run: Callable[[int, int, tuple[Any, ...]], None] | None = None

    def __call__(self, lanes: int, *data: Any) -> None:
        run_all(self.jobs(lanes, *data))

    def jobs(self, lanes: int, *data: Any) -> list[Job]:
        """Pieces of the work that may run at the same time."""
        while self._run is None:
            try:
                self._run = self._prepare(data)
            except Uncompilable:
                if self.kinds.pop(0) == "numpy":
                    raise
        unit = {"packs": WIDTH, "single": 1, "numpy": 1}.get(self.kinds[0], max(lanes, 1))
        step = unit * max(1, -(-lanes // (unit * (2 * threads() - 1))))
        return [partial(self._run, n, min(n + step, lanes), data) for n in range(0, lanes, step)]

    def _prepare(self, data: tuple[Any, ...]) -> Callable[[int, int, tuple[Any, ...]], None]:
        kind, problem = self.kinds[0], self._problem
        part = self._make(replace(problem, dtype=np.float64) if kind == "numpy" else problem)
        foreign = problem.device == "python" and not all(is_built_in(type(p)) for p in within(part))
        if kind == "python" or foreign or os.environ.get("NUMBA_DISABLE_JIT", "0") != "0":
            self.kinds = ["python"]
            return partial(_interpret, part)
        memory = Memory(part, WIDTH if kind == "single" else 1)
        dtype = "float64" if kind == "numpy" else np.dtype(problem.dtype).name
        if kind == "cuda":
            from ftml.convex.compile.cuda import launcher

            return launcher(part, memory, dtype, problem.device, data)
        rows, key = _Rows(memory, dtype, kind), (memory.layout, kind, dtype, _dtypes(data))
        if key not in _entries:
            from ftml.convex.compile.cache import target

            _entries[key] = target(kind, dtype).entry(
                memory.layout, (*rows.own, 0, 0, data), problem
            )
        return lambda first, stop, data: _entries[key](*rows.own, first, stop, data)


class _Rows(threading.local):
    """Each thread's memory for the lanes that it runs."""

    def __init__(self, memory: Memory, dtype: str, kind: str) -> None:
        self.own = memory.rows(WIDTH if kind == "packs" else 1, dtype)


def _dtypes(data: Any) -> str:
    return "".join(map(_dtypes, data)) if isinstance(data, tuple) else data.dtype.char


@np.errstate(all="ignore")
def _interpret(part: Any, first: int, stop: int, data: tuple[Any, ...]) -> None:
    own = copy.deepcopy(part)
    for each in within(own):
        vars(each)["sealed"] = None  # As in compiled code, it can gain no attribute.
    for lane in range(first, stop):
        own.run(lane, *data)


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


def run_all(jobs: Sequence[Job]) -> None:
    def drain(left: Iterable[Job]) -> None:
        for job in left:
            job()

    left, count = iter(jobs), min(threads(), len(jobs)) - 1
    if count < 1:
        return drain(left)
    # Each job has a core, so threads of its own would only make BLAS wait for them.
    with _blas("scipy.linalg" in sys.modules).limit(limits=1):
        helpers = [_pool(os.getpid()).submit(drain, left) for _ in range(count)]
        try:
            drain(left)
        finally:
            for helper in helpers:
                if not helper.cancel():
                    helper.result()


def pieces(work: Array, budget: float, unit: int = 1) -> Iterator[slice]:
    """Consecutive items whose work is about `budget`, so that the caller can pause in between."""
    ends, start = np.cumsum(work, dtype=float), 0
    while start < len(ends):
        count = int(np.searchsorted(ends, budget + (start and ends[start - 1]))) - start
        stop = min(len(ends), start + unit * max(1, count // unit + (start + count == len(ends))))
        yield slice(start, start := stop)
