"""A GPU takes convex work only after it has matched the CPU on a small experiment."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from ftml.convex.arithmetic import Array
from ftml.runtime.progress import Progress
from ftml.specs.regret import RegretSpec

TRIAL = {
    "kind": "regret",
    "data": {"synthetic": {"tasks": 4, "features": 4, "classes": 3}, "samples_per_task": 3},
    "methods": ["fal", "fli_last"],
}


@cache
def why_unfit(device: str, compute: Callable[..., Iterator[Progress]]) -> str | None:
    """In one line, what keeps convex work off this GPU, or None if nothing does."""

    def regrets(where: str) -> Array:
        """Few seeds run in wide groups of threads, and many in narrow ones."""
        specs = (RegretSpec.parse(TRIAL | {"seeds": n}) for n in (2, launching.NARROW_LANES))
        reports = (report for spec in specs for report in compute(spec, None, where, None))
        runs = sorted((o for r in reports for o in r.outcomes), key=lambda o: (o.method, o.seed))
        return np.array([run.metrics.get("task_averaged_regret", np.nan) for run in runs])

    try:
        import numba_cuda  # noqa: F401
    except ImportError:
        return "ftml's `cuda` extra is not installed"
    try:
        from ftml.convex.compile.gpu import launching

        theirs, ours = regrets(device), regrets("cpu")
    except Exception as error:
        return f"{type(error).__name__}: {error}".partition("\n")[0]
    for cause in (kernel for kernel in launching.loaded.values() if isinstance(kernel, str)):
        return cause  # The CPU has stood in for that kernel.
    same = theirs.shape == ours.shape and np.allclose(theirs, ours, rtol=1e-3, atol=1e-4)
    return None if same else "its results differ from the CPU's"
