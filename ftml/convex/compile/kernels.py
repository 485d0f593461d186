"""Calling an object's `run` on many lanes, in the quickest way that its code allows."""

import copy
import os
import threading
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ftml.convex.arithmetic import Array
from ftml.convex.compile.functions import Uncompilable, is_built_in
from ftml.convex.compile.lanes import WIDTH, lanes_at_once
from ftml.convex.compile.layout import Layout, Memory, dtypes_of
from ftml.convex.problem import Problem
from ftml.convex.state import Compilable, within
from ftml.runtime.threads import Job, run_all, threads

Launch = Callable[..., Any]
"""On a CPU it runs a range of lanes. On a GPU it starts them all, as `gpu.launching` describes."""

# Laying out an object takes as long as a short run does, so the last small ones are kept.
KEPT_OBJECTS, KEPT_NUMBERS = 32, 2**18

_entries: dict[tuple[Layout, str, str, str], Callable[..., None]] = {}
_kept: dict[Hashable, Launch] = {}


class Kernel:
    """Runs `make(problem).run(lane, *data)` for many lanes, compiled as the first kind that can be.

    The kind `simd` runs several lanes in a vector register, and `scalar` one lane. `numpy` takes
    all of Numba's NumPy, in float64. `python` compiles nothing, and `cuda` runs on a GPU.

    Kernels with the same `key` and problem promise the same object, and may share its memory.
    """

    def __init__(
        self,
        make: Callable[[Problem], Compilable],
        problem: Problem,
        *kinds: str,
        key: Hashable = None,
    ) -> None:
        self._make, self._problem, self._key = make, problem, key
        self.kinds = [*kinds, "numpy"]
        if problem.device.startswith("cuda") and "scalar" in kinds:
            self.kinds.insert(0, "cuda")
        self._launch: Launch | None = None

    def __call__(self, lanes: int, *data: Any) -> None:
        run_all(self.jobs(lanes, *data))

    def jobs(self, lanes: int, *data: Any) -> list[Job]:
        """Pieces of the work that may run at the same time. A GPU starts on it at once."""
        try:
            launch = self._launch = self._launch or self._prepare(data)
            if self.kinds[0] == "cuda":
                return [partial(self._finish, launch(lanes, data), lanes, data)] if lanes else []
        except Uncompilable:
            if self.kinds[0] == "numpy":
                raise
            return self._next_kind().jobs(lanes, *data)
        unit = max(lanes, 1) if self.kinds[0] == "python" else self._width
        step = unit * max(1, -(-lanes // (unit * (3 * threads() - 2))))
        return [partial(launch, n, min(n + step, lanes), data) for n in range(0, lanes, step)]

    @property
    def _width(self) -> int:
        return lanes_at_once(self._problem.dtype) if self.kinds[0] == "simd" else 1

    def _next_kind(self) -> "Kernel":
        self.kinds, self._launch = self.kinds[1:], None
        return self

    def _finish(self, finish: Callable[[], bool], lanes: int, data: tuple[Any, ...]) -> None:
        if not finish():  # A GPU cannot tell which exception was raised, so the CPU raises it.
            self._next_kind()(lanes, *data)

    def _prepare(self, data: tuple[Any, ...]) -> Launch:
        kind, problem, dtypes = self.kinds[0], self._problem, dtypes_of(data)
        compiles = kind != "python" and os.environ.get("NUMBA_DISABLE_JIT", "0") == "0"
        key = self._key, problem.key, kind, dtypes, kind == "cuda" and problem.device
        if compiles and (launch := _kept.get(key)):
            return launch
        obj = self._make(replace(problem, dtype=np.float64) if kind == "numpy" else problem)
        built_in = all(is_built_in(type(each)) for each in within(obj))
        if not compiles or (problem.device == "python" and not built_in):
            self.kinds = ["python"]
            return partial(_interpret, obj)
        memory = Memory(obj, WIDTH if kind == "scalar" else 1)
        dtype = "float64" if kind == "numpy" else np.dtype(problem.dtype).name
        if kind == "cuda":
            from ftml.convex.compile.gpu.launching import Launcher

            launch = Launcher(memory, dtype, problem.device)
        else:
            rows, code = _Rows(memory, self._width, dtype), (memory.layout, kind, dtype, dtypes)
            if code not in _entries:
                from ftml.convex.compile.cache import target  # Importing Numba takes a while.

                arguments = *rows.own, 0, 0, data
                _entries[code] = target(kind, dtype).entry(memory.layout, arguments, problem)
            launch = partial(_launch, _entries[code], rows)
        # A plug-in's code may be edited in a notebook, and so is hashed every time.
        if self._key and built_in and memory.size * self._width <= KEPT_NUMBERS:
            if len(_kept) >= KEPT_OBJECTS:
                _kept.clear()
            _kept[key] = launch
        return launch


def output(problem: Problem, *shape: int, dtype: type = float) -> Array:
    """An empty array for a kernel to fill. A GPU copies fastest to memory that is never paged."""
    if not problem.device.startswith("cuda"):
        return np.empty(shape, dtype)
    from ftml.convex.compile.gpu.launching import pinned

    return pinned(shape, np.dtype(dtype).name)


class _Rows(threading.local):
    """Each thread's memory for the lanes that it runs."""

    def __init__(self, memory: Memory, width: int, dtype: str) -> None:
        self.own = memory.rows(width, dtype)


def _launch(entry: Callable[..., None], rows: _Rows, *arguments: Any) -> None:
    entry(*rows.own, *arguments)


@np.errstate(all="ignore")
def _interpret(obj: Any, first: int, stop: int, data: tuple[Any, ...]) -> None:
    own = copy.deepcopy(obj)
    for each in within(own):
        vars(each)["sealed"] = None  # As in compiled code, it can gain no attribute.
    for lane in range(first, stop):
        own.run(lane, *data)
