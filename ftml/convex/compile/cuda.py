"""The same objects on a GPU, with a thread for each lane. It needs the package's `cuda` extra."""

import copy
import threading
import weakref
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from numba import config, cuda

from ftml.convex.compile.cache import Target, explained
from ftml.convex.compile.layout import Layout, Memory
from ftml.convex.compile.objects import Instance, binder
from ftml.convex.state import Compilable
from ftml.convex.tasks import Optima, Tasks

THREADS = 32
LANE_BYTES = 2**30
"""The most memory that the lanes of one launch work in."""

_LAUNCHING = threading.Lock()
_resident: dict[int, Any] = {}


class CudaTarget(Target):
    def _jit(self, function: Any) -> Any:
        return cuda.jit(function, device=True)


def _allow_views(infer: Any) -> Any:
    """Numba refuses, as the last step of typing, to return an array that is not an argument, in
    case it is local. An object's arrays outlive every call.
    """

    def run_pass(self: Any, state: Any) -> Any:
        try:
            return infer(self, state)
        except Exception as error:
            ours = any(isinstance(argument, Instance) for argument in state.args)
            if not (ours and str(error).startswith("Only accept returning of array")):
                raise
            return True

    return run_pass


if not config.ENABLE_CUDASIM:
    from numba.cuda.core.typed_passes import NopythonTypeInference

    NopythonTypeInference.run_pass = _allow_views(NopythonTypeInference.run_pass)

bind: Any = None


def _in_threads(numbers: Any, arrays: Any, shapes: Any, first: int, stop: int, data: Any) -> None:
    thread = cuda.grid(1)
    if first + thread < stop:
        bind(numbers[thread], arrays[thread], shapes).run(first + thread, *data)


cuda_target = cache(CudaTarget)


@cache
def source(layout: Layout, dtype: str) -> FunctionType:
    """The kernel of an object, for `cuda.jit`."""
    bind = binder(Instance(layout, cuda_target("cuda", dtype)))
    return FunctionType(_in_threads.__code__, globals() | {"bind": bind})


@cache
def _compiled(layout: Layout, dtype: str) -> Any:
    return cuda.jit(source(layout, dtype))


def launcher(
    obj: Compilable, memory: Memory, dtype: str, device: str, data: tuple[Any, ...]
) -> Callable[[int, int, tuple[Any, ...]], None]:
    """A call that runs a range of lanes on the GPU, and brings back what they wrote."""
    if config.ENABLE_CUDASIM:  # Numba's simulator runs each thread as plain Python.
        scope = globals() | {"bind": lambda *_: copy.deepcopy(obj)}
        kernel = cuda.jit(FunctionType(_in_threads.__code__, scope))
    else:
        kernel = _compiled(memory.layout, dtype)
    most = max(1, LANE_BYTES // (8 * (memory.size + len(memory.numbers))))

    def launch(first: int, stop: int, data: tuple[Any, ...]) -> None:
        with _LAUNCHING, cuda.gpus[int(device.partition(":")[2] or 0)]:
            written: list[tuple[Any, Any]] = []
            sent, lanes = _sent(data, written), min(most, max(stop - first, 1))
            numbers, arrays, shapes = memory.rows(1, dtype)
            rows = [cuda.to_device(row.T.repeat(lanes, 0)) for row in (numbers, arrays)]
            for start in range(first, max(stop, first + 1), lanes):
                end = min(start + lanes, stop)
                kernel[-(-lanes // THREADS), THREADS](
                    *rows, cuda.to_device(shapes), start, end, sent
                )
            for array, own in written:
                own.copy_to_host(array)

    with explained():
        launch(0, 0, data)
    return launch


def _sent(data: Any, written: list[tuple[Any, Any]] | None) -> Any:
    """Tables that kernels only read stay on the GPU for as long as they last on the host."""
    if isinstance(data, tuple):
        parts = [_sent(obj, None if isinstance(data, Tasks | Optima) else written) for obj in data]
        return type(data)(*parts) if hasattr(data, "_fields") else tuple(parts)
    if written is not None:
        own = cuda.to_device(data)
        written += [(data, own)] * bool(np.size(data))
        return own
    if id(data) not in _resident:
        _resident[id(data)] = cuda.to_device(data)
        weakref.finalize(data, _resident.pop, id(data))
    return _resident[id(data)]
