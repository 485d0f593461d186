"""Compiling ahead of time all the kernels that a run may need, on two cores if there are two."""

import contextlib
import fcntl
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from ftml.convex.compile.functions import Uncompilable
from ftml.runtime.threads import cores

CompileJob = Callable[[], object]


def compile_ahead(jobs: Sequence[CompileJob], folder: Path, fork: bool) -> None:
    """Numba compiles on one core, so a copy of this process starts from the other end.

    There is no copy if workers that share the cache in `folder` are compiling on every core.
    """
    with contextlib.ExitStack() as held:
        _claim_core(folder, held)
        cpu_target.target_context.refresh()  # This takes half a second, which the copy is spared.
        if fork and _claim_core(folder, held):
            held.enter_context(_copy_taking(reversed(jobs)))
        _take(jobs)


def _claim_core(folder: Path, held: contextlib.ExitStack) -> bool:
    for core in range(cores()):
        with contextlib.suppress(OSError):
            lock = held.enter_context((folder / f"core-{core}").open("a"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
    return False


def _take(jobs: Iterable[CompileJob]) -> None:
    for job in jobs:
        # Another process has begun it, or it will be refused again where it is needed.
        with contextlib.suppress(BlockingIOError, Uncompilable):
            job()


@contextlib.contextmanager
def _copy_taking(jobs: Iterable[CompileJob]) -> Iterator[None]:
    """The copy only fills the cache. It ends with this process, whose pipe then closes."""
    following, alive = os.pipe()
    with global_compiler_lock, warnings.catch_warnings(action="ignore"):
        copy = os.fork()
    if not copy:
        try:
            os.close(alive)
            threading.Thread(target=lambda: os.read(following, 1) or os._exit(0)).start()
            _take(jobs)
        finally:
            os._exit(0)
    try:
        yield
    except BaseException:
        os.kill(copy, signal.SIGKILL)
        raise
    finally:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(copy, 0)
        os.close(following)
        os.close(alive)
