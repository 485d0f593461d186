"""What the settings that a spec leaves open came to in each run."""

from typing import Any

import numpy as np

from ftml.convex.engine.runner import Runner
from ftml.specs.regret import RegretSpec


def resolved(spec: RegretSpec, runner: Runner) -> list[dict[str, Any]]:
    """For each seed, the values by dotted path."""
    problem, method, state = runner.problem, runner.settings, runner.named()
    shared: dict[str, Any] = {"precision": np.dtype(problem.dtype).name}
    if spec.domain.radius is None:
        shared["domain.radius"] = problem.domain.size
    if spec.evaluate and spec.evaluate.shots is None:
        shared["evaluate.shots"] = spec.shots
    own = {"lipschitz": state["lipschitz"].tolist()} | {
        f"methods.{method.label}.{name}": state[name].tolist()
        for name in type(method).model_fields
        if getattr(method, name) is None and name in state and state[name].ndim == 1
    }
    # Seeds with the same values share one mapping, which is then sent and encoded once.
    rows = list(zip(*own.values(), strict=True))
    distinct = {row: shared | dict(zip(own, row, strict=True)) for row in set(rows)}
    return [distinct[row] for row in rows]
