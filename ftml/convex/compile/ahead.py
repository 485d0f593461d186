"""Compiling ahead of time all the kernels that a run may need, on two cores if there are two."""

import contextlib
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence

from numba.core.compiler_lock import global_compiler_lock

from ftml.convex.compile.functions import Uncompilable
from ftml.runtime.threads import cores

CompileJob = Callable[[], object]


def compile_ahead(jobs: Sequence[CompileJob], fork: bool) -> None:
    """Numba compiles on one core, so a copy of this process starts from the other end."""
    with _copy_taking(reversed(jobs)) if fork and cores() > 1 else contextlib.nullcontext():
        _take(jobs)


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
