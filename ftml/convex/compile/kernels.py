"""Calling an object's `run` on many lanes, in the quickest way that its code allows."""

import copy
import os
import threading
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ftml.convex.compile.functions import Uncompilable, is_built_in
from ftml.convex.compile.lanes import WIDTH
from ftml.convex.compile.layout import Layout, Memory
from ftml.convex.problem import Problem
from ftml.convex.state import Compilable, within
from ftml.runtime.threads import Job, run_all, threads

Launch = Callable[[int, int, tuple[Any, ...]], None]

# Laying out an object takes as long as a short run does, so the last small ones are kept.
KEPT_OBJECTS, KEPT_NUMBERS = 32, 2**16

_entries: dict[tuple[Layout, str, str, str], Callable[..., None]] = {}
_kept: dict[Hashable, Launch] = {}


class Kernel:
    """Runs `make(problem).run(lane, *data)` for many lanes, compiled as the first kind that can be.

    The kind `simd` runs eight lanes in a vector register, and `scalar` one lane. `numpy` takes all
    of Numba's NumPy, in float64. `python` compiles nothing, and `cuda` runs a thread for each lane.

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
        """Pieces of the work that may run at the same time."""
        while self._launch is None:
            try:
                self._launch = self._prepare(data)
            except Uncompilable:
                if self.kinds.pop(0) == "numpy":
                    raise
        unit = {"simd": WIDTH, "scalar": 1, "numpy": 1}.get(self.kinds[0], max(lanes, 1))
        step = unit * max(1, -(-lanes // (unit * (2 * threads() - 1))))
        return [partial(self._launch, n, min(n + step, lanes), data) for n in range(0, lanes, step)]

    def _prepare(self, data: tuple[Any, ...]) -> Launch:
        kind, problem, dtypes = self.kinds[0], self._problem, _dtypes(data)
        compiles = kind != "python" and os.environ.get("NUMBA_DISABLE_JIT", "0") == "0"
        key = self._key, problem.key, kind, dtypes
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
            from ftml.convex.compile.cuda import launcher

            return launcher(obj, memory, dtype, problem.device, data)
        rows, code = _Rows(memory, dtype, kind), (memory.layout, kind, dtype, dtypes)
        if (entry := _entries.get(code)) is None:
            from ftml.convex.compile.cache import target  # Importing Numba takes a while.

            arguments = *rows.own, 0, 0, data
            entry = _entries[code] = target(kind, dtype).entry(memory.layout, arguments, problem)
        launch = partial(_launch, entry, rows)
        # A plug-in's code may be edited in a notebook, and so is hashed every time.
        if self._key and built_in and rows.own[1].size <= KEPT_NUMBERS:
            if len(_kept) >= KEPT_OBJECTS:
                _kept.clear()
            _kept[key] = launch
        return launch


class _Rows(threading.local):
    """Each thread's memory for the lanes that it runs."""

    def __init__(self, memory: Memory, dtype: str, kind: str) -> None:
        self.own = memory.rows(WIDTH if kind == "simd" else 1, dtype)


def _launch(entry: Callable[..., None], rows: _Rows, *arguments: Any) -> None:
    entry(*rows.own, *arguments)


def _dtypes(data: Any) -> str:
    return "".join(map(_dtypes, data)) if isinstance(data, tuple) else data.dtype.char


@np.errstate(all="ignore")
def _interpret(obj: Any, first: int, stop: int, data: tuple[Any, ...]) -> None:
    own = copy.deepcopy(obj)
    for each in within(own):
        vars(each)["sealed"] = None  # As in compiled code, it can gain no attribute.
    for lane in range(first, stop):
        own.run(lane, *data)
