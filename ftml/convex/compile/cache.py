"""What code is compiled for, and the cache of what has been."""

import contextlib
import fcntl
import gc
import linecache
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import IO, Any

import numba
import platformdirs
from numba.core import config

from ftml.convex.compile import primitives
from ftml.convex.compile.ahead import CompileJob, compile_ahead
from ftml.convex.compile.functions import Uncompilable, digest, names, rebound
from ftml.convex.compile.inlining import Inner, Whole
from ftml.convex.compile.lanes import WIDTH, lanes_at_once
from ftml.convex.compile.layout import Layout
from ftml.convex.compile.objects import Instance, binder, lane_types
from ftml.convex.compile.primitives import lanes_from
from ftml.convex.compile.simd import Vector
from ftml.convex.problem import Problem

UNUSED_SECONDS = 60 * 24 * 3600
MARKER = "ftml-kernel.py"
PACKAGE = Path(__file__).resolve().parents[2]
COMPILER = digest(
    numba.__version__, *map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))
)
FORMS = {
    "simd": primitives.IN_VECTORS,
    "simd-float32": primitives.IN_FLOAT32_VECTORS,
    "scalar": primitives.ROWS_IN_VECTORS,
    "numpy": primitives.ON_A_CPU,
    "cuda": primitives.ANYWHERE,
}


class Target:
    """`simd` runs several lanes together, and `scalar` one. `numpy` may allocate memory as well."""

    def __init__(self, kind: str, dtype: str) -> None:
        self.kind, self.simd = kind, kind == "simd"
        self.width = lanes_at_once(dtype) if self.simd else 1
        self.name = f"{kind}-{dtype}-{self.width}"
        self.lane, self.double = lane_types(dtype, self.width)
        self.block = Vector(self.lane, WIDTH) if kind == "scalar" else self.lane
        self._forms, self._compiled = FORMS.get(f"{kind}-{dtype}", FORMS[kind]), dict[str, Any]()
        # NaN and infinity keep their meaning, so that a run that diverges is seen to.
        fastmath = {"contract"} if self.simd else {"contract", "reassoc", "nsz"}
        self._options = {"error_model": "numpy", "fastmath": fastmath, "_nrt": kind == "numpy"}

    def compiled(self, function: Any) -> Any:
        form = self._forms.get(function, function)
        if not hasattr(form, "__code__"):
            return form
        if (key := digest(form)) not in self._compiled:
            self._compiled[key] = self._jit(rebound(form, self.compiled))
        return self._compiled[key]

    def _jit(self, function: Any) -> Any:
        if "print" in names(function):  # It needs objects that only a whole compilation sets up.
            return numba.njit(function, **self._options)
        return Inner(function, forceinline=self.kind != "numpy", **self._options)

    def entry(self, layout: Layout, arguments: tuple[Any, ...], problem: Problem) -> Any:
        """The object's `run` for each of a range of lanes, from the cache if it is there.

        The cache has a folder for each hash of the code, and whoever compiles holds its lock. A
        worker that finds one kernel missing compiles all of the run's that no other has begun.
        """
        config.reload_config()  # Numba may remember a NUMBA_DISABLE_JIT that is no longer set.
        instance, kinds = Instance(layout, self), tuple(map(numba.typeof, arguments))
        key = digest(COMPILER, layout, self.name, str(kinds))
        marker, loop = marker_of(f"{self.name}-{key}"), _in_vectors if self.simd else _in_turn
        scope = globals() | {"bind": binder(instance), "LANES": self.width}
        function = FunctionType(loop.__code__.replace(co_filename=str(marker)), scope)
        function.__qualname__ = f"kernel_{key}"
        options = self._options | {"cache": True, "nogil": True, "no_cfunc_wrapper": True}
        entry = numba.njit(function, pipeline_class=Whole, **options)
        if self.kind != "numpy":
            # Numba's own loading first imports all of its NumPy and SciPy, which takes half a
            # second. Only code that allocates has any use for them.
            entry._cache.load_overload = entry._cache._load_overload
        build = partial(self._build, entry, kinds, marker)
        if problem.compile_jobs and not marker.with_name("done").exists():
            others = [problem.compile_jobs.pop(0) for _ in problem.compile_jobs[:]]
            jobs: list[CompileJob] = [partial(build, wait=False), *others]
            compile_ahead(jobs, marker.parents[1], fork=problem.device == "cpu")
        build(wait=problem.compile_jobs is not None)
        entry.disable_compile()
        return entry

    def _build(self, entry: Any, kinds: tuple[Any, ...], marker: Path, wait: bool) -> None:
        with marker.open("a") as lock:
            _take(lock, wait)
            if (refused := marker.with_name("refused")).exists() and self.kind != "numpy":
                raise Uncompilable(refused.read_text())
            try:
                if marker.with_name("done").exists():
                    _load(entry, kinds)
                with explained():
                    entry.compile(kinds)
                marker.with_name("done").touch()
            except Uncompilable as error:
                with contextlib.suppress(OSError):
                    refused.write_text(str(error))
                raise
            except OSError:
                if not entry.signatures:  # Otherwise only the saving failed, as on a full disk.
                    raise


def _load(entry: Any, kinds: tuple[Any, ...]) -> None:
    """It has compiled before, so a failure means that its files are damaged."""
    try:
        entry.compile(kinds)
    except (OSError, MemoryError):
        raise
    except Exception:
        for file in Path(entry.stats.cache_path).glob("*.nb?"):
            file.unlink()


def _take(lock: IO[str], wait: bool) -> None:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        raise
    except OSError:
        pass  # Some network disks have no locks. Then each worker compiles for itself.


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Numba's report, cut to its cause and the line of the user's own code that it points to."""
    collecting = gc.isenabled()
    gc.disable()  # Compiling makes millions of objects, and little garbage.
    try:
        yield
    except (OSError, MemoryError):
        raise
    except Exception as error:
        report = re.sub(r"\x1b\[\d*m", "", str(error) or repr(error))
        lines = [line for line in report.splitlines() if line and not line.startswith("Failed in")]
        cause = " ".join(map(str.strip, lines[: 2 if lines[0].endswith(":") else 1]))
        cause = "compiled code cannot call `super()`" if "name 'super'" in cause else cause
        places = re.findall(r'File "(.+?)", line (\d+)|(?: at|During:) (\S+) \((\d+)\)', report)
        for file, line in (filter(None, place) for place in places):
            path = Path(file).resolve()
            if int(line) and not (
                path.is_relative_to(PACKAGE) or {"numba", MARKER} & {*path.parts}
            ):
                cause = (
                    f"{file}, line {line}: `{linecache.getline(file, int(line)).strip()}`: {cause}"
                )
                break
        raise Uncompilable(f"this does not compile: {cause}") from error
    finally:
        if collecting:
            gc.enable()


bind: Any = None
LANES = 1


def _in_turn(numbers: Any, arrays: Any, shapes: Any, first: int, stop: int, data: Any) -> None:
    obj = bind(numbers, arrays, shapes)
    for lane in range(first, stop):
        obj.run(lane, *data)


def _in_vectors(numbers: Any, arrays: Any, shapes: Any, first: int, stop: int, data: Any) -> None:
    """Spare lanes repeat the last one, and so write what it writes."""
    obj = bind(numbers, arrays, shapes)
    for lane in range(first, stop, LANES):
        obj.run(min(lanes_from(lane, LANES), stop - 1), *data)


target = cache(Target)


def marker_of(name: str) -> Path:
    """An empty file that stands for a kernel's source, beside which Numba keeps its code."""
    folder = Path(os.environ.get("FTML_CACHE") or platformdirs.user_cache_path("ftml"), "kernels")
    try:
        return _touched(folder, name)
    except OSError:
        return _touched(Path(_temporary().name), name)


def _touched(folder: Path, name: str) -> Path:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if not (folder / name).exists():
        for done in folder.glob("*/done"):
            with contextlib.suppress(FileNotFoundError):
                if done.stat().st_mtime < time.time() - UNUSED_SECONDS:
                    shutil.rmtree(done.parent, ignore_errors=True)
    (folder / name).mkdir(0o700, exist_ok=True)
    (marker := folder / name / MARKER).open("a").close()
    return marker


@cache
def _temporary() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="ftml-")
